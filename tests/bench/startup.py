"""A whole task, against bubblewrap, which sets no limits, loads no filter and keeps no record."""

import contextlib
import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.harness import BenchmarkError, Command, Figure, Setup, Timing
from bench.harness import compare, interleave, race, time_once

BWRAP_OPTIONS = """
    --unshare-all --die-with-parent --new-session --ro-bind /usr /usr --symlink usr/bin /bin
    --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp
    --tmpfs /workspace
""".split()
TARGETS = {"medium": 1.2, "low": 1.0}
BATCH, BATCH_ROUNDS = 200, 7
CROWD, CROWD_TURNS, SETTLING_SECONDS = 200, 3, 1


def bwrap_line() -> list[str]:
    bwrap = shutil.which("bwrap")
    if not bwrap:
        raise BenchmarkError("bwrap is missing; install the bubblewrap package")
    return [bwrap, *BWRAP_OPTIONS, "/bin/true"]


def cold_starts(setup: Setup) -> dict[str, Command]:
    return {
        "bwrap": bwrap_line(),
        "medium": setup.run_line("--", "/bin/true"),
        "low": setup.run_line("--policy", "low", "--", "/bin/true"),
    }


def measure(setup: Setup) -> Iterator[Figure]:
    timings = race(cold_starts(setup), setup.env, setup.rounds)
    for name, target in TARGETS.items():
        yield compare(name, timings[name], "bwrap", timings["bwrap"], target)


def time_each_of_a_batch(command: Command, env: Mapping[str, str], callers: int) -> float:
    def run_share(_: int) -> None:
        for _ in range(BATCH // callers):
            time_once(command, env)

    started = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(run_share, range(callers)))
    return (time.perf_counter() - started) / (BATCH // callers * callers)


def measure_rate(setup: Setup) -> Iterator[Figure]:
    """As the time for each task, so that less is better here too."""
    callers = 2 * len(os.sched_getaffinity(0))
    commands = {"bwrap": bwrap_line(), "medium": setup.run_line("--", "/bin/true")}
    batches = {
        name: partial(time_each_of_a_batch, command, setup.env, callers)
        for name, command in commands.items()
    }
    theirs, ours = (timing.median for timing in interleave(batches, BATCH_ROUNDS).values())
    detail = f"{1 / ours:.0f} tasks a second against {1 / theirs:.0f}, {callers} at once"
    yield Figure("rate", ours / theirs, "x bwrap", detail, at_most=1)


@contextlib.contextmanager
def crowd(setup: Setup) -> Iterator[None]:
    waiting = setup.run_line("--", "/bin/sh", "-c", "echo; read line; true")
    with contextlib.ExitStack() as tasks:
        for _ in range(CROWD):
            task = subprocess.Popen(
                waiting, env=setup.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            tasks.enter_context(task)
            if not task.stdout or not task.stdout.readline():
                raise BenchmarkError("a task of the crowd did not start")
        yield


def measure_in_a_crowd(setup: Setup) -> Iterator[Figure]:
    """The crowd weighs on the whole kernel, so the two take turns in stretches."""

    def stretch() -> list[float]:
        time.sleep(SETTLING_SECONDS)
        command = setup.run_line("--", "/bin/true")
        return [time_once(command, setup.env) for _ in range(max(setup.rounds // CROWD_TURNS, 1))]

    idle, crowded = [], []
    for _ in range(CROWD_TURNS):
        idle += stretch()
        with crowd(setup):
            crowded += stretch()
    yield compare("crowd", Timing(crowded), "idle", Timing(idle), 1.2)
