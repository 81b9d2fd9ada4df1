"""Receipts: what they hold, and that every way of tampering with one is named."""

import base64
import json
import os
import random

import pytest
from support.audit_model import (
    FULL_PROOF,
    POLICY,
    SNAPSHOT,
    WHOLE_LIFE,
    Log,
    b64,
    sha256,
    tree_hash,
)
from support.tampering import edit_database


def audit(sealcell, *args):
    done = sealcell("audit", *args)
    assert done.returncode == 0, (done.stdout, done.stderr)
    return done.stdout


def receipt_of(sealcell, *args):
    return json.loads(audit(sealcell, "receipt", *args))


def judge(sealcell, receipt, key, *options):
    """As a reviewer does, with no state folder."""
    saved = receipt if isinstance(receipt, bytes) else json.dumps(receipt).encode()
    command = ["audit", "verify", "--json", "--receipt", "-", "--key", key, *options]
    done = sealcell(*command, input=saved, text=False, env={"SEALCELL_STATE": "/nonexistent"})
    verdict = json.loads(done.stdout)
    assert done.returncode == (2 if "error" in verdict else 0 if verdict["verified"] else 1)
    return verdict


def damage(*args):
    return (judge(*args)["damage"] or {}).get("kind")


@pytest.fixture
def log(sealcell):
    log = Log().task("neighbour", WHOLE_LIFE[:2]).task("a", WHOLE_LIFE[:3])
    log.task("a", every={"tenant": "acme"}).task("a", WHOLE_LIFE[3:]).task("later")
    return log.install(sealcell.state)


def test_a_receipt_holds_the_signed_lines_of_one_task_and_verifies(sealcell, log, tmp_path):
    text = audit(sealcell, "receipt", "a")
    receipt = json.loads(text)
    lines = [entry["line"].encode() for entry in receipt["records"]]
    assert lines == log.lines[2:5] + log.lines[11:14]
    assert (receipt["snapshot"], receipt["checkpoint"]) == (SNAPSHOT, log.checkpoint())
    assert not any(word in text for word in ("neighbour", "later", "acme"))
    verdict = judge(sealcell, receipt, log.key)
    assert (verdict["verified"], verdict["records"], verdict["state"]) == (True, 6, "destroyed")
    assert (verdict["policy_sha256"], verdict["weakened"]) == (POLICY["sha256"], False)
    namesake = receipt_of(sealcell, "a", "--tenant", "acme")
    assert judge(sealcell, namesake, log.key)["tenant"] == "acme"
    (tmp_path / "receipt").write_text(text)
    shown = audit(sealcell, "verify", "--receipt", tmp_path / "receipt")
    assert shown.startswith("Verified task a of tenant default")
    assert "trusted the local key" in shown
    assert sealcell("audit", "receipt", "nobody").returncode == 1


@pytest.mark.parametrize("form", [[], ["--dsse"]])
def test_a_receipt_survives_pretty_printing_and_windows(sealcell, log, form):
    text = json.dumps(receipt_of(sealcell, "a", *form), indent=2).replace("\n", "\r\n")
    assert damage(sealcell, text.encode("utf-8-sig"), log.key) is None
    assert damage(sealcell, text.encode("utf-16"), log.key) is None


def test_each_kind_of_tampering_is_named(sealcell, log):
    receipt = receipt_of(sealcell, "a")
    ours = receipt["records"]
    namesake = receipt_of(sealcell, "a", "--tenant", "acme")["records"]
    other = receipt_of(sealcell, "later")["records"]
    edited = ours[3] | {"line": ours[3]["line"].replace('"exit_code":0', '"exit_code":1')}
    forger = Log(seed=b"forger")
    forger.lines = log.lines
    cases = [
        *[("task_seq", {"records": ours[:gone] + ours[gone + 1 :]}) for gone in range(5)],
        *[("incomplete", {"records": ours[:kept]}) for kept in range(1, 6)],
        ("task_seq", {"records": []}),
        ("task_seq", {"records": ours + ours[-1:]}),
        ("foreign", {"records": ours[:5] + other[5:]}),
        ("foreign", {"records": ours[:5] + namesake[5:]}),
        ("foreign", {"task": "later"}),
        ("inclusion", {"records": [*ours[:3], edited, *ours[4:]]}),
        ("inclusion", {"records": [ours[0] | {"proof": ours[1]["proof"]}, *ours[1:]]}),
        ("inclusion", {"checkpoint": log.checkpoint(15)}),
        ("signature", {"checkpoint": forger.checkpoint()}),
        ("snapshot", {"snapshot": '{"name":"strict"}'}),
        ("key", {"rotations": other[:1]}),
        ("format", {"approved": True}),
        ("format", {"records": [ours[0] | {"proof": ours[0]["proof"] * 20}]}),
        ("format", {"records": [ours[0] | {"note": "fine"}, *ours[1:]]}),
    ]
    found = [damage(sealcell, receipt | change, log.key) for _, change in cases]
    assert found == [kind for kind, _ in cases]
    twice = '{"task": "later", ' + json.dumps(receipt)[1:]
    assert damage(sealcell, twice.encode(), log.key) == "format"


