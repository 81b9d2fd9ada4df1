"""Recordings, and the policy snapshots that they are replayed under."""

import json

import pytest

from .release import assert_keeps
from .stored import RECORDINGS, SECRET

# One thing that each task printed, so that two empty outputs cannot pass for a match.
PRINTED = {
    "of-input": ["./link l 777 src/module-7.txt\n", "typed\nmine\n"],
    "of-request": ["/workspace/src\nhi\ngiven\nmine\n"],
    "of-archive": ["packed\n"],
    "of-workspace": ["x\ny\n"],
    "of-image": ["lower\nupper\nlower\n"],
    "of-network": [
        *("こんにちは passed ", "/tmp/true: Permission denied", "niceness: Permission denied"),
        *("hellohellohello", " 300000\n", "*" * len(SECRET), "out_of_scope"),
    ],
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_replays_to_the_same_result(today, internet, name):
    recorded = json.loads((today.home / "recorded-results.json").read_text())[name]
    replayed = today.json("replay", name, "--output", "replayed")
    assert (replayed["replay"]["matches"], replayed["replay"]["differences"]) == (True, [])
    assert replayed["replay"]["sha256"] == recorded["recording"]["sha256"]
    for member in ("stdout", "stderr", "reason", "exit_code", "artifacts"):
        assert_keeps(recorded.get(member), replayed.get(member), member)
    if name == "of-image":
        assert replayed["image"]["digest"] == recorded["image"]["digest"]
    for text in PRINTED[name]:
        assert text in replayed["stdout"] + replayed["stderr"]
    for artifact in recorded.get("artifacts", []):
        first, again = (today.home / each / artifact["path"] for each in ("recorded", "replayed"))
        assert again.read_bytes() == first.read_bytes()
    limits = [today.records_of(task)[0]["limits"] for task in (name, replayed["task_id"])]
    assert_keeps(*limits)
    assert (internet.arrivals, internet.dns.asked) == ([], [])


def test_recordings_are_listed_added_and_removed(released, today):
    assert_keeps(released.json("recording", "ls"), today.json("recording", "ls"))
    today.task("echo new", "--record", "--task-id", "new")
    today.call("recording", "rm", "of-input")
    listed = {each["task"] for each in today.json("recording", "ls")["recordings"]}
    assert listed == {"new", *RECORDINGS} - {"of-input"}
    for name in ("new", "of-workspace"):
        assert today.json("replay", name)["replay"]["matches"]
