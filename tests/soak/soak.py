"""The soak's steps: a baseline, the jobs, one recovery, and the checks."""

import json
import math
import re
import time
from pathlib import Path
from typing import Any

from soak import direct, jobs, sessions, survey
from soak.enclosure import Place
from soak.lanes import Lanes
from soak.server import Server
from soak.stage import PATIENCE, PROFILES, Stage

SETTLING_SECONDS = 30
MOST_BETWEEN_CRASHES = 500


def warm_up(stage: Stage) -> None:
    """Has sealcell make its key and the folders that it keeps."""
    for number, kind in enumerate(jobs.KINDS, 1):
        if kind.name in ("network", "input"):
            direct.run(stage, jobs.Job(-number, kind, "run", "process", "none", 0, 0), 0, "")
    Server(stage, 0).stop()


def call_faults(stage: Stage, *words: str) -> list[str]:
    done = stage.call(*words)
    return [f"{' '.join(words)}: {done.stdout}{done.stderr}"] if done.returncode else []


def remove_workspaces(stage: Stage) -> list[str]:
    faults = []
    tenants: list[list[str]] = [[], *(["--tenant", name] for name in PROFILES)]
    for tenant in tenants:
        listing = json.loads(stage.call("workspace", "ls", "--json", *tenant).stdout)
        for found in listing["workspaces"]:
            faults += call_faults(stage, "workspace", "rm", found["name"], *tenant)
        faults += call_faults(stage, "workspace", "gc", *tenant)
    return faults


def log_faults(stage: Stage, lanes: Lanes) -> list[str]:
    verdict = json.loads(stage.call("audit", "verify", "--json").stdout)
    if not verdict["verified"]:
        return [f"the log does not verify: {verdict}"]
    print(f"The log verifies: {verdict['records']} records of {verdict['tasks']} tasks")
    exceptions = ("unfinished", "quarantined")
    faults = [f"{word}: {verdict[word]}" for word in exceptions if verdict[word]["count"]]
    tasks = json.loads(stage.call("audit", "log", "--json").stdout)["tasks"]
    logged = {task["task"]: task["reason"] for task in tasks}
    return faults + [
        f"{job}: its result says {reason}, and the log {logged.get(job.id)}"
        for job, _, reason in lanes.ended
        if reason and job.route in ("run", "service") and logged.get(job.id) != reason
    ]


def link_faults(log: list[Any]) -> list[str]:
    """Each later sandbox of a cell must begin with the files that the one before it kept."""
    records = [record for record in log if record.get("type") == "transition"]
    kept = {each["task"]: each.get("kept", {}) for each in records if each["state"] == "destroying"}
    origins = {each["task"]: each["cell"] for each in records if "previous" in each.get("cell", {})}
    print(f"Sandboxes that went on from another: {len(origins)}")
    return [
        f"{task} began from {origin}, which left {kept.get(origin['previous'])}"
        for task, origin in origins.items()
        if origin["previous"] not in kept
        or any(
            left and left["sha256"] != (origin["files"][part] or {}).get("sha256")
            for part, left in kept[origin["previous"]].items()
        )
    ]


def kept_cell_faults(stage: Stage, lanes: Lanes, baseline: survey.Things) -> list[str]:
    """Once the paused cells are removed, the service's sweep must leave nothing of any cell."""
    server = Server(stage, 0, keep_results="1s")
    faults = sessions.last_faults(server, lanes.sessions)
    deadline = time.monotonic() + SETTLING_SECONDS
    while survey.kept_cells(stage.place) and time.monotonic() < deadline:
        time.sleep(0.1)
    return faults + server.stop() + survey.differences(stage.place, baseline, SETTLING_SECONDS)


def spool_faults(stage: Stage) -> list[str]:
    """Every kept result must go once it is old, those of killed tasks too."""
    server = Server(stage, 0, keep_results="1s")
    deadline = time.monotonic() + PATIENCE
    while (kept := list(stage.place.state.glob("spool-1/*/*"))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return server.stop() + [f"left over: result {path}" for path in kept]


def cpu_seconds(place: Place) -> float:
    for group in place.groups:
        if usage := re.search(r"usage_usec (\d+)", survey.read(group / "cpu.stat")):
            return int(usage[1]) / 1e6
    return math.nan


def run(program: Path, place: Place, count: int, seed: int, at_once: int) -> list[str]:
    stage = Stage(program, place)
    warm_up(stage)
    baseline, start = survey.take(place), time.monotonic()

    server = Server(stage, seed)
    lanes = Lanes(stage, server)
    lanes.run(jobs.mix(count, seed), at_once, min(count // 4 + 1, MOST_BETWEEN_CRASHES))
    faults = lanes.faults + server.stop()
    seconds = time.monotonic() - start
    print(f"{count} tasks with seed {seed}: {seconds:.0f} s, {cpu_seconds(place):.0f} s of CPU")
    for title, tally in lanes.tallies().items():
        print(f"{title}: {', '.join(f'{name} {n}' for name, n in tally.most_common())}")
    hits, misses = server.pool_events.values()
    print(f"The service: {server.lives - 1} kills, {hits:.0f} pool hits, {misses:.0f} misses")

    faults += call_faults(stage, "recover")
    faults += remove_workspaces(stage)
    # Any command on images removes those that nothing needs.
    faults += call_faults(stage, "image", "ls")
    # First without a service, which would make up for what `recover` had missed.
    kept = {("kept cell", path) for path in survey.kept_cells(place)}
    faults += survey.differences(place, baseline | kept, SETTLING_SECONDS)
    log = [json.loads(line) for line in stage.call("audit", "export").stdout.splitlines()]
    faults += log_faults(stage, lanes) + link_faults(log) + stage.vault.faults(place.state, log)
    faults += kept_cell_faults(stage, lanes, baseline) + spool_faults(stage)
    return list(dict.fromkeys(faults))  # the second survey repeats what the first found
