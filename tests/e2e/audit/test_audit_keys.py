"""Rotating the log's key, and losing it."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from e2e.audit.test_audit import edit_database, json_of, output_of
from e2e.audit.test_audit_verify import damage_in, verdict_of
from support.audit_model import Log, b64, canonical, tree_hash


def run_task(sealcell, *options, command=("true",)):
    return sealcell("run", "--backend", "namespace", *options, "--", *command)


def verify_export(sealcell, export, checkpoint, key, *args):
    folder = sealcell.state.parent
    (folder / "export").write_bytes(export)
    (folder / "checkpoint").write_text(checkpoint)
    files = ("--export", folder / "export", "--checkpoint", folder / "checkpoint")
    return verdict_of(sealcell, *files, "--key", key, *args)


def interrupted(sealcell, call, fault, *args):
    """Runs an audit command with the fault at each use of the call in turn, from the same state."""
    pristine = sealcell.state.with_name("pristine")
    trace = sealcell.state.with_name("trace")
    shutil.copytree(sealcell.state, pristine)
    for nth in range(1, 200):
        strace = ["strace", "-o", trace, f"-etrace={call}", f"-einject={call}:{fault}:when={nth}"]
        command = [*strace, sealcell.program, "audit", *args]
        done = subprocess.run(command, env=sealcell.env, capture_output=True, check=False)
        if done.returncode == 0 and "INJECTED" not in trace.read_text():
            assert nth > 1, f"the command never calls {call}"
            return
        yield done
        shutil.rmtree(sealcell.state)
        shutil.copytree(pristine, sealcell.state)
    pytest.fail("the command never finished")


def add_rotation(log, old, new, signers=None, **changes):
    fields = {"type": "key_rotation", "origin": log.origin, "old_key": old.key, "new_key": new.key}
    fields |= {"v": 1, "seq": len(log.lines), "time": "2030-01-02T03:04:05Z"}
    fields["prev"] = tree_hash(log.lines[-1:]).hex()
    message = b"sealcell key rotation v1\n" + canonical(fields | changes)
    first, second = (b64(signer.secret.sign(message)) for signer in signers or (old, new))
    log.add(**fields, old_signature=first, new_signature=second)


def signed_by(signer, log):
    signer.lines = log.lines
    return signer.checkpoint()


def test_every_key_verifies_the_whole_log_and_extends_every_checkpoint(sealcell, tmp_path):
    log = Log().task("a").install(sealcell.state)
    keys, earlier = [log.key], [tmp_path / "first", tmp_path / "second"]
    for path in earlier:
        path.write_text(output_of(sealcell, "checkpoint"))
        keys.append(output_of(sealcell, "rotate").strip())
    listed = json_of(sealcell, "key", "--all")
    assert (listed["key"], listed["origin"]) == (keys[2], log.origin)
    sizes = [(key["key"], key["first_size"], key["last_size"]) for key in listed["keys"]]
    assert sizes == [(keys[0], 0, 6), (keys[1], 7, 7), (keys[2], 8, None)]
    assert f"{keys[0]}  signs sizes 0 to 6\n" in output_of(sealcell, "key", "--all")
    files = output_of(sealcell, "export", text=False), output_of(sealcell, "checkpoint")
    for key in keys:
        for path in earlier:
            assert verdict_of(sealcell, "--key", key, "--since", path)["records"] == 8
            assert verify_export(sealcell, *files, key, "--since", path)["records"] == 8
    stranger = Log(b"stranger").key
    assert damage_in(verdict_of(sealcell, "--key", stranger)) == ("signature", None)
    assert damage_in(verify_export(sealcell, *files, stranger)) == ("signature", None)


def test_a_retired_key_cannot_sign_a_later_size(sealcell, tmp_path):
    old = Log().task("a").install(sealcell.state)
    output_of(sealcell, "rotate")
    export = output_of(sealcell, "export", text=False)
    old.lines = export.splitlines()
    (tmp_path / "late").write_text(old.checkpoint())
    assert damage_in(verify_export(sealcell, export, old.checkpoint(), old.key))[0] == "signature"
    assert damage_in(verdict_of(sealcell, "--since", tmp_path / "late"))[0] == "signature"
    edit_database(sealcell, f"UPDATE checkpoints SET note = '{old.checkpoint()}' WHERE size = 7")
    assert damage_in(verdict_of(sealcell, "--key", old.key))[0] == "signature"


@pytest.mark.parametrize("flaw", [None, "old", "new", "place", "origin", "gap", "return"])
def test_a_rotation_needs_both_keys_and_its_own_place(sealcell, flaw):
    log, second, third, other = Log().task("a"), Log(b"2"), Log(b"3"), Log(b"other")
    add_rotation(log, log, second)
    new = log if flaw == "return" else third
    signers = {"old": (other, third), "new": (second, other)}.get(flaw)
    changes = {"place": {"seq": 3}, "origin": {"origin": "example.org/other"}}.get(flaw, {})
    add_rotation(log, other if flaw == "gap" else second, new, signers, **changes)
    verdict = verify_export(sealcell, log.export(), signed_by(new, log), log.key)
    assert damage_in(verdict) == (flaw and ("rotation", 7))


@pytest.mark.parametrize(
    "edit",
    [
        "DELETE FROM keys WHERE first_size = 0",
        "DELETE FROM keys WHERE first_size = 7",
        "UPDATE keys SET origin = 'other' WHERE first_size = 0",
        "UPDATE keys SET first_size = 5 WHERE first_size = 7",
    ],
)
def test_the_list_of_keys_must_agree_with_the_records(sealcell, edit):
    log = Log().task("a").install(sealcell.state)
    output_of(sealcell, "rotate")
    edit_database(sealcell, edit)
    assert not verdict_of(sealcell, "--key", log.key)["verified"]


def test_the_old_secret_is_overwritten(sealcell, tmp_path):
    Log().task("a").install(sealcell.state)
    os.link(sealcell.state / "audit/signing.key", tmp_path / "old")
    output_of(sealcell, "rotate")
    assert set((tmp_path / "old").read_bytes()) == {0}
    assert [path.name for path in sealcell.state.glob("audit/signing*")] == ["signing.key"]


@pytest.mark.parametrize("fault", ["signal=KILL", "error=ENOSPC"])
@pytest.mark.parametrize("call", ["write", "fsync", "fdatasync", "/^rename"])
def test_an_interrupted_rotation_leaves_a_usable_key(sealcell, call, fault):
    log = Log().task("a").install(sealcell.state)
    for _ in interrupted(sealcell, call, fault, "rotate"):
        assert verdict_of(sealcell)["verified"]
        output_of(sealcell, "rotate")
        assert verdict_of(sealcell, "--key", log.key)["verified"]
        assert not (sealcell.state / "audit/signing.key.next").exists()


def test_a_running_task_goes_on_under_the_new_key(sealcell):
    command = [sealcell.program, "run", "--backend", "namespace", "--", "sh", "-c", "echo; cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=sealcell.env, **pipes) as task:
        assert task.stdout.readline() == b"\n"
        first = json_of(sealcell, "rotate")["old_key"]
        output_of(sealcell, "rotate")
    assert task.returncode == 0
    assert verdict_of(sealcell, "--key", first)["unfinished"]["count"] == 0


@pytest.mark.parametrize("loss", ["missing", "damaged", "retired"])
def test_a_lost_key_refuses_tasks_and_is_not_replaced(sealcell, loss):
    Log().task("a").install(sealcell.state)
    path = sealcell.state / "audit/signing.key"
    content = {"missing": None, "damaged": "x", "retired": path.read_text()}[loss]
    output_of(sealcell, "rotate")
    if content:
        path.write_text(content)
    else:
        path.unlink()
    for done in (run_task(sealcell, "--json"), sealcell("audit", "rotate", "--json")):
        error = json.loads(done.stdout)["error"]
        assert error["code"] == "audit_unavailable"
        assert "put this log's key there" in error["message"]
    assert (path.read_text() if path.exists() else None) == content


def test_a_reader_that_a_rotation_overtakes_does_not_call_the_key_lost(sealcell):
    Log().task("a").install(sealcell.state)
    key = sealcell.state / "audit/signing.key"
    strace = ["strace", "-D", "-P", key, "-einject=openat:signal=STOP:when=1"]
    command = [*strace, sealcell.program, "audit", "receipt", "a", "--dsse"]
    with subprocess.Popen(command, env=sealcell.env, stderr=subprocess.PIPE, text=True) as reader:
        try:
            assert any("stopped by SIGSTOP" in line for line in reader.stderr)
            output_of(sealcell, "rotate")
        finally:
            reader.send_signal(signal.SIGCONT)
        assert "rotated just now; try again" in reader.stderr.read()


def test_rotating_creates_no_log(sealcell):
    assert sealcell("audit", "rotate").returncode == 2
    assert not sealcell.state.exists()
