"""For random policies and harmless probes, `policy explain` says what a task really meets."""

import json
import os
import random
import shutil
import subprocess

import pytest
from support.backends import on_the_hosts_kernel, where
from support.box import finish
from support.clients import statuses
from support.internet import CDN, OTHER, SITE, allow, with_network_rules
from support.network import ADDRESSES, PUBLIC
from support.probe import attempt, libc, probe, try_open

FOLDERS = ["a", "a/b", "a/b/c", "a/d", "ab", "e", "e/f"]
# They read no argument and cannot fail, so any error is the filter's.
CALLS = {"x86_64": {"getppid": 110, "getpgrp": 111, "sched_yield": 24}}.get(
    os.uname().machine, {"getppid": 173, "sched_yield": 124}
)
# Its third argument is a size, which has 64 bits. With no such descriptor, it does nothing.
FLISTXATTR = 196 if os.uname().machine == "x86_64" else 13
EDGES = [0, 1, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**32 + 1, 2**63, 2**64 - 1]
ERRNOS = ["EPERM", "EACCES", "EROFS"]


def run_program(path):
    os.waitpid(os.posix_spawn(path, [path], {}), 0)


def try_each():
    def outcome(kind, subject, *arguments):
        if kind == "syscall":
            return attempt(libc, "syscall", subject, *arguments)
        if kind == "exec":
            return attempt(run_program, subject)
        if kind == "write" and os.path.isdir(subject):
            subject += "/made"
        return try_open(subject, os.O_RDONLY if kind == "read" else os.O_WRONLY | os.O_CREAT)

    return [outcome(*case) for case in json.loads(input())]


def plant_tree(root, dice):
    for folder in FOLDERS:
        (root / folder).mkdir()
        (root / folder).chmod(0o755)
        shutil.copy("/bin/true", root / folder / "file")
        (root / folder / "file").chmod(dice.choice([0o755, 0o755, 0o755, 0o644, 0o555]))
    for folder in FOLDERS:
        target = root / dice.choice(FOLDERS)
        (root / folder / "near").symlink_to(os.path.relpath(target, root / folder))
        (root / folder / "far").symlink_to(root / dice.choice(FOLDERS) / "file")


def file_cases(root, dice, count):
    ends = ["file", "file", "file", "far", "near/file", "near/../file", "../file", "./file"]
    for _ in range(count):
        kind, folder = dice.choice(["read", "write", "exec"]), root / dice.choice(FOLDERS)
        others = {"read": ["", "near"], "write": ["", "new"], "exec": []}[kind]
        yield kind, f"{folder}/{dice.choice(ends + others)}"


def random_rules(root, dice, backend):
    for _ in range(dice.randint(2, 7)):
        access = dice.choice(["read", "write", "exec", "read", "write", "exec", "deny", "deny"])
        if backend.mount_view and dice.random() < 0.2:
            access = "readonly"
        path = root / dice.choice(FOLDERS)
        if dice.random() < 0.3 and not (access == "deny" and backend.differs("denied files")):
            path /= "file"
        yield f'filesystem {{ {access} "{path}" }}'
    for name in CALLS:
        if dice.random() < 0.5:
            yield f"syscalls {{ deny {name} errno {dice.choice(ERRNOS)} }}"
    for argument, edges in [(0, EDGES[:5]), (2, EDGES)]:
        comparison = dice.choice(["==", "!=", "<", "<=", ">", ">="])
        yield f"syscalls {{ deny flistxattr if arg{argument} {comparison} {dice.choice(edges)} }}"


def syscall_cases(dice, count):
    yield from (("syscall", number) for number in CALLS.values())
    for _ in range(count):
        descriptor = dice.choice(EDGES[2:5]) | dice.choice([0, 2**32, 2**63])
        yield "syscall", FLISTXATTR, descriptor, 0, dice.choice(EDGES)


def explain(box, queries, *options):
    profile = list(box.backend.profile)
    policy = profile if profile[:1] == ["--policy"] else ["--policy", "medium", *profile]
    command = [box.sealcell.program, "policy", "explain", *policy[1:], *options, "--json"]
    lines = "\n".join(" ".join([kind, *map(json.dumps, rest)]) for kind, *rest in queries)
    completed = finish([*command, "--queries", "/dev/stdin"], box.env, input=lines)
    assert completed.returncode in (0, 1), completed.stdout + completed.stderr
    return [json.loads(line) for line in completed.stdout.splitlines()]


def agrees(case, answer, outcome):
    if case[0] == "syscall":
        return outcome in (("ok", "EBADF") if answer["allowed"] else (answer["errno"],))
    if answer["allowed"] and answer["missing"] and outcome == "ENOENT":
        return case[0] != "write"
    return answer["allowed"] == (outcome == "ok")


