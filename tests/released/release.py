"""Builds the released commit from the history, and compares its answers with today's.

A JSON object may gain members, but each released member must keep its value. Without the history,
as in a tarball or a shallow clone, the tests are skipped.
"""

import fcntl
import os
import shutil
import subprocess

from conftest import BUILD, ROOT

COMMIT = "215fcf525f4b31202b794745d3477270f85d8ebc"
SOURCE = BUILD / "released" / COMMIT[:7]
PROGRAM = SOURCE / "build" / "sealcell"
EXAMPLES = SOURCE / "examples"


def why_unavailable():
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        return f"building the release {COMMIT[:7]} needs git and the project's history"
    found = subprocess.run(["git", "-C", ROOT, "cat-file", "-e", COMMIT], capture_output=True)
    assert found.returncode in (0, 1), found.stderr
    return f"this clone's history lacks the release {COMMIT[:7]}" if found.returncode else None


def build():
    """Parallel test processes take turns, and only the first has work to do."""
    SOURCE.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{SOURCE}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (SOURCE / "built").exists():
            return
        shutil.rmtree(SOURCE, ignore_errors=True)
        SOURCE.mkdir()
        files = subprocess.check_output(["git", "-C", ROOT, "archive", COMMIT])
        subprocess.run(["tar", "-x", "--no-same-owner", "-C", SOURCE], input=files, check=True)
        # A calling make's variables, and -Werror under a newer compiler, must not reach it.
        env = {name: os.environ[name] for name in ("PATH", "HOME", "CC") if name in os.environ}
        jobs = f"-j{len(os.sched_getaffinity(0))}"
        subprocess.run(["make", "-s", jobs, "-C", SOURCE, "CFLAGS=-O0"], env=env, check=True)
        (SOURCE / "built").touch()


def assert_keeps(released, today, place="the answer"):
    """Every released member has its value still. An object may have gained members."""
    if isinstance(released, dict) and isinstance(today, dict):
        for name, value in released.items():
            assert name in today, f"{place} has lost {name!r}"
            assert_keeps(value, today[name], f"{place}.{name}")
    elif isinstance(released, list) and isinstance(today, list):
        assert len(today) == len(released), place
        for index, pair in enumerate(zip(released, today)):
            assert_keeps(*pair, f"{place}[{index}]")
    else:
        assert (type(today), today) == (type(released), released), place
