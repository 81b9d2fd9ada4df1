"""--input ARCHIVE."""

import bz2
import gzip
import io
import json
import lzma
import mmap
import os
import random
import signal
import subprocess
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path

import pytest
from conftest import SLOWDOWN
from support.archives import MTIME, folder, hard_link, link, member, sha256, tar

PACKERS = {
    "plain": bytes,
    "gz": gzip.compress,
    "xz": lzma.compress,
    "bz2": bz2.compress,
    "zstd": lambda data: subprocess.check_output(["zstd", "-c"], input=data),
}
TWO_FILES = tar(member("a", b"1" * 512), member("b", random.Random(1).randbytes(2048)))


def zip_of(files):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return out.getvalue()


@pytest.fixture
def run(sealcell, tmp_path):
    def run_in(data, script, *options, status=0):
        (tmp_path / "input").write_bytes(data)
        done = sealcell(
            "run", "--json", "--input", tmp_path / "input", *options, "--", "sh", "-ec", script
        )
        assert done.returncode == status, done.stdout + done.stderr
        result = json.loads(done.stdout)
        assert result["state"] == "destroyed"
        if status == 0:
            return result["stdout"]
        assert (result["error"]["code"], result["stdout"]) == ("invalid_input", "")
        return result["error"]["message"]

    return run_in


@pytest.fixture
def refusal(run):
    return lambda data, *options: run(data, "echo ran", *options, status=125)


@pytest.mark.parametrize("packer", PACKERS)
def test_a_tar_is_unpacked_and_its_digest_is_recorded(run, sealcell, packer):
    data = PACKERS[packer](TWO_FILES)
    assert run(data, "ls; echo more >> a; wc -c < b") == "a\nb\n2048\n"
    (recorded,) = [record["input"] for record in sealcell.records() if "input" in record]
    assert (recorded["sha256"], recorded["files"], recorded["bytes"]) == (sha256(data), 2, 2560)


@pytest.mark.parametrize("backend", ["namespace", "process"])
@pytest.mark.only_on("root")
def test_an_ordinary_tar_keeps_its_names_links_modes_and_times(run, backend):
    name = "d/" + "é" * 100 + "e\u0301"
    data = tar(
        *(folder("./"), folder("./d", 0o555), member(name, b"x", mode=0o4755)),
        *(link("l", "d"), link("d/up", "../l/.."), link("loop", "loop")),
        hard_link("h", "l/" + name[2:]),
    )
    script = "ls d; cat d/up/h; stat -c ' %a %Y' h d; find . ! -user $(id -u)"
    assert run(data, script, "--with", f"isolation {backend}") == (
        f"up\n{name[2:]}\nx 755 {MTIME}\n 755 {MTIME}\n"
    )


def test_windows_and_macos_zips_read_like_clean_ones(run):
    files = {"d\\": "", "d\\cafX": "1", "d\\日本": "2", "__MACOSX/d/._x": "3"}
    data = zip_of(files).replace(b"cafX", "café".encode("cp437"))
    assert run(data, "find . -type f | sort; cat d/*") == "./d/café\n./d/日本\n12"


def test_a_requests_files_are_written_over_the_archive(sealcell, tmp_path):
    (tmp_path / "in.tar").write_bytes(tar(member("a", b"old"), member("b", b"kept")))
    body = {"command": ["cat", "a", "b"], "input_files": [{"path": "a", "content": "new "}]}
    done = sealcell(
        "run", "--input", tmp_path / "in.tar", "--request", "-", input=json.dumps(body)
    )
    assert json.loads(done.stdout)["stdout"] == "new kept"


