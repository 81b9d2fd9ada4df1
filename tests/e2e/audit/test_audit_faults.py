"""The log on a bad disk and under load: whatever goes wrong, it says only what is true."""

import contextlib
import hashlib
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import BUILD, SLOWDOWN
from support import host
from support.bad_disk import PROGRAM, BadDisk, held_log, waiters_for
from support.service_rig import PATIENCE, rig_fixture  # noqa: F401

# It says when it has begun, leaves an artifact, waits for its gate, and says that it is ending.
SCRIPT = (
    'echo >"$0.began"; echo "$0" >kept; until [ -e "$0.gate" ]; do sleep 0.02; done;'
    ' echo >"$0.ended"; exit $1'
)


class Task:
    def __init__(self, machine, name, status):
        self.name, self.status, self.marks = name, status, machine.marks / name
        grant = f'filesystem {{ write "{machine.marks}" }}'
        options = ["--json", "--task-id", name, "--with", grant, "--artifact", "kept"]
        options += ["--output", machine.folder / f"out-{name}"]
        self.process = machine.start("run", *options, "--", "sh", "-c", SCRIPT, self.marks, status)

    def has(self, mark):
        return Path(f"{self.marks}.{mark}").exists()

    def await_beginning(self):
        host.wait_until(lambda: self.has("began"), f"{self.name} to begin", PATIENCE)

    def release(self):
        Path(f"{self.marks}.gate").touch()

    def result(self):
        """None if its supervisor was killed before it said anything."""
        return json.loads(self.process.communicate(timeout=PATIENCE)[0] or "null")

    @property
    def artifact_sha256(self):
        return hashlib.sha256(f"{self.marks}\n".encode()).hexdigest()


class Machine:
    """A state folder on a small file system of its own, whose syncs the test controls."""

    def __init__(self, folder):
        self.folder, self.marks, self.disk = folder, folder / "marks", BadDisk(folder)
        self.marks.mkdir()
        (folder / "state").mkdir()
        self.env = {**os.environ, **self.disk.env, "SEALCELL_STATE": str(folder / "state")}
        mount = 'mount -t tmpfs -o size=32m,mode=700 state "$0" && echo && exec cat'
        line = ["unshare", "--mount", "sh", "-c", mount, folder / "state"]
        self.holder = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.holder.stdout.readline()
        self.state = Path(f"/proc/{self.holder.pid}/root{folder}/state")
        self.started = []
        self("run", "--", "true")

    def start(self, *words):
        line = ["nsenter", "--mount", f"--target={self.holder.pid}", BUILD / PROGRAM, *words]
        process = subprocess.Popen(
            list(map(str, line)), env=self.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )
        self.started.append(process)
        return process

    def __call__(self, *words):
        process = self.start(*words)
        output = process.communicate(timeout=PATIENCE)[0].decode()
        assert process.returncode == 0, output
        return output

    @contextlib.contextmanager
    def full(self):
        filler = self.state / "filler"
        with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        yield
        filler.unlink()

    @contextlib.contextmanager
    def syncs(self, **how):
        self.disk.set(**how)
        yield
        self.disk.set()

    def recovered_records(self):
        self("recover")
        verdict = json.loads(self("audit", "verify", "--json"))
        assert verdict["unfinished"]["count"] == 0
        assert [*self.state.glob("tasks/*"), *self.state.glob("journals/*")] == []
        by_task = {}
        for record in map(json.loads, self("audit", "export").splitlines()):
            by_task.setdefault(record.get("task"), []).append(record)
        return by_task

    def close(self):
        self.disk.set()
        for process in self.started:
            process.kill()
            process.wait()
        (self.state / "filler").unlink(missing_ok=True)
        self.start("recover").communicate()
        self.holder.communicate()


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    yield machine
    machine.close()


def member(records, name):
    return next((record[name] for record in records if name in record), None)


def assert_agree(task, result, records):
    """With what really happened, and with what its caller was told."""
    reason, exit_code = member(records, "reason"), member(records, "exit_code")
    states = [record["state"] for record in records]
    if task.has("began"):
        assert "running" in states and reason != "failed"
    if reason == "exited":
        assert task.has("ended") and exit_code == task.status
    if artifacts := member(records, "artifacts"):
        assert [file["sha256"] for file in artifacts] == [task.artifact_sha256]
    if result is None:
        assert reason in (None, "exited", "crashed", "failed")
    elif not records:
        assert not task.has("began") and result["error"] and not result.get("audit")
    else:
        assert (reason, exit_code) == (result["reason"], result["exit_code"])
        assert member(records, "usage") == result["usage"]
        assert (member(records, "artifacts") or []) == result["artifacts"]
        assert states[-1] == "destroyed"
        if result["audit"]:
            assert result["audit"]["last"] == records[-1]["seq"]
        else:
            assert result["error"]["code"] == "audit_unavailable"


