"""Builds archives and images for the tests."""

import gzip
import hashlib
import io
import json
import platform
import re
import subprocess
import tarfile
from pathlib import Path

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
MTIME = 1500000000


def member(name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size, info.mtime = len(content), MTIME
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def folder(name, mode=0o755):
    return member(name, type=tarfile.DIRTYPE, mode=mode)


def link(name, target):
    return member(name, type=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return member(name, type=tarfile.LNKTYPE, linkname=str(target))


def tar(*members):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, content in members:
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def system():
    """A shell and two tools from this host, with their libraries, behind absolute links."""
    files = {f"usr/bin/{name}": f"/bin/{name}" for name in ("sh", "ls", "cat")}
    needed = subprocess.run(["ldd", *files.values()], capture_output=True, text=True, check=True)
    for library in re.findall(r"(/\S+) \(", needed.stdout):
        files["usr" + library.removeprefix("/usr")] = library
    return [
        *(member(name, Path(source).read_bytes(), mode=0o755) for name, source in files.items()),
        *(link(name, f"/usr/{name}") for name in ("bin", "lib", "lib64")),
    ]


def config_of(layers, env=(), architecture=ARCHITECTURE, **settings):
    return {
        "os": "linux",
        "architecture": architecture,
        "config": {"Env": list(env), **settings},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256(layer)}" for layer in layers]},
    }


class Layout:
    def __init__(self):
        self.files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(self, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.files[f"blobs/sha256/{sha256(data)}"] = data
        return {"digest": f"sha256:{sha256(data)}", "size": len(data)}

    def manifest(self, layers, config=None):
        packed = [self.blob(gzip.compress(layer, 1, mtime=0)) for layer in layers]
        return self.blob({"config": self.blob(config or config_of(layers)), "layers": packed})

    def as_tar(self, *manifests):
        self.files["index.json"] = json.dumps({"manifests": manifests}).encode()
        return tar(*(member(name, data) for name, data in self.files.items()))


def oci(*layers, env=(), **settings):
    layout = Layout()
    return layout.as_tar(layout.manifest(layers, config_of(layers, env, **settings)))
