"""Services of one test's own, which must leave nothing behind and a log that verifies."""

import contextlib
import json
import os
import signal

import pytest
from conftest import SLOWDOWN
from support import host
from support.backends import NAMESPACE
from support.box import Box
from support.service_contract import CheckedClient
from support.serving import Service, new_token

PATIENCE = 240 * SLOWDOWN
# It ends by itself once the test writes to the file that its first argument names.
GATED = ["sh", "-c", 'echo waiting; until [ -s "$0" ]; do sleep 0.02; done; echo through']


class Rig:
    def __init__(self):
        self.box = Box(NAMESPACE)
        self.sealcell = self.box.sealcell
        self.socket = self.box.folder / "api.sock"
        self.config = self.box.home / "service.json"
        self.gates = self.box.make_folder("gates", 0o755)
        self.gated_policy = self.policy("gated", f'filesystem {{ read "{self.gates}" }}')
        self.tokens = {}
        self.service = None
        self.clients = []

    def policy(self, name, lines, base="medium"):
        path = self.box.home / f"{name}.policy"
        path.write_text(f'extends "{base}"\n{lines}\n')
        return str(path)

    def configure(self, tenants, **settings):
        """Each tenant keeps its token from one call to the next."""
        described = {}
        for name, tenant in tenants.items():
            _, sha256 = self.tokens.setdefault(name, new_token())
            policies = {"default": self.gated_policy}
            described[name] = {"token_sha256": sha256, "policies": policies, **tenant}
        self.config.write_text(json.dumps({"tenants": described, **settings}))

    def start(self, *options):
        line = [self.sealcell.program, "serve", "--socket", self.socket, *map(str, options)]
        self.service = Service([*self.box.wrapper, *line], self.box.env, PATIENCE)
        return self.service

    def serve(self, tenants, *options, **settings):
        self.configure(tenants, **settings)
        self.start("--config", self.config, *options)
        return [self.client(name) for name in tenants]

    def serve_owner(self, *options):
        self.start("--policy", self.gated_policy, *options)
        return self.client()

    def client(self, tenant=None, token=None):
        token = self.tokens[tenant][0] if tenant else token
        self.clients.append(CheckedClient(self.service.address, token, PATIENCE))
        return self.clients[-1]

    def gated(self, name):
        return {"task_id": name, "command": [*GATED, str(self.gates / name)]}

    def hold(self, client, name):
        """Submits a task that runs until `release`, and returns its first state."""
        return client.ok("POST", "/v1/tasks?wait=false", self.gated(name))["state"]

    def release(self, name):
        (self.gates / name).write_text("go")

    def await_running(self, *names):
        def are_running():
            tasks = json.loads(self.sealcell("ps", "--json").stdout)["tasks"]
            return set(names) <= {task["task_id"] for task in tasks if task["state"] == "running"}

        host.wait_until(are_running, f"{names} to run", PATIENCE)

    def records(self, kind, **fields):
        wanted = {"type": kind, **fields}.items()
        return [record for record in self.sealcell.records() if wanted <= record.items()]

    def await_records(self, kind, **fields):
        """For the service's own records, which it commits in the background."""
        host.wait_until(lambda: self.records(kind, **fields), f"a {kind} record", PATIENCE)
        return self.records(kind, **fields)

    def pids(self, name):
        """The kernel keeps 15 characters of a name."""
        family = host.descendants(self.service.process.pid)
        return [pid for pid, found in family.items() if found == name[:15]]

    def kill(self, pids):
        """Stopped first, so that none of them gets to tidy up after another."""
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)

    def close(self):
        try:
            if self.service and self.service.process.poll() is None:
                self.service.process.send_signal(signal.SIGINT)  # so the drain is cut short
                assert self.service.stop() == 0, self.service.said
            if self.service:
                assert not self.socket.exists()
                assert self.sealcell("audit", "verify").returncode == 0
        finally:
            for client in self.clients:
                client.close()
            self.box.close()


@pytest.fixture(name="rig")
def rig_fixture():
    rig = Rig()
    yield rig
    rig.close()
