"""A small internet of mocks, in namespaces with no route out and with their own name service."""

import contextlib
import os
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
from pathlib import Path

from support.backends import where
from support.mock_servers import CompanyProxy, NameServer, StreamServer, greet_then_echo
from support.mock_site import Site
from support.network import ADDRESSES, PUBLIC, Network

SITE = "site.example.org"
API = "api.example.org"  # the credentials' host
OTHER = "other.example.org"  # as real as the rest, but no rule names it
LISTED = "listed.example.org"  # known only to /etc/hosts
MISNAMED = "misnamed.example.org"  # missing from the certificate
CDN = "a.b.cdn.example.org"
PACKAGES = "packages.example.org"
ECHO_PORT = 5432
COMPANY_PROXY = (ADDRESSES["private"], 8080)
NAME_SERVER = "127.0.0.53"
ETC = {
    "hosts": f"127.0.0.1 localhost\n{PUBLIC} {LISTED}\n",
    "resolv.conf": f"nameserver {NAME_SERVER}\nsearch .\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}
# What sealcell needs of the caller's environment. Proxy and certificate settings are not.
KEPT_VARIABLES = ("SEALCELL_", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "HOME", "PATH")

with_network_rules = where(lambda backend: backend.network_rules)
# For what is slow, and no different on another backend.
on_namespace_only = where(lambda backend: backend.name == "namespace")


def allow(*hosts, ports="80, 443", at=None):
    names = ", ".join(f'"{host}"' for host in hosts)
    place = f' at "{at}"' if at else ""
    return ["--with", f"network {{ allow {names} port {ports}{place} }}"]


def credential(*lines, source='env "TOKEN"', header='header "Authorization" "Bearer {}"'):
    """Without an `allow` among the lines, it covers every GET of the API."""
    if not any(line.startswith("allow") for line in lines):
        lines += (f'allow GET "https://{API}/*"',)
    body = "; ".join([f"from {source}", header, *lines])
    return [*allow(API), "--with", f"credential forge {{ {body} }}"]


def refusals(result, kind="connect"):
    return {denial["name"]: denial for denial in result["denials"] if denial["kind"] == kind}


def make_certificates(folder, hosts=(SITE, API, OTHER, LISTED, CDN, PACKAGES)):
    def issue(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN=mock {name}"]
        command = ["openssl", "req", "-x509", "-days", "2", *key, *files, *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    issue("ca", "-addext", "keyUsage=critical,keyCertSign")
    names = ",".join(f"DNS:{name}" for name in hosts)
    extensions = ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"]
    issue("site", "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "site.pem", folder / "site.key")
    return context


def stage_name_service(folder):
    files = {}
    for name, text in ETC.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o644)
        files[f"/etc/{name}"] = str(folder / name)
    # A caching daemon would look names up from the real network.
    if os.path.exists("/var/run/nscd/socket"):
        files["/var/run/nscd/socket"] = os.devnull
    return files


class Internet:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="mock-internet-"))
        self.tls = make_certificates(self.folder)
        self.network = Network(stage_name_service(self.folder))
        self.arrivals, self.requests, self.files = [], [], {}
        self.git_login = "nobody's"
        self.go_on = threading.Event()
        self.dns = NameServer(
            self.network.mock(socket.AF_INET, socket.SOCK_DGRAM, (NAME_SERVER, 53))
        )
        self.company_proxy = CompanyProxy(self.network, PUBLIC)
        self.servers = [
            self.listen(("", 80), self.serve_http),
            self.listen(("", 443), self.serve_https),
            self.listen(("", ECHO_PORT), greet_then_echo),
            self.listen(COMPANY_PROXY, self.company_proxy),
        ]

    def listen(self, address, serve):
        listener = self.network.mock(socket.AF_INET, socket.SOCK_STREAM, address)
        return StreamServer(listener, serve, self.arrivals)

    def serve_http(self, connection):
        Site(connection, ("", 0), self)

    def serve_https(self, connection):
        with self.tls.wrap_socket(connection, server_side=True) as secured:
            self.serve_http(secured)

    def reset(self):
        seen = (self.arrivals, self.requests, self.dns.asked, self.company_proxy.heads)
        for record in (*seen, self.files, self.dns.answers, self.go_on):
            record.clear()
        for name in (SITE, API, OTHER, MISNAMED, CDN):
            self.dns.set(name, [PUBLIC])

    def admit(self, box):
        for name in [name for name in box.env if not name.startswith(KEPT_VARIABLES)]:
            del box.env[name]
        # The path holds the box's marker, so a proxy that is left running is found.
        box.env["SSL_CERT_FILE"] = str(shutil.copy(self.folder / "ca.pem", box.folder))
        os.chmod(box.env["SSL_CERT_FILE"], 0o644)
        box.wrapper = self.network.enter

    @contextlib.contextmanager
    def changed(self, name, text):
        """Gives the host another version of a file in /etc."""
        (self.folder / name).write_text(text)
        try:
            yield
        finally:
            (self.folder / name).write_text(ETC[name])

    def searching(self, domain):
        return self.changed("resolv.conf", f"nameserver {NAME_SERVER}\nsearch {domain}\n")

    def reached(self):
        return {address for address, _ in self.arrivals}

    def header_values(self, name):
        return [request.headers.get_all(name) for request in self.requests]

    def close(self):
        for server in (*self.servers, self.dns):
            server.close()
        self.network.close()
        shutil.rmtree(self.folder)
