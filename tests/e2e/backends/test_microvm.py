"""What only the microvm backend has: its guest, its snapshots, and the ways that they can fail."""

import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import BUILD, SLOWDOWN, Sealcell
from support import archives, staging

pytestmark = [pytest.mark.microvm, pytest.mark.only_on("native", "root")]

QEMU = "/usr/bin/qemu-system-x86_64"
MICROVM = ("--backend", "microvm", "--with", "accept emulation", "--memory", "200MiB")


class Machines(Sealcell):
    """Has a cache of its own, which borrows the guest that `make test-guest` built."""

    def __init__(self, folder):
        super().__init__(folder / "state")
        shown = self("guest", "show", "--json")
        assert shown.returncode == 0, shown.stdout
        self.guest = json.loads(shown.stdout)
        self.cache = folder / "cache"
        (self.cache / "guest-1").mkdir(parents=True)
        for shelf in ("guests", "answers"):
            borrowed = Path(self.guest["folder"]).parent.with_name(shelf)
            borrowed.mkdir(exist_ok=True)
            (self.cache / "guest-1" / shelf).symlink_to(borrowed)
        self.env["SEALCELL_CACHE"] = str(self.cache)

    def shell(self, script, *options, **settings):
        done = self("run", *MICROVM, *options, "--", "sh", "-c", script, timeout=180, **settings)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def failure(self, *options, **settings):
        done = self("run", "--json", *MICROVM, *options, "--", "true", timeout=180, **settings)
        assert done.returncode == 125, done.stdout
        return json.loads(done.stdout)["error"]

    def templates(self):
        return sorted(self.cache.glob("guest-1/templates/*"))

    def monitor_jobs(self):
        return list(self.cache.glob("guest-1/errands/*"))

    def assert_failed_and_torn_down(self):
        records = self.records()
        states = [r["state"] for r in records if r.get("task") == records[-1]["task"]]
        assert states[-3:] == ["failed", "destroying", "destroyed"]
        assert {r["backend"] for r in records if "backend" in r} == {"microvm"}
        assert self.monitor_jobs() == []

    def own_answers(self):
        (self.cache / "guest-1" / "answers").unlink()

    def stand_in(self, script):
        """A QEMU that first runs `script`, unless it is asked for its version."""
        self.own_answers()
        program = self.cache.with_name("qemu")
        program.write_text(f'#!/bin/sh\n[ $# = 1 ] || {{ {script}; }}\nexec {QEMU} "$@"\n')
        program.chmod(0o755)
        self.env["SEALCELL_QEMU"] = str(program)
        return program


@pytest.fixture
def fresh(tmp_path):
    machines = Machines(tmp_path)
    yield machines
    shutil.rmtree(machines.cache)


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    machines = Machines(tmp_path_factory.mktemp("warm"))
    with ThreadPoolExecutor() as pool:
        machines.first_outputs = list(pool.map(machines.shell, ["echo a", "echo b", "echo c"]))
    yield machines
    shutil.rmtree(machines.cache)


@pytest.fixture
def copied(warm, fresh):
    """Starts with a template of its own, without waiting for a boot."""
    shelf = "guest-1/templates"
    subprocess.run(["cp", "-a", warm.cache / shelf, fresh.cache / shelf], check=True)
    return fresh


def descendants(pid):
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        yield int(child)
        yield from descendants(child)


@pytest.fixture
def running(warm):
    """A task that waits for its input, and its QEMU's folder in /proc."""
    command = [warm.program, "run", *MICROVM, "--", "sh", "-c", "echo up; cat"]
    pipes = {name: subprocess.PIPE for name in ("stdin", "stdout", "stderr")}
    with subprocess.Popen(command, env=warm.env, text=True, **pipes) as task:
        assert task.stdout.readline() == "up\n"
        folders = [Path(f"/proc/{pid}") for pid in descendants(task.pid)]
        (qemu,) = [each for each in folders if (each / "comm").read_text().startswith("qemu")]
        yield task, qemu


def test_concurrent_first_uses_share_one_template(warm):
    assert warm.first_outputs == ["a\n", "b\n", "c\n"]
    assert len(warm.templates()) == 1


