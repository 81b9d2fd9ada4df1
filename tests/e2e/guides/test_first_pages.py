"""Each example in the README and in getting started is run as written, and has its effect."""

import json
import re

import pytest
from conftest import ROOT
from e2e.guides.reader import Pages, examples_in
from support.internet import OTHER, PACKAGES
from support.network import PUBLIC
from support.repository import host_shell

# These only name a command, or install on the machine. Each has tests of its own.
TESTED_ELSEWHERE = {
    "make check": "e2e/project/test_tooling.py",
    "make check-all": "e2e/project/test_tooling.py",
    "make && sudo make install": "install/test_routes.py",
    "make deb": "install/test_routes.py",
    "make demo": "e2e/backends/test_doctor.py",
    "sealcell doctor": "e2e/backends/test_doctor.py",
    "sealcell job": "e2e/run/test_job.py",
    "sealcell mcp": "e2e/service/test_mcp.py",
    "sealcell serve": "e2e/service/test_service_examples.py",
    "sealcell serve --e2b": "e2e/e2b/test_sandboxes.py",
}
PAGES = Pages("README.md", "docs/guide/getting-started.md")
example = PAGES.example
TEST_WORDS = 'ok: 2 words in "hello sandbox"\n'


def test_every_example_has_a_test():
    assert PAGES.examples == PAGES.tested | set(TESTED_ELSEWHERE)
    assert all((ROOT / "tests" / path).exists() for path in TESTED_ELSEWHERE.values())


@pytest.mark.parametrize(
    "addition, new",
    [
        ("```sh\nsealcell new\n```", "sealcell new\n"),
        ("- A list:\n  ```\n  new\n  ```", "  new\n"),
        ("Try `sealcell run\n--new`.", "sealcell run --new"),
    ],
)
def test_a_new_example_is_noticed(addition, new):
    assert examples_in(f"{PAGES.text}\n{addition}\n") - PAGES.examples == {new}


@example(block="apt-get install make")
def test_the_demo_builds_a_project_shows_a_denial_and_verifies(reader, block):
    for entry in set(ROOT.iterdir()) - {ROOT / "build", ROOT / "examples"}:
        (reader.tree / entry.name).symlink_to(entry)
    reader.write(reader.home / "bin/sudo", '#!/bin/sh\necho "as root: $*"\n', 0o755)
    # Nothing is installed, and the program is not built again under the other tests.
    reader.box.env.update(PATH=f"{reader.home}/bin:{reader.box.env['PATH']}", MAKEFLAGS="MAKE=true")
    installed, demo = reader.run_each(block)
    assert installed == "as root: apt-get install make\n"
    assert TEST_WORDS in demo and "secret.txt: No such file" in demo and "of 2 tasks" in demo


@example(block="sealcell agent claude")
def test_an_agents_edit_is_shown_and_undone(reader, internet, block):
    project = reader.make_project("src/app")
    reader.write(reader.home / ".local/bin/claude", "#!/bin/sh\necho second >README\n", 0o755)
    reader.box.env["ANTHROPIC_API_KEY"] = "made-up-key-for-a-stand-in"
    said = reader.run(f"set -e\n{block}")
    assert "the task modified README" in said and "-first\n+second\n" in said
    assert (project / "README").read_text() == "first\n"


@example(block="build/sealcell audit verify")
def test_the_first_task_builds_and_is_in_the_log(reader, block):
    built, verified = reader.run_each(block)
    assert TEST_WORDS in built
    assert re.match(r"Verified \d+ records of 1 task\b", verified)
    reader.run(f"diff -r examples/project {ROOT}/examples/project")


@example(policy="packages.example.org")
def test_each_line_of_the_readmes_policy_takes_effect(reader, internet, policy):
    def task(script):
        line = f"sealcell run --policy readme.policy --input source -- sh -c '{script}'"
        return reader.run(line)

    reader.write(reader.tree / "readme.policy", policy)
    reader.write(reader.tree / "source/a.c", "int one(void) { return 1; }\n")
    reader.install_pyenv()
    assert task("python3") == "Python 3.99\n"

    (reader.home / ".cache/ccache").mkdir(parents=True)
    count_hits = "ccache cc -c a.c && ccache --print-stats | grep ^direct_cache_hit | cut -f2"
    assert [task(count_hits), task(count_hits)] == ["0\n", "1\n"]

    internet.dns.set(PACKAGES, [PUBLIC])
    assert task(f"curl -sSk https://{PACKAGES}/") == "hello"
    assert "hello" not in task(f"curl -sk https://{OTHER}/ http://{PACKAGES}/ || true")

    enforced = reader.run("sealcell policy compile readme.policy")
    assert re.search(r"^ +wall 10m +a timer", enforced, re.MULTILINE)
    assert re.search(r"^ +memory 2GiB +cgroup", enforced, re.MULTILINE)


@example(export="export PATH=", ask="sealcell help COMMAND")
def test_the_built_program_is_found_and_describes_a_command(reader, export, ask):
    said = reader.run(f"PATH=/nonexistent; {export}; {ask.replace('COMMAND', 'run')}")
    assert "--input" in said


@example(transcript="id -un")
def test_a_task_has_its_own_user_and_folders(reader, transcript):
    assert reader.follow(transcript) == 2


@example(block="--workspace fix")
def test_artifacts_and_a_workspaces_changes_come_out(reader, block):
    project = reader.make_project()
    _, status, _, _ = reader.run_each(block)
    assert (reader.tree / "out/dist/doc/README").read_text() == "first\n"
    assert "working tree clean" in status
    assert (project / "README").read_text() == "first\ndone\n"
    assert reader.run("git -C ~/project status --short") == " M README\n"


@example(commit="git -c user.name", export="git format-patch", option="--artifact '*.patch'")
def test_a_commit_comes_out_as_a_patch(reader, commit, export, option):
    project = reader.make_project()
    script = f"echo second >README; {commit} -am change; {export} -1"
    reader.run(f"sealcell run --input ~/project {option} --output out -- sh -ec '{script}'")
    host_shell(project, f"git apply {reader.tree}/out/0001-change.patch")
    assert (project / "README").read_text() == "second\n"
    assert "From: NAME <ADDRESS>" in (reader.tree / "out/0001-change.patch").read_text()


@example(transcript="--wall 1s")
def test_a_limit_ends_a_task_and_says_what_it_was_doing(reader, transcript):
    assert reader.follow(transcript) == 124


@example(block="--request examples")
def test_a_request_gives_a_result(reader, block):
    [printed] = reader.run_each(block)
    result = json.loads(printed)
    assert (result["stdout"], result["reason"]) == ("7\n", "exited")
    assert result["cleanup"]["workspace_removed"] and result["usage"]["peak_memory_bytes"] > 0
