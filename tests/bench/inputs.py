"""A second run on a large, unchanged tree, against `git status` there and against `cp -a`."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.harness import BenchmarkError, Figure, Setup, compare, race, time_once

FOLDERS, FILES_IN_EACH, ROUNDS = 500, 100, 15
COPY_ROUNDS = 5
NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


def make_repository(git: str, tree: Path) -> None:
    for folder in range(FOLDERS):
        (tree / f"part{folder}").mkdir(parents=True)
        for file in range(FILES_IN_EACH):
            (tree / f"part{folder}" / f"file{file}.c").write_text(f"int v{folder}_{file};\n")
    identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.org", "-c", "gc.auto=0"]
    for words in (["init"], ["add", "."], ["commit", "-m", "all"], ["gc"], ["status"]):
        subprocess.run([git, "-C", tree, *identity, *words], check=True, capture_output=True)


def first_words(tree: Path, words: Sequence[str]) -> list[str]:
    """For the run that makes the private copy, or seeds the workspace."""
    return [*words] if "--input" in words else ["--input", str(tree), *words]


def measure_as_root(
    setup: Setup, git: str, tree: Path, words: Sequence[str], at_most: float
) -> Figure:
    time_once(setup.run_line(*first_words(tree, words), "--", "/bin/true"), setup.env)
    commands = {
        "git": [git, "-C", str(tree), "status"],
        "run": setup.run_line(*words, "--", "/bin/true"),
    }
    timings = race(commands, setup.env, ROUNDS)
    return compare("root", timings["run"], "git status", timings["git"], at_most)


def hand_to_user(setup: Setup, home: Path) -> tuple[list[str], list[str], dict[str, str]]:
    """Gives `home` to an ordinary user. Returns a prefix to become them, `run`, and its env."""
    program, become = setup.program, []
    if os.geteuid() == 0:
        program = shutil.copy(setup.program, home)
        shutil.copytree(Path(setup.program).parent / "libexec", home / "libexec")
        subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", home], check=True)
        become = ["/usr/bin/env", *AS_NOBODY]
    env = {**setup.env, "SEALCELL_STATE": f"{home}/state", "SEALCELL_TASK_ROOT": f"{home}/tasks"}
    return become, [*become, program, "run", "--with", "accept weaker limits"], env


def measure_as_user(setup: Setup, home: Path, tree: Path, words: Sequence[str]) -> Figure:
    """Each side copies the tree into memory, and frees it again."""
    become, run, env = hand_to_user(setup, home)
    in_namespace = ["/usr/bin/env", "unshare", "--map-root-user", "--mount", "sh", "-ec"]
    copy = 'mount -t tmpfs none "$1"; cp -a "$0" "$1"; umount "$1"'
    (home / "memory").mkdir()
    time_once([*run, *first_words(tree, words), "--", "/bin/true"], env)
    commands = {
        "cp": [*become, *in_namespace, copy, str(tree), str(home / "memory")],
        "run": [*run, *words, "--", "/bin/true"],
    }
    timings = race(commands, env, COPY_ROUNDS)
    return compare("user", timings["run"], "cp -a", timings["cp"], at_most=1.2)


def measure_on_large_tree(
    setup: Setup, options: Sequence[str], root_at_most: float
) -> Iterator[Figure]:
    """Without options, each task has the tree as its input."""
    git = shutil.which("git")
    if not git:
        raise BenchmarkError("git is missing")
    # On a disk, in a folder that an ordinary user can reach.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        tree = Path(home, "tree")
        make_repository(git, tree)
        words = options or ["--input", str(tree)]
        if os.geteuid() == 0:
            yield measure_as_root(setup, git, tree, words, root_at_most)
        yield measure_as_user(setup, Path(home), tree, words)


def measure(setup: Setup) -> Iterator[Figure]:
    return measure_on_large_tree(setup, [], root_at_most=3)
