"""Moving old records to archive files."""

import hashlib
import json
import random
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from e2e.audit.test_audit import edit_database, json_of, output_of
from e2e.audit.test_audit_keys import add_rotation, interrupted, run_task, signed_by, verify_export
from e2e.audit.test_audit_verify import damage_in, verdict_of
from support.audit_model import WHOLE_LIFE, Log, b64, canonical, sha256, tree_hash


@pytest.fixture
def log(sealcell):
    """A store of version 1. `open` never ends, and `long` runs from record 8 to record 19."""
    log = Log().task("open", WHOLE_LIFE[:2]).task("a").task("long", WHOLE_LIFE[:3]).task("b")
    later = {"time": "2031-01-01T00:00:00Z"}
    return log.task("long", WHOLE_LIFE[3:], every=later).task("c").install(sealcell.state)


@pytest.fixture
def archives(sealcell, log, tmp_path):
    """Records 0 to 9 and 10 to 17, with a rotation in between."""
    assert json_of(sealcell, "archive", "--keep", 16, tmp_path / "one")["end"] == 10
    output_of(sealcell, "rotate")
    assert json_of(sealcell, "archive", "--keep", 10, tmp_path / "two")["end"] == 18
    return [tmp_path / "one", tmp_path / "two"]


def exported(sealcell):
    return output_of(sealcell, "export", text=False), output_of(sealcell, "checkpoint")


def pragma(sealcell, name):
    with closing(sqlite3.connect(sealcell.state / "audit/log.db")) as db:
        return db.execute(f"PRAGMA {name}").fetchone()[0]


