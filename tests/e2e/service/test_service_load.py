"""Many clients at once on loopback. SEALCELL_TEST_TASKS=10000 makes it the full trial."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import host
from support.service_rig import PATIENCE, rig_fixture  # noqa: F401
from support.serving import Client

TASKS = int(os.environ.get("SEALCELL_TEST_TASKS", "1000"))
CLIENTS = 32
# The allocator may reach a new peak; a leak of one request's memory for each task is far more.
SLACK_KIB = 256


def run_tasks(rig, names):
    def run_share(number):
        client = Client(rig.service.address, rig.tokens["a"][0], PATIENCE)
        for name in names[number::CLIENTS]:
            result = client.run("cat", task_id=name, stdin=name)
            assert (result["stdout"], result["state"]) == (name, "destroyed")
        client.close()

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(run_share, range(CLIENTS)))


def footprint(rig, client):
    """Descriptors and private memory of the two processes that last, once they are at rest."""

    def is_at_rest():
        return client.metric("pool_ready") == len(rig.pids("sealcell-worker")) == 4

    host.wait_until(is_at_rest, "the pool to refill")
    pids = [rig.service.process.pid, *rig.pids("sealcell-frontend")]
    return (
        [len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in pids],
        [int(host.status(pid, "RssAnon")) for pid in pids],
    )


@pytest.mark.slow
def test_no_task_of_many_is_lost_and_nothing_grows(rig):
    [client] = rig.serve({"a": {"pool": {"min": 4}}}, "--listen", "0")
    names = [f"task-{number}" for number in range(TASKS)]
    run_tasks(rig, names[: TASKS // 5])
    descriptors, memory = footprint(rig, client)
    run_tasks(rig, names[TASKS // 5 :])
    later_descriptors, later_memory = footprint(rig, client)
    print(f"descriptors {descriptors} -> {later_descriptors}, KiB {memory} -> {later_memory}")
    assert later_descriptors == descriptors
    assert all(later <= first + SLACK_KIB for first, later in zip(memory, later_memory))
    destroyed = rig.records("transition", state="destroyed")
    assert sorted(record["task"] for record in destroyed) == sorted(names)
