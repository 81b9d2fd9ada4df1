"""How the egress proxy ends TLS, adds a secret, and keeps it from the task."""

import base64
import gzip
import http.client
import ssl
import subprocess

import pytest
from support.network import was_reached
from support.proxy_rig import (  # noqa: F401
    HOST,
    OK,
    network_fixture,
    read_all,
    read_chunks,
    read_exactly,
    read_until,
    request,
    rig_fixture,
    write_certificate,
)

SECRET = b"s3cret-token-value"
PLACEHOLDER = "placeholder0123456789"
BEARER = f"Authorization: Bearer {PLACEHOLDER}"
CLOSE = "Connection: close"
BASIC = {"name": "authorization", "value": "Basic {}"}


def basic(login):
    return "Authorization: Basic " + base64.b64encode(login).decode()


def echo(peer, head):
    peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(head), head))


def start(rig, reply=echo, secret=SECRET, name=HOST, is_trusted=True, in_etc=None, **changes):
    """Returns the list of the heads that the server gets. `in_etc` holds the authority instead of
    SSL_CERT_FILE."""
    heads = []

    def serve(peer):
        while head := read_until(peer):
            heads.append(head)
            reply(peer, head)

    certificate = write_certificate(rig.folder / "server.pem", name)
    rig.serve_tls(certificate, serve)
    trusted = certificate if is_trusted else write_certificate(rig.folder / "other.pem", name)
    credential = {
        "name": "forge",
        "header": {"name": "authorization", "value": "Bearer {}"},
        "allow": [{"method": "GET", "host": HOST, "port": rig.port, "path": "/repos/*"}],
        "placeholder": PLACEHOLDER,
        "secret_length": len(secret),
        **changes,
    }
    if in_etc:
        rig.replace_etc({in_etc: trusted.read_bytes()})
    env = {} if in_etc else {"SSL_CERT_FILE": str(trusted)}
    rig.start(credentials=[credential], secrets=secret, env=env)
    return heads


def fetch(rig, target, *fields, **options):
    with rig.connect_tls() as client:
        client.sendall(request(target, *fields, CLOSE, **options))
        return read_all(client)


@pytest.mark.parametrize(
    "fields", [[], [BEARER], ["AUTHORIZATION: mine", "Accept-Encoding: lzma"]]
)
def test_a_request_in_scope_gets_the_secret_and_its_reply_does_not(rig, fields):
    heads = start(rig)
    reply = fetch(rig, "/repos/%2f%7e%41?b=/../c", *fields)
    added = f"authorization: Bearer {SECRET.decode()}", "Accept-Encoding: identity", CLOSE
    assert heads == [request("/repos/%2f%7e%41?b=/../c", *added)]
    assert reply.endswith(heads[0].replace(SECRET, b"*" * len(SECRET)))
    assert rig.finish()[1]["name"] == f"forge GET {HOST}:{rig.port}"
    assert SECRET not in rig.evidence_path.read_bytes()


@pytest.mark.parametrize(
    "method, target, fields",
    [
        ("POST", "/repos/a", []),
        ("GET", "/admin", []),
        ("GET", "/%72epos/a", []),
        ("GET", "/repos/%2e%2e/admin", []),
        ("GET", "/repos/..;/admin", []),
        ("GET", "/repos/a", ["X-HTTP-Method-Override: DELETE"]),
        ("GET", "/repos/a", ["X_HTTP_Method.Override: DELETE"]),
    ],
)
def test_a_request_out_of_scope_goes_without_it_or_not_at_all(rig, method, target, fields):
    heads = start(rig)
    assert b" 200 " in fetch(rig, target, *fields, method=method)
    for carrier in (BEARER, basic(b"git:" + PLACEHOLDER.encode())):
        assert b"(out_of_scope)" in fetch(rig, target, *fields, carrier, method=method)
    assert len(heads) == 1 and SECRET not in heads[0]


def test_the_secret_is_not_kept_for_the_next_request_or_sent_to_another_host(rig):
    heads = start(rig, lambda peer, head: peer.sendall(OK))
    client = rig.connect_tls()
    client.sendall(request("/repos/a") + request("/admin") + request("/repos/a", host="localhost"))
    assert b"(host_mismatch)" in read_all(client)
    assert [SECRET in head for head in heads] == [True, False]


