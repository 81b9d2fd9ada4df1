"""With network rules, a task reaches the hosts and ports that they name, and no others."""

import ast
import contextlib
import json
import socket

import pytest
from support.clients import exchange, fetch, fetch_each, resolves, status_of, statuses
from support.internet import (
    CDN,
    ECHO_PORT,
    LISTED,
    OTHER,
    SITE,
    allow,
    refusals,
    with_network_rules,
)
from support.network import ADDRESSES, PUBLIC
from support.probe import probe

pytestmark = with_network_rules

ROUTES = ("proxy", "tunnel", "direct")
INNER = "inner.example.org"


def by_every_route(host):
    return [(route, f"http://{host}/") for route in ROUTES]


def answer(result):
    return ast.literal_eval(result["stdout"])


@pytest.mark.parametrize("place", ADDRESSES)
def test_a_name_at_a_non_public_address_needs_the_line_that_the_denial_gives(box, internet, place):
    internet.dns.set(INNER, [ADDRESSES[place]])
    command = probe(statuses, *by_every_route(INNER))
    result = box.result(command, *allow(INNER, ports="80"))
    assert answer(result)[0] == 403 and not internet.arrivals
    denial = refusals(result)[f"{INNER}:80"]
    assert (denial["reason"], denial["count"]) == ("non_public_address", 3)
    assert box.ask(command, "--with", denial["allow_with"]) == [200] * 3
    assert internet.reached() == {ADDRESSES[place]}


def test_a_non_public_address_needs_an_at_even_where_a_rule_names_it(box, internet):
    places = list(ADDRESSES.values())
    command = probe(statuses, *(each for place in places for each in by_every_route(place)))
    assert 200 not in box.ask(command, *allow(*places, at="10.78.0.0/16"))
    assert not internet.arrivals
    box.ask(command, *allow(*places, at="0.0.0.0/0"))
    assert internet.reached() == set(places)


def test_each_hop_of_a_redirect_is_judged(box, internet):
    internet.dns.set(INNER, [ADDRESSES["private"]])
    targets = [*ADDRESSES.values(), INNER, OTHER, CDN]
    # Without --noproxy, curl would take 127.0.0.1 for the task's own loopback.
    curl = ["curl", "-sL", "--noproxy", "", "-w", "%{stderr}%{num_redirects}:%{http_code} "]
    urls = [f"https://{SITE}/redirect?http://{target}/" for target in targets]
    result = box.result([*curl, *urls], *allow(SITE, INNER, CDN))
    assert result["stderr"].split() == ["1:403"] * 5 + ["1:200"]
    assert set(refusals(result)) == {f"{target}:80" for target in targets[:-1]}
    assert internet.reached() == {PUBLIC}


def test_a_name_server_that_changes_its_answer_gains_nothing(box, internet):
    private = ADDRESSES["private"]
    internet.dns.set(SITE, [PUBLIC], [private], [private])
    internet.dns.set(CDN, [private], [PUBLIC])
    internet.dns.set(INNER, [private, PUBLIC, "127.0.0.1"], [PUBLIC, private])
    requests = [each for host in (SITE, CDN, INNER) for each in by_every_route(host) * 2]
    assert box.ask(probe(statuses, *requests), *allow(SITE, CDN, INNER))[0] == 200
    assert internet.reached() == {PUBLIC}


def test_a_refused_request_is_told_why_and_the_denial_gives_the_line(box, internet):
    command = probe(fetch_each, ("proxy", f"http://{OTHER}/"), ("tunnel", f"https://{SITE}/"))
    result = box.result(command, *allow(SITE, ports="80"))
    head, _, body = answer(result)[0].partition(b"\r\n\r\n")
    assert status_of(head) == 403 and OTHER.encode() in body and b"rule" in body
    assert not internet.arrivals and result["outside_content"] is False
    lines = [denial["allow_with"] for _, denial in sorted(refusals(result).items())]
    assert lines == [
        f'network {{ allow "{OTHER}" port 80 }}',
        f'network {{ allow "{SITE}" port 443 }}',
    ]
    replies = box.ask(command, "--with", "\n".join(lines))
    assert [status_of(reply) for reply in replies] == [200, 200]


def test_an_allowed_name_does_not_open_its_other_ports_or_its_address(box, internet):
    requests = [("direct", f"https://{SITE}/"), *by_every_route(PUBLIC)]
    assert 200 not in box.ask(probe(statuses, *requests), *allow(SITE, ports="80"))
    assert not internet.arrivals
    assert box.ask(probe(statuses, *requests), *allow(SITE, PUBLIC)) == [200] * 4


def look_up_in_every_way(names):
    for name in names:
        statuses(("proxy", f"http://{name}/"), ("tunnel", f"http://{name}/"))
    return [resolves(name) for name in names]


def test_only_allowed_names_are_asked_of_the_name_server(box, internet, secret):
    refused = [OTHER, f"{secret}.{SITE}", "cdn.example.org", "xcdn.example.org", f"{CDN}.example"]
    command = probe(look_up_in_every_way, [*refused, SITE, CDN])
    result = box.result(command, *allow(SITE, "*.cdn.example.org"))
    assert answer(result) == [False] * len(refused) + [True, True]
    assert set(internet.dns.asked) == {SITE, CDN}
    assert set(refusals(result, "dns")) >= set(refused)


