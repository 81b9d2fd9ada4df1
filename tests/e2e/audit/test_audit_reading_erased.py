"""What `log`, `show` and `report` say of an erased task."""

import json

import pytest
from support.audit_model import Log
from support.audit_samples import HOSTILE, add_cell, decision, found

ANN = {"caller": {"token": "0a1b2c3d"}}


@pytest.fixture
def erased(sealcell):
    created = ANN | {"labels": {"user": "canary"}, "network_mode": "policy"}
    traffic = {"network": [], "denials": [decision("canary.example.org", allowed=False)]}
    log = Log().task("gone", created=created | {"command": ["canary"]}, destroying=traffic)
    log.task("offline", created=ANN | {"network_mode": "none"})
    add_cell(log, "cell", ANN | {"network_mode": "none"}, ANN | {"command": ["canary"]})
    log.task("kept", created=ANN, destroying={"network": []}).install(sealcell.state)
    for task in ("gone", "offline", "cell"):
        done = sealcell("audit", "erase", task, "--reason", f"request 7 {HOSTILE[:40]}")
        assert done.returncode == 0, done.stderr


def test_a_search_says_that_erased_tasks_may_match(sealcell, erased):
    for args, note in [
        (("--command", "canary"), "3 more tasks may match: they were erased"),
        (("--label", "user=canary"), "3 more tasks may match: they were erased"),
        (("--destination", "canary.example.org"), "1 more task may match: it was erased"),
        (("--outcome", "refused"), "1 more task may match: it was erased"),
    ]:
        done = sealcell("audit", "log", *args)
        assert done.stdout == "" and note in done.stderr, done.stderr
    assert found(sealcell, "--token", "0a1b2c3d") == "gone offline cell kept"


def test_log_and_show_say_what_was_erased_and_claim_no_more(sealcell, erased):
    listed = sealcell("audit", "log").stdout
    assert "(erased)" in listed and "(an erased cell: 1 command)" in listed
    assert "of task gone, erased by sealcell running as uid" in listed
    answers = " ".join(sealcell("audit", "show", "gone").stdout.split("\n\n")[0].split())
    assert "Command (erased)" in answers and "Reached (erased) Destroyed yes" in answers
    assert "request 7" in answers and "Erasure" not in sealcell("audit", "show", "kept").stdout
    [erasure] = json.loads(sealcell("audit", "show", "gone", "--json").stdout)["erasures"]
    tasks = json.loads(sealcell("audit", "log", "--json").stdout)["tasks"]
    assert (tasks[0]["erased_by"], tasks[3].get("erased_by")) == (erasure["seq"], None)


def test_the_report_lists_erasures_and_what_its_summaries_lack(sealcell, erased):
    page = sealcell("audit", "report").stdout
    assert "<dt>Erasures</dt><dd>3 " in page and "Showing 3 of 3 erasures" in page
    assert "refusals of 3 erased tasks are missing" in page and page.count("request 7") == 3
    assert "canary" not in page and "<img" not in page
