"""Finding tasks in the audit log: filters, formats, exports and one task's story."""

import csv
import io
import json
from datetime import datetime, timedelta, timezone

import pytest
from support.audit_model import POLICY, WHOLE_LIFE, Log
from support.audit_samples import HOSTILE, busy_log, decision, found


@pytest.fixture
def log(sealcell):
    return busy_log().install(sealcell.state)


def test_filters_choose_tasks(sealcell, log):
    expected = {
        "--since 2030-01-06": "stuck open",
        "--until 2030-01-02": "fine fetch",
        "--since 2030-01-02T12:00:00Z --until 2030-01-03T12:00:00Z": "fetch",
        "--since 2030-01-02T14:00:00.000001+02:00 --until 2030-01-03": "broken",
        "--until 2030-01-01T07:00:01-05:00": "fine",
        "--tenant acme": "fetch",
        "--policy loose": "weak",
        f"--policy {POLICY['sha256'][:8].upper()} --backend gvisor": "broken",
        f"--policy sha256:{POLICY['sha256']} --tenant acme": "fetch",
        f"--policy {POLICY['sha256'][:2]}": "",
        "--outcome ok": "fine fetch weak stuck",
        "--outcome failed": "broken slow",
        "--outcome timeout": "slow",
        "--outcome wall_time --outcome weakened": "slow weak",
        "--outcome unfinished": "open",
        "--outcome running": "open",
        "--outcome quarantined": "stuck",
        "--outcome refused": "fetch",
        "--destination API.example.org.": "fetch",
        "--destination api.example.org:443": "fetch",
        "--destination api.example.org:80": "",
        "--destination example.org": "",
        "--destination 192.0.2.7": "fetch",
        "--destination [2001:DB8:0::1]:22": "fetch",
        "--destination lookup.example.org:443": "fetch",
        "--destination vault.example.org": "fetch",
        "--destination ptrace": "",
    }
    assert {args: found(sealcell, *args.split()) for args in expected} == expected


def test_an_age_counts_back_from_now(sealcell):
    log = Log()
    for name, hours in (("old", 25), ("new", 23)):
        moment = datetime.now(timezone.utc) - timedelta(hours=hours)
        log.task(name, every={"time": moment.strftime("%Y-%m-%dT%H:%M:%SZ")})
    log.install(sealcell.state)
    assert (found(sealcell, "--since", "24h"), found(sealcell, "--until", "1d")) == ("new", "old")


def test_a_bad_filter_is_an_error_that_helps(sealcell, log):
    for option, value, help in [
        ("--outcome", "faild", "did you mean 'failed'"),
        ("--outcome", "splendid", "use one of ok, failed"),
        ("--backend", "gvsior", "did you mean 'gvisor'"),
        ("--since", "2030-02-30", "is not a time"),
        ("--since", "2030-01-02T03:04:05", "is not a time"),
        ("--until", "9" * 30 + "d", "is not a time"),
        ("--destination", "https://example.org", "HOST:PORT"),
        ("--destination", "example.org:65536", "HOST:PORT"),
        ("--tenant", "", "empty"),
        ("--format", "xml", "table, jsonl or csv"),
        ("--export", "/nonexistent", "cannot read"),
    ]:
        done = sealcell("audit", "log", option, value)
        assert (done.returncode, done.stdout) == (2, "") and help in done.stderr, done.stderr


def test_a_search_by_destination_owns_up_to_incomplete_evidence(sealcell):
    log = Log().task("whole", destroying={"network": []}).task("open", WHOLE_LIFE[:3])
    log.task("lost", destroying={"network": [], "evidence_lost": True})
    log.task("many", destroying={"network": [decision("*")]}).install(sealcell.state)
    done = sealcell("audit", "log", "--destination", "example.org")
    assert done.stdout == "" and "3 more tasks may match" in done.stderr


def test_json_lines_add_the_traffic_to_what_json_has(sealcell, log):
    lines = sealcell("audit", "log", "--format", "jsonl").stdout.splitlines()
    tasks = [json.loads(line) for line in lines]
    assert tasks[1]["reached"][0] == decision("api.example.org:443", addresses=["192.0.2.7"])
    for task in tasks:
        del task["reached"], task["refused"]
    assert tasks == json.loads(sealcell("audit", "log", "--json").stdout)["tasks"]


def test_csv_keeps_text_as_text(sealcell):
    cells = {
        "=1+1": "'=1+1",
        "+1": "'+1",
        "-1": "'-1",
        " @SUM(A1)": "' @SUM(A1)",
        "a;=1+1": "a;'=1+1",
        'a,"b"': 'a,"b"',
        "\t=1\r\n": "\\t=1\\x0d\\n",
    }
    log = Log()
    for name in cells:
        log.task(name)
    log.install(sealcell.state)
    output = sealcell("audit", "log", "--format", "csv", text=False).stdout.decode()
    assert output.count("\r\n") == output.count("\n") == len(cells) + 1
    rows = list(csv.DictReader(io.StringIO(output), strict=True))
    assert [row["task"] for row in rows] == list(cells.values())
    assert [rows[0][key] for key in ("exit_code", "signal", "last")] == ["0", "", "5"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_export_reads_like_the_log(sealcell, log, tmp_path, encoding):
    export = tmp_path / "log.jsonl"
    export.write_bytes(log.export().decode().replace("\n", "\r\n").strip().encode(encoding))
    for args in [("log",), ("show", "open")]:
        away = sealcell("audit", *args, "--export", export, env={"SEALCELL_STATE": "/nonexistent"})
        assert (away.returncode, away.stdout) == (0, sealcell("audit", *args).stdout)


def test_show_answers_a_reviewers_questions_first(sealcell, log):
    def answers(*args):
        return " ".join(sealcell("audit", "show", *args).stdout.split("\n\n")[0].split())

    fetch = answers("fetch", "--tenant", "acme")
    assert "Command make test Policy medium" in fetch and "Destroyed yes" in fetch
    assert "Reached api.example.org:443" in fetch and "Refused lookup.example.org" in fetch
    assert "Reached not recorded Destroyed NO: its last state is running" in answers("open")
    assert "Weakened memory 1GiB: no cgroup" in answers("weak")
    assert "try --tenant acme" in sealcell("audit", "show", "fetch").stderr


def test_show_does_not_take_destroyed_on_trust_and_shows_unknown_records(sealcell):
    log = Log().task("a", destroyed={"cleanup": {}})
    log.add(type="review", task="a", notes=[{"by": HOSTILE}])
    log.install(sealcell.state)
    shown = sealcell("audit", "show", "a").stdout
    assert "NOT PROVED" in shown and "review  (record 6)" in shown and "by=</dd>" in shown
