"""An ordinary user gets real cgroup v2 limits, however the program was started."""

import contextlib
import secrets
import subprocess
from pathlib import Path

import guest_tools as guest
import pytest
from guest_tools import CGROUPS, PROGRAM, answer, as_tester, call, in_group, subgroups, task
from support.host import cgroups, read_or_empty, wait_until
from support.workloads import PATIENCE, SPIN, START_20_PROCESSES, USE_128_MIB

pytestmark = pytest.mark.only_on("cgroup-v2")


def user_manager():
    return f"user@{guest.tester_uid()}.service"


def start_user_manager():
    call("loginctl", "enable-linger", "tester", check=True)
    call("systemctl", "start", user_manager(), check=True)


def stop_user_manager():
    call("loginctl", "disable-linger", "tester", check=True)
    call("systemctl", "stop", user_manager(), check=True)


@pytest.fixture(scope="module", autouse=True)
def lingering():
    start_user_manager()
    yield
    stop_user_manager()


@pytest.fixture
def delegated():
    """A tree that is the user's, with the empty groups `shell` and `tasks`."""
    top = CGROUPS / f"delegated-{secrets.token_hex(4)}"
    (CGROUPS / "cgroup.subtree_control").write_text("+cpu +memory +pids")
    top.mkdir()
    (top / "cgroup.subtree_control").write_text("+cpu +memory +pids")
    (top / "shell").mkdir()
    (top / "tasks").mkdir()
    call("chown", "-R", "tester:", top, check=True)
    yield top
    for group in sorted((path for path in top.rglob("*") if path.is_dir()), reverse=True):
        group.rmdir()
    top.rmdir()


@contextlib.contextmanager
def started(words):
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.stdin.close()


@contextlib.contextmanager
def live_task(wrap, *options):
    command = ["sh", "-c", "echo up; exec cat"]
    with started(wrap(PROGRAM, "run", *options, "--", *command)) as process:
        assert process.stdout.readline() == b"up\n"
        yield process


def group_of(process):
    return CGROUPS / Path(f"/proc/{process.pid}/cgroup").read_text().strip().removeprefix("0::/")


def assert_memory_limit_bites(wrap):
    result = answer(wrap(*task(USE_128_MIB, "--memory", "32MiB")), 137)
    assert (result["reason"], result["policy"]["weakened"]) == ("memory", [])
    assert result["usage"]["peak_memory_bytes"] <= 33 << 20


def scopes():
    return [Path(path) for path in cgroups({"sealcell_"})]


@pytest.mark.parametrize("session", [guest.over_ssh, guest.through_su, as_tester])
def test_the_memory_limit_bites_from_each_kind_of_session(session):
    assert_memory_limit_bites(session)
    wait_until(lambda: not scopes(), "the scope to go")


def test_the_pids_limit_bites_from_an_ssh_login():
    result = answer(guest.over_ssh(*task(START_20_PROCESSES, "--pids", "6")), 2)
    assert (result["stdout"].count("started"), result["policy"]["weakened"]) == (5, [])


def test_the_cpu_limits_bite_from_an_ssh_login():
    result = answer(guest.over_ssh(*task(SPIN, "--cpus", "0.2", "--cpu", "500ms")), 124)
    assert (result["reason"], result["policy"]["weakened"]) == ("cpu_time", [])
    assert result["usage"]["cpu_time_ms"] < 0.35 * result["usage"]["wall_time_ms"]


def test_doctor_finds_every_controller_from_an_ssh_login():
    report = answer(guest.over_ssh(PROGRAM, "doctor", "--json"), 0)
    for name in ("memory", "pids", "cpu", "cpu time"):
        assert guest.diagnosis(report, f"cgroup {name}")["detail"].startswith("v2")
    assert [trial["status"] for trial in report["profiles"][:3]] == ["weakened", "works", "works"]
    wait_until(lambda: not scopes(), "the scope to go")


def test_limits_bite_from_a_group_that_holds_other_processes():
    neighbour = f'sleep {PATIENCE} >/dev/null 2>&1 & "$@"; status=$?; kill $!; exit $status'
    scope = ["systemd-run", "--user", "--scope", "--quiet", "-pDelegate=yes"]
    assert_memory_limit_bites(
        lambda *words: guest.over_ssh(*scope, "sh", "-c", neighbour, "sh", *words)
    )


def test_the_callers_own_limits_carry_over_to_the_scope(delegated):
    limits = {
        "memory.max": f"{400 << 20}\n",
        "memory.high": f"{300 << 20}\n",
        "memory.swap.max": f"{100 << 20}\n",
        "pids.max": "77\n",
        "cpu.max": "90000 100000\n",
    }
    for name, value in limits.items():
        (delegated / name).write_text(value)
    call("chown", "-R", "root:", delegated, check=True)
    with live_task(lambda *words: in_group(delegated / "shell", as_tester(*words))) as process:
        scope = group_of(process).parent
        assert scope in scopes()
        assert {name: (scope / name).read_text() for name in limits} == limits


