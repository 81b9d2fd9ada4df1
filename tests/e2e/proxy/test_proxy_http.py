"""How the egress proxy relays HTTP, and what it makes of bad input."""

import socket

import pytest
from support.network import was_reached
from support.proxy_rig import (  # noqa: F401
    HOST,
    OK,
    TIMEOUT,
    network_fixture,
    read_all,
    read_chunks,
    read_exactly,
    read_until,
    request,
    reset,
    rig_fixture,
)

CHUNKED = "Transfer-Encoding: chunked"
CHUNKED_HEAD = f"HTTP/1.1 200 OK\r\n{CHUNKED}\r\n\r\n".encode()
BAD_REQUESTS = {
    "two lengths": (400, request("/", "Content-Length: 1", "Content-Length: 1")),
    "signed length": (400, request("/", "Content-Length: +1")),
    "length and chunks": (400, request("/", "Content-Length: 1", CHUNKED)),
    "other coding": (400, request("/", "Transfer-Encoding: gzip, chunked")),
    "folded line": (400, request("/", "A: b", " c")),
    "bare LF": (400, request().replace(b"\r", b"")),
    "bare CR": (400, request("/", "A: b\rc")),
    "space before colon": (400, request("/", "Content-Length : 1")),
    "two hosts": (400, request("/", f"Host: {HOST}")),
    "no host": (400, b"GET / HTTP/1.1\r\n\r\n"),
    "tabs": (400, request().replace(b" ", b"\t")),
    "bad chunk": (400, request("/", CHUNKED) + b"0x1\r\na\r\n"),
    "nested CONNECT": (400, request("other.example.org:443", method="CONNECT")),
    "huge head": (431, request("/", "A: " + "b" * 200000)),
    "huge target": (431, request("/" + "b" * 200000)),
    "many fields": (431, request("/", *["A: b"] * 300)),
    "other host": (403, b"\r\n" + request(host="other.example.org")),
    "other port": (403, request(host=f"{HOST}:1")),
    "other host in URL": (403, request("http://other.example.org/")),
}


@pytest.fixture
def pair(rig):
    rig.start()
    return rig.pair()


def passes(sender, receiver, data):
    sender.sendall(data)
    return read_exactly(receiver, len(data)) == data


@pytest.mark.parametrize("status, data", BAD_REQUESTS.values(), ids=BAD_REQUESTS)
def test_a_bad_request_is_refused_and_never_reaches_the_server(rig, pair, status, data):
    client, server = pair
    client.sendall(data)
    assert read_all(client).startswith(b"HTTP/1.1 %d " % status)
    with pytest.raises(ConnectionResetError):
        server.recv(1)
    assert len(rig.reasons()) == 1


@pytest.mark.slow
def test_a_slow_head_is_refused_but_a_paused_response_survives(rig, pair):
    client, server = pair
    assert passes(client, server, request())
    assert passes(server, client, CHUNKED_HEAD + b"3\r\none\r\n")
    for slow in [rig.to_proxy(b"GET http://"), rig.to_proxy()]:
        slow.settimeout(10 + TIMEOUT)
        assert read_all(slow).startswith(b"HTTP/1.1 408 ")
    assert passes(server, client, b"3\r\ntwo\r\n0\r\n\r\n")


def test_each_request_on_a_kept_connection_is_judged(rig):
    rig.start()
    client = rig.to_proxy(rig.proxied() * 2 + rig.proxied(host="other.example.org"))
    server = rig.accept()
    for _ in range(2):
        assert read_until(server) == request(host=f"{HOST}:{rig.port}")
        assert passes(server, client, OK)
    assert b'allow "other.example.org"' in read_all(client)
    assert not was_reached(rig.server)
    assert [(entry["allowed"], entry["count"]) for entry in rig.finish()] == [(True, 2), (False, 1)]


@pytest.mark.parametrize(
    "method, reply",
    [
        ("HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"),
        ("GET", b"HTTP/1.1 204 No Content\r\n\r\n"),
        ("GET", b"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n"),
        ("GET", b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK),
        ("GET", b"HTTP/1.1 302 Found\r\nLocation: http://10.77.0.1/\r\nContent-Length: 0\r\n\r\n"),
        ("GET", CHUNKED_HEAD + b"2\r\nok\r\n0\r\nSum: 1\r\n\r\n"),
    ],
)
def test_a_response_ends_where_it_should(pair, method, reply):
    client, server = pair
    for _ in range(2):
        assert passes(client, server, request(method=method))
        assert passes(server, client, reply)


