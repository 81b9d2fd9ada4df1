"""A cell's folders as tar archives, honest and hostile."""

import contextlib
import io
import random
import subprocess
import tarfile
from tarfile import CHRTYPE, DIRTYPE, FIFOTYPE, LNKTYPE, SYMTYPE

import pytest
from support.archives import sha256
from support.file_rig import MIB, FileCell, member, tar_of
from support.host import wait_until
from support.service_rig import rig_fixture  # noqa: F401

CONTENT = random.Random(2).randbytes(3 * MIB + 5)
LONG_NAME = "d/" + "n" * 200 + "/\udcff"
TREE = "find . -mindepth 1 | sort"


@pytest.fixture
def cell(rig):
    return FileCell(rig)


def test_a_folder_goes_in_and_comes_out_the_same(rig, backend):
    cell = FileCell(rig, backend.name)
    archive = tar_of(
        member("./", kind=DIRTYPE),
        member("d", kind=DIRTYPE, mode=0o750),
        member("d/big", CONTENT),
        member("d.run", b"echo hi", mode=0o4755),
        member("d/link", kind=SYMTYPE, target="/usr/bin/env"),
        member("again", kind=LNKTYPE, target="d.run"),
        member("pipe", kind=FIFOTYPE),
        member(LONG_NAME),
        compression="gz",
    )
    answer = {"path": "new/place", "size": len(archive), "sha256": sha256(archive)}
    answer |= {"files": 6, "bytes": len(CONTENT) + 7, "skipped": 1}
    assert cell.ok("PUT", "archive?path=new/place", archive) == answer
    assert cell.sh("ls -A . new; new/place/again") == ".:\nnew\n\nnew:\nplace\nhi\n"

    packed = cell.ok("GET", "archive?path=new/place")
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        folder = LONG_NAME.rpartition("/")[0]
        assert tar.getnames() == ["again", "d", "d/big", "d/link", folder, LONG_NAME, "d.run"]
        assert tar.extractfile("d/big").read() == CONTENT
        assert tar.getmember("d/link").linkname == "/usr/bin/env"
        assert [tar.getmember(name).mode for name in ("d", "d.run")] == [0o750, 0o755]
        assert tar.getmember("d.run").mtime == 1_000_000_000
    assert cell.ok("PUT", "archive?path=~/copy", packed)["files"] == 7
    cell.sh("diff -r --no-dereference new/place ~/copy")
    assert answer.items() <= cell.changes()[0].items()


def test_an_archive_merges_with_what_is_there_or_changes_nothing(cell):
    cell.sh("mkdir -p d/e; echo old >d/f; echo kept >d/g")
    many = [member(f"d/e/{number}") for number in range(400)]
    for conflict, words in [("d/e", "'d/e': it is a folder"), ("d/g/x", "'d/g': Not a directory")]:
        archive = tar_of(member("a"), member("d/f", b"new"), member(conflict))
        assert words in cell.refused("PUT", "archive", archive)
        assert cell.sh(f"{TREE}; cat d/f") == "./d\n./d/e\n./d/f\n./d/g\nold\n"
    cell.ok("PUT", "archive", tar_of(member("d/f", b"first"), *many, member("d/f", b"new\n")))
    assert cell.sh("ls -A; cat d/f d/g; ls d/e | wc -l") == "d\nnew\nkept\n400\n"
    kinds = [record["type"] for record in cell.changes()]
    assert kinds == [*2 * ["unpack", "unpack_failed"], "unpack"]


def test_a_sparse_file_from_gnu_tar_keeps_its_content(cell, tmp_path):
    with open(tmp_path / "holes", "wb") as file:
        file.seek(MIB)
        file.write(b"middle")
        file.truncate(3 * MIB)
    cell.ok("PUT", "archive", subprocess.check_output(["tar", "-cSC", tmp_path, "holes"]))
    assert sha256(cell.ok("GET", "files/holes")) == sha256((tmp_path / "holes").read_bytes())


