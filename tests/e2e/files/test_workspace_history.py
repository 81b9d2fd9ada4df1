"""What a user does with stored workspaces: diff, prune, clone, gc and rm."""

import fcntl
import json
import os
import random
import shutil
import subprocess

import pytest
from conftest import BUILD
from support.backends import ROOT
from support.staging import Caller

LONG_AGO = "2001-01-01T00:00:00Z"


class User:
    def __init__(self, caller):
        self.caller = caller
        self.folder = caller.folder
        self.stored = caller.state / "workspaces/default/w"

    def shell(self, script):
        line = [*self.caller.become, "sh", "-ec", script]
        return subprocess.check_output(line, cwd=self.folder, env=self.caller.env, text=True)

    def run(self, script, *options, name="w"):
        weaker = ("--with", "accept weaker limits")
        done = self.caller.call("run", *weaker, "--workspace", name, *options, "sh", "-ec", script)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def seed(self, script, first_task="true"):
        self.shell(f"mkdir project; cd project; {script}")
        self.run(first_task, "--input", "project")

    def text(self, *words):
        done = self.caller.call("workspace", *words)
        assert done.returncode == 0, done.stderr
        return done

    def __call__(self, *words, status=0):
        done = self.caller.call("workspace", words[0], "--json", *map(str, words[1:]))
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    def numbers(self):
        return [record["checkpoint"] for record in self("log", "w")["checkpoints"]]

    def exported(self, number, name="w"):
        self("export", name, "out", number)
        files = {path.name: path.read_bytes() for path in (self.folder / "out").iterdir()}
        shutil.rmtree(self.folder / "out")
        return files

    def edit_record(self, number, **members):
        path = self.stored / f"{number}/record"
        path.write_text(json.dumps({**json.loads(path.read_text()), **members}))


@pytest.fixture(params=["root", "ordinary"])
def user(request):
    if not ROOT:
        pytest.skip("needs root")
    caller = Caller(request.param == "root")
    yield User(caller)
    shutil.rmtree(caller.folder)


def in_patch(report):
    return {change["path"] for change in report["changes"] if change["in_patch"]}


def omitted(report):
    return {each["path"]: each["reason"] for each in report["omitted"]}


def test_the_first_tasks_diff_applies_and_so_does_one_since_the_seed(user):
    user.seed("git init -q; echo a > a; echo b > b", "echo changed > a")
    assert in_patch(user("diff", "w")) == {"a"}
    user.run("rm b; echo c > c")
    assert in_patch(user("diff", "w")) == {"b", "c"}
    apply = "./sealcell workspace diff w --since-seed | git -C project apply"
    assert user.shell(f"{apply}; cd project; ls; cat a c") == "a\nc\nchanged\nc\n"
    log = user("log", "w")
    assert (log["seed"]["checkpoint"], user.numbers()) == (0, [1, 2])
    assert user("restore", "w", 0)["sha256"] == log["seed"]["sha256"]
    lines = user.text("log", "w").stdout.splitlines()
    assert lines[1].endswith("the seed") and lines[-1].endswith("restoring 0")


def test_a_diff_leaves_out_what_git_ignores_unless_it_is_asked(user):
    user.seed(
        r"""git init -q; printf '\357\273\277modules/\r\n*.log\r\n!kept.log\r\n' > .gitignore
        echo /local >> .git/info/exclude; echo a > seeded.log"""
    )
    user.run(
        r"""mkdir -p modules/empty sub; echo '/here' > sub/.gitignore; echo b >> seeded.log
        touch modules/x a.log kept.log local here sub/here sub/local added.log ':(top)b.log' ':!c'
        git add -f added.log; git init -q inner; touch inner/in.log inner/out.log
        git -C inner add in.log"""
    )
    report = user("diff", "w")
    kept = {"seeded.log", "kept.log", "added.log", "here", "sub/local", "sub/.gitignore", ":!c"}
    ignored = {"modules/x", "a.log", "local", "sub/here", ":(top)b.log", "inner/out.log"}
    assert in_patch(report) == kept | {"inner/in.log"}
    assert {path for path, why in omitted(report).items() if why != "git"} == ignored | {
        "modules/empty"
    }
    assert in_patch(user("diff", "w", "--include-ignored")) == in_patch(report) | ignored
    shown = user.text("diff", "w")
    assert "b/modules" not in shown.stdout and "--include-ignored" in shown.stderr
    user.run("rm -r modules .gitignore")
    assert in_patch(user("diff", "w")) == {".gitignore"}


