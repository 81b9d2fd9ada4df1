"""The workspace over an input folder, and disks beside memory."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support.backends import ADMIN, where
from support.box import grant, next_answer

MIB = 2**20
HAS_LOOP_DEVICES = ADMIN and os.path.exists("/dev/loop-control")


@pytest.fixture
def project(box):
    project = box.make_folder("project", 0o700)
    (project / "src").mkdir(0o700)
    (project / "src" / "main").write_text("original\n")
    (project / "link").symlink_to("src/main")
    return project


def recorded_input(box):
    return [record["input"] for record in box.sealcell.records() if "input" in record][-1]


def test_the_task_changes_only_its_own_copy_and_still_sees_the_original(box, project):
    script = """import os
os.rename("src", "moved"); open("moved/main", "w").write("changed"); os.unlink("link")
original = os.environ["SEALCELL_INPUT"] + "/src/main"
print(os.listdir(), open(original).read(), end="")
try: open(original, "w")
except OSError: print("read-only")"""
    output = box.output(["python3", "-c", script], "--input", project)
    assert output == "['moved'] original\nread-only\n"
    assert (project / "link").read_text() == "original\n"


def test_what_is_denied_is_hidden_in_the_original_too(box, project):
    line = 'cat "$SEALCELL_INPUT/src/main" src/main 2>&-; true'
    assert box.output(["sh", "-c", line], "--input", project) == "original\n" * 2
    assert box.output(["sh", "-c", line], "--input", project, *grant("deny", project / "src")) == ""
    line = 'cat "$SEALCELL_INPUT"/state/audit/signing.key 2>&-; true'
    assert box.output(["sh", "-c", line], "--input", box.home) == ""


@pytest.mark.only_on("root")
def test_a_tree_with_several_owners_is_the_tasks_own_and_has_the_same_digest(box, project):
    box.output(["true"], "--input", project)
    shared = recorded_input(box)
    os.chown(project / "src" / "main", 4321, 4321)
    (project / "src" / "main").chmod(0o600)
    assert box.output(["cat", "link"], "--input", project) == "original\n"
    assert shared["copy_on_write"]
    assert recorded_input(box) == shared


def loop_devices_of(box):
    files = Path("/sys/block").glob("loop*/loop/backing_file")
    return [file for file in files if box.marker in file.read_text()]


def test_a_disk_larger_than_memory_fills_up_or_is_refused(box):
    limits = ("--memory", "32MiB", "--disk", "64MiB", "--files", "50")
    fill = ["sh", "-c", "dd if=/dev/zero of=big bs=1M count=80 || ! stat -c %s big"]
    if not ((HAS_LOOP_DEVICES and box.backend.mount_view) or box.backend.differs("own disk")):
        assert "accept weaker limits" in box.result(fill, *limits, status=125)["error"]["message"]
        return
    result = box.result(fill, *limits, status=1)
    assert (result["reason"], "No space left" in result["stderr"]) == ("exited", True)
    assert 62 * MIB < int(result["stdout"]) <= 64 * MIB
    # The usage also counts the blocks in which ext4 indexes the file.
    assert 0 <= result["usage"]["disk_bytes"] - int(result["stdout"]) < MIB
    assert "disk limit of 64MiB" in result["hint"]
    many = "for i in $(seq 60); do true >$i; done 2>&-; ls | wc -l"
    result = box.result(["bash", "-c", many], *limits)
    assert (result["stdout"], "files limit" in result["hint"]) == ("50\n", True)
    assert loop_devices_of(box) == []


@where(lambda backend: backend.differs("own disk"))
def test_a_guests_cache_and_its_files_both_fit_in_the_hosts_limit(box):
    def hosts_limit(disk):
        with box.running(["sh", "-c", "echo 1; cat"], "--disk", f"{disk}MiB") as task:
            next_answer(task)
            names = ("memory.max", "memory.limit_in_bytes")
            files = [Path(group, name) for group in box.resources()["cgroups"] for name in names]
            texts = [file.read_text().strip() for file in files if file.exists()]
            return min(int(text) for text in texts if text.isdigit())

    # The guest's image with ext4's overhead, and the host's old and new copy of its files.
    assert hosts_limit(1100) - hosts_limit(100) == 3 * 1000 * MIB + 1000 * MIB // 32


@pytest.mark.only_on("unprivileged")
@where(lambda backend: backend.mount_view)
def test_lowering_memory_under_a_profile_makes_a_full_disk_enospc_and_not_a_kill(box):
    fill = ["dd", "if=/dev/zero", "of=big", "bs=1M", "count=80"]
    result = box.result(fill, "--memory", "64MiB", status=1)
    assert (result["reason"], "disk limit of 32MiB" in result["hint"]) == ("exited", True)


@pytest.mark.only_on("root")
def test_a_loop_device_goes_with_a_killed_supervisor(box):
    command = box.command_line(["sh", "-c", "echo; cat"], "--memory", "32MiB", "--disk", "64MiB")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=box.env, **pipes) as supervisor:
        supervisor.stdout.readline()
        assert len(loop_devices_of(box)) == 1
        supervisor.kill()
    [task] = json.loads(box.sealcell("recover", "--json").stdout)["tasks"]
    assert (task["state"], loop_devices_of(box)) == ("destroyed", [])
