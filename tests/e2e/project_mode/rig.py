"""An ordinary user's project, with its tasks and its history."""

import contextlib
import subprocess

from support import host, random_tree
from support.repository import GIT
from support.staging import ACCEPT_LIMITS

REPOSITORY = f"""
    mkdir src; echo one > src/a; echo two > src/b; echo three > c; ln -s src/a link
    git init -q .; git add .; {GIT} commit -qm one; echo draft > notes
"""


class Project:
    def __init__(self, caller):
        self.caller = caller
        self.path = caller.folder / "app"
        self.options = ["--project", str(self.path), *ACCEPT_LIMITS]
        self.shell("mkdir app", cwd=caller.folder)

    def shell(self, script, cwd=None):
        """On the host, as the project's owner."""
        line = [*self.caller.become, "sh", "-ec", script]
        return subprocess.check_output(line, cwd=cwd or self.path, env=self.caller.env, text=True)

    def task(self, script, *options, **expected):
        return self.caller.run(["sh", "-ec", script], *self.options, *options, **expected)

    @contextlib.contextmanager
    def running(self, script):
        command = ["sh", "-ec", f"{script}\necho done; exec sleep 600"]
        with self.caller.running(command, *self.options) as process:
            assert process.stdout.readline() == b"done\n"
            yield process

    def command(self, *words, status=0, **stages):
        return self.caller.answer("project", *words, "--json", self.path, status=status, **stages)

    def undo(self, *options, **expected):
        return self.command("undo", *options, **expected)

    def log(self):
        return self.command("log")["tasks"]

    def tree(self):
        """Each path's mode and content."""
        found = random_tree.describe(bytes(self.path), {}, {})
        modes = {path: facts[:1] + facts[4:] for path, facts in found.items()}
        return {".": self.path.stat().st_mode, **modes}

    def history(self):
        [folder] = (self.caller.state / "project-history").glob("[0-9a-f]*")
        return folder

    def stored(self):
        return b"".join(path.read_bytes() for path in self.history().glob("*/pack-*"))

    def wait_for_its_step_to_end(self, count):
        record = self.history() / str(2 * count) / "record"
        host.wait_until(record.exists, "the checkpoint after the task")


def reasons(entries):
    return {entry["path"]: entry.get("reason") or entry["change"] for entry in entries}
