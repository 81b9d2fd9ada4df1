"""`audit verify`, on logs signed by the independent model."""

import json

import pytest
from support.audit_model import FULL_PROOF, POLICY, WHOLE_LIFE, Log
from support.tampering import edit_database


def two_tasks(**options):
    return Log(**options).task("a").task("b")


def verdict_of(sealcell, *args):
    done = sealcell("audit", "verify", "--json", *args)
    verdict = json.loads(done.stdout)
    assert done.returncode == (0 if verdict["verified"] else 1)
    return verdict


def damage_in(verdict):
    return verdict["damage"] and (verdict["damage"]["kind"], verdict["damage"]["record"])


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def verify_export(sealcell, saved):
    def verify(log, *args, export=None, checkpoint=None):
        return verdict_of(
            sealcell,
            *("--export", saved("export", log.export() if export is None else export)),
            *("--checkpoint", saved("checkpoint", checkpoint or log.checkpoint())),
            *("--key", log.key, *args),
        )

    return verify


@pytest.fixture(params=["database", "export"])
def verify(request, sealcell, verify_export):
    def verify_database(log, *args):
        log.install(sealcell.state)
        return verdict_of(sealcell, *args)

    return verify_export if request.param == "export" else verify_database


def test_a_sound_log_verifies_and_lists_the_tasks_worth_a_look(verify):
    weakened = {"policy": POLICY | {"weakened": [{"rule": "memory", "reason": "no cgroup"}]}}
    log = Log().task("a").task("open", WHOLE_LIFE[:3]).task("weak", created=weakened)
    verdict = verify(log.task("stuck", (*WHOLE_LIFE[:5], "cleanup_failed", "quarantined")))
    assert (verdict["verified"], verdict["records"], verdict["tasks"]) == (True, 22, 4)
    for concern, task, state in [
        ("unfinished", "open", "running"),
        ("weakened", "weak", "destroyed"),
        ("quarantined", "stuck", "quarantined"),
    ]:
        listed = [{"task": task, "tenant": "default", "state": state}]
        assert verdict[concern] == {"count": 1, "tasks": listed}


def test_an_empty_log_verifies(verify):
    assert verify(Log())["records"] == 0


def test_types_and_fields_of_later_releases_verify(verify):
    log = Log().task("a", WHOLE_LIFE[:3], running={"novel": {"list": [1, None, "\0é"]}})
    log.add(type="exec", task="a")
    log.add(type="sandbox", pool="warm")
    assert verify(log.task("a", WHOLE_LIFE[3:]))["verified"]


@pytest.mark.parametrize(
    "log, damage",
    [
        (Log().task("a", ("created", "running")), ("transition", 1)),
        (Log().task("a", ("created", "sleeping")), ("transition", 1)),
        (Log().task("a").task("a"), ("transition", 6)),
        (Log().task("a", running={"task_seq": 7}), ("task_seq", 2)),
        (Log().task("a", running={"v": 2}), ("format", 2)),
        (Log().task("a", running={"time": "2030-01-02T03:04:05+01:00"}), ("format", 2)),
        (Log().task("a", running={"ratio": 1.0}), ("format", 2)),
        (Log().task("a", running={"seq": 3}), ("sequence", 2)),
        (Log().task("a", running={"prev": "0" * 64}), ("chain", 1)),
        (Log().task("a", created={"prev": "1" * 64}), ("chain", 0)),
    ],
)
def test_a_signature_does_not_excuse_a_broken_rule(verify, log, damage):
    assert damage_in(verify(log)) == damage


@pytest.mark.parametrize(
    "gap",
    [
        {"processes_remaining": 1},
        {"mounts_remaining": None},
        {"network_lease_revoked": False},
        {"credential_lease_revoked": "true"},
        {"workspace_removed": False},
        {"checks": [{"found": "gone"}, {"found": "unknown"}]},
        {"checks": None},
    ],
)
def test_destroyed_needs_a_full_proof(verify, gap):
    verdict = verify(Log().task("a", destroyed={"cleanup": FULL_PROOF | gap}))
    assert damage_in(verdict) == ("proof", 5)
    assert next(iter(gap)) in verdict["damage"]["message"]


@pytest.mark.parametrize("size", [0, 5, 12])
def test_a_log_extends_each_of_its_earlier_checkpoints(verify, saved, size):
    assert verify(two_tasks(), "--since", saved("old", two_tasks().checkpoint(size)))["verified"]


@pytest.mark.parametrize(
    "earlier, damage",
    [
        (two_tasks().task("c"), ("rollback", 12)),
        (Log().task("other"), ("fork", None)),
        (two_tasks(seed=b"second"), ("signature", None)),
    ],
)
def test_since_shows_a_rollback_or_a_fork(verify, saved, earlier, damage):
    assert damage_in(verify(two_tasks(), "--since", saved("old", earlier.checkpoint()))) == damage


