"""`sealcell policy check`: what a policy means, and what its author is told."""

import json
import os
import random
import re
import threading
from pathlib import Path

import pytest
from conftest import ROOT

EVERYTHING = (ROOT / "tests/fixtures/everything.policy").read_text(encoding="utf-8")
MEDIUM = 'extends "medium"\n'
NETWORK = 'network { allow "*.example.org" port 443 }\n'
CREDENTIAL = 'credential c { from env "T"; header "X" "{}"; allow GET "https://a.example.org/" }\n'


class Checker:
    def __init__(self, sealcell):
        self.sealcell = sealcell

    def __call__(self, text, *args):
        Path("p.policy").write_bytes(text if isinstance(text, bytes) else text.encode())
        return self.sealcell("policy", "check", "p.policy", *args)

    def digest(self, text, *args):
        reply = json.loads(self(text, "--json", *args).stdout)
        assert reply["errors"] == 0, reply
        return reply["policy"]["sha256"]

    def errors(self, text, *args):
        result = self(text, "--json", *args)
        reply = json.loads(result.stdout)
        assert (result.returncode, reply["valid"], reply["policy"]) == (1, False, None)
        return reply["diagnostics"]

    def only_error(self, text, *args):
        (error,) = self.errors(text, *args)
        return f"{error['message']}; {error['help']}"


@pytest.fixture
def check(sealcell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Checker(sealcell)


@pytest.mark.parametrize(
    "policy", ["low", "medium", "high", "critical", ROOT / "examples/policies/build.policy"]
)
def test_profiles_and_the_example_pass_without_a_warning(sealcell, policy):
    result = sealcell("policy", "check", policy)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r": valid, sha256 [0-9a-f]{64}$", result.stdout)


def test_every_policy_in_the_reference_is_valid(check):
    pages = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    samples = re.findall(r"```policy\n(.*?)```", pages, re.S)
    assert len(samples) > 5
    for sample in samples:
        check.digest(sample if "extends" in sample else MEDIUM + sample)


SPELLINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "utf-16": lambda text: text.encode("utf-16"),
    "tabs": lambda text: text.replace("    ", "\t"),
    "no-break spaces": lambda text: text.replace("    ", "\u00a0"),
    "no final newline": str.rstrip,
    "comments": lambda text: text.replace("\n", ' # it\'s "{\n\n'),
    "latin-1 comment": lambda text: b"# caf\xe9\n" + text.encode(),
    "brace on its own line": lambda text: re.sub(r" \{\s", "\n{\n", text),
    "upper case": lambda text: re.sub(r'("[^"]*")|\w+', lambda m: m[1] or m[0].upper(), text),
    "lower case": lambda text: re.sub(r'("[^"]*")|\w+', lambda m: m[1] or m[0].lower(), text),
    "units": lambda text: text.replace("512MiB", "0.5 g").replace("90s", "1.5m"),
    "paths": lambda text: text.replace("/usr/bin", "//usr/./bin/"),
    "hosts": lambda text: text.replace("api.example.org", "API.Example.org."),
    "constants": lambda text: text.replace("unless arg0 == AF_UNIX", "errno 1 if arg0 != 0x1"),
    "operands": lambda text: text.replace("arg3 < 2 and arg0 != 3", "(arg0 != 3 and arg3 < 2)"),
    "duplicates": lambda text: text + 'syscalls { deny ptrace }; env { pass "CI" }',
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spelling_does_not_change_the_digest(check, spelling):
    respelled = SPELLINGS[spelling](EVERYTHING)
    assert respelled != EVERYTHING
    assert check.digest(respelled) == check.digest(EVERYTHING)


def test_order_and_splitting_do_not_change_the_digest(check):
    expected = check.digest(EVERYTHING)
    statements = []
    flags = re.MULTILINE | re.DOTALL
    for head, body, line in re.findall(r"^(\w[\w ]*) \{(.*?)\}$|^(\w[^\n]*)", EVERYTHING, flags):
        rules = re.split(r";|(?<!,)\n", body) if head else []
        statements += [f"{head} {{ {rule} }}" for rule in rules if rule.strip()] or [line]
    Path("sub").mkdir()
    for seed in range(10):
        random.Random(seed).shuffle(statements)
        first, second, third, fourth = ("\n".join(statements[i::4]) for i in range(4))
        Path("sub/root.policy").write_text(first)
        Path("sub/parent.policy").write_text(second + '\nextends "root.policy"')
        assert check.digest('extends "sub/parent.policy"\n' + third, "--with", fourth) == expected


