"""Finds and signals the soak's descendants, which are all that its pid namespace holds."""

import contextlib
import os
import signal
from pathlib import Path

from soak.survey import read


def children(parent: int, name: str) -> list[int]:
    """The kernel keeps 15 characters of a name."""
    pids = read(Path(f"/proc/{parent}/task/{parent}/children")).split()
    return [int(pid) for pid in pids if read(Path(f"/proc/{pid}/comm")) == name[:15]]


def inits(supervisor: int) -> list[int]:
    return children(supervisor, "sealcell-init")


def with_command_line(words: list[str]) -> list[int]:
    """A task's saver and watcher are forks of its supervisor, but not its children."""
    line = "".join(f"{word}\0" for word in words)
    pids = filter(str.isdigit, os.listdir("/proc"))
    return [int(pid) for pid in pids if read(Path(f"/proc/{pid}/cmdline")) == line]


def kill(pid: int, number: int = signal.SIGKILL) -> bool:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
        return True
    return False


def kill_together(pids: list[int]) -> None:
    """Stopped first, so that none of them gets to tidy up after another."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            kill(pid, number)
