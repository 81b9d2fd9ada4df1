"""What the tasks need around them: policies, an input, a project, an image and mock servers."""

import socket
import subprocess
import threading
from pathlib import Path

from soak.enclosure import Place
from soak.vault import Vault

PROFILES = {"process": "low", "namespace": "medium", "gvisor": "high"}
PATIENCE = 300
# The soak has a network namespace of its own, so any port is free.
MOCK_PORT = 8080
LISTEN_PORT = 8000
IMAGE, IMAGE_TEXT = "base", "from the image\n"
PROJECT_SECRET = "the project's secret"
# Enough for an unpacked copy, which is mounted copy-on-write.
MANY_FILES = "mkdir many; cd many; seq 1100 | xargs touch"
INPUT_TEXT = "from the input\n"
MOCK_REPLY = "from the mock\n"
MAKE_IMAGE = f"""
    tools="/bin/sh /bin/cat /bin/ls /bin/rm /bin/sleep"
    mkdir -p root/opt
    cp --parents --dereference $tools $(ldd $tools | grep -o '/[^ ]* (' | tr -d '(' | sort -u) root
    printf '{IMAGE_TEXT}' >root/opt/old
    tar -cf image.tar -C root .
"""
MAKE_PROJECT = f"""
    mkdir -p project/source && cd project
    echo old | tee source/changed source/deleted >untouched
    git init --quiet --template= && mkdir .git/hooks && git add .
    git -c user.name=T -c user.email=t@example.org commit --quiet --message=First
    echo "{PROJECT_SECRET}" >.env
"""


def answer(listener: socket.socket) -> None:
    while True:
        peer, _ = listener.accept()
        with peer:
            try:
                peer.recv(4096)
                peer.sendall(MOCK_REPLY.encode())
            except ConnectionError:
                pass  # its task was killed


class Stage:
    def __init__(self, program: Path, place: Place):
        self.program, self.place = str(program), place
        self.input = place.folder / "input"
        (self.input / "folder").mkdir(parents=True)
        (self.input / "folder" / "given").write_text(INPUT_TEXT)
        self.outputs = place.folder / "outputs"
        self.outputs.mkdir()
        self.project, self.image = place.folder / "project", place.folder / "image.tar"
        for script in (MAKE_PROJECT, MAKE_IMAGE):
            line = ["sh", "-ec", script]
            subprocess.run(line, cwd=place.folder, env=place.environment, check=True)
        self.vault = Vault(place.folder / "vault")
        self.environment = {**place.environment, "SSL_CERT_FILE": str(self.vault.certificate)}
        self.call("image", "import", IMAGE, str(self.image)).check_returncode()
        for backend, profile in PROFILES.items():
            for name, text in self.policies(backend).items():
                Path(self.policy(backend, name)).write_text(f'extends "{profile}"\n{text}\n')
        listener = socket.create_server(("127.0.0.1", MOCK_PORT))
        threading.Thread(target=answer, args=[listener], daemon=True).start()

    def policies(self, backend: str) -> dict[str, str]:
        layer = "" if backend == "process" else "; user root; writable image"
        return {
            "default": "",
            "network": f'network {{ allow "localhost" port {MOCK_PORT} at "127.0.0.1" }}',
            "credential": self.vault.policy,
            "listen": f"network {{ listen {LISTEN_PORT} }}",
            "image": f'image "{IMAGE}"{layer}',
        }

    def policy(self, backend: str, name: str) -> str:
        return str(self.place.folder / f"{backend}-{name}.policy")

    def run_line(self, backend: str, policy: str, *options: str) -> list[str]:
        return [self.program, "run", "--policy", self.policy(backend, policy), *options]

    def call(self, *words: str, **variables: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.program, *words],
            env={**self.environment, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
