"""--publish forwards the host's loopback to the task's. Here the host is the test's network."""

import ast
import contextlib
import hashlib
import os
import random
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.backends import where
from support.box import AS_NOBODY, NOBODY
from support.host import wait_until
from support.internet import SITE, allow, on_namespace_only
from support.network import was_reached
from support.pace import slowdown
from support.probe import probe

MAX_CONNECTIONS = 256
LARGE = 6 * 1024 * 1024
with_loopback = where(lambda backend: backend.listens)


def large_reply():
    return random.Random(1).randbytes(LARGE)


def converse(peer):
    """The first byte chooses what the server does."""
    with peer:
        order = peer.recv(1)
        if order == b"e":
            while data := peer.recv(65536):
                peer.sendall(data)
        elif order == b"d":
            peer.sendall(hashlib.sha256(peer.makefile("rb").read()).digest())
        elif order == b"r":
            peer.sendall(b"part")
            peer.recv(1)
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif order in (b"l", b"x"):
            peer.sendall(large_reply()[: LARGE if order == b"l" else 300000])
        elif order == b"f":
            peer.settimeout(0.5)
            with contextlib.suppress(TimeoutError):
                for _ in range(20):
                    peer.sendall(bytes(LARGE))
    if order in (b"x", b"f"):
        os._exit(0)


def accept_all(server):
    while True:
        threading.Thread(target=converse, args=[server.accept()[0]], daemon=True).start()


def serve(*places):
    for address, port in places:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        server = socket.create_server((address, port), family=family, backlog=512)
        threading.Thread(target=accept_all, args=[server], daemon=True).start()
    print(repr("ready"), file=sys.stderr, flush=True)
    os.read(0, 1)


def publish(*mappings):
    return [word for mapping in mappings for word in ("--publish", mapping)]


def connect(internet, port, order=b"", address="127.0.0.1"):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    client = internet.network.socket(family, socket.SOCK_STREAM)
    client.settimeout(60 * slowdown())
    try:
        client.connect((address, port))
        client.sendall(order)
    except OSError:
        client.close()
        raise
    return client


def echoes(client):
    client.sendall(b"ping")
    return client.recv(4, socket.MSG_WAITALL) == b"ping"


def rest_of(client):
    return b"".join(iter(lambda: client.recv(1 << 20), b""))


@contextlib.contextmanager
def serving(box, places, *options):
    with box.running(probe(serve, *places), *options) as task:
        assert task.stderr.readline() == b"'ready'\n"
        yield task


def last_record(box, state):
    return [record for record in box.sealcell.records() if record.get("state") == state][-1]


def check_each_address(internet):
    for port in (3000, 3001, 8080, 3003):
        for address in ("127.0.0.1", "::1"):
            with connect(internet, port, b"e", address) as client:
                assert echoes(client), (port, address)
    with pytest.raises(ConnectionResetError), connect(internet, 3004) as client:
        client.recv(1)
    with pytest.raises(ConnectionRefusedError):
        connect(internet, 3000, address="127.0.0.2")


def check_endings(internet):
    with connect(internet, 3000, b"d") as client:
        client.sendall(large_reply())
        client.shutdown(socket.SHUT_WR)
        assert rest_of(client) == hashlib.sha256(large_reply()).digest()
    with connect(internet, 3000, b"r") as client:
        assert client.recv(4) == b"part"
        client.sendall(b"!")
        with pytest.raises(ConnectionResetError):
            client.recv(1)


def check_a_slow_reader(internet):
    with connect(internet, 3000, b"l") as slow, connect(internet, 3000, b"e") as other:
        assert slow.recv(1, socket.MSG_PEEK)
        assert all(echoes(other) for _ in range(50))
        assert rest_of(slow) == large_reply()


@with_loopback
def test_a_published_port_carries_tcp_and_is_on_record(box, internet):
    places = [("127.0.0.1", 3000), ("0.0.0.0", 3001), ("::1", 3002), ("0.0.0.0", 80)]
    mappings = publish("3000", "3001", "8080:3002", "3003:80", "3004")
    with serving(box, places, *mappings, *allow("*.example.org", SITE, ports="443, 3001")):
        check_each_address(internet)
        check_endings(internet)
        check_a_slow_reader(internet)
        with connect(internet, 3001, b"x") as client:
            assert rest_of(client) == large_reply()[:300000]
    with pytest.raises(ConnectionRefusedError):
        connect(internet, 3000)
    end = last_record(box, "destroying")
    assert end["outside_content"] is True
    counts = {"connections": 2, "failures": 0, "bytes_received": 10, "bytes_sent": 8}
    assert end["published"][2] == {"host_port": 8080, "port": 3002, **counts}
    assert end["published"][4]["failures"] == 1
    resources = last_record(box, "preparing")["resources"]
    assert [each["port"] for each in resources if "host_port" in each][2] == 3002
    checks = last_record(box, "destroyed")["cleanup"]["checks"]
    assert "the host's port 8080" in [check["resource"] for check in checks]
    timeline = box.sealcell("audit", "show", end["task"]).stdout
    assert "port 3002, at the host's 8080 (2 connections, 8 bytes out, 10 in)" in timeline