def test_a_tasks_repository_can_neither_steer_git_nor_hide_a_file_by_a_broken_index(user):
    canary = user.folder / "canary"
    user.run(
        f"""git init -q; git config core.fsmonitor 'touch {canary}'; echo a > .gitignore
        touch a; echo broken > .git/index; mkdir -p d/.gitignore; touch d/.gitignore/.gitignore"""
    )
    assert "a" in in_patch(user("diff", "w"))
    assert not canary.exists()


def test_a_diff_says_what_a_patch_cannot_carry(user):
    user.seed("echo a > private; echo a > tool; echo a > one; mkdir was_empty")
    user.run(
        """chmod 600 private; chmod 755 tool; ln one two; mkdir empty .git; rmdir was_empty
        touch .git/HEAD; truncate -s 1T huge"""
    )
    report = user("diff", "w")
    assert in_patch(report) == {"tool", "two"}
    assert omitted(report) == {
        **{"private": "mode", "huge": "too_large", ".git/HEAD": "git"},
        **dict.fromkeys(["one", "two"], "hard_link"),
        **dict.fromkeys(["empty", "was_empty"], "empty_folder"),
    }
    assert "too large for git: huge" in user.text("diff", "w").stderr


def test_pruning_frees_room_and_keeps_the_seed_and_the_newest(user):
    user.seed("echo seed > note")
    for _ in range(3):
        user.run("head -c 1M /dev/urandom > big")
    before = {number: user.exported(number) for number in (0, 3, 4)}
    for options in ((), ("--older-than", "1h")):
        assert user("prune", "w", *options)["removed"] == []
    report = user("prune", "w", "--keep", 2)
    assert (report["removed"], user.numbers()) == ([1, 2], [3, 4])
    assert 2**20 <= report["freed_bytes"] < 2**20 + 2**16
    assert {number: user.exported(number) for number in before} == before
    assert "pruned" in user("export", "w", "out", 2, status=2)["error"]["message"]
    user.edit_record(3, time=LONG_AGO)
    assert "removed 1 checkpoint and freed" in user.text("prune", "w", "--older-than", "7d").stdout
    assert user("diff", "w")["from"] == 0
    assert user.run("cat note; wc -c < big") == "seed\n1048576\n"
    log = user.caller.call("audit", "log").stdout
    assert "prune workspace w, 2 checkpoints from 1 to 2 (command)" in log
    for bad in (("--keep", 0), ("--keep", "x"), ("--older-than", "soon")):
        assert user("prune", "w", *bad, status=2)["error"]["code"] == "invalid_usage"


def test_random_histories_export_whole_after_every_pruning(user):
    choose = random.Random(16)
    expected = {}
    user.run("head -c 700K /dev/urandom > 0")
    for number in range(2, 16):
        name, other, size = *choose.sample(range(4), 2), choose.choice([1, 5, 300, 900])
        fill = f"head -c {size}K /dev/urandom"
        if number % 4 == 0:
            user("restore", "w", choose.choice(user.numbers()))
        else:
            patch = f"{fill} | dd of={name} bs=1K seek={choose.randrange(900)} conv=notrunc"
            user.run(choose.choice([f"{fill} > {name}", patch, f"touch {name}; cp {name} {other}"]))
        expected[number] = user.exported(number)
        if number % 3 == 0:
            user("prune", "w", "--keep", choose.randint(1, 3))
            assert all(user.exported(kept) == expected[kept] for kept in user.numbers() if kept > 1)


def test_pruning_spares_a_checkpoint_that_is_being_read_and_an_autosave(user):
    for number in range(4):
        user.run(f"head -c 20K /dev/urandom > f; echo {number} > n")
    autosaved = user.exported(4)
    record = user.stored / "4/record"
    (user.stored / "session").write_text(f'{{"task": "t", "autosave": {record.read_text()}}}')
    record.unlink()
    reader = os.open(user.stored / "1", os.O_RDONLY)
    fcntl.flock(reader, fcntl.LOCK_SH)
    assert user("prune", "w", "--keep", 1)["removed"] == [2]
    os.close(reader)
    assert user("ls")["workspaces"][0]["interrupted"] == {"task": "t"}
    assert "t (interrupted" in user.text("ls").stdout
    user.edit_record(3, expires=LONG_AGO)
    assert user("gc")["removed"] == []
    assert "recovered from its autosave" in user.text("log", "w").stdout
    assert user.exported(4) == autosaved and user.exported(1)["n"] == b"0\n"


