"""The egress proxy against tinyproxy, in a network namespace that has only its loopback."""

import contextlib
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from bench.harness import BenchmarkError, Command, Figure, Setup

TUNNEL_BYTES = 5 * 10**8
REQUESTS = 4000
ROUNDS = 5
# The server has to be this much faster alone, or it and the client may be what was measured.
LEAST_HEADROOM = 1.5
RULE = 'network { allow "localhost" port 8000 at "127.0.0.1", "::1" }'
GATEWAY = ["198.19.0.1", "3127"]
TINYPROXY = ["127.0.0.1", "8888"]
TINYPROXY_SETTINGS = "Listen {}\nPort {}\nMaxClients 100\nLogLevel Critical\n".format(*TINYPROXY)


@contextlib.contextmanager
def started(command: Command, env: Mapping[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def isolated_server(load: Path, env: Mapping[str, str]) -> Iterator[list[str]]:
    """Gives the words that start a command in the server's namespace."""
    is_root = os.geteuid() == 0
    user = [] if is_root else ["--user", "--map-current-user", "--keep-caps"]
    script = 'ip link set lo up && exec "$0" serve'
    with started(["unshare", *user, "--net", "sh", "-c", script, str(load)], env) as server:
        if not server.stdout or not server.stdout.readline():
            raise BenchmarkError("cannot start a server in a network namespace")
        user = [] if is_root else ["--user", "--preserve-credentials"]
        yield ["nsenter", f"--target={server.pid}", *user, "--net"]


def wait_for(command: Command, env: Mapping[str, str], name: str) -> None:
    for _ in range(100):
        if subprocess.run(command, env=env, capture_output=True).returncode == 0:
            return
        time.sleep(0.05)
    raise BenchmarkError(f"{name} did not answer")


def median_seconds(commands: Mapping[str, Command], env: Mapping[str, str]) -> dict[str, float]:
    """As the client itself counts them, so without the start of a task."""
    shuffler = random.Random(0)
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(1 + ROUNDS):
        for name in shuffler.sample(list(commands), len(commands)):
            seconds[name].append(float(subprocess.check_output(commands[name], env=env)))
    return {name: statistics.median(samples[1:]) for name, samples in seconds.items()}


def compare(name: str, seconds: Mapping[str, float], amount: float, unit: str) -> Figure:
    rates = ", ".join(f"{way} {amount / taken:.0f}" for way, taken in seconds.items())
    if seconds["no proxy"] * LEAST_HEADROOM > seconds["tinyproxy"]:
        raise BenchmarkError(f"the client and the server are too slow to tell: {rates} {unit}")
    ratio = seconds["sealcell"] / seconds["tinyproxy"]
    return Figure(name, ratio, "x peer", f"time; {unit}: {rates}; ", at_most=1)


def measure(setup: Setup) -> Iterator[Figure]:
    if not shutil.which("tinyproxy"):
        raise BenchmarkError("tinyproxy is missing; install the tinyproxy-bin package")
    env = {name: value for name, value in setup.env.items() if not name.lower().endswith("_proxy")}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        load, settings = Path(folder, "load"), Path(folder, "tinyproxy.conf")
        source = Path(__file__).with_name("load.c")
        subprocess.run(["cc", "-O2", "-D_GNU_SOURCE", "-pthread", "-o", load, source], check=True)
        settings.write_text(TINYPROXY_SETTINGS)
        enter = stack.enter_context(isolated_server(load, env))
        stack.enter_context(started([*enter, "tinyproxy", "-d", "-c", str(settings)], env))
        wait_for([*enter, str(load), "requests", "1", *TINYPROXY], env, "tinyproxy")
        task = setup.run_line("--with", RULE, "--input", folder, "--", "./load")

        def race(*work: str) -> dict[str, float]:
            commands = {
                "sealcell": [*enter, *task, *work, *GATEWAY],
                "tinyproxy": [*enter, str(load), *work, *TINYPROXY],
                "no proxy": [*enter, str(load), *work],
            }
            return median_seconds(commands, env)

        yield compare("tunnel", race("tunnel", str(TUNNEL_BYTES)), TUNNEL_BYTES / 1e6, "MB/s")
        yield compare("requests", race("requests", str(REQUESTS)), REQUESTS, "a second")
