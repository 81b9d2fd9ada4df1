"""The egress proxy finds and reaches a server as the host would."""

import contextlib
import socket
import struct

import pytest
from support.mock_servers import in_background
from support.network import was_reached
from support.proxy_rig import (  # noqa: F401
    HOST,
    NAME_SERVER,
    OK,
    network_fixture,
    read_all,
    read_exactly,
    read_until,
    request,
    rig_fixture,
)

TRUNCATED, NXDOMAIN, SERVFAIL = 0x0200, 3, 2


def reply_to(query, zone, most_bytes):
    """`zone` gives each name's IPv4 addresses, or a reply code."""
    labels, at = [], 12
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length].decode())
        at += 1 + length
    known = zone.get(".".join(labels), NXDOMAIN)
    code, addresses = (known, []) if isinstance(known, int) else (0, known)
    record = struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4)
    records = [record + socket.inet_aton(each) for each in addresses if query[at + 2] == 1]
    if at + 5 + 16 * len(records) > most_bytes:
        code, records = TRUNCATED, []
    head = query[:2] + struct.pack("!5H", 0x8180 | code, 1, len(records), 0, 0)
    return head + query[12 : at + 5] + b"".join(records)


def serve_names(rig, zone):
    listener = rig.listen(*NAME_SERVER)
    for server in (rig.name_server, listener):
        server.settimeout(None)

    def over_udp():
        while (received := rig.name_server.recvfrom(512))[0]:
            rig.name_server.sendto(reply_to(received[0], zone, 512), received[1])

    def over_tcp():
        with listener.accept()[0] as peer:
            while size := read_exactly(peer, 2):
                reply = reply_to(read_exactly(peer, int.from_bytes(size, "big")), zone, 65535)
                peer.sendall(struct.pack("!H", len(reply)) + reply)

    # A blocked reader would keep the address from the next test.
    def wake(server):
        with contextlib.suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)
        threads[server].join()

    threads = {rig.name_server: in_background(over_udp), listener: in_background(over_tcp)}
    for server in threads:
        rig.cleanup.callback(wake, server)


def search(rig, *domains):
    text = f"search {' '.join(domains)}\nnameserver {NAME_SERVER[0]}\n"
    (rig.folder / "resolv.conf").write_text(text)


def open_tunnel(rig, host):
    return read_until(rig.to_proxy(rig.tunnel_request(host)))


def test_a_short_name_is_found_under_the_hosts_search_domains(rig):
    search(rig, "lab.example.org", ".", "corp.example.org")
    serve_names(rig, {"db.corp.example.org": ["127.0.0.1"], "wiki.lab.example.org": ["10.77.0.1"]})
    rig.start(["db", "wiki"])
    assert b" 200 " in open_tunnel(rig, "db") and was_reached(rig.server)
    assert b" 403 " in open_tunnel(rig, "wiki")
    assert rig.reasons() == ["non_public_address"]


def test_a_search_domain_does_not_lead_to_a_denied_name(rig):
    search(rig, "corp.example.org")
    serve_names(rig, {"db.corp.example.org": ["127.0.0.1"]})
    rig.start(["db"], rules=[{"host": "*.corp.example.org", "deny": True}])
    assert b" 403 " in open_tunnel(rig, "db") and not was_reached(rig.server)
    assert rig.reasons() == ["denied"]


def test_an_answer_too_large_for_a_datagram_is_used_whole(rig):
    refused = [f"10.77.{number // 200 + 1}.{number % 200 + 1}" for number in range(600)]
    serve_names(rig, {"big.example.org": [*refused, "127.0.0.1"]})
    rig.start(["big.example.org"])
    assert b" 200 " in open_tunnel(rig, "big.example.org")
    assert rig.finish()[0]["addresses"] == ["127.0.0.1"]


@pytest.mark.parametrize(
    "answer, cause",
    [(NXDOMAIN, b"no such name"), ([], b"has no address"), (SERVFAIL, b"failed the query")],
)
def test_a_failed_look_up_names_its_cause(rig, answer, cause):
    serve_names(rig, {"far.example.org": answer})
    rig.start(["far.example.org"])
    reply = read_all(rig.to_proxy(rig.tunnel_request("far.example.org")))
    assert b" 502 " in reply and b"(unresolved)" in reply and cause in reply


def test_a_hosts_file_reads_as_the_c_library_reads_it(rig):
    lines = ["# 127.0.0.2 db", "10.77.0.1 db-old # db", "nonsense db", "  127.0.0.1\tone  DB"]
    (rig.folder / "hosts").write_bytes("\r\n".join(lines).encode())
    rig.start(["db"])
    assert b" 200 " in open_tunnel(rig, "db") and not was_reached(rig.name_server)
    assert rig.finish()[0]["addresses"] == ["127.0.0.1"]


def behind_socks(rig, url, hosts=(HOST,)):
    listener = rig.listen("127.0.0.1")
    rig.start(hosts, env={"ALL_PROXY": "%s%s:%d" % (url, *listener.getsockname())})
    return listener


def converse(peer, *turns):
    for heard, said in turns:
        assert read_exactly(peer, len(heard)) == heard
        for byte in said:
            peer.sendall(bytes([byte]))


def test_a_socks_proxy_gets_a_login_and_the_name_and_then_plain_http(rig):
    socks = behind_socks(rig, "socks5h://user:p%40ss@")
    client = rig.to_proxy(rig.proxied())
    server = rig.accept(socks)
    destination = b"\3\x0f" + HOST.encode() + struct.pack("!H", rig.port)
    converse(
        server,
        (b"\5\2\0\2", b"\5\2"),
        (b"\1\4user\4p@ss", b"\1\0"),
        (b"\5\1\0" + destination, b"\5\0\0\3\5bound\0\1"),
        (request(host=f"{HOST}:{rig.port}"), OK),
    )
    assert read_exactly(client, len(OK)) == OK and not was_reached(rig.server)


def test_a_socks_proxy_that_takes_addresses_gets_only_one_that_was_judged(rig):
    socks = behind_socks(rig, "socks5://", ["mixed.example.org"])
    client = rig.to_proxy(rig.tunnel_request("mixed.example.org"))
    destination = b"\1\x7f\0\0\2" + struct.pack("!H", rig.port)
    bound = b"\5\0\0\4" + bytes(18)
    converse(rig.accept(socks), (b"\5\1\0", b"\5\0"), (b"\5\1\0" + destination, bound + b"hi\n"))
    assert b" 200 " in read_until(client) and read_until(client, b"\n") == b"hi\n"


@pytest.mark.parametrize(
    "answers, cause",
    [
        (b"\5\xff", b"wants a valid user and password"),
        (b"\5\0\5\5", b"the server refused the connection"),
        (b"\5\0\5\2", b"its rules do not allow"),
        (b"\5\0\5\0\0\x09\0", b"not SOCKS5"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", b"not SOCKS5"),
        (b"\5\0\5\0\0\1", b"it closed the connection"),
    ],
)
def test_a_socks_proxys_failure_names_its_cause(rig, answers, cause):
    socks = behind_socks(rig, "socks5h://")
    client = rig.to_proxy(rig.tunnel_request())
    server = rig.accept(socks)
    server.sendall(answers)
    with contextlib.suppress(OSError):  # the proxy may have reset it already
        server.shutdown(socket.SHUT_WR)
    reply = read_all(client)
    assert b"(company_proxy)" in reply and cause in reply