def test_the_record_names_the_kernel_and_root_that_ran(warm):
    release = warm.shell("uname -r").strip()
    facts = [record["guest"] for record in warm.records() if "guest" in record][-1]
    kernel = Path(warm.guest["folder"], "kernel").read_bytes()
    assert facts["kernel"] == "sha256:" + archives.sha256(kernel)
    assert (facts["root"], facts["kernel_release"]) == (warm.guest["root_digest"], release)
    assert facts["monitor"].split()[1] in subprocess.check_output([QEMU, "--version"], text=True)


def test_clones_have_their_own_randomness_and_the_right_time(warm):
    script = "date +%s.%N; od -An -N16 -tx1 /dev/urandom; cat /proc/sys/kernel/random/boot_id"
    seen = []
    for _ in range(3):
        before = time.time()
        clock, *random = warm.shell(script).splitlines()
        assert before <= float(clock) <= time.time()
        seen += random
    assert len(set(seen)) == 6


def test_a_clone_leaves_nothing_in_its_template(warm):
    (template,) = warm.templates()

    def checksums():
        return subprocess.check_output(["cksum", template / "memory", template / "state"])

    before = checksums()
    warm.shell("yes | head -c 8M | tail -c 8M | wc -c")
    assert checksums() == before


def test_qemu_is_confined_and_cannot_write_its_template(running):
    _, qemu = running
    status = dict(line.split(":\t") for line in (qemu / "status").read_text().splitlines())
    assert "0" not in status["Uid"].split()
    assert int(status["CapEff"], 16) == 0
    # The jail's, the one that hands over the memory file, and QEMU's own.
    assert int(status["Seccomp_filters"]) >= 3
    (memory,) = [fd for fd in (qemu / "fd").iterdir() if os.readlink(fd) == "/monitor/memory"]
    flags = (qemu / "fdinfo" / memory.name).read_text().split("flags:")[1].split()[0]
    assert int(flags, 8) & os.O_ACCMODE == os.O_RDONLY
    assert os.statvfs(memory).f_flag & os.ST_RDONLY


def test_qemu_cannot_resize_the_ring_that_the_relay_has_mapped(running):
    _, qemu = running
    ring = next(fd for fd in (qemu / "fd").iterdir() if "memfd:ring" in os.readlink(fd))
    for size in (0, ring.stat().st_size + 1):
        with pytest.raises(PermissionError):
            os.truncate(ring, size)


def test_a_killed_qemu_ends_the_task_with_a_reason(warm, running):
    task, qemu = running
    os.kill(int(qemu.name), signal.SIGKILL)
    assert task.wait(30 * SLOWDOWN) == 125
    assert "qemu" in task.stderr.read()
    states = [record.get("state") for record in warm.records()]
    assert states[-3:] == ["crashed", "destroying", "destroyed"]


def test_the_limit_decides_about_memory_and_not_the_size_of_the_machine(warm):
    # dd takes its whole buffer at once. The first fits the limit, the second not the machine.
    script = "for size in 240M 2G; do dd if=/dev/zero of=/dev/null bs=$size count=1; echo ok; done"
    options = (*MICROVM[:-1], "256MiB")
    result = json.loads(warm("run", "--json", *options, "--", "sh", "-c", script).stdout)
    assert (result["reason"], result["stdout"]) == ("memory", "ok\n")


def test_the_guest_keeps_its_hardening_and_has_no_network_device(warm):
    script = "cd /proc; cat cmdline sys/kernel/modules_disabled; grep -o '[a-z0-9]*:' net/dev"
    arguments, modules_disabled, *devices = warm.shell(script).splitlines()
    assert not {"nokaslr", "mitigations=off", "norandmaps"} & set(arguments.split())
    assert (modules_disabled, devices) == ("1", ["lo:"])


