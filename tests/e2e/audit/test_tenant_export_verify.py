"""`audit verify --tenant-export`, on files from the independent model."""

import json

import pytest
from e2e.audit.tenant_model import NumberedLog, joined, two_tenants
from e2e.audit.test_audit_verify import damage_in, verdict_of
from support.audit_model import Log, canonical

ACME = {"tenant": "acme"}


@pytest.fixture
def verify(sealcell, tmp_path):
    def verify(lines, *more, key=Log().key):
        (tmp_path / "file").write_bytes(lines if isinstance(lines, bytes) else joined(lines))
        return verdict_of(sealcell, "--tenant-export", tmp_path / "file", "--key", key, *more)

    return verify


def changed(line, **members):
    return canonical(json.loads(line) | members)


def test_a_sound_export_verifies_without_a_state_folder(sealcell, verify):
    log = two_tenants()
    verdict = verify(log.export_for("acme"))
    assert (verdict["verified"], verdict["records"], verdict["tasks"]) == (True, 15, 2)
    whole = {"complete": True, "omitted": 0, "numbered_from": 0, "archived": 0, "size": 30}
    assert verdict["tenant_export"] == {"tenant": "acme", "time": log.records[-1]["time"], **whole}
    assert not (sealcell.state / "audit").exists()
    saved = joined(log.export_for("acme")).decode().replace("\n", "\r\n\r\n").encode("utf-16")
    assert verify(saved) == verdict


@pytest.mark.parametrize(
    "without, damage",
    [
        (range(6, 12), ("tenant_seq", 13)),
        ([8], ("task_seq", 9)),
        ([13], ("tenant_seq", 20)),
        ([25], ("tenant_seq", 27)),
        ([27], ("tenant_seq", 29)),
        ([29], ("truncated", None)),
        ([27, 29], ("truncated", None)),
        (range(30), ("truncated", None)),
    ],
)
def test_a_record_left_out_is_noticed_though_the_tree_is_right(verify, without, damage):
    assert damage_in(verify(two_tenants().export_for("acme", without=without))) == damage


def test_an_earlier_exports_record_cannot_end_a_later_one(verify):
    log = two_tenants().task("hidden", every=ACME)
    lines = log.export_for("acme", without=range(30, 36))
    assert damage_in(verify(lines)) == damage_in(verify(lines[:-1])) == ("truncated", None)


def test_another_tenants_export_cannot_pass_for_an_empty_one(verify):
    log = two_tenants()
    assert damage_in(verify(log.export_for("other", also=[29]))) == ("tenant_seq", 29)
    lines = NumberedLog().task("a", every=ACME).close("idle").export_for("idle")
    assert verify(lines)["tasks"] == 0
    assert damage_in(verify([changed(lines[0], tenant="acme"), *lines[1:]])) == ("foreign", 6)
    assert damage_in(verify(log.export_for("acme", also=[12]))) == ("foreign", 12)


def test_a_claim_of_archiving_hides_no_record(verify):
    log = two_tenants()
    lines = log.export_for("acme", without=range(6, 12), archived=12)
    assert damage_in(verify(lines)) == ("archive", None)
    log.close("acme", before=12, records=6, omitted=6)
    verdict = verify(log.export_for("acme", without=range(6, 12), archived=12))
    assert (verdict["tenant_export"]["omitted"], verdict["tenant_export"]["complete"]) == (6, False)
    lines = log.export_for("acme", without=range(14), archived=12)
    assert damage_in(verify(lines)) == ("tenant_seq", None)
    log.close("acme", before=14, records=7, omitted=6)
    assert verify(log.export_for("acme", without=range(12), archived=14))["verified"]
    lines = log.export_for("acme", without=range(14), archived=14)
    assert damage_in(verify(lines)) == ("tenant_seq", None)


