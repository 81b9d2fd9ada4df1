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


@pytest.fixture
def project(tmp_path):
    """A checkout with the settings of the tests, and no tests."""
    folder = tmp_path / "project"
    (folder / "tests/support").mkdir(parents=True)
    for name in ("setup.cfg", "tests/conftest.py", "tests/support/host_kind.py"):
        shutil.copy(ROOT / name, folder / name)
    return folder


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
def test_ci_accepts_only_the_skips_expected_of_this_host(project, source, ci, expected):
    module = f"import pytest\nfrom pytest import mark\n{source}\n"
    (project / "tests/test_it.py").write_text(module)
    assert closing_line("--pytest", "tests", cwd=project, CI=ci) == expected


@pytest.mark.parametrize(
    "has_data, expected", [(False, "0 passed, 0 failed, 2 skipped"), (True, "0 passed, 2 failed")]
)
def test_ci_accepts_skips_for_public_data_only_where_there_is_none(project, has_data, expected):
    if has_data:
        (project.parent / "shared/data").mkdir(parents=True)
    script = "echo '../shared/data/a is absent'; echo 'ok 1 # SKIP a'"
    (project / "tests/test_it.py").write_text(
        "from conftest import public_data\ndef test_it(): public_data('a').read_text()\n"
    )
    arguments = "--unit", write_script(project / "unit", script), "--pytest", "tests"
    assert closing_line(*arguments, cwd=project, CI="true") == expected


def collected(*arguments, **options):
    done = run(sys.executable, "-m", "pytest", "--collect-only", "-q", *arguments, **options)
    assert done.returncode in (0, pytest.ExitCode.NO_TESTS_COLLECTED), done.stdout + done.stderr
    return [line for line in done.stdout.splitlines() if "::" in line]


def test_a_test_is_in_one_suite_whatever_its_markers(project):
    (project / "tests/test_it.py").write_text(
        "from pytest import mark\ndef test_plain(): pass\n@mark.slow\ndef test_slow(): pass\n"
        "@mark.slow\n@mark.gvisor\ndef test_both(): pass\n"
    )
    for suite, name in ("quick", "plain"), ("slow", "slow"), ("gvisor", "both"):
        assert collected("--suite", suite, cwd=project) == [f"tests/test_it.py::test_{name}"]


def test_each_line_of_the_sample_names_a_test():
    lines = (ROOT / "tests/sample.txt").read_text().splitlines()
    names = {line.split()[1] for line in lines if line and not line.startswith("#")}
    found = collected(*sorted(names), SEALCELL_TEST_BACKENDS="process,namespace,gvisor,microvm")
    assert [name for name in names if not any(each.startswith(name) for each in found)] == []


def test_every_target_runs_and_counts_even_after_one_fails(tmp_path):
    (tmp_path / "Makefile").write_text(
        "tests:\n\t@echo '3 passed, 1 failed, 2 skipped'; false\n"
        "broken:\n\t@false\n"
        "cut-short:\n\t@echo '1 passed, 0 failed'; false\n"
        "sound:\n\t@echo '5 passed, 0 failed'\n"
    )
    script = sys.executable, ROOT / "scripts/run_targets.py"
    done = run(*script, "tests", "broken", "cut-short", "sound", cwd=tmp_path, MAKEFLAGS="")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "9 passed, 3 failed, 2 skipped")
    assert run(*script, "sound", cwd=tmp_path, MAKEFLAGS="").returncode == 0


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


def test_a_new_servers_service_is_masked_before_it_is_installed(tmp_path, mock_tools):
    script = shutil.copy(ROOT / "scripts/packages.sh", tmp_path)
    (tmp_path / "packages.txt").write_text(
        "wanted new file:/absent new.service\nwanted shared file:/absent known.service\n"
        "wanted present command:sh present.service\nwanted plain file:/absent\n"
    )
    write_script(
        tmp_path / "systemctl",
        f"""case $* in "is-enabled known.service") echo enabled;; is-enabled*) echo not-found;;
        *) echo "$*" >>{tmp_path}/apt.log;; esac""",
    )
    assert run(script, "install", "wanted", **mock_tools).returncode == 0
    masked, _, installed = (tmp_path / "apt.log").read_text().splitlines()
    assert masked == "mask new.service" and installed.endswith(" new plain shared")


def test_plain_make_names_missing_packages_and_installs_nothing(tmp_path, mock_tools):
    made = run("make", "PKG_CONFIG=false", f"BUILD={tmp_path}/build", **mock_tools)
    assert made.returncode != 0
    assert "libjansson-dev" in made.stderr.split("apt-get install ")[1].split()
    assert not (tmp_path / "apt.log").exists()


def test_linking_is_shared_where_a_static_library_is_absent_and_the_choice_is_kept(tmp_path):
    mode = tmp_path / "build/link/mode"

    def choose(compiler, *settings):
        command = ["make", f"BUILD={tmp_path}/build", f"CC={compiler}", *settings, mode]
        done = run("env", "-u", "LINK", "-u", "MAKEFLAGS", *command)
        assert done.returncode == 0, done.stderr
        return mode.read_text().strip(), "using LINK=shared" in done.stdout

    assert choose("false") == ("shared", True)
    assert choose("true") == ("shared", False)
    assert choose("true", "LINK=static") == ("static", False)
    mode.unlink()
    assert choose("true") == ("static", False)
