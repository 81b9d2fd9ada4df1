"""A guest that keeps the task's own folders on a disk of its own."""

import hashlib
import json
import os
import subprocess

import pytest
from support.backends import where
from support.box import grant

pytestmark = where(lambda backend: backend.differs("own disk"))

MIB = 2**20


def shell(script):
    return ["sh", "-ec", script]


def test_files_take_nothing_from_the_memory_limit(box):
    script = "head -c 44M /dev/zero >big; dd if=/dev/zero of=/dev/null bs=44M count=1"
    script += "; stat -f -c %T ."
    result = box.result(shell(script), "--memory", "64MiB", "--disk", "48MiB")
    assert (result["stdout"], result["usage"]["disk_bytes"] // MIB) == ("ext2/ext3\n", 44)


@pytest.mark.only_on("root")
def test_a_copy_on_write_input_counts_against_neither_limit(box):
    project = box.make_folder("project")
    for number in range(40):
        (project / str(number)).write_bytes(b"x" * (MIB // 8))
    script = "cat * | wc -c; head -c 2M /dev/zero >new || stat -c %s new; stat -f -c %d ."
    result = box.result(shell(script), "--input", project, "--disk", "1MiB", "--files", "10")
    read, written, files_left = map(int, result["stdout"].split())
    assert (read, files_left) == (5 * MIB, 9)
    assert MIB - 8192 <= written <= MIB + 8192
    assert result["usage"]["disk_bytes"] == MIB


@pytest.mark.parametrize("limit", [("--disk", "1MiB"), ("--files", "5")])
def test_an_input_past_a_limit_is_refused_though_the_host_has_room_for_it(box, limit):
    project = box.make_folder("project")
    for number in range(6):
        (project / str(number)).write_bytes(os.urandom(MIB // 4))
    # A workspace's seed is a copy even for root.
    seed = ("--workspace", "w", "--input", project)
    error = box.result(["true"], *seed, *limit, status=125)["error"]
    assert (error["code"], "'disk' or 'files' limit" in error["message"]) == ("invalid_input", True)


def test_a_full_disk_is_saved_restored_and_rewritten(box):
    options = ("--workspace", "w", "--disk", "2MiB")
    fill = "mkdir -p a/b/c; cat /dev/urandom >a/big || sha256sum <a/big"
    first = box.output(shell(fill), *options)
    rewrite = "sha256sum <a/big; printf new | dd of=a/big conv=notrunc; sha256sum <a/big"
    restored, rewritten = box.output(shell(rewrite), *options).splitlines()
    assert restored + "\n" == first
    assert box.sealcell("workspace", "export", "w", str(box.folder / "w")).returncode == 0
    assert hashlib.sha256((box.folder / "w/a/big").read_bytes()).hexdigest() == rewritten[:64]


def test_more_hard_links_than_the_files_limit_are_all_saved(box):
    script = "import os; open('file', 'w'); [os.link('file', str(n)) for n in range(1500)]"
    box.output(["python3", "-c", script], "--workspace", "w", "--files", "10")
    assert box.sealcell("workspace", "export", "w", str(box.folder / "w")).returncode == 0
    assert len(os.listdir(box.folder / "w")) == 1501


@pytest.mark.only_on("root")
def test_a_copy_on_write_input_may_pass_the_files_limit_of_an_unlimited_disk(box):
    project = box.make_folder("project")
    for number in range(20):
        (project / str(number)).touch()
    limits = ("--with", "limits { disk unlimited; files 10 }")
    assert box.output(shell("ls | wc -l"), "--input", project, *limits) == "20\n"


def test_folders_are_copied_both_ways_beside_a_write_grant(box):
    """The grant makes the jail deny openat2 and the setgid bit."""
    options = ("--workspace", "w", *grant("write", box.make_folder("granted")))
    box.output(shell("mkdir -m 2750 a; echo old >a/file"), "--workspace", "w")
    box.output(shell("mkdir a/b; cp a/file a/b"), *options)
    assert box.sealcell("workspace", "export", "w", str(box.folder / "w")).returncode == 0
    assert (box.folder / "w/a/b/file").read_text() == "old\n"


def test_a_projects_private_folder_is_no_way_past_the_disk_limit(box):
    project = box.make_folder("project")
    subprocess.run(["git", "init", "-q", project], check=True)
    script = "git config user.name x; fallocate -l 17M /dev/private/big || echo refused"
    assert box.output(shell(script), "--project", project, "--disk", "1MiB") == "refused\n"


@pytest.mark.only_on("root")
def test_a_write_that_the_host_cannot_store_fails_the_task(box):
    small = box.make_folder("small")
    mount = f'mount -t tmpfs -o size=16m,mode=755 small {small}; mkdir {small}/granted; exec "$@"'
    wrapper = ["unshare", "--mount", "sh", "-ec", mount, "-"]
    wrapper += ["env", f"SEALCELL_TASK_ROOT={small}/tasks"]
    filler = small / "granted" / "filler"
    script = f"fallocate -l 10M {filler}; head -c 12M /dev/urandom >lost; sync || true; rm {filler}"
    options = ("--json", "--with", "limits { disk unlimited; files unlimited }")
    done = box.run(shell(script), *options, *grant("write", filler.parent), wrapper=wrapper)
    assert json.loads(done.stdout)["reason"] == "crashed"
    assert "could not store a write to the guest's disk" in done.stdout
