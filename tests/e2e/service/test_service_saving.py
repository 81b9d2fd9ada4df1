"""Checkpoints of open cells, and large output where the state folder is small."""

import io
import json
import shutil
import subprocess
import tarfile

import pytest
from support.service_rig import PATIENCE, rig_fixture  # noqa: F401
from support.serving import Service

MIB = 1 << 20


def open_cell(client, query="?workspace=w"):
    return client.ok("POST", f"/v1/cells{query}", {})["cell_id"]


def serve_with_room(rig, mebibytes):
    state = rig.sealcell.state
    state.mkdir(exist_ok=True)
    mount = f'mount -t tmpfs -o size={mebibytes}m,mode=700 state "$0" && exec "$@"'
    line = ["unshare", "--mount", "sh", "-c", mount, state, rig.sealcell.program, "serve"]
    rig.service = Service([*line, "--socket", rig.socket], rig.box.env, PATIENCE)
    return rig.client()


@pytest.fixture(name="small_rig")
def small_rig_fixture(rig):
    yield rig
    assert rig.service.stop() == 0
    rig.service = None  # its log went with its mount


def test_a_cell_makes_a_checkpoint_and_stays_open(rig):
    client = rig.serve_owner()
    cell = open_cell(client)
    for number in (1, 2):
        client.run_in(cell, "sh", "-c", f"echo {number} >f")
        saved = client.ok("POST", f"/v1/cells/{cell}/checkpoint")
        assert (saved["name"], saved["checkpoint"]) == ("w", number)
        assert f"+{number}\n" in rig.sealcell("workspace", "diff", "w").stdout
    assert client.ok("DELETE", f"/v1/cells/{cell}")["workspace"]["after"]["checkpoint"] == 3
    assert rig.records("workspace_saved", task=cell)[-1]["saved"] == saved
    assert rig.sealcell("audit", "log").returncode == 0


def test_a_workspace_is_pruned_when_a_cell_passes_a_25th_checkpoint(rig):
    client = rig.serve_owner()
    client.run("touch", "f", query="?workspace=w")
    stored = rig.sealcell.state / "workspaces/default/w"
    old = {**json.loads((stored / "1/record").read_text()), "time": "2001-01-01T00:00:00Z"}
    for number in range(2, 125):
        shutil.copytree(stored / "1", stored / str(number))
        (stored / f"{number}/record").write_text(json.dumps({**old, "checkpoint": number}))
    cell = open_cell(client)
    assert client.ok("POST", f"/v1/cells/{cell}/checkpoint")["checkpoint"] == 125
    client.ok("DELETE", f"/v1/cells/{cell}")
    left = sorted(int(record.parent.name) for record in stored.glob("*/record"))
    assert left == [1, *range(27, 127)]


def test_an_export_keeps_times_before_1970(rig):
    client = rig.serve_owner()
    cell = open_cell(client, "")
    client.run_in(cell, "sh", "-ec", "touch -d @-4.25 a; touch -d @-0.25 b; touch -d @-3 c")
    client.ok("POST", f"/v1/cells/{cell}/pause")
    with tarfile.open(fileobj=io.BytesIO(client.ok("GET", f"/v1/cells/{cell}/export"))) as archive:
        assert [member.mtime for member in archive] == [-4.25, -0.25, -3]
    client.ok("DELETE", f"/v1/cells/{cell}")


def test_a_checkpoint_needs_a_named_workspace_and_room_in_the_quota(rig):
    [client] = rig.serve({"a": {"quotas": {"workspace_bytes": "1MiB"}}})
    unnamed = client.ask("POST", f"/v1/cells/{open_cell(client, '')}/checkpoint")
    assert unnamed.refusal[1] == "invalid_request"
    cell = open_cell(client)
    client.run_in(cell, "sh", "-c", "head -c 2M /dev/urandom >f")
    client.ok("POST", f"/v1/cells/{cell}/checkpoint")
    assert client.ask("POST", f"/v1/cells/{cell}/checkpoint").refusal[1] == "workspace_quota"
    assert client.run_in(cell, "test", "-s", "f")["exit_code"] == 0


@pytest.mark.only_on("root")
def test_a_commands_output_needs_no_room_in_the_state_folder(small_rig):
    client = serve_with_room(small_rig, 8)
    cell = open_cell(client)
    answer = client.run_in(cell, "sh", "-c", "echo work >f; yes | head -c 12M")
    assert len(answer["stdout"]) == 12 * MIB
    assert "error" not in client.ok("DELETE", f"/v1/cells/{cell}")
    assert client.run("cat", "f", query="?workspace=w")["stdout"] == "work\n"


@pytest.mark.only_on("root")
@pytest.mark.parametrize("room, printed, written", [(8, 12, 1), (40, 6, 30)])
def test_a_tasks_output_is_cut_to_leave_room_for_its_checkpoint(small_rig, room, printed, written):
    client = serve_with_room(small_rig, room)
    script = f"yes | head -c {printed}M; head -c {written}M /dev/urandom >f"
    result = client.run("sh", "-c", script, query="?workspace=w")
    assert result["truncated"] and "state folder has no room" in result["error"]["message"]
    assert result["stdout"].startswith("y\n" * 100_000) and result["audit"]
    kept = client.run("stat", "-c", "%s", "f", query="?workspace=w")
    assert kept["stdout"] == f"{written * MIB}\n", kept


@pytest.mark.only_on("root")
def test_changes_that_were_not_saved_are_the_first_thing_said(small_rig):
    client = serve_with_room(small_rig, 8)
    cell = open_cell(client)
    client.run_in(cell, "sh", "-c", "head -c 12M /dev/urandom >f")
    refused = client.ask("POST", f"/v1/cells/{cell}/checkpoint").json["error"]["message"]
    assert refused.startswith("the cell's changes were not saved") and "No space" in refused
    broken = {"command": ["sh", "-c", "kill -KILL $PPID"]}
    ended = client.ask("POST", f"/v1/cells/{cell}/exec", broken).json["error"]["message"]
    assert ended.startswith("the task's changes were not saved")
    inside = ["nsenter", "--mount", f"--target={small_rig.service.process.pid}"]
    export = [*inside, small_rig.sealcell.program, "audit", "export"]
    log = subprocess.run(export, env=small_rig.box.env, capture_output=True, text=True).stdout
    assert '"message":"the task\'s changes were not saved' in log
    client.ok("DELETE", "/v1/workspaces/w")
