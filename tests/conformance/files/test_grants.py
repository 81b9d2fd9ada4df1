"""Filesystem rules and inputs, against the host's real files."""

import os
import socket
import stat
import tempfile

import pytest
from support.backends import ADMIN, where
from support.box import grant, next_answer


def succeeds(box, line, *options):
    return box.run(["sh", "-c", line], *options).returncode == 0


def for_a_denied_file(box):
    return ("--with", "accept weaker isolation") * box.backend.differs("denied files")


@pytest.fixture
def tree(box, secret):
    tree = box.make_folder("tree", 0o700)
    (tree / "inner" / "keys").mkdir(parents=True)
    (tree / "inner" / "keys" / "key").write_text(secret)
    (tree / "inner" / "plain").write_text("plain")
    return tree


@pytest.mark.parametrize("denied", ["inner/keys", "inner/keys/key"])
@pytest.mark.parametrize("access", ["read", "write"])
def test_a_deny_inside_a_grant_holds_and_spares_its_neighbours(box, tree, secret, access, denied):
    command = ["sh", "-c", f"cat {tree}/inner/plain {tree}/inner/keys/key; true"]
    assert box.output(command, *grant(access, tree)) == "plain" + secret
    rules = (*grant(access, tree), *grant("deny", tree / denied))
    assert box.output(command, *rules, *for_a_denied_file(box)) == "plain"


def test_a_task_cannot_move_a_denied_path_out_from_under_its_rule(box, tree):
    move = f"mv -T {tree}/inner {tree}/moved && mv -T {tree}/moved {tree}/inner"
    assert succeeds(box, move, *grant("write", tree))
    rename = ["python3", "-c", f"import os; os.rename('{tree}/inner', '{tree}/moved')"]
    assert (
        box.run(rename, *grant("write", tree), *grant("deny", tree / "inner/keys")).returncode == 1
    )
    assert (tree / "inner/keys/key").exists()


def test_a_deny_that_the_task_could_undo_is_refused(box, tree):
    missing = ("--with", f'filesystem {{ deny "{tree}/hooks" optional }}')
    box.output(["true"], *grant("read", tree), *missing, *for_a_denied_file(box))
    refusal = box.result(["true"], *grant("write", tree), *missing, status=125)
    assert "could create it" in refusal["error"]["message"]
    (tree / "link").symlink_to("inner/keys")
    refusal = box.result(["true"], *grant("write", tree), *grant("deny", tree / "link"), status=125)
    assert "is a link" in refusal["error"]["message"]


def test_a_denied_device_is_gone_and_the_others_stay(box):
    script = "for name in zero urandom; do head -c 1 /dev/$name 2>&- | wc -c; done"
    assert box.output(["sh", "-c", script], *grant("deny", "/dev/zero")) == "0\n1\n"


def test_only_an_exec_grant_runs_programs(box, tree):
    (tree / "tool").write_text("#!/bin/sh\necho ran\n")
    (tree / "tool").chmod(0o700)
    assert box.output([tree / "tool"], *grant("exec", tree)) == "ran\n"
    assert box.run([tree / "tool"], *grant("write", tree)).returncode == 126


@pytest.mark.parametrize(
    "place, variable", [("workspace", "SEALCELL_WORKSPACE"), ("tmp", "TMPDIR")]
)
def test_noexec_stops_programs_in_that_place(box, place, variable):
    line = f"cp /bin/true ${variable}/mine && ${variable}/mine"
    assert succeeds(box, line)
    assert (
        box.run(["sh", "-c", line], "--with", f"filesystem {{ noexec {place} }}").returncode == 126
    )


def test_a_grant_works_by_the_name_that_it_was_given(box, tree):
    link = box.folder / "link"
    link.symlink_to(tree)
    assert box.output(["cat", link / "inner/plain"], *grant("read", link)) == "plain"


def test_no_setuid_file_can_be_left_on_the_host(box, tree):
    code = f"import os; os.open('{tree}/made', os.O_CREAT, 0o4755)"
    assert succeeds(box, "touch own && chmod 4755 own")
    assert not succeeds(box, f"touch {tree}/set && chmod 4755 {tree}/set", *grant("write", tree))
    assert box.run(["python3", "-c", code], *grant("write", tree)).returncode == 1
    assert [path.name for path in tree.iterdir() if path.stat().st_mode & stat.S_ISUID] == []
    assert (tree / "set").exists()


def test_a_grant_of_the_root_keeps_the_tasks_own_places_and_hides_the_state(box, canary, secret):
    line = f'cat {canary}; touch "$TMPDIR/x" x; ! cat {box.sealcell.state}/* 2>/dev/null'
    assert box.output(["sh", "-ec", line], *grant("read", "/")) == secret


def test_the_input_is_a_private_copy_with_its_modes_times_and_links(box, tree):
    (tree / "inner/plain").chmod(0o700)
    os.utime(tree / "inner/plain", (1, 1234567890))
    (tree / "link").symlink_to("inner/plain")
    os.mkfifo(tree / "fifo")
    line = "stat -c '%a %Y' inner/plain; readlink link; ls; test -O inner; rm -r inner"
    result = box.result(["sh", "-ec", line], "--input", tree)
    assert result["stdout"] == "700 1234567890\ninner/plain\ninner\nlink\n"
    assert (tree / "inner/plain").read_text() == "plain"
    recorded = box.sealcell.records()[2]["input"]
    assert (recorded["files"], recorded["skipped"]) == (5, 1)


