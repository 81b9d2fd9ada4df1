"""The service's pools and cells, on each backend."""

import pytest
from support import host
from support.backends import where
from support.box import grant, short_seconds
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


def test_a_cell_starts_from_a_spare_with_its_own_files_and_variables(box, client):
    cold = client.ok("POST", "/v1/cells", {})["cell_id"]
    host.wait_until(lambda: client.metric("pool_ready"), "a spare", 60)
    # More than a pipe holds, so the executor's first job must wait behind it.
    given = {"env": {"A": "a" * 100000}, "input_files": [{"path": "given", "content": "file\n"}]}
    warm = client.ok("POST", "/v1/cells", given)["cell_id"]
    assert client.run_in(warm, "sh", "-c", "cat given; echo ${#A}")["stdout"] == "file\n100000\n"
    for cell in (cold, warm):
        assert client.ok("DELETE", f"/v1/cells/{cell}")["state"] == "destroyed"
    created = [record for record in box.sealcell.records() if record.get("state") == "created"]
    assert ["sandbox" in record for record in created] == [False, True]


def test_an_extended_cell_and_its_command_outlive_its_first_wall(client):
    wall = short_seconds() / 2
    limits = {"wall_time_seconds": wall, "grace_seconds": 0}
    cell = client.ok("POST", "/v1/cells", {"limits": limits})["cell_id"]
    client.ok("POST", f"/v1/cells/{cell}/extend", {"seconds": 600})
    # Init would end the task two seconds after the wall that it was given.
    assert client.run_in(cell, "sleep", str(wall + 2.2))["exit_code"] == 0
    assert client.ok("DELETE", f"/v1/cells/{cell}")["reason"] == "exited"
