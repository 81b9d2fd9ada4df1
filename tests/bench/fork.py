"""Forking a cell of 50,000 files, against a task in a workspace that has the same files."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from bench.harness import BenchmarkError, Figure, Setup, compare, interleave, time_once
from bench.inputs import hand_to_user, make_repository
from support.serving import Client, Service

ROUNDS = 5


def forker(client: Client, cell: str) -> Callable[[], float]:
    """The cell has changed a file since its last fork, and the fork must be ready for commands."""

    def time_fork() -> float:
        client.run_in(cell, "sh", "-c", "date +%N >changed")
        started = time.perf_counter()
        [fork] = client.ok("POST", f"/v1/cells/{cell}/fork")["cells"]
        elapsed = time.perf_counter() - started
        if fork["state"] != "running":
            raise BenchmarkError(f"the fork did not start: {fork}")
        client.ok("DELETE", f"/v1/cells/{fork['cell_id']}")
        return elapsed

    return time_fork


def measure_service(
    name: str, run: Sequence[str], env: Mapping[str, str], home: Path, tree: Path
) -> Figure:
    for workspace in ("cell", "task"):
        time_once([*run, "--workspace", workspace, "--input", str(tree), "--", "/bin/true"], env)
    serve = ["serve" if word == "run" else word for word in run]
    service = Service([*serve, "--socket", home / f"{name}.sock", "--pool", "0"], env)
    with contextlib.ExitStack() as stack:
        stack.callback(service.stop)
        client = Client(service.address)
        cell = client.ok("POST", "/v1/cells?workspace=cell", {})["cell_id"]

        def time_task() -> float:
            started = time.perf_counter()
            client.run("sh", "-c", "date +%N >changed", query="?workspace=task")
            return time.perf_counter() - started

        timings = interleave({"fork": forker(client, cell), "task": time_task}, ROUNDS)
    return compare(name, timings["fork"], "task", timings["task"], at_most=1)


def measure(setup: Setup) -> Iterator[Figure]:
    git = shutil.which("git")
    if not git:
        raise BenchmarkError("git is missing")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        home, tree = Path(folder), Path(folder, "tree")
        make_repository(git, tree)
        if os.geteuid() == 0:
            yield measure_service("root", [setup.program, "run"], setup.env, home, tree)
        _, run, env = hand_to_user(setup, home)
        yield measure_service("user", run, env, home, tree)
