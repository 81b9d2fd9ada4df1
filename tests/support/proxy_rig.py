"""Drives sealcell-proxy through its contract, in a network namespace with no route out."""

import contextlib
import datetime
import json
import socket
import ssl
import struct
import subprocess
import threading

import pytest
from conftest import BUILD, SLOWDOWN
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support.backends import ADMIN, ROOT
from support.network import Network

HOST = "api.example.org"
HOST_ADDRESS = "198.19.0.2"
NAME_SERVER = ("127.0.0.53", 53)
TIMEOUT = 5 * SLOWDOWN
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
HOSTS = f"""127.0.0.1 localhost {HOST} other.example.org
10.77.0.1 private.example.org mixed.example.org
127.0.0.2 mixed.example.org
127.0.0.1 mixed.example.org
"""
LAUNCH = """{ [ ! -d "$1/etc" ] || mount --bind "$1/etc" /etc; } &&
mount --bind "$1/hosts" /etc/hosts && mount --bind "$1/resolv.conf" /etc/resolv.conf &&
exec 153<&"$2" 154<&"$3" && exec "$4" 3<&153 4<&154 5>>"$5"
"""


def read_until(peer, end=b"\r\n\r\n"):
    data = b""
    while not data.endswith(end) and (byte := peer.recv(1)):
        data += byte
    return data


def read_exactly(peer, count):
    data = bytearray()
    while len(data) < count and (piece := peer.recv(count - len(data))):
        data += piece
    return bytes(data)


def read_all(peer):
    return b"".join(iter(lambda: peer.recv(1 << 16), b""))


def read_chunks(peer):
    """The content, and the trailers."""
    content = b""
    while size := int(read_until(peer, b"\r\n"), 16):
        content += read_exactly(peer, size + 2)[:-2]
    return content, b"".join(iter(lambda: read_until(peer, b"\r\n"), b"\r\n"))


def reset(peer):
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.close()


def request(target="/", *fields, method="GET", host=HOST):
    return "\r\n".join([f"{method} {target} HTTP/1.1", f"Host: {host}", *fields, "", ""]).encode()


