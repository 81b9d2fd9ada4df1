"""The web site behind every mock name: pages that misbehave, files, and git's smart protocol."""

import base64
import gzip
import hashlib
import http.server
import os
import subprocess
import time
from dataclasses import dataclass
from email.message import Message
from urllib.parse import urlsplit

from conftest import SLOWDOWN
from support.mock_servers import abort


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes


class Site(http.server.BaseHTTPRequestHandler):
    """Its `server` is the Internet. /NAME?TEXT is answered by page_NAME(TEXT), if there is one."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline().strip() or b"0", 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def answer(self):
        self.body = self.read_body()
        self.server.requests.append(Request(self.command, self.path, self.headers, self.body))
        url = urlsplit(self.path)
        if url.path in self.server.files:
            self.reply(*self.server.files[url.path])
        elif ".git/" in url.path:
            self.run_git(url)
        else:
            getattr(self, "page_" + url.path.rpartition("/")[2], self.page_hello)(url.query)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_TRACE = answer

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body, headers=None, status=200):
        self.start(status, {"Content-Length": len(body), **(headers or {})})
        if self.command != "HEAD":
            self.wfile.write(body)

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def page_hello(self, _):
        self.reply(b"hello")

    def page_redirect(self, location):
        self.reply(b"", {"Location": location}, 302)

    def page_zeros(self, mebibytes):
        self.start(200, {"Content-Length": int(mebibytes) << 20})
        for _ in range(int(mebibytes)):
            self.wfile.write(bytes(1 << 20))

    def page_echo(self, manner):
        """Sends back the Authorization header, as a careless error page does."""
        value = self.headers.get("Authorization", "")
        body = f"<{value}>".encode()
        if manner == "decoded":
            self.reply(b"<%s>" % base64.b64decode(value.split()[1]))
        elif manner == "gzip" and "gzip" in self.headers.get("Accept-Encoding", ""):
            self.page_echo("gzip-unasked")
        elif manner == "gzip-unasked":
            self.reply(gzip.compress(body), {"Content-Encoding": "gzip"})
        elif manner == "split":
            self.start(200, {"Transfer-Encoding": "chunked"})
            for at in range(0, len(body), 7):
                self.chunk(body[at : at + 7])
                time.sleep(0.005)
            self.chunk(b"")
        else:
            self.reply(body, {"X-Echo": value})

    def page_events(self, _):
        """The second event waits until the test has seen the first."""
        self.start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        self.chunk(b"data: 1\n\n")
        self.server.go_on.wait(120 * SLOWDOWN)
        self.chunk(b"data: 2\n\n")
        self.chunk(b"")

    def page_socket(self, _):
        """A WebSocket that answers each short message with it and the Authorization header."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        upgrade = {"Upgrade": "websocket", "Connection": "Upgrade"}
        self.start(101, {**upgrade, "Sec-WebSocket-Accept": accept})
        while not self.close_connection:
            first, length, *mask = self.rfile.read(6)
            masked = self.rfile.read(length & 0x7F)
            payload = bytes(byte ^ mask[at % 4] for at, byte in enumerate(masked))
            self.close_connection = first == 0x88
            if not self.close_connection:
                payload += b" <%s>" % self.headers.get("Authorization", "").encode()
            self.wfile.write(bytes([first, len(payload)]) + payload)

    def page_abort(self, framing):
        self.start(200, {"Transfer-Encoding": "chunked"} if framing == "chunked" else {})
        self.chunk(b"the first half")
        time.sleep(0.05)
        abort(self.connection)
        self.close_connection = True

    def run_git(self, url):
        pushing = "git-receive-pack" in self.path
        if pushing and self.headers.get("Authorization") != self.server.git_login:
            return self.reply(b"", {"WWW-Authenticate": 'Basic realm="git"'}, 401)
        env = {
            "PATH": os.defpath,
            "GIT_PROJECT_ROOT": self.server.folder,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "git",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        output = subprocess.check_output(["git", "http-backend"], input=self.body, env=env)
        head, _, body = output.partition(b"\r\n\r\n")
        self.reply(body, dict(line.split(": ", 1) for line in head.decode().split("\r\n")))
