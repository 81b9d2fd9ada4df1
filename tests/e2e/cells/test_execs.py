"""Commands as resources: starting, waiting, retrying, input, signals and terminals."""

import json
import signal
import termios

import pytest
from support.archives import sha256
from support.bad_disk import held_log, waiters_for
from support.execs import PLAIN_REPL, Exec, OpenCell, cell_fixture, request  # noqa: F401
from support.host import wait_until
from support.service_rig import PATIENCE, rig_fixture  # noqa: F401

MIB = 1 << 20
SLEEP = ["sleep", "600"]
AWAIT_GO = "until [ -e go ]; do sleep 0.01; done"


@pytest.fixture
def cell_on_backend(rig, backend):
    rig.start("--pool", "0", *backend.profile)
    return OpenCell(rig, rig.client())


def ending(result):
    return result["reason"], result["exit_code"], result["signal"]


def test_commands_and_file_calls_run_side_by_side(cell_on_backend):
    cell = cell_on_backend
    first = cell.start(f"echo early; {AWAIT_GO}; cat go; echo late >&2; exit 3")
    assert first.status["state"] == "running" and first.status["pid"] > 0
    output = first.follow()
    assert output.until(b"\n") == b"early"
    waiting = cell.send_aside("POST", "/exec", request(f"{AWAIT_GO}; echo $W", env={"W": "w"}))
    assert cell.run("echo third")["stdout"] == "third\n"
    assert first.get()["stdout_bytes"] == 6
    cell.client.ok("PUT", f"{cell.path}/files/go", b"gone")
    assert output.rest() == b"gone" and waiting.receive().json["stdout"] == "w\n"
    result = first.wait()
    assert ending(result) == ("exited", 3, None) and result["state"] == "ended"
    assert (result["stdout"], result["stderr"]) == ("early\ngone", "late\n")
    assert first.get() == result
    assert cell.close()["state"] == "destroyed"


def test_python_is_driven_through_a_terminal(cell_on_backend):
    size = {"rows": 30, "cols": 100}
    python = cell_on_backend.start(["python3", "-qS"], tty=size, env=PLAIN_REPL)
    screen = python.follow()
    screen.until(b">>> ")
    python.send(b"import os, time; print(*os.get_terminal_size(), os.environ['TERM'])\r")
    screen.until(b"100 30 xterm-256color\r\n>>> ")
    assert python.post("resize", {"rows": 50, "cols": 132}).status == 200
    # After a KeyboardInterrupt at any prompt, Python 3.14 ends by raising SIGINT again.
    python.send(b"import signal; _ = signal.signal(signal.SIGINT, lambda *_: 1 / 0)\r")
    screen.until(b">>> ")
    # Short sleeps, since Python misses a signal that comes just before one.
    wait = b"any(time.sleep(0.1) for _ in range(6000))"
    python.send(b"print(*os.get_terminal_size(), flush=True); " + wait + b"\r")
    screen.until(b"132 50\r\n")
    python.send(b"\x03")
    screen.until(b"ZeroDivisionError")
    screen.until(b">>> ")
    python.send(b"6 * 7\r")
    screen.until(b"42\r\n>>> ")
    assert python.get()["tty"] == {"rows": 50, "cols": 132}
    python.send(b"", "?close=true")
    assert ending(python.wait()) == ("exited", 0, None)
    screen.rest()


def test_keys_signal_a_shells_foreground_job_and_are_plain_bytes_in_raw_mode(cell_on_backend):
    shell = cell_on_backend.start(["bash", "--norc"], tty=True, env={"PS1": "ready> "})
    screen = shell.follow()
    screen.until(b"ready> ")
    shell.send(b"sh -c 'echo $((6 * 7)); exec sleep 600'\r")
    screen.until(b"42\r\n")
    shell.send(b"\x03")
    screen.until(b"ready> ")
    raw = "import os, tty; tty.setraw(0); print('status:$?'); print(os.read(0, 1))"
    shell.send(f'python3 -Suc "{raw}"; exit\r'.encode())
    screen.until(b"status:130")
    shell.send(b"\x03")
    screen.until(b"b'\\x03'")
    assert shell.wait()["exit_code"] == 0


