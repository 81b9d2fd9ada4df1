"""The audit format and version 1 of the store, written from docs/reference/audit-format.md and
sharing no code with the program. It checks logs that the program wrote, and signs logs that the
program never would."""

import base64
import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

Record = dict[str, Any]

SNAPSHOT = '{"name":"medium"}'
POLICY = {"name": "medium", "sha256": hashlib.sha256(SNAPSHOT.encode()).hexdigest(), "weakened": []}
FULL_PROOF = {
    "processes_remaining": 0,
    "mounts_remaining": 0,
    "network_lease_revoked": True,
    "credential_lease_revoked": True,
    "workspace_removed": True,
    "checks": [{"part": "workspace", "resource": "/tmp/w", "method": "lstat", "found": "gone"}],
}
WHOLE_LIFE = ("created", "preparing", "running", "collecting", "destroying", "destroyed")
USUAL_FIELDS: dict[str, Record] = {
    "created": {"backend": "namespace", "policy": POLICY, "command": ["make", "test"]},
    "collecting": {"reason": "exited", "exit_code": 0, "signal": None},
    "destroyed": {"cleanup": FULL_PROOF},
}
SCHEMA = """
PRAGMA application_id=0x5365616c; PRAGMA user_version=1; PRAGMA synchronous=OFF;
PRAGMA journal_mode=WAL;
CREATE TABLE keys(first_size INTEGER PRIMARY KEY, origin TEXT, verifier TEXT);
CREATE TABLE records(seq INTEGER PRIMARY KEY, line TEXT);
CREATE TABLE tree(seq INTEGER PRIMARY KEY, hashes BLOB);
CREATE TABLE checkpoints(size INTEGER PRIMARY KEY, note TEXT);
CREATE TABLE snapshots(sha256 TEXT PRIMARY KEY, body TEXT);
CREATE TABLE task_records(task TEXT, tenant TEXT, task_seq INTEGER, seq INTEGER, state TEXT,\
 PRIMARY KEY(task, tenant, task_seq)) WITHOUT ROWID;
CREATE TABLE unfinished(task TEXT, tenant TEXT, PRIMARY KEY(task, tenant)) WITHOUT ROWID;
"""


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def canonical(record: Record) -> bytes:
    """RFC 8785, for records whose keys are ASCII and whose numbers are integers."""
    return json.dumps(record, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def tree_hash(lines: list[bytes]) -> bytes:
    if len(lines) < 2:
        return sha256(b"\0" + lines[0] if lines else b"")
    split = 1 << (len(lines) - 1).bit_length() - 1
    return sha256(b"\1" + tree_hash(lines[:split]) + tree_hash(lines[split:]))


def key_id(name: str, public: bytes) -> bytes:
    return sha256(name.encode() + b"\n\1" + public)[:4]


def check_export(export: bytes, checkpoint: str, verifier_key: str) -> list[Record]:
    *lines, rest = export.split(b"\n")
    assert rest == b""
    records = [json.loads(line) for line in lines]
    for seq, (line, record) in enumerate(zip(lines, records)):
        assert line == canonical(record)
        assert (record["v"], record["seq"]) == (1, seq)
        assert record["prev"] == (tree_hash([lines[seq - 1]]).hex() if seq else "0" * 64)

    name, id_in_hex, encoded_key = verifier_key.strip().split("+", 2)
    key = base64.b64decode(encoded_key, validate=True)
    assert key[0] == 1 and id_in_hex == key_id(name, key[1:]).hex()
    body = f"{name}\n{len(lines)}\n{b64(tree_hash(lines))}\n"
    signature = base64.b64decode(checkpoint.split(" ")[-1])
    assert checkpoint == f"{body}\n\N{EM DASH} {name} {b64(signature)}\n"
    assert signature[:4].hex() == id_in_hex
    ed25519.Ed25519PublicKey.from_public_bytes(key[1:]).verify(signature[4:], body.encode())
    return records


class Log:
    def __init__(self, seed: bytes = b"first", origin: str = "example.org/log") -> None:
        self.origin = origin
        self.seed = sha256(seed)
        self.secret = ed25519.Ed25519PrivateKey.from_private_bytes(self.seed)
        public = self.secret.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw)
        self.key_id = key_id(origin, public)
        self.key = self.key_text(public)
        self.records: list[Record] = []
        self.lines: list[bytes] = []

    def key_text(self, material: bytes) -> str:
        return f"{self.origin}+{self.key_id.hex()}+{b64(bytes([1]) + material)}"

    def add(self, **fields: Any) -> None:
        record = {"v": 1, "seq": len(self.lines), "time": "2030-01-02T03:04:05.000006Z"}
        record["prev"] = tree_hash(self.lines[-1:]).hex() if self.lines else "0" * 64
        if "task" in fields:
            owner = (fields["task"], fields.setdefault("tenant", "default"))
            owners = [(earlier.get("task"), earlier.get("tenant")) for earlier in self.records]
            record["task_seq"] = owners.count(owner)
        self.records.append(record | fields)
        self.lines.append(canonical(record | fields))

    def task(self, name: str, states: tuple[str, ...] = WHOLE_LIFE, **changes: Record) -> "Log":
        """Each keyword names a state, or `every`, and gives fields for its record."""
        for state in states:
            fields = USUAL_FIELDS.get(state, {}) | changes.get("every", {}) | changes.get(state, {})
            self.add(type="transition", task=name, state=state, **fields)
        return self

    def export(self) -> bytes:
        return b"".join(line + b"\n" for line in self.lines)

    def checkpoint(self, size: int | None = None) -> str:
        lines = self.lines[:size]
        body = f"{self.origin}\n{len(lines)}\n{b64(tree_hash(lines))}\n"
        signature = b64(self.key_id + self.secret.sign(body.encode()))
        return f"{body}\n\N{EM DASH} {self.origin} {signature}\n"

    def subtrees_ending_at(self, seq: int) -> bytes:
        end = seq + 1
        widths = [1 << level for level in range((end & -end).bit_length())]
        return b"".join(tree_hash(self.lines[end - width : end]) for width in widths)

    def rows(self) -> list[tuple[str, tuple[Any, ...]]]:
        rows: list[tuple[str, tuple[Any, ...]]] = [
            ("keys", (0, self.origin, self.key)),
            ("snapshots", (POLICY["sha256"], SNAPSHOT)),
        ]
        states: dict[tuple[str, str], str] = {}
        for seq, (line, record) in enumerate(zip(self.lines, self.records)):
            rows.append(("records", (seq, line.decode())))
            rows.append(("tree", (seq, self.subtrees_ending_at(seq))))
            if "task" in record:
                owner = (record["task"], record["tenant"])
                states[owner] = record.get("state", states.get(owner, "none"))
                rows.append(("task_records", (*owner, record["task_seq"], seq, states[owner])))
        rows += [("unfinished", owner) for owner, state in states.items() if state != "destroyed"]
        sizes = {*range(0, len(self.lines), 3), len(self.lines)}
        return rows + [("checkpoints", (size, self.checkpoint(size))) for size in sizes]

    def install(self, state: Path) -> "Log":
        folder = state / "audit"
        folder.mkdir(mode=0o700, parents=True)
        key = folder / "signing.key"
        key.touch(mode=0o600)
        key.write_text(f"sealcell signing key v1\nPRIVATE+KEY+{self.key_text(self.seed)}\n")
        with closing(sqlite3.connect(folder / "log.db")) as db:
            db.executescript(SCHEMA)
            for table, row in self.rows():
                db.execute(f"REPLACE INTO {table} VALUES({','.join('?' * len(row))})", row)
            db.commit()
        return self