@pytest.mark.only_on("root")
@pytest.mark.parametrize("fault", ["a full disk", "a failing sync"])
def test_recovery_commits_the_end_that_the_log_could_not_take(machine, fault):
    task = Task(machine, "t", 7)
    task.await_beginning()
    with machine.full() if fault == "a full disk" else machine.syncs(fails=True):
        task.release()
        result = task.result()
    assert (task.process.returncode, result["exit_code"], result["audit"]) == (125, 7, None)
    records = machine.recovered_records()["t"]
    assert member(records, "artifacts")
    assert_agree(task, result, records)


@pytest.mark.only_on("root")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_supervisor_that_waits_for_the_log_can_be_ended_and_loses_nothing(machine, number):
    task = Task(machine, "t", 7)
    task.await_beginning()
    with held_log(machine.state):
        task.release()
        host.wait_until(lambda: waiters_for(machine.state / "audit.lock"), "a waiter", PATIENCE)
        task.process.send_signal(number)
        result = task.result()
    assert number == signal.SIGKILL or "interrupted" in result["error"]["message"]
    records = machine.recovered_records()["t"]
    assert member(records, "exit_code") == 7 and member(records, "artifacts")
    assert_agree(task, result, records)


@pytest.mark.only_on("root")
def test_ctrl_c_ends_the_wait_for_a_first_commit_and_nothing_runs(machine):
    with held_log(machine.state):
        task = Task(machine, "t", 0)
        host.wait_until(lambda: waiters_for(machine.state / "audit.lock"), "a waiter", PATIENCE)
        task.process.send_signal(signal.SIGINT)
        result = task.result()
    assert result["reason"] == "cancelled" and not task.has("began")
    assert "never began" in result["error"]["message"]
    assert_agree(task, result, machine.recovered_records().get("t", []))


@pytest.mark.only_on("root")
def test_nothing_runs_and_no_checkpoint_is_shown_before_the_sync(machine):
    machine.disk.stall()
    before = machine.disk.syncs
    task = Task(machine, "t", 0)
    host.wait_until(lambda: machine.disk.syncs == before + 1, "the writer's sync", PATIENCE)
    reader = machine.start("audit", "checkpoint")
    host.wait_until(lambda: machine.disk.syncs == before + 2, "the reader's sync", PATIENCE)
    time.sleep(0.2)
    machine.disk.set(fails=True)
    assert reader.communicate()[0] == b"" and reader.returncode != 0
    result = task.result()
    machine.disk.set()
    assert result["reason"] == "failed" and not task.has("began")
    assert_agree(task, result, machine.recovered_records()["t"])


@pytest.mark.only_on("root")
def test_writers_that_arrive_during_a_sync_share_the_next(machine):
    machine.disk.stall()
    before = machine.disk.syncs
    tasks = [Task(machine, f"t{i}", 0) for i in range(8)]
    host.wait_until(lambda: waiters_for(machine.state / "audit.sync") == 7, "waiters", PATIENCE)
    machine.disk.set()
    for task in tasks:
        task.await_beginning()
    assert machine.disk.syncs - before <= 2


@pytest.mark.slow
@pytest.mark.only_on("root")
def test_a_stuck_sync_is_reported_though_new_writers_keep_arriving(machine):
    machine.disk.stall()
    before = machine.disk.syncs
    Task(machine, "stuck", 0)
    host.wait_until(lambda: machine.disk.syncs == before + 1, "the first sync", PATIENCE)
    waiter = Task(machine, "waiter", 0)
    for number in range(12):
        time.sleep(5)
        if waiter.process.poll() is not None:
            break
        Task(machine, f"later{number}", 0)
    assert waiter.process.poll() == 125
    assert "with no progress" in waiter.result()["error"]["message"]


@pytest.mark.only_on("root")
def test_a_task_is_refused_where_its_end_would_find_no_room(machine):
    with machine.full():
        filler = machine.state / "filler"
        os.truncate(filler, filler.stat().st_size - (48 << 10))  # enough for its ledger
        task = Task(machine, "t", 0)
        error = task.result()["error"]
    assert "reserve room" in error["message"] and "No space" in error["message"]
    assert not task.has("began") and "t" not in machine.recovered_records()


@contextlib.contextmanager
def killing(tasks, chance):
    yield
    for task in tasks:
        time.sleep(chance.random() * 0.02)
        task.process.kill()


