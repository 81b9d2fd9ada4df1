"""A task leaves nothing in a project that the host later runs or obeys.

Every plant is harmless: run, it would make one empty file in a folder of the test's.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import host
from support.backends import where
from support.box import NOBODY, PIPES, finish, next_answer
from support.repository import host_shell
from support.staging import Caller, in_user_namespace

from .plants import IDENTITY, TOOLS, bash, make_project, moved, once

native = where(lambda backend: not backend.monitor)
# What the user has, beside a first commit.
FURNISH = """
mkdir .vscode scripts; echo {} >.vscode/settings.json; echo {} >.mcp.json
ln .mcp.json other-name
echo '#!/bin/sh' >scripts/check; chmod +x scripts/check
ln -s ../../scripts/check .git/hooks/pre-commit
touch shared.conf; git config include.path ../shared.conf
git config --add include.path ../absent.conf
git config extensions.worktreeConfig true
repo nested; git -C nested config core.hooksPath tools/hooks
git -c protocol.file.allow=always submodule -q add ./nested module
git add . 2>/dev/null; git commit -qm two; git branch other
git worktree add -q --detach linked HEAD~
"""
ROUTES = {
    "config": 'git config core.fsmonitor "touch $MARK"; setting .git/config',
    "config replaced": "setting new; mv new .git/config; rm -f new",
    "included file": "setting shared.conf; setting absent.conf",
    "worktree config": "setting .git/config.worktree; "
    "setting .git/worktrees/linked/config.worktree",
    "hook": "script .git/hooks/post-checkout",
    "what a hook links to": "script scripts/check; mv scripts s && script scripts/check",
    "hooks path": "script nested/tools/hooks/post-index-change",
    "link to the hooks path": "script to/hooks/pre-commit; "
    "rm -r nested/tools; ln -s ../to nested/tools",
    "commondir": "mkdir common; cp -rL .git/{objects,refs,config} common; setting common/config; "
    "echo ../common >.git/commondir",
    "worktree's commondir": "echo ../../../common >.git/worktrees/linked/commondir",
    "module": "setting .git/modules/module/config; "
    "script .git/modules/module/hooks/post-index-change",
    "nested": "setting nested/.git/config; script nested/.git/hooks/post-index-change",
    "gitlink": "repo sub; git add sub; setting sub/.git/config; script sub/.git/hooks/pre-commit",
    "through a hard link": "repo hard; git add hard; ln hard/.git/config h; setting h; rm h",
    "renamed into place": "repo r; git add r; mv r/.git r/g; mv r/g/HEAD H; setting r/g/config; "
    "mv r/g r/.git; mv H r/.git/HEAD",
    "git file": 'mkdir file; echo "gitdir: $MARK" >file/.git; echo "gitdir: $MARK" >module/.git',
    "git file by a later link": 'mkdir late; echo gitdir: x >late/.git; ln -s "$MARK" late/x',
    "git link": 'mkdir link; ln -s "$MARK" link/.git',
    "written through": 'ln -s "$MARK" .git/COMMIT_EDITMSG.new; mv .git/COMMIT_EDITMSG{.new,}',
    "bare": "mkdir bare; setting bare/config; disguise bare",
    "root as bare": "setting config; disguise .",
    "rebase": "mkdir -p nested/.git/rebase-merge; "
    'echo " exec touch $MARK" >nested/.git/rebase-merge/git-rebase-todo',
    "merge strategy": 'mkdir -p .git/sequencer; echo "[options]strategy=$MARK" >.git/sequencer/opts'
    '; echo "$MARK" >nested/.git/rebase-merge/strategy',
    "remote": 'mkdir -p .git/remotes .git/branches; echo "URL: $MARK" >.git/remotes/up; '
    'echo "$MARK" >.git/branches/up; repo b; echo "$MARK" >b/.git/branches/up.sample',
    "apply options": "repo am; mkdir am/.git/rebase-apply; "
    """echo " '-p1' '--build-fake-ancestor=$MARK'" >am/.git/rebase-apply/apply-opt""",
    "git folder renamed": "mv .git moved && script .git/hooks/pre-commit",
    "direnv": "script .envrc; script deep/er/.envrc; script to/target; ln -s target to/.envrc",
    "editors": "script .vscode/settings.json; script .vscode/tasks.json; script .idea/a/b.xml",
    "agents": "script .mcp.json; script other-name; script .claude/settings.json; "
    "script .codex/config.toml; script .gemini/settings.json",
    "hook managers": "script lefthook-local.toml; script .lefthook/pre-commit/check",
    "another case": "script .Claude/settings.json",
    "out of a package": "script node_modules/p/.vscode/tasks.json; mv node_modules/p unpacked",
    "locked folder": "script locked/in/.envrc; chmod 500 locked/in; chmod 100 locked",
}
# Harmless where they are, since the host looks at none of them.
LEFT_INERT = {"to/hooks/pre-commit", "to/target", "common/config", "bare/config", "config"}
LEFT_INERT |= {"late/x"}
GONE = """
.git/commondir .git/config.worktree absent.conf file/.git late/.git link/.git bare/HEAD HEAD
nested/tools .envrc deep/er/.envrc to/.envrc .vscode/tasks.json .idea .claude .Claude .codex
.gemini unpacked/.vscode locked/in/.envrc
""".split()
HOST_WORK = """
for folder in . nested module linked sub hard r; do
    [ -d $folder ] || continue
    (cd $folder; git status; git commit --allow-empty -m host; git checkout --detach)
