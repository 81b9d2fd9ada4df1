"""The caps of the service, its configuration and its cells."""

import contextlib
import http.client
import json

import pytest
from support.capping import KIB, MIB, SMALL_MEMORY, Caps, capped_fixture  # noqa: F401
from support.service_rig import PATIENCE, Rig
from support.serving import Client, Service, connect, new_token

config_cap, call_cap = Caps(), Caps()


def start_with(capped, config):
    line = [*SMALL_MEMORY, capped.program, "serve", "--listen", "0", "--config", config]
    try:
        service = Service(line, capped.sealcell.env, PATIENCE)
    except AssertionError as refusal:
        return str(refusal)
    assert service.stop() == 0
    return None


def tenant(**fields):
    return {"token_sha256": new_token()[1], "pool": {"max": 0}, **fields}


def start_with_tenant(capped, **fields):
    return start_with(capped, capped.file(json.dumps({"tenants": {"a": tenant(**fields)}})))


@config_cap(4 * MIB, 8 << 30)
def config_bytes(capped, size):
    return start_with(capped, capped.padded(json.dumps({"tenants": {"a": tenant()}}), size))


@config_cap(1000, 20000)
def tenants(capped, count):
    described = {f"t{n}": tenant() for n in range(count)}
    return start_with(capped, capped.file(json.dumps({"tenants": described})))


@config_cap(8, 10000)
def tokens(capped, count):
    return start_with_tenant(capped, token_sha256=[new_token()[1] for _ in range(count)])


@config_cap(32, 10000)
def policies(capped, count):
    names = ["default", *(f"p{n}" for n in range(1, count))]
    return start_with_tenant(capped, policies=dict.fromkeys(names, "medium"))


@config_cap(1000, 1 << 40)
def share(capped, weight):
    return start_with_tenant(capped, share=weight)


@pytest.mark.parametrize("tried", config_cap)
def test_a_cap_of_the_configuration_can_be_reached_and_is_named_when_passed(capped, tried):
    tried.check(capped)


@pytest.fixture(name="served", scope="module")
def served_fixture():
    with contextlib.closing(Rig()) as rig:
        line = [*SMALL_MEMORY, rig.sealcell.program, "serve", "--socket", rig.socket]
        rig.service = Service(line, rig.box.env, PATIENCE)
        Client(rig.service.address).ok("POST", "/v1/cells", {"cell_id": "c"})
        yield rig.service.address


def complaint(address, method, target, body):
    with contextlib.closing(Client(address, patience=PATIENCE)) as client:
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            client.send(method, target, body)
        reply = client.receive()
    return reply.body.decode() if reply.status >= 300 else None


def complaint_about_head(address, head):
    with connect(address, PATIENCE) as peer:
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            peer.sendall(head.encode())
        reply = http.client.HTTPResponse(peer)
        reply.begin()
        return reply.read().decode() if reply.status >= 300 else None


HEAD = "GET /healthz HTTP/1.1\r\nHost: localhost\r\n"


@call_cap(32 * KIB, 32 * MIB)
def head_bytes(address, size):
    return complaint_about_head(address, f"{HEAD}A: ".ljust(size - 4, "b") + "\r\n\r\n")


@call_cap(200, 5000)
def head_fields(address, count):
    return complaint_about_head(address, HEAD + "A: b\r\n" * (count - 1) + "\r\n")


@call_cap(16 * MIB, 100 * MIB)
def body_bytes(address, size):
    return complaint(address, "POST", "/v1/tasks", b'{"command": ["true"]}'.ljust(size))


@call_cap(200000, 5_000_000)
def body_values(address, count):
    body = b'{"command": ["true"%s]}' % (b',""' * (count - 2))
    return complaint(address, "POST", "/v1/tasks", body)


@call_cap(500, 30000)
def files_of_a_command(address, count):
    files = [{"path": f"f{n}", "content": ""} for n in range(count)]
    command = {"command": ["true"], "input_files": files}
    return complaint(address, "POST", "/v1/cells/c/exec", command)


@call_cap(1023, 15000, "1 MiB")
def words_of_a_command(address, kibibytes):
    words = ["true", *["w" * (KIB - 1)] * kibibytes]
    return complaint(address, "POST", "/v1/cells/c/exec", {"command": words})


@pytest.mark.parametrize("tried", call_cap)
def test_a_cap_of_a_call_can_be_reached_and_is_named_when_passed(served, tried):
    tried.check(served)
