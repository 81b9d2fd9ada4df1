"""HTTP and WebSockets to a cell's ports, as a client and an honest server use them."""

import asyncio
import hashlib
import os
import random
import select
import ssl
import subprocess
from pathlib import Path

import pytest
from conftest import SLOWDOWN
from support import host
from support.bad_disk import held_log, waiters_for
from support.box import AS_NOBODY, NOBODY
from support.port_rig import OK, PORT, PREFIX, SWITCHED, UNUSED_PORT, UPGRADE, Site
from support.probe import PYTHON
from support.service_rig import PATIENCE, rig_fixture  # noqa: F401
from support.serving import Service, new_token

MAX_CONNECTIONS = 128
UNTIL_CLOSE = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
CHUNKED = {"Transfer-Encoding": "chunked"}
AWAITING_LEAVE = {"Expect": "100-continue", "Content-Length": 2}
FRAME = b"\x81\x82\x00\x00\x00\x00hi"


@pytest.fixture
def site(rig):
    return Site(rig).open()


def test_a_real_server_is_reached_and_the_log_says_so(rig, backend):
    files = [{"path": "docs/a b.txt", "content": "hello"}]
    site = Site(rig, backend.name)
    site.open([PYTHON, "-m", "http.server", "-b", "127.0.0.1", str(PORT)], input_files=files)
    assert site.client.ask("GET", f"{PREFIX}/docs/a%20b.txt?x=%00&x").body == b"hello"
    moved = site.client.ask("GET", f"{PREFIX}/docs")
    assert (moved.status, moved.headers["Location"]) == (301, f"{PREFIX}/docs/")
    assert b"a b.txt" in site.client.ask("GET", moved.headers["Location"]).body
    head = site.client.ask("HEAD", f"{PREFIX}/docs/a%20b.txt")
    assert (head.headers["Content-Length"], head.headers["Sealcell-Port"]) == ("5", str(PORT))
    silent = site.client.ask("GET", f"/v1/cells/web/ports/{UNUSED_PORT}/")
    assert silent.refusal == (502, "port_unreachable") and b"nothing in the cell" in silent.body

    result = site.close_cell()
    served, unused = result["published"]
    assert result["outside_content"] is True and result["cleanup"]["processes_remaining"] == 0
    assert served["connections"] - served["failures"] == 5
    assert served["bytes_sent"] > served["bytes_received"] > 0
    nothing = {"connections": 1, "failures": 1, "bytes_sent": 0, "bytes_received": 0}
    assert unused == {"port": UNUSED_PORT, **nothing}
    fingerprint = rig.tokens["a"][1][:8]
    records = [(each["port"], each["caller"]["token"]) for each in rig.records("port")]
    assert records == [(PORT, fingerprint), (UNUSED_PORT, fingerprint)]
    shown = rig.sealcell("audit", "show", "--tenant", "a", "web").stdout
    assert f"port {UNUSED_PORT}, through the service (1 connection, 0 bytes out, 0 in)" in shown


def test_streams_and_websockets_work_on_each_backend(rig, backend):
    site = Site(rig, backend.name).open()
    data = random.Random(1).randbytes(3 << 20)
    assert site.ask("/", "PUT", then="digest", body=data).body == hashlib.sha256(data).digest()
    assert site.ask(say=UNTIL_CLOSE + b"all of it").body == b"all of it"
    peer = site.websocket()
    assert peer.read_until(b"\r\n\r\n").startswith(b"HTTP/1.1 101 ")
    peer.socket.sendall(FRAME)
    assert peer.read_until(b"hi") == FRAME
    site.close_cell()
    assert peer.read_rest() == b""


def test_any_method_and_target_arrive_as_they_were_sent(site):
    peer = site.peer()
    for method, path, seen in [
        ("PROPFIND", "", "/"),
        ("OPTIONS", "?a=1", "/?a=1"),
        ("PATCH", "//a/%2e%2E/../b%00?wait=x&&", "//a/%2e%2E/../b%00?wait=x&&"),
    ]:
        reply = peer.ask(path, method, then="mirror", body=b"body", fields={"Range": "bytes=1-"})
        head, _, body = reply.body.decode().partition("\r\n\r\n")
        assert head.startswith(f"{method} {seen} HTTP/1.1\r\nHost: localhost:{PORT}\r\n")
        assert f"X-Forwarded-Prefix: {PREFIX}\r\n" in head and "Range: bytes=1-" in head
        assert body == "body"