def test_a_template_is_made_again_for_a_new_agent_and_old_ones_go(copied, tmp_path):
    (first,) = copied.templates()
    for age in range(1, 20):
        stale = first.with_name(f"stale-{age:02}")
        stale.mkdir()
        os.utime(stale, (0, time.time() - 1000 * age))
    first.with_name("unwanted-by-a-crash").mkdir()
    shutil.copytree(BUILD / "libexec", tmp_path / "libexec")
    copied.program = shutil.copy(BUILD / "sealcell", tmp_path)
    copied.shell("true")
    names = {template.name for template in copied.templates()}
    (new,) = names - {first.name, *(f"stale-{age:02}" for age in range(1, 15))}
    assert len(names) == 16 and (first.with_name(new) / "memory").exists()


@pytest.mark.parametrize("name", ["memory", "state", "details.json"])
def test_a_corrupt_snapshot_fails_the_task_and_is_removed(copied, name):
    (template,) = copied.templates()
    with (template / name).open("r+b") as file:
        file.write(b"rubbish")
    assert f"snapshot: {template / name} is corrupt" in copied.failure()["message"]
    copied.assert_failed_and_torn_down()
    assert copied.templates() == []


def test_a_snapshot_that_rotted_unseen_fails_the_task_with_a_remedy(copied):
    state = copied.templates()[0] / "state"
    times = state.stat()
    state.write_bytes(bytes(times.st_size))
    os.utime(state, (times.st_atime, times.st_mtime))
    assert "sealcell guest rm --snapshots" in copied.failure()["message"]
    copied.assert_failed_and_torn_down()
    copied.own_answers()
    assert copied("guest", "rm", "--snapshots", "--json").stdout == '{"removed":"snapshots"}\n'
    assert copied.templates() == [] and copied("guest", "show").returncode == 0


def test_a_guest_that_panics_fails_the_task_with_its_last_words(fresh):
    fresh.stand_in(
        'case "$*" in *kvm*) exit 1 ;; esac; set -- "$@" -append "console=ttyS0 quiet panic=-1 '
        'reboot=t tsc_early_khz=2000000 no_timer_check rdinit=/absent"'
    )
    assert "Kernel panic" in fresh.failure()["message"]
    fresh.assert_failed_and_torn_down()
    assert fresh.templates() == []


@pytest.mark.parametrize("snapshots", ["on", "off"])
def test_a_boot_that_hangs_fails_the_task_at_its_deadline(fresh, snapshots):
    fresh.stand_in("exec sleep 100")
    error = fresh.failure(env={"SEALCELL_BOOT_SECONDS": "1", "SEALCELL_SNAPSHOTS": snapshots})
    assert "the guest did not boot within 1 s (set SEALCELL_BOOT_SECONDS" in error["message"]
    fresh.assert_failed_and_torn_down()


@pytest.mark.skipif(not os.path.exists("/dev/kvm"), reason="there is no /dev/kvm to try")
@pytest.mark.may_skip("native")
def test_kvm_that_hangs_is_tried_once_and_emulation_needs_consent(fresh):
    program = fresh.stand_in("exec sleep 100")
    fresh.env["SEALCELL_BOOT_SECONDS"] = "1"

    def answers_after_a_refusal():
        done = fresh("run", "--backend", "microvm", "--", "true")
        assert done.returncode == 125
        assert "KVM does not work here: the guest did not boot within 1 s" in done.stderr
        assert "accept emulation" in done.stderr
        return {path.stat().st_ino for path in fresh.cache.glob("guest-1/answers/*")}

    first = answers_after_a_refusal()
    assert len(first) == 2 and answers_after_a_refusal() == first
    program.touch()
    assert len(answers_after_a_refusal()) == 4


@pytest.mark.parametrize(
    "variable, value, reason",
    [
        ("SEALCELL_QEMU", "/nonexistent/qemu", "needs QEMU, and cannot run /nonexistent/qemu"),
        ("SEALCELL_QEMU", "/usr/bin/true", "is not QEMU"),
        ("SEALCELL_MONITOR", "xen", "SEALCELL_MONITOR is 'xen'; use qemu or firecracker"),
        ("SEALCELL_CACHE", "{}/empty", "no guest yet; run 'sealcell guest build'"),
        ("SEALCELL_CACHE", "/var/tmp", "not a folder that only you can write"),
        ("SEALCELL_SNAPSHOTS", "never", "use on or off"),
        ("SEALCELL_BOOT_SECONDS", "1s", "use a whole number"),
    ],
)
def test_what_is_missing_is_named_and_recorded(fresh, tmp_path, variable, value, reason):
    error = fresh.failure(env={variable: value.format(tmp_path)})
    assert error["code"] == "backend_unavailable" and reason in error["message"]
    fresh.assert_failed_and_torn_down()
    assert reason in json.dumps(fresh.records())
    shown = fresh("policy", "compile", "critical", env={variable: value.format(tmp_path)})
    assert shown.returncode != 0 and reason in shown.stderr