@pytest.mark.parametrize(
    "members, reason",
    [
        ([member("../bad")], "'..'"),
        ([member("/bad")], "absolute"),
        ([hard_link("bad", "../x")], "'..'"),
        ([hard_link("bad", "absent")], "No such file"),
        ([member("bad", type=tarfile.CHRTYPE)], "device"),
        ([member("bad/" * 257 + "x")], "cap of 256 folders"),
        ([member(("bad" * 80 + "/") * 18 + "x")], "cap of 4095 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_member_is_refused_by_name(refusal, members, reason):
    named, _, why = refusal(tar(*members)).partition("member '")[2].partition("': ")
    assert "bad" in named and reason in why


def test_links_that_point_outside_are_kept_as_links(run):
    targets = {"python": "/usr/bin/python3", "up": "../..", "gone": "missing/../../x"}
    data = tar(*(link(*pair) for pair in targets.items()), hard_link("again", "up"))
    assert run(data, "readlink python up gone again").split() == [*targets.values(), "../.."]


def test_nothing_is_written_or_linked_through_a_link(refusal, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "canary").write_text("kept")
    for last in (member("l/canary", b"lost"), hard_link("h", "l/canary")):
        assert "a link" in refusal(tar(link("l", outside), last))
    assert [path.read_text() for path in outside.iterdir()] == ["kept"]


def test_a_zip_cannot_leave_by_backslashes(refusal):
    assert "'..'" in refusal(zip_of({"..\\x": ""}))
    assert "absolute" in refusal(zip_of({"C:\\x": ""}))


def test_expansion_stops_at_the_tasks_limits(refusal):
    message = refusal(gzip.compress(tar(member("big", bytes(2 << 20)))), "--disk", "1MiB")
    assert "member 'big'" in message and "'disk' limit of 1048576" in message
    many = tar(*(member(f"f{number}") for number in range(30)))
    assert "'files' limit" in refusal(many, "--files", "20")


@pytest.mark.parametrize("length", [0, 700, 1024, 1100, 2000, 3584])
def test_a_cut_tar_is_refused(refusal, length):
    assert "truncated" in refusal(TWO_FILES[:length])


@pytest.mark.parametrize("packer", ["gz", "xz", "bz2", "zstd"])
def test_damage_in_the_compressors_trailer_is_refused(refusal, packer):
    data = PACKERS[packer](TWO_FILES + bytes(1 << 20))
    assert "truncated" in refusal(data[:-2])
    assert "corrupt" in refusal(data[:-3] + bytes([data[-3] ^ 1]) + data[-2:])


def test_a_damaged_header_or_zip_is_refused(refusal):
    for header in (bytes(512), b"?" * 512):
        assert "after member 'a'" in refusal(TWO_FILES[:1024] + header + TWO_FILES[1536:])
    data = zip_of({"a": "content"})
    assert "truncated" in refusal(data[:-30])
    assert "member 'a'" in refusal(data.replace(b"content", b"CONTENT"))


def test_a_zip_of_many_chunks_is_unpacked_whole(run):
    files = {f"f{size}": random.Random(size).randbytes(size) for size in (700_001, 5, 300_000)}
    sums = run(zip_of(files), f"sha256sum {' '.join(files)}").split()[::2]
    assert sums == [sha256(content) for content in files.values()]


def test_a_zip_that_is_written_through_a_mapping_meanwhile_is_refused(sealcell):
    """tmpfs sets no time for such a write, and no checksum covers a zip's comment."""
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("large", bytes(8 << 20))
            archive.comment = bytes(8)
        line = [sealcell.program, "run", "--input", file.name, "--", "true"]
        deadline = time.monotonic() + 30 * SLOWDOWN
        errors = b""
        with mmap.mmap(file.fileno(), 0) as mapping:
            while b"changed while it was read" not in errors:
                assert time.monotonic() < deadline
                with subprocess.Popen(line, env=sealcell.env, stderr=subprocess.PIPE) as task:
                    while task.poll() is None:
                        mapping[-8:] = os.urandom(8)
                    errors = task.stderr.read()


def confined_helper(supervisor):
    deadline = time.monotonic() + 30 * SLOWDOWN
    while time.monotonic() < deadline:
        for child in Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split():
            try:
                lines = Path(f"/proc/{child}/status").read_text().splitlines()
            except OSError:
                continue
            status = dict(line.split(":\t", 1) for line in lines if ":\t" in line)
            if status["Name"] == "sealcell-unpack" and status["Seccomp"] == "2":
                return status
        time.sleep(0.01)
    raise AssertionError("no confined helper appeared")


def test_the_helper_has_no_privilege_and_can_be_cancelled(sealcell, tmp_path):
    slow = tmp_path / "slow.tar"
    slow.write_bytes(TWO_FILES)
    os.truncate(slow, 32 << 30)
    line = [sealcell.program, "run", "--json", "--input", slow, "--", "true"]
    with subprocess.Popen(line, env=sealcell.env, stdout=subprocess.PIPE) as task:
        try:
            status = confined_helper(task.pid)
        finally:
            task.send_signal(signal.SIGTERM)
        result = json.loads(task.communicate(timeout=30 * SLOWDOWN)[0])
    assert "0" not in status["Uid"].split()
    assert (int(status["CapPrm"], 16), status["NoNewPrivs"]) == (0, "1")
    assert (result["reason"], result["state"]) == ("cancelled", "destroyed")
    assert not Path("/proc", status["Pid"]).exists()
