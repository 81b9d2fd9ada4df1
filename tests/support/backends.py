"""The backends under test, and what each is expected to provide on this host.

SEALCELL_TEST_BACKENDS=gvisor,microvm chooses some. A test never asks for a backend's name: it asks
for a capability, or whether the backend `differs` in a way that is declared here.
"""

import functools
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from support.host_kind import cgroup_layout, landlock_abi, of_this_host

CAP_SYS_ADMIN = 21


def has_capability(number):
    status = Path("/proc/self/status").read_text()
    return bool(int(status.split("CapEff:")[1].split()[0], 16) >> number & 1)


ROOT = os.geteuid() == 0
ADMIN = ROOT and has_capability(CAP_SYS_ADMIN)
LANDLOCK_ABI = landlock_abi()

RUNSC = Path(
    os.environ.get("SEALCELL_RUNSC")
    or next(filter(os.path.exists, ["/usr/local/bin/runsc"]), "/usr/bin/runsc")
).resolve()


@functools.cache
def runsc_release():
    """Its date, such as 20240729; 0 where there is no runsc."""
    if not RUNSC.exists():
        return 0
    return int(re.search(r"20\d{6}", subprocess.check_output([RUNSC, "--version"], text=True))[0])


GUESTS = ("gvisor", "microvm")
# Name: (the backends that differ so from `namespace`, how and why).
# docs/reference/backends.md has the same.
DIFFERENCES = {
    "hidden processes": (
        GUESTS,
        "The host's `ps` shows the monitor, not the task's processes, which another kernel runs.",
    ),
    "file traces": (
        GUESTS,
        "`run --trace` is refused, since the host cannot see what another kernel looks up.",
    ),
    "own root": (
        ("microvm",),
        "The system folders are the [guest's](microvm.md#the-guest), so a task has only the"
        " programs that were built into it. Its rlimits are the guest's too, not the caller's.",
    ),
    "shared files": (
        ("microvm",),
        "Grants and projects are [served by the host](microvm.md#the-share), which keeps no"
        " extended attributes or setuid bits for a guest. Locks, sockets and named pipes work only"
        " within the task.",
    ),
    "own disk": (
        ("microvm",),
        "The workspace and `/tmp` are on [a disk of the guest's](microvm.md#files), which does not"
        " count against `memory`. Each folder takes 4KiB of `disk`.",
    ),
    "lost guests": (
        ("microvm",),
        "The task's own folders are on the guest's disk. If the guest dies, or is killed along with"
        " sealcell, a named workspace keeps only [its last autosave](checkpoints.md#in-a-microvm).",
    ),
    "denied files": (
        ("gvisor",),
        "A `deny` of a file or a missing path inside a `read` or `exec` grant needs"
        " `accept weaker isolation`. With no Landlock, the task is ended if the host replaces"
        " the file. Deny its folder instead.",
    ),
    "pinned folders": (
        ("gvisor",),
        "Renaming a file into or out of a folder above a `readonly workspace` path fails with"
        " `EXDEV`, as between file systems. `mv` then copies, but `git mv` fails.",
    ),
    "monitor's memory": (
        ("gvisor",),
        "The `memory` limit is 32MiB higher, and covers gVisor too, which takes about 20MiB and"
        " nearly 1MiB for each process. So does `peak_memory_bytes`. Passing the limit kills"
        " gVisor, so `denials` is then empty, and a cell ends with its command. A named"
        " workspace is still saved.",
    ),
    "tracing": (
        ("gvisor",),
        "`ptrace` fails even where the policy allows it, since sealcell traces the task to count"
        " its denials. So debuggers do not work, and `LSAN_OPTIONS` is set to turn off the"
        " sanitizers' leak check. Address randomisation stays on.",
    ),
    "setgid folders": (
        ("gvisor", "microvm"),
        "With a `write` grant, `chmod` cannot set or keep the setgid bit of a folder, since the"
        " host cannot review the monitor's calls.",
    ),
    "older kernel": (
        ("gvisor",),
        "gVisor implements most of Linux 4.4, or 4.19 in 20261203. It has no `/dev/tty` or"
        " `O_TMPFILE`, 20240729 and earlier have no `copy_file_range`, its `/proc` is sparse, its"
        " terminal has no Ctrl-U, and an open file that is removed keeps its link count.",
    ),
    "exclusive renames": (
        ("gvisor",),
        "`renameat2` with `RENAME_NOREPLACE` fails with `EINVAL`, as on NFS. Hard links work.",
    ),
    "newer calls": (
        ("gvisor",),
        "In 20221219 and 20240729 there are no pidfds, `RENAME_EXCHANGE`, `tcflush` or `tcdrain`.",
    ),
    "special files": (
        ("gvisor",),
        "Sockets and named pipes are gVisor's own. Those of the host do not work in a grant, and"
        " those of the task do not appear on the host.",
    ),
    "line editing": (
        ("gvisor",),
        "In 20221219 the terminal has no Backspace or Ctrl-D. Programs that edit lines"
        " themselves, such as bash and Python, are not affected.",
    ),
    "read-ahead": (
        GUESTS,
        "Once a task has read 1MiB of a pipe or a socket on stdin, sealcell reads ahead of it,"
        " since asking the guest after each part is slow. What it then leaves unread is lost.",
    ),
    "prompts in a pipeline": (
        GUESTS,
        "A task has a terminal only if stdout is one too, since the host cannot follow the"
        " settings of a guest's terminal. So a password prompt in a pipeline cannot turn echo"
        " off. Keys typed ahead are never given back.",
    ),
}
# The first tested release of gVisor that no longer differs so.
GONE_FROM_GVISOR = {"line editing": 20240729, "newer calls": 20261203}


