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


def kill(pid: int) -> bool:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
        return True
    return False
