"""The audit log in both versions of its database, with its keys, archives and receipts."""

import json
import sqlite3
from contextlib import closing

import pytest

from .release import assert_keeps
from .stored import ARCHIVED_TASKS, TENANT

pytestmark = pytest.mark.parametrize("log_version", [1, 2])

FIRST_KEY = ("--key", "first-key.txt")


def assert_same_verdict(released, today, *arguments):
    verdict = today.json("audit", "verify", *arguments)
    assert verdict["verified"]
    assert_keeps(released.json("audit", "verify", *arguments), verdict)
    return verdict


def test_the_released_program_stored_each_version_and_kind_of_record(released, log_version):
    with closing(sqlite3.connect(released.sealcell.state / "audit/log.db")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (log_version,)
    kinds = {record.get("type") for record in released.sealcell.records()}
    assert kinds >= {"transition", "key_rotation", "service", "sandbox", "exec", "write"}
    assert ("archive" in kinds) == (log_version == 2)


def test_every_record_is_exported_as_it_was_signed(today):
    stored = (today.home / "export.jsonl").read_bytes()
    assert today.call("audit", "export", "--up-to", "checkpoint.txt") == stored
    assert today.call("audit", "checkpoint") == (today.home / "checkpoint.txt").read_bytes()


def test_every_task_is_listed_and_shown_and_has_its_receipt(released, today, log_version):
    listed = released.json("audit", "log")
    assert_keeps(listed, today.json("audit", "log"))
    names = {task["task"] for task in listed["tasks"]}
    assert names >= {"slow", "missing", "built", "spooled"}
    assert ("first" in names) == (log_version == 1)
    assert TENANT in {task["tenant"] for task in listed["tasks"]}
    for task in listed["tasks"]:
        for command in ("show", "receipt"):
            line = ("audit", command, task["task"], "--tenant", task["tenant"])
            assert_keeps(released.json(*line), today.json(*line), f"{command} {task['task']}")


def test_the_log_verifies_with_each_of_its_keys(released, today):
    keys = released.json("audit", "key", "--all")
    assert_keeps(keys, today.json("audit", "key", "--all"))
    assert len(keys["keys"]) == 3
    for key in keys["keys"]:
        assert_same_verdict(released, today, "--key", key["key"], "--since", "first-checkpoint.txt")
    line = ("audit", "prove", "first-checkpoint.txt")
    assert_keeps(released.json(*line), today.json(*line))


def test_a_saved_export_and_saved_receipts_verify(released, today):
    export = ("--export", "export.jsonl", "--checkpoint", "checkpoint.txt")
    assert_same_verdict(released, today, *export, *FIRST_KEY)
    for name in ("receipt.json", "envelope.json"):
        options = ("--receipt", name, "--artifacts", "out", *FIRST_KEY)
        assert assert_same_verdict(released, today, *options)["artifacts"]["matched"] == 1


def test_a_changed_receipt_is_still_refused(today):
    receipt = json.loads((today.home / "receipt.json").read_text())
    receipt["snapshot"] += " "
    line = ("audit", "verify", "--receipt", "-", *FIRST_KEY)
    verdict = today.json(*line, input=json.dumps(receipt).encode(), status=1)
    assert verdict["damage"]["kind"] == "snapshot"


def test_used_task_ids_stay_used(today):
    for name in (*ARCHIVED_TASKS, "built"):
        refusal = today.task("true", "--task-id", name, status=125)
        assert refusal["error"]["code"] == "duplicate_task"


def test_the_log_grows_through_a_task_a_rotation_and_an_archive(today, log_version):
    def lines(data):
        return [line for line in data.splitlines() if "seq" in json.loads(line)]

    stored = lines((today.home / "export.jsonl").read_bytes())
    assert today.task("echo new", "--task-id", "new")["stdout"] == "new\n"
    assert lines(today.call("audit", "export"))[: len(stored)] == stored
    today.call("audit", "rotate")
    today.call("audit", "archive", "--keep", "1", "next.jsonl")
    today.task("true", "--task-id", "newest")
    for checkpoint in ("first-checkpoint.txt", "checkpoint.txt"):
        assert today.json("audit", "verify", *FIRST_KEY, "--since", checkpoint)["verified"]

    names = ["archive.jsonl", "next.jsonl"] if log_version == 2 else ["next.jsonl"]
    joined = b"".join((today.home / name).read_bytes() for name in names)
    assert set(lines(joined)) >= set(stored)
    (today.home / "now.txt").write_bytes(today.call("audit", "checkpoint"))
    line = ("audit", "verify", "--export", "-", "--checkpoint", "now.txt", *FIRST_KEY)
    verdict = today.json(*line, input=joined + today.call("audit", "export"))
    assert verdict["verified"] and not verdict.get("archived")
