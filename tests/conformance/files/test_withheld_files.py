"""What an input leaves out, on every backend."""

from support.box import next_answer
from support.repository import GIT, commit_all, fill, host_shell

DENY_PEM = ("--with", 'filesystem { deny workspace "**/*.pem" }')
SEARCH = 'grep -rh CANARY . "$SEALCELL_INPUT"; true'


def test_untracked_secrets_are_in_neither_the_workspace_nor_the_original(box):
    project = fill(box.make_folder("project", 0o755), ".env", "sub/id_ed25519", ".env.example")
    assert box.output(["sh", "-c", SEARCH], "--input", project) == "CANARY .env.example\n" * 2


def test_a_commit_does_not_delete_a_denied_file_that_git_tracks(box):
    project = fill(box.make_folder("project", 0o755), "x.pem", "f")
    commit_all(project)
    script = f"ls; echo b >> f; git add -A; {GIT} commit -qam work; git diff --name-status HEAD~"
    assert box.output(["sh", "-ec", script], "--input", project, *DENY_PEM) == "f\nM\tf\n"


def test_a_denied_file_stays_hidden_when_the_host_saves_it_by_rename(box):
    project = fill(box.make_folder("project", 0o755), "x.pem", ".env", "by-path", "f")
    rules = ("--with", f'filesystem {{ deny "{project}/by-path" }}')
    script = f"echo '{{}}'; read line; {SEARCH}"
    with box.running(["sh", "-c", script], "--input", project, *DENY_PEM, *rules) as task:
        next_answer(task)
        host_shell(project, "sed -i s/$/2/ x.pem .env by-path")
    assert task.output == b"CANARY f\n" * 2
