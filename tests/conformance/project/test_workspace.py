"""`--project`: the real folder is the workspace, less what the policy hides or keeps read-only."""

import json
import os
import tempfile
from pathlib import Path

import pytest
from support import archives, host
from support.backends import ROOT, where
from support.box import NOBODY, next_answer
from support.repository import GIT, commit_all, fill, host_shell
from support.staging import Caller

# Root without CAP_SYS_ADMIN can give a `process` task no mounts.
pytestmark = where(lambda backend: backend.mount_view or not ROOT)


def rule(text):
    return ["--with", f"filesystem {{ {text} }}"]


@pytest.fixture
def project(box):
    folder = fill(box.make_folder("app", 0o700), "src/main.c", "config/app.toml")
    commit_all(folder)
    (box.home / ".gitconfig").write_text("[user]\nname = n\nemail = n@example.org\n")
    return folder


def shell(box, project, script, *options):
    return box.output(["sh", "-ec", script], "--project", project, *options)


def names(folder):
    return {path for path in folder.rglob("*") if ".git" not in path.parts}


def test_the_task_works_in_the_real_folder_and_new_files_are_its_owners(box, project):
    owner = 4321 if ROOT else os.getuid()
    host_shell(project, f"chown -R {owner} .")
    script = 'pwd; echo "$SEALCELL_WORKSPACE"; echo "echo ran" >new; chmod +x new; ./new'
    assert shell(box, project, script) == f"{project}\n{project}\nran\n"
    assert (project / "new").stat().st_uid == owner


def test_secrets_are_hidden_and_git_goes_on_as_if_they_were_not_there(box, project):
    fill(project, "tracked.key", "private/notes")
    host_shell(project, f"git add .; {GIT} commit -qm two")
    secrets = [".env", "config/db.key", ".aws/credentials"]
    fill(project, *secrets, "node_modules/a/.npmrc")
    os.link(project / ".env", project / "src/alias")
    before = names(project)
    script = """
        grep -rl CANARY --exclude-dir=.git . | sort
        for each in "rm .env" "mv config moved" "cp tracked.key .env" "ln .env other"; do
            if $each 2>/dev/null; then echo "did $each"; fi
        done
        rm -r node_modules
        git mv config/app.toml src/app.toml; git add -A; git commit -qm three
        echo x >new; git stash -qu; git status --short; git ls-files
    """
    shown = "config/app.toml node_modules/a/.npmrc private/notes src/main.c tracked.key".split()
    tracked = "private/notes src/app.toml src/main.c tracked.key".split()
    assert shell(box, project, script).split() == [*(f"./{path}" for path in shown), *tracked]
    assert all((project / path).read_text() == f"CANARY {path}\n" for path in secrets)
    assert names(project) - before == {project / "src/app.toml"}


def test_what_is_denied_but_tracked_is_committed_neither_as_empty_nor_as_deleted(box, project):
    script = """
        cat src/main.c; echo x >new; git add -A; git commit -qam two; git show --format= --name-only
        git init -q /tmp/new; cd /tmp/new; mkdir src; echo x >src/main.c; git add .; git ls-files
    """
    output = shell(box, project, script, *rule('deny workspace "src/main.c", "config"'))
    assert output == "new\nsrc/main.c\n"


def test_a_task_cannot_get_a_secret_for_the_next_one(box, project):
    """Neither by listing it in git's index, nor by closing its folder to the search."""
    fill(project, ".env", "config/db.key", ".env.test", ".env.edited")
    host_shell(project, "git add .env.edited; echo more >>.env.edited")
    blob = "$(git rev-parse HEAD:src/main.c)"
    shell(box, project, f"git update-index --add --cacheinfo 100644,{blob},.env; chmod 0 config")
    host_shell(project, "git add .env.test")
    script = "chmod 700 config 2>/dev/null || true; cat .env .env.* config/db.key || true"
    assert shell(box, project, script) == "CANARY .env.edited\nmore\nCANARY .env.test\n"
    (project / "config").chmod(0o700)


