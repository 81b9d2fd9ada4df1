"""Seeded properties of tenants' exports, erasures and cosignatures: against someone who edits the
files, the operator who leaves records out, and a thief who has the signing key."""

import itertools
import json
import random

import pytest
from conftest import Sealcell
from e2e.audit.tenant_model import NumberedLog, joined, tenant_of
from e2e.audit.test_audit_tampering import random_log
from e2e.audit.witness_model import (
    SOME_TIME,
    Cosigner,
    consistency_proof,
    small_witness,
    trust_text,
)
from support import tampering
from support.audit_model import WHOLE_LIFE, b64, canonical, sha256, tree_hash

CHANGES = 120
FORGERIES = 60
WITNESS = Cosigner("w")


class Reviewer:
    def __init__(self, sealcell, folder, key, trust):
        self.sealcell, self.folder, self.key, self.trust = sealcell, folder, key, trust

    def verdict(self, files, *flags):
        """`files` has the content for each option. None means that there was no telling."""
        args = ["--key", self.key, *flags]
        for option, content in {"trust": self.trust.encode(), **files}.items():
            (self.folder / option).write_bytes(content)
            args += [f"--{option}", self.folder / option]
        done = self.sealcell("audit", "verify", "--json", *args)
        assert done.returncode in (0, 1, 2), done.stderr
        return json.loads(done.stdout) if done.returncode < 2 else None


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """One of each kind of file, from a log with a rotation, an erased task and a witness."""
    folder = tmp_path_factory.mktemp("originals")
    sealcell = Sealcell(folder / "state")
    log = random_log(random.Random("originals"), 5).install(sealcell.state)
    sealcell.state.chmod(0o700)

    def output(*args):
        done = sealcell(*args, text=False, cwd=folder, env={"no_proxy": "*"})
        assert done.returncode == 0, (args, done.stdout, done.stderr)
        return done.stdout

    def cosign():
        witness.add_key(output("audit", "key").decode())
        witness.time += 60
        output("audit", "witness", "--trust", "trust")

    with small_witness("w") as witness:
        witness.time = SOME_TIME
        (folder / "trust").write_text(trust_text(witness))
        output("run", "--task-id", "erased", "--", "echo", "a name")
        output("audit", "export", "--tenant", "acme")
        output("audit", "rotate")
        cosign()
        output("run", "--task-id", "plain", "--", "true")
        output("audit", "erase", "erased", "--reason", "asked for")
        cosign()
        tenants = output("audit", "export", "--tenant", "default", "--trust", "trust")
        cosign()
        files = {
            "export": {"export": output("audit", "export")},
            "tenant-export": {"tenant-export": tenants},
            "receipt": {"receipt": output("audit", "receipt", "erased")},
        }
        files["export"]["checkpoint"] = output("audit", "checkpoint", "--witnessed")
        output("audit", "archive", "--keep", "0", "old")
        files["archive"] = {"archive": (folder / "old").read_bytes()}
    return log.key, files


def change_somewhere(rng, value):
    """Changes, drops or adds one member or item, at any depth, and leaves the JSON well formed."""
    while True:
        at = rng.choice(sorted(value) if isinstance(value, dict) else range(len(value)))
        if not (isinstance(value[at], (dict, list)) and value[at] and rng.random() < 0.85):
            break
        value = value[at]
    how, old = rng.choice(["edit", "edit", "edit", "drop", "add", "retype"]), value[at]
    if how == "drop":
        del value[at]
    elif how == "add" and isinstance(value, dict):
        value["forged"] = old
    elif how == "add":
        value.insert(at, old)
    elif how == "edit" and isinstance(old, str) and old:
        value[at] = tampering.edited(rng, old.encode()).decode(errors="replace")
    elif how == "edit" and type(old) is int:
        value[at] += rng.choice([-1, 1, 2])
    else:
        value[at] = rng.choice([new for new in (None, 7, "forged", [], {}) if new != old])


