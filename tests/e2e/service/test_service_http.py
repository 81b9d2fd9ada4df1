"""What the service makes of bad, slow, greedy and vanishing clients; and TCP and TLS."""

import http.client
import json
import ssl
import subprocess
from pathlib import Path

import pytest
from support import host
from support.service_rig import PATIENCE, rig_fixture  # noqa: F401
from support.serving import connect

MIB = 1024 * 1024


def head(rig, line, *fields):
    token = f"Authorization: Bearer {rig.tokens['a'][0]}"
    return "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", token, *fields, "", ""]).encode()


def refusal_of(rig, sent):
    with connect(rig.service.address, PATIENCE) as peer:
        peer.sendall(sent)
        reply = http.client.HTTPResponse(peer)
        reply.begin()
        return reply.status, json.loads(reply.read())["error"]["code"]


def descriptors(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def test_oversized_and_malformed_requests_are_refused_under_their_caps(rig):
    [client] = rig.serve({"a": {}})
    post, chunked = "POST /v1/tasks", "Transfer-Encoding: chunked"
    many = b'{"command": [' + b'"",' * 200000 + b'""]}'
    endless = 17 * (b"100000\r\n" + b" " * MIB + b"\r\n")
    for sent, refusal in [
        (head(rig, post, f"Content-Length: {16 * MIB + 1}"), (413, "too_large")),
        (head(rig, post, chunked) + endless, (413, "too_large")),
        (head(rig, post, f"Content-Length: {len(many)}") + many, (413, "too_large")),
        (head(rig, "GET /healthz", "A: " + "b" * 200000), (431, "head_too_large")),
        (head(rig, post, "Content-Length: 1", chunked), (400, "malformed_http")),
        (head(rig, post, "Content-Length: -1"), (400, "malformed_http")),
        (head(rig, post, chunked) + b"zz\r\n", (400, "malformed_http")),
        (b"\x16\x03\x01\x02\x00\r\n\r\n", (400, "malformed_http")),
        (head(rig, "GET /v1/tasks/%00"), (404, "not_found")),
        (head(rig, "GET /v1/tasks/..%2Fb"), (404, "not_found")),
        (head(rig, "GET /v1/tasks/a/artifacts/b%00c"), (400, "invalid_request")),
    ]:
        assert refusal_of(rig, sent) == refusal, sent[:200]
    assert client.run("wc", "-c", stdin="x" * (15 * MIB))["stdout"] == f"{15 * MIB}\n"


def test_a_slow_request_is_refused(rig):
    rig.serve({"a": {}}, client_timeout="300ms")
    for sent in (b"GET /hea", head(rig, "POST /v1/tasks", "Content-Length: 9") + b"{"):
        assert refusal_of(rig, sent) == (408, "slow_client")


def test_strangers_who_say_nothing_keep_no_tenant_out(rig):
    [client] = rig.serve({"a": {}}, connections=8)
    silent = [connect(rig.service.address, PATIENCE) for _ in range(40)]
    assert client.run("true")["exit_code"] == 0
    assert silent[0].recv(1) == b""
    for peer in silent:
        peer.close()


def test_two_tenants_cannot_take_every_connection(rig):
    *greedy, other = rig.serve({"a": {}, "b": {}, "c": {}}, connections=8)
    for name, client in zip("ab", greedy):
        rig.hold(client, name)
        client.close()
    statuses = []
    for name in 4 * "ab":
        follower = rig.client(name)
        follower.send("GET", f"/v1/tasks/{name}/stdout")
        follower.stream = follower.connection.getresponse()
        statuses.append(follower.stream.status)
    assert statuses == 5 * [200] + 3 * [429]
    assert other.run("true")["exit_code"] == 0


def test_requests_piled_behind_a_waiting_one_end_the_connection(rig):
    [client] = rig.serve({"a": {}})
    rig.hold(client, "job")
    with connect(rig.service.address, 10) as peer:
        peer.sendall(head(rig, "GET /v1/tasks/job?wait=true") + 8000 * head(rig, "GET /healthz"))
        rig.release("job")
        assert peer.makefile("rb").read().count(b"HTTP/1.1 200") == 1


def test_a_client_that_hangs_up_leaks_nothing(rig):
    [client] = rig.serve({"a": {"pool": {"max": 0}}}, running=2)
    cell = client.ok("POST", "/v1/cells", {})["cell_id"]
    rig.hold(client, "detached")
    [front] = rig.pids("sealcell-frontend")
    client.ok("GET", "/healthz")
    before = descriptors(front)
    leavers = [rig.client("a") for _ in range(4)]
    leavers[0].send("POST", "/v1/tasks", rig.gated("running"))
    rig.await_running("running")
    leavers[1].send("POST", "/v1/tasks", rig.gated("queued"))
    leavers[2].send("GET", "/v1/tasks/detached?wait=true")
    leavers[3].send("POST", f"/v1/cells/{cell}/exec", {"command": ["sleep", "600"]})
    host.wait_until(lambda: rig.records("exec") and client.metric("tasks_queued"), "the requests")
    for leaver in reversed(leavers):
        leaver.close()

    # Waiting with ?wait=true could come before the hang-up, and would keep the task alive.
    host.wait_until(lambda: client.ok("GET", "/v1/tasks/running").get("reason"), "the task's end")
    assert client.ok("GET", "/v1/tasks/running?wait=true")["reason"] == "cancelled"
    assert client.ok("GET", "/v1/tasks/queued")["state"] == "refused"
    assert client.ok("GET", "/v1/tasks/detached")["state"] == "running"
    assert client.run_in(cell, "true")["exit_code"] == 0
    # It has since been given the file of the detached task's output, unless it had it before.
    host.wait_until(lambda: descriptors(front) <= before + 1, "descriptors to be closed")


@pytest.mark.parametrize(
    "options, words",
    [(["--listen", "0"], "needs a token"), (["--listen", "192.0.2.1:0", "--config"], "--tls-cert")],
)
def test_tcp_needs_a_token_and_beyond_loopback_tls(rig, options, words):
    rig.configure({"a": {}})
    refused = rig.sealcell("serve", *options, *[rig.config] * ("--config" in options))
    assert refused.returncode == 2 and words in refused.stderr


def test_tls_serves_the_certificate_and_a_reload_renews_it(rig):
    certificate, key = rig.box.home / "cert.pem", rig.box.home / "key.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost".split()

    def secured_client():
        client = rig.client("a")
        client.connection.sock = ssl.create_default_context(cafile=certificate).wrap_socket(
            connect(client.address, PATIENCE), server_hostname="localhost"
        )
        return client

    subprocess.run([*make, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    [plain] = rig.serve({"a": {}}, "--listen", "0", "--tls-cert", certificate, "--tls-key", key)
    assert rig.service.address[0] == "127.0.0.1"
    assert len(secured_client().run("seq", "200000")["stdout"]) == 1288895
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        plain.ask("GET", "/healthz")

    subprocess.run([*make, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    rig.service.reload()
    assert secured_client().run("true")["exit_code"] == 0


def test_a_socket_in_use_or_another_file_is_never_replaced(rig):
    client = rig.serve_owner()
    rig.config.write_text("mine")
    for path, words in ((rig.socket, "another program"), (rig.config, "not a socket")):
        assert words in rig.sealcell("serve", "--socket", path).stderr
    assert client.run("true")["exit_code"] == 0 and rig.config.read_text() == "mine"
