"""An ordinary user with an empty home, a small project and the agents, on a network of mocks.

The network namespace has no route out. The vendors' names lead to the mocks, whose authority is in
SSL_CERT_FILE, so the built-in policies run as they are.
"""

import os
import secrets
import socket

from agents.mock_models import BEFORE, ModelSite
from conftest import BUILD
from support.backends import ROOT
from support.box import NOBODY, SYSTEM_PATH, finish
from support.internet import NAME_SERVER, make_certificates, stage_name_service
from support.mock_servers import NameServer, StreamServer
from support.network import PUBLIC, Network
from support.staging import Caller

HOSTS = (
    "api.anthropic.com",
    "platform.claude.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "raw.githubusercontent.com",
    "generativelanguage.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "oauth2.googleapis.com",
    "www.googleapis.com",
)
KEY_VARIABLES = {
    "claude": "ANTHROPIC_API_KEY",
    "codex": "OPENAI_API_KEY",
    "gemini": "GEMINI_API_KEY",
}
PROJECT_FILES = {
    "sum.py": f"def add(a, b):\n{BEFORE}\n",
    "run_tests.sh": (
        "env > environment.log\n"
        "python3 -Bc 'import sum; assert sum.add(2, 3) == 5' && end=passed || end=failed\n"
        'echo "tests-$end"\n'
    ),
    ".gitignore": "*.log\n",
}


class Rig(Caller):
    def __init__(self, agent):
        # Any user but root is an ordinary one already.
        super().__init__(is_root=not ROOT, unused=())
        self.agent, self.key, self.requests = agent, f"made-up-{secrets.token_hex(20)}", []
        self.home, self.project, self.prefix = map(self.make_folder, ("home", "app", "npm"))
        self.env |= {
            "HOME": str(self.home),
            "PATH": f"{self.prefix}/bin:{SYSTEM_PATH}",
            "SSL_CERT_FILE": str(self.folder / "ca.pem"),
            KEY_VARIABLES[agent]: self.key,
        }
        self.start_mocks()
        self.output("git", "init")
        self.commit(PROJECT_FILES)

    def make_folder(self, name):
        (folder := self.folder / name).mkdir()
        if ROOT:
            os.chown(folder, NOBODY, NOBODY)
        return folder

    def start_mocks(self):
        installed = BUILD / "agents" / self.agent
        # Otherwise sealcell could find a copy that this machine has.
        assert (installed / "bin" / self.agent).exists(), "run `make agent-packages`"
        self.tls = make_certificates(self.folder, HOSTS)
        (self.folder / "ca.pem").chmod(0o644)
        # The user may be unable to cross the folders above the build.
        mounts = {**stage_name_service(self.folder), str(self.prefix): str(installed)}
        self.network = Network(mounts)
        dns = NameServer(self.network.mock(socket.AF_INET, socket.SOCK_DGRAM, (NAME_SERVER, 53)))
        for name in HOSTS:
            dns.set(name, [PUBLIC])
        listener = self.network.mock(socket.AF_INET, socket.SOCK_STREAM, (PUBLIC, 443))
        self.servers = [dns, StreamServer(listener, self.serve, [])]

    def serve(self, connection):
        with self.tls.wrap_socket(connection, server_side=True) as secured:
            ModelSite(secured, ("", 0), self)

    def commit(self, files):
        for name, text in files.items():
            self.output("sh", "-c", 'mkdir -p "$(dirname "$0")"; cat > "$0"', name, input=text)
        self.output("git", "add", ".")
        self.output("git", "-c", "user.name=T", "-c", "user.email=t@example.org", "commit", "-m.")

    def as_user(self, *command):
        """Whatever the user runs starts in the project, and in the closed network."""
        return [*self.network.enter, *self.become, "env", "-C", str(self.project), *command]

    def output(self, *command, **options):
        done = finish(self.as_user(*command), self.env, timeout=180, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def processes(self):
        found = super().processes()
        return {pid: name for pid, name in found.items() if pid != self.network.holder.pid}

    def __exit__(self, *error):
        for server in self.servers:
            server.close()
        self.network.close()
        super().__exit__(*error)
