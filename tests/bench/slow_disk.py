"""The service on a disk whose syncs take 20 ms: how well its writers share them."""

import contextlib
import json
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.harness import BenchmarkError, Figure, Setup
from bench.service import poster
from support.bad_disk import PROGRAM, BadDisk
from support.serving import Client, Service, new_token

SYNC_MS = 20
SECONDS = 5
CLIENTS, BUSY_CELLS, FEW_CELLS, MANY_CELLS = 64, 16, 100, 1000
TOKENS = {name: new_token() for name in ("busy", "quiet")}
QUOTAS = {"cells": 1024, "running": CLIENTS, "tasks_per_minute": 1_000_000}


@contextlib.contextmanager
def serving(setup: Setup) -> Iterator[tuple[Service, BadDisk]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        disk = BadDisk(folder)
        tenants = {
            tenant: {"token_sha256": sha256, "quotas": QUOTAS}
            for tenant, (_, sha256) in TOKENS.items()
        }
        (folder / "c.json").write_text(json.dumps({"running": CLIENTS, "tenants": tenants}))
        program = Path(setup.program).with_name(PROGRAM)
        line = [program, "serve", "--socket", folder / "s", "--config", folder / "c.json"]
        service = Service(list(map(str, line)), {**setup.env, **disk.env}, patience=300)
        try:
            yield service, disk
        finally:
            service.stop()


@contextlib.contextmanager
def kept_busy(posts: Sequence[Callable[[], float]]) -> Iterator[list[float]]:
    """Gives a list that gains the time of each request that ends."""
    seconds: list[float] = []
    stop = threading.Event()

    def repeat(post: Callable[[], float]) -> None:
        while not stop.is_set():
            seconds.append(post())

    with ThreadPoolExecutor(len(posts)) as pool:
        loops = [pool.submit(repeat, post) for post in posts]
        try:
            time.sleep(1)
            seconds.clear()
            yield seconds
        finally:
            stop.set()
        for loop in loops:
            loop.result()


def times_of_tasks(service: Service, tenant: str, clients: int) -> list[float]:
    posts = [poster(service, "/v1/tasks", TOKENS[tenant][0]) for _ in range(clients)]
    with kept_busy(posts) as seconds:
        time.sleep(SECONDS)
        return list(seconds)


def open_cells(service: Service, count: int) -> list[str]:
    client = Client(service.address, TOKENS["busy"][0])
    return [client.ok("POST", "/v1/cells", {})["cell_id"] for _ in range(count)]


def measure_sharing(setup: Setup) -> Iterator[Figure]:
    with serving(setup) as (service, disk):
        disk.set(delay_ms=SYNC_MS)
        alone = times_of_tasks(service, "quiet", 1)
        many = times_of_tasks(service, "busy", CLIENTS)
        detail = f"{len(many) / SECONDS:.0f} tasks a second against {len(alone) / SECONDS:.1f}"
        yield Figure("clients", len(many) / len(alone), "x one", detail, at_least=8)
        targets = [f"/v1/cells/{cell}/exec" for cell in open_cells(service, BUSY_CELLS)]
        with kept_busy([poster(service, target, TOKENS["busy"][0]) for target in targets]):
            beside = times_of_tasks(service, "quiet", 1)
    ours, theirs = statistics.median(beside), statistics.median(alone)
    detail = f"{ours * 1e3:.0f} ms beside {BUSY_CELLS} busy cells, against {theirs * 1e3:.0f}"
    yield Figure("quiet", ours / theirs, "x alone", detail, at_most=2.5)


def time_to_close(setup: Setup, count: int) -> float:
    with serving(setup) as (service, disk):
        open_cells(service, count)
        disk.set(delay_ms=SYNC_MS)
        started = time.perf_counter()
        service.stop()
        return time.perf_counter() - started


def measure(setup: Setup) -> Iterator[Figure]:
    yield from measure_sharing(setup)
    few, many = time_to_close(setup, FEW_CELLS), time_to_close(setup, MANY_CELLS)
    line = [setup.program, "audit", "log", "--json"]
    tasks = json.loads(subprocess.check_output(line, env=setup.env))["tasks"]
    if crashed := sum(task["reason"] in ("crashed", None) for task in tasks):
        raise BenchmarkError(f"{crashed} tasks or cells are recorded as crashed, or not ended")
    detail = f"{MANY_CELLS} idle cells close in {many:.2f} s, {FEW_CELLS} in {few:.2f}"
    yield Figure("drain", many / few, f"x {FEW_CELLS}", detail, at_most=15)
