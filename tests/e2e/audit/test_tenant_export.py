"""`audit export --tenant`, the commands that read such a file, and receipts from an archive."""

import fcntl
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from e2e.audit.tenant_model import export_lines, joined
from e2e.audit.test_audit import json_of, output_of
from e2e.audit.test_audit_verify import verdict_of
from e2e.audit.witness_model import small_witness, trust_text
from support.audit_model import Log
from support.bad_disk import waiters_for
from support.host import wait_until
from support.tampering import edit_database

OTHER = {"tenant": "other", "labels": {"note": "default's neighbour"}}


def run(sealcell, task):
    done = sealcell("run", "--task-id", task, "--", "echo", f"said-by-{task}")
    assert done.returncode == 0, done.stderr


def database(sealcell):
    return closing(sqlite3.connect(sealcell.state / "audit/log.db"))


def export(sealcell, *more, tenant="default"):
    """Returns the file's path and the verdict on it."""
    path = sealcell.state.parent / "tenant.jsonl"
    done = sealcell("audit", "export", "--tenant", tenant, *more, text=False)
    assert done.returncode == 0, done.stderr
    path.write_bytes(done.stdout)
    verdict = verdict_of(sealcell, "--tenant-export", path)
    assert verdict["verified"], verdict
    return path, verdict


def tasks_in(sealcell, path):
    return [task["task"] for task in json_of(sealcell, "log", "--export", path)["tasks"]]


def test_an_export_is_the_file_that_the_manual_describes(sealcell):
    log = Log().task("x", every=OTHER).task("old").task("y", every=OTHER).install(sealcell.state)
    run(sealcell, "one")
    export(sealcell, tenant="other")
    output_of(sealcell, "rotate")
    run(sealcell, "two")
    path, verdict = export(sealcell)
    with database(sealcell) as db:
        snapshots = dict(db.execute("SELECT * FROM snapshots"))
    lines = output_of(sealcell, "export", text=False).splitlines()
    expected = export_lines(lines, output_of(sealcell, "checkpoint"), "default", snapshots)
    assert path.read_bytes() == joined(expected)
    assert b'"other"' not in path.read_bytes()
    assert (verdict["records"], verdict["tenant_export"]["numbered_from"]) == (19, 18)
    for key in (log.key, output_of(sealcell, "key").strip()):
        assert verdict_of(sealcell, "--tenant-export", path, "--key", key)["verified"]
    assert verdict_of(sealcell)["verified"]


def test_log_show_and_report_read_an_export(sealcell):
    Log().task("x", every=OTHER).install(sealcell.state)
    run(sealcell, "one")
    path, _ = export(sealcell)
    listed = json_of(sealcell, "log", "--export", path)
    assert [task["task"] for task in listed["tasks"]] == ["one"]
    assert "absent_records" not in listed
    assert json_of(sealcell, "show", "one", "--export", path) == json_of(sealcell, "show", "one")
    page = output_of(sealcell, "report", "--tenant-export", path)
    assert "said-by-one" in page and "neighbour" not in page


def test_records_that_an_older_program_adds_after_the_upgrade_are_not_lost(sealcell):
    log = Log().task("old").install(sealcell.state)
    run(sealcell, "one")
    log.lines = output_of(sealcell, "export", text=False).splitlines()
    log.records = [json.loads(line) for line in log.lines]
    with database(sealcell) as db:
        for table, row in log.task("late").rows():
            db.execute(f"REPLACE INTO {table} VALUES({','.join('?' * len(row))})", row)
        db.commit()
    run(sealcell, "two")
    path, verdict = export(sealcell)
    assert tasks_in(sealcell, path) == ["old", "one", "late", "two"]
    assert verdict["tenant_export"]["numbered_from"] == 18


@pytest.fixture
def archives(sealcell, tmp_path):
    """The first has `one` and half of `two`, and the second the rest of it and half of `three`."""
    for task in ("one", "two", "three"):
        run(sealcell, task)
    assert json_of(sealcell, "archive", "--keep", 9, tmp_path / "first")["end"] == 9
    assert json_of(sealcell, "archive", "--keep", 4, tmp_path / "second")["end"] == 15
    return tmp_path / "first", tmp_path / "second"


def with_archives(*paths):
    return [word for path in paths for word in ("--archive", path)]


def test_an_export_has_what_the_archives_given_have_and_counts_the_rest(sealcell, archives):
    for count, tasks in enumerate((["three"], ["two", "three"], ["one", "two", "three"])):
        path, verdict = export(sealcell, *with_archives(*archives[2 - count :]))
        omitted = 6 * (2 - count)
        assert tasks_in(sealcell, path) == tasks
        assert json_of(sealcell, "log", "--export", path).get("absent_records", 0) == omitted
        assert verdict["tenant_export"]["omitted"] == omitted
        assert verdict["tenant_export"]["complete"] == (count == 2)
    assert "leaves out 12 of the" in sealcell("audit", "export", "--tenant", "default").stderr


def receipt_verdict(sealcell, task, *options):
    path = sealcell.state.parent / "receipt.json"
    path.write_text(output_of(sealcell, "receipt", task, *options))
    key = json_of(sealcell, "key", "--all")["keys"][0]["key"]
    return verdict_of(sealcell, "--receipt", path, "--key", key)


