"""`sealcell policy import`: the policy answers every call as the profile does."""

import errno
import itertools
import json
import operator
import platform
import random
import re

import pytest
from conftest import ROOT, public_data

ON_X86 = platform.machine() == "x86_64"
ARCH = "amd64" if ON_X86 else "arm64"
TABLE = (ROOT / "compiler/seccomp/list.c").read_text()
ROWS = re.findall(r'\{"(\w+)", NR\((\w+), (\w+)\), "(\d*)"', TABLE)
WIDTHS = {name: widths for name, x86, arm, widths in ROWS if (x86 if ON_X86 else arm) != "ABSENT"}
NUMBERS = {name: int(x86 if ON_X86 else arm) for name, x86, arm, _ in ROWS if name in WIDTHS}
SYMBOLS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
ALLOW, KILL = (0, 0), (2, 0)  # verdicts are (strictness, errno)
STARTS = {"names": ["read", "execve", "exit_group"], "action": "SCMP_ACT_ALLOW"}
PUBLISHED = [
    "containers-common/seccomp.json",
    "k8s-profiles-operator/bpf-recorder.json",
    "k8s-profiles-operator/security-profiles-operator.json",
    "moby-profiles/default-old-format.json",
    "moby-profiles/default.json",
]


def largest(call, index):
    return 256 ** int(WIDTHS[call].ljust(6, "8")[index]) - 1


def verdict_of(action, number):
    if action in ("SCMP_ACT_ALLOW", "SCMP_ACT_LOG"):
        return ALLOW
    if action in ("SCMP_ACT_TRACE", "SCMP_ACT_NOTIFY"):
        return 1, errno.ENOSYS
    return (1, number or errno.EPERM) if action == "SCMP_ACT_ERRNO" else KILL


def applies(entry):
    def is_recent(rule):
        version = [int(part) for part in re.findall(r"\d+", platform.release())[:2]]
        return version >= [int(part) for part in rule.get("minKernel", "0.0").split(".")]

    needs, shuns = entry.get("includes") or {}, entry.get("excludes") or {}
    if ARCH in shuns.get("arches", []) or ("minKernel" in shuns and is_recent(shuns)):
        return False
    return ARCH in needs.get("arches", [ARCH]) and not needs.get("caps") and is_recent(needs)


def matches(entry, values):
    def test(arg):
        if arg["op"] == "SCMP_CMP_MASKED_EQ":
            return (values[arg["index"]] ^ arg.get("valueTwo", 0)) & arg["value"] == 0
        return getattr(operator, arg["op"][-2:].lower())(values[arg["index"]], arg["value"])

    args = entry.get("args") or []
    repeats = len({arg["index"] for arg in args}) < len(args)
    return (any if repeats else all)(map(test, args))


def holds(condition, values):
    for key, combine in (("and", all), ("or", any)):
        if key in condition:
            return combine(holds(part, values) for part in condition[key])
    left = values[condition["arg"]] & int(condition.get("mask", "-1"), 16)
    return getattr(operator, SYMBOLS[condition["op"]])(left, int(condition["value"], 16))


def policy_verdict(rules, values):
    found = [
        (["allow", "deny", "kill"].index(rule["action"]), rule.get("errno", 0))
        for rule in rules
        if "if" not in rule or holds(rule["if"], values)
    ]
    return max(found, default=(1, errno.EPERM))