def test_a_body_waits_for_100_continue_and_loses_its_chunk_extensions(pair):
    client, server = pair
    assert passes(client, server, request("/", "Expect: 100-continue", CHUNKED, method="PUT"))
    assert passes(server, client, b"HTTP/1.1 100 Continue\r\n\r\n")
    client.sendall(b"02;a=b\r\nhi\r\n0\r\nSum: 1\r\n\r\n")
    assert read_chunks(server) == (b"hi", b"Sum: 1\r\n")
    assert passes(server, client, OK)


def test_connection_cannot_name_the_framing_away(pair):
    client, server = pair
    client.sendall(request("/", "Connection: content-length, a", "A: b", "Content-Length: 1"))
    assert read_until(server) == request("/", "Content-Length: 1")


def test_a_body_may_end_with_the_connection(pair):
    client, server = pair
    assert passes(client, server, request())
    server.sendall(b"HTTP/1.0 200 OK\r\n\r\nall of it")
    server.close()
    assert read_all(client) == b"HTTP/1.0 200 OK\r\nConnection: close\r\n\r\nall of it"


@pytest.mark.parametrize(
    "reply, end",
    [
        (CHUNKED_HEAD + b"1\r\na\r\n", lambda server: server.close()),
        (OK[:-1], lambda server: server.close()),
        (b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\na", reset),
    ],
    ids=["chunked", "counted", "until close"],
)
def test_a_response_that_is_cut_short_ends_in_a_reset(pair, reply, end):
    client, server = pair
    assert passes(client, server, request()) and passes(server, client, reply)
    end(server)
    with pytest.raises(ConnectionResetError):
        client.recv(1)


@pytest.mark.parametrize(
    "reply",
    [b"", b"junk\r\n", OK.replace(b"OK", b"OK\r\n" + CHUNKED.encode()), b"HTTP/1.1 101 \r\n\r\n"],
)
def test_a_bad_reply_is_a_502(pair, reply):
    client, server = pair
    assert passes(client, server, request())
    server.sendall(reply)
    server.close()
    assert read_all(client).startswith(b"HTTP/1.1 502 ")


def test_an_accepted_upgrade_becomes_a_tunnel(pair):
    client, server = pair
    fields = "Upgrade: websocket", "Connection: Upgrade"
    assert passes(client, server, request("/", *fields))
    switch = "\r\n".join(["HTTP/1.1 101 Switching Protocols", *fields, "", "\1hello"])
    assert passes(server, client, switch.encode())
    assert passes(client, server, b"\x81\0")


def test_an_offer_of_http_2_is_dropped_and_later_requests_are_still_judged(pair):
    client, server = pair
    client.sendall(request("/", "Upgrade: h2c", "Connection: Upgrade") + request(host="localhost"))
    assert read_until(server) == request()
    assert passes(server, client, OK)
    assert b"(host_mismatch)" in read_all(client)


def test_a_space_before_a_reply_fields_colon_is_removed(pair):
    client, server = pair
    assert passes(client, server, request())
    server.sendall(OK.replace(b":", b" \t:"))
    assert read_exactly(client, len(OK)) == OK


@pytest.mark.parametrize(
    "act, cause",
    [
        (lambda server: server.close(), b"it closed the connection"),
        (reset, b"it reset the connection"),
        (lambda server: server.sendall(b"HTTP/1.1 200 OK\r\nA: " + b"a" * 33000), b"too large"),
    ],
    ids=["close", "reset", "large head"],
)
def test_a_502_names_its_cause(pair, act, cause):
    client, server = pair
    assert passes(client, server, request())
    act(server)
    assert cause in read_all(client)


def test_a_server_that_hangs_up_after_its_client_has_not_failed(rig, pair):
    client, server = pair
    assert passes(client, server, request())
    client.shutdown(socket.SHUT_WR)
    assert server.recv(1) == b""
    server.close()
    assert read_all(client) == b"" and rig.finish()[0]["failures"] == 0


def test_an_abandoned_request_gives_up_its_place_and_a_waiting_one_does_not(rig):
    rig.start(limits=["--nofile=200"])
    waiting, its_server = rig.pair()
    assert passes(waiting, its_server, request())
    for _ in range(100):
        client, stalled = rig.pair()
        assert passes(client, stalled, request())
        client.close()
        assert stalled.recv(1) == b""
    assert passes(its_server, waiting, OK) and rig.reasons() == []
