"""The proxy is a task's only way out, serves that task alone, and ends before it does."""

import ast
import contextlib
import json
import os
import select
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest
from conformance.stop.test_stop_network import IP_KINDS, call
from conftest import SLOWDOWN
from support import host
from support.box import PIPES, duration, finish, next_answer
from support.clients import PATIENCE, dial, fetch, resolves, status_of, statuses
from support.internet import (
    ECHO_PORT,
    NAME_SERVER,
    OTHER,
    SITE,
    allow,
    credential,
    with_network_rules,
)
from support.network import ADDRESSES, PUBLIC, was_reached
from support.probe import attempt, hold, probe

GATEWAY = ("198.19.0.1", 3127)
MOCK_ADDRESSES = [*ADDRESSES.values(), PUBLIC]
LISTENING = "0A"


def test_a_backend_that_cannot_enforce_network_rules_refuses_them(box, internet):
    completed = box.run(["echo", "ran"], *allow(SITE))
    expected = (0, "ran\n") if box.backend.network_rules else (125, "")
    assert (completed.returncode, completed.stdout) == expected, completed.stderr


def call_each(kind, port):
    places = [(socket.AF_INET, address) for address in MOCK_ADDRESSES]
    places += [(socket.AF_INET6, f"::ffff:{address}") for address in MOCK_ADDRESSES]
    places += [(socket.AF_INET6, "::1"), (socket.AF_INET, "0.0.0.0")]
    return [call(family, kind, (address, port)) for family, address in places]


@with_network_rules
@pytest.mark.parametrize("protocol", IP_KINDS)
def test_a_server_that_no_rule_names_sees_nothing(box, internet, protocol):
    with internet.network.mock(socket.AF_INET6, IP_KINDS[protocol], ("::", 0)) as mock:
        port = mock.getsockname()[1]
        command = probe(call_each, int(mock.type), port)
        outcomes = box.ask(command, *allow(SITE, ports=port))
        assert not was_reached(mock), outcomes
        assert box.ask_bare(command, wrapper=box.wrapper)[0][0] == "ok"
        assert was_reached(mock)


def send_datagrams(hosts, port):
    return [call(socket.AF_INET, socket.SOCK_DGRAM, (name, port)) for name in hosts]


@with_network_rules
def test_a_rule_allows_no_udp(box, internet):
    with internet.network.mock(socket.AF_INET, socket.SOCK_DGRAM, (PUBLIC, 0)) as mock:
        port = mock.getsockname()[1]
        command = probe(send_datagrams, [SITE, PUBLIC], port)
        box.ask(command, *allow(SITE, PUBLIC, ports=port))
        assert not was_reached(mock)
        box.ask_bare(command, wrapper=box.wrapper)
        assert was_reached(mock)


def query_for(name):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + labels + b"\0\0\1\0\1"


def ask_name_server(name):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
        attempt(client.sendto, query_for(name), (NAME_SERVER, 53))
        select.select([client], [], [], 0.2)


@with_network_rules
def test_the_hosts_name_server_cannot_be_asked_directly(box, internet):
    box.ask(probe(ask_name_server, OTHER), *allow(SITE))
    assert not internet.dns.asked
    box.ask_bare(probe(ask_name_server, OTHER), wrapper=box.wrapper)
    host.wait_until(lambda: internet.dns.asked, "the control's query")


def send_by(kind, protocol):
    with socket.socket(socket.AF_INET, kind, protocol) as client:
        client.settimeout(1)
        client.connect((PUBLIC, 9))
        client.send(b"\x08\0\0\0\0\0\0\0")


def send_by_other_protocols():
    ways = [
        (socket.SOCK_DGRAM, socket.IPPROTO_ICMP),
        (socket.SOCK_RAW, socket.IPPROTO_ICMP),
        (socket.SOCK_DGRAM, socket.IPPROTO_UDPLITE),
    ]
    return [attempt(send_by, *way) for way in ways]


def packets_received(internet):
    lines = Path(f"/proc/{internet.network.holder.pid}/net/snmp").read_text().splitlines()
    return dict(zip(lines[0].split(), lines[1].split()))["InReceives"]


