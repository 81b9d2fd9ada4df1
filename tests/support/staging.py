"""Stages a lesser host for one child, in namespaces and filters that end with it.

A stage is the start of a command line, so stages add up. None changes the machine's settings.
"""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

from conftest import BUILD, INSTALLED, SLOWDOWN
from support import host
from support.box import AS_NOBODY, NOBODY, SYSTEM_PATH, finish

ACCEPT_LIMITS = ("--with", "accept weaker limits")
CLONE_NEWUSER = 0x10000000


def after(script):
    return ["sh", "-ec", f'{script}\nexec "$@"', "sh"]


def in_private_mounts(script):
    return ["unshare", "--mount", "--propagation", "private", *after(script)]


def in_user_namespace(script):
    return ["unshare", "--user", "--map-root-user", *after(script)]


def filtered(*rules):
    return [sys.executable, "-S", str(Path(__file__).with_name("filtered.py")), *rules, "--"]


NO_SYS_ADMIN = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]
READ_ONLY_CGROUPS = in_private_mounts(
    """
    for point in $(findmnt -rno TARGET -t cgroup,cgroup2); do
        mount -o remount,bind,ro "$point"
    done
    [ ! -d /run/systemd ] || mount -t tmpfs none /run/systemd
    """
)
MASKED_PROC = in_private_mounts("mount --bind /dev/null /proc/uptime")
CONTAINER_SECCOMP = filtered(
    f"clone,0,{CLONE_NEWUSER},{CLONE_NEWUSER}=EPERM",
    *("clone3=ENOSYS", "unshare=EPERM", "mount=EPERM", "fsopen=EPERM"),
)
# What a container runtime gives root by default.
CONTAINER = READ_ONLY_CGROUPS + MASKED_PROC + CONTAINER_SECCOMP + NO_SYS_ADMIN


class Caller:
    """Root or an ordinary user, with a copy of the program and folders that are its own."""

    def __init__(self, is_root, unused=("*-bpf", "*-proxy", "*-unpack")):
        self.marker = secrets.token_hex(12)
        # Not pytest's folder, which other uids cannot cross.
        self.folder = Path("/var/tmp") / f"staged-{self.marker}"
        self.state, self.tasks, self.tmp = map(self.folder.joinpath, ("state", "tasks", "tmp"))
        self.tmp.mkdir(parents=True)
        self.folder.chmod(0o755)
        self.program = INSTALLED or self.copy_program(unused)
        self.become = [] if is_root else AS_NOBODY
        for path in () if is_root else (self.folder, self.tmp):
            os.chown(path, NOBODY, NOBODY)
        self.env = {
            "PATH": SYSTEM_PATH,
            "SEALCELL_STATE": str(self.state),
            "SEALCELL_TASK_ROOT": str(self.tasks),
            "TMPDIR": str(self.tmp),
        }

    def copy_program(self, unused):
        ignore = shutil.ignore_patterns(*unused)
        shutil.copytree(BUILD / "libexec", self.folder / "libexec", ignore=ignore)
        return shutil.copy(BUILD / "sealcell", self.folder)

    def line(self, arguments, stage=(), as_caller=()):
        return [*stage, *self.become, *as_caller, self.program, *arguments]

    def call(self, *arguments, **stages):
        return finish(self.line(arguments, **stages), self.env, cwd=self.folder)

    def answer(self, *arguments, status, **stages):
        done = self.call(*arguments, **stages)
        assert done.returncode == status, done.stdout + done.stderr
        self.assert_nothing_left()
        return json.loads(done.stdout)

    def doctor(self, status, **stages):
        report = self.answer("doctor", "--json", status=status, **stages)
        assert report["ready"] == (status == 0)
        return {
            **{entry["name"]: entry for entry in report["mechanisms"]},
            **{
                f"{trial['profile']} on {trial.get('monitor', trial['backend'])}": trial
                for trial in report["profiles"]
            },
        }

    def run_arguments(self, command, options):
        return ["run", *options, "--with", f'env {{ set "M" "{self.marker}" }}', "--", *command]

    def run(self, command, *options, status=0, **stages):
        arguments = self.run_arguments(command, ["--json", *options])
        return self.answer(*arguments, status=status, **stages)

    def refusal(self, *options, **stages):
        result = self.run(["echo", "ran"], *options, status=125, **stages)
        assert result.get("stdout", "") == ""
        return result["error"]

    @contextlib.contextmanager
    def running(self, command, *options, **stages):
        line = self.line(self.run_arguments(command, options), **stages)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        with subprocess.Popen(line, env=self.env, cwd=self.folder, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()
                process.wait(30 * SLOWDOWN)

    def records(self):
        return [json.loads(line) for line in self.call("audit", "export").stdout.splitlines()]

    def processes(self):
        return host.processes(self.marker)

    def assert_nothing_left(self):
        folders = (self.tasks, self.tmp, self.state / "tasks")
        assert [path for folder in folders for path in host.entries(folder)] == []
        assert self.processes() == {}

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if host.entries(self.state / "tasks"):
            self.call("recover")
        shutil.rmtree(self.folder)
