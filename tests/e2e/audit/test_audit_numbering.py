"""Each record's `salt` and `tenant_seq`, and the upgrade of the database that indexes them."""

import re

import pytest
from e2e.audit.test_audit_verify import damage_in, verdict_of
from support.audit_model import Log
from support.tampering import edit_database


def run(sealcell):
    assert sealcell("run", "--", "true").returncode == 0


def test_new_records_are_salted_and_numbered_after_an_upgrade(sealcell):
    old = Log().task("old").install(sealcell.state)
    assert verdict_of(sealcell)["verified"]
    run(sealcell)
    assert sealcell("audit", "rotate").returncode == 0
    run(sealcell)
    records = sealcell.records()
    assert records[:6] == old.records
    new = [record for record in records[6:] if record["type"] != "key_rotation"]
    assert [record["tenant_seq"] for record in new] == list(range(12))
    assert len({record["salt"] for record in new}) == 12
    assert all(re.fullmatch("[0-9a-f]{32}", record["salt"]) for record in new)
    assert verdict_of(sealcell, "--key", old.key)["verified"]


@pytest.mark.parametrize(
    "numbers, damage",
    [
        ([("a", 0), ("b", 0), ("a", 1)], None),
        ([("a", 1)], ("tenant_seq", 0)),
        ([("a", 0), ("b", 1)], ("tenant_seq", 1)),
        ([("a", 0), ("a", 0)], ("tenant_seq", 1)),
        ([("a", 0), ("a", 2)], ("tenant_seq", 1)),
        ([("a", "0")], ("format", 0)),
        ([("", 0)], ("format", 0)),
    ],
)
def test_a_tenants_numbers_have_no_gap_or_repeat(sealcell, tmp_path, numbers, damage):
    log = Log()
    for tenant, number in numbers:
        log.add(type="novel", tenant_name=tenant, tenant_seq=number)
    (tmp_path / "log").write_bytes(log.export())
    (tmp_path / "note").write_text(log.checkpoint())
    files = ("--export", tmp_path / "log", "--checkpoint", tmp_path / "note")
    assert damage_in(verdict_of(sealcell, *files, "--key", log.key)) == damage


@pytest.mark.parametrize(
    "edit",
    [
        "DELETE FROM tenant_records WHERE tenant_seq = 5",
        "UPDATE tenant_records SET tenant = 'other'",
        "UPDATE tenant_records SET tenant = CAST(tenant AS BLOB)",
        "UPDATE tenant_records SET opens_task = 0",
        "INSERT INTO tenant_records VALUES('other', 0, 3, 0)",
        "PRAGMA user_version=2",
        "UPDATE numbering SET first_seq = 3",
        "DELETE FROM numbering",
    ],
)
def test_an_edit_of_the_tenants_index_is_damage(sealcell, edit):
    run(sealcell)
    edit_database(sealcell, edit)
    assert damage_in(verdict_of(sealcell)) == ("index", None)


@pytest.mark.parametrize("is_archived", [False, True])
@pytest.mark.parametrize("first_seq", [0, 5, 7])
def test_older_records_cannot_be_passed_off_as_numbered(sealcell, is_archived, first_seq):
    Log().task("old").install(sealcell.state)
    run(sealcell)
    if is_archived:
        assert sealcell("audit", "archive", "--keep", 0, sealcell.state / "old").returncode == 0
    assert verdict_of(sealcell)["verified"]
    edit_database(sealcell, f"UPDATE numbering SET first_seq = {first_seq}")
    assert damage_in(verdict_of(sealcell)) == ("index", None)


def test_an_archive_that_upgrades_a_log_just_after_a_rotation_leaves_it_sound(sealcell):
    Log().task("old").install(sealcell.state)
    assert sealcell("audit", "rotate").returncode == 0
    for table in ("tenant_records", "numbering", "cosigned", "archived_snapshots"):
        edit_database(sealcell, f"DROP TABLE {table}")
    edit_database(sealcell, "PRAGMA user_version=2")
    assert verdict_of(sealcell)["verified"]
    assert sealcell("audit", "archive", "--keep", 1, sealcell.state / "old").returncode == 0
    assert damage_in(verdict_of(sealcell)) is None
