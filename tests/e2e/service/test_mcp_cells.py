"""The cells of `sealcell mcp`: on every backend, and what is left when one ends."""

import json
import os
import signal
import subprocess

import pytest
from conftest import SLOWDOWN
from e2e.service.mcp_rig import serve_fixture, wait_for_commands  # noqa: F401
from support import archives, host
from support.mcp import text_of
from support.staging import ACCEPT_LIMITS, Caller

BACKENDS = [
    "process",
    "namespace",
    pytest.param("gvisor", marks=pytest.mark.gvisor),
    pytest.param("microvm", marks=[pytest.mark.microvm, pytest.mark.only_on("native", "root")]),
]


def on_backend(backend, marker):
    lines = f'accept emulation; syscalls {{ deny sync }}; env {{ set "M" "{marker}" }}'
    return "--policy", "low", "--backend", backend, "--memory", "256MiB", "--with", lines


def work_in(server):
    server.call("write_file", path="d/a.sh", content="sleep 100 & echo $! >pid; sync; echo hi")
    assert server.run("sh d/a.sh").endswith("syscall sync\n--- stdout ---\nhi\n")
    late = "timeout 100 sleep 100 & echo $! >late; wait"
    assert "time limit" in server.run(late, timeout_seconds=2, failing=True)
    gone = "while kill -0 $(cat late); do sleep 0.01; done 2>/dev/null"
    links = "ln -s $PWD/d in && ln -s /proc/self out"
    assert server.run(f"{gone}; kill $(cat pid) && {links}", timeout_seconds=30) == "exit code 0"
    assert server.call("read_file", path="in/a.sh").startswith("sleep")
    assert "only a command" in server.call("list_files", path="out", failing=True)
    # On gVisor, only the agent's hides_streams keeps a command from the executor's own streams.
    opened = "for n in 0 1 2; do true >/proc/$PPID/fd/$n && echo opened $n; done; true"
    assert "opened" not in server.run(opened)
    server.call("write_file", path="large", content="x" * 999999 + "y")
    server.call("edit_file", path="large", old_string="y", new_string="z")
    assert server.run("wc -c <large; cat large >&2").count("1000000") == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_cell_works_on_each_backend_and_is_recovered_after_sigkill(serve, sealcell, backend):
    marker = os.urandom(12).hex()
    server = serve(*on_backend(backend, marker))
    work_in(server)
    server.start("last", "sleep 100")
    wait_for_commands(sealcell, 6)
    os.kill(server.supervisor(), signal.SIGKILL)
    assert "its supervisor died" in text_of(server.receive()["result"])
    *_, last, crashed, _, destroyed = (each for each in sealcell.records() if "task" in each)
    assert (last["command"][-1], crashed["state"]) == ("sleep 100", "crashed")
    assert destroyed["state"] == "destroyed" and [*host.processes(marker)] == [server.process.pid]
    assert server.call("read_file", path="d/a.sh").startswith("sleep")
    assert server.close()["reason"] == "exited" and sealcell("audit", "verify").returncode == 0


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_cell_needs_no_libc_and_the_end_of_stdin_keeps_its_artifacts(
    serve, sealcell, tmp_path, backend
):
    (tmp_path / "bare.tar").write_bytes(archives.tar(archives.member("etc/nothing")))
    assert sealcell("image", "import", "bare", tmp_path / "bare.tar").returncode == 0
    server = serve(*on_backend(backend, "-"), "--image", "bare", "--artifact", "f", "--output", "o")
    server.call("write_file", path="f", content="kept")
    assert "sh: command not found" in server.run("true", failing=True)
    result = server.close()
    assert (result["state"], result["exit_code"], result["backend"]) == ("destroyed", 0, backend)
    assert (tmp_path / "o/f").read_text() == "kept"


@pytest.mark.only_on("root")
@pytest.mark.parametrize("backend", ["process", "namespace"])
def test_an_ordinary_user_can_have_a_cell(serve, backend):
    with Caller(is_root=False) as caller:
        server = serve(*on_backend(backend, caller.marker), *ACCEPT_LIMITS, caller=caller)
        work_in(server)
        assert server.close()["state"] == "destroyed"
        caller.assert_nothing_left()


