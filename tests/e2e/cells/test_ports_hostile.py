"""A server in a cell gets no token, and cannot make the client or its browser act for it."""

import contextlib
import http.client
import os
import shutil
import socket
import subprocess
import threading

import pytest
from support.network import Network
from support.port_rig import OK, PORT, PREFIX, SWITCHED, UPGRADE, Site
from support.service_rig import PATIENCE, Rig

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
FORGED = b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged"


@pytest.fixture(scope="module")
def site():
    rig = Rig()
    try:
        yield Site(rig).open()
    finally:
        rig.close()


def reply_with(*fields, status=b"200 OK"):
    return b"\r\n".join([b"HTTP/1.1 " + status, *fields, b"Content-Length: 0", b"", b""])


def test_the_token_and_what_names_the_client_are_not_passed_on(site):
    token = site.rig.tokens["a"][0]
    fields = {
        "authorization": f"Bearer {token}",
        "Proxy-Authorization": "Basic withheld",
        "X_Forwarded_For": "withheld",
        "X-Forwarded-Prefix": "/withheld",
        "Connection": "X-Hop, Upgrade",
        "X-Hop": "withheld",
        "Upgrade": "h2c-withheld",
        "Origin": "https://api.example.org",
    }
    seen = site.ask(then="mirror", fields=fields).body.decode()
    assert token not in seen and "withheld" not in seen and "example.org" not in seen
    own = {"Sealcell-Port-Authorization": "Basic b3du", "Origin": "https://else.example.org"}
    seen = site.ask(then="mirror", fields=own).body.decode()
    assert "\r\nAuthorization: Basic b3du\r\nOrigin: https://else.example.org\r\n" in seen
    for path, fields in [(f"/?token={token}", {}), ("/", {"X-Api-Key": token})]:
        assert site.ask(path, then="mirror", fields=fields).refusal == (400, "invalid_request")


@pytest.mark.parametrize(
    "fields, body",
    [
        ({}, b""),
        ({"Content-Length": 2, "Connection": "Content-Length"}, b"hi"),
        ({"Transfer-Encoding": "chunked"}, b"2\r\nhi\r\n0\r\n\r\n"),
        (UPGRADE, b""),
    ],
)
def test_the_next_request_goes_to_the_service_and_gets_the_services_reply(site, fields, body):
    peer = site.peer()
    first = peer.request(say=OK + FORGED, then="keep", fields=fields) + body
    peer.socket.sendall(first + peer.request("/v1/usage"))
    assert peer.receive().body == b"ok"
    assert "cells" in peer.receive().json
    assert site.kept().partition(b"\r\n\r\n")[2] == body


def test_a_body_that_the_server_did_not_wait_for_is_not_read_as_a_request(site):
    peer = site.peer()
    hidden = peer.request("/v1/cells/web", "DELETE")
    peer.send("/", "POST", say=OK, fields={"Content-Length": len(hidden)})
    assert peer.receive().headers["Connection"] == "close"
    peer.socket.sendall(hidden)
    assert peer.read_rest() == b""
    assert site.client.ok("GET", "/v1/cells/web")["state"] == "running"


def test_a_bad_chunk_is_refused_and_the_server_sees_no_end(site):
    peer = site.peer()
    fields = {"Transfer-Encoding": "chunked", "Expect": "100-continue"}
    peer.send("/", "POST", then="keep", fields=fields)
    peer.read_until(b"\r\n\r\n")
    peer.socket.sendall(b"2\r\nhi" + peer.request("/v1/usage"))
    assert peer.receive().refusal == (400, "malformed_http")
    assert site.kept().partition(b"\r\n\r\n")[2] in (b"", b"2\r\nhi\r\n")


@pytest.mark.parametrize("is_pipelined", [True, False])
def test_a_request_never_passes_through_a_websocket(site, is_pipelined):
    request = site.peer().request("/v1/usage")
    peer = site.websocket("keep", early=request * is_pipelined)
    peer.read_until(b"\r\n\r\n")
    if not is_pipelined:
        peer.socket.sendall(request)
    peer.socket.settimeout(10)
    assert peer.read_rest() == b""
    assert site.kept().partition(b"\r\n\r\n")[2] == b""


