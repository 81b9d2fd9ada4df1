"""A cell's life in the service: its labels and variables, its warm start, and its extension."""

import json
import os
import signal
from datetime import datetime

import pytest
from conftest import SLOWDOWN
from support import host
from support.service_rig import rig_fixture  # noqa: F401

COLD = {"pool": {"max": 0}}
SHORT = 1 * SLOWDOWN


def open_cell(client, name, query="", **fields):
    return client.ok("POST", f"/v1/cells{query}", {"cell_id": name, **fields})


def extend(client, name, seconds, **fields):
    return client.ask("POST", f"/v1/cells/{name}/extend", {"seconds": seconds, **fields})


def listed(client, query=""):
    return [cell["cell_id"] for cell in client.ok("GET", f"/v1/cells{query}")["cells"]]


def await_end(client, name):
    host.wait_until(lambda: name not in listed(client), f"{name} to end")
    return client.ok("GET", f"/v1/cells/{name}")


def span(times, end="ends_at"):
    start, finish = (datetime.fromisoformat(times[key]) for key in ("started_at", end))
    return (finish - start).total_seconds()


def created(rig, name):
    return rig.await_records("transition", task=name, state="created")[0]


def warm_up(client):
    """For a tenant with a pool of one, which goes to cells once it opens one."""
    open_cell(client, "first")
    host.wait_until(lambda: client.metric("pool_ready") == 1, "a spare for cells")


def test_cells_are_listed_by_their_labels(rig):
    client, other = rig.serve({"a": COLD, "b": COLD})
    labels = {"user": "42", "note": "a=b c"}
    assert open_cell(client, "one", labels=labels)["labels"] == labels
    open_cell(client, "two", labels={"user": "4"})
    assert "labels" not in open_cell(client, "three")
    assert listed(client, "?label=user") == ["one", "two"]
    assert listed(client, "?label=user=4") == ["two"]
    assert listed(client, "?label=user&label=note%3Da%3Db+c") == ["one"]
    assert listed(client, "?label=user=4&label=note") == listed(other, "?label=user") == []
    assert client.ask("GET", "/v1/cells?label=%ff").refusal == (400, "invalid_request")
    assert client.ok("DELETE", "/v1/cells/one")["labels"] == created(rig, "one")["labels"] == labels


def test_a_cells_variables_are_the_defaults_of_its_commands(rig):
    [client] = rig.serve({"a": COLD})
    open_cell(client, "one", env={"A": "cell-canary", "B": "b"})
    show = ("sh", "-c", "echo $A $B")
    assert client.run_in("one", *show, env={"B": "own-canary"})["stdout"] == (
        "cell-canary own-canary\n"
    )
    assert client.run_in("one", *show)["stdout"] == "cell-canary b\n"
    client.ok("DELETE", "/v1/cells/one")
    assert created(rig, "one")["env"]["names"] == ["A", "B"]
    assert "canary" not in rig.sealcell("audit", "export").stdout


@pytest.mark.parametrize("route", ["tasks", "cells", "cells/first/exec"])
def test_neither_a_spare_nor_a_command_takes_a_variable_that_the_policy_forbids(rig, route):
    policies = {"default": rig.policy("few", 'commands { deny "curl" }')}
    [client] = rig.serve({"a": {"pool": {"max": 1}, "policies": policies}})
    if route == "tasks":
        host.wait_until(lambda: client.metric("pool_ready"), "a spare")
    else:
        warm_up(client)
    request = {"env": {"PATH": "/bin"}} | ({} if route == "cells" else {"command": ["true"]})
    assert client.ask("POST", f"/v1/{route}", request).refusal == (403, "widens_policy")


def test_a_spare_is_no_reason_to_apply_the_rules_for_commands_to_the_executor(rig):
    policies = {"default": rig.policy("few", 'commands { allow "true" }')}
    [client] = rig.serve({"a": {"pool": {"max": 1}, "policies": policies}})
    warm_up(client)
    open_cell(client, "warm")
    assert "sandbox" in created(rig, "warm")
    assert client.run_in("warm", "true")["exit_code"] == 0
    denied = client.ask("POST", "/v1/cells/warm/exec", {"command": ["id"]})
    assert denied.refusal == (403, "command_denied")
    host.wait_until(lambda: client.metric("pool_ready"), "another spare")
    assert client.ask("POST", "/v1/cells", {"cell_id": "warm"}).refusal == (409, "duplicate_task")


def test_a_cell_starts_cold_if_its_spare_is_outdated(rig):
    folder = rig.box.make_folder("granted")
    (folder / "secret").write_text("old")
    policy = rig.policy("masked", f'filesystem {{ read "{folder}"; deny "{folder}/secret" }}')
    [client] = rig.serve({"a": {"pool": {"max": 1}, "policies": {"default": policy}}})
    warm_up(client)
    (folder / "next").write_text("canary")
    (folder / "next").rename(folder / "secret")
    open_cell(client, "second", env={"A": "b"})
    assert "sandbox" not in created(rig, "second")
    assert rig.records("sandbox", event="destroyed", reason="outdated")
    shown = client.run_in("second", "sh", "-c", f"echo $A; cat {folder}/secret")["stdout"]
    assert shown == "b\n"
    assert rig.sealcell("cancel", "--tenant", "a", "second").returncode == 0
    assert await_end(client, "second")["reason"] == "cancelled"


