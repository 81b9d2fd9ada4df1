"""`audit follow --format ocsf`."""

import json
import random

import pytest
from e2e.audit.ocsf_schema import Schema
from e2e.audit.test_audit import output_of
from support.audit_model import Log, b64, tree_hash
from support.audit_samples import HOSTILE, busy_log
from support.service_rig import rig_fixture  # noqa: F401

CALLER = {"token": "9f86d081", "peer": {"address": "192.0.2.1"}}
REQUEST = {"number": 1, "time": "2030-01-02T03:04:05.678901Z", "method": "POST", "path": "/v1/x"}
REQUEST |= {"host": "api.example.org:443", "credentials": ["forge"], "status": 201}
REFUSED = {"code": "unauthorized", "count": 40, "first": "2030-01-01T00:00:00Z"}


def varied_log():
    log = busy_log()
    command = ["/bin/echo", "a b", HOSTILE, {"base64": b64(b"\xff")}]
    who = {"caller": CALLER, "labels": {"user": "u-1"}}
    log.add(type="exec", task="open", exec=1, command=command, cwd="d", **who)
    log.add(type="exec_end", task="open", exec=1, reason="exited", exit_code=0, signal=None)
    odd = REQUEST | {"method": "PROPFIND", "host": "[2001:db8::1]:80", "reason": "size_budget"}
    replies = [{"number": 7, "status": None, "bytes_sent": 1}]
    log.add(type="egress", task="open", requests=[REQUEST, odd], replies=replies)
    for kind in ("write", "unpack", "delete", "move", "mkdir", "write_failed"):
        log.add(type=kind, task="open", path="a/b", size=1, sha256="ab" * 32, caller=CALLER)
    for event in ("started", "reloaded", "reload_failed", "stopped"):
        log.add(type="service", event=event)
    for action in ("remove", "clone", "restore"):
        log.add(type="store", kind="workspace", action=action, name="w", phase="done")
    examples = [{"caller": CALLER, "route": "POST /v1/tasks"}, {"caller": {"peer": {"uid": 5}}}]
    log.add(type="refused", examples=examples, **REFUSED)
    log.add(type="from_a_later_release")
    return log


@pytest.fixture(scope="module")
def schema():
    return Schema()


def events_of(sealcell, *options):
    feed = output_of(sealcell, "follow", "--no-wait", "--format", "ocsf", *options, text=False)
    return [json.loads(line) for line in feed.splitlines()]


@pytest.mark.clients
def test_every_kind_of_event_fits_the_schema(sealcell, schema, tmp_path):
    varied_log().install(sealcell.state)
    sealcell("run", "--", "unshare", "-U", "true")
    output_of(sealcell, "rotate")
    output_of(sealcell, "archive", "--keep", 1, tmp_path / "old")
    events = events_of(sealcell, "--archive", tmp_path / "old")
    for event in events:
        schema.check(event)
    classes = {event["class_uid"] for event in events}
    assert classes == {0, 1001, 1007, 3004, 4001, 4002, 6002, 6003}
    for wrong in ({"colour": 1}, {"time": "1"}, {"severity_id": 7}, {"process": {"name": "a"}}):
        with pytest.raises(AssertionError):
            schema.check(events[0] | wrong)


@pytest.mark.clients
def test_a_real_cell_fits_the_schema_before_and_after_its_erasure(rig, schema):
    [client] = rig.serve({"a": {}})
    cell = client.ok("POST", "/v1/cells", {"labels": {"user": "canary"}})["cell_id"]
    client.ok("PUT", f"/v1/cells/{cell}/files/canary", b"text")
    client.ok("POST", f"/v1/cells/{cell}/exec", {"command": ["unshare", "-U", "canary"]})
    client.ok("DELETE", f"/v1/cells/{cell}")
    rig.client(token="wrong").ask("GET", "/v1/usage")
    rig.await_records("refused")
    output_of(rig.sealcell, "export", "--tenant", "a")
    before = events_of(rig.sealcell)
    output_of(rig.sealcell, "erase", cell, "--tenant", "a", "--reason", "asked")
    after = events_of(rig.sealcell)
    for event in before + after:
        schema.check(event)
    assert {100103, 100701, 100702, 300402, 600203, 600399} <= {e["type_uid"] for e in before}
    assert "canary" in json.dumps(before) and "canary" not in json.dumps(after)
    old, new = ({e["metadata"]["uid"] for e in es if "raw_data" in e} for es in (before, after))
    assert old < new
    [erasure] = [event for event in after if event["type_uid"] == 300404 and "comment" in event]
    assert (erasure["comment"], erasure["unmapped"]["erased_task"]) == ("asked", cell)


