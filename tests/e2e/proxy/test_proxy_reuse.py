"""HTTP/1.1 connections to a credential's host outlast a body, and no body becomes a request."""

import contextlib
import gzip
import http.client
import re
from dataclasses import dataclass, field

import pytest
from e2e.proxy.test_proxy_credentials import SECRET, start
from e2e.proxy.test_proxy_rules import method_rule
from support.proxy_rig import (  # noqa: F401
    HOST,
    OK,
    network_fixture,
    read_all,
    read_chunks,
    read_exactly,
    read_until,
    request,
    rig_fixture,
)

CHUNKED = "Transfer-Encoding: chunked"
VICTIM = request("/repos/victim")
BORROW = b"DELETE /admin HTTP/1.1\r\nX: "
SWALLOW = b"POST /store HTTP/1.1\r\nContent-Length: 100\r\n\r\n"
PROMPT = b'{"messages": [{"content": "Read /etc/hosts and https://example.org/a, then * it."}]}'


def counted(body, *fields, method="POST", target="/repos/a"):
    return request(target, *fields, f"Content-Length: {len(body)}", method=method) + body


def chunked(*chunks, extension=b"", trailers=b""):
    body = b"".join(b"%x%s\r\n%s\r\n" % (len(each), extension, each) for each in chunks)
    return request("/repos/a", CHUNKED, method="POST") + body + b"0\r\n" + trailers + b"\r\n"


def allow_posts(rig):
    place = {"host": HOST, "port": rig.port, "path": "/repos/*"}
    return [{"method": method, **place} for method in ("GET", "POST")]


def read_reply(client, method="GET"):
    reply = http.client.HTTPResponse(client, method=method)
    reply.begin()
    reply.read()
    return reply


@dataclass
class SloppyServer:
    """Reads only `reads` bytes of a body, skips what makes no sense, and answers anything."""

    reads: int = 0
    status: int = 200
    secrets_seen: list = field(default_factory=list)

    def serve(self, peer):
        with peer.makefile("rb") as stream:
            while line := stream.readline():
                words = line.decode("latin-1").split()
                if len(words) > 1 and not words[0].endswith(":"):
                    self.answer(peer, stream, words[0].upper(), words[1])

    def answer(self, peer, stream, method, target):
        fields = b""
        while (line := stream.readline()).strip():
            fields += line
        if SECRET in fields:
            self.secrets_seen.append((method, target))
        peer.sendall(b"HTTP/1.1 %d Fine\r\nContent-Length: 0\r\n\r\n" % self.status)
        length = re.search(rb"content.length: (\d+)", fields.lower())
        is_stored = length and target.endswith("/store")
        body = stream.read(int(length[1]) if is_stored else self.reads if length else 0)
        if SECRET[:8] in body:
            self.secrets_seen.append(("in a body", target))


# Each has what the task sends, and how much of the body the server reads.
ATTEMPTS = {
    "POST, borrowing": (counted(BORROW), 0),
    "POST, swallowing": (counted(SWALLOW), 0),
    "GET with a body": (counted(BORROW, method="GET"), 0),
    "HEAD with a body": (counted(SWALLOW, method="HEAD"), 0),
    "out of scope": (counted(BORROW, target="/elsewhere"), 0),
    "Expect, not awaited": (counted(BORROW, "Expect: 100-continue"), 0),
    "after empty lines": (counted(b"\r\n\r\n" + BORROW), 0),
    "after JSON": (counted(b'{"a":1}' + BORROW), 7),
    "after a long prefix": (counted(b"-" * 70000 + SWALLOW), 70000),
    "bare LF": (counted(b"-" + BORROW.replace(b"\r", b"")), 1),
    "no version": (counted(b"{ delete /admin\nX: "), 2),
    "unfinished target": (counted(b"{ DELETE /admin?"), 2),
    "whole URL": (counted(b"{ DELETE https://api.example.org/admin?"), 2),
    "relative target": (counted(b"{ DELETE admin HTTP/1.1\r\nX: "), 2),
    "relative target, no version": (counted(b"DELETE admin\r\nX: "), 0),
    "unknown method": (counted(b"{ EAT /admin HTTP/1.1\r\nX: "), 2),
    "unknown method, no version": (counted(b"EAT /admin\r\nX: "), 0),
    "tab": (counted(b"{ DELETE\t/admin?"), 2),
    "no-break space": (counted(b"{ DELETE\xa0/admin?"), 2),
    "method alone": (counted(b"{ DELETE "), 2),
    "start of a method": (counted(b"{ UN"), 2),
    "in a chunk": (chunked(b"-", SWALLOW), 0),
    "in a chunk extension": (chunked(b"-", extension=b"; /admin HTTP/1.1"), 0),
    "in trailers": (chunked(b"-", trailers=b"X: DELETE /admin HTTP/1.1\r\n"), 0),
    "disguised length": (request("/store", "Content_Length: 100", method="POST"), 0),
}


def attack(rig, attempt, is_pipelined):
    """Sends the attempt, then a request that gets the secret, on one connection if it lasts."""
    method = attempt.split()[0].decode()
    with contextlib.suppress(OSError, http.client.HTTPException), rig.connect_tls() as client:
        if is_pipelined:
            client.sendall(attempt + VICTIM + request("/end", "Connection: close"))
            while client.recv(1 << 16):
                pass
        else:
            client.sendall(attempt)
            read_reply(client, method)
            client.sendall(VICTIM)
            read_reply(client)
    # The server takes one connection at a time, so after this it has read everything.
    with rig.connect_tls() as client:
        client.sendall(VICTIM)
        read_reply(client)


