"""Copies of a project's untracked secrets among git's objects."""

import pytest
from support.backends import ROOT, where
from support.repository import GIT, commit_all, fill, host_shell

pytestmark = where(lambda backend: backend.mount_view or not ROOT)
SHOW_SECRETS = "git cat-file --batch-all-objects --batch 2>/dev/null | grep -a 'CANARY [.]' || true"


@pytest.fixture
def project(box):
    folder = fill(box.make_folder("app", 0o700), "main.c")
    commit_all(folder)
    return folder


def shell(box, project, script, *options):
    return box.output(["sh", "-ec", script], "--project", project, *options)


def refusal(box, project):
    done = box.run(["true"], "--project", project)
    assert done.returncode == 125
    return done.stderr


@pytest.mark.parametrize("secret", [".env", ".aws/credentials"])
def test_a_stash_that_holds_a_secret_refuses_the_task(box, project, secret):
    fill(project, secret)
    host_shell(project, f"{GIT} stash -qu; echo x >main.c; {GIT} stash -q")
    name = secret.split("/")[0]
    assert f'a git stash holds the secret "{name}"' in refusal(box, project)
    shell(box, project, "true", "--with", f'filesystem {{ allow workspace "{name}" }}')
    shell(box, project, "true", "--with", 'filesystem { deny workspace ".git" }')


def test_other_stashes_and_a_copy_of_a_committed_example_are_left_alone(box, project):
    host_shell(project, f"echo x >main.c; {GIT} stash -q")
    shell(box, project, "true")
    fill(project, "notes", "node_modules/a/.npmrc")
    host_shell(project, f"{GIT} stash -qu; cp main.c .env; echo x >main.c; {GIT} commit -qam two")
    assert shell(box, project, "git show HEAD~:main.c; git fsck") == "CANARY main.c\n"


@pytest.mark.parametrize("kind", ["sha1", "sha256", "linked"])
def test_what_a_popped_stash_left_behind_is_hidden(box, kind):
    project = fill(box.make_folder("app", 0o700), "main.c")
    commit_all(project, "--object-format=sha256" * (kind == "sha256"))
    if kind == "linked":
        host_shell(project, "git worktree add -q ../linked")
        project = box.folder / "linked"
    fill(project, ".env", ".aws/credentials")
    host_shell(project, f"cp main.c same.key; {GIT} stash -qu; git stash pop -q")
    work = f"echo x >main.c; {GIT} stash -q; git stash pop -q; {GIT} commit -qam two"
    script = f"{work}; git show HEAD~:main.c; {SHOW_SECRETS}"
    assert shell(box, project, script) == "CANARY main.c\n"
    host_shell(project, "git fsck --no-dangling")


def test_a_task_cannot_uncover_such_an_object_for_the_next_one(box, project):
    fill(project, ".env")
    host_shell(project, "git hash-object -w .env >id")
    shell(box, project, "git update-index --add --cacheinfo 100644,$(cat id),public")
    assert shell(box, project, SHOW_SECRETS) == ""
    host_shell(project, "git gc -q")
    assert 'a git pack holds the secret ".env"' in refusal(box, project)
    host_shell(project, "git reset -q; git gc -q --prune=now")
    assert shell(box, project, SHOW_SECRETS) == ""
