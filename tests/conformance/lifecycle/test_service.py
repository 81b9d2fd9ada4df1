"""The service's pools and cells, on each backend."""

import pytest
from support import host
from support.backends import where
from support.box import grant
from support.pace import slowdown
from support.serving import Client, Service


@pytest.fixture
def client(box):
    line = [box.sealcell.program, "serve", "--socket", box.home / "api.sock", "--pool", "1"]
    granted = grant("read", box.make_folder("granted"))
    service = Service([*line, *box.backend.profile, *granted], box.env, 60 * slowdown())
    client = Client(service.address, patience=service.patience)
    yield client
    client.close()
    assert service.stop() == 0, service.said
    box.assert_nothing_left()
    assert box.sealcell("audit", "verify").returncode == 0


def test_a_pooled_sandbox_is_used_once(box, client):
    given = {"stdin": "in\n", "input_files": [{"path": "given", "content": "file\n"}]}
    script = 'cat - given; ls -A . "$TMPDIR" | grep -c mark; touch mark "$TMPDIR/mark"'
    for _ in range(2):
        host.wait_until(lambda: client.metric("pool_ready"), "a spare", 60)
        result = client.run("sh", "-c", script, **given)
        assert (result["stdout"], result["state"]) == ("in\nfile\n0\n", "destroyed")
        assert result["backend"] == box.backend.name
    created = [record for record in box.sealcell.records() if record.get("state") == "created"]
    assert len({record["sandbox"] for record in created}) == 2


def test_a_cell_lasts_for_many_commands(client):
    cell = client.ok("POST", "/v1/cells", {})["cell_id"]
    client.ok("PUT", f"/v1/cells/{cell}/files/count.sh", b"echo x >> marks; wc -l < marks")
    assert [client.run_in(cell, "sh", "count.sh")["stdout"] for _ in range(2)] == ["1\n", "2\n"]
    assert client.ok("DELETE", f"/v1/cells/{cell}")["state"] == "destroyed"


@where(lambda backend: backend.mount_view)
def test_a_request_that_narrows_a_limit_sees_its_own(client):
    narrowed = {"limits": {"memory_bytes": 128 << 20}}
    show = ("sh", "-c", "cd /sys/fs/cgroup; cat memory.max || cat memory/memory.limit_in_bytes")
    host.wait_until(lambda: client.metric("pool_ready"), "a spare", 60)
    assert int(client.run(*show, **narrowed)["stdout"]) == 128 << 20
    cell = client.ok("POST", "/v1/cells", narrowed)["cell_id"]
    assert 124 << 20 <= int(client.run_in(cell, *show)["stdout"]) <= 128 << 20
    assert client.ok("DELETE", f"/v1/cells/{cell}")["state"] == "destroyed"