def test_the_default_retention_keeps_the_seed_a_hundred_and_the_last_day(user):
    user.seed("echo a > a")
    for number in range(2, 350):
        shutil.copytree(user.stored / "1", user.stored / str(number))
        user.edit_record(number, checkpoint=number, **({} if number == 7 else {"time": LONG_AGO}))
    if user.caller.become:
        subprocess.check_call(["chown", "-R", "--reference", user.stored, user.stored])
    user.edit_record(0, time=LONG_AGO)
    user.edit_record(1, time=LONG_AGO)
    user.run("echo b > b")
    assert user.numbers() == [7, *range(251, 351)]
    assert user.exported(0) == user.exported(251) == {"a": b"a\n"}
    assert user.caller.call("audit", "log").stdout.count("(retention)") >= 2


def test_a_clone_has_the_seed_and_outlives_its_source(user):
    user.seed("echo a > a; echo b > b", "echo 1 >> a")
    user.run("echo 2 >> a", "--expires", "never")
    record = user("clone", "w", "copy", 1)
    assert (record["cloned_from"], record["expires"]) == ({"name": "w", "checkpoint": 1}, None)
    for taken in ("copy", "w"):
        assert "exists already" in user("clone", "w", taken, status=2)["error"]["message"]
    assert user("clone", "w", "other", 9, status=2)["error"]["code"] == "no_checkpoint"
    user("rm", "w")
    assert user.run("cat a; touch c", name="copy") == "a\n1\n"
    assert in_patch(user("diff", "copy", "--since-seed")) == {"a", "c"}
    assert "cloning w 1" in user.text("log", "copy").stdout
    assert "clone workspace copy from checkpoint 1 of w" in user.caller.call("audit", "log").stdout


def test_ls_and_gc_cover_every_tenant_or_say_that_they_did_not(user):
    user.run("touch a")
    user.edit_record(1, expires=LONG_AGO)
    user.stored.parent.rename(user.stored.parents[1] / "other")
    for command in ("ls", "gc"):
        assert "1 other tenant" in user.text(command).stderr
        assert user(command)["other_tenants"] == ["other"]
    assert [row["owner"] for row in user("ls", "--all-tenants")["workspaces"]] == ["other"]
    assert user("gc", "--all-tenants") == {"removed": ["other/w"]}


@pytest.mark.parametrize("user", ["root"], indirect=True)
def test_gc_deletes_a_tree_cache_after_a_week_without_use(user):
    user.run("echo a > a; seq 3000 | xargs touch")
    user.run("true")
    user("gc")
    assert (user.stored / "tree/a").exists()
    user.shell(f"touch -d '8 days ago' {user.stored}/tree.json")
    assert user("gc")["removed"] == [] and not (user.stored / "tree").exists()
    assert user.run("cat a") == "a\n"


@pytest.mark.parametrize("user", ["root"], indirect=True)
def test_what_an_overlays_lower_layer_holds_can_be_removed(user):
    shutil.copytree(BUILD / "libexec", user.folder / "libexec", dirs_exist_ok=True)
    user.run("touch a")
    user.shell(
        """./sealcell run --with 'accept weaker limits' --record --task-id r true
        mkdir -p tree/etc; touch tree/etc/f; tar -C tree -cf image.tar etc
        ./sealcell image import i image.tar; mv state lower; mkdir state upper work
        unshare -m sh -ec '
            mount -t overlay test -o lowerdir=lower,upperdir=upper,workdir=work state
            ./sealcell workspace rm w; ./sealcell image rm i; ./sealcell recording rm r
            find state/workspaces/default state/recordings/default -mindepth 1 > left
            find state/images/v1 -mindepth 1 -type d >> left'"""
    )
    assert (user.folder / "left").read_text() == ""


def test_a_session_that_cannot_be_read_for_now_keeps_its_autosave(user):
    for number in range(3):
        user.run(f"head -c 20K /dev/urandom > f; echo {number} > n")
    autosaved = user.exported(3)
    record, session = user.stored / "3/record", user.stored / "session"
    content = f'{{"task": "t", "autosave": {record.read_text()}}}'
    record.unlink()
    session.symlink_to("session")
    refused = user.caller.call("workspace", "prune", "w", "--keep", "1")
    assert refused.returncode != 0 and "Too many levels" in refused.stderr
    assert session.is_symlink()
    session.unlink()
    session.write_text(content)
    user("gc")
    assert "recovered from its autosave" in user.text("log", "w").stdout
    assert user.exported(3) == autosaved
