"""Finding who asked for what: `audit log` by label, token, credential and command."""

import csv
import hashlib
import io
import json

import pytest
from support.audit_model import Log
from support.audit_samples import HOSTILE, add_cell, decision, found
from support.execs import OpenCell
from support.mcp import Server
from support.service_rig import rig_fixture  # noqa: F401

ANN = {"caller": {"token": "0a1b2c3d", "peer": {"address": "192.0.2.7"}}}
BOB = {"caller": {"token": "99999999", "peer": {"uid": 1000, "pid": 7}}}
DIGEST = {"command_digest": {"salt": "00", "sha256": "11"}}


@pytest.fixture
def log(sealcell):
    log = Log().task("build", created=ANN | {"labels": {"user": "ann", "ticket": "a=b"}})
    wipe = {"command": ["sh", "-c", "rm -rf /data", {"base64": "/2JhZA=="}]}
    traffic = {"network": [decision("forge GET git.example.org:443", "credential")]}
    log.task("wipe", created=BOB | wipe | {"labels": {"user": "bob"}}, destroying=traffic)
    add_cell(
        log,
        "shared",
        ANN | {"labels": {"team": "red"}},
        ANN | {"command": ["ls"], "labels": {"user": "ann"}},
        BOB | {"command": ["rm", "-rf", "/srv"], "labels": {"user": "bob"}},
        {"type": "delete", "path": "notes.txt", "caller": {"token": "77777777"}},
    )
    log.add(type="refused", code="full", count=1, tenant_name="default", examples=[BOB])
    return log.install(sealcell.state)


def test_filters_find_tasks_and_the_commands_in_cells(sealcell, log):
    expected = {
        "--label|user=ann": "build shared",
        "--label|user=an": "",
        "--label|use": "",
        "--label|user=": "",
        "--label|ticket": "build",
        "--label|ticket=a=b": "build",
        "--label|user=ann|--label|user=bob": "build wipe shared",
        "--label|user=ann|--label|team=red": "shared",
        "--token|0A1B2C3D": "build shared",
        "--token|99999999": "wipe shared",
        "--token|77777777": "shared",
        "--command|rm -rf": "wipe shared",
        "--command|sh -c rm -rf": "wipe",
        "--command|sh -c 'rm -rf /data'": "wipe",
        "--command|bad": "wipe",
        "--command|RM": "",
        "--command|/srv|--command|make": "build shared",
        "--credential|FORGE": "wipe",
        "--credential|forg": "",
    }
    assert {args: found(sealcell, *args.split("|")) for args in expected} == expected


def test_a_command_is_not_blamed_on_another_user_of_its_cell(sealcell, log):
    assert found(sealcell, "--command", "rm -rf", "--label", "user=ann") == ""
    assert found(sealcell, "--command", "rm -rf", "--token", "0a1b2c3d") == ""
    assert found(sealcell, "--command", "rm -rf", "--label", "team=red") == "shared"


def test_every_format_says_which_command_matched_and_who_sent_it(sealcell, log):
    def search(*args):
        return sealcell("audit", "log", "--command", "rm -rf", *args).stdout

    by_bob = "by token 99999999 from uid 1000, pid 7; labels user=bob"
    match = f"2030-01-02T03:04:05Z  exec 2: rm -rf /srv  (exit 2; {by_bob})"
    assert search().splitlines()[2::2] == [f"    {by_bob}", f"    {match}"]
    wipe, shared = json.loads(search("--json"))["tasks"]
    assert "matches" not in wipe and shared["matches"] == [log.records[17]]
    rows = csv.DictReader(io.StringIO(search("--format", "csv")))
    assert [(row["caller"], row["labels"], row["matches"]) for row in rows] == [
        ("token 99999999 from uid 1000, pid 7", "user=bob", ""),
        ("token 0a1b2c3d from 192.0.2.7", "team=red", match),
    ]


def test_a_token_finds_its_file_changes_and_refused_requests(sealcell, log):
    changes = sealcell("audit", "log", "--token", "77777777").stdout
    assert "delete notes.txt  (by token 77777777)" in changes and "refused" not in changes
    assert "* refused (default): full" in sealcell("audit", "log", "--token", "99999999").stdout


