"""E2B's process service, called without an SDK."""

import hashlib
import itertools
import re
import subprocess
from pathlib import Path

import pytest
from support.archives import member, oci, tar
from support.backends import where
from support.connect_rpc import Stream, encoded, envelope
from support.e2b_processes import SERVICE, connect, listed, start, start_request
from support.host import wait_until

HAS_WRITABLE_IMAGE = where(lambda backend: backend.name != "microvm")


def code_of(reply):
    return reply.status, reply.json["code"]


def execs_of(box):
    return box.rig.native().ok("GET", f"/v1/cells/{box.id}/execs")["execs"]


def test_a_process_gives_its_pid_its_output_and_its_end(e2b, backend):
    box = e2b.create()
    done = start(box, r"echo $$ $A; printf '\377\0' >&2", {"envs": {"A": "b c"}}).wait()
    assert done.output() == f"{done.pid} b c\n".encode()
    assert done.output("stderr") == b"\xff\0"
    assert done.end == {"exitCode": 0, "exited": True, "status": "exit status 0"}
    assert start(box, "exit 3").wait().end == {
        "exitCode": 3,
        "exited": True,
        "status": "exit status 3",
        "error": "exit status 3",
    }


def test_a_process_starts_in_any_folder_that_it_can_enter(e2b, backend):
    box = e2b.create()
    start(box, "mkdir -p a/b").wait()
    for cwd, real in [
        (None, "/home/user"),
        ("~", "/home/user"),
        ("~/a", "/home/user/a"),
        ("a/b/..", "/home/user/a"),
        ("/home/user/a/b", "/home/user/a/b"),
        ("/tmp", "/tmp"),
    ]:
        assert start(box, "pwd", {"cwd": cwd}).wait().output().decode() == real + "\n"


@pytest.mark.parametrize(
    "config, words",
    [
        ({"cwd": "/nowhere"}, "cannot enter '/nowhere': No such file"),
        ({"cmd": "no-such-program"}, "no-such-program"),
    ],
)
def test_a_process_that_cannot_start_has_no_events(e2b, config, words):
    stream = Stream(e2b.create(), f"{SERVICE}/Start", start_request("true", config))
    assert list(stream) == []
    assert stream.error()["code"] == "invalid_argument" and words in stream.error()["message"]


def test_a_user_that_the_sandbox_cannot_be_is_refused(e2b):
    box = e2b.create()
    for name in b"user:", b"root:":
        known = {"Authorization": f"Basic {encoded(name)}"}
        assert start(box, "id -u", headers=known).wait().output() == b"1000\n"
    for text in encoded(b"postgres:"), "!":
        other = {"Authorization": f"Basic {text}"}
        error = Stream(box, f"{SERVICE}/Start", start_request("true"), other).error()
        assert error["code"] == "unauthenticated" and "invalid username" in error["message"]
    assert len(execs_of(box)) == 2


def test_a_reader_that_is_behind_gets_both_streams_in_order(e2b):
    box = e2b.create()
    script = "head -c 12M /dev/zero; for i in 1 2 3; do read x; echo e >&2; read x; echo o; done"
    behind = start(box, script)
    for step in range(7):
        wanted = (12 << 20) + 2 * step
        wait_until(
            lambda n=wanted: [e["stdout_bytes"] + e["stderr_bytes"] for e in execs_of(box)] == [n],
            "the next piece of output",
        )
        if step < 6:
            behind.send(b"\n")
    order = [name for name, _ in itertools.groupby(name for name, _ in behind.wait().pieces)]
    assert order == ["stdout"] + ["stderr", "stdout"] * 3


