"""Requests that get a credential, against no proxy and against mitmproxy adding the same header."""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from bench.api_peer import PORT, SECRET
from bench.egress import GATEWAY, isolated_server, median_seconds, started, wait_for
from bench.harness import BenchmarkError, Figure, Setup

POLICY = f"""
network {{ allow "localhost" port {PORT} at "127.0.0.1" }}
credential api {{
    from env "BENCH_SECRET"
    header "Authorization" "Bearer {{}}"
    allow POST "https://localhost:{PORT}/v1/*"
}}
"""
MITMPROXY = ["127.0.0.1", "8080"]


def write_certificate(path: Path) -> None:
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "-"]
    name = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    made = subprocess.run(["openssl", "req", "-x509", *key, *name], check=True, capture_output=True)
    path.write_bytes(made.stdout)


def mitmproxy_line(folder: Path) -> list[str]:
    settings = {
        "confdir": folder,
        "listen_host": MITMPROXY[0],
        "listen_port": MITMPROXY[1],
        "ssl_verify_upstream_trusted_ca": folder / "server.pem",
        "modify_headers": f"/~q/Authorization/Bearer {SECRET}",
        "scripts": folder / "stream.py",
    }
    # Without this, it holds a reply back until its end.
    (folder / "stream.py").write_text(
        "def responseheaders(flow):\n"
        "    flow.response.stream = 'content-length' not in flow.response.headers\n"
    )
    return ["mitmdump", "--quiet", *(f"--set={name}={value}" for name, value in settings.items())]


def against(name: str, seconds: Mapping[str, float], peer: str, at_most: float | None) -> Figure:
    detail = f"{seconds['sealcell'] * 1e6:.0f} us against {seconds[peer] * 1e6:.0f}"
    return Figure(name, seconds["sealcell"] / seconds[peer], f"x {peer}", detail, at_most)


def measure(setup: Setup) -> Iterator[Figure]:
    if not shutil.which("mitmdump"):
        raise BenchmarkError("mitmdump is missing; install the mitmproxy package")
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        (folder / "input").mkdir()
        source = Path(__file__).with_name("api_peer.py")
        peer = shutil.copy(source, folder)
        shutil.copy(source, folder / "input")
        write_certificate(folder / "server.pem")
        env = {key: value for key, value in setup.env.items() if not key.lower().endswith("_proxy")}
        env |= {"SSL_CERT_FILE": str(folder / "server.pem"), "BENCH_SECRET": SECRET}
        enter = stack.enter_context(isolated_server(Path(peer), env))
        stack.enter_context(started([*enter, *mitmproxy_line(folder)], env))
        trusting = [*enter, "env", f"SSL_CERT_FILE={folder}/mitmproxy-ca-cert.pem", peer]
        wait_for([*trusting, "posts", "1", "0", *MITMPROXY], env, "mitmproxy")
        task = setup.run_line("--with", POLICY, "--input", f"{folder}/input", "--", "./api_peer.py")

        def race(*work: str) -> dict[str, float]:
            commands = {
                "sealcell": [*enter, *task, *work, *GATEWAY],
                "mitm": [*trusting, *work, *MITMPROXY],
                "direct": [*enter, peer, *work],
            }
            return median_seconds(commands, env)

        for label, count, size in [("post-2k", 500, 2000), ("post-200k", 100, 200_000)]:
            seconds = race("posts", str(count), str(size))
            yield against(label, seconds, "direct", 2)
            yield against(label, seconds, "mitm", 1)
        seconds = race("events", "50", "0")
        yield against("event", seconds, "direct", None)
        yield against("event", seconds, "mitm", 1)
