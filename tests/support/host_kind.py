"""The words that describe this host, for the `only_on` and `may_skip` markers."""

import ctypes
import os
import re
from pathlib import Path

NEWEST_LANDLOCK_ABI = 10
KNOWN = {
    *("root", "unprivileged"),
    *("cgroup-v1", "cgroup-hybrid", "cgroup-v2"),
    *("systemd", "no-systemd"),
    *("userns", "no-userns"),
    *("guest", "native"),
    *("idmapped-tmpfs", "no-idmapped-tmpfs"),
    *(f"landlock-{abi}" for abi in range(1, NEWEST_LANDLOCK_ABI + 1)),
    *(f"landlock-below-{abi}" for abi in range(1, NEWEST_LANDLOCK_ABI + 1)),
}


def landlock_abi() -> int:
    create_ruleset, ask_version = 444, 1
    abi = ctypes.CDLL(None).syscall(create_ruleset, None, ctypes.c_size_t(0), ask_version)
    return max(int(abi), 0)


def cgroup_layout() -> str:
    if Path("/sys/fs/cgroup/cgroup.controllers").exists():
        return "cgroup-v2"
    if Path("/sys/fs/cgroup/unified/cgroup.controllers").exists():
        return "cgroup-hybrid"
    return "cgroup-v1"


def allows_user_namespaces() -> bool:
    limit = Path("/proc/sys/user/max_user_namespaces")
    return limit.exists() and int(limit.read_text()) > 0


def kernel_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def of_this_host() -> set[str]:
    running = landlock_abi()
    return {
        "root" if os.geteuid() == 0 else "unprivileged",
        cgroup_layout(),
        "systemd" if Path("/run/systemd/system").is_dir() else "no-systemd",
        "userns" if allows_user_namespaces() else "no-userns",
        "guest" if os.environ.get("SEALCELL_TEST_HOST") else "native",
        "idmapped-tmpfs" if kernel_version() >= (6, 3) else "no-idmapped-tmpfs",
        *(
            f"landlock-{abi}" if running >= abi else f"landlock-below-{abi}"
            for abi in range(1, NEWEST_LANDLOCK_ABI + 1)
        ),
    }