def test_a_server_holds_nothing_until_a_call_and_ends_cleanly_at_sigterm(serve, sealcell, tmp_path):
    options = ("--workspace", "w", "--artifact", "f", "--output", "o")
    probe, server, second = serve(*options), serve(*options), serve(*options)
    probe.process.terminate()
    assert probe.process.wait(30 * SLOWDOWN) == 0 and sealcell.records() == []
    server.run("echo work >f")
    assert "This call was not run" in second.call("list_files", failing=True)
    server.start("unfinished", "sleep 100")
    wait_for_commands(sealcell, 2)
    server.process.terminate()
    assert server.process.wait(60 * SLOWDOWN) == 0 and server.close()["reason"] == "exited"
    assert (tmp_path / "o/f").read_text() == "work\n"
    assert second.call("read_file", path="f") == "work\n"
    second.close()


def test_a_server_whose_last_cell_could_not_start_says_so_and_fails(serve):
    server = serve("--workspace", "w")
    holder = serve("--workspace", "w")
    holder.call("list_files")
    assert "This call was not run" in server.call("list_files", failing=True)
    assert server.finish()[0] == 125


def test_a_server_whose_last_cell_lost_its_supervisor_cleans_up_and_fails(serve, sealcell):
    server = serve()
    server.start("lost", "sleep 100")
    wait_for_commands(sealcell, 1)
    os.kill(server.supervisor(), signal.SIGKILL)
    assert server.receive()["result"]["isError"]
    status, _, errors = server.finish()
    assert status == 125 and "no artifacts were taken" in errors


def test_after_its_cell_has_ended_the_model_is_told_and_then_gets_a_new_one(serve):
    server = serve("--idle", "2s")
    server.call("list_files")
    assert server.cell_result()["reason"] == "wall_time"
    server.run("touch f")  # nothing was lost with the first cell, so nothing is said
    assert "idle" in server.cell_result()["hint"]
    server.ask("ping")
    told = server.run("touch g", failing=True)
    assert told.startswith("This call was not run") and "idle" in told and "its files" in told
    assert "The workspace was saved" in told and server.run("ls").endswith("\nf\n")
    broken = server.run("kill -KILL $PPID", failing=True)
    assert broken.startswith("This call did not finish") and "executor was killed" in broken
    assert server.run("ls").endswith("\nf\n")


@pytest.mark.parametrize("is_used", [False, True])
def test_a_call_that_comes_as_an_idle_cell_ends_is_not_said_to_have_run(serve, sealcell, is_used):
    server = serve("--idle", f"{int(700 * SLOWDOWN)}ms")
    server.run("touch f") if is_used else server.call("list_files")
    # So the server hears the call before it has heard the cell's result.
    os.kill(server.process.pid, signal.SIGSTOP)
    try:
        server.start("late", "ls")
        server.cell_result()
    finally:
        os.kill(server.process.pid, signal.SIGCONT)
    text = text_of(server.receive()["result"])
    assert text.startswith("This call was not run" if is_used else "exit code 0")


def test_by_default_a_cell_waits_an_hour_for_the_next_call(serve, sealcell):
    serve().call("list_files")
    assert sealcell.records()[0]["cell"] == {"idle_ms": 3600000}


def test_a_named_workspace_carries_files_into_the_next_cell(serve, tmp_path):
    (tmp_path / "seed").mkdir()
    (tmp_path / "seed/a").touch()
    server = serve("--workspace", "w", "--input", "seed", "--with", "syscalls { kill sync }")
    ended = server.run("touch b; sync", failing=True)
    assert "'kill' rule names: sync" in ended and "The workspace was saved" in ended
    assert server.run("ls").endswith("\na\nb\n")


