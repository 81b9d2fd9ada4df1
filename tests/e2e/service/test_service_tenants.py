"""Tenants: their tokens, what keeps them apart, quotas, shares and reloads."""

import hashlib
import json
import os

import pytest
from support import host
from support.service_contract import OPERATIONS
from support.service_rig import rig_fixture  # noqa: F401
from support.serving import new_token

TRUE = {"command": ["true"]}
PORT = 8000
KINDS = ("done", "live", "cell", "paused", "space")
# What makes a request sound, by the last part of its route, so that only its id can be refused.
BODIES = {
    "exec": TRUE,
    "stdin": b"typed",
    "signal": {"signal": "SIGKILL"},
    "resize": {"rows": 1, "cols": 1},
    "extend": {"seconds": 1},
    "{path}": b"changed",
    "archive": bytes(1024),
}
QUERIES = {
    "stat": "?path=note",
    "watch": "?path=note",  # no folder, since that watch would never end
    "mkdir": "?path=made",
    "move": "?path=note&to=moved",
    "restore": "?checkpoint=1",
}
MAKING_ROUTES = [("POST", "/v1/tasks"), ("POST", "/v1/cells")]
OTHER_ROUTES = [route for route in OPERATIONS if route not in MAKING_ROUTES]


def try_route(client, route, name):
    method, template = route
    last = template.rpartition("/")[2]
    target = template.format(id=name, path="note", port=PORT, exec="shell") + QUERIES.get(last, "")
    return client.ask(method, target, BODIES.get(last) if method in ("POST", "PUT") else None)


def furnish(rig, name, client):
    """Gives a tenant one thing of each of the KINDS."""
    note = {"input_files": [{"path": "note", "content": f"private to {name}"}]}
    kept = {"task_id": f"{name}-done", "artifacts": ["note"], **note}
    client.run("cat", "note", query=f"?workspace={name}-space", **kept)
    for kind in ("cell", "paused"):
        client.ok("POST", "/v1/cells", {"cell_id": f"{name}-{kind}", **note})
    client.ok("POST", f"/v1/cells/{name}-paused/pause")
    shell = {"task_id": "shell", "command": ["sh", "-c", "cat note; exec cat"], "tty": True}
    client.ok("POST", f"/v1/cells/{name}-cell/exec?wait=false", shell)
    rig.hold(client, f"{name}-live")
    rig.await_running(f"{name}-live")


def assert_out_of_reach(client, other):
    for route in OTHER_ROUTES:
        unknown = try_route(client, route, "nothing")
        for thing in (f"{other}-{kind}" for kind in KINDS if "{id}" in route[1]):
            reply = try_route(client, route, thing)
            body = reply.body.replace(thing.encode(), b"nothing")
            assert (reply.status, body) == (404, unknown.body), route
        assert other.encode() not in unknown.body, route


@pytest.mark.parametrize(
    "backends",
    [
        pytest.param(["namespace"] * 3, id="host"),
        pytest.param(["namespace", "gvisor", "microvm"], id="guests", marks=pytest.mark.microvm),
    ],
)
def test_tenants_see_nothing_of_one_another_on_any_route(rig, backends):
    lines = f"accept emulation\nnetwork {{ listen {PORT} }}"
    policies = {"default": rig.policy("any", lines, rig.gated_policy)}
    backends = dict(zip(("north", "east", "west"), backends))
    tenants = {
        name: {"backend": backend, "policies": policies, "pool": {"max": 0}}
        for name, backend in backends.items()
    }
    clients = dict(zip(tenants, rig.serve(tenants, running=8)))
    for name, client in clients.items():
        furnish(rig, name, client)
    for name, other in (("north", "east"), ("east", "west"), ("west", "north")):
        assert_out_of_reach(clients[name], other)

    # The MAKING_ROUTES: another tenant's names are free, and lead to nothing of theirs.
    north = clients["north"]
    assert north.run("ls", query="?workspace=east-space", task_id="east-done")["stdout"] == ""
    for name in ("west-cell", "west-paused"):
        north.ok("POST", "/v1/cells?workspace=west-space", {"cell_id": name})
        assert north.ok("GET", f"/v1/cells/{name}/files")["files"] == []
        north.ok("POST", f"/v1/cells/{name}/pause")
        north.ok("DELETE", f"/v1/cells/{name}")

    for name, client in clients.items():
        rig.release(f"{name}-live")
        result = client.ok("GET", f"/v1/tasks/{name}-live?wait=true")
        assert (result["backend"], result["exit_code"]) == (backends[name], 0)
        note = f"private to {name}".encode()
        assert client.ok("GET", f"/v1/cells/{name}-cell/files/note") == note
        shell = client.ok("GET", f"/v1/cells/{name}-cell/execs/shell")
        assert (shell["tty"], shell["stdout_bytes"]) == ({"rows": 24, "cols": 80}, len(note))
        assert note in client.ok("GET", f"/v1/cells/{name}-paused/export")
        assert client.ok("GET", f"/v1/tasks/{name}-done/artifacts/note") == note
        receipt = client.ok("GET", f"/v1/tasks/{name}-done/receipt")
        assert {json.loads(record["line"])["tenant"] for record in receipt["records"]} == {name}
        assert client.ok("DELETE", f"/v1/workspaces/{name}-space") == {"removed": f"{name}-space"}
    assert clients["east"].ok("GET", "/v1/usage")["tasks"] == 2

    # The control: each of those requests does find what is the tenant's own.
    furnish(rig, "own", north)
    rig.release("own-live")  # or its streams would not end; the same for the shell
    north.ok("POST", "/v1/cells/own-cell/execs/shell/signal", BODIES["signal"])
    for route in sorted(OTHER_ROUTES, key=lambda route: route[0] == "DELETE"):
        statuses = (try_route(north, route, f"own-{kind}").status for kind in KINDS)
        assert any(status not in (400, 404) for status in statuses), route


