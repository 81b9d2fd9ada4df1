"""Finds the examples on a page of the manual, and runs them as its reader would.

A test names its example by a part of the text. It unpacks one output for each command, so a command
that is added to a block fails the test until it is checked too.
"""

import re
import shutil
import subprocess

import pytest
from conftest import BUILD, ROOT, SLOWDOWN
from support.repository import commit_all

BLOCK = re.compile(r"^ *```.*?\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
SPAN = re.compile(r"`([^`]+)`")
COMMAND_LINE = re.compile(r"(sealcell|build/sealcell|make|sudo|git|export|--[a-z-]+)\s")
COMMAND = re.compile(r"^[^\n]*<<'END'\n.*?^END$|^[^\n]+$", re.MULTILINE | re.DOTALL)
# Like the real one, it finds its versions through $HOME.
STAND_IN_FOR_PYENV = '#!/bin/sh\nls "$HOME/.pyenv/$1"\n'


def examples_in(page):
    """Every code block, and each code span that is a command or an option with its value."""
    spans = [" ".join(span.split()) for span in SPAN.findall(BLOCK.sub("", page))]
    return {*BLOCK.findall(page), *filter(COMMAND_LINE.match, spans)}


class Pages:
    """The examples of some pages, and which of them a test has asked for."""

    def __init__(self, *names):
        self.text = "\n".join((ROOT / name).read_text() for name in names)
        self.examples = examples_in(self.text)
        self.tested = set()

    def find(self, part):
        """Returns the example that is this text, or else the only one that contains it."""
        [found] = {part} & self.examples or [text for text in self.examples if part in text]
        self.tested.add(found)
        return found

    def example(self, **parts):
        """A decorator that gives a test the example for each part, under the part's name."""
        found = [self.find(part) for part in parts.values()]
        return pytest.mark.parametrize(list(parts), [pytest.param(*found, id="page")])


class Reader:
    """Someone at the top of a built source tree, with a home folder of their own."""

    def __init__(self, box):
        self.box, self.home = box, box.home
        self.tree = box.make_folder("tree", 0o755)
        shutil.copytree(ROOT / "examples", self.tree / "examples")
        (self.tree / "build").symlink_to(BUILD)
        for name in ("SEALCELL_STATE", "XDG_STATE_HOME", "MAKEFLAGS", "CC", "CFLAGS"):
            box.env.pop(name, None)
        box.sealcell.state = self.home / ".local/state/sealcell"
        box.env["PATH"] = f"{self.tree}/build:{box.env['PATH']}"

    def attempt(self, command):
        return subprocess.run(
            [*self.box.wrapper, "env", "-C", self.tree, "bash", "-o", "pipefail", "-c", command],
            env=self.box.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=60 * SLOWDOWN,
        )

    def run(self, command):
        done = self.attempt(command)
        assert done.returncode == 0, f"{command}\n{done.stdout}"
        return done.stdout

    def run_each(self, block):
        return [self.run(command) for command in COMMAND.findall(block)]

    def follow(self, transcript):
        """Requires the output that a transcript of one command shows, and returns the status."""

        def without_kernel_symbol(text):
            return re.sub(r" \[\w+\]$", "", text)

        command, shown = transcript.removeprefix("$ ").split("\n", 1)
        done = self.attempt(command)
        said = done.stdout.replace(str(self.home), "/home/user")
        assert without_kernel_symbol(said) == without_kernel_symbol(shown)
        return done.returncode

    def write(self, path, text, mode=0o644):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)

    def install_pyenv(self):
        root = self.home / ".pyenv"
        self.write(root / "bin/pyenv", STAND_IN_FOR_PYENV, 0o755)
        self.write(root / "shims/python3", '#!/bin/sh\necho "Python $(pyenv versions)"\n', 0o755)
        (root / "versions/3.99").mkdir(parents=True)
        self.box.env["PATH"] = f"{root}/shims:{root}/bin:{self.box.env['PATH']}"

    def make_project(self, name="project"):
        project = self.home / name
        self.write(project / "README", "first\n")
        self.write(project / "Makefile", "dist:\n\tmkdir -p dist/doc; cp README dist/doc\n")
        commit_all(project)
        return project
