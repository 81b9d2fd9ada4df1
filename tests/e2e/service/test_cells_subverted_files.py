"""What the supervisor does with file replies from an executor that a task has taken over."""

import pytest
from e2e.service.cell_rig import open_cell_fixture  # noqa: F401
from e2e.service.cell_rig import MIB, frame, supervisor_with_executor

HELLO, DATA, CREDIT, DONE = 0, 1, 2, 8
FILE, FOLDER, LINK = range(3)


def numbers(*values):
    return frame(*values)[4:]


def text(value):
    return numbers(len(value)) + value


def header(name, kind=FILE, size=0):
    entry = text(name) + numbers(kind, size, 0o644, 0, 0, 0, 0)
    entry += text(b"/") if kind == LINK else b""
    return frame(DATA, 1, 0, 1, len(entry), data=entry)


def content(length):
    return frame(DATA, 1, 0, 0, length, data=bytes(length))


END = frame(DONE, 1, 0)
LIES = {
    "a member outside": ("pack", [header(b"../f")]),
    "an absolute member": ("pack", [header(b"/f")]),
    "a member beneath a link": ("pack", [header(b"a", LINK), header(b"a/f")]),
    "a link and then a folder": ("pack", [header(b"a", LINK), header(b"a", FOLDER)]),
    "a short member": ("pack", [header(b"a", size=2), content(1), END]),
    "a long file": ("read", [header(b"f", size=1), content(2)]),
    "a short file": ("read", [header(b"f", size=2), content(1), END]),
    "written before its record": ("write", [END]),
    "credit with no reading": ("write", 3 * [frame(CREDIT, 1, 4 * MIB)]),
}


@pytest.fixture
def answered_with(open_cell, tmp_path):
    def opened(call, replies):
        program = supervisor_with_executor(
            tmp_path,
            f"import os, time\nos.write(1, {frame(HELLO, 0, 0)!r})\n"
            f"os.read(0, 999)\nfor reply in {replies!r}:\n    os.write(1, reply)\n"
            "    time.sleep(0.05)\ntime.sleep(60)\n",
        )
        cell = open_cell(program=program, limits={"wall_time_seconds": 20, "grace_seconds": 0.1})
        cell.call(call, bytes(16 * MIB if call == "write" else 0), path="f")
        return cell

    return opened


@pytest.mark.parametrize("call, replies", LIES.values(), ids=LIES)
def test_a_lie_about_files_ends_the_cell(answered_with, call, replies):
    assert "out of turn" in answered_with(call, replies).result()["error"]["message"]


def test_the_same_frames_pass_when_they_are_honest(answered_with):
    cell = answered_with("pack", [header(b"a", FOLDER), header(b"a/f", size=2), content(2), END])
    assert b"path=a/f\n" in cell.receive()
