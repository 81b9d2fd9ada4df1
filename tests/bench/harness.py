"""What benchmarks share: interleaved timing, and figures that are held against targets."""

import math
import os
import random
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

Command = Sequence[str]


class BenchmarkError(Exception):
    """A figure could not be measured."""


@dataclass(frozen=True)
class Setup:
    program: str
    env: Mapping[str, str]
    rounds: int

    def run_line(self, *args: str) -> list[str]:
        return [self.program, "run", *args]


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    detail: str = ""
    at_most: float | None = None
    at_least: float | None = None

    @property
    def missed(self) -> bool:
        if self.at_least is not None:
            return self.value < self.at_least
        return self.at_most is not None and self.value > self.at_most


@dataclass(frozen=True)
class Timing:
    seconds: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def p99(self) -> float:
        return sorted(self.seconds)[math.ceil(len(self.seconds) * 0.99) - 1]

    @property
    def summary(self) -> str:
        return f"{self.median * 1e3:.2f} ms (p99 {self.p99 * 1e3:.2f})"


def time_once(command: Command, env: Mapping[str, str]) -> float:
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1)]
    started = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(command[0], list(command), env, file_actions=quiet), 0)
    elapsed = time.perf_counter() - started
    if status != 0:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), list(command))
    return elapsed


def interleave(runners: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, Timing]:
    """Calls each runner once a round, after one round that warms caches and is not counted.

    The order is shuffled: the kernel finishes some teardown late, at the next one's expense.
    """
    shuffler = random.Random(0)
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(1 + rounds):
        for name in shuffler.sample(list(runners), len(runners)):
            seconds[name].append(runners[name]())
    return {name: Timing(samples[1:]) for name, samples in seconds.items()}


def race(commands: Mapping[str, Command], env: Mapping[str, str], rounds: int) -> dict[str, Timing]:
    return interleave({name: partial(time_once, commands[name], env) for name in commands}, rounds)


def compare(name: str, ours: Timing, peer: str, theirs: Timing, at_most: float | None) -> Figure:
    detail = f"{ours.summary} against {theirs.summary}"
    return Figure(name, ours.median / theirs.median, f"x {peer}", detail, at_most)