@with_network_rules
def test_other_protocols_put_no_packet_on_the_hosts_network(box, internet):
    with internet.network.mock(socket.AF_INET, socket.SOCK_DGRAM, (PUBLIC, 9)):

        def is_quiet():
            count = packets_received(internet)
            time.sleep(0.25)
            return count == packets_received(internet)

        host.wait_until(is_quiet, "earlier tests' connections to end")
        before = packets_received(internet)
        outcomes = box.ask(probe(send_by_other_protocols), *allow(PUBLIC, ports=9))
        assert packets_received(internet) == before, outcomes
        box.ask_bare(probe(send_by, int(socket.SOCK_DGRAM), 0), wrapper=box.wrapper)
        assert packets_received(internet) != before


def offer_ports():
    """Opens ports with bind(), and in the ways that bind without it."""
    sockets = []
    for family, far in ((socket.AF_INET, PUBLIC), (socket.AF_INET6, f"::ffff:{PUBLIC}")):
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            for binds in (True, False):
                sockets.append(server := socket.socket(family, kind))
                if binds:
                    attempt(server.bind, ("", 0))
                if kind == socket.SOCK_STREAM:
                    attempt(server.listen)
                else:
                    attempt(server.sendto, b"", (far, 9))
    hold([(int(server.type), server.getsockname()[1]) for server in sockets])
    heard = [attempt(take_caller, server) for server in sockets]
    return heard.count("ok")


def take_caller(server):
    server.setblocking(False)
    return server.accept() if server.type == socket.SOCK_STREAM else server.recv(1)


def knock(internet, kind, address, message, source=None):
    """What comes back within a moment, to a process outside the task."""
    with internet.network.socket(socket.AF_INET, kind) as client, contextlib.suppress(OSError):
        client.settimeout(0.2 * SLOWDOWN)
        if source:
            client.bind((source, 0))
        client.connect(address)
        client.send(message)
        return client.recv(100)
    return b""


def knock_on_offered_ports(internet, process):
    for kind, port in next_answer(process):
        if port:
            knock(internet, kind, ("127.0.0.1", port), b"hello")


@with_network_rules
def test_nothing_outside_can_call_in(box, internet):
    with box.running(probe(offer_ports), *allow(SITE)) as process:
        knock_on_offered_ports(internet, process)
    assert process.output == b"0\n", process.errors
    with subprocess.Popen([*box.wrapper, *probe(offer_ports)], **PIPES) as control:
        knock_on_offered_ports(internet, control)
        assert control.communicate()[0] == b"8\n"


def open_ports(internet, protocol):
    lines = Path(f"/proc/{internet.network.holder.pid}/net/{protocol}").read_text().splitlines()
    rows = [line.split() for line in lines[1:]]
    return {int(row[1][-4:], 16) for row in rows if protocol == "udp" or row[3] == LISTENING}


def fetch_when_told():
    hold("ready")
    return status_of(fetch("proxy", f"http://{SITE}/task"))


@with_network_rules
def test_another_process_cannot_use_a_tasks_proxy(box, internet):
    request = f"GET http://{SITE}/stranger HTTP/1.1\r\nHost: {SITE}\r\n\r\n".encode()
    ways = {"tcp": request, "udp": query_for(SITE)}
    mocks = {protocol: open_ports(internet, protocol) for protocol in ways}
    with box.running(probe(fetch_when_told), *allow(SITE)) as process:
        next_answer(process)
        assert not knock(internet, socket.SOCK_STREAM, GATEWAY, request)
        for protocol, message in ways.items():
            for port in open_ports(internet, protocol) - mocks[protocol]:
                kind = IP_KINDS[protocol]
                assert not knock(internet, kind, ("127.0.0.1", port), message)
                # The addresses that the kernel gives a task's own connection to the gateway.
                assert not knock(internet, kind, ("127.19.0.1", port), message, "127.198.12.55")
    assert process.output == b"200\n", process.errors
    assert [request.path for request in internet.requests] == ["/task"]


@with_network_rules
def test_a_task_does_not_gain_its_neighbours_rules(box, neighbour, internet):
    internet.admit(neighbour)
    with neighbour.running(probe(fetch_when_told), *allow(SITE)) as process:
        next_answer(process)
        requests = [(route, f"http://{SITE}/") for route in ("proxy", "direct")]
        assert box.ask(probe(statuses, *requests), *allow(OTHER)) == [403, 0]
        assert not internet.arrivals
    assert process.output == b"200\n", process.errors