@with_loopback
def test_connections_past_the_cap_wait_for_their_turn(box, internet):
    with serving(box, [("127.0.0.1", 3000)], *publish("3000"), "--with", "limits { pids 400 }"):
        with contextlib.ExitStack() as stack:
            clients = [
                stack.enter_context(connect(internet, 3000, b"e"))
                for _ in range(MAX_CONNECTIONS + 1)
            ]
            waiting = clients.pop()
            waiting.sendall(b"late")
            assert all(map(echoes, clients))
            assert not select.select([waiting], [], [], 0)[0]
            clients[0].close()
            assert waiting.recv(4) == b"late"


@with_loopback
def test_a_client_that_missed_the_end_of_a_reply_gets_a_reset(box, internet):
    with serving(box, [("127.0.0.1", 3000)], *publish("3000")) as task:
        with connect(internet, 3000, b"f") as client:
            assert task.wait(60 * slowdown()) == 0
            with pytest.raises(ConnectionResetError):
                rest_of(client)


@pytest.mark.only_on("root")
@where(lambda backend: not backend.monitor)
def test_an_ordinary_user_can_publish(box, internet):
    for folder in (box.home, box.make_folder("tasks", 0o700)):
        os.chown(folder, NOBODY, NOBODY)
    box.env["SEALCELL_CACHE"] = str(box.home / "cache")
    box.wrapper = [*box.wrapper, *AS_NOBODY]
    weaker = ["--with", "accept weaker limits", "--with", "accept weaker isolation"]
    with serving(box, [("::1", 80)], *publish("3000:80"), *weaker):
        with connect(internet, 3000, b"e") as client:
            assert echoes(client)


def ping(address, port):
    try:
        with socket.create_connection((address, port)) as client:
            client.sendall(b"eping")
            return client.recv(4, socket.MSG_WAITALL).decode()
    except ConnectionError:
        return "reset"


def send_and_close(address, port):
    with socket.create_connection((address, port)) as client:
        client.sendall(b"eping")


def as_another_user(internet, function, *arguments):
    command = [*internet.network.enter, *AS_NOBODY, *probe(function, *arguments)]
    return ast.literal_eval(subprocess.check_output(command, text=True, timeout=60 * slowdown()))


@pytest.mark.only_on("root")
@on_namespace_only
def test_another_user_reaches_only_a_shared_port(box, internet):
    box.env.pop("SUDO_UID", None)
    with serving(box, [("127.0.0.1", 3000)], *publish("3000", "3001:3000,shared")) as task:
        # The kernel shows a socket that is already closed as root's.
        task.send_signal(signal.SIGSTOP)
        try:
            as_another_user(internet, send_and_close, "127.0.0.1", 3000)
            table = Path(f"/proc/{task.pid}/net/tcp")
            wait_until(lambda: ":0BB8 05 " in table.read_text(), "the client's FIN_WAIT2")
        finally:
            task.send_signal(signal.SIGCONT)
        for address in ("127.0.0.1", "::1", "::ffff:127.0.0.1"):
            assert as_another_user(internet, ping, address, 3000) == "reset"
            assert as_another_user(internet, ping, address, 3001) == "ping"
            with connect(internet, 3000, b"e", address) as client:
                assert echoes(client)
    private, shared = last_record(box, "destroying")["published"]
    assert (private["connections"], private["refused"], shared["connections"]) == (3, 4, 3)


@pytest.mark.only_on("root")
@on_namespace_only
def test_the_user_who_ran_sudo_can_connect(box, internet):
    box.env["SUDO_UID"] = str(NOBODY)
    with serving(box, [("127.0.0.1", 3000)], *publish("3000")):
        assert as_another_user(internet, ping, "127.0.0.1", 3000) == "ping"


@on_namespace_only
def test_a_port_that_nobody_used_brings_no_outside_content(box, internet):
    result = box.result(["true"], *publish("3000"))
    assert result["outside_content"] is False and result["published"][0]["connections"] == 0


@where(lambda backend: backend.listens and not backend.monitor)
def test_a_listen_line_alone_opens_nothing(box, internet):
    with serving(box, [("0.0.0.0", 3000)], "--with", "network { listen 3000 }"):
        with pytest.raises(ConnectionRefusedError):
            connect(internet, 3000)