@pytest.mark.parametrize(
    "block, rule, removal",
    [
        ("filesystem", 'read "/a" optional', 'read "/a/"'),
        ("filesystem", "noexec tmp", None),
        ("commands", 'deny "sh"', None),
        ("syscalls", "deny ptrace errno EIO if arg0 == 1", "deny ptrace"),
        ("syscalls", "allow socket if arg0 == AF_VSOCK", "allow socket if arg0 == 40"),
        ("network", 'allow "b.example" port 1, 2', 'allow "b.example"'),
        ("network", 'allow "*.example.org" port 80 at "::/0"', 'allow "*.example.org" port 80'),
        ("credential c", 'allow PUT "https://a.example.org/"', None),
        ("env", 'set "A" "b"', 'set "A"'),
        ("env", 'pass "A"', None),
        ("artifacts", 'allow "x"', None),
        ("artifacts", 'release "x"', None),
        ("audit", "command digest", None),
        ("terminal", "allow clipboard", None),
        ("project", 'allow ".vscode"', None),
        ("project", "forbid", None),
        (None, "accept weaker isolation", None),
        (None, 'image "x"', "image"),
        (None, CREDENTIAL.replace(" c ", " d "), "credential d"),
    ],
)
def test_remove_drops_an_inherited_rule_and_nothing_else(check, block, rule, removal):
    base = MEDIUM + NETWORK + CREDENTIAL
    rule, removal = (
        f"{block} {{ {text} }}\n" if block else text + "\n"
        for text in (rule, f"remove {removal or rule}")
    )
    assert check.digest(base + rule) != check.digest(base)
    assert check.digest(base + rule, "--with", removal) == check.digest(base)
    assert "nothing to remove" in check.only_error(base, "--with", removal)
    assert "nothing to remove" in check.only_error(base + rule + removal)


def test_a_later_layer_replaces_a_single_value(check):
    layered = check.digest(MEDIUM + "limits { cpu 1s }", "--with", "limits { cpu 2s }")
    assert layered == check.digest(MEDIUM + "limits { cpu 2s }")
    lifted = check.digest(MEDIUM + "limits { cpu 1s }", "--with", "limits { cpu unlimited }")
    assert lifted == check.digest(MEDIUM)


@pytest.mark.parametrize(
    "line, cause",
    [
        ("limits { wall 30 }", "needs a unit"),
        ("limits { files 100,000 }", "has a comma"),
        ("limits { wall 1s }; limits { wall 1s }", "wall is set twice"),
        ("limits { grace unlimited }", "expected a number"),
        ("limits { remove disk }", "disk unlimited"),
        ("limits { wall = 1s }", "unexpected '='"),
        ("limits { wall 1s", "never closed"),
        ("limits {\nenv { }", "never closed"),
        ("wall 1s", "belongs in a block: limits"),
        ("}", "closes no block"),
        ("// note", "starts with '#'"),
        ("# note\u2028syscalls { deny ptrace }", "line separator"),
        ("version 2", "reads version 1"),
        ('extends "low"', "extends is set twice"),
        ('remove within "low"', "cannot be removed"),
        ("isolation namspace", "did you mean 'namespace'?"),
        ('image "a@sha256:12"', "64 lower-case hex digits"),
        ("filesystem { read /srv }", 'double quotes: "/srv"'),
        ("filesystem { read “/srv” }", "curly quotes"),
        ('filesystem { read "/srv” }', "curly quote"),
        ('filesystem { read "/a”, "/b" }', "curly quote"),
        ('filesystem { read "srv" }', "not an absolute path"),
        ('filesystem { read "/a/../b" }', "cannot hold '..'"),
        ('filesystem { deny "/home/*/.ssh" optional }', "no wildcard"),
        ('filesystem { deny "/a" "/b" }', "expected a comma"),
        ('filesystem { deny "/a\\x00b" }', "unknown escape"),
        ('filesystem { read "/a" if arg0 == 1 }', "only a syscall rule"),
        ('commands { deny "rm -rf" }', "no arguments"),
        ('env { pass "SEALCELL_STATE" }', "reserved"),
        ('env { set "A=b" }', "not a variable's name"),
        ('env { set "A" "b"; pass "A" }', "A is set twice"),
        ("syscalls { allow ptrce }", "did you mean 'ptrace'?"),
        ("syscalls { deny mount errno 0 }", "from 1 to 4095"),
        ("syscalls { kill mount errno EIO }", "only 'deny'"),
        ("syscalls { deny clone3 }", "errno"),
        ("syscalls { deny mount if arg6 == 1 }", "arg0 to arg5"),
        ("syscalls { deny mount if arg0 & 1 }", "expected a comparison"),
        ("syscalls { deny mount if arg0 == 0644 }", "0o644"),
        ("syscalls { deny mount if arg0 == -1 }", "unsigned"),
        ("syscalls { deny mount if arg0 == 0x10000000000000000 }", "64 bits"),
        ("syscalls { remove allow read }", "write: deny read"),
        ('network { allow "example.org" }', "expected 'port'"),
        ('network { allow "a.example", "b.example" port 65536 }', "1 to 65535"),
        ('network { allow "https://example.org" port 443 }', "host alone"),
        ('network { allow "a*.example.org" port 443 }', "wildcard"),
        ('network { allow "0x7f.1" port 443 }', "four decimal numbers"),
        ('network { allow "a.example" port 1 at "10.1.0.0/8" }', '"10.0.0.0/8"'),
        ('artifacts { allow "../x" }', "inside the workspace"),
        (CREDENTIAL, 'add: network { allow "a.example.org" port 443 }'),
        (NETWORK + CREDENTIAL.replace("a.example", "badexample"), "no network rule"),
        (NETWORK + CREDENTIAL.replace("https", "http"), "plain HTTP"),
        (NETWORK + CREDENTIAL.replace("org/", "org/a/../b"), "not a plain path"),
        (NETWORK + CREDENTIAL.replace('from env "T"', ""), "no 'from' line"),
        (NETWORK + CREDENTIAL.replace("{}", "token"), "needs one '{}'"),
        (NETWORK + CREDENTIAL.replace("{}", "{}\\r\\nY: z"), "control character"),
        (NETWORK + CREDENTIAL.replace('"X"', '"HOST"'), "frames or routes"),
        (NETWORK + CREDENTIAL.replace('"X"', '"Content-Length"'), "frames or routes"),
        (NETWORK + CREDENTIAL.replace('header "X" "{}"', 'basic "a:b"'), "cannot hold ':'"),
        (NETWORK + CREDENTIAL.replace(" }", '; basic "git" }'), "header is set twice"),
        (NETWORK + CREDENTIAL.replace(" }", '; revoke "x" }'), "expected 'command'"),
        (NETWORK + CREDENTIAL.replace(" }", '; revoke command "" }'), "name is empty"),
        (NETWORK + CREDENTIAL.replace(" }", "; refresh 1m }"), "only for 'from command'"),
        (NETWORK + CREDENTIAL.replace(" }", "; refresh 10ms }"), "1s"),
        (NETWORK + CREDENTIAL.replace(" }", "; placeholder fixed }"), "random or stable"),
        (NETWORK + CREDENTIAL.replace(" }", "; size 10 }"), "unit"),
    ],
)
def test_one_mistake_gets_one_error_that_names_its_cause(check, line, cause):
    assert cause in check.only_error(MEDIUM + line)


