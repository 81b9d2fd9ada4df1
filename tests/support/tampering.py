"""Changes to an export and to a database. A random one returns the first record that it touches,
or None where the damage has no place among the records."""

import json
import sqlite3
from contextlib import closing

from support.audit_model import b64, canonical, tree_hash

TABLES_BY_RECORD = ["records", "tree", "task_records"]


def edit_database(sealcell, script):
    with closing(sqlite3.connect(sealcell.state / "audit/log.db")) as db:
        db.executescript(script)


def edited(rng, data):
    """Different bytes, by one bit, one byte more or one byte less."""
    at = rng.randrange(len(data))
    how = rng.choice(["flip", "flip", "add", "drop"])
    if how == "flip":
        return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
    if how == "add":
        return data[:at] + bytes([rng.choice(b'0a" ,\\\0\xff')]) + data[at:]
    return data[:at] + data[at + 1 :]


def edit_line(rng, lines):
    at = rng.randrange(len(lines))
    lines[at] = edited(rng, lines[at])
    return at


def edit_member(rng, lines):
    """The record stays canonical JSON."""
    at = rng.randrange(len(lines))
    record = json.loads(lines[at])
    name = rng.choice(sorted(record))
    values = [json.loads(line).get(name) for line in lines] + ["forged", 7]
    record[name] = rng.choice([value for value in values if value != record[name]])
    lines[at] = canonical({key: value for key, value in record.items() if value is not None})
    return at


def delete_lines(rng, lines):
    at = rng.randrange(len(lines))
    del lines[at : at + rng.choice([1, 1, 2, 6])]
    return at


def swap_lines(rng, lines):
    first, second = sorted(rng.sample(range(len(lines)), 2))
    lines[first], lines[second] = lines[second], lines[first]
    return first


def repeat_line(rng, lines):
    first, second = sorted(rng.sample(range(len(lines) + 1), 2))
    lines.insert(second, lines[first])
    return second


def cut_lines(rng, lines):
    at = rng.randrange(len(lines))
    lines[at:] = rng.choice([[], [lines[at][: rng.randrange(1, len(lines[at]))]]])
    return at


LINE_CHANGES = [edit_line, edit_member, delete_lines, swap_lines, repeat_line, cut_lines]


def rewrite_history(rng, lines):
    """Backdates a record and mends the chain after it, so that only a signature can tell."""
    start = rng.randrange(len(lines))
    for at in range(start, len(lines)):
        record = json.loads(lines[at])
        if at == start:
            record["time"] = "2001-01-01T00:00:00Z"
        else:
            record["prev"] = tree_hash([lines[at - 1]]).hex()
        lines[at] = canonical(record)


def signed_by(forger, lines, claimed_key=None):
    """A checkpoint by the forger's key, which may pass itself off under another key's id."""
    body = f"{forger.origin}\n{len(lines)}\n{b64(tree_hash(lines))}\n"
    key_id = bytes.fromhex(claimed_key.split("+")[1]) if claimed_key else forger.key_id
    signature = b64(key_id + forger.secret.sign(body.encode()))
    return f"{body}\n\N{EM DASH} {forger.origin} {signature}\n"


class Table:
    """Changed in memory and then written back whole, so that any table will do."""

    def __init__(self, db, name):
        self.db, self.name = db, name
        columns = db.execute(f"PRAGMA table_info({name})").fetchall()
        self.columns = [column[1].decode() for column in columns]
        self.types = [column[2].decode() for column in columns]
        self.rows = [list(row) for row in db.execute(f"SELECT * FROM {name}")]

    def place(self, *rows):
        if self.name not in TABLES_BY_RECORD:
            return None
        return min(row[self.columns.index("seq")] for row in rows)

    def save(self):
        slots = ",".join("CAST(? AS TEXT)" if kind == "TEXT" else "?" for kind in self.types)
        self.db.execute(f"DELETE FROM {self.name}")
        self.db.executemany(f"REPLACE INTO {self.name} VALUES({slots})", self.rows)

    def edit(self, rng):
        row = rng.choice(self.rows)
        place, at = self.place(row), rng.randrange(len(row))
        if isinstance(row[at], int):
            # Onto another row's key, an edit would be a deletion.
            taken = {other[0] for other in self.rows} if at == 0 else ()
            values = [row[at] + step for step in (-1, 1, 2, 1000)]
            row[at] = rng.choice([value for value in values if value not in taken])
        else:
            row[at] = edited(rng, row[at] or b"x")
        return place

    def delete(self, rng):
        # The log itself thins out older checkpoints: the newest signs all that they did.
        at = -1 if self.name == "checkpoints" else rng.randrange(len(self.rows))
        return self.place(self.rows.pop(at))

    def swap(self, rng):
        if len(self.rows) < 2:
            return self.edit(rng)
        first, second = rng.sample(self.rows, 2)
        differing = [at for at, value in enumerate(first) if value != second[at]]
        if len(differing) < 2:
            return self.edit(rng)
        at = rng.choice(differing)
        first[at], second[at] = second[at], first[at]
        return self.place(first, second)

    def add(self, rng):
        row = list(rng.choice(self.rows))
        row[0] = row[0] + 1000 if isinstance(row[0], int) else row[0] + b"x"
        self.rows.append(row)

    def cut(self, rng):
        at = rng.randrange(len(self.rows))
        gone, self.rows = self.rows[at:], self.rows[:at]
        return self.place(*gone)


ROW_CHANGES = [Table.edit, Table.edit, Table.edit, Table.delete, Table.swap, Table.add, Table.cut]


def table_names(db):
    rows = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    return [name.decode() for (name,) in rows if Table(db, name.decode()).rows]


def roll_back(rng, db):
    """Cuts every table at an older checkpoint, as restoring a backup would."""
    size = rng.choice([size for (size,) in db.execute("SELECT size FROM checkpoints")][:-1])
    for table in TABLES_BY_RECORD:
        db.execute(f"DELETE FROM {table} WHERE seq >= ?", [size])
    db.execute("DELETE FROM checkpoints WHERE size > ?", [size])
    db.execute("DELETE FROM keys WHERE first_size > ?", [size])
    return size


def sign_anew(rng, db, forger, lines, claimed_key):
    """Replaces the checkpoints from some size on, and perhaps the key that the database names."""
    sizes = [size for (size,) in db.execute("SELECT size FROM checkpoints")]
    for size in sizes[rng.randrange(len(sizes)) :]:
        note = signed_by(forger, lines[:size], rng.choice([None, claimed_key]))
        db.execute("UPDATE checkpoints SET note = ? WHERE size = ?", [note, size])
    if rng.random() < 0.5:
        db.execute("UPDATE keys SET verifier = ?", [forger.key])
