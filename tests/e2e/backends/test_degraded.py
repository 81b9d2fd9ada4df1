"""With no cgroup, each limit is refused, or is accepted, on record, and still bites."""

import os
import re
from pathlib import Path

import pytest
from support.box import short_wall
from support.host import wait_until
from support.staging import (
    ACCEPT_LIMITS,
    NO_SYS_ADMIN,
    READ_ONLY_CGROUPS,
    Caller,
    in_private_mounts,
)
from support.workloads import PATIENCE, SPIN, START_20_PROCESSES, USE_128_MIB

pytestmark = pytest.mark.only_on("root")


class Host:
    """One kind of caller and one backend, where no cgroup can be made."""

    def __init__(self, caller, kind, profile):
        self.caller = caller
        self.options = ("--policy", profile)
        self.stage = READ_ONLY_CGROUPS + (NO_SYS_ADMIN if kind == "contained-root" else [])
        self.has_mounts = profile == "medium" or kind == "root"
        self.shares_uid = profile == "low" and kind == "user"

    def run_weakened(self, command, name, value, status):
        """Also checks the refusal, and that the result and the log name the rule."""
        options, rule = (*self.options, f"--{name}", value), f"{name} {value}"
        error = self.caller.refusal(*options, stage=self.stage)
        (refused,) = [entry for entry in error["diagnostics"] if f"'{rule}'" in entry["message"]]
        assert error["code"] == "cannot_enforce" and "accept weaker limits" in refused["help"]

        result = self.caller.run(command, *options, *ACCEPT_LIMITS, status=status, stage=self.stage)
        weakened = result["policy"]["weakened"]
        assert rule in [gap["rule"] for gap in weakened]
        (created,) = [entry for entry in self.caller.records() if entry.get("state") == "created"]
        assert (created["policy"]["weakened"], result["state"]) == (weakened, "destroyed")
        return result


@pytest.fixture(params=["low", "medium"])
def profile(request):
    return request.param


@pytest.fixture(params=["root", "contained-root", "user"])
def host(request, profile):
    with Caller(is_root=request.param != "user") as caller:
        yield Host(caller, request.param, profile)


def test_sampled_memory_ends_the_task(host):
    assert host.run_weakened(USE_128_MIB, "memory", "32MiB", 137)["reason"] == "memory"


def test_processes_are_capped_or_counted(host):
    result = host.run_weakened(START_20_PROCESSES, "pids", "6", 137 if host.shares_uid else 2)
    if host.shares_uid:
        assert "pids" in result["hint"]
    else:
        assert result["stdout"].count("started") == 5


def test_sampled_cpu_time_ends_the_task(host):
    assert host.run_weakened(SPIN, "cpu", "200ms", 124)["reason"] == "cpu_time"


def test_cpu_time_counts_children_that_have_ended(host):
    brief = "i=0; while [ $i -lt 3000 ]; do i=$((i + 1)); done"
    command = ["timeout", str(PATIENCE), "sh", "-c", f"while :; do ({brief}); done"]
    assert host.run_weakened(command, "cpu", "200ms", 124)["reason"] == "cpu_time"


@pytest.mark.may_skip("guest")
def test_a_cpu_share_becomes_whole_cpus(host):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("with one CPU there is none to take away")
    assert host.run_weakened(["nproc"], "cpus", "0.5", 0)["stdout"] == "1\n"


FILLERS = {
    "disk": ("1MiB", 'for i in 1 2 3 4; do head -c 500K /dev/zero >"$TMPDIR/$i" || exit 9; done'),
    "files": ("20", "touch $(seq 40) || exit 9"),
}


