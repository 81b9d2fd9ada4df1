"""The routes under /v1/workspaces."""

import io
import subprocess
import tarfile

from support.backends import ROOT
from support.service_rig import rig_fixture  # noqa: F401

W = "/v1/workspaces/w"
NO_POOL = {"pool": {"max": 0}}


def run(client, script):
    result = client.run("sh", "-ec", script, query="?workspace=w")
    assert result["exit_code"] == 0, result
    return result["stdout"]


def test_a_tenant_lists_diffs_and_restores_only_its_own_checkpoints(rig):
    client, other = rig.serve({"a": NO_POOL, "b": NO_POOL})
    run(client, "echo one > f; echo junk > .gitignore")
    run(client, "echo two > f; touch junk")
    listed = client.ok("GET", f"{W}/checkpoints")["checkpoints"]
    assert [each["checkpoint"] for each in listed] == [1, 2]
    diff = client.ok("GET", f"{W}/diff")
    assert "-one\n+two" in diff["patch"]
    assert diff["omitted"] == [{"path": "junk", "reason": "ignored"}]
    assert "b/junk" in client.ok("GET", f"{W}/diff?from=0&to=2&include_ignored=true")["patch"]
    assert client.ok("GET", f"{W}/files/f?checkpoint=1") == b"one\n"
    for method, route in [
        *(("GET", each) for each in ("checkpoints", "diff", "export", "files/f")),
        *(("POST", each) for each in ("restore?checkpoint=1", "prune?keep=1")),
    ]:
        assert other.ask(method, f"{W}/{route}").refusal == (404, "not_found")
    for route in ("restore", "restore?checkpoint=x", "prune?keep=0", "prune?older_than=x"):
        assert client.ask("POST", f"{W}/{route}").refusal == (400, "invalid_request")
    for route in ("export?checkpoint=9", "files/absent"):
        assert client.ask("GET", f"{W}/{route}").refusal == (404, "not_found")
    assert client.ok("POST", f"{W}/restore?checkpoint=1")["checkpoint"] == 3
    assert run(client, "cat f") == "one\n"
    assert "token" in rig.records("store", action="restore")[0]["caller"]


def test_an_export_keeps_links_holes_modes_and_odd_names(rig, tmp_path):
    [client] = rig.serve({"a": NO_POOL})
    listing = """find . -mindepth 1 -printf '%p %M %T@ %l\\n' | LC_ALL=C sort | cksum
        stat -c '%h %s' hard holes; cat one big odd* | cksum; head -c 3M holes | cksum"""
    inside = run(
        client,
        f"""long=$(printf %0200d 0); mkdir -p $long/$long empty; echo x > $long/$long/$long
        echo a > one; ln one hard; ln $long/$long/$long z; ln -s /$long soft; chmod 750 one
        head -c 700001 /dev/urandom > big; echo o > "$(printf 'odd\\n\\377')"
        for at in 0 1 2; do echo data | dd of=holes bs=1M seek=$at conv=notrunc; done
        truncate -s 1T holes; truncate -s 9G tail; echo end >> tail; truncate -s 5M void
        {listing}""",
    )
    archive = client.ok("GET", f"{W}/export")
    assert len(archive) < 3 * 2**20
    folder = tmp_path / "unpacked"
    folder.mkdir()
    subprocess.run(["tar", "-xpC", folder], input=archive, check=True)
    assert subprocess.check_output(["sh", "-c", listing], cwd=folder, text=True) == inside
    assert subprocess.check_output(["tail", "-c4", folder / "tail"]) == b"end\n"
    with tarfile.open(fileobj=io.BytesIO(archive)) as second_reader:
        sizes = [second_reader.getmember(name).size for name in ("holes", "tail", "void")]
    assert sizes == [2**40, 9 * 2**30 + 4, 5 * 2**20]


def test_small_changes_to_a_large_file_do_not_reach_the_quota(rig):
    [client] = rig.serve({"a": {"quotas": {"workspace_bytes": "5MiB"}}})
    run(client, "head -c 3M /dev/urandom > db; seq 3000 | xargs touch")
    for number in range(4):
        run(client, f"echo {number} | dd of=db conv=notrunc")
    assert run(client, "wc -c < db") == "3145728\n"
    # With this second copy, the workspace's folder is past the quota.
    assert (rig.sealcell.state / "workspaces/a/w/tree/db").exists() or not ROOT


def test_at_its_quota_a_tenant_reads_exports_restores_and_prunes(rig):
    [client] = rig.serve({"a": {**NO_POOL, "quotas": {"workspace_bytes": "1MiB"}}})
    run(client, "echo work > f")
    run(client, "head -c 2M /dev/urandom > big")
    refused = client.ask("POST", "/v1/tasks?workspace=w", {"command": ["true"]})
    assert refused.refusal == (403, "workspace_quota")
    assert "/prune" in refused.json["error"]["message"]
    assert client.ok("GET", f"{W}/files/f") == b"work\n"
    assert len(client.ok("GET", f"{W}/export")) > 2 * 2**20
    client.ok("POST", f"{W}/restore?checkpoint=1")
    assert client.ask("POST", f"{W}/restore?checkpoint=1").refusal == (403, "workspace_quota")
    pruned = client.ok("POST", f"{W}/prune?keep=1")
    assert pruned["removed"] == [1, 2] and pruned["freed_bytes"] >= 2 * 2**20 - 8192
    assert run(client, "ls") == "f\n"
