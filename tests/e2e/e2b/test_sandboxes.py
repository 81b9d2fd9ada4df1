"""A sandbox's life, over plain HTTP."""

import itertools
import json
import subprocess
from datetime import datetime, timedelta, timezone
from pathlib import Path
from urllib.parse import quote, urlencode

from support import host
from support.e2b_rig import Sandbox


def test_a_sandbox_starts_in_its_home_which_is_the_workspace(e2b, backend):
    box = e2b.create(envVars={"A": "b"})
    script = 'pwd -P; echo ~ $A; echo x >f; cat /workspace/f; getent passwd $(id -u) | cut -d: -f6'
    assert box.run("sh", "-c", script)["stdout"] == "/home/user\n/home/user b\nx\n/home/user\n"
    assert box.run("sh", "-c", "id -un; id -gn; echo $USER")["stdout"] == "user\n" * 3
    assert box.control("DELETE").status == 204
    assert e2b.native().ok("GET", f"/v1/tasks/{box.id}/receipt")


def test_an_access_token_is_for_one_sandbox_and_dies_with_it(e2b):
    box, other = e2b.create(), e2b.create()
    assert box.ask("GET", "/health").status == 204
    for token in (other.token, e2b.key(), box.token[:-1], "", None):
        reply = box.ask("GET", "/health", headers={"X-Access-Token": token})
        assert (reply.status, reply.json["code"]) == (401, 401)
    assert e2b.ask("POST", "/sandboxes", {}, {"X-API-Key": box.token}).status == 401
    assert e2b.ask("GET", "/v1/cells", None, {"Authorization": f"Bearer {box.token}"}).status == 401
    box.control("DELETE")
    reply = box.ask("GET", "/health")
    assert reply.status == 502 and "was not found" in reply.json["message"]


def state_of(box):
    reply = box.control("GET")
    return reply.json["state"] if reply.status == 200 else reply.status


def lifetime(box):
    info = box.control("GET").json
    start, end = (datetime.fromisoformat(info[name]) for name in ("startedAt", "endAt"))
    return (end - start).total_seconds()


def test_a_key_may_have_the_prefix_that_some_sdks_insist_on(e2b):
    assert e2b.ask("GET", "/sandboxes", None, {"X-API-Key": f"e2b_{e2b.key()}"}).json == []
    for headers in ({"X-API-Key": "e2b_00"}, {}):
        reply = e2b.ask("GET", "/sandboxes", None, headers)
        assert reply.json["code"] == 401 and "X-API-Key" in reply.json["message"]


def test_a_gateways_own_key_does_not_disturb_the_native_routes(e2b):
    headers = {"X-API-Key": "the gateway's", "Authorization": f"Bearer {e2b.key()}"}
    for path in ("/v1/cells", "/metrics", "/healthz", "/livez"):
        assert e2b.ask("GET", path, None, headers).status == 200


def test_another_tenants_sandbox_and_a_native_cell_are_not_found(e2b):
    box = e2b.create()
    native = e2b.native("b").ok("POST", "/v1/cells", {})["cell_id"]
    calls = [("GET", ""), ("DELETE", ""), ("POST", "/connect"), ("POST", "/pause")]
    for name, (method, rest) in itertools.product((box.id, native), calls):
        assert e2b.control(method, f"/sandboxes/{name}{rest}", tenant="b").json["code"] == 404
    assert e2b.control("GET", "/v2/sandboxes", tenant="b").json == []


def test_a_token_does_not_open_another_tenants_cell_of_the_same_id(e2b):
    box = e2b.create("b")
    e2b.native("a").ok("POST", "/v1/cells", {"cell_id": box.id, "workspace_is_home": True})
    assert e2b.control("DELETE", f"/sandboxes/{box.id}", tenant="b").status == 204
    assert box.ask("GET", "/health").status == 502


def test_a_template_is_one_of_the_tenants_policies(e2b):
    small = e2b.policy("small", "limits { memory 256MiB; wall 1m }")
    e2b.serve({"a": {"policies": {"default": "medium", "small": small}}})
    assert e2b.create().created["templateID"] == "base"
    box = e2b.create(templateID="small", timeout=300)
    assert (box.control("GET").json["memoryMB"], lifetime(box)) == (256, 60)
    assert box.control("POST", "/connect", {"timeout": 300}).status == 200
    assert box.control("POST", "/timeout", {"timeout": 300}).status == 403
    assert lifetime(box) == 60


