#!/usr/bin/python3
"""Runs tests or a shell command in the emulated Debian hosts, with the program as last built.

Each host has systemd, logind, cgroup v2, AppArmor, loop devices and one x86-64 processor, but no
network device, udev or swap. linux-6.1 has Landlock ABI 2, and linux-6.12 has ABI 6. kvm is like
linux-6.1, with a working /dev/kvm.

The checkout is copied to /srv/sealcell, where each command starts in an SSH login, with sealcell on
PATH. Nothing is rebuilt there, so build for x86-64 and without LINK=shared. SEALCELL_TEST_HOST is
the host's name, and SEALCELL_TEST_SLOWDOWN (10, unless you set it) multiplies the tests' timeouts.
A guest is discarded afterwards. It fails if it takes 5 minutes to boot, or is silent for 15.

The first run builds the images with mmdebstrap, which takes a few minutes and 1.2 GB. They are kept
in ${XDG_CACHE_HOME:-~/.cache}/sealcell/hosts until tests/hosts/image changes; delete them to get
newer packages. Packages come from this machine's Debian sources. If it has none, set
SEALCELL_DEBIAN_SOURCES to sources.list lines for Debian 12, including its security updates.

actions:
  check        tests/conformance as both users, then tests/hosts/guest, whose tests may change
               machine-wide settings; then variants and kvm, unless --sample is given. It leaves
               out the slowest tests, and still takes over an hour on two cores.
  variants     a few tests each with cgroup v1, no Landlock and no user namespaces
  kvm          a microvm task on KVM, as each user
  firecracker  the given tests, or a default set, on Firecracker in the kvm host
  pytest, sh   pytest with these arguments, or this shell command
  images       only build the images

examples:
  tests/hosts/run.py check
  tests/hosts/run.py kvm
  SEALCELL_FIRECRACKER=/path/to/firecracker tests/hosts/run.py firecracker
  tests/hosts/run.py --host linux-6.1 --user tester pytest tests/conformance -k memory
  tests/hosts/run.py --boot cgroup-v1 --user root sh 'sealcell run -- id'
"""

import argparse
import itertools
import os
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import disks
import qemu

sys.path.insert(0, str(disks.CHECKOUT / "scripts"))
from run_tests import Tally  # noqa: E402

BUILD = Path(os.environ.get("SEALCELL_TEST_BUILD", disks.CHECKOUT / "build")).resolve()
USERS = ["root", "tester"]
BOOT_VARIANTS = {
    "cgroup-v1": "systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1",
    "cgroup-hybrid": "systemd.unified_cgroup_hierarchy=0",
    "no-landlock": "lsm=lockdown,yama,apparmor,bpf",
    "no-userns": "sysctl.user.max_user_namespaces=0",
}
# `check` also boots one host in each of these, for the tests that are named after it.
CHECKED_VARIANTS = ["cgroup-v1", "no-landlock", "no-userns"]
FIRECRACKER = os.environ.get("SEALCELL_FIRECRACKER")
# Beneath /usr, so that a test's stand-in for it can run it in the jail.
FIRECRACKER_SETUP = """
    modprobe kvm_amd && chown -R root: /srv/cache && install /srv/firecracker /usr/local/bin || exit
    export SEALCELL_MONITOR=firecracker SEALCELL_FIRECRACKER=/usr/local/bin/firecracker
    export SEALCELL_TEST_BACKENDS=microvm SEALCELL_CACHE=/srv/cache SEALCELL_BOOT_SECONDS=240
"""
FIRECRACKER_TESTS = [
    "tests/hosts/guest/firecracker_cases.py",
    "tests/conformance/stop",
    "tests/conformance/egress/test_egress_boundary.py",
    "tests/conformance/lifecycle/test_guests.py",
    "tests/conformance/lifecycle/test_service.py",
    "tests/conformance/lifecycle/test_durability.py::test_a_killed_supervisor_loses_nothing",
]
STATUS_MARK = "\x1e"


