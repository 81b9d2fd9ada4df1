"""A sandbox's ports, by host name."""

import base64
import json

import pytest
from support import host, port_rig
from support.probe import probe

TRAFFIC = "E2b-Traffic-Access-Token"


class Server:
    """In a sandbox. It does what each request tells it to; see port_rig.obey."""

    def __init__(self, e2b, **fields):
        if not e2b.service:
            policy = e2b.policy("web", f"network {{ listen {port_rig.PORT} }}")
            e2b.serve({"a": {"policies": {"default": policy}}})
        self.e2b, self.box = e2b, e2b.create(**fields)
        self.host = f"{port_rig.PORT}-{self.box.id}.{self.box.created['domain']}"
        token = self.box.created.get("trafficAccessToken")
        self.headers = {"Host": self.host, TRAFFIC: token}
        command = {"command": probe(port_rig.serve)}
        e2b.native().ok("POST", f"/v1/cells/{self.box.id}/exec?wait=false", command)
        host.wait_until(lambda: self.say(port_rig.OK).status == 200, "the server")

    def say(self, reply, headers=None):
        said = {"X-Say": base64.b64encode(reply).decode()}
        return self.e2b.ask("GET", "/", None, {**self.headers, **said, **(headers or {})})

    def redirect(self, url, headers=None):
        head = f"HTTP/1.1 302 Found\r\nLocation: {url}\r\nContent-Length: 0\r\n\r\n"
        return self.say(head.encode(), headers).headers["Location"]

    def mirror(self, target="/", headers=None, body=None):
        sent = {**self.headers, "X-Then": "mirror", **(headers or {})}
        return self.e2b.ask("POST", target, body, sent)


@pytest.fixture
def server(e2b):
    return Server(e2b)


def test_any_path_reaches_the_server_with_its_own_credentials(e2b, backend):
    server = Server(e2b)
    assert server.host.endswith(".localhost:8300")
    for target in ("/v1/cells?a=%00", "/sandboxes", "/healthz"):
        seen = server.mirror(target, {"Authorization": "Bearer its-own"}, b"body").body.decode()
        assert seen.startswith(f"POST {target} HTTP/1.1\r\nHost: localhost:8000\r\n")
        assert "Authorization: Bearer its-own" in seen and seen.endswith("body")


def test_an_id_alone_opens_no_port(e2b, server):
    other = e2b.create().created["domain"]
    for domain in ("localhost", other):
        assert server.mirror(headers={"Host": f"8000-{server.box.id}.{domain}"}).status == 401
    reply = server.mirror(headers={"Host": server.host.replace("8000-", "8001-")})
    assert reply.status == 403 and "listen" in reply.json["message"]
    server.box.control("DELETE")
    assert server.mirror().status == 502


def test_without_public_traffic_a_port_needs_the_traffic_token(e2b):
    server = Server(e2b, network={"allowPublicTraffic": False})
    token = server.headers[TRAFFIC]
    assert token not in server.mirror(headers={"X-Other": token}).body.decode()
    assert server.mirror(f"/?token={token}").status == 400
    for wrong in (None, server.box.token):
        assert server.mirror(headers={TRAFFIC: wrong}).status == 401
    assert server.box.ask("GET", "/health", headers={"X-Access-Token": token}).status == 401
    assert server.redirect("https://example.org/") is None


def test_neither_the_server_nor_the_log_gets_a_token(e2b, server):
    token = server.box.token
    assert token not in server.mirror(headers={"X-Access-Token": token}).body.decode()
    assert server.mirror(f"/?token={token}").status == 400
    for field in ({"X-API-Key": f"e2b_{e2b.key()}"}, {"Authorization": f"Bearer {e2b.key()}"}):
        assert server.mirror(headers=field).status == 400
    assert server.redirect("https://example.org/", {"X-Access-Token": token}) is None
    assert server.redirect("/.//example.org", {"X-Access-Token": token}) is None
    log = json.dumps(e2b.sealcell.records())
    assert e2b.records("port") and token not in log and server.host.split(".")[1] not in log


def test_a_page_has_an_ordinary_origin_of_its_own(server):
    assert server.redirect("http://localhost:8000/a?b") == "/a?b"
    assert server.redirect("https://example.org/") == "https://example.org/"
    cookie = b"Set-Cookie: a=b; Domain=localhost; Path=/x\r\n"
    reply = server.say(port_rig.OK.replace(b"Content", cookie + b"Content"))
    assert reply.headers["Set-Cookie"] == "a=b; Path=/x"
    assert "Content-Security-Policy" not in reply.headers
    assert reply.headers["Referrer-Policy"] == "same-origin", "its host name is a secret"


def test_a_websocket_passes(e2b, server):
    said = {"X-Say": base64.b64encode(port_rig.SWITCHED).decode(), "X-Then": "echo"}
    fields = {"Host": server.host, **port_rig.UPGRADE, **said}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    masked_frame = b"\x81\x82\0\0\0\0hi"
    with e2b.connect() as peer, peer.makefile("rb") as stream:
        peer.sendall(f"GET / HTTP/1.1\r\n{head}\r\n".encode())
        assert list(iter(stream.readline, b"\r\n"))[0].startswith(b"HTTP/1.1 101")
        peer.sendall(masked_frame)
        assert stream.read(len(masked_frame)) == masked_frame


def test_a_service_whose_name_looks_like_a_ports_keeps_its_own_routes(e2b):
    e2b.serve()
    assert e2b.ask("GET", "/livez", None, {"Host": "8080-app.example.org"}).status == 200
