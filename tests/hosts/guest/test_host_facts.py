"""The guests are the hosts that the documentation says they are."""

import os
import subprocess
from pathlib import Path

from support import host_kind

LANDLOCK_ABI = {"linux-6.1": 2, "linux-6.12": 6}


def test_the_kernel_has_the_landlock_version_that_the_host_stands_for():
    assert host_kind.landlock_abi() == LANDLOCK_ABI[os.environ["SEALCELL_TEST_HOST"]]


def test_cgroup_v2_holds_the_controllers():
    controllers = Path("/sys/fs/cgroup/cgroup.controllers").read_text().split()
    assert {"cpu", "memory", "pids"} <= set(controllers)


def test_there_is_no_network_device():
    assert os.listdir("/sys/class/net") == ["lo"]


def test_tests_run_in_an_ssh_session_of_logind():
    shown = subprocess.check_output(["loginctl", "show-session", "self"], text=True)
    assert "Service=sshd" in shown.splitlines()