def change_a_line(rng, lines):
    """Half of the time it is a header, a gap, a policy, a stub or an erasure record."""
    special = [at for at, line in enumerate(lines) if line[2:3] == b"$" or b'"heads"' in line]
    at = rng.choice(special if rng.random() < 0.5 else range(len(lines)))
    value = json.loads(lines[at])
    change_somewhere(rng, value)
    lines[at] = canonical(value)


def what_is_signed(content, snapshot):
    """Each line's JSON, less what anyone may add to it or take from it."""
    values = [json.loads(line) for line in content.splitlines()]
    values[0].pop("cosigned", None)
    # An erasure may delete the policy, so an erased task's receipt needs only its digest.
    if values[0].get("snapshot", "") is None:
        values[0]["snapshot"] = snapshot
    if isinstance(values[0].get("checkpoint"), str):
        values[0]["checkpoint"] = values[0]["checkpoint"].split("\n")[:5]
    return values


@pytest.mark.parametrize("kind", ["export", "archive", "tenant-export", "receipt"])
def test_every_change_to_what_is_signed_is_caught(sealcell, tmp_path, originals, kind):
    key, files = originals[0], originals[1][kind]
    rng, reviewer = random.Random(kind), Reviewer(sealcell, tmp_path, key, trust_text(WITNESS))
    sound = reviewer.verdict(files)
    assert sound["verified"] and sound["erasures"]["count"] == 1 and b"$erased" in files[kind]
    witnessed, kinds = sound.pop("witnessed"), set()
    snapshot = json.loads(files[kind].splitlines()[0]).get("snapshot")
    signed = what_is_signed(files[kind], snapshot)
    for number in range(CHANGES):
        lines = files[kind].splitlines()
        if kind == "receipt":
            receipt = json.loads(files[kind])
            change_somewhere(rng, receipt)
            lines = [canonical(receipt)]
        elif number % 3 == 0:
            rng.choice(tampering.LINE_CHANGES)(rng, lines)
        else:
            change_a_line(rng, lines)
        verdict = reviewer.verdict(files | {kind: joined(lines)})
        if verdict and verdict["verified"]:
            assert kind != "archive", number
            assert what_is_signed(joined(lines), snapshot) == signed, number
            assert verdict.pop("witnessed")["time"] >= witnessed["time"] and verdict == sound
        elif verdict:
            kinds.add(verdict["damage"]["kind"])
    assert len(kinds) >= 4, kinds


def tenants_log(rng):
    """Interleaved tasks, and records that are a tenant's but no task's."""
    log = NumberedLog()
    lives = {f"t{number}": list(WHOLE_LIFE) for number in range(rng.randint(2, 5))}
    while any(lives.values()):
        task = rng.choice([task for task, states in lives.items() if states])
        tenant = "acme" if task in ("t0", "t3") else "other"
        log.task(task, (lives[task].pop(0),), every={"tenant": tenant})
        if rng.random() < 0.2:
            log.add(type="refused", tenant_name=rng.choice(["acme", "other"]))
    return log


def test_no_choice_of_records_can_be_left_out_of_a_tenants_export(sealcell, tmp_path):
    rng = random.Random("omissions")
    reviewer = Reviewer(sealcell, tmp_path, NumberedLog().key, "quorum none\n")
    for number in range(FORGERIES):
        log = tenants_log(rng).close("acme")
        own = [record for record in log.records if tenant_of(record) == "acme"]
        choices = [
            [],
            rng.sample(own, rng.randint(1, 3)),
            [record for record in own if record.get("task") == "t0"],
            own[rng.randrange(len(own) - 1) : -1],
            own[rng.randrange(len(own)) :],
        ]
        without = [record["seq"] for record in choices[number % len(choices)]]
        export = joined(log.export_for("acme", without=without))
        verdict = reviewer.verdict({"tenant-export": export})
        assert verdict["verified"] == (not without), (number, without, verdict)


