"""A project's checkpoints, and `sealcell project log`, `diff`, `undo` and `forget`."""

import json
import os
import random
import shutil
import time
from pathlib import Path

import pytest
from support import host, random_tree
from support.box import finish
from support.repository import GIT
from support.staging import ACCEPT_LIMITS, Caller, in_private_mounts

from .rig import Project, reasons

pytestmark = pytest.mark.only_on("root")
CAP = "SEALCELL_PROJECT_HISTORY_SIZE"


def test_a_task_is_listed_shown_recorded_and_undone(repository):
    before = repository.tree()
    result = repository.task(f"echo new > src/a; rm c; echo x > d; {GIT} commit -qam two")
    after, changes = repository.tree(), result["changes"]
    assert [changes[key] for key in ("added", "modified", "deleted")] == [1, 1, 1]
    assert reasons(changes["paths"][:3]) == {"c": "deleted", "d": "added", "src/a": "modified"}
    assert "-one\n+new\n" in repository.command("diff")["patch"]
    assert result["task_id"] in repository.caller.call("project", "log", "app/src").stdout
    shown = repository.caller.call("audit", "show", result["task_id"]).stdout
    assert "1 added, 1 modified, 1 deleted" in shown

    undone = repository.undo()
    assert repository.tree() == before
    assert undone["changes"]["after"] == changes["before"]
    repository.undo()
    assert repository.tree() == after

    records = repository.caller.records()
    [end] = [each for each in records if each.get("state") == "destroying"]
    acts = [each for each in records if each.get("action") == "undo"]
    assert end["changes"] == changes
    assert [each["phase"] for each in acts] == ["begun", "done"] * 2
    assert (acts[1]["undone"], acts[1]["changes"]) == (result["task_id"], undone["changes"])
    assert repository.caller.call("audit", "verify").returncode == 0


def test_undo_brings_back_what_a_task_or_the_user_removed_whole(repository):
    before = repository.tree()
    repository.task("rm -rf ./* .git 2> /dev/null || true")
    assert not (repository.path / "src").exists()
    repository.undo()
    assert repository.tree() == before
    repository.task("true")
    line = [*repository.caller.become, "sh", "-ec", 'cd app; rm -rf "$PWD"; "$0" project undo']
    caller = repository.caller
    done = finish([*line, caller.program], caller.env, cwd=caller.folder)
    assert done.returncode == 0, done.stderr
    assert repository.tree() == before


def test_undo_stops_at_a_later_edit_and_leaves_other_work(repository):
    repository.task("echo task > src/a; echo task > c; mkdir new; echo task > new/theirs")
    repository.shell("echo mine > c; echo mine > src/b; echo mine > new/mine")
    edited = repository.tree()
    assert reasons(repository.undo(status=1)["conflicts"]) == {"c": "modified"}
    assert repository.tree() == edited
    repository.undo("--force")
    assert repository.shell("cat src/a src/b c new/*") == "one\nmine\nthree\nmine\n"
    repository.undo()
    assert repository.tree() == edited


def test_an_earlier_task_is_undone_alone(repository):
    first = repository.task("echo first > c")["task_id"]
    repository.task("echo second > src/a")
    repository.undo("--task", first)
    assert repository.shell("cat c src/a") == "three\nsecond\n"
    assert "has no task 'x'" in repository.undo("--task", "x", status=2)["error"]["message"]


def test_git_status_is_neither_a_change_nor_an_edit(repository):
    repository.task(f"echo new > c; {GIT} commit -qam two")
    assert repository.task("touch -d 2001-01-01 c; git status")["changes"]["paths"] == []
    repository.shell("touch -d 2002-01-01 c; git status")
    repository.undo()
    assert repository.shell("git fsck; git status -s; git log --format=%s") == "?? notes\none\n"


def test_a_branch_of_the_users_keeps_the_commit_that_is_undone(repository):
    repository.task(f"echo new > c; {GIT} commit -qam two")
    repository.shell("git branch saved")
    repository.undo()
    assert repository.shell("git fsck; cat c; git show saved:c") == "three\nnew\n"


def test_a_tracked_file_comes_back_newer_than_what_was_built_since(repository):
    repository.shell("touch -d @1000 c notes")
    repository.task("echo new > c; echo new > notes")
    repository.undo()
    assert (repository.path / "c").stat().st_mtime > 1000
    assert (repository.path / "notes").stat().st_mtime == 1000