@pytest.mark.parametrize(
    "header, secret, sent, login",
    [
        ({**BASIC, "basic_user": "bot"}, SECRET, None, b"bot:" + SECRET),
        ({"name": "x-key", "value": "{}"}, SECRET, b"git:%s", b"git:" + SECRET),
        (BASIC, b"me:" + SECRET, b"git:%s", b"me:" + SECRET),
        (BASIC, base64.b64encode(b"me:" + SECRET), b"git:%s", b"me:" + SECRET),
    ],
)
def test_basic_values_are_encoded_and_scrubbed(rig, header, secret, sent, login):
    heads = start(rig, secret=secret, header=header)
    reply = fetch(rig, "/repos/a", *([basic(sent % PLACEHOLDER.encode())] if sent else []))
    encoded = base64.b64encode(login)
    assert heads[0].lower().count(b"authorization") == 1 and b"Basic " + encoded in heads[0]
    # Of a login that the task composed, what holds no bit of the secret stays.
    shown = b"Z2l0O" if login.startswith(b"git:") else b""
    masked = (shown + b"*" * 25 + b"==") if shown else b"*" * len(encoded)
    assert b"Basic " + masked + b"\r\n" in reply


def test_a_secret_is_scrubbed_from_head_chunks_and_trailers(rig):
    def reply(peer, head):
        peer.sendall(b"HTTP/1.1 200 %s\r\nTransfer-Encoding: chunked\r\n\r\n" % SECRET)
        for byte in b"<" + SECRET + b">" + SECRET[:4]:
            peer.sendall(b"1\r\n%c\r\n" % byte)
        peer.sendall(b"0\r\nEcho: %s\r\n\r\n" % SECRET)

    start(rig, reply)
    client, stars = rig.connect_tls(), b"*" * len(SECRET)
    client.sendall(request("/elsewhere"))
    assert read_until(client).startswith(b"HTTP/1.1 200 " + stars)
    assert read_chunks(client) == (b"<%s>s3cr" % stars, b"Echo: %s\r\n" % stars)


def test_events_arrive_at_once_and_an_unannounced_end_stays_one(rig):
    def reply(peer, head):
        peer.sendall(b"HTTP/1.1 200 OK\r\n\r\ndata: 1\n\n")
        assert peer.recv(1) == b"."
        peer.close()

    start(rig, reply)
    client = rig.connect_tls()
    client.sendall(request("/repos/a", "Content-Length: 1"))
    assert read_until(client, b"\n\n").endswith(b"data: 1\n\n")
    client.sendall(b".")
    with pytest.raises(ssl.SSLError):
        client.recv(1)


def test_a_compressed_reply_is_scrubbed_and_its_connection_is_kept(rig):
    body = gzip.compress(b"<%s>" % SECRET)
    head = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(body)
    start(rig, lambda peer, _: peer.sendall(head + body))
    client = rig.connect_tls()
    for _ in range(2):
        client.sendall(request("/repos/a", "Accept-Encoding: gzip"))
        reply = http.client.HTTPResponse(client)
        reply.begin()
        decode = gzip.decompress if reply.getheader("Content-Encoding") else bytes
        assert decode(reply.read()) == b"<%s>" % (b"*" * len(SECRET))


