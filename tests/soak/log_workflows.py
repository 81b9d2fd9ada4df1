"""Workflows on what is recorded, beside running tasks: erasure, backup, rotation and replay."""

import contextlib
import json
import secrets
import shutil

from soak import vault
from soak.expecting import expect
from soak.workflow import Workflow


def log_files_with(flow: Workflow, text: str) -> list[str]:
    found = []
    for path in (flow.stage.place.state / "audit").glob("log.db*"):
        with contextlib.suppress(FileNotFoundError):
            found += [path.name] if text.encode() in path.read_bytes() else []
    return found


def erasure(flow: Workflow) -> None:
    """Once the command has succeeded, no file of the log has the task's words."""
    word = f"private-{secrets.token_hex(6)}"
    while flow.task(f": {word}-{flow.task_count + 1}.", "--record").is_struck:
        pass
    word = f"{word}-{flow.task_count}."
    expect(word in json.dumps(flow.read("audit", "show", flow.last_task)), True, "its record was")
    flow.complete("audit", "erase", flow.last_task, "--reason", "the soak", "--wait", 240)
    expect(log_files_with(flow, word), [], "its words were still in")
    expect(len(flow.read("audit", "show", flow.last_task)["erasures"]), 1, "its erasures were")
    expect(flow.last_task in recordings(flow), False, "that its recording stayed was")
    remove_recordings(flow)


def backup(flow: Workflow) -> None:
    """A copy is absent or verifies, and has every task that ended before it began."""
    flow.output(":")
    copy = flow.folder / "backup"
    flow.complete("audit", "backup", copy, unless=(copy / "audit").exists)
    for words in (["verify"], ["show", flow.last_task]):
        done = flow.stage.call("audit", *words, SEALCELL_STATE=str(copy))
        expect(done.returncode, 0, f"in the backup, {words} said {done.stderr} and exited")
    shutil.rmtree(copy)


def rotation(flow: Workflow) -> None:
    """Running tasks go on under the new key, which the last check of the log shows."""
    old = flow.read("audit", "key")["key"]
    flow.complete("audit", "rotate")
    flow.output(":")
    keys = [each["key"] for each in flow.read("audit", "key", "--all")["keys"]]
    expect(old in keys[:-1], True, "that the old key was retired was")


def recordings(flow: Workflow) -> list[str]:
    names = (each["task"] for each in flow.read("recording", "ls")["recordings"])
    return [name for name in names if name.startswith(f"{flow.job.id}-")]


def remove_recordings(flow: Workflow) -> None:
    for name in recordings(flow):
        flow.complete("recording", "rm", name, unless=lambda: name not in recordings(flow))


def replay(flow: Workflow) -> None:
    """A recording is absent, or replays without reaching the server."""
    script = f"cat folder/given; {vault.FETCH}"
    done = flow.task(script, "--record", "--input", flow.stage.input, policy="credential")
    if not done.is_struck:
        expect(done.stdout.endswith(vault.MASKED_REPLY), True, f"the reply in {done} was")
        expect(recordings(flow), [flow.last_task], "its recordings were")
    # A task whose init was killed is recorded as it ended, which a replay need not repeat.
    is_repeatable = not (done.is_struck and flow.outcome.blow == "kill init")
    if recordings(flow) and is_repeatable:
        flow.complete("replay", flow.last_task)
        expect(flow.stage.vault.served.count(flow.last_task), 1, "the server's requests were")
    remove_recordings(flow)