def test_a_search_owns_up_to_commands_that_it_cannot_read(sealcell):
    log = Log()
    log.add(type="transition", task="hidden", state="created", **DIGEST | ANN)
    add_cell(log, "cell", ANN, BOB | DIGEST).install(sealcell.state)
    done = sealcell("audit", "log", "--command", "rm")
    assert "2 more tasks may match: the log has only digests" in done.stderr
    done = sealcell("audit", "log", "--command", "rm", "--token", "99999999")
    assert "1 more task may match" in done.stderr


def test_a_search_by_token_owns_up_to_tasks_from_before_tokens_were_recorded(sealcell):
    local = {"caller": {"uid": 7}}
    log = add_cell(Log(), "old", local, {"command": ["rm"]})
    log.task("new", ("created",), created=local | {"tenant_seq": 0}).install(sealcell.state)
    done = sealcell("audit", "log", "--token", "99999999", "--json")
    assert "1 more task may match: an older sealcell did not record its token" in done.stderr
    assert json.loads(done.stdout) == {"tasks": [], "unsure_tasks": 1}


def test_a_token_given_by_mistake_is_refused_and_not_repeated(sealcell, log):
    for secret in ("made-up-secret", "ab" * 32):
        done = sealcell("audit", "log", "--token", secret)
        assert done.returncode == 2 and "first 8 digits" in done.stderr
        assert secret not in done.stdout + done.stderr


def test_hostile_labels_and_commands_stay_text(sealcell):
    hostile = {"command": [HOSTILE], "labels": {"a": f"x user=ann {HOSTILE}"}}
    add_cell(Log(), "cell", ANN, hostile).install(sealcell.state)
    shown = sealcell("audit", "log", "--command", "img").stdout
    assert "\x1b" not in shown and "\N{RIGHT-TO-LEFT OVERRIDE}" not in shown
    assert "labels a='x user=ann" in shown


def test_a_replay_and_a_learning_run_have_labels_of_their_own(sealcell):
    ann = ("--label", "user=ann")
    assert sealcell("run", "--task-id", "first", "--record", *ann, "--", "true").returncode == 0
    assert sealcell("replay", "first", "--label", "user=bob").returncode == 0
    assert sealcell("policy", "learn", *ann, "--", "true").returncode == 0
    assert len(found(sealcell, *ann).split()) == 2
    assert len(found(sealcell, "--label", "user=bob").split()) == 1


def test_a_command_that_the_service_ran_in_a_cell_is_found_by_its_token_and_labels(rig):
    client, other = rig.serve({"acme": {"pool": {"max": 0}}, "other": {"pool": {"max": 0}}})
    cell = OpenCell(rig, client, cell_id="shared", labels={"team": "red"})
    cell.run(["true"], labels={"user": "ann"})
    cell.run(["rm", "-f", "notes"], labels={"user": "bob"})
    cell.close()
    token, others = (hashlib.sha256(one.token.encode()).hexdigest()[:8] for one in (client, other))
    search = ("--command", "rm -f", "--label", "team=red")
    last = rig.sealcell("audit", "log", *search, "--token", token).stdout.splitlines()[-1]
    assert f"exec 1: rm -f notes  (exit 0; by token {token} from " in last
    assert last.endswith("labels user=bob)")
    assert found(rig.sealcell, *search, "--token", others) == ""
    assert found(rig.sealcell, *search, "--label", "user=ann") == ""


def test_an_mcp_servers_commands_have_its_labels_and_its_caller(sealcell, tmp_path):
    server = Server([sealcell.program, "mcp", "--label", "user=ann"], sealcell.env, tmp_path)
    try:
        server.ask("initialize", protocolVersion="2025-11-25")
        server.run("echo needle")
    finally:
        server.finish()
    listed = sealcell("audit", "log", "--label", "user=ann", "--command", "echo needle").stdout
    assert "needle" in listed and "(exit 0; by sealcell running as uid" in listed
