"""The egress proxy's destinations, name server, tunnels, evidence and confinement."""

import base64
import contextlib
import os
import select
import socket
import ssl
import struct
import threading
from pathlib import Path

import pytest
from support.network import was_reached
from support.proxy_rig import (  # noqa: F401
    HOST,
    HOST_ADDRESS,
    OK,
    TIMEOUT,
    network_fixture,
    read_all,
    read_exactly,
    read_until,
    request,
    reset,
    rig_fixture,
)

A, AAAA = 1, 28
NXDOMAIN = 3


def look_up(rig, name, kind=A):
    """The reply's code, and any address."""
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    with rig.socket(socket.SOCK_DGRAM) as client:
        question = labels + struct.pack("!BHH", 0, kind, 1)
        client.sendto(struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + question, rig.dns_door)
        reply = client.recv(512)
    return reply[3] & 15, socket.inet_ntoa(reply[-4:]) if reply[7] else None


def answer_queries(rig, address):
    """Answers one look-up's two queries, and returns the names in them."""
    names = set()
    for _ in range(2):
        query, sender = rig.name_server.recvfrom(512)
        names.add(query[12:-4])
        answers = int(bool(address) and query[-3] == A)
        head = query[:2] + struct.pack("!5H", 0x8180 if address else 0x8183, 1, answers, 0, 0)
        record = struct.pack("!3HIH", 0xC00C, A, 1, 0, 4) + socket.inet_aton(address or "0.0.0.0")
        rig.name_server.sendto(head + query[12:] + record * answers, sender)
    return names


def client_hello(name):
    sent = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def received_before_reset(peer):
    data = b""
    with pytest.raises(ConnectionResetError):
        while piece := peer.recv(4096):
            data += piece
    return data


def test_only_allowed_names_resolve_and_no_query_leaves(rig):
    rig.start([HOST, "*.cdn.example.org"])
    assert look_up(rig, HOST.upper()) == (0, HOST_ADDRESS)
    assert look_up(rig, "a.cdn.example.org") == (0, "198.19.0.3")
    assert look_up(rig, "a.cdn.example.org") == (0, "198.19.0.3")
    assert look_up(rig, HOST, AAAA) == (0, None)
    for kind in (A, AAAA, A, AAAA):
        assert look_up(rig, "leak.example.org", kind) == (NXDOMAIN, None)
    assert not was_reached(rig.name_server)
    [entry] = rig.finish()
    assert (entry["kind"], entry["name"], entry["count"]) == ("dns", "leak.example.org", 2)
    assert entry["allow_with"] == 'network { allow "leak.example.org" port 443 }'


def test_a_flood_of_refusals_cannot_swell_the_evidence(rig):
    rig.start()
    for number in range(600):
        look_up(rig, f"n{number}.example.org")
    entries = rig.finish()
    assert (len(entries), entries[-1]["name"], entries[-1]["count"]) == (257, "*", 344)


def test_a_name_server_that_changes_its_answer_gains_nothing(rig):
    victim = rig.listen("10.77.0.1", rig.port)
    rig.start(["flip.example.org"])
    rig.to_proxy(rig.proxied(host="flip.example.org"))
    assert answer_queries(rig, "127.0.0.1") == {b"\4flip\7example\3org\0"}
    assert read_until(rig.accept()).startswith(b"GET / ")
    second = rig.to_proxy(rig.proxied(host="flip.example.org"))
    answer_queries(rig, "10.77.0.1")
    assert b'at "10.77.0.1/32"' in read_all(second)
    assert not was_reached(victim) and not was_reached(rig.name_server)
    assert rig.reasons() == ["non_public_address"]


def test_only_judged_addresses_are_tried_each_in_turn(rig):
    victim = rig.listen("10.77.0.1", rig.port)
    rig.start(["mixed.example.org"])
    assert b" 200 " in read_until(rig.to_proxy(rig.tunnel_request("mixed.example.org")))
    assert not was_reached(victim)
    assert rig.finish()[0]["addresses"] == ["127.0.0.1"]


def test_a_server_that_is_down_is_a_502_and_a_failure(rig):
    rig.start()
    rig.server.close()
    assert read_all(rig.to_proxy(rig.proxied())).startswith(b"HTTP/1.1 502 ")
    assert rig.finish()[0]["failures"] == 1