BAD_REPLIES = [
    (b"", {}, "ended first"),
    (b"SSH-2.0-server\r\n", {}, "a bad status"),
    (b"HTTP/1.1 200 OK\nContent-Length: 0\n\n", {}, "a bare LF"),
    (reply_with(status=b"600 More"), {}, "a bad status"),
    (reply_with(b"Transfer-Encoding: chunked"), {}, "both a length and chunks"),
    (reply_with(b"Content-Length: 2"), {}, "two lengths"),
    (reply_with(b"A: b\r\n Location: /"), {}, "a folded line"),
    (reply_with(b"A: b\rLocation: /"), {}, "a bare CR"),
    (reply_with(*[b"A: b"] * 200), {}, "too many fields"),
    (b"HTTP/1.1 100 Continue\r\n\r\n" * 9 + OK, {}, "too many interim"),
    (SWITCHED, {}, "accepts no WebSocket"),
    (SWITCHED, UPGRADE | {"Upgrade": "h2c"}, "accepts no WebSocket"),
    (SWITCHED, UPGRADE | {"Sec-WebSocket-Key": "another"}, "accepts no WebSocket"),
]


def test_a_malformed_or_ambiguous_reply_is_refused_with_the_cause(site):
    peer = site.peer()
    for reply, fields, cause in BAD_REPLIES:
        refused = peer.ask(say=reply, fields=fields)
        assert refused.refusal == (502, "bad_reply") and cause in refused.json["error"]["message"]
    assert peer.ask(say=b"HTTP/1.1 100 Continue\r\n\r\n" * 8 + OK).body == b"ok"


@pytest.mark.parametrize(
    "reply, then",
    [
        (OK[:-1], "close"),
        (CHUNKED + b"1\r\na\r\n", "close"),
        (CHUNKED + b"1\r\na" + FORGED, "keep"),
        (b"HTTP/1.1 200 OK\r\n\r\n", "reset"),
    ],
)
def test_a_reply_that_was_cut_does_not_look_whole(site, reply, then):
    peer = site.peer()
    peer.send("/", "POST", say=reply, then=then, fields={"Content-Length": int(then == "reset")})
    response = peer.begin()
    if then == "reset":
        peer.socket.sendall(b"!")
    with pytest.raises(http.client.IncompleteRead):
        response.read()
    if then == "keep":
        site.kept()


OTHER_PORT = "/v1/cells/web/ports/81"
REDIRECTS = {
    "/": f"{PREFIX}/",
    "/x?a=../..#b": f"{PREFIX}/x?a=../..#b",
    "x": f"{PREFIX}/a/x",
    "?page=2": f"{PREFIX}/a/b?page=2",
    "#top": f"{PREFIX}/a/b?q#top",
    "..": f"{PREFIX}/",
    "/1..2": f"{PREFIX}/1..2",
    f"{PREFIX}/x": f"{PREFIX}/x",
    f"http://localhost:{PORT}": f"{PREFIX}/",
    "HTTP://127.0.0.1:81/x": f"{OTHER_PORT}/x",
    "//[::1]:81?x": f"{OTHER_PORT}/?x",
    "/v1/tasks": f"{PREFIX}/v1/tasks",
    "../../../../exec": f"{PREFIX}/exec",
    f"{PREFIX}/../../exec": f"{PREFIX}/exec",
    "/%2e%2E/.%2e/exec": f"{PREFIX}/exec",
    "/.\t./%%32e%%32e/x": f"{PREFIX}/.%09./%25%32e%25%32e/x",
    "\\\\example.org": f"{PREFIX}/a/%5C%5Cexample.org",
    "http://localhost/v1/tasks": "/v1/cells/web/ports/80/v1/tasks",
    "/..%2f..%2fexec": None,
    "/..\\..\\exec": None,
    "/..;/..;/exec": None,
    "http://api.example.org/v1/tasks": None,
    "//example.org": None,
    "http://localhost:81@example.org/": None,
    "http://localhost.example.org/": None,
    "https:example.org": None,
    "javascript:alert(1)": None,
}