def test_a_cell_starts_cold_if_its_spare_dies_as_it_is_taken(rig):
    [client] = rig.serve({"a": {"pool": {"max": 1}}})
    opener = rig.client("a")
    warm_up(client)
    client.ok("DELETE", "/v1/cells/first")

    def supervisors():
        return [pid for pid in rig.pids("sealcell-worker") if host.descendants(pid)]

    host.wait_until(lambda: len(supervisors()) == 1, "only the spare's worker")
    [worker] = supervisors()
    os.kill(worker, signal.SIGSTOP)
    try:
        sandbox = list(host.descendants(worker))
        rig.kill(sandbox)
        host.wait_until(lambda: not any(map(host.living_name, sandbox)), "the spare to die")
        opener.send("POST", "/v1/cells", {"cell_id": "second"})
        host.wait_until(lambda: listed(client) == ["second"], "the spare to be taken")
        client.send("POST", "/v1/cells/second/exec", {"command": ["echo", "early"]})
    finally:
        os.kill(worker, signal.SIGCONT)
    assert opener.receive().status == 201 and client.receive().json["stdout"] == "early\n"
    assert rig.records("sandbox", event="destroyed", reason="failed")


def test_an_extension_moves_the_end_and_is_recorded(rig):
    [client] = rig.serve({"a": COLD})
    opened = open_cell(client, "one", limits={"wall_time_seconds": 100})
    assert span(opened) == 100 and opened["limits"]["wall_ms"] == 100000
    assert extend(client, "one", 10).json["ends_at"] == opened["ends_at"]
    moved = extend(client, "one", 1000).json
    assert 1000 <= span(moved) == moved["limits"]["wall_ms"] / 1000 < 1100
    assert moved.items() <= client.ok("GET", "/v1/cells/one").items()
    assert client.run_in("one", "true", limits={"wall_time_seconds": 500})["exit_code"] == 0

    last = extend(client, "one", 0.05, may_shorten=True).json
    result = await_end(client, "one")
    assert result["reason"] == "wall_time" and "extend it" in result["hint"]
    records = rig.records("extended", task="one")
    walls = [100000, *(answer["limits"]["wall_ms"] for answer in (moved, last))]
    assert [record["wall_ms"] for record in records] == walls
    assert records[0]["caller"]["token"] == rig.tokens["a"][1][:8]
    assert moved["ends_at"] in rig.sealcell("audit", "show", "--tenant", "a", "one").stdout


def test_an_extension_stops_at_the_policys_wall(rig):
    policies = {"default": rig.policy("brief", "limits { wall 10m }")}
    policies["endless"] = rig.policy("endless", "limits { wall unlimited }")
    [client] = rig.serve({"a": COLD | {"policies": policies}})
    opened = open_cell(client, "one", limits={"wall_time_seconds": 100})
    refused = extend(client, "one", 600.001)
    assert refused.refusal == (403, "widens_policy") and b"wall of 10m" in refused.body
    assert client.ok("GET", "/v1/cells/one") == opened
    assert open_cell(client, "two", "?policy=endless")["ends_at"] is None
    assert extend(client, "two", 100000).json["ends_at"] is None
    assert 500 <= span(extend(client, "two", 500, may_shorten=True).json) < 600


def test_an_extension_holds_off_idleness_for_no_longer_than_the_quota(rig):
    [client] = rig.serve({"a": COLD | {"quotas": {"cell_idle": f"{2 * SHORT}s"}}})
    open_cell(client, "one", idle_seconds=SHORT / 2)
    assert 2 * SHORT <= span(extend(client, "one", 1000).json, "held_until") < 1000
    result = await_end(client, "one")
    assert "idle" in result["hint"] and result["usage"]["wall_time_ms"] >= 2000 * SHORT


def test_the_lease_of_a_cells_workspace_lasts_as_long_as_the_cell_can(rig):
    [client] = rig.serve({"a": COLD})
    opened = open_cell(client, "one", "?workspace=w", limits={"wall_time_seconds": 100})
    [holder] = rig.sealcell.state.glob("workspaces/**/holder")
    assert span(opened | json.loads(holder.read_text()), "until") > 3600


def test_a_bad_extension_is_refused(rig):
    client, other = rig.serve({"a": COLD | {"quotas": {"tasks_per_minute": 12}}, "b": COLD})
    open_cell(client, "one")
    bodies = [b"", b"[1]", b"{", {}, {"seconds": 0}, {"seconds": "1"}, {"seconds": 1e300}]
    bodies += [{"seconds": 1, "may_shorten": 1}, {"seconds": 1, "more": 1}]
    for body in (*bodies, b'{"seconds": 1}'.ljust(1025)):
        assert client.ask("POST", "/v1/cells/one/extend", body).refusal == (400, "invalid_request")
    assert extend(client, "none", 1).status == extend(other, "one", 1).status == 404
    host.wait_until(lambda: extend(client, "one", 1).status == 429, "the rate limit")
