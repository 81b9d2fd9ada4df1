"""--input DIR is a snapshot, and the private copies that root keeps to make it a cheap one."""

import contextlib
import hashlib
import json
import mmap
import os
import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from conftest import BUILD
from support.archives import link, member, tar
from support.box import PIPES
from support.staging import ACCEPT_LIMITS, Caller, in_private_mounts

pytestmark = pytest.mark.only_on("root")
MIB = 2**20
LISTING = r"""
find . -mindepth 1 -printf '%p %y %m %T@ %l\n' | sort
find . -type f -printf '%p %n %s\n' -exec sha256sum {} + | sort"""


class Rig:
    def __init__(self, caller):
        self.caller = caller
        self.options = [*ACCEPT_LIMITS] if caller.become else []
        self.project = caller.folder / "project"
        self.project.mkdir()
        (self.project / "file").write_text("one")

    def make_worth_keeping(self):
        (self.project / "large").write_bytes(b"x" * 4 * MIB)

    def run(self, script, *options, source=None, **stages):
        options = [*self.options, "--input", source or self.project, *options]
        return self.caller.run(["sh", "-ec", script], *options, **stages)["stdout"]

    @contextlib.contextmanager
    def paused(self, script):
        """Yields a function that lets a waiting task run the script, and returns its output."""
        command = ["sh", "-ec", f"echo; read line; {script}"]
        arguments = self.caller.run_arguments(command, [*self.options, "--input", self.project])
        line = self.caller.line(arguments)
        with subprocess.Popen(line, env=self.caller.env, text=True, **PIPES) as task:
            try:
                assert task.stdout.readline() == "\n", task.stderr.read()
                yield lambda: task.communicate("\n")[0]
            finally:
                task.terminate()

    def recorded(self):
        records = map(json.loads, self.caller.call("audit", "export").stdout.splitlines())
        return [record["input"] for record in records if record.get("state") == "running"][-1]

    def copies(self):
        return sorted(self.caller.state.glob("inputs/*"))


@pytest.fixture
def root():
    with Caller(is_root=True) as caller:
        yield Rig(caller)


@pytest.fixture(params=["root", "user"])
def rig(request):
    with Caller(is_root=request.param == "root") as caller:
        yield Rig(caller)


def documented_digest(top):
    def entries(folder):
        for path in sorted(folder.iterdir(), key=bytes):
            name = bytes(path.relative_to(top)) + b"\0"
            if path.is_symlink():
                kind, content = "l", os.readlink(bytes(path))
            elif path.is_file():
                kind, content = "x" if path.stat().st_mode & 0o100 else "f", path.read_bytes()
            else:
                yield b"d - " + name
                yield from entries(path)
                continue
            yield f"{kind} {hashlib.sha256(content).hexdigest()} ".encode() + name

    return hashlib.sha256(b"".join(entries(top))).hexdigest()


def test_neither_an_edit_nor_a_new_secret_reaches_a_running_task(rig):
    signed = documented_digest(rig.project)
    with rig.paused("cat file /input/file; ls -A /input") as finish:
        (rig.project / "file").write_text("two")
        (rig.project / ".env").write_text("secret")
        output = finish()
    recorded = rig.recorded()
    assert recorded["sha256"] == signed
    assert (output, recorded["original"]) == ("oneonefile\n", "snapshot")


