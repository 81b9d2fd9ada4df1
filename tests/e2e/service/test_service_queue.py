"""A task that got 202 runs once, whatever becomes of the service while it is queued."""

import os
import signal

import pytest
from support import host
from support.service_rig import PATIENCE, rig_fixture  # noqa: F401
from support.serving import Client, Service

COLD = {"pool": {"max": 0}}


def serve(rig, tenant=COLD, **settings):
    return rig.serve({"a": tenant}, running=1, **settings)[0]


def queue(client, name, query="", **fields):
    request = {"task_id": name, "command": ["echo", name], **fields}
    assert client.ok("POST", f"/v1/tasks?wait=false{query}", request)["state"] == "queued"
    return request


def outcome(client, name):
    return client.ok("GET", f"/v1/tasks/{name}?wait=true")


def crash(rig):
    everything = [rig.service.process.pid, *host.descendants(rig.service.process.pid)]
    rig.kill(everything)
    host.wait_until(lambda: not any(map(host.living_name, everything)), "the service to end")


def stop(rig):
    rig.service.process.send_signal(signal.SIGINT)  # with the SIGTERM, it cuts the drain short
    assert rig.service.stop() == 0


def entries(rig):
    return sorted(path.name for path in rig.sealcell.state.glob("queue-1/*/*"))


def started(rig):
    return [record["task"] for record in rig.records("transition", state="created")]


@pytest.mark.parametrize("end", [crash, stop])
def test_queued_tasks_run_once_and_in_order_after_restarts(rig, end):
    client = serve(rig)
    rig.hold(client, "first")
    rig.hold(client, "second")
    given = {"command": ["sh", "-c", "echo $A; cat"], "env": {"A": "b"}, "labels": {"k": "v"}}
    request = queue(client, "z", stdin="x" * 100000, **given)
    made_up = client.ok("POST", "/v1/tasks?wait=false", {"command": ["true"]})["task_id"]
    queue(client, "b")
    rig.await_running("first")
    end(rig)

    client = serve(rig)
    rig.await_running("second")
    listed = client.ok("GET", "/v1/tasks?label=k")["tasks"]
    assert listed == [{"task_id": "z", "state": "queued", "labels": {"k": "v"}}]
    assert client.ok("POST", "/v1/tasks?wait=false", request)["state"] == "queued"
    assert client.ask("POST", "/v1/tasks", request | {"stdin": ""}).status == 409
    end(rig)

    client = serve(rig)
    assert outcome(client, "b")["stdout"] == "b\n"
    assert client.ok("POST", "/v1/tasks", request)["stdout"] == "b\n" + "x" * 100000
    assert started(rig) == ["first", "second", "z", made_up, "b"]
    assert rig.records("transition", task="z")[0]["caller"]["token"] == rig.tokens["a"][1][:8]
    host.wait_until(lambda: not entries(rig), "the stored requests to go")
    stop(rig)
    assert list((rig.sealcell.state / "queue-1").iterdir()) == []


def test_a_stored_request_is_private_and_goes_when_its_task_ends(rig):
    [client] = rig.serve({"a": {}}, running=1)
    rig.hold(client, "first")
    task = {"task_id": "second", "command": ["true"], "env": {"NOTE": "canary"}, "stdin": "canary"}
    client.ok("POST", "/v1/tasks?wait=false", task)
    [entry] = rig.sealcell.state.glob("queue-1/*/a:second")
    assert [each.stat().st_mode & 0o077 for each in (entry, entry.parent)] == [0, 0]
    rig.release("first")
    client.ok("GET", "/v1/tasks/second?wait=true")
    host.wait_until(lambda: not entry.exists(), "the request to be removed")


def test_a_task_that_was_cancelled_or_refused_stays_so(rig):
    strict = {"default": rig.policy("strict", 'commands { deny "id" }')}
    client = serve(rig, COLD | {"policies": strict})
    client.run("sleep", "600", task_id="first", query="?wait=false")
    queue(client, "refused", command=["id"])
    queue(client, "second", command=["sleep", "600"])
    queue(client, "cancelled")
    client.ok("POST", "/v1/tasks/first/cancel")
    assert outcome(client, "refused")["error"]["code"] == "command_denied"
    rig.await_running("second")
    assert client.ok("POST", "/v1/tasks/cancelled/cancel")["error"]["code"] == "withdrawn"
    crash(rig)
    client = serve(rig)
    assert [outcome(client, name)["state"] for name in ("refused", "cancelled")] == 2 * ["refused"]
    assert started(rig) == ["first", "second"]


