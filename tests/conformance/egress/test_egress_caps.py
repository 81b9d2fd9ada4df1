"""Bad, slow or greedy clients are refused under the proxy's caps, and it goes on serving."""

import select

import pytest
from conformance.egress.test_egress_clients import RULES, follow_events
from support.box import next_answer
from support.clients import dial_proxy, exchange, fetch, read_to_end, status_of
from support.internet import OTHER, SITE, allow, on_namespace_only, refusals, with_network_rules
from support.probe import attempt, probe

MOST_CONNECTIONS = 512


def send_each(requests):
    return [status_of(exchange("proxy", SITE, 80, b"".join(a * n for a, n in r))) for r in requests]


@on_namespace_only
def test_ambiguous_or_huge_requests_are_refused(box, internet):
    start = (f"POST http://{SITE}/ HTTP/1.1\r\nHost: {SITE}\r\nConnection: close\r\n".encode(), 1)
    faults = [
        (b"Content-Length: 5\r\nContent-Length: 0\r\n", 1),
        (b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n", 1),
        (b"Content-Length: +5\r\n", 1),
        (b"Content-Length : 5\r\n", 1),
        (b"Transfer-Encoding: xchunked\r\n", 1),
        (b"A: b\r\n Content-Length: 5\r\n", 1),
        (b"A: b\rContent-Length: 5\r\n", 1),
        (f"Host: {OTHER}\r\n".encode(), 1),
        (b"Padding: " + b"x" * 1000 + b"\r\n", 300),
    ]
    sound = (b"Content-Length: 5\r\n", 1)
    requests = [[start, fields, (b"\r\n0\r\n\r\n", 1)] for fields in (*faults, sound)]
    *refused, control = box.ask(probe(send_each, requests), *allow(SITE))
    assert all(status in (400, 403, 431, 501) for status in refused), refused
    assert control == 200 and len(internet.requests) == 1


def connect_too_often():
    held = [dial_proxy() for _ in range(MOST_CONNECTIONS)]
    turned_away = status_of(fetch("proxy", f"http://{SITE}/"))
    held[-1].sendall(f"GET http://{SITE}/ HTTP/1.0\r\n\r\n".encode())
    return turned_away, status_of(read_to_end(held[-1]))


@with_network_rules
def test_one_connection_too_many_is_turned_away(box, internet):
    result = box.result(probe(connect_too_often), *allow(SITE))
    assert result["stdout"] == "(503, 200)\n"
    assert [denial["reason"] for denial in refusals(result).values()] == ["too_many_connections"]


def dribble_a_request():
    with dial_proxy() as connection:
        connection.sendall(f"GET http://{SITE}/ HTTP/1.1\r\nPadding: ".encode())
        for _ in range(25):
            if select.select([connection], [], [], 1)[0]:
                return status_of(read_to_end(connection))
            attempt(connection.sendall, b"x")
    return None


def follow_events_past_a_slow_request():
    return follow_events(dribble_a_request)


@pytest.mark.slow
@on_namespace_only
def test_a_slow_request_runs_out_of_time_but_a_silent_reply_does_not(box, internet, secret):
    box.env["TOKEN"] = secret
    with box.running(probe(follow_events_past_a_slow_request), *RULES) as process:
        assert next_answer(process) == 408
        internet.go_on.set()
    assert process.output == b"[True, True, True]\n", process.errors
