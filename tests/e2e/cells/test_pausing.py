"""Pausing and resuming: what lasts, what a paused cell shows, and what may change meanwhile."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest
from conftest import SLOWDOWN
from support import host
from support.kept_rig import FILL, SURVEY, Keeper
from support.probe import PYTHON
from support.service_rig import rig_fixture  # noqa: F401

SPIN = "while :; do :; done"
WRITER = """
import mmap, os, time
files = [os.open(name, os.O_RDWR | os.O_CREAT) for name in ("open", "mapped")]
for file in files:
    os.write(file, b"first!")
    os.pread(file, 6, 0)
os.pwrite(files[0], b"second", 0)
mapping = mmap.mmap(files[1], 6)
mapping[:] = b"second"
open("done", "w").close()
time.sleep(1000)
"""


def transition(rig, task, state):
    return rig.records("transition", task=task, state=state)[0]


def test_files_outlast_a_pause_and_processes_do_not(rig, backend):
    cells = Keeper(rig, backend.name)
    cells.open(script=FILL, env={"KEPT": "a value"}, labels={"user": "42"})
    cells.sh("(exec sleep 1000 >/dev/null 2>&1 &)")
    before = cells.sh(SURVEY)
    paused = cells.pause()
    assert (paused["state"], paused["cause"], paused["sandboxes"]) == ("paused", "request", ["c"])
    assert (paused["result"]["reason"], paused["result"]["state"]) == ("paused", "destroyed")
    assert paused["result"]["cleanup"]["processes_remaining"] == 0
    assert rig.box.ledgers() == [] and cells.savers() == []

    resumed = cells.resume()
    assert (resumed["cell_id"], resumed["state"], resumed["notes"]) == ("c", "running", [])
    assert (resumed["labels"], resumed["auto_pause"]) == ({"user": "42"}, True)
    assert cells.sh(SURVEY) == before
    assert cells.sh('echo "$KEPT"; find . ~ ! -uid "$(id -u)"') == "a value\n"
    cells.sh("echo more >>hard; echo new >~/new")
    cells.pause()
    cells.resume()
    assert cells.sh("cat a/b/f ~/new") == "one\nmore\nnew\n"
    result = cells.delete()
    assert (result["cell_id"], result["reason"], "kept" in result) == ("c", "exited", False)
    assert (cells.stored(), cells.states(), cells.status()) == ([], {}, result)
    assert "a value" not in rig.sealcell("audit", "export").stdout


@pytest.mark.parametrize("cause", ["request", "drain"])
def test_a_pause_lets_processes_write_what_they_hold(rig, backend, cause):
    cells = Keeper(rig, backend.name, "limits { grace 1m }")
    cells.open(script="mkfifo ready", auto_pause=cause == "drain")
    flusher = "trap 'sleep 0.1; echo flushed | tee f >~/f; exit' TERM; echo >ready; sleep 99 & wait"
    cells.sh(f'setsid sh -c "{flusher}" >/dev/null 2>&1 & cat ready; rm ready')
    if cause == "request":
        cells.pause()
    else:
        cells.rig.service.stop()
        cells.start()
    assert cells.exported() == {"f": b"flushed\n"} == cells.exported(folder="tmp")
    [ending] = rig.records("transition", task="c", reason="paused")
    assert (ending["exit_code"], ending["signal"]) == (None, None)


def test_a_pause_kills_what_outstays_the_grace(rig):
    cells = Keeper(rig, lines="limits { grace 100ms }")
    cells.open(script="trap '' TERM; echo kept >f; sleep 999 >/dev/null 2>&1 &")
    result = cells.pause()["result"]
    assert (result["reason"], result["cleanup"]["processes_remaining"]) == ("paused", 0)
    assert cells.exported() == {"f": b"kept\n"}


def test_what_a_running_process_wrote_through_an_open_or_a_mapped_file_is_kept(rig, backend):
    cells = Keeper(rig, backend.name)
    cells.open()
    cells.client.ok("POST", "/v1/cells/c/exec?wait=false", {"command": [PYTHON, "-c", WRITER]})
    host.wait_until(lambda: "done" in cells.sh("ls"), "the writer")
    [fork] = cells.fork(query="?paused=true")
    cells.pause()
    for name in ("c", fork):
        assert cells.exported(name) == {"open": b"second", "mapped": b"second", "done": b""}


def test_a_checkpoint_has_what_was_written_through_a_mapping(rig, backend):
    cells = Keeper(rig, backend.name)
    cells.open(query="?workspace=w")
    cells.client.ok("POST", "/v1/cells/c/exec?wait=false", {"command": [PYTHON, "-c", WRITER]})
    host.wait_until(lambda: "done" in cells.sh("ls"), "the writer")
    saved = cells.client.ok("POST", "/v1/cells/c/checkpoint")
    # A fork that follows finds nothing more to save, and leaves the cell running.
    forked = cells.client.ok("POST", "/v1/cells/c/fork?paused=true", {})
    assert forked["saved"]["workspace"]["sha256"] == saved["sha256"]
    assert cells.exported(forked["cells"][0]["cell_id"])["mapped"] == b"second"
    assert cells.sh("cat mapped") == "second"


def test_the_log_links_a_cells_sandboxes_by_the_digests_of_its_files(rig):
    cells = Keeper(rig)
    cells.open(script="echo 1 >f; echo 2 >~/g")
    files = cells.pause()["files"]
    task = cells.resume()["task_id"]
    cells.sh("echo 3 >f")
    assert cells.pause()["sandboxes"] == ["c", task]
    kept, origin = transition(rig, "c", "destroying")["kept"], transition(rig, task, "created")
    assert {part: kept[part]["sha256"] for part in kept} == {p: files[p]["sha256"] for p in files}
    assert origin["cell"].items() >= {"id": "c", "sandbox": 2, "previous": "c"}.items()
    assert origin["cell"]["files"] == kept != transition(rig, task, "destroying")["kept"]
    token = rig.tokens["a"][1][:8]
    assert origin["caller"]["token"] == rig.records("cell_saved")[0]["caller"]["token"] == token

    for each in ("c", task):
        receipt = rig.box.home / "receipt.json"
        receipt.write_text(json.dumps(cells.client.ok("GET", f"/v1/tasks/{each}/receipt")))
        assert rig.sealcell("audit", "verify", "--receipt", receipt).returncode == 0
    cells.delete()
    first, second = (rig.sealcell("audit", "show", "--tenant", "a", t).stdout for t in ("c", task))
    assert f"resumed as task {task}" in first and "done: remove cell c (command)" in first
    assert "sandbox 2 of c, after task c" in second
    assert f"workspace {kept['workspace']['sha256'][:12]}" in second
    assert rig.sealcell("audit", "log", "--json", "--outcome", "failed").stdout.count('"task"') == 0


def test_a_paused_cell_is_listed_after_a_restart_and_is_removed_with_a_record(rig):
    cells = Keeper(rig)
    cells.open(script="echo 1 >f; echo 2 >~/g; mkfifo ~/pipe", labels={"user": "42"})
    paused = cells.pause()
    assert paused["files"]["tmp"]["skipped"] == [{"path": "pipe", "reason": "special_file"}]
    expires, at = (datetime.fromisoformat(paused[key]) for key in ("expires", "paused_at"))
    assert expires - at == timedelta(days=30)
    assert rig.service.stop() == 0
    cells.start()
    cells.open("other")
    assert cells.status() == cells.pause() == paused
    assert cells.states() == {"other": "running", "c": "paused"}
    assert (cells.states("?label=user=42"), cells.states("?label=x")) == ({"c": "paused"}, {})
    assert cells.post("exec", body={"command": ["true"]}).refusal == (409, "cell_paused")
    assert cells.client.ask("POST", "/v1/cells", {"cell_id": "c"}).refusal[1] == "duplicate_task"
    assert (cells.exported(), cells.exported(folder="tmp")) == ({"f": b"1\n"}, {"g": b"2\n"})
    assert cells.client.ask("GET", "/v1/cells/other/export").refusal == (409, "cell_running")
    assert cells.client.ask("GET", "/v1/cells/c/export?folder=..").refusal[0] == 400

    removed = cells.delete()
    [act] = cells.acts("remove")
    assert (act["name"], act["tenant_name"], act["cause"]) == ("c", "a", "command")
    assert act["removed"] == removed["removed"] and act["caller"]["token"]
    assert act["removed"]["tmp"]["sha256"] == paused["files"]["tmp"]["sha256"]
    assert cells.stored() == [] and cells.status()["state"] == "destroyed"
    assert {cells.post(action).refusal for action in ("resume", "pause", "fork")} == {
        (404, "not_found")
    }


def test_another_tenant_can_neither_see_nor_touch_a_paused_cell(rig):
    cells = Keeper(rig)
    cells.open(script="echo private >f")
    cells.pause()
    other = rig.client("b")
    routes = [("POST", f"/{action}") for action in ("pause", "resume", "fork", "checkpoint")]
    for method, rest in [*routes, ("GET", "/export"), ("GET", ""), ("DELETE", "")]:
        unknown, theirs = (other.ask(method, f"/v1/cells/{name}{rest}") for name in "xc")
        assert (theirs.status, theirs.body) == (404, unknown.body.replace(b"'x'", b"'c'"))
    assert other.ok("GET", "/v1/cells")["cells"] == []
    other.ok("POST", "/v1/cells", {"cell_id": "c"})
    other.ok("POST", "/v1/cells/c/pause")
    other.ok("DELETE", "/v1/cells/c")
    assert cells.exported() == {"f": b"private\n"}


def test_a_waiting_command_is_told_of_the_pause(rig):
    cells = Keeper(rig)
    cells.open()
    waiter = rig.client("a")
    waiter.send("POST", "/v1/cells/c/exec", {"command": ["sh", "-c", "echo 1 >f; sleep 1000"]})
    host.wait_until(lambda: cells.sh("ls") == "f\n", "the command to begin")
    cells.pause()
    assert waiter.receive().refusal == (409, "cell_paused")


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_command_that_is_retried_after_a_resume_does_not_run_again(rig, is_killed):
    cells = Keeper(rig)
    cells.open(auto_pause=is_killed)
    request = {"task_id": "once", "command": ["sh", "-c", "echo ran >>f"]}
    assert cells.post("exec", body=request).status == 200
    rig.kill(cells.supervisors()) if is_killed else cells.pause()
    cells.await_paused()
    cells.resume()
    assert cells.post("exec", body=request).refusal == (409, "duplicate_task")
    assert cells.client.ask("GET", "/v1/cells/c/execs/once").refusal == (410, "not_kept")
    assert cells.sh("cat f") == "ran\n"
    assert cells.post("exec", cells.fork()[0], request).status == 200


def test_calls_at_once_make_one_sandbox(rig):
    cells = Keeper(rig)
    cells.open(script="echo 1 >f")
    clients = [rig.client("a") for _ in range(6)]
    with ThreadPoolExecutor(len(clients)) as pool:
        for action, state in [("pause", "paused"), ("resume", "running")] * 2:
            answers = list(pool.map(lambda c: c.ok("POST", f"/v1/cells/c/{action}"), clients))
            assert answers == [answers[0]] * len(clients) and answers[0]["state"] == state
    assert len(rig.records("transition", state="created")) == 3


def test_a_second_service_cannot_resume_or_remove_a_running_cell(rig):
    cells = Keeper(rig)
    cells.open(script="echo 1 >f", auto_pause=True)
    first, rig.socket = rig.service, rig.box.folder / "second.sock"
    client = cells.client
    try:
        cells.start()
        assert cells.post("resume").refusal == (409, "cell_running")
        assert cells.client.ask("DELETE", "/v1/cells/c").refusal == (409, "cell_running")
        client.ok("POST", "/v1/cells/c/pause")
        cells.resume()
        assert cells.sh("cat f") == "1\n"
    finally:
        assert first.stop() == 0


def test_a_cell_that_asks_is_paused_when_idle_or_at_a_restart(rig):
    cells = Keeper(rig)
    cells.open("idle", "echo 1 >f", auto_pause=True, idle_seconds=0.3 * SLOWDOWN)
    cells.open("kept", "echo 2 >~/g", auto_pause=True)
    cells.open("plain", "echo 3 >f")
    assert cells.await_paused("idle")["cause"] == "idle"
    assert rig.service.stop() == 0
    cells.start()
    assert cells.states() == {"idle": "paused", "kept": "paused"}
    assert cells.status("kept")["cause"] == "drain"
    assert cells.resume("idle", idle_seconds=600)["idle_ms"] == 600_000
    cells.resume("kept", auto_pause=False)
    assert cells.sh("cat f", "idle") + cells.sh("cat ~/g", "kept") == "1\n2\n"
    assert rig.service.stop() == 0
    cells.start()
    assert cells.states() == {"idle": "paused"} and cells.stored() == ["idle"]
    assert [(act["name"], act["cause"]) for act in cells.acts("remove")] == [("kept", "cell_ended")]


def test_a_cell_from_the_warm_pool_can_be_paused(rig):
    [client] = rig.serve({"a": {"pool": {"max": 1}}})
    client.ok("POST", "/v1/cells", {})
    host.wait_until(lambda: client.metric("pool_ready") == 1, "a spare for cells")
    client.ok("POST", "/v1/cells", {"cell_id": "c", "auto_pause": True})
    assert "sandbox" in transition(rig, "c", "created")
    client.run_in("c", "sh", "-c", "echo 1 >~/g")
    client.ok("POST", "/v1/cells/c/pause")
    client.ok("POST", "/v1/cells/c/resume")
    assert client.run_in("c", "cat", "/tmp/g")["stdout"] == "1\n"


def test_pausing_gives_no_more_wall_time_than_the_policy(rig):
    cells = Keeper(rig, lines=f"limits {{ wall {2 * SLOWDOWN}s }}")
    cells.open(script="echo 1 >f; sleep 0.3")
    used = cells.pause()["used"]["wall_time_ms"]
    assert used >= 300
    assert cells.resume()["limits"]["wall_ms"] == 2000 * SLOWDOWN - used
    too_long = cells.post("extend", body={"seconds": 2 * SLOWDOWN - 0.25})
    assert too_long.refusal == (403, "widens_policy")
    assert cells.await_paused()["cause"] == "wall_time"
    assert cells.post("resume").refusal == (403, "time_used_up")
    [fork] = cells.fork()
    assert cells.sh("cat f", fork) == "1\n"


@pytest.mark.only_on("root")
def test_pausing_gives_no_more_cpu_time_than_the_policy(rig):
    cells = Keeper(rig, lines="limits { cpu 1s }")
    cells.open()
    cells.client.run_in("c", PYTHON, "-c", "import time\nwhile time.process_time() < 0.05: pass")
    used = cells.pause()["used"]["cpu_time_ms"]
    assert used >= 50
    assert cells.resume()["limits"]["cpu_ms"] == 1000 - used
    assert cells.post("exec", body={"command": ["sh", "-c", SPIN]}).status == 410
    assert cells.await_paused()["cause"] == "cpu_time"
    assert cells.post("resume").refusal == (403, "time_used_up")


def test_a_cell_resumes_under_its_policy_as_that_is_now(rig):
    cells = Keeper(rig)
    cells.open(script="echo 1 >f; echo 2 >secret", limits={"pids": 500}, idle_seconds=3000)
    cells.pause()
    tighter = 'limits { pids 100 }\nfilesystem { deny workspace "secret" }'
    cells.reload(tighter, {"cell_idle": "1m"})
    assert cells.post("resume", body={"limits": {"pids": 101}}).refusal == (403, "widens_policy")
    assert cells.post("resume", body={"idle_seconds": 61}).refusal == (403, "widens_policy")
    assert cells.post("resume", body={"cell_id": "d"}).refusal == (400, "invalid_request")
    resumed = cells.resume()
    assert (resumed["limits"]["pids"], resumed["idle_ms"]) == (100, 60_000)
    assert "'secret'" in resumed["notes"][0] and cells.sh("ls") == "f\n"
    [fork] = cells.fork()
    assert cells.sh("ls", fork) == "f\n"
    cells.pause()

    cells.reload(names=["other"])
    assert cells.post("resume").refusal == cells.post("fork").refusal == (403, "unknown_policy")
    assert cells.resume(query="?policy=other")["limits"]["pids"] == 500
    assert cells.sh("cat secret") == "2\n"
    assert cells.pause()["policy_name"] == "other"


def test_a_cell_keeps_its_own_file_at_a_denied_path_and_never_gets_anothers(rig):
    cells = Keeper(rig)
    cells.client.run("sh", "-c", "echo theirs >secret", query="?workspace=w")
    cells.reload('filesystem { deny workspace "secret" }')
    cells.open(script="echo mine >secret")
    cells.open("named", query="?workspace=w")
    [own_fork], [named_fork] = cells.fork(), cells.fork("named")
    for _ in range(2):
        for name in ("c", "named", own_fork, named_fork):
            cells.pause(name), cells.resume(name)
        assert cells.sh("cat secret") == cells.sh("cat secret", own_fork) == "mine\n"
        assert cells.sh("ls", "named") == cells.sh("ls", named_fork) == ""


@pytest.mark.only_on("root")
def test_stored_files_are_not_written_into_a_new_grant_beneath_tmp(rig):
    granted = f"/tmp/granted-{rig.box.marker}"
    cells = Keeper(rig)
    cells.open(script=f"mkdir {granted}; echo 1 >{granted}/f; echo 2 >/tmp/g")
    cells.pause()
    os.mkdir(granted)
    try:
        cells.reload(f'filesystem {{ write "{granted}" }}')
        cells.resume()
        assert cells.sh(f"cat /tmp/g; ls {granted}; echo 3 >{granted}/hosts") == "2\n"
        cells.pause()
        assert os.listdir(granted) == ["hosts"]
        os.remove(f"{granted}/hosts")
    finally:
        os.rmdir(granted)
    assert cells.exported(folder="tmp") == {f"{granted[5:]}/f": b"1\n", "g": b"2\n"}


def test_the_links_of_grants_in_the_home_make_way(rig, backend):
    for name in ("tools/one", "tools/two"):
        (rig.box.home / name).mkdir(parents=True)
    (rig.box.home / "tools/one/f").write_text("granted\n")
    cells = Keeper(rig, backend.name, 'filesystem { read "~/tools/one", "~/tools/two" }')
    cells.open(script="cd ~/tools; rm two; echo mine >two; echo beside >three")
    cells.pause()
    cells.resume()
    assert cells.sh("cd ~/tools; cat two three; test -L one") == "mine\nbeside\n"


def test_a_named_workspace_is_free_while_its_cell_is_paused(rig):
    cells = Keeper(rig)
    cells.open(script="echo 1 >f; echo 2 >~/g", query="?workspace=w")
    paused = cells.pause()
    assert (paused["workspace_name"], list(paused["files"])) == ("w", ["tmp"])
    assert cells.resume()["notes"] == []
    cells.pause()
    assert cells.client.run("sh", "-c", "cat f; echo 3 >f", query="?workspace=w")["stdout"] == "1\n"
    cells.open("holder", query="?workspace=w")
    assert cells.post("resume").refusal == (409, "workspace_busy")
    cells.delete("holder")
    assert "changed while the cell was paused" in cells.resume()["notes"][0]
    assert cells.sh("cat f ~/g") == "3\n2\n"
    cells.pause()

    cells.client.ok("DELETE", "/v1/workspaces/w")
    assert cells.post("resume").refusal == cells.post("fork").refusal == (410, "not_kept")
    assert cells.exported(folder="tmp") == {"g": b"2\n"}
    assert cells.client.ok("GET", "/v1/workspaces")["workspaces"] == []


def test_removing_a_paused_cell_leaves_its_named_workspace(rig):
    cells = Keeper(rig)
    cells.open(script="echo 1 >f", query="?workspace=w")
    cells.pause()
    cells.delete()
    assert cells.client.ok("GET", "/v1/workspaces/w/files/f") == b"1\n"


def test_quotas_refuse_a_new_pause_and_never_cost_a_kept_cell_its_files(rig):
    cells = Keeper(rig, quotas={"kept_cells": 2, "kept_cell_bytes": "1MiB", "cells": 3})
    cells.open("big", auto_pause=True)
    cells.open("small", auto_pause=True)
    cells.open()
    assert cells.post("pause").refusal == cells.post("fork?paused=true").refusal
    assert cells.post("pause").refusal == (403, "cell_quota")
    cells.delete("small")
    cells.sh("head -c 2M /dev/urandom >f", "big")
    cells.pause("big")
    assert b"bytes" in cells.post("pause").body and cells.sh("echo alive") == "alive\n"
    refused = cells.client.ask("POST", "/v1/cells", {"auto_pause": True})
    assert refused.refusal == (403, "cell_quota")
    cells.open("second"), cells.open("third")
    assert cells.post("resume", "big").refusal == (429, "full")
    cells.delete("third")
    cells.resume("big")
    cells.sh("rm f", "big")
    cells.pause("big")
    assert cells.pause()["state"] == "paused"
    assert rig.await_records("refused", code="cell_quota")


@pytest.mark.only_on("root")
def test_at_the_quota_a_cell_cannot_grow_past_its_disk_by_resuming(rig):
    cells = Keeper(rig, lines="limits { disk 4MiB }", quotas={"kept_cell_bytes": "5MiB"})
    cells.open()
    for name in "fg":
        cells.resume()
        cells.sh(f"head -c 3M /dev/urandom >{name}")
        cells.pause()
    assert cells.post("resume").refusal == (403, "cell_quota")
    assert list(cells.exported()) == ["f", "g"]


def test_a_paused_cell_expires_with_a_record_and_a_running_one_does_not(rig):
    cells = Keeper(rig, quotas={"cell_expiry": "1s"}, keep_results="1s")
    cells.open("running", auto_pause=True)
    cells.open(script="echo 1 >f")
    cells.pause()
    host.wait_until(lambda: cells.acts("remove"), "the cell to expire")
    assert [(act["name"], act["cause"]) for act in cells.acts("remove")] == [("c", "expired")]
    assert cells.states() == {"running": "running"} and cells.stored() == ["running"]


def test_once_its_result_has_expired_a_cell_gives_what_the_log_has_of_its_last_sandbox(rig):
    cells = Keeper(rig, keep_results="1s")
    cells.open()
    for _ in range(2):
        cells.pause()
        last = cells.resume()["task_id"]
    cells.delete()
    cells.open("c.9-0123abcd")
    host.wait_until(lambda: not (rig.sealcell.state / "spool-1/a/c").exists(), "the sweep")
    result = cells.status()
    assert (result["task_id"], result["reason"], result["from_log"]) == (last, "exited", True)


def test_the_result_of_a_paused_cell_that_was_deleted_says_that_its_files_are_gone(rig):
    cells = Keeper(rig)
    cells.open()
    cells.pause()
    assert cells.delete()["state"] == "removed"
    result = cells.status()
    assert (result["reason"], result["cleanup"]["processes_remaining"]) == ("paused", 0)
    assert "files are gone" in result["hint"] and "resume" not in result["hint"]