@pytest.mark.parametrize(
    "script, damage",
    [
        ("UPDATE records SET line = replace(line, 'make', 'true') WHERE seq = 6", ("hash", 6)),
        ("DELETE FROM records WHERE seq = 4", ("sequence", 4)),
        ("DELETE FROM records WHERE seq > 9", ("truncated", 10)),
        ("UPDATE tree SET hashes = substr(hashes, 1, 32) WHERE seq = 7", ("hash", 7)),
        ("INSERT INTO tree VALUES(12, zeroblob(32))", ("index", None)),
        ("DELETE FROM checkpoints WHERE size = 12", ("unsigned", 9)),
        ("DELETE FROM checkpoints", ("unsigned", None)),
        ("UPDATE checkpoints SET note = 'x' || note WHERE size = 6", ("signature", 3)),
        ("UPDATE checkpoints SET size = 7 WHERE size = 6", ("root", 3)),
        ("UPDATE snapshots SET body = '{}'", ("snapshot", None)),
        ("DELETE FROM snapshots", ("snapshot", 0)),
        ("UPDATE task_records SET state = 'failed' WHERE seq = 8", ("index", 8)),
        ("UPDATE task_records SET task = 'z' WHERE task = 'b'", ("index", 6)),
        ("UPDATE task_records SET task = CAST(task AS BLOB) WHERE task = 'b'", ("index", 6)),
        ("UPDATE task_records SET state = state || char(0) WHERE seq = 8", ("index", 8)),
        ("UPDATE task_records SET seq = '8x' WHERE seq = 8", ("index", 8)),
        ("UPDATE task_records SET seq = 15 - seq WHERE seq IN (7, 8)", ("index", 7)),
        ("UPDATE tree SET seq = 12 WHERE seq = 11", ("hash", 11)),
        ("INSERT INTO task_records VALUES('z', 'default', 0, 0, 'created')", ("index", None)),
        ("INSERT INTO unfinished VALUES('a', 'default')", ("index", None)),
        ("UPDATE keys SET origin = 'other'", ("key", None)),
        (f"UPDATE keys SET verifier = '{Log(b'second').key}'", ("key", None)),
        ("DROP TABLE tree", ("database", None)),
    ],
)
def test_an_edit_of_the_database_is_named_and_placed(sealcell, script, damage):
    log = two_tasks().install(sealcell.state)
    edit_database(sealcell, script)
    assert damage_in(verdict_of(sealcell)) == damage
    assert damage_in(verdict_of(sealcell, "--key", log.key)) == damage


def redefine(sealcell, old, new):
    edit = f"UPDATE sqlite_master SET sql = replace(sql, '{old}', '{new}')"
    edit_database(sealcell, f"PRAGMA writable_schema=ON; {edit} WHERE name = 'task_records'")


def test_an_index_that_has_the_right_rows_but_cannot_find_them_is_damage(sealcell):
    Log().task("B").task("a").install(sealcell.state)
    redefine(sealcell, "task TEXT", "task TEXT COLLATE NOCASE")
    assert damage_in(verdict_of(sealcell))[0] == "index"
    # Rows stored in that order are lost in the same way under the usual definition.
    edit_database(sealcell, "CREATE TABLE t AS SELECT * FROM task_records")
    edit_database(sealcell, "DELETE FROM task_records; INSERT INTO task_records SELECT * FROM t")
    assert verdict_of(sealcell)["verified"]
    redefine(sealcell, " COLLATE NOCASE", "")
    assert damage_in(verdict_of(sealcell))[0] == "index"


def test_a_fault_in_pages_that_hold_no_record_is_damage(sealcell):
    two_tasks().install(sealcell.state)
    forget = "PRAGMA writable_schema=ON; DELETE FROM sqlite_master WHERE name = 't'"
    edit_database(sealcell, f"CREATE TABLE t(a); {forget}")
    assert damage_in(verdict_of(sealcell)) == ("database", None)


@pytest.mark.parametrize("script", ["DELETE FROM unfinished", "UPDATE unfinished SET task = 'a'"])
def test_an_unfinished_task_cannot_be_hidden_from_recovery(sealcell, script):
    Log().task("a").task("b", WHOLE_LIFE[:3]).install(sealcell.state)
    edit_database(sealcell, script)
    assert damage_in(verdict_of(sealcell)) == ("index", None)


def test_a_rewrite_with_fresh_hashes_fails_at_the_checkpoint(sealcell):
    Log().task("a").task("forged").install(sealcell.state)
    note = two_tasks().checkpoint(9)
    edit_database(sealcell, f"UPDATE checkpoints SET note = '{note}' WHERE size = 9")
    assert damage_in(verdict_of(sealcell)) == ("root", 6)


def test_only_a_key_kept_elsewhere_shows_a_log_signed_anew(sealcell, saved):
    forged = two_tasks(seed=b"second").install(sealcell.state)
    assert "trusted the local key" in sealcell("audit", "verify").stdout
    assert verdict_of(sealcell)["trusted_local_key"]
    assert "local key" not in sealcell("audit", "verify", "--key", forged.key).stdout
    assert damage_in(verdict_of(sealcell, "--key", saved("key", Log().key))) == ("signature", None)


