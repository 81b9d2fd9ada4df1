"""What only Firecracker can get wrong. Only `run.py firecracker` runs this file."""

import contextlib
import json
import mmap
import os
import re
import shutil
import stat
import subprocess
import time
from pathlib import Path

import pytest
from conftest import SLOWDOWN
from guest_tools import answer, call, over_ssh, task
from support import host
from support.box import PIPES
from support.serving import Client, Service, new_token

CACHE = Path(os.environ.get("SEALCELL_CACHE", "/srv/cache"))
FIRECRACKER = os.environ.get("SEALCELL_FIRECRACKER", "")
CRITICAL = ("--policy", "critical", "--memory", "128MiB")
KVM = Path("/dev/kvm")


def run(sealcell, script, *options, status=0, **env):
    done = sealcell("run", "--json", *CRITICAL, *options, "--", "sh", "-c", script, env=env)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


@contextlib.contextmanager
def running(sealcell):
    """Gives Firecracker's folder in /proc, while a task that has written to its memory waits."""
    script = "head -c 8M /dev/urandom | tail -c 8M >/dev/null; echo up; cat"
    line = [sealcell.program, "run", *CRITICAL, "--", "sh", "-c", script]
    with subprocess.Popen(line, env=sealcell.env, **PIPES) as supervisor:
        assert supervisor.stdout.readline() == b"up\n"
        processes = host.descendants(supervisor.pid)
        (pid,) = [pid for pid, name in processes.items() if name == "firecracker"]
        yield Path(f"/proc/{pid}")
    assert supervisor.returncode == 0


def test_a_task_runs_with_nothing_weakened_and_the_record_names_the_version(sealcell, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "note").write_text("from the host\n")
    files = ("--input", tmp_path / "in", "--artifact", "copy", "--output", tmp_path / "out")
    result = run(sealcell, "cp note copy; grep -o '[a-z0-9]*:' /proc/net/dev", *files)
    assert (result["stdout"], result["policy"]["weakened"]) == ("lo:\n", [])
    assert (tmp_path / "out" / "copy").read_text() == "from the host\n"
    (facts,) = [record["guest"] for record in sealcell.records() if "guest" in record]
    version = call(FIRECRACKER, "--version").stdout.split()[1].removeprefix("v")
    assert (facts["monitor"], facts["accelerator"]) == (f"Firecracker {version}", "kvm")


def test_clones_have_their_own_randomness_and_the_right_time(sealcell):
    script = "date +%s.%N; od -An -N16 -tx1 /dev/urandom; cat /proc/sys/kernel/random/boot_id"
    seen = []
    for _ in range(3):
        before = time.time()
        result = run(sealcell, script)
        clock, *random = result["stdout"].splitlines()
        assert result["guest"]["start"] == "snapshot"
        assert before <= float(clock) <= time.time()
        seen += random
    assert len(set(seen)) == 6


def test_a_clone_maps_a_private_copy_of_a_template_that_it_cannot_write(sealcell):
    with running(sealcell) as firecracker:
        maps = (firecracker / "maps").read_text().splitlines()
        assert {line.split()[1] for line in maps if line.endswith("/monitor/memory")} == {"rw-p"}
        memory = firecracker / "root/monitor/memory"
        assert os.statvfs(memory).f_flag & os.ST_RDONLY
        assert memory.stat().st_blocks * 512 < memory.stat().st_size / 2


def test_each_thread_has_a_filter_of_its_own_and_no_socket_is_left_to_reach(sealcell):
    with running(sealcell) as firecracker:
        inherited = int(host.status(host.status(firecracker.name, "PPid"), "Seccomp_filters"))
        filters = {
            (thread / "comm").read_text().strip(): int(host.status(thread.name, "Seccomp_filters"))
            for thread in (firecracker / "task").iterdir()
        }
        assert filters == dict.fromkeys(["firecracker", "fc_api", "fc_vcpu 0"], inherited + 1)
        # That one is Firecracker's own, for connections to the guest, where nothing listens.
        scratch = (firecracker / "root/tmp").iterdir()
        assert [path.name for path in scratch if stat.S_ISSOCK(path.lstat().st_mode)] == ["vsock"]


@pytest.fixture
def unfiltered():
    program = Path("/usr/local/bin/unfiltered-firecracker")
    program.write_text(f'#!/bin/sh\nexec {FIRECRACKER} --no-seccomp "$@"\n')
    program.chmod(0o755)
    yield str(program)
    program.unlink()


def test_a_firecracker_without_its_filters_is_refused(sealcell, unfiltered):
    error = run(sealcell, "true", status=125, SEALCELL_FIRECRACKER=unfiltered)["error"]
    assert error["code"] == "backend_unavailable"
    assert "runs without its seccomp filters" in error["message"]


