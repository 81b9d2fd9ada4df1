"""Gives the soak namespaces, cgroups and a folder of its own.

So all that it sees there is its own, it can signal nobody else, and no packet can leave.
"""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cluster import cgroups

NEW_MOUNTS, NEW_IPC, NEW_PIDS, NEW_NETWORK = 0x20000, 0x8000000, 0x20000000, 0x40000000
PR_SET_PDEATHSIG = 1
SHARED_FOLDERS = (Path("/dev/shm"), Path("/run/sealcell"))
SHOWN_FAULTS = 40
BUSY_PROCESSES = 6
LIBC = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Place:
    folder: Path
    groups: list[Path]

    @property
    def state(self) -> Path:
        return self.folder / "host" / "state"

    @property
    def cache(self) -> Path:
        return self.folder / "host" / "home" / ".cache" / "sealcell"

    @property
    def environment(self) -> dict[str, str]:
        host = self.folder / "host"
        passed = ("PATH", "SEALCELL_RUNSC")
        return {
            **{name: os.environ[name] for name in passed if name in os.environ},
            **({"SEALCELL_CGROUP_PARENT": str(self.groups[0])} if len(self.groups) == 1 else {}),
            "HOME": str(host / "home"),
            "TMPDIR": str(host / "tmp"),
            "SEALCELL_STATE": str(self.state),
            "SEALCELL_TASK_ROOT": str(host / "task-root"),
        }


def unshare(flags: int) -> None:
    if LIBC.unshare(flags) != 0:
        raise OSError(ctypes.get_errno(), "cannot make the soak's namespaces")


def enter_cgroups(place: Place) -> None:
    for hierarchy, group in zip(cgroups.hierarchies(), place.groups):
        cgroups.make(group, hierarchy)
        # A group competes by its own weight, whatever its members' niceness.
        share = min(1, BUSY_PROCESSES / 1.25 ** os.nice(0))
        for name, usual in (("cpu.shares", 1024), ("cpu.weight", 100)):
            if (group / name).exists():
                (group / name).write_text(str(int(usual * share)))
        if len(place.groups) == 1:
            group /= cgroups.LEAF
            cgroups.make(group, hierarchy)
        cgroups.join(group)


def furnish(place: Place) -> None:
    unshare(NEW_MOUNTS | NEW_IPC | NEW_NETWORK)
    commands = ["mount --make-rprivate /", "mount -t proc proc /proc", "ip link set lo up"]
    for folder in SHARED_FOLDERS:
        folder.mkdir(mode=0o700, exist_ok=True)
        commands.append(f"mount -t tmpfs -o mode={folder.stat().st_mode & 0o7777:o} soak {folder}")
    # Cut off from the host's, but shared as under systemd, so that a task's mount could leak here.
    for command in (*commands, "mount --make-rshared /"):
        subprocess.run(command.split(), check=True)
    for name in ("home", "tmp"):
        (place.folder / "host" / name).mkdir(parents=True)
    place.cache.mkdir(mode=0o700, parents=True)
    os.chdir(place.folder / "host" / "home")


def in_child(work: Callable[[], int]) -> int:
    """Waits for it, and meanwhile reaps orphans, as process 1 must."""
    child = os.fork()
    if child == 0:
        status = 1
        try:
            LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            status = work()
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(status)
    while (ended := os.wait())[0] != child:
        pass
    return int(ended[1] != 0)


def run_inside(work: Callable[[Place], list[str]]) -> int:
    """`work` returns the faults that it found. If there are any, its folder is kept."""
    folder = Path(tempfile.mkdtemp(prefix="sealcell-soak-", dir="/var/tmp"))
    folder.chmod(0o755)

    def report() -> int:
        faults = work(place)
        for fault in faults[:SHOWN_FAULTS]:
            print(f"FAULT {fault}")
        print(f"{len(faults)} faults")
        return int(bool(faults))

    def be_init() -> int:
        enter_cgroups(place)
        furnish(place)
        return in_child(report)

    def start_init() -> int:
        unshare(NEW_PIDS)
        return in_child(be_init)

    with cgroups.reserved(folder.name) as parents:
        place = Place(folder, [parent / folder.name for parent in parents])
        status = in_child(start_init)
    if status == 0:
        subprocess.run(["rm", "-rf", "--one-file-system", folder], check=True)
    else:
        print(f"The log and the files are kept in {folder}")
    return status