def test_a_terminal_gives_all_of_its_last_output_and_signals_a_new_size(cell_on_backend):
    printed = cell_on_backend.run("seq 20000; echo last >&2", tty=True)
    assert printed["stdout"] == "".join(f"{n}\r\n" for n in [*range(1, 20001), "last"])
    assert printed["stderr"] == ""
    shell = cell_on_backend.start(
        "trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.02; done", tty=True
    )
    shell.follow().until(b"24 80\r\n")
    shell.post("resize", {"rows": 7, "cols": 9})
    assert shell.wait()["stdout"].endswith("7 9\r\n")


def test_input_arrives_in_order_until_it_is_closed(cell_on_backend):
    cat = cell_on_backend.start("head -c 2; sha256sum", stdin="ab", keep_stdin=True)
    cat.follow().until(b"ab")
    pieces = [bytes([n]) * size for n, size in enumerate([1, 3 * MIB, 0, 70000])]
    assert [cat.send(piece)["size"] for piece in pieces] == [len(piece) for piece in pieces]
    cat.send(b"end", "?close=true")
    assert cat.wait()["stdout"] == f"ab{sha256(b''.join(pieces) + b'end')}  -\n"


def test_a_signal_reaches_the_commands_session_alone(cell_on_backend):
    cell = cell_on_backend
    other = cell.start(SLEEP)
    trapping = cell.start("trap 'echo caught' USR1; echo ready; while :; do sleep 0.02; done")
    output = trapping.follow()
    output.until(b"ready")
    assert trapping.signal("SIGUSR1") == {"signal": signal.SIGUSR1}
    output.until(b"caught")
    trapping.signal(9)
    assert ending(trapping.wait()) == ("signaled", None, signal.SIGKILL)
    assert other.get()["state"] == "running"
    other.signal("TERM")
    assert ending(other.wait()) == ("signaled", None, signal.SIGTERM)


def test_a_commands_env_is_its_own_and_finds_its_program(cell):
    tool = {"path": "bin/tool", "content": "#!/bin/sh\necho $A $TERM", "executable": True}
    env = {"PATH": "/workspace/bin", "A": "hush-hush", "TERM": "mine"}
    result = cell.run(["tool"], env=env, input_files=[tool], tty=True)
    assert result["stdout"] == "hush-hush mine\r\n"
    assert cell.run("echo [$A]")["stdout"] == "[]\n"
    assert "PATH" in cell.rig.records("exec")[0]["env"]["names"]
    assert "hush-hush" not in cell.rig.sealcell("audit", "export").stdout


def test_a_terminal_keeps_the_type_that_the_policy_or_the_cell_sets(rig):
    cell = OpenCell(rig, rig.serve_owner("--with", 'env { set "TERM" "policy" }'))
    assert cell.run("printf $TERM", tty=True)["stdout"] == "policy"
    cell = OpenCell(rig, cell.client, env={"TERM": "cell"})
    assert cell.run("printf $TERM", tty=True)["stdout"] == "cell"


def test_a_policy_that_rules_terminals_out_fails_only_a_command_that_asks_for_one(rig):
    denied = f"syscalls {{ deny ioctl if arg1 == {termios.TIOCSCTTY} }}"
    cell = OpenCell(rig, rig.serve_owner("--with", denied))
    assert "cannot open a terminal" in cell.run("true", tty=True)["error"]["message"]
    assert cell.run("true")["exit_code"] == 0


def test_the_list_has_running_and_ended_commands_and_filters_by_label(cell):
    cell.run(["echo", "é" * 1000], task_id="long")
    server = cell.start(SLEEP, labels={"role": "server"})
    failed = cell.start(["no-such-program"]).status
    assert (failed["state"], failed["error"]["code"]) == ("ended", "command_not_found")
    long, running, _ = cell.execs()
    assert (long["exec_id"], long["state"], long["exit_code"]) == ("long", "ended", 0)
    assert long["command"] == ["echo", "é" * 509] and long["command_truncated"]
    assert (running["command"], running["state"]) == (SLEEP, "running")
    assert [each["exec_id"] for each in cell.execs("?label=role=server")] == [server.id]


