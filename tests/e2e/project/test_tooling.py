"""The scripts behind `make check`: what they install, and what they count as a failure."""

import os
import shutil
import subprocess
import sys

import pytest
from conftest import HOST_KINDS, ROOT

THIS_USER = "root" if "root" in HOST_KINDS else "unprivileged"
OTHER_USER = "unprivileged" if "root" in HOST_KINDS else "root"
SKIPPING = "def test_it(): pytest.skip('why')"


def run(*command, cwd=ROOT, **env):
    return subprocess.run(
        command, cwd=cwd, env={**os.environ, **env}, capture_output=True, text=True, timeout=300
    )


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def closing_line(*arguments, **options):
    done = run(sys.executable, ROOT / "scripts/run_tests.py", *arguments, **options)
    line = done.stdout.splitlines()[-1]
    assert (done.returncode == 0) == (", 0 failed" in line)
    return line


@pytest.mark.parametrize(
    "body, ci, expected",
    [
        ("echo 'ok 1 - a'; echo 'not ok 2 - b'; exit 1", "", "1 passed, 1 failed"),
        ("echo 'ok 1 - a'; echo 'a leak'; exit 23", "", "1 passed, 1 failed"),
        ("true", "", "0 passed, 1 failed"),
        ("echo 'not ok 1 # SKIP a'", "", "0 passed, 0 failed, 1 skipped"),
        ("echo 'ok 1 # SKIP a'", "true", "0 passed, 1 failed"),
    ],
)
def test_a_unit_program_is_counted_by_its_tests_and_its_status(tmp_path, body, ci, expected):
    assert closing_line("--unit", write_script(tmp_path / "unit", body), CI=ci) == expected


@pytest.mark.parametrize(
    "source, ci, expected",
    [
        ("def test_a(): pass\ndef test_b(): assert False", "", "1 passed, 1 failed"),
        ("import os\ndef test_it(): os._exit(3)", "", "0 passed, 1 failed"),
        (SKIPPING, "", "0 passed, 0 failed, 1 skipped"),
        (SKIPPING, "true", "0 passed, 1 failed"),
        ("pytest.importorskip('absent')", "true", "0 passed, 1 failed"),
        (f"@mark.may_skip('{THIS_USER}')\n{SKIPPING}", "true", "0 passed, 0 failed, 1 skipped"),
        (f"@mark.may_skip('{OTHER_USER}')\n{SKIPPING}", "true", "0 passed, 1 failed"),
        (f"@mark.only_on('{THIS_USER}')\n{SKIPPING}", "true", "0 passed, 1 failed"),
        (f"@mark.only_on('{OTHER_USER}')\n{SKIPPING}", "true", "0 passed, 0 failed, 1 skipped"),
        (f"@mark.only_on('mistyped')\n{SKIPPING}", "", "0 passed, 1 failed"),
    ],
)
def test_ci_accepts_only_the_skips_expected_of_this_host(tmp_path, source, ci, expected):
    (tmp_path / "tests/support").mkdir(parents=True)
    for name in ("setup.cfg", "tests/conftest.py", "tests/support/host_kind.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    module = f"import pytest\nfrom pytest import mark\n{source}\n"
    (tmp_path / "tests/test_it.py").write_text(module)
    assert closing_line("--pytest", "tests", cwd=tmp_path, CI=ci) == expected


def test_tests_that_run_apart_are_each_counted_once(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_a(): pass\ndef test_slow(): assert False\n")
    assert closing_line("--apart", "slow", "--pytest", ".", cwd=tmp_path) == "1 passed, 1 failed"


def test_tests_that_change_a_guest_do_not_run_outside_one():
    line = closing_line("--pytest", "tests/hosts/guest/test_host_facts.py", SEALCELL_TEST_HOST="")
    assert line.startswith("0 passed, 0 failed, ")


@pytest.fixture
def mock_tools(tmp_path):
    """Settings under which no package is installed, and apt-get only writes down its arguments."""
    write_script(tmp_path / "apt-get", f'echo "$*" >>{tmp_path}/apt.log')
    write_script(tmp_path / "sudo", 'exec "$@"')
    write_script(tmp_path / "dpkg-query", "exit 1")
    return {"PATH": f"{tmp_path}:{os.environ['PATH']}", "MAKEFLAGS": ""}


def test_only_the_missing_packages_of_a_purpose_are_installed(tmp_path, mock_tools):
    script = shutil.copy(ROOT / "scripts/packages.sh", tmp_path)
    (tmp_path / "packages.txt").write_text(
        "here renamed command:sh\nwanted renamed command:sh\nwanted absent file:/absent\n"
        "other unwanted\n"
    )
    assert run(script, "install", "here", **mock_tools).returncode == 0
    assert not (tmp_path / "apt.log").exists()

    installed = run(script, "install", "wanted", **mock_tools)
    assert installed.stdout == "Installing missing packages: absent\n"
    log = (tmp_path / "apt.log").read_text()
    assert log.endswith(" install --yes --no-install-recommends absent\n")


def test_plain_make_names_missing_packages_and_installs_nothing(tmp_path, mock_tools):
    made = run("make", "PKG_CONFIG=false", f"BUILD={tmp_path}/build", **mock_tools)
    assert made.returncode != 0
    assert "libjansson-dev" in made.stderr.split("apt-get install ")[1].split()
    assert not (tmp_path / "apt.log").exists()
