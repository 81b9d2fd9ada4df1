"""The lints of `sealcell policy check`: what they catch, and what they leave alone."""

import json
import random
import re
from pathlib import Path

import pytest
from conftest import ROOT

MEDIUM = 'extends "medium"\n'
OWN_SYSCALLS = "syscalls { allow @default }\n"


@pytest.fixture
def check(sealcell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sealcell.env["HOME"] = str(tmp_path / "home")

    def run(text, *args):
        Path("p.policy").write_text(text)
        result = sealcell("policy", "check", "p.policy", "--json", *args)
        reply = json.loads(result.stdout)
        assert result.returncode == (0 if reply["valid"] else 1)
        return reply

    return run


def lints(reply):
    assert all(each["help"] for each in reply["diagnostics"])
    return [each["lint"] for each in reply["diagnostics"] if each["lint"] != "missing-path"]


CASES = [
    ('filesystem { read "/a/b"; deny "/a" }', "dead-rule"),
    ('filesystem { read "/a"; deny "/a" }', "dead-rule"),
    ('filesystem { read "/a"; deny "/ab" }', None),
    ('filesystem { read "/a"; deny "/a/b" }', None),
    ('filesystem { deny "/a" optional; deny "~/.ssh", "/usr/bin/cc", "/etc/fonts" }', None),
    ('filesystem { write "/a"; read "/a/b" }', "redundant-rule"),
    ('filesystem { exec "/a"; read "/a" }', "redundant-rule"),
    ('filesystem { read "/a", "/a/" }', "redundant-rule"),
    ('filesystem { read "/a"; deny "/a/b", "/a/b/c" }', "redundant-rule"),
    ('filesystem { read "/a", "/ab"; write "/a/b"; exec "/a/b/c" }', None),
    ('filesystem { read "/a"; readonly "/a/b" }', "dead-rule"),
    ('filesystem { write "/a"; readonly "/a/b" }', None),
    ('filesystem { write "/a/b"; readonly "/a" }', None),
    ('filesystem { deny workspace "a"; allow workspace "a/b" }', "dead-rule"),
    ('filesystem { deny untracked workspace "a"; allow workspace "a/b" }', None),
    ('filesystem { deny workspace "**/*.db", "a/b.db" }', "redundant-rule"),
    ('filesystem { readonly workspace "a", "a/b" }', "redundant-rule"),
    ('filesystem { readonly workspace "a*", "ab"; deny workspace "ab" }', None),
    ('filesystem { read "~" }', "home-grant"),
    ('filesystem { read "/" }', "home-grant"),
    ('filesystem { read "/home/someone" }', "home-grant"),
    ('filesystem { read "~"; deny "~/.ssh" }', "home-grant"),
    ('filesystem { read "~/.ssh/id_ed25519" }', "key-grant"),
    ('filesystem { read "/root/.aws" }', "key-grant"),
    ('filesystem { read "/etc" }', "key-grant"),
    ('filesystem { read "~/.config"; deny "~/.config/gh" }', "key-grant"),
    ('filesystem { read "~/.config"; deny "~/.config/gh", "~/.config/gcloud" }', None),
    ('filesystem { read "~/.sshfs", "~/project", "/home/someone/data", "/etc/hosts" }', None),
    ('filesystem { write "/var/run/docker.sock" }', "socket-grant"),
    ('filesystem { read "/run/user/1000" }', "socket-grant"),
    ("syscalls { allow keyctl; deny keyctl }", "dead-rule"),
    ("syscalls { allow mount; kill @mount }", "dead-rule"),
    ("syscalls { deny mount; kill @mount }", "dead-rule"),
    ("syscalls { allow bpf if arg0 < 9; deny bpf if arg0 < 5; kill bpf if arg0 > 4 }", "dead-rule"),
    ("syscalls { allow bpf if arg0 < 9; deny bpf if arg0 < 5; kill bpf if arg0 > 5 }", None),
    ("syscalls { allow @mount; deny mount }", None),
    ("syscalls { allow keyctl if arg0 == 1 and arg0 == 2 }", "never-true"),
    ("syscalls { deny mmap if arg2 & 1 == 2 }", "never-true"),
    ("syscalls { allow read }", "redundant-rule"),
    ("syscalls { allow socket if arg0 == AF_UNIX }", "redundant-rule"),
    ("syscalls { allow mount, @mount }", "redundant-rule"),
    ("syscalls { allow keyctl if arg0 < 2; allow keyctl if arg0 <= 1 }", "redundant-rule"),
    ("syscalls { allow socket }", None),
    ("syscalls { deny socket, personality }", None),
    ("syscalls { allow @default; deny ptrace, @mount; kill @module }", None),
    ("syscalls { deny clone3 errno ENOSYS }", None),
    ("syscalls { deny socket unless arg0 == AF_UNIX }", None),
    ('network { allow "*.example.org", "a.b.example.org" port 443 }', "redundant-rule"),
    ('network { allow "*.example.org", "*.a.example.org" port 443 }', "redundant-rule"),
    ('network { allow "*.example.org", "example.org", "anexample.org" port 443 }', None),
    ('network { allow "*.example.org" port 80; allow "a.example.org" port 443 }', None),
    ('network { allow "a.example" port 1 at "10.0.0.0/8", "10.20.0.0/16" }', "redundant-rule"),
    ('network { allow "a.example" port 1 at "10.0.0.0/16", "10.20.0.0/16" }', None),
    ('network { allow "*.a.example" port 1; allow "b.a.example" port 1 at "10.0.0.0/8" }', None),
    ('commands { allow "/bin/sh", "make"; deny "sh" }', "dead-rule"),
    ('commands { allow "make"; deny "sh", "bash" }', None),
    ('artifacts { allow "report.json" }', "redundant-rule"),
    ('artifacts { remove allow "**"; allow "dist/**", "dist/a/*.js" }', "redundant-rule"),
    ('artifacts { remove allow "**"; allow "*.xml", "a.xml" }', "redundant-rule"),
    ('artifacts { remove allow "**"; allow "*", "dist/*", "out/**", "a/b.xml" }', None),
    ('artifacts { release "t/**", "t/a.key" }', "redundant-rule"),
    ('artifacts { release "t/a.key" }', None),
    ('env { pass "GITHUB_TOKEN" }', "secret-in-env"),
    ('env { pass "AWS_SECRET_ACCESS_KEY" }', "secret-in-env"),
    ('env { set "DB_PASSWORD" "test" }', "secret-in-env"),
    ('env { pass "TOKENIZERS_PARALLELISM", "PWD", "COMPASS", "TOKEN_FILE" }', None),
    ('env { set "USE_TOKEN" "false"; set "URL" "https://example.org:8/a@b" }', None),
    ('credential c { from env "T"; basic "u"; allow GET "https://a.example" }', "credential-host"),
    ("threat high", "threat-isolation"),
    ("threat critical; isolation gvisor", "threat-isolation"),
    ("threat high; isolation microvm", None),
    ("threat critical; isolation microvm; accept emulation", "threat-emulation"),
]


@pytest.mark.parametrize("text, lint", CASES)
def test_a_rule_gets_its_lint_or_none(check, text, lint):
    reply = check(MEDIUM + text)
    assert lints(reply) == ([lint] if lint else [])
    assert {each["file"] for each in reply["diagnostics"]} <= {"p.policy"}
    assert reply["valid"] == (lint not in ("threat-isolation", "credential-host"))


def test_a_syscall_deny_is_dead_only_where_nothing_is_inherited(check):
    assert lints(check(OWN_SYSCALLS + "syscalls { deny mount }")) == ["dead-rule"]
    assert lints(check(OWN_SYSCALLS + "syscalls { deny mount errno ENOSYS; kill bpf }")) == []


def test_a_child_may_narrow_its_parent_but_not_restate_it_in_part(check):
    Path("parent.policy").write_text(
        MEDIUM + 'filesystem { read "/a", "~/.aws"; deny "/a/x" }; syscalls { allow ptrace }'
    )
    child = 'extends "parent.policy"; filesystem { deny "~/.aws" }\n'
    assert lints(check(child + "syscalls { deny ptrace }")) == []
    assert lints(check(child + 'filesystem { read "/a/b" }')) == ["redundant-rule"]
    assert lints(check(child, "--with", 'filesystem { write "/a/x/y" }')) == ["dead-rule"]


def test_links_are_followed(check, tmp_path):
    for folder in ("home/.ssh", "data/private", "tree"):
        (tmp_path / folder).mkdir(parents=True)
    Path("keys").symlink_to("home/.ssh")
    Path("tree/link").symlink_to("../data")
    assert lints(check(MEDIUM + f'filesystem {{ read "{tmp_path}/keys" }}')) == ["key-grant"]
    rules = f'read "{tmp_path}/tree", "{tmp_path}/tree/link"; deny "{tmp_path}/data/private"'
    assert lints(check(MEDIUM + f"filesystem {{ {rules} }}")) == []


def test_strict_fails_on_a_warning(check):
    assert check(MEDIUM, "--strict")["valid"]
    assert not check(MEDIUM + "syscalls { allow read }", "--strict")["valid"]


GAPS = {
    "kernel": "syscalls { allow bpf }",
    "files": 'filesystem { write "/usr/share" }',
    "network": 'network { allow "*.org" port 443 }',
    "credentials": 'env { pass "API_KEY" }',
    "lifecycle": "limits { wall unlimited }",
}


@pytest.mark.parametrize("layer", GAPS)
def test_each_layer_can_be_lost_alone(check, layer):
    layers = check(MEDIUM + GAPS[layer])["layers"]
    assert [name for name in GAPS if not layers[name]["present"]] == [layer]


def test_medium_needs_three_layers(check):
    two, three = ("\n".join(list(GAPS.values())[:count]) for count in (2, 3))
    assert check(MEDIUM + two)["valid"]
    assert lints(check(MEDIUM + three)) == ["threat-layers"]
    assert not check(MEDIUM + three)["valid"]
    assert check(MEDIUM + three + "\nthreat low")["valid"]


def test_a_weaker_isolation_does_not_keep_the_label_high(check, sealcell):
    (error,) = check('extends "high"\nisolation namespace')["diagnostics"]
    assert (error["lint"], error["line"]) == ("threat-isolation", 2)
    result = sealcell("run", "--policy", "p.policy", "--", "true")
    assert result.returncode == 125 and "too weak for 'threat high'" in result.stderr


@pytest.mark.parametrize("seed", range(20))
def test_dropping_every_blamed_syscall_rule_changes_no_verdict(check, seed):
    dice = random.Random(seed)
    rules = [
        (dice.choice(["allow", "allow", "deny", "kill"]), low, low + dice.randrange(-1, 5))
        for low in dice.sample(range(10), 8)
    ]
    lines = [f"{verb} keyctl if arg0 >= {a + 1} and arg0 <= {b + 1}" for verb, a, b in rules]
    reply = check(OWN_SYSCALLS + "syscalls {\n" + "\n".join(lines) + "\n}")
    blamed = {each["line"] - 3 for each in reply["diagnostics"]}
    kept = [rule for index, rule in enumerate(rules) if index not in blamed]

    def verdict(among, value):
        return max((verb for verb, a, b in among if a <= value <= b), default="deny")

    assert blamed
    assert all(verdict(kept, value) == verdict(rules, value) for value in range(16))


EXAMPLES = sorted((ROOT / "examples/policies").glob("*.policy"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_are_clean_and_have_every_layer(sealcell, tmp_path, example):
    (tmp_path / ".cache/wheels").mkdir(parents=True)
    sealcell.env["HOME"] = str(tmp_path)
    result = sealcell("policy", "check", "--strict", example)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"threat \w+, 5 of 5 layers", result.stdout)


def test_a_read_inside_a_write_is_offered_readonly(check):
    reply = check(MEDIUM + 'filesystem { write "/a"; read "/a/b" }')
    assert any('readonly "/a/b"' in each["help"] for each in reply["diagnostics"])
