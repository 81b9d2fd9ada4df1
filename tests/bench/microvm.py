"""A task in a microVM that is restored from a snapshot, against one that boots."""

import json
import subprocess
from collections.abc import Iterator

from bench.harness import BenchmarkError, Figure, Setup, race

TARGET = 0.3
MOST_ROUNDS = 10


def ask(setup: Setup, *words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([setup.program, *words], env=setup.env, capture_output=True, text=True)


def ensure_guest(setup: Setup) -> None:
    if ask(setup, "guest", "show").returncode != 0:
        built = ask(setup, "guest", "build", "--package", "git")
        if built.returncode != 0:
            raise BenchmarkError(f"there is no guest: {built.stderr.strip()}")


def measure(setup: Setup) -> Iterator[Figure]:
    ensure_guest(setup)
    task = setup.run_line("--backend", "microvm", "--with", "accept emulation", "--", "/bin/true")
    commands = {
        "cold boot": ["/usr/bin/env", "SEALCELL_SNAPSHOTS=off", *task],
        "restored": ["/usr/bin/env", "SEALCELL_SNAPSHOTS=on", *task],
    }
    timings = race(commands, setup.env, min(setup.rounds, MOST_ROUNDS))
    records = map(json.loads, ask(setup, "audit", "export").stdout.splitlines())
    (accelerator,) = {record["guest"]["accelerator"] for record in records if "guest" in record}
    for name, timing in timings.items():
        yield Figure(
            name,
            timing.median / timings["cold boot"].median,
            "x boot",
            f"median {timing.median * 1e3:.0f} ms, under {accelerator}",
            at_most=TARGET if name == "restored" else None,
        )
