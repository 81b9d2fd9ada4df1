"""A copy of a state folder holds the ledgers of the original's live tasks, without their locks."""

import contextlib
import json
import shutil
import subprocess

import pytest
from conftest import Sealcell
from support import host
from support.backends import on_the_hosts_kernel
from support.box import PIPES, finish, next_answer

WAITING = ["sh", "-c", "touch kept; echo 1; cat; ls"]


def copy_of(box):
    copy = Sealcell(box.home / "copy")
    copy.env = {**box.env, "SEALCELL_STATE": str(copy.state)}
    subprocess.run(["cp", "-a", box.sealcell.state, copy.state], check=True)
    return copy


def records_of(sealcell):
    return {each["state"]: each for each in sealcell.records() if each.get("task") == "one"}


def assert_left_alone(done):
    [task] = json.loads(done.stdout)["tasks"]
    assert (done.returncode, task["error"]["code"]) == (2, "out_of_reach")
    assert "only a copy" in task["error"]["message"]


@contextlib.contextmanager
def killed_afterwards(box, *options):
    line = box.command_line(WAITING, "--task-id=one", *options)
    with subprocess.Popen(line, env=box.env, bufsize=0, **PIPES) as process:
        try:
            next_answer(process)
            yield
        finally:
            process.kill()


@pytest.mark.parametrize("loses_ledger", [False, True])
def test_a_copy_leaves_a_live_task_alone(box, loses_ledger):
    with box.running(WAITING, "--task-id=one") as task:
        next_answer(task)
        copy = copy_of(box)
        if loses_ledger:
            (copy.state / "tasks" / "default:one").unlink()
        assert finish(box.command_line(["true"]), copy.env).returncode == 0
        assert_left_alone(copy("recover", "--json"))
        assert list(records_of(copy))[-1] == "running"
        assert "crashed" not in copy("ps").stdout
    assert (task.returncode, task.output) == (0, b"kept\n")


@on_the_hosts_kernel
@pytest.mark.only_on("root")
def test_a_copy_in_another_pid_namespace_leaves_a_live_task_alone(box):
    with box.running(WAITING) as task:
        next_answer(task)
        copy = copy_of(box)
        apart = ["unshare", "--pid", "--fork", "--mount-proc", copy.program]
        assert_left_alone(finish([*apart, "recover", "--json"], copy.env))
    assert (task.returncode, task.output) == (0, b"kept\n")


@on_the_hosts_kernel
@pytest.mark.only_on("root")
def test_a_copy_does_not_claim_that_a_task_which_ended_since_had_died(box):
    with box.running(WAITING, "--task-id=one") as task:
        next_answer(task)
        copy = copy_of(box)
    assert copy("recover").stdout == "one: destroyed\n"
    assert "only the original" in records_of(copy)["crashed"]["message"]
    assert copy("audit", "verify").returncode == 0


@on_the_hosts_kernel
@pytest.mark.only_on("root")
def test_a_copy_revokes_and_recovers_only_once_the_supervisor_is_gone(box, internet):
    revoked = box.home / "revoked"
    credential = f"""network {{ allow "api.example.org" port 443 }}
    credential api {{
        from command "/bin/echo", "not-a-real-secret"; header "Authorization" "Bearer {{}}"
        allow GET "https://api.example.org/**"; revoke command "/bin/touch", "{revoked}"
    }}"""
    with killed_afterwards(box, "--with", credential):
        copy = copy_of(box)
        assert_left_alone(copy("recover", "--json"))
        assert not revoked.exists()
    shutil.rmtree(box.sealcell.state)
    copy.state.rename(box.sealcell.state)
    assert box.sealcell("recover").stdout == "one: destroyed\n"
    assert revoked.exists()


@on_the_hosts_kernel
def test_a_renamed_state_folder_is_no_copy(box):
    with killed_afterwards(box):
        moved = box.sealcell.state = box.sealcell.state.rename(box.home / "moved")
        box.env["SEALCELL_STATE"] = str(moved)
        assert box.sealcell("recover").stdout == "nothing to recover\n"
    host.wait_until(lambda: not host.processes(box.marker), "the task to die")
    assert box.sealcell("recover").stdout == "one: destroyed\n"
    assert records_of(box.sealcell)["crashed"]["message"] == "its supervisor died"