@pytest.mark.parametrize(
    "content, cause",
    [
        (MEDIUM.encode("utf-16-be"), "UTF-16"),
        (MEDIUM.encode() + b'env { set "A" "caf\xe9" }', "save it as UTF-8"),
        (MEDIUM.encode() + b"\0", "byte 18 is NUL"),
        (b"", 'extends "medium"'),
        (b'extends "meduim"\nsyscalls { remove deny clone3 }', "did you mean 'medium'?"),
    ],
)
def test_a_file_that_is_no_policy_is_told_why(check, content, cause):
    assert cause in check.only_error(content)


def test_every_error_is_reported_at_once_from_the_top(check):
    text = MEDIUM + "threat lo\nlimits = {\n}\nenv {\n pass (\n pass X\n}\n)\nbogus\n"
    errors = check.errors(text, "--with", "\nlimits { pids 0 }")
    assert [(error["file"], error["line"]) for error in errors] == [
        *(("p.policy", line) for line in (2, 3, 6, 7, 9, 10)),
        ("<with>", 2),
    ]


def test_the_caret_stands_under_its_word_after_tabs_and_wide_characters(check):
    result = check("\ufeff" + MEDIUM + 'env {\r\n\tset "A" "日本e\u0301";\tpas "B"\r\n}')
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == (
        "p.policy:3:18: error: unknown env rule 'pas'\n"
        '    3 |     set "A" "日本e\u0301";    pas "B"\n'
        "      |                         ^~~\n"
        "help: did you mean 'pass'?\n"
    )


def test_a_policy_cannot_write_control_codes_to_the_terminal(check):
    result = check(MEDIUM + 'filesystem { read "\\x1b[2J" } # \x1b[2J\u202e')
    assert result.stderr.count("\\x1b[2J") == 3
    assert not re.search("[\x1b\u202e]", result.stderr)


def test_the_report_stays_short_for_huge_lines_and_many_errors(check):
    huge = check(MEDIUM + " " * 300000 + "x" * 300000)
    assert huge.returncode == 1 and len(huge.stderr) < 1500
    assert "p.policy:2:300001: error" in huge.stderr
    many = check(MEDIUM + "bogus\n" * 5000)
    assert many.stderr.count("error:") == 100
    assert many.stderr.endswith("errors not shown: 4900 more\n")


def programs(count):
    return "commands { allow " + ",".join(f'"p{n}"' for n in range(count)) + " }"


