"""WebSockets on a credential's host, and the upgrades that are refused there."""

import queue

import pytest
from e2e.proxy.test_proxy_credentials import SECRET, fetch, start
from support.proxy_rig import (  # noqa: F401
    OK,
    network_fixture,
    read_all,
    read_exactly,
    read_until,
    request,
    rig_fixture,
)

UPGRADE = "Upgrade: websocket", "Connection: Upgrade"
# The example of RFC 6455, section 1.3.
KEY, ACCEPT = "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==", b"s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
SWITCH = (
    b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: %s\r\n"
    b"Connection: Upgrade\r\n\r\n" % ACCEPT
)
HELLO = b"\x81\x85\0\0\0\0hello"


def frame(payload, first=0x81):
    return bytes([first, len(payload)]) + payload


def read_message(client):
    payload, is_last = b"", False
    while not is_last:
        first, length = read_exactly(client, 2)
        payload += read_exactly(client, length)
        is_last = first & 0x80
    return payload


def open_websocket(rig, *fields):
    client = rig.connect_tls()
    client.sendall(request("/repos/live", *UPGRADE, KEY, *fields))
    assert read_until(client) == SWITCH
    return client


def test_a_websocket_gets_the_secret_and_its_messages_do_not_show_it(rig):
    def serve(peer, _):
        peer.sendall(SWITCH + frame(b"ready"))
        assert read_exactly(peer, len(HELLO)) == HELLO
        peer.sendall(frame(b"<" + SECRET[:5], 0x01) + frame(SECRET[5:] + b">", 0x80))
        peer.unwrap()

    heads = start(rig, serve)
    client = open_websocket(rig, "Sec-WebSocket-Extensions: permessage-deflate")
    assert read_message(client) == b"ready"
    client.sendall(HELLO)
    assert read_message(client) == b"<%s>" % (b"*" * len(SECRET))
    assert read_all(client) == b""
    assert SECRET in heads[0] and b"deflate" not in heads[0]


def test_a_last_message_arrives_though_its_client_leaves_at_once(rig):
    received = queue.Queue()

    def serve(peer, _):
        peer.sendall(SWITCH)
        received.put(read_exactly(peer, len(HELLO)))

    start(rig, serve)
    with open_websocket(rig) as client:
        client.sendall(HELLO)
    assert received.get(timeout=rig.server.gettimeout()) == HELLO


@pytest.mark.parametrize("sender", ["client", "server"])
def test_messages_spend_the_size_budget(rig, sender):
    received = queue.Queue()

    def serve(peer, _):
        peer.sendall(SWITCH)
        count = 0
        try:
            while piece := peer.recv(1 << 16):
                count += len(piece)
                peer.sendall(frame(b"x" * 100) * 30 if sender == "server" else b"")
        finally:
            received.put(count)

    start(rig, serve, size=2000)
    client = open_websocket(rig)
    client.sendall(HELLO * (300 if sender == "client" else 1))
    with pytest.raises(OSError):
        read_exactly(client, 2000)
    assert received.get(timeout=rig.server.gettimeout()) < 2000
    assert rig.reasons() == ["size_budget"]


@pytest.mark.parametrize("target", ["/repos/a", "/elsewhere"])
def test_no_other_upgrade_leaves(rig, target):
    heads = start(rig)
    for fields in [
        ["Upgrade: SPDY/3.1"],
        ["Upgrade: websocket, SPDY/3.1", KEY],
        ["Upgrade: websocket", "Upgrade: SPDY/3.1", KEY],
        ["Upgrade: websocket"],
        ["Upgrade: websocket", KEY, "Content-Length: 1"],
    ]:
        assert b"(upgrade)" in fetch(rig, target, "Connection: Upgrade", *fields)
    assert heads == []


@pytest.mark.parametrize(
    "reply",
    [SWITCH.replace(ACCEPT, b"other"), SWITCH.replace(b"websocket", b"h2c")],
    ids=["wrong accept", "wrong protocol"],
)
def test_a_101_that_is_no_websockets_opens_no_tunnel(rig, reply):
    heads = start(rig, lambda peer, _: peer.sendall(reply))
    client = rig.connect_tls()
    client.sendall(request("/repos/live", *UPGRADE, KEY) + request("/admin", method="DELETE"))
    assert b"(bad_reply)" in read_all(client) and len(heads) == 1


def test_what_follows_a_declined_upgrade_is_judged(rig):
    heads = start(rig, lambda peer, _: peer.sendall(OK))
    client = rig.connect_tls()
    client.sendall(request("/repos/live", *UPGRADE, KEY) + request(host="localhost"))
    assert b"(host_mismatch)" in read_all(client) and len(heads) == 1
