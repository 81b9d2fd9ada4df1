"""Files behave as on a local disk, whatever stands between the task and the host."""

import fcntl
import mmap
import os
import pathlib
import random
import shutil
import stat

import pytest
from support.backends import where
from support.box import grant, next_answer
from support.probe import attempt, hold, probe, text_of, try_open


def use_an_unlinked_file():
    with open("gone", "w+b", buffering=0) as file:
        os.unlink("gone")
        file.write(b"still here")
        os.fchmod(file.fileno(), 0o600)
        os.ftruncate(file.fileno(), 5)
        status = os.fstat(file.fileno())
        return text_of(f"/proc/self/fd/{file.fileno()}"), status.st_nlink, status.st_mode & 0o777


def write_through_a_second_name():
    pathlib.Path("first").write_text("old")
    os.link("first", "second")
    os.symlink("second", "third")
    pathlib.Path("third").write_text("newer")
    seen = text_of("first"), os.path.samefile("first", "third")
    os.unlink("first")
    return *seen, text_of("third"), os.stat("second").st_nlink


def share_a_mapping():
    with open("mapped", "w+b") as file:
        file.truncate(8192)
        with mmap.mmap(file.fileno(), 0) as memory:
            if os.fork() == 0:
                memory[4094:4099] = b"child"
                os._exit(0)
            os.wait()
    return pathlib.Path("mapped").read_bytes().strip(b"\0")


def contend_for_a_lock():
    with open("lock", "w") as one, open("lock") as other:
        fcntl.flock(one, fcntl.LOCK_EX)
        return attempt(fcntl.flock, other, fcntl.LOCK_SH | fcntl.LOCK_NB)


def talk_through_a_fifo():
    os.mkfifo("fifo")
    end = os.open("fifo", os.O_RDWR)
    pathlib.Path("fifo").write_text("ping")
    return os.read(end, 9), stat.S_ISFIFO(os.stat("fifo").st_mode)


def change_attributes():
    os.close(os.open("plain", os.O_CREAT | os.O_WRONLY, 0o444))
    refused = try_open("plain", os.O_WRONLY), os.access("plain", os.W_OK)
    os.chmod("plain", 0o640)
    with open("plain", "r+b") as file:
        file.truncate(5 << 30)
    os.utime("plain", ns=(1, 1234567890123456789))
    status = os.stat("plain")
    os.unlink("plain")
    return *refused, status.st_size >> 30, status.st_mtime_ns, status.st_uid == os.getuid()


def truncate_by_name():
    pathlib.Path("long").write_text("long")
    return attempt(os.truncate, "long", 2), text_of("long")


def shut_and_reopen_a_folder():
    os.mkdir("shut")
    pathlib.Path("shut/file").write_text("kept")
    os.chmod("shut", 0)
    refused = text_of("shut/file"), attempt(os.listdir, "shut")
    os.chmod("shut", 0o700)
    return *refused, text_of("shut/file")


def copy_and_append():
    data = os.urandom(3 << 20)
    pathlib.Path("big").write_bytes(data)
    shutil.copy2("big", "copy")
    with open("copy", "ab") as file:
        file.write(b"end")
    return pathlib.Path("copy").read_bytes() == data + b"end"


def empty_a_folder_while_listing_it():
    os.mkdir("many")
    for number in range(300):
        os.mkdir(f"many/{number:0200}")
    for entry in os.scandir("many"):
        os.rmdir(entry)
    return attempt(os.rmdir, "many")


def use_files(place):
    os.chdir(os.path.expandvars(place))
    return {
        "unlinked": use_an_unlinked_file(),
        "links": write_through_a_second_name(),
        "mapping": share_a_mapping(),
        "lock": contend_for_a_lock(),
        "fifo": talk_through_a_fifo(),
        "attributes": change_attributes(),
        "truncate": truncate_by_name(),
        "shut": shut_and_reopen_a_folder(),
        "copy": copy_and_append(),
        "listing": empty_a_folder_while_listing_it(),
    }


