"""Tries a stated cap at its value, one past it and far past it, with memory and time capped."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import pytest

KIB, MIB = 1 << 10, 1 << 20
SMALL_MEMORY = ["prlimit", f"--as={768 * MIB}"]


@dataclass
class Cap:
    attempt: Callable  # takes a fixture and a size; returns the complaint, or None if it worked
    most: int
    far: int
    words: str

    def check(self, fixture):
        complaint = self.attempt(fixture, self.most)
        assert complaint is None, complaint
        for size in (self.most + 1, self.far):
            complaint = self.attempt(fixture, size)
            assert complaint, f"{size} was accepted"
            assert self.words in complaint and len(complaint) < 8 * KIB, complaint[:KIB]


class Caps(list):
    """Collects attempts, as a decorator."""

    def __call__(self, most, far, words=None):
        def add(attempt):
            cap = Cap(attempt, most, far, words or str(most))
            self.append(pytest.param(cap, id=attempt.__name__))
            return attempt

        return add


class Capped:
    def __init__(self, sealcell, folder):
        self.sealcell, self.folder = sealcell, folder
        self.program, sealcell.program = sealcell.program, SMALL_MEMORY[0]

    def __call__(self, *words, **options):
        done = self.sealcell(*SMALL_MEMORY[1:], self.program, *words, cwd=self.folder, **options)
        assert done.returncode >= 0, done.stderr
        return done

    def complaint(self, *words, **options):
        done = self(*words, **options)
        return done.stderr + done.stdout if done.returncode else None

    def file(self, content, name="given"):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def padded(self, text, size):
        """Far over, the file is mostly a hole, and larger than the memory allowed."""
        path = self.file(text.ljust(min(size, 65 * MIB)))
        with path.open("r+b") as file:
            file.truncate(size)
        return path

    def run(self, *options, **fields):
        request = self.file(json.dumps({"command": ["true"], **fields}), "request")
        done = self("run", *options, "--request", request)
        return str(json.loads(done.stdout).get("error")) if done.returncode else None

    def result(self, script, *options):
        return json.loads(self("run", "--json", *options, "--", "sh", "-c", script).stdout)


@pytest.fixture(name="capped")
def capped_fixture(sealcell, tmp_path):
    (tmp_path / "here").mkdir()
    return Capped(sealcell, tmp_path / "here")