def test_no_changed_byte_goes_unnoticed(sealcell, log):
    saved = audit(sealcell, "receipt", "a").rstrip().encode()
    generator = random.Random(7)
    for _ in range(150):
        changed = bytearray(saved)
        changed[generator.randrange(len(saved))] ^= 1 << generator.randrange(5)
        assert not judge(sealcell, bytes(changed), log.key).get("verified"), changed


def path_to(lines, index):
    if len(lines) == 1:
        return []
    split = 1 << (len(lines) - 1).bit_length() - 1
    if index < split:
        return path_to(lines[:split], index) + [b64(tree_hash(lines[split:]))]
    return path_to(lines[split:], index - split) + [b64(tree_hash(lines[:split]))]


@pytest.mark.parametrize(
    "kind, signed",
    [
        (None, Log().task("a")),
        ("transition", Log().task("a", ("created", "running", "destroyed"))),
        ("proof", Log().task("a", destroyed={"cleanup": FULL_PROOF | {"mounts_remaining": 1}})),
    ],
)
def test_a_signed_story_must_still_be_legal(sealcell, kind, signed):
    records = [
        {"line": line.decode(), "proof": path_to(signed.lines, seq)}
        for seq, line in enumerate(signed.lines)
    ]
    receipt = {"format": "sealcell-receipt", "v": 1, "task": "a", "tenant": "default"}
    receipt |= {"records": records, "rotations": [], "snapshot": SNAPSHOT}
    assert damage(sealcell, receipt | {"checkpoint": signed.checkpoint()}, signed.key) == kind


def test_only_an_envelope_tells_an_unfinished_task_from_a_cut_tail(sealcell, log):
    done = sealcell("audit", "receipt", "neighbour")
    assert done.returncode == 0 and "not destroyed" in done.stderr
    assert damage(sealcell, done.stdout.encode(), log.key) == "incomplete"
    assert damage(sealcell, receipt_of(sealcell, "neighbour", "--dsse"), log.key) == "unfinished"
    envelope = receipt_of(sealcell, "a", "--dsse")
    statement = json.loads(base64.b64decode(envelope["payload"]))
    statement["predicate"]["records"].pop()
    cut = envelope | {"payload": b64(json.dumps(statement).encode())}
    assert damage(sealcell, cut, log.key) == "signature"


def envelope_of(statement, signer):
    payload = json.dumps(statement).encode()
    header = b"DSSEv1 28 application/vnd.in-toto+json %d " % len(payload)
    signature = signer.secret.sign(header + payload)
    return {
        "payloadType": "application/vnd.in-toto+json",
        "payload": base64.urlsafe_b64encode(payload).decode(),
        "signatures": [{"sig": "AAAA"}, {"sig": base64.urlsafe_b64encode(signature).decode()}],
    }


def test_an_envelope_holds_an_in_toto_statement_of_the_receipt(sealcell, log):
    statement = json.loads(base64.b64decode(receipt_of(sealcell, "a", "--dsse")["payload"]))
    assert statement == {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": "task:default/a", "digest": {"sha256": sha256(log.lines[2]).hex()}}],
        "predicateType": "urn:sealcell:receipt:v1",
        "predicate": receipt_of(sealcell, "a"),
    }
    assert judge(sealcell, envelope_of(statement, log), log.key)["dsse"]
    assert damage(sealcell, envelope_of(statement, Log(seed=b"forger")), log.key) == "signature"
    assert damage(sealcell, envelope_of(statement | {"subject": []}, log), log.key) == "subject"
    (sealcell.state / "audit/signing.key").unlink()
    assert "secret key" in sealcell("audit", "receipt", "a", "--dsse").stderr
    assert damage(sealcell, receipt_of(sealcell, "a"), log.key) is None


@pytest.mark.parametrize("form", [[], ["--dsse"]])
def test_any_key_up_to_the_receipts_own_verifies_it(sealcell, log, form, tmp_path):
    (tmp_path / "old").write_text(audit(sealcell, "receipt", "a", *form))
    keys = [log.key] + [audit(sealcell, "rotate").strip() for _ in range(2)]
    receipt = receipt_of(sealcell, "a", *form)
    assert [damage(sealcell, receipt, key) for key in keys] == [None] * 3
    assert damage(sealcell, receipt, Log(seed=b"stranger").key) == "signature"
    audit(sealcell, "verify", "--receipt", tmp_path / "old")
    if not form:
        first, second = receipt["rotations"]
        for rotations, kind in [
            ([first], "signature"),
            ([second], "signature"),
            ([second, first], "key"),
            ([first, second | {"proof": []}], "inclusion"),
        ]:
            assert damage(sealcell, receipt | {"rotations": rotations}, log.key) == kind


def test_an_envelope_never_finishes_a_rotation(sealcell, log):
    key = sealcell.state / "audit/signing.key"
    old_secret = key.read_bytes()
    audit(sealcell, "rotate")
    key.rename(key.with_name("signing.key.next"))
    key.touch(mode=0o600)
    key.write_bytes(old_secret)
    assert damage(sealcell, receipt_of(sealcell, "a", "--dsse"), log.key) is None
    assert key.read_bytes() == old_secret


