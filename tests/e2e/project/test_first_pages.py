"""Each example in the README and in getting started is run as the page has it, and has its effect.

A test names its example by a part of the text. It unpacks one output for each command, so a command
that is added to a block fails the test until it is checked too.
"""

import json
import re
import shutil
import subprocess

import pytest
from conftest import BUILD, ROOT, SLOWDOWN
from support.backends import NAMESPACE
from support.box import Box
from support.internet import OTHER, PACKAGES, Internet
from support.network import PUBLIC
from support.repository import commit_all, host_shell

BLOCK = re.compile(r"^ *```.*?\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
SPAN = re.compile(r"`([^`]+)`")
COMMAND_LINE = re.compile(r"(sealcell|build/sealcell|make|sudo|git|export|--[a-z-]+)\s")
COMMAND = re.compile(r"^[^\n]*<<'END'\n.*?^END$|^[^\n]+$", re.MULTILINE | re.DOTALL)


def examples_in(page):
    """Every code block, and each code span that is a command or an option with its value."""
    spans = [" ".join(span.split()) for span in SPAN.findall(BLOCK.sub("", page))]
    return {*BLOCK.findall(page), *filter(COMMAND_LINE.match, spans)}


NAMES = ("README.md", "docs/guide/getting-started.md")
PAGES = "\n".join((ROOT / name).read_text() for name in NAMES)
EXAMPLES = examples_in(PAGES)
# These only name a command, or install on the machine. Each has tests of its own.
TESTED_ELSEWHERE = {
    "make check": "e2e/project/test_tooling.py",
    "make check-all": "e2e/project/test_tooling.py",
    "make && sudo make install": "install/test_routes.py",
    "make install": "install/test_routes.py",
    "make deb": "install/test_routes.py",
    "make demo": "e2e/backends/test_doctor.py",
    "sealcell doctor": "e2e/backends/test_doctor.py",
    "sealcell job": "e2e/run/test_job.py",
    "sealcell mcp": "e2e/service/test_mcp.py",
    "sealcell serve": "e2e/service/test_service_examples.py",
    "sealcell serve --e2b": "e2e/e2b/test_sandboxes.py",
}
tested = set(TESTED_ELSEWHERE)
TEST_WORDS = 'ok: 2 words in "hello sandbox"\n'
# Like the real one, it finds its versions through $HOME.
STAND_IN_FOR_PYENV = '#!/bin/sh\nls "$HOME/.pyenv/$1"\n'


def example(**parts):
    """Gives a test, for each name, the example that is that text, or else the one that has it."""
    found = {}
    for name, part in parts.items():
        [found[name]] = {part} & EXAMPLES or [text for text in EXAMPLES if part in text]
    tested.update(found.values())
    return pytest.mark.parametrize(list(found), [pytest.param(*found.values(), id="page")])


class Reader:
    """Someone at the top of a built source tree, with a home folder of their own."""

    def __init__(self, box):
        self.box, self.home = box, box.home
        self.tree = box.make_folder("tree", 0o755)
        shutil.copytree(ROOT / "examples", self.tree / "examples")
        (self.tree / "build").symlink_to(BUILD)
        for name in ("SEALCELL_STATE", "XDG_STATE_HOME", "MAKEFLAGS", "CC", "CFLAGS"):
            box.env.pop(name, None)
        box.sealcell.state = self.home / ".local/state/sealcell"
        box.env["PATH"] = f"{self.tree}/build:{box.env['PATH']}"

    def attempt(self, command):
        return subprocess.run(
            [*self.box.wrapper, "env", "-C", self.tree, "bash", "-o", "pipefail", "-c", command],
            env=self.box.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=60 * SLOWDOWN,
        )

    def run(self, command):
        done = self.attempt(command)
        assert done.returncode == 0, f"{command}\n{done.stdout}"
        return done.stdout

    def run_each(self, block):
        return [self.run(command) for command in COMMAND.findall(block)]

    def follow(self, transcript):
        """Requires the output that a transcript of one command shows, and returns the status."""

        def without_kernel_symbol(text):
            return re.sub(r" \[\w+\]$", "", text)

        command, shown = transcript.removeprefix("$ ").split("\n", 1)
        done = self.attempt(command)
        said = done.stdout.replace(str(self.home), "/home/user")
        assert without_kernel_symbol(said) == without_kernel_symbol(shown)
        return done.returncode

    def write(self, path, text, mode=0o644):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)

    def install_pyenv(self):
        root = self.home / ".pyenv"
        self.write(root / "bin/pyenv", STAND_IN_FOR_PYENV, 0o755)
        self.write(root / "shims/python3", '#!/bin/sh\necho "Python $(pyenv versions)"\n', 0o755)
        (root / "versions/3.99").mkdir(parents=True)
        self.box.env["PATH"] = f"{root}/shims:{root}/bin:{self.box.env['PATH']}"

    def make_project(self, name="project"):
        project = self.home / name
        self.write(project / "README", "first\n")
        self.write(project / "Makefile", "dist:\n\tmkdir -p dist/doc; cp README dist/doc\n")
        commit_all(project)
        return project


