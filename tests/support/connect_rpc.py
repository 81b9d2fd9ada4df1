"""Connect RPC's streams, read and written without an SDK."""

import base64
import json
import struct

STREAM_TYPE = "application/connect+json"
LAST = 2


def envelope(message, flags=0):
    data = message if isinstance(message, bytes) else json.dumps(message).encode()
    return struct.pack(">BI", flags, len(data)) + data


def encoded(data):
    return base64.b64encode(data).decode()


class Stream:
    """A streaming call's reply. `outcome` is its last message, once that has been read."""

    def __init__(self, box, method, body, headers=None):
        body = envelope(body) if isinstance(body, dict) else body
        given = {**box.headers, "Content-Type": STREAM_TYPE, **(headers or {})}
        self.connection = box.rig.send("POST", f"/{method}", body, given)
        self.response = self.connection.getresponse()
        assert self.response.status == 200, self.response.read()
        assert self.response.headers["Content-Type"] == STREAM_TYPE
        self.outcome = None

    def __iter__(self):
        return self

    def __next__(self):
        if self.outcome is not None:
            raise StopIteration
        flags, length = struct.unpack(">BI", self.response.read(5))
        message = json.loads(self.response.read(length))
        if flags == 0:
            return message
        assert flags == LAST and self.response.read() == b""
        self.outcome = message
        self.close()
        raise StopIteration

    def error(self):
        """Reads to the end, which must be an error."""
        list(self)
        return self.outcome["error"]

    def close(self):
        self.response.close()
        self.connection.close()
