"""Machine-wide settings that bear on a task: the core handler, swap and user namespaces."""

import contextlib
import shlex
from pathlib import Path

import guest_tools as guest
import pytest
from guest_tools import PROGRAM, answer, call, over_ssh, task
from support.host import read_or_empty, wait_until
from support.workloads import USE_128_MIB

PROFILES = ["low", "medium"]


@contextlib.contextmanager
def setting(name, value):
    path = Path("/proc/sys", *name.split("."))
    before = path.read_text()
    path.write_text(value)
    try:
        yield
    finally:
        path.write_text(before)


@pytest.fixture
def dumps(tmp_path):
    """Lists the name of each program whose dump reached the handler."""
    handler, log = tmp_path / "h", tmp_path / "dumps"
    handler.write_text(f'#!/bin/sh\necho "$1" >>{log}\n')
    handler.chmod(0o755)
    # With a pipe limit, the kernel holds the dying process until the handler is done.
    with setting("kernel.core_pattern", f"|{handler} %e"), setting("kernel.core_pipe_limit", "4"):
        yield lambda: read_or_empty(log).split()


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("start", [lambda *words: words, over_ssh], ids=["root", "tester"])
def test_a_core_handler_never_gets_a_tasks_dump(dumps, start, profile):
    crash = "ulimit -c 0; kill -SEGV $$"
    for script in ("kill -SEGV $$", crash):
        result = answer(start(*task(["sh", "-c", script], "--policy", profile)), 139)
        assert result["signal"] == 11
    call("bash", "-c", crash)
    assert wait_until(dumps, "the control's dump") == ["bash"]


def test_a_core_handler_that_no_limit_can_stop_is_refused(dumps):
    without_cores = ["prlimit", "--core=0:0"]
    error = answer([*without_cores, *task(["true"])], 125)["error"]
    report = answer([*without_cores, PROGRAM, "doctor", "--json"], 1)
    remedy = guest.diagnosis(report, "core dumps")["remedy"]
    assert "ulimit -Hc" in remedy and remedy in error["message"]


@pytest.fixture
def swap():
    file = Path("/var/tmp/swap")
    call("fallocate", "--length", "160M", file, check=True)
    file.chmod(0o600)
    call("mkswap", file, check=True)
    call("swapon", file, check=True)
    yield
    call("swapoff", file, check=True)
    file.unlink()


@pytest.mark.only_on("cgroup-v2")
def test_the_memory_limit_allows_no_swap(swap):
    fill = ["dd", "if=/dev/zero", "of=/dev/null", "bs=48M", "count=1"]
    control = call("systemd-run", "--scope", "--quiet", "-pMemoryMax=32M", *fill)
    assert control.returncode == 0, "without sealcell, the excess goes to swap"
    for words in (task(fill, "--memory", "32MiB"), over_ssh(*task(fill, "--memory", "32MiB"))):
        result = answer(words, 137)
        assert (result["reason"], result["policy"]["weakened"]) == ("memory", [])
    report = answer([PROGRAM, "doctor", "--json"], 0)
    assert "allows no swap" in guest.diagnosis(report, "swap accounting")["detail"]


@pytest.mark.parametrize("name", ["kernel.unprivileged_userns_clone", "user.max_user_namespaces"])
def test_user_namespaces_that_are_off_work_after_the_remedy(name):
    with setting(name, "0"):
        error = answer(over_ssh(*task(["true"])), 125)["error"]
        report = answer(over_ssh(PROGRAM, "doctor", "--json"), 1)
        remedy = guest.diagnosis(report, "user namespaces")["remedy"]
        assert f"sysctl -w {name}=" in remedy and remedy in error["message"]
        assert report["profiles"][0]["status"] == "weakened", "low needs no namespaces"

        call(*shlex.split(remedy.partition("sudo ")[2]), check=True)
        result = answer(over_ssh(*task(USE_128_MIB, "--memory", "32MiB")), 137)
        assert result["backend"] == "namespace"
