"""`sealcell policy diff`, and the ceilings that `within` sets."""

import itertools
import json
import random
from pathlib import Path

import pytest

MEDIUM = 'extends "medium"\n'
OPPOSITE = {"equal": "equal", "narrower": "wider", "wider": "narrower", "neither": "neither"}


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch, sealcell):
    monkeypatch.chdir(tmp_path)
    for folder in ("data/sub", "secret"):
        Path(folder).mkdir(parents=True)
    Path("data/link").symlink_to("../secret")
    Path("data/inward").symlink_to("sub")
    sealcell.env["HOME"] = str(tmp_path)


def write(name, text, parent=MEDIUM):
    Path(name).write_text(parent + text.replace("$", str(Path.cwd())))


def diff(sealcell, old, new):
    write("old.policy", old)
    write("new.policy", new)
    # Reaching the cap on work takes seconds of processor time.
    done = sealcell("policy", "diff", "old.policy", "new.policy", "--json", timeout=600)
    reply = json.loads(done.stdout)
    assert done.returncode == bool(reply["gained"])
    return reply


def files(rules):
    return f"filesystem {{ {rules} }}"


def calls(rules):
    return f"syscalls {{ {rules} }}"


def hosts(*rules):
    return "".join(f"network {{ allow {rule} }}\n" for rule in rules)


def at(*ranges):
    return hosts(*(f'"db.example.org" port 1 at "{one}"' for one in ranges))


def credential(path="/*", source='env "T"', header="X", more=""):
    return hosts('"example.org" port 443') + (
        f'credential c {{ from {source}; header "{header}" "{{}}"\n'
        f'allow GET "https://example.org{path}"; {more} }}\n'
    )


def artifacts(pattern):
    return f'artifacts {{ remove allow "**"; allow "{pattern}" }}'


