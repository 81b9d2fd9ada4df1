"""`sealcell mcp` with raw lines, and cells on every backend."""

import base64
import hashlib
import json
import os
import signal
import subprocess

import pytest
from conftest import SLOWDOWN
from support import archives, host
from support.bad_disk import held_log
from support.mcp import PNG, Server, text_of
from support.staging import ACCEPT_LIMITS, Caller

BACKENDS = [
    "process",
    "namespace",
    pytest.param("gvisor", marks=pytest.mark.gvisor),
    pytest.param("microvm", marks=[pytest.mark.microvm, pytest.mark.only_on("native", "root")]),
]


@pytest.fixture
def serve(sealcell, tmp_path):
    servers = []

    def started(*options, caller=None, version="2025-11-25"):
        arguments = ["mcp", "--json", *map(str, options)]
        if caller:
            servers.append(Server(caller.line(arguments), caller.env, caller.folder))
        else:
            servers.append(Server([sealcell.program, *arguments], sealcell.env, tmp_path))
        if version:
            servers[-1].ask("initialize", protocolVersion=version)
            servers[-1].send("notifications/initialized")
        return servers[-1]

    yield started
    for server in servers:
        if not server.process.stdout.closed:
            server.finish()
    assert list(sealcell.state.glob("tasks/*")) == []


def wait_for_commands(sealcell, count):
    def have_begun():
        return sum(record["type"] == "exec" for record in sealcell.records()) == count

    host.wait_until(have_begun, f"{count} commands", 30)


def on_backend(backend, marker):
    lines = f'accept emulation; syscalls {{ deny sync }}; env {{ set "M" "{marker}" }}'
    return "--policy", "low", "--backend", backend, "--memory", "256MiB", "--with", lines


def work_in(server):
    server.call("write_file", path="d/a.sh", content="sleep 100 & echo $! >pid; sync; echo hi")
    assert server.run("sh d/a.sh").endswith("syscall sync\n--- stdout ---\nhi\n")
    late = "timeout 100 sleep 100 & echo $! >late; wait"
    assert "time limit" in server.run(late, timeout_seconds=2, failing=True)
    gone = "while kill -0 $(cat late); do sleep 0.01; done 2>/dev/null"
    links = "ln -s $PWD/d in && ln -s /proc/self out"
    assert server.run(f"{gone}; kill $(cat pid) && {links}", timeout_seconds=30) == "exit code 0"
    assert server.call("read_file", path="in/a.sh").startswith("sleep")
    assert "only a command" in server.call("list_files", path="out", failing=True)
    # On gVisor, only the plan's hides_streams keeps a command from the executor's own streams.
    opened = "for n in 0 1 2; do true >/proc/$PPID/fd/$n && echo opened $n; done; true"
    assert "opened" not in server.run(opened)
    server.call("write_file", path="large", content="x" * 999999 + "y")
    server.call("edit_file", path="large", old_string="y", new_string="z")
    assert server.run("wc -c <large; cat large >&2").count("1000000") == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_cell_works_on_each_backend_and_is_recovered_after_sigkill(serve, sealcell, backend):
    marker = os.urandom(12).hex()
    server = serve(*on_backend(backend, marker))
    work_in(server)
    server.start("last", "sleep 100")
    wait_for_commands(sealcell, 6)
    os.kill(server.supervisor(), signal.SIGKILL)
    assert "its supervisor died" in text_of(server.receive()["result"])
    *_, last, crashed, _, destroyed = (each for each in sealcell.records() if "task" in each)
    assert (last["command"][-1], crashed["state"]) == ("sleep 100", "crashed")
    assert destroyed["state"] == "destroyed" and [*host.processes(marker)] == [server.process.pid]
    assert server.call("read_file", path="d/a.sh").startswith("sleep")
    assert server.close()["reason"] == "exited" and sealcell("audit", "verify").returncode == 0


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_cell_needs_no_libc_and_the_end_of_stdin_keeps_its_artifacts(
    serve, sealcell, tmp_path, backend
):
    (tmp_path / "bare.tar").write_bytes(archives.tar(archives.member("etc/nothing")))
    assert sealcell("image", "import", "bare", tmp_path / "bare.tar").returncode == 0
    server = serve(*on_backend(backend, "-"), "--image", "bare", "--artifact", "f", "--output", "o")
    server.call("write_file", path="f", content="kept")
    assert "sh: command not found" in server.run("true", failing=True)
    result = server.close()
    assert (result["state"], result["exit_code"], result["backend"]) == ("destroyed", 0, backend)
    assert (tmp_path / "o/f").read_text() == "kept"