@dataclass(frozen=True)
class Backend:
    name: str
    profile: tuple  # the options that select it
    mount_view: bool = True
    loopback: bool = True  # without a `listen` line
    listens: bool = True
    unix_sockets: bool = True
    network_rules: bool = True
    truncates_by_name: bool = True
    # Exactly the rules that its results must list as weakened. Any other is a failure.
    weakened: frozenset = frozenset()
    monitor: str = ""  # what the host calls the process that runs its guest, if it has one
    slowdown: float = 1

    def differs(self, difference):
        if self.name == "gvisor" and difference in GONE_FROM_GVISOR:
            return runsc_release() < GONE_FROM_GVISOR[difference]
        return self.name in DIFFERENCES[difference][0]


def process_backend():
    weakened = set()
    if not ADMIN:
        weakened |= {"private /dev/shm", "terminals", "file metadata"}
    if not ROOT:
        weakened.add("scheduling")
    if not ROOT and LANDLOCK_ABI < 6:
        weakened.add("signals")
    return Backend(
        "process",
        ("--policy", "low"),
        mount_view=ADMIN,
        loopback=False,
        listens=ADMIN or (not ROOT and "userns" in of_this_host()),
        unix_sockets=LANDLOCK_ABI >= (6 if ADMIN else 9),
        network_rules=ADMIN and cgroup_layout() != "cgroup-v1",
        truncates_by_name=ADMIN or LANDLOCK_ABI >= 3,
        weakened=frozenset(weakened),
    )


def microvm_backend():
    if os.environ.get("SEALCELL_MONITOR") == "firecracker":
        return Backend("microvm", ("--backend", "microvm"), monitor="firecracker", slowdown=2)
    return Backend(
        "microvm",
        ("--backend", "microvm", "--with", "accept emulation"),
        weakened=frozenset({"hardware virtualisation"}),
        monitor="qemu-system-x86",
        slowdown=10,
    )


NAMESPACE = Backend("namespace", ())
EVERY_BACKEND = [
    process_backend(),
    NAMESPACE,
    Backend("gvisor", ("--policy", "high"), monitor="runsc", slowdown=3),
    microvm_backend(),
]
ON_THE_HOSTS_KERNEL = ["process", "namespace"]
BY_DEFAULT = [*ON_THE_HOSTS_KERNEL, "gvisor", "microvm"]


def chosen_backends():
    default = ON_THE_HOSTS_KERNEL if "guest" in of_this_host() else BY_DEFAULT
    names = os.environ.get("SEALCELL_TEST_BACKENDS", ",".join(default)).split(",")
    if unknown := set(names) - {backend.name for backend in EVERY_BACKEND}:
        raise pytest.UsageError(f"SEALCELL_TEST_BACKENDS: there is no {sorted(unknown)}")
    return [backend for backend in EVERY_BACKEND if backend.name in names]


def in_its_suite(name, value):
    """A parameter that puts the test in that backend's suite, if it has one."""
    marks = [getattr(pytest.mark, name)] if name in GUESTS else []
    return pytest.param(value, id=name, marks=marks)


BACKENDS = chosen_backends()


def where(is_fit):
    """Marks a test as one for only those backends. For the rest it is not collected."""
    return pytest.mark.backends.with_args(is_fit)


def unless(difference):
    return where(lambda backend: not backend.differs(difference))


on_guests = where(lambda backend: backend.monitor)
on_the_hosts_kernel = where(lambda backend: not backend.monitor)
