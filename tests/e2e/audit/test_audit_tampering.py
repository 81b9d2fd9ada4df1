"""A seeded property: every change to a log is caught and placed, and no clean log is accused."""

import json
import random
import shutil
import sqlite3
from contextlib import closing

import pytest
from support import tampering
from support.audit_model import WHOLE_LIFE, Log

EXPORT_CHANGES = 250
DATABASE_CHANGES = 350
RECEIPT_CHANGES = 80
LIVES = [WHOLE_LIFE, WHOLE_LIFE[:3], (*WHOLE_LIFE[:5], "cleanup_failed", "quarantined")]
TASK, ROTATE = ("run", "--", "true"), ("audit", "rotate")
# What the program adds to a log that the model began.
HISTORIES = {
    "plain": [],
    "rotated": [ROTATE, TASK, ROTATE, TASK],
    "archived": [ROTATE, TASK, ("audit", "archive", "--keep", "10", "old"), ROTATE, TASK],
}


def random_log(rng, tasks):
    """Tasks of two tenants, whose records are interleaved."""
    log = Log()
    lives = {f"t{number}": list(LIVES[number % len(LIVES)]) for number in range(tasks)}
    tenants = {task: rng.choice(["default", "acme"]) for task in lives}
    while any(lives.values()):
        task = rng.choice([task for task, states in lives.items() if states])
        command = ["echo", rng.choice(["é\r\n", '"\\', "\N{GRINNING FACE}", "\N{BYTE ORDER MARK}"])]
        every = {"tenant": tenants[task]}
        log.task(task, (lives[task].pop(0),), every=every, created={"command": command})
    return log


class Evidence:
    """A log on a host, and what a reviewer has kept: the first key and the last checkpoint."""

    def __init__(self, sealcell, folder, history):
        self.sealcell, self.folder = sealcell, folder
        self.rng = random.Random(history)
        log = random_log(self.rng, 5).install(sealcell.state)
        sealcell.state.chmod(0o700)
        for command in HISTORIES[history]:
            done = sealcell(*command, cwd=folder)
            assert done.returncode == 0, done.stderr
        self.key = log.key
        self.forger = Log(b"forger")
        self.lines = self.audit("export").split(b"\n")[:-1]
        self.checkpoint = self.audit("checkpoint").decode()
        self.first_live = json.loads(self.lines[0]).get("first", 0)

    def audit(self, *args):
        done = self.sealcell("audit", *args, text=False)
        assert done.returncode == 0, (done.stdout, done.stderr)
        return done.stdout

    def saved(self, name, content):
        (self.folder / name).write_bytes(content)
        return self.folder / name

    def damage(self, *args, **options):
        done = self.sealcell("audit", "verify", "--json", "--key", self.key, *args, **options)
        assert done.returncode in (0, 1), (done.stdout, done.stderr)
        damage = json.loads(done.stdout)["damage"]
        assert done.returncode == (damage is not None)
        return damage

    def damage_in_export(self, lines, checkpoint):
        """Saved in one of the ways that must make no difference."""
        mark, end = self.rng.choice([b"", b"\xef\xbb\xbf"]), self.rng.choice([b"\n", b"\r\n"])
        export = mark + end.join(lines) + end * self.rng.randrange(3)
        note = mark + checkpoint.encode().replace(b"\n", end)
        return self.damage(
            "--export", self.saved("export", export), "--checkpoint", self.saved("note", note)
        )


@pytest.fixture(params=HISTORIES)
def evidence(request, sealcell, tmp_path):
    return Evidence(sealcell, tmp_path, request.param)


def is_placed(damage, place):
    return damage["record"] is not None and damage["record"] <= place


def assert_caught_and_placed(damage, sound_lines, at, case):
    """A header, and the older records that it vouches for as a whole, have no place."""
    header = json.loads(sound_lines[0])
    preamble = 1 + header["kept"] if "$segment" in header else 0
    assert damage, case
    # Only the root vouches for the last record, and a wrong root could be any record's fault.
    # So could a mismatch between an `archive` record and what it says was left.
    has_many_suspects = at >= len(sound_lines) - 1 or b'"type":"archive"' in sound_lines[at]
    if at >= preamble and not (has_many_suspects and damage["record"] is None):
        assert is_placed(damage, header.get("first", 0) + at - preamble), (case, at, damage)


def test_every_change_to_an_archive_is_caught_and_placed(sealcell, tmp_path):
    evidence = Evidence(sealcell, tmp_path, "archived")
    sound = (tmp_path / "old").read_bytes().split(b"\n")[:-1]
    assert evidence.damage("--archive", tmp_path / "old") is None
    for number in range(EXPORT_CHANGES):
        lines, change = list(sound), evidence.rng.choice(tampering.LINE_CHANGES)
        at = change(evidence.rng, lines)
        changed = ("--archive", evidence.saved("changed", b"\n".join(lines)))
        if at == 0:  # Without its header it is no archive, which is an error and not a verdict.
            assert sealcell("audit", "verify", "--key", evidence.key, *changed).returncode > 0
            continue
        damage = evidence.damage(*changed)
        assert_caught_and_placed(damage, sound, at, (number, change.__name__))


def test_every_change_to_an_export_is_caught_and_placed(evidence):
    rng = evidence.rng
    for number in range(EXPORT_CHANGES):
        lines = list(evidence.lines)
        if number % 8 == 0:
            if rng.random() < 0.7:
                tampering.rewrite_history(rng, lines)
                assert evidence.damage_in_export(lines, evidence.checkpoint)
            note = tampering.signed_by(evidence.forger, lines, rng.choice([None, evidence.key]))
            assert evidence.damage_in_export(lines, note)
            continue
        change = rng.choice(tampering.LINE_CHANGES)
        place = change(rng, lines)
        damage = evidence.damage_in_export(lines, evidence.checkpoint)
        assert_caught_and_placed(damage, evidence.lines, place, (number, change.__name__))


