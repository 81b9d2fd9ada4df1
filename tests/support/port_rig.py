"""A cell with a server that does what each request tells it to, and a client of plain sockets."""

import base64
import contextlib
import hashlib
import http.client
import io
import socket
import struct
import threading

from support import host
from support.probe import probe
from support.service_rig import PATIENCE
from support.serving import Reply, connect

PORT, UNUSED_PORT = 8000, 8001
PREFIX = f"/v1/cells/web/ports/{PORT}"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
PROFILES = {"process": "low", "gvisor": "high"}
# From RFC 6455, section 1.3.
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
}
SWITCHED = (
    b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n"
)


def answer_with(peer, content):
    peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(content), content))


def obey(peer, kept):
    """Sends the bytes in X-Say, and then does what X-Then names."""
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := peer.recv(1)):
        head += byte
    fields = dict(line.partition(b": ")[::2] for line in head.split(b"\r\n"))
    then, length = fields.get(b"X-Then"), int(fields.get(b"Content-Length", 0))
    peer.sendall(base64.b64decode(fields.get(b"X-Say", b"")))
    if then == b"mirror":
        answer_with(peer, head + peer.recv(length, socket.MSG_WAITALL) if length else head)
    elif then == b"keep":
        kept.append(head + peer.makefile("rb").read())
    elif then == b"tell":
        answer_with(peer, kept.pop() if kept else b"")
    elif then == b"echo":
        while piece := peer.recv(1 << 16):
            peer.sendall(piece)
    elif then == b"digest":
        answer_with(peer, hashlib.sha256(peer.makefile("rb").read(length)).digest())
    elif then == b"flood":
        for _ in range(4096):
            peer.sendall(bytes(1 << 16))
    elif then == b"reset":
        peer.recv(1)
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    elif then == b"stall":
        threading.Event().wait(600)


def serve_peer(peer, kept):
    with peer, contextlib.suppress(OSError):
        obey(peer, kept)


def serve():
    server, kept = socket.create_server(("127.0.0.1", PORT), backlog=256), []
    threading.stack_size(256 * 1024)
    while True:
        threading.Thread(target=serve_peer, args=[server.accept()[0], kept]).start()


class Peer:
    """One connection to the service. Nothing is added to what a test sends but the token."""

    def __init__(self, address, token):
        self.socket, self.token = connect(address, PATIENCE), token
        self.stream = self.socket.makefile("rb", buffering=0)

    def request(self, path="/", method="GET", say=b"", then="close", fields=None, version="1.1"):
        fields = {
            "Host": "api.example.org",
            "Authorization": f"Bearer {self.token}",
            "X-Say": base64.b64encode(say).decode(),
            "X-Then": then,
            **(fields or {}),
        }
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        target = path if path.startswith("/v1/") else PREFIX + path
        return f"{method} {target} HTTP/{version}\r\n{lines}\r\n".encode()

    def send(self, *words, body=b"", **options):
        length = {"Content-Length": len(body)} if body else {}
        options["fields"] = length | options.get("fields", {})
        self.socket.sendall(self.request(*words, **options) + body)

    def makefile(self, mode):
        """For HTTPResponse, which then reads no further than its own reply."""
        return io.BufferedReader(self.socket.makefile(mode, buffering=0), 1)

    def begin(self, method="GET"):
        response = http.client.HTTPResponse(self, method=method)
        response.begin()
        return response

    def receive(self, method="GET"):
        response = self.begin(method)
        return Reply(response.status, response.headers, response.read())

    def ask(self, path="/", method="GET", **options):
        self.send(path, method, **options)
        return self.receive(method)

    def read_until(self, end):
        text = b""
        while not text.endswith(end):
            byte = self.socket.recv(1)
            assert byte, f"the connection ended after {text}"
            text += byte
        return text

    def read_rest(self):
        return self.stream.readall()

    def close(self):
        self.stream.close()
        self.socket.close()


class Site:
    """The tenant "a" has the cell "web", and "b" has none."""

    def __init__(self, rig, backend="namespace", *options, **settings):
        self.rig = rig
        lines = f"network {{ listen {PORT}, {UNUSED_PORT} }}\nlimits {{ pids 400 }}"
        lines += "\naccept emulation" * (backend == "microvm")
        policies = {"default": rig.policy("listening", lines, PROFILES.get(backend, "medium"))}
        self.tenant = {"backend": backend, "policies": policies, "pool": {"max": 0}}
        self.client, self.other = rig.serve(
            {"a": self.tenant, "b": self.tenant}, *options, **settings
        )

    def open(self, command=None, **fields):
        self.client.ok("POST", "/v1/cells", {"cell_id": "web", **fields})
        self.client.run_in("web", "sh", "-c", '"$@" >log 2>&1 &', "sh", *command or probe(serve))
        host.wait_until(lambda: self.ask(say=OK).status != 502, "the server", PATIENCE)
        return self

    def peer(self, tenant="a"):
        self.rig.clients.append(Peer(self.rig.service.address, self.rig.tokens[tenant][0]))
        return self.rig.clients[-1]

    def ask(self, *words, **options):
        with contextlib.closing(self.peer()) as peer:
            return peer.ask(*words, **options)

    def websocket(self, then="echo", early=b""):
        peer = self.peer()
        peer.socket.sendall(peer.request(say=SWITCHED, then=then, fields=UPGRADE) + early)
        return peer

    def kept(self):
        """All that the server got on a connection whose request said "keep", once that is over."""
        found = []

        def is_told():
            found.append(self.ask(then="tell").body)
            return found[-1]

        host.wait_until(is_told, "the server's connection to end", PATIENCE)
        return found[-1]

    def close_cell(self):
        return self.client.ok("DELETE", "/v1/cells/web")
