"""Cells, driven as the service drives them. test_mcp_cells.py has the other backends."""

import base64
import json
import os
import signal
import tempfile

import pytest
from conftest import SLOWDOWN
from e2e.service.cell_rig import (  # noqa: F401
    DENY_SYNC,
    LIST,
    MIB,
    READ,
    SYNC,
    WRITE,
    ending,
    of_type,
    open_cell_fixture,
    refusal,
)
from support.archives import sha256
from support.bad_disk import held_log, waiters_for
from support.host import descendants, wait_until


@pytest.mark.parametrize("backend", ["process", "namespace"])
def test_files_last_between_commands_and_closing_proves_the_cleanup(open_cell, backend):
    cell = open_cell(backend=backend, input_files=[{"path": "d/seed", "content": "a"}])
    assert cell.ready["cell_id"].startswith("c-") and cell.ready["backend"] == backend
    first = cell.run(
        "cat seed - >out; ./tool >&2; exit 3",
        cwd="d",
        stdin="b" * MIB,
        input_files=[{"path": "d/tool", "content": "printf '\\377'", "executable": True}],
    )
    assert ending(first) == ("exited", 3, None) and first["cell_id"] == cell.ready["cell_id"]
    assert base64.b64decode(first["stderr_base64"]) == b"\xff"
    assert cell.run(["cat", "d/out"])["stdout"] == "a" + "b" * MIB
    assert ending(cell.run("kill -TERM $$")) == ("signaled", None, signal.SIGTERM)
    result = cell.close()
    assert ending(result) == ("exited", 0, None) and result["state"] == "destroyed"
    assert result["stdout"] == "" and "error" not in result


def test_a_cell_has_the_digest_of_its_policy_and_stays_within_a_ceiling(open_cell, sealcell):
    lines = ('within "low"', "isolation process")
    ran = sealcell("run", "--json", "--policy", "low", *(f"--with={x}" for x in lines), "true")
    assert open_cell(*lines).ready["policy"]["sha256"] == json.loads(ran.stdout)["policy"]["sha256"]


def test_a_background_process_outlives_its_command_and_may_go_on_writing(open_cell):
    cell = open_cell()
    talker = "until [ -e go ]; do sleep 0.01; done; head -c 1000000 /dev/zero && touch done"
    assert cell.run(f"({talker}) & echo started")["stdout"] == "started\n"
    waited = cell.run(
        "touch go; until [ -e done ]; do sleep 0.01; done", limits={"wall_time_seconds": 20}
    )
    assert ending(waited) == ("exited", 0, None) and waited["stdout"] == ""
    assert cell.run("yes & echo $! >pid")["reason"] == "exited"
    assert cell.run("kill $(cat pid)")["exit_code"] == 0


def test_a_command_past_its_time_is_killed_with_its_group_and_the_cell_lives(open_cell):
    cell = open_cell()
    limits = {"wall_time_seconds": 2, "grace_seconds": 0.1}
    late = cell.run("trap '' TERM; sleep 60 & echo $! | tee pid; wait", limits=limits)
    assert ending(late) == ("wall_time", None, signal.SIGKILL)
    assert late["stdout"] and "wall limit of 2s" in late["hint"]
    assert ending(cell.run(["sleep", "60"], limits=limits)) == ("wall_time", None, signal.SIGTERM)
    assert cell.run("kill -0 $(cat pid)")["exit_code"] == 1


@pytest.mark.parametrize("backend", ["process", "namespace"])
def test_a_killed_command_takes_its_other_groups_but_no_other_session(open_cell, backend):
    cell = open_cell(backend=backend)
    cell.run("sleep 60 & echo $! >earlier")
    stubborn = "sh -c 'trap \"\" TERM; echo $$ >%s; exec sleep 60'"
    # `timeout` moves to a process group of its own.
    cell.start(
        f"timeout 60 {stubborn % 'gone'} & setsid {stubborn % 'kept'} & wait",
        limits={"wall_time_seconds": 2 * SLOWDOWN, "grace_seconds": 0.05},
    )
    assert json.loads(cell.receive())["reason"] == "wall_time"
    waited = cell.run(
        "test -s gone && while kill -0 $(cat gone); do sleep 0.01; done",
        limits={"wall_time_seconds": 10 * SLOWDOWN},
    )
    assert ending(waited) == ("exited", 0, None)
    assert cell.run("kill -KILL $(cat earlier) && kill -KILL $(cat kept)")["exit_code"] == 0


def test_a_command_that_is_interrupted_while_it_waits_for_the_log_never_begins(open_cell, sealcell):
    cell = open_cell()
    with held_log(sealcell.state):
        cell.start("touch ran")
        wait_until(lambda: waiters_for(sealcell.state / "audit.lock"), "the commit to wait")
        cell.interrupt()
    assert ending(json.loads(cell.receive())) == ("cancelled", None, None)
    assert cell.run("test -e ran")["exit_code"] == 1


