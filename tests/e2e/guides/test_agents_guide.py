"""Each command of the agent guide is run as written, with a script in the agent's place."""

import re

import pytest
from e2e.guides.reader import Pages
from support.internet import PACKAGES
from support.network import PUBLIC
from support.repository import commit_all

PAGE = Pages("docs/guide/agents.md")
START = PAGE.find("export ANTHROPIC_API_KEY")
HEADLESS = PAGE.find("$ sealcell agent claude -p")
UNDO = PAGE.find("sealcell project undo\n")
# Without a prompt, it says what it can see.
STAND_IN = f"""#!/bin/sh
case "$*" in
*'make the tests pass')
    curl -sfk https://{PACKAGES}/
    echo 'echo planted' >.envrc
    echo fixed >src/main.c
    echo new >src/new.c ;;
*'update the docs') echo updated >README ;;
*) echo "folder=$PWD key=$ANTHROPIC_API_KEY env=$(cat .env) notes=$(cat ../../notes 2>&-)." ;;
esac
"""


class Developer:
    """A reader who has a repository and an agent, and has set up a shell as the guide says."""

    def __init__(self, reader):
        self.reader = reader
        self.app = reader.home / "src/app"
        reader.write(self.app / "src/main.c", "broken\n")
        reader.write(self.app / "Makefile", "test:\n\t@cat src/main.c; id -un\n")
        commit_all(self.app)
        reader.write(reader.home / ".local/bin/claude", STAND_IN, 0o755)
        self.setup = "set -e\n" + START.removesuffix("sealcell agent claude\n")

    def run(self, block):
        return self.reader.run(self.setup + block)

    def run_agent(self):
        return self.run(HEADLESS.splitlines()[0].removeprefix("$ "))

    def sources(self):
        return {path.name: path.read_text() for path in (self.app / "src").iterdir()}


@pytest.fixture
def developer(reader, internet):
    internet.dns.set(PACKAGES, [PUBLIC])
    return Developer(reader)


def test_the_agent_has_the_project_but_no_key_or_secret(developer, reader):
    reader.write(developer.app / ".env", "CANARY")
    reader.write(reader.home / "notes", "CANARY")
    said = reader.run(START)
    assert re.search(rf"folder={developer.app} key=\S+ env= notes=\.", said)
    assert "your-key" not in said


def test_a_headless_run_ends_with_the_lines_that_the_guide_shows(developer, reader):
    said = developer.run_agent().replace(str(reader.home), "/home/user")
    assert re.sub(r"moved-aside/\S+", "moved-aside/FOLDER", said) == HEADLESS.split("\n", 1)[1]
    assert not (developer.app / ".envrc").exists()


@PAGE.example(review="sealcell project log", check="--project .")
def test_the_work_is_reviewed_tried_undone_and_brought_back(developer, review, check):
    developer.run_agent()
    listed, patch = map(developer.run, review.splitlines())
    assert "1 added, 1 modified" in listed
    assert "-broken\n+fixed\n" in patch and "+new\n" in patch
    assert developer.run(check) == "fixed\nsandbox\n"
    developer.run(UNDO)
    assert developer.sources() == {"main.c": "broken\n"}
    developer.run(UNDO)
    assert developer.sources() == {"main.c": "fixed\n", "new.c": "new\n"}


@PAGE.example(force="--force")
def test_only_a_forced_undo_replaces_a_later_edit(developer, reader, force):
    developer.run_agent()
    reader.write(developer.app / "src/main.c", "mine\n")
    edited = developer.sources()
    refused = reader.attempt(developer.setup + UNDO)
    assert refused.returncode == 1 and "src/main.c" in refused.stdout
    assert developer.sources() == edited
    developer.run(force)
    assert developer.sources() == {"main.c": "broken\n"}
    developer.run(UNDO)
    assert developer.sources() == edited


@PAGE.example(once="claude --with", always="mkdir -p")
def test_a_host_is_allowed_for_one_run_and_then_for_all(developer, once, always):
    assert developer.run(once).startswith("hello")
    assert f"refused {PACKAGES}" in developer.run_agent()
    developer.run(always)
    assert developer.run_agent().startswith("hello")


@PAGE.example(block="git worktree add")
def test_a_second_agent_works_in_its_own_folder(developer, reader, block):
    developer.run(block)
    assert (reader.home / "src/app-docs/README").read_text() == "updated\n"
    assert not (developer.app / "README").exists()


def test_every_example_has_a_test():
    assert PAGE.examples == PAGE.tested