def test_only_the_health_check_needs_no_token_and_the_metrics_token_reads_only_metrics(rig):
    token, sha256 = new_token()
    rig.serve({"a": {}, "b": {}}, metrics_token_sha256=sha256)
    for given, open_routes in [
        (None, {"/healthz", "/livez"}),
        (rig.tokens["a"][1], {"/healthz", "/livez"}),
        (token, {"/healthz", "/livez", "/metrics"}),
    ]:
        client = rig.client(token=given)
        for method, template in OPERATIONS:
            reply = client.ask(method, template.format(id="x", path="x", port=80, exec="x"))
            assert reply.status == (200 if template in open_routes else 401)
    assert b'tenant="b"' in client.ok("GET", "/metrics")


def test_the_token_command_makes_a_token_that_the_log_never_holds(rig):
    made = json.loads(rig.sealcell("token", "--json").stdout)
    rig.tokens["a"] = made["token"], made["token_sha256"]
    [client] = rig.serve({"a": {}})
    assert client.run("true")["exit_code"] == 0
    log = rig.sealcell("audit", "export").stdout
    assert made["token"] not in log and made["token_sha256"] not in log


@pytest.mark.microvm
def test_a_reload_moves_a_tenant_to_microvm_and_drops_nothing(rig):
    emulated = {"default": rig.policy("any", "accept emulation", rig.gated_policy)}
    tenant = {"policies": emulated, "pool": {"max": 1}}
    [client] = rig.serve({"a": tenant}, running=1)
    assert (rig.hold(client, "before"), rig.hold(client, "queued")) == ("running", "queued")
    rig.configure({"a": tenant | {"backend": "microvm", "pool": {"max": 0}}}, running=1)
    assert rig.service.reload() == "sealcell: reloaded"
    for name, backend in (("before", "namespace"), ("queued", "microvm")):
        rig.release(name)
        result = client.ok("GET", f"/v1/tasks/{name}?wait=true")
        assert (result["backend"], result["stdout"]) == (backend, "waiting\nthrough\n")
    [record] = rig.await_records("service", event="reloaded")
    assert record["config_sha256"] == hashlib.sha256(rig.config.read_bytes()).hexdigest()
    assert record["settings"]["tenants"]["a"]["policies"][0]["backend"] == "microvm"


def test_queued_tasks_outlive_a_reload_that_changes_their_limits(rig):
    def configure(wall):
        policy = rig.policy("timed", f"limits {{ wall {wall} }}", rig.gated_policy)
        return {"a": {"policies": {"default": policy}}}

    [client] = rig.serve(configure("10m"), running=1)
    names = [f"t{number}" for number in range(8)]
    for name in names:
        rig.hold(client, name)
    configure("20m")
    rig.service.reload()
    for name in names:
        rig.release(name)
        assert client.ok("GET", f"/v1/tasks/{name}?wait=true")["state"] == "destroyed"