def rewrite(rng, log):
    """Each of the thief's acts returns the lines to show, and the first record that it falsifies.
    `log` is left with the lines that the tree is made of."""
    at = rng.randrange(len(log.lines))
    records, log.records, log.lines = log.records[at:], log.records[:at], log.lines[:at]
    records[0]["time"] = "2001-01-01T00:00:00Z"
    for record in records:
        log.add(**{name: value for name, value in record.items() if name != "prev"})
    return {}, at


def erase_falsely(rng, log):
    """The stub has the witnessed hash, so the tree still extends the witnessed one."""
    at = rng.choice([record["seq"] for record in log.records if tenant_of(record) == "acme"])
    stub = {"$erased": 1, "hash": tree_hash([log.lines[at]]).hex(), "erased_by": len(log.lines)}
    line = canonical(log.records[at] | stub | {"caller": {"token": "someone else"}})
    signed = {"stubs": 1, "heads": [sha256(line).hex()], "reason": "asked for"}
    log.add(type="erasure", tenant_name="acme", erased_task="t0", **signed)
    return {log.lines[at]: line}, at


def hide_the_last_records(rng, log):
    """The export's closing record will take the number of the first that is hidden."""
    own = [record for record in log.records if tenant_of(record) == "acme"]
    hidden = own[rng.randrange(len(own)) :]
    for record in hidden:
        del record["tenant_seq"]
    return {log.lines[record["seq"]]: None for record in hidden}, None


