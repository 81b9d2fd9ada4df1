#!/usr/bin/python3
"""The client and the server of the credential benchmarks, with Python's standard library alone.

    api_peer.py serve                                  beside server.pem
    api_peer.py posts|events COUNT BYTES [HOST PORT]   prints the seconds for one, through a proxy
"""

import http.client
import http.server
import json
import os
import ssl
import statistics
import sys
import time

PORT = 8443
SECRET = "made-up-secret-for-a-benchmark"
ANSWER = json.dumps({"role": "assistant", "content": "The tests pass. " * 30}).encode()
EVENT_INTERVAL = 0.005


class Api(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200 if self.headers["Authorization"] == f"Bearer {SECRET}" else 401)
        if request["events"]:
            self.send_events(request["events"])
            return
        self.send_header("Content-Length", str(len(ANSWER)))
        self.end_headers()
        self.wfile.write(ANSWER)

    def send_events(self, count: int) -> None:
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for _ in range(count):
            time.sleep(EVENT_INTERVAL)
            event = b"data: %.9f\n\n" % time.time()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
            self.wfile.flush()
        self.wfile.write(b"0\r\n\r\n")


def serve() -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(os.path.join(os.path.dirname(__file__), "server.pem"))
    server = http.server.ThreadingHTTPServer(("127.0.0.1", PORT), Api)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    print("ready", flush=True)
    server.serve_forever()


class Client:
    """Through a proxy it sends no secret, so only one that adds the secret gets a 200."""

    def __init__(self, proxy: list[str]) -> None:
        self.headers = {"Content-Type": "application/json"}
        if proxy:
            self.connection = http.client.HTTPSConnection(proxy[0], int(proxy[1]))
            self.connection.set_tunnel("localhost", PORT)
        else:
            self.connection = http.client.HTTPSConnection("localhost", PORT)
            self.headers["Authorization"] = f"Bearer {SECRET}"

    def post(self, body: bytes) -> http.client.HTTPResponse:
        self.connection.request("POST", "/v1/messages", body, self.headers)
        reply = self.connection.getresponse()
        if reply.status != 200:
            sys.exit(f"unexpected reply: {reply.status} {reply.read()!r}")
        return reply


def prompt(size: int, events: int) -> bytes:
    sentence = "Read /src/main.c and fix what the tests find.\n"
    return json.dumps({"events": events, "content": sentence * (size // len(sentence))}).encode()


def time_posts(client: Client, count: int, size: int) -> float:
    body = prompt(size, 0)
    client.post(body).read()
    started = time.perf_counter()
    for _ in range(count):
        client.post(body).read()
    return (time.perf_counter() - started) / count


def time_events(client: Client, count: int, size: int) -> float:
    lines = client.post(prompt(size, count))
    return statistics.median(time.time() - float(line[6:]) for line in lines if line.strip())


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve()
    else:
        work = {"posts": time_posts, "events": time_events}[sys.argv[1]]
        print(work(Client(sys.argv[4:]), int(sys.argv[2]), int(sys.argv[3])))
