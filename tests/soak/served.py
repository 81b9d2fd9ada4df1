"""Runs a job through the service, as a task or in a cell."""

import contextlib
import http.client
import select
import time
from typing import Any

from soak.jobs import ARTIFACT, ARTIFACT_TEXT, Job, mismatch
from soak.outcome import Outcome, is_cancelled
from soak.server import Server
from soak.stage import INPUT_TEXT
from support.serving import Client


def request_of(job: Job) -> dict[str, Any]:
    request = job.request
    if job.kind.name == "input":
        request["input_files"] = [{"path": "folder/given", "content": INPUT_TEXT}]
    return request


def await_answer(server: Server, job: Job, client: Client, delay: float, outcome: Outcome) -> Any:
    if job.fate == "none" or select.select([client.connection.sock], [], [], delay)[0]:
        return client.receive().json
    if job.fate != "cancel":
        server.kill_one(job.fate)
        return client.receive().json
    outcome.blow = "cancel"
    if job.route == "service" and job.variant % 2:
        with contextlib.closing(server.client(job.backend)) as other:
            if other.ask("POST", f"/v1/tasks/{job.id}/cancel").status == 200:
                return client.receive().json
    client.close()
    return {}


def run_task(
    server: Server, job: Job, client: Client, delay: float, workspace: str, outcome: Outcome
) -> None:
    query = f"&workspace={workspace}" if job.kind.name == "workspace" else ""
    cold = {"cwd": "folder"} if job.kind.name == "plain" and job.variant < 2 else {}
    files = {"input_files": [{"path": "folder/a", "content": ""}]} if cold else {}
    target = f"/v1/tasks?policy={job.kind.policy}{query}"
    client.send("POST", target, {**request_of(job), **cold, **files})
    outcome.result = await_answer(server, job, client, delay, outcome)


def run_cell(server: Server, job: Job, client: Client, delay: float, outcome: Outcome) -> None:
    command = request_of(job)
    whole = ["artifacts", *(["limits"] if job.kind.name == "loop disk" else [])]
    cell = {"cell_id": job.id, **{name: command.pop(name) for name in whole if name in command}}
    opened = client.ask("POST", f"/v1/cells?policy={job.kind.policy}", cell)
    if opened.status >= 300:
        outcome.result = opened.json
        return
    client.send("POST", f"/v1/cells/{job.id}/exec", command)
    answer = await_answer(server, job, client, delay, outcome)
    closed = client.ask("DELETE", f"/v1/cells/{job.id}").json
    if answer or closed.get("state") != "destroyed":
        answer.pop("state", None)  # the command's; the cell's must be "destroyed"
        outcome.result = {**closed, **answer}


def run(server: Server, job: Job, delay: float, workspace: str) -> Outcome:
    outcome, life, start = Outcome(), server.life(), time.monotonic()
    with contextlib.closing(server.client(job.backend)) as client:
        try:
            if job.route == "cell":
                run_cell(server, job, client, delay, outcome)
            else:
                run_task(server, job, client, delay, workspace, outcome)
            if outcome.result.get("artifacts"):
                fetched = client.ask("GET", f"/v1/tasks/{job.id}/artifacts/{ARTIFACT}").body
                if fetched != ARTIFACT_TEXT.encode():
                    outcome.result["artifacts"] = repr(fetched)
        except TimeoutError:
            outcome.faults.append("the service never answered")
        except (OSError, http.client.HTTPException) as error:
            outcome.result = {"error": {"message": repr(error)}}
    is_wrong = mismatch(job, outcome.result) or "stdout" not in outcome.result
    if is_wrong and not (outcome.blow and is_cancelled(outcome.result)):
        kill = "kill service" if server.life() != life else server.claim_kill(start)
        outcome.blow = kill or outcome.blow
    return outcome
