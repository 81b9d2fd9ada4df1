"""One build of sealcell with a home folder of its own, which holds its state."""

import contextlib
import json
import os
import stat
import subprocess

from conftest import SLOWDOWN
from support.backends import NAMESPACE
from support.box import Box, finish
from support.serving import Client, Service

PATIENCE = 240 * SLOWDOWN


class Installation(Box):
    def __init__(self, program, internet):
        super().__init__(NAMESPACE)
        self.use(program)
        self.socket = self.folder / "api.sock"
        internet.admit(self)

    def use(self, program):
        self.sealcell.program = str(program)

    def take_copy_of(self, home):
        subprocess.run(["cp", "-a", f"{home}/.", self.home], check=True)

    def call(self, *arguments, status=0, **popen):
        """What a command prints, as bytes. It runs in the home folder, among the mocks."""
        line = [*self.wrapper, "env", "-C", self.home, self.sealcell.program, *arguments]
        done = finish(list(map(str, line)), self.env, timeout=120, text=False, **popen)
        assert done.returncode == status, (arguments, done.stdout[:4000], done.stderr)
        return done.stdout

    def json(self, *arguments, **options):
        return json.loads(self.call(*arguments, "--json", **options))

    def task(self, script, *options, **popen):
        line = ["run", "--json", *options, "--", "sh", "-ec", script]
        return json.loads(self.call(*line, **popen))

    def records_of(self, task, tenant=None):
        scope = ["--tenant", tenant] if tenant else []
        return self.json("audit", "show", task, *scope)["records"]

    @contextlib.contextmanager
    def serving(self, *options):
        line = [*self.wrapper, self.sealcell.program, "serve", "--socket", self.socket, *options]
        service = Service(line, self.env, PATIENCE)
        try:
            yield service
        finally:
            service.stop()

    def client(self, token):
        return contextlib.closing(Client(str(self.socket), token, PATIENCE))


def describe_tree(folder):
    """Maps each path to its type and mode, its modification time, and its content."""
    described = {}
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders + files):
            status = os.lstat(path)
            content = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
            if stat.S_ISREG(status.st_mode):
                with open(path, "rb") as file:
                    content = file.read()
            described[os.path.relpath(path, folder)] = (status.st_mode, status.st_mtime_ns, content)
    return described
