"""Runs a job that takes several sealcell commands, of which its fate strikes at most one.

The job goes on after the blow, as its user would, so every later command must work.
"""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from soak import processes
from soak.direct import ends_within
from soak.expecting import FAILURES, Unexpected, expect
from soak.jobs import Job
from soak.outcome import Outcome
from soak.stage import PATIENCE, Stage

Process = subprocess.Popen[bytes]
Talk = Callable[[Process], None]


@dataclass(frozen=True)
class Done:
    status: int
    stdout: str
    stderr: str
    is_struck: bool

    @property
    def json(self) -> Any:
        return json.loads(self.stdout)


class Workflow:
    def __init__(self, stage: Stage, job: Job, delay: float):
        self.stage, self.job, self.delay = stage, job, delay
        self.folder = stage.place.folder / "work" / job.id
        self.outcome = Outcome()
        self.task_count = 0

    @property
    def last_task(self) -> str:
        return f"{self.job.id}-{self.task_count}"

    def strike(self, process: Process, line: list[str]) -> None:
        fate = self.job.fate
        inits = processes.inits(process.pid) if fate == "kill init" else []
        if fate == "cancel":
            self.outcome.blow = fate
            processes.kill(process.pid, signal.SIGTERM)
        elif inits:
            self.outcome.blow = fate
            processes.kill(inits[0])
        elif fate == "kill all" and "--task-id" in line:
            self.outcome.blow = fate
            processes.kill_together([process.pid, *processes.with_command_line(line)])
        else:
            self.outcome.blow = "kill supervisor"
            processes.kill(process.pid)

    def attend(self, process: Process, line: list[str], talk: Talk | None) -> None:
        """Until it ends. It is not reaped here, so the blow cannot reach another process."""
        start = time.monotonic()
        timer = threading.Timer(self.delay - self.outcome.seconds, self.strike, [process, line])
        is_due = self.job.fate != "none" and not self.outcome.blow
        if is_due:
            timer.start()
        try:
            if talk:
                talk(process)
            if not ends_within(process, PATIENCE):
                raise Unexpected(f"{line[1:]} never ended")
        finally:
            timer.cancel()
            if is_due:
                timer.join()
            self.outcome.seconds += time.monotonic() - start

    def call(self, *words: object, talk: Talk | None = None) -> Done:
        """Must succeed unless it is struck. With `talk`, stdin and stdout are pipes for that."""
        line, blow = [self.stage.program, *map(str, words)], self.outcome.blow
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            with subprocess.Popen(
                line,
                bufsize=0,
                env=self.stage.environment,
                stdin=subprocess.PIPE if talk else subprocess.DEVNULL,
                stdout=subprocess.PIPE if talk else stdout,
                stderr=stderr,
            ) as process:
                try:
                    self.attend(process, line, talk)
                finally:
                    process.kill()
            # Without moving the offset, which a saver or the like may still share.
            said = [os.pread(file.fileno(), 1 << 20, 0).decode() for file in (stdout, stderr)]
        done = Done(process.returncode, said[0], said[1], self.outcome.blow != blow)
        if done.status and not done.is_struck:
            raise Unexpected(f"{line[1:3]} exited {done.status}: {done.stderr}{done.stdout:.600}")
        return done

    def read(self, *words: object) -> Any:
        """Runs a command that changes nothing, so it is not worth a blow."""
        done = self.stage.call(*map(str, words), "--json")
        expect(done.returncode, 0, f"{words} said {done.stdout:.600}{done.stderr} and exited")
        return json.loads(done.stdout)

    def complete(self, *words: object, unless: Callable[[], bool] = lambda: False) -> None:
        """Runs a struck command again, `unless` it has had its effect."""
        if self.call(*words).status and not unless():
            self.call(*words)

    def task_words(self, script: str, *options: object, policy: str = "default") -> list[object]:
        self.task_count += 1
        chosen = ["--policy", self.stage.policy(self.job.backend, policy)]
        named = ["--task-id", self.last_task]
        return [*chosen, *named, *options, "--", "sh", "-ec", script, self.last_task]

    def task(self, script: str, *options: object, policy: str = "default") -> Done:
        return self.call("run", *self.task_words(script, *options, policy=policy))

    def output(self, script: str, *options: object) -> str:
        """Of a task that may run twice."""
        done = self.task(script, *options)
        return (self.task(script, *options) if done.is_struck else done).stdout

    def run(self, steps: Callable[["Workflow"], None]) -> Outcome:
        self.folder.mkdir(parents=True)
        try:
            steps(self)
            shutil.rmtree(self.folder)
            self.outcome.result = {"reason": "workflow"}
        except FAILURES as failure:
            self.outcome.faults.append(f"after {self.outcome.blow or 'no blow'}, {failure}")
        return self.outcome


def wait_for(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise Unexpected(f"it waited in vain for {what}")
        time.sleep(0.02)