def compare(box, seed):
    """Returns the verdicts, once each has matched."""
    dice = random.Random(seed)
    root = box.make_folder(f"tree-{seed}", 0o755)
    plant_tree(root, dice)
    options = ["--with", "\n".join(random_rules(root, dice, box.backend))]
    # Sorted, so that writes come last: they make files that the model has not seen.
    cases = sorted({*file_cases(root, dice, 200), *syscall_cases(dice, 40)})
    answers = explain(box, cases, *options)
    outcomes = box.ask(probe(try_each), *options, input=json.dumps(cases))
    wrong = [each for each in zip(cases, answers, outcomes, strict=True) if not agrees(*each)]
    assert not wrong, f"{options[1]}\n{wrong[:3]}"
    return [answer["allowed"] for answer in answers]


@pytest.mark.slow
@pytest.mark.only_on("native", "root")
@on_the_hosts_kernel
def test_the_model_agrees_with_the_kernel(box):
    verdicts = [verdict for seed in range(1, 41) for verdict in compare(box, seed)]
    assert len(verdicts) >= 5000
    assert min(verdicts.count(True), verdicts.count(False)) > 500


def test_the_model_agrees_on_a_sample(box):
    assert set(compare(box, 0)) == {True, False}


def random_workspace_rules(dice):
    names = ["a", "b", "e", "file", "a*", "?", "f*", "*", "**"]
    verbs = ["deny", "deny untracked", "deny untracked", "allow", "readonly", "readonly"]
    for verb in dice.choices(verbs, k=5):
        pattern = "/".join(dice.choices(names, k=dice.randint(1, 3)))
        if verb == "readonly" and dice.random() < 0.5:
            pattern = dice.choice(FOLDERS) + dice.choice(["", "/file", "/new"])
        # A path beneath a file protects that file, which the model does not know.
        if "file/" not in pattern:
            yield f'filesystem {{ {verb} workspace "{pattern}" }}'


def compare_in_workspace(box, seed):
    dice = random.Random(seed)
    root = box.make_folder(f"input-{seed}", 0o755)
    files = [f"{folder}/file" for folder in FOLDERS]
    for name in files:
        (root / name).parent.mkdir()
        (root / name).write_text("text")
    for words in (["init", "-q"], ["add", *dice.sample(files, 3)]):
        subprocess.run(["git", "-C", root, *words], env=box.env, check=True)
    options = ["--input", str(root), "--with", "\n".join(random_workspace_rules(dice))]
    cases = [("read", name) for name in files]
    cases += [("write", name) for name in files + [f"{folder}/new" for folder in FOLDERS]]
    answers = explain(box, cases, *options)
    outcomes = box.ask(probe(try_each), *options, input=json.dumps(cases))
    for case, answer, outcome in zip(cases, answers, outcomes, strict=True):
        # A withheld folder is missing, and a withheld file may have an empty folder in its place.
        if case[0] == "write" and outcome == "ENOENT":
            continue
        if case[0] == "read" and f'readonly workspace "{case[1]}"' in options[3]:
            continue
        assert answer["allowed"] == (outcome == "ok"), (options[3], case, answer, outcome)
        yield case[0], answer["allowed"]


@where(lambda backend: backend.mount_view)
def test_the_model_agrees_on_patterns_in_the_workspace(box):
    seeds = range(2 if box.backend.monitor else 25)
    seen = {verdict for seed in seeds for verdict in compare_in_workspace(box, seed)}
    assert len(seen) == 4 or (box.backend.monitor and seen)


@pytest.mark.only_on("native")
@with_network_rules
def test_the_model_agrees_with_the_proxy(box, internet):
    hosts = [SITE, OTHER, CDN, PUBLIC, ADDRESSES["private"], ADDRESSES["link-local"]]
    seen = set()
    for seed in range(1 if box.backend.monitor else 6):
        dice = random.Random(seed)
        options = []
        for host in dice.sample([*hosts, "*.example.org", "*.cdn.example.org"], 4):
            ports, at = dice.choice(["80", "80", "81"]), dice.choice([None, "10.77.0.0/16"])
            options += allow(host, ports=ports, at=at)
        answers = explain(box, [("connect", f"{host}:80") for host in hosts], *options)
        met = box.ask(probe(statuses, *(("proxy", f"http://{host}/") for host in hosts)), *options)
        assert met == [200 if answer["allowed"] else 403 for answer in answers], options
        seen.update(met)
    assert 403 in seen and (200 in seen or box.backend.monitor)
