"""An archive and a signing key, which users keep outside the state folder."""

from .release import assert_keeps
from .stored import ARCHIVED_TASKS


def test_an_archive_verifies_and_shows_its_tasks(released, today):
    verify = ("audit", "verify", "--archive", "archive.jsonl", "--key", "first-key.txt")
    assert_keeps(released.json(*verify), today.json(*verify))
    listing = ("audit", "log", "--export", "archive.jsonl")
    assert_keeps(released.json(*listing), today.json(*listing))
    assert [task["task"] for task in today.json(*listing)["tasks"]] == ARCHIVED_TASKS
    for task in ARCHIVED_TASKS:
        show = ("audit", "show", task, "--export", "archive.jsonl")
        assert_keeps(released.json(*show), today.json(*show))
        assert today.json("audit", "show", task, status=2)["error"]["code"] == "archived_task"


def test_a_key_made_beforehand_belongs_to_its_log(today):
    assert today.json("audit", "init", "--key", "node.key")["created"] is False


def test_a_key_made_beforehand_starts_a_log(today):
    today.env["SEALCELL_STATE"] = str(today.home / "fresh")
    assert today.json("audit", "init", "--key", "node.key")["created"] is True
    assert today.call("audit", "key") == (today.home / "first-key.txt").read_bytes()
    today.task("true")
    assert today.json("audit", "verify", "--key", "first-key.txt")["tasks"] == 1