def test_a_restored_task_gets_the_configuration_of_today(rig):
    client = serve(rig, COLD | {"policies": {"default": rig.gated_policy, "gone": "medium"}})
    rig.hold(client, "first")
    queue(client, "denied", command=["id"])
    queue(client, "wide", limits={"pids": 40})
    queue(client, "orphan", query="&policy=gone")
    queue(client, "narrowed")
    stop(rig)
    strict = rig.policy("strict", 'commands { deny "id" }; limits { pids 20 }')
    client = serve(rig, COLD | {"policies": {"default": strict}})
    codes = [outcome(client, name)["error"]["code"] for name in ("denied", "wide", "orphan")]
    assert codes == ["command_denied", "widens_policy", "unknown_policy"]
    assert outcome(client, "narrowed")["exit_code"] == 0
    assert rig.records("transition", task="narrowed")[0]["limits"]["pids"] == 20
    [record] = rig.await_records("refused", code="command_denied")
    assert record["examples"][0]["task_id"] == "denied"


def test_late_in_a_drain_a_queued_task_is_left_for_the_restart(rig):
    client, waiter = serve(rig, drain="4s"), rig.client("a")
    rig.hold(client, "first")
    queue(client, "kept")
    queue(client, "cancelled")
    waiter.send("GET", "/v1/tasks/kept?wait=true")
    rig.service.process.terminate()
    assert waiter.receive().refusal == (503, "draining")
    assert client.ok("GET", "/v1/tasks/kept")["state"] == "queued"
    assert client.ok("POST", "/v1/tasks/cancelled/cancel")["state"] == "refused"
    rig.release("first")
    assert rig.service.process.wait(PATIENCE) == 0
    assert (started(rig), entries(rig)) == (["first"], ["a:kept"])
    assert outcome(serve(rig), "kept")["stdout"] == "kept\n"


def test_a_start_without_the_tenant_leaves_its_tasks_until_they_are_old(rig):
    client = serve(rig)
    rig.hold(client, "first")
    for name in ("old", "damaged", "recent"):
        queue(client, name)
    stop(rig)
    os.utime(*rig.sealcell.state.glob("queue-1/*/a:old"), (0, 0))
    next(rig.sealcell.state.glob("queue-1/*/a:damaged")).write_text("{")
    rig.serve({"b": COLD})
    said = "".join(rig.service.said)
    assert "a:old is dropped" in said and "a:recent is left for a later start" in said
    assert "a:damaged is left for a later start: its file" in said
    stop(rig)
    assert outcome(serve(rig), "recent")["stdout"] == "recent\n"
    assert started(rig) == ["first", "recent"]


def test_a_task_that_was_left_is_dropped_once_it_is_old_without_another_start(rig):
    client = serve(rig)
    rig.hold(client, "first")
    queue(client, "left")
    stop(rig)
    (entry,) = rig.sealcell.state.glob("queue-1/*/a:left")
    os.utime(entry, (2**32, 2**32))
    rig.serve({"b": COLD}, keep_results="1s")
    os.utime(entry, (0, 0))
    host.wait_until(lambda: entries(rig) == [], "the sweep")


def test_the_tasks_of_a_tenant_that_a_reload_drops_do_not_come_back(rig):
    client = serve(rig)
    rig.hold(client, "first")
    queue(client, "dropped")
    rig.configure({"b": COLD})
    rig.service.reload()
    rig.release("first")
    host.wait_until(lambda: not entries(rig), "the stored request to go")
    assert started(rig) == ["first"]


def test_another_service_on_the_state_folder_takes_nothing_from_a_live_one(rig):
    client = rig.serve({"default": COLD}, running=1)[0]
    rig.hold(client, "first")
    queue(client, "mine")
    line = [rig.sealcell.program, "serve", "--socket", rig.box.home / "other.sock", "--pool", "0"]
    other = Service(line, rig.box.env, PATIENCE)
    try:
        visitor = Client(other.address)
        assert visitor.ask("GET", "/v1/tasks/mine?wait=true").status == 404
        visitor.close()
    finally:
        assert other.stop() == 0
    assert (started(rig), entries(rig)) == (["first"], ["default:mine"])


def test_a_task_that_cannot_be_stored_is_not_accepted(rig):
    client = serve(rig)
    rig.hold(client, "first")
    next(rig.sealcell.state.glob("queue-1/*")).rmdir()
    reply = client.ask("POST", "/v1/tasks?wait=false", {"command": ["true"]})
    assert reply.refusal == (503, "state_unavailable")
    assert len(client.ok("GET", "/v1/tasks")["tasks"]) == 1


def test_a_cancel_that_cannot_be_stored_says_so(rig):
    client = serve(rig)
    rig.hold(client, "first")
    queue(client, "stuck")
    [entry] = rig.sealcell.state.glob("queue-1/*/*")
    entry.unlink()
    entry.mkdir()
    error = client.ok("POST", "/v1/tasks/stuck/cancel")["error"]
    assert error["code"] == "state_unavailable" and "may still run" in error["message"]
