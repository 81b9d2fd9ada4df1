"""examples/kubernetes, set up as its page says, in the cluster that tests/cluster/run.py starts."""

import http.client
import json
import os
import socket
import ssl
import subprocess
import time

from conftest import BUILD, ROOT
from support import serving

EXAMPLES = ROOT / "examples" / "kubernetes"
SERVICE_NAME = "sealcell.sealcell.svc"
PATIENCE = 300
SMALL = {"memory_bytes": 128 << 20}
ENDED = {"Succeeded", "Failed"}


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}\n{describe_pods()}"
        time.sleep(0.3)
    return value


def run(*words, status=0, **options):
    env = {**os.environ, "PATH": f"{BUILD}:{os.environ['PATH']}", "SEALCELL_STATE": "/nonexistent"}
    options.setdefault("input", "")
    done = subprocess.run(
        list(map(str, words)), env=env, capture_output=True, text=True, timeout=PATIENCE, **options
    )
    assert status in (None, done.returncode), f"{words}: {done.stdout}{done.stderr}"
    return done.stdout


def kubectl(*words, **options):
    return run("kubectl", "--namespace=sealcell", *words, **options)


def describe_pods():
    return kubectl("get", "pods", "-owide") + kubectl("get", "events", "-owide")[-6000:]


def pods(selector):
    return json.loads(kubectl("get", "pods", "-l", selector, "-ojson"))["items"]


def container_of(pod):
    return (pod["status"].get("containerStatuses") or [{}])[0]


def pod_spec_of(job):
    return job["items"][0]["spec"]["template"]["spec"]


def job_for(task, *command, options=(), node=None, **fields):
    request = json.dumps({"task_id": task, "command": command, "limits": SMALL, **fields})
    job = json.loads(run("sealcell", "job", "--request", "-", *options, input=request))
    if node:
        pod_spec_of(job)["nodeSelector"] = {"kubernetes.io/hostname": node}
    return job


def apply(*objects):
    items = [item for each in objects for item in each.get("items", [each])]
    listing = {"apiVersion": "v1", "kind": "List", "items": items}
    kubectl("apply", "-f-", input=json.dumps(listing))


def submit(job, **options):
    return run(EXAMPLES / "submit.sh", input=json.dumps(job), **options)


def pod_of(task, phases):
    def find():
        return [pod for pod in pods(f"job-name=task-{task}") if pod["status"]["phase"] in phases]

    [pod] = until(find, f"the pod of {task} to be {phases}")
    return pod


def result_of(pod):
    log = kubectl("logs", pod["metadata"]["name"])
    assert log.startswith("{"), log
    return json.loads(log)


def run_job(job):
    name = submit(job).strip().removeprefix("job/task-")
    return result_of(pod_of(name, ENDED))


def service_pod(node):
    def find():
        return [
            pod
            for pod in pods("app.kubernetes.io/component=service")
            if pod["spec"].get("nodeName") == node
            and container_of(pod).get("ready")
            and "deletionTimestamp" not in pod["metadata"]
        ]

    return until(find, f"the service on {node}")[0]


def states(receipt):
    records = (json.loads(record["line"]) for record in receipt["records"])
    return {record["state"]: record for record in records if record["type"] == "transition"}


class Site:
    """The site's folder, with only the nodes' public keys: a verifier's view from outside."""

    def __init__(self, folder):
        self.folder = folder
        self.trusted_keys = folder / "trusted-keys.txt"
        self.keys = dict(line.split() for line in self.trusted_keys.read_text().splitlines())
        self.token = (folder / "token").read_text().strip()

    def client(self, node):
        address = (service_pod(node)["status"]["podIP"], 8443)
        client = serving.Client(address, self.token, PATIENCE)
        client.connection = http.client.HTTPConnection(SERVICE_NAME)
        trust = ssl.create_default_context(cafile=self.folder / "tls.crt")
        plain = socket.create_connection(address, PATIENCE)
        client.connection.sock = trust.wrap_socket(plain, server_hostname=SERVICE_NAME)
        return client

    def verified(self, node, receipt):
        """The receipt's transitions, by state."""
        words = ("audit", "verify", "--receipt", "-", "--key", self.keys[node], "--json")
        verdict = json.loads(run("sealcell", *words, input=json.dumps(receipt)))
        assert (verdict["verified"], verdict["state"]) == (True, "destroyed")
        return states(receipt)

    def story(self, node, task, tenant="default"):
        words = ("sealcell", "audit", "receipt", task, "--tenant", tenant)
        receipt = kubectl("exec", service_pod(node)["metadata"]["name"], "--", *words)
        return self.verified(node, json.loads(receipt))
