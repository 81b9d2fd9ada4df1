"""A task root that cannot be written fails the task, and leaves nothing to quarantine."""

import json

import pytest
from support.staging import Caller, in_private_mounts

pytestmark = pytest.mark.only_on("root")
# Name: (the options of its tmpfs, the cause that the message gives)
FAULTS = {
    "read-only": ("ro", "Read-only file system"),
    "no inodes": ("nr_inodes=1", "No space left on device"),
    "few inodes": ("nr_inodes=3", "No space left on device"),
}
# Larger than the memory, so that it is not a tmpfs.
ON_DISK = ["--memory", "256MiB", "--disk", "1GiB"]


def mounted(folder, options):
    return in_private_mounts(f"mount -t tmpfs -o mode=711,{options} none {folder}")


def assert_failed_cleanly(result, folder, cause):
    assert (result["reason"], result["state"]) == ("failed", "destroyed")
    assert f"task root {folder}" in result["error"]["message"]
    assert cause in result["error"]["message"]


@pytest.mark.parametrize(
    "options, cause", [*FAULTS.values(), ("size=4k", "is full")], ids=[*FAULTS, "full"]
)
def test_a_bad_task_root_is_named_as_the_cause(box, options, cause):
    box.task_root.mkdir()
    result = box.result(["true"], *ON_DISK, status=125, wrapper=mounted(box.task_root, options))
    assert_failed_cleanly(result, box.task_root, cause)


@pytest.mark.parametrize(
    "options, cause", [*FAULTS.values(), ("mode=0", "Permission denied")], ids=[*FAULTS, "closed"]
)
def test_the_same_holds_for_an_ordinary_user(options, cause):
    with Caller(is_root=False) as caller:
        caller.tasks.mkdir()
        stage = mounted(caller.tasks, f"uid=65534,{options}")
        weaker = ["--policy", "low", "--with", "accept weaker limits"]
        result = caller.run(["true"], *weaker, status=125, stage=stage)
        assert_failed_cleanly(result, caller.tasks, cause)
        assert json.loads(caller.call("ps", "--json").stdout) == {"tasks": []}