def edge_arguments(call, entries):
    edges = [{0} for _ in range(6)]
    for arg in (arg for entry in entries for arg in entry.get("args") or []):
        top, value, second = largest(call, arg["index"]), arg["value"], arg.get("valueTwo", 0)
        near = [value - 1, value, value + 1, second, second ^ (value & -value), top, top // 2 + 1]
        edges[arg["index"]] |= {each & top for each in near}
    return itertools.product(*edges)


class Importer:
    def __init__(self, sealcell, folder):
        self.sealcell, self.policy = sealcell, folder / "imported.policy"

    def __call__(self, profile, *options):
        text = profile if isinstance(profile, str) else json.dumps(profile)
        return self.sealcell("policy", "import", "-", *options, input=text)

    def snapshot_of(self, policy):
        result = self.sealcell("policy", "compile", policy, "--backend", "namespace")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout.splitlines()[-1])

    def snapshot(self, profile):
        result = self(profile)
        assert result.returncode == 0, result.stderr
        self.policy.write_text(result.stdout, encoding="utf-8")
        return self.snapshot_of(self.policy)

    def assert_agrees(self, profile):
        rules = self.snapshot(profile)["syscalls"]
        assert len(WIDTHS) > 300 and {rule["name"] for rule in rules} <= set(WIDTHS)
        default = verdict_of(profile["defaultAction"], profile.get("defaultErrnoRet"))
        active = [*filter(applies, profile["syscalls"])]
        named = [name for each in active for name in each.get("names") or [each["name"]]]
        highest = max(NUMBERS.get(name, 0) for name in named)
        active.append({**STARTS, "names": ["exit_group"]})
        for call in WIDTHS:
            rest = (1, errno.ENOSYS) if default != ALLOW and NUMBERS[call] > highest else default
            entries = [each for each in active if call in (each.get("names") or [each["name"]])]
            own_rules = [rule for rule in rules if rule["name"] == call]
            verdicts = [verdict_of(each["action"], each.get("errnoRet")) for each in entries]
            for values in edge_arguments(call, entries):
                found = [said for said, each in zip(verdicts, entries) if matches(each, values)]
                wanted, got = max(found, default=rest), policy_verdict(own_rules, values)
                # Denies that overlap all take one of their errnos.
                shares_errno = found and got[0] == wanted[0] and got in verdicts
                assert got == wanted or shares_errno, (call, values, entries)


@pytest.fixture
def importer(sealcell, tmp_path):
    return Importer(sealcell, tmp_path)


def profile_of(*entries, default="ERRNO"):
    return {"defaultAction": f"SCMP_ACT_{default}", "syscalls": [STARTS, *entries]}


def entry_of(action, op, value, **more):
    args = [{"index": 0, "op": f"SCMP_CMP_{op}", "value": value}]
    return {"names": ["close"], "action": f"SCMP_ACT_{action}", "args": args, **more}


@pytest.mark.only_on("native")
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_profiles_keep_their_meaning(importer, sealcell, name):
    importer.assert_agrees(json.loads(public_data(f"seccomp/{name}").read_text()))
    assert sealcell("policy", "check", importer.policy).returncode == 0
    assert sealcell("policy", "fmt", "--check", importer.policy).returncode == 0


