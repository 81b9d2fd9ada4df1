"""What the records and their readers say in the cases where it is easy to mislead."""

import csv
import hashlib
import io
import json
import re

import pytest
from support.audit_model import WHOLE_LIFE, Log
from support.audit_samples import HOSTILE, busy_log, on_day

CALLER = {"token": "0a1b2c3d", "peer": {"address": "192.0.2.7"}}


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def entered(sealcell, state):
    return [record for record in sealcell.records() if record.get("state") == state][-1]


def exceptions(sealcell):
    page = sealcell("audit", "report").stdout
    return dict(re.findall(r'class="exception"><h3>([^:]+): (\d+)', page))


def at(second):
    return {"time": f"2030-01-01T00:00:{second:02}.000000Z"}


@pytest.mark.parametrize("printed, is_cut", [(1024, False), (1025, True)])
def test_the_digest_of_cut_output_is_marked(sealcell, printed, is_cut):
    limit = "limits { output 1KiB }"
    sealcell("run", "--json", "--with", limit, "--", "head", "-c", str(printed), "/dev/zero")
    assert entered(sealcell, "destroying")["output"] == {
        "stdout_sha256": sha256("\0" * 1024),
        "stdout_bytes": 1024,
        "stderr_sha256": sha256(""),
        "stderr_bytes": 0,
        "truncated": is_cut,
    }
    shown = sealcell("audit", "show", entered(sealcell, "created")["task"]).stdout
    assert ("cut short" in shown) == is_cut


@pytest.mark.parametrize("printed, is_cut", [(10, False), (11, True)])
def test_cut_output_is_pointed_out_in_records_without_the_mark(sealcell, printed, is_cut):
    end = {"output": {"stdout_sha256": "0" * 64}, "usage": {"output_bytes": printed}}
    log = Log().task("t", created={"limits": {"output_bytes": 10}}, destroying=end)
    log.install(sealcell.state)
    assert ("cut short" in sealcell("audit", "show", "t").stdout) == is_cut


@pytest.mark.parametrize("size", [63, 64])
def test_a_requests_stdin_has_a_salted_digest_if_it_could_be_a_password(sealcell, size):
    given = "x" * size
    request = json.dumps({"command": ["cat"], "stdin": given})
    for options in [], ["--with", "audit { command digest }"]:
        result = json.loads(sealcell("run", *options, "--request", "-", input=request).stdout)
        recorded = entered(sealcell, "created")["stdin"]
        if size >= 64 and not options:
            assert recorded == {"size": size, "sha256": sha256(given)}
        else:
            assert recorded == {"size": size, "salted_sha256": sha256(result["salt"] + given)}
            assert result["salt"] not in sealcell("audit", "export").stdout
        assert "stdin_relayed" not in entered(sealcell, "destroying")


@pytest.mark.parametrize("size", [63, 64, 300000])
def test_relayed_stdin_has_a_digest_unless_it_could_be_a_password(sealcell, size):
    assert sealcell("run", "--", "wc", "-c", input="x" * size).stdout.strip() == str(size)
    digest = {"sha256": sha256("x" * size)} if size >= 64 else {}
    assert entered(sealcell, "destroying")["stdin_relayed"] == {"size": size} | digest


def test_relayed_stdin_covers_only_what_the_task_consumed(sealcell):
    sealcell("run", "--", "head", "-c", "100", input="x" * 100 + "y" * 50)
    expected = {"size": 100, "sha256": sha256("x" * 100), "offered": 150}
    assert entered(sealcell, "destroying")["stdin_relayed"] == expected


def test_a_replay_does_not_give_a_short_stdin_away(sealcell):
    sealcell("run", "--record", "--task-id", "first", "--", "cat", input="pin")
    assert sealcell("replay", "first").returncode == 0
    assert sorted(entered(sealcell, "created")["stdin"]) == ["salted_sha256", "size"]


def test_a_mistyped_command_is_no_exception(sealcell):
    assert sealcell("run", "--", "nosuchcommand").returncode == 127
    assert exceptions(sealcell) == {}
    assert " not run " in sealcell("audit", "log").stdout


def test_crashes_are_told_from_failed_setups_and_late_commits(sealcell):
    late = {"recovered": True}
    log = Log().task("late", every=late, destroying={"usage": {"wall_time_ms": 1}})
    log.task("orphan", destroying=late)
    failed = {"reason": "failed", "exit_code": None, "message": "cannot mount"}
    log.task("unmade", (*WHOLE_LIFE[:2], "failed", *WHOLE_LIFE[4:]), failed=failed)
    log.task("starved", created={"limits": {}}, collecting={"reason": "memory"})
    log.task("lossy", destroying={"omitted": {"network": "0" * 64}})
    log.install(sealcell.state)
    expected = {"Crashed": "1", "Setup failed": "1", "Traffic not fully recorded": "1"}
    assert exceptions(sealcell) == expected
    assert "cannot mount" in sealcell("audit", "show", "unmade").stdout.split("\n\n")[0]


def test_a_cell_is_closed_and_counts_only_commands_that_began(sealcell):
    log = Log().task("c", WHOLE_LIFE[:3], created={"cell": {"idle_ms": 1}, "caller": CALLER})
    for end in ({"exit_code": 1}, {"message": "the command never began: it was cancelled"}):
        log.add(type="exec", task="c")
        log.add(type="exec_end", task="c", **end)
    log.task("c", WHOLE_LIFE[3:]).install(sealcell.state)
    answers = " ".join(sealcell("audit", "show", "c").stdout.split("\n\n")[0].split())
    assert "(a cell: 1 command) Caller token 0a1b2c3d from 192.0.2.7 " in answers
    assert "Outcome closed" in answers
    assert sealcell("audit", "erase", "c", "--reason", "why").returncode == 0
    shown = sealcell("audit", "show", "c").stdout
    assert "(an erased cell: 1 command)" in shown and "it was cancelled" not in shown


