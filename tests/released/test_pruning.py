"""Pruning and cloning workspaces that the release wrote, alone and with later checkpoints."""

import shutil

import pytest

from .installation import describe_tree


def export_all(installation, name="work"):
    trees = {}
    folder = installation.folder / "exported"
    for record in installation.json("workspace", "log", name)["checkpoints"]:
        installation.call("workspace", "export", name, folder, record["checkpoint"])
        trees[record["checkpoint"]] = describe_tree(folder)
        shutil.rmtree(folder)
    return trees


@pytest.mark.parametrize("steps", ["", "2", "t2t"])
def test_every_kept_checkpoint_is_whole_after_each_pruning(today, steps):
    """A step is a task, or the number of a checkpoint to restore."""
    for step in steps:
        if step == "t":
            today.task("head -c 9K /dev/urandom > new; rm -f run.sh", "--workspace", "work")
        else:
            today.call("workspace", "restore", "work", step)
    before = export_all(today)
    newest = max(before)
    for keep in (2, 1):
        today.call("workspace", "prune", "work", "--keep", keep)
        assert export_all(today) == {n: tree for n, tree in before.items() if n > newest - keep}
    today.call("workspace", "clone", "work", "copy")
    today.task("true", "--workspace", "work")
    today.call("workspace", "prune", "work", "--keep", 1)
    assert export_all(today) == {newest + 1: before[newest]}
    today.call("workspace", "rm", "work")
    assert export_all(today, "copy") == {1: before[newest]}
