"""Reads from the host what exists of one test's tasks. Other tasks may be running beside them."""

import contextlib
import fcntl
import os
import signal
import time
from pathlib import Path

from support.pace import slowdown

UID_RESERVATIONS = Path("/run/sealcell")


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def read_or_empty(path):
    try:
        return Path(path).read_bytes().decode(errors="replace")
    except OSError:
        return ""


def is_unlocked(path):
    with open(path, "r+") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def entries(folder):
    return sorted(folder.iterdir()) if folder.is_dir() else []


def processes(marker):
    """Maps pid to name, for those with the marker in their arguments or environment, and below."""
    found = {}
    for pid in pids():
        if any(marker in read_or_empty(f"/proc/{pid}/{part}") for part in ("cmdline", "environ")):
            found |= {pid: read_or_empty(f"/proc/{pid}/comm").strip(), **descendants(pid)}
    return found


def pids():
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def living_name(pid):
    """None for a process that has exited."""
    name, _, rest = read_or_empty(f"/proc/{pid}/stat").partition("(")[2].rpartition(") ")
    return name if rest[:1] not in "ZX" else None


def descendants(ancestor):
    """Maps pid to name."""
    found = {}
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{ancestor}/task").iterdir():
            for child in map(int, read_or_empty(thread / "children").split()):
                if name := living_name(child):
                    found |= {child: name, **descendants(child)}
    return found


def sockets_of(pid):
    found = set()
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                found.add(os.readlink(link))
    return {name for name in found if name.startswith("socket:")}


def child_named(parent, name):
    """For a process whose environment only root may read."""
    children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    [child] = [pid for pid in children if read_or_empty(f"/proc/{pid}/comm") == name + "\n"]
    return int(child)


def status(pid, field):
    """The first word of a field of /proc/PID/status."""
    return Path(f"/proc/{pid}/status").read_text().split(f"\n{field}:")[1].split()[0]


def cgroups(words):
    groups = (path for path, _, _ in os.walk("/sys/fs/cgroup"))
    return [path for path in groups if any(word in os.path.basename(path) for word in words)]


def mounts(words):
    lines = Path("/proc/self/mountinfo").read_text().splitlines()
    return [line for line in lines if any(word in line for word in words)]


def uid_reservations(words):
    found = []
    for link in entries(UID_RESERVATIONS) if os.geteuid() == 0 else []:
        try:
            target = os.readlink(link)
        except OSError:
            continue
        if any(word in target for word in words):
            found.append(link.name)
    return found


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds * slowdown()
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01 * slowdown())
    return value