def test_a_reader_that_stalls_holds_the_process_up_and_loses_nothing(e2b):
    e2b.serve(client_timeout="200ms")
    box, size = e2b.create(), 40 << 20
    flood = start(box, f"yes 0123456 | head -c {size}")
    wait_until(lambda: execs_of(box)[0]["stdout_bytes"] > 16 << 20, "a full backlog")
    assert start(box, "sleep 0.6; echo others go on").wait().output() == b"others go on\n"
    assert execs_of(box)[0]["state"] == "running"
    wanted = hashlib.sha256(b"0123456\n" * (size // 8)).digest()
    assert hashlib.sha256(flood.wait().output()).digest() == wanted
    assert "error" not in flood.end


def test_output_that_the_policy_cuts_is_reported(e2b):
    policy = e2b.policy("short", "limits { output 1KiB }")
    e2b.serve({"a": {"policies": {"default": policy}}})
    done = start(e2b.create(), "head -c 5000 /dev/zero").wait()
    assert len(done.output()) == 1024 and done.end["exitCode"] == 0
    assert "the output was cut" in done.end["error"]


def test_a_process_outlives_its_connection_and_is_found_again(e2b, backend):
    box = e2b.create()
    script = "echo early; read x; echo $x; exit 4"
    first = start(box, script, {"envs": {"K": "v"}, "cwd": "/tmp"}, tag="a=b").until(b"early\n")
    first.stream.close()
    config = {"cmd": "sh", "args": ["-c", script], "envs": {"K": "v"}, "cwd": "/tmp"}
    assert listed(box) == [{"pid": first.pid, "tag": "a=b", "config": config}]
    readers = [connect(box, pid=first.pid), connect(box, tag="a=b")]
    first.send(b"late\n")
    for reader in readers:
        assert reader.wait().output() == b"late\n"
        assert (reader.pid, reader.end["exitCode"]) == (first.pid, 4)
    assert listed(box) == []
    assert connect(box, pid=first.pid).wait().end["exitCode"] == 4


def test_a_tag_names_the_running_process_before_a_newer_one_that_ended(e2b):
    box = e2b.create()
    running = start(box, "cat", tag="t")
    start(box, "true", tag="t").wait()
    assert connect(box, tag="t").pid == running.pid


def test_a_long_list_has_each_whole_command(e2b):
    box, script = e2b.create(), "cat # " + "x" * 100_000
    pids = [start(box, script).pid for _ in range(3)]
    assert [(each["pid"], each["config"]["args"][1]) for each in listed(box)] == [
        (pid, script) for pid in pids
    ]


def test_a_pid_means_nothing_in_another_sandbox(e2b):
    process, other = start(e2b.create(), "cat"), e2b.create()
    message = {"process": {"pid": process.pid}}
    assert Stream(other, f"{SERVICE}/Connect", message).error()["code"] == "not_found"
    assert code_of(other.rpc(f"{SERVICE}/SendSignal", message | {"signal": 9}))[0] == 404
    other.headers["E2b-Sandbox-Id"] = process.box.id
    assert code_of(other.rpc(f"{SERVICE}/SendSignal", message | {"signal": 9}))[0] == 401
    assert len(listed(process.box)) == 1


@pytest.mark.parametrize("signal, words", [("SIGNAL_SIGKILL", "killed"), (15, "terminated")])
def test_a_signal_ends_a_process_and_then_it_is_not_found(e2b, backend, signal, words):
    process = start(e2b.create(), "sleep 60")
    assert process.call("SendSignal", signal=signal).status == 200
    end = process.wait().end
    assert (end["exitCode"], end["exited"], end["status"]) == (-1, False, f"signal: {words}")
    assert code_of(process.call("SendSignal", signal=signal)) == (404, "not_found")
    assert code_of(process.call("SendInput", input={"stdin": ""})) == (404, "not_found")


def test_stdin_takes_any_bytes_until_it_is_closed(e2b, backend):
    box, data = e2b.create(), bytes(range(256)) * 4000
    process = start(box, "sha256sum; sleep 60")
    process.send(data)
    assert process.call("SendInput", input={"stdin": "-_8"}).status == 200
    assert [process.call("CloseStdin").status for _ in range(2)] == [200, 200]
    process.until(hashlib.sha256(data + b"\xfb\xff").hexdigest().encode())
    without = start(box, "cat; echo no input; sleep 60", stdin=False).until(b"no input")
    for each in process, without:
        assert code_of(each.call("SendInput", input={"stdin": "eA=="}))[1] == "failed_precondition"


def test_streamed_input_arrives_in_order_while_the_request_is_open(e2b):
    box = e2b.create()
    process = start(box, "cat")
    pieces = [b"%d\n" % i for i in range(20)] + [b"x" * 300_000]

    def body():
        yield envelope({"start": {"process": {"pid": process.pid}}})
        for byte in envelope({"data": {"input": {"stdin": encoded(b"first\n")}}}):
            yield bytes([byte])
        process.until(b"first\n")
        yield envelope({"keepalive": {}})
        yield b"".join(envelope({"data": {"input": {"stdin": encoded(p)}}}) for p in pieces)

    stream = Stream(box, f"{SERVICE}/StreamInput", body())
    assert (list(stream), stream.outcome) == ([{}], {})
    process.call("CloseStdin")
    assert process.wait().output() == b"first\n" + b"".join(pieces)


def test_a_terminal_is_resized_and_interrupted(e2b, backend):
    script = "stty size; read x; stty size; sleep 60"
    process = start(e2b.create(), script, pty={"size": {"rows": 30, "cols": 100}})
    process.until(b"30 100\r\n", "pty")
    assert process.call("Update", pty={"size": {"rows": 50, "cols": 132}}).status == 200
    process.send(b"\r", "pty")
    process.until(b"50 132\r\n", "pty").send(b"\x03", "pty")
    assert process.wait().end["status"] == "signal: interrupt"
    assert {name for name, _ in process.pieces} == {"pty"}


def test_the_deadline_of_a_start_ends_the_process_and_that_of_a_connect_does_not(e2b):
    box = e2b.create()
    lasting = start(box, "cat", headers={"Connect-Timeout-Ms": "9999999999"})
    short = {"Connect-Timeout-Ms": "200"}
    again = Stream(box, f"{SERVICE}/Connect", {"process": {"pid": lasting.pid}}, short)
    assert again.error()["code"] == "deadline_exceeded"
    request = start_request("trap 'exit 0' TERM; sleep 60", tag="late")
    late = Stream(box, f"{SERVICE}/Start", request, short)
    assert late.error()["code"] == "deadline_exceeded"
    wait_until(lambda: execs_of(box)[1]["state"] == "ended", "the command's end")
    assert [each.get("reason") for each in execs_of(box)] == [None, "wall_time"]
    assert "its timeout passed" in connect(box, tag="late").wait().end["error"]


def test_a_silent_stream_gets_keepalives(e2b):
    process = start(e2b.create(), "cat", headers={"Keepalive-Ping-Interval": "1"})
    assert process.step() == {"keepalive": {}}


@pytest.mark.parametrize("how", ["kill", "timeout"])
def test_a_stream_says_that_its_sandbox_has_ended(e2b, how):
    box = e2b.create(timeout=2 if how == "timeout" else 60)
    process = start(box, "cat")
    if how == "kill":
        assert box.control("DELETE").status == 204
    assert list(process.stream) == []
    error = process.stream.error()
    assert error["code"] == "unavailable" and "killed or reached its end" in error["message"]


def test_the_log_has_a_process_and_none_of_its_secrets(e2b):
    box = e2b.create()
    process = start(box, "read x", {"envs": {"K": "hidden-value"}, "cwd": "/tmp"}, tag="t")
    process.send(b"hidden-input\n")
    process.wait()
    box.control("DELETE")
    receipt = e2b.native().ask("GET", f"/v1/tasks/{box.id}/receipt").body
    assert all(word in receipt for word in [b"read x", b"e2b.tag", b"exec_input", b"exec_end"])
    assert b"hidden-" not in receipt and box.token.encode() not in receipt


def path_in_login_shell(box, **config):
    login = {"cmd": "/bin/bash", "args": ["-l", "-c", "echo $PATH"], **config}
    process = start(box, "", login).wait()
    assert process.output("stderr") == b""
    return process.output().decode().rstrip("\n")


def test_a_login_shell_keeps_its_path_and_the_users_profile_adds_to_it(e2b, backend):
    box = e2b.create(envVars={"PATH": "/sandbox:/usr/bin"})
    assert path_in_login_shell(box) == "/sandbox:/usr/bin"
    box.run("sh", "-c", "echo 'PATH=/profile:$PATH' >.profile")
    assert path_in_login_shell(box, envs={"PATH": "/a b:/bin"}) == "/profile:/a b:/bin"


@pytest.mark.parametrize(
    "lines", ["", pytest.param("user root; writable image", marks=HAS_WRITABLE_IMAGE)]
)
def test_a_login_shell_keeps_its_images_path(e2b, backend, lines):
    needed = subprocess.run(["ldd", "/bin/bash"], capture_output=True, text=True, check=True)
    programs = ["/bin/bash", *re.findall(r"(/\S+) \(", needed.stdout)]
    layer = tar(
        *(member(path[1:], Path(path).read_bytes(), mode=0o755) for path in programs),
        member("etc/profile", b"PATH=/bin; for i in /etc/profile.d/*.sh; do . $i; done\n"),
        member("etc/profile.d/tool.sh", b"PATH=$PATH:/tool\n"),
    )
    archive = e2b.box.folder / "image.tar"
    archive.write_bytes(oci(layer, env=["PATH=/go/bin:/bin"]))
    assert e2b.sealcell("image", "import", "go", archive).returncode == 0
    e2b.serve({"a": {"policies": {"default": e2b.policy("go", f'image "go"\n{lines}')}}})
    assert path_in_login_shell(e2b.create()) == "/go/bin:/bin:/tool"
