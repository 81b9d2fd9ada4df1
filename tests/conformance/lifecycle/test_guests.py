"""What only a backend with a kernel of its own can get wrong. Each case looks at the host."""

import json
import os
import signal
import subprocess

import pytest
from support import host
from support.backends import on_guests
from support.box import PIPES, next_answer
from support.pace import slowdown

pytestmark = on_guests


class Guest:
    """A running task, and what the host had of it while it ran."""

    def __init__(self, box):
        line = box.command_line(["sh", "-c", "echo 1; sleep 300"], "--task-id", "one")
        self.box = box
        self.supervisor = subprocess.Popen(line, env=box.env, bufsize=0, **PIPES)
        next_answer(self.supervisor)
        self.processes = host.descendants(self.supervisor.pid)
        self.sockets = set().union(*map(host.sockets_of, self.processes))

    def pid_of(self, name):
        return min(pid for pid, found in self.processes.items() if found == name)

    def survivors(self):
        return [pid for pid, name in self.processes.items() if host.living_name(pid) == name]

    def assert_gone(self):
        assert self.sockets and self.survivors() == []
        assert self.sockets & set().union(*map(host.sockets_of, host.pids())) == set()
        self.box.assert_nothing_left()
        states = [record["state"] for record in self.box.sealcell.records()]
        assert states[2:] == ["running", "crashed", "destroying", "destroyed"]
        assert self.box.sealcell("audit", "verify").returncode == 0


@pytest.fixture
def guest(box):
    guest = Guest(box)
    with guest.supervisor:
        yield guest
        guest.supervisor.terminate()


@pytest.mark.parametrize("part", ["monitor", "relay"])
def test_killing_a_part_crashes_the_task_and_leaves_nothing(box, guest, part):
    name = box.backend.monitor if part == "monitor" else "sealcell-relay"
    os.kill(guest.pid_of(name), signal.SIGKILL)
    assert guest.supervisor.wait(timeout=30 * slowdown()) == 125
    assert part.encode() in guest.supervisor.stderr.read()
    guest.assert_gone()


@pytest.mark.parametrize("source", ["file", "pipe"])
@pytest.mark.parametrize("lines_read", [0, 1])
def test_a_lost_guest_leaves_the_input_that_its_task_did_not_read(box, source, lines_read):
    lines = [b"one\n", b"two\n"]
    if source == "file":
        (box.home / "in").write_bytes(b"".join(lines))
        reader = os.open(box.home / "in", os.O_RDONLY)
    else:
        reader, writer = os.pipe()
        os.write(writer, b"".join(lines))
        os.close(writer)
    line = box.command_line(["sh", "-c", "read a; " * lines_read + "sleep 0.5; echo 1; sleep 300"])
    with open(reader, "rb") as stdin:
        with subprocess.Popen(line, env=box.env, **{**PIPES, "stdin": stdin}) as supervisor:
            next_answer(supervisor)
            os.kill(box.pid_of("sleep"), signal.SIGKILL)
            assert supervisor.wait(timeout=30 * slowdown()) == 125
        assert stdin.readlines() == lines[lines_read:]


def test_a_guest_that_dies_with_output_for_a_stalled_reader_says_so(box):
    with box.running(["sh", "-c", "yes & sleep 1; echo 1 >&2; wait"]) as supervisor:
        supervisor.stderr.readline()
        os.kill(box.pid_of("yes"), signal.SIGKILL)
        host.wait_until(lambda: not box.ledgers(), "the teardown")
    assert b"may be missing" in supervisor.errors
    assert any(record.get("output_incomplete") for record in box.sealcell.records())


def test_a_guest_dies_with_its_supervisor(box, guest):
    assert len(guest.survivors()) >= 3
    guest.supervisor.kill()
    host.wait_until(lambda: not guest.survivors(), "the guest to die")
    assert box.sealcell("recover").stdout == "one: destroyed\n"
    guest.assert_gone()


def test_a_guest_that_is_stuck_is_cancelled_all_the_same(box, guest):
    for pid, name in guest.processes.items():
        if name != "sealcell-init":
            os.kill(pid, signal.SIGSTOP)
    assert box.sealcell("cancel", "one").returncode == 0
    guest.supervisor.wait(timeout=30 * slowdown())
    assert guest.survivors() == []
    box.assert_nothing_left()


def test_the_monitor_is_confined_and_the_tasks_processes_are_not_the_hosts(box, guest):
    monitor = guest.pid_of(box.backend.monitor)
    assert "sleep" not in guest.processes.values()
    assert host.status(monitor, "Uid") != "0"
    assert (host.status(monitor, "Seccomp"), host.status(monitor, "NoNewPrivs")) == ("2", "1")
    assert any(name in host.read_or_empty(f"/proc/{monitor}/cgroup") for name in box.sandbox_ids())


def test_the_result_and_the_log_say_what_ran_the_guest(box):
    facts = box.result(["true"])["guest"]
    assert facts and json.dumps(facts) in json.dumps(box.sealcell.records())