@pytest.mark.only_on("root")
@pytest.mark.parametrize("seed", range(3))
def test_records_agree_with_what_happened_under_any_faults(machine, seed):
    chance = random.Random(seed)
    told = {}
    for turn in range(8):
        tasks = [Task(machine, f"t{turn}-{i}", chance.randrange(100)) for i in range(3)]
        faults = [
            machine.full(),
            machine.syncs(delay_ms=chance.randrange(60), fails=chance.random() < 0.6),
            held_log(machine.state),
            killing(tasks, chance),
        ]
        if chance.random() < 0.6:
            for task in tasks:
                task.await_beginning()
        with contextlib.ExitStack() as stack:
            for fault in chance.sample(faults, chance.randint(1, 3)):
                time.sleep(chance.random() * 0.02)
                stack.enter_context(fault)
            for task in tasks:
                task.release()
            time.sleep(chance.random() * 0.15 * SLOWDOWN)
        told |= {task: task.result() for task in tasks}
    records = machine.recovered_records()
    for task, result in told.items():
        assert_agree(task, result, records.get(task.name, []))
    assert any(task.has("ended") for task in told)


def test_the_write_ahead_log_shrinks_after_a_slow_reader(sealcell):
    def run(count):
        for _ in range(count):
            assert sealcell("run", "--", "true", "x" * 100_000).returncode == 0
        return (sealcell.state / "audit/log.db-wal").stat().st_size

    run(3)
    line = [sealcell.program, "audit", "export"]
    with subprocess.Popen(line, env=sealcell.env, stdout=subprocess.PIPE) as reader:
        reader.stdout.read(1)
        assert run(15) > 2 << 20
        reader.kill()
    assert run(2) <= 1 << 20


@pytest.fixture
def served(rig):
    """A cell in a service whose syncs the test controls."""
    rig.disk = BadDisk(rig.box.folder)
    rig.box.env |= rig.disk.env
    rig.sealcell.program = str(BUILD / PROGRAM)
    client = rig.serve_owner("--pool", 0)
    client.ok("POST", "/v1/cells", {"cell_id": "c", "limits": {"cpu_seconds": 1}})
    yield client
    rig.disk.set()


def ends(rig):
    return [(end["reason"], end["exit_code"]) for end in rig.records("exec_end")]


def test_a_cell_keeps_its_limits_while_it_waits_for_the_log(rig, served):
    gate = rig.gates / "spin"
    spin = f"until [ -e {gate} ]; do sleep 0.02; done; timeout 20 sh -c 'while :; do :; done'"
    # Without the last command, sh would execute `timeout` and seem to have been killed.
    served.run_in("c", "sh", "-c", f"({spin}; :) >/dev/null 2>&1 &")
    [worker] = rig.pids("sealcell-worker")
    with held_log(rig.sealcell.state):
        served.send("POST", "/v1/cells/c/exec", {"command": ["true"]})
        lock = rig.sealcell.state / "audit.lock"
        host.wait_until(lambda: waiters_for(lock), "a waiter", PATIENCE)
        gate.touch()
        host.wait_until(lambda: "sh" not in host.descendants(worker).values(), "a kill", PATIENCE)
    served.receive()
    host.wait_until(lambda: "reason" in served.ok("GET", "/v1/cells/c"), "its end", PATIENCE)
    result = served.ok("GET", "/v1/cells/c")
    assert result["reason"] == "cpu_time" and result["usage"]["cpu_time_ms"] < 3000
    assert ends(rig) == [("exited", 0), ("failed", None)]
    assert "never began" in rig.records("exec_end")[1]["message"]


def test_a_command_whose_record_was_not_synced_is_recorded_as_never_begun(rig, served):
    rig.disk.set(fails=True)
    refused = served.ask("POST", "/v1/cells/c/exec", {"command": ["touch", "ran"]})
    rig.disk.set()
    assert refused.refusal == (503, "audit_unavailable")
    assert served.run_in("c", "test", "-e", "ran")["exit_code"] == 1
    served.ok("DELETE", "/v1/cells/c")
    assert ends(rig) == [("failed", None), ("exited", 1)]
    assert [record["exec"] for record in rig.records("exec")] == [0, 1]


def test_an_answer_from_a_cell_is_recorded_though_its_supervisor_is_killed(rig, served):
    served.run_in("c", "true")
    served.send("POST", "/v1/cells/c/exec", {"command": rig.gated("g")["command"]})
    [worker] = rig.pids("sealcell-worker")
    host.wait_until(lambda: "sh" in host.descendants(worker).values(), "the command", PATIENCE)
    with held_log(rig.sealcell.state):
        rig.release("g")
        assert served.receive().json["exit_code"] == 0
        rig.kill([worker])
    host.wait_until(lambda: rig.records("transition", state="destroyed"), "recovery", PATIENCE)
    assert ends(rig) == [("exited", 0)] * 2