@pytest.mark.only_on("root")
@pytest.mark.parametrize("backend", ["process", "namespace"])
def test_an_ordinary_user_can_have_a_cell(serve, backend):
    with Caller(is_root=False) as caller:
        server = serve(*on_backend(backend, caller.marker), *ACCEPT_LIMITS, caller=caller)
        work_in(server)
        assert server.close()["state"] == "destroyed"
        caller.assert_nothing_left()


def test_versions_are_negotiated_and_tools_wait_for_that(serve):
    server = serve(version=None)
    assert server.ask("ping")["result"] == {}
    assert server.ask("prompts/list")["error"]["code"] == -32601
    assert server.ask("tools/call", name="list_files")["error"]["code"] == -32602
    assert server.ask("initialize")["error"]["code"] == -32602
    for asked, given in [
        ("2025-06-18", "2025-06-18"),
        ("2025-03-26", "2024-11-05"),
        ("2099-01-01", "2025-11-25"),
        ("1.0", "2025-11-25"),
    ]:
        assert server.ask("initialize", protocolVersion=asked)["result"]["protocolVersion"] == given


def stateless(version="2026-07-28", capabilities={}):
    fields = {"protocolVersion": version, "clientCapabilities": capabilities}
    return {f"io.modelcontextprotocol/{key}": value for key, value in fields.items()}