def test_what_cannot_be_done_is_refused_by_its_name(e2b):
    for body, status, words in [
        ({"templateID": "nope"}, 404, "'nope' was not found"),
        ({"templateID": 1}, 400, "templateID"),
        ({"timeout": 0}, 400, "timeout"),
        ({"timeout": "5"}, 400, "timeout"),
        ({"timeout": 3601}, 403, "at most 3600 seconds"),
        ({"metadata": {"a": 1}}, 400, "metadata"),
        ({"envVars": []}, 400, "envVars"),
        ({"allow_internet_access": "no"}, 400, "allow_internet_access"),
        ({"mcp": {"exa": {}}}, 501, "'mcp'"),
        ({"volumeMounts": [{}]}, 501, "'volumeMounts'"),
        ({"network": {"allowOut": ["example.org"]}}, 501, "'allowOut'"),
        ({"network": {"denyOut": ["192.0.2.1"]}}, 501, "'denyOut'"),
        (b"[", 400, "JSON object"),
        (b" " * (1024 * 1024 + 1), 413, "cap"),
    ]:
        reply = e2b.control("POST", "/sandboxes", body)
        assert (reply.status, reply.json["code"]) == (status, status), reply.body
        assert words in reply.json["message"]
    box = e2b.create(volumeMounts=[], mcp=None)
    for reply in (box.control("GET", "/metrics"), box.ask("GET", "/metrics")):
        assert reply.status == 501 and "/metrics" in reply.json["message"]
    assert box.rpc("no.Such/Method", {}).json["code"] == "unimplemented"
    assert len(e2b.control("GET", "/sandboxes").json) == 1


def test_the_internet_is_only_what_the_policy_has(e2b):
    online = e2b.policy("online", 'network { allow "example.org" port 443 }')
    e2b.serve({"a": {"policies": {"default": "medium", "online": online}}})
    for fields, expected in [
        ({"allow_internet_access": True}, False),
        ({"templateID": "online"}, True),
        ({"templateID": "online", "allow_internet_access": False}, False),
        ({"templateID": "online", "network": {"denyOut": ["0.0.0.0/0"]}}, False),
    ]:
        assert e2b.create(**fields).control("GET").json["allowInternetAccess"] == expected


def test_a_fork_and_a_resume_stay_offline_and_private(e2b):
    online = e2b.policy("online", 'network { allow "example.org" port 443 }')
    e2b.serve({"a": {"policies": {"default": online}}})
    private = {"allowPublicTraffic": False}
    box = e2b.create(allow_internet_access=False, network=private, metadata=None, envVars=None)
    fork = Sandbox(e2b, box.control("POST", "/fork", {}).json[0]["sandbox"])
    box.control("POST", "/pause")
    box.control("POST", "/connect")
    for info in (each.control("GET").json for each in (box, fork)):
        assert (info["allowInternetAccess"], info["network"]) == (False, private)


def test_set_timeout_may_shorten_but_connect_only_extends(e2b):
    box = e2b.create(timeout=1000)
    assert box.control("POST", "/connect", {"timeout": 5}).json == box.created
    assert lifetime(box) == 1000
    box.control("POST", "/connect", {"timeout": 2000})
    assert lifetime(box) >= 2000
    assert box.control("POST", "/timeout", {"timeout": 1}).status == 204
    host.wait_until(lambda: state_of(box) == 404, "its end")


def test_files_and_the_token_outlast_a_pause_and_a_restart(e2b, backend):
    box = e2b.create(metadata={"a": "b"}, envVars={"A": "c"})
    before = box.control("GET").json
    box.run("sh", "-c", "echo kept >~/f")
    assert [box.control("POST", "/pause").status for _ in range(2)] == [204, 409]
    assert box.ask("GET", "/health").status == 502
    assert box.control("POST", "/timeout", {"timeout": 5}).status == 404
    e2b.service.stop()
    e2b.serve()
    paused = box.control("GET").json
    changed = {name for name in before if before[name] != paused[name]}
    assert changed == {"state", "endAt", "allowInternetAccess"}
    assert box.control("POST", "/connect", {"timeout": 3600}).status == 403
    reply = box.control("POST", "/connect", {"timeout": 700})
    assert (reply.status, reply.json, lifetime(box)) == (201, box.created, 700)
    assert box.ask("GET", "/health").status == 204
    assert box.run("sh", "-c", "cat f; echo $A $PWD")["stdout"] == "kept\nc /home/user\n"
    assert box.control("GET").json["lifecycle"]["onTimeout"] == "kill"
    assert box.control("POST", "/resume", {}).status == 409
    box.control("POST", "/pause")
    assert [box.control("DELETE").status for _ in range(2)] == [204, 404]