def test_a_retry_joins_the_command_or_gets_its_result(cell):
    once = request(f"echo x >>marks; {AWAIT_GO}; cat marks", task_id="once")
    clients = [cell.send_aside("POST", "/exec", once) for _ in range(2)]
    wait_until(cell.execs, "the command", PATIENCE)
    cell.run("touch go")
    results = [client.receive().json for client in clients]
    assert results[0] == results[1] == cell.client.ok("POST", f"{cell.path}/exec", once)
    assert results[0]["stdout"] == "x\n" and len(cell.rig.records("exec", exec_id="once")) == 1
    assert cell.try_start("true", task_id="once").refusal == (409, "duplicate_task")
    assert cell.try_start("true", task_id=cell.start("true").id).refusal == (409, "duplicate_task")
    wait_until(lambda: cell.client.ok("GET", "/v1/usage")["commands"] == 3, "the count", PATIENCE)


def test_a_hang_up_kills_only_a_command_that_nobody_else_wants(cell):
    def running(name):
        client = cell.send_aside("POST", "/exec", request(SLEEP, task_id=name))
        wanted = {"exec_id": name, "state": "running"}.items()
        wait_until(lambda: wanted <= cell.execs()[-1].items(), name, PATIENCE)
        return client, Exec(cell, {"exec_id": name})

    detached = cell.start(SLEEP)
    cell.send_aside("GET", f"/execs/{detached.id}?wait=true").close()
    first, joined = running("joined")
    second = cell.send_aside("POST", "/exec", request(SLEEP, task_id="joined"))
    alone, abandoned = running("abandoned")
    first.close()
    alone.close()
    assert abandoned.follow().rest() == b""
    assert ending(abandoned.get()) == ("cancelled", None, signal.SIGKILL)
    assert detached.get()["state"] == joined.get()["state"] == "running"
    second.close()
    joined.follow().rest()
    assert joined.get()["reason"] == "cancelled"


def test_a_running_command_keeps_the_cell_from_idling_and_a_drain_waits_for_it(rig):
    cell = OpenCell(rig, rig.serve_owner("--pool", "0"), idle_seconds=0.5)
    cell.start(["sleep", "1.2"])
    wait_until(lambda: rig.records("exec_end") or cell.client.metric("cells_open") == 0, "", 60)
    assert rig.records("exec_end", exit_code=0)
    cell = OpenCell(rig, cell.client)
    output = cell.start(rig.gated("gate")["command"]).follow()
    output.until(b"waiting\n")
    rig.service.process.terminate()
    wait_until(lambda: rig.client().ask("GET", "/healthz").status == 503, "the drain", PATIENCE)
    rig.release("gate")
    assert output.rest() == b"through\n" and rig.service.process.wait(PATIENCE) == 0


