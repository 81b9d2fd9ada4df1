"""The protocol of `sealcell mcp`, with raw lines."""

import base64

import pytest
from e2e.service.mcp_rig import serve_fixture, wait_for_commands  # noqa: F401
from support.mcp import text_of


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
