"""A tenant's own part of the audit log, through the service."""

import json

import pytest
from e2e.audit.witness_model import small_witness, trust_text
from support.audit_model import Log
from support.bad_disk import held_log, waiters_for
from support.host import wait_until
from support.service_rig import rig_fixture  # noqa: F401

NO_POOL = {"pool": {"max": 0}}


def listed(client, query=""):
    page = client.ok("GET", f"/v1/audit/tasks{query}")
    return [task["task_id"] for task in page["tasks"]], page["next"]


def test_a_tenant_fetches_its_own_records_and_no_others(rig):
    rig.serve({"east": {}, "west": {}})
    east, west = rig.client("east"), rig.client("west")
    east.run("echo", "sunrise", task_id="same")
    west.run("echo", "sunset", task_id="same")
    east.ok("POST", "/v1/cells", {"cell_id": "open"})
    east.run_in("open", "echo", "noon")
    reply = east.ask("GET", "/v1/audit/export")
    assert reply.status == 200
    assert b"sunrise" in reply.body and b"noon" in reply.body
    assert b"sunset" not in reply.body and b"west" not in reply.body
    words = ("audit", "verify", "--json", "--tenant-export", "-")
    verdict = json.loads(rig.sealcell(*words, input=reply.body, text=False).stdout)
    assert (verdict["tasks"], verdict["unfinished"]["count"]) == (2, 1)
    assert verdict["tenant_export"]["complete"]
    (record,) = rig.records("tenant_export")
    (created,) = rig.records("transition", state="created", task="open")
    assert (record["tenant_name"], record["caller"]) == ("east", created["caller"])
    assert rig.client().ask("GET", "/v1/audit/export").refusal == (401, "unauthorized")


def test_the_services_witnesses_cosign_an_export(rig, tmp_path):
    log, trust = Log().install(rig.sealcell.state), tmp_path / "trust"
    with small_witness("small") as witness:
        witness.add_key(log.key)
        trust.write_text(trust_text(witness, logs=[log.key]))
        rig.sealcell.env |= {"SEALCELL_WITNESSES": str(trust), "no_proxy": "*"}
        rig.sealcell.env["SEALCELL_SHIP_INTERVAL"] = "1"
        rig.serve({"east": NO_POOL})
        body = rig.client("east").ask("GET", "/v1/audit/export").body
        rig.service.stop()
        wait_until(lambda: not rig.box.resources(), "the last shipper to end")
    words = ("audit", "verify", "--trust", trust, "--tenant-export", "-")
    assert rig.sealcell(*words, input=body, text=False).returncode == 0


def test_exports_are_limited_in_rate_for_each_tenant(rig):
    rig.serve({"east": NO_POOL, "west": NO_POOL})
    east = rig.client("east")
    for made in range(20):
        if (reply := east.ask("GET", "/v1/audit/export")).status != 200:
            break
    assert reply.refusal == (429, "rate_limited")
    assert len(rig.records("tenant_export")) == made >= 6
    assert rig.client("west").ask("GET", "/v1/audit/export").status == 200


def test_a_tenant_fetches_two_exports_at_once_and_no_more(rig):
    rig.serve({"east": NO_POOL})
    rig.await_records("service", event="started")
    lock = rig.sealcell.state / "audit.lock"
    *clients, third = (rig.client("east") for _ in range(3))
    with held_log(rig.sealcell.state):
        for client in clients:
            client.send("GET", "/v1/audit/export")
        wait_until(lambda: waiters_for(lock) >= 2, "both exports to wait for the log")
        assert third.ask("GET", "/v1/audit/export").refusal[1] == "full"
    assert [client.receive().status for client in clients] == [200, 200]


def test_past_tasks_come_in_pages_across_an_upgrade(rig):
    east, west = {"tenant": "east"}, {"tenant": "west"}
    old = Log().task("a", every=east).task("x", every=west).task("b", every=east)
    old.install(rig.sealcell.state)
    rig.serve({"east": NO_POOL, "west": NO_POOL})
    client = rig.client("east")
    client.run("false", task_id="c", labels={"user": "u1"})
    rig.client("west").run("true", task_id="y")
    client.ok("POST", "/v1/cells", {"cell_id": "d"})
    assert listed(client) == (["d", "c", "b", "a"], None)
    for limit in (1, 2, 3):
        tasks, before = listed(client, f"?limit={limit}")
        while before is not None:
            more, before = listed(client, f"?limit={limit}&before={before}")
            assert 0 < len(more) <= limit
            tasks += more
        assert tasks == ["d", "c", "b", "a"]
    cell, task, *_ = client.ok("GET", "/v1/audit/tasks")["tasks"]
    assert cell["state"] == "running"
    ended = {"state": "destroyed", "exit_code": 1, "command": ["false"], "labels": {"user": "u1"}}
    assert task.items() >= ended.items()
    for query in ("limit=0", "limit=1001", "limit=x", "before=-1", "tenant=west"):
        assert client.ask("GET", f"/v1/audit/tasks?{query}").refusal == (400, "invalid_request")

    assert rig.sealcell("audit", "archive", "--keep", 0, rig.sealcell.state / "old").returncode == 0
    assert listed(client) == (["d"], None)
    assert client.ok("GET", "/v1/audit/tasks")["archived"]


def test_a_page_of_large_records_ends_early_and_the_next_goes_on(rig):
    log, names = Log(), [f"t{number}" for number in range(12)]
    for name in names:
        log.task(name, every={"tenant": "east"}, created={"command": ["x" * (512 << 10)]})
    log.install(rig.sealcell.state)
    (client,) = rig.serve({"east": NO_POOL})
    first, before = listed(client)
    rest, end = listed(client, f"?before={before}")
    assert (len(first), first + rest, end) == (8, names[::-1], None)


def test_pages_are_limited_in_rate_for_each_tenant(rig):
    east, west = rig.serve({"east": NO_POOL, "west": NO_POOL})
    rig.await_records("service", event="started")
    for served in range(1500):
        if (reply := east.ask("GET", "/v1/audit/tasks")).status != 200:
            break
    assert reply.refusal == (429, "rate_limited") and served >= 300
    assert int(reply.headers["Retry-After"]) >= 1
    assert listed(west) == ([], None) and east.ask("GET", "/v1/audit/export").status == 200


@pytest.mark.parametrize(
    "settings, named",
    [
        ({"SEALCELL_WITNESSES": "trust", "SEALCELL_SHIP_INTERVAL": "5s"}, "SEALCELL_SHIP_INTERVAL"),
        ({"SEALCELL_ON_CHECKPOINT": "true", "SEALCELL_SHIP_TIMEOUT": "0"}, "SEALCELL_SHIP_TIMEOUT"),
        ({"SEALCELL_WITNESSES": "absent-trust"}, "absent-trust"),
    ],
)
def test_a_service_that_could_ship_no_checkpoint_does_not_start(rig, settings, named):
    for words in (("--check",), ("--socket", rig.socket, "--pool", 0)):
        done = rig.sealcell("serve", *words, env=settings)
        assert done.returncode == 2 and named in done.stderr
