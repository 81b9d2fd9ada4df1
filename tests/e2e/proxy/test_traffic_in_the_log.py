"""Real traffic through the proxy, as OCSF events and after an erasure."""

import secrets
from contextlib import closing

import pytest
from e2e.audit.ocsf_schema import Schema
from e2e.audit.test_audit_erase import CANARY, erase
from e2e.audit.test_audit_ocsf import events_of
from e2e.audit.test_audit_secrets import files_with
from support.backends import NAMESPACE
from support.box import Box
from support.clients import statuses
from support.internet import API, SITE, Internet, allow, credential
from support.probe import probe


@pytest.fixture
def box():
    with closing(Box(NAMESPACE)) as box, closing(Internet()) as internet:
        internet.reset()
        internet.admit(box)
        yield box


@pytest.fixture
def traffic(box):
    """A request with a credential, a tunnel, a refused name and a connection that fails."""
    box.env["TOKEN"] = secrets.token_hex(16)
    requests = [
        ("tunnel", f"https://{API}/v1/{CANARY}?{CANARY}", "POST", None, "y" * 2000),
        ("tunnel", f"https://{SITE}/{CANARY}"),
        ("proxy", f"http://{CANARY}.example.org/{CANARY}"),
        ("proxy", f"http://{SITE}:81/"),
    ]
    options = [*allow(SITE, ports="81, 443"), *credential(f'allow POST "https://{API}/v1/*"')]
    options += ["--task-id", "t", "--label", f"user={CANARY}"]
    assert box.ask(probe(statuses, *requests), *options) == [200, 200, 403, 502]


def test_events_say_what_was_sent_where(box, traffic):
    events = events_of(box.sealcell)
    (post,) = [event for event in events if event["type_uid"] == 400206]
    assert post["http_request"]["url"] == {"hostname": API, "path": f"/v1/{CANARY}", "port": 443}
    assert post["src_endpoint"]["uid"] == "default/t"
    assert post["unmapped"]["credentials"] == ["forge"]
    (reply,) = [event for event in events if "http_response" in event]
    assert reply["http_request"]["uid"] == post["http_request"]["uid"]
    assert reply["http_response"]["code"] == 200 and reply["traffic"]["bytes_out"] > 2000
    last = {
        (event["dst_endpoint"]["hostname"], event["dst_endpoint"].get("port")): event
        for event in events
        if event["class_uid"] == 4001
    }
    assert {place: (e["activity_name"], e["action"], e["status"]) for place, e in last.items()} == {
        (API, 443): ("Traffic", "Allowed", "Success"),
        (SITE, 443): ("Traffic", "Allowed", "Success"),
        (SITE, 81): ("Fail", "Allowed", "Failure"),
        (f"{CANARY}.example.org", 80): ("Refuse", "Denied", "Failure"),
    }
    assert last[SITE, 443]["cumulative_traffic"]["bytes_in"] > 0


@pytest.mark.clients
def test_events_fit_the_schema(box, traffic):
    schema = Schema()
    for event in events_of(box.sealcell):
        schema.check(event)


def test_an_erasure_leaves_no_url_or_host(box, traffic):
    assert files_with(box.sealcell, CANARY)
    erase(box.sealcell, "t")
    assert [files_with(box.sealcell, text) for text in (CANARY, API, SITE)] == [[], [], []]
