"""The released program is killed at work, and today's recovers from its ledgers."""

import contextlib
import os
import signal
import subprocess

import pytest
from conftest import BUILD
from support import host
from support.box import PIPES
from support.internet import API

from .installation import PATIENCE
from .stored import TENANT, TOKEN

LEASING_POLICY = """
extends "medium"
network {{ allow "{api}" port 443 }}
credential leased {{
    from command "{home}/lease"
    revoke command "{home}/revoke"
    header "Authorization" "Bearer {{}}"
    allow GET "https://{api}/*"
}}
"""
SCRIPTS = {
    "lease": 'echo lease-7 > "$SEALCELL_LEASE_FILE"; echo made-up-secret-0123456789',
    "revoke": 'cat "$SEALCELL_LEASE_FILE" >> "$HOME/revoked"',
}


def crash(installation, script, *options):
    """Kills the supervisor once the script has run."""
    command = ["sh", "-ec", f"{script} >/dev/null; echo ready; read -r never"]
    line = installation.command_line(command, "--task-id", "crashed", *options)
    with subprocess.Popen(line, env=installation.env, **PIPES) as process:
        said = process.stdout.readline()
        process.kill()
        assert said == b"ready\n", process.stderr.read()
    assert len(installation.ledgers()) == 1


def upgrade(installation):
    installation.use(BUILD / "sealcell")
    return installation


def assert_recovered(installation, task, tenant=None):
    """Each resource that the released program recorded was looked for, and is gone."""
    records = {each["state"]: each for each in installation.records_of(task, tenant)}
    assert list(records)[-3:] == ["crashed", "destroying", "destroyed"]
    assert records["crashed"]["recovered"]
    checks = records["destroyed"]["cleanup"]["checks"]
    assert {check["found"] for check in checks} == {"gone"}
    resources = records["preparing"]["resources"]
    made = {each["name"] for each in resources if each.get("kind") not in ("boot", None)}
    assert made and made <= {check["resource"] for check in checks}
    installation.assert_nothing_left()
    assert installation.json("audit", "verify", "--key", "first-key.txt")["verified"]
    return records


@pytest.mark.parametrize("log_version", [1, 2])
@pytest.mark.parametrize("profile", ["low", "medium"])
def test_a_crashed_task_is_recovered_and_frees_its_workspace(released, profile):
    crash(released, "true", "--policy", profile, "--workspace", "lasting")
    today = upgrade(released)
    assert [task["task_id"] for task in today.json("ps")["tasks"]] == ["crashed"]
    today.call("recover")
    assert_recovered(today, "crashed")
    assert today.task("cat count", "--workspace", "lasting")["stdout"] == "x\ny\n"


@pytest.mark.parametrize("profile", ["low", "medium"])
def test_a_copy_of_a_live_tasks_ledger_is_left_alone(released, profile):
    with released.running(["sh", "-c", "echo ready; cat"], "--policy", profile) as task:
        assert task.stdout.readline() == b"ready\n"
        copy = released.home / "copy"
        subprocess.run(["cp", "-a", released.sealcell.state, copy], check=True)
        done = upgrade(released).sealcell("recover", env={"SEALCELL_STATE": str(copy)})
        assert done.returncode == 2 and "is alive" in done.stdout
    assert task.returncode == 0


def test_a_crashed_tasks_lease_is_revoked_and_its_traffic_recorded(released):
    for name, script in SCRIPTS.items():
        (released.home / name).write_text(f"#!/bin/sh\n{script}\n")
        (released.home / name).chmod(0o755)
    policy = released.home / "leasing.policy"
    policy.write_text(LEASING_POLICY.format(api=API, home=released.home))
    crash(released, f"curl -fsS https://{API}/", "--policy", policy)
    assert not (released.home / "revoked").exists()
    today = upgrade(released)
    today.task("true")  # any task recovers first
    assert (today.home / "revoked").read_text() == "lease-7\n"
    traffic = assert_recovered(today, "crashed")["destroying"]["network"]
    assert {entry["name"] for entry in traffic} == {f"{API}:443", f"leased GET {API}:443"}


def kill_with_descendants(pid):
    """Stopped first, so that none of them gets to tidy up after another."""
    family = [pid, *host.descendants(pid)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for each in family:
            with contextlib.suppress(ProcessLookupError):
                os.kill(each, number)


def test_a_killed_services_task_queue_and_spare_are_settled(released):
    def is_busy():
        running = [task["state"] for task in released.json("ps")["tasks"]] == ["running"]
        events = [each.get("event") for each in released.sealcell.records()[already:]]
        taken = "sandbox" in released.records_of("running", TENANT)[0] if running else 0
        return running and events.count("prepared") > taken

    already = len(released.sealcell.records())
    config = ("--config", released.home / "service.json")
    with released.serving(*config) as service, released.client(TOKEN) as client:
        for name in ("running", "queued"):
            client.run("sleep", "600", task_id=name, query="?wait=false")
        host.wait_until(is_busy, "a running task and a spare", PATIENCE)
        kill_with_descendants(service.process.pid)
    host.wait_until(lambda: not host.processes(released.marker), "the service to die", PATIENCE)

    today = upgrade(released)
    with today.serving(*config), today.client(TOKEN) as client:
        assert client.ok("GET", "/v1/tasks/running")["reason"] == "crashed"
        assert client.ok("GET", "/v1/tasks/queued")["state"] == "refused"
    assert_recovered(today, "running", TENANT)
    spares = [each for each in today.sealcell.records() if each.get("type") == "sandbox"]
    assert ("destroyed", "crashed") in [(each["event"], each.get("reason")) for each in spares]
