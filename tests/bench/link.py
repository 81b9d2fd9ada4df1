"""What crosses a guest's mux: its standard streams, against `cat`, and a project's files."""

import json
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.guest_files import make_repository
from bench.harness import BenchmarkError, Figure, Setup, Timing, race
from bench.microvm import ensure_guest

SIZE = 256 << 20
SHARED_FILES = 2000
ROUNDS = 3
TARGETS = {"microvm": 13}
GUESTS = {
    "gvisor": ["--backend", "gvisor"],
    "microvm": ["--backend", "microvm", "--with", "accept emulation"],
}
# Large blocks, so that the link is measured and not the guest's system calls.
COPY = ["dd", "bs=1M", "status=none"]


def is_emulated(setup: Setup, options: list[str]) -> bool:
    line = setup.run_line("--json", *options, "--", "true")
    completed = subprocess.run(line, env=setup.env, stdin=subprocess.DEVNULL, capture_output=True)
    if completed.returncode != 0:
        raise BenchmarkError((completed.stderr or completed.stdout).decode().strip())
    weakened = json.loads(completed.stdout)["policy"]["weakened"]
    return "hardware virtualisation" in [entry["rule"] for entry in weakened]


def measure(setup: Setup) -> Iterator[Figure]:
    emulated = {name for name, options in GUESTS.items() if is_emulated(setup, options)}
    copiers = {"cat": ["cat"]}
    copiers |= {name: setup.run_line(*options, "--", *COPY) for name, options in GUESTS.items()}
    script = 'test "$(head -c {0} /dev/zero | {1} | wc -c)" = {0}'
    commands = {
        f"{name} {size}": ["/bin/sh", "-c", script.format(size, shlex.join(copier))]
        for name, copier in copiers.items()
        for size in (0, SIZE)
    }
    timings = race(commands, setup.env, ROUNDS)
    cat = timings[f"cat {SIZE}"].median
    for name in copiers:
        whole, start = timings[f"{name} {SIZE}"].median, timings[f"{name} 0"].median
        detail = f"in and out again; {SIZE / (whole - start) / 1e6:.0f} MB/s"
        detail += f" after a start of {start:.2f} s" + ", emulated" * (name in emulated)
        yield Figure(name, whole / cat, "x cat", detail, TARGETS.get(name))


def measure_share(setup: Setup) -> Iterator[Figure]:
    """The first `git status` is not timed: it reads each file, whose owner the index has wrong."""
    ensure_guest(setup)
    options = GUESTS["microvm"]
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        make_repository(Path(folder), SHARED_FILES)
        script = f"TIMEFORMAT=%R; for _ in {{0..{ROUNDS}}}; do time git status --short; done"
        line = setup.run_line(*options, "--project", f"{folder}/tree", "--", "bash", "-ec", script)
        done = subprocess.run(line, env=setup.env, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode != 0:
        raise BenchmarkError(f"the task needs a guest that has git: {done.stderr.decode().strip()}")
    timing = Timing([float(word) for word in done.stderr.split()[-ROUNDS:]])
    detail = f"in a project of {SHARED_FILES} files" + ", emulated" * is_emulated(setup, options)
    yield Figure("git status", timing.median, "s", detail)