@pytest.mark.parametrize("place", ["/var/tmp", "/dev/shm"])
def test_a_write_through_a_mapping_is_seen(rig, place):
    with tempfile.TemporaryDirectory(dir=place) as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "db").write_bytes(b"." * 4 * MIB)
        with open(folder / "db", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            for version in "123":
                mapping[:1] = version.encode()
                # The second run finds times that are old enough to be trusted.
                for _ in range(2):
                    assert rig.run("head -c1 db", source=folder) == version
                assert rig.recorded()["sha256"] == documented_digest(folder)


def test_hard_links_holes_and_modes_are_kept(rig):
    (rig.project / "d").mkdir()
    for name in ("d/second", "third"):
        os.link(rig.project / "file", rig.project / name)
    with open(rig.project / "sparse", "wb") as sparse:
        sparse.seek(8 * MIB)
        sparse.write(b"middle")
        sparse.truncate(16 * MIB)
    (rig.project / "sparse").chmod(0o705)
    script = "echo new > file; cat d/second third; stat -c '%h' file; stat -c '%a %s %b' sparse"
    *seen, blocks = rig.run(script, "--disk", "1MiB").split()
    assert seen == ["new", "new", "3", "705", str(16 * MIB)] and int(blocks) <= 128
    assert rig.recorded()["sha256"] == documented_digest(rig.project)


def test_an_archive_of_a_virtual_environment_is_taken(rig):
    shutil.copy(BUILD / "libexec/sealcell-unpack", rig.caller.folder / "libexec")
    archive = rig.caller.folder / "project.tar"
    archive.write_bytes(tar(link(".venv/bin/python", "/usr/bin/python3"), member("f", b"kept")))
    assert rig.run("readlink .venv/bin/python; cat f", source=archive) == "/usr/bin/python3\nkept"


def test_a_recording_replays_hard_links(rig):
    os.link(rig.project / "file", rig.project / "other")
    rig.make_worth_keeping()
    script = "echo new > file; cat other /input/other"
    assert rig.run(script, "--record", "--task-id", "linked") == "new\none"
    copies = rig.copies()
    replayed = rig.caller.call("replay", "linked")
    assert replayed.returncode == 0 and "matches linked" in replayed.stdout, replayed.stderr
    assert rig.copies() == copies


def change_at_random(chooser, top):
    folders = [Path(folder) for folder, _, _ in os.walk(top)]
    path = chooser.choice(folders) / chooser.choice(["a", "a.b", "a b", "b", "é"])
    files = [file for folder in folders for file in sorted(folder.iterdir())]
    files = [file for file in files if file.is_file() and not file.is_symlink()]
    files.remove(top / "large")
    action = chooser.choice(["file", "folder", "folder", "link", "hard", "remove", "edit", "mode"])
    if action == "edit" and files:
        chooser.choice(files).write_bytes(chooser.randbytes(3))
    elif action == "mode" and files:
        chooser.choice(files).chmod(chooser.choice([0o644, 0o755, 0o444]))
    else:
        subprocess.run(["rm", "-rf", path], check=True)
    survivors = [file for file in files if file.exists()]
    if action == "file":
        path.write_bytes(chooser.randbytes(3))
    elif action == "folder":
        path.mkdir()
    elif action == "link":
        path.symlink_to(chooser.choice(["missing", "../outside"]))
    elif action == "hard" and survivors:
        os.link(chooser.choice(survivors), path)


@pytest.mark.parametrize("seed", range(3))
def test_a_copy_that_is_updated_again_and_again_matches_its_folder(root, seed):
    chooser = random.Random(seed)
    root.make_worth_keeping()
    for _ in range(12):
        for _ in range(chooser.randrange(12)):
            change_at_random(chooser, root.project)
        env = {"PATH": root.caller.env["PATH"], "LC_ALL": "C"}
        expected = subprocess.check_output(["sh", "-c", LISTING], cwd=root.project, env=env)
        seen = root.run(f"export LC_ALL=C; {LISTING}; cd /input; {LISTING}")
        assert seen == expected.decode() * 2
        recorded = root.recorded()
        assert (recorded["sha256"], recorded["copy_on_write"]) == (
            documented_digest(root.project),
            True,
        )
    assert len(root.copies()) == 1


def test_an_unchanged_file_is_not_read_again_but_a_disguised_change_is_seen(root):
    def output_and_whether_read():
        trace = root.caller.folder / "trace"
        output = root.run("cat file", stage=["strace", "-o", trace, "-e", "trace=openat"])
        return output, '"file"' in trace.read_text()

    root.make_worth_keeping()
    root.run("sleep 0.05")
    root.run("true")
    assert output_and_whether_read() == ("one", False)
    file = root.project / "file"
    before = file.stat()
    file.write_text("two")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert output_and_whether_read() == ("two", True)


def test_tasks_share_a_copy_until_the_folder_changes(root):
    root.make_worth_keeping()
    with root.paused("cat file") as first, root.paused("cat file") as second:
        assert len(root.copies()) == 1
        (root.project / "file").write_text("two")
        with root.paused("cat file") as third:
            assert len(root.copies()) == 2
            assert (first(), second(), third()) == ("one", "one", "two")


def test_a_denied_file_leaves_the_copy_under_every_name(root):
    root.make_worth_keeping()
    os.link(root.project / "file", root.project / "alias")
    root.run("true")
    denial = f'filesystem {{ deny "{root.project}/file" }}'
    assert root.run("ls; ls /input", "--with", denial) == "large\nlarge\n"
    [copy] = root.copies()
    assert os.listdir(copy / "tree") == ["large"]


@pytest.mark.parametrize("damage", [os.unlink, lambda index: os.truncate(index, 100)])
def test_a_copy_that_was_left_half_changed_is_made_again(root, damage):
    root.make_worth_keeping()
    root.run("true")
    [copy] = root.copies()
    damage(copy / "index")
    (copy / "tree" / "file").write_text("bad")
    (copy / "tree" / "stray").touch()
    assert root.run("ls; cat file") == "file\nlarge\none"


def test_a_kill_during_an_update_leaves_nothing_that_is_trusted(root):
    root.make_worth_keeping()
    root.run("true")
    [copy] = root.copies()
    (root.project / "file").write_text("two")
    killer = ["strace", "-o", "/dev/null", "-P", copy / "tree/file", "-e", "inject=write:signal=9"]
    assert root.caller.call("run", "--input", root.project, "true", stage=killer).returncode != 0
    assert (copy / "tree/file").read_text() == "" and not (copy / "index").exists()
    assert root.run("cat file") == "two"


def test_copies_are_capped_and_expire_and_small_ones_do_not_stay(root):
    root.run("true")
    assert root.copies() == []
    root.make_worth_keeping()
    for number in range(9):
        root.project = root.project.rename(root.project.with_name(f"project{number}"))
        root.run("true")
    expired, *others = root.copies()
    assert len(others) == 7
    os.utime(expired, (0, time.time() - 25 * 3600))
    assert root.caller.call("recover").returncode == 0
    assert root.copies() == others


def test_without_room_for_a_copy_the_workspace_gets_the_files_itself(root):
    root.run("true")
    root.make_worth_keeping()
    nearly_full = in_private_mounts(f"mount -t tmpfs -o size=6m none {root.caller.state}/inputs")
    assert root.run("cat file; wc -c < large", stage=nearly_full) == f"one{4 * MIB}\n"
    assert (root.recorded()["copy_on_write"], root.recorded()["original"]) == (False, "none")
