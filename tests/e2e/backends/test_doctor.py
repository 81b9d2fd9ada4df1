"""Each way that a host falls short is staged; `run` and `doctor` must give the same remedy."""

import os
import pty
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT
from support import staging
from support.box import finish
from support.host import entries, wait_until
from support.staging import ACCEPT_LIMITS, Caller, filtered, in_private_mounts, in_user_namespace

pytestmark = pytest.mark.only_on("root")


@pytest.fixture
def root():
    with Caller(is_root=True) as caller:
        yield caller


@pytest.fixture
def user():
    with Caller(is_root=False) as caller:
        yield caller


def shared_remedy(caller, mechanism, *options, **stages):
    error = caller.refusal(*options, **stages)
    report = caller.doctor(1, **stages)
    remedy = report[mechanism]["remedy"]
    assert report[mechanism]["status"] == "missing"
    assert report["medium on namespace"]["status"] == "refused"
    assert remedy in error["message"]
    assert remedy in report["medium on namespace"]["error"]["message"]
    assert f"fix: {remedy}\n" in caller.call("doctor", **stages).stdout
    return remedy


@pytest.mark.gvisor
def test_a_full_host_is_ready_and_no_state_folder_is_made(root):
    report = root.doctor(0)
    assert {name: entry["status"] for name, entry in report.items() if "profile" in entry} == {
        "low on process": "works",
        "low on namespace": "works",
        "medium on namespace": "works",
        "high on gvisor": "works",
        "critical on microvm": "unavailable",
    }
    assert [name for name, entry in report.items() if entry["status"] == "missing"] == []
    assert not root.state.exists()


def test_the_log_is_untouched(root):
    root.run(["true"])
    before = root.records()
    assert "a log and its key" in root.doctor(0)["state folder"]["detail"]
    assert root.records() == before


def test_a_key_that_others_can_read_gives_the_remedy(root):
    root.run(["true"])
    key = root.state / "audit" / "signing.key"
    key.chmod(0o644)
    remedy = root.doctor(1)["state folder"]["remedy"]
    assert "mode 600" in remedy and remedy in root.refusal()["message"]
    key.chmod(0o600)
    root.doctor(0)


def test_a_state_folder_that_cannot_be_made_gives_the_remedy(user):
    user.env["SEALCELL_STATE"] = "/usr/absent/state"
    assert "SEALCELL_STATE" in user.doctor(1)["state folder"]["remedy"]


def test_without_a_temporary_folder_doctor_cannot_tell(root):
    root.env["TMPDIR"] = str(root.folder / "absent")
    assert "TMPDIR" in root.answer("doctor", "--json", status=2)["error"]["message"]


def test_an_interrupted_doctor_leaves_nothing(root):
    def interrupt():
        line = root.line(["doctor"])
        with subprocess.Popen(line, env=root.env, stdout=subprocess.PIPE) as doctor:
            while not entries(root.tmp) and doctor.poll() is None:
                continue
            doctor.terminate()
            doctor.communicate()
        root.assert_nothing_left()
        return doctor.returncode == -signal.SIGTERM

    wait_until(interrupt, "the signal to arrive in time")


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_colour_is_only_for_a_terminal(root, no_colour):
    ours, theirs = pty.openpty()
    env = {**root.env, "NO_COLOR": no_colour}
    subprocess.run(root.line(["doctor"]), env=env, stdout=theirs, check=True)
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert (b"\033[" in shown) == (not no_colour)
    assert "\033" not in root.call("doctor").stdout


@pytest.mark.parametrize("kind", ["user", "net"])
def test_namespaces_that_are_off_work_after_the_remedy(user, kind):
    # Each user namespace has a copy of this setting.
    turn_off = f"echo 0 >/proc/sys/user/max_{kind}_namespaces"
    off = in_user_namespace(turn_off)
    remedy = shared_remedy(user, "user namespaces", *ACCEPT_LIMITS, as_caller=off)
    command = remedy.partition("sudo ")[2]
    assert command == f"sysctl -w user.max_{kind}_namespaces=15000"
    user.run(["true"], *ACCEPT_LIMITS, as_caller=in_user_namespace(f"{turn_off}; {command} >&2"))


