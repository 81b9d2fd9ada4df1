"""An ordinary user's task in a project of 50,000 files, with its protections and checkpoints."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench import build, inputs
from bench.harness import Figure, Setup, compare, race, time_once


@dataclass(frozen=True)
class Project:
    bare: list[str]  # each of these two goes before a command
    run: list[str]
    env: dict[str, str]


@contextlib.contextmanager
def large_project(setup: Setup, has_sources: bool) -> Iterator[Project]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        tree = Path(home, "tree")
        if has_sources:
            build.copy_sources(tree)
        inputs.make_repository("git", tree)
        become, run, env = inputs.hand_to_user(setup, Path(home))
        env = {name: env[name] for name in ("SEALCELL_STATE", "SEALCELL_TASK_ROOT")}
        env |= {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": home}
        bare = [*become, "/usr/bin/env", "-C", str(tree)]
        # The new owner made the index stale, which would slow the peer down.
        subprocess.run([*bare, "git", "status"], env=env, check=True, capture_output=True)
        yield Project(bare, [*run, "--project", str(tree), "--"], env)


def measure(setup: Setup) -> Iterator[Figure]:
    with large_project(setup, has_sources=False) as project:
        commands = {"git": [*project.bare, "git", "status"], "run": [*project.run, "/bin/true"]}
        first = time_once(commands["run"], project.env)
        timings = race(commands, project.env, inputs.ROUNDS)
    yield Figure("first", first, "s", "the checkpoint that reads every file")
    yield compare("later", timings["run"], "git status", timings["git"], at_most=5)


def measure_build(setup: Setup) -> Iterator[Figure]:
    """The build's files stay, so that the last checkpoint has to read them."""
    command = ["sh", "-c", f"rm -rf build; {build.MAKE}"]
    with large_project(setup, has_sources=True) as project:
        commands = {"bare": [*project.bare, *command], "run": [*project.run, *command]}
        bare, inside = (each.median for each in race(commands, project.env, build.ROUNDS).values())
    yield Figure("project", inside / bare, "x bare", f"{inside:.1f} s against {bare:.1f}", 1.05)