def test_events_and_a_request_body_flow_at_the_same_time(site):
    peer = site.peer()
    peer.send("/", "POST", say=UNTIL_CLOSE, then="echo", fields=CHUNKED)
    events = peer.begin()
    for event in (b"one", b"two"):
        peer.socket.sendall(b"3;extension\r\n%s\r\n" % event)
        assert events.read(8) == b"3\r\n%s\r\n" % event
    peer.socket.sendall(b"0\r\nTrailer: dropped\r\n\r\n")
    assert events.read(5) == b"0\r\n\r\n"


def test_replies_are_framed_for_the_client_that_asked(site):
    chunks = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n"
    peer = site.peer()
    assert peer.ask(say=b"HTTP/1.1 103 Early\r\nLink: </a>\r\n\r\n" + chunks).body == b"ab"
    for status in (204, 304):
        empty = peer.ask(say=b"HTTP/1.1 %d \r\nContent-Length: 2\r\n\r\nno" % status, then="keep")
        assert (empty.status, empty.body) == (status, b"")
    assert peer.ask("/", "HEAD", say=OK, then="keep").body == b""
    peer.send(say=chunks, version="1.0")
    assert peer.read_rest().endswith(b"Connection: close\r\n\r\nab")


def test_leave_to_send_a_body_is_given_only_once_the_server_is_reached(site):
    peer = site.peer()
    peer.send("/", "PUT", then="mirror", fields=AWAITING_LEAVE)
    assert peer.read_until(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    peer.socket.sendall(b"hi")
    assert peer.receive().body.endswith(b"\r\n\r\nhi")
    peer.send(f"/v1/cells/web/ports/{UNUSED_PORT}", "PUT", fields=AWAITING_LEAVE)
    assert peer.read_rest().startswith(b"HTTP/1.1 502 ")


def peak_bytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) << 10


def send_until_stalled(peer):
    peer.socket.settimeout(0.5)
    with pytest.raises(TimeoutError):
        for _ in range(256):
            peer.socket.sendall(bytes(1 << 20))


def test_a_slow_end_costs_no_memory_and_delays_nobody(rig, site):
    pids = rig.pids("sealcell-frontend") + rig.pids("sealcell-worker")
    before = sum(map(peak_bytes, pids))
    reader, writer = site.peer(), site.peer()
    reader.send(say=UNTIL_CLOSE, then="flood")
    writer.send("/", "PUT", then="stall", fields={"Content-Length": 1 << 40})
    send_until_stalled(writer)
    assert site.ask(say=OK).body == b"ok"
    assert sum(map(peak_bytes, pids)) - before < 8 << 20
    tail = b""
    while not tail.endswith(b"\r\n0\r\n\r\n"):
        piece = reader.socket.recv(1 << 20)
        assert piece
        tail = (tail + piece[-8:])[-8:]


def test_an_open_stream_is_not_idleness_and_a_client_that_left_is(rig):
    site = Site(rig).open(idle_seconds=SLOWDOWN)
    reader, writer = site.peer(), site.peer()
    reader.send(say=UNTIL_CLOSE, then="keep")
    reader.begin().close()
    site.client.ok("POST", "/v1/cells", {"cell_id": "clock", "idle_seconds": 1.3 * SLOWDOWN})

    def has_ended(cell):
        return site.client.ok("GET", f"/v1/cells/{cell}")["state"] == "destroyed"

    host.wait_until(lambda: has_ended("clock"), "an idle cell to end", PATIENCE)
    assert not has_ended("web")
    writer.send("/", "PUT", then="stall", fields={"Content-Length": 1 << 40})
    send_until_stalled(writer)
    reader.close()
    writer.close()
    host.wait_until(lambda: has_ended("web"), "the cell to idle", PATIENCE)


def test_only_the_tenant_reaches_only_a_port_that_the_policy_names(rig, site):
    assert site.other.ask("GET", f"{PREFIX}/").refusal == (404, "not_found")
    assert rig.client().ask("GET", f"{PREFIX}/").refusal == (401, "unauthorized")
    closed = site.client.ask("GET", "/v1/cells/web/ports/8002/")
    assert closed.refusal == (403, "widens_policy") and b"network { listen 8002 }" in closed.body
    for port in ("0", "08000", "65536", "73536", "8000x", "-1", "%38000", "9" * 30):
        assert site.ask(f"/v1/cells/web/ports/{port}/").refusal == (400, "invalid_request"), port
    assert site.ask("/", "CONNECT").refusal == (400, "invalid_request")
    site.other.ok("POST", "/v1/cells", {"cell_id": "web", "network_policy": {"mode": "none"}})
    assert site.other.ask("GET", f"{PREFIX}/").refusal == (403, "widens_policy")
    assert "published" not in site.other.ok("DELETE", "/v1/cells/web")
    assert [(each["tenant"], each["port"]) for each in rig.records("port")] == [("a", PORT)]


