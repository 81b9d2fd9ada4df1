"""Witnesses cosign the log, and refuse any other history."""

import json
import os
import shutil
import socket
import sqlite3
import ssl
import subprocess
import threading
from contextlib import closing
from pathlib import Path

import pytest
from conftest import Sealcell
from e2e.audit.test_audit import json_of, output_of
from e2e.audit.test_audit_fleet import Fleet
from e2e.audit.witness_model import (
    SOME_TIME,
    SOME_TIME_TEXT,
    Cosigner,
    real_witness,
    small_witness,
    trust_text,
)
from support.audit_model import WHOLE_LIFE, Log
from support.host import is_unlocked, wait_until
from support.service_rig import rig_fixture  # noqa: F401

LITEWITNESS = os.environ.get("SEALCELL_TEST_LITEWITNESS")


@pytest.fixture(autouse=True)
def no_proxy(sealcell):
    sealcell.env["no_proxy"] = "*"


@pytest.fixture
def small():
    with small_witness("small") as witness:
        yield witness


@pytest.fixture(params=["small", "real"] if LITEWITNESS else ["small"])
def witness(request, tmp_path_factory):
    if request.param == "small":
        yield request.getfixturevalue("small")
        return
    with real_witness("real", Path(LITEWITNESS).parent, tmp_path_factory.mktemp("w")) as real:
        yield real


def save(sealcell, name, text):
    path = sealcell.state.with_name(name)
    path.write_text(text)
    return path


def set_up(sealcell, *witnesses, needs="all"):
    log = Log().task("a").task("b").install(sealcell.state)
    sealcell.state.chmod(0o700)
    for witness in witnesses:
        witness.add_key(log.key)
    text = trust_text(*witnesses, needs=needs, logs=[log.key])
    return log, save(sealcell, "trust", text)


def run_task(sealcell):
    done = sealcell("run", "--backend", "namespace", "--json", "--", "true")
    assert done.returncode == 0, (done.stdout, done.stderr)
    return json.loads(done.stdout)["task_id"], done.stderr


def judge(sealcell, *args):
    """The verdict, and its damage as (kind, record) or None."""
    done = sealcell("audit", "verify", "--json", *args)
    verdict = json.loads(done.stdout)
    assert done.returncode == (0 if verdict.get("verified") else 1), verdict
    damage = verdict["damage"]
    return verdict, damage and (damage["kind"], damage["record"])


def refusal(sealcell, trust):
    done = sealcell("audit", "witness", "--json", "--trust", trust)
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, error["code"]) == (1, "no_quorum")
    return error["message"]


def thief_of(sealcell, log, name="thief"):
    thief = Sealcell(sealcell.state.with_name(name))
    thief.env["no_proxy"] = "*"
    log.install(thief.state)
    thief.state.chmod(0o700)
    return thief


def export_options(sealcell, checkpoint):
    path = save(sealcell, "checkpoint", checkpoint)
    export = save(sealcell, "export", output_of(sealcell, "export", "--up-to", path))
    return "--export", export, "--checkpoint", path


def receipt_options(sealcell, task, *args):
    return "--receipt", save(sealcell, "receipt", output_of(sealcell, "receipt", task, *args))


