"""Work in a named workspace outlives kills, power cuts and a full disk, for root and for a user."""

import contextlib
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import ROOT
from support import host
from support.box import CACHE, NOBODY, PIPES
from support.staging import ACCEPT_LIMITS, Caller

pytestmark = pytest.mark.only_on("root")
ACCEPT_ALL = (*ACCEPT_LIMITS, "--with", "accept weaker isolation")


class Worker:
    """A caller whose state folder is a small file system of its own."""

    def __init__(self, is_root):
        self.caller = Caller(is_root)
        self.started = []
        self.gates = self.caller.folder / "gates"
        self.gates.mkdir(0o755)
        self.caller.state.mkdir()
        options = f"size=96m,mode=700,uid={0 if is_root else NOBODY}"
        mount = f'mount -t tmpfs -o {options} state "$0" && echo && exec cat'
        line = ["unshare", "--mount", "sh", "-c", mount, self.caller.state]
        self.holder = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.holder.stdout.readline()
        self.state = Path(f"/proc/{self.holder.pid}/root{self.caller.state}")
        self.folder = self.state / "workspaces/default/w"
        self.stage = ["nsenter", "--mount", f"--target={self.holder.pid}"]

    def __call__(self, *words, status=0):
        done = self.caller.call(*words, stage=self.stage)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def arguments(self, command, options):
        grant = ("--with", f'filesystem {{ read "{self.gates}" }}')
        options = ["--workspace", "w", *grant, *ACCEPT_ALL, *options]
        return self.caller.run_arguments(command, options)

    def run(self, script, *options):
        return self(*self.arguments(["sh", "-c", script], options))

    def start(self, command, *options):
        line = self.caller.line(self.arguments(command, options), stage=self.stage)
        self.started.append(subprocess.Popen(line, env=self.caller.env, text=True, **PIPES))
        return self.started[-1]

    def start_script(self, script, *options):
        """Returns once the script has run; the task ends when its stdin is closed."""
        task = self.start(["sh", "-c", f"{script}; echo; cat"], *options)
        assert task.stdout.readline() == "\n", task.stderr.read()
        return task

    def saver(self):
        [ledger] = self.state.glob("tasks/*")
        lines = filter(None, ledger.read_text().splitlines())
        entries = [json.loads(line).get("resource", {}) for line in lines]
        return next(entry["pid"] for entry in entries if entry.get("lease") == "saver")

    def kill_with_saver(self, task):
        saver = self.saver()
        os.kill(saver, signal.SIGKILL)
        task.kill()
        task.communicate()

    @contextlib.contextmanager
    def full(self):
        with contextlib.suppress(OSError), (self.state / "filler").open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        yield
        (self.state / "filler").unlink()

    def ends(self):
        records = map(json.loads, self("audit", "export").stdout.splitlines())
        return [record for record in records if record.get("state") == "destroying"]

    def close(self):
        with self.caller, self.holder:
            for task in self.started:
                task.kill()
                task.wait()
            (self.state / "filler").unlink(missing_ok=True)
            self("recover")
            assert json.loads(self("audit", "verify", "--json").stdout)["unfinished"]["count"] == 0
            assert not (self.folder / "session").exists()


@pytest.fixture(params=[True, False], ids=["root", "user"])
def worker(request):
    worker = Worker(request.param)
    yield worker
    worker.close()


@pytest.mark.parametrize("policy", ["low", "medium"])
def test_killing_the_supervisor_loses_nothing_and_the_next_task_is_told(worker, policy):
    worker.run("echo one > first", "--policy", policy)
    task = worker.start_script("echo an hour of work > second", "--policy", policy)
    task.kill()
    task.communicate()
    after = worker.run("cat first second", "--policy", policy)
    assert after.stdout == "one\nan hour of work\n"
    assert "was interrupted; checkpoint 2 has all that it had written" in after.stderr
    saved = worker.ends()[1]["workspace"]["after"]
    assert (saved["checkpoint"], saved["recovered"]["from"]) == (2, "files")
    assert worker.run("true", "--policy", policy).stderr == ""


def test_recovery_saves_a_folder_on_the_host_before_it_removes_it(worker):
    worker.kill_with_saver(worker.start_script("echo dear > work", "--policy", "low"))
    worker("run", *ACCEPT_ALL, "true")
    assert list(worker.caller.tasks.iterdir()) == []
    assert worker.run("cat work", "--policy", "low").stdout == "dear\n"


@pytest.mark.parametrize("was_synced", [False, True])
def test_after_a_restart_a_folder_on_the_host_counts_only_if_it_was_synced(worker, was_synced):
    worker.run("echo saved > work", "--policy", "low")
    task = worker.start_script("echo torn > work; head -c 2M /dev/urandom > big", "--policy", "low")
    saver, note = worker.saver(), worker.folder / "unsynced"
    note.write_text('{"boot": "an earlier one"}')
    if was_synced:
        with worker.full():
            task.communicate()
            os.kill(saver, signal.SIGKILL)
    else:
        worker.kill_with_saver(task)
    after = worker.run("cat work", "--policy", "low")
    assert after.stdout == ("torn\n" if was_synced else "saved\n")


MOVING_DATA = """
import mmap, os, time
file = os.open("moving", os.O_RDWR | os.O_CREAT)
os.ftruncate(file, 1 << 40)
pages, step, until = mmap.mmap(file, 0), 1 << 16, time.monotonic() + 25
while time.monotonic() < until:
    for at in range(0, 64 * step, step):
        pages[at] = 1
        pages.madvise(mmap.MADV_REMOVE, at, step)
"""


@pytest.mark.slow
def test_holes_punched_during_an_autosave_do_not_hold_up_the_end(worker):
    task = worker.start(["python3", "-c", MOVING_DATA], "--disk", "32MiB")
    assert task.communicate(timeout=120) == ("", "") and task.returncode == 0


