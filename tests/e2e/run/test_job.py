"""`sealcell job` and `run --receipt`, with no cluster. tests/kubernetes applies the manifests."""

import json
import re

import pytest
import yaml
from conftest import ROOT

EXAMPLES = ROOT / "examples" / "kubernetes"
TRUE = {"command": ["true"]}


def make(sealcell, request=TRUE, *options, status=0, **popen):
    text = json.dumps(request)
    made = sealcell("job", "--json", "--request", "-", *options, input=text, **popen)
    assert made.returncode == status, made.stdout + made.stderr
    assert not sealcell.state.exists()
    return json.loads(made.stdout)


def job_of(manifest):
    return manifest["items"][0]


def pod_of(manifest):
    return job_of(manifest)["spec"]["template"]["spec"]


def run_as_the_kubelet_would(sealcell, job, folder):
    volume, secret = pod_of(job)["volumes"][-1]["secret"], job["items"][1]
    assert (secret["kind"], secret["metadata"]["name"]) == ("Secret", volume["secretName"])
    for item in volume["items"]:
        (folder / item["path"]).parent.mkdir(parents=True, exist_ok=True)
        (folder / item["path"]).write_bytes(secret["stringData"][item["key"]].encode())
    words = [
        re.sub(r"\$\$|\$\(\w+\)", lambda match: "$" if match[0] == "$$" else "expanded", word)
        for word in pod_of(job)["containers"][0]["args"]
    ]
    return json.loads(sealcell(*(w.replace("/etc/sealcell", str(folder)) for w in words)).stdout)


def test_the_example_job_is_what_the_command_makes(sealcell):
    made = sealcell("job", "--request", EXAMPLES / "job" / "request.json")
    example = (EXAMPLES / "job" / "job.json").read_text()
    assert re.sub(r"(?<=task-hello-)\w+", "example", made.stdout) == example


def test_only_the_secret_has_the_request_and_no_other_request_shares_it(sealcell):
    request = {"task_id": "a", "command": ["CANARY"], "env": {"A": "CANARY"}, "stdin": "CANARY"}
    (job, secret), (_, again) = (make(sealcell, request)["items"] for _ in range(2))
    assert "CANARY" not in json.dumps([job, secret["metadata"]])
    assert json.loads(secret["stringData"]["request"]) == request
    assert secret["metadata"]["name"] != again["metadata"]["name"]


def test_a_job_and_the_service_ask_for_the_same_privileges(sealcell):
    job = pod_of(make(sealcell))
    daemon_set = yaml.safe_load((EXAMPLES / "service" / "daemonset.yaml").read_text())
    service = daemon_set["spec"]["template"]["spec"]
    assert job["volumes"][:2] == service["volumes"][:2]
    secrets = [each["name"] for each in job["volumes"] + service["volumes"] if "secret" in each]
    assert secrets == ["task", "tls"], "no signing key may pass through the cluster's API"
    granted = job["containers"][0]["securityContext"]
    assert granted == service["containers"][0]["securityContext"]
    page = (ROOT / "docs/reference/kubernetes.md").read_text()
    assert [name for name in granted["capabilities"]["add"] if f"`{name}`" not in page] == []


def test_the_pod_runs_the_request_under_the_same_policy_and_prints_a_receipt(sealcell, tmp_path):
    (tmp_path / "team").mkdir()
    (tmp_path / "base.policy").write_bytes(b'\xef\xbb\xbfextends "medium"\r\nlimits { wall 1m }')
    (tmp_path / "team" / "mine.policy").write_text(
        'extends "../base.policy"\nwithin "./../base.policy"\nlimits { wall 20s }'
    )
    options = ("--policy", "team/mine.policy", "--with", "limits { pids 9 } # $(HOME) $$")
    request = {"command": ["cat"], "stdin": "$(HOME) \u0085 \U0001f600"}
    job = make(sealcell, request, *options, cwd=tmp_path)
    result = run_as_the_kubelet_would(sealcell, job, tmp_path / "pod")
    assert (result["stdout"], result["policy"]["name"]) == (request["stdin"], "mine")
    assert result["task_id"] == job_of(job)["metadata"]["annotations"]["sealcell/task-id"]
    verdict = sealcell("audit", "verify", "--receipt", "-", input=json.dumps(result["receipt"]))
    assert verdict.returncode == 0, verdict.stdout
    assert run_as_the_kubelet_would(sealcell, job, tmp_path / "pod")["error"]["code"] == (
        "duplicate_task"
    )


