"""The proxy's caps on a request's head and a TLS hello. The rest are in test_proxy.py."""

import contextlib

import pytest
from e2e.proxy.test_proxy import client_hello, received_before_reset
from support.capping import KIB, MIB
from support.proxy_rig import network_fixture, rig_fixture  # noqa: F401
from support.proxy_rig import HOST, read_exactly, read_until, request


def head_of(rig, *fields):
    authority = f"{HOST}:{rig.port}"
    return request(f"http://{authority}/", *fields, host=authority)


def of_bytes(rig, size):
    return head_of(rig, "A: " + "b" * (size - len(head_of(rig, "A: "))))


def of_fields(rig, count):
    return head_of(rig, *["A: b"] * (count - 1))


@pytest.mark.parametrize("make, most", [(of_bytes, 32 * KIB), (of_fields, 200)])
def test_a_head_at_the_cap_is_passed_on_and_a_larger_one_is_refused(rig, make, most):
    rig.start()
    rig.to_proxy(make(rig, most))
    assert read_until(rig.accept()).startswith(b"GET / HTTP/1.1\r\n")
    assert read_until(rig.to_proxy(make(rig, most + 1))).startswith(b"HTTP/1.1 431 ")


def counted(width, data):
    return len(data).to_bytes(width, "big") + data


def hello_of_bytes(size):
    """As sent: in records of 16 KiB, each with five bytes of its own."""
    body, extensions_at = client_hello(HOST)[9:], 34
    for width in (1, 2, 1):  # the session, the ciphers and the compressions
        extensions_at += width + int.from_bytes(body[extensions_at:][:width], "big")
    extensions = body[extensions_at + 2 :]
    spare = size - 5 * -(-size // (16 * KIB + 5)) - 4 - len(body)
    filler = b"\x7a\x7a" + counted(2, bytes(min(spare - 4, 60 * KIB)))
    body = body[:extensions_at] + counted(2, extensions + filler)
    message = b"\1" + counted(3, body + bytes(spare - len(filler)))
    pieces = (message[at : at + 16 * KIB] for at in range(0, len(message), 16 * KIB))
    hello = b"".join(b"\x16\3\1" + counted(2, piece) for piece in pieces)
    assert len(hello) == size
    return hello


def test_a_hello_at_the_cap_is_passed_on(rig):
    rig.start()
    client, server = rig.pair()
    hello = hello_of_bytes(32 * KIB)
    client.sendall(hello)
    assert read_exactly(server, len(hello)) == hello


@pytest.mark.parametrize("size", [32 * KIB + 1, 8 * MIB])
def test_a_larger_hello_never_reaches_the_server(rig, size):
    rig.start()
    client, server = rig.pair()
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):
        client.sendall(hello_of_bytes(size))
    assert received_before_reset(server) == b""
    assert rig.reasons() == ["malformed_tls"]