def test_the_next_task_is_told_what_could_not_be_saved(worker):
    task = worker.start_script("mkfifo pipe")
    task.kill()
    task.communicate()
    assert "cannot be kept (1)" in worker.run("true").stderr


def test_the_next_task_is_told_when_work_was_lost(worker):
    worker.run("echo one > first")
    worker.kill_with_saver(worker.start_script("echo two > second"))
    after = worker.run("ls")
    assert after.stdout == "first\n" and "later changes are lost" in after.stderr


@pytest.mark.slow
def test_what_outlasts_a_power_cut_is_less_than_a_minute_old(worker):
    """Killing the saver too takes all that a power cut would: the files were only in memory."""
    task = worker.start_script("echo dear > work")
    session = worker.folder / "session"
    host.wait_until(lambda: "autosave" in session.read_text(), "an autosave", 60)
    worker.kill_with_saver(task)
    after = worker.run("cat work")
    assert after.stdout == "dear\n" and "checkpoint 1 has its files as of" in after.stderr


@pytest.mark.parametrize("policy", ["low", "medium"])
@pytest.mark.parametrize("rescuer", ["recover", "the next task"])
def test_a_full_state_folder_is_said_first_and_costs_no_work(worker, policy, rescuer):
    task = worker.start_script("head -c 2M /dev/urandom > work; cksum work >&2", "--policy", policy)
    with worker.full():
        checksum, said = task.communicate()[1].splitlines()[:2]
        assert task.returncode == 125
        assert said.startswith("sealcell: the task's changes were not saved") and "No space" in said
        worker.caller.call("recover", stage=worker.stage)
    if rescuer == "recover":
        worker("recover")
    assert worker.run("cksum work", "--policy", policy).stdout == f"{checksum}\n"


@pytest.mark.microvm
@pytest.mark.parametrize("worker", [True], indirect=True, ids=["root"])
@pytest.mark.parametrize("end", ["exit", "kill"])
def test_a_full_state_folder_costs_no_work_that_was_on_a_guests_disk(worker, end):
    worker.caller.env["SEALCELL_CACHE"] = os.environ.get("SEALCELL_CACHE", str(CACHE))
    microvm = ("--backend", "microvm", "--with", "accept emulation")
    task = worker.start_script("head -c 2M /dev/urandom > work; cksum work >&2", *microvm)
    with worker.full():
        if end == "kill":
            task.kill()
        checksum = task.communicate()[1].splitlines()[0]
        worker.caller.call("recover", stage=worker.stage)
    assert worker.run("cksum work").stdout == f"{checksum}\n"


def test_a_run_in_a_copy_of_the_state_folder_leaves_the_originals_saver_alone(worker):
    task = worker.start_script("echo dear > work")
    copy = worker.caller.folder / "copy"
    subprocess.run([*worker.stage, "cp", "-a", worker.caller.state, copy], check=True)
    in_copy = ["env", f"SEALCELL_STATE={copy}"]
    arguments = worker.arguments(["true"], ())
    assert worker.caller.call(*arguments, stage=worker.stage, as_caller=in_copy).returncode == 0
    task.kill()
    task.communicate()
    assert worker.run("cat work").stdout == "dear\n"


def test_what_was_saved_opens_under_the_same_limit(worker):
    links = "head -c 3M /dev/urandom > a; for i in 1 2 3 4 5 6; do ln a a$i; done"
    worker.run(f"{links}; truncate -s 5G sparse; cat /dev/zero > rest || true", "--disk", "16MiB")
    script = "rm rest; echo new > a; cat a6; du -k sparse"
    assert worker.run(script, "--disk", "16MiB").stdout == "new\n0\tsparse\n"


def test_a_changed_byte_stores_one_chunk(worker):
    worker.run("head -c 24M /dev/urandom > big")
    worker.run("echo | dd of=big bs=1 seek=9999999 conv=notrunc")
    log = json.loads(worker("workspace", "log", "--json", "w").stdout)
    stored = [entry["stored_bytes"] for entry in log["checkpoints"] if entry.get("task")]
    assert stored[0] > 24 << 20 and stored[1] < 300_000


def test_a_kill_while_locked_folders_are_read_keeps_their_modes(worker):
    script = "mkdir -p a/b; head -c 40M /dev/urandom > a/b/big; chmod 0 a/b/big a/b; chmod 644 a"
    task = worker.start_script(script)
    task.stdin.close()
    host.wait_until(lambda: list(worker.folder.glob("*/pack-*")), "the save to begin")
    task.kill()
    task.wait()
    modes = worker.run("stat -c %a a; chmod 700 a; stat -c %a a/b").stdout
    assert modes == "644\n0\n"


@pytest.mark.parametrize("seed", range(2))
def test_acknowledged_work_is_always_found_again(worker, seed):
    chance = random.Random(seed)
    program = (ROOT / "tests/support/random_tree.py").read_text()
    acknowledged = {}
    for turn in range(8):
        gate = worker.gates / str(turn)
        task = worker.start(["python3", "-IS", "-", f"{seed}-{turn}", "60", str(gate)])
        task.stdin.write(program)
        task.stdin.close()
        found, changed = task.stdout.readline(), task.stdout.readline()
        assert changed, task.stderr.read()
        assert json.loads(found) == acknowledged
        acknowledged = json.loads(changed)
        with worker.full() if chance.random() < 0.3 else contextlib.nullcontext():
            if chance.random() < 0.7:
                gate.touch()
                time.sleep(chance.random() * 0.05)
            if not gate.exists() or chance.random() < 0.5:
                task.kill()
            task.wait()
    assert len(acknowledged) > 100
