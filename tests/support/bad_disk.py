"""Controls the syncs of build/bad-disk-sealcell; see bad_disk.c. Tests and benchmarks share it."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

PROGRAM = "bad-disk-sealcell"


class BadDisk:
    def __init__(self, folder: Path) -> None:
        self.settings, self.count = folder / "bad-disk", folder / "bad-disk-syncs"
        self.env = {"BAD_DISK": str(self.settings), "BAD_DISK_SYNCS": str(self.count)}
        self.count.write_text("")
        self.set()

    def set(self, delay_ms: int = 0, fails: bool = False) -> None:
        draft = self.settings.with_suffix(".new")
        draft.write_text(f"{delay_ms} {int(fails)}")
        draft.replace(self.settings)

    def stall(self) -> None:
        self.set(delay_ms=-1)

    @property
    def syncs(self) -> int:
        """How many have begun."""
        return self.count.stat().st_size


@contextlib.contextmanager
def held_log(state: Path) -> Iterator[None]:
    """Holds the writers' lock, as a stopped writer would."""
    with (state / "audit.lock").open("r+") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        yield


def waiters_for(path: Path) -> int:
    """How many requests for a lock on this file are queued in the kernel."""
    status = path.stat()
    inode = f" {os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino} "
    locks = Path("/proc/locks").read_text().splitlines()
    return sum("->" in line and inode in line for line in locks)