def test_a_reload_withdraws_tokens_and_a_bad_one_changes_nothing(rig):
    stays, goes = rig.serve({"stays": {}, "goes": {}})
    rig.config.write_text("{")
    assert "nothing has changed" in rig.service.reload()
    assert goes.run("true")["exit_code"] == 0
    goes.ok("POST", "/v1/cells", {"cell_id": "left"})
    rig.configure({"stays": {}})
    rig.service.reload()
    assert goes.ask("POST", "/v1/tasks", TRUE).refusal == (401, "unauthorized")
    assert stays.run("true")["exit_code"] == 0
    host.wait_until(lambda: rig.records("transition", task="left", state="destroyed"), "the cell")


def test_a_request_chooses_among_its_tenants_policies_and_the_default_goes_by_name(rig):
    [client] = rig.serve({"a": {"policies": {"build": "low", "default": "medium"}}})
    assert client.run("true")["policy"]["name"] == "medium"
    assert client.run("true", query="?policy=build")["policy"]["name"] == "low"


@pytest.mark.parametrize(
    "tenant, words",
    [
        ({"policies": {"default": "low"}, "ceiling": "medium"}, "policies: default"),
        ({"policies": {"a": "low", "b": "medium"}}, "must be named 'default'"),
        ({"policies": {"default": "absent.policy"}}, "absent.policy"),
        ({"backend": "process"}, "namespace"),
        ({"backend": "docker"}, "docker"),
        ({"monitor": "firecracker"}, "none of the tenant's policies runs on the microvm backend"),
        ({"monitor": "xen", "backend": "microvm"}, "'xen'; use qemu or firecracker"),
        ({"monitor": 1}, "monitor: must be"),
        ({"token_sha256": "secret"}, "sealcell token"),
        ({"quotas": {"runing": 1}}, "runing"),
        ({"quotas": {"running": 0}}, "running"),
        ({"pool": {"min": 3, "max": 2}}, "min is more than max"),
    ],
)
def test_a_bad_configuration_is_refused_with_its_place(rig, tenant, words):
    rig.configure({"a": tenant})
    refused = rig.sealcell("serve", "--socket", rig.socket, "--config", rig.config)
    assert refused.returncode == 2
    assert "tenant a" in refused.stderr and words in refused.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_saved_on_windows_reads_the_same(rig, encoding):
    rig.configure({"a": {}})
    text = json.dumps(json.loads(rig.config.read_text()), indent=2)
    rig.config.write_text(text, encoding=encoding, newline="\r\n")
    rig.start("--config", rig.config)
    assert rig.client("a").run("true")["exit_code"] == 0


@pytest.fixture
def folder_of_another_tenant(rig):
    """With its policy's parent, its secret and its revoke command, each in a folder of its own."""
    folder = rig.box.make_folder("shared")
    for name in ("policy", "secret", "command", "plain"):
        (folder / name).mkdir()
        (folder / name / "file").write_text('extends "medium"\n' if name == "policy" else "text\n")
    credential = f"""
        network {{ allow "api.example.org" port 443 }}
        credential api {{
            from file "{folder}/secret/file"; header "X-Key" "{{}}"
            allow GET "https://api.example.org/*"; revoke command "/bin/sh", "{folder}/command/file"
        }}
    """
    rig.other = {"policies": {"default": rig.policy("other", credential, folder / "policy/file")}}
    return folder


def test_no_task_can_read_the_services_own_files(rig, folder_of_another_tenant):
    folder = folder_of_another_tenant
    rig.config = folder / "plain/service.json"
    reader = {"policies": {"default": rig.policy("reader", f'filesystem {{ read "{folder}" }}')}}
    client, _ = rig.serve({"a": reader, "b": rig.other})
    script = 'cd "$0"; for f in */*; do cat $f >/dev/null 2>&1 && echo $f; done'
    assert client.run("sh", "-c", script, str(folder))["stdout"] == "command/file\nplain/file\n"


def test_no_policy_may_write_what_the_service_trusts(rig, folder_of_another_tenant):
    folder = folder_of_another_tenant

    def tenants(rules):
        writer = rig.policy("writer", f"filesystem {{ {rules} }}")
        return {"a": {"policies": {"default": writer}}, "b": rig.other}

    for name in ("policy", "secret", "command"):
        rig.configure(tenants(f'write "{folder / name}"'))
        refused = rig.sealcell("serve", "--socket", rig.socket, "--config", rig.config, timeout=10)
        assert f"the task could write '{folder / name}/file'" in refused.stderr

    rig.socket = folder / "plain/api.sock"
    rules = f'write "{folder}/plain", "{folder}/policy"; deny "{folder}/policy"'
    client, _ = rig.serve(tenants(rules))
    assert client.run("test", "-S", str(rig.socket))["exit_code"] == 1