def test_a_cold_boot_works_too(sealcell):
    result = run(sealcell, "echo $((6 * 7))", SEALCELL_SNAPSHOTS="off")
    assert (result["stdout"], result["guest"]["start"]) == ("42\n", "boot")


def kernel_offset(memory):
    """The kernel notes it for crash dumps."""
    with memory.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view:
        return int(re.search(rb"KERNELOFFSET=([0-9a-f]+)\n", view)[1], 16)


def test_the_guests_kernel_is_at_a_random_address(sealcell):
    offsets = []
    # One boot in some hundreds draws no offset at all.
    for memory in ("128MiB", "512MiB"):
        line = [sealcell.program, "run", *CRITICAL[:-1], memory, "--", "sh", "-c", "echo; cat"]
        with subprocess.Popen(line, env=sealcell.env, **PIPES) as supervisor:
            assert supervisor.stdout.readline()
            pid = max(host.descendants(supervisor.pid))
            offsets.append(kernel_offset(Path(f"/proc/{pid}/root/monitor/memory")))
        if any(offsets):
            break
    assert any(offsets)


def test_a_snapshot_that_rotted_unseen_fails_the_task_with_a_remedy(sealcell):
    with running(sealcell) as firecracker:
        used = (firecracker / "root/monitor/state").stat()
    states = CACHE.glob("*/templates/*/state")
    (state,) = [each for each in states if each.stat().st_ino == used.st_ino]
    saved = state.read_bytes()

    def write(content):
        state.write_bytes(content)
        os.utime(state, ns=(used.st_atime_ns, used.st_mtime_ns))

    write(bytes(len(saved)))
    try:
        message = run(sealcell, "true", status=125)["error"]["message"]
    finally:
        write(saved)
    assert "sealcell guest rm --snapshots" in message and "Firecracker refused" in message


def test_an_ordinary_user_needs_dev_kvm_even_with_accept_emulation():
    cache = Path("/srv/testers-cache")
    cache.joinpath("guest-1").mkdir(parents=True)
    call("cp", "-a", CACHE / "guest-1/guests", cache / "guest-1", check=True)
    call("chown", "-R", "tester:", cache, check=True)
    call("groupadd", "--force", "kvm", check=True)
    shutil.chown(KVM, "root", "kvm")
    KVM.chmod(0o660)
    settings = {name: value for name, value in os.environ.items() if name.startswith("SEALCELL_")}
    settings["SEALCELL_CACHE"] = cache
    command = task(["echo", "ran"], *CRITICAL, "--with", "accept emulation")
    line = over_ssh("env", *(f"{name}={value}" for name, value in settings.items()), *command)

    message = answer(line, 125)["error"]["message"]
    assert "runs only on KVM" in message and "cannot use /dev/kvm" in message
    call("usermod", "--append", "--groups", "kvm", "tester", check=True)
    result = answer(line, 0)
    assert (result["stdout"], result["policy"]["weakened"]) == ("ran\n", [])
    assert result["guest"]["monitor"].startswith("Firecracker ")


def test_a_tenant_has_its_own_monitor_and_a_reload_changes_that_of_its_pool(sealcell, tmp_path):
    token, digest = new_token()
    policy = tmp_path / "small.policy"
    policy.write_text('extends "critical"\nlimits { memory 128MiB }\n')
    tenant = {"token_sha256": digest, "policies": {"default": str(policy)}, "pool": {"min": 1}}
    config = tmp_path / "service.json"

    def configure(**choice):
        config.write_text(json.dumps({"tenants": {"a": tenant | choice}}))

    def monitor_of_a_spare():
        host.wait_until(lambda: client.metric("pool_ready"), "a spare", 60)
        monitor = client.run("true")["guest"]["monitor"]
        assert "sandbox" in [r for r in sealcell.records() if r.get("state") == "created"][-1]
        return monitor.split()[0]

    configure(monitor="firecracker")
    line = [sealcell.program, "serve", "--config", config, "--socket", tmp_path / "api.sock"]
    service = Service(line, {**sealcell.env, "SEALCELL_MONITOR": ""}, 60 * SLOWDOWN)
    client = Client(service.address, token, service.patience)
    try:
        assert monitor_of_a_spare() == "Firecracker"
        configure()
        service.reload()
        assert monitor_of_a_spare() == "QEMU"
    finally:
        client.close()
        assert service.stop() == 0, service.said


def test_doctor_tries_it_beside_the_default(sealcell):
    report = json.loads(sealcell("doctor", "--json", env={"SEALCELL_MONITOR": ""}).stdout)
    tried = [each for each in report["profiles"] if each["backend"] == "microvm"]
    assert [(each.get("monitor"), each["status"]) for each in tried] == [
        (None, "works"),
        ("firecracker", "works"),
    ]
