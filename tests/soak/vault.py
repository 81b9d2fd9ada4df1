"""A mock that leases a secret to each task, and an HTTPS server that takes only leased secrets."""

import contextlib
import http.server
import secrets
import ssl
import subprocess
import threading
from collections import Counter
from pathlib import Path
from typing import Any

PORT = 8443
SECRET_PREFIX = "made-up-secret-"
SECRET_LENGTH = 48
# The server sends the secret back, so the task must see it masked.
MASKED_REPLY = f"Bearer {'*' * SECRET_LENGTH}\n"
# The path is the task's id, which is the script's $0.
FETCH = f"curl -sS https://localhost:{PORT}/$0"
LEASE = """#!/bin/sh -e
echo "$SEALCELL_TASK" >"$SEALCELL_LEASE_FILE"
printf %.{length}s "{prefix}$SEALCELL_TASK-{filler}" | tee "{leases}/$SEALCELL_TASK"
"""
REVOKE = """#!/bin/sh -e
[ ! -s "$SEALCELL_LEASE_FILE" ] || rm -f "{leases}/$(cat "$SEALCELL_LEASE_FILE")"
"""
CERTIFY = (
    "openssl req -x509 -days 30 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mock "
    "-addext subjectAltName=DNS:localhost -keyout key.pem -out certificate.pem"
)


class Vault:
    def __init__(self, folder: Path):
        self.folder, self.leases = folder, folder / "leases"
        self.certificate = folder / "certificate.pem"
        self.served: list[str] = []  # the task of each request that had its leased secret
        self.leases.mkdir(parents=True)
        filler = secrets.token_hex(SECRET_LENGTH)
        values = {"length": SECRET_LENGTH, "prefix": SECRET_PREFIX, "filler": filler}
        for name, text in {"lease": LEASE, "revoke": REVOKE}.items():
            (folder / name).write_text(text.format(leases=self.leases, **values))
            (folder / name).chmod(0o700)
        subprocess.run(CERTIFY.split(), cwd=folder, check=True, capture_output=True)
        self.serve()

    @property
    def policy(self) -> str:
        return f"""
            network {{ allow "localhost" port {PORT} at "127.0.0.1" }}
            credential mock {{
                from command "{self.folder}/lease"
                revoke command "{self.folder}/revoke"
                header "Authorization" "Bearer {{}}"
                allow GET "https://localhost:{PORT}/*"
            }}
        """

    def reply_to(self, task: str, authorization: str) -> str:
        with contextlib.suppress(FileNotFoundError):
            if authorization == f"Bearer {(self.leases / task).read_text()}":
                self.served.append(task)
                return f"{authorization}\n"
        return "that is not the task's lease\n"

    def serve(self) -> None:
        vault, tls = self, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.certificate, self.folder / "key.pem")

        class Handler(http.server.BaseHTTPRequestHandler):
            def handle(self) -> None:
                with contextlib.suppress(OSError):  # its task was killed
                    super().handle()

            def do_GET(self) -> None:
                body = vault.reply_to(Path(self.path).name, self.headers["Authorization"]).encode()
                head = b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body)
                self.wfile.write(head + body)

        server = http.server.ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
        server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def faults(self, state: Path, records: list[Any]) -> list[str]:
        """After recovery, each lease is revoked, each use is logged once, and no secret is kept."""
        print(f"Requests that carried a leased secret: {len(self.served)}")
        logged = Counter(
            record["task"]
            for record in records
            if record.get("type") == "egress"
            for request in record.get("requests", [])
            if request["credentials"] == ["mock"]
        )
        search = ["grep", "-rlF", "--devices=skip", SECRET_PREFIX, str(state)]
        holders = subprocess.run(search, capture_output=True, text=True).stdout.splitlines()
        return [
            *(f"left over: lease {path.name}" for path in self.leases.iterdir()),
            *(f"{path} holds a leased secret" for path in holders),
            *(
                f"{task} used its secret once, and the log has {logged[task]} uses"
                for task in self.served
                if logged[task] != 1
            ),
        ]