def test_a_ports_first_connection_waits_for_its_record(rig, site):
    first, second = site.peer(), site.peer()
    with held_log(rig.sealcell.state):
        for peer in (first, second):
            peer.send(f"/v1/cells/web/ports/{UNUSED_PORT}/")
        lock = rig.sealcell.state / "audit.lock"
        host.wait_until(lambda: waiters_for(lock), "the commit", PATIENCE)
        assert site.ask(say=OK).body == b"ok"
        assert not select.select([first.socket, second.socket], [], [], 0)[0]
    assert (first.receive().status, second.receive().status) == (502, 502)
    assert len(rig.records("port", port=UNUSED_PORT)) == 1


def test_bodies_and_websockets_pass_through_tls(rig):
    certificate, key = rig.box.home / "cert.pem", rig.box.home / "key.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost".split()
    subprocess.run([*make, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    site = Site(rig, "namespace", "--listen", "0", "--tls-cert", certificate, "--tls-key", key)
    secured, rig.service.address = rig.service.address, str(rig.socket)
    site.client = rig.client("a")
    site.open()
    rig.service.address = secured
    peer = site.peer()
    peer.stream.close()
    context = ssl.create_default_context(cafile=certificate)
    peer.socket = context.wrap_socket(peer.socket, server_hostname="localhost")
    data = random.Random(2).randbytes(8 << 20)
    assert peer.ask("/", "PUT", then="digest", body=data).body == hashlib.sha256(data).digest()
    peer.send(say=SWITCHED, then="echo", fields=UPGRADE)
    peer.read_until(b"\r\n\r\n")
    peer.socket.sendall(FRAME)
    assert peer.read_until(b"hi") == FRAME


@pytest.mark.only_on("root")
@pytest.mark.parametrize("profile", ["low", "medium"])
def test_an_ordinary_users_service_reaches_a_port(rig, profile):
    for folder in (rig.box.home, rig.box.make_folder("tasks", 0o700)):
        os.chown(folder, NOBODY, NOBODY)
    rig.socket = rig.box.home / "api.sock"
    rules = f"network {{ listen {PORT} }}; accept weaker limits; accept weaker isolation"
    options = ["--socket", rig.socket, "--policy", profile, "--with", rules, "--pool", "0"]
    environment = rig.box.env | {"SEALCELL_CACHE": str(rig.box.home / "cache")}
    rig.service = Service([*AS_NOBODY, rig.sealcell.program, "serve", *options], environment)
    client = rig.client()
    client.ok("POST", "/v1/cells", {"cell_id": "web"})
    client.run_in("web", "sh", "-c", f"echo hi >f; {PYTHON} -m http.server {PORT} >log 2>&1 &")
    host.wait_until(lambda: client.ask("GET", f"{PREFIX}/f").body == b"hi\n", "it", PATIENCE)


def test_connections_past_the_cap_are_refused_until_one_ends(site):
    peers = [site.peer() for _ in range(MAX_CONNECTIONS)]
    for peer in peers:
        peer.send(say=UNTIL_CLOSE, then="keep")
    for peer in peers:
        assert peer.read_until(b"\r\n\r\n").startswith(b"HTTP/1.1 200 ")
    refused = site.client.ask("GET", f"{PREFIX}/")
    assert refused.refusal == (429, "full") and b"128 connections" in refused.body
    assert site.client.run_in("web", "true")["exit_code"] == 0
    peers[0].close()
    host.wait_until(lambda: site.ask(say=OK).status == 200, "room", PATIENCE)


def test_withdrawing_a_token_cuts_its_streams_and_spares_the_rest(rig, site):
    new, new_hash = new_token()
    old_hash = rig.tokens["a"][1]
    rig.configure({"a": site.tenant | {"token_sha256": [old_hash, new_hash]}})
    rig.service.reload()
    socket, waiter, spared = site.websocket(), site.peer(), site.peer()
    spared.token = new
    spared.send("/", "POST", say=UNTIL_CLOSE, then="echo", fields=CHUNKED)
    stream = spared.begin()
    waiter.send(then="stall")
    socket.read_until(b"\r\n\r\n")
    assert site.ask(say=OK).status == 200

    rig.configure({"a": site.tenant | {"token_sha256": new_hash}})
    rig.service.reload()
    assert socket.read_rest() == b""
    assert waiter.receive().refusal == (401, "unauthorized")
    spared.socket.sendall(b"1\r\nx\r\n")
    assert stream.read(6) == b"1\r\nx\r\n"
    assert [each["caller"]["token"] for each in rig.records("port")] == [old_hash[:8], new_hash[:8]]


def test_a_drain_lets_a_request_finish_and_does_not_wait_for_a_websocket(rig):
    site = Site(rig, drain="1h").open()
    socket, unfinished = site.websocket(), site.peer()
    socket.read_until(b"\r\n\r\n")
    unfinished.send("/", "PUT", then="mirror", fields=AWAITING_LEAVE)
    unfinished.read_until(b"\r\n\r\n")
    rig.service.process.terminate()
    host.wait_until(lambda: site.client.ask("GET", "/healthz").status == 503, "the drain")
    unfinished.socket.sendall(b"hi")
    assert site.client.ask("GET", f"{PREFIX}/").refusal == (503, "draining")
    assert unfinished.receive().body.endswith(b"hi")
    assert socket.read_rest() == b""
    assert rig.service.process.wait(PATIENCE) == 0


def test_a_websocket_outlives_a_fork_and_does_not_hold_up_a_pause(rig, site):
    peer = site.websocket()
    peer.read_until(b"\r\n\r\n")
    site.client.ok("POST", "/v1/cells/web/fork", {})
    peer.socket.sendall(FRAME)
    assert peer.read_until(b"hi") == FRAME
    paused = site.client.ok("POST", "/v1/cells/web/pause")
    assert paused["result"]["outside_content"] is True
    assert peer.read_rest() == b""
    assert site.client.ask("GET", f"{PREFIX}/").refusal == (409, "cell_paused")
    site.client.ok("POST", "/v1/cells/web/resume")
    assert site.client.ask("GET", f"{PREFIX}/").refusal == (502, "port_unreachable")
    assert len({record["task"] for record in rig.records("port")}) == 2


def test_a_killed_supervisor_cuts_streams_and_recovery_knows_of_the_port(rig, site):
    peer = site.peer()
    peer.send(say=UNTIL_CLOSE + b"part", then="keep")
    peer.read_until(b"part\r\n")
    rig.kill(rig.pids("sealcell-worker"))
    assert peer.read_rest() == b""
    [end] = rig.await_records("transition", state="destroying")
    assert end["published"] == [{"port": PORT}]
    assert end["outside_content"] is True and end["evidence_lost"] is True


WEBSOCKET_SERVER = f"""
import asyncio, websockets

async def echo(peer):
    async for message in peer:
        await peer.send(message)

async def serve():
    origins = ["http://localhost:{PORT}"]
    async with websockets.serve(echo, "::1", {PORT}, origins=origins, subprotocols=["chat"],
                                max_size=None):
        await asyncio.Future()

asyncio.run(serve())
"""


@pytest.mark.clients
def test_a_real_websocket_client_talks_to_a_real_server(rig):
    websockets = pytest.importorskip("websockets")
    Site(rig).open([PYTHON, "-c", WEBSOCKET_SERVER])

    async def talk():
        async with websockets.unix_connect(
            str(rig.socket),
            f"ws://api.example.org{PREFIX}/chat",
            origin="http://api.example.org",
            subprotocols=["chat"],
            extra_headers={"Authorization": f"Bearer {rig.tokens['a'][0]}"},
            max_size=None,
        ) as peer:
            for size in (0, 125, 126, 70000, 3 << 20):
                await peer.send(message := random.Random(size).randbytes(size))
                assert await peer.recv() == message
            await (await peer.ping())
        return peer.subprotocol, peer.close_code

    assert asyncio.run(asyncio.wait_for(talk(), PATIENCE)) == ("chat", 1000)


def test_outside_content_follows_the_files_through_a_resume_a_fork_and_a_crash(rig, site):
    def post(route):
        return site.client.ok("POST", f"/v1/cells/{route}", {})

    def has_outside_content(cell):
        return site.client.ok("DELETE", f"/v1/cells/{cell}")["outside_content"]

    [of_running] = post("web/fork")["cells"]
    site.client.ok("POST", "/v1/cells/web/pause")
    [of_paused] = post("web/fork")["cells"]
    assert has_outside_content(of_running["cell_id"]) and has_outside_content(of_paused["cell_id"])
    task = post("web/resume")["task_id"]
    rig.kill(rig.pids("sealcell-worker"))
    [end] = rig.await_records("transition", task=task, state="destroying")
    assert end["outside_content"] is True
    site.client.ok("GET", "/v1/cells/web")
    post("web/resume")
    assert has_outside_content("web")


def test_a_resumed_cell_that_nothing_reached_has_no_outside_content(rig):
    client = Site(rig).client
    client.ok("POST", "/v1/cells", {"cell_id": "c"})
    client.ok("POST", "/v1/cells/c/pause")
    client.ok("POST", "/v1/cells/c/resume")
    assert client.ok("DELETE", "/v1/cells/c")["outside_content"] is False