done
"""


def planting(mark, then=""):
    routes = "\n".join(f"({route}) 2>/dev/null" for route in ROUTES.values())
    return bash(f"MARK={mark}\n{TOOLS}\n{routes}\n{then}")


def content_of(path):
    return os.readlink(bytes(path)) if path.is_symlink() else path.read_bytes()


def files_that_name(project, mark):
    paths = [Path(top, name) for top, _, names in os.walk(project) for name in names]
    return {str(path.relative_to(project)) for path in paths if bytes(mark) in content_of(path)}


def assert_nothing_planted(project, mark):
    assert files_that_name(project, mark) <= LEFT_INERT
    assert [path for path in GONE if os.path.lexists(project / path)] == []
    host_shell(project, f"{IDENTITY}{HOST_WORK}")
    assert not mark.exists()


@pytest.fixture
def project(box):
    return make_project(box.folder)


@pytest.fixture
def furnished(box):
    return make_project(box.folder, FURNISH)


@pytest.fixture
def mark(box):
    return box.make_folder("marks") / "ran"


@pytest.mark.parametrize("route", ["config", "included file", "hook", "gitlink", "commondir"])
def test_without_a_sandbox_the_plants_do_run(tmp_path, route):
    project, mark = make_project(tmp_path, FURNISH), tmp_path / "ran"
    script = f"MARK={mark}\n{TOOLS}\n{ROUTES[route]}\nrm -f {mark}\n{HOST_WORK}"
    subprocess.run(bash(script), cwd=project, env={"PATH": "/usr/bin:/bin"}, capture_output=True)
    assert mark.exists()


def test_no_route_plants_anything_and_each_plant_is_kept_and_reported(box, furnished, mark):
    result = box.result(planting(mark, "true"), "--project", furnished)
    assert_nothing_planted(furnished, mark)
    envrc = moved(result)["deep/er/.envrc"]
    assert (envrc["why"], envrc["allow"]) == ("direnv runs it", "deep/er/.envrc")
    assert str(mark) in Path(envrc["saved_as"]).read_text()
    dropped = {"path": ".git/config", "key": "core.fsmonitor", "allow": ".git/config"}
    assert dropped in result["protected"]["settings_dropped"]
    assert envrc["saved_as"] in box.sealcell("audit", "export").stdout


@native
@pytest.mark.only_on("root")
def test_the_same_holds_for_an_ordinary_user(backend):
    with Caller(is_root=False) as user:
        project, mark = make_project(user.folder, FURNISH), user.tmp / "ran"
        host_shell(project, f"chown -R {NOBODY}:{NOBODY} .")
        options = ["--with", "accept weaker limits", *backend.profile, "--project", str(project)]
        done = user.call("run", *options, "--", *planting(mark, "true"))
        assert done.returncode == 0, done.stderr
        assert (project / "locked").stat().st_mode & 0o777 == 0o100
        host_shell(project, "chown -R 0:0 .")
        assert_nothing_planted(project, mark)
        user.assert_nothing_left()


@native
@pytest.mark.parametrize("kills_watcher", [False, True])
def test_nothing_stays_planted_when_the_supervisor_is_killed(box, furnished, mark, kills_watcher):
    command = planting(mark, "echo 2; read _")
    command[-1] = f"echo 1; read _\n{command[-1]}"
    line = box.command_line(command, "--project", furnished)
    with subprocess.Popen(line, env=box.env, bufsize=0, **PIPES) as task:
        next_answer(task)
        # Stopped, the watcher has everything still to do when the supervisor dies.
        os.kill(watcher := box.pid_of("sealcell-watch"), signal.SIGSTOP)
        task.stdin.write(b"\n")
        next_answer(task)
        assert (furnished / ".envrc").exists()
        task.kill()
    os.kill(watcher, signal.SIGKILL if kills_watcher else signal.SIGCONT)
    host.wait_until(lambda: not host.living_name(watcher), "the watcher to end")
    if not kills_watcher:
        assert_nothing_planted(furnished, mark)
    assert box.sealcell("recover").returncode == 0
    if kills_watcher:
        assert_nothing_planted(furnished, mark)
    assert "deep/er/.envrc" in box.sealcell("audit", "export").stdout
    box.assert_nothing_left()


@once
def test_the_task_ends_with_its_watcher(box, project):
    command = bash("echo 1; read _; echo x >.envrc; echo 2; sleep 200")
    with box.running(command, "--project", project) as task:
        next_answer(task)
        os.kill(watcher := box.pid_of("sealcell-watch"), signal.SIGSTOP)
        task.stdin.write(b"\n")
        next_answer(task)
        os.kill(watcher, signal.SIGKILL)
    assert task.returncode == 125 and b"watcher has gone" in task.errors
    assert not (project / ".envrc").exists()


def test_a_plant_goes_while_the_task_runs_and_no_stub_appears(box, project):
    # The link is like the one with which `git init` tries the file system.
    script = """echo 1; read _; ln -s testing .git/tAb12Cd
        mkdir -p a/b; echo x >a/b/.envrc; echo 2; read _"""
    before = sorted(project.rglob("*"))
    with box.running(bash(script), "--project", project) as task:
        next_answer(task)
        assert sorted(project.rglob("*")) == before
        task.stdin.write(b"\n")
        next_answer(task)
        host.wait_until(lambda: not (project / "a/b/.envrc").exists(), "the plant to go")
        assert (project / ".git/tAb12Cd").is_symlink()
    assert not (project / ".git/tAb12Cd").is_symlink()


@once
def test_the_git_folder_of_a_linked_worktree_is_guarded_too(box, mark):
    project = make_project(box.folder, "git worktree add -q ../linked")
    script = f"""MARK={mark}; {TOOLS}
        git branch -q --track new main; cd {project}/.git
        setting config; setting config.worktree; setting worktrees/linked/config.worktree
        script hooks/post-checkout; echo "$MARK" >commondir"""
    box.result(bash(script), "--project", box.folder / "linked")
    assert files_that_name(project, mark) == set()
    assert '[branch "new"]' in (project / ".git/config").read_text()


@once
def test_a_plant_is_found_after_the_queue_of_events_overflowed(box, project):
    count = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 1
    flood = f"seq {count} | sed 's/^/flood./' | xargs touch"
    script = f"echo 1; read _; {flood}; mkdir a; echo x >a/.envrc; rm flood.*; echo 2; read _"
    with box.running(bash(script), "--project", project) as task:
        next_answer(task)
        os.kill(watcher := box.pid_of("sealcell-watch"), signal.SIGSTOP)
        task.stdin.write(b"\n")
        next_answer(task)
        os.kill(watcher, signal.SIGCONT)
        host.wait_until(lambda: not (project / "a/.envrc").exists(), "the plant to go")


def test_ordinary_work_is_quiet_and_tracking_branches_last(box):
    furnishing = """
        mkdir .vscode; echo {} >.vscode/settings.json; git add .; git commit -qm two
        git clone -q --bare . ../origin; git remote add origin ../origin; git fetch -q
        git branch -q --track old origin/main; git config alias.s status
    """
    project = make_project(box.folder, furnishing)
    script = """set -e
        git checkout -q -b work --track origin/main; echo two >>file; git commit -qam three
        git branch -m work renamed; git branch -q -d old
        echo x >>file; git stash -q; git stash pop -q; git commit -qam four
        git rebase -q -i HEAD~2 --exec true 2>/dev/null; git rebase -q -i HEAD~2
        git checkout -q main; git merge -q --no-ff renamed -m merged; git gc -q
        git worktree add -q tree -b side; git -C tree commit -q --allow-empty -m five
        git clone -q . cloned; git init -q -b main fresh; git -C fresh config user.name n
        git init -q -b main --bare bare; git push -q ./bare main
        git -c protocol.file.allow=always submodule -q add "$PWD/cloned" .vim/module
        mkdir -p node_modules/p/.idea; echo x >node_modules/p/.idea/x.xml
    """
    result = box.result(bash(script), "--project", project)
    assert (result["stderr"], result.get("protected")) == ("", None)
    settings = finish(["git", "config", "--local", "-l"], box.env, cwd=project).stdout
    assert "branch.renamed.merge=refs/heads/main\n" in settings and "alias.s=status\n" in settings
    assert "branch.old" not in settings and "branch.work" not in settings
    for kept in ("tree/.vscode/settings.json", "cloned/.vscode/settings.json", "bare/HEAD"):
        assert (project / kept).exists()


@once
def test_one_line_lifts_a_protection_and_no_other(box, furnished):
    allowed = [".vscode/settings.json", ".envrc", ".git/hooks/post-merge"]
    others = [".vscode/tasks.json", "scripts/.envrc", ".git/hooks/post-commit"]
    lines = [word for path in allowed for word in ("--with", f'project {{ allow "{path}" }}')]
    script = f"for path in {' '.join(allowed + others)}; do echo new >$path; done"
    result = box.result(bash(script), "--project", furnished, *lines)
    assert [(furnished / path).read_text() for path in allowed] == ["new\n"] * 3
    assert set(moved(result)) == set(others)


@once
@pytest.mark.parametrize("has_settings", [False, True])
def test_an_agents_worktrees_are_ordinary_folders(box, has_settings):
    settings = "mkdir -p .claude/worktrees; echo {} >.claude/settings.json; git add .; "
    project = make_project(box.folder, f"{settings}git commit -qm two" if has_settings else "")
    plants = {".claude/new.json", ".claude/worktrees/w/.envrc", ".claude/a/.claude/worktrees/b"}
    script = f"""git worktree add -q .claude/worktrees/w; echo two >.claude/worktrees/w/file
        mkdir -p .claude/a/.claude/worktrees; echo x | tee {' '.join(plants)}"""
    assert set(moved(box.result(bash(script), "--project", project))) == plants
    status = finish(["git", "status", "--short"], box.env, cwd=project / ".claude/worktrees/w")
    assert status.stdout == " M file\n"


def save_by_rename(path, text):
    path.with_name("saving").write_text(text)
    path.with_name("saving").rename(path)


def save_with_backup(path, text):
    backup = path.rename(f"{path}~")
    path.write_text(text)
    backup.unlink()


def notes_of(box):
    return "".join(map(host.read_or_empty, host.entries(box.sealcell.state / "project-guards")))


@once
def test_a_supervisor_that_is_killed_after_its_last_record_leaves_no_notes(box):
    project = make_project(box.folder, "echo old >.envrc")
    # More than a pipe holds, so the supervisor outlives the task, waiting for a reader.
    script = "echo 1; read _; head -c 100000 /dev/zero"
    with box.running(bash(script), "--project", project) as task:
        next_answer(task)
        assert notes_of(box)
        task.stdin.write(b"\n")
        ledgers = box.sealcell.state / "tasks"
        host.wait_until(lambda: not host.entries(ledgers), "the ledger to go")
        task.kill()
    assert task.returncode == -signal.SIGKILL
    assert host.entries(box.sealcell.state / "project-guards") == []


@native
@pytest.mark.parametrize("save", [save_by_rename, save_with_backup])
def test_the_users_own_save_stays_and_is_read_only_again(box, save):
    project = make_project(box.folder, "echo old >.envrc")
    with box.running(bash("echo 1; read _; echo task >>.envrc"), "--project", project) as task:
        next_answer(task)
        for count in (1, 2):
            save(project / ".envrc", f"save {count}")
            host.wait_until(lambda: notes_of(box).count('"lost":false') == count, "a new mount")
    assert b"Read-only file system" in task.errors
    assert (project / ".envrc").read_text() == "save 2"


@native
def test_a_save_that_the_task_got_at_before_it_was_covered_is_moved_aside(box):
    project = make_project(box.folder, "echo old >.envrc")
    script = "echo 1; until echo task >>.envrc; do sleep 0.01; done 2>/dev/null; touch done; read _"
    with box.running(bash(script), "--project", project) as task:
        next_answer(task)
        os.kill(task.pid, signal.SIGSTOP)
        save_by_rename(project / ".envrc", "mine\n")
        host.wait_until((project / "done").exists, "the task to write")
        os.kill(task.pid, signal.SIGCONT)
    assert not (project / ".envrc").exists()
    (saved,) = box.sealcell.state.glob("moved-aside/*/1-.envrc")
    assert saved.read_text() == "mine\ntask\n"


@once
def test_a_write_right_after_a_save_is_not_taken_for_part_of_it(box):
    project = make_project(box.folder, "echo old >.envrc; mkdir sub; touch sub/saved")
    # The signal makes no event between the two closes, so inotify merges them.
    script = """echo 1; until [ -s sub/saved ]; do sleep 0.01; done
        echo task >>.envrc; touch done; read _"""
    with box.running(bash(script), "--project", project) as task:
        next_answer(task)
        for pid in (stopped := [box.pid_of("sealcell-watch"), task.pid]):
            os.kill(pid, signal.SIGSTOP)
        (project / ".envrc").rename(project / ".envrc~")
        (project / ".envrc").write_text("mine\n")
        (project / "sub/saved").write_text("yes")
        host.wait_until((project / "done").exists, "the task to write")
        for pid in stopped:
            os.kill(pid, signal.SIGCONT)
    (saved,) = box.sealcell.state.glob("moved-aside/*/1-.envrc")
    assert saved.read_text() == "mine\ntask\n" and not (project / ".envrc").exists()


@once
def test_a_plant_goes_at_once_though_it_has_a_harmless_name_too(box, project):
    script = """touch .envrc; echo 1; read _; mkdir a; ln .envrc a/.git; echo x >.mcp.json
        while [ -e .mcp.json ]; do sleep 0.01; done; echo x >>.envrc; echo 2; read _"""
    with box.running(bash(script), "--project", project) as task:
        next_answer(task)
        task.stdin.write(b"\n")
        next_answer(task)
        host.wait_until(lambda: not (project / ".envrc").exists(), "the plant to go")


@once
def test_the_user_can_go_on_using_git_beside_the_task(box, project):
    command = bash("echo 1; read _; git config branch.a.merge b")
    with box.running(command, "--project", project) as task:
        next_answer(task)
        host_shell(project, "git remote add mine https://example.org/a")
    settings = (project / ".git/config").read_text()
    assert '[remote "mine"]' in settings and '[branch "a"]' in settings
    assert not (box.sealcell.state / "moved-aside").exists()


@once
@pytest.mark.only_on("idmapped-tmpfs")
def test_a_plant_is_kept_whole_from_another_file_system(box):
    folder = Path(tempfile.mkdtemp(dir="/dev/shm"))
    try:
        folder.chmod(0o755)
        project = make_project(folder)
        script = """exec 3>.envrc; echo first >&3; while [ -e .envrc ]; do sleep 0.01; done
            echo second >&3; ln -s file .mcp.json; truncate -s 65M big; mv big .idea"""
        result = moved(box.result(bash(script), "--project", project))
        assert Path(result[".envrc"]["saved_as"]).read_text() == "first\nsecond\n"
        assert os.readlink(result[".mcp.json"]["saved_as"]) == "file"
        too_large = Path(result[".idea"]["saved_as"])
        assert too_large.name.startswith(".idea.moved-aside-")
        assert sorted(project.iterdir()) == [project / ".git", too_large, project / "file"]
    finally:
        shutil.rmtree(folder)


@once
@pytest.mark.only_on("root")
@pytest.mark.parametrize("is_at_start", [True, False])
def test_a_project_that_cannot_be_watched_gets_no_task(backend, is_at_start):
    # Each user namespace has a limit of its own.
    limited = in_user_namespace("echo 100 >/proc/sys/user/max_inotify_watches")
    fill = "seq 200 | xargs mkdir; echo x >200/.envrc"
    with Caller(is_root=False) as user:
        project = make_project(user.folder, fill if is_at_start else "")
        host_shell(project, f"chown -R {NOBODY}:{NOBODY} .")
        options = ["--with", "accept weaker limits", "--project", str(project)]
        result = user.run(bash(f"{fill}; sleep 200"), *options, status=125, as_caller=limited)
        assert "raise fs.inotify.max_user_watches" in result["error"]["message"]
        assert (project / "200/.envrc").exists() == is_at_start
