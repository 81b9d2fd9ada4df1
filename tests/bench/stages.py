"""Where a task's time goes, from the stamps that its own records carry."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from itertools import pairwise

from bench.harness import Figure, Setup, interleave, time_once
from bench.service import await_full_pool, poster, serving
from bench.startup import cold_starts
from support.serving import Client

# Each stage ends when the task enters that state. The last ends when the caller has its answer.
STAGES = {
    "start": "created",
    "prepare": "running",
    "run": "collecting",
    "destroy": "destroyed",
    "report": None,
}
Span = tuple[float, float]


def read_stamps(setup: Setup) -> list[dict[str, float]]:
    """For each task, when it entered each state."""
    export = subprocess.check_output([setup.program, "audit", "export"], env=setup.env)
    tasks: dict[str, dict[str, float]] = {}
    for record in map(json.loads, export.splitlines()):
        if record["type"] == "transition":
            moment = datetime.fromisoformat(record["time"]).timestamp()
            tasks.setdefault(record["task"], {})[record["state"]] = moment
    return list(tasks.values())


def divide(span: Span, tasks: list[dict[str, float]]) -> list[float]:
    began, ended = span
    [stamps] = (task for task in tasks if began < task["created"] < ended)
    moments = [began, *(stamps[state] if state else ended for state in STAGES.values())]
    return [later - earlier for earlier, later in pairwise(moments)]


def measure(setup: Setup) -> Iterator[Figure]:
    spans: dict[str, list[Span]] = {}
    runners: dict[str, Callable[[], float]] = {
        name: partial(time_once, command, setup.env) for name, command in cold_starts(setup).items()
    }
    with serving(setup) as service:
        client = Client(service.address)
        runners["pooled"] = poster(service, "/v1/tasks")

        def note_span(name: str) -> float:
            await_full_pool(client)
            began = time.time()
            seconds = runners[name]()
            spans.setdefault(name, []).append((began, began + seconds))
            return seconds

        timings = interleave({name: partial(note_span, name) for name in runners}, setup.rounds)
    tasks = read_stamps(setup)
    for name in ("medium", "low", "pooled"):
        rounds = [divide(span, tasks) for span in spans[name][1:]]
        for stage, samples in zip(STAGES, zip(*rounds)):
            median = statistics.median(samples)
            share = median / timings["bwrap"].median
            yield Figure(stage, share, "x bwrap", f"{name}: {median * 1e3:.2f} ms")
