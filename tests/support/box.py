"""Runs one test's commands on one backend, or bare as a control, and checks what they leave."""

import ast
import contextlib
import json
import os
import re
import secrets
import select
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from conftest import Sealcell
from support import host, pace
from support.backends import ROOT
from support.pace import slowdown

NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
# Each box has a home of its own, but all share the guests that the caller has built.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sealcell"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def grant(access, path):
    return ["--with", f'filesystem {{ {access} "{path}" }}']


def duration(seconds):
    return f"{round(seconds * slowdown() * 1000)}ms"


def short_seconds():
    """For a task that must reach its limit, but first get ready for it, even on a busy machine."""
    return max(2, 0.5 * slowdown())


def short_wall():
    return ["--wall", f"{round(short_seconds() * 1000)}ms"]


def finish(command, env, timeout=60, text=True, **options):
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run(
        command, env=env, capture_output=True, text=text, timeout=timeout * slowdown(), **options
    )


def answer_of(completed):
    assert completed.returncode == 0, completed.stderr
    return ast.literal_eval(completed.stdout)


def next_answer(process):
    """The line that a running probe prints next."""
    assert select.select([process.stdout], [], [], 60 * slowdown())[0], "the probe is silent"
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return ast.literal_eval(line.decode())


class Box:
    def __init__(self, backend):
        self.backend = backend
        pace.of_backend = backend.slowdown
        self.marker = secrets.token_hex(12)
        # Not pytest's folder: a task's uid must be able to cross every folder above its own.
        self.folder = Path("/var/tmp") / f"conformance-{self.marker}"
        self.folder.mkdir()
        self.folder.chmod(0o711)
        self.task_root = self.folder / "tasks"
        self.home = self.make_folder("home", 0o700)
        self.sealcell = Sealcell(self.home / "state")
        self.sealcell.env.update(
            SEALCELL_TASK_ROOT=str(self.task_root), HOME=str(self.home), PATH=SYSTEM_PATH
        )
        self.env = self.sealcell.env
        self.env.setdefault("SEALCELL_CACHE", str(CACHE))
        self.wrapper = []  # starts every task

    def make_folder(self, name, mode=0o777):
        """Open to all by default, so that only the sandbox can be what keeps a task out."""
        folder = self.folder / name
        folder.mkdir()
        folder.chmod(mode)
        return folder

    def command_line(self, command, *options):
        return [
            *self.wrapper,
            self.sealcell.program,
            "run",
            *self.backend.profile,
            *("--with", f'env {{ set "CONFORMANCE_MARKER" "{self.marker}" }}'),
            *map(str, options),
            "--",
            *map(str, command),
        ]

    def run(self, command, *options, env=None, wrapper=(), **popen):
        """Runs a task to its end, then checks that nothing of it is left."""
        line = [*wrapper, *self.command_line(command, *options)]
        completed = finish(line, {**self.env, **(env or {})}, **popen)
        self.assert_nothing_left()
        return completed

    def output(self, command, *options, **popen):
        completed = self.run(command, *options, **popen)
        assert completed.returncode == 0, completed.stdout + completed.stderr
        return completed.stdout

    def ask(self, command, *options, **popen):
        """What a probe returns inside a task."""
        return answer_of(self.run(command, *options, **popen))

    def result(self, command, *options, status=0, **popen):
        completed = self.run(command, "--json", *options, **popen)
        assert completed.returncode == status, completed.stdout[:4000] + completed.stderr
        result = json.loads(completed.stdout)
        if status != 125:
            assert (result["backend"], result["state"]) == (self.backend.name, "destroyed")
        return result

    @contextlib.contextmanager
    def running(self, command, *options):
        """A task that lives until the block ends and closes its input."""
        process = subprocess.Popen(
            self.command_line(command, *options), env=self.env, bufsize=0, **PIPES
        )
        try:
            yield process
            process.output, process.errors = process.communicate(timeout=60 * slowdown())
        finally:
            process.kill()
            process.wait()
        self.assert_nothing_left()

    def bare(self, command, *, as_caller=False, env=None, wrapper=(), **popen):
        """Runs a control outside any sandbox, without privileges unless `as_caller`."""
        workspace = tempfile.mkdtemp(dir=self.folder, prefix="bare-")
        drop = AS_NOBODY if ROOT and not as_caller else []
        if drop:
            os.chown(workspace, NOBODY, NOBODY)
        places = dict.fromkeys(("SEALCELL_WORKSPACE", "HOME", "TMPDIR"), workspace)
        env = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", **places, **(env or {})}
        return finish([*wrapper, *drop, *map(str, command)], env, cwd=workspace, **popen)

    def ask_bare(self, command, **options):
        return answer_of(self.bare(command, **options))

    def host_name(self, name):
        """A guest's monitor stands for each of the task's processes."""
        is_hidden = self.backend.differs("hidden processes") and not name.startswith("sealcell-")
        return self.backend.monitor if is_hidden else name

    def pid_of(self, name):
        """The host's pid for this test's process of that name, once there is one."""
        name = self.host_name(name)

        def matches():
            return [pid for pid, found in host.processes(self.marker).items() if found == name]

        return host.wait_until(matches, f"a process named {name}")[0]

    def ledgers(self):
        state = self.sealcell.state
        return [*host.entries(state / "tasks"), *host.entries(state / "spares")]

    def sandbox_ids(self):
        """Only the names come from sealcell; test_leftovers.py checks them against the kernel's."""
        texts = [host.read_or_empty(ledger) for ledger in self.ledgers()]
        if self.sealcell.state.exists():
            texts.append(self.sealcell("audit", "export").stdout)
        return set(re.findall(r"sealcell-([0-9a-f]{16})", "\n".join(texts)))

    def resources(self):
        processes = host.processes(self.marker)
        words = {self.marker, *self.sandbox_ids()}
        found = {
            "processes": processes,
            "cgroups": host.cgroups(words),
            "mounts": host.mounts(words),
            "task folders": host.entries(self.task_root),
            "ledgers": self.ledgers(),
            "uid reservations": host.uid_reservations(words),
        }
        return {kind: items for kind, items in found.items() if items}

    def assert_nothing_left(self):
        assert self.resources() == {}

    def end_processes(self):
        def none_remain():
            pids = host.processes(self.marker)
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids

        host.wait_until(none_remain, "this test's processes to end")

    def close(self):
        pace.of_backend = 1
        left = self.resources()
        if left:
            self.end_processes()
            self.sealcell("recover")
        shutil.rmtree(self.folder, ignore_errors=True)
        assert left == {}