@dataclass
class Job:
    user: str
    command: str
    counts_tests: bool

    def script(self) -> str:
        return f"""
            cd /srv/sealcell
            export PATH=/srv/sealcell/build:$PATH SEALCELL_TEST_BUILD=/srv/sealcell/build
            export SEALCELL_TEST_SLOWDOWN={float(os.environ.get("SEALCELL_TEST_SLOWDOWN", 10)):g}
            export PYTHONUNBUFFERED=1 {"CI=true" if os.environ.get("CI") else ""}
            {self.command}
        """


def pytest_job(user: str, arguments: list[str]) -> Job:
    runner = ["python3", "scripts/run_tests.py", "--pytest", "-v", "--no-header"]
    return Job(user, shlex.join(runner + arguments), counts_tests=True)


def tests_in(folder: str, options: argparse.Namespace) -> list[str]:
    """The whole folder, or the sample's part of it."""
    return [name for name in options.sample if name.startswith(folder)] or [folder]


def plan_jobs(options: argparse.Namespace) -> list[Job]:
    action, arguments, users = options.action, options.arguments, options.user or USERS
    if action == "sh":
        command = arguments[0] if len(arguments) == 1 else shlex.join(arguments)
        return [Job(user, command, counts_tests=False) for user in users]
    if action in ("variants", "kvm"):
        return []
    if action == "firecracker":
        job = pytest_job("root", arguments or FIRECRACKER_TESTS)
        return [replace(job, command=FIRECRACKER_SETUP + job.command)]
    if action == "pytest":
        return [pytest_job(user, arguments) for user in users]
    acceptance = [*tests_in("tests/conformance", options), *arguments]
    jobs = [pytest_job(user, acceptance) for user in users]
    if options.sample:
        # A sample would not notice a module that needs a package which the guests lack.
        collect = "python3 -m pytest --collect-only -qq tests/conformance"
        jobs.append(Job(users[0], collect, counts_tests=False))
    # Last, because these may change the guest's machine-wide settings.
    if "root" in users and (disks.CHECKOUT / "tests/hosts/guest").is_dir():
        jobs.append(pytest_job("root", [*tests_in("tests/hosts/guest", options), *arguments]))
    return jobs


def make_job_disk(jobs: list[Job], scratch: Path, hosts: Iterable[str]) -> Path:
    staging = scratch / "srv"
    disks.stage_checkout(BUILD, staging)
    if qemu.KVM_HOST in hosts:
        disks.stage_microvm_guest(BUILD, staging)
        if FIRECRACKER:
            shutil.copy(FIRECRACKER, staging / "firecracker")
    (staging / "jobs").mkdir()
    for order, job in enumerate(jobs):
        (staging / "jobs" / f"{order:03}.{job.user}").write_text(job.script())
    disks.make_disk(staging, scratch / "job.img")
    return scratch / "job.img"


def say(label: str, text: str) -> None:
    sys.stdout.write(f"[{label}] {text}\n")
    sys.stdout.flush()


def follow_job(host: str, job: Job, lines: Iterator[str]) -> Tally:
    label, started = f"{host} {job.user}", time.monotonic()
    tally, status = None, ""
    while not status:
        text, _, status = next(lines).rstrip().partition(STATUS_MARK)
        if text or not status:
            say(label, text)
            tally = Tally.parse(text)
    say(label, f"exit status {status} after {time.monotonic() - started:.0f} s")
    if not job.counts_tests:
        return Tally(passed=1) if status == "0" else Tally(failed=1)
    if tally is None or (status != "0" and not tally.failed):
        return (tally or Tally()) + Tally(failed=1)
    return tally


def run_host(
    host: str, jobs: list[Job], images: Path, job_disk: Path, options: argparse.Namespace
) -> Tally:
    variants = [BOOT_VARIANTS[name] for name in options.boot]
    extra = [f"systemd.setenv=SEALCELL_TEST_HOST={host}", *variants, options.append]
    console = job_disk.with_name(f"{host}.console")
    tally, started, show_console = Tally(), time.monotonic(), options.console
    try:
        with qemu.boot(images, host, job_disk, extra, console, options.deadline) as lines:
            next(lines)
            say(host, f"booted in {time.monotonic() - started:.0f} s")
            for job in jobs:
                tally += follow_job(host, job, lines)
    except qemu.GuestFailure as failure:
        say(host, f"the guest {failure}")
        tally.failed += 1
        show_console = True
    if show_console:
        for line in console.read_text(errors="replace").splitlines():
            say(f"{host} console", line)
    return tally


