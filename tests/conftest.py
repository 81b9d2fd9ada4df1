"""Fixtures for every test: the built program, run against a state folder of the test's own."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support import host_kind

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("SEALCELL_TEST_BUILD", ROOT / "build")).resolve()
# An installed sealcell, for the rigs to use in place of the build's.
INSTALLED = os.environ.get("SEALCELL_TEST_INSTALLED")
# Emulated test hosts are many times slower.
SLOWDOWN = float(os.environ.get("SEALCELL_TEST_SLOWDOWN", "1"))
HOST_KINDS = host_kind.of_this_host()
PUBLIC_DATA = ROOT.parent / "shared" / "data"
NO_PUBLIC_DATA = f"the public test data in {PUBLIC_DATA} is absent"
# A test is in the first suite whose marker it has, and each suite has a target in mk/check.mk.
MARKED_SUITES = ("agents", "programs", "microvm", "gvisor", "browser", "clients", "slow")


def public_data(name):
    if not PUBLIC_DATA.is_dir():
        pytest.skip(NO_PUBLIC_DATA)
    return PUBLIC_DATA / name


class Sealcell:
    def __init__(self, state):
        self.program = INSTALLED or str(BUILD / "sealcell")
        self.state = state
        self.env = {**os.environ, "SEALCELL_STATE": str(state)}

    def __call__(self, *args, env=None, timeout=60, text=True, **options):
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run(
            [self.program, *map(str, args)],
            env={**self.env, **(env or {})},
            capture_output=True,
            text=text,
            timeout=timeout * SLOWDOWN,
            **options,
        )

    def records(self):
        exported = self("audit", "export")
        assert exported.returncode == 0, exported.stderr
        return [json.loads(line) for line in exported.stdout.split("\n") if line]


@pytest.fixture
def sealcell(tmp_path):
    return Sealcell(tmp_path / "state")


def pytest_addoption(parser):
    parser.addoption("--suite", choices=["quick", *MARKED_SUITES], help="run only that suite")


def pytest_configure():
    # Under nohup, or as a script's background job, the tests' children would ignore these too.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    # Where the cache folder exists, tests share one copy of /etc instead of each making its own.
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    with contextlib.suppress(OSError):
        (cache_home / "sealcell").mkdir(0o700, parents=True, exist_ok=True)


def marked_kinds(item, marker_name):
    kinds = {kind for marker in item.iter_markers(marker_name) for kind in marker.args}
    if unknown := kinds - host_kind.KNOWN:
        raise pytest.UsageError(f"{item.nodeid}: host_kind.py has no {sorted(unknown)}")
    return kinds


def suite_of(item):
    return next((name for name in MARKED_SUITES if item.get_closest_marker(name)), "quick")


def is_in_suite(item, suite):
    # The browser's suite repeats the audit tests; see the conftest.py in their folder.
    is_repeated = suite == "browser" and item.path.is_relative_to(ROOT / "tests/e2e/audit")
    return suite_of(item) in (suite, "quick" if is_repeated else None)


def fits_its_backend(item):
    tests = [mark.args[0] for mark in item.iter_markers("backends")]
    return all(is_fit(item.callspec.params["backend"]) for is_fit in tests)


def pytest_collection_modifyitems(config, items):
    items[:] = filter(fits_its_backend, items)
    if suite := config.getoption("suite"):
        items[:] = [item for item in items if is_in_suite(item, suite)]
    for item in items:
        # These may change machine-wide settings, so they must never run on a real machine.
        if item.path.is_relative_to(ROOT / "tests" / "hosts" / "guest"):
            item.add_marker(pytest.mark.only_on("guest", "root"))
        lacking = marked_kinds(item, "only_on") - HOST_KINDS
        if lacking:
            reason = f"needs a host that is {', '.join(sorted(lacking))}"
            item.add_marker(pytest.mark.skip(reason=reason))
        item.skip_is_expected = bool(lacking or marked_kinds(item, "may_skip") & HOST_KINDS)


def fail_if_skipped_in_ci(report):
    if not report.skipped or hasattr(report, "wasxfail") or not os.environ.get("CI"):
        return
    if NO_PUBLIC_DATA not in report.longrepr[2]:
        report.outcome = "failed"
        report.longrepr = f"a skip that CI does not expect on this host: {report.longrepr[2]}"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if not item.skip_is_expected:
        fail_if_skipped_in_ci(report)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    fail_if_skipped_in_ci((yield).get_result())
