"""What verifiers make of stubs that no sound erasure record signs."""

import json

import pytest
from e2e.audit.test_audit import json_of, output_of
from e2e.audit.test_audit_erase import PERSONAL, erase, joined, log, refusal  # noqa: F401
from e2e.audit.test_audit_keys import verify_export
from e2e.audit.test_audit_verify import damage_in, verdict_of
from support.audit_model import Log, b64, canonical, sha256, tree_hash
from support.tampering import edit_database


def stub_of(line, erased_by, **changes):
    record = json.loads(line)
    record.pop("command", None)
    added = {"$erased": 1, "hash": tree_hash([line]).hex(), "erased_by": erased_by}
    return canonical(record | added | changes)


def erasure_of(stub, task="a"):
    fields = {"type": "erasure", "tenant_name": "default", "erased_task": task, "reason": "why"}
    return fields | {"stubs": 1, "heads": [sha256(stub).hex()]}


def verdict_with(sealcell, signed, replaced):
    lines = [replaced.get(seq, line) for seq, line in enumerate(signed.lines)]
    return verify_export(sealcell, b"\n".join(lines) + b"\n", signed.checkpoint(), signed.key)


def signed_again(header, signer, lines):
    header = {key: value for key, value in header.items() if key != "signature"}
    signature = b64(signer.secret.sign(b"sealcell archive v1\n" + canonical(header)))
    return b"\n".join([canonical(header | {"signature": signature}), *lines]) + b"\n"


def test_a_stub_needs_the_record_that_it_names_to_sign_it(sealcell):
    signed = Log().task("a")
    stub = stub_of(signed.lines[0], 6)
    assert damage_in(verdict_with(sealcell, signed, {0: stub})) == ("erasure", 0)
    signed.add(**erasure_of(stub))
    assert verdict_with(sealcell, signed, {0: stub})["erasures"]["count"] == 1
    for forged in (stub_of(signed.lines[0], 6, backend="microvm"), stub_of(signed.lines[0], 7)):
        assert damage_in(verdict_with(sealcell, signed, {0: forged})) == ("erasure", 0)
    unlisted = stub_of(signed.lines[3], 6, exit_code=1)
    assert damage_in(verdict_with(sealcell, signed, {0: stub, 3: unlisted})) == ("erasure", 3)


@pytest.mark.parametrize("changes", [{"$erased": 2}, {"next": "x"}, {"type": "archive"}])
def test_a_signed_stub_must_still_be_well_formed(sealcell, changes):
    signed = Log()
    signed.add(type="note")
    stub = stub_of(signed.lines[0], 1, **changes)
    signed.add(**erasure_of(stub))
    assert damage_in(verdict_with(sealcell, signed, {0: stub})) == ("erasure", 0)


@pytest.mark.parametrize("length, is_sound", [(1022, True), (1023, False)])
def test_an_erasure_s_caller_has_a_cap(sealcell, length, is_sound):
    signed = Log()
    signed.add(**erasure_of(b""), caller="x" * length)
    assert verdict_with(sealcell, signed, {})["verified"] == is_sound


def test_what_the_headers_of_archives_carry_has_a_cap(sealcell, tmp_path):
    signed = Log()
    with open(tmp_path / "joined", "wb") as file:
        for seq in range(5):
            starts = [(0, seq & ~1), (seq & ~1, seq)]
            peaks = [tree_hash(signed.lines[low:high]).hex() for low, high in starts if low < high]
            signed.add(type="note")
            header = {"$segment": 2, "first": seq, "end": seq + 1, "key": signed.key}
            header |= {"peaks": peaks, "prev": signed.records[seq]["prev"], "rotations": []}
            header |= {"kept": 0, "kept_sha256": sha256(b"").hex()}
            header |= {"root": tree_hash(signed.lines).hex(), "erasures": [str(seq) * (13 << 20)]}
            file.write(signed_again(header, signed, signed.lines[-1:]))
    done = sealcell("audit", "verify", "--archive", tmp_path / "joined", "--key", signed.key)
    assert done.returncode == 2 and "verify fewer archives at once" in done.stderr


def test_an_erasure_record_must_say_why(sealcell):
    signed = Log()
    signed.add(**erasure_of(b"") | {"reason": ""})
    assert damage_in(verdict_with(sealcell, signed, {})) == ("erasure", 0)


@pytest.mark.parametrize(
    "edit, damage",
    [
        ("UPDATE records SET line = replace(line, 'namespace', 'gvisor') WHERE seq = 6", 6),
        ("UPDATE records SET line = replace(line, '2031', '2030') WHERE seq = 16", 16),
    ],
)
def test_each_stub_of_a_task_is_signed(sealcell, edit, damage):
    signed = Log().task("a").task("long", **PERSONAL)
    signed.add(type="note")
    for _ in range(4):
        signed.add(type="exec", task="long", command=["x"], time="2031-01-01T00:00:00Z")
    signed.install(sealcell.state)
    erase(sealcell, "long")
    edit_database(sealcell, edit)
    assert damage_in(verdict_of(sealcell)) == ("erasure", damage)


