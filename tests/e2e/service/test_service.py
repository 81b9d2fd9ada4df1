"""Tasks and cells over HTTP. Every exchange is also held to docs/openapi.yaml."""

import http.client
import json
import os
import re
import subprocess

import jsonschema
import pytest
from conftest import ROOT
from prometheus_client.parser import text_string_to_metric_families
from support import host
from support.box import AS_NOBODY
from support.service_contract import OPERATIONS, SPEC
from support.service_rig import rig_fixture  # noqa: F401


def test_the_openapi_file_has_the_routes_of_the_service_and_no_others():
    table = (ROOT / "programs/frontend/routes.c").read_text()
    routes = re.findall(r'\{"([A-Z]+)", "(/[^"]*)"', table)
    templates = [(verb, path.replace(":", "{id}").replace("*", "{path}")) for verb, path in routes]
    templates = [(verb, path.replace("@", "{exec}")) for verb, path in templates]
    templates.remove(("ANY", "/v1/cells/{id}/ports/{path}"))
    for verb in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"):
        templates.append((verb, "/v1/cells/{id}/ports/{port}/{path}"))
    assert sorted(templates) == sorted(OPERATIONS)
    for schema in SPEC["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)


def test_with_no_configuration_it_runs_a_request_under_medium(rig):
    rig.start()
    request = json.loads((ROOT / "examples/requests/python.json").read_text())
    result = rig.client().ok("POST", "/v1/tasks", request)
    direct = json.loads(rig.sealcell("run", "--request", "-", input=json.dumps(request)).stdout)
    assert (result["exit_code"], result["policy"]["name"]) == (0, "medium")
    assert (result["stdout"], result["policy"]) == (direct["stdout"], direct["policy"])
    assert result["cleanup"]["processes_remaining"] == 0


@pytest.mark.only_on("root")
def test_with_no_configuration_it_serves_no_other_user(rig):
    rig.start()
    assert rig.socket.stat().st_mode & 0o777 == 0o600
    rig.socket.chmod(0o666)
    os.rename(rig.socket, opened := rig.socket.with_name("opened.sock"))
    curl = ["curl", "-s", "--noproxy", "*", "--unix-socket", opened, "http://localhost/v1/tasks"]
    assert "unauthorized" in subprocess.check_output([*AS_NOBODY, *curl], text=True)


def test_a_submitted_task_can_be_followed_to_its_artifacts_and_receipt(rig, tmp_path):
    client, follower = rig.serve_owner(), rig.client()
    request = rig.gated("job") | {"artifacts": ["out/*"]}
    request["command"][2] += r"; mkdir out; printf '\377' | tee 'out/a b' >&2; ln -s a\ b out/link"
    accepted = client.ask("POST", "/v1/tasks?wait=false", request)
    assert (accepted.status, accepted.headers["Location"]) == (202, "/v1/tasks/job")
    assert client.ok("GET", "/v1/tasks") == {"tasks": [{"task_id": "job", "state": "running"}]}
    assert client.ask("GET", "/v1/tasks/job/receipt").refusal == (409, "not_finished")

    follower.send("GET", "/v1/tasks/job/stdout")
    stream = follower.connection.getresponse()
    assert stream.readline() == b"waiting\n"
    assert client.ok("GET", "/v1/tasks/job")["state"] == "running"
    rig.release("job")
    assert stream.read() == b"through\n"

    assert client.ok("GET", "/v1/tasks/job?wait=true")["stderr_base64"] == "/w=="
    assert client.ok("GET", "/v1/tasks/job/stdout?offset=8") == b"through\n"
    assert client.ok("GET", "/v1/tasks/job/stderr") == b"\xff"
    assert client.ok("GET", "/v1/tasks/job/artifacts/out/a%20b") == b"\xff"
    assert client.ok("GET", "/v1/tasks/job/artifacts/out/link") == b"\xff"
    for path in ("out", "../result.json", "%2e%2e%2fresult.json", "%2fetc/passwd"):
        assert client.ask("GET", f"/v1/tasks/job/artifacts/{path}").status == 404
    (tmp_path / "receipt").write_bytes(client.ask("GET", "/v1/tasks/job/receipt").body)
    key = rig.sealcell("audit", "key").stdout.strip()
    verified = rig.sealcell("audit", "verify", "--key", key, "--receipt", tmp_path / "receipt")
    assert verified.returncode == 0, verified.stderr


def test_a_running_or_a_queued_task_can_be_cancelled(rig):
    [client] = rig.serve({"a": {}}, running=1)
    assert (rig.hold(client, "first"), rig.hold(client, "second")) == ("running", "queued")
    assert client.ok("POST", "/v1/tasks/second/cancel")["error"]["code"] == "withdrawn"
    result = client.ok("POST", "/v1/tasks/first/cancel")
    assert (result["reason"], result["state"]) == ("cancelled", "destroyed")
    assert rig.records("transition", task="second") == []


def test_a_retried_task_id_never_runs_twice(rig):
    [client] = rig.serve({"a": {}}, running=1)
    rig.hold(client, "once")
    joiners = [rig.client("a") for _ in range(3)]
    for joiner in joiners:
        joiner.send("POST", "/v1/tasks", rig.gated("once"))
    other = {"task_id": "once", "command": ["true"]}
    assert client.ask("POST", "/v1/tasks", other).refusal == (409, "duplicate_task")
    rig.release("once")
    [first] = {joiner.receive().body for joiner in joiners}

    for behind_another in (False, True):
        if behind_another:
            rig.hold(client, "ahead")
        assert client.ask("POST", "/v1/tasks?wait=false", rig.gated("once")).body == first
        assert client.ask("POST", "/v1/tasks?wait=false", other).refusal == (409, "duplicate_task")
    assert len(rig.records("transition", task="once", state="running")) == 1


def test_an_expired_result_is_told_from_the_log_and_still_never_runs_twice(rig):
    [client] = rig.serve({"a": {}}, keep_results="1s")
    request = {"task_id": "old", "command": ["sh", "-c", "echo hi; exit 3"]}
    client.ok("POST", "/v1/tasks", request)
    host.wait_until(lambda: "from_log" in client.ok("GET", "/v1/tasks/old"), "the sweep")
    assert client.ok("GET", "/v1/tasks/old")["exit_code"] == 3
    assert client.ask("GET", "/v1/tasks/old/stdout").refusal == (410, "not_kept")
    assert client.ask("POST", "/v1/tasks", request).refusal == (409, "duplicate_task")


def test_requests_that_are_bad_or_widen_the_policy_are_refused_by_name(rig):
    client = rig.serve_owner("--with", 'commands { deny "curl" }')
    true = {"command": ["true"]}
    for target, body, refusal, words in [
        ("/v1/tasks", b"{", (400, "invalid_request"), "request"),
        ("/v1/tasks", b"[" * 5000, (400, "invalid_request"), "request"),
        ("/v1/tasks", {}, (400, "invalid_request"), "command"),
        ("/v1/tasks", true | {"comand": 1}, (400, "invalid_request"), "comand"),
        ("/v1/tasks", true | {"task_id": "../x"}, (400, "invalid_request"), "task_id"),
        ("/v1/tasks?wait=soon", true, (400, "invalid_request"), "wait"),
        ("/v1/tasks?workspace=..", true, (400, "invalid_request"), "workspace"),
        ("/v1/tasks?backend=process", true, (400, "invalid_request"), "backend"),
        ("/v1/tasks", true | {"project": "/nonexistent"}, (400, "invalid_request"), "'project'"),
        ("/v1/cells", {"project": "/nonexistent"}, (400, "invalid_request"), "'project'"),
        ("/v1/tasks?project=/nonexistent", true, (400, "invalid_request"), "'project'"),
        ("/v1/cells?project=/nonexistent", {}, (400, "invalid_request"), "'project'"),
        ("/v1/tasks?policy=low", true, (403, "unknown_policy"), "low"),
        ("/v1/tasks", true | {"limits": {"pids": 99999}}, (403, "widens_policy"), "pids"),
        ("/v1/tasks", {"command": ["curl"]}, (403, "command_denied"), "curl"),
        ("/v1/cells", {"idle_seconds": 7200}, (403, "widens_policy"), "idle_seconds"),
        ("/v1/usage", None, (405, "wrong_method"), "GET"),
        ("/v2/tasks", true, (404, "not_found"), "route"),
    ]:
        reply = client.ask("POST", target, body)
        assert reply.refusal == refusal, reply.body
        assert words in reply.json["error"]["message"]
    assert rig.records("transition") == []


def test_a_cell_keeps_its_files_and_ends_with_a_proof(rig):
    client = rig.serve_owner()
    cell = client.ok("POST", "/v1/cells", {"artifacts": ["sum"]})["cell_id"]
    files = f"/v1/cells/{cell}/files"
    assert [listed["cell_id"] for listed in client.ok("GET", "/v1/cells")["cells"]] == [cell]
    assert client.ok("PUT", f"{files}/src/a.py", b"print(6 * 7)")["size"] == 12
    client.run_in(cell, "sh", "-c", "python3 src/a.py > sum; ln -s /etc out")
    assert client.ok("GET", f"{files}/sum") == b"42\n"
    assert [file["name"] for file in client.ok("GET", f"{files}?path=src")["files"]] == ["a.py"]
    passwd = client.run_in(cell, "cat", "/etc/passwd")["stdout"].encode()
    for path in ("../etc/passwd", "%2Fetc/passwd", "out/passwd"):
        assert client.ok("GET", f"{files}/{path}") == passwd
    assert client.ask("GET", f"{files}/src").status == 422
    late = client.run_in(cell, "sleep", "60", limits={"wall_time_seconds": 0.1})
    assert late["reason"] == "wall_time"
    assert client.ok("GET", f"/v1/cells/{cell}")["state"] == "running"

    result = client.ok("DELETE", f"/v1/cells/{cell}")
    assert (result["state"], result["cleanup"]["workspace_removed"]) == ("destroyed", True)
    assert client.ok("GET", f"/v1/tasks/{cell}/artifacts/sum") == b"42\n"
    assert client.ok("DELETE", f"/v1/cells/{cell}") == result
    assert client.ask("POST", f"/v1/cells/{cell}/exec", {"command": ["true"]}).status == 404
    assert len(rig.records("exec", task=cell)) == 3


def test_an_idle_cell_ends_by_itself(rig):
    client = rig.serve_owner()
    cell = client.ok("POST", "/v1/cells", {"idle_seconds": 0.2})["cell_id"]
    host.wait_until(lambda: client.ok("GET", f"/v1/cells/{cell}")["state"] == "destroyed", "idling")
    assert client.ok("GET", "/v1/cells") == {"cells": []}


def test_usage_and_metrics_count_what_ran(rig):
    client = rig.serve_owner()
    results = [client.run("echo", "hello"), client.run("sh", "-c", "kill -9 $$")]
    usage = client.ok("GET", "/v1/usage")
    assert (usage["tasks"], usage["output_bytes"]) == (2, 6)
    assert usage["cpu_time_ms"] == sum(result["usage"]["cpu_time_ms"] for result in results)
    families = text_string_to_metric_families(client.ok("GET", "/metrics").decode())
    [ended] = [family.samples for family in families if family.name == "sealcell_tasks"]
    assert {sample.labels["reason"]: sample.value for sample in ended} == {
        "exited": 1,
        "signaled": 1,
    }


def test_sigterm_lets_tasks_finish_and_takes_no_more(rig):
    [client] = rig.serve({"a": {}}, running=1)
    rig.hold(client, "running")
    rig.hold(client, "queued")
    cell = client.ok("POST", "/v1/cells", {})["cell_id"]
    assert client.ok("GET", "/healthz") == {"status": "ok"}
    rig.service.process.terminate()
    host.wait_until(lambda: client.ask("GET", "/healthz").status == 503, "the drain")
    assert client.ask("POST", "/v1/tasks", {"command": ["true"]}).refusal == (503, "draining")
    rig.release("running")
    rig.release("queued")
    assert rig.service.process.wait(60) == 0
    ended = rig.records("transition", state="collecting")
    assert {record["task"] for record in ended} == {"running", "queued"}
    [closed] = rig.records("transition", state="cancelled")
    assert (closed["task"], closed["reason"], closed["exit_code"]) == (cell, "cancelled", None)
    assert closed["message"].startswith("the service closed the cell")
    assert [record["event"] for record in rig.records("service")] == ["started", "stopped"]


def test_a_drain_that_runs_out_of_time_cancels(rig):
    [client] = rig.serve({"a": {}}, drain="100ms")
    client.send("POST", "/v1/tasks", rig.gated("stuck"))
    rig.await_running("stuck")
    assert rig.service.stop() == 0
    assert client.receive().json["reason"] == "cancelled"


@pytest.mark.parametrize("victims", ["foreman", "front", "all"])
def test_after_sigkill_a_restart_accounts_for_every_task_and_cell(rig, victims):
    [client] = rig.serve({"a": {}}, running=1)
    client.run("echo", "kept", task_id="done")
    rig.hold(client, "running")
    rig.hold(client, "queued")
    client.ok("POST", "/v1/cells", {"cell_id": "cell"})
    rig.await_running("running", "cell")
    host.wait_until(lambda: client.metric("pool_ready"), "a spare")
    foreman, front = [rig.service.process.pid], rig.pids("sealcell-frontend")
    everything = [*foreman, *host.descendants(*foreman)]
    rig.kill({"foreman": foreman, "front": front, "all": everything}[victims])
    host.wait_until(lambda: not any(map(host.living_name, everything)), "the old service to end")

    [client] = rig.serve({"a": {"pool": {"max": 0}}})
    rig.release("queued")
    assert client.ok("GET", "/v1/tasks/queued?wait=true")["exit_code"] == 0
    assert rig.box.resources().keys() == {"processes"}
    assert client.ok("GET", "/v1/tasks/done")["stdout"] == "kept\n"
    for target in ("/v1/tasks/running", "/v1/cells/cell"):
        result = client.ok("GET", target)
        assert (result["state"], result["cleanup"]["processes_remaining"]) == ("destroyed", 0)
        assert result["reason"] == ("crashed" if victims == "all" else "cancelled")


def test_a_killed_worker_costs_only_its_own_task(rig):
    client, follower, waiter = rig.serve_owner("--pool", "0"), rig.client(), rig.client()
    waiter.send("POST", "/v1/tasks", rig.gated("victim"))
    rig.await_running("victim")
    workers = rig.pids("sealcell-worker")
    rig.hold(client, "bystander")
    follower.send("GET", "/v1/tasks/victim/stdout")
    stream = follower.connection.getresponse()
    rig.kill(workers)
    with pytest.raises(http.client.IncompleteRead):
        stream.read()
    result = waiter.receive().json
    assert (result["reason"], result["state"]) == ("crashed", "destroyed")
    assert client.ask("GET", "/v1/tasks/victim/stdout").refusal == (410, "not_kept")
    rig.release("bystander")
    assert client.ok("GET", "/v1/tasks/bystander?wait=true")["exit_code"] == 0