def test_the_move_is_recorded_and_takes_the_store_to_version_2(sealcell, log, tmp_path):
    path = tmp_path / "old"
    assert json_of(sealcell, "archive", "--before", "2029-01-01", path)["records"] == 0
    assert not path.exists()
    output_of(sealcell, "archive", "--before", "2030-06-01", path)
    assert path.read_bytes().splitlines()[1:] == log.lines[:17]
    record = sealcell.records()[-1]
    assert (record["type"], record["end"], record["file"]) == ("archive", 17, str(path))
    assert record["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert "Records 0 to 16 are archived" in output_of(sealcell, "verify")


def test_each_part_verifies_alone_and_all_together(sealcell, log, archives):
    export, checkpoint = exported(sealcell)
    one, two = (path.read_bytes() for path in archives)
    for key in (log.key, output_of(sealcell, "key").strip()):
        assert verdict_of(sealcell, "--key", key)["archived"] == 18
        assert verdict_of(sealcell, "--archive", archives[1], "--key", key)["archived"] == 10
        for before, archived, tasks in ((b"", 18, 3), (two, 10, 4), (one + two, None, 5)):
            verdict = verify_export(sealcell, before + export, checkpoint, key)
            assert (verdict.get("archived"), verdict["tasks"]) == (archived, tasks)
            assert (verdict["records"], verdict["unfinished"]["count"]) == (29, 1)
    assert verdict_of(sealcell, "--archive", archives[0], "--key", log.key)["records"] == 10
    windows = b"".join(b"\xef\xbb\xbf" + f.replace(b"\n", b"\r\n") for f in (one, two, export))
    assert verify_export(sealcell, windows, checkpoint, log.key)["verified"]
    for wrong in (one + export, two + one + export, one + one + two + export):
        assert not verify_export(sealcell, wrong, checkpoint, log.key)["verified"]
    for path in archives:
        assert damage_in(verdict_of(sealcell, "--archive", path, "--key", Log(b"x").key))


def test_the_live_log_extends_a_checkpoint_from_the_archived_part(sealcell, log, archives):
    since = archives[0].with_name("since")
    since.write_text(log.checkpoint(5))
    assert verdict_of(sealcell, "--since", since)["verified"]
    assert "18 earlier records" in output_of(sealcell, "report", "--since", since)
    alone = sealcell("audit", "verify", "--archive", archives[1], "--since", since)
    assert alone.returncode == 2 and "put that archive in front" in alone.stderr
    assert sealcell("audit", "export", "--up-to", since).returncode == 2
    since.write_text(Log().task("other").checkpoint(5))
    assert damage_in(verdict_of(sealcell, "--since", since)) == ("fork", None)


def test_tasks_are_whole_or_say_where_they_went(sealcell, log, archives, tmp_path):
    for task, count in (("open", 2), ("long", 6)):
        assert len(json_of(sealcell, "show", task)["records"]) == count
    (tmp_path / "receipt").write_text(output_of(sealcell, "receipt", "long"))
    assert verdict_of(sealcell, "--receipt", tmp_path / "receipt", "--key", log.key)["verified"]
    for task, path in zip("ab", archives):
        for command in ("show", "receipt"):
            assert str(path) in sealcell("audit", command, task).stderr
        assert len(json_of(sealcell, "show", task, "--export", path)["records"]) == 6
    whole = tmp_path / "whole"
    whole.write_bytes(b"".join(path.read_bytes() for path in archives) + exported(sealcell)[0])
    assert len(json_of(sealcell, "show", "long", "--export", whole)["records"]) == 6
    assert len(json_of(sealcell, "log", "--export", whole)["tasks"]) == 5
    reused = run_task(sealcell, "--json", "--task-id", "a")
    assert json.loads(reused.stdout)["error"]["code"] == "duplicate_task"


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_running_task_outlasts_an_archive(sealcell, tmp_path, is_killed):
    command = [sealcell.program, "run", "--backend", "namespace", "--", "sh", "-c", "echo; cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=sealcell.env, **pipes) as task:
        assert task.stdout.readline() == b"\n"
        assert json_of(sealcell, "archive", "--keep", 0, tmp_path / "old")["records"] > 0
        if is_killed:
            task.kill()
    assert sealcell("recover").returncode == 0
    verdict = verdict_of(sealcell)
    assert (verdict["tasks"], verdict["unfinished"]["count"]) == (1, 0)


@pytest.mark.parametrize(
    "edit",
    [
        "DELETE FROM records WHERE seq = 18",
        "DELETE FROM records WHERE seq < 20; UPDATE archives SET end_size = 20 WHERE end_size = 18",
        "DELETE FROM records WHERE seq < 26; INSERT INTO archives VALUES(26, 28)",
        "DELETE FROM records WHERE seq < 2; DELETE FROM task_records WHERE task = 'open';"
        " DELETE FROM unfinished",
        "DELETE FROM task_records WHERE task = 'a'",
        "UPDATE task_records SET task = 'z' WHERE task = 'a'",
        "UPDATE task_records SET task = CAST(task AS BLOB) WHERE task = 'a'",
        "UPDATE tree SET hashes = zeroblob(32) WHERE seq = 4",
        "DELETE FROM archives WHERE end_size = 10",
        "INSERT INTO archives VALUES(3, 26)",
        "PRAGMA user_version=1",
    ],
)
@pytest.mark.usefixtures("archives")
def test_an_edit_is_damage_and_cannot_be_archived_away(sealcell, tmp_path, edit):
    edit_database(sealcell, edit)
    assert not verdict_of(sealcell)["verified"]
    assert sealcell("audit", "archive", "--keep", 0, tmp_path / "three").returncode == 2
    assert not list(tmp_path.glob("three*"))


def test_any_changed_byte_or_lost_line_of_a_part_is_caught(sealcell, log, archives, tmp_path):
    export, checkpoint = exported(sealcell)
    (tmp_path / "signed").write_text(checkpoint)
    as_export = ("--checkpoint", tmp_path / "signed", "--export")
    chance = random.Random(1)
    for clean, options in ((archives[1].read_bytes(), ("--archive",)), (export, as_export)):
        lines = clean.splitlines(keepends=True)
        variants = [b"".join(lines[:i] + lines[i + 1 :]) for i in range(len(lines))]
        places = chance.sample(range(len(lines[0])), 60) + chance.sample(range(len(clean)), 60)
        variants += [clean[:at] + bytes([clean[at] ^ 1]) + clean[at + 1 :] for at in places]
        for variant in variants:
            done = sealcell(
                "audit", "verify", "--key", log.key, *options, "-", input=variant, text=False
            )
            assert done.returncode in (1, 2), variant


def test_an_archive_lends_a_retired_key_no_trust(sealcell, tmp_path):
    old = Log().task("a").task("b").install(sealcell.state)
    new = output_of(sealcell, "rotate").strip()
    output_of(sealcell, "archive", "--keep", 7, tmp_path / "old")
    forged = Log().task("a").task("forged")
    joined = (tmp_path / "old").read_bytes() + b"\n".join(forged.lines[6:])
    assert not verify_export(sealcell, joined, signed_by(old, forged), new)["verified"]


def test_old_rotations_stay_in_the_live_log(sealcell, log, tmp_path):
    new = output_of(sealcell, "rotate").strip()
    output_of(sealcell, "archive", "--keep", 0, tmp_path / "old")
    for key in (log.key, new):
        assert verdict_of(sealcell, "--key", key)["archived"] == 27
        assert verify_export(sealcell, *exported(sealcell), key)["archived"] == 27


@pytest.mark.parametrize("fault", ["signal=KILL", "error=ENOSPC"])
@pytest.mark.parametrize("call", ["write", "pwrite64", "fsync", "fdatasync", "linkat"])
def test_an_interrupted_archive_loses_nothing(sealcell, log, call, fault):
    path = sealcell.state / "old"
    for _ in interrupted(sealcell, call, fault, "archive", "--keep", "6", path):
        assert list(path.parent.glob("old.*")) == []
        moved = path.read_bytes() if verdict_of(sealcell).get("archived") else b""
        export, checkpoint = exported(sealcell)
        assert verify_export(sealcell, moved + export, checkpoint, log.key)["tasks"] == 5


def test_the_space_is_free_again(sealcell, tmp_path):
    log = Log()
    for name in "abcdefgh":
        log.task(name, created={"command": ["x" * 50_000]})
    log.install(sealcell.state)
    output_of(sealcell, "archive", "--keep", 0, tmp_path / "old")
    assert pragma(sealcell, "freelist_count") * pragma(sealcell, "page_size") > 350_000


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (("--keep", 0, "taken"), "never replaces"),
        (("--keep", 0, "no/folder"), "No such file"),
        (("--keep", "-1", "new"), "not a number"),
        (("--before", "soon", "new"), "not a time"),
        (("new",), "--before, --keep"),
    ],
)
def test_a_bad_request_changes_nothing(sealcell, log, tmp_path, args, cause):
    (tmp_path / "taken").write_text("mine")
    done = sealcell("audit", "archive", *args, cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr
    assert (tmp_path / "taken").read_text() == "mine"
    assert exported(sealcell)[0] == log.export()


def test_a_header_cannot_hide_records_that_were_never_archived(sealcell):
    log = Log().task("a").task("b")
    peaks = [tree_hash(log.lines[:4]).hex(), tree_hash(log.lines[4:6]).hex()]
    header = {"$segment": 1, "first": 6, "peaks": peaks, "prev": log.records[6]["prev"]}
    header |= {"kept": 0, "kept_sha256": sha256(b"").hex()}
    export = b"\n".join([canonical(header), *log.lines[6:]])
    verdict = verify_export(sealcell, export, log.checkpoint(), log.key)
    assert damage_in(verdict) == ("archive", None)


def sealed_by(signer, log):
    """All of the log as an archive that lists no rotation."""
    header = {"$segment": 1, "first": 0, "peaks": [], "prev": "0" * 64, "kept": 0}
    header |= {"kept_sha256": hashlib.sha256().hexdigest(), "rotations": [], "key": signer.key}
    header |= {"end": len(log.lines), "root": tree_hash(log.lines).hex()}
    signature = signer.secret.sign(b"sealcell archive v1\n" + canonical(header))
    return b"\n".join([canonical(header | {"signature": b64(signature)}), *log.lines, b""])


def test_a_retired_key_cannot_sign_an_archive_past_its_rotation(sealcell, tmp_path):
    log, new, path = Log().task("a"), Log(b"new"), tmp_path / "archive"
    path.write_bytes(sealed_by(log, log))
    assert verdict_of(sealcell, "--archive", path, "--key", log.key)["verified"]
    add_rotation(log, log, new)
    path.write_bytes(sealed_by(log, log.task("forged")))
    for key in (log.key, new.key):
        verdict = verdict_of(sealcell, "--archive", path, "--key", key)
        assert damage_in(verdict) == ("signature", None)


@pytest.mark.parametrize("task", ["a", "forged"])
def test_the_local_log_accepts_a_retired_key_only_for_its_own_records(sealcell, tmp_path, task):
    log = Log().task(task).install(sealcell.state)
    (tmp_path / "receipt").write_text(output_of(sealcell, "receipt", task))
    (tmp_path / "archive").write_bytes(sealed_by(log, log))
    (tmp_path / "export").write_bytes(exported(sealcell)[0])
    (tmp_path / "checkpoint").write_text(log.checkpoint())
    shutil.rmtree(sealcell.state)
    Log().task("a").install(sealcell.state)
    output_of(sealcell, "rotate")
    for names in (["receipt"], ["archive"], ["export", "checkpoint"]):
        verdict = verdict_of(sealcell, *(f"--{name}={tmp_path / name}" for name in names))
        assert damage_in(verdict) == (None if task == "a" else ("signature", None))


def test_joined_windows_files_read_as_they_verify(sealcell, log, archives, tmp_path):
    export, checkpoint = exported(sealcell)
    files = [*(path.read_bytes() for path in archives), export]
    whole = tmp_path / "whole"
    whole.write_bytes(b"".join(b"\xef\xbb\xbf" + f.replace(b"\n", b"\r\n") for f in files))
    (tmp_path / "note").write_text(checkpoint)
    assert len(json_of(sealcell, "log", "--export", whole)["tasks"]) == 5
    page = output_of(sealcell, "report", "--export", whole, "--checkpoint", tmp_path / "note")
    assert page.count("<article") >= 5


@pytest.mark.parametrize("kind", ["header", "key_rotation", "archive"])
def test_a_line_of_many_values_is_refused_in_little_memory(sealcell, tmp_path, kind):
    log, many = Log(), [{}] * 1_000_000
    if kind == "header":
        log.lines.append(canonical({"$segment": 1, "peaks": many}))
    else:
        log.add(type=kind, many=many)
    (tmp_path / "export").write_bytes(log.lines[0])
    (tmp_path / "note").write_text(Log().task("a").checkpoint())
    files = ["--export", tmp_path / "export", "--checkpoint", tmp_path / "note", "--key", log.key]
    command = ["/usr/bin/time", "-qf%M", sealcell.program, "audit", "verify", *files]
    done = subprocess.run(command, env=sealcell.env, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "NOT VERIFIED" in done.stdout
    assert int(done.stderr) < 128 * 1024
