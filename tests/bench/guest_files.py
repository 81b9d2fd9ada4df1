"""Work on 5,000 files in a microVM's workspace, against the same on a tmpfs in the same guest."""

import json
import random
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.harness import BenchmarkError, Figure, Setup, Timing
from bench.microvm import ensure_guest

FILES = 5000
ROUNDS = 3
TARGET = 1.5
# Without these two limits, /dev/shm is a tmpfs of the guest's. The workspace is ext4 either way.
UNLIMITED = "limits { disk unlimited; files unlimited }"
OPTIONS = ("--backend", "microvm", "--with", "accept emulation", "--with", UNLIMITED)
PLACES = ("/workspace", "/dev/shm")
# The archive's index has the host's inodes, so a first, untimed `git status` reads every file.
STEPS = {
    "tar": "mkdir plain && tar -xf /dev/shm/tree.tar -C plain",
    "tar.gz": "tar -xzf /dev/shm/tree.tar.gz",
    "": "git -C tree status --short",
    "git status": "git -C tree status --short",
    "build": "python3 -m compileall -q tree",
}
IN_THE_GUEST = """
import json, os, subprocess, sys, time
rounds, places, steps = json.loads(sys.argv[1])
def run(script, folder=None):
    started = time.perf_counter()
    subprocess.run(script, shell=True, check=True, cwd=folder, stdout=sys.stderr)
    return time.perf_counter() - started
run("test $(stat -f -c %T /dev/shm) = tmpfs")
run("cat > tree.tar.gz && gzip -dk tree.tar.gz", "/dev/shm")
seconds = {name: {place: [] for place in places} for name in steps}
for number in range(rounds):
    for place in places:
        os.mkdir(f"{place}/{number}")
    for name, script in steps.items():
        for place in places[:: 1 if number % 2 else -1]:
            seconds[name][place].append(run(script, f"{place}/{number}"))
print(json.dumps(seconds))
"""


def make_repository(folder: Path, files: int) -> None:
    """A repository of small Python modules, so that files and not compiling take the time."""
    chooser = random.Random(0)
    for number in range(files):
        module = folder / f"tree/package{number // 50}/module{number}.py"
        module.parent.mkdir(parents=True, exist_ok=True)
        notes = "".join(f"# {chooser.getrandbits(64):x} is noted here\n" for _ in range(30))
        module.write_text(f"{notes}def double(x):\n    return x * {number}\n")
    git = "git -c user.name=bench -c user.email=bench@example.org"
    script = f"cd tree; {git} init -q; {git} add .; {git} commit -qm tree; {git} gc -q"
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)


def make_archive(folder: Path) -> bytes:
    make_repository(folder, FILES)
    return subprocess.check_output(["tar", "-cz", "tree"], cwd=folder)


def measure(setup: Setup) -> Iterator[Figure]:
    ensure_guest(setup)
    with tempfile.TemporaryDirectory() as folder:
        archive = make_archive(Path(folder))
    work = json.dumps([ROUNDS, PLACES, STEPS])
    line = setup.run_line("--json", *OPTIONS, "--", "python3", "-c", IN_THE_GUEST, work)
    done = subprocess.run(line, env=setup.env, input=archive, capture_output=True)
    result = json.loads(done.stdout)
    if done.returncode != 0:
        why = result.get("error") or result["stderr"][-1000:]
        raise BenchmarkError(f"the task failed, and needs a guest that has git: {why}")
    for name, seconds in json.loads(result["stdout"]).items():
        if name:
            ours, theirs = (Timing(seconds[place]) for place in PLACES)
            detail = f"{ours.median:.2f} s against {theirs.median:.2f} s"
            detail += f", under {result['guest']['accelerator']}"
            yield Figure(name, ours.median / theirs.median, "x tmpfs", detail, TARGET)
