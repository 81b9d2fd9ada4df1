"""Pods that end in the middle of a task."""

import os
import signal
from pathlib import Path

from cluster import nodes
from support import host

from .deployment import (
    ENDED,
    apply,
    container_of,
    job_for,
    kubectl,
    pod_of,
    pods,
    run_job,
    service_pod,
    until,
)

LONG = ("sleep", "280")


def await_sleep(pod):
    """The pids of the container's first process, and of a task's `sleep` beneath it."""
    first = nodes.container_pid(pod["spec"]["nodeName"], container_of(pod)["containerID"])

    def find():
        return [pid for pid, name in host.descendants(first).items() if name == "sleep"]

    return first, until(find, "the task's command")[0]


def start_long_job(task, node):
    apply(job_for(task, *LONG, node=node))
    pod = pod_of(task, {"Running"})
    return pod, *await_sleep(pod)


def start_long_task(client, task):
    client.run(*LONG, task_id=task, query="?wait=false")


def groups_of(pid):
    lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
    return {line.rpartition(":")[0]: Path(line.rpartition(":")[2]) for line in lines}


def test_a_deleted_jobs_task_is_cancelled_with_a_cleanup_proof_and_not_run_again(site):
    pod, _, sleep = start_long_job("deleted", "node-a")
    container = container_of(pod)["containerID"].removeprefix("containerd://")
    limited = [group for group in groups_of(sleep).values() if group.name.startswith("sealcell-")]
    assert limited and all(container in group.parent.name for group in limited)
    kubectl("delete", "pod", pod["metadata"]["name"])
    story = site.story("node-a", "deleted")
    assert "cancelled" in story and "recovered" not in story["destroying"]
    assert story["destroyed"]["cleanup"]["processes_remaining"] == 0
    kubectl("wait", "--for=condition=Failed", "job/task-deleted", "--timeout=200s")
    assert pods("job-name=task-deleted") == []


def test_a_killed_jobs_task_is_recorded_as_crashed_by_the_next_on_its_node(site):
    _, first, sleep = start_long_job("killed", "node-b")
    os.kill(first, signal.SIGKILL)
    assert pod_of("killed", ENDED)["status"]["phase"] == "Failed"
    assert run_job(job_for("successor", "true", node="node-b"))["exit_code"] == 0
    story = site.story("node-b", "killed")
    assert story["crashed"]["recovered"] and not host.living_name(sleep)
    methods = [check["method"] for check in story["destroyed"]["cleanup"]["checks"]]
    assert any("its whole container is gone" in method for method in methods)


def test_a_deleted_service_drains_then_cancels_with_a_cleanup_proof(site):
    pod, client, waiting = service_pod("node-a"), site.client("node-a"), site.client("node-a")
    start_long_task(client, "outstays")
    await_sleep(pod)
    waiting.send("POST", "/v1/tasks", {"task_id": "drains", "command": ["sleep", "5"]})
    until(lambda: client.ask("GET", "/v1/tasks/drains").status == 200, "the short task")
    kubectl("delete", "pod", pod["metadata"]["name"])
    assert waiting.receive().json["exit_code"] == 0
    story = site.verified("node-a", site.client("node-a").ok("GET", "/v1/tasks/outstays/receipt"))
    assert "cancelled" in story and "recovered" not in story["destroying"]


def test_a_killed_services_task_is_recorded_as_crashed_by_its_successor(site):
    pod = service_pod("node-b")
    start_long_task(site.client("node-b"), "orphan")
    first, sleep = await_sleep(pod)
    os.kill(first, signal.SIGKILL)
    until(lambda: container_of(service_pod("node-b"))["restartCount"] == 1, "the restart")
    client = site.client("node-b")
    assert client.ok("GET", "/v1/tasks/orphan")["reason"] == "crashed"
    story = site.verified("node-b", client.ok("GET", "/v1/tasks/orphan/receipt"))
    assert story["crashed"]["recovered"] and not host.living_name(sleep)
    assert client.run("true")["exit_code"] == 0
