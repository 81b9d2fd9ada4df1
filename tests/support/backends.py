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
# The backends that differ from `namespace` in each way. docs/reference/backends.md says how.
DIFFERENCES = {
    "hidden processes": GUESTS,
    "file traces": GUESTS,
    "own root": ("microvm",),
    "shared files": ("microvm",),
    "own disk": ("microvm",),
    "lost guests": ("microvm",),
    "denied files": ("gvisor",),
    "pinned folders": ("gvisor",),
    "monitor's memory": ("gvisor",),
    "tracing": ("gvisor",),
    "setgid folders": GUESTS,
    "older kernel": ("gvisor",),
    "exclusive renames": ("gvisor",),
    "newer calls": ("gvisor",),
    "special files": ("gvisor",),
    "line editing": ("gvisor",),
    "read-ahead": GUESTS,
    "end of input": GUESTS,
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
        return self.name in DIFFERENCES[difference]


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
