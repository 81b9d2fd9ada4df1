"""What a named workspace survives, row by row as docs/reference/checkpoints.md has it."""

import contextlib
import json
import mmap
import os
import signal
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest
from support import host
from support.backends import where
from support.box import PIPES, grant, next_answer, short_wall
from support.pace import slowdown
from support.probe import probe

with_a_guests_disk = where(lambda backend: backend.differs("lost guests"))
WORK = "echo dear > work; echo 1"


class Task:
    """A task in the workspace "w" that has printed its first line."""

    def __init__(self, box, command, options):
        line = box.command_line(command, "--workspace", "w", "--task-id", "one", *options)
        self.box = box
        # The tests' own process group may be an orphaned one, where SIGTSTP stops nothing.
        self.supervisor = subprocess.Popen(line, env=box.env, bufsize=0, process_group=0, **PIPES)
        next_answer(self.supervisor)
        self.processes = host.descendants(self.supervisor.pid)

    def signal(self, number, *names):
        for pid, name in self.processes.items():
            if name in names:
                os.kill(pid, number)

    def finish(self):
        """Returns the exit status, and what sealcell said."""
        self.supervisor.wait(timeout=60 * slowdown())
        return self.supervisor.returncode, self.supervisor.stderr.read().decode()

    def end_record(self):
        records = self.box.sealcell.records()
        return next(record for record in records if record.get("state") == "destroying")


@pytest.fixture
def start(box):
    def start(command, *options):
        task = Task(box, ["sh", "-c", command] if isinstance(command, str) else command, options)
        stack.enter_context(task.supervisor)
        stack.callback(task.supervisor.kill)
        return task

    with contextlib.ExitStack() as stack:
        yield start


def found_by_the_next_task(box):
    """The content of each file, and the `recovered` that the task is told of."""
    result = box.result(["sh", "-c", "grep -r '' . || true"], "--workspace", "w")
    files = dict(line[2:].split(":", 1) for line in result["stdout"].splitlines())
    return files, result["workspace"]["before"].get("recovered")


def seconds_of(timestamp):
    return datetime.strptime(timestamp, "%Y-%m-%dT%H:%M:%S%z").timestamp()


def write_through_a_mapping_and_wait():
    with open("work", "w+b") as file:
        file.truncate(5)
        memory = mmap.mmap(file.fileno(), 0)
    memory[:] = b"dear\n"
    print(1, flush=True)
    time.sleep(600)


def test_a_task_that_passes_its_wall_limit_keeps_all_it_wrote(box, start):
    task = start(f"trap '' TERM; {WORK}; sleep 600", *short_wall(), "--with", "limits { grace 0s }")
    assert task.finish()[0] == 124
    assert found_by_the_next_task(box) == ({"work": "dear"}, None)


def test_a_cancelled_task_keeps_what_it_wrote_in_its_grace_period(box, start):
    task = start("trap 'echo dear > work; exit' TERM; echo 1; sleep 600 & wait")
    task.supervisor.terminate()
    task.finish()
    assert found_by_the_next_task(box) == ({"work": "dear"}, None)


def test_a_killed_supervisor_loses_nothing(box, start):
    start(probe(write_through_a_mapping_and_wait)).supervisor.kill()
    files, recovered = found_by_the_next_task(box)
    assert (files, recovered["from"]) == ({"work": "dear"}, "files")


@with_a_guests_disk
def test_a_supervisor_that_is_killed_while_suspended_loses_nothing(box, start):
    task = start(f"{WORK}; sleep 600")
    task.supervisor.send_signal(signal.SIGTSTP)
    monitor = box.pid_of("sleep")
    host.wait_until(lambda: host.status(monitor, "State") == "T", "the guest to stop")
    task.supervisor.kill()
    files, recovered = found_by_the_next_task(box)
    assert (files, recovered["from"]) == ({"work": "dear"}, "files")


@with_a_guests_disk
def test_a_stopped_supervisor_loses_nothing_when_the_wall_limit_passes(box, start):
    task = start(f"{WORK}; sleep 600", *short_wall(), "--with", "limits { grace 0s }")
    task.supervisor.send_signal(signal.SIGSTOP)
    host.wait_until(lambda: not any(map(host.living_name, task.processes)), "the jail to end")
    task.supervisor.send_signal(signal.SIGCONT)
    assert task.finish()[0] == 124
    assert found_by_the_next_task(box) == ({"work": "dear"}, None)


@with_a_guests_disk
def test_a_share_that_answers_nothing_does_not_cost_the_workspace(box, start):
    granted = box.make_folder("granted")
    task = start(f"{WORK}; read go; ls {granted}", *grant("read", granted))
    # The relay's children, in the order in which it starts them.
    _, file_server, _ = host.descendants(int(host.status(box.pid_of("sleep"), "PPid")))
    os.kill(file_server, signal.SIGSTOP)
    task.supervisor.stdin.write(b"\n")
    task.supervisor.terminate()
    task.finish()
    assert found_by_the_next_task(box) == ({"work": "dear"}, None)