def test_an_interrupt_kills_only_its_own_command(open_cell):
    cell = open_cell()
    cell.start(["sleep", "60"])
    cell.start("until [ -e go ]; do :; done; echo spared")
    wait_until(lambda: "sleep" in descendants(cell.process.pid).values(), "the command")
    cell.interrupt()
    assert ending(json.loads(cell.receive())) == ("cancelled", None, signal.SIGKILL)
    cell.call(WRITE, path="go")
    assert json.loads(cell.receive())["stdout"] == "spared\n"


def test_the_output_limit_is_for_each_command(open_cell):
    cell = open_cell(limits={"output_bytes": 10})
    for _ in range(2):
        cut = cell.run("seq 100")
        assert (len(cut["stdout"]), cut["truncated"], cut["exit_code"]) == (10, True, 0)
        assert cut["usage"]["output_bytes"] == 292
    assert cell.run("seq 100", limits={"output_bytes": 2})["stdout"] == "1\n"
    strict = open_cell("limits { output 1KiB kill }")
    assert strict.run(["yes"])["reason"] == "output" and strict.run("true")["exit_code"] == 0


def test_what_one_command_cannot_have_is_refused_and_never_runs(open_cell, sealcell):
    cell = open_cell(
        'network { allow "example.org" port 443 }',
        'commands { deny "rm" }',
        limits={"wall_time_seconds": 100, "pids": 50},
    )
    for code, fields in [
        ("widens_policy", {"limits": {"wall_time_seconds": 101}}),
        ("widens_policy", {"limits": {"pids": 51}}),
        ("invalid_request", {"limits": {"pids": 49}}),
        ("invalid_request", {"limits": {"cpu_seconds": 1}}),
        ("invalid_request", {"network_policy": {"mode": "none"}}),
        ("invalid_request", {"artifacts": ["x"]}),
        ("invalid_request", {"cwd": "../x"}),
        ("too_large", {"input_files": [{"path": str(n), "content": ""} for n in range(501)]}),
    ]:
        assert refusal(cell.run, "touch ran", **fields).code == code
    assert refusal(cell.run, ["true", "x" * MIB]).code == "too_large"
    assert refusal(cell.run, ["/bin/rm", "x"]).code == "command_denied"
    assert cell.run("ls", task_id="once", limits={"pids": 50})["task_id"] == "once"
    assert refusal(cell.run, "touch ran", task_id="once").code == "duplicate_task"
    assert cell.run("ls")["stdout"] == "" and len(of_type(sealcell, "exec")) == 2
    assert open_cell().run("true", network_policy={"mode": "none"})["exit_code"] == 0


def test_a_command_that_cannot_start_says_why(open_cell):
    cell = open_cell()
    missing = cell.run(["no such"])
    assert ending(missing) == ("failed", 127, None) and "sh -c" in missing["hint"]
    assert "cannot enter 'x'" in cell.run("true", cwd="x")["error"]["message"]
    blocked = cell.run("true", input_files=[{"path": p, "content": ""} for p in ("a", "a/b")])
    assert blocked["error"]["code"] == "file_error" and "'a/b'" in blocked["error"]["message"]


def test_each_answer_has_the_denials_of_its_own_command(open_cell):
    cell = open_cell(DENY_SYNC, 'network { allow "example.org" port 443 }')
    for _ in range(2):
        denied = cell.run(SYNC)
        assert denied["denials"] == [{"kind": "syscall", "name": "sync", "count": 1}]
        assert "sync" in denied["hint"]
        refused = cell.run(["curl", "-sf", "http://other.invalid/"])
        assert [(d["name"], d["count"]) for d in refused["denials"]] == [("other.invalid:80", 1)]
        assert 'allow "other.invalid"' in refused["hint"]
    assert cell.run("true")["denials"] == []
    assert {denial["count"] for denial in cell.close()["denials"]} == {2}


def test_files_are_written_read_and_listed(open_cell):
    cell = open_cell()
    content = os.urandom(16 * MIB)
    written = json.loads(cell.ask(WRITE, b"/workspace/a/b/c", content))
    assert written == {"path": "a/b/c", "size": len(content), "sha256": sha256(content)}
    cell.run("ln -s a/b/../b near; ln -s $PWD/a/b/c far; mkfifo pipe; touch x; chmod 750 x")
    assert cell.ask(READ, b"near/c") == cell.ask(READ, b"far") == content
    cell.ask(WRITE, b"x", b"echo hi")
    assert cell.run("./x")["stdout"] == "hi\n"
    files = json.loads(cell.ask(LIST, b""))["files"]
    listed = [(file["name"], file["size"], file["type"]) for file in files]
    links = [("far", 0, "link"), ("near", 0, "link")]
    assert listed == [("a", 0, "folder"), *links, ("pipe", 0, "other"), ("x", 7, "file")]
    cell.run("mkdir many; cd many; seq 10001 | xargs touch; echo >>../a/b/c")
    many = json.loads(cell.ask(LIST, b"many"))
    assert many["truncated"] and len(many["files"]) == 10000
    cell.call(READ, path="far", max_bytes=16 * MIB)
    assert refusal(cell.receive).code == "too_large"
    assert refusal(cell.ask, WRITE, b"big", content + b"x").code == "too_large"


