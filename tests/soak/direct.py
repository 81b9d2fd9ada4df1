"""Runs a job through `sealcell run`."""

import contextlib
import json
import os
import select
import shutil
import subprocess
import tempfile

from soak import processes
from soak.jobs import ARTIFACT, ARTIFACT_TEXT, Job
from soak.outcome import Outcome
from soak.stage import PATIENCE, Stage


def ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    watch = os.pidfd_open(process.pid)
    try:
        return bool(select.select([watch], [], [], seconds)[0])
    finally:
        os.close(watch)


def strike(stage: Stage, job: Job, supervisor: subprocess.Popen[bytes]) -> bool:
    if job.fate == "kill supervisor":
        return processes.kill(supervisor.pid)
    if job.fate == "kill init":
        return any([processes.kill(pid) for pid in processes.inits(supervisor.pid)])
    if job.variant % 2 or stage.call("cancel", job.id).returncode != 0:
        supervisor.terminate()
    return True


def output_faults(stage: Stage, job: Job, outcome: Outcome) -> list[str]:
    """An artifact appears whole or not at all, whatever is killed."""
    found = {}
    with contextlib.suppress(FileNotFoundError):
        found = {path.name: path.read_text() for path in (stage.outputs / job.id).iterdir()}
        shutil.rmtree(stage.outputs / job.id)
    is_excused = outcome.blow and not outcome.result.get("artifacts")
    if found == {ARTIFACT: ARTIFACT_TEXT} or (is_excused and not found):
        return []
    return [f"its output folder holds {found}"]


def run(stage: Stage, job: Job, delay: float, workspace: str) -> Outcome:
    options = {
        "input": ["--input", str(stage.input)],
        "artifact": ["--output", str(stage.outputs / job.id)],
        "workspace": ["--workspace", workspace],
    }.get(job.kind.name, [])
    line = stage.run_line(job.backend, job.kind.policy, *options, "--request", "-")
    outcome = Outcome()
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as answer:
        request.write(json.dumps(job.request).encode())
        request.seek(0)
        supervisor = subprocess.Popen(line, env=stage.environment, stdin=request, stdout=answer)
        if job.fate != "none" and not ends_within(supervisor, delay):
            outcome.blow = job.fate if strike(stage, job, supervisor) else ""
        if supervisor.returncode is None and not ends_within(supervisor, PATIENCE):
            supervisor.kill()
            outcome.faults.append("it never ended")
        status = supervisor.wait()
        answer.seek(0)
        if status >= 0:
            outcome.result = json.loads(answer.read() or "{}")
    if status < 0 and (outcome.blow, -status) not in (("kill supervisor", 9), ("cancel", 15)):
        outcome.faults.append(f"its supervisor died of signal {-status}")
    if job.kind.name == "artifact":
        outcome.faults += output_faults(stage, job, outcome)
    return outcome
