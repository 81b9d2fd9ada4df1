"""A large file into a cell, against `cat` through a pipe to the same disk."""

import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench.harness import BenchmarkError, Figure, Setup, compare, interleave
from bench.service import serving
from support.host import descendants
from support.serving import Client, connect

SIZE = 1 << 30
ROUNDS = 3


def peak_mebibytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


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


def copy_through_a_pipe(source: Path) -> float:
    """A plain `cat` between two files would leave the copying to the file system."""
    started = time.perf_counter()
    subprocess.run(["sh", "-c", 'cat "$0" | cat >"$0.copy"', source], check=True)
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
            "cat": lambda: copy_through_a_pipe(source),
        }
        timings = interleave(runners, ROUNDS)
        family = [service.process.pid, *descendants(service.process.pid)]
        peak = sum(map(peak_mebibytes, family))
    source.unlink()
    yield compare("upload", timings["upload"], "cat", timings["cat"], 2)
    yield Figure("memory", peak, "MiB", "the peaks of all the service's processes", at_most=64)