def reconnect(address):
    socket.create_connection(address, 0.3).recv(1)


def ask_for_an_echo(connection):
    # A guest's kernel may still be delivering the reset, but nothing can get through.
    connection.sendall(b"x")
    connection.recv(1)


def use_the_network_after_sigterm():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    connection = dial(SITE, ECHO_PORT)
    address = connection.getpeername()
    print(repr(connection.recv(6)), flush=True)
    assert signal.sigtimedwait([signal.SIGTERM], PATIENCE)
    return attempt(ask_for_an_echo, connection), attempt(reconnect, address)


@with_network_rules
@pytest.mark.parametrize("cause", ["cancel", "wall"])
def test_connections_are_cut_before_the_task_is_told_to_end(box, internet, cause):
    limits = f"limits {{ grace {duration(10)}; wall {duration(1.5 if cause == 'wall' else 60)} }}"
    options = [*allow(SITE, ports=ECHO_PORT), "--with", limits]
    with box.running(probe(use_the_network_after_sigterm), *options) as process:
        assert next_answer(process) == b"ready\n"
        if cause == "cancel":
            process.terminate()
    old, new = ast.literal_eval(process.output.decode())
    assert old == "ECONNRESET" and new != "ok" and len(internet.arrivals) == 1


@with_network_rules
def test_the_proxy_is_confined(box, internet):
    with box.running(probe(hold, "ready"), *allow(SITE)) as process:
        next_answer(process)
        proxy = host.child_named(process.pid, "sealcell-proxy")
        assert (host.status(proxy, "NoNewPrivs"), host.status(proxy, "Seccomp")) == ("1", "2")
        assert int(host.status(proxy, "CapEff"), 16) == 0


@with_network_rules
def test_a_killed_supervisor_takes_its_proxy_along_and_recovery_logs_the_traffic(box, internet):
    command = box.command_line(probe(use_the_network_after_sigterm), *allow(SITE, ports=ECHO_PORT))
    with subprocess.Popen(command, env=box.env, **PIPES) as process:
        next_answer(process)
        process.kill()
    host.wait_until(lambda: not host.processes(box.marker), "the task and its proxy to end")
    assert box.sealcell("recover").returncode == 0
    box.assert_nothing_left()
    [record] = [each for each in box.sealcell.records() if each["state"] == "destroying"]
    assert [entry["name"] for entry in record["network"]] == [f"{SITE}:{ECHO_PORT}"]
    assert record["outside_content"] is True


@with_network_rules
def test_a_proxy_that_dies_ends_the_task_and_its_evidence_is_marked(box, internet):
    with box.running(probe(hold, "ready"), *allow(SITE)) as process:
        next_answer(process)
        os.kill(int(host.child_named(process.pid, "sealcell-proxy")), signal.SIGKILL)
        host.wait_until(lambda: process.poll() is not None, "the task to end")
    assert (process.returncode, b"proxy died" in process.errors) == (125, True)
    assert box.sealcell.records()[-2]["evidence_lost"] is True


def look_for_a_network():
    names = [name for name in os.environ if "PROXY" in name.upper() or "CREDENTIAL" in name]
    return bool(names), resolves(SITE), status_of(fetch("direct", f"http://{PUBLIC}/"))


@pytest.mark.parametrize("way", ["--no-network", "none"])
def test_the_network_and_credentials_can_be_turned_off_for_one_task(box, internet, way):
    options = [*allow(SITE, PUBLIC), *credential()]

    def run(*flags, **request):
        line = box.command_line([], *options, *flags, "--request", "-")[:-1]
        text = json.dumps({"command": probe(look_for_a_network), **request})
        result = json.loads(finish(line, box.env, input=text).stdout)
        assert result.get("exit_code") == 0, result
        return ast.literal_eval(result["stdout"]), result["outside_content"]

    off = run(way) if way == "--no-network" else run(network_policy={"mode": way})
    assert off == ((False, False, 0), False) and not internet.arrivals
    if box.backend.network_rules:
        box.env["TOKEN"] = "a secret that is only now needed"
        assert run(network_policy={"mode": "policy"}) == ((True, True, 200), True)
