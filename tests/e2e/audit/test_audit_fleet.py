"""One verdict and one page for many nodes, each with its own log and key."""

import json
import os

import pytest
from conftest import Sealcell
from e2e.audit.test_audit import output_of
from e2e.audit.test_audit_keys import add_rotation, run_task, signed_by
from e2e.audit.test_audit_report import browser, view  # noqa: F401
from support.audit_model import Log
from support.audit_samples import HOSTILE, busy_log, on_day


def log_of(node, *tasks, seed=""):
    log = Log(f"{node}{seed}".encode(), f"example.org/{node}")
    for task in tasks:
        log.task(task)
    return log


class Fleet:
    def __init__(self, sealcell, folder):
        self.sealcell = sealcell
        self.now, self.earlier, self.keys = (folder / name for name in ("now", "earlier", "keys"))
        self.now.mkdir()
        self.earlier.mkdir()
        self.keys.touch()
        self.options = ("--fleet", self.now, "--keys", self.keys)
        self.since = ("--since", self.earlier)

    def trust(self, node, key):
        self.keys.write_text(f"{self.keys.read_text()}{node} {key.strip()}\n")

    def put(self, node, log):
        (self.now / f"{node}.jsonl").write_bytes(log.export())
        (self.now / f"{node}.checkpoint").write_text(log.checkpoint())

    def add(self, node, log, earlier=None):
        self.trust(node, log.key)
        self.put(node, log)
        if earlier:
            (self.earlier / f"{node}.checkpoint").write_text(earlier)

    def collect(self, node, host, folder):
        checkpoint = folder / f"{node}.checkpoint"
        checkpoint.write_text(output_of(host, "checkpoint"))
        (folder / f"{node}.jsonl").write_text(output_of(host, "export", "--up-to", checkpoint))

    def verify(self, *args):
        return self.sealcell("audit", "verify", *self.options, *args)

    def verdict(self, *args, status):
        done = self.verify("--json", *args)
        verdict = json.loads(done.stdout)
        assert (done.returncode, verdict["verified"]) == (status, status == 0), verdict
        return verdict | {"nodes": {row["node"]: row for row in verdict["nodes"]}}

    def statuses(self, *args, status):
        rows = self.verdict(*args, status=status)["nodes"]
        return {node: row["status"] for node, row in rows.items()}


@pytest.fixture
def fleet(sealcell, tmp_path):
    return Fleet(sealcell, tmp_path)


@pytest.fixture
def troubled(fleet):
    """A node for each status, which is also its name."""
    histories = {"rolled_back": "a", "forked": "ax", "damaged": "ab", "sound": "abc"}
    for node, tasks in histories.items():
        fleet.add(node, log_of(node, *tasks), log_of(node, *"ab").checkpoint())
    export = fleet.now / "damaged.jsonl"
    export.write_bytes(export.read_bytes().replace(b"make", b"fake"))
    fleet.trust("missing", log_of("missing").key)
    fleet.put("unknown", log_of("unknown", "a"))
    return fleet


def test_real_nodes_verify_from_their_first_moment_and_across_a_rotation(fleet, tmp_path):
    hosts = {node: Sealcell(tmp_path / node) for node in ("busy.example.org", "idle.jsonl")}
    for node, host in hosts.items():
        fleet.trust(node, output_of(host, "keygen", tmp_path / f"{node}.key"))
        output_of(host, "init", "--key", tmp_path / f"{node}.key")
        fleet.collect(node, host, fleet.earlier)
    busy = hosts["busy.example.org"]
    assert run_task(busy).returncode == 0
    new_key = output_of(busy, "rotate")
    for node, host in hosts.items():
        fleet.collect(node, host, fleet.now)
    before = fleet.verdict(*fleet.since, status=0)
    fleet.trust("busy.example.org", new_key)
    verdict = fleet.verdict(*fleet.since, status=0)
    assert verdict["totals"] == before["totals"] and verdict["rollback_checked"]
    assert [row["tasks"] for row in verdict["nodes"].values()] == [1, 0]
    assert not fleet.sealcell.state.exists()


def test_totals_add_up_and_tasks_of_concern_name_their_node(fleet):
    fleet.add("a", busy_log())
    fleet.add("b", log_of("b", "fine").task("late", ("created",)))
    (fleet.now / "notes.txt").write_text("other files are ignored")
    totals = {"nodes": 2, "sound": 2, "records": len(busy_log().lines) + 7, "archived": 0}
    totals |= {"tasks": 9, "unfinished": 2, "quarantined": 1, "weakened": 1}
    assert fleet.verdict(status=0)["totals"] == totals
    text = fleet.verify().stdout
    assert text.startswith("Verified: 2 of 2 nodes sound.\n")
    assert "9 tasks, 2 unfinished, 1 quarantined, 1 weakened" in text
    assert "1 unfinished task on b:\n  late (created)\n" in text


