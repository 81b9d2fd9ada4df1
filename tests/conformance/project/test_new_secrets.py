"""A file with a secret's name that appears during a task is not hidden, so it is reported."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from support import host
from support.backends import ROOT, where
from support.box import PIPES, next_answer
from support.repository import commit_all, fill
from support.terminal import PROMPT, Terminal

from .plants import once

WAIT = ["sh", "-c", "echo 1; read _"]


@pytest.fixture
def project(box):
    folder = fill(box.make_folder("app", 0o700), "src/a", "tests/tracked.key", ".docker/Dockerfile")
    commit_all(folder)
    return fill(folder, ".env", "config/db.key", ".aws/credentials")


def logged(box):
    records = [json.loads(line) for line in box.sealcell("audit", "export").stdout.splitlines()]
    (report,) = [each["protected"] for each in records if "protected" in each]
    return {each["path"] for each in report["new_secrets"]}


# Root without CAP_SYS_ADMIN can give a `process` task no mounts.
@where(lambda backend: backend.mount_view or not ROOT)
def test_each_secret_that_the_user_adds_is_reported_even_if_it_is_gone_again(box, project):
    added = {"src/.env", ".docker/config.json", "new/deep/.ssh/config", "brief.key"}
    with box.running(["sh", "-c", "echo 1; cat"], "--project", project) as task:
        next_answer(task)
        fill(project, "src/.env", ".docker/config.json", "brief.key")
        (project / "brief.key").unlink()
        fill(box.folder / "new", "deep/.ssh/config", "plain").rename(project / "new")
    assert logged(box) == added
    assert b"src/.env, .docker/config.json, brief.key and 1 more appeared while" in task.errors


@once
def test_what_stays_hidden_or_would_not_be_hidden_is_not_reported(box, project):
    with box.running(["sh", "-c", "echo 1; cat; cat .env.old old/*"], "--project", project) as task:
        next_answer(task)
        (project / "tests/tracked.key").unlink()
        fill(project, "tests/tracked.key", ".env.example", "node_modules/a/.npmrc", ".aws/new")
        os.link(project / ".env", project / ".env.linked")
        host.wait_until(lambda: is_noted(box, ".env.linked"), "the link to be noted")
        (project / ".env.linked").unlink()
        (project / ".env").rename(project / ".env.old")
        (project / "config").rename(project / "old")
    assert task.output == b"" and logged(box) == {".env.linked"}


def is_noted(box, path):
    notes = Path(box.env["SEALCELL_STATE"]).glob("project-guards/*")
    return any(f'"{path}"' in each.read_text() for each in notes)


@once
def test_the_task_can_use_the_files_that_it_makes(box, project):
    script = "echo mine >src/.env; for i in $(seq 120); do touch $i.key; done; cat src/.env"
    result = box.result(["sh", "-c", script], "--project", project)
    assert result["stdout"] == (project / "src/.env").read_text() == "mine\n"
    report = result["protected"]
    assert (len(report["new_secrets"]), report["new_secrets_count"]) == (100, 121)


@once
def test_the_report_survives_a_killed_supervisor_and_watcher(box, project):
    line = box.command_line(WAIT, "--project", project)
    with subprocess.Popen(line, env=box.env, bufsize=0, **PIPES) as task:
        next_answer(task)
        fill(project, "src/.env")
        host.wait_until(lambda: is_noted(box, "src/.env"), "the secret to be noted")
        os.kill(watcher := box.pid_of("sealcell-watch"), signal.SIGSTOP)
        task.kill()
    os.kill(watcher, signal.SIGKILL)
    host.wait_until(lambda: not host.living_name(watcher), "the watcher to end")
    assert box.sealcell("recover").returncode == 0
    assert logged(box) == {"src/.env"}


@once
def test_the_user_at_a_terminal_is_told_at_once_and_the_name_stays_text(box, project):
    with Terminal() as terminal:
        terminal.start_shell(box.env)
        command = ["sh", "-c", "echo $((6 * 7)) ready; read _"]
        terminal.type(shlex.join(box.command_line(command, "--project", project)) + "\n")
        terminal.expect("42 ready")
        fill(project, "a\033[2J.key")
        terminal.expect(r"sealcell: the task can read the new file a\?\[2J\.key")
        terminal.type("\n")
        terminal.expect(PROMPT)