def test_a_copy_without_the_secret_key_verifies(sealcell):
    two_tasks().install(sealcell.state)
    (sealcell.state / "audit/signing.key").unlink()
    assert verdict_of(sealcell)["verified"]


@pytest.mark.parametrize("start, length", [(0, 16), (36, 4), (8192, 8192)])
def test_a_corrupt_database_is_reported_and_left_as_it_is(sealcell, start, length):
    """The damage falls on the file's magic, on its count of free pages, and on the records."""
    two_tasks().install(sealcell.state)
    database = sealcell.state / "audit/log.db"
    corrupt = bytearray(database.read_bytes())
    corrupt[start : start + length] = b"\1" * length
    database.write_bytes(corrupt)
    done = sealcell("audit", "verify")
    assert (done.returncode, done.stdout[:24]) == (1, "NOT VERIFIED (database):")
    assert database.read_bytes() == corrupt


def test_a_newer_schema_is_not_called_damage(sealcell):
    two_tasks().install(sealcell.state)
    edit_database(sealcell, "PRAGMA user_version=4")
    done = sealcell("audit", "verify")
    assert done.returncode == 2 and "newer sealcell" in done.stderr


def test_an_export_must_match_its_checkpoint(verify_export):
    log = two_tasks()
    assert damage_in(verify_export(log, checkpoint=log.checkpoint(9))) == ("unsigned", 9)
    assert damage_in(verify_export(log, export=Log().task("a").export())) == ("truncated", 6)
    rewritten = Log().task("a").task("c").export()
    assert damage_in(verify_export(log, export=rewritten)) == ("root", None)
    resigned = two_tasks(seed=b"second").checkpoint()
    assert damage_in(verify_export(log, checkpoint=resigned)) == ("signature", None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_files_that_went_through_windows_verify_without_a_state_folder(sealcell, saved, encoding):
    def windows(name, text):
        text = "\N{BYTE ORDER MARK}" + (text + "\n").replace("\n", "\r\n")
        return saved(name, text.encode(encoding))

    # Five units at a time, so that some read ends between the two halves of the last character.
    log = two_tasks().task("c", created={"command": ["aé€\N{GRINNING FACE}" * 40000]})
    verdict = verdict_of(
        sealcell,
        *("--export", windows("export", log.export().decode()), "--key", windows("key", log.key)),
        *("--checkpoint", windows("checkpoint", log.checkpoint())),
    )
    assert verdict["verified"] and not verdict["trusted_local_key"]
    listed = sealcell("audit", "log", "--json", "--export", windows("log", log.export().decode()))
    assert json.loads(listed.stdout)["tasks"][2]["command"] == log.records[12]["command"]
    assert not sealcell.state.exists()


@pytest.mark.parametrize("stray, tail", [("\ud800", b""), ("\udc00", b""), ("\ufffd", b"x")])
def test_ill_formed_utf_16_is_damage(verify_export, stray, tail):
    log = Log().task("a", created={"command": ["\ufffd"]})
    text = log.export().decode().replace("\ufffd", stray)
    verdict = verify_export(log, export=text.encode("utf-16", "surrogatepass") + tail)
    assert damage_in(verdict) == ("format", 6 if tail else 0)


def test_a_piped_export_verifies_under_a_cosigned_checkpoint(sealcell, saved):
    log = two_tasks()
    checkpoint = saved("checkpoint", log.checkpoint() + "\N{EM DASH} witness AAAAAAAA\n")
    done = sealcell(
        *("audit", "verify", "--export", "-", "--checkpoint", checkpoint, "--key", log.key),
        input=log.export().decode().rstrip("\n"),
    )
    assert (done.returncode, done.stdout.split("\n")[0]) == (0, "Verified 12 records of 2 tasks.")


def test_a_line_over_the_cap_is_damage(verify_export):
    verdict = verify_export(two_tasks(), export=b"x" * (17 << 20))
    assert damage_in(verdict) == ("format", 0) and "cap" in verdict["damage"]["message"]


def test_a_long_list_of_exceptions_is_cut_to_the_newest(sealcell):
    log = Log()
    for number in range(23):
        log.task(f"t{number}", ("created",))
    log.install(sealcell.state)
    lines = sealcell("audit", "verify").stdout.splitlines()
    assert lines[3:5] == ["23 unfinished tasks:", "  t22 (created)"]
    assert lines[-1].startswith("  and 3 more")


@pytest.mark.parametrize(
    "args, words",
    [
        ((), "no audit log"),
        (("--export", "export"), "go together"),
        (("--key", "name+1234+AAAA"), "not a verifier key"),
        (("--key", "x" + Log().key), "id does not match"),
        (("--key", "absent"), "cannot read absent"),
        (("--since", "export"), "not a checkpoint"),
        (("--export", "export", "--checkpoint", "checkpoint"), "pass --key"),
        (("--export", "absent", "--checkpoint", "checkpoint"), "cannot read absent"),
    ],
)
def test_bad_input_is_explained_and_is_no_verdict(sealcell, saved, tmp_path, args, words):
    saved("export", two_tasks().export())
    saved("checkpoint", two_tasks().checkpoint())
    done = sealcell("audit", "verify", *args, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
