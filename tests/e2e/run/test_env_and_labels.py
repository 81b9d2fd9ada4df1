"""What a request's `env` may set, its `labels`, and what the log keeps of both."""

import hashlib
import json
import os
import secrets

import pytest

VALUE = "canary-value"
TOKEN = "ghp_" + secrets.token_hex(18)
CREDENTIAL = """credential api {
    from env "API_KEY"; header "X-Key" "{}"; allow GET "https://api.example.org/a"
}
network { allow "api.example.org" port 443 }"""


def run(sealcell, *options, command=("env",), **fields):
    request = json.dumps({"command": command, **fields})
    return json.loads(sealcell("run", "--request", "-", *options, input=request).stdout)


def created(sealcell):
    return [record for record in sealcell.records() if record.get("state") == "created"]


def test_the_log_has_the_names_and_a_digest_that_only_the_caller_can_confirm(sealcell):
    env = {"B": VALUE, "A": ""}
    results = [run(sealcell, env=env) for _ in range(2)]
    assert f"B={VALUE}" in results[0]["stdout"].splitlines()
    assert "salt" not in run(sealcell)
    first, second, without = created(sealcell)
    assert sorted(first["env"]) == ["names", "salted_sha256"]
    salted = results[0]["salt"] + json.dumps(env, sort_keys=True, separators=(",", ":"))
    assert first["env"]["salted_sha256"] == hashlib.sha256(salted.encode()).hexdigest()
    assert first["env"]["names"] == ["A", "B"]
    assert first["env"] != second["env"]
    assert "env" not in without and "labels" not in without
    exported = sealcell("audit", "export").stdout
    assert VALUE not in exported and results[0]["salt"] not in exported


@pytest.mark.parametrize(
    "lines, name, cause",
    [
        ('commands { allow "env" }; env { set "MODE" "safe" }', "MODE", "only some commands"),
        (CREDENTIAL, "API_KEY", "belongs to the credential 'api'"),
        ('commands { deny "curl" }', "PATH", "cannot set PATH"),
        ('commands { allow "env" }; env { pass "PATH" }', "PATH", "cannot set PATH"),
        ('commands { allow "env" }', "LD_PRELOAD", "allows only some commands"),
        ('commands { deny "curl"; allow "env" }', "BASH_ENV", "allows only some commands"),
    ],
)
def test_a_variable_that_would_widen_the_policy_is_refused(sealcell, lines, name, cause):
    result = run(sealcell, "--with", lines, "--no-network", env={name: VALUE})
    assert result["error"]["code"] == "widens_policy" and cause in result["error"]["message"]
    assert VALUE not in json.dumps(result)


@pytest.mark.parametrize(
    "lines, name",
    [
        (f'commands {{ allow "env" }}; env {{ set "MODE" "{VALUE}" }}', "MODE"),
        ('env { set "MODE" "other" }', "MODE"),
        ('env { pass "MODE" }', "LANG"),
        ('commands { deny "curl" }', "MODE"),
        ('commands { allow "env" }; env { pass "MODE" }', "MODE"),
    ],
)
def test_a_variable_that_the_policy_leaves_open_is_the_requests(sealcell, lines, name):
    sealcell.env[name] = "the-callers"
    printed = run(sealcell, "--with", lines, env={name: VALUE})["stdout"].splitlines()
    assert [line for line in printed if line.startswith(f"{name}=")] == [f"{name}={VALUE}"]


def test_the_command_is_looked_for_in_the_requests_path(sealcell):
    result = run(sealcell, env={"PATH": f"/{VALUE}"})
    assert result["reason"] == "failed" and "env sets PATH" in result["hint"]
    assert VALUE not in json.dumps(result)


def many(count):
    return {f"N{number}": "" for number in range(count)}


