"""Removals and restores of workspaces, images and recordings, as the audit log records them."""

import json
import os
import subprocess

import pytest
from support import host
from support.archives import member, tar
from support.bad_disk import held_log, waiters_for


def call(sealcell, *words):
    done = sealcell(*words[:2], "--json", *words[2:])
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def work(sealcell, script, *options):
    done = sealcell("run", "--policy", "low", *options, "--", "sh", "-c", script)
    assert done.returncode == 0, done.stderr


def add_image(sealcell, content):
    path = sealcell.state.parent / "image.tar"
    path.write_bytes(tar(member("file", content)))
    return call(sealcell, "image", "import", "tools", path)["digest"].removeprefix("sha256:")


def store_records(sealcell):
    return [record for record in sealcell.records() if record["type"] == "store"]


def acts(sealcell, outcome="done"):
    """What each pair of records agrees on."""
    assert sealcell("audit", "verify").returncode == 0
    records, found = store_records(sealcell), []
    assert [each["phase"] for each in records] == ["begun", outcome] * (len(records) // 2)
    for begun, ended in zip(records[::2], records[1::2]):
        assert (ended["id"], ended["caller"]) == (begun["id"], {"uid": os.getuid()})
        assert ("message" in ended) == (outcome == "failed")
        envelope = {"v", "seq", "prev", "time", "type", "id", "phase", "caller"}
        envelope |= {"salt", "tenant_seq"}
        found.append({key: value for key, value in begun.items() if key not in envelope})
        assert found[-1].items() <= ended.items()
    return found


def test_a_workspaces_restore_and_removal_name_the_checkpoints(sealcell):
    work(sealcell, "echo one >a", "--workspace", "w")
    work(sealcell, "echo two >b", "--workspace", "w")
    sha256 = call(sealcell, "workspace", "log", "w")["checkpoints"][0]["sha256"]
    call(sealcell, "workspace", "restore", "w", 1)
    call(sealcell, "workspace", "rm", "w")
    common = {"kind": "workspace", "name": "w", "tenant_name": "default", "cause": "command"}
    first = {"checkpoint": 1, "sha256": sha256, "files": 1, "bytes": 4}
    assert acts(sealcell) == [
        {**common, "action": "restore", "restored": first, "added": {"checkpoint": 3}},
        {**common, "action": "remove", "removed": {**first, "checkpoint": 3}},
    ]


def test_gc_records_only_what_expired(sealcell):
    work(sealcell, "touch a", "--workspace", "old", "--expires", "1ms")
    work(sealcell, "touch a", "--workspace", "new")
    (sealcell.state / "workspaces" / "default" / "empty").mkdir()
    call(sealcell, "workspace", "gc")
    assert [(act["name"], act["cause"]) for act in acts(sealcell)] == [("old", "expired")]


def test_an_image_is_recorded_when_it_loses_its_name(sealcell):
    old = add_image(sealcell, b"old")
    assert add_image(sealcell, b"old") == old
    new = add_image(sealcell, b"new")
    call(sealcell, "image", "rm", "tools")
    common = {"kind": "image", "name": "tools:latest"}
    change = {"removed": {"sha256": old}, "added": {"sha256": new}}
    assert acts(sealcell) == [
        {**common, "action": "replace", "cause": "import", **change},
        {**common, "action": "remove", "cause": "command", "removed": {"sha256": new}},
    ]


def test_a_recordings_removal_has_the_digest_that_its_task_signed(sealcell):
    work(sealcell, "true", "--record", "--task-id", "one")
    [signed] = [each["recording"] for each in sealcell.records() if "recording" in each]
    call(sealcell, "recording", "rm", "one")
    [act] = acts(sealcell)
    assert (act["kind"], act["name"], act["removed"]) == ("recording", "one", signed)


@pytest.mark.parametrize(
    "line", ["workspace rm x", "workspace restore w 9", "image rm x", "recording rm x"]
)
def test_a_mistyped_command_leaves_no_record(sealcell, line):
    work(sealcell, "true", "--workspace", "w")
    assert sealcell(*line.split()).returncode != 0
    assert store_records(sealcell) == []


@pytest.mark.parametrize(
    "line",
    [
        "workspace rm w",
        "workspace gc",
        "workspace restore w 1",
        "image rm tools",
        "image import tools other.tar",
        "recording rm one",
    ],
)
def test_nothing_changes_while_the_log_is_damaged(sealcell, tmp_path, line):
    work(sealcell, "touch a", "--workspace", "w", "--expires", "1ms")
    work(sealcell, "true", "--record", "--task-id", "one")
    add_image(sealcell, b"old")
    (tmp_path / "other.tar").write_bytes(tar(member("file", b"new")))
    before = [call(sealcell, kind, "ls") for kind in ("workspace", "image", "recording")]
    for path in (sealcell.state / "audit").glob("log.db*"):
        path.write_text("x" * 4096)
    done = sealcell(*line.split(), cwd=tmp_path)
    assert done.returncode != 0 and "nothing was changed" in done.stderr
    assert [call(sealcell, kind, "ls") for kind in ("workspace", "image", "recording")] == before


def test_an_act_that_fails_after_its_first_record_is_recorded_as_failed(sealcell):
    work(sealcell, "true", "--record", "--task-id", "one")
    recording = sealcell.state / "recordings" / "default" / "one"
    with held_log(sealcell.state):
        remover = subprocess.Popen([sealcell.program, "recording", "rm", "one"], env=sealcell.env)
        host.wait_until(lambda: waiters_for(sealcell.state / "audit.lock"), "its wait for the log")
        recording.rename(sealcell.state / "elsewhere")
    assert remover.wait() != 0
    assert [act["name"] for act in acts(sealcell, "failed")] == ["one"]
