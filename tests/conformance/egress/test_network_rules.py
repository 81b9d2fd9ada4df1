"""Method rules, denials and "*", as a task meets them."""

import json
import re

import pytest
from support.box import finish
from support.clients import statuses
from support.internet import (
    API,
    COMPANY_PROXY,
    OTHER,
    SITE,
    allow,
    credential,
    on_namespace_only,
    refusals,
    with_network_rules,
)
from support.probe import probe

pytestmark = with_network_rules

ONLY_GET = ("--with", f'network {{ allow GET "https://{SITE}/*" }}')
ANY_BUT_API = ("--with", f'network {{ allow "*" port 443; deny "{API}" }}')
GET_THEN_PUT = [
    (way, f"https://{SITE}/", method) for way in ("direct", "tunnel") for method in ("GET", "PUT")
]


def test_a_host_with_a_method_rule_gets_only_those_requests(box, internet):
    result = box.result(probe(statuses, *GET_THEN_PUT), *ONLY_GET)
    assert result["stdout"] == "[200, 403, 200, 403]\n" and len(internet.requests) == 2
    line = refusals(result, "request")[f"PUT {SITE}:443"]["allow_with"]
    assert line == f'network {{ allow PUT "https://{SITE}/" }}'


def test_each_request_that_met_a_method_rule_is_in_the_log(box, internet):
    result = box.result(probe(statuses, *GET_THEN_PUT[:2]), *ONLY_GET)
    shown = box.sealcell("audit", "show", result["task_id"]).stdout
    assert f"GET {SITE}:443/ (200" in shown
    assert re.search(f"PUT {SITE}:443/ .*no_method_rule", shown)


@on_namespace_only
def test_method_rules_leave_the_tasks_own_server_alone(box, internet):
    rule = ("--with", 'network { allow GET "http://*:8000/*"; listen 8000 }')
    script = """python3 -m http.server 8000 2>/dev/null >&2 &
        until curl -so /dev/null localhost:8000; do sleep 0.1; done
        curl -so /dev/null -w '%{http_code}' --noproxy '' -X PUT localhost:8000"""
    assert box.result(["sh", "-c", script], *rule)["stdout"] == "501"


def test_any_host_but_a_denied_one_is_reached_even_with_a_credential(box, internet, secret):
    box.env["TOKEN"] = secret
    urls = [("direct", f"https://{SITE}/"), ("tunnel", f"https://{OTHER}/")]
    result = box.result(probe(statuses, *urls), *ANY_BUT_API)
    assert result["stdout"] == "[200, 200]\n"
    assert [entry["name"] for entry in result["network"]] == [f"{SITE}:443", f"{OTHER}:443"]
    internet.reset()
    # curl's exit status for a refused CONNECT depends on its release.
    command = ["sh", "-c", f"! curl -s -w '%{{http_connect}}' https://{API}/"]
    result = box.result(command, *ANY_BUT_API, *credential())
    assert result["stdout"] == "403"
    assert refusals(result)[f"{API}:443"]["reason"] == "denied"
    assert (internet.arrivals, internet.dns.asked) == ([], [])


def test_a_replay_refuses_what_its_recording_did(box, internet):
    command = probe(statuses, *GET_THEN_PUT, ("direct", f"https://{OTHER}/"))
    rules = ("--with", f'network {{ allow GET "https://*/*"; deny "{API}" port 443 }}')
    first = box.result(command, *rules, "--record", "--task-id", "first")
    assert first["stdout"] == "[200, 403, 200, 403, 200]\n"
    internet.reset()
    replay = finish([*box.wrapper, box.sealcell.program, "replay", "first", "--json"], box.env)
    again = json.loads(replay.stdout)
    assert again["replay"]["matches"] and again["denials"] == first["denials"]
    assert not internet.arrivals


def within(box, rules):
    ceiling = box.home / "ceiling.policy"
    ceiling.write_text(f'extends "medium"\nnetwork {{ {rules} }}\n')
    return "--with", f'within "{ceiling}"'


@on_namespace_only
def test_a_search_domain_leads_to_no_name_that_a_ceiling_denies(box, internet):
    short, _, domain = SITE.partition(".")
    command = probe(statuses, ("tunnel", f"http://{short}/"))
    with internet.searching(domain):
        assert box.ask(command, *allow(short)) == [200]
        internet.reset()
        ceiling = within(box, f'allow "*" port 80, 443; deny "*.{domain}"')
        result = box.result(command, *allow(short), *ceiling)
    assert refusals(result)[f"{short}:80"]["reason"] == "denied" and not internet.arrivals


@on_namespace_only
@pytest.mark.parametrize("pattern, is_passed_on", [("*", False), ("*.inner.example", True)])
def test_any_host_in_a_ceiling_opens_no_name_that_only_a_companys_proxy_knows(
    box, internet, pattern, is_passed_on
):
    box.env["HTTPS_PROXY"] = "http://{}:{}".format(*COMPANY_PROXY)
    ceiling = within(box, f'allow "{pattern}" port 80, 443')
    command = probe(statuses, ("tunnel", "https://wiki.inner.example/"))
    box.output(command, *allow("wiki.inner.example"), *ceiling)
    assert bool(internet.company_proxy.heads) == is_passed_on
