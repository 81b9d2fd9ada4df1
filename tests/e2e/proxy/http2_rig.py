"""Opens HTTP/2 connections through a proxy that holds a credential."""

import socket

from support.http2 import Peer, head, shake_hands
from support.proxy_rig import HOST, write_certificate

SECRET = "s3cret-token-value"
PLACEHOLDER = "placeholder0123456789"
BEARER = ("authorization", f"Bearer {PLACEHOLDER}")
INJECTED = ("authorization", f"Bearer {SECRET}")


def start(rig, name=HOST, **changes):
    rig.certificate = write_certificate(rig.folder / "server.pem", name)
    allowed = [("GET", "/repos/*"), ("POST", "/repos/*")]
    credential = {
        "name": "forge",
        "header": {"name": "Authorization", "value": "Bearer {}"},
        "allow": [{"method": m, "host": HOST, "port": rig.port, "path": p} for m, p in allowed],
        "placeholder": PLACEHOLDER,
        "secret_length": len(SECRET),
        **changes,
    }
    env = {"SSL_CERT_FILE": str(rig.certificate)}
    rig.start(credentials=[credential], secrets=SECRET.encode(), env=env)


def connect(rig):
    task, server = shake_hands(rig, rig.certificate)
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    peers = Peer(task, True), Peer(server, False)
    for peer in peers:
        peer.settle()
    return peers


def opened(rig, **changes):
    start(rig, **changes)
    return connect(rig)


def begin(task, server, *fields, ends=True):
    """Returns the stream's id on each side."""
    near = task.open(head("/repos/a", *fields, method="GET" if ends else "POST"), ends)
    event = server.next()
    assert event.kind == "head" and INJECTED in event.value
    return near, event.stream


def assert_still_serves(task, server):
    near, far = begin(task, server)
    server.answer(far, b"ok")
    assert task.reply(near)[1] == b"ok"