def test_hidden_and_later_secrets_are_neither_stored_nor_touched(repository):
    repository.shell("echo CANARY-1 > .env")
    with repository.running("rm c") as task:
        repository.shell("echo CANARY-2 > .env")
        task.terminate()
        task.wait()
    repository.shell("echo CANARY-4 > .env.local")
    assert repository.undo()["not_undone"] == []
    assert repository.shell("cat c .env .env.local") == "three\nCANARY-2\nCANARY-4\n"
    assert b"draft" in repository.stored() and b"CANARY" not in repository.stored()


def test_only_untracked_caches_are_left_out(repository):
    repository.shell(
        """
        mkdir node_modules src/node_modules target; echo CANARY > node_modules/x
        echo vendored > src/node_modules/x; echo work > target/x; git add src
        git branch node_modules/x
        """
    )
    planting = "git rm -qr --cached src/node_modules; > target/CACHEDIR.TAG; echo x > .gitignore"
    assert reasons(repository.task(planting)["changes"]["left_out"]) == {"node_modules": "cache"}
    repository.task("rm -r node_modules src target; git update-ref -d refs/heads/node_modules/x")
    assert reasons(repository.undo()["not_undone"]) == {"node_modules": "cache"}
    found = repository.shell("cat src/node_modules/x target/x; git branch --list '*/x'")
    assert found.split() == ["vendored", "work", "node_modules/x"]
    assert b"CANARY" not in repository.stored()


def test_a_cache_that_the_task_made_goes_and_can_come_back(repository):
    before = repository.tree()
    repository.task("mv src node_modules")
    repository.shell("echo rebuilt > node_modules/a; touch node_modules/more")
    after = repository.tree()
    repository.undo()
    assert repository.tree() == before
    repository.undo()
    assert repository.tree() == after


def test_undo_writes_through_no_link(repository):
    repository.shell("mkdir ../outside; echo canary > ../outside/a; ln c ../outside; ln notes twin")
    before = repository.tree()
    repository.task("rm -r src twin; ln -s ../outside src; echo task > c; mkfifo pipe")
    repository.undo()
    assert repository.tree() == before
    assert repository.shell("cd ../outside; ls; cat a c") == "a\nc\ncanary\ntask\n"
    assert (repository.path / "twin").samefile(repository.path / "notes")


def test_a_second_start_reads_only_what_changed_whatever_its_times_say(repository):
    repository.shell("touch -d @1000 c src/a")
    settled = (repository.path / "c").stat().st_ctime + 0.1
    host.wait_until(lambda: time.time() > settled, "the files' times to pass")
    repository.task("true")
    trace = repository.caller.folder / "trace"
    result = repository.task(
        "echo eerht > c; touch -d @1000 c", stage=["strace", "-o", trace, "-e", "openat2"]
    )
    assert reasons(result["changes"]["paths"]) == {"c": "modified"}
    assert '"c"' in trace.read_text() and '"a"' not in trace.read_text()


def test_no_change_is_missed_among_many_files(project):
    project.shell("mkdir d; for n in $(seq 3000); do echo a > d/$n; done; touch -d @1000 d/*")
    project.task("true")
    changes = project.task("for f in d/*99; do echo b > $f; touch -d @1000 $f; done")["changes"]
    assert set(reasons(changes["paths"])) == {f"d/{n}" for n in range(99, 3000, 100)}


def test_a_project_has_one_writer_at_a_time(repository):
    with repository.running("echo new > c"):
        second = repository.caller.call("run", *repository.options, "--", "touch", "ran")
        undo = repository.caller.call("project", "undo", repository.path)
        assert "still running" in repository.caller.call("project", "log", repository.path).stdout
    assert (second.returncode, undo.returncode) == (125, 2)
    assert "a task is working in" in second.stderr and "a task is working in" in undo.stderr
    assert repository.shell("cat c; ls ran 2> /dev/null || true") == "new\n"


def test_an_edit_after_a_killed_task_is_not_taken_for_the_tasks(repository):
    with repository.running("echo new > c"):
        pass
    repository.wait_for_its_step_to_end(1)
    repository.shell("echo mine > src/a")
    repository.undo()
    assert repository.shell("cat c src/a") == "three\nmine\n"
    [end] = [each for each in repository.caller.records() if each.get("state") == "destroying"]
    assert reasons(end["changes"]["paths"]) == {"c": "modified"}


def test_changes_that_were_recorded_late_need_force(repository):
    repository.task("echo new > c")
    shutil.rmtree(repository.history() / "2")
    assert "may include yours" in repository.undo(status=2)["error"]["message"]
    repository.undo("--force")
    assert repository.shell("cat c") == "three\n"