@with_a_guests_disk
def test_the_share_is_gone_while_the_last_sync_is_under_way(box, start):
    granted = grant("write", box.make_folder("granted"))
    task = start(f"{WORK}; sleep 600", *granted, "--grace", "0s")
    monitor = box.pid_of("sleep")
    _, file_server, sync_worker = host.descendants(int(host.status(monitor, "PPid")))
    # A server that is running would also end at the close of its stream.
    os.kill(file_server, signal.SIGSTOP)
    os.kill(sync_worker, signal.SIGSTOP)
    task.supervisor.terminate()
    host.wait_until(lambda: not host.living_name(file_server), "the file server to end")
    assert host.living_name(monitor) and host.status(sync_worker, "State") == "T"
    os.kill(sync_worker, signal.SIGCONT)
    task.finish()
    assert found_by_the_next_task(box) == ({"work": "dear"}, None)


@with_a_guests_disk
def test_a_lost_guest_leaves_the_last_autosave_and_says_how_old_it_is(box, start):
    kept = box.folder / "kept"
    script = f"{WORK}; read go; echo later > work; echo 2; sleep 600"
    task = start(script, "--artifact", "work", "--output", kept)
    written_at = int(time.time())
    session = box.sealcell.state / "workspaces/default/w/session"
    host.wait_until(lambda: "autosave" in json.loads(session.read_text()), "an autosave")
    changed_at = time.time()
    task.supervisor.stdin.write(b"\n")
    next_answer(task.supervisor)
    task.signal(signal.SIGKILL, box.backend.monitor)
    status, said = task.finish()
    files, recovered = found_by_the_next_task(box)
    assert (status, files, recovered["from"]) == (125, {"work": "dear"}, "autosave")
    assert [path.read_text() for path in kept.rglob("work")] == ["dear\n"]
    record = task.end_record()
    assert record["workspace"]["after"]["recovered"] == recovered
    for what, when in ("workspace is", recovered["time"]), ("are", record["artifacts_as_of"]):
        assert written_at <= seconds_of(when) <= changed_at
        assert f"{what} as of {when}" in said and f"{what} as of {when}" in record["message"]
    assert "was killed by signal 9" in said


@with_a_guests_disk
@pytest.mark.only_on("root")
def test_a_file_that_a_killed_sync_was_writing_is_no_artifact(box, start):
    kept = box.folder / "kept"
    task = start("echo 1; sleep 600", "--artifact", "**", "--output", kept)
    hosts_copy = Path(f"/proc/{box.pid_of('sleep')}/root/task/workspace")
    for name in "whole", ".sealcell-sync-0123456789abcdef":
        (hosts_copy / name).write_text("text")
    task.signal(signal.SIGKILL, "sealcell-init")
    assert task.finish()[0] == 125
    assert [path.name for path in kept.rglob("*")] == ["whole"]


@with_a_guests_disk
@pytest.mark.parametrize("flush", ["sync", "true"])
def test_the_next_autosave_has_a_change_to_a_disk_that_was_idle(box, start, flush):
    task = start(f"{WORK}; sync; read go; sleep 10; echo later > work; {flush}; sleep 600")
    session = box.sealcell.state / "workspaces/default/w/session"

    def autosave():
        return json.loads(session.read_text()).get("autosave")

    first = host.wait_until(autosave, "an autosave")
    task.supervisor.stdin.write(b"\n")
    second = host.wait_until(lambda: autosave() != first and autosave(), "another autosave")
    assert seconds_of(second["time"]) - seconds_of(first["time"]) < 40, "one was skipped"
    task.signal(signal.SIGKILL, box.backend.monitor)
    task.finish()
    assert found_by_the_next_task(box)[0] == {"work": "later"}


@with_a_guests_disk
@pytest.mark.parametrize("saver", ["lives", "dies"])
def test_a_guest_that_dies_with_its_supervisor_is_never_taken_for_saved(box, start, saver):
    # With no limit on its disk, the host's copy is a folder that outlasts every process.
    options = ["--with", "limits { disk unlimited; files unlimited }"] * (saver == "dies")
    box.output(["sh", "-c", "echo old > work"], "--workspace", "w", *options)
    task = start(f"{WORK}; sleep 600", *options)
    task.supervisor.send_signal(signal.SIGSTOP)
    if saver == "dies":
        os.kill(box.pid_of("sealcell-saver"), signal.SIGKILL)
    task.signal(signal.SIGKILL, "sealcell-init")
    task.supervisor.kill()
    files, recovered = found_by_the_next_task(box)
    assert (files, recovered["from"]) == ({"work": "old"}, "checkpoint")


@with_a_guests_disk
def test_a_guest_that_hands_nothing_over_is_ended_and_the_run_fails(box, start):
    task = start(f"{WORK}; sleep 600", "--with", "limits { grace 0s }")
    task.signal(signal.SIGSTOP, box.backend.monitor)
    task.supervisor.terminate()
    _, said = task.finish()
    assert "last changes were lost with its guest; the workspace is as of the task's start" in said
    assert "did not hand over the task's files in time" in said
    assert found_by_the_next_task(box) == ({}, {"from": "checkpoint", "time": None})