@pytest.fixture
def firecracker(fresh):
    """Chooses a Firecracker that can say only its version."""
    fresh.own_answers()
    program = fresh.cache.with_name("firecracker")
    program.write_text("#!/bin/sh\necho Firecracker v1.0.0; [ $1 = --version ]\n")
    program.chmod(0o755)
    fresh.env.update(SEALCELL_MONITOR="firecracker", SEALCELL_FIRECRACKER=str(program))


@pytest.mark.parametrize(
    "program, reason",
    [
        ("/nonexistent", "needs Firecracker, and cannot run /nonexistent"),
        ("/usr/bin/true", "is not Firecracker"),
        (None, "Firecracker, which runs only on KVM, cannot start a guest here"),
    ],
)
def test_a_firecracker_that_cannot_run_is_never_emulated(fresh, firecracker, program, reason):
    error = fresh.failure(env={"SEALCELL_FIRECRACKER": program} if program else None)
    assert error["code"] == "backend_unavailable" and reason in error["message"]
    fresh.assert_failed_and_torn_down()


def test_a_guest_without_vsock_must_be_built_again_for_firecracker(fresh, firecracker):
    guest, guests = Path(fresh.guest["folder"]), fresh.cache / "guest-1/guests"
    guests.unlink()
    shutil.copytree(guest, guests / guest.name, ignore=shutil.ignore_patterns("root", "vsock-*"))
    (guests / "current").symlink_to(guest.name)
    assert "no vsock driver, which Firecracker needs" in fresh.failure()["message"]


def names_an_init(ledger):
    return "start_time" in ledger.read_text()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_supervisor_that_ends_while_making_a_template_leaves_nothing(fresh, ending):
    fresh.stand_in('case "$*" in *kvm*) exit 1 ;; esac; exec sleep 100')
    command = [fresh.program, "run", *MICROVM, "--", "true"]
    with subprocess.Popen(command, env=fresh.env, stdin=subprocess.DEVNULL) as task:
        deadline = time.monotonic() + 30 * SLOWDOWN
        while not fresh.templates() or not any(map(names_an_init, fresh.monitor_jobs())):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        lines = map(json.loads, filter(None, fresh.monitor_jobs()[0].read_text().splitlines()))
        made = [line["resource"]["name"] for line in lines if "resource" in line]
        task.send_signal(ending)
        assert task.wait(30 * SLOWDOWN) != 0
    if ending == signal.SIGKILL:
        assert fresh("recover").returncode == 0
    paths = [name for name in made if name.startswith("/")]
    assert paths and not any(map(os.path.lexists, paths))
    assert fresh.templates() + fresh.monitor_jobs() == []
    assert fresh.records()[-1]["state"] == "destroyed"


def test_an_image_becomes_the_root_of_a_cold_boot(fresh, tmp_path):
    marker = archives.member("marker", b"from the image\n", mode=0o644)
    (tmp_path / "image.tar").write_bytes(archives.tar(*archives.system(), marker))
    assert fresh("image", "import", "tools", tmp_path / "image.tar").returncode == 0
    cold = {"SEALCELL_SNAPSHOTS": "off"}
    shown = fresh.shell("cat /marker; ls /usr/bin", "--image", "tools", env=cold)
    assert shown == "from the image\ncat\nls\nsh\n"
    assert len(list(fresh.cache.glob("guest-1/roots/*"))) == 1
    assert fresh.templates() == []