def test_queued_tasks_push_no_result_out(rig):
    [client] = rig.serve({"a": {"quotas": {"results": 2}}}, running=1)
    for name in ("first", "second", "third"):
        client.run("true", task_id=name)
    for name in "abcd":
        rig.hold(client, name)
    (rig.sealcell.state / "spool-1/a/ancient").mkdir()
    os.utime(rig.sealcell.state / "spool-1/a/ancient", (0, 0))
    rig.service.reload()
    host.wait_until(lambda: not (rig.sealcell.state / "spool-1/a/ancient").exists(), "the sweep")
    assert "from_log" in client.ok("GET", "/v1/tasks/first")
    assert "from_log" not in client.ok("GET", "/v1/tasks/third")


def test_full_quotas_are_429_and_hold_up_no_other_tenant(rig):
    quotas = {"running": 1, "queued": 1, "cells": 1}
    busy, hasty, idle = rig.serve(
        {"busy": {"quotas": quotas}, "hasty": {"quotas": {"tasks_per_minute": 1}}, "idle": {}}
    )
    assert (rig.hold(busy, "one"), rig.hold(busy, "two")) == ("running", "queued")
    assert busy.ask("POST", "/v1/tasks", TRUE).refusal == (429, "full")
    busy.ok("POST", "/v1/cells", {})
    assert busy.ask("POST", "/v1/cells", {}).refusal == (429, "full")
    hasty.run("true")
    limited = hasty.ask("POST", "/v1/tasks", TRUE)
    assert limited.refusal == (429, "rate_limited")
    assert 1 <= int(limited.headers["Retry-After"]) <= 60
    assert idle.run("true")["exit_code"] == 0


def test_workspaces_are_capped_in_number_and_bytes(rig):
    [client] = rig.serve({"a": {"quotas": {"workspaces": 1, "workspace_bytes": "1MiB"}}})
    client.run("true", query="?workspace=one")
    assert client.ask("POST", "/v1/cells?workspace=two", {}).refusal == (403, "workspace_quota")
    client.run("sh", "-c", "head -c 2000000 /dev/urandom > big", query="?workspace=one")
    assert client.ask("POST", "/v1/tasks?workspace=one", TRUE).refusal == (403, "workspace_quota")
    assert client.ok("GET", "/v1/workspaces")["workspaces"][0]["checkpoint"] == 2
    client.ok("DELETE", "/v1/workspaces/one")
    assert client.run("true", query="?workspace=two")["exit_code"] == 0


def test_the_queue_is_served_by_shares(rig):
    large, small = rig.serve({"large": {"share": 3}, "small": {}}, running=1)
    rig.hold(small, "gate")
    for number in range(8):
        for name, client in (("small", small), ("large", large)):
            client.run("true", query="?wait=false", task_id=f"{name}{number}")
    rig.release("gate")
    large.ok("GET", "/v1/tasks/large7?wait=true")
    small.ok("GET", "/v1/tasks/small7?wait=true")
    order = [record["tenant"] for record in rig.records("transition", state="running")]
    assert order[1:9].count("large") in (6, 7)


def test_one_tenant_cannot_take_the_last_place(rig):
    greedy, other = rig.serve({"greedy": {}, "other": {}}, running=4)
    assert [rig.hold(greedy, name) for name in "abcd"] == 3 * ["running"] + ["queued"]
    assert rig.hold(other, "e") == "running"


def test_the_operator_reaches_a_tenants_tasks_and_workspaces_by_its_name(rig):
    [client] = rig.serve({"acme": {}})
    client.run("touch", "file", query="?workspace=space")
    rig.hold(client, "job")
    rig.await_running("job")
    assert "acme" in rig.sealcell("ps").stdout
    assert rig.sealcell("cancel", "job").returncode == 1
    assert rig.sealcell("cancel", "--tenant", "acme", "job").returncode == 0
    assert client.ok("GET", "/v1/tasks/job?wait=true")["reason"] == "cancelled"
    assert "space" not in rig.sealcell("workspace", "ls").stdout
    assert "b/file" in rig.sealcell("workspace", "diff", "--tenant", "acme", "space").stdout
    assert "not a tenant's name" in rig.sealcell("workspace", "gc", "--tenant", "..").stderr
