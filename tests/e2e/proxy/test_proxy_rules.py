"""How the egress proxy enforces method rules, denials and "*"."""

import contextlib
import socket
import ssl

import pytest
from e2e.proxy.test_proxy_websocket import HELLO, KEY, SWITCH, UPGRADE
from support.http2 import Peer, head, shake_hands
from support.network import PUBLIC, was_reached
from support.proxy_rig import (  # noqa: F401
    HOST,
    HOSTS,
    OK,
    network_fixture,
    read_all,
    read_exactly,
    read_until,
    request,
    rig_fixture,
    write_certificate,
)

CLOSE = "Connection: close"


def method_rule(rig, method="GET", scheme="http", at="127.0.0.0/8", host=HOST):
    place = {"host": host, "port": rig.port, "at": at}
    return {**place, "method": method, "scheme": scheme, "path": "/simple/*"}


def any_host(rig):
    return {"host": "*", "port": rig.port}


def deny(host, **port):
    return {"host": host, "deny": True, **port}


def send(rig, data):
    client = rig.connect()
    client.sendall(data)
    return client


def received(peer):
    """All that it got before its connection ended, by a reset or not."""
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while piece := peer.recv(1 << 16):
            data += piece
    return data


def refusal(rig):
    """The only one. Its server must have got no byte."""
    (entry,) = [entry for entry in rig.finish() if not entry["allowed"]]
    rig.server.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        assert received(rig.accept()) == b""
    return entry


def test_each_request_on_a_connection_is_held_to_the_method_rules(rig):
    rig.start([], rules=[method_rule(rig)])
    allowed = request("/simple/a%2fb?method=search&my_method=PUT")
    client, server = send(rig, allowed), rig.accept()
    assert read_until(server).split(b"\r\n")[0] == allowed.split(b"\r\n")[0]
    server.sendall(OK)
    assert read_exactly(client, len(OK)) == OK
    client.sendall(request("/simple/a", method="PUT"))
    assert b" 403 " in read_all(client) and received(server) == b""
    entry = refusal(rig)
    assert (entry["kind"], entry["name"]) == ("request", f"PUT {HOST}:{rig.port}")
    url = f"http://{HOST}:{rig.port}/simple/a"
    assert entry["allow_with"] == f'network {{ allow PUT "{url}" at "127.0.0.0/8" }}'


@pytest.mark.parametrize(
    "data",
    [
        request("/other"),
        request("/simple/a", method="get"),
        request("/simple/%2e%2e/other"),
        request("/simple/a", "X_HTTP_Method_Override: PUT"),
        request("/simple/a?x=1&%5Fmethod=PUT"),
        request("/simple/a", "Connection: upgrade", "Upgrade: websocket"),
        request("/simple/a", *UPGRADE, KEY),
        request("/simple/a", "Content-Length: 3") + b"PUT",
        request("/simple/a", "Transfer-Encoding: chunked") + b"0\r\n\r\n",
    ],
    ids=["path", "case", "dots", "header", "query", "upgrade", "websocket", "body", "chunks"],
)
def test_a_request_that_no_method_rule_matches_does_not_leave(rig, data):
    rig.start([], rules=[method_rule(rig)])
    assert b" 403 " in read_all(send(rig, data))
    assert refusal(rig)["reason"] == "no_method_rule"


def test_a_websocket_rule_admits_only_a_websocket_at_its_path(rig):
    rig.start([], rules=[method_rule(rig, "WEBSOCKET")])
    client = send(rig, request("/simple/a", *UPGRADE, KEY))
    server = rig.accept()
    assert read_until(server).startswith(b"GET /simple/a ")
    server.sendall(SWITCH)
    assert b" 101 " in read_until(client)
    client.sendall(HELLO)
    assert read_exactly(server, len(HELLO)) == HELLO
    server.sendall(b"\x81\2hi")
    assert read_exactly(client, 4) == b"\x81\2hi"
    for data in (
        request("/simple/a", CLOSE),
        request("/simple/a", CLOSE, method="WEBSOCKET"),
        request("/simple/a", "Connection: upgrade", "Upgrade: other", KEY),
        request("/other", *UPGRADE, KEY),
    ):
        assert b" 403 " in read_until(send(rig, data))


