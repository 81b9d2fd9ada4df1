"""Named workspaces and each of their checkpoints."""

import pytest

from .installation import describe_tree
from .release import assert_keeps
from .stored import BINARY, TENANT

WORKSPACES = {"work": (4, ()), "lasting": (2, ()), "served": (1, ("--tenant", TENANT))}
STAT_FILES = "find . -mindepth 1 ! -type l -printf '%p %y %m %T@\\n' | sort; cat last link données"


def exported(installation, name, number, *scope):
    folder = installation.folder / f"{name}-{number}"
    installation.call("workspace", "export", name, folder, number, *scope)
    return describe_tree(folder)


@pytest.mark.parametrize("name", WORKSPACES)
def test_every_checkpoint_has_its_files_and_its_history(released, today, name):
    count, scope = WORKSPACES[name]
    for listing in (("ls",), ("log", name)):
        line = ("workspace", *listing, *scope)
        assert_keeps(released.json(*line), today.json(*line))
    assert len(today.json("workspace", "log", name, *scope)["checkpoints"]) == count
    for number in range(1, count + 1):
        files = exported(today, name, number, *scope)
        assert files and files == exported(released, name, number, *scope)


def test_a_diff_between_checkpoints_is_the_same(released, today):
    for pair in ((1, 2), (2, 4)):
        line = ("workspace", "diff", "work", *pair)
        changes = today.json(*line)["changes"]
        assert changes
        assert_keeps(released.json(*line)["changes"], changes)
        assert today.call(*line) == released.call(*line)


def test_a_task_starts_from_the_newest_checkpoint_and_adds_one(released, today):
    earlier = [exported(released, "work", number) for number in range(1, 5)]
    script = f"{STAT_FILES}; echo new > new"
    before, now = (each.task(script, "--workspace", "work") for each in (released, today))
    assert now["stdout"].endswith("last\n7\naccents\n") and now["stdout"] == before["stdout"]
    for end in ("before", "after"):
        assert_keeps(before["workspace"][end], now["workspace"][end])
    today.call("workspace", "gc")
    newest = exported(today, "work", 5)
    assert newest.pop("new")[2] == b"new\n" and newest == earlier[-1]
    assert [exported(today, "work", number) for number in range(1, 5)] == earlier


def test_an_old_checkpoint_is_restored(released, today):
    today.call("workspace", "restore", "work", 2)
    files = exported(today, "work", 5)
    assert files == exported(released, "work", 2)
    assert (files["moved"][2], files["name\udcff"][2]) == (BINARY, b"odd\n")


def test_a_workspace_remembers_that_it_never_expires(today):
    assert today.task("cat count", "--workspace", "lasting")["stdout"] == "x\ny\n"
    expiry = {each["name"]: each["expires"] for each in today.json("workspace", "ls")["workspaces"]}
    assert expiry["lasting"] is None and expiry["work"] is not None