def test_every_line_is_needed_and_none_can_be_repeated_or_changed(verify):
    lines = two_tenants().export_for("acme")
    for at, line in enumerate(lines):
        for instead in ([], [line, line], [changed(line, extra=1)]):
            assert not verify(lines[:at] + instead + lines[at + 1 :])["verified"], (line, instead)


def test_the_kind_of_damage_is_named(verify):
    log = two_tenants()
    header, gap, policy, *rest = log.export_for("acme")
    swapped = changed(gap, **{"$gap": json.loads(gap)["$gap"][::-1]})
    assert damage_in(verify([header, swapped, policy, *rest])) == ("root", None)
    assert damage_in(verify([header, gap, *rest])) == ("snapshot", 6)
    assert damage_in(verify([header, gap, b'{"$policy":"{}"}', *rest])) == ("snapshot", None)
    assert damage_in(verify([header, gap, policy, *rest], key=Log(b"other").key))[0] == "signature"
    assert damage_in(verify(log.export())) == damage_in(verify(b"")) == ("format", None)


def test_older_records_are_said_to_be_beyond_the_check(sealcell, verify, tmp_path):
    log = NumberedLog()
    log.is_numbering = False
    log.task("old", every=ACME).is_numbering = True
    verdict = verify(log.task("new", every=ACME).close("acme", 6).export_for("acme"))
    assert (verdict["tasks"], verdict["tenant_export"]["complete"]) == (2, False)
    words = ("--tenant-export", tmp_path / "file", "--key", log.key)
    said = sealcell("audit", "verify", *words).stdout
    assert "every record of tenant acme from record 6 up to" in said
    assert "cannot show that it has all of those" in said


def test_an_export_extends_the_checkpoint_of_an_earlier_one(sealcell, verify, tmp_path):
    log, since = two_tenants(), tmp_path / "since"
    since.write_text(log.checkpoint())
    assert verify(log.close("acme").export_for("acme"), "--since", since)["verified"]
    fork = NumberedLog()
    for task in "abcde":
        fork.task(task, every=ACME)
    assert damage_in(verify(fork.close("acme").export_for("acme"), "--since", since))[0] == "fork"
    since.write_text(log.checkpoint(3))
    (tmp_path / "file").write_bytes(joined(log.export_for("acme")))
    words = ("--tenant-export", tmp_path / "file", "--key", log.key, "--since", since)
    done = sealcell("audit", "verify", *words)
    assert done.returncode == 2 and "an earlier export for the same tenant" in done.stderr


def test_a_gap_cannot_hide_what_an_earlier_export_showed(sealcell, tmp_path):
    log = two_tenants()
    (tmp_path / "since").write_text(log.checkpoint())
    archived = {"before": 0, "records": 0, "omitted": 0}
    log.add(
        type="tenant_export", tenant_name="acme", tenant_seq=0, numbered_from=0, archived=archived
    )
    (tmp_path / "file").write_bytes(joined(log.export_for("acme", without=range(30))))
    words = "--tenant-export", tmp_path / "file", "--key", log.key, "--since", tmp_path / "since"
    done = sealcell("audit", "verify", *words)
    assert done.returncode == 2 and "not in this file" in done.stderr


def test_a_later_version_is_not_called_damage(sealcell, tmp_path):
    (tmp_path / "file").write_text('{"$tenant_export":2}\n')
    done = sealcell("audit", "verify", "--tenant-export", tmp_path / "file", "--key", Log().key)
    assert done.returncode == 2 and "newer sealcell" in done.stderr


def test_an_export_given_to_the_wrong_option_is_explained(sealcell, tmp_path):
    log, path = two_tenants(), tmp_path / "file"
    path.write_bytes(joined(log.export_for("acme")))
    done = sealcell("audit", "verify", "--archive", path, "--key", log.key)
    assert done.returncode == 1 and "--tenant-export" in done.stdout
    done = sealcell("audit", "verify", "--fleet", tmp_path, "--keys", path, "--tenant-export", path)
    assert done.returncode == 2 and "--tenant-export" in done.stderr