PAIRS = [f"allow setns if arg0 == {n} and arg1 == {n * 7 % 61}" for n in range(60)]
READ_DATA = files('read "$/data"')
WRITE_DATA = 'write "$/data"'
UNTRACKED = 'deny untracked workspace "**/.private"'
TOKEN = credential(source='file "$/data/token"')
# The old policy, the new one, the verdict, and what is gained or else lost.
CASES = [
    (READ_DATA, files('read "$/data", "$/data/sub"'), "equal", ""),
    ("", files('read "/usr/share"; exec "/bin/sh"'), "equal", ""),
    (READ_DATA, files('read "$/data/inward"'), "narrower", "read $/data"),
    (READ_DATA, files('read "$/data/link"'), "neither", "read $/secret, where $/data/link leads"),
    (READ_DATA, files('write "$/data"'), "wider", "write $/data"),
    (READ_DATA + "\n" + files('deny "$/data/sub"'), READ_DATA, "wider", "read $/data/sub"),
    (files('read "/"'), files('read "/", "/tmp/x"'), "wider", "read /tmp/x"),
    (files(WRITE_DATA), files(f'{WRITE_DATA}; readonly "$/data/sub"'), "narrower", "$/data/sub"),
    (READ_DATA, files(f'{WRITE_DATA}; readonly "$/data"'), "equal", ""),
    (files('write "$/data/sub"; readonly "$/data"'), files('write "$/data/sub"'), "wider", "write"),
    ("", files('deny workspace "**/*.db"'), "narrower", "read /workspace/x/x.db"),
    (files('deny workspace "a"'), files('deny workspace "a", "a/*.db"'), "equal", ""),
    (files(UNTRACKED), files(f'{UNTRACKED}; allow workspace ".private"'), "wider", "/.private"),
    (files('deny workspace "a"'), files('deny workspace "a"; allow workspace "a"'), "equal", ""),
    (files('readonly workspace "a/b"'), files('readonly workspace "a/**"'), "narrower", "write"),
    (files('readonly workspace "a"'), files('readonly workspace "**"'), "narrower", "write"),
    # A denied path can be made anew.
    (files('readonly workspace "a"'), files('deny workspace "a"'), "neither", "write /workspace/a"),
    (files("noexec tmp"), "", "wider", "noexec tmp"),
    (calls("allow setns if arg0 < 2"), calls("allow setns if arg0 == 0 or arg0 == 1"), "equal", ""),
    (calls("allow setns"), calls("allow setns if arg0 <= 0xffffffff"), "equal", ""),
    (calls("allow keyctl if arg2 <= 0xffffffff"), calls("allow keyctl"), "wider", "0x100000000"),
    (calls("\n".join(PAIRS)), calls("\n".join(PAIRS[1:])), "narrower", "syscall setns"),
    (calls("kill bpf"), "", "wider", "without being killed"),
    (hosts('"*.example.org" port 1'), hosts('"*.a.example.org" port 1'), "narrower", "connect x."),
    (hosts('"*.example.org" port 1'), hosts('"example.org" port 1'), "neither", " example.org:1"),
    (at("10.0.0.0/8"), at("10.0.0.0/9", "10.128.0.0/9"), "equal", ""),
    (at("10.0.0.0/9"), at("10.0.0.0/8"), "wider", "at 10.128.0.1"),
    ("network { listen 80, 3000 }", "network { listen 3000, 9 }", "neither", "listen 9"),
    (credential("/~/*"), credential("/%7e/*"), "equal", ""),
    (credential("/a/*"), credential("/a/*/b"), "narrower", "request GET"),
    (credential("/**"), credential("/a/*"), "neither", "x;x"),
    (credential(), credential(source='command "id"'), "neither", 'from command "id"'),
    (credential(), credential(header="Y"), "neither", "header 'y: {}'"),
    (credential(), credential(more='revoke command "id"'), "neither", 'revoke command "id"'),
    (credential(), credential(more="placeholder stable"), "wider", "a stable placeholder"),
    (
        credential(source='command "id"', more="refresh 1h"),
        credential(source='command "id"', more="refresh 1m"),
        "wider",
        "with refresh 1m",
    ),
    (credential(more="requests 5"), credential(), "wider", "requests unlimited, above 5"),
    (credential(more="size 1KiB"), credential(more="size 2KiB"), "wider", "size 2KiB"),
    (TOKEN + READ_DATA, READ_DATA, "neither", "read $/data/token"),
    (credential() + 'env { pass "T" }', 'env { pass "T" }', "neither", "the caller's T"),
    ('env { pass "A" }', 'env { set "A" "1" }', "narrower", "the caller's A"),
    ('env { set "A" "1" }', 'env { set "A" "2" }', "neither", "A=2"),
    (artifacts("dist/**"), artifacts("dist/*.js"), "narrower", "the artifact dist/x"),
    (artifacts("dist/*"), artifacts("dist/**"), "wider", "dist/other/x9"),
    ("", 'artifacts { release "a.key" }', "wider", "keys in the artifact a.key"),
    ("", "artifacts { size 2GiB }", "wider", "size 2GiB"),
    ("", 'commands { allow "make" }', "narrower", "commands that are not listed"),
    ('commands { allow "a" }', 'commands { allow "a", "b" }', "wider", "the command b"),
    ('commands { deny "sh" }', "", "wider", "the command sh"),
    ("limits { wall 60s }", "limits { wall 1m }", "equal", ""),
    ("", "limits { memory unlimited }", "wider", "memory unlimited, above 4GiB"),
    ("", "limits { output 1GiB }", "neither", "captured output 1GiB"),
    ("limits { output 1MiB kill }", "limits { output 1MiB }", "wider", "output kill"),
    ("", "isolation gvisor", "narrower", "weaker than gvisor"),
    ("", "terminal { allow clipboard }", "wider", "the clipboard"),
    ("project { forbid }", "", "wider", "--project"),
    ("project { forbid }", 'project { forbid; allow "**" }', "equal", ""),
    ("", 'project { allow ".envrc" }', "wider", "a project's .envrc, unprotected"),
    ('project { allow ".git/hooks" }', 'project { allow ".git" }', "wider", "a project's .git,"),
    ("", "accept emulation", "wider", "accept emulation"),
    ("", "accept weaker limits", "wider", "accept weaker limits"),
    ("", "accept weaker isolation", "wider", "accept weaker isolation"),
    ("", "audit { command digest }", "neither", "a digest in the log"),
]


