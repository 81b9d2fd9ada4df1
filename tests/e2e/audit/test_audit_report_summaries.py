"""The report's summaries, its history of policy changes, and its groups of exceptions."""

import html
import json
import re

import pytest
from e2e.audit.test_witnesses import run_task, set_up
from e2e.audit.witness_model import small_witness
from support.audit_model import POLICY, WHOLE_LIFE, Log
from support.audit_samples import add_cell, decision, on_day

TIMED_OUT = (*WHOLE_LIFE[:3], "timeout", *WHOLE_LIFE[4:])


def report(sealcell, *args):
    done = sealcell("audit", "report", *args)
    assert done.returncode == 0, done.stderr
    return done.stdout


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", markup)).split()).replace(" ,", ",")


def section(page, name):
    return re.search(f'<section id="{name}">(.*?)</section>', page, re.S)[1]


def rows(page, table):
    body = re.search(f'<div id="{table}">.*?<tbody>(.*?)</tbody>', page, re.S)[1]
    return [words(row) for row in body.strip().splitlines()]


def changes(page):
    return [words(each) for each in section(page, "changes").split('<div class="change">')[1:]]


def refusal(name):
    return {"network": [], "denials": [decision(name, "dns", False, reason="no_rule")]}


@pytest.fixture
def two_tenants(sealcell):
    used = [
        decision("git.example.org:443", count=2, bytes_sent=1024),
        decision("forge GET git.example.org:443", "credential", count=5),
        decision("forge PUT git.example.org:443", "credential"),
    ]
    beyond = decision("forge DELETE git.example.org:443", "credential", False, reason="upgrade")
    ann, bob = ({"caller": {"token": digit * 8}} for digit in "12")
    log = Log().task("a", every=on_day(3, tenant="acme"), created=ann, destroying={"network": used})
    traffic = {"network": used, "denials": [beyond]}
    failed = {"collecting": {"exit_code": 1}, "destroying": traffic}
    log.task("b", every=on_day(1, tenant="acme"), created=ann, **failed)
    log.task("c", every=on_day(2), created={"caller": {"uid": 7}}, destroying={"network": used[:2]})
    add_cell(log, "cell", ann, ann | {"command": ["ls"]}, bob | {"command": ["id"]})
    return log.install(sealcell.state)


def test_the_summaries_count_each_task_once_and_keep_tenants_credentials_apart(
    sealcell, two_tenants
):
    page = report(sealcell)
    span, second = "2030-01-01 to 2030-01-03", "2030-01-02"
    assert rows(page, "tenants") == [
        f"default medium 2 2 0 0 {second}",
        f"acme medium 2 0 1 1 {span}",
    ]
    assert rows(page, "callers") == [
        f"token 11111111 acme, default 3 1 {span}",
        f"token 22222222 default 1 1 {second}",
        f"uid 7 default 1 0 {second}",
    ]
    assert rows(page, "by-policy") == [f"medium {POLICY['sha256'][:12]} acme, default 4 1 1 {span}"]
    assert rows(page, "credentials") == [
        f"forge of acme git.example.org:443 2 12 1 {span}",
        f"forge of default git.example.org:443 1 5 0 {second}",
    ]
    reached = f"git.example.org:443 acme, default 3 6 3.0 KiB 2.6 KiB {span}"
    assert rows(page, "destinations") == [reached]
    assert rows(page, "refusals") == ["git.example.org:443 upgrade 1 1 2030-01-01"]
    assert "acme" not in report(sealcell, "--tenant", "default")


def test_a_flood_of_destinations_is_capped_and_the_page_says_so(sealcell):
    flood = [decision(f"h{number}.example.org:443") for number in range(20001)]
    flood[7]["bytes_sent"] = 5 << 20
    Log().task("flood", destroying={"network": flood}).install(sealcell.state)
    page = report(sealcell)
    assert "Showing 25 of 20000" in page and "Only the first 20000 were counted" in page
    assert rows(page, "destinations")[0].startswith("h7.example.org:443 default 1 1 5.0 MiB")