def test_what_a_command_cannot_take_is_refused_with_the_cause(cell):
    plain = cell.start(SLEEP)
    ended = Exec(cell, cell.run("true"))
    deaf = cell.start("exec <&-; echo closed; sleep 600", keep_stdin=True)
    deaf.follow().until(b"closed")
    terminal = cell.start(SLEEP, tty=True)
    for command, route, body, refusal, cause in [
        (plain, "stdin", b"x", (409, "input_closed"), "keep_stdin"),
        (plain, "stdin?close=yes", b"", (400, "invalid_request"), "true or false"),
        (deaf, "stdin", bytes(MIB), (409, "input_closed"), "did not take all"),
        (ended, "stdin", b"x", (409, "not_running"), "has ended"),
        (ended, "signal", {"signal": 9}, (409, "not_running"), "has ended"),
        (plain, "signal", {"signal": "SIGNOPE"}, (400, "invalid_request"), "SIGINT"),
        (plain, "signal", {"signal": 0}, (400, "invalid_request"), "1 to 64"),
        (plain, "signal", {"signal": 65}, (400, "invalid_request"), "1 to 64"),
        (plain, "signal", {"sigal": 9}, (400, "invalid_request"), "did you mean"),
        (plain, "signal", b"9", (400, "invalid_request"), "JSON object"),
        (plain, "resize", {"rows": 1, "cols": 1}, (400, "invalid_request"), "no terminal"),
        (terminal, "resize", {"rows": 5, "cols": 10001}, (400, "invalid_request"), "cols"),
        (terminal, "resize", {"rows": 5}, (400, "invalid_request"), "cols"),
        (Exec(cell, {"exec_id": "none"}), "stdin", b"", (404, "not_found"), "no command"),
    ]:
        reply = command.post(route, body)
        assert reply.refusal == refusal and cause in reply.json["error"]["message"], route
    assert terminal.get()["tty"] == {"rows": 24, "cols": 80}
    for fields in ({"tty": {"rows": 0, "cols": 1}}, {"tty": "yes"}, {"keep_stdin": 1}):
        assert cell.try_start("true", **fields).refusal == (400, "invalid_request")
    task = request("true", tty=True)
    assert cell.client.ask("POST", "/v1/tasks", task).refusal == (400, "invalid_request")


def test_commands_terminals_and_streams_have_caps(cell):
    def assert_full(reply, cause):
        assert reply.refusal == (429, "full") and cause in reply.json["error"]["message"]

    started = [cell.start(SLEEP, tty=True) for _ in range(16)]
    assert_full(cell.try_start(SLEEP, tty=True), "16 terminals")
    started += [cell.start(SLEEP) for _ in range(48)]
    assert_full(cell.try_start(SLEEP), "64 commands")
    for command in 2 * started:
        command.follow()
    assert_full(cell.client.ask("GET", f"{started[0].path}/stdout"), "128 output streams")
    started[0].signal("KILL")
    started[0].wait()
    assert cell.run("echo room", tty=True)["stdout"] == "room\r\n"


def test_open_calls_have_a_cap(cell):
    sleeper = cell.start(SLEEP)
    waiting = [cell.send_aside("GET", f"/execs/{sleeper.id}?wait=true") for _ in range(256)]
    wait_until(lambda: b"256 calls" in cell.client.ask("GET", sleeper.path).body, "the cap", 60)
    for client in waiting:
        client.close()
    wait_until(lambda: cell.client.ask("GET", sleeper.path).status == 200, "room", 60)


def test_the_oldest_results_are_forgotten_and_their_ids_never_run_again(cell):
    cell.run(["true"], task_id="oldest")
    unnamed = Exec(cell, cell.run(["true"]))
    for number in range(255):
        cell.run(["true"], task_id=str(number))
    assert cell.client.ask("GET", unnamed.path).refusal == (404, "not_found")
    assert cell.run(["true"], task_id="oldest")["exit_code"] == 0
    cell.run(["true"])
    assert len(cell.execs()) == 256
    assert cell.client.ask("GET", f"{cell.path}/execs/oldest").refusal == (410, "not_kept")
    assert cell.try_start(["true"], task_id="oldest").refusal == (409, "duplicate_task")


def test_a_commands_env_and_short_stdin_are_salted_with_what_only_its_result_has(cell):
    request = {"command": ["cat"], "stdin": "pin", "env": {"A": "b"}}
    salt = cell.client.ask("POST", f"{cell.path}/exec", request).json["salt"].encode()
    (record,) = cell.rig.records("exec")
    assert record["stdin"] == {"size": 3, "salted_sha256": sha256(salt + b"pin")}
    assert record["env"] == {"names": ["A"], "salted_sha256": sha256(salt + b'{"A":"b"}')}
    assert salt.decode() not in cell.rig.sealcell("audit", "export").stdout


