"""A cell whose executor is attacked, killed or taken over by a command."""

import pytest
from e2e.service.cell_rig import open_cell_fixture  # noqa: F401
from e2e.service.cell_rig import MIB, frame, supervisor_with_executor


@pytest.mark.parametrize("backend", ["process", "namespace"])
def test_a_command_cannot_write_to_the_executors_pipe_or_end_it_politely(open_cell, backend):
    cell = open_cell(backend=backend)
    tried = cell.run("kill -TERM $PPID; kill -HUP $PPID; echo forged >/proc/$PPID/fd/1")
    assert tried["exit_code"] != 0 and cell.run("true")["exit_code"] == 0


@pytest.mark.parametrize("backend", ["process", "namespace"])
def test_a_command_cannot_trace_the_executor_or_stall_it_as_its_tracee(open_cell, backend):
    code = """import ctypes, os, signal
ptrace = ctypes.CDLL(None).ptrace
print(ptrace(0x4206, os.getppid(), 0, 0), ptrace(0, 0, 0, 0))  # SEIZE, TRACEME
signal.raise_signal(signal.SIGWINCH)"""
    ran = open_cell(backend=backend).run(f"exec python3 -Sc '{code}'")
    assert (ran["stdout"], ran["exit_code"]) == ("-1 0\n", 0)


def test_a_cell_whose_executor_is_killed_is_destroyed(open_cell):
    cell = open_cell()
    cell.start("kill -KILL $PPID")
    result = cell.result()
    assert (result["reason"], result["state"]) == ("crashed", "destroyed")
    assert "executor was killed by signal 9" in result["error"]["message"]


HELLO, DATA, CREDIT, STARTED, INPUT_CLOSED, EXITED, ENDED = range(7)
# Each frame starts with its kind, its job and the credit that it grants.
BEGUN = frame(STARTED, 1, 0, 2)
BROKEN_REPLIES = {
    "huge": (b"\xff" * 4, "malformed"),
    "no such stream": (BEGUN + frame(DATA, 1, 0, 2, 1, data=b"x"), "malformed"),
    "past its credit": (BEGUN + frame(DATA, 1, 0, 0, 11, data=b"x" * 11), "out of turn"),
    "too much credit": (BEGUN + 2 * frame(CREDIT, 1, 3 * MIB), "out of turn"),
    "stopped": (BEGUN + frame(ENDED, 1, 0, 0x137F, 0, 0), "out of turn"),
    "ended unbegun": (frame(ENDED, 1, 0, 0, 0, 0), "out of turn"),
    "begun twice": (2 * BEGUN, "out of turn"),
    "exited twice": (BEGUN + 2 * frame(EXITED, 1, 0), "out of turn"),
    "no such job": (frame(STARTED, 2, 0, 2), "out of turn"),
    "hello again": (frame(HELLO, 0, 0), "out of turn"),
}


@pytest.mark.parametrize("reply, fault", BROKEN_REPLIES.values(), ids=BROKEN_REPLIES)
def test_a_cell_whose_executor_breaks_the_protocol_is_destroyed(open_cell, tmp_path, reply, fault):
    program = supervisor_with_executor(
        tmp_path,
        f"import os\nos.write(1, {frame(HELLO, 0, 0)!r})\n"
        f"os.read(0, 999)\nos.write(1, {reply!r})\nos.read(0, 1)\n",
    )
    cell = open_cell(program=program, limits={"output_bytes": 10})
    cell.start("true")
    result = cell.result()
    assert (result["reason"], result["state"]) == ("crashed", "destroyed")
    assert fault in result["error"]["message"]
