"""Every node's log, collected and verified from outside. These run last, so it has every task."""

import json

from cluster import nodes

from .deployment import EXAMPLES, kubectl, run, service_pod


def collect(folder):
    run(EXAMPLES / "collect-logs.sh", folder)
    return folder


def verify(site, folder, *options, status):
    words = ("audit", "verify", "--json", "--fleet", folder, "--keys", site.trusted_keys, *options)
    verdict = json.loads(run("sealcell", *words, status=status))
    return {node["node"]: node["status"] for node in verdict["nodes"]}, verdict["totals"]


def test_the_fleets_logs_verify_with_nothing_unfinished(site, tmp_path):
    earlier = collect(tmp_path / "earlier")
    for node in nodes.NAMES:
        site.client(node).run("true")
    later = collect(tmp_path / "later")
    statuses, totals = verify(site, later, "--since", earlier, status=0)
    assert statuses == {"node-a": "sound", "node-b": "sound"}
    assert totals["tasks"] == verify(site, earlier, status=0)[1]["tasks"] + 2
    assert (totals["unfinished"], totals["quarantined"], totals["weakened"]) == (0, 0, 0)
    page = run("sealcell", "audit", "report", "--fleet", later, "--keys", site.trusted_keys)
    assert all(node in page for node in nodes.NAMES)


def test_a_node_that_loses_its_volume_is_named_as_missing_and_then_as_damaged(site, tmp_path):
    site.client("node-b").run("true")
    earlier = collect(tmp_path / "earlier")
    only_a = {"spec": {"template": {"spec": {"nodeSelector": {"kept": "yes"}}}}}
    pod = service_pod("node-b")["metadata"]["name"]
    kubectl("label", "node", "node-a", "kept=yes")
    kubectl("patch", "daemonset", "sealcell", "--patch", json.dumps(only_a))
    kubectl("wait", "--for=delete", f"pod/{pod}", "--timeout=200s")
    kubectl("rollout", "status", "daemonset/sealcell")
    statuses, _ = verify(site, collect(tmp_path / "without"), "--since", earlier, status=1)
    assert statuses == {"node-a": "sound", "node-b": "missing"}

    assert nodes.run("node-b", ["mv", "/var/lib/sealcell", "/var/lib/lost"]).returncode == 0
    kubectl("label", "node", "node-b", "kept=yes")
    service_pod("node-b")
    statuses, _ = verify(site, collect(tmp_path / "anew"), "--since", earlier, status=1)
    assert statuses == {"node-a": "sound", "node-b": "damaged"}
    run(EXAMPLES / "collect-keys.sh", site.trusted_keys, status=1)