@pytest.mark.parametrize("exists", [True, False])
def test_a_task_on_another_backend_cannot_write_the_cache(sealcell, tmp_path, exists):
    home = tmp_path / "home"
    cache = home / ".cache" / "sealcell"
    (cache if exists else home).mkdir(parents=True)
    script = f"touch {home}/allowed; mv {home}/.cache {home}/aside; mkdir -p {cache}/planted"
    grant = f'filesystem {{ write "{home}" }}'
    sealcell("run", "--with", grant, "--", "sh", "-c", script, env={"SEALCELL_CACHE": str(cache)})
    assert (home / "allowed").exists() and cache.is_dir()
    assert not (cache / "planted").exists() and not (home / "aside").exists()


@pytest.mark.parametrize("obstacle", ["file", "link"])
def test_a_task_that_could_make_the_cache_itself_is_refused(sealcell, tmp_path, obstacle):
    (granted := tmp_path / "granted").mkdir()
    (granted / "file").touch()
    (tmp_path / "link").symlink_to(granted / "missing")
    cache = (granted if obstacle == "file" else tmp_path) / obstacle / "sealcell"

    def run(folder):
        grant = f'filesystem {{ write "{folder}" }}'
        return sealcell("run", "--with", grant, "--", "true", env={"SEALCELL_CACHE": str(cache)})

    assert f"the task could create '{cache}'" in run(granted).stderr
    (other := tmp_path / "other").mkdir()
    assert run(other).returncode == 0


@pytest.mark.parametrize("variable", ["SEALCELL_QEMU", "SEALCELL_FIRECRACKER", "SEALCELL_RUNSC"])
def test_a_task_on_any_backend_that_could_replace_a_monitor_is_refused(
    sealcell, tmp_path, variable
):
    (tools := tmp_path / "granted" / "tools").mkdir(parents=True)
    (tools / "program").touch()
    (tools.parent / "link").symlink_to("/usr/bin/true")
    (tmp_path / "way-in").symlink_to(tools / "program")

    def run(program, rule=""):
        grant = f'filesystem {{\nwrite "{tools.parent}"\n{rule}\n}}'
        return sealcell("run", "--with", grant, "--", "true", env={variable: str(program)})

    for program in (tools / "program", tools / "new", tools.parent / "link", tmp_path / "way-in"):
        assert f"the task could replace '{program}'" in run(program).stderr
    assert run(tools / "program", f'deny "{tools}"').returncode == 0
    assert run("/usr/bin/true").returncode == 0


@pytest.mark.parametrize("name", ["--force-yes", "two words", "Upper", "../x", ""])
def test_only_a_package_name_reaches_apt(sealcell, tmp_path, name):
    done = sealcell("guest", "build", f"--package={name}", env={"SEALCELL_CACHE": str(tmp_path)})
    assert done.returncode == 2
    assert done.stderr == f"sealcell: '{name}' is not the name of a package\n"


def test_an_ordinary_user_builds_uses_and_removes_a_guest():
    user = staging.Caller(is_root=False)
    shutil.copytree(BUILD / "libexec", user.folder / "libexec", dirs_exist_ok=True)
    env = {"PATH": "/usr/bin:/bin", "HOME": str(user.folder), "SEALCELL_TASK_ROOT": str(user.tasks)}

    def call(*words, status=0):
        command = [*user.become, user.program, *words]
        done = subprocess.run(command, env=env, capture_output=True, text=True, cwd="/", input="")
        assert done.returncode == status, done.stderr
        return done

    try:
        built = call("guest", "build", "--json", "--package", "hello")
        assert "[5/5]" in built.stderr and json.loads(built.stdout)["changed"]
        assert call("guest", "build", "--package", "hello").stdout == "The guest is up to date.\n"
        failed = call("guest", "build", "--package", "sealcell-has-no-such-package", status=2)
        assert "apt cannot provide: sealcell-has-no-such-package" in failed.stderr
        script = "hello; python3 -c 'print(6 * 7)' | awk '{ print $1 }'"
        ran = call("run", *MICROVM, *staging.ACCEPT_LIMITS, "--", "sh", "-c", script)
        assert ran.stdout == "Hello, world!\n42\n"
        call("guest", "rm")
        assert "sealcell guest build" in call("guest", "show", status=1).stderr
        assert [path for path in (user.folder / ".cache").rglob("*") if not path.is_dir()] == []
    finally:
        shutil.rmtree(user.folder)