AS_ON_A_DISK = {
    "unlinked": ("still", 0, 0o600),
    "links": ("newer", True, "newer", 1),
    "mapping": b"child",
    "lock": "EAGAIN",
    "fifo": (b"ping", True),
    "attributes": ("EACCES", False, 5, 1234567890123456789, True),
    "truncate": ("ok", "lo"),
    "shut": ("EACCES", "EACCES", "kept"),
    "copy": True,
    "listing": "ok",
}


def test_the_control_behaves_as_expected(box):
    assert box.ask_bare(probe(use_files, ".")) == AS_ON_A_DISK


@pytest.mark.parametrize("place", ["workspace", "tmp", "input", "grant"])
def test_files_behave_as_on_a_disk(box, place):
    folder = box.make_folder("folder")
    path = {"tmp": "$TMPDIR", "grant": folder}.get(place, ".")
    options = {"input": ["--input", folder], "grant": grant("write", folder)}.get(place, [])
    expected = dict(AS_ON_A_DISK)
    if box.backend.differs("older kernel"):
        expected["unlinked"] = ("still", 1, 0o600)
    if not box.backend.truncates_by_name:
        expected["truncate"] = ("EACCES", "long")
    assert box.ask(probe(use_files, path), *options) == expected


def write_one_of_two_names():
    before = text_of("one"), text_of("two")
    with open("one", "a") as file:
        file.write(" and new")
    return *before, text_of("one"), text_of("two")


def test_a_hard_link_in_the_input_never_leads_to_the_hosts_file(box):
    project = box.make_folder("project")
    (project / "one").write_text("old")
    os.link(project / "one", project / "two")
    seen = box.ask(probe(write_one_of_two_names), "--input", project)
    assert seen == ("old", "old", "old and new", "old and new")


def look_twice(folder):
    for _ in range(2):
        hold({name: text_of(f"{folder}/{name}") for name in ("changed", "replaced", "new")})


def test_the_hosts_changes_to_a_grant_are_seen_at_once(box):
    folder = box.make_folder("folder")
    for name in ("changed", "replaced", "spare"):
        (folder / name).write_text(name)
    with box.running(probe(look_twice, folder), *grant("read", folder)) as task:
        assert next_answer(task) == {"changed": "changed", "replaced": "replaced", "new": "ENOENT"}
        (folder / "changed").write_text("changed again")
        (folder / "spare").rename(folder / "replaced")
        (folder / "new").write_text("new")
        task.stdin.write(b"\n")
        assert next_answer(task) == {"changed": "changed again", "replaced": "spare", "new": "new"}


def die_with_a_dirty_mapping(path):
    with open(path, "w+b") as file:
        file.truncate(4 << 20)
        memory = mmap.mmap(file.fileno(), 0)
    memory[:] = b"x" * len(memory)
    os._exit(0)


def test_pages_that_were_only_mapped_reach_the_host(box):
    path = box.make_folder("folder") / "mapped"
    box.output(probe(die_with_a_dirty_mapping, path), *grant("write", path.parent))
    assert path.read_bytes().count(b"x") == 4 << 20


def test_large_files_pass_through_a_grant_side_by_side(box):
    folder = box.make_folder("folder")
    data = random.Random(1).randbytes((6 << 20) + 1)
    (folder / "in").write_bytes(data)
    script = f"cd {folder}; for size in 1M 500001 64K; do dd if=in of=$size bs=$size & done; wait"
    box.output(["sh", "-c", script], *grant("write", folder))
    assert [path.read_bytes() == data for path in folder.iterdir()] == [True] * 4


def mark_and_try_a_lock(path):
    own = pathlib.Path(path).with_name("own")
    own.touch()
    with open(path) as file:
        locking = attempt(fcntl.flock, file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return attempt(os.setxattr, own, "user.a", b"b"), locking


@where(lambda backend: backend.differs("shared files"))
def test_what_the_host_does_not_keep_for_a_guest_is_as_declared(box, canary):
    with canary.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        seen = box.ask(probe(mark_and_try_a_lock, canary), *grant("write", canary.parent))
    assert seen == ("ENOTSUP", "ok")