@pytest.mark.parametrize(
    "fields, cause",
    [
        ({"env": [f"A={VALUE}"]}, "env: must be an object"),
        ({"env": {f"A={VALUE}": ""}}, "that starts 'A' may have only"),
        ({"env": {"": VALUE}}, "must start with a letter"),
        ({"env": {"1A": VALUE}}, "must start with a letter"),
        ({"env": {"A": 1}}, "A: must be a string"),
        ({"env": {"A": f"{VALUE}\0"}}, "no NUL"),
        ({"env": {"SEALCELL_CREDENTIAL_API": VALUE}}, "reserved"),
        ({"env": {"A" * 129: VALUE}}, "cap of 128 bytes"),
        ({"env": many(257)}, "cap of 256 variables"),
        ({"env": {"A": "x" * (128 * 1024 - 2)}}, "cap of 128 KiB"),
        ({"labels": ["a=b"]}, "labels: must be an object"),
        ({"labels": {"a=b": ""}}, "a key is 1 to 128"),
        ({"labels": {"": ""}}, "a key is 1 to 128"),
        ({"labels": {"a" * 129: ""}}, "a key is 1 to 128"),
        ({"labels": {"a": None}}, "a: must be UTF-8 text"),
        ({"labels": {"a": "\0"}}, "no NUL"),
        ({"labels": {"a": "x" * 1025}}, "cap of 1024 bytes"),
        ({"labels": many(33)}, "cap of 32 labels"),
    ],
)
def test_a_bad_field_is_refused_without_showing_a_value(sealcell, fields, cause):
    error = run(sealcell, **fields)["error"]
    assert error["code"] == "invalid_request" and cause in error["message"]
    assert VALUE not in error["message"]


@pytest.mark.parametrize("env", [many(255) | {"A" * 128: ""}, {"A": "x" * (128 * 1024 - 3)}])
def test_each_cap_can_be_reached(sealcell, env):
    labels = {f"{number:0128}": "é" * 512 for number in range(32)}
    result = run(sealcell, env=env, labels=labels)
    assert {f"{name}={value}" for name, value in env.items()} <= set(result["stdout"].splitlines())
    assert result["labels"] == created(sealcell)[0]["labels"] == labels


def test_a_replay_gets_the_recorded_variables(sealcell):
    first = run(sealcell, "--record", task_id="first", env={"A": VALUE}, command=["printenv", "A"])
    replayed = sealcell("replay", "first", "--json")
    assert replayed.returncode == 0, replayed.stdout
    assert json.loads(replayed.stdout)["stdout"] == first["stdout"] == f"{VALUE}\n"
    assert [record["env"]["names"] for record in created(sealcell)] == [["A"], ["A"]]


def test_labels_of_flags_and_of_the_request_are_signed_and_shown_as_text(sealcell):
    result = run(sealcell, "--label", "ticket=a=b", task_id="one", labels={"user": "\x1b[2Jme"})
    labels = {"ticket": "a=b", "user": "\x1b[2Jme"}
    assert result["labels"] == created(sealcell)[0]["labels"] == labels
    assert json.loads(sealcell("audit", "log", "--json").stdout)["tasks"][0]["labels"] == labels
    story = sealcell("audit", "show", "one").stdout
    assert "ticket=a=b" in story and "[2Jme" in story and "\x1b" not in story
    assert sealcell("audit", "verify").returncode == 0


@pytest.mark.parametrize(
    "flag, cause", [("user", "KEY=VALUE"), ("a=2", "twice"), (os.fsdecode(b"b=\xff"), "UTF-8")]
)
def test_a_bad_label_flag_is_refused(sealcell, flag, cause):
    error = run(sealcell, "--label", flag, labels={"a": "1"})["error"]
    assert error["code"] == "invalid_usage" and cause in error["message"]


@pytest.mark.parametrize("key", ["user", "type", "base64", TOKEN], ids=lambda key: key[:4])
def test_a_token_in_a_label_or_a_name_is_redacted_whatever_the_key(sealcell, key):
    run(sealcell, labels={key: TOKEN}, env={TOKEN: ""})
    assert TOKEN not in sealcell("audit", "export").stdout
    assert created(sealcell)[0]["labels"] == {key.replace(TOKEN, "[redacted]"): "[redacted]"}