def test_a_refused_direct_request_is_told_the_line_that_would_allow_it(rig):
    rig.start()
    address, port = rig.add_door(b"d", rig.listen("10.77.0.1"))
    client = rig.socket()
    client.connect((address, port))
    client.sendall(request(host=address))
    reply = read_all(client).decode()
    assert reply.startswith("HTTP/1.1 403 ") and f'allow "{address}" port {port}' in reply


def test_a_refused_client_that_stays_silent_is_reset(rig):
    rig.start()
    assert received_before_reset(rig.connect("198.19.7.7")) == b""
    assert rig.reasons() == ["unknown_address"]


def test_loopback_stands_for_localhost(rig):
    rig.start(["localhost"])
    rig.connect("127.0.0.1").sendall(request(host="localhost"))
    assert read_until(rig.accept()) == request(host="localhost")
    assert rig.finish()[0]["name"] == f"localhost:{rig.port}"


def test_a_server_may_speak_first_and_each_side_may_half_close(rig):
    rig.start()
    client, server = rig.pair()
    server.sendall(b"220 ready\r\n")
    assert read_until(client, b"\n") == b"220 ready\r\n"
    assert rig.evidence()[0]["bytes_received"] == 11
    for word in (b"P", b"ING me", b" now\r\n"):
        client.sendall(word)
        assert read_exactly(server, len(word)) == word
    client.shutdown(socket.SHUT_WR)
    assert read_all(server) == b""
    server.sendall(b"bye")
    server.close()
    assert read_all(client) == b"bye"
    [entry] = rig.finish()
    assert (entry["bytes_sent"], entry["bytes_received"]) == (13, 14)


def test_a_request_cannot_slip_through_by_pausing_in_its_first_line(rig):
    rig.start()
    client, server = rig.pair()
    client.sendall(b"G")
    assert server.recv(1) == b"G"
    client.sendall(request(host="other.example.org")[1:])
    assert received_before_reset(server) == b""
    assert rig.reasons() == ["slow_client"]


@pytest.mark.parametrize("name", [HOST, HOST.upper() + ".", None])
def test_a_hello_that_agrees_passes_in_any_number_of_records(rig, name):
    rig.start()
    client, server = rig.pair()
    records = [b"\x16\3\1\0\1" + bytes([byte]) for byte in client_hello(name)[5:]]
    for record in records:
        client.sendall(record)
    assert read_exactly(server, 6 * len(records)) == b"".join(records)


@pytest.mark.parametrize(
    "hello, reason",
    [
        (client_hello("other.example.org"), "sni_mismatch"),
        (b"\x15\3\1\0\2\1\x5a" + client_hello("other.example.org"), "malformed_tls"),
        (b"\x16\3\1\0\4\1\xff\xff\xff", "malformed_tls"),
    ],
    ids=["another name", "after an alert", "huge"],
)
def test_any_other_hello_never_reaches_the_server(rig, hello, reason):
    rig.start(["other.example.org", HOST])
    client = rig.to_proxy(rig.tunnel_request())
    server = rig.accept()
    read_until(client)
    client.sendall(hello)
    assert received_before_reset(server) == b""
    assert rig.reasons() == [reason]


def test_a_reset_passes_through_a_tunnel(rig):
    rig.start()
    client, server = rig.pair()
    client.sendall(b"\0")
    assert server.recv(1) == b"\0"
    server.sendall(b"partial")
    reset(server)
    assert received_before_reset(client) == b"partial"


@pytest.mark.parametrize("opening", [b"\0\r\n\r\n", request()], ids=["tunnel", "http"])
def test_a_slow_reader_holds_the_server_back_and_loses_nothing(rig, opening):
    rig.start()
    client, server = rig.pair()
    client.sendall(opening)
    read_until(server)
    data = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (64 << 20) + os.urandom(1 << 20) * 64
    before = int(rig.status("VmHWM"))
    sender = threading.Thread(target=server.sendall, args=[data])
    sender.start()
    sender.join(0.3)
    assert sender.is_alive()
    assert read_exactly(client, len(data)) == data
    assert int(rig.status("VmHWM")) - before < 4096