@pytest.mark.parametrize("old, new, verdict, example", CASES, ids=range(len(CASES)))
def test_diff_and_within_judge_meaning(sealcell, old, new, verdict, example):
    assert diff(sealcell, new, old)["verdict"] == OPPOSITE[verdict]
    reply = diff(sealcell, old, new)
    assert reply["verdict"] == verdict
    certain = [one["what"] for one in reply["gained"] or reply["lost"] if not one["doubt"]]
    assert example.replace("$", str(Path.cwd())) in "\n".join(certain)
    checked = sealcell("policy", "check", "new.policy", "--with", 'within "old.policy"')
    assert ("exceeds the ceiling 'old'" in checked.stderr) == bool(reply["gained"])


TANGLE = " or ".join(f"arg2 & {1 << n} != 0 and arg3 & {1 << n} != 0" for n in range(24))


@pytest.mark.parametrize(
    "old, new, why",
    [
        (READ_DATA, files('read "~/data"'), "caller's home"),
        (files('read "/home"; deny "~/.ssh"'), files('read "/home"'), "caller's home"),
        (files('deny workspace "**/.private"'), files(UNTRACKED), "in every case"),
        # A wildcard does not keep a missing path from being made.
        (files('readonly workspace "a"'), files('readonly workspace "a*"'), "in every case"),
        (files('write "/home"; readonly "~/a"'), files('write "/home"'), "caller's home"),
        ('image "a"', 'image "b"', "different roots"),
        ("isolation microvm", "isolation microvm\n" + files('read "/usr/share"'), "a microVM"),
        ('image "a"\n' + files('deny "/opt"'), 'image "a"', "the image may hold"),
        ('commands { deny "sh" }', 'commands { allow "make" }', "a link to it"),
        (artifacts("?*"), artifacts("a*"), "no one pattern"),
        (calls("allow keyctl"), calls(f"allow keyctl if {TANGLE}"), "cap on work"),
    ],
    ids=range(11),
)
def test_what_is_not_certain_counts_as_a_gain_and_says_why(sealcell, old, new, why):
    (gain,) = diff(sealcell, old, new)["gained"]
    assert why in gain["doubt"]


def test_a_policy_that_gains_nothing_allows_no_more_in_the_workspace(sealcell):
    dice = random.Random(1)
    verbs = ["deny", "deny untracked", "deny untracked", "allow", "readonly"]
    names = ["a", "b", "ab", "a*", "*b", "?", "*", "**"]
    paths = [p for depth in (1, 2, 3) for p in itertools.product(names[:3], repeat=depth)]
    queries = "".join(f'{kind} "{"/".join(p)}"\n' for kind in ("read", "write") for p in paths)

    def rule():
        pattern = "/".join(dice.choices(names, k=dice.randint(1, 3)))
        return f'{dice.choice(verbs)} workspace "{pattern}"'

    def allowed(name):
        options = ["--json", "--queries", "/dev/stdin"]
        done = sealcell("policy", "explain", name, *options, input=queries)
        answers = map(json.loads, done.stdout.splitlines())
        return {answer["query"] for answer in answers if answer["allowed"]}

    checked = 0
    for _ in range(100):
        rules = [rule() for _ in range(6)]
        old, new = (files("; ".join(each)) for each in (rules[:4], rules[1:]))
        if not diff(sealcell, old, new)["gained"]:
            assert allowed("new.policy") <= allowed("old.policy"), (old, new)
            checked += 1
    assert checked > 15


