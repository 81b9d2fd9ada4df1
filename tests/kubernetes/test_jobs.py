"""A Job for each task."""

import hashlib
import json

import pytest
from cluster import nodes

from .deployment import (
    ENDED,
    EXAMPLES,
    SMALL,
    apply,
    job_for,
    kubectl,
    pod_of,
    pod_spec_of,
    pods,
    result_of,
    run,
    run_job,
    submit,
    until,
)


def test_twenty_jobs_run_across_both_nodes_and_each_receipt_verifies(site):
    apply(*(job_for(f"square-{n}", "sh", "-c", f"echo $(({n} * {n}))") for n in range(20)))
    used = set()
    for n in range(20):
        pod = pod_of(f"square-{n}", ENDED)
        result, node = result_of(pod), pod["spec"]["nodeName"]
        assert (pod["status"]["phase"], result["stdout"]) == ("Succeeded", f"{n * n}\n")
        assert (result["backend"], result["policy"]["weakened"]) == ("namespace", [])
        signed = site.verified(node, result["receipt"])["destroying"]["output"]["stdout_sha256"]
        assert signed == hashlib.sha256(result["stdout"].encode()).hexdigest()
        used.add(node)
    assert used == set(nodes.NAMES)


def test_the_example_job_applies_as_it_stands(site):
    kubectl("apply", "-k", EXAMPLES / "job")
    pod = pod_of("hello", ENDED)
    result = result_of(pod)
    assert result["stdout"] == "42\n"
    site.verified(pod["spec"]["nodeName"], result["receipt"])


def test_a_task_that_fails_is_not_run_again():
    job = job_for("fails", "sh", "-c", "exit 3", node="node-a")
    assert run_job(job)["exit_code"] == 3
    kubectl("wait", "--for=condition=Failed", "job/task-fails", "--timeout=200s")
    assert len(pods("job-name=task-fails")) == 1
    kubectl("delete", "job/task-fails", "--cascade=foreground")
    assert run_job(job)["error"]["code"] == "duplicate_task"


def test_a_request_is_in_no_pod_or_job_and_no_other_takes_its_place():
    private = {"env": {"A": "canary-"}, "stdin": "canary"}
    job = job_for("private", "sh", "-c", "printf $A; cat", **private)
    assert run_job(job)["stdout"] == "canary-canary"
    submit(job)
    submit(job_for("private", "true"), status=1)
    assert "canary" not in kubectl("get", "pods,jobs,events", "-ojson")
    assert kubectl("get", "secrets", "-oname").count("task-private-") == 1


def test_a_finished_job_expires_with_its_secret(site):
    submit(job_for("expires", "true", options=["--keep", "1s"], node="node-b"))
    until(lambda: "task-expires" not in kubectl("get", "jobs,secrets", "-oname"), "the TTL")
    assert site.story("node-b", "expires")["collecting"]["exit_code"] == 0


@pytest.mark.parametrize("backend", ["process", "namespace", "gvisor"])
def test_a_policy_of_several_files_is_enforced_on_each_backend(tmp_path, backend):
    (tmp_path / "team").mkdir()
    # On `process`, network rules need a cgroup v2 tree, which a pod on a v1 node lacks.
    network = 'network { allow "example.org" port 443 }' if backend != "process" else ""
    (tmp_path / "base.policy").write_text(f'extends "low"\nenv {{ set "WHO" "base" }}\n{network}')
    policy = tmp_path / "team" / "mine.policy"
    policy.write_text('extends "../base.policy"\nfilesystem { read "/var/lib/dpkg" }\n')
    lines = 'env { set "PRICE" "$(HOSTNAME) $$5" }'
    script = (
        'echo "$WHO $PRICE"; test -r /var/lib/dpkg/status && echo granted; '
        "ls /var/lib/sealcell/state 2>&- || echo denied"
    )
    options = ["--policy", policy, "--with", lines, "--backend", backend]
    result = run_job(job_for(f"on-{backend}", "sh", "-c", script, options=options))
    assert result.get("stdout") == "base $(HOSTNAME) $$5\ngranted\ndenied\n", result
    assert (result["backend"], result["policy"]["weakened"]) == (backend, [])
    assert ("network" in result["denials_observed"]) == bool(network)


def test_a_task_that_runs_out_of_memory_leaves_its_supervisor_to_say_so():
    result = run_job(job_for("greedy", "python3", "-c", "b'x' * (400 << 20)"))
    assert (result["reason"], result["state"]) == ("memory", "destroyed")


def test_a_task_is_ended_by_its_wall_time_before_the_pods_deadline():
    limits = {**SMALL, "wall_time_seconds": 1}
    result = run_job(job_for("slow", "sleep", "60", limits=limits))
    assert (result["reason"], result["state"]) == ("wall_time", "destroyed")


def test_the_worst_output_still_fits_in_the_pods_log():
    script = "import sys; sys.stdout.buffer.write(b'\\xff' + bytes(3 << 20))"
    limits = {**SMALL, "output_bytes": 8 << 20}
    result = run_job(job_for("loud", "python3", "-c", script, limits=limits))
    assert (result["truncated"], len(result["stdout"])) == (True, 1 << 20)


def test_the_largest_request_applies():
    fits = "<" * 40000
    assert run_job(job_for("large", "wc", "-c", stdin=fits))["stdout"] == "40000\n"


@pytest.mark.parametrize("backend", ["process", "namespace"])
def test_a_service_account_token_is_out_of_reach_even_when_mounted_and_granted(backend):
    script = "ls /run; cat /var/run/secrets/kubernetes.io/*/token /run/secrets/*/*/token; env"
    options = ["--policy", "low", "--backend", backend, "--with", 'filesystem { read "/" }']
    job = job_for(f"token-{backend}", "sh", "-c", script, options=options)
    pod_spec_of(job)["automountServiceAccountToken"] = True
    result = run_job(job)
    assert "secrets" in result["stdout"].split()
    assert "eyJ" not in result["stdout"] and "KUBERNETES" not in result["stdout"]


def test_artifacts_go_to_a_claim_and_match_the_receipt(site, tmp_path):
    size = {"accessModes": ["ReadWriteOnce"], "storageClassName": "by-hand"}
    folder = {"path": "/var/lib/artifacts", "type": "DirectoryOrCreate"}
    for kind, spec in [
        ("PersistentVolume", {"capacity": {"storage": "1Mi"}, "hostPath": folder}),
        ("PersistentVolumeClaim", {"resources": {"requests": {"storage": "1Mi"}}}),
    ]:
        apply({"apiVersion": "v1", "kind": kind, "metadata": {"name": "out"}, "spec": size | spec})
    claim = {"options": ["--artifacts-claim", "out"], "artifacts": ["*.txt"], "node": "node-a"}
    result = run_job(job_for("keeps", "sh", "-c", "echo kept >a.txt", **claim))
    kept = nodes.path("node-a", "/var/lib/artifacts/task-keeps")
    (tmp_path / "a.txt").write_bytes((kept / "a.txt").read_bytes())
    words = ("--receipt", "-", "--key", site.keys["node-a"], "--artifacts", tmp_path)
    run("sealcell", "audit", "verify", *words, input=json.dumps(result["receipt"]))