def test_connections_past_the_cap_are_told_so_and_the_rest_go_on(rig):
    rig.start(limits=["--nofile=200"])
    held = [rig.to_proxy() for _ in range(4)]
    assert read_all(rig.to_proxy(rig.proxied())).startswith(b"HTTP/1.1 503 ")
    held[0].sendall(rig.proxied())
    assert read_until(rig.accept()).startswith(b"GET / ")
    assert rig.reasons() == ["too_many_connections"]


def test_the_end_of_the_lease_resets_both_sides(rig):
    rig.start()
    client, server = rig.pair()
    rig.finish()
    assert received_before_reset(client) == received_before_reset(server) == b""


def test_nothing_is_allowed_that_cannot_be_recorded(rig):
    rig.evidence_path = Path("/dev/full")
    rig.start()
    assert b"(no_evidence)" in read_all(rig.to_proxy(rig.proxied()))
    assert not was_reached(rig.server)


def test_it_is_confined_by_the_time_it_is_ready(rig):
    assert rig.start() == {"ready": True}
    assert rig.status("Uid") == str(os.geteuid() or 65534)
    assert (rig.status("NoNewPrivs"), rig.status("Seccomp")) == ("1", "2")
    assert int(rig.status("CapPrm"), 16) == 0
    # The kernel gives the entries of a process that is not dumpable to root.
    assert os.stat(f"/proc/{rig.process.pid}/mem").st_uid != int(rig.status("Uid"))


@pytest.fixture
def company(rig):
    listener = rig.listen("127.0.0.1")
    url = "http://user:p%%40ss@%s:%d/" % listener.getsockname()
    hosts = [HOST, "far.example.org", "mixed.example.org", "other.example.org"]
    rig.start(hosts, env={"ALL_PROXY": url, "no_proxy": "10.0.0.0/8, .other.example.org"})
    return listener


LOGIN = b"Proxy-Authorization: Basic " + base64.b64encode(b"user:p@ss") + b"\r\n"


def test_a_company_proxy_gets_names_that_do_not_resolve_here(rig, company):
    for is_first in (True, False):
        client = rig.to_proxy(rig.tunnel_request("far.example.org"))
        # Under `search .`, a newer c-ares asks twice.
        mocks = [rig.name_server, company]
        while is_first and rig.name_server in select.select(mocks, [], [], TIMEOUT)[0]:
            answer_queries(rig, None)
        server = rig.accept(company)
        head = read_until(server)
        assert head.startswith(b"CONNECT far.example.org:%d " % rig.port) and LOGIN in head
        server.sendall(b"HTTP/1.0 200 OK\r\n\r\nbanner\n")
        assert b" 200 " in read_until(client)
        assert read_until(client, b"\n") == b"banner\n"
    assert not was_reached(rig.name_server)


def test_a_company_proxy_gets_plain_http_with_whole_urls(rig, company):
    client = rig.connect()
    client.sendall(request("/a?b", "Proxy-Authorization: Basic eDp5"))
    server = rig.accept(company)
    assert read_until(server) == request(f"http://{HOST}:{rig.port}/a?b")[:-2] + LOGIN + b"\r\n"
    server.sendall(OK)
    assert read_exactly(client, len(OK)) == OK


def test_a_company_proxy_is_not_asked_to_echo_its_password(rig, company):
    rig.connect().sendall(request("/", "Max-Forwards: 0", method="TRACE"))
    head = read_until(rig.accept(company))
    assert LOGIN in head and b"Max-Forwards" not in head


def test_a_company_proxy_gets_neither_refused_addresses_nor_exceptions(rig, company):
    assert b" 403 " in read_until(rig.to_proxy(rig.tunnel_request("mixed.example.org")))
    assert b" 200 " in read_until(rig.to_proxy(rig.tunnel_request("other.example.org")))
    assert was_reached(rig.server) and not was_reached(company)


@pytest.mark.parametrize("url", ["socks4://me:hunter2@localhost:1", "http://me:hunter2@:x"])
def test_an_unusable_proxy_variable_is_named_but_not_shown(rig, url):
    message = rig.start(env={"HTTPS_PROXY": url})["error"]["message"]
    assert "HTTPS_PROXY" in message and "hunter2" not in message