def test_keeping_memory_is_refused_unless_an_older_sdk_asked_for_it_by_itself(e2b):
    def ask(target, body, version):
        agent = version and f"e2b-python-sdk/{version}"
        return e2b.ask("POST", target, body, {"X-API-Key": e2b.key(), "User-Agent": agent})

    creation = {"autoPause": True, "autoPauseMemory": True}
    box = e2b.create(autoPause=True, autoPauseMemory=False)
    pause = f"/sandboxes/{box.id}/pause"
    for version in (None, "2.52.0", "2.100.0", "3.0.0", "", "2"):
        for reply in ask("/sandboxes", creation, version), ask(pause, {"memory": True}, version):
            assert reply.status == 501 and "keep_memory" in reply.json["message"]
    assert ask(pause, {"memory": "yes"}, None).status == 400
    assert state_of(box) == "running"
    assert ask("/sandboxes", creation, "2.31.0").status == 201
    assert ask(pause, {"memory": True}, "2.31.0").status == 204
    box = e2b.create(autoPauseMemory=True)
    assert box.control("POST", "/pause", {"memory": False}).status == 204


def test_a_sandbox_pauses_at_its_timeout_and_wakes_for_its_own_token(e2b):
    box = e2b.create(autoPause=True, autoResume={"enabled": True})
    box.run("touch", "f")
    box.control("POST", "/timeout", {"timeout": 1})
    host.wait_until(lambda: state_of(box) == "paused", "the pause")
    assert box.ask("GET", "/health", headers={"X-Access-Token": "0" * 64}).status == 401
    assert state_of(box) == "paused"
    waiting = [e2b.send("GET", "/health", None, box.headers) for _ in range(4)]
    assert [each.getresponse().status for each in waiting] == [204] * 4
    assert box.run("ls")["stdout"] == "f\n"
    assert len(e2b.records("transition", state="created")) == 2
    box.control("DELETE")
    assert (state_of(box), box.ask("GET", "/health").status) == (404, 502)


def test_a_new_key_replaces_every_token(e2b):
    box = e2b.create(autoPause=True)
    e2b.service.stop()
    key = e2b.sealcell.state / "sandbox-tokens.key"
    assert key.stat().st_mode & 0o777 == 0o600
    key.write_bytes(b"short")
    refused = e2b.sealcell("serve", "--socket", e2b.socket)
    assert refused.returncode != 0 and "sandbox-tokens.key is damaged" in refused.stderr
    key.unlink()
    e2b.serve()
    again = Sandbox(e2b, box.control("POST", "/connect").json)
    assert (box.ask("GET", "/health").status, again.ask("GET", "/health").status) == (401, 204)


def test_a_fork_has_the_files_and_a_token_of_its_own(e2b):
    box = e2b.create()
    box.run("touch", "f")
    reply = box.control("POST", "/fork", {"count": 2, "timeout": 50})
    forks = [Sandbox(e2b, each["sandbox"]) for each in reply.json]
    assert len({each.token for each in [box, *forks]}) == 3
    for fork in forks:
        assert (fork.run("ls")["stdout"], lifetime(fork)) == ("f\n", 50)