@pytest.mark.parametrize("act", [rewrite, erase_falsely, hide_the_last_records])
def test_a_thief_with_the_key_cannot_change_what_was_witnessed(sealcell, tmp_path, act):
    rng = random.Random(act.__name__)
    reviewer = Reviewer(sealcell, tmp_path, NumberedLog().key, trust_text(WITNESS))
    for number in range(FORGERIES // 3):
        log = tenants_log(rng)
        size, cosigned = len(log.lines), WITNESS.cosign(log.checkpoint())
        replaced, first_false = act(rng, log)
        log.close("acme")
        hidden = [log.lines.index(line) for line, shown in replaced.items() if not shown]
        lines = [replaced.get(line, line) for line in log.export_for("acme", without=hidden)]
        entry = {"checkpoint": cosigned, "proof": consistency_proof(log.lines, size)}
        lines[0] = canonical(json.loads(lines[0]) | {"cosigned": [entry]})
        files = {"tenant-export": joined(lines)}
        assert reviewer.verdict(files)["damage"]["kind"] in ("witness", "unwitnessed"), number
        lenient = reviewer.verdict(files, "--allow-unwitnessed")
        assert lenient["verified"] == (act is not rewrite), (number, lenient)
        if lenient["verified"]:
            assert lenient["witnessed"]["records"] == (size if first_false is None else first_false)

        # A witness sees no records, so it cosigns whatever the thief appends. A mark undoes that.
        if act is not rewrite:
            header = json.loads(lines[0])
            header["checkpoint"] = WITNESS.cosign(header["checkpoint"], SOME_TIME + 60)
            files = {"tenant-export": joined([canonical(header), *lines[1:]])}
        marked = reviewer.verdict(files | {"stolen": cosigned.encode()}, "--allow-unwitnessed")
        assert marked["damage"]["kind"] in ("witness", "stolen"), number


def archive_of(log, first, kept, cosigned):
    """The records from `first` on, under a header that the log's key signs."""
    widths = [1 << level for level in reversed(range(first.bit_length())) if first >> level & 1]
    ends = list(itertools.accumulate(widths))
    header = {
        "$segment": 1,
        "first": first,
        "peaks": [tree_hash(log.lines[end - wide : end]).hex() for end, wide in zip(ends, widths)],
        "prev": log.records[first]["prev"],
        "kept": len(kept),
        "kept_sha256": sha256(joined(kept)).hex(),
        "end": len(log.lines),
        "root": tree_hash(log.lines).hex(),
        "rotations": [],
        "key": log.key,
        "cosigned": [cosigned],
    }
    signature = b64(log.secret.sign(b"sealcell archive v1\n" + canonical(header)))
    return joined([canonical(header | {"signature": signature}), *kept, *log.lines[first:]])


def test_a_thief_cannot_pass_off_an_archives_older_records_as_witnessed(sealcell, tmp_path):
    """No proof leads to them from the tree, and the thief can append a record that lists them."""
    rng = random.Random("kept")
    reviewer = Reviewer(sealcell, tmp_path, NumberedLog().key, trust_text(WITNESS))
    for number in range(FORGERIES // 3):
        log = tenants_log(rng)
        size, note = len(log.lines), WITNESS.cosign(log.checkpoint())
        first = rng.randrange(4, size)
        kept = log.lines[:first]
        forged = rng.choice([record for record in log.records[:first] if "task" in record])
        kept[forged["seq"]] = canonical(forged | {"caller": {"token": "someone else"}})
        if number % 2:
            listed = {"end": first, "root": tree_hash(log.lines[:first]).hex()}
            log.add(type="archive", kept_sha256=sha256(joined(kept)).hex(), **listed)
        entry = {"checkpoint": note, "proof": consistency_proof(log.lines, size)}
        files = {"archive": archive_of(log, first, kept, entry)}
        assert reviewer.verdict(files)["damage"]["kind"] == "unwitnessed", number
        lenient = reviewer.verdict(files, "--allow-unwitnessed")
        assert lenient["witnessed"]["records"] <= forged["seq"], (number, lenient)


def random_quorum(rng, witnesses):
    """A trust file's text, and a function that says whether a set of names meets its quorum."""
    lines = [f"witness {witness.name} {witness.key()}" for witness in witnesses]
    free, groups = [witness.name for witness in witnesses], {}
    while len(free) > 1:
        members = [free.pop(rng.randrange(len(free))) for _ in range(rng.randint(1, len(free)))]
        name, threshold = f"g{len(groups)}", rng.randint(1, len(members))
        word = rng.choice([threshold, {1: "any", len(members): "all"}.get(threshold, threshold)])
        lines.append(f"group {name} {word} {' '.join(members)}")
        groups[name] = threshold, members
        free.append(name)

    def is_met(names, name=free[0]):
        if name not in groups:
            return name in names
        return sum(is_met(names, member) for member in groups[name][1]) >= groups[name][0]

    return "\n".join([*lines, f"quorum {free[0]}\n"]), is_met


def test_only_sound_cosignatures_count_towards_any_quorum(sealcell, tmp_path):
    rng, log = random.Random("quorums"), NumberedLog().task("a")
    witnesses, note = [Cosigner(name) for name in "abcde"], log.checkpoint()
    outcomes = set()
    for number in range(CHANGES):
        trust, is_met = random_quorum(rng, witnesses)
        signers = rng.choices(witnesses, k=rng.randint(1, 8))
        seconds = [rng.randrange(20) for _ in signers]
        lines = [one.line(note, SOME_TIME + when).encode() for one, when in zip(signers, seconds)]
        if is_changed := number % 3 == 0:
            other = signers[0].line(log.checkpoint(3), SOME_TIME).encode()
            lines[0] = rng.choice([other, tampering.edited(rng, lines[0][:-1]) + b"\n"])
        sound = list(zip(signers, seconds))[is_changed:]
        met = [t for t in range(20) if is_met({one.name for one, when in sound if when <= t})]
        files = {"export": log.export(), "checkpoint": note.encode() + b"".join(lines)}
        verdict = Reviewer(sealcell, tmp_path, log.key, trust).verdict(files)
        if verdict and verdict["verified"]:
            assert met and verdict["witnessed"]["time"].endswith(f":{40 + met[0]}Z"), number
        else:
            assert is_changed or not met, (number, verdict)
        outcomes.add(verdict and (verdict["damage"] or {}).get("kind", "sound"))
    assert outcomes >= {"sound", "witness", "unwitnessed"}