def test_cosignatures_are_stored_and_travel_in_every_file(sealcell, witness, tmp_path):
    log, trust = set_up(sealcell, witness)
    assert judge(sealcell, "--trust", trust)[1] == ("unwitnessed", 0)
    cosigned = output_of(sealcell, "witness", "--trust", trust)
    assert cosigned.startswith(log.checkpoint() + f"\N{EM DASH} {witness.key_name} ")
    assert output_of(sealcell, "checkpoint") == cosigned
    verdict, damage = judge(sealcell, "--trust", trust)
    assert (damage, verdict["trusted_local_key"]) == (None, False)
    assert verdict["witnessed"]["records"] == 12
    assert verdict["witnessed"]["witnesses"] == [witness.name]

    late, _ = run_task(sealcell)
    assert judge(sealcell, "--trust", trust)[1] == ("unwitnessed", 12)
    assert "NOT witnessed" in output_of(sealcell, "verify", "--trust", trust, "--allow-unwitnessed")
    assert judge(sealcell, "--trust", trust, *receipt_options(sealcell, late))[1] == (
        "unwitnessed",
        12,
    )
    assert output_of(sealcell, "checkpoint", "--witnessed") == cosigned
    for form in (), ("--dsse",):
        assert not judge(sealcell, "--trust", trust, *receipt_options(sealcell, "a", *form))[1]
    assert not judge(sealcell, "--trust", trust, *export_options(sealcell, cosigned))[1]
    output_of(sealcell, "archive", "--keep", len(sealcell.records()) - 6, tmp_path / "old")
    verdict, damage = judge(sealcell, "--trust", trust, "--archive", tmp_path / "old")
    assert (damage, verdict["witnessed"]["records"]) == (None, 6)

    output_of(sealcell, "witness", "--trust", trust)
    verdict, damage = judge(sealcell, "--trust", trust)
    steps = [step["records"] for step in verdict["witnessed"]["steps"]]
    assert (damage, steps) == (None, [12, verdict["records"]])
    assert not judge(sealcell, "--trust", trust, *receipt_options(sealcell, late))[1]
    report = json_of(sealcell, "report", "--trust", trust)
    assert report["verified"] and f"Witnessed by {witness.name}: all" in report["html"]
    assert output_of(sealcell, "checkpoint").splitlines()[-1] in report["html"]


def test_a_history_rewritten_with_the_stolen_key_is_refused(sealcell, witness):
    log, trust = set_up(sealcell, witness)
    cosigned = output_of(sealcell, "witness", "--trust", trust)
    forgeries = {
        "another history (422)": Log().task("a").task("x"),
        "seen another history": Log().task("a").task("x").task("y"),
        "seen 12 records, and the log has 6": Log().task("a"),
    }
    for number, (complaint, forged) in enumerate(forgeries.items()):
        thief = thief_of(sealcell, forged, f"thief{number}")
        assert not judge(thief, "--key", log.key)[1]
        assert complaint in refusal(thief, trust)
        assert judge(thief, "--trust", trust)[1] == ("unwitnessed", 0)
        files = export_options(thief, forged.checkpoint() + cosigned.splitlines(True)[-1])
        assert judge(thief, "--trust", trust, *files)[1] == ("witness", None)


def test_rotation_goes_on_once_the_witness_has_the_new_key(sealcell, witness):
    _, trust = set_up(sealcell, witness)
    output_of(sealcell, "witness", "--trust", trust)
    new_key = json_of(sealcell, "rotate")["key"]
    assert "does not know the log's current key" in refusal(sealcell, trust)
    witness.add_key(new_key)
    output_of(sealcell, "witness", "--trust", trust)
    for key in (), ("--key", new_key):
        verdict, damage = judge(sealcell, "--trust", trust, *key)
        assert (damage, verdict["witnessed"]["records"]) == (None, 13)


def test_the_operator_chooses_the_origin(sealcell, witness, tmp_path):
    key = output_of(sealcell, "keygen", "--origin", "example.org/node-a", tmp_path / "key")
    output_of(sealcell, "init", "--key", tmp_path / "key")
    trust = save(sealcell, "trust", trust_text(witness))
    assert "does not know" in refusal(sealcell, trust)
    witness.add_key(key)
    assert output_of(sealcell, "witness", "--trust", trust).startswith("example.org/node-a\n0\n")
    for origin in "", "a b", "a+b", "a\nb", "https://example.org", "x" * 256:
        done = sealcell("audit", "keygen", "--origin", origin, tmp_path / "other")
        assert done.returncode == 2 and "an origin is" in done.stderr
        assert not (tmp_path / "other").exists()


