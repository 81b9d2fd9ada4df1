"""`audit policy`, and `policy diff` of digests."""

import hashlib
import json

import pytest
from support.audit_model import POLICY, SNAPSHOT, Log, canonical
from support.tampering import edit_database

AWAY = {"SEALCELL_STATE": "/nonexistent"}


def run_under(sealcell, task, lines):
    done = sealcell("run", "--task-id", task, "--with", lines, "--", "true")
    assert done.returncode == 0, done.stderr
    created = json.loads(sealcell("audit", "show", task, "--json").stdout)["records"][0]
    return created["policy"]["sha256"]


@pytest.fixture
def digests(sealcell):
    return [run_under(sealcell, f"t{n}", f"limits {{ wall {n}m }}") for n in (1, 2)]


def receipt_of(folder, snapshot):
    path = folder / "forged.json"
    path.write_text(json.dumps({"format": "sealcell-receipt", "snapshot": snapshot}))
    return path


def test_the_printed_policy_has_the_digest_that_the_log_names(sealcell, digests, tmp_path):
    text = sealcell("audit", "policy", digests[0][:8].upper()).stdout
    assert text.startswith(f"# sha256:{digests[0]}\n") and "    wall 1m\n" in text
    (tmp_path / "old.policy").write_text(text)
    checked = sealcell("policy", "check", "--json", tmp_path / "old.policy")
    assert json.loads(checked.stdout)["policy"]["sha256"] == digests[0]
    snapshot = sealcell("audit", "policy", "--snapshot", f"sha256:{digests[0]}").stdout
    assert hashlib.sha256(snapshot.encode()).hexdigest() == digests[0]
    reply = json.loads(sealcell("audit", "policy", "--json", digests[0]).stdout)
    assert reply == {"sha256": digests[0], "snapshot": snapshot, "text": text}


def test_diff_takes_digests_and_names_lines_of_the_printed_text(sealcell, digests, tmp_path):
    short, long = digests
    done = sealcell("policy", "diff", "--json", short[:12], long)
    reply = json.loads(done.stdout)
    assert (done.returncode, reply["verdict"], reply["old"]["sha256"]) == (1, "wider", short)
    [gain] = reply["gained"]
    lines = sealcell("audit", "policy", long).stdout.splitlines()
    assert lines[gain["new"]["line"] - 1] == "    wall 2m"
    assert sealcell("policy", "diff", "medium", short).stdout.startswith("narrower")
    (tmp_path / long[:8]).write_text('extends "medium"\nlimits { wall 1m }\n')
    assert sealcell("policy", "diff", short, long[:8], cwd=tmp_path).stdout.startswith("equal")


def test_receipts_need_no_state_folder(sealcell, digests, tmp_path):
    plain, envelope = tmp_path / "plain.json", tmp_path / "envelope.json"
    plain.write_text(sealcell("audit", "receipt", "t1").stdout, encoding="utf-16")
    envelope.write_text(sealcell("audit", "receipt", "t2", "--dsse").stdout)
    for digest, path in zip(digests, (plain, envelope)):
        away = sealcell("audit", "policy", "--receipt", path, env=AWAY)
        assert away.stdout == sealcell("audit", "policy", digest).stdout
    both = ("--receipt", plain, "--receipt", envelope)
    assert sealcell("policy", "diff", *both, *digests, env=AWAY).stdout.startswith("wider")
    assert "more than one policy" in sealcell("audit", "policy", *both).stderr
    plain.write_text(sealcell("audit", "receipt", "t1").stdout.replace("60000", "60001"))
    assert sealcell("audit", "policy", "--receipt", plain, digests[0]).returncode == 1


def test_a_bad_digest_or_file_is_an_error_that_helps(sealcell, tmp_path):
    Log().task("a").install(sealcell.state)
    (tmp_path / "other.json").write_text("{}")
    for args, status, help in [
        (("audit", "policy"), 2, "8 or more digits"),
        (("audit", "policy", "medium"), 2, "8 or more digits"),
        (("audit", "policy", "0" * 65), 2, "8 or more digits"),
        (("audit", "policy", "0" * 8), 1, "the log has no policy"),
        (("policy", "diff", "medium", "0" * 8), 2, "the log has no policy"),
        (("audit", "policy", "--receipt", tmp_path / "other.json"), 2, "not a receipt"),
        (("audit", "policy", POLICY["sha256"]), 2, "--snapshot prints it"),
    ]:
        done = sealcell(*args)
        assert (done.returncode, done.stdout) == (status, "") and help in done.stderr, done.stderr


def test_an_edited_snapshot_is_not_printed(sealcell):
    Log().task("a").install(sealcell.state)
    assert sealcell("audit", "policy", "--snapshot", POLICY["sha256"]).stdout == SNAPSHOT
    edit_database(sealcell, "UPDATE snapshots SET body = '{}'")
    done = sealcell("audit", "policy", "--snapshot", POLICY["sha256"])
    assert (done.returncode, done.stdout) == (2, "") and "has changed" in done.stderr


def test_a_forged_snapshot_is_refused_and_reads_no_file(sealcell, digests, tmp_path):
    genuine = json.loads(sealcell("audit", "policy", "--snapshot", digests[0]).stdout)
    canary = tmp_path / "canary.policy"
    canary.write_text("canary_word\n")
    injected = f'read\n}}\ninclude "{canary}"\nsyscalls {{ allow write'
    for forgery in [
        {"syscalls": [{"action": "allow", "name": injected}]},
        {"filesystem": [{"access": "read", "optional": False, "path": None}]},
        {"filesystem": [{"access": "read", "optional": False, "path": "relative"}]},
        {"env": genuine["env"][::-1]},
    ]:
        snapshot = canonical(genuine | forgery)
        receipt = ("--receipt", receipt_of(tmp_path, snapshot.decode()))
        done = sealcell("policy", "diff", *receipt, "medium", hashlib.sha256(snapshot).hexdigest())
        assert (done.returncode, done.stdout) == (2, "") and "snapshot" in done.stderr
        assert "canary_word" not in done.stderr