def test_a_redirect_stays_among_the_cells_ports(site):
    peer = site.peer()
    for given, expected in REDIRECTS.items():
        say = reply_with(b"Location: " + given.encode(), status=b"307 Moved")
        headers = peer.ask("/a/b?q", say=say).headers
        assert headers["Location"] == expected, given
        assert headers["Sealcell-Outside-Location"] == (None if expected else given)


def test_a_reply_has_no_hold_on_the_apis_origin(site):
    names = """Refresh URI X-Accel-Redirect X-Sendfile Alt-Svc Strict-Transport-Security NEL
        Clear-Site-Data Service-Worker-Allowed Cache-Control CDN-Cache-Control Sealcell-Port
        Proxy-Authenticate Set-Cookie2"""
    passed = [
        b"Content-Security-Policy: default-src 'self'",
        b"X-Accel-Buffering: no",
        b"Set-Cookie: a=1; path = /; Domain=example.org; HttpOnly",
        b"Set-Cookie: b=2; Path=/x; PATH=/admin",
    ]
    withheld = [name.encode() + b": //withheld" for name in names.split()]
    headers = site.ask(say=reply_with(*withheld, *passed)).headers
    assert "withheld" not in str(headers)
    assert (headers["Cache-Control"], headers["X-Accel-Buffering"]) == ("no-store", "no")
    ours, theirs = headers.get_all("Content-Security-Policy")
    assert ours.startswith("sandbox ") and "same-origin" not in ours and "self" in theirs
    assert headers.get_all("Set-Cookie") == [
        f"a=1; HttpOnly; Path={PREFIX}",
        f"b=2; Path={PREFIX}/admin",
    ]


def test_the_servers_statuses_are_not_counted_as_the_services(site):
    assert site.ask(say=reply_with(status=b"500 Broken")).status == 500
    assert site.client.metric('http_replies_total{tenant="a",status="500"') == 0
    assert site.client.metric('http_replies_total{tenant="a",status="201"') == 1


def test_repeated_locations_do_not_multiply_a_long_path(site):
    path = "/" + "a" * 20000
    say = reply_with(*[b"Location: #a", b"Content-Location: #b"] * 20, status=b"302 Found")
    headers = site.ask(path, say=say).headers
    assert headers.get_all("Location") == [f"{PREFIX}{path}#a"]
    assert headers.get_all("Content-Location") == [f"{PREFIX}{path}#b"]


PAGE = b"""HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n<body><script>
function attempt(action) { try { return action() } catch (error) { return error.name } }
function callApi() {
  const request = new XMLHttpRequest()
  request.open("GET", "/v1/cells", false)
  request.send()
  return request.responseText
}
document.body.textContent = [origin, attempt(callApi), attempt(() => localStorage.length)].join(" ")
</script>"""


def add_token(site, browser):
    """As a gateway would, to each GET of a browser."""
    with browser, contextlib.suppress(OSError), contextlib.closing(site.peer()) as peer:
        if words := browser.recv(1 << 16).decode().split():
            peer.send(words[1], say=PAGE, version="1.0")
            browser.sendall(peer.read_rest())


def serve_gateway(site, listener):
    with contextlib.suppress(OSError):
        while True:
            threading.Thread(target=add_token, args=[site, listener.accept()[0]]).start()


@pytest.mark.browser
def test_a_cells_page_cannot_read_the_api_in_a_browser(site, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    flags = ["--headless", "--disable-gpu", "--no-sandbox", "--no-proxy-server", "--dump-dom"]
    with contextlib.closing(Network()) as network:
        with network.mock(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 8080)) as listener:
            threading.Thread(target=serve_gateway, args=[site, listener], daemon=True).start()
            shown = subprocess.run(
                [*network.enter, "chromium", *flags, f"http://127.0.0.1:8080{PREFIX}/"],
                env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)},
                capture_output=True,
                timeout=PATIENCE,
            )
            listener.shutdown(socket.SHUT_RDWR)
    assert b"<body>null NetworkError SecurityError" in shown.stdout