def test_every_node_is_judged_and_only_sound_ones_count(troubled):
    verdict = troubled.verdict(*troubled.since, status=1)
    assert [row["status"] for row in verdict["nodes"].values()] == list(verdict["nodes"])
    assert [node for node, row in verdict["nodes"].items() if row["verified"]] == ["sound"]
    assert (verdict["totals"]["nodes"], verdict["totals"]["tasks"]) == (6, 3)
    assert troubled.verify(*troubled.since).stdout.startswith(
        "NOT VERIFIED: 1 of 6 nodes sound, 1 missing, 1 rolled back, 1 forked, 1 damaged, 1 unknown"
    )


def test_dropping_a_node_from_the_list_does_not_hide_it(fleet):
    fleet.add("a", log_of("a"))
    (fleet.earlier / "gone.checkpoint").write_text(log_of("gone").checkpoint())
    assert fleet.statuses(*fleet.since, status=1) == {"a": "sound", "gone": "missing"}


def test_the_verdict_says_where_a_rollback_could_not_have_been_seen(fleet):
    fleet.add("old", log_of("old", "a"), log_of("old").checkpoint())
    assert "could not have been seen" in fleet.verify().stdout
    assert "could not have been seen" not in fleet.verify(*fleet.since).stdout
    fleet.add("new", log_of("new"))
    assert "could not have been seen on 1 node" in fleet.verify(*fleet.since).stdout
    verdict = fleet.verdict(*fleet.since, status=0)
    checked = {node: row["rollback_checked"] for node, row in verdict["nodes"].items()}
    assert checked == {"new": False, "old": True} and not verdict["rollback_checked"]


@pytest.mark.parametrize("tasks", ["", "a"])
def test_one_nodes_log_does_not_pass_for_anothers(fleet, tasks):
    fleet.add("a", log_of("a", *tasks))
    fleet.add("b", log_of("b", *tasks))
    fleet.put("b", log_of("a", *tasks))
    assert "log of node a" in fleet.verdict(status=1)["nodes"]["b"]["message"]
    fleet.put("b", Log(b"a", "example.org/b"))
    assert fleet.statuses(status=1) == {"a": "sound", "b": "damaged"}


def test_a_log_that_starts_again_is_noticed_with_the_same_key_or_a_new_one(fleet):
    fleet.add("same", log_of("same"), log_of("same", "a").checkpoint())
    fleet.add("new", log_of("new"), log_of("before", "a").checkpoint())
    assert fleet.statuses(*fleet.since, status=1) == {"new": "forked", "same": "rolled_back"}


@pytest.mark.parametrize("order", [1, -1])
def test_a_retired_key_cannot_undo_a_listed_rotation(fleet, order):
    log, new = log_of("a", "one"), log_of("a", seed="next")
    for signer in [log, new][::order]:
        fleet.trust("a", signer.key)
    fleet.put("a", log)
    assert fleet.statuses(status=1) == {"a": "rolled_back"}
    add_rotation(log, log, new)
    signed_by(new, log)
    fleet.put("a", new)
    assert fleet.statuses(status=0) == {"a": "sound"}
    fleet.trust("a", log_of("a", seed="later still").key)
    assert fleet.statuses(status=1) == {"a": "rolled_back"}


def test_a_failed_collection_is_damage(fleet):
    for node in "abc":
        fleet.add(node, log_of(node, "task"))
    (fleet.now / "a.checkpoint").unlink()
    (fleet.now / "b.checkpoint").write_text("")
    (fleet.now / "c.jsonl").write_text("")
    rows = fleet.verdict(status=1)["nodes"].values()
    assert [row["damage"]["kind"] for row in rows] == ["unsigned", "signature", "truncated"]


def test_what_cannot_be_read_exits_2_unless_another_node_fails(fleet):
    fleet.add("a", log_of("a"), "no checkpoint")
    fleet.add("b", log_of("b"))
    fleet.add("c", log_of("c"))
    (fleet.now / "b.jsonl").unlink()
    os.mkfifo(fleet.now / "b.jsonl")
    expected = {"a": "unchecked", "b": "unchecked", "c": "sound"}
    assert fleet.statuses(*fleet.since, status=2) == expected
    fleet.trust("d", log_of("d").key)
    assert fleet.statuses(*fleet.since, status=1) == expected | {"d": "missing"}


