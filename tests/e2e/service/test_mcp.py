"""`sealcell mcp`, with the official SDK and with raw lines, and cells on every backend."""

import base64
import itertools
import json
import os
import select
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, SLOWDOWN
from support import archives, host
from support.staging import ACCEPT_LIMITS, Caller

EXAMPLES = ROOT / "examples" / "mcp"
BACKENDS = [
    "process",
    "namespace",
    pytest.param("gvisor", marks=pytest.mark.gvisor),
    pytest.param("microvm", marks=[pytest.mark.microvm, pytest.mark.only_on("native", "root")]),
]


class Server:
    def __init__(self, line, env, cwd):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(line, env=env, cwd=cwd, **pipes)
        self.ids = itertools.count(1)
        self.unread = {self.process.stdout: b"", self.process.stderr: b""}

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, method, id=None, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        self.write(json.dumps(message if id is None else {**message, "id": id}).encode())

    def line_of(self, pipe):
        while b"\n" not in self.unread[pipe]:
            assert select.select([pipe], [], [], 120 * SLOWDOWN)[0]
            assert (more := os.read(pipe.fileno(), 65536)), self.finish()
            self.unread[pipe] += more
        line, _, self.unread[pipe] = self.unread[pipe].partition(b"\n")
        return json.loads(line)

    def receive(self):
        return self.line_of(self.process.stdout)

    def cell_result(self):
        return self.line_of(self.process.stderr)

    def ask(self, method, **params):
        self.send(method, id := next(self.ids), **params)
        assert (reply := self.receive())["id"] == id
        return reply

    def call(self, name, failing=False, **arguments):
        result = self.ask("tools/call", name=name, arguments=arguments)["result"]
        assert result["isError"] == failing, result
        return "\n".join(block["text"] for block in result["content"])

    def run(self, command, **arguments):
        return self.call("run", command=command, **arguments)

    def start(self, id, command):
        self.send("tools/call", id, name="run", arguments={"command": command})

    def finish(self):
        output, errors = self.process.communicate(timeout=60 * SLOWDOWN)
        return self.process.returncode, output.decode(), errors.decode()

    def close(self):
        status, output, errors = self.finish()
        assert (status, output) == (0, ""), errors
        return json.loads(errors.splitlines()[-1])

    def supervisor(self):
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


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


def with_sdk(sealcell, server, *calls, **env):
    assert (BUILD / "mcp-sdk/installed").exists(), "run: make mcp-sdk"
    env = {"SEALCELL_STATE": str(sealcell.state), "PATH": f"{BUILD}:/usr/bin:/bin", **env}
    server = {**server, "env": env, "cwd": str(ROOT)}
    printed = subprocess.check_output(
        ["node", Path(__file__).with_name("mcp_client.cjs"), json.dumps(server), json.dumps(calls)],
        env={**os.environ, "NODE_PATH": str(BUILD / "mcp-sdk/node_modules")},
        timeout=120 * SLOWDOWN,
    )
    assert (got := json.loads(printed))["errors"] == []
    return got


def configured(name):
    (server,) = json.loads((EXAMPLES / name).read_text())["mcpServers"].values()
    return server


def call(tool, **arguments):
    return {"name": tool, "arguments": arguments}


def text_of(result):
    return result["content"][0]["text"]


@pytest.mark.clients
def test_the_official_sdk_writes_a_program_runs_it_and_reads_its_output(sealcell):
    program = "n = sum(range(101))\nprint(n)\nopen('out/n.txt', 'w').write(f'n is {n}')\n"
    got = with_sdk(
        sealcell,
        configured("sandbox.json"),
        call("write_file", path="out/sum.py", content=program),
        call("run", command=["python3", "out/sum.py"]),
        {**call("run", command="sleep 100"), "timeout": 200},
        call("read_file", path="out/n.txt"),
        call("list_files", path="out"),
    )
    _, ran, abandoned, read, listed = got["results"]
    assert [t["name"] for t in got["tools"]] == ["run", "read_file", "write_file", "list_files"]
    assert text_of(ran) == "exit code 0\n--- stdout ---\n5050\n" and not ran["isError"]
    assert "timed out" in abandoned and text_of(read) == "n is 5050"
    assert text_of(listed) == f"n.txt (9 bytes)\nsum.py ({len(program)} bytes)\n"
    host.wait_until(lambda: sealcell.records()[-1].get("state") == "destroyed", "the teardown", 30)
    assert [r["reason"] for r in sealcell.records() if "reason" in r][1:] == ["cancelled", "exited"]
    assert sealcell("audit", "verify").returncode == 0


