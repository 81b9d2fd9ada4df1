"""What the tests of installing share."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MAKE_STATE = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "BUILD", "PREFIX", "DESTDIR")


def attempt(*command: object, cwd: Path = ROOT, **env: str) -> "subprocess.CompletedProcess[str]":
    inherited = {name: value for name, value in os.environ.items() if name not in MAKE_STATE}
    return subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env={**inherited, **env},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=1200,
    )


def output(*command: object, cwd: Path = ROOT, **env: str) -> str:
    done = attempt(*command, cwd=cwd, **env)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def files_under(folder: Path) -> set[str]:
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def make_as_built(build: Path, *arguments: object) -> list[object]:
    """A make command that takes the program as it is, and keeps away from the machine's /etc."""
    return ["make", "--old-file=all", f"BUILD={build}", "APPARMORDIR=/nonexistent", *arguments]