def test_exceptions_are_grouped_by_cause_with_their_commands(sealcell):
    log = Log()
    for number, word in enumerate(["ci"] * 3 + ["a", "b", "c"]):
        command = {"command": ["npm", word]}
        log.task(f"t{number}", created=command, destroying=refusal("ads.example.org"))
    log.task("odd", created={"command": ["curl", "x y"]}, destroying=refusal("paste.example.org"))
    log.task("slow", TIMED_OUT, timeout={"reason": "wall_time"})
    stopped = {"type": "exec_end", "exec": 2, "reason": "memory"}
    hog = {"type": "exec", "exec": 2, "command": ["./hog"]}
    add_cell(log, "cell", {}, {"command": ["ls"]}, hog, stopped).install(sealcell.state)
    groups = re.findall('<div class="group">(.*?)</ul>', report(sealcell), re.S)
    assert [words(group).replace(" of default, 2030-01-02", ":") for group in groups] == [
        "ads.example.org 6 tasks: 3 npm ci t2, t1 and earlier 1 npm c t5 1 npm b t4 "
        "1 with other commands",
        "paste.example.org 1 task: 1 curl 'x y' odd",
        "memory 1 task: 1 (in a cell) ./hog cell",
        "wall_time 1 task: 1 make test slow",
    ]


def test_a_change_of_policy_is_shown_with_its_rules_also_from_a_tenants_export(sealcell, tmp_path):
    for number, wall in enumerate(["1m", "1m", "2m", "1m", "2m"]):
        lines = f"limits {{ wall {wall} }}"
        done = sealcell("run", "--task-id", f"t{number}", "--with", lines, "--", "true")
        assert done.returncode == 0, done.stderr
    export = tmp_path / "default.jsonl"
    export.write_text(sealcell("audit", "export", "--tenant", "default").stdout)
    for page in (report(sealcell), report(sealcell, "--tenant-export", export)):
        back, widened = changes(page)
        assert back.endswith("task: t3 Narrower - limits { wall 2m } + limits { wall 1m }")
        assert "task: t2 2 times" in widened
        assert widened.endswith("Wider - limits { wall 1m } + limits { wall 2m }")
        assert section(page, "policies").count("    memory 4GiB\n") == 2
    assert "tenant default" in words(page.split("</section>")[0])
    tasks = json.loads(sealcell("audit", "log", "--json").stdout)["tasks"]
    digests = [task["policy"]["sha256"] for task in tasks[1:3]]
    away = {"SEALCELL_STATE": "/nonexistent"}
    done = sealcell("policy", "diff", "--tenant-export", export, *digests, env=away)
    assert done.stdout.startswith("wider: 1 gained")


def test_changes_follow_the_order_of_starts_and_the_filters(sealcell, tmp_path):
    def under(digit):
        return {"policy": POLICY | {"sha256": digit * 64}}

    log = Log().task("long", WHOLE_LIFE[:3], every=on_day(1), created=under("a"))
    log.task("new", every=on_day(2), created=under("b"))
    log.task("long", WHOLE_LIFE[3:], every=on_day(3))
    for day, digit in ((3, "c"), (4, "d")):
        log.task(f"theirs{day}", every=on_day(day, tenant="acme"), created=under(digit))
    export, checkpoint = tmp_path / "log.jsonl", tmp_path / "checkpoint"
    export.write_bytes(log.export())
    checkpoint.write_text(log.checkpoint())

    def first_tasks(*filters):
        files = ("--export", export, "--checkpoint", checkpoint, "--key", log.key)
        listed = changes(report(sealcell, *files, *filters))
        assert all("cannot be compared" in change for change in listed)
        return [re.search(r"First task: (\w+)", change)[1] for change in listed]

    assert first_tasks() == ["theirs4", "new"]
    assert first_tasks("--tenant", "default") == ["new"]
    assert first_tasks("--since", "2030-01-04") == ["theirs4"]
    assert first_tasks("--until", "2030-01-01") == []
    assert "no policies" in sealcell("audit", "policy", "--tenant-export", export).stderr


def test_the_page_carries_the_cosigned_checkpoint_and_warns_of_later_records(sealcell):
    with small_witness("witness.example.org") as witness:
        _, trust = set_up(sealcell, witness)
        cosigned = sealcell("audit", "witness", "--trust", trust).stdout
    assert "no trust file was given" in report(sealcell)
    page = report(sealcell, "--trust", trust)
    assert "all these records existed by" in page and f"<pre>{cosigned}</pre>" in page
    assert "No witness vouches" not in page
    run_task(sealcell)
    page = report(sealcell, "--trust", trust, "--allow-unwitnessed")
    assert "No witness vouches for the records from 12 on" in page