FIRST_DENIALS = {
    "uid-map": f"openat,2,{os.O_WRONLY | os.O_CREAT},{os.O_WRONLY}=EACCES",
    "capability": "sethostname=EPERM",
    "mount": "fsopen=EPERM",
}


def simulated_apparmor(first_denial="capability", profile=None):
    """A stand-in for Ubuntu's sysctl, and a filter that denies what its profile would."""
    script = """
        id=$(cat /proc/sys/kernel/random/boot_id)
        mount -t tmpfs none /proc/sys/kernel
        mkdir /proc/sys/kernel/random
        echo "$id" >/proc/sys/kernel/random/boot_id
        echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
    """
    if profile:
        script += f"mount -t overlay -o ro,lowerdir={profile}:/etc none /etc"
    return in_private_mounts(script) + filtered("mount=EACCES", FIRST_DENIALS[first_denial])


@pytest.mark.parametrize("first_denial", FIRST_DENIALS)
def test_simulated_apparmor_gives_a_profile_for_this_very_program(user, first_denial):
    stage = simulated_apparmor(first_denial)
    remedy = shared_remedy(user, "user namespaces", *ACCEPT_LIMITS, stage=stage)
    assert shlex.split(remedy.partition(": ")[2]) == [
        "echo",
        f'abi <abi/4.0>, profile sealcell-local "{user.program}" flags=(unconfined) {{ userns, }}',
        *"| sudo tee /etc/apparmor.d/sealcell-local | sudo apparmor_parser -r".split(),
    ]


def test_simulated_apparmor_gives_the_shipped_profile_where_that_names_the_program(user):
    profile = user.folder / "etc" / "apparmor.d" / "sealcell"
    profile.parent.mkdir(parents=True)
    profile.write_text(f'profile sealcell "{user.program}" flags=(unconfined) {{ userns, }}')
    stage = simulated_apparmor(profile=user.folder / "etc")
    remedy = shared_remedy(user, "user namespaces", *ACCEPT_LIMITS, stage=stage)
    assert remedy.endswith(": sudo apparmor_parser -r /etc/apparmor.d/sealcell")


def test_simulated_apparmor_keeps_an_odd_path_out_of_the_command(user):
    user.program = str(Path(user.program).rename(user.folder / "it's *"))
    remedy = shared_remedy(user, "user namespaces", *ACCEPT_LIMITS, stage=simulated_apparmor())
    assert "install sealcell" in remedy and "it's" not in remedy


def test_a_masked_proc_gives_the_remedy_and_leaves_the_process_backend(user):
    remedy = shared_remedy(user, "mounts", *ACCEPT_LIMITS, stage=staging.MASKED_PROC)
    assert "systempaths=unconfined" in remedy
    user.run(["true"], "--policy", "low", *ACCEPT_LIMITS, stage=staging.MASKED_PROC)
    user.run(["true"], *ACCEPT_LIMITS)


def test_a_containers_seccomp_profile_is_not_blamed_on_its_hosts_apparmor(user):
    stage = simulated_apparmor() + staging.CONTAINER_SECCOMP
    remedy = shared_remedy(user, "user namespaces", *ACCEPT_LIMITS, stage=stage)
    assert remedy.endswith("--security-opt seccomp=unconfined")


def test_a_default_container_is_led_from_one_remedy_to_the_next(root):
    remedy = shared_remedy(root, "user namespaces", *ACCEPT_LIMITS, stage=staging.CONTAINER)
    assert "seccomp=unconfined" in remedy
    low = root.doctor(1, stage=staging.CONTAINER)["low on process"]
    assert low["works_with"] == ["accept weaker limits"]
    assert "private /dev/shm" in [gap["rule"] for gap in low["weakened"]]

    stage = staging.READ_ONLY_CGROUPS + staging.MASKED_PROC + staging.NO_SYS_ADMIN
    assert "systempaths" in shared_remedy(root, "mounts", *ACCEPT_LIMITS, stage=stage)
    stage = staging.READ_ONLY_CGROUPS + staging.NO_SYS_ADMIN
    assert "SEALCELL_CGROUP_PARENT" in shared_remedy(root, "cgroup memory", stage=stage)
    assert root.doctor(0, stage=staging.NO_SYS_ADMIN)["idmapped mounts"]["status"] == "limited"


