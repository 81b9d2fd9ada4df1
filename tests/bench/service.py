"""The service: a pooled task, and tasks a second, against bubblewrap."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.harness import BenchmarkError, Figure, Setup, Timing, compare, interleave, time_once
from bench.startup import BATCH_ROUNDS, bwrap_line
from support.serving import Client, Service, connect

REQUEST = json.dumps({"command": ["/bin/true"]})
POOL = 2
CLIENTS, TASKS_FOR_A_CLIENT = 32, 10


def poster(service: Service, target: str, token: str | None = None) -> Callable[[], float]:
    """On a plain socket, since Python's HTTP client would add a tenth of the time."""
    peer = connect(service.address, service.patience)
    replies = peer.makefile("rb")
    head = f"POST {target} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(REQUEST)}\r\n"
    head += f"Authorization: Bearer {token}\r\n\r\n" if token else "\r\n"

    def time_post() -> float:
        started = time.perf_counter()
        peer.sendall((head + REQUEST).encode())
        length = 0
        while (line := replies.readline()).strip():
            if line.startswith(b"Content-Length:"):
                length = int(line.split()[1])
        body = replies.read(length)
        elapsed = time.perf_counter() - started
        if json.loads(body).get("exit_code") != 0:
            raise BenchmarkError(f"the service answered {body!r}")
        return elapsed

    return time_post


def await_full_pool(client: Client) -> None:
    """So that no command pays for the refill that the one before it set off."""
    deadline = time.monotonic() + client.patience
    while client.metric("pool_ready") < POOL:
        if time.monotonic() > deadline:
            raise BenchmarkError("the pool does not refill")
        time.sleep(0.001)


def race_service(setup: Setup, service: Service) -> dict[str, Timing]:
    client = Client(service.address)
    bwrap = bwrap_line()
    runners = {
        "bwrap": lambda: time_once(bwrap, setup.env),
        "pooled": poster(service, "/v1/tasks"),
    }

    def with_full_pool(runner: Callable[[], float]) -> float:
        await_full_pool(client)
        return runner()

    waiting = {name: partial(with_full_pool, runner) for name, runner in runners.items()}
    return interleave(waiting, setup.rounds)


@contextlib.contextmanager
def serving(setup: Setup, pool: int | None = POOL, *options: str) -> Iterator[Service]:
    socket = f"{setup.env['SEALCELL_STATE']}/api.sock"
    line = [setup.program, "serve", "--socket", socket, *options]
    line += [] if pool is None else ["--pool", str(pool)]
    service = Service(line, setup.env)
    try:
        yield service
    finally:
        service.stop()


def measure(setup: Setup) -> Iterator[Figure]:
    with serving(setup) as service:
        timings = race_service(setup, service)
    yield compare("pooled", timings["pooled"], "bwrap", timings["bwrap"], 0.7)


def time_each_of_a_batch(runners: Sequence[Callable[[], float]]) -> float:
    def run_share(runner: Callable[[], float]) -> None:
        for _ in range(TASKS_FOR_A_CLIENT):
            runner()

    started = time.perf_counter()
    with ThreadPoolExecutor(len(runners)) as threads:
        list(threads.map(run_share, runners))
    return (time.perf_counter() - started) / (TASKS_FOR_A_CLIENT * len(runners))


def measure_rate(setup: Setup) -> Iterator[Figure]:
    """With the service's default settings. bubblewrap gets as many callers."""
    bwrap = partial(time_once, bwrap_line(), setup.env)
    with serving(setup, None) as service:
        posts = [poster(service, "/v1/tasks") for _ in range(CLIENTS)]
        batches = {
            "bwrap": partial(time_each_of_a_batch, [bwrap] * CLIENTS),
            "service": partial(time_each_of_a_batch, posts),
        }
        timings = interleave(batches, min(setup.rounds, BATCH_ROUNDS))
    theirs, ours = (1 / timing.median for timing in timings.values())
    detail = f"{ours:.0f} tasks a second against {theirs:.0f}, {CLIENTS} clients"
    yield Figure("served", ours / theirs, "x bwrap", detail, at_least=0.8)
