"""Trust files, and what `verify --trust` makes of cosignatures, sound or not."""

import json

import pytest
from e2e.audit.test_audit import output_of
from e2e.audit.test_audit_fleet import Fleet, log_of
from e2e.audit.test_audit_stubs import erasure_of, signed_again, stub_of
from e2e.audit.test_witnesses import judge, save
from e2e.audit.witness_model import (
    SOME_TIME,
    SOME_TIME_TEXT,
    Cosigner,
    consistency_proof,
    trust_text,
)
from support.audit_model import Log, b64, sha256, tree_hash

A, B, C = (Cosigner(name) for name in "abc")
LOG = Log().task("a").task("b").task("c")
WITNESSES = "".join(f"witness {one.name} {one.key()}\n" for one in (A, B, C))


def judge_export(sealcell, checkpoint, trust, *args, log=LOG):
    export = save(sealcell, "export", log.export().decode())
    files = "--export", export, "--checkpoint", save(sealcell, "checkpoint", checkpoint)
    trust = save(sealcell, "trust", trust)
    return judge(sealcell, *files, "--key", log.key, "--trust", trust, *args)


def renamed(witness):
    copy = Cosigner(witness.name)
    copy.key_name += "/again"
    return copy


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no line 'quorum NAME'"),
        ("quorum a\nquorum b", "line 5: there is already"),
        ("quorum g\ngroup g any a", "line 4: no earlier line defines"),
        ("group g any g", "no earlier line defines"),
        ("group g any none", "no earlier line defines"),
        ("group none any a", "is taken"),
        ("group a any b", "is taken"),
        ("group g 2 a a", "already a member"),
        ("group g any a\ngroup h any a", "already a member"),
        ("group g 0 a", "threshold"),
        ("group g 3 a b", "threshold"),
        ("group g 18446744073709551617 a", "threshold"),
        ("group g any", "expected 'group"),
        ("quorum a # why", "expected 'quorum NAME'"),
        ("quorum\va", "control character"),
        ("quorums a", "expected log, witness"),
        (f"witness d {renamed(A).key()}", "has this public key too"),
        (f"witness d {LOG.key}", "not a witness's key"),
        (f"log {A.key()}", "not a verifier key"),
        (f"log {LOG.key}\nlog {LOG.key}", "an earlier log"),
        ("".join(f"witness w{n} {Cosigner(f'w{n}').key()}\n" for n in range(62)), "cap of 64"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_trust_file_is_refused_with_its_line(sealcell, text, complaint):
    done = sealcell("audit", "verify", "--trust", save(sealcell, "trust", WITNESSES + text))
    assert done.returncode == 2 and complaint in done.stderr


def test_a_trust_file_may_be_saved_on_windows(sealcell):
    text = f"\ufeff# Ours\r\n\r\n \twitness\t\N{KELVIN SIGN}  {A.key()} \r\nquorum \N{KELVIN SIGN}"
    verdict, damage = judge_export(sealcell, A.cosign(LOG.checkpoint()), text)
    assert (damage, verdict["witnessed"]["witnesses"]) == (None, ["\N{KELVIN SIGN}"])


@pytest.mark.parametrize(
    ("signers", "time"),
    [("abc", "17:46:42"), ("ac", "17:46:41"), ("cb", "17:46:41"), ("ab", None), ("cc", None)],
)
def test_the_time_is_when_nested_groups_first_met_the_quorum(sealcell, signers, time):
    trust = WITNESSES + "group x any a b\ngroup y 2 x c\nquorum y\n"
    note = LOG.checkpoint()
    for delay, name in enumerate(signers):
        note = Cosigner(name).cosign(note, SOME_TIME + delay)
    verdict, damage = judge_export(sealcell, note, trust)
    assert damage == (None if time else ("unwitnessed", 0))
    assert verdict["witnessed"]["time"] == (time and f"2030-03-17T{time}Z")


def test_a_stranger_is_ignored_but_a_wrong_line_of_a_listed_witness_is_damage(sealcell):
    trust, note = trust_text(A, B, needs="any"), A.cosign(LOG.checkpoint())
    assert not judge_export(sealcell, note + C.line(LOG.checkpoint(3)), trust)[1]
    for wrong in B.line(LOG.checkpoint(3)), B.line(note)[:-9] + "\n", B.line(note, 2**63):
        assert judge_export(sealcell, note + wrong, trust)[1] == ("witness", None)


def test_cosignatures_under_another_origin_do_not_count(sealcell):
    forged = Log().task("x")
    note = forged.checkpoint()
    body = "example.org/elsewhere\n" + note.partition("\n\n")[0].partition("\n")[2] + "\n"
    signature = b64(forged.key_id + forged.secret.sign(body.encode()))
    note = A.cosign(f"{body}\n\N{EM DASH} {forged.origin} {signature}\n")
    assert judge_export(sealcell, note, trust_text(A), log=forged)[1] == ("witness", None)


def test_the_log_must_be_one_that_the_file_lists(sealcell):
    note, other = A.cosign(LOG.checkpoint()), Log(b"other").key
    assert judge_export(sealcell, note, trust_text(A, logs=[other]))[1] == ("key", None)
    assert not judge_export(sealcell, note, trust_text(A, logs=[other, LOG.key]))[1]


def test_quorum_none_asks_for_nothing_and_says_so(sealcell):
    LOG.install(sealcell.state)
    said = output_of(sealcell, "verify", "--trust", save(sealcell, "trust", "quorum none\n"))
    assert "asks for no witness" in said


def judge_receipt(sealcell, task, entries, *args):
    receipt = json.loads(output_of(sealcell, "receipt", task)) | {"v": 2, "cosigned": entries}
    path = save(sealcell, "receipt", json.dumps(receipt))
    return judge(sealcell, "--receipt", path, "--key", LOG.key, *args)


def entry(log, size, witness=A, when=SOME_TIME):
    note = witness.cosign(log.checkpoint(size), when)
    return {"checkpoint": note, "proof": consistency_proof(log.lines, size)}


def test_an_old_cosignature_does_not_cover_what_was_rewritten_after_it(sealcell):
    forged = Log().task("a").task("x").task("y").install(sealcell.state)
    trust = "--trust", save(sealcell, "trust", trust_text(A))
    kept = [entry(forged, 6)]
    verdict, damage = judge_receipt(sealcell, "a", kept, *trust)
    assert (damage, verdict["witnessed"]["time"]) == (None, SOME_TIME_TEXT)
    assert judge_receipt(sealcell, "x", kept, *trust)[1] == ("unwitnessed", 6)
    assert judge_receipt(sealcell, "a", [entry(forged, 5)], *trust)[1] == ("unwitnessed", 5)
    for entries in [entry(LOG, 12)], [], kept * 9, [kept[0] | {"more": 1}], "text":
        assert judge_receipt(sealcell, "a", entries)[1] == ("witness", None)


def test_a_fork_that_a_lagging_witness_cosigned_after_the_theft_is_refused(sealcell):
    forged = Log().task("a").task("x").install(sealcell.state)
    trust = "--trust", save(sealcell, "trust", trust_text(A, B, needs="any"))
    mark = "--stolen", save(sealcell, "mark", A.cosign(LOG.checkpoint()))
    late = [entry(forged, 12, B, SOME_TIME + 1)]
    assert judge_receipt(sealcell, "x", late, *trust, *mark)[1] == ("stolen", None)


def test_made_up_older_records_vouch_for_no_stub(sealcell):
    log, made_up = Log(), Log()
    for _ in range(4):
        log.add(type="note")
    log.task("a")
    rewritten = stub_of(log.lines[4], 99, command=["harmless"])
    made_up.add(type="note")
    head = stub_of(made_up.lines[0], 1, next=sha256(rewritten).hex())
    made_up.add(**erasure_of(head))
    kept = [head, made_up.lines[1]]
    header = {"$segment": 1, "first": 4, "end": 10, "key": log.key, "rotations": []}
    header |= {"peaks": [tree_hash(log.lines[:4]).hex()], "prev": log.records[4]["prev"]}
    header |= {"kept": 2, "kept_sha256": sha256(b"\n".join([*kept, b""])).hex()}
    header |= {"root": tree_hash(log.lines).hex(), "cosigned": [entry(log, 10)]}
    archive = signed_again(header, log, [*kept, rewritten, *log.lines[5:]]).decode()
    options = "--archive", save(sealcell, "archive", archive), "--key", log.key
    assert not judge(sealcell, *options)[1]
    trust = "--trust", save(sealcell, "trust", trust_text(A))
    assert judge(sealcell, *options, *trust)[1] == ("unwitnessed", 0)


def test_a_mark_must_be_a_witnessed_checkpoint_of_this_log(sealcell):
    LOG.install(sealcell.state)
    trust = "--trust", save(sealcell, "trust", trust_text(A))
    key = "--key", LOG.key
    for note, options, complaint in [
        (A.cosign(LOG.checkpoint()), key, "--stolen needs --trust"),
        (A.cosign(LOG.checkpoint()), trust, "--stolen needs --key"),
        (B.cosign(LOG.checkpoint()), trust + key, "no quorum"),
        (A.cosign(log_of("other", "a").checkpoint()), trust + key, "is of the log"),
    ]:
        done = sealcell("audit", "verify", "--stolen", save(sealcell, "mark", note), *options)
        assert done.returncode == 2 and complaint in done.stderr


def test_each_node_of_a_fleet_needs_the_quorum(sealcell, tmp_path):
    fleet = Fleet(sealcell, tmp_path)
    logs = {node: log_of(node, "a", "b") for node in ("bare", "good", "robbed")}
    for node, log in logs.items():
        fleet.add(node, log)
        if node != "bare":
            (fleet.now / f"{node}.checkpoint").write_text(A.cosign(log.checkpoint()))
    trust = "--trust", save(sealcell, "trust", trust_text(A))
    mark = "--stolen", save(sealcell, "mark", A.cosign(logs["robbed"].checkpoint(6)))
    rows = fleet.verdict(*trust, *mark, status=1)["nodes"]
    kinds = {node: row["damage"] and row["damage"]["kind"] for node, row in rows.items()}
    assert kinds == {"bare": "unwitnessed", "good": None, "robbed": "stolen"}
    assert rows["good"]["witnessed"]["records"] == 12
    stray = save(sealcell, "stray", A.cosign(LOG.checkpoint()))
    assert fleet.verify(*trust, "--stolen", stray).returncode == 2