def test_no_task_runs_without_its_checkpoint(project):
    project.shell("head -c 20M /dev/urandom > large")
    project.caller.env[CAP] = "8MiB"
    error = project.task("touch ran", status=125)["error"]
    assert error["code"] == "checkpoint_failed" and CAP in error["message"]
    assert project.stored() == b""
    del project.caller.env[CAP]
    small = f"mount -t tmpfs -o size=4m,uid=65534,mode=700 none {project.history().parent}"
    error = project.task("touch ran", status=125, stage=in_private_mounts(small))["error"]
    assert "has no room for 'large'" in error["message"]
    assert os.listdir(project.path) == ["large"]


def test_a_file_too_large_to_store_does_not_prevent_undo(repository):
    before = repository.tree()
    repository.caller.env[CAP] = "8MiB"
    changes = repository.task("rm notes; head -c 9M /dev/urandom > c")["changes"]
    assert reasons(changes["left_out"]) == {"c": "too_large"}
    assert reasons(repository.undo(status=1)["conflicts"]) == {"c": "too_large"}
    repository.undo("--force")
    assert repository.tree() == before


def test_the_oldest_steps_go_when_the_history_is_past_its_cap(project):
    project.caller.env[CAP] = "8MiB"
    tasks = [project.task("head -c 3M /dev/urandom > file")["task_id"] for _ in range(5)]
    kept = [step["task"] for step in project.log()]
    assert kept == tasks[-len(kept) :] and len(kept) < 4
    assert sum(path.stat().st_blocks for path in project.history().glob("*/pack-*")) < 12 * 2048


def expire(history):
    for path in history.glob("*/record"):
        record = {**json.loads(path.read_text()), "expires": "2001-01-01T00:00:00Z"}
        path.write_text(json.dumps(record))


def test_old_steps_and_unused_histories_expire(project):
    project.task("echo CANARY > file")
    project.task("rm file")
    expire(project.history())
    newest = project.task("touch other")["task_id"]
    assert [step["task"] for step in project.log()] == [newest]
    expire(project.history())
    (project.history().parent / ".expired").unlink()
    project.shell("mkdir ../other")
    project.caller.run(["true"], "--project", "other", *ACCEPT_LIMITS)
    assert "has no history" in project.command("log", status=2)["error"]["message"]
    acts = [(each["action"], each["name"]) for each in project.caller.records() if "phase" in each]
    assert acts == [("prune", str(project.path))] * 2 + [("remove", str(project.path))] * 2


def test_a_damaged_history_is_named_and_can_be_forgotten(project):
    project.task("touch file")
    (project.history() / "2" / "record").write_text("{")
    assert "project forget" in project.task("true", status=125)["error"]["message"]
    project.command("forget")
    assert project.task("rm file")["changes"]["deleted"] == 1


def test_root_gives_the_files_back_to_their_owner():
    with Caller(is_root=True) as caller:
        project = Project(caller)
        project.shell("mkdir d; echo x > d/f; ln -s f d/l; chown -hR 1234:4321 .")
        project.task("rm -r d")
        project.undo()
        owners = project.shell("find . -printf '%U:%G\\n'").split()
        assert owners == ["1234:4321"] * 4


def killed_at(call, number):
    injection = f"inject={call}:signal=KILL:when={number}"
    return ["strace", "-o", "/dev/null", "-e", call, "-e", injection]


def test_a_killed_undo_is_finished_and_taken_back_as_one(repository):
    before = repository.tree()
    repository.task("for f in c notes src/a src/b; do echo task > $f; done; chmod 555 src")
    after = repository.tree()
    repository.caller.call("project", "undo", repository.path, stage=killed_at("utimensat", 3))
    assert repository.shell("cat c notes src/a; ls -A src | wc -l") == "three\ndraft\ntask\n3\n"
    repository.undo()
    assert repository.tree() == before
    repository.undo()
    assert repository.tree() == after


SLOW_SEEDS = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12)]


@pytest.mark.parametrize("seed", [0, *SLOW_SEEDS])
def test_random_edits_kills_and_undos_restore_the_tree_exactly(project, seed):
    chance = random.Random(seed)
    script = Path(random_tree.__file__).read_text()
    project.shell("mkdir -p twin0 twin1 d/e/f; echo 0 > twin0/f; echo 1 > twin1/f; echo x > d/e/x")
    if seed % 2:  # Enough files for their stamps to be checked on threads.
        project.shell("for n in $(seq 1200); do echo $n > d/e/f/$n; done")
    steps = []
    for _ in range(8):
        before = project.tree()
        if not steps or chance.random() < 0.6:
            edit = f"python3 -IS - {chance.random()} 60 > /dev/null <<'END'\n{script}\nEND"
            if chance.random() < 0.3:
                with project.running(edit):
                    pass
            else:
                project.task(edit)
        else:
            call = chance.choice(["renameat", "unlinkat", "mkdirat", "utimensat", "fsync"])
            stage = killed_at(call, chance.randint(1, 8))
            known = len(project.log())
            project.caller.call("project", "undo", project.path, stage=stage)
            log = project.log()
            if len(log) == known or log[-1].get("interrupted"):
                project.undo()
            assert project.tree() == steps[-1][1]
        steps.append((project.log()[-1]["task"], before))
    for task, before in reversed(steps):
        assert project.undo("--task", task)["not_undone"] == []
        assert project.tree() == before