def change_database(evidence, db, number):
    rng = evidence.rng
    if number % 20 == 0:
        size = tampering.roll_back(rng, db)
        # A cut may take the record that accounts for the archive, and that damage has no place.
        return "rollback", None if evidence.first_live else size
    if number % 20 == 1:
        return "signed", tampering.sign_anew(rng, db, evidence.forger, evidence.lines, evidence.key)
    table = tampering.Table(db, rng.choice(tampering.table_names(db)))
    change = rng.choice(tampering.ROW_CHANGES)
    place = change(table, rng)
    table.save()
    return f"{change.__name__} {table.name}", place


def test_every_change_to_any_table_is_caught_and_placed(evidence, tmp_path):
    sound = evidence.sealcell.state / "audit/log.db"
    copy = tmp_path / "copy/audit"
    since = ("--since", evidence.saved("kept", evidence.checkpoint.encode()))
    faults, changed = [], set()
    with closing(sqlite3.connect(sound)) as db:
        db.text_factory = bytes
        db.execute("PRAGMA journal_mode=DELETE")
        tables = tampering.table_names(db)
    for number in range(-1, DATABASE_CHANGES):
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir(parents=True)
        with closing(sqlite3.connect(shutil.copy(sound, copy))) as db:
            db.text_factory = bytes
            db.execute("PRAGMA synchronous=OFF")
            name, place = change_database(evidence, db, number) if number >= 0 else ("", None)
            db.commit()
        needed = since if name in ("rollback", "") else ()
        damage = evidence.damage(*needed, env={"SEALCELL_STATE": str(copy.parent)})
        has_place = place is not None and place >= evidence.first_live
        if bool(damage) != bool(name) or (has_place and not is_placed(damage, place)):
            faults.append(f"{number}: {name} at {place}: {damage}")
        changed.add(name.partition(" ")[2])
    assert not faults, "\n".join(faults)
    assert changed >= set(tables) and len(tables) >= 7


def change_receipt(evidence, receipt, other):
    rng = evidence.rng
    how = rng.choice(["list", "list", "list", "text", "text", "text", "borrow", "sign"])
    entries = receipt["records"] + receipt["rotations"]
    if how == "list":
        lists = [receipt["records"], receipt["rotations"], rng.choice(entries)["proof"]]
        changes = [tampering.delete_lines, tampering.swap_lines, tampering.repeat_line]
        rng.choice(changes)(rng, rng.choice([items for items in lists if len(items) > 1]))
    elif how == "text":
        entry = rng.choice(entries)
        places = [(receipt, name) for name in ("task", "tenant", "snapshot", "checkpoint")]
        holder, name = rng.choice([*places, (entry, "line"), (entry["proof"], 0)])
        holder[name] = tampering.edited(rng, holder[name].encode()).decode(errors="replace")
    elif how == "borrow":
        at = rng.randrange(len(receipt["records"]))
        receipt["records"][at] = other["records"][at]
    else:
        claimed_key = rng.choice([None, evidence.key])
        receipt["checkpoint"] = tampering.signed_by(evidence.forger, evidence.lines, claimed_key)


def test_every_change_to_a_receipt_is_caught(evidence):
    ends = [r for r in map(json.loads, evidence.lines) if r.get("state") == "destroyed"][-2:]
    sound, other = (evidence.audit("receipt", r["task"], "--tenant", r["tenant"]) for r in ends)
    assert evidence.damage("--receipt", evidence.saved("receipt", sound)) is None
    for number in range(RECEIPT_CHANGES):
        receipt = json.loads(sound)
        change_receipt(evidence, receipt, json.loads(other))
        saved = evidence.saved("receipt", json.dumps(receipt).encode())
        assert evidence.damage("--receipt", saved), (number, receipt)


def test_a_checkpoint_has_one_spelling(sealcell, tmp_path):
    """Some releases of libsodium read any byte over 127 as a digit of base64."""
    evidence = Evidence(sealcell, tmp_path, "plain")
    for digits in ("++", "//"):
        logs = (Log().task(f"t{number}", WHOLE_LIFE[:1]) for number in range(999))
        log = next(log for log in logs if digits in log.checkpoint().split(" ")[-1])
        start, _, signature = log.checkpoint().rpartition(" ")
        note = evidence.saved("note", f"{start} {signature.replace(digits, 'é')}".encode())
        export = evidence.saved("export", log.export())
        assert evidence.damage("--export", export, "--checkpoint", note)


def test_no_clean_form_of_a_log_raises_an_alarm(evidence):
    assert evidence.damage() is None
    for _ in range(30):
        assert evidence.damage_in_export(evidence.lines, evidence.checkpoint) is None


def test_no_clean_log_raises_an_alarm(sealcell, tmp_path):
    evidence = Evidence(sealcell, tmp_path, "plain")
    for number in range(60):
        log = random_log(evidence.rng, number % 8).install(tmp_path / str(number))
        earlier = log.checkpoint(evidence.rng.randint(0, len(log.lines)))
        since = ("--since", evidence.saved("kept", earlier.encode()))
        assert evidence.damage(*since, env={"SEALCELL_STATE": str(tmp_path / str(number))}) is None
        assert evidence.damage_in_export(log.lines, log.checkpoint()) is None