def scrambled(value, chance):
    if chance.random() < 0.2:
        return chance.choice([None, -1, 1.5, "", "a\0b:", [], [3], {}, True])
    if isinstance(value, dict):
        return {name: scrambled(member, chance) for name, member in value.items()}
    return [scrambled(item, chance) for item in value] if isinstance(value, list) else value


@pytest.mark.clients
def test_members_of_any_type_still_give_valid_events(sealcell, schema):
    chance, log = random.Random(1), Log()
    fixed = ("v", "seq", "prev", "time", "type", "task", "tenant", "task_seq", "state")
    for record in varied_log().records * 4:
        fields = {k: v if k in fixed else scrambled(v, chance) for k, v in record.items()}
        log.add(**{k: v for k, v in fields.items() if k not in ("seq", "prev", "task_seq")})
    log.install(sealcell.state)
    for event in events_of(sealcell):
        schema.check(event)


def test_each_event_points_to_its_signed_record(sealcell):
    log = varied_log().install(sealcell.state)
    events = events_of(sealcell)
    for event, after in zip(events, [*events[1:], None]):
        metadata = event["metadata"]
        line = log.lines[metadata["sequence"]]
        assert metadata["log_name"] == log.origin
        assert metadata["original_event_uid"] == tree_hash([line]).hex()
        is_last = not after or after["metadata"]["sequence"] != metadata["sequence"]
        assert event.get("raw_data") == (line.decode() if is_last else None)
    assert sum("raw_data" in event for event in events) == len(log.lines)
    assert len({event["metadata"]["uid"] for event in events}) == len(events)
    assert events_of(sealcell, "--from", 9) == [e for e in events if e["metadata"]["sequence"] >= 9]


def test_events_say_who_ran_what_and_where_it_connected(sealcell):
    varied_log().install(sealcell.state)
    events = events_of(sealcell)

    def of_type(type_uid):
        return [event for event in events if event["type_uid"] == type_uid]

    launch = of_type(100701)[-1]
    assert (launch["process"]["uid"], launch["process"]["name"]) == ("default/open/1", "echo")
    assert launch["process"]["cmd_line"].startswith("/bin/echo 'a b' ")
    assert launch["actor"]["session"]["credential_uid"] == CALLER["token"]
    assert launch["metadata"]["tags"] == [{"name": "user", "value": "u-1"}]
    ends = {end["process"]["uid"]: end["status"] for end in of_type(100702)}
    assert (ends["default/fine"], ends["default/open/1"]) == ("Success", "Success")
    assert (ends["default/broken"], ends["default/slow"]) == ("Failure", "Failure")
    [post] = of_type(400206)
    assert post["http_request"]["url"] == dict(hostname="api.example.org", path="/v1/x", port=443)
    assert (post["http_response"]["code"], post["time"]) == (201, 1893553445678)
    assert [(e["dst_endpoint"], e["action"]) for e in of_type(400105)] == [
        ({"name": "lookup.example.org", "hostname": "lookup.example.org"}, "Denied"),
        ({"name": "2001:db8::1", "ip": "2001:db8::1", "port": 22}, "Denied"),
    ]
    assert of_type(600399)[0]["src_endpoint"]["ip"] == "192.0.2.1"
    high = {e["metadata"]["correlation_uid"] for e in events if e["severity"] == "High"}
    assert high == {"stuck"}