def test_a_client_that_distrusts_the_proxy_is_recorded_as_the_cause(rig):
    start(rig)
    with pytest.raises(ssl.SSLCertVerificationError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(rig.connect(), server_hostname=HOST)
    assert b" 200 " in fetch(rig, "/repos/a")
    assert rig.finish()[0]["failures"] == 1


def test_the_request_budget_runs_out(rig):
    heads = start(rig, requests=2)
    assert [fetch(rig, "/repos/a").split()[1] for _ in range(3)] == [b"200", b"200", b"403"]
    assert len(heads) == 2 and rig.reasons() == ["request_budget"]


def test_the_size_budget_refuses_a_large_request_and_cuts_a_large_reply(rig):
    heads = start(rig, lambda peer, head: echo(peer, b"x" * 300000), size=100000)
    assert b"(size_budget)" in fetch(rig, "/repos/a", "Content-Length: 100000")
    client = rig.connect_tls()
    client.sendall(request("/repos/a"))
    with pytest.raises(OSError):
        read_exactly(client, 100001)
    assert b"(size_budget)" in fetch(rig, "/repos/a")
    assert len(heads) == 1


@pytest.mark.parametrize("fault", [{"name": "other.example.org"}, {"is_trusted": False}])
def test_an_unverified_server_gets_no_request(rig, fault):
    heads = start(rig, **fault)
    assert b"(unverified)" in fetch(rig, "/repos/a")
    assert heads == [] and rig.finish()[0]["failures"] == 1


@pytest.mark.parametrize(
    "path",
    [
        "ssl/certs/ca-certificates.crt",
        "pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        "ssl/certs/0123abcd.0",
    ],
)
def test_the_hosts_authorities_are_found_where_distributions_keep_them(rig, path):
    start(rig, in_etc=path)
    assert fetch(rig, "/repos/a").startswith(b"HTTP/1.1 200 ")
    assert rig.ready["pem_bundle"].count("-----BEGIN ") == 2


def test_a_host_without_authorities_is_named_as_the_cause(rig):
    heads = start(rig, in_etc="ssl/certs/not-hashed.pem")
    assert b"no certificate authorities on this host" in fetch(rig, "/repos/a")
    assert heads == []


def test_a_placeholder_over_plain_http_is_refused(rig):
    rig.serve_tls = lambda *_: None
    start(rig)
    assert b"(plain_http)" in read_all(rig.to_proxy(rig.proxied(BEARER)))
    assert not was_reached(rig.server)
    rig.connect().sendall(request("/repos/a"))
    assert read_until(rig.accept()) == request("/repos/a")


def test_a_secret_that_would_split_a_head_is_an_error_that_hides_it(rig):
    start(rig, secret=SECRET + b"\r\nA: b")
    assert "control character" in rig.ready["error"]["message"]
    assert SECRET.decode() not in str(rig.ready)


@pytest.mark.clients
def test_the_trust_stores_hold_the_hosts_certificates_and_the_authority_but_no_key(rig):
    start(rig)
    assert rig.connect_tls().selected_alpn_protocol() == "http/1.1"
    assert rig.ready["pem_bundle"].count("-----BEGIN ") == 2
    assert "PRIVATE" not in rig.ready["pem_bundle"]
    store = rig.folder / "store.jks"
    store.write_bytes(base64.b64decode(rig.ready["java_store"]["base64"]))
    command = ["keytool", "-list", "-v", "-keystore", store, "-storepass", "changeit"]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert listing.count("trustedCertEntry") == 2 and "NameConstraints" in listing


def test_what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one(rig):
    def reply(peer, head):
        guess = head.split()[1][1:]
        peer.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        peer.sendall(b"%x\r\n%s\r\n" % (100 + len(guess), b"-" * 100 + guess))
        peer.recv(1)

    def first_chunk_size(guess):
        with rig.connect_tls() as client:
            client.sendall(request("/" + guess))
            read_until(client)
            return int(read_until(client, b"\r\n"), 16)

    start(rig, reply)
    assert first_chunk_size("s3c") == first_chunk_size("s3x") == first_chunk_size("xxx")


def test_trailers_cannot_add_to_a_head_that_was_judged(rig):
    bodies = []

    def reply(peer, _):
        bodies.append(read_chunks(peer))
        peer.sendall(OK)

    rules = [{"method": "POST", "host": HOST, "port": rig.port, "path": "/repos/*"}]
    heads = start(rig, reply, allow=rules)
    client = rig.connect_tls()
    client.sendall(request("/repos/a", "Transfer-Encoding: chunked", CLOSE, method="POST"))
    client.sendall(b"2\r\nhi\r\n0\r\nX-HTTP-Method-Override: DELETE\r\n\r\n")
    assert read_all(client).startswith(b"HTTP/1.1 200")
    assert SECRET in heads[0] and bodies == [(b"hi", b"")]


def test_a_method_override_in_the_query_puts_a_request_out_of_scope(rig):
    heads = start(rig)
    assert b" 403 " in fetch(rig, "/repos/a?_method=DELETE", BEARER)
    assert not heads and rig.reasons() == ["out_of_scope"]
