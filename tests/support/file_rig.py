"""A cell behind a service, for tests of its file routes."""

import io
import tarfile

from support import host
from support.service_rig import PATIENCE
from support.serving import connect

CELL = "/v1/cells/c"
MIB = 1 << 20


class FileCell:
    def __init__(self, rig, backend="namespace", policy="", **request):
        self.rig = rig
        policies = {"default": rig.policy("files", f"accept emulation\n{policy}", "low")}
        tenant = {"backend": backend, "policies": policies, "pool": {"max": 0}}
        [self.client] = rig.serve({"a": tenant})
        self.client.ok("POST", "/v1/cells", {"cell_id": "c", **request})

    def ask(self, method, route, body=None):
        return self.client.ask(method, f"{CELL}/{route}", body)

    def ok(self, method, route, body=None):
        return self.client.ok(method, f"{CELL}/{route}", body)

    def refused(self, method, route, body=None):
        """The error's code and message, as one text."""
        error = self.ask(method, route, body).json["error"]
        return f"{error['code']}: {error['message']}"

    def sh(self, script):
        result = self.client.run_in("c", "sh", "-c", script)
        assert result["exit_code"] == 0, result["stderr"]
        return result["stdout"]

    def await_output(self, script, wanted):
        host.wait_until(lambda: self.sh(script) == wanted, f"{script} to print {wanted}", PATIENCE)

    def begin(self, method, route, length=0, start=b""):
        """Sends a request's head and the start of its body, on a connection of its own."""
        peer = connect(self.rig.service.address, PATIENCE)
        head = f"{method} {CELL}/{route} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n"
        peer.sendall(f"{head}Authorization: Bearer {self.client.token}\r\n\r\n".encode() + start)
        return peer

    def changes(self):
        """Closes the cell, and returns the records of its file calls."""
        self.client.ok("DELETE", CELL)
        return [record for record in self.rig.sealcell.records() if "path" in record]


def member(name, content=b"", kind=tarfile.REGTYPE, target="", mode=0o644):
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.mode, info.size = kind, target, mode, len(content)
    info.mtime = 1_000_000_000
    return info, io.BytesIO(content)


def tar_of(*members, compression=""):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as tar:
        for info, content in members:
            tar.addfile(info, content)
    return packed.getvalue()