@pytest.mark.parametrize("name", FILLERS)
def test_disk_limits_are_sampled_only_without_mounts(host, name):
    value, script = FILLERS[name]
    command = ["sh", "-c", f"{script}; sleep {PATIENCE}"]
    if host.has_mounts:
        options = (*host.options, f"--{name}", value, *ACCEPT_LIMITS)
        result = host.caller.run(command, *options, status=9, stage=host.stage)
        assert f"{name} {value}" not in [gap["rule"] for gap in result["policy"]["weakened"]]
    else:
        assert name in host.run_weakened(command, name, value, 137)["hint"]


def test_hard_links_take_no_room_on_the_disk(host):
    script = "head -c 500K /dev/zero >a; for i in 1 2 3 4; do ln a $i; done; sleep 0.5"
    options = (*host.options, "--disk", "1MiB", *ACCEPT_LIMITS)
    result = host.caller.run(["sh", "-ec", script], *options, stage=host.stage)
    assert result["usage"]["disk_bytes"] < 2**20


DETACH = f"(setsid sleep {PATIENCE} >/dev/null 2>&1 &); touch file; echo up"


def test_a_detached_process_ends_with_the_command(host):
    options = (*host.options, *ACCEPT_LIMITS)
    assert host.caller.run(["sh", "-c", DETACH], *options, stage=host.stage)["state"] == "destroyed"


def test_nothing_outlives_a_killed_supervisor(host):
    caller, command = host.caller, ["sh", "-c", f"{DETACH}; sleep {PATIENCE}"]
    with caller.running(command, *host.options, *ACCEPT_LIMITS, stage=host.stage) as supervisor:
        assert supervisor.stdout.readline() == b"up\n"
        wait_until(lambda: list(caller.processes().values()).count("sleep") == 2, "both sleeps")
    wait_until(lambda: not caller.processes(), "the task to die", seconds=5)
    assert caller.call("recover", stage=host.stage).returncode == 0
    caller.assert_nothing_left()
    assert [entry["state"] for entry in caller.records()[-3:]] == [
        *("crashed", "destroying", "destroyed")
    ]


HIDDEN_PROCESSES = READ_ONLY_CGROUPS + in_private_mounts("mount -t proc -o hidepid=2 proc /proc")


def test_memory_is_sampled_where_init_is_hidden(profile):
    with Caller(is_root=False) as user:
        options = ("--policy", profile, "--memory", "32MiB", *ACCEPT_LIMITS)
        result = user.run(USE_128_MIB, *options, status=137, stage=HIDDEN_PROCESSES)
        assert result["reason"] == "memory"


def test_a_task_gets_its_grace_period_where_init_is_hidden(profile):
    with Caller(is_root=False) as user:
        command = ["sh", "-c", f'trap "echo saved; exit" TERM; sleep {PATIENCE} & wait']
        options = ("--policy", profile, *short_wall(), *ACCEPT_LIMITS)
        result = user.run(command, *options, status=124, stage=HIDDEN_PROCESSES)
        assert result["stdout"] == "saved\n"


@pytest.mark.parametrize("has_passed_on", [False, True])
def test_recovery_leaves_the_shared_memory_of_a_uids_next_holder(has_passed_on):
    with Caller(is_root=True) as root:
        command = ["sh", "-c", f"echo up; sleep {PATIENCE}"]
        with root.running(command, "--policy", "low", stage=NO_SYS_ADMIN) as supervisor:
            assert supervisor.stdout.readline() == b"up\n"
        wait_until(lambda: not root.processes(), "the task to die")
        (ledger,) = (root.state / "tasks").iterdir()
        uid = int(re.findall(r'/uid-(\d+)"', ledger.read_text())[-1])
        reservation, left = Path(f"/run/sealcell/uid-{uid}"), Path(f"/dev/shm/{root.marker}")
        try:
            left.touch()
            os.chown(left, uid, uid)
            if has_passed_on:
                reservation.unlink()
                reservation.symlink_to(root.marker)
            assert root.call("recover").returncode == 0
            assert left.exists() == has_passed_on
        finally:
            left.unlink(missing_ok=True)
            if has_passed_on:
                reservation.unlink()