def condition(text):
    return f"syscalls {{ deny mount if {text} }}"


CAPS = {
    "1 MiB": (lambda size: "#" * (size - len(MEDIUM)), 1 << 20, 1),
    "32 KiB": (lambda size: f'env {{ set "A" "{"x" * size}" }}', 32768, 1),
    "50000": (programs, 49900, 100),
    "16": (lambda depth: condition("(" * depth + "arg0 == 1" + ")" * depth), 16, 1),
    "256": (lambda count: condition(" or ".join(["arg0 == 1"] * count)), 128, 1),
    "64": (lambda count: 'within "medium"\n' * count, 62, 1),
}


@pytest.mark.parametrize("cap", CAPS)
def test_a_cap_is_named_when_it_is_passed(check, cap):
    make, largest, step = CAPS[cap]
    check.digest(MEDIUM + make(largest))
    assert f"cap of {cap}" in check.only_error(MEDIUM + make(largest + step))


def test_endless_braces_end_in_an_error(check):
    assert "braces nest deeper" in check("env {" * 100000).stderr


@pytest.mark.parametrize(
    "padding, longest, cause", [(0, 15, "cap of 16"), (1000000, 4, "cap of 4 MiB")]
)
def test_a_chain_of_files_is_capped(check, padding, longest, cause):
    for level in range(1, longest + 2):
        parent = f'extends "{level - 1}.policy"\n' if level > 1 else MEDIUM
        Path(f"{level}.policy").write_text(parent + "#" * padding)
    assert check.digest(f'extends "{longest}.policy"') == check.digest(MEDIUM)
    assert cause in check.only_error(f'extends "{longest + 1}.policy"')


@pytest.mark.parametrize("keyword", ["extends", "within"])
def test_a_cycle_is_found_also_through_a_link(check, keyword):
    Path("link.policy").symlink_to("p.policy")
    Path("q.policy").write_text(f'{keyword} "link.policy"')
    assert "p.policy -> q.policy -> link.policy" in check.errors('extends "q.policy"')[0]["message"]


def test_with_cannot_swap_the_parent(check):
    assert "--with cannot" in check.only_error(MEDIUM, "--with", 'extends "low"')


def test_a_policy_may_come_from_a_pipe_but_may_not_name_one(check, sealcell):
    Path("parent.policy").write_text(MEDIUM)
    text = 'extends "parent.policy"'
    expected = check.digest(MEDIUM)
    assert expected in sealcell("policy", "check", "/dev/stdin", input=text).stdout
    os.mkfifo("fifo")
    threading.Thread(target=Path("fifo").write_text, args=[text], daemon=True).start()
    assert expected in sealcell("policy", "check", "fifo").stdout
    assert "not a regular file" in check.only_error('extends "fifo"')


def test_a_file_that_cannot_be_read_is_neither_valid_nor_invalid(check, sealcell):
    result = sealcell("policy", "check", "absent.policy", "--json")
    reply = json.loads(result.stdout)
    assert (result.returncode, reply["valid"], reply["error"]["code"]) == (2, None, "unreadable")
    assert "No such file" in reply["diagnostics"][0]["message"]


def test_no_part_of_the_language_is_unenforced(check):
    reply = json.loads(check(EVERYTHING, "--json").stdout)
    assert (reply["valid"], reply["unenforced"]) == (True, [])


def test_a_missing_path_gets_a_warning_unless_it_is_optional(check, tmp_path):
    rule = f'read "{tmp_path}/absent"'
    assert "does not exist" in check(MEDIUM + f"filesystem {{ {rule} }}").stderr
    assert check(MEDIUM + f"filesystem {{ {rule} optional }}").stderr == ""


def test_a_ceiling_enters_the_digest_by_content_not_by_name(check):
    Path("same.policy").write_text(MEDIUM)
    digest = check.digest(MEDIUM + 'within "medium"')
    assert digest == check.digest(MEDIUM + 'within "same.policy"')
    assert digest != check.digest(MEDIUM + 'within "low"')


def test_an_address_that_its_rule_cannot_reach_gets_a_warning(check):
    def warnings(rule):
        reply = json.loads(check(MEDIUM + f"network {{ allow {rule} }}", "--json").stdout)
        assert reply["valid"]
        return [each["help"] for each in reply["diagnostics"] if "enforce" not in each["message"]]

    better = '"10.0.0.7" port 80 at "10.0.0.7/32"'
    assert warnings('"10.0.0.7" port 80, 443') == [
        f"to reach it, write: network {{ allow {better} }}"
    ]
    assert warnings(better) == warnings('"8.8.8.8" port 80') == []
    assert warnings('"169.254.169.254" port 80 at "0.0.0.0/0"') == ["no rule lets a task reach it"]