@pytest.mark.parametrize("data", [b"SSH-2.0-x\r\n", b"\0\1\2\3", b"secret words", b"GE"])
@pytest.mark.parametrize("is_tunnelled", [False, True])
def test_a_host_with_only_method_rules_gets_no_other_bytes(rig, data, is_tunnelled):
    rig.start([], rules=[method_rule(rig)])
    client = rig.to_proxy(rig.tunnel_request()) if is_tunnelled else rig.connect()
    if is_tunnelled:
        assert b" 200 " in read_until(client)
    rig.accept().sendall(b"greeting")
    client.sendall(data)
    with contextlib.suppress(OSError):  # it may have been reset already
        client.shutdown(socket.SHUT_WR)
    assert received(client) == b""
    entry = refusal(rig)
    assert entry["reason"] == "not_http" and f"port {rig.port} at" in entry["allow_with"]
    assert all(entry["bytes_sent"] == 0 for entry in rig.evidence())


@pytest.mark.parametrize("host", [HOST, "*.example.org"])
def test_tls_is_ended_for_a_method_rule_and_its_scheme_counts(rig, host):
    heads = []

    def serve(peer):
        while seen := read_until(peer):
            heads.append(seen)
            peer.sendall(OK)

    certificate = write_certificate(rig.folder / "server.pem", HOST)
    rig.serve_tls(certificate, serve)
    rules = [method_rule(rig, scheme="https", host=host), method_rule(rig, "PUT", host=host)]
    rig.start([], rules=rules, env={"SSL_CERT_FILE": str(certificate)})
    for method, status in [("GET", b" 200 "), ("PUT", b" 403 ")]:
        with rig.connect_tls() as client:
            client.sendall(request("/simple/a", CLOSE, method=method))
            assert status in read_until(client)
    assert b" 403 " in read_all(send(rig, request("/simple/a")))
    assert [seen.split()[0] for seen in heads] == [b"GET"]


def test_each_http2_stream_is_held_to_the_method_rules(rig):
    certificate = write_certificate(rig.folder / "server.pem", HOST)
    rules = [method_rule(rig, scheme="https")]
    rig.start([], rules=rules, env={"SSL_CERT_FILE": str(certificate)})
    near, far = shake_hands(rig, certificate)
    task, server = Peer(near, True), Peer(far, False)
    task.settle(), server.settle()
    task.open(head("/simple/a", method="PUT"))
    task.open(head("/simple/a?_method=PUT"))
    task.open(head("/simple/with-body"), ends=False)
    task.open(head("/simple/last"))
    assert (":path", "/simple/last") in server.next().value
    assert rig.reasons() == ["no_method_rule"] * 2


def test_http2_with_prior_knowledge_is_judged_and_is_no_tunnel(rig):
    rig.start([], rules=[method_rule(rig), method_rule(rig, "PUT", scheme="https")])
    task, server = Peer(rig.connect(), True), Peer(rig.accept(), False)
    for scheme, status in [("http", "403"), ("https", "400")]:
        refused = task.open(head("/simple/a", method="PUT", scheme=scheme))
        assert task.reply(refused)[0][":status"] == status
    allowed = task.open(head("/simple/a", scheme="http"))
    sent = server.next()
    assert sent.value == head("/simple/a", scheme="http")
    server.answer(sent.stream, b"ok")
    assert task.reply(allowed)[1] == b"ok"