def test_the_report_names_lines_and_escapes_text(sealcell):
    write("new.policy", 'limits { wall 2h }\nenv { set "A" "\\x1b[2J"; remove pass "TZ" }')
    done = sealcell("policy", "diff", "medium", "new.policy")
    assert done.stdout.startswith("neither: 2 gained, 1 lost\n") and "\x1b" not in done.stdout
    assert "+ limits      wall 2h, above 1h  (new.policy:2, against <medium>:" in done.stdout


@pytest.mark.parametrize("name, code", [("absent", "unreadable"), ("bad", "invalid_policy")])
def test_a_policy_that_does_not_load_exits_2(sealcell, name, code):
    write("bad", "limits { memroy 1GiB }")
    done = sealcell("policy", "diff", "medium", name, "--json")
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (2, code)


@pytest.mark.parametrize(
    "command, status",
    [(["policy", "check"], 1), (["policy", "compile"], 1), (["run", "--policy"], 125)],
)
def test_an_inherited_ceiling_binds_with(sealcell, command, status):
    write("ceiling.policy", "\nlimits { wall 2h }")
    write("parent.policy", 'within "ceiling.policy"')
    write("child.policy", 'within "low"', 'extends "parent.policy"\n')
    program = ["--", "true"] if "run" in command else []
    done = sealcell(*command, "child.policy", "--with", "limits { wall 3h }", *program)
    assert done.returncode == status
    assert "<with>:1:" in done.stderr and "ceiling.policy:3" in done.stderr


def test_a_ceiling_admits_a_new_value_but_not_the_callers(sealcell):
    for line, status in (('set "A" "1"', 0), ('pass "A"', 1)):
        write("p.policy", f'within "medium"\nenv {{ {line} }}')
        assert sealcell("policy", "check", "p.policy").returncode == status
    assert diff(sealcell, "", 'env { set "A" "1" }')["verdict"] == "wider"


def test_a_ceiling_binds_the_image_flag(sealcell):
    done = sealcell("run", "--with", 'within "medium"', "--image", "other", "--", "true")
    assert done.returncode == 125 and "the ceiling 'medium': the image other" in done.stderr


def test_a_link_that_a_task_could_plant_does_not_move_the_ceiling(sealcell):
    write("ceiling.policy", files('write "$/data"; read "$/data/link"'))
    write("p.policy", 'within "ceiling.policy"\n' + files('read "$/data/link"'))
    done = sealcell("policy", "check", "p.policy")
    assert done.returncode == 1 and f"read {Path.cwd()}/secret" in done.stderr


@pytest.mark.parametrize(
    "source, more, status",
    [
        ('command "$/data/tool"', "", 1),
        ('command "/bin/true"', 'revoke command "$/data/tool"', 1),
        ('file "$/data/link/token"', "", 1),
        ('command "$/secret/tool"', "", 0),
    ],
)
def test_no_policy_under_a_ceiling_can_replace_anothers_source(sealcell, source, more, status):
    write("ceiling.policy", credential(source=source, more=more) + files('write "$/data"'))
    write("p.policy", credential(source=source, more=more) + 'within "ceiling.policy"')
    done = sealcell("policy", "compile", "p.policy")
    assert done.returncode == status, done.stderr
    assert ("with its write grants" in done.stderr) == bool(status)


def test_a_task_within_its_ceiling_runs_and_replays(sealcell):
    write("ceiling.policy", "", 'extends "low"\naccept weaker limits\n')
    write("p.policy", 'within "ceiling.policy"', 'extends "ceiling.policy"\n')
    done = sealcell("run", "--policy", "p.policy", "--task-id", "first", "--record", "--", "echo")
    assert (done.returncode, done.stdout) == (0, "\n")
    Path("ceiling.policy").unlink()
    again = sealcell("replay", "first")
    assert again.returncode == 0, again.stderr