def write_certificate(path, name):
    """A key, and a certificate that it signed itself."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, path.name)])
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1)
        .not_valid_before(now - day)
        .not_valid_after(now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
        .sign(key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private = key.private_bytes(pem, form, serialization.NoEncryption())
    path.write_bytes(private + certificate.public_bytes(pem))
    return path


class Rig:
    """The test plays supervisor, task and server. `port` is the server's."""

    def __init__(self, network, folder, cleanup):
        self.network, self.folder, self.cleanup = network, folder, cleanup
        self.server = self.listen("127.0.0.1")
        self.port = self.server.getsockname()[1]
        self.name_server = self.listen(*NAME_SERVER, kind=socket.SOCK_DGRAM)
        self.evidence_path = folder / "evidence"
        (folder / "hosts").write_text(HOSTS)
        (folder / "resolv.conf").write_text(f"search .\nnameserver {NAME_SERVER[0]}\n")

    def replace_etc(self, files):
        """The proxy will see only these in /etc."""
        for name, content in {"hosts": b"", "resolv.conf": b"", **files}.items():
            path = self.folder / "etc" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

    def own(self, peer):
        peer.settimeout(TIMEOUT)
        return self.cleanup.enter_context(peer)

    def listen(self, address, port=0, kind=socket.SOCK_STREAM):
        return self.own(self.network.mock(socket.AF_INET, kind, (address, port)))

    def start(self, hosts=(HOST,), credentials=(), secrets=b"", env=None, limits=(), rules=()):
        self.control, their_control = socket.socketpair()
        self.doors, their_doors = socket.socketpair(type=socket.SOCK_SEQPACKET)
        user = [] if ADMIN else ["--map-current-user", "--keep-caps"]
        fds = [their_control.fileno(), their_doors.fileno()]
        program = BUILD / "libexec" / "sealcell-proxy"
        arguments = map(str, [self.folder, *fds, program, self.evidence_path])
        with their_control, their_doors:
            self.process = subprocess.Popen(
                [*self.network.enter, "unshare", *user, "--mount", "prlimit", *limits]
                + ["bash", "-c", LAUNCH, "bash", *arguments],
                env={"PATH": "/usr/bin:/bin", **(env or {})},
                stdin=subprocess.DEVNULL,
                pass_fds=fds,
            )
        self.cleanup.callback(self.process.wait, TIMEOUT)
        self.own(self.control), self.own(self.doors)
        rules = [*rules, *({"host": h, "port": self.port, "at": "127.0.0.0/8"} for h in hosts)]
        setup = {"network": rules, "credentials": credentials, "names": {HOST: HOST_ADDRESS}}
        self.control.sendall(json.dumps(setup).encode() + b"\n" + secrets)
        with self.control.makefile() as lines:
            self.ready = json.loads(lines.readline())
        if "ready" in self.ready:
            self.door = self.add_door(b"r", self.listen("0.0.0.0"))
            self.dns_door = self.add_door(b"n", self.listen("127.0.0.1", kind=socket.SOCK_DGRAM))
        return self.ready

    def add_door(self, kind, door):
        if door.type == socket.SOCK_STREAM:
            door.listen(1024)
        socket.send_fds(self.doors, [kind], [door.fileno()])
        return door.getsockname()

    def socket(self, kind=socket.SOCK_STREAM):
        return self.own(self.network.socket(socket.AF_INET, kind))

    def connect(self, address=HOST_ADDRESS, port=None):
        """As the kernel would redirect it."""
        first, rest = address.split(".", 1)
        port = port or self.port
        client = self.socket()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.bind((f"127.{first}.{port >> 8}.{port & 255}", 0))
        client.connect((f"127.{rest}", self.door[1]))
        return client

    def to_proxy(self, data=b""):
        client = self.connect("198.19.0.1", 3127)
        client.sendall(data)
        return client

    def proxied(self, *fields, host=HOST, **options):
        authority = f"{host}:{self.port}"
        return request(f"http://{authority}/", *fields, host=authority, **options)

    def tunnel_request(self, host=HOST):
        return request(f"{host}:{self.port}", method="CONNECT", host=f"{host}:{self.port}")

    def accept(self, server=None):
        return self.own((server or self.server).accept()[0])

    def pair(self):
        return self.connect(), self.accept()

    def serve_tls(self, certificate, serve):
        """Calls `serve` with each connection, in a thread."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)

        def run():
            while self.server.fileno() >= 0:
                with contextlib.suppress(OSError), self.server.accept()[0] as plain:
                    plain.settimeout(TIMEOUT)
                    with context.wrap_socket(plain, server_side=True) as peer:
                        serve(peer)

        threading.Thread(target=run, daemon=True).start()

    def connect_tls(self):
        context = ssl.create_default_context(cadata=self.ready["pem_bundle"])
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.options &= ~getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
        context.set_alpn_protocols(["h2", "http/1.1"])
        return self.own(
            context.wrap_socket(self.connect(), server_hostname=HOST, suppress_ragged_eofs=False)
        )

    def evidence_lines(self):
        return [json.loads(line) for line in self.evidence_path.read_text().splitlines()]

    def evidence(self):
        entries = [line for line in self.evidence_lines() if "allowed" in line]
        return list({(e["kind"], e["name"], e.get("reason")): e for e in entries}.values())

    def finish(self):
        self.control.close()
        assert self.process.wait(TIMEOUT) == 0
        return self.evidence()

    def reasons(self):
        return [entry["reason"] for entry in self.finish() if not entry["allowed"]]

    def status(self, key):
        with open(f"/proc/{self.process.pid}/status") as lines:
            return next(line.split()[1] for line in lines if line.startswith(key + ":"))


@pytest.fixture(scope="module", name="network")
def network_fixture():
    if ROOT and not ADMIN:
        pytest.skip("a root without CAP_SYS_ADMIN has no namespace in which uid 65534 exists")
    with contextlib.closing(Network()) as network:
        yield network


@pytest.fixture(name="rig")
def rig_fixture(network, tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield Rig(network, tmp_path, cleanup)