def test_a_task_cannot_get_a_secret_for_the_first_one_in_another_worktree(box, project):
    """The index of a worktree that is added while a task runs has no cover."""
    shell(box, project, "true")
    linked = box.folder / "linked"
    host_shell(project, f"git worktree add -q {linked}")
    fill(linked, ".env")
    blob = "$(git rev-parse HEAD:src/main.c)"
    host_shell(linked, f"git update-index --add --cacheinfo 100644,{blob},.env")
    assert shell(box, linked, "cat .env") == ""


def test_git_in_the_task_cannot_prune_a_worktree_that_it_does_not_see(box, project):
    host_shell(project, f"git worktree add -q {box.folder}/linked")
    shell(box, project, "git worktree prune 2>/dev/null || true")
    host_shell(box.folder / "linked", "git status -s; git reflog exists HEAD")


def test_the_hosts_git_loads_no_library_from_the_project(box, project):
    (project / "libc.so.6").write_text("no library, so a program that loads it fails\n" * 9)
    line = box.command_line(["git", "config", "user.name"], "--project", project)
    box.env["LD_LIBRARY_PATH"] = "/nonexistent:"
    assert box.sealcell(*line[1:]).stdout == "n\n"


@where(lambda backend: backend.name in ("namespace", "gvisor"))
def test_a_task_in_an_image_has_the_project_without_its_secrets(box, project):
    image = box.folder / "system.tar"
    image.write_bytes(archives.tar(*archives.system()))
    assert box.sealcell("image", "import", "tools", image).returncode == 0
    fill(project, ".env")
    script = "cat .env src/main.c; echo x >new"
    assert shell(box, project, script, "--image", "tools") == "CANARY src/main.c\n"
    assert (project / "new").exists()


def test_a_project_under_tmp_leaves_the_rest_of_tmp_private(box):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        project = fill(Path(folder), "beside", "app/.env", "app/file") / "app"
        assert shell(box, project, "cat .env file; ls ..; touch new") == "CANARY app/file\napp\n"
        assert (project / "new").exists()


def test_a_secret_is_hidden_again_when_an_editor_saves_it(box, project, secret):
    fill(project, "config/.env")
    script = """echo 1; while read _; do echo "'$(cat config/.env* | head -c9)'"; done"""

    def is_hidden():
        task.stdin.write(b"\n")
        return next_answer(task) == ""

    with box.running(["sh", "-c", script], "--project", project) as task:
        next_answer(task)
        (project / "config/.env.swp").write_text(secret)
        for _ in range(2):
            (project / "saving").write_text(secret)
            (project / "saving").rename(project / "config/.env")
            host.wait_until(is_hidden, "the new file to be hidden")
        (project / "config").rename(project / "old")
        fill(project / "next", ".env").rename(project / "config")
        host.wait_until(is_hidden, "the file in the new folder to be hidden")
    assert task.returncode == 0, task.errors


def test_readonly_and_noexec_apply_and_leave_no_stand_in(box, project):
    os.link(project / "src/main.c", project / "alias")
    script = """
        cp /bin/true .
        for each in ./true "rm src/main.c" "cp true alias" "mv src moved" "touch config/new"; do
            if $each 2>/dev/null; then echo "did $each"; fi
        done
    """
    rules = rule('readonly workspace "**/*.c", "config"; noexec workspace')
    assert shell(box, project, script, *rules) == ""
    assert shell(box, project, "! touch new 2>/dev/null", *rule('readonly workspace "**"')) == ""
    refused = box.run(["true"], "--project", project, *rule('readonly workspace "absent"'))
    assert refused.returncode == 125 and "create it first" in refused.stderr
    assert not (project / "absent").exists()


def test_a_request_and_its_artifacts_mean_the_project(box, project):
    fill(project, "src/.env")
    request = {"command": ["sh", "-c", "pwd >where"], "cwd": "src"}
    out = box.make_folder("out")
    options = ["--project", project, "--artifact", "src/**", "--output", out, "--request", "-"]
    line = box.command_line([], *options)[:-1]
    done = box.sealcell(*line[1:], input=json.dumps(request))
    assert done.returncode == 0, done.stdout
    assert json.loads(done.stdout)["withheld"][0]["path"] == "src/.env"
    assert sorted(os.listdir(out / "src")) == ["main.c", "where"]
    assert (out / "src/where").read_text() == f"{project}/src\n"


