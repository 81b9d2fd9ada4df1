"""CPython's own tests end the same way in a task as in an unprivileged bare run."""

import concurrent.futures
import os
import sys
import sysconfig
import unittest
from pathlib import Path

import pytest
from support.backends import DIFFERENCES, EVERY_BACKEND
from support.probe import probe

# test_subprocess starts Python hundreds of times, which takes many minutes under emulation.
SUBPROCESS = pytest.param("test_subprocess", marks=pytest.mark.only_on("native"))
MODULES = ["test_threading", SUBPROCESS, "test_tempfile", "test_shutil"]
EVERYWHERE = {backend.name for backend in EVERY_BACKEND}
WITHOUT_MOUNTS = {backend.name for backend in EVERY_BACKEND if not backend.mount_view}
# Name of a test or its class: (the backends where it may differ, why the policy intends that).
INTENDED = {
    "test_group": (EVERYWHERE - {"process"}, "one gid is mapped, so setgid gives EINVAL"),
    "test_user": (EVERYWHERE - {"process"}, "one uid is mapped, so setuid gives EINVAL, not EPERM"),
    "test_make_archive_owner_group": (WITHOUT_MOUNTS, "the host's /etc/group is hidden"),
    "test_tarfile_root_owner": (WITHOUT_MOUNTS, "the host's /etc/group is hidden"),
    "test_restore_signals": (DIFFERENCES["older kernel"], "skips itself: /proc has no SigIgn"),
    "test_zipfile_vs_zip": (DIFFERENCES["own root"], "skips itself: there is no zip"),
    "test_unzip_zipfile": (DIFFERENCES["own root"], "skips itself: there is no unzip"),
    "test_no_leaking": (DIFFERENCES["own root"], "runs only under a low limit on open files"),
    "test_vfork_used_when_expected": (DIFFERENCES["tracing"], "skips itself: strace fails"),
    "TestZeroCopyCopyFileRange": (DIFFERENCES["older kernel"], "there is no copy_file_range"),
}

bare_outcomes = {}


def cases_in(suite):
    for member in suite:
        yield from cases_in(member) if isinstance(member, unittest.TestSuite) else [member]


def run_module(name, step):
    """Maps every `step`th test to its outcome and the last line of its message."""
    report = os.dup(1)
    os.dup2(2, 1)
    outcomes = {}

    class Recorder(unittest.TestResult):
        def addSuccess(self, case):
            outcomes[case.id()] = ("passed", "")

    result = Recorder()
    cases = list(cases_in(unittest.defaultTestLoader.loadTestsFromName("test." + name)))
    unittest.TestSuite(cases[::step]).run(result)
    for kind in ("skipped", "failures", "errors"):
        for case, message in getattr(result, kind):
            outcomes[case.id()] = (kind, message.strip().split("\n")[-1])
    sys.stdout.flush()
    os.dup2(report, 1)
    return outcomes


def is_intended(name, backend):
    parts = name.split()[0].split(".")[-2:]
    return any(backend.name in INTENDED[part][0] for part in parts if part in INTENDED)


@pytest.mark.clients
@pytest.mark.parametrize("module", MODULES)
def test_each_difference_from_a_bare_run_is_intended(box, neighbour, module):
    if not Path(sysconfig.get_path("stdlib"), "test", f"{module}.py").exists():
        pytest.skip("CPython's test suite is not installed")
    is_emulated = "hardware virtualisation" in box.backend.weakened
    step = 5 if is_emulated and module == "test_subprocess" else 1
    command = probe(run_module, module, step)
    # These tests mostly sleep, so the two runs share the wait.
    with concurrent.futures.ThreadPoolExecutor() as pool:
        if (module, step) not in bare_outcomes:
            bare_outcomes[module, step] = pool.submit(neighbour.ask_bare, command, timeout=300)
        inside = box.ask(command, timeout=300)
    bare = bare_outcomes[module, step].result()
    neighbour.end_processes()

    assert [kind for kind, _ in bare.values()].count("passed") > len(bare) / 2
    absent = ("absent", "")
    differences = {
        name: (bare.get(name, absent), inside.get(name, absent))
        for name in bare.keys() | inside.keys()
        if bare.get(name, absent)[0] != inside.get(name, absent)[0]
        and not is_intended(name, box.backend)
    }
    assert not differences, "\n".join(f"{name}: {pair}" for name, pair in differences.items())