def test_input_is_recorded_by_a_digest_that_the_log_alone_cannot_confirm(cell):
    rig = cell.rig
    cat = cell.start(["cat"], keep_stdin=True)
    typed = cell.start(["cat"], tty=True)
    long = b"y" * 64
    answers = [cat.send(b"pin"), cat.send(long, "?close=true"), typed.send(long)]
    short, plain, keys = rig.records("exec_input")
    assert short["salted_sha256"] == sha256(answers[0]["salt"].encode() + b"pin")
    assert (plain["sha256"], plain["input"], plain["closes"]) == (sha256(long), 1, True)
    assert keys["salted_sha256"] == sha256(answers[2]["salt"].encode() + long)
    assert (keys["exec"], keys["size"]) == (1, 64) and keys["caller"]["peer"]
    typed.signal("HUP")
    assert rig.await_records("exec_signal", exec=1, signal=signal.SIGHUP)
    assert rig.records("exec", exec_id=typed.id)[0]["tty"] == {"rows": 24, "cols": 80}
    exported = rig.sealcell("audit", "export").stdout
    assert answers[0]["salt"] not in exported and sha256(b"pin") not in exported
    shown = rig.sealcell("audit", "show", cell.id).stdout
    assert "exec_input" in shown and "exec_signal" in shown


def test_keys_share_a_record_which_precedes_that_of_their_line_end(cell):
    typed = cell.start(["cat"], tty=True)
    keys = [b"l", b"\x1b[D", b"s", b"\r", b"a", b"b"]
    answers = [typed.send(key) for key in keys]
    assert [answer["input"] for answer in answers] == [0, 0, 0, 1, 2, 2]
    assert [record["size"] for record in cell.rig.records("exec_input")] == [5, 1]
    typed.signal("KILL")
    typed.wait()
    last = cell.start(["cat"], tty=True).send(b"z")
    cell.close()
    kinds = ("exec_input", "exec_end")
    word, _, rest, end, cut = [r for r in cell.rig.sealcell.records() if r["type"] in kinds]
    assert word["salted_sha256"] == sha256(answers[0]["salt"].encode() + b"".join(keys[:3]))
    assert rest["salted_sha256"] == sha256(answers[5]["salt"].encode() + b"ab")
    assert cut["salted_sha256"] == sha256(last["salt"].encode() + b"z")
    assert (word["keys"], end["type"]) == (3, "exec_end") and word["caller"]["peer"]


def test_keys_are_recorded_without_a_line_end_and_a_line_waits_for_the_log(cell):
    typed = cell.start("read line; echo got $line", tty=True)
    typed.send(b"a")
    assert cell.rig.await_records("exec_input", keys=1)
    with held_log(cell.rig.sealcell.state):
        senders = []
        for key in (b"\r", b"b"):
            senders.append(cell.send_aside("POST", f"/execs/{typed.id}/stdin", key))
            wait_until(lambda: waiters_for(cell.rig.sealcell.state / "audit.lock"), "the commit")
        assert typed.get()["stdout_bytes"] == 1
    assert "got a\r" in typed.wait()["stdout"]


def test_input_waits_for_its_record_and_a_signal_does_not(cell):
    cat = cell.start(["cat"], keep_stdin=True)
    lock = cell.rig.sealcell.state / "audit.lock"
    with held_log(cell.rig.sealcell.state):
        sender = cell.send_aside("POST", f"/execs/{cat.id}/stdin", b"unrecorded")
        wait_until(lambda: waiters_for(lock), "the commit to wait", PATIENCE)
        cat.signal("TERM")
        assert cat.wait()["stdout"] == ""
    assert sender.receive().refusal == (409, "input_closed")
    assert cell.rig.await_records("exec_input_failed", exec=0, input=0)


def test_records_cannot_pile_up_behind_a_stuck_log_but_a_command_can_still_be_killed(cell):
    cat = cell.start(["cat"], keep_stdin=True)
    with held_log(cell.rig.sealcell.state):
        for _ in range(1000):
            cat.signal("CONT")
        assert cat.post("signal", {"signal": "CONT"}).refusal == (429, "full")
        assert cat.post("stdin", b"x").refusal == (429, "full")
        cat.signal("KILL")
        assert cat.wait()["signal"] == signal.SIGKILL