def test_git_gets_the_users_name_and_address_and_no_other_setting(box, project):
    (box.home / "work").write_text("[user]\nemail = work@example.org\n")
    (box.home / ".gitconfig").write_text(
        '[user]\nname = "A \\"B\\" ; C"\nemail = home@example.org\n[alias]\nmine = status\n'
        f'[includeIf "gitdir:{project}/"]\npath = work\n'
    )
    script = "git commit -qm2 --allow-empty; git log -1 --format=%an/%ae; ! git config alias.mine"
    assert shell(box, project, script) == 'A "B" ; C/work@example.org\n'


@pytest.mark.parametrize("kind", ["worktree", "submodule"])
def test_a_checkout_whose_git_folder_is_elsewhere_can_commit(box, project, kind):
    if kind == "worktree":
        checkout, git_dir = box.folder / "linked", project / ".git"
        host_shell(project, f"git worktree add -q {checkout}")
    else:
        checkout, git_dir = project / "lib", project / ".git/modules/lib"
        host_shell(project, f"git -c protocol.file.allow=always submodule -q add {project} lib")
    script = f"""
        echo x >new; git add new; git stash -q; git stash pop -q; git commit -qm two
        git branch other; git update-ref -d refs/heads/other
        for each in "touch {git_dir}/hooks/new" "cat {project}/src/main.c" \\
                "cp new {project}/.git/HEAD" "rm {project}/.git/index"; do
            if $each 2>/dev/null; then echo "did $each"; fi
        done
        git config core.fsmonitor marker 2>/dev/null || true
    """
    assert shell(box, checkout, script) == ""
    host_shell(checkout, "git cat-file -e HEAD:new; ! git config core.fsmonitor")
    shell(box, checkout, f"test ! -e {git_dir}/HEAD", *rule('deny workspace ".git"'))
    shell(box, checkout, "git log; ! git branch new", *rule('readonly workspace ".git", ".git/a"'))


def test_what_else_a_bare_repository_holds_is_hidden(box, project):
    script = "git worktree add -q mine; git worktree add -q other"
    host_shell(box.folder, f"git clone -q --bare {project} bare; cd bare; {script}")
    fill(box.folder / "bare", ".env")
    script = "ls -A ../other; cat ../.env; git commit -qm two --allow-empty"
    assert shell(box, box.folder / "bare/mine", script) == ""


def test_a_git_file_that_names_another_repository_wins_nothing(box, project):
    host_shell(project, f"git worktree add -q {box.folder}/linked")
    other = box.make_folder("other")
    for target in (".git", ".git/worktrees/linked"):
        (other / ".git").write_text(f"gitdir: {project}/{target}\n")
        assert shell(box, other, f"test ! -e {project}/.git/HEAD") == ""


@pytest.mark.only_on("root")  # otherwise the other tests are an ordinary user's already
@where(lambda backend: backend.name != "microvm")
def test_an_ordinary_user_has_the_same_protection(backend):
    script = f"""
        cat .env config/db.key; ! mv config moved; ! rm .env; test -d /proc/self/fd
        git mv config/app.toml app.toml; git add -A; {GIT} commit -qm two; git ls-files
    """
    with Caller(is_root=False) as caller:
        project = fill(caller.folder / "app", "config/app.toml")
        commit_all(project)
        fill(project, ".env", "config/db.key", "closed/.env")
        host_shell(project, f"chown -R {NOBODY}:{NOBODY} .; chmod 0 closed")
        options = [*backend.profile, "--with", "accept weaker limits", "--project", project]
        result = caller.run(["sh", "-ec", script], *options)
    assert result["stdout"] == "app.toml\n"
    reasons = {each["path"]: each["reason"] for each in result["withheld"]}
    assert reasons == {".env": "untracked", "closed": "unsearchable", "config/db.key": "untracked"}