def test_the_hosts_file_is_honoured(box, internet):
    assert box.ask(probe(statuses, *by_every_route(LISTED)), *allow(LISTED)) == [200] * 3
    assert not internet.dns.asked


def test_case_and_a_final_dot_do_not_change_a_name(box, internet):
    requests = by_every_route(SITE.upper() + ".") + [("tunnel", f"https://{SITE.title()}/")]
    requests += [("proxy", f"http://{OTHER.upper()}./")]
    result = box.result(probe(statuses, *requests), *allow(SITE))
    assert answer(result) == [200, 200, 200, 200, 403]
    assert {entry["name"] for entry in result["network"]} == {f"{SITE}:80", f"{SITE}:443"}
    assert set(refusals(result)) == {f"{OTHER}:80"}


def test_every_spelling_of_an_address_is_that_address(box, internet):
    spellings = ["0x7f.1", "2130706433", "0177.0.0.1", "127.1", "[::ffff:127.0.0.1]"]
    command = probe(statuses, *[("proxy", f"http://{host}/") for host in spellings])
    result = box.result(command, *allow("127.0.0.1"))
    assert answer(result) == [403] * 5 and not internet.arrivals
    assert refusals(result)["127.0.0.1:80"]["count"] == 5
    assert box.ask(command, *allow("127.0.0.1", at="127.0.0.1")) == [200] * 5


def greet_as(route, name):
    request = f"GET /{name} HTTP/1.1\r\nHost: {SITE}\r\nConnection: close\r\n\r\n".encode()
    return status_of(exchange(route, SITE, 443, request, name))


def greet_as_each(route):
    return [greet_as(route, name) for name in (OTHER, CDN, SITE)]


@pytest.mark.parametrize("route", ["tunnel", "direct"])
def test_tls_must_name_the_host_that_was_connected_to(box, internet, route):
    result = box.result(probe(greet_as_each, route), *allow(SITE, CDN))
    assert answer(result) == [0, 0, 200]
    assert [request.path for request in internet.requests] == [f"/{SITE}"]
    assert refusals(result)


def name_another_host(route):
    target = f"http://{SITE}/" if route == "proxy" else "/"
    honest = f"GET {target} HTTP/1.1\r\nHost: {SITE}\r\n\r\n"
    lying = f"GET {target} HTTP/1.1\r\nHost: {OTHER}\r\nConnection: close\r\n\r\n"
    return [exchange(route, SITE, 80, text.encode()) for text in (lying, honest + lying)]


@pytest.mark.parametrize("route", ROUTES)
def test_every_request_of_a_connection_must_name_its_host(box, internet, route):
    alone, second = box.ask(probe(name_another_host, route), *allow(SITE))
    assert (status_of(alone), status_of(second)) == (403, 200)
    assert internet.header_values("Host") == [[SITE]]


def test_the_result_and_the_log_say_what_was_reached_and_what_came_in(box, internet):
    command = probe(statuses, *by_every_route(SITE), ("proxy", f"http://{OTHER}/"))
    result = box.result(command, *allow(SITE))
    [entry] = result["network"]
    assert (entry["kind"], entry["name"], entry["allowed"]) == ("connect", f"{SITE}:80", True)
    assert (entry["count"], entry["addresses"]) == (3, [PUBLIC])
    assert entry["bytes_received"] > entry["bytes_sent"] > 0
    assert result["outside_content"] is True
    [record] = [each for each in box.sealcell.records() if each["state"] == "destroying"]
    for field in ("network", "denials", "outside_content"):
        assert record[field] == result[field]
    checks = [check for check in result["cleanup"]["checks"] if check["part"] == "network"]
    assert checks and all(c["found"] == "gone" and c["resource"] != "none" for c in checks)
    assert box.sealcell("audit", "verify").returncode == 0


def flood(count):
    for number in range(count):
        name = f"{number}.{'x' * 60}.{'y' * 60}.example.org"
        resolves(name)
        fetch("proxy", f"http://{name}/")
    with contextlib.closing(socket.create_connection((SITE, ECHO_PORT))) as connection:
        return connection.recv(6)


def test_a_flood_of_refusals_is_counted_without_swelling_the_log(box, internet):
    result = box.result(probe(flood, 1000), *allow(SITE, ports=ECHO_PORT))
    assert answer(result) == b"ready\n"
    assert sum(denial["count"] for denial in refusals(result).values()) == 1000
    assert len(result["denials"]) < 300
    assert [entry["name"] for entry in result["network"]] == [f"{SITE}:{ECHO_PORT}"]
    records = box.sealcell.records()
    # A task that lasts has its denials committed as it runs too, and so logged twice.
    interim = [record for record in records if record["type"] == "egress"]
    others = [record for record in records if record["type"] != "egress"]
    assert len(interim) <= result["usage"]["wall_time_ms"] / 5000 + 2 and len(others) < 10
    assert len(json.dumps(interim)) < 200_000 and len(json.dumps(others)) < 200_000
