"""The audit log at a million records, each a copy of a real task's under a new id."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.harness import Command, Figure, Setup, compare, interleave, race, time_once
from bench.output import peak_memory

RECORDS = 1_000_000
SLOW_ROUNDS = 3


def save(setup: Setup, path: Path, *words: str) -> str:
    with path.open("wb") as file:
        subprocess.run([setup.program, "audit", *words], env=setup.env, stdout=file, check=True)
    return str(path)


def filler(setup: Setup, state: Path, tasks: int) -> Command:
    program = Path(setup.program).parent / "bench" / "fill_log"
    records = Path(setup.env["SEALCELL_STATE"], "records.json")
    return [str(program), str(state), str(records), str(tasks)]


def fill(setup: Setup) -> str:
    """Returns the oldest task's id. A copy of the log as it was with that task is in `empty`."""
    state = Path(setup.env["SEALCELL_STATE"])
    subprocess.run(setup.run_line("--", "/bin/true"), env=setup.env, check=True)
    exported = Path(save(setup, state / "records.json", "export", "--json"))
    records = json.loads(exported.read_text())["records"]
    exported.write_text(json.dumps(records))
    shutil.copytree(state / "audit", state / "empty" / "audit")
    subprocess.run(filler(setup, state, RECORDS // len(records)), check=True)
    os.sync()
    return str(records[0]["task"])


def measure_reading(setup: Setup, task: str) -> Iterator[Figure]:
    state = Path(setup.env["SEALCELL_STATE"])
    export = save(setup, state / "log.jsonl", "export")
    checkpoint = save(setup, state / "checkpoint.txt", "checkpoint")
    verify = [setup.program, "audit", "verify"]
    commands = {
        "sha256sum": [str(shutil.which("sha256sum")), export],
        "export": [*verify, "--export", export, "--checkpoint", checkpoint],
        "database": verify,
        "receipt": [setup.program, "audit", "receipt", task],
    }
    timings = race(commands, setup.env, SLOW_ROUNDS)
    seconds = {name: timing.median for name, timing in timings.items()}
    size = f"{os.path.getsize(export) / 1e6:.0f} MB"
    for name in ("export", "database"):
        detail = f"{seconds[name]:.2f} s to verify; {size}"
        yield Figure(name, seconds[name] / seconds["sha256sum"], "x sha256", detail, 1.5)
        peak, _ = peak_memory(setup, commands[name], "cat")
        yield Figure(name, peak, "MiB", "peak resident", at_most=64)
    share = 100 * seconds["receipt"] / seconds["export"]
    yield Figure("receipt", share, "% of that", f"{seconds['receipt'] * 1e3:.1f} ms", at_most=1)


def measure_tenants(setup: Setup) -> Iterator[Figure]:
    """Were the time to follow the log's size, a record of `small` would cost 100 of `large`."""
    export = [setup.program, "audit", "export", "--tenant"]
    commands = {tenant: [*export, tenant] for tenant in ("small", "large")}
    each = {}
    for tenant, timing in race(commands, setup.env, SLOW_ROUNDS).items():
        path = Path(setup.env["SEALCELL_STATE"], "tenant.jsonl")
        with open(save(setup, path, "export", "--tenant", tenant), "rb") as file:
            records = sum(not line.startswith(b'{"$') for line in file)
        each[tenant] = timing.median / records
        yield Figure(f"tenant {tenant}", timing.median * 1e3, "ms", f"to export {records} records")
    yield Figure("tenant small", each["small"] / each["large"], "x large", "a record", at_most=3)
    peak, _ = peak_memory(setup, commands["large"], "cat")
    yield Figure("tenant large", peak, "MiB", "peak resident", at_most=64)


def measure_appending(setup: Setup) -> Iterator[Figure]:
    full = Path(setup.env["SEALCELL_STATE"])
    empty = full / "empty"
    appends = {"full": filler(setup, full, 1), "empty": filler(setup, empty, 1)}
    timings = race(appends, setup.env, setup.rounds)
    ratio = timings["full"].median / timings["empty"].median
    yield Figure("append", ratio, "x empty", f"median {timings['full'].median * 1e3:.2f} ms", 1.2)


def measure_starting(setup: Setup) -> Iterator[Figure]:
    full = setup.env["SEALCELL_STATE"]
    command = setup.run_line("--", "/bin/true")
    starts = {
        name: partial(time_once, command, {**setup.env, "SEALCELL_STATE": state})
        for name, state in (("full", full), ("empty", f"{full}/empty"))
    }
    timings = interleave(starts, setup.rounds)
    yield compare("million", timings["full"], "empty", timings["empty"], 1.2)


def measure(setup: Setup) -> Iterator[Figure]:
    yield from measure_reading(setup, fill(setup))
    yield from measure_tenants(setup)
    yield from measure_appending(setup)
    yield from measure_starting(setup)
