"""What a project's history does with files that have a secret's name."""

import pytest
from support.repository import GIT

from .rig import reasons

pytestmark = pytest.mark.only_on("root")
NEW_FILES = "echo CANARY > .npmrc; mkdir -p .docker/a; echo CANARY > .docker/a/config.json"


def test_a_new_one_is_stored_only_once_an_undo_removes_it(repository):
    repository.shell("echo SECRET > .env")
    before = repository.tree()
    changes = repository.task(NEW_FILES)["changes"]
    after = repository.tree()
    new = dict.fromkeys([".npmrc", ".docker/a/config.json"], "secret_name")
    assert reasons(changes["left_out"]) == {".env": "hidden", **new}
    assert b"CANARY" not in repository.stored()
    repository.shell("echo SECRET > later.key")
    undone = repository.undo()
    assert (reasons(undone["secrets_removed"]), undone["not_undone"]) == (new, [])
    repository.shell("rm later.key")
    assert repository.tree() == before
    repository.undo()
    assert repository.tree() == after and b"SECRET" not in repository.stored()


def test_undo_stops_at_a_new_one_that_the_user_has_filled_in(repository):
    repository.task("echo KEY= > .env; touch -d @1000 .env")
    repository.shell("echo KEY=CANARY > .env")
    stopped = repository.undo(status=1)
    assert (reasons(stopped["conflicts"]), stopped["secrets_removed"]) == ({".env": "modified"}, [])
    assert b"CANARY" not in repository.stored()
    forced = repository.caller.call("project", "undo", "--force", repository.path)
    assert "may be your own" in forced.stderr and "  .env (" in forced.stderr
    assert not (repository.path / ".env").exists()
    repository.undo()
    assert repository.shell("cat .env") == "KEY=CANARY\n"


@pytest.mark.parametrize(
    "change, path", [("mv .env .env.local", ".env.local"), ("cp .env .env.swp", ".env.swp")]
)
def test_a_hidden_one_that_was_renamed_or_is_being_edited_stays(repository, change, path):
    repository.shell("echo CANARY > .env")
    with repository.running("rm c"):
        repository.shell(change)
    assert reasons(repository.undo()["not_undone"])[path] == "secret_name"
    assert repository.shell(f"cat c {path}") == "three\nCANARY\n"
    assert b"CANARY" not in repository.stored()


def test_branches_and_packages_with_such_names_are_ordinary_files(repository):
    before = repository.tree()
    script = f"""
        git checkout -qb rotate.key; {GIT} commit -qm two --allow-empty
        mkdir -p node_modules/a; echo x > node_modules/a/.npmrc
    """
    assert repository.task(script)["changes"]["left_out"] == []
    repository.undo()
    assert repository.tree() == before


def test_the_diff_of_an_undo_does_not_show_one(repository):
    repository.task(NEW_FILES + "; echo plain > new")
    for _ in ("undo", "redo"):
        repository.undo()
        diff = repository.command("diff", "--include-ignored")
        assert "plain" in diff["patch"] and "CANARY" not in diff["patch"]
        assert reasons(diff["omitted"])[".docker/a/config.json"] == "secret_name"