def test_no_delegation_gives_the_remedy_and_what_accepting_costs(user):
    stage = staging.READ_ONLY_CGROUPS
    assert "SEALCELL_CGROUP_PARENT" in shared_remedy(user, "cgroup memory", stage=stage)
    trial = user.doctor(1, stage=stage)["medium on namespace"]
    assert trial["works_with"] == ["accept weaker limits"]
    result = user.run(["true"], *ACCEPT_LIMITS, stage=stage)
    assert result["policy"]["weakened"] == trial["weakened"] != []


def test_a_bad_cgroup_parent_gives_the_remedy(root):
    root.env["SEALCELL_CGROUP_PARENT"] = f"/absent-{root.marker}"
    assert "name a cgroup" in shared_remedy(root, "cgroups", *ACCEPT_LIMITS)


@pytest.mark.parametrize("answer", ["ENOSYS", "EOPNOTSUPP", "EPERM"])
def test_no_landlock_gives_the_remedy_and_only_mounts_can_stand_in(root, answer):
    stage = filtered(f"landlock_create_ruleset={answer}")
    remedy = shared_remedy(root, "Landlock", stage=stage)
    assert "lsm=" in remedy and remedy in root.refusal("--policy", "low", stage=stage)["message"]
    trial = root.doctor(1, stage=stage)["medium on namespace"]
    assert trial["works_with"] == ["accept weaker isolation"]
    result = root.run(["cat", root.program], "--with", *trial["works_with"], status=1, stage=stage)
    assert [gap["rule"] for gap in result["policy"]["weakened"]] == ["filesystem"]


def test_no_seccomp_gives_the_remedy(root):
    assert "CONFIG_SECCOMP" in shared_remedy(root, "seccomp", stage=filtered("seccomp=ENOSYS"))


def test_without_a_listener_syscalls_are_denied_but_not_counted(root):
    stage = filtered("acct=notify")
    assert root.doctor(0, stage=stage)["seccomp"]["status"] == "limited"
    result = root.run(["unshare", "--user", "true"], status=1, stage=stage)
    assert result["denials"] == result["denials_observed"] == []
    assert root.refusal("--trace", stage=stage)["code"] == "unsupported"
    assert root.run(["unshare", "--user", "true"], status=1)["denials"] != []


def test_hiding_clone3_costs_nothing(root):
    report = root.doctor(0, stage=filtered("clone3=ENOSYS"))
    assert report["low on process"]["status"] == report["medium on namespace"]["status"] == "works"


def demo(caller, stage):
    for name in ("scripts", "examples"):
        shutil.copytree(ROOT / name, caller.folder / name)
    line = [*stage, *caller.become, caller.folder / "scripts" / "demo.sh", caller.program]
    done = finish(line, caller.env, cwd=caller.folder)
    caller.assert_nothing_left()
    return done


def test_the_demo_accepts_nothing_on_a_full_host(root):
    done = demo(root, [])
    assert (done.returncode, "accept" in done.stdout) == (0, False), done.stderr


def test_without_cgroups_the_demo_says_so_and_goes_on(user):
    done = demo(user, staging.READ_ONLY_CGROUPS)
    assert done.returncode == 0, done.stderr
    assert "$ sealcell run --with 'accept weaker limits' -- cat" in done.stdout
    assert "No cgroup" in done.stdout and "SEALCELL_CGROUP_PARENT" in done.stdout


def test_in_a_default_container_the_demo_says_so_and_uses_the_process_backend(root):
    done = demo(root, staging.CONTAINER)
    assert done.returncode == 0, done.stderr
    assert "--with 'isolation process'" in done.stdout and "seccomp=unconfined" in done.stdout


def test_where_nothing_can_run_the_demo_shows_the_remedies(root):
    done = demo(root, staging.CONTAINER + filtered("landlock_create_ruleset=ENOSYS"))
    assert (done.returncode, "fix: boot Linux" in done.stdout) == (1, True)
