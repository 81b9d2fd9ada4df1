"""The E2B layer: create, one command and kill, against the same through the native API.

To time only the server, it sends the SDKs' requests itself, on a connection that stays open.
"""

import http.client
import json
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.harness import BenchmarkError, Figure, Setup, compare, interleave
from support.serving import Service, new_token

# The SDKs start a login shell, whose time would hide the server's.
COMMAND = ["/bin/echo", "done"]
DONE_IN_BASE64 = b"ZG9uZQo="


class Caller:
    def __init__(self, service: Service, token: str) -> None:
        assert not isinstance(service.address, str)
        self.connection = http.client.HTTPConnection(*service.address)
        self.token = token

    def ask(self, method: str, target: str, headers: dict[str, str], body: Any = None) -> bytes:
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        self.connection.request(method, target, data, headers)
        response = self.connection.getresponse()
        content = response.read()
        if response.status >= 300:
            raise BenchmarkError(f"{method} {target} gave {content!r}")
        return content

    def time_native(self) -> float:
        key = {"Authorization": f"Bearer {self.token}"}
        started = time.perf_counter()
        cell = f"/v1/cells/{json.loads(self.ask('POST', '/v1/cells', key, {}))['cell_id']}"
        result = self.ask("POST", f"{cell}/exec", key, {"command": COMMAND})
        self.ask("DELETE", cell, key)
        elapsed = time.perf_counter() - started
        if json.loads(result)["stdout"] != "done\n":
            raise BenchmarkError(f"the command gave {result!r}")
        return elapsed

    def time_e2b(self) -> float:
        key = {"X-API-Key": self.token}
        message = json.dumps({"process": {"cmd": COMMAND[0], "args": COMMAND[1:]}}).encode()
        started = time.perf_counter()
        sandbox = json.loads(self.ask("POST", "/v2/sandboxes", key, {"templateID": "base"}))
        headers = {
            "E2b-Sandbox-Id": sandbox["sandboxID"],
            "X-Access-Token": sandbox["envdAccessToken"],
            "Content-Type": "application/connect+json",
            "Connect-Timeout-Ms": "60000",
        }
        frame = struct.pack(">BI", 0, len(message)) + message
        events = self.ask("POST", "/process.Process/Start", headers, frame)
        self.ask("DELETE", f"/sandboxes/{sandbox['sandboxID']}", key)
        elapsed = time.perf_counter() - started
        if DONE_IN_BASE64 not in events:
            raise BenchmarkError(f"the command gave {events!r}")
        return elapsed


def measure(setup: Setup) -> Iterator[Figure]:
    token, sha256 = new_token()
    config = Path(setup.env["SEALCELL_STATE"]) / "service.json"
    config.write_text(json.dumps({"tenants": {"a": {"token_sha256": sha256, "pool": {"max": 0}}}}))
    service = Service([setup.program, "serve", "--listen", "0", "--config", config], setup.env)
    try:
        caller = Caller(service, token)
        timings = interleave({"e2b": caller.time_e2b, "native": caller.time_native}, setup.rounds)
    finally:
        service.stop()
    yield compare("e2b", timings["e2b"], "native", timings["native"], 1.5)
