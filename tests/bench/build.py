"""Building sealcell itself in a sandbox, against the same build outside."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench.harness import Figure, Setup, race

ROOT = Path(__file__).resolve().parents[2]
ROUNDS = 3
# Without optimisation the compiler does least, so the sandbox's share is at its largest.
MAKE = f"make -s -j{len(os.sched_getaffinity(0))} CFLAGS=-O0 build/sealcell"


def copy_sources(folder: Path) -> None:
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    for name in filter(None, listing.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)


def measure(setup: Setup) -> Iterator[Figure]:
    state = setup.env["SEALCELL_STATE"]
    # Not in the state folder, which no task may have as its input.
    sources = Path(f"{state}-sources")
    script = f"{MAKE}; status=$?; rm -rf build; exit $status"
    commands = {
        "bare": ["/usr/bin/env", "-C", str(sources), "sh", "-c", script],
        "build": setup.run_line("--input", str(sources), "--", "sh", "-c", script),
    }
    env = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "SEALCELL_STATE": state}
    try:
        copy_sources(sources)
        bare, inside = (timing.median for timing in race(commands, env, ROUNDS).values())
    finally:
        shutil.rmtree(sources, ignore_errors=True)
    yield Figure("build", inside / bare, "x bare", f"{inside:.1f} s against {bare:.1f}", 1.05)