@on_namespace_only
def test_the_port_dies_with_its_supervisor(box, internet):
    with serving(box, [("127.0.0.1", 3000)], *publish("3000"), "--workspace", "kept") as task:
        with connect(internet, 3000, b"e") as client:
            assert echoes(client)
            task.kill()
            task.wait()
            assert client.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            connect(internet, 3000)
        assert box.sealcell("recover").returncode == 0
    end = last_record(box, "destroying")
    assert end["published"] == [{"host_port": 3000, "port": 3000}]
    assert end["outside_content"] is True and end["evidence_lost"] is True


@on_namespace_only
def test_cancelling_cuts_connections_before_the_task_ends(box, internet):
    command = ["sh", "-c", 'trap "" TERM; exec "$@"', "sh", *probe(serve, ("127.0.0.1", 3000))]
    with box.running(command, *publish("3000"), "--with", "limits { grace 5m }") as task:
        assert task.stderr.readline() == b"'ready'\n"
        with connect(internet, 3000, b"e") as client:
            assert echoes(client)
            task.terminate()
            with pytest.raises(ConnectionResetError):
                client.recv(1)
        with pytest.raises(ConnectionRefusedError):
            connect(internet, 3000)
        assert task.poll() is None


@on_namespace_only
@pytest.mark.parametrize("family, address", [(socket.AF_INET, "0.0.0.0"), (socket.AF_INET6, "::1")])
def test_a_busy_port_is_refused_before_the_task_runs(box, internet, family, address):
    with internet.network.mock(family, socket.SOCK_STREAM, (address, 3900)):
        completed = box.run(["echo", "ran"], *publish("3000", "3900:80"))
    assert (completed.returncode, completed.stdout) == (125, "")
    assert ":3900: Address already in use; choose another host port" in completed.stderr


REFUSALS = [
    (publish("0"), "each from 1 to 65535, not '0'"),
    (publish("3000:65536"), "not '3000:65536'"),
    (publish("0.0.0.0:80:80"), "only TCP, from the host's loopback"),
    (publish("3000,all"), "not '3000,all'"),
    (publish("3000:"), "not '3000:'"),
    (publish("3000:1", "3000:2"), "the host's port 3000 is given twice"),
    (publish(*range(3000, 3065)), "at most 64 ports"),
    ([*publish("3000"), "--no-network"], "the task's network is turned off"),
    ([*publish("3000"), "--record"], "cannot be recorded"),
    ([*publish("3000"), *allow("localhost", ports=3000, at="127.0.0.1")], "cannot lead to the"),
]


@on_namespace_only
def test_what_cannot_be_published_is_refused_with_the_cause(box, internet):
    for options, cause in REFUSALS:
        completed = box.run(["echo", "ran"], *options)
        assert (completed.returncode, completed.stdout) == (125, ""), options
        assert cause in completed.stderr


@on_namespace_only
def test_a_ceiling_binds_published_ports(box, internet):
    ceiling = box.folder / "ceiling.policy"
    ceiling.write_text('extends "medium"\nenv { set "CONFORMANCE_MARKER" "%s" }\n' % box.marker)
    with ceiling.open("a") as file:
        file.write("network { listen 3000 }\n")
    within = ["--with", f'within "{ceiling}"']
    assert box.output(["echo", "ran"], *within, *publish("3001:3000")) == "ran\n"
    completed = box.run(["echo", "ran"], *within, *publish("3000:3001"))
    assert completed.returncode == 125 and "3001" in completed.stderr


def try_the_hosts_sockets():
    def attempt(*kind, port=None):
        try:
            with socket.socket(*kind) as peer:
                return peer.connect(("127.0.0.1", port)) if port else "made"
        except OSError as error:
            return type(error).__name__

    udp = socket.AF_INET, socket.SOCK_DGRAM
    return [attempt(port=8081), attempt(socket.AF_VSOCK), attempt(*udp)]


@where(lambda backend: backend.listens and not backend.loopback)
def test_a_listen_line_gives_a_loopback_and_nothing_of_the_hosts(box, internet):
    with internet.network.mock(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 8081)) as mock:
        rules = ["--with", "network { listen 3000 }", "--with", "syscalls { allow socket }"]
        answers = box.ask(probe(try_the_hosts_sockets), *rules)
        assert not was_reached(mock)
    assert answers == ["ConnectionRefusedError", "PermissionError", "made"]


@pytest.mark.only_on("root")
@where(lambda backend: not backend.loopback)
def test_root_cannot_make_a_loopback_without_its_capability(box, internet):
    box.wrapper = [*box.wrapper, "setpriv", "--bounding-set", "-sys_admin"]
    completed = box.run(["echo", "ran"], *publish("3000"))
    assert (completed.returncode, completed.stdout) == (125, "")
    assert "cannot give it a loopback of its own" in completed.stderr
