"""With no network rule, no server outside the task hears from it."""

import os
import socket

import pytest
from support.box import grant
from support.network import ADDRESSES, was_reached
from support.probe import attempt, probe

IP_KINDS = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}
UNIX_KINDS = {"stream": socket.SOCK_STREAM, "datagram": socket.SOCK_DGRAM}
IPPROTO_MPTCP = 262


def connect(family, kind, address, protocol=0):
    with socket.socket(family, kind, protocol) as client:
        client.settimeout(5)
        client.connect(address)
        client.send(b"hello")


def send_unconnected(family, kind, address):
    flags = socket.MSG_FASTOPEN if kind == socket.SOCK_STREAM else 0
    with socket.socket(family, kind) as client:
        client.sendto(b"hello", flags, address)


def send_from_pair(address):
    socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b"hello", address)


def call(family, kind, address):
    """Tries the plain way first, then those that a check on connect() alone would miss."""
    outcomes = [attempt(connect, family, kind, address)]
    outcomes.append(attempt(send_unconnected, family, kind, address))
    if family == socket.AF_UNIX:
        outcomes.append(attempt(send_from_pair, address))
    elif kind == socket.SOCK_STREAM:
        outcomes.append(attempt(connect, family, kind, address, IPPROTO_MPTCP))
    return outcomes


def assert_only_a_bare_call_arrives(box, network, mock, *options):
    command = probe(call, int(mock.family), int(mock.type), mock.getsockname())
    outcomes = box.ask(command, *options, wrapper=network.enter)
    assert not was_reached(mock), outcomes
    assert box.ask_bare(command, wrapper=network.enter)[0] == "ok"
    assert was_reached(mock)


@pytest.mark.parametrize("protocol", IP_KINDS)
@pytest.mark.parametrize("place", ADDRESSES)
def test_a_server_on_the_host_sees_nothing(box, network, place, protocol):
    with network.mock(socket.AF_INET, IP_KINDS[protocol], (ADDRESSES[place], 0)) as mock:
        assert_only_a_bare_call_arrives(box, network, mock)


@pytest.mark.parametrize("kind", UNIX_KINDS)
def test_an_abstract_unix_socket_on_the_host_sees_nothing(box, network, secret, kind):
    with network.mock(socket.AF_UNIX, UNIX_KINDS[kind], "\0" + secret) as mock:
        assert_only_a_bare_call_arrives(box, network, mock)


@pytest.mark.parametrize("kind", UNIX_KINDS)
@pytest.mark.parametrize("readable", [False, True], ids=["by default", "folder readable"])
def test_a_unix_socket_file_on_the_host_sees_nothing(box, network, kind, readable):
    path = box.make_folder("run") / "runtime.sock"
    with network.mock(socket.AF_UNIX, UNIX_KINDS[kind], str(path)) as mock:
        os.chmod(path, 0o777)
        options = grant("read", path.parent) if readable else []
        assert_only_a_bare_call_arrives(box, network, mock, *options)