def test_a_request_that_names_its_revision_needs_no_handshake(serve):
    server = serve(version=None)
    found = server.ask("server/discover", _meta=stateless())["result"]
    listed = server.ask("tools/list", _meta=stateless())["result"]
    called = server.ask("tools/call", name="list_files", _meta=stateless())["result"]
    assert found["supportedVersions"][0] == "2026-07-28" and "no network" in found["instructions"]
    assert (listed["ttlMs"], found["cacheScope"]) == (0, "private") and not called["isError"]
    for result in found, listed, called:
        assert result["resultType"] == "complete"
        assert result["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "sealcell"
    error = server.ask("tools/list", _meta=stateless("2099-01-01"))["error"]
    assert error["code"] == -32022
    assert error["data"] == {"supported": found["supportedVersions"], "requested": "2099-01-01"}
    for meta in stateless(7), stateless(capabilities=None), {}:
        assert server.ask("tools/list", _meta=meta)["error"]["code"] == -32602


def test_a_server_holds_nothing_until_a_call_and_ends_cleanly_at_sigterm(serve, sealcell, tmp_path):
    options = ("--workspace", "w", "--artifact", "f", "--output", "o")
    probe, server, second = serve(*options), serve(*options), serve(*options)
    probe.process.terminate()
    assert probe.process.wait(30 * SLOWDOWN) == 0 and sealcell.records() == []
    server.run("echo work >f")
    assert "This call was not run" in second.call("list_files", failing=True)
    server.start("unfinished", "sleep 100")
    wait_for_commands(sealcell, 2)
    server.process.terminate()
    assert server.process.wait(60 * SLOWDOWN) == 0 and server.close()["reason"] == "exited"
    assert (tmp_path / "o/f").read_text() == "work\n"
    assert second.call("read_file", path="f") == "work\n"
    second.close()


def test_a_server_whose_last_cell_could_not_start_says_so_and_fails(serve):
    server = serve("--workspace", "w")
    holder = serve("--workspace", "w")
    holder.call("list_files")
    assert "This call was not run" in server.call("list_files", failing=True)
    assert server.finish()[0] == 125


def test_a_server_whose_last_cell_lost_its_supervisor_cleans_up_and_fails(serve, sealcell):
    server = serve()
    server.start("lost", "sleep 100")
    wait_for_commands(sealcell, 1)
    os.kill(server.supervisor(), signal.SIGKILL)
    assert server.receive()["result"]["isError"]
    status, _, errors = server.finish()
    assert status == 125 and "no artifacts were taken" in errors


def test_running_and_waiting_calls_report_progress_until_they_end(serve):
    server = serve()
    server.call("list_files")
    for token in "first", 2:
        call = {"name": "run", "arguments": {"command": "sleep 100"}}
        server.send("tools/call", token, _meta={"progressToken": token}, **call)
    told = {}
    while len(told) < 2:
        progress = server.receive()["params"]
        told[progress["progressToken"]] = progress["message"]
        assert progress["progress"] >= 2
    assert told == {"first": "running", 2: "waiting for an earlier call"}


def test_half_a_surrogate_pair_is_replaced_and_the_model_is_told(serve):
    server = serve()
    content = "\ud83d \ude00\ud83d\U0001f600 \\ud83d \ud83d"
    assert "half a surrogate pair" in server.call("write_file", path="f", content=content)
    assert server.call("read_file", path="f") == "\ufffd \ufffd\ufffd\U0001f600 \\ud83d \ufffd"
    assert "surrogate" not in server.call("write_file", path="f", content="\U0001f600")


def test_shell_lines_run_in_bash_unless_the_policy_is_against_it(serve):
    line = "echo {1..2}"
    server = serve()
    assert server.run(line).endswith("\n1 2\n")
    server.run("#" * 200000, failing=True)
    assert server.run(line).endswith("\n1 2\n")
    assert serve("--with", 'commands { allow "sh" }').run("echo $0").endswith("\nsh\n")
    assert "denies" in serve("--with", 'commands { deny "sh" }').run(line, failing=True)


def test_shell_lines_run_in_sh_where_there_is_no_bash(serve, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/sh").write_text('#!/bin/sh\nexec /bin/sh "$@"\n')
    (tmp_path / "in/sh").chmod(0o755)
    server = serve("--input", "in", "--with", 'env { set "PATH" "/workspace" }')
    assert server.run("echo 1").endswith("shell lines run in sh")
    assert server.run("echo 2") == "exit code 0\n--- stdout ---\n2\n"


def put(server, path, content):
    encoded = base64.b64encode(content).decode()
    server.call("write_file", path=path, content=encoded, encoding="base64")


def bytes_of(server, path):
    return base64.b64decode(server.call("read_file", path=path, encoding="base64"))


def test_an_edit_changes_one_match_and_no_other_byte(serve, sealcell):
    server = serve()
    for before, old, new, after in [
        (b"a\nb\n", "a\n", "", b"b\n"),
        (b"a", "a", "", b""),
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb", "1\n2\n3", b"\xef\xbb\xbf1\r\n2\r\n3\r\n"),
        (b"a\r\nb", "b", "1\n2", b"a\r\n1\r\n2"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb\r\n", "a\r\n", "1\n", b"1\nb\r\n"),
        (b"a\r\nb\nc\n", "b\nc", "1\n2", b"a\r\n1\n2\n"),
        (b"caf\xe9\0 = 1\xff", "= 1", "= $&\\1", b"caf\xe9\0 = $&\\1\xff"),
    ]:
        put(server, "f", before)
        server.call("edit_file", path="f", old_string=old, new_string=new)
        assert bytes_of(server, "f") == after
    written = [record for record in sealcell.records() if record["type"] == "write"]
    assert (len(written), written[-1]["sha256"]) == (16, hashlib.sha256(after).hexdigest())


def test_a_file_that_is_read_in_many_pieces_can_be_edited(serve):
    server = serve()
    server.run("seq 100001 >f")
    server.call("edit_file", path="f", old_string="100001", new_string="last")
    assert server.run("tail -n 2 f").endswith("100000\nlast\n")


def test_an_edit_that_is_refused_says_why_and_changes_nothing(serve, tmp_path):
    (tmp_path / "in/.git/hooks").mkdir(parents=True)
    (tmp_path / "in/.git/hooks/h").write_text("kept")
    server = serve("--input", "in", "--with", 'filesystem { readonly workspace ".git" }')
    put(server, "wide", "xyz".encode("utf-16"))
    put(server, "f", content := b"x\naaa\nx\n\xe9y")
    for path, old, new, cause in [
        ("f", "x", "z", "more than once, on lines 1, 3;"),
        ("f", "aa", "z", "on lines 2, 2;"),
        ("f", "\xe9", "z", "is not in the file; the file is not UTF-8"),
        ("f", "y", "\xe9", "mix two encodings"),
        ("f", "", "z", "not empty"),
        ("f", "y", "y", "the same"),
        ("f", "y", None, "new_string: must be"),
        ("wide", "y", "zz", "UTF-16"),
        ("none", "y", "z", "No such file"),
        (".git/hooks/h", "kept", "z", "Read-only"),
    ]:
        told = server.call("edit_file", failing=True, path=path, old_string=old, new_string=new)
        assert cause in told
    assert (bytes_of(server, "f"), bytes_of(server, ".git/hooks/h")) == (content, b"kept")


@pytest.mark.parametrize("change", ["old TEXT", "old text, and more", None])
def test_an_edit_does_not_undo_a_change_made_after_its_read(serve, sealcell, tmp_path, change):
    (project := tmp_path / "project").mkdir()
    (file := project / "f").write_text("old text")
    # Without linkat the write's temporary file has a name, which shows that the read is over.
    server = serve("--project", project, "--with", "syscalls { deny linkat }")
    server.run("true")
    with held_log(sealcell.state):
        edit = {"path": "f", "old_string": "old", "new_string": "new"}
        server.send("tools/call", "edit", name="edit_file", arguments=edit)
        host.wait_until(lambda: list(project.glob(".sealcell-upload-*")), "the write")
        file.write_text(change) if change else file.unlink()
    result = server.receive()["result"]
    assert result["isError"] and "changed after it was read" in result["content"][0]["text"]
    assert (file.read_text() if file.exists() else None) == change
    assert list(project.glob(".sealcell-upload-*")) == []


def test_a_whole_picture_comes_as_an_image(serve):
    server = serve()
    for kind, content in [
        ("png", PNG),
        ("jpeg", b"\xff\xd8\xff\xe0....\xff\xd9"),
        ("gif", b"GIF89a\x80....\0;"),
        ("webp", b"RIFF\x0c\0\0\0WEBPVP8L\xff\xff\xff\xff"),
    ]:
        put(server, "p", content)
        read = server.ask("tools/call", name="read_file", arguments={"path": "p"})["result"]
        data = base64.b64encode(content).decode()
        assert read["content"] == [{"type": "image", "data": data, "mimeType": f"image/{kind}"}]
        assert bytes_of(server, "p") == content
        put(server, "p", content[:-1])
        assert "that is base64" in server.call("read_file", path="p")
    put(server, "p", PNG + bytes(3 << 20))
    assert "smaller copy" in server.call("read_file", path="p", failing=True)


def test_each_malformed_line_gets_an_error_and_the_server_goes_on(serve):
    server = serve()
    ping = b'{"jsonrpc":"2.0","method":"ping",'
    for line, code, id in [
        (b"{", -32700, None),
        (b'"\xff"', -32700, None),
        (b"[" * 5000, -32700, None),
        (ping + b'"id":1,"id":2}', -32700, None),
        (b"[" + ping + b'"id":1}]', -32600, None),
        (ping + b'"id":null}', -32600, None),
        (ping + b'"id":7,"params":[]}', -32600, 7),
        (b'{"id":"x","method":"ping"}', -32600, "x"),
        (ping + b'"id":1,"params":{"a":[' + b"0," * 100000 + b"0]}}", -32600, 1),
        (ping + b'"params":{"id":1,"a":"}\\"\xff\\\\"},"id":"}"}', -32700, "}"),
        (ping + b'"params":{"a":"' + b"x" * (32 << 20) + b'"},"id":8}', -32600, 8),
    ]:
        server.write(line)
        reply = server.receive()
        assert (reply["error"]["code"], reply.get("id")) == (code, id)
        assert ("id" in reply) == (id is not None)
    server.write(b'\r\n{"jsonrpc":"2.0","id":1,"result":{}}')
    server.send("notifications/unknown")
    server.send("notifications/cancelled", requestId=999)
    server.send("tools/call", name="run", arguments={"command": "touch notified"})
    server.send("ping", 2**62 + 1)
    assert server.receive()["id"] == 2**62 + 1
    assert server.ask("tools/call", name="nope")["error"]["code"] == -32602
    assert server.call("list_files") == "[the folder is empty]"


def test_bad_arguments_are_results_that_a_model_can_act_on_and_change_no_policy(serve):
    server = serve("--wall", "1m", "--with", 'commands { deny "rm" }')
    for tool, arguments, cause in [
        ("run", {}, "command: must be"),
        ("run", {"command": [1]}, "must be a string"),
        ("run", {"comand": "ls"}, "did you mean 'command'"),
        ("run", {"command": "ls", "network_policy": {"mode": "policy"}}, "unknown field"),
        ("run", {"command": "ls", "timeout_seconds": "1"}, "must be a number"),
        ("run", {"command": "ls", "timeout_seconds": 61}, "more than the cell's 1m"),
        ("run", {"command": ["rm", "x"]}, "denies the command"),
        ("read_file", {"path": "/proc/self/environ"}, "only a command"),
        ("read_file", {"path": "../dev/zero"}, "pipe, socket or device"),
        ("run", {"command": "#" * 200000}, "put long text in a file or on stdin"),
        ("edit_file", {"replace_all": True}, "edit_file are: path, old_string, new_string"),
        ("read_file", {"path": "none", "encoding": "utf-8"}, "No such file"),
        ("read_file", {"path": "a", "offset": -1}, "not negative"),
        ("write_file", {"path": "a\0b", "content": ""}, "NUL"),
        ("write_file", {"path": "a", "content": "?", "encoding": "base64"}, "not base64"),
    ]:
        assert cause in server.call(tool, failing=True, **arguments)
    assert server.run("cat; pwd", stdin="in ").endswith("in /workspace\n")


def test_hints_and_denials_reach_the_model(serve):
    server = serve("--with", 'network { allow "example.org" port 443 }')
    refused = server.run("curl -sf http://other.invalid/", failing=True)
    assert "\nhint: the task was refused other.invalid:80" in refused
    assert 'the operator can allow it with: network { allow "other.invalid" port 80' in refused
    assert "hint: a command is a list of words" in server.run(["ls -l"], failing=True)


def test_what_the_model_gets_is_capped_and_files_come_in_pages(serve):
    server = serve()
    long = server.run("seq 1000000; seq 600 | xargs touch; echo problem >&2")
    assert len(long) < 17000 and "bytes left out" in long and "\n1\n2\n" in long
    assert long.endswith("\n1000000\n--- stderr ---\nproblem\n")
    assert server.call("list_files").endswith("[100 more; to search them, run ls or find]")
    binary = server.run("printf 'a\\377'; echo b >&2")
    assert "--- stdout (not UTF-8" in binary and binary.endswith("a\ufffd\n--- stderr ---\nb\n")
    server.call("write_file", path="t", content="€" * 30000)
    first, note = server.call("read_file", path="t").split("\n")
    assert note.endswith("use offset 65535.")
    assert first + server.call("read_file", path="t", offset=65535) == "€" * 30000
    encoded = base64.b64encode(bytes(range(256))).decode()
    server.call("write_file", path="b", content=encoded, encoding="base64")
    assert server.call("read_file", path="b").startswith(f"{encoded}\nThe file is not UTF-8")


def test_a_cancelled_call_is_killed_or_never_run_and_pings_pass_a_busy_cell(serve, sealcell):
    server = serve()
    server.call("list_files")
    server.start("slow", "sleep 100")
    for number in range(64):
        server.start(f"queued {number}", "touch ran")
    assert "too many" in text_of(server.receive()["result"])
    assert server.ask("ping")["result"] == {}
    for id in [*(f"queued {number}" for number in range(63)), "slow"]:
        server.send("notifications/cancelled", requestId=id)
    assert server.run("ls") == "exit code 0"
    server.start("unfinished", "sleep 100")
    wait_for_commands(sealcell, 3)
    assert server.close()["state"] == "destroyed"


def test_after_its_cell_has_ended_the_model_is_told_and_then_gets_a_new_one(serve):
    server = serve("--idle", "2s")
    server.call("list_files")
    assert server.cell_result()["reason"] == "wall_time"
    server.run("touch f")  # nothing was lost with the first cell, so nothing is said
    assert "idle" in server.cell_result()["hint"]
    server.ask("ping")
    told = server.run("touch g", failing=True)
    assert told.startswith("This call was not run") and "idle" in told and "its files" in told
    assert "The workspace was saved" in told and server.run("ls").endswith("\nf\n")
    broken = server.run("kill -KILL $PPID", failing=True)
    assert broken.startswith("This call did not finish") and "executor was killed" in broken
    assert server.run("ls").endswith("\nf\n")


@pytest.mark.parametrize("is_used", [False, True])
def test_a_call_that_comes_as_an_idle_cell_ends_is_not_said_to_have_run(serve, sealcell, is_used):
    server = serve("--idle", f"{int(700 * SLOWDOWN)}ms")
    server.run("touch f") if is_used else server.call("list_files")
    # So the server hears the call before it has heard the cell's result.
    os.kill(server.process.pid, signal.SIGSTOP)
    try:
        server.start("late", "ls")
        server.cell_result()
    finally:
        os.kill(server.process.pid, signal.SIGCONT)
    text = text_of(server.receive()["result"])
    assert text.startswith("This call was not run" if is_used else "exit code 0")


def test_by_default_a_cell_waits_an_hour_for_the_next_call(serve, sealcell):
    serve().call("list_files")
    assert sealcell.records()[0]["cell"] == {"idle_ms": 3600000}


def test_a_named_workspace_carries_files_into_the_next_cell(serve, tmp_path):
    (tmp_path / "seed").mkdir()
    (tmp_path / "seed/a").touch()
    server = serve("--workspace", "w", "--input", "seed", "--with", "syscalls { kill sync }")
    ended = server.run("touch b; sync", failing=True)
    assert "'kill' rule names: sync" in ended and "The workspace was saved" in ended
    assert server.run("ls").endswith("\na\nb\n")


def test_no_cell_follows_one_that_the_operator_cancelled(serve, sealcell):
    server = serve()
    server.call("list_files")
    assert sealcell("cancel", sealcell.records()[0]["task"]).returncode == 0
    assert server.process.wait(30 * SLOWDOWN) == 125
    assert "the cell was cancelled" in server.finish()[2]


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_the_cell_is_destroyed_when_the_server_is_killed(serve, number):
    server = serve()
    server.run("sleep 100 &")
    server.process.send_signal(number)
    result = json.loads(server.finish()[2])
    assert (result["reason"], result["state"]) == ("cancelled", "destroyed")


@pytest.mark.parametrize(
    "options, cause",
    [
        (("--with", "nonsense"), "nonsense"),
        (("--idle", "soon"), "--idle"),
        (("--memory", "1TiB"), "more than the policy's"),
        (("--with", "syscalls { deny pipe2 }"), "executor needs syscalls"),
        (("--backend", "gvisor"), "cannot find runsc"),
        (("--input", "/no/folder"), "/no/folder"),
        (("--workspace", "a/b"), "a workspace's name"),
        (("--artifact", "f", "--output", "/dev/null/out"), "/dev/null"),
    ],
)
def test_a_bad_setting_stops_the_server_at_once_with_nothing_on_stdout(sealcell, options, cause):
    done = sealcell("mcp", "--json", *options, env={"SEALCELL_RUNSC": "/no/runsc"})
    assert (done.returncode, done.stdout) == (125, "") and cause in done.stderr


@pytest.fixture(params=["root", "user"])
def caller(request):
    with Caller(is_root=request.param == "root") as made:
        yield made


def as_caller(caller, *arguments):
    done = subprocess.run(caller.line(arguments), env=caller.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def holds_no_workspace(caller):
    return not [*caller.state.glob("workspaces/*/*"), *caller.state.glob("private-workspaces/*")]


HOG = "python3 -Sc 'import time; held = b\"x\" * (300 << 20); time.sleep(60)'"


@pytest.mark.parametrize("backend", ["process", "namespace"])
def test_a_command_that_runs_out_of_memory_dies_alone(serve, caller, backend):
    server = serve(*on_backend(backend, caller.marker), *ACCEPT_LIMITS, caller=caller)
    server.run("echo work >f; sleep 600 & echo $! >pid")
    assert server.run("cat /proc/self/oom_score_adj").endswith("\n1000\n")
    assert server.run(HOG, failing=True).startswith("memory ran out")
    assert "one of its processes was killed" in server.run(f"{HOG}; true")
    assert server.run("kill -KILL $$", failing=True) == "killed by signal 9"
    assert server.run("kill -0 $(cat pid) && cat f").endswith("\nwork\n")
    assert server.close()["reason"] == "exited"


@pytest.mark.only_on("root")
@pytest.mark.parametrize("backend", BACKENDS[2:])
def test_running_out_of_memory_in_a_guest_loses_no_file(serve, backend):
    server = serve(*on_backend(backend, "memory"))
    server.run("echo work >f")
    told = server.run("tail /dev/zero", failing=True)
    assert "memory ran out" in told and ("sandbox has ended" in told) == (backend == "gvisor")
    assert server.run("cat f").endswith("\nwork\n")


@pytest.mark.parametrize("end", ["stdin", "SIGTERM", "SIGKILL"])
@pytest.mark.parametrize("has_cell", [False, True])
def test_the_models_files_last_as_long_as_the_server_and_no_longer(serve, caller, end, has_cell):
    server = serve(*ACCEPT_LIMITS, caller=caller)
    server.run("echo work >f; kill -KILL $PPID", failing=True)
    if has_cell:
        assert server.run("cat f").endswith("\nwork\n")
    as_caller(caller, "recover")
    assert json.loads(as_caller(caller, "workspace", "ls", "--json"))["workspaces"] == []
    assert not holds_no_workspace(caller)
    if end != "stdin":
        server.process.send_signal(signal.Signals[end])
        assert server.process.wait(60 * SLOWDOWN) == (0 if end == "SIGTERM" else -signal.SIGKILL)
    server.finish()
    if end == "SIGKILL" and not has_cell:
        as_caller(caller, "run", *ACCEPT_LIMITS, "true")
    host.wait_until(lambda: holds_no_workspace(caller), "the private workspace to go")
    assert "server_ended" in as_caller(caller, "audit", "log", "--events")
    caller.assert_nothing_left()


def test_a_named_workspace_outlasts_a_killed_server_and_starts_again_with_its_input(serve, caller):
    (seed := caller.folder / "seed").mkdir()
    (seed / "f").write_text("seed\n")
    options = (*ACCEPT_LIMITS, "--workspace", "w", "--input", seed)
    server = serve(*options, caller=caller)
    assert server.run("echo work >>f") == "exit code 0"
    supervisor = server.supervisor()
    server.process.send_signal(signal.SIGSTOP)
    os.kill(supervisor, signal.SIGKILL)
    server.process.kill()
    server.finish()
    server = serve(*options, caller=caller)
    told = server.run("cat f")
    assert "\nseed\nwork\n" in told and "was interrupted" in told and "not from --input" in told
    assert server.run("true") == "exit code 0"
    server.close()
