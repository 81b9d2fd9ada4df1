"""A client of `sealcell mcp` that writes raw lines."""

import base64
import itertools
import json
import os
import select
import subprocess
from pathlib import Path

from conftest import SLOWDOWN

# One pixel.
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


def text_of(result):
    return result["content"][0]["text"]


class Server:
    def __init__(self, line, env, cwd):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(line, env=env, cwd=cwd, **pipes)
        self.ids = itertools.count(1)
        self.unread = {self.process.stdout: b"", self.process.stderr: b""}

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, method, id=None, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        self.write(json.dumps(message if id is None else {**message, "id": id}).encode())

    def line_of(self, pipe):
        while b"\n" not in self.unread[pipe]:
            assert select.select([pipe], [], [], 120 * SLOWDOWN)[0]
            assert (more := os.read(pipe.fileno(), 65536)), self.finish()
            self.unread[pipe] += more
        line, _, self.unread[pipe] = self.unread[pipe].partition(b"\n")
        return json.loads(line)

    def receive(self):
        return self.line_of(self.process.stdout)

    def cell_result(self):
        return self.line_of(self.process.stderr)

    def ask(self, method, **params):
        self.send(method, id := next(self.ids), **params)
        assert (reply := self.receive())["id"] == id
        return reply

    def call(self, name, failing=False, **arguments):
        result = self.ask("tools/call", name=name, arguments=arguments)["result"]
        assert result["isError"] == failing, result
        return "\n".join(block["text"] for block in result["content"])

    def run(self, command, **arguments):
        return self.call("run", command=command, **arguments)

    def start(self, id, command):
        self.send("tools/call", id, name="run", arguments={"command": command})

    def finish(self):
        output, errors = self.process.communicate(timeout=60 * SLOWDOWN)
        return self.process.returncode, output.decode(), errors.decode()

    def close(self):
        status, output, errors = self.finish()
        assert (status, output) == (0, ""), errors
        return json.loads(errors.splitlines()[-1])

    def supervisor(self):
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
