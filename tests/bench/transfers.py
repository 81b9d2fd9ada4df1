"""A large file into a cell, against `cat` through a pipe to the same disk."""

import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench.harness import BenchmarkError, Figure, Setup, compare, interleave
from bench.service import serving
from support.serving import Client, connect

SIZE = 1 << 30
ROUNDS = 3


def peak_mebibytes(pid: int) -> float:
    """Of a process and its descendants, added up."""
    status = Path(f"/proc/{pid}/status").read_text()
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    own = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    return own + sum(peak_mebibytes(int(child)) for child in children)


def upload(client: Client, source: Path) -> float:
    head = f"PUT /v1/cells/c/files/f HTTP/1.1\r\nHost: x\r\nContent-Length: {SIZE}\r\n\r\n"
    with connect(client.address, client.patience) as peer, source.open("rb") as file:
        started = time.perf_counter()
        peer.sendall(head.encode())
        peer.sendfile(file)
        reply = peer.recv(4096)
        elapsed = time.perf_counter() - started
    if not reply.startswith(b"HTTP/1.1 200"):
        raise BenchmarkError(f"the service answered {reply!r}")
    client.ok("DELETE", "/v1/cells/c/files/f")
    return elapsed


def copy(script: str, source: Path) -> float:
    started = time.perf_counter()
    subprocess.run(["sh", "-c", script, source], check=True)
    elapsed = time.perf_counter() - started
    os.remove(f"{source}.copy")
    return elapsed


def measure(setup: Setup) -> Iterator[Figure]:
    source = Path(setup.env["SEALCELL_STATE"]) / "upload"
    with source.open("wb") as file:
        file.writelines([os.urandom(1 << 20)] * (SIZE >> 20))
    with serving(setup, 0, "--policy", "low") as service:
        client = Client(service.address)
        client.ok("POST", "/v1/cells", {"cell_id": "c"})
        runners = {
            "upload": lambda: upload(client, source),
            "cat": lambda: copy('cat "$0" | cat >"$0.copy"', source),
            "direct": lambda: copy('cat "$0" >"$0.copy"', source),
        }
        timings = interleave(runners, ROUNDS)
        peak = peak_mebibytes(service.process.pid)
    source.unlink()
    yield compare("upload", timings["upload"], "cat", timings["cat"], 2)
    # Between two files, cat leaves the copy to the file system, and no byte passes through it.
    yield compare("direct", timings["upload"], "cat between files", timings["direct"], None)
    yield Figure("memory", peak, "MiB", "the peaks of all the service's processes", at_most=64)
