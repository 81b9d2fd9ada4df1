"""The proxy's memory while it checks compression bombs from a credential's host."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from bench.egress import RULE, started
from bench.harness import BenchmarkError, Command, Figure, Setup

MIB = 1 << 20
SMALL, LARGE = 32 * MIB, 1000 * MIB  # both fill the largest window
# Each has the largest window that the proxy accepts.
PACKERS = {
    "gzip": "gzip -1",
    "br": "brotli -q 2 --lgwin=24",
    "zstd": "zstd -1 --zstd=wlog=23",
}
CREDENTIAL = """credential bench {
    from env "BENCH_TOKEN"; header "Authorization" "Bearer {}"; allow GET "https://localhost:8000/*"
}"""
CERTIFY = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
    -subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem"""
# With -HTTP, each file is a whole response.
SERVE = """cd "$0" && ip link set lo up &&
    exec openssl s_server -accept 127.0.0.1:8000 -key key.pem -cert cert.pem -HTTP 2>/dev/null"""


def write_bomb(path: Path, coding: str, size: int) -> None:
    """As an event stream, so that the task gets all of it decoded."""
    fields = f"Content-Type: text/event-stream\r\nContent-Encoding: {coding}\r\n"
    packed = subprocess.check_output(f"head -c {size} /dev/zero | {PACKERS[coding]}", shell=True)
    path.write_bytes(f"HTTP/1.0 200 OK\r\n{fields}\r\n".encode() + packed)


def peak_of_proxy(supervisor: int) -> int:
    for child in Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split():
        status = Path(f"/proc/{child}/status").read_text()
        if status.startswith("Name:\tsealcell-proxy"):
            return int(status.split("VmHWM:")[1].split()[0]) * 1024
    raise BenchmarkError("the task has no proxy")


def peak_while_fetching(task: Command, name: str, size: int, env: Mapping[str, str]) -> int:
    script = f"curl -sS https://localhost:8000/{name} | wc -c; read -r _ || :"
    pipe = subprocess.PIPE
    with subprocess.Popen([*task, "sh", "-c", script], env=env, stdin=pipe, stdout=pipe) as run:
        if not run.stdout or run.stdout.readline().strip() != b"%d" % size:
            raise BenchmarkError(f"the task did not get all of {name}")
        return peak_of_proxy(run.pid)


def measure(setup: Setup) -> Iterator[Figure]:
    env = {name: value for name, value in setup.env.items() if not name.lower().endswith("_proxy")}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        subprocess.run(CERTIFY, shell=True, cwd=folder, check=True, capture_output=True)
        env |= {"SSL_CERT_FILE": f"{folder}/cert.pem", "BENCH_TOKEN": "made-up-token-0123456789"}
        is_root = os.geteuid() == 0
        unshare = [] if is_root else ["--user", "--map-current-user", "--keep-caps"]
        nsenter = [] if is_root else ["--user", "--preserve-credentials"]
        server = stack.enter_context(
            started(["unshare", *unshare, "--net", "sh", "-c", SERVE, folder], env)
        )
        if not server.stdout or b"ACCEPT\n" not in server.stdout:
            raise BenchmarkError("cannot start a server in a network namespace")
        enter = ["nsenter", f"--target={server.pid}", *nsenter, "--net"]
        task = [*enter, *setup.run_line("--with", f"{RULE}\n{CREDENTIAL}", "--")]
        for coding in PACKERS:
            peaks = []
            for size in (SMALL, LARGE):
                write_bomb(Path(folder, "bomb"), coding, size)
                peaks.append(peak_while_fetching(task, "bomb", size, env))
            detail = f"memory: {peaks[1] / MIB:.1f} MiB for 1000 MiB, {peaks[0] / MIB:.1f} for 32"
            yield Figure(coding, peaks[1] / peaks[0], "x small", detail, at_most=1.1)