def test_a_server_without_http2_gets_no_frame_that_could_hide_a_request(rig):
    rig.start([], rules=[method_rule(rig, "POST")])
    near, server = rig.connect(), rig.accept()
    task = Peer(near, True)
    stream = task.open(head("/simple/a", method="POST", scheme="http"), ends=False)
    task.send_data(stream, b"\r\n" + request("/admin", method="DELETE"), True)
    assert read_until(server).startswith(b"PRI ")
    server.sendall(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")
    assert b"(no_http2)" in task.reply(stream)[1]
    assert b"DELETE" not in received(server)


def test_text_after_a_fragment_mark_cannot_complete_a_pattern(rig):
    rig.start([], rules=[{**method_rule(rig), "path": "/simple/*/index"}])
    assert b"HTTP/1.1 40" in read_all(send(rig, request("/simple/admin#/index", CLOSE)))
    refusal(rig)


def test_a_method_rules_range_is_open_only_to_its_own_requests(rig):
    rig.start([], rules=[any_host(rig), method_rule(rig)])
    assert b" 403 " in read_all(send(rig, request("/simple/a", method="PUT")))
    assert 'at "127.0.0.1/32"' in refusal(rig)["allow_with"]


def test_a_rule_for_all_tcp_leaves_a_method_rule_nothing_to_limit(rig):
    rig.start(rules=[method_rule(rig)])
    send(rig, b"\0\1\2\3")
    assert read_exactly(rig.accept(), 4) == b"\0\1\2\3"


def test_any_host_is_only_public_names_and_each_is_recorded(rig):
    names = ["a.example", "b.example"]
    (rig.folder / "hosts").write_text(f"{HOSTS}{PUBLIC} {' '.join(names)}\n")
    rig.listen(PUBLIC, rig.port)
    rig.start([], rules=[any_host(rig)])
    for host in names:
        assert b" 200 " in read_until(rig.to_proxy(rig.tunnel_request(host)))
    for host in ["private.example.org", "localhost", "127.0.0.1", PUBLIC]:
        assert b" 403 " in read_until(rig.to_proxy(rig.tunnel_request(host)))
    assert not was_reached(rig.server)
    assert [(entry["name"].split(":")[0], entry.get("reason")) for entry in rig.finish()] == [
        *((name, None) for name in names),
        ("private.example.org", "non_public_address"),
        ("localhost", "non_public_address"),
        ("127.0.0.1", "no_rule"),
        (PUBLIC, "no_rule"),
    ]


def test_any_host_is_refused_once_it_could_not_be_named_in_the_evidence(rig):
    names = [f"h{number}.example" for number in range(4097)]
    (rig.folder / "hosts").write_text(HOSTS + "".join(f"{PUBLIC} {name}\n" for name in names))
    rig.start(rules=[any_host(rig)])

    def ask(host):
        with rig.to_proxy(rig.tunnel_request(host)) as client:
            return client.recv(1000).split()[1]

    # Nothing listens at the public address.
    assert [ask(name) for name in names] == [b"502"] * 4096 + [b"503"]
    assert (ask(names[0]), ask(HOST)) == (b"502", b"200")


def test_any_host_does_not_leave_a_name_for_an_upstream_proxy_to_place(rig):
    upstream = rig.listen("127.0.0.1")
    rig.name_server.close()
    url = "http://%s:%d" % upstream.getsockname()
    rig.start([], rules=[any_host(rig)], env={"HTTPS_PROXY": url})
    assert b"(unresolved)" in read_all(rig.to_proxy(rig.tunnel_request("intranet.example")))
    assert not was_reached(upstream)


@pytest.mark.parametrize(
    "at, method, refused",
    [
        ("10.0.0.0/8", "GET", None),
        ("10.0.0.0/8", "PUT", "no_method_rule"),
        (None, "PUT", "unresolved"),
    ],
)
def test_a_method_rule_does_not_lend_any_host_a_name_to_place(rig, at, method, refused):
    upstream, host = rig.listen("127.0.0.1"), "intranet.example"
    rig.name_server.close()
    rules = [any_host(rig), method_rule(rig, at=at, host=host)]
    rig.start([], rules=rules, env={"HTTP_PROXY": "http://%s:%d" % upstream.getsockname()})
    place = f"{host}:{rig.port}"
    client = rig.to_proxy(request(f"http://{place}/simple/a", method=method, host=place))
    if refused:
        assert f"({refused})".encode() in read_all(client)
    else:
        assert read_until(rig.accept(upstream)).startswith(b"GET http://intranet.example")


@pytest.mark.parametrize("denied", [HOST, "*.example.org", "*", "127.0.0.1"])
def test_a_denial_beats_every_allowing_rule(rig, denied):
    rig.start(rules=[method_rule(rig), deny(denied)])
    assert b"(denied)" in read_all(send(rig, request("/simple/a")))
    for host in (HOST, HOST.upper() + ".", "198.19.0.2"):
        assert b"(denied)" in read_all(rig.to_proxy(rig.tunnel_request(host)))
    assert not was_reached(rig.server) and "allow_with" not in refusal(rig)


@pytest.mark.parametrize("offset, code", [(0, 3), (1, 0)])
def test_a_name_resolves_only_if_some_port_is_left_to_it(rig, offset, code):
    rig.start(rules=[deny(HOST, port=rig.port + offset)])
    asker = rig.socket(socket.SOCK_DGRAM)
    asker.sendto(b"id\1\0\0\1\0\0\0\0\0\0\3api\7example\3org\0\0\1\0\1", rig.dns_door)
    assert asker.recv(512)[3] & 15 == code
    assert rig.reasons() == ["denied"] * (code != 0)


def test_a_denied_name_cannot_be_asked_of_an_allowed_address(rig):
    rig.start(["127.0.0.1"], rules=[deny("localhost")])
    client = rig.connect("127.0.0.1")
    client.sendall(request(host="localhost"))
    assert b"(host_mismatch)" in read_all(client)
    with pytest.raises(OSError):
        context = ssl.create_default_context()
        context.wrap_socket(rig.connect("127.0.0.1"), server_hostname="localhost")
    assert rig.reasons() == ["host_mismatch", "sni_mismatch"]