def test_an_editors_copy_of_a_secret_is_never_stored(repository):
    repository.shell("echo CANARY | tee .env .env~ db.key gone.key~ >/dev/null")
    with repository.running('test -z "$(cat gone.key~)"; echo x > c~'):
        repository.shell("echo CANARY | tee '#.env#' .db.key.swp >/dev/null")
    assert "c~" in repository.caller.call("project", "diff", repository.path).stdout
    assert b"CANARY" not in repository.stored()


def add_worktree(repository):
    repository.shell(f"git worktree add -q ../linked; {GIT} commit -qm two --allow-empty")
    return repository.caller.folder / "linked"


def test_what_a_linked_worktrees_task_does_to_the_shared_git_folder_can_be_undone(repository):
    linked, caller = add_worktree(repository), repository.caller
    repository.options[1] = str(linked)
    refs = repository.shell("git branch kept; git show-ref")
    git = repository.path / ".git"
    script = f"{GIT} commit -qm3 --allow-empty; git branch -qD kept; rm -rf {git}/objects/*"
    assert repository.task(script)["changes"]["git_folder"]["deleted"] > 0
    caller.answer("project", "undo", "--json", linked / ".git", status=0)
    assert repository.shell("git fsck --no-dangling; git show-ref") == refs
    caller.answer("project", "forget", "--json", linked, status=0)
    assert not list((caller.state / "project-history").glob("[0-9a-f]*"))


@pytest.mark.parametrize("task_is_in", ["main", "linked"])
def test_undo_leaves_what_another_worktree_committed_meanwhile(repository, task_is_in):
    own, other = repository.path, add_worktree(repository)
    undone = own
    if task_is_in == "linked":
        own, other, undone = other, own, other / ".git"
    repository.options[1] = str(own)
    start = repository.shell("git rev-parse HEAD", own)
    with repository.running(f"{GIT} commit -qm task --allow-empty"):
        repository.shell(f"echo x > mine; git add mine; {GIT} commit -qm mine", other)
    report = repository.caller.answer("project", "undo", "--json", "--force", undone, status=0)
    assert set(reasons(report["not_undone"]).values()) == {"other_worktree"}
    assert repository.shell("git rev-parse HEAD", own) == start
    assert repository.shell("git show HEAD:mine; git status -suno", other) == "x\n"


def test_a_worktree_in_the_tasks_own_tmp_is_the_tasks_work(repository):
    before = repository.shell("git show-ref; git worktree list")
    repository.task("git worktree add -q /tmp/scratch")
    assert repository.undo()["not_undone"] == []
    assert repository.shell("git show-ref; git worktree list") == before
    repository.undo()
    repository.task("git worktree prune; git worktree add -q /tmp/scratch scratch")


def test_a_task_cannot_pass_its_change_off_as_the_main_checkouts(repository):
    """A bare repository has no reflog of HEAD that a mount could cover."""
    repository.shell("git clone -q --bare . ../bare; git -C ../bare worktree add -q ../linked")
    bare, linked = (repository.caller.folder / name for name in ("bare", "linked"))
    repository.options[1] = str(linked)
    refs = repository.shell("git show-ref", bare)
    repository.task(f"""
        {GIT} commit -qm task --allow-empty; mkdir -p {bare}/logs; touch {bare}/logs/HEAD
        git rev-parse HEAD > {bare}/$(git -C {bare} symbolic-ref HEAD)
    """)
    report = repository.caller.answer("project", "undo", "--json", linked / ".git", status=0)
    assert report["not_undone"] == [] and repository.shell("git show-ref", bare) == refs


def test_forgetting_again_removes_what_a_killed_forget_left(sealcell, tmp_path):
    (folder := tmp_path / "app").mkdir()
    assert sealcell("run", "--project", folder, "--", "touch", "file").returncode == 0
    (history,) = sealcell.state.glob("project-history/[0-9a-f]*")
    # A removal renames the history first.
    left = history.rename(history.with_name(".scrap-0123456789abcdef"))
    sealcell("project", "forget", folder)
    assert not left.exists()
