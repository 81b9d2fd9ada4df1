"""Starts `sealcell serve`, and talks to it. The tests and the benchmarks share this."""

import hashlib
import http.client
import json
import queue
import secrets
import signal
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Address = str | tuple[str, int]
# Without the colon, it would match the refusal "another program is serving on" too.
READY = ": serving on "


@dataclass(frozen=True)
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def refusal(self) -> tuple[int, str | None]:
        return self.status, self.json.get("error", {}).get("code")


def connect(address: Address, patience: float) -> socket.socket:
    if not isinstance(address, str):
        return socket.create_connection(address, patience)
    peer = socket.socket(socket.AF_UNIX)
    peer.connect(address)
    peer.settimeout(patience)
    return peer


def new_token() -> tuple[str, str]:
    token = secrets.token_hex(32)
    return token, hashlib.sha256(token.encode()).hexdigest()


class Client:
    """One connection, kept for as long as the service keeps it."""

    def __init__(self, address: Address, token: str | None = None, patience: float = 60):
        self.address, self.token, self.patience = address, token, patience
        self.headers: dict[str, str] = {}  # sent with each request
        self.connection = http.client.HTTPConnection("localhost")

    def send(self, method: str, target: str, body: Any = None) -> None:
        if not self.connection.sock:
            self.connection.sock = connect(self.address, self.patience)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        self.connection.request(method, target, data, headers | self.headers)

    def receive(self) -> Reply:
        response = self.connection.getresponse()
        return Reply(response.status, response.headers, response.read())

    def ask(self, method: str, target: str, body: Any = None) -> Reply:
        self.send(method, target, body)
        return self.receive()

    def ok(self, method: str, target: str, body: Any = None) -> Any:
        reply = self.ask(method, target, body)
        assert reply.status < 300, reply.body
        return reply.json if reply.headers.get_content_subtype() == "json" else reply.body

    def run(self, *command: str, query: str = "", **fields: Any) -> Any:
        return self.ok("POST", f"/v1/tasks{query}", {"command": command, **fields})

    def run_in(self, cell: str, *command: str, **fields: Any) -> Any:
        return self.ok("POST", f"/v1/cells/{cell}/exec", {"command": command, **fields})

    def metric(self, name: str) -> float:
        """The sum of the samples that start so."""
        lines = self.ok("GET", "/metrics").decode().splitlines()
        return sum(float(line.split()[1]) for line in lines if line.startswith(f"sealcell_{name}"))

    def close(self) -> None:
        self.connection.close()


class Service:
    def __init__(
        self, command: Sequence[str | Path], env: Mapping[str, str], patience: float = 60
    ) -> None:
        self.patience = patience
        self.said: list[str] = []
        self.news: queue.Queue[str] = queue.Queue()
        self.process = subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        threading.Thread(target=self.listen, daemon=True).start()
        try:
            places = self.await_news(READY).partition(READY)[2].split(" and ")
        except BaseException:
            self.process.kill()
            raise
        host, _, port = places[-1].partition("://")[2].rpartition(":")
        self.address: Address = (host, int(port)) if port else places[0]

    def listen(self) -> None:
        assert self.process.stderr
        for line in self.process.stderr:
            self.said.append(line)
            self.news.put(line)
        self.news.put("")

    def await_news(self, words: str) -> str:
        while words not in (line := self.news.get(timeout=self.patience)):
            assert line, f"the service ended after saying: {''.join(self.said)}"
        return line.strip()

    def reload(self) -> str:
        self.process.send_signal(signal.SIGHUP)
        return self.await_news("reload")

    def stop(self) -> int:
        """Drains it, and returns its exit status."""
        self.process.terminate()
        try:
            return self.process.wait(self.patience)
        finally:
            self.process.kill()
