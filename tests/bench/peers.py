"""A cold task against runc and Anthropic's sandbox-runtime, each running /bin/true."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.harness import BenchmarkError, Command, Figure, Setup, Timing, compare, race

TARGET = 0.33
MOST_ROUNDS = 30


def runc_line(folder: Path) -> Command:
    """runc's own default configuration, on the host's /usr. It sets no limits and no filter."""
    runc = shutil.which("runc", path=os.environ["PATH"] + ":/usr/sbin")
    if not runc:
        raise BenchmarkError("runc is missing; install the runc package")
    bundle = folder / "bundle"
    for name in ("usr", "proc", "dev", "sys"):
        (bundle / "rootfs" / name).mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (bundle / "rootfs" / name).symlink_to(f"usr/{name}")
    subprocess.run([runc, "spec", *["--rootless"] * (os.geteuid() != 0)], cwd=bundle, check=True)
    configuration = json.loads((bundle / "config.json").read_text())
    configuration["process"].update(args=["/bin/true"], terminal=False)
    configuration["mounts"].append(
        {"type": "bind", "source": "/usr", "destination": "/usr", "options": ["rbind", "ro"]}
    )
    (bundle / "config.json").write_text(json.dumps(configuration))
    return [runc, f"--root={folder}/runc", "run", f"--bundle={bundle}", folder.name]


def sandbox_runtime_line(setup: Setup, home: Path) -> Command:
    """It starts proxies, so it gets an empty home and a network that has only a loopback."""
    srt = Path(setup.program).parent / "bench/sandbox-runtime/bin/srt"
    if not srt.exists():
        raise BenchmarkError(f"{srt} is missing; 'make bench' installs it")
    home.mkdir()
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    isolated = ["unshare", *user, "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    variables = [f"HOME={home}", f"TMPDIR={home.parent}", f"PATH={os.environ['PATH']}"]
    return ["/usr/bin/env", "-i", f"--chdir={home}", *variables, *isolated, str(srt), "/bin/true"]


def measure(setup: Setup) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="sealcell-bench-") as name:
        srt = sandbox_runtime_line(setup, Path(name, "home"))
        commands = {
            "sealcell": setup.run_line("--", "/bin/true"),
            "runc": runc_line(Path(name)),
            "srt": srt,
            "isolation": [*srt[:-2], "/bin/true"],
        }
        timings = race(commands, setup.env, min(setup.rounds, MOST_ROUNDS))
    # The namespace around sandbox-runtime is the benchmark's cost and not its own.
    own = Timing([seconds - timings["isolation"].median for seconds in timings["srt"].seconds])
    yield compare("runc", timings["sealcell"], "runc", timings["runc"], TARGET)
    yield compare("srt", timings["sealcell"], "srt", own, TARGET)