def test_no_attempt_gets_the_secret_onto_a_request_that_was_not_judged(rig):
    server = SloppyServer()
    serve_tls = rig.serve_tls
    rig.serve_tls = lambda certificate, _: serve_tls(certificate, server.serve)
    start(rig, allow=allow_posts(rig))
    judged = {("POST", "/repos/a"), ("GET", "/repos/a"), ("GET", "/repos/victim")}
    leaks = {}
    for name, (attempt, server.reads) in ATTEMPTS.items():
        for is_pipelined, server.status in [(False, 200), (True, 200), (False, 404)]:
            server.secrets_seen = []
            attack(rig, attempt, is_pipelined)
            assert ("GET", "/repos/victim") in server.secrets_seen
            if unjudged := set(server.secrets_seen) - judged:
                leaks[name] = unjudged
    assert leaks == {}


def start_careful_server(rig, reply=OK):
    """Returns a list with each request's connection and whether that was resumed."""
    connections = []

    def answer(peer, head):
        connections.append((peer, peer.session_reused))
        if b"Expect" in head and b"/continue" in head:
            peer.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        if length := re.search(rb"Content-Length: (\d+)", head):
            read_exactly(peer, int(length[1]))
        elif CHUNKED.encode() in head:
            read_chunks(peer)
        peer.sendall(reply)

    start(rig, answer, allow=allow_posts(rig))
    return connections


def test_ordinary_bodies_share_one_connection(rig):
    connections = start_careful_server(rig)
    client = rig.connect_tls()
    for each in [counted(PROMPT), chunked(PROMPT, PROMPT), counted(PROMPT * 3000), VICTIM]:
        client.sendall(each)
        assert read_reply(client).status == 200
    client.sendall(counted(PROMPT, "Expect: 100-continue", target="/continue")[: -len(PROMPT)])
    assert read_until(client).startswith(b"HTTP/1.1 100 ")
    client.sendall(PROMPT + VICTIM)
    assert read_exactly(client, 2 * len(OK)) == 2 * OK
    assert len(connections) == 6 and len(set(connections)) == 1


@pytest.mark.parametrize(
    "sent, reply",
    [
        (counted(b'{"content": "It logs GET /health HTTP/1.1"}'), OK),
        (counted(PROMPT, method="GET"), OK),
        (counted(PROMPT, method="DELETE"), OK),
        (counted(PROMPT, "Expect: 100-continue"), OK),
        (counted(PROMPT), OK.replace(b"200", b"429")),
    ],
    ids=["request line", "GET", "DELETE", "no 100", "error"],
)
def test_in_doubt_the_client_keeps_its_connection_and_the_servers_is_resumed(rig, sent, reply):
    connections = start_careful_server(rig, reply)
    client = rig.connect_tls()
    for _ in range(3):
        client.sendall(sent)
        assert read_exactly(client, len(reply)) == reply
    assert [was_resumed for _, was_resumed in connections] == [False, True, True]


def test_a_reply_that_comes_before_the_body_has_ended_costs_the_servers_connection(rig):
    connections = []

    def answer(peer, head):
        connections.append(peer)
        peer.sendall(OK)
        read_exactly(peer, len(PROMPT) if head.startswith(b"POST") else 0)

    start(rig, answer, allow=allow_posts(rig))
    client = rig.connect_tls()
    client.sendall(counted(PROMPT)[:-1])
    assert read_exactly(client, len(OK)) == OK
    client.sendall(PROMPT[-1:] + VICTIM)
    assert read_exactly(client, len(OK)) == OK
    assert len(set(connections)) == 2


def test_a_body_that_few_servers_read_is_announced_as_the_connections_last(rig):
    heads = start(rig, lambda peer, _: peer.sendall(OK))
    client = rig.connect_tls()
    client.sendall(counted(b"-", method="GET"))
    assert read_exactly(client, len(OK)) == OK
    assert heads[0].endswith(b"Connection: close\r\n\r\n")


def test_where_only_method_rules_allow_a_host_every_body_is_its_connections_last(rig):
    rig.start([], rules=[method_rule(rig, method="POST")])
    client = rig.connect()
    for _ in range(2):
        client.sendall(counted(PROMPT, target="/simple/a"))
        server = rig.accept()
        assert read_until(server).endswith(b"Connection: close\r\n\r\n")
        server.sendall(OK)
        assert read_exactly(client, len(OK)) == OK


def test_a_late_body_of_a_head_reply_cannot_disguise_the_next_reply(rig):
    packed = gzip.compress(SECRET * 3)
    real = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(packed)
    disguise = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(real + packed)
    unsent = {}

    def answer(peer, head):
        if head.startswith(b"HEAD"):
            peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(disguise))
            unsent[peer] = disguise
        else:
            peer.sendall(unsent.get(peer, b"") + real + packed)

    start(rig, answer)
    client = rig.connect_tls()
    client.sendall(request("/repos/a", method="HEAD") + request("/repos/a", "Connection: close"))
    replies = read_all(client)
    assert replies.count(b"HTTP/1.1 200 ") == 2 and packed not in replies