def test_a_quorum_is_enough_and_a_witness_that_was_down_catches_up(sealcell, small):
    with small_witness("flaky") as flaky:
        _, trust = set_up(sealcell, small, flaky, needs="any")
        both = save(sealcell, "both", trust_text(small, flaky))
        flaky.answer = lambda _: (500, "out of order\x1b[2J\n")
        done = sealcell("audit", "witness", "--trust", trust)
        assert done.returncode == 0 and "witness flaky: it answered 500" in done.stderr
        assert "\x1b" not in done.stderr
        assert judge(sealcell, "--trust", both)[1] == ("unwitnessed", 0)
        run_task(sealcell)
        del flaky.answer
        output_of(sealcell, "witness", "--trust", trust)
        assert judge(sealcell, "--trust", both)[0]["witnessed"]["witnesses"] == ["small", "flaky"]
    assert "witness flaky: curl: (7)" in refusal(sealcell, both)


def test_a_silent_witness_holds_up_no_other(sealcell, small):
    silent = Cosigner("silent")
    with socket.create_server(("127.0.0.1", 0)) as never_accepts:
        silent.url = f"http://127.0.0.1:{never_accepts.getsockname()[1]}"
        set_up(sealcell, small)
        trust = save(sealcell, "trust", trust_text(silent, small, needs="any"))
        sealcell.env["SEALCELL_SHIP_TIMEOUT"] = "10"
        warning = json_of(sealcell, "witness", "--trust", trust)["warning"]
    assert warning.startswith("witness silent: it had not answered 1 s after the quorum")
    assert judge(sealcell, "--trust", trust)[0]["witnessed"]["witnesses"] == ["small"]


def test_https_needs_a_trusted_certificate_whatever_curlrc_says(sealcell, tmp_path):
    certificate, key = tmp_path / "certificate", tmp_path / "key"
    command = "openssl req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    names = "-subj /CN=witness -addext subjectAltName=IP:127.0.0.1"
    words = [*command.split(), *names.split(), "-out", certificate, "-keyout", key]
    subprocess.run(words, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    (tmp_path / ".curlrc").write_text("insecure\n")
    sealcell.env["CURL_HOME"] = str(tmp_path)
    with small_witness("secure", tls) as witness:
        _, trust = set_up(sealcell, witness)
        assert "curl: (60)" in refusal(sealcell, trust)
        sealcell.env["CURL_CA_BUNDLE"] = str(certificate)
        output_of(sealcell, "witness", "--trust", trust)
    assert not judge(sealcell, "--trust", trust)[1]


def test_asking_again_keeps_the_earlier_time(sealcell, small):
    _, trust = set_up(sealcell, small)
    for small.time in SOME_TIME, SOME_TIME + 60:
        assert output_of(sealcell, "witness", "--trust", trust).count(small.key_name) == 1
    assert judge(sealcell, "--trust", trust)[0]["witnessed"]["time"] == SOME_TIME_TEXT


def test_nothing_of_a_bad_answer_is_stored(sealcell, small):
    log, trust = set_up(sealcell, small)
    answers = {
        "is wrong": (200, small.line(log.checkpoint(6))),
        "of example.org/small is wrong": (200, small.line(log.checkpoint(), 0)),
        "did not sign with the key": (200, Cosigner("other").line(log.checkpoint())),
        "not a list of signatures": (200, "<html>\n"),
        "more than": (200, "x" * 40000),
        "409 without a size": (409, "-1\n"),
        "keeps changing": (409, "3\n"),
        "it answered 302": (302, ""),
    }
    for complaint, answer in answers.items():
        small.answer = lambda _, answer=answer: answer
        assert complaint in refusal(sealcell, trust)
        assert output_of(sealcell, "checkpoint") == log.checkpoint()
    assert sealcell("audit", "checkpoint", "--witnessed").returncode == 1


def test_only_web_urls_that_can_make_a_quorum_are_used(sealcell, tmp_path):
    Log().install(sealcell.state)
    witness = Cosigner("one")
    for witness.url, complaint in ("", "too few"), (f"file://{tmp_path}", "must start with"):
        done = sealcell("audit", "witness", "--trust", save(sealcell, "trust", trust_text(witness)))
        assert done.returncode == 2 and complaint in done.stderr


@pytest.mark.parametrize("start, first_kept", [(1_600_000_000, 14), (4_000_000_000, 13)])
def test_cosignatures_are_thinned_to_one_an_hour_once_old(sealcell, small, start, first_kept):
    """A witness whose clock is far ahead makes none of them old."""
    _, trust = set_up(sealcell, small)
    for seconds in 0, 10, 3600, 3 * 86400, 3 * 86400 + 10:
        small.time = start + seconds
        small.add_key(json_of(sealcell, "rotate")["key"])
        output_of(sealcell, "witness", "--trust", trust)
    steps = judge(sealcell, "--trust", trust)[0]["witnessed"]["steps"]
    assert [step["records"] for step in steps] == list(range(first_kept, 18))


def test_a_stored_cosignature_of_another_history_is_damage(sealcell, small):
    _, trust = set_up(sealcell, small)
    output_of(sealcell, "witness", "--trust", trust)
    other = small.cosign(Log().task("a").task("x").checkpoint())
    with closing(sqlite3.connect(sealcell.state / "audit/log.db")) as db, db:
        db.execute("UPDATE cosigned SET note = ?", (other,))
    for options in (), ("--trust", trust):
        assert judge(sealcell, *options)[1] == ("witness", None)
    assert sealcell("audit", "checkpoint").returncode == 2


def is_idle(sealcell):
    return is_unlocked(sealcell.state / "witnessing.lock")


def diagnosis(sealcell):
    mechanisms = json.loads(sealcell("doctor", "--json").stdout)["mechanisms"]
    return next(found for found in mechanisms if found["name"] == "witnesses")


def test_with_the_setting_no_task_waits_for_a_witness(sealcell, small, monkeypatch):
    _, trust = set_up(sealcell, small)
    monkeypatch.chdir(trust.parent)
    sealcell.env |= {"SEALCELL_WITNESSES": trust.name, "SEALCELL_SHIP_INTERVAL": "1"}
    is_asked, may_answer, answer = threading.Event(), threading.Event(), small.answer
    small.answer = lambda request: is_asked.set() or may_answer.wait(60) and answer(request)
    try:
        run_task(sealcell)
        assert is_asked.wait(20)
        run_task(sealcell)
        assert judge(sealcell, "--trust", trust)[1] == ("unwitnessed", 0)
    finally:
        may_answer.set()
    wait_until(lambda: is_idle(sealcell) and not judge(sealcell, "--trust", trust)[1], "it", 20)
    wait_until(lambda: is_idle(sealcell), "the end of the last request", 20)
    assert diagnosis(sealcell)["status"] == "ok"

    small.keys.clear()
    refusal(sealcell, trust)
    assert "does not know this log" in diagnosis(sealcell)["detail"]
    status = sealcell.state / "witnessing.json"
    before = status.stat().st_ino
    assert "checkpoints are not being witnessed" in run_task(sealcell)[1]
    wait_until(lambda: status.stat().st_ino != before and is_idle(sealcell), "the retry", 20)


def test_a_key_marked_as_stolen_vouches_for_nothing_later(sealcell, witness):
    log, trust = set_up(sealcell, witness)
    cosigned = output_of(sealcell, "witness", "--trust", trust)
    marked = "--trust", trust, "--stolen", save(sealcell, "last-good", cosigned)
    added, _ = run_task(sealcell)
    output_of(sealcell, "witness", "--trust", trust)
    assert not judge(sealcell, "--trust", trust)[1]
    assert judge(sealcell, *marked)[1] == ("stolen", None)
    assert judge(sealcell, *marked, *receipt_options(sealcell, added))[1] == ("stolen", None)
    assert not judge(sealcell, *marked, *receipt_options(sealcell, "b"))[1]
    assert not judge(sealcell, *marked, *export_options(sealcell, cosigned))[1]

    thief = Sealcell(sealcell.state.with_name("thief"))
    shutil.copytree(sealcell.state, thief.state)
    output_of(thief, "rotate")
    rotation = json_of(sealcell, "rotate")
    witness.add_key(rotation["key"])
    output_of(sealcell, "witness", "--trust", trust)
    assert judge(thief, *marked, "--allow-unwitnessed")[1] == ("stolen", None)
    verdict, damage = judge(sealcell, *marked, "--key", rotation["key"])
    assert not damage
    assert verdict["witnessed"]["stolen"] == [
        {"key": log.key, "first": 12, "end": rotation["record"]}
    ]
    said = output_of(sealcell, "verify", *marked, "--key", rotation["key"])
    assert f"Records 12 to {rotation['record'] - 1} were written while the key was stolen" in said


def test_older_records_that_an_archive_repeats_need_a_witnessed_record(sealcell, small, tmp_path):
    log = Log().task("long", WHOLE_LIFE[:3]).task("a").task("b").task("long", WHOLE_LIFE[3:])
    small.add_key(log.install(sealcell.state).key)
    trust = "--trust", save(sealcell, "trust", trust_text(small, logs=[log.key]))
    output_of(sealcell, "archive", "--keep", 9, tmp_path / "one")
    output_of(sealcell, "witness", *trust)
    output_of(sealcell, "archive", "--keep", 1, tmp_path / "two")
    assert judge(sealcell, *trust, "--archive", tmp_path / "two")[1] == ("unwitnessed", 0)
    files = export_options(sealcell, output_of(sealcell, "witness", *trust))
    files[1].write_text((tmp_path / "two").read_text() + files[1].read_text())
    assert not judge(sealcell, *trust, *files)[1]


def test_the_service_has_its_records_witnessed(rig, small):
    sealcell = rig.sealcell
    run_task(sealcell)
    small.add_key(output_of(sealcell, "key"))
    trust = save(sealcell, "trust", trust_text(small))
    rig.box.env.update(SEALCELL_WITNESSES=str(trust), SEALCELL_SHIP_INTERVAL="1", no_proxy="*")
    rig.serve_owner("--pool", 0).run("true")
    wait_until(lambda: not judge(sealcell, "--trust", trust)[1], "the cosignature", 20)
    assert judge(sealcell, "--trust", trust)[0]["tasks"] == 2
    assert rig.service.stop() == 0
    wait_until(lambda: not rig.box.resources(), "the end of the last shipper", 20)


def test_an_erased_record_is_witnessed_only_once_its_erasure_is(sealcell, witness):
    _, trust = set_up(sealcell, witness)
    output_of(sealcell, "witness", "--trust", trust)
    output_of(sealcell, "erase", "b", "--reason", "asked to")
    for options in (), receipt_options(sealcell, "b"):
        assert judge(sealcell, "--trust", trust, *options)[1] == ("unwitnessed", 6)
    verdict, _ = judge(sealcell, "--trust", trust, "--allow-unwitnessed")
    assert verdict["witnessed"]["records"] == 6
    output_of(sealcell, "witness", "--trust", trust)
    for options in (), receipt_options(sealcell, "b"):
        assert not judge(sealcell, "--trust", trust, *options)[1]


def test_an_erasure_by_the_stolen_key_is_damage(sealcell, small):
    _, trust = set_up(sealcell, small)
    output_of(sealcell, "erase", "a", "--reason", "before the theft")
    mark = save(sealcell, "last-good", output_of(sealcell, "witness", "--trust", trust))
    output_of(sealcell, "erase", "b", "--reason", "by the thief")
    new_key = json_of(sealcell, "rotate")["key"]
    small.add_key(new_key)
    output_of(sealcell, "witness", "--trust", trust)
    marked = "--trust", trust, "--stolen", mark, "--key", new_key
    for options in (), receipt_options(sealcell, "b"):
        assert judge(sealcell, *marked, *options)[1] == ("stolen", 13)
    assert not judge(sealcell, *marked, *receipt_options(sealcell, "a"))[1]


def test_a_thief_does_not_end_the_theft_by_rotating(sealcell, small):
    _, trust = set_up(sealcell, small)
    mark = save(sealcell, "last-good", output_of(sealcell, "witness", "--trust", trust))
    output_of(sealcell, "rotate")
    output_of(sealcell, "erase", "b", "--reason", "by the thief, under a key of their own")
    rotation = json_of(sealcell, "rotate")
    small.add_key(rotation["key"])
    files = export_options(sealcell, output_of(sealcell, "witness", "--trust", trust))
    marked = "--trust", trust, "--stolen", mark, "--key", rotation["key"]
    for options in (), files, receipt_options(sealcell, "b"):
        assert judge(sealcell, *marked, *options)[1] == ("stolen", 13)
    verdict, _ = judge(sealcell, *marked, *receipt_options(sealcell, "a"))
    assert verdict["witnessed"]["stolen"][0]["end"] == rotation["record"]


def test_in_a_fleet_the_theft_ends_at_the_next_listed_key(sealcell, small, tmp_path):
    _, trust = set_up(sealcell, small)
    mark = save(sealcell, "last-good", output_of(sealcell, "witness", "--trust", trust))
    replacement = json_of(sealcell, "rotate")["key"]
    output_of(sealcell, "erase", "b", "--reason", "asked to")
    newest = json_of(sealcell, "rotate")["key"]
    small.add_key(newest)
    output_of(sealcell, "witness", "--trust", trust)
    fleet = Fleet(sealcell, tmp_path)
    fleet.collect("node", sealcell, fleet.now)
    for key, status in (newest, 1), (replacement, 0):
        fleet.trust("node", key)
        fleet.verdict("--trust", trust, "--stolen", mark, status=status)


def test_repeated_records_do_not_rest_on_a_record_of_the_thief(sealcell, small, tmp_path):
    log = Log().task("long", WHOLE_LIFE[:3]).task("a").task("long", WHOLE_LIFE[3:])
    small.add_key(log.install(sealcell.state).key)
    trust = "--trust", save(sealcell, "trust", trust_text(small))
    mark = save(sealcell, "last-good", output_of(sealcell, "witness", *trust))
    output_of(sealcell, "archive", "--keep", 3, tmp_path / "old")
    new_key = json_of(sealcell, "rotate")["key"]
    small.add_key(new_key)
    files = export_options(sealcell, output_of(sealcell, "witness", *trust))
    marked = *trust, "--stolen", mark, "--key", new_key
    assert judge(sealcell, *marked, *files)[1] == ("stolen", 12)
    files[1].write_text((tmp_path / "old").read_text() + files[1].read_text())
    assert not judge(sealcell, *marked, *files)[1]


def test_an_erasure_in_an_archive_is_witnessed_through_the_later_files(sealcell, small, tmp_path):
    _, trust = set_up(sealcell, small)
    archive = tmp_path / "old"
    output_of(sealcell, "witness", "--trust", trust)
    output_of(sealcell, "archive", "--keep", 0, archive)
    output_of(sealcell, "erase", "b", "--reason", "asked to", "--archive", archive)
    assert judge(sealcell, "--trust", trust, "--archive", archive)[1] == ("unwitnessed", 6)
    files = export_options(sealcell, output_of(sealcell, "witness", "--trust", trust))
    files[1].write_text(archive.read_text() + files[1].read_text())
    assert not judge(sealcell, "--trust", trust, *files)[1]