@pytest.mark.clients
def test_the_example_confines_another_server_that_would_read_any_file(sealcell):
    with Caller(is_root=True) as scratch:
        home = scratch.folder
        (home / "notes").mkdir()
        (home / "notes/todo").write_text("milk")
        (home / "canary").write_text("private")
        calls = [call("read_note", name=name) for name in ("todo", "../canary")]
        env = {"HOME": str(home)}
        bare = {"command": "python3", "args": [str(EXAMPLES / "notes_server.py")]}
        assert text_of(with_sdk(sealcell, bare, *calls, **env)["results"][1]) == "private"
        note, outside = with_sdk(sealcell, configured("confined.json"), *calls, **env)["results"]
        assert sealcell("policy", "check", EXAMPLES / "notes.policy", env=env).returncode == 0
    assert text_of(note) == "milk" and outside["isError"] and "private" not in text_of(outside)


def on_backend(backend, marker):
    lines = f'accept emulation; syscalls {{ deny sync }}; env {{ set "M" "{marker}" }}'
    return "--policy", "low", "--backend", backend, "--memory", "256MiB", "--with", lines


def work_in(server):
    server.call("write_file", path="d/a.sh", content="sleep 100 & echo $! >pid; sync; echo hi")
    assert server.run("sh d/a.sh").endswith("syscall sync\n--- stdout ---\nhi\n")
    late = "timeout 100 sleep 100 & echo $! >late; wait"
    assert "time limit" in server.run(late, timeout_seconds=2, failing=True)
    gone = "while kill -0 $(cat late); do sleep 0.01; done 2>/dev/null"
    links = "ln -s $PWD/d in && ln -s .. out"
    assert server.run(f"{gone}; kill $(cat pid) && {links}", timeout_seconds=30) == "exit code 0"
    assert server.call("read_file", path="in/a.sh").startswith("sleep")
    assert "leads out" in server.call("list_files", path="out", failing=True)
    # On gVisor, only the plan's hides_streams keeps a command from the executor's own streams.
    opened = "for n in 0 1 2; do true >/proc/$PPID/fd/$n && echo opened $n; done; true"
    assert "opened" not in server.run(opened)
    server.call("write_file", path="large", content="x" * 1000000)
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
    status, _, errors = server.finish()
    assert status == 125 and "sealcell recover" in errors
    assert sealcell("recover").returncode == sealcell("audit", "verify").returncode == 0
    *_, last, crashed, _, destroyed = (each for each in sealcell.records() if "task" in each)
    assert (last["command"][-1], crashed["state"]) == ("sleep 100", "crashed")
    assert destroyed["state"] == "destroyed" and host.processes(marker) == {}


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
    assert server.ask("server/discover")["error"]["code"] == -32601
    assert server.ask("tools/call", name="list_files")["error"]["code"] == -32600
    assert server.ask("initialize")["error"]["code"] == -32602
    for asked, given in [
        ("2025-06-18", "2025-06-18"),
        ("2025-03-26", "2024-11-05"),
        ("2099-01-01", "2025-11-25"),
        ("1.0", "2025-11-25"),
    ]:
        assert server.ask("initialize", protocolVersion=asked)["result"]["protocolVersion"] == given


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
        (ping + b'"id":1,"params":{"a":[' + b"0," * 100000 + b"0]}}", -32600, None),
        (ping + b'"id":1}' + b" " * (32 << 20), -32600, None),
    ]:
        server.write(line)
        reply = server.receive()
        assert (reply["error"]["code"], reply["id"]) == (code, id)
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
        ("read_file", {"path": "/etc/passwd"}, "not inside the workspace"),
        ("read_file", {"path": "a/../b"}, "relative to it, without '..'"),
        ("run", {"command": "#" * 200000}, "put long text in a file or on stdin"),
        ("read_file", {"path": "none"}, "No such file"),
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
    if is_used:
        server.run("touch f")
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
    serve()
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
    assert sealcell("cancel", sealcell.records()[0]["task"]).returncode == 0
    assert server.process.wait(30 * SLOWDOWN) == 125
    assert "the cell was cancelled" in server.finish()[2]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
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
        assert server.process.wait(60 * SLOWDOWN) == -signal.Signals[end]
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
    os.kill(server.supervisor(), signal.SIGKILL)
    server.process.kill()
    server.finish()
    server = serve(*options, caller=caller)
    told = server.run("cat f")
    assert "\nseed\nwork\n" in told and "was interrupted" in told and "not from --input" in told
    assert server.run("true") == "exit code 0"
    server.close()