def test_a_stub_s_snapshot_is_gone_only_if_an_erasure_says_so(sealcell):
    Log().task("a").task("b").install(sealcell.state)
    erase(sealcell, "a")
    edit_database(sealcell, "DELETE FROM snapshots")
    assert damage_in(verdict_of(sealcell)) == ("snapshot", 6)
    signed = Log().task("a")
    stub = stub_of(signed.lines[0], 6)
    signed.add(**erasure_of(stub))
    (sealcell.state / "audit").rename(sealcell.state / "aside")
    signed.install(sealcell.state)
    edit_database(sealcell, f"UPDATE records SET line = '{stub.decode()}' WHERE seq = 0")
    assert verdict_of(sealcell)["verified"]
    edit_database(sealcell, "DELETE FROM snapshots")
    assert damage_in(verdict_of(sealcell)) == ("snapshot", 0)


def test_a_kept_stub_does_not_free_the_other_kept_lines(sealcell, log, tmp_path):  # noqa: F811
    output_of(sealcell, "archive", "--keep", 14, tmp_path / "old")
    erase(sealcell, "long")
    header, *lines = output_of(sealcell, "export", text=False).splitlines()
    header = json.loads(header)
    lines[1] = lines[1].replace(b"03:04:05", b"03:04:04")
    header["kept_sha256"] = sha256(b"\n".join(lines[: header["kept"]]) + b"\n").hex()
    export = b"\n".join([canonical(header), *lines]) + b"\n"
    verdict = verify_export(sealcell, export, output_of(sealcell, "checkpoint"), log.key)
    assert damage_in(verdict) == ("archive", None)


def test_a_receipt_needs_its_own_task_s_erasure_record(sealcell, log, tmp_path):  # noqa: F811
    for task in ("long", "a"):
        erase(sealcell, task)
    receipt, other, whole = (json_of(sealcell, "receipt", task) for task in ("long", "a", "b"))
    bare = {key: value for key, value in receipt.items() if key != "erasures"}
    for forged, kind in (
        (bare, "erasure"),
        (receipt | {"erasures": receipt["erasures"] + other["erasures"]}, "erasure"),
        (receipt | {"erasures": receipt["erasures"] * 2}, "erasure"),
        (receipt | {"v": 1}, "format"),
        (whole | {"v": 2, "snapshot": None}, "format"),
    ):
        (tmp_path / "receipt").write_text(json.dumps(forged))
        verdict = verdict_of(sealcell, "--receipt", tmp_path / "receipt", "--key", log.key)
        assert damage_in(verdict)[0] == kind


def test_a_retired_key_cannot_forge_stubs_under_a_newer_one(sealcell, log, tmp_path):  # noqa: F811
    one, two = tmp_path / "one", tmp_path / "two"
    output_of(sealcell, "archive", "--keep", 18, one)
    new_key = json_of(sealcell, "rotate")["key"]
    output_of(sealcell, "archive", "--keep", 0, two)
    header, *lines = one.read_bytes().splitlines()
    lines[0] = stub_of(lines[0], 99, backend="microvm")
    erasure = json.loads(log.lines[-1]) | erasure_of(lines[0]) | {"seq": 99}
    carried = {"$segment": 2, "erasures": [canonical(erasure).decode()]}
    one.write_bytes(signed_again(json.loads(header) | carried, log, lines))
    assert verdict_of(sealcell, "--archive", one, "--key", log.key)["erasures"]["count"] == 1
    assert damage_in(joined(sealcell, new_key, one, two)) == ("erasure", 0)
    two.write_bytes(one.read_bytes() + two.read_bytes())
    assert damage_in(verdict_of(sealcell, "--archive", two, "--key", new_key)) == ("erasure", 0)
    assert damage_in(verdict_of(sealcell, "--archive", one)) == ("signature", None)
    assert refusal(sealcell, "b", "--archive", one)["code"] == "audit_damaged"


def test_a_kept_line_that_a_retired_key_forged_is_not_signed_again(sealcell, tmp_path):
    signed = Log().task("open", ("created",)).task("a").task("b").install(sealcell.state)
    output_of(sealcell, "archive", "--keep", 12, tmp_path / "one")
    output_of(sealcell, "archive", "--keep", 2, tmp_path / "two")
    output_of(sealcell, "rotate")
    header, kept, *lines = (tmp_path / "two").read_bytes().splitlines()
    kept = kept.replace(b"make", b"true")
    header = json.loads(header) | {"kept_sha256": sha256(kept + b"\n").hex()}
    forged = signed_again(header, signed, [kept, *lines])
    (tmp_path / "two").write_bytes(forged)
    assert "is not the log's" in refusal(sealcell, "a", "--archive", tmp_path / "two")["message"]
    assert (tmp_path / "two").read_bytes() == forged
    assert verdict_of(sealcell)["erasures"]["count"] == 0