def random_entry(chance):
    call = chance.choice(["socket", "lseek", "fchmod"])
    args = []
    for index in chance.choices(range(3), k=chance.choice([0, 1, 1, 2, 2, 3])):
        op = chance.choice(["EQ", "NE", "LT", "LE", "GT", "GE", "MASKED_EQ"])
        top = largest(call, index)
        values = [0, 1, 6, 40, top // 2 + 1, *([top] if op[-2:] in ("EQ", "NE") else [])]
        value, second = chance.choices(values, k=2)
        args.append({"index": index, "op": f"SCMP_CMP_{op}", "value": value, "valueTwo": second})
    action = chance.choice(["ALLOW", "ERRNO"] * 4 + ["LOG", "KILL", "TRAP", "TRACE", "NOTIFY"])
    entry = {"names": [call], "action": f"SCMP_ACT_{action}", "args": args}
    filters = [{"arches": [ARCH]}, {"arches": ["s390x"]}, {"caps": ["CAP_BPF"]}]
    filters += [{"minKernel": "4.8"}, {"minKernel": "100.1"}, *[None] * 5]
    entry[chance.choice(["includes", "excludes"])] = chance.choice(filters)
    return {**entry, "errnoRet": chance.choice([None, 13, 22])}


@pytest.mark.only_on("native")
@pytest.mark.parametrize("default", ["ALLOW", "ERRNO", "KILL_PROCESS"])
def test_random_profiles_keep_their_meaning(importer, default):
    for seed in range(30):
        chance = random.Random(f"{default}{seed}")
        profile = profile_of(*(random_entry(chance) for _ in range(8)), default=default)
        importer.assert_agrees({**profile, "defaultErrnoRet": chance.choice([None, 38])})


@pytest.mark.only_on("native")
def test_all_but_the_syscalls_is_as_in_medium_and_comments_stay_text(importer):
    comment = "x\nallow ptrace\rallow bpf\u2028allow mount\x85\x1b[2J"
    entry = {"names": ["close", "@default", "x\n}"], "action": "SCMP_ACT_ALLOW", "comment": comment}
    snapshot = importer.snapshot(profile_of(entry))
    allowed = {rule["name"] for rule in snapshot["syscalls"] if rule["action"] == "allow"}
    assert allowed == {*STARTS["names"], "close"}
    assert {**snapshot, "syscalls": []} == {**importer.snapshot_of("medium"), "syscalls": []}
    assert "allow ptrace" in importer.policy.read_text()
    assert "\x1b" not in importer.policy.read_text()


@pytest.mark.parametrize(
    "action, op, value, line",
    [
        ("ALLOW", "EQ", 2**64 - 100, "allow close if arg0 == 0xffffff9c"),
        ("ALLOW", "EQ", 2**32 + 1, None),
        ("ALLOW", "NE", 2**32 + 1, "allow close if arg0 != 1"),
        ("ALLOW", "GT", 2**32 + 1, None),
        ("ERRNO", "EQ", 2**32 + 1, "deny close if arg0 == 1"),
        ("ERRNO", "NE", 2**32 + 1, "deny close"),
        ("ERRNO", "LT", 2**32 + 1, "deny close"),
    ],
)
def test_a_value_wider_than_its_argument_errs_towards_denying(importer, action, op, value, line):
    text = importer(profile_of(entry_of(action, op, value))).stdout
    assert re.findall(r"^    (\w+ close.*)", text, re.M) == ([line] if line else [])


def test_comment_keys_unknown_fields_and_letter_case_are_read_as_docker_reads_them(importer):
    plain = importer.snapshot(profile_of(entry_of("ALLOW", "EQ", 1)))
    annotated = """{"_comment": "a", "_comment": ["b"], "$schema": "c", "note": "d",
        "DefaultAction": "SCMP_ACT_ERRNO", "syscalls": [%s, {"action": "SCMP_ACT_KILL"},
        {"//": "e", "//": "f", "Names": ["close"], "action": "SCMP_ACT_ALLOW", "comments": ["g"],
         "ARGS": [{"#": 1, "index": 0, "Op": "SCMP_CMP_EQ", "value": 1}]}]}"""
    assert importer.snapshot(annotated % json.dumps(STARTS)) == plain
    assert "left out: the field 'note'" in importer.policy.read_text()


def test_a_conflict_is_reported_from_an_oci_configuration_as_windows_saves_it(importer):
    profile = profile_of(entry_of("ALLOW", "LT", 9), entry_of("ERRNO", "EQ", 3))
    text = "\ufeff" + json.dumps({"linux": {"seccomp": profile}}, indent=1).replace("\n", "\r\n")
    result, note = importer(text), "close has entries that overlap; there, deny wins over allow"
    assert f"# conflict: {note}" in result.stdout and f"conflict: {note}" in result.stderr
    reply = json.loads(importer(text, "--json").stdout)
    assert reply["policy"] == result.stdout
    assert {"kind": "conflict", "message": note} in reply["notes"]


@pytest.mark.parametrize(
    "profile, cause",
    [
        ("{\n,", "line 2 is not valid JSON"),
        ('{"syscalls": [], "syscalls": []}', "duplicate"),
        ('{"syscalls": [], "Syscalls": []}', "duplicate"),
        ("[]", "expected a JSON object"),
        ("{}", "expected 'defaultAction'"),
        ({"ociVersion": "1.0"}, "no 'linux.seccomp'"),
        ({"defaultAction": "SCMP_ACT_ERRNO"}, "no command can start"),
        (profile_of({**STARTS, "arg": []}), "syscalls[1]: unknown field 'arg'"),
        (profile_of({**STARTS, "args": {}}), "'args' must be a list"),
        (profile_of({**STARTS, "name": "close"}), "either"),
        (profile_of(entry_of("PERMIT", "EQ", 1)), "unknown action"),
        (profile_of(entry_of("ALLOW", "IS", 1)), "unknown comparison"),
        (profile_of(entry_of("ALLOW", "EQ", 2**64)), "whole number"),
        (profile_of(entry_of("ERRNO", "EQ", 1, errnoRet=5000)), "at most 4095"),
        (profile_of(*[entry_of("ALLOW", "EQ", 1)] * 401), "cap of 400"),
        (profile_of(*[STARTS] * 3400), "cap of 10000"),
    ],
)
def test_a_bad_profile_is_refused_with_its_cause(importer, profile, cause):
    result = importer(profile)
    assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr
