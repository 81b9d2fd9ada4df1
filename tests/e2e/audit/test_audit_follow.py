"""`audit follow`: every record once and in order, or an error."""

import json
import shutil
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from conftest import SLOWDOWN
from e2e.audit.test_audit import output_of
from support import host
from support.audit_model import WHOLE_LIFE, Log, tree_hash
from support.tampering import edit_database


@contextmanager
def following(sealcell, *options):
    command = [sealcell.program, "audit", "follow", *map(str, options)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=sealcell.env, **pipes) as follower:
        # A follower that wrongly goes on waiting would block a read for ever.
        watchdog = threading.Timer(20 * SLOWDOWN, follower.kill)
        watchdog.start()
        try:
            yield follower
        finally:
            watchdog.cancel()
            follower.kill()


def take(follower, count):
    return b"".join(follower.stdout.readline() for _ in range(count))


def followed(sealcell, *options):
    return sealcell("audit", "follow", "--no-wait", *options, text=False)


def run_task(sealcell, *_):
    assert sealcell("run", "--", "true").returncode == 0


def waits_in(follower, function):
    with open(f"/proc/{follower.pid}/wchan") as wchan:
        return function in wchan.read()


def bulky_log():
    """Each task is larger than a pipe, and together they are several batches."""
    log = Log()
    for number in range(6):
        log.task(f"t{number}", created={"command": ["x" * 600_000]})
    return log


def test_a_follower_started_before_the_first_task_gets_every_record(sealcell):
    with following(sealcell) as follower:
        run_task(sealcell)
        with ThreadPoolExecutor(3) as pool:
            tasks = pool.map(run_task, [sealcell] * 6)
            output_of(sealcell, "rotate")
            list(tasks)
        export = output_of(sealcell, "export", text=False)
        assert take(follower, export.count(b"\n")) == export


def test_it_resumes_at_any_record(sealcell):
    log = Log().task("a").install(sealcell.state)
    for seq in range(7):
        prev = tree_hash(log.lines[seq - 1 : seq]).hex() if seq else "0" * 64
        done = followed(sealcell, "--from", seq, "--prev", prev)
        assert (done.returncode, done.stdout.splitlines()) == (0, log.lines[seq:])


def test_from_now_skips_the_past_and_ends_when_its_reader_has_gone(sealcell):
    Log().task("a").install(sealcell.state)
    with following(sealcell, "--from", "now") as follower:
        host.wait_until(lambda: waits_in(follower, "poll"), "the follower to wait")
        output_of(sealcell, "rotate")
        assert json.loads(take(follower, 1))["seq"] == 6
        follower.stdout.close()
        assert follower.wait(60) == 0


def test_a_stalled_reader_pins_nothing_and_an_archive_fills_its_gap(sealcell, tmp_path):
    log = bulky_log().install(sealcell.state)
    with following(sealcell) as follower:
        host.wait_until(lambda: waits_in(follower, "pipe"), "the pipe to fill")
        output_of(sealcell, "archive", "--keep", 6, tmp_path / "old")
        with closing(sqlite3.connect(sealcell.state / "audit/log.db", timeout=0)) as db:
            assert db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0)
        lines = follower.stdout.read().splitlines()
        assert follower.wait(60) == 2
        assert f"record {len(lines)} was moved to the archive {tmp_path / 'old'}" in str(
            follower.stderr.read()
        )
    rest = followed(sealcell, "--from", len(lines), "--archive", tmp_path / "old")
    assert rest.returncode == 0
    assert (lines + rest.stdout.splitlines())[:-1] == log.lines


def test_a_stalled_reader_does_not_hold_up_an_erasure_and_then_gets_its_stubs(sealcell):
    log = bulky_log().install(sealcell.state)
    with following(sealcell) as follower:
        host.wait_until(lambda: waits_in(follower, "pipe"), "the pipe to fill")
        output_of(sealcell, "erase", "t5", "--reason", "asked")
        lines = take(follower, len(log.lines) + 1).splitlines()
    assert lines == output_of(sealcell, "export", text=False).splitlines()
    assert json.loads(lines[30])["hash"] == tree_hash([log.lines[30]]).hex()


def test_records_kept_from_an_archive_do_not_hide_the_gap_after_them(sealcell, tmp_path):
    log = Log().task("open", WHOLE_LIFE[:2]).task("a").task("b").install(sealcell.state)
    one, two = tmp_path / "one", tmp_path / "two"
    output_of(sealcell, "archive", "--keep", 6, one)
    output_of(sealcell, "archive", "--keep", 1, two)
    done = followed(sealcell, "--from", 0)
    assert (done.returncode, done.stdout.splitlines()) == (2, log.lines[:2])
    assert [json.loads(line)["seq"] for line in followed(sealcell).stdout.splitlines()] == [14, 15]
    assert followed(sealcell, "--archive", two).stdout.splitlines()[:-2] == log.lines[8:]
    both = followed(sealcell, "--archive", one, "--archive", two)
    assert both.stdout.splitlines()[:-2] == log.lines
    assert followed(sealcell, "--from", 0, "--archive", two).returncode == 2
    one.write_bytes(one.read_bytes().replace(b'"task":"a"', b'"task":"z"'))
    done = followed(sealcell, "--archive", one)
    assert (done.returncode, done.stdout.splitlines()) == (2, log.lines[:2])


@pytest.mark.parametrize(
    "edit, sound",
    [
        ("DELETE FROM records WHERE seq = 3", 3),
        ("DELETE FROM records WHERE seq = 5", 5),
        ("UPDATE records SET line = replace(line, '2030', '2031') WHERE seq = 4", 4),
    ],
)
def test_it_stops_at_a_missing_or_changed_record(sealcell, edit, sound):
    log = Log().task("a").install(sealcell.state)
    edit_database(sealcell, edit)
    done = followed(sealcell)
    assert (done.returncode, done.stdout.splitlines()) == (2, log.lines[:sound])
    assert f"record {sound} " in done.stderr.decode()


def test_a_log_that_was_replaced_is_an_error(sealcell, tmp_path):
    bulky_log().install(sealcell.state)
    with following(sealcell) as follower:
        host.wait_until(lambda: waits_in(follower, "pipe"), "the pipe to fill")
        shutil.rmtree(sealcell.state)
        Log().task("a").task("b").task("c").install(sealcell.state)
        assert b'"task":"c"' not in follower.stdout.read()
        assert follower.wait(60) == 2 and b"replaced?" in follower.stderr.read()


@pytest.mark.parametrize(
    "options, message",
    [
        (["--from", 7], "has only 6 records"),
        (["--from", 3, "--prev", "ab" * 32], "not those that were followed"),
        (["--from", -1], "not a record's seq"),
        (["--from", 2**64 - 1], "not a record's seq"),
        (["--from", 3, "--prev", "xy" * 32], "not a hash"),
        (["--prev", "ab" * 32], "needs --from"),
        (["--format", "cef"], "not jsonl or ocsf"),
        (["--archive", "absent"], "cannot read the archive"),
    ],
)
def test_a_start_that_cannot_be_is_refused(sealcell, options, message):
    Log().task("a").install(sealcell.state)
    done = followed(sealcell, *options)
    assert (done.returncode, done.stdout) == (2, b"") and message in done.stderr.decode()