def test_an_argument_stays_text(sealcell, tmp_path):
    job = make(sealcell, {"command": ["printenv", "V"]}, "--with", 'env { set "V" "$(HOME) $$" }')
    assert run_as_the_kubelet_would(sealcell, job, tmp_path)["stdout"] == "$(HOME) $$\n"


def test_the_pods_limits_and_deadlines_lie_beyond_the_tasks(sealcell):
    limits = {"wall_time_seconds": 10.5, "memory_bytes": (100 << 20) + 1, "cpus": 0.25}
    job = make(sealcell, {**TRUE, "limits": limits}, "--wait", "1m", "--keep", "2h")
    pod = pod_of(job)
    assert pod["containers"][0]["resources"] == {
        "requests": {"cpu": "250m", "memory": "229Mi"},
        "limits": {"memory": "229Mi"},
    }
    assert (pod["terminationGracePeriodSeconds"], pod["activeDeadlineSeconds"]) == (32, 343)
    spec = job_of(job)["spec"]
    assert (spec["activeDeadlineSeconds"], spec["ttlSecondsAfterFinished"]) == (403, 7200)
    assert (spec["backoffLimit"], pod["restartPolicy"]) == (0, "Never")


def test_each_task_id_gets_a_name_of_its_own_that_kubernetes_takes(sealcell):
    ids = ["a-b", "a_b", "A-b", "a.b", "a-", "x" * 40, "x" * 41, "x" * 128]
    names = {job_of(make(sealcell, {**TRUE, "task_id": task}))["metadata"]["name"] for task in ids}
    assert len(names) == len(ids)
    assert all(re.fullmatch(r"[a-z][a-z0-9-]{0,61}[a-z0-9]", name) for name in names)


@pytest.mark.parametrize(
    "fields, options, words",
    [
        ({"comand": 1}, [], "comand"),
        ({"limits": {"pids": 99999}}, [], "pids"),
        ({"artifacts": ["*"]}, [], "--artifacts-claim"),
        ({"stdin": "x" * 256000}, [], "cap of 250 KiB"),
        ({"stdin": "<" * 43000}, [], "cap of 250 KiB"),
        ({}, ["--policy", "low", "--with", "limits { wall unlimited }"], "needs a deadline"),
        ({}, ["--policy", "critical"], "/dev/kvm"),
        ({}, ["--backend", "process"], "weaker than"),
        ({}, ["--namespace", "A b"], "namespace"),
        ({}, ["--keep", "soon"], "--keep"),
        ({}, ["--container-image", "\udcff"], "UTF-8"),
        ({}, ["--with", f'within "{ROOT}/policy-lang/profiles/medium.policy"'], "relative path"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_could_not_run_as_a_job_is_refused(sealcell, fields, options, words):
    assert words in make(sealcell, {**TRUE, **fields}, *options, status=2)["error"]["message"]


def test_a_policy_that_names_a_file_by_its_whole_path_is_refused(sealcell, tmp_path):
    (tmp_path / "base.policy").write_text('extends "medium"')
    (tmp_path / "mine.policy").write_text(f'extends "{tmp_path}/base.policy"')
    refusal = make(sealcell, TRUE, "--policy", tmp_path / "mine.policy", status=2)
    assert "relative path" in refusal["error"]["message"]