def test_the_input_leaves_out_the_state_folder_and_what_the_policy_denies(box, tree):
    (box.home / "visible").touch()
    assert box.output(["ls", "-A"], "--input", box.home) == "visible\n"
    assert (
        box.output(["ls", "inner"], "--input", tree, *grant("deny", tree / "inner/keys"))
        == "plain\n"
    )
    refusal = box.result(["true"], "--input", box.sealcell.state, status=125)
    assert refusal["error"]["code"] == "invalid_input"


@pytest.mark.parametrize("exists", [True, False])
def test_a_deny_in_a_read_grant_holds_when_the_host_replaces_the_file(box, tree, secret, exists):
    denied = tree / "inner" / "token"
    if exists:
        denied.touch()
    rules = (*grant("read", tree), "--with", f'filesystem {{ deny "{denied}" optional }}')
    if box.backend.differs("denied files"):
        assert "deny a folder" in box.result(["true"], *rules, status=125)["error"]["message"]
        weakened = box.result(["true"], *rules, *for_a_denied_file(box))["policy"]["weakened"]
        assert [entry["rule"] for entry in weakened] == [f"deny {denied}"]
        return
    with box.running(["sh", "-c", f"echo 1; read _; cat {denied}"], *rules) as task:
        next_answer(task)
        (tree / "new").write_text(secret)
        (tree / "new").rename(denied)
    assert (task.output, b"Permission denied" in task.errors) == (b"", True)


@where(lambda backend: ADMIN and not backend.differs("denied files"))
@pytest.mark.parametrize("exists", [True, False])
def test_a_deny_beneath_etc_holds_when_the_host_replaces_the_file(box, tree, secret, exists):
    (tree / "neighbour").write_text("plain\n")
    if exists:
        (tree / "token").touch()
    # Only this task's supervisor sees the tree there.
    bind = f'mount --bind {tree} /etc/opt && exec "$@"'
    box.wrapper = ["unshare", "--mount", "--propagation", "private", "sh", "-c", bind, "sh"]
    rules = (*grant("read", "/etc/opt"), "--with", 'filesystem { deny "/etc/opt/token" optional }')
    script = "echo 1; read _; cat /etc/opt/neighbour; grep -c . /etc/passwd /etc/opt/token"
    with box.running(["sh", "-c", script], *rules) as task:
        next_answer(task)
        (tree / "new").write_text(secret)
        (tree / "new").rename(tree / "token")
    assert task.output.startswith(b"plain\n/etc/passwd:") and b"token" not in task.output
    assert b"token: Permission denied" in task.errors


def test_a_grant_that_leads_through_a_link_that_the_task_can_replace_is_refused(box, tree):
    (tree / "current").symlink_to("inner")
    (box.folder / "data").symlink_to(tree / "current")
    assert succeeds(box, "true", *grant("read", box.folder / "data"))
    rules = (*grant("read", box.folder / "data"), *grant("write", tree))
    assert str(tree / "current") in box.result(["true"], *rules, status=125)["error"]["message"]


def test_a_state_folder_behind_a_link_that_the_task_can_replace_is_refused(box, tree):
    (tree / "link").symlink_to(box.home)
    env = {"SEALCELL_STATE": str(tree / "link" / "state")}
    assert box.run(["true"], *grant("read", tree), env=env).returncode == 0
    assert "is a link" in box.run(["true"], *grant("write", tree), env=env).stderr


@where(lambda backend: backend.differs("denied files"))
def test_a_weakening_is_on_record_though_its_path_is_not_utf8(box, tree):
    (tree / os.fsdecode(b"caf\xe9")).touch()
    (tree / "link").symlink_to(os.fsdecode(b"caf\xe9"))
    options = (*grant("read", tree), *grant("deny", tree / "link"), *for_a_denied_file(box))
    weakened = box.result(["true"], *options)["policy"]["weakened"]
    assert any(gap["rule"].startswith(f"deny {tree}/caf") for gap in weakened)


def bind_by_whole_path(server, folder, monkeypatch):
    server.bind(f"{folder}/socket")


def bind_and_rename(server, folder, monkeypatch):
    server.bind(f"{folder}/socket.new")
    os.rename(f"{folder}/socket.new", f"{folder}/socket")


def bind_in_working_dir(server, folder, monkeypatch):
    monkeypatch.chdir(folder)
    server.bind("socket")


def bind_from_above(server, folder, monkeypatch):
    monkeypatch.chdir("/usr")
    server.bind(f"..{folder}/socket")


@pytest.mark.parametrize(
    "bind", [bind_by_whole_path, bind_and_rename, bind_in_working_dir, bind_from_above]
)
def test_a_socket_in_a_read_grant_under_tmp_is_out_of_reach(box, bind, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as server:
        bind(server, folder, monkeypatch)
        server.listen()
        code = f"import socket; socket.socket(socket.AF_UNIX).connect('{folder}/socket')"
        assert box.bare(["python3", "-c", code], as_caller=True).returncode == 0
        assert box.run(["python3", "-c", code], *grant("read", folder)).returncode == 1


@where(lambda backend: backend.loopback)
def test_a_socket_that_vanishes_while_the_task_starts_does_not_refuse_it(box):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/socket")
        # A credential's command runs after the plan is made, and before the mounts are.
        removal = f"""credential unused {{
            from command "sh", "-c", "rm {folder}/socket && echo a-made-up-secret"
            header "X-Api-Key" "{{}}"; allow GET "https://api.example.org/*"
        }}"""
        options = ("--with", 'network { allow "api.example.org" port 443 }', "--with", removal)
        assert box.output(["ls", folder], *grant("read", folder), *options) == ""
