"""Where a task and a cell's commands start, in an image that has a WorkingDir."""

import json

import pytest
from support import archives, host
from support.archives import folder, link, member, oci, tar
from support.service_rig import rig_fixture  # noqa: F401

FILES = [*archives.system(), member("app/main"), link("to", "app"), folder("root", 0o700)]
PWD = ["sh", "-c", "pwd"]
INPUT = [{"path": "given", "content": ""}]


def add(sealcell, working_dir, status=0):
    path = sealcell.state.with_name("image.tar")
    path.write_bytes(oci(tar(*FILES), WorkingDir=working_dir))
    done = sealcell("image", "import", "tools", path)
    assert done.returncode == status, done.stderr
    return done.stderr


def start_of(sealcell, *options, **fields):
    request = json.dumps({"command": PWD, **fields})
    done = sealcell("run", "--image", "tools", *options, "--request", "-", input=request)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)["stdout"].strip()


@pytest.mark.parametrize(
    "working_dir, start",
    [
        *(("/app", "/app"), ("app/", "/app"), ("/to", "/app"), ("/to/absent", "/app/absent")),
        *(("/tmp", "/tmp"), ("/tmp/hidden", "/workspace"), ("/workspace/sub", "/workspace")),
        *(("", "/workspace"), ("/", "/workspace"), ("/root", "/workspace")),
        *(("/root/sub", "/workspace"), ("/dev/sub", "/workspace")),
    ],
)
def test_a_task_starts_in_the_working_dir_if_it_can_enter_it(sealcell, working_dir, start):
    add(sealcell, working_dir)
    assert start_of(sealcell) == start


def test_a_task_that_uses_its_workspace_starts_there(sealcell, tmp_path):
    add(sealcell, "/app")
    (tmp_path / "input").mkdir()
    for fields in ({"cwd": "."}, {"input_files": INPUT}):
        assert start_of(sealcell, **fields) == "/workspace"
    for options in (
        ("--input", tmp_path / "input"),
        ("--workspace", "kept"),
        ("--artifact", "*.o", "--output", tmp_path / "out"),
        ("--with", 'filesystem { deny "/app" optional }'),
    ):
        assert start_of(sealcell, *options) == "/workspace"


def test_a_replay_starts_where_its_task_did(sealcell):
    add(sealcell, "/app")
    for name, fields in {"in-app": {}, "in-workspace": {"cwd": "."}}.items():
        start_of(sealcell, "--record", task_id=name, **fields)
        assert sealcell("replay", name).returncode == 0


@pytest.mark.parametrize("working_dir", ["/app/main", "/app/../x", "/a" * 257])
def test_a_working_dir_that_cannot_be_one_is_refused(sealcell, working_dir):
    assert "its WorkingDir '/a" in add(sealcell, working_dir, status=2)


@pytest.fixture(
    name="client", params=["namespace", pytest.param("gvisor", marks=pytest.mark.gvisor)]
)
def client_fixture(rig, request):
    add(rig.sealcell, "/app")
    policies = {"default": rig.policy("imaged", 'image "tools"')}
    return rig.serve({"a": {"policies": policies, "backend": request.param}})[0]


def test_a_spare_starts_a_task_where_a_cold_start_would(rig, client):
    for fields, start in (({}, "/app"), ({"input_files": INPUT}, "/workspace")):

        def took_a_spare():
            result = client.run(*PWD, **fields)
            assert result["stdout"] == start + "\n"
            return "sandbox" in rig.records("transition", task=result["task_id"])[0]

        host.wait_until(took_a_spare, "a warm start")


def test_a_cells_commands_start_there_unless_it_uses_its_workspace(client):
    def start_in(cell, **fields):
        return client.ok("POST", f"/v1/cells/{cell}/exec", {"command": PWD, **fields})["stdout"]

    client.ok("POST", "/v1/cells", {"cell_id": "plain"})
    assert start_in("plain") == "/app\n"
    assert start_in("plain", cwd=".") == start_in("plain", input_files=INPUT) == "/workspace\n"
    assert client.run_in("plain", "ls", "/workspace")["stdout"] == "given\n"
    nested = [{"path": "sub/given", "content": ""}]
    for cell, fields, start in (
        ("filled", {"input_files": INPUT}, "/workspace\n"),
        ("nested", {"input_files": nested, "cwd": "sub"}, "/workspace/sub\n"),
    ):
        client.ok("POST", "/v1/cells", {"cell_id": cell, **fields})
        assert start_in(cell) == start
        client.ok("POST", f"/v1/cells/{cell}/pause")
        client.ok("POST", f"/v1/cells/{cell}/resume")
        assert start_in(cell) == start
