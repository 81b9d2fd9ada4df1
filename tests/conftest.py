"""Fixtures for every test: the built program, run against a state folder of the test's own."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support import host_kind

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("SEALCELL_TEST_BUILD", ROOT / "build")).resolve()
# Emulated test hosts are many times slower.
SLOWDOWN = float(os.environ.get("SEALCELL_TEST_SLOWDOWN", "1"))
HOST_KINDS = host_kind.of_this_host()


def public_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public test data {path} is absent")
    return path


class Sealcell:
    def __init__(self, state):
        self.program = str(BUILD / "sealcell")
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


def pytest_configure():
    # Under nohup, or as a script's background job, the tests' children would ignore these too.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def marked_kinds(item, marker_name):
    kinds = {kind for marker in item.iter_markers(marker_name) for kind in marker.args}
    if unknown := kinds - host_kind.KNOWN:
        raise pytest.UsageError(f"{item.nodeid}: host_kind.py has no {sorted(unknown)}")
    return kinds


def pytest_collection_modifyitems(items):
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
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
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