def test_no_member_leads_outside_the_named_folder(cell):
    cell.sh("mkdir in out; echo kept >out/canary; ln -s ../out in/way; ln -s ../out/canary in/f")
    before = cell.sh(TREE)
    link = member("link", kind=SYMTYPE, target="/workspace/out")
    for members, words in [
        ([member("../out/canary")], "'..'"),
        ([member("/workspace/out/canary")], "absolute"),
        ([link, member("link/canary")], "Not a directory"),
        ([member("way/canary")], "Not a directory"),
        ([member("hard", kind=LNKTYPE, target="../out/canary")], "'..'"),
        ([link, member("hard", kind=LNKTYPE, target="link/canary")], "Not a directory"),
        ([member("null", kind=CHRTYPE)], "device"),
        ([member("a/" * 257 + "f")], "cap of 256"),
    ]:
        assert words in cell.refused("PUT", "archive?path=in", tar_of(member("ok"), *members))
        assert cell.sh(TREE) == before
    cell.ok("PUT", "archive?path=in", tar_of(member("f", b"replaces the link")))
    assert cell.sh("cat out/canary in/f") == "kept\nreplaces the link"


def test_a_damaged_or_cut_archive_leaves_nothing(rig):
    cell = FileCell(rig, policy="limits { disk 8MiB }")
    small = tar_of(member("a", b"x"), member("b", b"y"))
    zipped = tar_of(member("a", b"x"), compression="gz")
    for body, words in [
        (b"", "invalid_request"),
        (b"no archive", "not a tar"),
        (small[:1024], "no end mark"),
        (zipped[:-8] + bytes(8), "corrupt"),
        (b"PK\3\4" + bytes(600), "send a tar"),
        (tar_of(member("bomb", bytes(16 * MIB)), compression="gz"), "disk limit is 8MiB"),
    ]:
        assert words in cell.refused("PUT", "archive?path=new", body)
        assert cell.sh(TREE) == ""
    whole = tar_of(member("big", CONTENT))
    with cell.begin("PUT", "archive?path=cut", len(whole), whole[:-1]):
        cell.await_output("find . -name big", "./" + cell.sh("ls -A").strip() + "/big\n")
    cell.await_output(TREE, "")
    wait_until(lambda: not rig.pids("sealcell-unpack"), "the unpacker to end")
    assert {record["type"] for record in cell.changes()} == {"unpack_failed"}


def test_the_unpacker_is_confined_and_a_cell_has_four_at_most(rig):
    cell = FileCell(rig)

    def confined():
        statuses = [open(f"/proc/{pid}/status").read() for pid in rig.pids("sealcell-unpack")]
        return [each for each in statuses if "Seccomp:\t2" in each and "Uid:\t0\t" not in each]

    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(cell.begin("PUT", "archive", 1))
        wait_until(lambda: len(confined()) == 4, "four confined unpackers")
        assert "cap of 4 archives" in cell.refused("PUT", "archive")


def test_packing_leaves_out_pipes_and_names_what_it_cannot_read(cell):
    cell.sh("mkdir d empty; mkfifo d/pipe; ln -s /usr d/usr; touch d/f")
    assert tarfile.open(fileobj=io.BytesIO(cell.ok("GET", "archive?path=d"))).getnames() == [
        "f",
        "usr",
    ]
    assert cell.ok("GET", "archive?path=empty") == bytes(1024)
    cell.sh("chmod 0 d/f")
    assert "'d/f': Permission denied" in cell.refused("GET", "archive?path=d")
    assert "Not a directory" in cell.refused("GET", "archive?path=d/f")


def test_a_syscall_that_only_archives_need_fails_only_them(rig):
    cell = FileCell(rig, policy="syscalls { kill symlinkat, sysinfo }")
    assert "needs the syscall symlinkat" in cell.refused("PUT", "archive")
    assert "needs the syscall sysinfo" in cell.refused("GET", "archive")
    cell.ok("PUT", "files/f", b"text")
    assert cell.ok("GET", "files/f") == b"text"