def with_parent(delegated, parent):
    setting = f"SEALCELL_CGROUP_PARENT={parent}"
    return lambda *words: in_group(delegated / "shell", as_tester("env", setting, *words))


@pytest.mark.parametrize("prefix", ["", CGROUPS])
def test_a_named_parent_holds_the_tasks_group(delegated, prefix):
    wrap = with_parent(delegated, f"{prefix}/{delegated.name}/tasks")
    with live_task(wrap, "--memory", "32MiB") as process:
        (name,) = subgroups(delegated / "tasks")
        assert (delegated / "tasks" / name / "memory.max").read_text() == f"{32 << 20}\n"
        assert group_of(process) == delegated / "shell"
    assert subgroups(delegated / "tasks") == []


@pytest.mark.parametrize("parent", ["/{}/absent", "/{}/shell", "{}", "/{}/../..", "/system.slice"])
def test_a_bad_parent_is_refused_even_where_weaker_limits_are_accepted(delegated, parent):
    wrap = with_parent(delegated, parent.format(delegated.name))
    error = answer(wrap(*task(["true"], "--with", "accept weaker limits")), 125)["error"]
    assert error["code"] == "backend_unavailable"
    assert "name a cgroup that you can write" in error["message"]


def test_a_parent_out_of_reach_of_the_callers_group_is_refused_by_name(delegated):
    setting = f"SEALCELL_CGROUP_PARENT=/{delegated.name}/tasks"
    error = answer(as_tester("env", setting, *task(["true"])), 125)["error"]
    remedy = guest.diagnosis(
        answer(as_tester("env", setting, PROGRAM, "doctor", "--json"), 1), "cgroups"
    )["remedy"]
    assert "inside the tree that is delegated" in remedy and remedy in error["message"]


def assert_as_new(group):
    assert (subgroups(group), (group / "cgroup.subtree_control").read_text().strip()) == ([], "")


def test_a_sole_process_leaves_its_group_as_it_found_it(delegated):
    group = delegated / "shell"
    assert_memory_limit_bites(lambda *words: in_group(group, as_tester(*words)))
    assert_as_new(group)
    report = answer(in_group(group, as_tester(PROGRAM, "doctor", "--json")), 0)
    assert guest.diagnosis(report, "cgroup memory")["detail"] == f"v2, under {group}"
    assert_as_new(group)


def test_recover_restores_the_group_of_a_sole_process_that_was_killed(delegated):
    group = delegated / "shell"
    with live_task(lambda *words: in_group(group, as_tester(*words))) as process:
        assert group_of(process).parent == group
        process.kill()
    wait_until(lambda: "populated 0" in read_or_empty(group / "cgroup.events"), "the task to die")
    assert subgroups(group) != []
    call(*as_tester(PROGRAM, "recover"), check=True)
    assert_as_new(group)


def test_a_killed_supervisor_in_a_scope_leaves_nothing_after_recover():
    with live_task(as_tester) as process:
        process.kill()
    wait_until(lambda: not scopes(), "the scope to go")
    call(*as_tester(PROGRAM, "recover"), check=True)
    assert list(Path("/home/tester/.local/state/sealcell/tasks").iterdir()) == []


def test_a_controller_that_is_not_delegated_gives_the_remedy():
    override = Path("/run/systemd/system/user@.service.d/controllers.conf")
    override.parent.mkdir(exist_ok=True)

    def delegate(controllers):
        override.write_text(f"[Service]\nDelegate=\nDelegate={controllers}\n")
        call("systemctl", "daemon-reload", check=True)
        call("systemctl", "restart", user_manager(), check=True)

    limited = as_tester(*task(["true"], "--cpus", "0.5"))
    try:
        delegate("memory pids")
        error = answer(limited, 125)["error"]
        report = answer(as_tester(PROGRAM, "doctor", "--json"), 0)
    finally:
        delegate("cpu memory pids")
    remedy = guest.diagnosis(report, "cgroup cpu")["remedy"]
    assert "Delegate=cpu memory pids" in remedy and remedy in error["message"]
    assert answer(limited, 0)["policy"]["weakened"] == []


def test_with_no_user_manager_the_remedy_is_to_linger():
    stop_user_manager()
    try:
        error = answer(as_tester(*task(["true"])), 125)["error"]
        report = answer(as_tester(PROGRAM, "doctor", "--json"), 1)
    finally:
        start_user_manager()
    remedy = guest.diagnosis(report, "cgroup memory")["remedy"]
    assert f"loginctl enable-linger {guest.tester_uid()}" in remedy
    assert error["code"] == "cannot_enforce" and remedy in error["message"]
    assert answer(as_tester(*task(["true"])), 0)["policy"]["weakened"] == []
