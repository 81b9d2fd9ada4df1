"""--trace lists the files that a task was denied, and every result says what it observed."""

import json
import shutil

import pytest
from support.backends import unless, where
from support.box import grant

traces = unless("file traces")
with_mounts = where(lambda backend: backend.mount_view)


def files(result, folder):
    return {
        (denial["access"], denial["name"]): denial
        for denial in result["denials"]
        if denial["kind"] == "file" and denial["name"].startswith(str(folder))
    }


def test_a_result_and_its_record_say_which_denials_were_observed(box, canary):
    result = box.result(["cat", canary], status=1)
    assert (result["denials"], result["denials_observed"]) == ([], ["syscall"])
    records = [record for record in box.sealcell.records() if "denials" in record]
    assert [record["denials_observed"] for record in records] == [["syscall"]]


@where(lambda backend: backend.differs("file traces"))
def test_a_backend_that_cannot_trace_refuses(box):
    assert box.result(["true"], "--trace", status=125)["error"]["code"] == "unsupported"


@traces
@pytest.mark.parametrize(
    ("access", "name", "script"),
    [
        ("read", "canary", "cat {0}/canary"),
        ("read", "canary", "ln -s {0} link && cat ./link/canary"),
        ("write", "canary", "echo more >> {0}/canary"),
        ("write", "new", "mkdir {0}/new"),
        ("write", "canary", "unlink {0}/canary"),
        ("exec", "true", "env {0}/true"),
        ("exec", "true", "echo '#!{0}/true' > script && chmod +x script && ./script"),
    ],
)
def test_a_descendants_denial_gives_the_line_that_allows_it(box, canary, access, name, script):
    folder = canary.parent
    shutil.copy("/bin/true", folder)
    command = ["sh", "-c", 'sh -c "$0" || exit 9', script.format(folder)]
    result = box.result(command, "--trace", status=9)
    assert result["denials_observed"] == ["syscall", "file"]
    line = files(result, folder)[access, str(folder / name)]["allow_with"]
    assert files(box.result(command, "--trace", "--with", line), folder) == {}


@traces
def test_paths_from_a_folder_are_made_whole_and_counted(box, canary):
    script = (
        "import os, sys\n"
        "folder = os.open(sys.argv[1], os.O_RDONLY)\n"
        "for options in {'dir_fd': folder}, {}:\n"
        "    try: os.open('canary', os.O_WRONLY, **options)\n"
        "    except OSError: os.fchdir(folder)\n"
    )
    command = ["python3", "-c", script, canary.parent]
    result = box.result(command, "--trace", *grant("read", canary.parent))
    counts = {key: denial["count"] for key, denial in files(result, box.folder).items()}
    assert counts == {("write", str(canary)): 2}


@traces
def test_what_is_missing_or_the_tasks_own_is_no_denial(box, canary):
    script = (
        f"cat {canary.parent}/missing /no/such/file; mkdir {canary.parent}/no/folder;"
        'mkdir -p a/b "$TMPDIR/c" && echo x > a/b/d && mv a/b/d e && cat e /proc/self/stat'
    )
    result = box.result(["sh", "-c", script], "--trace")
    assert files(result, box.folder) == files(result, "/no") == files(result, "/workspace") == {}
    assert files(result, "/tmp") == files(result, "/dev") == files(result, "/usr") == {}


@traces
def test_a_deny_is_lifted_by_its_line_but_the_state_has_none(box, canary, secret):
    box.output(["true"])
    kept = next(path for path in box.sealcell.state.iterdir() if path.is_file())
    options = [*grant("read", canary.parent), *grant("deny", canary), *grant("read", box.home)]
    result = box.result(["cat", canary, kept], "--trace", *options, status=1)
    denials = files(result, box.folder)
    assert "allow_with" not in denials["read", str(kept)] and secret not in result["stdout"]
    line = denials["read", str(canary)]["allow_with"]
    assert box.output(["cat", canary], *options, "--with", line) == secret


@traces
@with_mounts
def test_noexec_is_lifted_by_its_line(box):
    command = ["sh", "-c", "cp /bin/true mine && ./mine"]
    options = ["--with", "filesystem { noexec workspace }"]
    result = box.result(command, "--trace", *options, status=126)
    line = files(result, "/workspace")["exec", "/workspace/mine"]["allow_with"]
    box.output(command, *options, "--with", line)


@traces
def test_tracing_lets_no_denied_syscall_through(box):
    command = ["sh", "-c", "mkdir made; ls"]
    result = box.result(command, "--trace", "--with", "syscalls { deny mkdir, mkdirat }")
    assert result["stdout"] == ""
    assert [denial["count"] for denial in result["denials"] if denial["kind"] == "syscall"] == [1]


@traces
def test_the_list_is_capped_and_names_stay_text(box, canary):
    names = [canary.parent / f"{index}\x1b[31m" for index in range(300)]
    for name in names:
        name.touch()
    stderr = box.run(["sh", "-c", 'cat "$@" 2>/dev/null', "sh", *names], "--trace").stderr
    assert "\x1b" not in stderr and "past the cap of 256 files" in stderr
    assert stderr.count("; to allow it, add: filesystem {") == 256


@traces
def test_bad_pointers_and_endless_paths_only_fail(box):
    script = (
        "import ctypes, json, os\n"
        "libc = ctypes.CDLL(None)\n"
        "os.symlink('loop', 'loop')\n"
        "paths = None, ctypes.c_void_p(-1), b'a/' * 9000, b'../' * 1300 + b'none', b'loop'\n"
        "print(json.dumps([libc.open(path, 0) for path in paths]))\n"
    )
    result = box.result(["python3", "-c", script], "--trace")
    assert json.loads(result["stdout"]) == [-1] * 5 and "file" in result["denials_observed"]
