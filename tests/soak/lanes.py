"""Runs the jobs, several at once, and keeps the score."""

import time
import traceback
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from soak import direct, file_workflows, log_workflows, ports, served, session_kinds
from soak.jobs import KINDS_OF_MANY_STEPS, Job, mismatch
from soak.outcome import Outcome, faults_of
from soak.server import Server
from soak.sessions import Session
from soak.stage import Stage
from soak.workflow import Workflow

FIRST_GUESS_SECONDS = 0.05
SESSIONS: dict[str, type[Session]] = {
    "upload": session_kinds.Uploads,
    "port": session_kinds.Port,
    "kept layer": session_kinds.KeptLayer,
    "e2b": session_kinds.E2bSandbox,
    "named cell": session_kinds.NamedCell,
    "queue": session_kinds.Queue,
}
WORKFLOWS = {
    "project": file_workflows.project,
    "checkpoints": file_workflows.checkpoints,
    "home": file_workflows.home,
    "build": file_workflows.build,
    "mcp": file_workflows.mcp,
    "publish": ports.publish,
    "replay": log_workflows.replay,
    "erasure": log_workflows.erasure,
    "backup": log_workflows.backup,
    "rotation": log_workflows.rotation,
}


class Workspace:
    """Each of its tasks prints the id of the last whose changes were saved."""

    def __init__(self, name: str):
        self.name = name
        self.possible = {""}

    def faults_of(self, job: Job, outcome: Outcome) -> list[str]:
        # If its supervisor was killed at the end, its result comes from the log, with no output.
        if mismatch(job, outcome.result) or (outcome.blow and "stdout" not in outcome.result):
            self.possible.add(job.id)
            # It may have been stopped between emptying the file and writing it.
            self.possible.add("")
            return []
        possible, self.possible = self.possible, {job.id}
        seen = outcome.result.get("stdout", "no output").strip()
        return [] if seen in possible else [f"its workspace held {seen!r}, not one of {possible}"]


class Lanes:
    def __init__(self, stage: Stage, server: Server):
        self.stage, self.server = stage, server
        self.lifetimes: dict[tuple[str, str, str], float] = {}
        self.ended: list[tuple[Job, str, str | None]] = []  # with its blow and its reason
        self.faults: list[str] = []
        self.sessions: list[Session] = []

    def note_fault(self, job: Job, fault: str) -> None:
        """Shown at once too, since a long run may be stopped before its report."""
        self.faults.append(f"{job}: {fault}")
        print(self.faults[-1], flush=True)

    def run_one(self, job: Job, workspaces: dict[str, Workspace]) -> None:
        owner = "run" if job.route == "run" else f"{job.backend}-{self.server.life()}"
        workspace = workspaces.setdefault(owner, Workspace(f"of-{job.id}"))
        sort = (job.route, job.backend, job.kind.name)
        usual = self.lifetimes.get(sort) or self.lifetimes.get((*sort[:2], "plain"))
        delay, start = job.moment * (usual or FIRST_GUESS_SECONDS), time.monotonic()
        if job.route == "run":
            outcome = direct.run(self.stage, job, delay, workspace.name)
        elif job.route == "session":
            self.sessions.append(session := SESSIONS.get(job.kind.name, Session)(self.server, job))
            outcome = session.run(delay)
        elif job.route == "workflow":
            outcome = Workflow(self.stage, job, delay).run(WORKFLOWS[job.kind.name])
        else:
            outcome = served.run(self.server, job, delay, workspace.name)
        if not outcome.blow:
            self.lifetimes[sort] = outcome.seconds or time.monotonic() - start
        if job.kind.name == "workspace":
            outcome.faults += workspace.faults_of(job, outcome)
            # Whoever has hung up cannot know when the task lets go of it.
            if job.route != "run" and not outcome.result:
                del workspaces[owner]
        faults = outcome.faults if job.route in KINDS_OF_MANY_STEPS else faults_of(job, outcome)
        for fault in faults:
            self.note_fault(job, fault)
        self.ended.append((job, outcome.blow, outcome.result.get("reason")))

    def run_lane(self, queue: Iterator[tuple[int, Job]], crash_every: int) -> None:
        workspaces: dict[str, Workspace] = {}
        for number, job in queue:
            if number % crash_every == 0:
                self.server.crash()
                print(f"{number} begun, {len(self.faults)} faults", flush=True)
            try:
                self.run_one(job, workspaces)
            except Exception:  # such as a reply of an odd shape, which must not end a long run
                self.note_fault(job, traceback.format_exc())

    def run(self, jobs: list[Job], at_once: int, crash_every: int) -> None:
        queue = enumerate(jobs, 1)
        with ThreadPoolExecutor(at_once) as pool:
            lanes = [pool.submit(self.run_lane, queue, crash_every) for _ in range(at_once)]
            wait(lanes, return_when=FIRST_EXCEPTION)
            list(queue)  # if the service could not be started again, no more jobs begin
            for lane in lanes:
                lane.result()

    def tallies(self) -> dict[str, Counter[str]]:
        return {
            "Routes": Counter(job.route for job, _, _ in self.ended),
            "Kinds": Counter(job.kind.name for job, _, _ in self.ended),
            "Backends": Counter(job.backend for job, _, _ in self.ended),
            "Struck by": Counter(blow or "nothing" for _, blow, _ in self.ended),
            "Reasons": Counter(reason or "no result" for _, _, reason in self.ended),
        }