def test_archived_records_are_said_to_be_unchecked(fleet, tmp_path):
    host = Sealcell(tmp_path / "host")
    fleet.trust("a", log_of("a", "one", "two").install(host.state).key)
    output_of(host, "archive", "--keep", 6, tmp_path / "archive")
    fleet.collect("a", host, fleet.now)
    assert fleet.verdict(status=0)["totals"]["archived"] == 6
    assert "6 records archived, and not checked here" in fleet.verify().stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_list_is_read_as_an_editor_saves_it(fleet, encoding, end):
    a, b = log_of("a"), log_of("b")
    fleet.put("a", a)
    fleet.put("b", b)
    lines = [f"a\t{a.key}  # rack 1", "", "  # rack 2", f"a {a.key}", f" b  {b.key} "]
    fleet.keys.write_bytes(end.join(lines).encode(encoding))
    assert fleet.statuses(status=0) == {"a": "sound", "b": "sound"}


A = log_of("a")
BAD_LISTS = {
    "it lists no key": "# nobody\n",
    "line 1: expected a node's name": A.key,
    "line 2: expected a node's name": f"\na {A.key} {A.key}",
    "line 1: not a verifier key": f"a PRIVATE+KEY+{A.key_text(A.seed)}",
    "line 2: b has the same key as a": f"a {A.key}\nb {Log(b'a', 'renamed').key}",
    "b has the same origin as a": f"a {A.key}\nb {log_of('a', seed='2').key}",
    "a has keys of two logs": f"a {A.key}\na {log_of('b').key}",
    "no '/'": f"../a {A.key}",
    "at most 244 bytes": f"{'a' * 245} {A.key}",
    "cap of 10000 keys": f"a {A.key}\n" * 10001,
}


@pytest.mark.parametrize("cause", BAD_LISTS)
def test_a_bad_list_gives_no_verdict(fleet, cause):
    fleet.keys.write_text(BAD_LISTS[cause])
    done = fleet.verify()
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr
    assert A.key_text(A.seed) not in done.stderr


@pytest.mark.parametrize("command", ["verify", "report"])
def test_options_that_would_be_ignored_are_refused(sealcell, fleet, command):
    fleet.add("a", A)
    for args, cause in [
        (fleet.options[:2], "go together"),
        (fleet.options[2:], "go together"),
        ((*fleet.options, "--key", A.key), "--key does not go with --fleet"),
        ((*fleet.options, "--since", fleet.now / "a.checkpoint"), "Not a directory"),
    ]:
        done = sealcell("audit", command, *args)
        assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


@pytest.mark.browser
def test_the_page_names_every_node_and_shows_only_sound_tasks(troubled, view):  # noqa: F811
    texts = view(*troubled.options, *troubled.since, status=1)
    assert texts("h2")[:2] == ["NOT VERIFIED", "Nodes"]
    statuses = ["damaged", "forked", "missing", "rolled back", "sound", "unknown"]
    assert texts("#nodes td:nth-child(2)") == statuses
    assert texts(".task h3") == ["c on sound", "b on sound", "a on sound"]


@pytest.mark.browser
def test_the_page_orders_and_links_tasks_across_nodes(fleet, view, browser):  # noqa: F811
    for node, day in [("a", 2), ("b", 3), ("c", 1)]:
        fleet.add(node, log_of(node).task("same", ("created",), every=on_day(day)))
    texts = view(*fleet.options, "--max-tasks", 2)
    assert texts("h2")[0] == "Verified" and "could not have been seen" in texts("#verdict")[0]
    assert texts(".exception span bdi") == ["b", "a"]
    assert texts(".task h3") == ["same on b", "same on a"]
    browser.find_elements("css selector", ".exception a")[-1].click()
    assert texts(":target h3") == ["same on a"] and browser.get_log("browser") == []
    texts = view(*fleet.options, *fleet.since, "--since", "2030-01-03")
    assert texts(".task h3") == ["same on b"] and "1 of 3 tasks" in texts("#filters")[0]


@pytest.mark.browser
def test_hostile_node_names_stay_text(fleet, view):  # noqa: F811
    name = HOSTILE.replace("/", "").replace(" ", "_")
    fleet.add(name, log_of("a").task("open", ("created",)))
    fleet.put("<img src=x>\n\udcff", A)
    texts = view(*fleet.options, status=1)
    shown = name[:-2] + "\\x1b\\u202e"
    assert texts(".task h3") == [f"open on {shown}"] and texts("img") == []
    report = fleet.sealcell("audit", "report", *fleet.options)
    for output in (fleet.verify().stdout, report.stderr):
        assert output.replace("\n", "").isprintable() and "\\xff" in output and ">\n" not in output
    assert set(fleet.statuses(status=1)) == {name, "<img src=x>\n\ufffd"}
