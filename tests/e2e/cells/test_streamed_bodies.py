"""How the frontend treats a request whose body goes to a cell as it arrives."""

import contextlib

import pytest
from conftest import SLOWDOWN
from support.port_rig import Peer
from support.service_rig import rig_fixture  # noqa: F401

FILE = "/v1/cells/c/files/f"
CHUNKED = {"Transfer-Encoding": "chunked"}


@pytest.fixture
def client(rig):
    [client] = rig.serve({"a": {"pool": {"max": 0}}}, client_timeout=f"{round(1000 * SLOWDOWN)}ms")
    client.ok("POST", "/v1/cells", {"cell_id": "c"})
    client.ok("PUT", FILE, b"old")
    return client


@pytest.fixture
def peer(rig, client):
    with contextlib.closing(Peer(rig.service.address, client.token)) as peer:
        yield peer


def test_chunks_end_where_they_say_and_the_next_request_is_served(peer):
    large = b"0123456789" * 30000
    body = b"%x\r\n%s\r\n1;x\r\n!\r\n0\r\nTrailer: 1\r\n\r\n" % (len(large), large)
    peer.socket.sendall(peer.request(FILE, "PUT", fields=CHUNKED) + body + peer.request(FILE))
    assert peer.receive().json["size"] == len(large) + 1
    assert peer.receive().body == large + b"!"


@pytest.mark.parametrize(
    "body, refusal",
    [(b"3\r\nnew\r\n", (408, "slow_client")), (b"2\r\nnew", (400, "malformed_http"))],
)
def test_a_body_that_stalls_or_is_malformed_changes_nothing(client, peer, body, refusal):
    peer.socket.sendall(peer.request(FILE, "PUT", fields=CHUNKED) + body)
    assert peer.receive().refusal == refusal
    assert peer.read_rest() == b""
    assert client.ok("GET", FILE) == b"old"


def test_the_body_of_a_refused_request_is_not_read_as_a_request(client, peer):
    hidden = peer.request(FILE, "DELETE")
    peer.send("/v1/cells/none/files/f", "PUT", body=hidden)
    assert peer.receive().refusal == (404, "not_found")
    assert peer.read_rest() == b""
    assert client.ok("GET", FILE) == b"old"


def test_withdrawing_the_token_ends_an_upload(rig, client, peer):
    peer.send(FILE, "PUT", fields=CHUNKED | {"Expect": "100-continue"})
    peer.read_until(b"\r\n\r\n")
    del rig.tokens["a"]
    rig.configure({"a": {"pool": {"max": 0}}})
    rig.service.reload()
    assert peer.receive().refusal == (401, "unauthorized")
    assert rig.client("a").ok("GET", FILE) == b"old"
