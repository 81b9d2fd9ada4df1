"""Named workspaces: what a task in one costs, and what a small change stores."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.harness import Figure, Setup, compare, race
from bench.inputs import measure_on_large_tree

GIB, MIB = 1 << 30, 1 << 20
CHECKPOINTS, ROUNDS = 300, 7


def call(setup: Setup, *words: str) -> bytes:
    line = [setup.program, *words]
    return subprocess.check_output(line, env=setup.env, stdin=subprocess.DEVNULL)


def measure_one_byte(setup: Setup) -> Figure:
    in_workspace = ("run", "--workspace", "large", "--disk", "2GiB", "--memory", "2GiB", "sh", "-c")
    call(setup, *in_workspace, f"head -c {GIB} /dev/urandom > file")
    call(setup, *in_workspace, f"echo | dd of=file bs=1 seek={GIB // 3} conv=notrunc status=none")
    log = json.loads(call(setup, "workspace", "log", "--json", "large"))
    call(setup, "workspace", "rm", "large")
    stored = log["checkpoints"][-1]["stored_bytes"]
    return Figure("one byte in 1 GiB", stored / MIB, "MiB", f"{stored:,} bytes stored", at_most=4)


def measure_history(setup: Setup) -> Figure:
    change = ("sh", "-c", "mkdir -p $$; for i in $(seq 50); do date +%N$i > $$/$i; done")
    for _ in range(CHECKPOINTS):
        call(setup, "run", "--workspace", "long", *change)
    with tempfile.TemporaryDirectory() as folder:
        same_files = str(Path(folder, "files"))
        call(setup, "workspace", "export", "long", same_files)
        call(setup, "run", "--workspace", "short", "--input", same_files, "true")
    commands = {name: setup.run_line("--workspace", name, "true") for name in ("long", "short")}
    long, short = race(commands, setup.env, 3 * ROUNDS).values()
    return compare(f"{CHECKPOINTS} checkpoints", long, "one", short, 1.2)


def measure(setup: Setup) -> Iterator[Figure]:
    yield from measure_on_large_tree(setup, ["--workspace", "many"], root_at_most=4)
    yield measure_history(setup)
    yield measure_one_byte(setup)