def test_no_cell_follows_one_that_the_operator_cancelled(serve, sealcell):
    server = serve()
    server.call("list_files")
    assert sealcell("cancel", sealcell.records()[0]["task"]).returncode == 0
    assert server.process.wait(30 * SLOWDOWN) == 125
    assert "the cell was cancelled" in server.finish()[2]


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_the_cell_is_destroyed_when_the_server_is_killed(serve, number):
    server = serve()
    server.run("sleep 100 &")
    server.process.send_signal(number)
    result = json.loads(server.finish()[2])
    assert (result["reason"], result["state"]) == ("cancelled", "destroyed")


@pytest.fixture(params=["root", "user"])
def caller(request):
    with Caller(is_root=request.param == "root") as made:
        yield made


def as_caller(caller, *arguments):
    done = subprocess.run(caller.line(arguments), env=caller.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def holds_no_workspace(caller):
    return not [*caller.state.glob("workspaces/*/*"), *caller.state.glob("private-workspaces/*")]


HOG = "python3 -Sc 'import time; held = b\"x\" * (300 << 20); time.sleep(60)'"


@pytest.mark.parametrize("backend", ["process", "namespace"])
def test_a_command_that_runs_out_of_memory_dies_alone(serve, caller, backend):
    server = serve(*on_backend(backend, caller.marker), *ACCEPT_LIMITS, caller=caller)
    server.run("echo work >f; sleep 600 & echo $! >pid")
    assert server.run("cat /proc/self/oom_score_adj").endswith("\n1000\n")
    assert server.run(HOG, failing=True).startswith("memory ran out")
    assert "one of its processes was killed" in server.run(f"{HOG}; true")
    assert server.run("kill -KILL $$", failing=True) == "killed by signal 9"
    assert server.run("kill -0 $(cat pid) && cat f").endswith("\nwork\n")
    assert server.close()["reason"] == "exited"


@pytest.mark.only_on("root")
@pytest.mark.parametrize("backend", BACKENDS[2:])
def test_running_out_of_memory_in_a_guest_loses_no_file(serve, backend):
    server = serve(*on_backend(backend, "memory"))
    server.run("echo work >f")
    told = server.run("tail /dev/zero", failing=True)
    assert "memory ran out" in told and ("sandbox has ended" in told) == (backend == "gvisor")
    assert server.run("cat f").endswith("\nwork\n")


@pytest.mark.parametrize("end", ["stdin", "SIGTERM", "SIGKILL"])
@pytest.mark.parametrize("has_cell", [False, True])
def test_the_models_files_last_as_long_as_the_server_and_no_longer(serve, caller, end, has_cell):
    server = serve(*ACCEPT_LIMITS, caller=caller)
    server.run("echo work >f; kill -KILL $PPID", failing=True)
    if has_cell:
        assert server.run("cat f").endswith("\nwork\n")
    as_caller(caller, "recover")
    assert json.loads(as_caller(caller, "workspace", "ls", "--json"))["workspaces"] == []
    assert not holds_no_workspace(caller)
    if end != "stdin":
        server.process.send_signal(signal.Signals[end])
        assert server.process.wait(60 * SLOWDOWN) == (0 if end == "SIGTERM" else -signal.SIGKILL)
    server.finish()
    if end == "SIGKILL" and not has_cell:
        as_caller(caller, "run", *ACCEPT_LIMITS, "true")
    host.wait_until(lambda: holds_no_workspace(caller), "the private workspace to go")
    assert "server_ended" in as_caller(caller, "audit", "log", "--events")
    caller.assert_nothing_left()


def test_a_named_workspace_outlasts_a_killed_server_and_starts_again_with_its_input(serve, caller):
    (seed := caller.folder / "seed").mkdir()
    (seed / "f").write_text("seed\n")
    options = (*ACCEPT_LIMITS, "--workspace", "w", "--input", seed)
    server = serve(*options, caller=caller)
    assert server.run("echo work >>f") == "exit code 0"
    supervisor = server.supervisor()
    server.process.send_signal(signal.SIGSTOP)
    os.kill(supervisor, signal.SIGKILL)
    server.process.kill()
    server.finish()
    server = serve(*options, caller=caller)
    told = server.run("cat f")
    assert "\nseed\nwork\n" in told and "was interrupted" in told and "not from --input" in told
    assert server.run("true") == "exit code 0"
    server.close()
