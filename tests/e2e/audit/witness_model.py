"""Witnesses on loopback, with made-up keys: a small one written from C2SP's tlog-witness and
tlog-cosignature, and the real litewitness."""

import base64
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519
from support.audit_model import b64, sha256, tree_hash
from support.host import wait_until

SOME_TIME = 1_900_000_000
SOME_TIME_TEXT = "2030-03-17T17:46:40Z"


class Cosigner:
    def __init__(self, name):
        self.name = name
        self.key_name = f"example.org/{name}"
        self.secret = ed25519.Ed25519PrivateKey.from_private_bytes(sha256(name.encode()))
        raw = serialization.Encoding.Raw, serialization.PublicFormat.Raw
        self.public = self.secret.public_key().public_bytes(*raw)
        self.url = ""

    def key_id(self):
        return sha256(self.key_name.encode() + b"\n\4" + self.public)[:4]

    def key(self):
        return f"{self.key_name}+{self.key_id().hex()}+{b64(bytes([4]) + self.public)}"

    def line(self, note, when=SOME_TIME):
        body = note.partition("\n\n")[0]
        signature = self.secret.sign(f"cosignature/v1\ntime {when}\n{body}\n".encode())
        encoded = b64(self.key_id() + when.to_bytes(8, "big") + signature)
        return f"\N{EM DASH} {self.key_name} {encoded}\n"

    def cosign(self, note, when=SOME_TIME):
        return note + self.line(note, when)


def trust_text(*witnesses, needs="all", logs=()):
    lines = [f"log {key}" for key in logs]
    lines += [f"witness {one.name} {one.key()} {one.url}" for one in witnesses]
    lines.append(f"group everyone {needs} {' '.join(one.name for one in witnesses)}")
    return "\n".join([*lines, "quorum everyone\n"])


def consistency_proof(lines, old_size, is_whole=True):
    """RFC 6962, section 2.1.2, in base64."""
    if old_size == len(lines):
        return [] if is_whole else [b64(tree_hash(lines))]
    split = 1 << (len(lines) - 1).bit_length() - 1
    left, right = lines[:split], lines[split:]
    if old_size <= split:
        return consistency_proof(left, old_size, is_whole) + [b64(tree_hash(right))]
    return consistency_proof(right, old_size - split, False) + [b64(tree_hash(left))]


def extends(old_size, old_root, size, root, proof):
    """RFC 9162, section 2.1.4.2."""
    if old_size in (0, size):
        return not proof and (old_size == 0 or old_root == root)
    if old_size & (old_size - 1) == 0:
        proof = [old_root, *proof]
    first, second = old_size - 1, size - 1
    while first & 1:
        first, second = first >> 1, second >> 1
    old = new = proof[0] if proof else b""
    for node in proof[1:]:
        if first & 1 or first == second:
            old, new = sha256(b"\1" + node + old), sha256(b"\1" + node + new)
            while first and not first & 1:
                first, second = first >> 1, second >> 1
        else:
            new = sha256(b"\1" + new + node)
        first, second = first >> 1, second >> 1
    return (old, new, second) == (old_root, root, 0)


def is_signed(note, key):
    body, _, signatures = note.partition("\n\n")
    public = ed25519.Ed25519PublicKey.from_public_bytes(base64.b64decode(key.split("+", 2)[2])[1:])
    try:
        public.verify(base64.b64decode(signatures.split()[2])[4:], f"{body}\n".encode())
    except InvalidSignature:
        return False
    return True


class Witness(Cosigner):
    def __init__(self, name):
        super().__init__(name)
        self.keys, self.heads = {}, {}
        self.time = None

    def add_key(self, key):
        self.keys.setdefault(key.partition("+")[0], []).append(key.strip())

    def answer(self, request):
        head, _, note = request.partition("\n\n")
        old, *proof = head.split("\n")
        origin, size, root = note.split("\n")[:3]
        if origin not in self.keys:
            return 404, "unknown log\n"
        if not any(is_signed(note, key) for key in self.keys[origin]):
            return 403, "invalid signature\n"
        seen = self.heads.get(origin, (0, b""))
        if old != f"old {seen[0]}":
            return 409, f"{seen[0]}\n"
        offered = int(size), base64.b64decode(root)
        if not extends(*seen, *offered, [base64.b64decode(node) for node in proof]):
            return 422, "bad proof\n"
        self.heads[origin] = offered
        return 200, self.line(note, self.time or int(time.time()))


@contextmanager
def small_witness(name, tls=None):
    witness = Witness(name)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = self.rfile.read(int(self.headers["Content-Length"])).decode()
            status, body = witness.answer(request) if self.path == "/add-checkpoint" else (400, "")
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        witness.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield witness
        finally:
            server.shutdown()


class LiteWitness(Cosigner):
    def __init__(self, name, programs, folder):
        super().__init__(name)
        self.programs, self.database = programs, folder / f"{name}.db"
        self.origins = set()

    def control(self, action, *args):
        command = [self.programs / "witnessctl", action, "-db", self.database, *args]
        subprocess.run(command, check=True, capture_output=True)

    def add_key(self, key):
        origin = key.partition("+")[0]
        if origin not in self.origins:
            self.control("add-log", "-origin", origin)
        self.origins.add(origin)
        self.control("add-key", "-origin", origin, "-key", key.strip())


@contextmanager
def started(command, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield
        finally:
            process.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def real_witness(name, programs, folder):
    """litewitness keeps its key in an ssh-agent, so this starts one that holds nothing else."""
    witness = LiteWitness(name, programs, folder)
    agent = folder / "agent"
    secret = witness.secret.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )
    fingerprint = b64(sha256(b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + witness.public)).rstrip("=")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    env = {"PATH": "/usr/bin:/bin", "HOME": str(folder), "SSH_AUTH_SOCK": str(agent)}
    with ExitStack() as running:
        running.enter_context(started(["ssh-agent", "-D", "-a", agent], env=env))
        wait_until(agent.exists, "the agent's socket")
        subprocess.run(["ssh-add", "-q", "-"], input=secret, env=env, check=True)
        command = [programs / "litewitness", "-name", witness.key_name, "-db", witness.database]
        command += ["-ssh-agent", agent, "-key", f"SHA256:{fingerprint}"]
        running.enter_context(started([*command, "-listen", f"127.0.0.1:{port}"], env=env))
        wait_until(lambda: is_listening(port), "litewitness")
        witness.url = f"http://127.0.0.1:{port}"
        yield witness