def test_lists_are_filtered_and_paged(e2b):
    odd = "a&b=c %41+é"
    boxes = [e2b.create(metadata={"n": str(n), "odd/key": odd}) for n in range(3)]
    boxes[1].control("POST", "/pause")

    def listed(path="/v2/sandboxes", **query):
        reply = e2b.control("GET", f"{path}?{urlencode(query)}")
        return "".join(each["metadata"]["n"] for each in reply.json), reply.headers["X-Next-Token"]

    assert listed() == ("210", None)
    assert listed("/sandboxes") == listed(state="running") == ("20", None)
    assert listed(state="paused")[0] == listed(metadata="n=1")[0] == "1"
    assert listed(metadata=urlencode({"odd%2Fkey": quote(odd), "n": "2"}))[0] == "2"
    assert (listed(template="base")[0], listed(template="other")[0]) == ("210", "")
    since = datetime.fromisoformat(boxes[1].control("GET").json["startedAt"])
    elsewhere = since.astimezone(timezone(timedelta(hours=2)))
    assert listed(startedAfter=elsewhere.isoformat())[0] == "21"
    first, token = listed(limit=2, order="asc")
    boxes[0].control("DELETE")
    assert (first, listed(limit=2, order="asc", nextToken=token)) == ("01", ("2", None))
    for query in ("limit=0", "state=x", "order=x", "startedAfter=x", "nextToken=x", "metadata=x"):
        reply = e2b.control("GET", f"/v2/sandboxes?{query}")
        assert reply.status == 400 and query.partition("=")[0] in reply.json["message"]


def test_a_spare_is_used_though_the_policy_grants_part_of_the_callers_home(e2b):
    (e2b.box.home / "tools").mkdir()
    policy = e2b.policy("tools", 'filesystem { read "~/tools" }')
    e2b.serve({"a": {"pool": {"max": 1}, "policies": {"default": policy}}})
    for _ in range(2):
        e2b.create()
    client = e2b.native()
    host.wait_until(lambda: client.metric("pool_ready") == 1, "a spare")
    e2b.create().run("true")
    assert any("sandbox" in record for record in e2b.records("transition", state="created"))


def test_a_spare_serves_only_the_kind_of_cell_that_it_was_made_for(e2b):
    e2b.serve({"a": {"pool": {"max": 1}}})
    client = e2b.native()
    for _ in range(2):  # the first of a kind is only remembered
        e2b.create()
    host.wait_until(lambda: client.metric("pool_ready") == 1, "a spare")
    assert e2b.create().run("pwd")["stdout"] == "/home/user\n"
    assert client.metric('pool_events_total{tenant="a",event="hit"') == 1
    native = client.ok("POST", "/v1/cells", {"limits": {"wall_time_seconds": 300}})
    assert client.run_in(native["cell_id"], "pwd")["stdout"] == "/workspace\n"


def test_the_policys_rules_for_the_workspace_hold_in_the_home(e2b, backend):
    policy = e2b.policy("strict", 'filesystem { readonly workspace "**" }')
    e2b.serve({"a": {"policies": {"default": policy}}})
    assert e2b.create().run("touch", "/home/user/f")["exit_code"] == 1


def test_inside_a_grant_the_home_needs_a_folder_to_cover(e2b):
    policy = e2b.policy("wide", 'filesystem { read "/home" }')
    e2b.serve({"a": {"policies": {"default": policy}}})
    reply = e2b.control("POST", "/sandboxes", {})
    assert reply.status == 201 if Path("/home/user").is_dir() else b"grants '/home'" in reply.body


def test_a_removed_tenants_sandboxes_cannot_be_called(e2b):
    box = e2b.create(autoPause=True, autoResume={"enabled": True})
    e2b.configure({"b": {}})
    e2b.service.reload()
    assert box.ask("GET", "/health").status == 401


def test_one_command_serves_on_loopback_and_prints_what_to_export(e2b):
    line = [*e2b.network.enter, e2b.sealcell.program, "serve", "--e2b"]
    with subprocess.Popen(line, env=e2b.box.env, stdout=subprocess.PIPE, text=True) as service:
        try:
            exports = "".join(service.stdout.readline() for _ in range(3))
            script = """
                test "$E2B_API_URL" = "$E2B_SANDBOX_URL" && echo "${E2B_API_URL%:*}"
                for key in "$E2B_API_KEY" e2b_00; do
                    curl -so /dev/null -w '%{http_code}\n' -H "X-API-Key: $key" -d {} \
                        "$E2B_API_URL/sandboxes"
                done
            """
            said = e2b.output_of(["sh", "-c", exports + script], env={"E2B_API_KEY": "unset"})
        finally:
            service.terminate()
    assert said.split() == ["http://127.0.0.1", "201", "401"]
    key = exports.split()[1].partition("e2b_")[2]
    assert len(key) == 64 and key not in json.dumps(e2b.sealcell.records())
