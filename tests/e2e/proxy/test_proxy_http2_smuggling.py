"""No HTTP/2 request passes for another, at the proxy or behind it."""

import pytest
from e2e.proxy.http2_rig import BEARER, begin, connect, opened, start
from support import http2
from support.http2 import Event, Peer, content_of, head, shake_hands
from support.proxy_rig import (  # noqa: F401
    HOST,
    OK,
    network_fixture,
    read_exactly,
    read_until,
    request,
    rig_fixture,
)

SMUGGLED = f"GET /admin HTTP/1.1\r\nHost: {HOST}\r\nX: "
POST = {"method": "POST"}
# Heads that a server, or an HTTP/1.1 server behind it, could take for another request.
BAD_HEADS = {
    "CRLF in a value": head("/repos/a", ("a", f"b\r\n\r\n{SMUGGLED}")),
    "LF in a value": head("/repos/a", ("a", "b\nx-http-method-override: PUT")),
    "NUL in a value": head("/repos/a", ("a", "b\0c")),
    "CRLF in a name": head("/repos/a", ("a: b\r\ntransfer-encoding", "chunked")),
    "colon in a name": head("/repos/a", ("transfer-encoding: chunked", "")),
    "space after a name": head("/repos/a", ("transfer-encoding ", "chunked")),
    "space before a name": head("/repos/a", (" folded", "a")),
    "empty name": head("/repos/a", ("", "a")),
    "upper-case name": head("/repos/a", ("Transfer-Encoding", "chunked")),
    "chunked": head("/repos/a", ("transfer-encoding", "chunked"), **POST),
    "connection": head("/repos/a", ("connection", "authorization")),
    "upgrade": head("/repos/a", ("upgrade", "h2c")),
    "te": head("/repos/a", ("te", "gzip")),
    "two lengths": head("/repos/a", ("content-length", "0"), ("content-length", "5")),
    "signed length": head("/repos/a", ("content-length", "+0")),
    "length without a body": head("/repos/a", ("content-length", "40"), **POST),
    "line in the path": head(f"/repos/a HTTP/1.1\r\n\r\n{SMUGGLED}"),
    "space in the path": head("/repos/a /admin"),
    "tab in the path": head("/repos/a\t/admin"),
    "fragment": head("/repos/a#/../../admin"),
    "URL as the path": head("https://other.example.org/repos/a"),
    "path without a slash": head("@other.example.org/repos/a"),
    "no path": head(None),
    "two paths": head("/repos/a", (":path", "/admin")),
    "late pseudo-header": head(None, ("a", "b"), (":path", "/repos/a")),
    "two methods": head("/repos/a", (":method", "DELETE")),
    "line in the method": head("/repos/a", method="GET /admin HTTP/1.1\r\nX:"),
    "target in the method": head("/repos/a", method="GET /admin"),
    "URL in the scheme": head("/repos/a", scheme="https://other.example.org/admin?"),
    "plain scheme": head("/repos/a", scheme="http"),
    "other authority": head("/repos/a", authority="other.example.org"),
    "other port": head("/repos/a", authority=f"{HOST}:1"),
    "user in the authority": head("/repos/a", authority=f"{HOST}@other.example.org"),
    "path in the authority": head("/repos/a", authority=f"{HOST}/admin?"),
    "two authorities": head("/repos/a", (":authority", "other.example.org")),
    "other Host": head("/repos/a", ("host", "other.example.org")),
    "right Host only": head("/repos/a", ("host", HOST), authority="other.example.org"),
    "two Hosts": head("/repos/a", ("host", HOST), ("host", "other.example.org"), authority=None),
    "no host": head("/repos/a", authority=None),
    "status": head("/repos/a", (":status", "200")),
    "CONNECT": head(None, method="CONNECT", scheme=None),
    "extended CONNECT": head("/repos/a", (":protocol", "websocket"), method="CONNECT"),
    "dot segments": head("/repos/%2e%2e/admin", BEARER),
    "override": head("/repos/a", BEARER, ("x-http-method-override", "DELETE")),
}


def test_no_smuggled_head_reaches_the_server(rig):
    start(rig)
    for name, fields in BAD_HEADS.items():
        task, server = connect(rig)
        task.open(fields)
        answer = task.next()
        assert answer.kind in ("reset", "goaway") or answer.value[0][1] in ("400", "403"), name
        task.socket.close()
        assert [event.kind for event in server.until_closed()] == ["goaway"], name
    refusals = [entry for entry in rig.finish() if not entry["allowed"]]
    assert sum(entry["count"] for entry in refusals) == len(BAD_HEADS)


@pytest.mark.parametrize("declared", [0, 3, 500])
def test_a_body_that_belies_its_length_never_arrives_whole(rig, declared):
    task, server = opened(rig)
    near, far = begin(task, server, ("content-length", str(declared)), ends=False)
    task.send_data(near, SMUGGLED.encode(), True)
    assert task.next().value == http2.PROTOCOL_ERROR
    task.socket.close()
    events = server.until_closed()
    assert len(content_of(events)) <= declared
    assert not any(event.ends for event in events if event.kind != "reset")


def test_trailers_are_dropped_and_a_secret_stays_with_its_own_stream(rig):
    task, server = opened(rig)
    near, far = begin(task, server, ends=False)
    task.open(head("/admin", ("host", HOST.upper())))
    assert server.next().value == head("/admin", ("accept-encoding", "identity"))
    task.send_head(near, [("x-http-method-override", "DELETE")], True)
    assert server.next() == Event("data", far, b"", True)


def test_neither_version_is_read_inside_the_other(rig):
    start(rig)
    task, server = shake_hands(rig, rig.certificate)
    server = Peer(server, False)
    server.settle()
    task.sendall(request("/repos/a"))
    assert "head" not in {event.kind for event in server.until_closed()}

    task, server = shake_hands(rig, rig.certificate, server_offers=["http/1.1"])
    upgrade = "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: "
    task.sendall(request("/repos/a", *upgrade))
    assert b"h2c" not in read_until(server)
    server.sendall(OK)
    assert read_exactly(task, len(OK)) == OK
    task.sendall(http2.PREFACE)
    assert b" 400 " in read_until(task)
    assert [entry["count"] for entry in rig.finish() if not entry["allowed"]] == [2]