@pytest.fixture
def reader():
    box = Box(NAMESPACE)
    yield Reader(box)
    box.close()


@pytest.fixture
def internet(reader):
    internet = Internet()
    internet.reset()
    internet.admit(reader.box)
    yield internet
    internet.close()


def test_every_example_has_a_test():
    assert EXAMPLES == tested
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
    assert examples_in(f"{PAGES}\n{addition}\n") - EXAMPLES == {new}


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


@example(block="--project ~/project")
def test_a_build_in_the_real_folder_is_undone(reader, block):
    project = reader.make_project()
    built, _ = reader.run_each(block)
    assert "the task added dist/doc/README" in built and not (project / "dist").exists()


@example(block="build/sealcell audit verify")
def test_the_first_task_builds_and_is_in_the_log(reader, block):
    built, verified = reader.run_each(block)
    assert TEST_WORDS in built
    assert re.match(r"Verified \d+ records of 1 task\b", verified)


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


@example(block="sealcell run --input examples/project -- make test\n")
def test_an_input_is_built_and_the_original_never_changes(reader, block):
    [built] = reader.run_each(block)
    assert TEST_WORDS in built
    reader.run(f"diff -r examples/project {ROOT}/examples/project")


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


@example(transcript="pyenv versions", option="--with 'filesystem")
def test_the_line_that_a_hint_gives_makes_the_program_work(reader, transcript, option):
    reader.install_pyenv()
    assert reader.follow(transcript) == 127
    assert option.split("'")[1] in transcript
    assert reader.run(f"sealcell run {option} -- pyenv versions") == "3.99\n"


@example(block="cat > mine.policy")
def test_a_policy_file_is_checked_compiled_and_used(reader, block):
    reader.install_pyenv()
    _, checked, compiled, version = reader.run_each(block)
    assert "mine.policy: valid" in checked
    assert re.search(r'exec "~/.pyenv" +a bind mount', compiled)
    assert version == "Python 3.99\n"


@example(block="--trace --input")
def test_a_trace_names_a_denied_file_and_the_learned_policy_grants_it(reader, block):
    settings = reader.box.make_folder("settings", 0o755) / "local.mk"
    reader.write(settings, "$(info read the settings)\n")
    with open(reader.tree / "examples/project/Makefile", "a") as makefile:
        makefile.write(f"-include {settings}\n")
    traced, _ = reader.run_each(block)
    assert f"denied read {settings}" in traced and "read the settings" not in traced
    again = reader.run("sealcell run --policy learned.policy --input examples/project -- make test")
    assert "read the settings" in again and TEST_WORDS in again


@example(block="--request examples")
def test_a_request_gives_a_result(reader, block):
    [printed] = reader.run_each(block)
    result = json.loads(printed)
    assert (result["stdout"], result["reason"]) == ("7\n", "exited")
    assert result["cleanup"]["workspace_removed"] and result["usage"]["peak_memory_bytes"] > 0


@example(block="audit show TASK")
def test_the_log_lists_shows_and_verifies_a_task(reader, block):
    reader.run("sealcell run --task-id TASK -- echo logged")
    listed, shown, verified = reader.run_each(block)
    assert re.search(r"TASK +medium +namespace +exit 0 +destroyed +echo logged\n", listed)
    assert re.search("preparing.*running.*destroyed", shown, re.DOTALL)
    assert re.match(r"Verified \d+ records of 1 task\b", verified)
    assert any((reader.home / ".local/state/sealcell").iterdir())
