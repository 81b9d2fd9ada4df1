"""A task that the sandbox made fail gets a line that fixes it, or the reason that none can."""

import platform
import re
import shutil
import subprocess

import pytest
from support.box import grant
from support.probe import shell


def line_in(hint):
    return re.search(r"add: (\w+ \{.*?\})", hint)[1]


@pytest.mark.parametrize(
    "command, rules",
    [
        ("unshare -U true", "syscalls { }"),
        ("uname", "syscalls { deny uname }"),
        ("unshare -U true", "syscalls { deny @namespace }"),
    ],
)
def test_the_line_for_a_denied_syscall_makes_the_program_work(box, command, rules):
    hint = box.result(command.split(), "--with", rules, status=1)["hint"]
    fixed = box.result(command.split(), "--with", rules, "--with", line_in(hint))
    assert fixed["denials"] == []


def test_a_nested_sandbox_is_told_that_no_line_can_help(box):
    hint = box.result(["unshare", "-Urm", "true"], status=1)["hint"]
    assert "No policy line lets bubblewrap" in hint


def test_the_line_for_a_program_in_a_write_grant_makes_it_run(box):
    folder = box.make_folder("built")
    rule = grant("write", folder)
    assert box.result(["false"], *rule, status=1)["hint"] is None
    command = shell(f"cp /bin/true {folder}; {folder}/true || exit 1")
    hint = box.result(command, *rule, status=1)["hint"]
    assert box.result(command, *rule, "--with", line_in(hint))["hint"] is None
    assert box.result(["true"], *rule)["hint"] is None


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the program is for i386")
def test_a_32_bit_program_is_explained_even_in_a_child(box):
    if not shutil.which("cc"):
        pytest.skip("cc is not installed")
    project = box.make_folder("project", 0o755)
    source = ".globl _start\n_start: mov $1, %eax; xor %ebx, %ebx; int $0x80\n"
    command = ["cc", "-m32", "-nostdlib", "-static", "-xassembler", "-", "-o", project / "a"]
    subprocess.run(command, input=source, text=True, check=True)
    result = box.result(shell("./a || exit 1"), "--input", project, status=1)
    assert [denial["name"] for denial in result["denials"]] == ["32-bit"]
    assert "use a 64-bit build" in result["hint"]
