"""The control for the check that ends every other case: it must see a task that is still there."""

import re
from pathlib import Path

from support import host
from support.backends import ROOT
from support.box import next_answer


def test_the_leftover_check_sees_each_resource_of_a_living_task(box):
    with box.running(["sh", "-c", "echo 1; exec cat"]) as task:
        next_answer(task)
        pid = box.pid_of("cat")
        seen = box.resources()
        uid = int(host.status(pid, "Uid"))
        membership = Path(f"/proc/{pid}/cgroup").read_text()
    groups = set(re.findall(r"sealcell-([0-9a-f]{16})", membership))

    assert pid in seen["processes"]
    assert seen["ledgers"]
    assert seen.get("task folders") or box.backend.mount_view
    assert groups and all(any(name in path for path in seen["cgroups"]) for name in groups)
    assert groups <= box.sandbox_ids(), "the names must outlast the ledger"
    assert uid != 0
    assert seen.get("uid reservations", []) == ([f"uid-{uid}"] if ROOT else [])


def test_a_result_lists_exactly_the_weakenings_expected_on_this_host(box):
    weakened = box.result(["true"])["policy"]["weakened"]
    assert {entry["rule"] for entry in weakened} == box.backend.weakened
    assert all(entry["reason"] for entry in weakened)