def test_a_busy_cell_reuses_its_journal_and_recovery_adds_each_saved_record_once(cell):
    rig = cell.rig
    cat = cell.start(["cat"], keep_stdin=True)
    for _ in range(20):
        # The signal is saved while the input's commit is under way, so it stays pending.
        with held_log(rig.sealcell.state):
            sender = cell.send_aside("POST", f"/execs/{cat.id}/stdin", b"x")
            wait_until(lambda: waiters_for(rig.sealcell.state / "audit.lock"), "a commit", PATIENCE)
            cat.signal("CONT")
        assert sender.receive().status == 200
    [journal] = rig.sealcell.state.glob(f"journals/*{cell.id}")
    assert journal.read_bytes().count(b'"exec_signal"') < 6
    rig.kill(rig.pids("sealcell-worker"))

    def is_recovered():
        rig.sealcell("recover")
        return rig.records("transition", state="destroyed")

    wait_until(is_recovered, "recovery", PATIENCE)
    assert len(rig.records("exec_signal")) == 20


def test_commands_that_share_a_commit_each_know_their_own_record(cell):
    with held_log(cell.rig.sealcell.state):
        clients = [cell.send_aside("POST", "/exec", request(["echo", str(n)])) for n in range(8)]
        wait_until(lambda: len(cell.execs()) == 8, "the commands", PATIENCE)
        assert {each["state"] for each in cell.execs()} == {"starting"}
    results = [client.receive().json for client in clients]
    recorded = {record["seq"]: record["command"][1] for record in cell.rig.records("exec")}
    assert [recorded[result["audit"]["first"]] for result in results] == list("01234567")


def test_a_denial_is_a_commands_own_only_if_it_ran_alone(rig):
    cell = OpenCell(rig, rig.serve_owner("--with", "syscalls { deny sync }"))
    sync = "python3 -Sc 'import os; os.sync()'"
    once = [{"kind": "syscall", "name": "sync", "count": 1}]
    first = cell.start(f"{sync}; echo denied; {AWAIT_GO}")
    first.follow().until(b"denied")
    second = cell.run(f"{sync}; exit 1")
    assert (second["denials"], second["shared_denials"]) == ([], once)
    assert second["denials_observed"] == [] and "may be theirs" in second["hint"]
    innocent = cell.run("touch go")
    assert innocent["denials_observed"] == ["syscall"] and "shared_denials" not in innocent
    assert first.wait()["denials"] == first.get()["shared_denials"] == once
    assert rig.await_records("exec_end", exec=1)[0]["shared_denials"] == once


@pytest.mark.only_on("root")
def test_a_memory_kill_is_pinned_on_no_command_while_several_run(rig):
    cell = OpenCell(rig, rig.serve_owner("--pool", "0"), limits={"memory_bytes": 64 * MIB})
    hog = ["python3", "-Sc", "b'x' * (256 << 20)"]
    bystander = cell.start(f"{AWAIT_GO}; kill -KILL $$")
    killed = cell.run(hog)
    assert killed["signal"] == signal.SIGKILL and "ran out of memory" in killed["hint"]
    cell.run("touch go")
    assert killed["reason"] == bystander.wait()["reason"] == "signaled"
    assert cell.run(hog)["reason"] == "memory"


def test_no_tenant_reaches_the_commands_of_another(rig):
    owner, other = rig.serve({"owner": {}, "other": {}})
    cell = OpenCell(rig, owner, cell_id="c")
    target = cell.start(["cat"], tty=True, task_id="t")
    routes = [("GET", ""), ("GET", "/stdout"), ("GET", "/stderr"), ("POST", "/stdin")]
    routes += [("POST", "/signal"), ("POST", "/resize")]
    for _ in range(2):
        for method, route in routes:
            body = json.dumps({"signal": 9}).encode() if method == "POST" else None
            assert other.ask(method, target.path + route, body).refusal == (404, "not_found")
        if not other.ok("GET", "/v1/cells")["cells"]:
            assert other.ask("GET", f"{cell.path}/execs").refusal == (404, "not_found")
            assert OpenCell(rig, other, cell_id="c").execs() == []
    assert (target.get()["state"], target.get()["stdout_bytes"]) == ("running", 0)