def test_a_real_tasks_artifacts_are_matched_without_following_links(sealcell, tmp_path):
    out = tmp_path / "out"
    script = r"mkdir d; for f in d/same edited gone linked $(printf 'odd\377'); do echo 1 >$f; done"
    ran = sealcell("run", "--artifact", "**", "--output", out, "--", "sh", "-c", script, text=False)
    assert ran.returncode == 0, ran.stderr
    key = audit(sealcell, "key").strip()
    envelope = receipt_of(sealcell, sealcell.records()[0]["task"], "--dsse")
    subjects = json.loads(base64.b64decode(envelope["payload"]))["subject"]
    assert {"name": "d/same", "digest": {"sha256": sha256(b"1\n").hex()}} in subjects
    verdict = judge(sealcell, envelope, key, "--artifacts", out)
    assert (verdict["verified"], verdict["artifacts"]["matched"]) == (True, 5)

    (out / "edited").write_text("2\n")
    (out / "gone").unlink()
    (out / "linked").unlink()
    (out / "linked").symlink_to("d/same")
    (out / "up").symlink_to("..")
    os.mkfifo(out / "d/pipe")
    verdict = judge(sealcell, envelope, key, "--artifacts", out)
    assert verdict["damage"]["kind"] == "artifacts"
    assert verdict["artifacts"] == {
        "matched": 2,
        "changed": {"count": 2, "paths": ["edited", "linked"]},
        "missing": {"count": 1, "paths": ["gone"]},
        "extra": {"count": 2, "paths": ["d/pipe", "up"]},
    }


def test_a_signed_path_cannot_leave_the_folder_or_drive_the_terminal(sealcell, tmp_path):
    files = [{"path": path, "sha256": sha256(b"").hex(), "size": 0} for path in ("../x", "\x1b[2J")]
    Log().task("a", destroying={"artifacts": files}).install(sealcell.state)
    (tmp_path / "x").touch()
    (tmp_path / "out").mkdir()
    saved = audit(sealcell, "receipt", "a")
    options = ["--receipt", "-", "--artifacts", tmp_path / "out"]
    done = sealcell("audit", "verify", *options, input=saved)
    assert done.returncode == 1 and "missing: ../x" in done.stdout and "\x1b" not in done.stdout


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE records SET line = replace(line, 'make', 'true') WHERE seq = 2",
        "UPDATE task_records SET seq = 19 WHERE seq = 13",
        "UPDATE tree SET hashes = zeroblob(length(hashes)) WHERE seq = 1",
        "DELETE FROM records WHERE seq = 3",
        "DELETE FROM snapshots",
    ],
)
def test_a_damaged_database_gives_no_receipt(sealcell, log, edit):
    edit_database(sealcell, edit)
    done = sealcell("audit", "receipt", "a", "--dsse", "--json")
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (2, "audit_damaged")


def test_bad_input_is_explained(sealcell, log):
    receipt = receipt_of(sealcell, "a")
    for junk in (b"", b"[]", b"[" * 100_000, log.export(), json.dumps(receipt).encode()[:-9]):
        assert damage(sealcell, junk, log.key) == "format"
    assert "version 3" in judge(sealcell, receipt | {"v": 3}, log.key)["error"]["message"]
    assert "cap" in judge(sealcell, [0] * 2_000_001, log.key)["error"]["message"]
    assert "error" in judge(sealcell, b" " * (64 << 20) + b"{}", log.key)
    assert "--since" in judge(sealcell, receipt, log.key, "--since", "x")["error"]["message"]
    assert "needs --receipt" in sealcell("audit", "verify", "--artifacts", ".").stderr


def test_prove_refuses_a_checkpoint_that_the_log_does_not_extend(sealcell, log, tmp_path):
    def prove(note):
        (tmp_path / "old").write_text(note)
        return sealcell("audit", "prove", tmp_path / "old")

    rest = b64(tree_hash(log.lines[16:]))
    assert prove(log.checkpoint(16)).stdout == f"old 16\n{rest}\n\n{log.checkpoint()}"
    assert prove(log.checkpoint(0)).stdout == f"old 0\n\n{log.checkpoint()}"
    assert prove(Log().task("fork").checkpoint()).returncode == 1
    assert prove(log.task("ahead").checkpoint()).returncode == 1
    assert prove(Log(origin="example.org/other").checkpoint()).returncode == 2


def test_making_a_receipt_stops_reading_at_the_cap_and_names_what_to_use(sealcell):
    Log().task("a").install(sealcell.state)
    edit_database(sealcell, "UPDATE records SET line = hex(zeroblob(8 << 20)) WHERE seq < 5")
    edit_database(sealcell, "DELETE FROM records WHERE seq = 5")
    error = json.loads(sealcell("audit", "receipt", "--json", "a").stdout)["error"]
    assert "over the cap" in error["message"] and "export --tenant" in error["message"]