def check_apart(
    selection: list[str], host: str, images: Path, options: argparse.Namespace
) -> Tally:
    jobs = [pytest_job("root", selection)]
    with tempfile.TemporaryDirectory(prefix="sealcell-hosts-") as scratch:
        tally = run_host(host, jobs, images, make_job_disk(jobs, Path(scratch), [host]), options)
    # A skip means that the host is not what it was booted to be.
    return Tally(tally.passed, tally.failed + tally.skipped)


def check_variant(variant: str, host: str, images: Path, options: argparse.Namespace) -> Tally:
    selection = ["tests/hosts/guest/test_boot_variants.py", "-k", variant.replace("-", "_")]
    booted = argparse.Namespace(**{**vars(options), "boot": [variant]})
    return check_apart(selection, host, images, booted)


def includes(options: argparse.Namespace, part: str) -> bool:
    is_whole_check = options.action == "check" and not (
        options.arguments or options.boot or options.user or options.sample
    )
    return is_whole_check or options.action == part


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--host", action="append", choices=disks.host_names(), help="default: both linux-*")
    add("--user", action="append", choices=USERS, help="default: each in turn")
    add("--boot", action="append", choices=BOOT_VARIANTS, default=[], help="a variant of the host")
    add("--append", default="", metavar="TEXT", help="more kernel arguments")
    add("--sample", action="append", default=[], metavar="TEST", help="check only these tests")
    add("--console", action="store_true", help="print the guest's console at the end")
    add("--deadline", type=float, default=7200, metavar="SECONDS", help="default: %(default)s")
    add("action", choices=["check", "variants", "kvm", "firecracker", "pytest", "sh", "images"])
    add("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if options.action in ("pytest", "sh") and not options.arguments:
        parser.error(f"{options.action} needs something to run")
    if FIRECRACKER and not os.path.isfile(FIRECRACKER):
        parser.error(f"SEALCELL_FIRECRACKER is {FIRECRACKER}, which is not a file")
    if options.action == "firecracker":
        options.host = [qemu.KVM_HOST]
    if options.action != "images" and not (BUILD / "sealcell").exists():
        parser.error(f"there is no {BUILD / 'sealcell'}; run make first")
    return options


def main() -> int:
    options = parse_options()
    if options.action == "firecracker" and not FIRECRACKER:
        print("Skipped: Firecracker is in no package; set SEALCELL_FIRECRACKER to a release build")
        return Tally(skipped=1).close()
    images = disks.cached_images()
    if options.action == "images":
        print(images)
        return 0
    hosts = dict.fromkeys(options.host or sorted(set(disks.host_names()) - {qemu.KVM_HOST}))
    jobs = plan_jobs(options)
    with tempfile.TemporaryDirectory(prefix="sealcell-hosts-") as scratch:
        job_disk = make_job_disk(jobs, Path(scratch), hosts)
        with ThreadPoolExecutor(len(hosts)) as pool:
            runs = [
                pool.submit(run_host, host, jobs, images, job_disk, options)
                for host in hosts
                if jobs
            ]
            runs += [
                pool.submit(check_variant, variant, host, images, options)
                for variant, host in zip(CHECKED_VARIANTS, itertools.cycle(hosts))
                if includes(options, "variants")
            ]
            if includes(options, "kvm"):
                selection = ["tests/hosts/guest/kvm_cases.py"]
                runs.append(pool.submit(check_apart, selection, qemu.KVM_HOST, images, options))
            tally = sum((run.result() for run in runs), Tally())
    return int(tally.failed > 0) if options.action == "sh" else tally.close()


if __name__ == "__main__":
    sys.exit(main())