def test_a_search_says_that_archived_records_were_not_searched(sealcell, tmp_path):
    sealcell("run", "--", "true")
    assert sealcell("audit", "log").stderr == ""
    sealcell("audit", "archive", "--keep", "0", str(tmp_path / "old.jsonl"))
    listed = sealcell("audit", "log", "--outcome", "ok")
    assert "not searched: 6 records archived" in listed.stderr
    assert json.loads(sealcell("audit", "log", "--json").stdout)["absent_records"] == 6
    joined = (tmp_path / "old.jsonl").read_text() + sealcell("audit", "export").stdout
    listed = sealcell("audit", "log", "--export", "-", input=joined)
    assert listed.stderr == "" and "* archive: records 0 to 5 moved to " in listed.stdout


def backward_times(sealcell, log):
    log.install(sealcell.state)
    verdict = json.loads(sealcell("audit", "verify", "--json").stdout)
    assert verdict["verified"]
    for command in ("verify", "report"):
        is_noticed = "times run backwards" in sealcell("audit", command).stdout
        assert is_noticed == ("backward_times" in verdict)
    return verdict.get("backward_times")


def test_a_clock_set_back_during_a_task_is_noticed(sealcell):
    log = Log().task("t", WHOLE_LIFE[:4], every=at(9)).task("t", WHOLE_LIFE[4:], every=at(8))
    assert backward_times(sealcell, log) == {"count": 1, "record": 4}


def test_a_clock_set_back_between_tasks_is_noticed_once(sealcell):
    log = Log().task("a", every=at(9)).task("b", every=at(1)).task("c", every=at(2))
    assert backward_times(sealcell, log) == {"count": 1, "record": 9}


def test_records_that_were_committed_late_are_in_order(sealcell):
    log = Log().task("slow", WHOLE_LIFE[:3], every=at(1)).task("quick", every=at(9))
    log.task("slow", WHOLE_LIFE[3:], every=at(2))
    log.task("saved", every=at(3) | {"recovered": True})
    log.task("queued", WHOLE_LIFE[:3], every=at(4)).task("queued", WHOLE_LIFE[3:], every=at(10))
    assert backward_times(sealcell, log) is None


def eventful_log():
    log = busy_log()
    log.add(type="service", **on_day(1, event="reloaded", stale={"acme": HOSTILE}))
    examples = [{"route": "POST /v1/tasks", "caller": CALLER}]
    refused = {"code": "widens_policy", "count": 1, "tenant_name": "acme", "examples": examples}
    log.add(type="refused", **on_day(2, **refused))
    act = {"phase": "done", "action": "remove", "kind": "image", "name": "old", "cause": "command"}
    log.add(type="store", **on_day(3, caller={"uid": 7}, **act))
    for event in ("prepared", "quarantined"):
        log.add(type="sandbox", **on_day(4, sandbox="s1", tenant="acme", event=event))
    log.add(type="novel", **on_day(5, colour="red"))
    return log


def test_events_obey_the_filters_of_time_and_tenant(sealcell):
    eventful_log().install(sealcell.state)
    expected = {
        "": ["service", "refused", "store", "sandbox", "novel"],
        "--tenant acme": ["refused", "sandbox"],
        "--since 2030-01-02 --until 2030-01-03": ["refused", "store"],
        "--outcome ok": [],
    }
    for options, types in expected.items():
        args = options.split()
        for only in ([], ["--events"]):
            listed = json.loads(sealcell("audit", "log", "--json", *only, *args).stdout)
            assert [event["type"] for event in listed.get("events", [])] == types
        assert re.findall(r"Z  \* (\w+)", sealcell("audit", "log", *args).stdout) == types
        page = sealcell("audit", "report", *args).stdout
        assert re.findall(r"<h3>(\w+)</h3><table", page) == types


def test_events_are_described_as_text_and_stay_out_of_rows_of_tasks(sealcell):
    eventful_log().install(sealcell.state)
    listed = sealcell("audit", "log", "--events", "--format", "csv").stdout
    assert [row["description"] for row in csv.DictReader(io.StringIO(listed))][1:] == [
        "widens_policy: 1 request, to POST /v1/tasks by token 0a1b2c3d from 192.0.2.7",
        "done: remove image old (command), by sealcell running as uid 7",
        "spare s1 quarantined",
        "colour red",
    ]
    assert "\x1b" not in sealcell("audit", "log").stdout
    assert "<img" not in sealcell("audit", "report").stdout
    assert len(sealcell("audit", "log", "--format", "jsonl").stdout.splitlines()) == 7
    assert len(sealcell("audit", "log", "--format", "csv").stdout.splitlines()) == 8


def test_a_flood_of_events_is_capped_and_hides_no_other_type(sealcell):
    log = Log()
    log.add(type="service", event="started")
    for _ in range(1001):
        log.add(type="refused", code="unauthorized", count=1)
    log.install(sealcell.state)
    listed = json.loads(sealcell("audit", "log", "--json").stdout)
    assert (len(listed["events"]), listed["earlier_events"]) == (1000, 2)
    page = sealcell("audit", "report").stdout
    assert "Showing 101 of 1002 events" in page and "<bdi>started</bdi>" in page
