"""`policy check`: agreeing with `run`, many files, silenced lints, and SARIF."""

import json
from pathlib import Path

import pytest

MEDIUM = 'extends "medium"\n'
REDUNDANT = "syscalls { allow read }"


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def findings(sealcell, text):
    Path("p.policy").write_bytes((MEDIUM + text).encode())
    reply = json.loads(sealcell("policy", "check", "p.policy", "--json").stdout)
    return [(each["severity"], each["lint"], each["line"]) for each in reply["diagnostics"]]


def run(sealcell, *args):
    return sealcell("run", "--policy", "p.policy", *args, "--", "true").returncode


@pytest.mark.parametrize(
    "text",
    [
        'filesystem { deny "/workspace/.env" optional }',
        'filesystem { read "/workspace" }',
        'filesystem { read "/proc/none" }',
        'filesystem { write "/tmp" }',
        'filesystem { read "/dev" }',
        'filesystem { write "/dev/pts/9" optional }',
        'filesystem { write "/sys/none" optional }',
        'network { allow "a.example" port ' + ", ".join(map(str, range(1, 515))) + " }",
        'filesystem { write "/srv" }; network { allow "a.example" port 443 }; credential c '
        '{ from command "/srv/none"; basic "u"; allow GET "https://a.example/" }',
    ],
    ids=range(9),
)
def test_what_run_refuses_on_every_host_is_an_error(sealcell, text):
    assert findings(sealcell, text + " # sealcell: ignore refused") == [("error", "refused", 2)]
    assert run(sealcell) == 125


def test_no_guest_can_have_a_device_of_the_hosts(sealcell):
    text = 'filesystem { read "/dev/console", "/dev/kmsg", "/dev/fuse" optional }'
    if not any(Path("/dev", name).is_char_device() for name in ("console", "kmsg", "fuse")):
        pytest.skip("this machine has none of these devices")
    assert findings(sealcell, text) == []
    assert set(findings(sealcell, text + "; isolation gvisor")) == {("error", "refused", 2)}


def test_what_run_refuses_only_here_is_a_warning(sealcell, tmp_path):
    Path("d").mkdir()
    text = f'filesystem {{ write "{tmp_path}/d"; deny "{tmp_path}/d/new" optional }}'
    assert findings(sealcell, text) == [("warning", "refused-here", 2)]
    assert run(sealcell) == 125
    Path("d/new").mkdir()
    assert findings(sealcell, text) == []
    text = 'filesystem { deny "/input/.env" optional }'
    assert findings(sealcell, text) == [("warning", "refused-here", 2)]
    assert run(sealcell, "--input", "d") == 125


def test_a_rule_that_works_is_not_said_to_do_nothing(sealcell, tmp_path):
    Path("notes").touch()
    assert findings(sealcell, f'filesystem {{ deny "{tmp_path}/notes" }}') == []
    found = findings(sealcell, 'filesystem { read "/", "/tmp/a", "/dev/null" optional }')
    assert [lint for _, lint, _ in found] == ["home-grant"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text, lines",
    [
        (f"{REDUNDANT} # sealcell: ignore redundant-rule\nsyscalls {{ allow write }}", [3]),
        (f"syscalls {{ allow write }}\n#sealcell: ignore redundant-rule\n# why\n{REDUNDANT}", [2]),
        (f"{REDUNDANT} # sealcell: ignore dead-rule, redundant-rule (kept on purpose)", []),
        (f"{REDUNDANT} # sealcell: ignore dead-rule", [2]),
        (f'{REDUNDANT}; env {{ set "A" "# sealcell: ignore redundant-rule" }}', [2]),
        ("syscalls {\nallow read,\nwrite # sealcell: ignore redundant-rule\nallow close }", [5]),
    ],
)
def test_a_comment_silences_a_lint_at_one_line(sealcell, text, lines, newline):
    assert [line for _, _, line in findings(sealcell, text.replace("\n", newline))] == lines


def test_many_files_are_all_checked_and_the_worst_status_wins(sealcell):
    Path("good").write_text(MEDIUM + REDUNDANT)
    Path("bad").write_text(MEDIUM + "nonsense")
    result = sealcell("policy", "check", "bad", "good", "--json")
    replies = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(each["file"], each["valid"]) for each in replies] == [("bad", False), ("good", True)]
    assert result.returncode == 1
    result = sealcell("policy", "check", "absent", "bad", "good")
    assert result.returncode == 2 and "good: valid" in result.stdout
    assert "[redundant-rule]" in result.stderr


def test_sarif_gives_each_finding_once_with_its_place(sealcell):
    Path("a b#é").write_text('\nenv { set "A" "é"; pass "API_KEY" }')
    Path("one").write_text(MEDIUM + 'include "a b#é"')
    Path("two").write_text(MEDIUM + 'include "a b#é"')
    Path("bad").write_text(MEDIUM + 'filesystem { read "[a](b){0}" }')
    result = sealcell("policy", "check", "--sarif", "one", "two", "bad", "absent")
    log = json.loads(result.stdout)
    (only,) = log["runs"]
    warning, error = only["results"]
    assert (result.returncode, result.stderr, log["version"]) == (2, "", "2.1.0")
    assert only["tool"]["driver"]["rules"] == [{"id": "secret-in-env"}, {"id": "invalid-policy"}]
    assert (warning["ruleId"], warning["level"]) == ("secret-in-env", "warning")
    assert warning["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a%20b%23%C3%A9"},
        "region": {"startLine": 2, "startColumn": 25},
    }
    assert error["level"] == "error" and "'[a] (b){{0}}'" in error["message"]["text"]
    (invocation,) = only["invocations"]
    assert not invocation["executionSuccessful"]
    assert "'absent'" in invocation["toolExecutionNotifications"][0]["message"]["text"]


def test_sarif_of_a_clean_policy_has_no_results(sealcell):
    result = sealcell("policy", "check", "--sarif", "medium")
    assert (result.returncode, json.loads(result.stdout)["runs"][0]["results"]) == (0, [])
    assert sealcell("policy", "check", "--sarif", "--json", "medium").returncode == 2


def test_a_service_version_in_quotes_is_told_to_be_a_number(sealcell):
    Path("c.json").write_text('{"version": "1", "tenants": {}}')
    assert "must be a number" in sealcell("serve", "--check", "--config", "c.json").stderr
