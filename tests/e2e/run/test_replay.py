"""Recordings, and the verdicts of replays. tests/conformance has the network's part."""

import json
import os
import pty
import subprocess
import tarfile

import pytest
from conftest import SLOWDOWN, Sealcell
from support import host
from support.box import grant

RANDOM = "cat /proc/sys/kernel/random/uuid"
RECORD = ("run", "--record", "--task-id", "first")


@pytest.fixture(autouse=True)
def own_folders(sealcell, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    sealcell.env["TMPDIR"] = str(tmp_path / "tmp")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    (folder / "sub").mkdir(parents=True)
    (folder / "sub" / "file").write_text("the folder's\n")
    (folder / "link").symlink_to("sub/file")
    os.utime(folder / "sub" / "file", (1e9, 1e9))
    return folder


def record(sealcell, script, *options, status=0, **popen):
    completed = sealcell(*RECORD, *options, "--", "sh", "-c", script, **popen)
    assert completed.returncode == status, completed.stderr
    return completed


def replay(sealcell, *options, status=0, **popen):
    completed = sealcell("replay", "first", "--json", *options, **popen)
    assert completed.returncode == status, completed.stdout + completed.stderr
    return json.loads(completed.stdout)


def rack(sealcell):
    return sorted(os.listdir(sealcell.state / "recordings" / "default"))


def start_waiting(sealcell, *arguments):
    """Returns once the task has printed a line, and waits for more input."""
    line = [sealcell.program, *map(str, arguments), "--", "sh", "-c", "echo up; cat"]
    pipes = {name: subprocess.PIPE for name in ("stdin", "stdout", "stderr")}
    process = subprocess.Popen(line, env=sealcell.env, text=True, **pipes)
    assert process.stdout.readline() == "up\n"
    return process


def test_the_digest_in_the_log_confirms_no_guess_of_what_was_recorded(sealcell, tmp_path):
    guesser = Sealcell(tmp_path / "guesser")
    digests = set()
    for each in (sealcell, guesser):
        record(each, "read password", input="1234\n")
        digests |= {one["recording"]["sha256"] for one in each.records() if "recording" in one}
    assert len(digests) == 2


def test_the_log_links_the_two_tasks_and_holds_only_a_digest(sealcell):
    first = record(sealcell, "cat", input="private words")
    assert first.stdout == "private words" and "sealcell replay first" in first.stderr
    again = replay(sealcell)
    [listed] = json.loads(sealcell("recording", "ls", "--json").stdout)["recordings"]
    records = {(each["task"], each["state"]): each for each in sealcell.records()}
    created = records[again["task_id"], "created"]
    assert records["first", "destroying"]["recording"]["sha256"] == listed["sha256"]
    assert created["replay"] == {"task": "first", "sha256": listed["sha256"]}
    assert created["policy"] == records["first", "created"]["policy"]
    assert "private words" not in sealcell("audit", "export").stdout
    assert sealcell("audit", "verify").returncode == 0


def test_each_difference_is_named(sealcell, tmp_path):
    script = f"""echo same; printf '\\033'; {RANDOM}; {RANDOM} >&2; {RANDOM} > changed; touch same
        touch $(cat {tmp_path}/host/name); exit $(wc -c < {tmp_path}/host/name)"""
    (tmp_path / "host").mkdir()
    (tmp_path / "host" / "name").write_text("old")
    grant = ("--with", f'filesystem {{ read "{tmp_path}/host" }}')
    first = record(sealcell, script, "--artifact", "*", *grant, status=3)
    (tmp_path / "host" / "name").write_text("newer")
    status, stdout, stderr, *artifacts = replay(sealcell, status=1)["replay"]["differences"]
    assert status["message"] == "was exited with code 3, is exited with code 5"
    assert (stdout["line"], stdout["recorded"]) == (2, first.stdout.removeprefix("same\n"))
    assert (stderr["what"], stderr["line"]) == ("stderr", 1)
    messages = ["'changed' has other content", "'old' is missing", "'newer' is new"]
    assert [each["message"] for each in artifacts] == messages
    shown = sealcell("replay", "first")
    assert shown.returncode == 1 and "\x1b" not in shown.stdout
    assert "differs from first" in shown.stdout and "artifact: 'old' is missing" in shown.stdout
    assert [path.name for path in tmp_path.glob("artifacts-*")] == ["artifacts-first"]


def test_the_policy_and_the_passed_variables_come_from_the_recording(sealcell, tmp_path):
    policy = tmp_path / "my.policy"
    policy.write_text(
        """extends "medium"
        env { pass "GIVEN", "ABSENT"; set "FIXED" "fixed" }
        commands { allow "sh" }
        syscalls { deny mkdir, mkdirat errno EROFS }
        syscalls { deny kill if (arg1 == 10 or arg1 == 12 or arg1 & 0xf0 == 32) and arg0 != 1 }
        limits { output 200B }"""
    )
    script = 'echo "$GIVEN ${ABSENT-unset} $FIXED"; mkdir a 2>&1; kill -USR1 $$ 2>&1; seq 999'
    first = record(sealcell, script, "--policy", policy, env={"GIVEN": "then"})
    assert first.stdout.startswith("then unset fixed\n") and len(first.stdout.encode()) == 200
    assert "Read-only" in first.stdout and "not permitted" in first.stdout
    policy.unlink()
    assert replay(sealcell, env={"GIVEN": "now", "ABSENT": "now"})["stdout"] == first.stdout


@pytest.mark.parametrize("kind", ["folder", "archive", "none"])
def test_a_requests_files_lie_over_the_input_again(sealcell, project, tmp_path, kind):
    with tarfile.open(tmp_path / "project.tar", "w") as archive:
        archive.add(project, ".")
    script = "cat file - ../link /input/sub/file; ../tool"
    files = [
        {"path": "sub/file", "content": "the request's\n"},
        {"path": "tool", "content": "#!/bin/sh\necho tool", "executable": True},
    ]
    request = {"command": ["sh", "-c", script], "cwd": "sub", "stdin": "in\n", "input_files": files}
    source = {"folder": ["--input", project], "archive": ["--input", "project.tar"], "none": []}
    first = sealcell(*RECORD, *source[kind], "--request", "-", input=json.dumps(request))
    output = json.loads(first.stdout)["stdout"]
    assert output.startswith("the request's\nin\n") and output.endswith("tool\n")
    assert ("the folder's" in output) == (kind == "folder")
    (project / "sub" / "file").write_text("changed")
    (tmp_path / "project.tar").unlink()
    assert replay(sealcell)["stdout"] == output
    assert os.listdir(tmp_path / "tmp") == [] and rack(sealcell) == ["first"]


def test_modes_times_and_large_streams_are_kept(sealcell, project):
    script = "stat -c '%a %Y' sub/file; readlink link; cat"
    typed = os.urandom(3 << 20) + bytes(1 << 20)
    first = record(sealcell, script, "--input", project, input=typed, text=False)
    assert first.stdout == b"644 1000000000\nsub/file\n" + typed
    assert sealcell("replay", "first").returncode == 0


def test_a_stdin_that_never_ended_stays_open(sealcell):
    reader, writer = os.pipe()
    os.write(writer, b"some\n")
    first = record(sealcell, "timeout 0.3 cat; echo $?", stdin=reader)
    os.close(reader)
    os.close(writer)
    assert replay(sealcell)["stdout"] == first.stdout == "some\n124\n"


def test_a_recorded_task_gets_separate_pipes_and_no_terminal(sealcell):
    master, slave = pty.openpty()
    script = "test -t 0 || test -t 1 || echo piped; echo other >&2"
    line = [sealcell.program, *RECORD, "--", "sh", "-c", script]
    streams = {name: slave for name in ("stdin", "stdout", "stderr")}
    subprocess.run(line, env=sealcell.env, check=True, timeout=60 * SLOWDOWN, **streams)
    os.close(slave)
    os.close(master)
    again = replay(sealcell)
    assert (again["stdout"], again["stderr"]) == ("piped\n", "other\n")


def test_a_narrowed_limit_strikes_again(sealcell):
    record(sealcell, "sleep 30", "--wall", "200ms", status=124)
    assert replay(sealcell)["reason"] == "wall_time"


def test_a_write_grant_is_used_only_when_allowed(sealcell, project):
    grant = ("--with", f'filesystem {{ write "{project}" }}')
    record(sealcell, f"echo x >> {project}/count", *grant)
    assert replay(sealcell, status=2)["error"]["code"] == "replay_writes"
    assert (project / "count").read_text() == "x\n"
    replay(sealcell, "--allow-writes")
    assert (project / "count").read_text() == "x\nx\n"


def test_another_backend_must_fit_the_recorded_policy(sealcell):
    record(sealcell, "echo hello", "--policy", "low")
    assert replay(sealcell, "--backend", "namespace")["backend"] == "namespace"
    sealcell("run", "--record", "--task-id", "second", "--", "true")
    refused = sealcell("replay", "second", "--backend", "process")
    assert refused.returncode == 2 and "weaker than" in refused.stderr


@pytest.mark.parametrize("source", ["--input", "--workspace"])
@pytest.mark.parametrize("text", [b"the folder's", b"typed", b"TYPED", b"tr a-z", b'"syscalls"'])
def test_an_edited_recording_is_noticed(sealcell, project, source, text):
    seed = ("--workspace", "w", "--input", project)
    if source == "--workspace":
        sealcell("run", *seed, "--", "true")
    record(sealcell, "tr a-z A-Z", source, seed[seed.index(source) + 1], input="typed")
    data = sealcell.state / "recordings/default/first/1/data"
    assert text in data.read_bytes()
    data.write_bytes(data.read_bytes().replace(text, b"x" + text[1:]))
    assert replay(sealcell, status=2)["error"]["code"] == "recording_damaged"


def test_another_tasks_recording_cannot_stand_in(sealcell):
    record(sealcell, "true")
    sealcell("run", "--record", "--task-id", "second", "--", "false")
    folder = sealcell.state / "recordings/default"
    (folder / "first").rename(folder / "unlogged")
    (folder / "second").rename(folder / "first")
    assert replay(sealcell, status=2)["error"]["code"] == "recording_damaged"
    assert "the log has no digest" in sealcell("replay", "unlogged").stderr


@pytest.mark.parametrize("part", ["input", "stdin", "stdout", "together"])
def test_a_recording_past_its_limit_is_not_kept(sealcell, project, part):
    size = {"together": 60_000}.get(part, 200_000)
    given = {key: os.urandom(size * (part in (key, "together"))) for key in ("input", "stdin")}
    (project / "big").write_bytes(given["input"])
    script = f"cat > /dev/null; head -c {size if part == 'stdout' else 1} /dev/zero"
    options = ("--record-limit", "100KiB", "--input", project)
    first = record(sealcell, script, *options, input=given["stdin"], text=False, status=125)
    assert b"the recording was not kept" in first.stderr and b"--record-limit" in first.stderr
    assert len(first.stdout) == {"input": 0, "stdout": size}.get(part, 1)
    assert rack(sealcell) == []


def test_a_cancelled_task_says_that_it_has_no_recording(sealcell):
    with start_waiting(sealcell, *RECORD) as process:
        process.terminate()
        assert "not kept: the task was cancelled" in process.stderr.read()
    assert replay(sealcell, status=2)["error"]["code"] == "no_recording"


def test_only_a_dead_recorders_files_are_swept(sealcell):
    with start_waiting(sealcell, *RECORD) as process:
        assert sealcell("recording", "ls", "--json").stdout == '{"recordings":[]}\n'
        assert len(rack(sealcell)) == 1
        process.kill()
    assert sealcell("recover").returncode == 0
    sealcell("recording", "ls")
    assert rack(sealcell) == []


@pytest.mark.parametrize("recovers", [False, True])
def test_a_recording_replays_though_its_supervisor_died_before_logging_it(sealcell, recovers):
    store = sealcell.state / "recordings" / "default"
    # The store's folder is synced just after the recording has been renamed into it.
    killer = ["strace", "-o", "/dev/null", "-P", store, "-e", "inject=fsync:signal=KILL"]
    line = [*killer, sealcell.program, *RECORD, "--", "echo", "kept"]
    assert subprocess.run(line, env=sealcell.env, stdin=subprocess.DEVNULL).returncode == -9
    assert rack(sealcell) == ["first"]
    if recovers:
        assert sealcell("recover").returncode == 0
    assert replay(sealcell)["replay"]["matches"]
    [end] = [each for each in sealcell.records() if each.get("recording")]
    [listed] = json.loads(sealcell("recording", "ls", "--json").stdout)["recordings"]
    assert end["recovered"]
    assert end["recording"] == {"sha256": listed["sha256"], "bytes": listed["bytes"]}


def test_recovery_does_not_vouch_for_an_older_recording_of_the_same_name(sealcell, tmp_path):
    record(sealcell, "true")
    other = Sealcell(tmp_path / "other")
    line = [other.program, "run", "--task-id", "first", "--", "sh", "-c", "echo; exec sleep 600"]
    with subprocess.Popen(line, env=other.env, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()
    (sealcell.state / "recordings").rename(other.state / "recordings")
    assert other("recover").returncode == 0
    assert replay(other, status=2)["error"]["code"] == "recording_damaged"


def test_a_recording_stays_until_it_is_removed(sealcell):
    record(sealcell, "true", "--workspace", "w")
    assert sealcell("workspace", "rm", "w").returncode == 0
    assert sealcell("workspace", "gc").returncode == 0
    for mistake in ("missing", "..", "../default/first"):
        assert sealcell("recording", "rm", "first", mistake).returncode == 2
    assert "\nfirst " in sealcell("recording", "ls").stdout
    assert replay(sealcell)["replay"]["matches"]
    assert sealcell("recording", "rm", "first", "--json").stdout == '{"removed":["first"]}\n'
    assert rack(sealcell) == []
    assert replay(sealcell, status=2)["error"]["code"] == "no_recording"


@pytest.mark.parametrize("flags", [["--record-limit=1GiB"], ["--record", "--record-limit=lots"]])
def test_a_bad_limit_is_refused(sealcell, flags):
    completed = sealcell("run", *flags, "--", "true")
    assert completed.returncode == 125 and "--record-limit" in completed.stderr


def test_a_sweep_in_a_copy_of_the_state_folder_spares_a_live_replays_input(
    sealcell, project, tmp_path
):
    gates = tmp_path / "gates"
    gates.mkdir(0o755)
    (gates / "open").touch()
    script = f"until [ -e {gates}/open ]; do sleep 0.02; done; cat /input/sub/file"
    record(sealcell, script, "--input", project, *grant("read", gates))
    (gates / "open").unlink()
    with subprocess.Popen([sealcell.program, "replay", "first"], env=sealcell.env) as replayer:
        try:
            host.wait_until(lambda: "running" in sealcell("ps").stdout, "the replay to run")
            subprocess.run(["cp", "-a", sealcell.state, "copy"], check=True)
            listed = sealcell("recording", "ls", env={"SEALCELL_STATE": str(tmp_path / "copy")})
        finally:
            (gates / "open").touch()
    assert (listed.returncode, replayer.returncode) == (0, 0)
    assert os.listdir(tmp_path / "tmp") == []
