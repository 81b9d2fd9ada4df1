"""Checkpoints leave the machine through the operator's command."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT
from support.audit_model import Log
from support.host import is_unlocked, wait_until

KEEPER = ROOT / "examples/audit/keep-checkpoint.sh"


def wait_for_shipment(sealcell, vault, checkpoint):
    def is_shipped():
        return checkpoint in kept_in(vault) and no_shipper_holds_a_turn(sealcell)

    wait_until(is_shipped, "the shipment", 20)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def no_shipper_holds_a_turn(sealcell):
    return is_unlocked(sealcell.state / "shipping.lock")


def run_task(sealcell):
    done = sealcell("run", "--json", "--", "true")
    assert done.returncode == 0, (done.stdout, done.stderr)
    return json.loads(done.stdout)["audit"]["checkpoint"], done.stderr


def diagnosis(sealcell):
    mechanisms = json.loads(sealcell("doctor", "--json").stdout)["mechanisms"]
    return next(found for found in mechanisms if found["name"] == "checkpoint shipping")


@pytest.fixture
def vault(sealcell, tmp_path):
    folder = tmp_path / "vault"
    folder.mkdir()
    sealcell.env |= {
        "SEALCELL_ON_CHECKPOINT": f"'{KEEPER}' '{folder}'",
        "SEALCELL_SHIP_INTERVAL": "1",
    }
    return folder


def kept_in(vault):
    return [path.read_text() for path in vault.glob("*.txt")]


def test_shipped_checkpoints_show_a_rollback_and_then_a_fork(sealcell, vault, tmp_path):
    def ship_a_task():
        checkpoint, _ = run_task(sealcell)
        wait_for_shipment(sealcell, vault, checkpoint)

    def damage_found():
        verdicts = [
            json.loads(sealcell("audit", "verify", "--json", "--since", path).stdout)
            for path in vault.iterdir()
        ]
        return [verdict["damage"]["kind"] for verdict in verdicts if verdict["damage"]]

    ship_a_task()
    shutil.copytree(sealcell.state / "audit", tmp_path / "backup")
    ship_a_task()
    assert (len(kept_in(vault)), damage_found()) == (2, [])
    shutil.rmtree(sealcell.state / "audit")
    shutil.copytree(tmp_path / "backup", sealcell.state / "audit")
    assert sealcell("audit", "verify").returncode == 0
    assert damage_found() == ["rollback"]
    ship_a_task()
    assert (len(kept_in(vault)), damage_found()) == (3, ["fork"])


def test_a_burst_is_paced_and_its_last_checkpoint_goes_out(sealcell, vault, tmp_path):
    times = tmp_path / "times"
    sealcell.env["SEALCELL_ON_CHECKPOINT"] += f"; date +%s.%N >>{times}"
    last = [run_task(sealcell)[0] for _ in range(8)][-1]
    wait_for_shipment(sealcell, vault, last)
    moments = [float(line) for line in times.read_text().split()]
    assert len(moments) >= 2
    assert all(later - earlier > 0.95 for earlier, later in zip(moments, moments[1:]))


def test_a_stuck_command_holds_up_no_task_and_has_none_of_its_streams(sealcell, vault, tmp_path):
    gate, started = tmp_path / "gate", tmp_path / "started"
    wait = f"echo noise; echo noise >&2; touch {started}; until [ -e {gate} ]; do sleep 0.05; done"
    sealcell.env["SEALCELL_ON_CHECKPOINT"] = f"{wait}; {sealcell.env['SEALCELL_ON_CHECKPOINT']}"
    done = sealcell("run", "--", "cat", input="typed", timeout=20)
    assert (done.returncode, done.stdout, done.stderr) == (0, "typed", "")
    wait_until(started.exists, "the command to start", 20)
    last, _ = run_task(sealcell)
    assert kept_in(vault) == []
    gate.touch()
    wait_until(lambda: last in kept_in(vault), "the last checkpoint", 20)


@pytest.mark.parametrize("main_process", ["of a container", "under an init", "of a service"])
def test_a_main_process_ships_before_it_exits(sealcell, vault, tmp_path, main_process):
    if os.geteuid() != 0 and main_process != "of a service":
        pytest.skip("only root can make the container")
    container = ["unshare", "--pid", "--fork", "--mount-proc"]
    wrapper = {
        "of a container": container,
        "under an init": [*container, shutil.copy("/bin/sh", tmp_path / "tini"), "-c", '"$@"; :'],
        "of a service": ["sh", "-c", 'SYSTEMD_EXEC_PID=$$ exec "$@"'],
    }[main_process]
    name = [] if wrapper is container else ["sh"]
    sealcell.env["SEALCELL_SHIP_INTERVAL"] = "20"
    for _ in range(2):
        command = [*wrapper, *name, sealcell.program, "run", "--json", "--", "true"]
        result = json.loads(subprocess.check_output(command, env=sealcell.env, timeout=60))
        assert result["audit"]["checkpoint"] in kept_in(vault)


def test_a_failure_shows_at_the_next_run_and_in_doctor_until_one_succeeds(sealcell, vault):
    working = {"SEALCELL_ON_CHECKPOINT": sealcell.env["SEALCELL_ON_CHECKPOINT"]}
    sealcell.env["SEALCELL_ON_CHECKPOINT"] = r"printf 'no route\033[2J\n' >&2; exit 7"
    run_task(sealcell)
    wait_until((sealcell.state / "shipping.json").exists, "the shipment's outcome", 20)
    warning = run_task(sealcell)[1]
    assert "not being shipped" in warning and "status 7: no route\\x1b[2J\n" in warning
    found = diagnosis(sealcell)
    assert found["status"] == "missing" and "no route" in found["detail"]
    wait_until(lambda: no_shipper_holds_a_turn(sealcell), "the shipper to end", 20)
    sealcell.env |= working
    assert sealcell("audit", "ship").returncode == 0
    assert diagnosis(sealcell)["detail"].startswith("12 of 12 records")
    assert len(kept_in(vault)) == 1, "doctor's trial tasks have a log of their own"
    assert run_task(sealcell)[1] == ""


def test_ship_sends_the_newest_checkpoint_each_time_and_is_silent(sealcell, tmp_path):
    log = Log().task("a").install(sealcell.state)
    sealcell.env["SEALCELL_ON_CHECKPOINT"] = f"tee -a {tmp_path}/sent"
    done = sealcell("audit", "ship")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    reply = json.loads(sealcell("audit", "ship", "--json").stdout)
    assert reply == {"checkpoint": log.checkpoint(), "size": 6}
    assert (tmp_path / "sent").read_text() == log.checkpoint() * 2


@pytest.mark.parametrize(
    "ending, status, words",
    [("true", 0, ""), ("exit 3", 1, "status 3"), ("yes", 1, "did not finish within 1 s")],
)
def test_nothing_that_the_command_started_outlives_it(sealcell, tmp_path, ending, status, words):
    Log().task("a").install(sealcell.state)
    sealcell.env["SEALCELL_ON_CHECKPOINT"] = f"sleep 60 & echo $! >{tmp_path}/pid; {ending}"
    done = sealcell("audit", "ship", env={"SEALCELL_SHIP_TIMEOUT": "1"})
    assert done.returncode == status and words in done.stderr and len(done.stderr) < 1000
    wait_until(lambda: has_ended(int((tmp_path / "pid").read_text())), "the child to end", 20)


def test_ending_the_shipper_ends_its_command(sealcell, tmp_path):
    Log().task("a").install(sealcell.state)
    pid = tmp_path / "pid"
    sealcell.env["SEALCELL_ON_CHECKPOINT"] = f"echo $$ >{pid}.new; mv {pid}.new {pid}; sleep 60"
    with subprocess.Popen([sealcell.program, "audit", "ship"], env=sealcell.env) as shipper:
        wait_until(pid.exists, "the command to start", 20)
        os.kill(shipper.pid, signal.SIGTERM)
    assert shipper.returncode == 1 and has_ended(int(pid.read_text()))


@pytest.mark.parametrize(
    "variable, value",
    [
        ("SEALCELL_ON_CHECKPOINT", ""),
        ("SEALCELL_SHIP_INTERVAL", "0"),
        ("SEALCELL_SHIP_INTERVAL", "5s"),
        ("SEALCELL_SHIP_TIMEOUT", "9" * 30),
    ],
)
def test_a_bad_setting_is_named_and_fails_no_task(sealcell, vault, variable, value):
    sealcell.env[variable] = value
    warning = run_task(sealcell)[1]
    assert variable in warning if value else warning == ""
    done = sealcell("audit", "ship")
    assert done.returncode == 2 and variable in done.stderr
    assert not list(sealcell.state.glob("shipping*")) and not kept_in(vault)


def test_the_example_keeps_nothing_but_checkpoints(vault):
    done = subprocess.run([KEEPER, vault], input=b"log\n../../x\n", capture_output=True)
    assert (done.returncode, list(vault.iterdir())) == (1, [])
