"""The processes of an E2B sandbox, as its process service shows them."""

import base64

from support.connect_rpc import Stream, encoded

SERVICE = "process.Process"


def start_request(script, config=None, **fields):
    return {"process": {"cmd": "sh", "args": ["-c", script], **(config or {})}, **fields}


class Process:
    """Follows a Start or a Connect. `pieces` has each (stream, bytes) that has been read."""

    def __init__(self, box, method, message, headers=None):
        self.box, self.stream = box, Stream(box, f"{SERVICE}/{method}", message, headers)
        first = next(self.stream, None)
        assert first, self.stream.outcome
        self.pid = first["event"]["start"]["pid"]
        self.pieces, self.end = [], None

    def step(self):
        event = next(self.stream)["event"]
        for name, data in event.get("data", {}).items():
            self.pieces.append((name, base64.b64decode(data)))
        self.end = event.get("end")
        return event

    def output(self, stream="stdout"):
        return b"".join(data for name, data in self.pieces if name == stream)

    def until(self, wanted, stream="stdout"):
        while wanted not in self.output(stream):
            assert "end" not in self.step(), self.pieces
        return self

    def wait(self):
        while not self.end:
            self.step()
        assert list(self.stream) == [] and self.stream.outcome == {}
        return self

    def call(self, method, **fields):
        return self.box.rpc(f"{SERVICE}/{method}", {"process": {"pid": self.pid}, **fields})

    def send(self, data, field="stdin"):
        reply = self.call("SendInput", input={field: encoded(data)})
        assert (reply.status, reply.json) == (200, {})


def start(box, script, config=None, headers=None, **fields):
    return Process(box, "Start", start_request(script, config, **fields), headers)


def connect(box, **selector):
    return Process(box, "Connect", {"process": selector})


def listed(box):
    return box.rpc(f"{SERVICE}/List", {}).json["processes"]
