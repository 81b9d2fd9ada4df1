"""A denied or read-only path is covered again when the host replaces it, or the task ends."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import host
from support.backends import on_guests, where
from support.box import PIPES, grant, next_answer
from support.pace import slowdown
from support.staging import Caller

with_masks = where(lambda backend: backend.mount_view and not backend.monitor)
WAIT_THEN_READ = 'echo 1; read _; grep -r . "$0"; chmod 700 "$0"; mv "$0" "$0.moved"; true'


@pytest.fixture
def tree(box):
    tree = box.make_folder("tree")
    (tree / "app").mkdir()
    (tree / "app/.env").write_text("old")
    return tree


def save(path, text):
    path.with_name("saving").write_text(text)
    path.with_name("saving").rename(path)


def wait_until_covered(marker, path):
    def is_covered():
        tables = [Path(f"/proc/{pid}/mountinfo") for pid in host.processes(marker)]
        return any(f" {path} " in host.read_or_empty(table) for table in tables)

    host.wait_until(is_covered, f"a mount on {path}")


def rules(access, tree, denied):
    return [*grant(access, tree), "--with", f'filesystem {{ deny "{denied}" optional }}']


def recorded(records):
    return next(each for each in records if each.get("state") == "destroying").get("uncovered")


def assert_is_ended(box, task, denied):
    """Its input is still open, so it has not ended by itself."""
    assert task.wait(60 * slowdown()) == 125
    assert f"{denied} was replaced and cannot be covered again" in task.stderr.read().decode()
    (entry,) = recorded(box.sealcell.records())
    assert (entry["path"], entry["covered_again"]) == (str(denied), False)


@with_masks
def test_a_file_in_a_write_grant_is_covered_after_each_save(box, tree, secret):
    denied = tree / "app/.env"
    with box.running(["sh", "-c", WAIT_THEN_READ, denied], *rules("write", tree, denied)) as task:
        next_answer(task)
        for _ in range(3):
            save(denied, secret)
            wait_until_covered(box.marker, denied)
    assert (task.returncode, task.output, denied.read_text()) == (0, b"", secret)
    assert f"sealcell: the denied path {denied} was replaced" in task.errors.decode()
    expected = {"path": str(denied), "count": 3, "covered_again": True}
    assert recorded(box.sealcell.records()) == [expected]


@with_masks
def test_a_folder_that_is_moved_aside_and_made_anew_is_covered(box, tree, secret):
    denied = tree / "app"
    with box.running(["sh", "-c", WAIT_THEN_READ, denied], *rules("write", tree, denied)) as task:
        next_answer(task)
        denied.rename(tree / "backup")
        denied.mkdir()
        (denied / "key").write_text(secret)
        wait_until_covered(box.marker, denied)
    assert (task.returncode, task.output, denied.exists()) == (0, b"", True)


@with_masks
def test_a_file_that_appears_in_a_read_grant_under_tmp_is_covered(box, secret):
    with tempfile.TemporaryDirectory(dir="/tmp") as tree:
        denied = Path(tree, "app/.env")
        options = rules("read", tree, denied)
        with box.running(["sh", "-c", WAIT_THEN_READ, denied], *options) as task:
            next_answer(task)
            denied.parent.mkdir()
            save(denied, secret)
            wait_until_covered(box.marker, denied)
    assert (task.returncode, task.output) == (0, b"")


@with_masks
def test_a_file_that_is_saved_while_the_task_is_stopped_is_covered_before_it_goes_on(box, tree):
    denied = tree / "app/.env"
    line = box.command_line(["sh", "-c", WAIT_THEN_READ, denied], *rules("write", tree, denied))
    with subprocess.Popen(line, env=box.env, process_group=0, **PIPES) as task:
        next_answer(task)
        task.send_signal(signal.SIGTSTP)
        os.waitpid(task.pid, os.WUNTRACED)
        save(denied, "new")
        task.stdin.close()
        task.send_signal(signal.SIGCONT)
        assert (task.stdout.read(), task.wait()) == (b"", 0)


@where(lambda backend: backend.mount_view)
def test_other_changes_are_no_reason_to_end_the_task_or_to_record_anything(box, tree):
    denied = tree / "app/.env"
    with box.running(["sh", "-c", WAIT_THEN_READ, denied], *rules("write", tree, denied)) as task:
        next_answer(task)
        save(tree / "app/.env.example", "example")
        denied.write_text("in place")
    assert (task.returncode, task.output, recorded(box.sealcell.records())) == (0, b"", None)


@on_guests
def test_a_guest_is_ended(box, tree, secret):
    denied = tree / "app/.env"
    with box.running(["sh", "-c", WAIT_THEN_READ, denied], *rules("write", tree, denied)) as task:
        next_answer(task)
        save(denied, secret)
        assert_is_ended(box, task, denied)


@with_masks
def test_the_task_is_ended_if_the_folder_above_is_replaced(box, tree):
    denied = tree / "app/.env"
    shutil.copytree(tree / "app", tree / "new")
    with box.running(["sh", "-c", WAIT_THEN_READ, denied], *rules("write", tree, denied)) as task:
        next_answer(task)
        (tree / "app").rename(tree / "old")
        (tree / "new").rename(tree / "app")
        assert_is_ended(box, task, denied)


@with_masks
def test_the_task_is_ended_if_the_input_that_covered_it_is_replaced(box, tree):
    denied = tree / "app/.env"
    shutil.copytree(tree / "app", tree / "new")
    options = ["--input", str(tree / "app"), *rules("write", tree, denied)]
    with box.running(["sh", "-c", WAIT_THEN_READ, denied], *options) as task:
        next_answer(task)
        (tree / "app").rename(tree / "old")
        (tree / "new").rename(tree / "app")
        assert_is_ended(box, task, denied)


@with_masks
def test_a_save_beneath_the_input_that_covers_it_uncovers_nothing(box, tree, secret):
    denied = tree / "app/.env"
    options = ["--input", str(tree / "app"), *rules("write", tree, denied)]
    with box.running(["sh", "-c", WAIT_THEN_READ, denied], *options) as task:
        next_answer(task)
        save(denied, secret)
    assert (task.returncode, task.output, recorded(box.sealcell.records())) == (0, b"", None)


@where(lambda backend: backend.loopback and not backend.monitor)
def test_a_task_that_may_have_mounts_of_its_own_is_ended(box, tree, secret):
    denied = tree / "app/.env"
    options = [*rules("write", tree, denied), "--with", "syscalls { allow unshare }"]
    command = ["unshare", "-Um", "--propagation=unchanged", "sh", "-c", WAIT_THEN_READ, denied]
    with box.running(command, *options) as task:
        next_answer(task)
        save(denied, secret)
        assert_is_ended(box, task, denied)


def readonly(tree, path):
    return [*grant("write", tree), *grant("readonly", path)]


@with_masks
def test_a_readonly_file_stays_so_after_each_save(box, tree):
    path = tree / "app/.env"
    script = 'echo 1; read _; echo task >>"$0"; rm -f "$0"; cat "$0"'
    with box.running(["sh", "-c", script, path], *readonly(tree, path)) as task:
        next_answer(task)
        for text in ("first", "second"):
            save(path, text)
            wait_until_covered(box.marker, path)
    assert (task.returncode, task.output, path.read_text()) == (0, b"second", "second")
    assert f"sealcell: the read-only path {path} was replaced" in task.errors.decode()
    expected = {"path": str(path), "count": 2, "covered_again": True}
    assert recorded(box.sealcell.records()) == [expected]


@with_masks
def test_the_task_is_ended_if_a_readonly_file_becomes_a_link(box, tree):
    path = tree / "app/.env"
    (tree / "target").touch()
    (tree / "link").symlink_to("../target")
    with box.running(["sh", "-c", WAIT_THEN_READ, path], *readonly(tree, path)) as task:
        next_answer(task)
        (tree / "link").rename(path)
        assert_is_ended(box, task, path)


@with_masks
def test_the_task_is_ended_if_a_readonly_file_is_replaced_by_one_with_another_name(box, tree):
    path = tree / "app/.env"
    (tree / "writable").touch()
    os.link(tree / "writable", tree / "link")
    with box.running(["sh", "-c", WAIT_THEN_READ, path], *readonly(tree, path)) as task:
        next_answer(task)
        (tree / "link").rename(path)
        assert_is_ended(box, task, path)


@with_masks
def test_the_task_is_ended_if_a_readonly_folder_with_a_denied_file_is_replaced(box, tree):
    path = tree / "app"
    shutil.copytree(path, tree / "new")
    options = [*readonly(tree, path), *grant("deny", path / ".env")]
    with box.running(["sh", "-c", WAIT_THEN_READ, path], *options) as task:
        next_answer(task)
        path.rename(tree / "old")
        (tree / "new").rename(path)
        assert_is_ended(box, task, path)


@with_masks
def test_a_denied_file_in_a_readonly_folder_is_covered_after_a_save(box, tree, secret):
    denied = tree / "app/.env"
    options = [*readonly(tree, denied.parent), *grant("deny", denied)]
    with box.running(["sh", "-c", WAIT_THEN_READ, denied], *options) as task:
        next_answer(task)
        save(denied, secret)
        wait_until_covered(box.marker, denied)
    assert (task.returncode, task.output) == (0, b"")
    expected = {"path": str(denied), "count": 1, "covered_again": True}
    assert recorded(box.sealcell.records()) == [expected]


@on_guests
def test_a_guest_is_ended_if_a_readonly_file_is_replaced(box, tree):
    path = tree / "app/.env"
    with box.running(["sh", "-c", WAIT_THEN_READ, path], *readonly(tree, path)) as task:
        next_answer(task)
        save(path, "new")
        assert_is_ended(box, task, path)


@pytest.mark.only_on("root")
def test_an_ordinary_users_readonly_file_stays_so_too():
    with Caller(is_root=False) as user:
        (tree := user.folder / "tree").mkdir()
        tree.chmod(0o777)
        (path := tree / "settings").write_text("old")
        command = ["sh", "-c", f"touch {tree}/ready; read _; rm -f {path}; cat {path}"]
        options = ["--with", "accept weaker limits", *readonly(tree, path)]
        line = user.line(user.run_arguments(command, options))
        with subprocess.Popen(line, env=user.env, cwd=user.folder, **PIPES) as task:
            host.wait_until((tree / "ready").exists, "the task to start")
            save(path, "new")
            wait_until_covered(user.marker, path)
            assert task.communicate()[0] == b"new"


@pytest.mark.only_on("root")
def test_an_ordinary_users_task_has_it_covered_too_and_the_result_says_so(secret):
    with Caller(is_root=False) as user:
        (tree := user.folder / "tree").mkdir()
        tree.chmod(0o777)
        (denied := tree / ".env").write_text("old")
        command = ["sh", "-c", f"touch {tree}/ready; {WAIT_THEN_READ}", denied]
        options = ["--json", "--with", "accept weaker limits", *rules("write", tree, denied)]
        line = user.line(user.run_arguments(command, options))
        with subprocess.Popen(line, env=user.env, cwd=user.folder, **PIPES) as task:
            host.wait_until((tree / "ready").exists, "the task to start")
            save(denied, secret)
            wait_until_covered(user.marker, denied)
            result = json.loads(task.communicate()[0])
        assert (result["exit_code"], result["stdout"], denied.exists()) == (0, "1\n", True)
        assert result["uncovered"] == [{"path": str(denied), "count": 1, "covered_again": True}]
        user.assert_nothing_left()
