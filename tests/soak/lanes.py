"""Runs the jobs, several at once, and keeps the score."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from soak import direct, served
from soak.jobs import Job, mismatch
from soak.outcome import Outcome, faults_of
from soak.server import Server
from soak.sessions import Session
from soak.stage import Stage

FIRST_GUESS_SECONDS = 0.05


class Workspace:
    """Each of its tasks prints the id of the last whose changes were saved."""

    def __init__(self, name: str):
        self.name = name
        self.possible = {""}

    def faults_of(self, job: Job, outcome: Outcome) -> list[str]:
        if mismatch(job, outcome.result):
            self.possible.add(job.id)
            # It may have been stopped between emptying the file and writing it.
            self.possible.add("")
            return []
        possible, self.possible = self.possible, {job.id}
        seen = outcome.result["stdout"].strip()
        return [] if seen in possible else [f"its workspace held {seen!r}, not one of {possible}"]


class Lanes:
    def __init__(self, stage: Stage, server: Server):
        self.stage, self.server = stage, server
        self.lifetimes: dict[tuple[str, str, str], float] = {}
        self.ended: list[tuple[Job, str, str | None]] = []  # with its blow and its reason
        self.faults: list[str] = []
        self.sessions: list[Session] = []

    def run_one(self, job: Job, workspaces: dict[str, Workspace]) -> None:
        owner = "run" if job.route == "run" else f"{job.backend}-{self.server.life()}"
        workspace = workspaces.setdefault(owner, Workspace(f"of-{job.id}"))
        sort = (job.route, job.backend, job.kind.name)
        usual = self.lifetimes.get(sort) or self.lifetimes.get((*sort[:2], "plain"))
        delay, start = job.moment * (usual or FIRST_GUESS_SECONDS), time.monotonic()
        if job.route == "run":
            outcome = direct.run(self.stage, job, delay, workspace.name)
        elif job.route == "session":
            self.sessions.append(session := Session(self.server, job))
            outcome = session.run(delay)
        else:
            outcome = served.run(self.server, job, delay, workspace.name)
        if not outcome.blow:
            self.lifetimes[sort] = time.monotonic() - start
        if job.kind.name == "workspace":
            outcome.faults += workspace.faults_of(job, outcome)
            # Whoever has hung up cannot know when the task lets go of it.
            if job.route != "run" and not outcome.result:
                del workspaces[owner]
        faults = outcome.faults if job.route == "session" else faults_of(job, outcome)
        self.faults += [f"{job}: {fault}" for fault in faults]
        self.ended.append((job, outcome.blow, outcome.result.get("reason")))

    def run_lane(self, queue: Iterator[tuple[int, Job]], crash_every: int) -> None:
        workspaces: dict[str, Workspace] = {}
        for number, job in queue:
            if number % crash_every == 0:
                self.server.crash()
                print(f"{number} begun, {len(self.faults)} faults", flush=True)
            self.run_one(job, workspaces)

    def run(self, jobs: list[Job], at_once: int, crash_every: int) -> None:
        queue = enumerate(jobs, 1)
        with ThreadPoolExecutor(at_once) as pool:
            for lane in [pool.submit(self.run_lane, queue, crash_every) for _ in range(at_once)]:
                lane.result()

    def tallies(self) -> dict[str, Counter[str]]:
        return {
            "Routes": Counter(job.route for job, _, _ in self.ended),
            "Backends": Counter(job.backend for job, _, _ in self.ended),
            "Struck by": Counter(blow or "nothing" for _, blow, _ in self.ended),
            "Reasons": Counter(reason or "no result" for _, _, reason in self.ended),
        }