def test_a_receipt_comes_from_the_archive_in_which_its_task_ends(sealcell, archives, tmp_path):
    first, second = archives
    output_of(sealcell, "rotate")
    assert "receipt --archive" in sealcell("audit", "receipt", "one").stderr
    assert receipt_verdict(sealcell, "one", "--archive", first)["verified"]
    assert receipt_verdict(sealcell, "two", "--archive", second, "--dsse")["verified"]
    (tmp_path / "edited").write_bytes(first.read_bytes().replace(b"said-by-one", b"said-by-six"))
    for task, path, status, message in [
        ("two", first, 2, "only part of task"),
        ("three", second, 2, "only part of task"),
        ("one", second, 1, "has no task"),
        ("one", tmp_path / "edited", 2, "would not verify (inclusion)"),
        ("one", tmp_path / "absent", 2, "cannot read the archive"),
    ]:
        done = sealcell("audit", "receipt", task, "--archive", path, "--dsse")
        assert (done.returncode, done.stdout) == (status, "") and message in done.stderr


def test_erased_text_stays_out_of_exports_and_receipts(sealcell, archives, tmp_path):
    """The second archive still has the start of `three` whole."""
    first, second = archives
    output_of(sealcell, "erase", "three", "--reason", "asked")
    output_of(sealcell, "erase", "one", "--reason", "asked", "--archive", first)
    for given in ((), archives):
        path, verdict = export(sealcell, *with_archives(*given))
        assert verdict["erasures"]["count"] == 2
        assert b"said-by-one" not in path.read_bytes() and b"said-by-three" not in path.read_bytes()
    assert verdict["tenant_export"]["complete"] and b"said-by-two" in path.read_bytes()
    output_of(sealcell, "archive", "--keep", 0, tmp_path / "third")
    for task, path in (("one", first), ("three", tmp_path / "third")):
        verdict = receipt_verdict(sealcell, task, "--archive", path)
        assert verdict["verified"] and verdict["erasures"]["count"] == 1
    assert export(sealcell, *with_archives(first, second, tmp_path / "third"))[1]["tasks"] == 3


def test_a_bad_request_is_refused_before_it_adds_a_record(sealcell, archives, tmp_path):
    first, second = archives
    (tmp_path / "edited").write_bytes(second.read_bytes().replace(b"said-by-two", b"said-by-six"))
    before = output_of(sealcell, "checkpoint")
    for words, message in [
        (with_archives(first), "to the newest, in order"),
        (with_archives(second, first), "to the newest, in order"),
        (with_archives(second, second), "to the newest, in order"),
        (with_archives(tmp_path / "edited"), "does not verify"),
        (with_archives(tmp_path / "absent"), "cannot read the archive"),
        (["--up-to", first], "has its own checkpoint"),
    ]:
        done = sealcell("audit", "export", "--tenant", "default", *words)
        assert (done.returncode, done.stdout) == (2, "") and message in done.stderr, done.stderr
    assert sealcell("audit", "export", "--tenant", "../x").returncode == 2
    assert "needs --tenant" in sealcell("audit", "export", "--archive", first).stderr
    assert output_of(sealcell, "checkpoint") == before


def test_an_export_creates_no_log(sealcell):
    assert sealcell("audit", "export", "--tenant", "default").returncode == 2
    assert not (sealcell.state / "audit").exists()


def test_a_damaged_index_gives_away_no_record_of_another_tenant(sealcell):
    log = Log()
    for _ in range(6):
        log.add(type="refused", tenant_name="other", message="x" * 300_000)
    log.install(sealcell.state)
    run(sealcell, "one")
    edit_database(sealcell, "UPDATE tenant_records SET seq = tenant_seq")
    done = sealcell("audit", "export", "--tenant", "default")
    assert (done.returncode, done.stdout) == (2, "")
    assert "would not verify (foreign)" in done.stderr


def test_witnesses_cosign_an_export_up_to_its_own_record(sealcell, tmp_path):
    run(sealcell, "one")
    sealcell.env["no_proxy"] = "*"
    key, trust = output_of(sealcell, "key").strip(), tmp_path / "trust"

    def damage(path):
        found = verdict_of(sealcell, "--tenant-export", path, "--key", key, "--trust", trust)
        return found["damage"] and found["damage"]["kind"]

    with small_witness("small") as witness:
        trust.write_text(trust_text(witness))
        done = sealcell("audit", "export", "--tenant", "default", "--trust", trust)
        assert (done.returncode, done.stdout) == (2, "") and "no quorum" in done.stderr
        sealcell.env["SEALCELL_WITNESSES"] = str(trust)
        assert "is not witnessed" in sealcell("audit", "export", "--tenant", "default").stderr
        witness.add_key(key)
        assert damage(export(sealcell)[0]) is None
        del sealcell.env["SEALCELL_WITNESSES"]
        assert damage(export(sealcell, "--trust", trust)[0]) is None
        assert damage(export(sealcell)[0]) == "unwitnessed"


@pytest.mark.parametrize("change", ["erase", "archive"])
def test_an_export_that_is_overtaken_prints_nothing_and_can_be_repeated(sealcell, tmp_path, change):
    log, trust = Log().task("a").task("b").install(sealcell.state), tmp_path / "trust"
    words = {"erase": ("a", "--reason", "why"), "archive": ("--keep", 7, tmp_path / "old")}[change]
    lock = sealcell.state / "witnessing.lock"
    sealcell.env["no_proxy"] = "*"
    with small_witness("small") as witness, ThreadPoolExecutor() as pool:
        witness.add_key(log.key)
        trust.write_text(trust_text(witness))
        with lock.open("w") as held:
            fcntl.lockf(held, fcntl.LOCK_EX)
            options = ("--tenant", "default", "--trust", trust)
            exporting = pool.submit(sealcell, "audit", "export", *options)
            wait_until(lambda: waiters_for(lock), "the export to wait for its witnesses")
            output_of(sealcell, change, *words)
        done = exporting.result()
    assert (done.returncode, done.stdout) == (2, "") and "try again" in done.stderr
    export(sealcell)
