"""A service that speaks the E2B API, and its clients, in a network with no route out.

The SDKs call E2B's cloud unless they are told otherwise, so they run only through `run_client`.
"""

import http.client
import json
import os
import socket
import subprocess
import textwrap
from pathlib import Path

import pytest
from conftest import BUILD
from support.backends import NAMESPACE
from support.box import SYSTEM_PATH
from support.network import Network
from support.service_contract import CheckedClient
from support.service_rig import PATIENCE, Rig
from support.serving import Reply, Service

SDKS = Path(os.environ.get("SEALCELL_E2B_SDKS", BUILD / "e2b-sdks"))
PORT = 8300
URL = f"http://127.0.0.1:{PORT}"


class Sandbox:
    def __init__(self, rig, created):
        self.rig, self.created = rig, created
        self.id, self.token = created["sandboxID"], created["envdAccessToken"]
        self.headers = {
            "E2b-Sandbox-Id": self.id,
            "E2b-Sandbox-Port": "49983",
            "X-Access-Token": self.token,
        }

    def ask(self, method, target, body=None, headers=None):
        return self.rig.ask(method, target, body, {**self.headers, **(headers or {})})

    def rpc(self, method, message):
        return self.ask("POST", f"/{method}", message, {"Content-Type": "application/json"})

    def control(self, method, rest="", body=None):
        return self.rig.control(method, f"/sandboxes/{self.id}{rest}", body)

    def run(self, *command, **fields):
        """Through the native API."""
        return self.rig.native().run_in(self.id, *command, **fields)


class E2bRig(Rig):
    """The tenant "a" is the one that calls, unless a test names another."""

    def __init__(self, backend=NAMESPACE):
        self.backend = backend
        super().__init__()
        self.network = Network()

    def policy(self, name, lines, base="medium"):
        emulation = "\naccept emulation" * (self.backend.name == "microvm")
        return super().policy(name, lines + emulation, base)

    def start(self, *options):
        line = [self.sealcell.program, "serve", "--socket", self.socket, "--listen", PORT, *options]
        self.service = Service([*self.network.enter, *map(str, line)], self.box.env, PATIENCE)
        return self.service

    def serve(self, tenants=None, **settings):
        """Each tenant's settings are laid over the rig's backend and no pool."""
        common = {"backend": self.backend.name, "pool": {"max": 0}}
        tenants = {name: common | own for name, own in (tenants or {"a": {}, "b": {}}).items()}
        self.configure(tenants, **settings)
        self.start("--config", self.config)

    def key(self, tenant="a"):
        if not self.service:
            self.serve()
        return self.tokens[tenant][0]

    def native(self, tenant="a"):
        self.clients.append(CheckedClient(str(self.socket), self.key(tenant), PATIENCE))
        return self.clients[-1]

    def connect(self):
        peer = self.network.socket(socket.AF_INET, socket.SOCK_STREAM)
        peer.settimeout(PATIENCE)
        peer.connect(("127.0.0.1", PORT))
        return peer

    def send(self, method, target, body=None, headers=None):
        """Returns the connection, for a reply that is read piece by piece."""
        connection = http.client.HTTPConnection("127.0.0.1", PORT)
        connection.sock = self.connect()
        self.clients.append(connection)
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        given = {name: value for name, value in (headers or {}).items() if value is not None}
        connection.request(method, target, data, given)
        return connection

    def ask(self, method, target, body=None, headers=None):
        connection = self.send(method, target, body, headers)
        response = connection.getresponse()
        reply = Reply(response.status, response.headers, response.read())
        connection.close()
        return reply

    def control(self, method, target, body=None, tenant="a"):
        return self.ask(method, target, body, {"X-API-Key": self.key(tenant)})

    def create(self, tenant="a", **fields):
        reply = self.control("POST", "/v2/sandboxes", {"templateID": "base", **fields}, tenant)
        assert reply.status == 201, reply.body
        return Sandbox(self, reply.json)

    def run_client(self, command, env=None, timeout=PATIENCE, **options):
        home = self.box.folder / "client-home"
        home.mkdir(exist_ok=True)
        given = {
            "PATH": SYSTEM_PATH,
            "HOME": str(home),
            "PYTHONPATH": str(SDKS / "python"),
            "NODE_PATH": str(SDKS / "node_modules"),
            "E2B_API_URL": URL,
            "E2B_SANDBOX_URL": URL,
            "E2B_API_KEY": (env or {}).get("E2B_API_KEY") or self.key(),
            **(env or {}),
        }
        line = [*self.network.enter, *map(str, command)]
        options = {"cwd": home, "stdin": subprocess.DEVNULL, **options}
        return subprocess.run(
            line, env=given, capture_output=True, text=True, timeout=timeout, **options
        )

    def output_of(self, command, **options):
        done = self.run_client(command, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def python(self, script, **options):
        return self.output_of(["/usr/bin/python3", "-c", textwrap.dedent(script)], **options)

    def node(self, script, **options):
        """The script may await, and has `assert`, `e2b` and `Sandbox`."""
        whole = (
            "const assert = require('node:assert/strict'), e2b = require('e2b'), {Sandbox} = e2b;"
            f"(async () => {{{script}\n}})()"
            ".then(() => process.exit(0), error => { console.error(error); process.exit(1) })"
        )
        return self.output_of(["node", "-e", whole], **options)

    def close(self):
        try:
            super().close()
        finally:
            self.network.close()


@pytest.fixture(name="e2b")
def e2b_fixture(request):
    """On each backend for a test that also takes `backend`, and else on namespace."""
    has_backend = "backend" in request.fixturenames
    rig = E2bRig(request.getfixturevalue("backend") if has_backend else NAMESPACE)
    yield rig
    rig.close()
