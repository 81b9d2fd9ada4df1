"""A cell: the cost of a command, the delay of its first output, and the memory of an idle one."""

import json
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench.harness import Figure, Setup, compare, interleave, time_once
from bench.service import poster, serving
from support.serving import Client, Service, connect

IDLE_CELLS = 12
# It waits until its reader is waiting too, and then prints the time.
STAMP = ["sh", "-c", "sleep 0.02; exec date +%s%N"]


def race_commands(setup: Setup, service: Service, cell: str) -> Figure:
    runners = {
        "spawn": lambda: time_once(["/bin/true"], setup.env),
        "command": poster(service, f"{cell}/exec"),
    }
    timings = interleave(runners, setup.rounds)
    return compare("command", timings["command"], "spawn", timings["spawn"], 2.5)


def delay_of_pipe() -> float:
    with subprocess.Popen(STAMP, stdout=subprocess.PIPE, bufsize=0) as process:
        assert process.stdout
        stamp = process.stdout.read(64)
        return (time.time_ns() - int(stamp)) / 1e9


def delay_of_stream(client: Client, cell: str) -> float:
    """On a plain socket, so that the time is read as soon as the bytes have come."""
    started = client.ok("POST", f"{cell}/exec?wait=false", json.dumps({"command": STAMP}).encode())
    with connect(client.address, client.patience) as peer:
        peer.sendall(f"GET {cell}/execs/{started['exec_id']}/stdout HTTP/1.0\r\n\r\n".encode())
        reply = b""
        while not (stamp := reply.partition(b"\r\n\r\n")[2]):
            piece = peer.recv(4096)
            arrived = time.time_ns()
            assert piece, reply
            reply += piece
        while peer.recv(4096):
            pass
    return (arrived - int(stamp)) / 1e9


def race_first_bytes(setup: Setup, client: Client, cell: str) -> Figure:
    runners = {"pipe": delay_of_pipe, "stream": lambda: delay_of_stream(client, cell)}
    timings = interleave(runners, setup.rounds)
    ours, theirs = timings["stream"], timings["pipe"]
    detail = f"{ours.summary} against {theirs.summary}"
    return Figure("first byte", ours.median * 1e3, "ms", detail, round(2e3 * theirs.median + 1, 2))


def proportional_memory(pid: int) -> int:
    """In bytes, of a process and its descendants. A page that several share counts once."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    own = 1024 * sum(map(int, re.findall(r"^Pss:\s+(\d+)", rollup, re.MULTILINE)))
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return own + sum(proportional_memory(int(child)) for child in children)


def weigh_idle_cells(service: Service, client: Client) -> Figure:
    before = proportional_memory(service.process.pid)
    for _ in range(IDLE_CELLS):
        client.run_in(client.ok("POST", "/v1/cells", {})["cell_id"], "true")
    each = (proportional_memory(service.process.pid) - before) / IDLE_CELLS
    detail = f"for each of {IDLE_CELLS} more cells that have run a command"
    return Figure("idle", each / 1e6, "MB", detail, 2)


def measure(setup: Setup) -> Iterator[Figure]:
    with serving(setup, pool=0) as service:
        client = Client(service.address)
        cell = f"/v1/cells/{client.ok('POST', '/v1/cells', {})['cell_id']}"
        yield race_commands(setup, service, cell)
        yield race_first_bytes(setup, client, cell)
        yield weigh_idle_cells(service, client)