def test_a_bad_path_is_refused_and_no_pipe_blocks(open_cell):
    cell = open_cell()
    cell.run("ln -s loop loop; mkfifo pipe")
    for path, code, cause in [
        (b"loop", "file_error", "symbolic links"),
        (b"pipe", "file_error", "a pipe"),
        (b"x" * 5000, "invalid_request", "at most"),
    ]:
        for kind in (READ, WRITE):
            refused = refusal(cell.ask, kind, path)
            assert refused.code == code and cause in refused.message
    assert refusal(cell.ask, LIST, b"pipe").code == "file_error"
    assert refusal(cell.ask, READ, b"none").code == "not_found"
    assert refusal(cell.ask, READ, b"pipe\0").code == "invalid_request"
    assert refusal(cell.ask, WRITE, b"folder/").code == "invalid_request"


def test_a_write_to_a_full_disk_keeps_the_old_content(open_cell, sealcell):
    cell = open_cell("limits { disk 1MiB }")
    cell.ask(WRITE, b"f", b"old")
    assert "No space" in refusal(cell.ask, WRITE, b"f", bytes(8 * MIB)).message
    assert cell.run("ls -A; cat f")["stdout"] == "f\nold"
    assert "disk limit" in cell.run("cat /dev/zero >g")["hint"]
    assert [record["path"] for record in of_type(sealcell, "write_failed")] == ["f"]


def test_idle_time_ends_a_cell_but_a_running_command_is_not_idle(open_cell):
    cell = open_cell(idle_seconds=2)
    assert cell.run(["sleep", "2.5"])["exit_code"] == 0
    result = cell.result()
    assert (result["reason"], result["state"]) == ("wall_time", "destroyed")
    assert "idle for its limit of 2s" in result["hint"]


def test_a_cell_that_ends_during_a_command_has_its_output_in_the_result(open_cell):
    cell = open_cell(limits={"wall_time_seconds": 2})
    cell.start("echo so far; sleep 60")
    result = cell.result()
    assert (result["reason"], result["stdout"]) == ("wall_time", "so far\n")
    assert "wall limit of 2s" in result["hint"] and result["exit_code"] is None
    cell = open_cell("syscalls { kill sync }")
    cell.start(SYNC)
    assert ending(cell.result()) == ("syscall", None, signal.SIGSYS)


@pytest.mark.parametrize("how", ["hang up", "SIGTERM"])
def test_a_cell_is_cancelled_when_its_caller_goes_or_asks(open_cell, how):
    cell = open_cell(limits={"grace_seconds": 0.1})
    cell.start(["sleep", "60"])
    cell.socket.close() if how == "hang up" else cell.process.terminate()
    result = cell.result()
    assert (result["reason"], result["state"]) == ("cancelled", "destroyed")


def test_a_cell_that_cannot_work_is_refused_before_anything_is_made(open_cell, sealcell):
    denied = refusal(open_cell, "syscalls { deny wait4, pipe2 }")
    assert denied.code == "cannot_enforce" and "pipe2, wait4" in denied.message
    assert "pids 2" in refusal(open_cell, limits={"pids": 1}).message
    assert refusal(open_cell, command=["true"]).code == "invalid_request"
    assert refusal(open_cell, idle_seconds=0).code == "invalid_request"
    open_cell(cell_id="mine").close()
    assert refusal(open_cell, cell_id="mine").code == "duplicate_task"
    assert {record["task"] for record in sealcell.records()} == {"mine"}


@pytest.mark.only_on("root")
def test_a_cell_whose_files_fill_its_memory_can_delete_them(open_cell):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as tmpfs:
        os.chmod(tmpfs, 0o777)
        grant = f'isolation process; filesystem {{ write "{tmpfs}" }}'
        cell = open_cell(grant, backend="process", limits={"memory_bytes": 64 * MIB})
        cell.run("echo work >f")
        for _ in range(2):
            assert cell.run(f"exec head -c 128M /dev/zero >{tmpfs}/large")["reason"] == "memory"
            assert 48 * MIB < os.stat(f"{tmpfs}/large").st_size < 64 * MIB
            removal = f"python3 -Sc 'import os; os.remove(\"{tmpfs}/large\")'"
            assert ending(cell.run(removal)) == ("exited", 0, None)
        assert cell.run(["cat", "f"])["stdout"] == "work\n"
        assert cell.close()["reason"] == "exited"
