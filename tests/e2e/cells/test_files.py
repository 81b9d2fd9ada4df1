"""A cell's files through the service: streams, paths, and what the log says of each change."""

import contextlib
import http.client
import os
import random
import socket

import pytest
from support.archives import sha256
from support.bad_disk import held_log, waiters_for
from support.file_rig import CELL, MIB, FileCell, member, tar_of
from support.box import AS_NOBODY, NOBODY
from support.host import wait_until
from support.service_rig import rig_fixture  # noqa: F401
from support.serving import Service

MAX_TRANSFERS = 64


@pytest.fixture
def cell(rig):
    return FileCell(rig)


def response_on(peer):
    response = http.client.HTTPResponse(peer)
    response.begin()
    return response


def test_files_of_any_size_go_both_ways_anywhere_that_the_task_may_go(rig, backend):
    cell = FileCell(rig, backend.name)
    content = random.Random(1).randbytes(17 * MIB + 1)
    for size in (0, 1, 256 * 1024, 256 * 1024 + 1, len(content)):
        part = content[:size]
        written = cell.ok("PUT", "files/new/dir/f", part)
        assert written == {"path": "new/dir/f", "size": size, "sha256": sha256(part)}
        assert sha256(cell.ok("GET", "files/new/dir/f")) == sha256(part)
    assert cell.sh("sha256sum <new/dir/f").split()[0] == sha256(content)

    home = cell.sh("printf %s $HOME")
    cell.ok("PUT", "files/~/.config/a", b"home")
    cell.ok("PUT", "files/./~/a?mode=750", b"literal")
    assert cell.sh("cat ~/.config/a ./~/a; stat -c %a ./~/a; ln -s ~ out") == "homeliteral750\n"
    for path in (f"{home}/.config/a", "out/.config/a", "~/.config/../.config/a"):
        assert cell.ok("GET", f"files/{path}") == b"home"
    assert cell.ok("GET", "files//bin/sh").startswith(b"\x7fELF")
    assert cell.refused("PUT", "files//usr/planted", b"x").startswith("file_error")


def test_the_kernel_holds_file_calls_to_the_policy(rig, backend):
    secret = rig.box.make_folder("ungranted", 0o777) / "canary"
    secret.write_text("kept")
    secret.chmod(0o666)
    (rig.gates / "granted").write_text("shown")
    cell = FileCell(rig, backend.name, f'filesystem {{ read "{rig.gates}" }}')
    cell.sh(f"ln -s {secret} link")
    assert cell.ok("GET", f"files/{rig.gates}/granted") == b"shown"
    for method, route in [
        ("GET", f"files/{secret}"),
        ("GET", "files/link"),
        ("PUT", "files/link"),
        ("GET", f"archive?path={secret.parent}"),
        ("DELETE", f"files/{secret}"),
        ("POST", f"move?path={secret}&to=taken"),
        ("PUT", f"files/{rig.gates}/granted"),
    ]:
        assert cell.ask(method, route, b"x" if method == "PUT" else None).status in (404, 422)
    assert (secret.read_text(), (rig.gates / "granted").read_text()) == ("kept", "shown")


def test_the_executors_own_proc_is_out_of_reach_and_nothing_blocks_it(rig, backend):
    cell = FileCell(rig, backend.name)
    cell.sh("ln -s /proc/self me; ln -s /proc/self/maps maps; mkfifo ~/pipe")
    for path in ("/proc/self/environ", "/proc/self/fd/1", "me/mem", "maps", "/dev/../proc/1/maps"):
        assert "only a command" in cell.refused("GET", f"files/{path}")
        assert "only a command" in cell.refused("PUT", f"files/{path}", b"x")
    for route in ("files?path=/proc", "archive?path=me", "stat?path=me/fd/0"):
        assert "only a command" in cell.refused("GET", route)
    for path in ("~/pipe", "/dev/zero"):
        assert "pipe, socket or device" in cell.refused("GET", f"files/{path}")
    assert "pipe, socket or device" in cell.refused("PUT", "files/~/pipe", b"x")


def test_stat_mkdir_move_and_delete(rig, backend):
    cell = FileCell(rig, backend.name)
    for path in ("a/b/", "a/b"):
        assert cell.ok("POST", f"mkdir?path={path}") == {"path": "a/b"}
    cell.sh("printf abc >a/f; chmod 640 a/f; touch -d @1000.25 a/f; ln -s a/f link")
    uid, gid = map(int, cell.sh("stat -c '%u %g' a/f").split())
    file = {"name": "f", "type": "file", "size": 3, "mode": "640", "uid": uid, "gid": gid}
    file["modified_ms"] = 1000250
    assert cell.ok("GET", "stat?path=link&follow=true") == file
    assert cell.ok("GET", "files?path=a")["files"][1] == file
    assert cell.ok("GET", "stat?path=link")["target"] == "a/f"

    assert cell.ok("POST", "move?path=a/f&to=x/y/g") == {"path": "a/f", "to": "x/y/g"}
    cell.sh("cd a/b; seq 300 | xargs mkdir; touch 7/f; ln -s ../../x out")
    assert "not empty" in cell.refused("DELETE", "files/a")
    assert cell.ok("DELETE", "files/a?recursive=true") == {"path": "a", "recursive": True}
    cell.ok("DELETE", "files/link")
    assert cell.sh("ls -A; cat x/y/g") == "x\nabc"
    assert [(record["type"], record["path"]) for record in cell.changes()] == [
        *2 * [("mkdir", "a/b")],
        ("move", "a/f"),
        ("delete", "a"),
        ("delete_failed", "a"),
        ("delete", "a"),
        ("delete", "link"),
    ]
    shown = rig.sealcell("audit", "show", "c", "--tenant", "a").stdout
    assert "delete_failed" in shown and "x/y/g" in shown


def test_bad_calls_say_why_and_change_nothing(cell):
    cell.sh("mkdir d; echo kept >d/f")
    for method, route, words in [
        ("GET", "stat?path=none", "not_found"),
        ("GET", "stat?follow=yes", "true or false"),
        ("DELETE", "files/none?recursive=true", "not_found"),
        ("DELETE", "files//workspace?recursive=true", "workspace itself"),
        ("DELETE", "files/d/..?recursive=true", "file_error"),
        ("DELETE", "files//workspace/../workspace?recursive=true", "file_error"),
        ("POST", "mkdir", "path: must name"),
        ("POST", "mkdir?path=d/f", "exists"),
        ("POST", "move?path=d", "to: must name"),
        ("POST", "move?path=none&to=new/name", "not_found"),
        ("PUT", "files/d", "it is a folder"),
        ("PUT", "files/new/", "must name a file"),
        ("PUT", "files/new/../f", "not_found"),
        ("PUT", "files/f?mode=4755", "octal"),
    ]:
        assert words in cell.refused(method, route), route
    assert cell.sh("find . | sort; cat d/f") == ".\n./d\n./d/f\nkept\n"


@pytest.mark.parametrize("policy", ["", "syscalls { kill linkat }"], ids=["unnamed", "named"])
def test_a_cut_upload_leaves_the_old_file_and_no_other_and_is_recorded(rig, policy):
    cell = FileCell(rig, policy=policy)
    cell.ok("PUT", "files/f", b"old")
    for path in ("f", "new/f"):
        with cell.begin("PUT", f"files/{path}", 9 * MIB, bytes(8 * MIB)):
            assert cell.sh("cat f; ls") == "oldf\n"
        [failed] = rig.await_records("write_failed", path=path)
        assert 0 < failed["size"] <= 8 * MIB and failed["sha256"] == sha256(bytes(failed["size"]))
        assert "hung up" in failed["message"] and failed["caller"]
        assert cell.sh("cat f; ls -A") == "oldf\n"
    assert [record["type"] for record in cell.changes()] == ["write", *2 * ["write_failed"]]


def test_a_file_takes_its_name_only_once_its_record_is_durable(rig):
    granted = rig.box.make_folder("granted", 0o777)
    cell = FileCell(rig, policy=f'filesystem {{ write "{granted}" }}')
    with contextlib.ExitStack() as stack:
        with held_log(rig.sealcell.state):
            peer = stack.enter_context(cell.begin("PUT", f"files/{granted}/d/f", 3, b"new"))
            wait_until(lambda: waiters_for(rig.sealcell.state / "audit.lock"), "the commit to wait")
            assert cell.ask("GET", f"stat?path={granted}/d").status == 404
        assert response_on(peer).status == 200
    assert (granted / "d/f").read_text() == "new"
    assert [record["sha256"] for record in cell.changes()] == [sha256(b"new")]


def test_a_change_that_fails_after_its_client_has_gone_is_followed_up(rig):
    cell = FileCell(rig)
    cell.sh("mkdir -p d/locked/in; cd d; seq 5000 | xargs touch; chmod 500 locked")
    with cell.begin("DELETE", "files/d?recursive=true") as peer:
        wait_until(lambda: len(cell.ok("GET", "files?path=d")["files"]) < 5001, "the delete")
        peer.shutdown(socket.SHUT_RDWR)
    [failed] = rig.await_records("delete_failed")
    assert failed["partial"] and "d/locked/in" in failed["message"]


def test_an_upload_past_the_disk_limit_names_it_and_the_cell_lives(rig, backend):
    cell = FileCell(rig, backend.name, "limits { disk 8MiB }")
    cell.ok("PUT", "files/f", b"old")
    with cell.begin("PUT", "files/f", 40 * MIB) as peer:
        with contextlib.suppress(BrokenPipeError):
            peer.sendall(bytes(40 * MIB))
        response = response_on(peer)
        assert response.status == 422 and b"disk limit is 8MiB" in response.read()
    assert cell.sh("cat f; ls -A") == "oldf\n"
    assert [record["type"] for record in cell.changes()] == ["write", "write_failed"]


@pytest.mark.parametrize("route", ["files/d/f", "archive?path=d"])
def test_a_file_that_changes_while_it_is_read_never_passes_for_whole(cell, route):
    for change, is_whole in [
        ("printf x | dd of=d/f conv=notrunc", False),
        ("cp -p d/f g; printf x | dd of=d/f conv=notrunc; touch -r g d/f", False),
        ("echo >>d/f", True),
        ("printf x | dd of=d/f conv=notrunc; echo >>d/f", False),
        ("truncate -s 7M d/f; yes | head -c 2M >>d/f", False),
        (": >d/f", False),
        ("echo new >g; mv g d/f", True),
    ]:
        cell.sh("mkdir -p d; rm -f d/f; truncate -s 8M d/f")
        with cell.begin("GET", route) as peer:
            response = response_on(peer)
            first = response.read(1)
            cell.sh(change)
            cut = pytest.raises(http.client.IncompleteRead)
            with contextlib.nullcontext() if is_whole else cut:
                assert (first + response.read()).count(0) >= 8 * MIB


def test_a_growing_log_is_read_as_far_as_it_went_at_the_start(rig, backend):
    cell = FileCell(rig, backend.name)
    grow = "i=0; while :; do printf '%15d\\n' $i >>log; i=$((i + 1)); done"
    for start in (200_000, 2 * MIB):
        cell.sh(f"head -c {start} /dev/zero >log")
        writer = cell.ok("POST", "exec?wait=false", {"command": ["sh", "-c", grow]})["exec_id"]
        for _ in range(20):
            lines = cell.ok("GET", "files/log")[start:]
            assert lines == b"".join(b"%15d\n" % i for i in range(len(lines) // 16))
        cell.ok("POST", f"execs/{writer}/signal", {"signal": "KILL"})
        cell.ok("GET", f"execs/{writer}?wait=true")


TREE = """mkdir -p ~/t/a/b ~/t/empty; cd ~/t; seq 200000 >a/b/f; ln -s b/f a/link; : >none
seq 200 | xargs touch; chmod 750 a/b/f a; touch -d @86400 a/b/f a"""
SURVEY = "find . -printf '%p %y %m %l\\n' | sort; stat -c %Y a a/b/f; cksum a/link"


def test_a_move_crosses_from_one_mount_to_another(rig, backend):
    cell = FileCell(rig, backend.name)
    before = cell.sh(f"{TREE}; {SURVEY}")
    cell.ok("POST", "move?path=~/t&to=new/t")
    assert cell.sh(f"cd new/t; {SURVEY}") == before
    cell.sh("echo old >~/f")
    cell.ok("POST", "move?path=new/t/a/b/f&to=~/f")
    cell.ok("POST", "move?path=new/t/a/link&to=~/link")
    assert cell.sh("ls -A . new/t/a/b; cd; ls -A; wc -l <f; readlink link") == (
        ".:\nnew\n\nnew/t/a/b:\nf\nlink\n200000\nb/f\n"
    )


def test_a_move_between_mounts_that_fails_changes_nothing(rig):
    cell = FileCell(rig, policy="limits { disk 8MiB }")
    cell.sh("mkdir -p full/in; cd; mkdir -p p d/in locked/in; mkfifo p/p; chmod 500 locked")
    cell.sh("cd; truncate -s 9M holes")
    survey = "find . ~ | sort"
    before = cell.sh(survey)
    for route, words in [
        ("path=~/p&to=new/p", "pipe, socket or device"),
        ("path=~/d&to=full", "not empty"),
        ("path=~/locked&to=new", "Permission denied"),
        ("path=~/holes&to=new", "disk limit"),
        ("path=/bin/sh&to=new", "Read-only"),
        ("path=/tmp&to=new", "file_error"),
    ]:
        assert words in cell.refused("POST", f"move?{route}"), route
    assert cell.sh(survey) == before


def test_a_folder_that_changes_while_it_is_copied_is_not_moved(cell):
    cell.sh("mkdir ~/d; truncate -s 64M ~/d/big")
    meddle = "until [ -d .sealcell-* ]; do :; done; echo new >~/d/new"
    cell.ok("POST", "exec?wait=false", {"command": ["sh", "-c", meddle]})
    assert "changed" in cell.refused("POST", "move?path=~/d&to=d")
    assert cell.sh("ls -A; ls ~/d") == "big\nnew\n"


@pytest.mark.only_on("root")
def test_a_file_that_is_moved_onto_itself_through_another_mount_is_kept(rig):
    one, two = (rig.box.make_folder(name, 0o777) for name in ("one", "two"))
    policy = rig.policy("both", f'filesystem {{ write "{one}", "{two}" }}', "low")
    mount = 'mount --bind "$0" "$1" && shift && exec "$@"'
    line = ["unshare", "--mount", "sh", "-c", mount, one, two, rig.sealcell.program, "serve"]
    options = ["--socket", rig.socket, "--policy", policy, "--backend", "namespace", "--pool", "0"]
    rig.service = Service([*line, *options], rig.box.env)
    client = rig.client()
    client.ok("POST", "/v1/cells", {"cell_id": "c"})
    client.ok("PUT", f"{CELL}/files/{one}/f", b"work")
    reply = client.ask("POST", f"{CELL}/move?path={one}/f&to={two}/f")
    assert (one / "f").read_text() == "work" and reply.status == 422


def test_a_move_between_mounts_needs_its_syscalls(rig):
    cell = FileCell(rig, policy="syscalls { kill symlinkat }")
    cell.sh("mkdir ~/d")
    assert "symlinkat" in cell.refused("POST", "move?path=~/d&to=d")


@pytest.mark.parametrize("route", ["files/f", "archive"])
def test_no_fork_or_paused_cell_keeps_an_unfinished_upload(rig, route):
    cell = FileCell(rig, policy="syscalls { kill linkat }" * (route != "archive"))
    cell.sh("touch .sealcell-upload-mine")
    body = tar_of(member("f", bytes(2 * MIB)))
    with cell.begin("PUT", route, len(body), body[:MIB]):
        cell.await_output("ls -A | wc -l", "2\n")
        [fork] = cell.ok("POST", "fork", {})["cells"]
        cell.ok("POST", "pause")
    cell.ok("POST", "resume", {})
    for name in ("c", fork["cell_id"]):
        assert cell.client.run_in(name, "ls", "-A")["stdout"] == ".sealcell-upload-mine\n"


def test_stalled_transfers_are_capped_hold_little_and_delay_nothing(rig):
    cell = FileCell(rig)
    cell.sh("truncate -s 1T big; touch small")
    with contextlib.ExitStack() as stack:
        for _ in range(MAX_TRANSFERS):
            response = response_on(stack.enter_context(cell.begin("GET", "files/big")))
            assert response.headers["Content-Length"] == str(1 << 40)
            stack.callback(response.close)
        assert "cap of 64 file transfers" in cell.refused("GET", "files/small")
        assert cell.ok("GET", "stat?path=big")["size"] == 1 << 40 and cell.sh("echo up") == "up\n"
        for pid in rig.pids("sealcell") + rig.pids("sealcell-frontend"):
            with open(f"/proc/{pid}/statm") as statm:
                assert int(statm.read().split()[1]) * os.sysconf("SC_PAGESIZE") < 64 * MIB
    wait_until(lambda: cell.ask("PUT", "files/f", b"").status == 200, "the transfers to end")


@pytest.mark.parametrize("kind, route", [("write", "files/{}/f"), ("unpack", "archive?path={}")])
def test_an_upload_cut_by_the_cells_end_is_recorded_and_leaves_nothing(rig, backend, kind, route):
    granted = rig.box.make_folder("granted", 0o777)
    cell = FileCell(rig, backend.name, f'filesystem {{ write "{granted}" }}')
    body = tar_of(member("f", bytes(9 * MIB)))
    with cell.begin("PUT", route.format(granted), len(body), body[: 8 * MIB]) as peer:
        cell.client.ok("DELETE", CELL)
        assert response_on(peer).status == 410
    [failed] = cell.changes()
    assert (failed["type"], failed["message"]) == (f"{kind}_failed", "the cell ended first")
    assert list(granted.iterdir()) == []


@pytest.mark.only_on("root")
@pytest.mark.parametrize("name", ["process", "namespace"])
def test_an_ordinary_users_service_moves_files_and_names_a_full_disk(rig, name):
    for folder in (rig.box.home, rig.box.make_folder("tasks", 0o700)):
        os.chown(folder, NOBODY, NOBODY)
    rig.socket = rig.box.home / "api.sock"
    rules = "accept weaker limits; accept weaker isolation; limits { disk 8MiB }"
    options = ["--socket", rig.socket, "--policy", "low", "--with", rules, "--backend", name]
    environment = rig.box.env | {"SEALCELL_CACHE": str(rig.box.home / "cache")}
    line = [*AS_NOBODY, rig.sealcell.program, "serve", "--pool", "0", *options]
    rig.service = Service(line, environment)
    client = rig.client()
    client.ok("POST", "/v1/cells", {"cell_id": "c"})
    client.ok("PUT", f"{CELL}/archive?path=~/d", tar_of(member("a/f", b"old")))
    client.ok("PUT", f"{CELL}/archive?path=d", client.ok("GET", f"{CELL}/archive?path=~/d"))
    client.ok("POST", f"{CELL}/move?path=d/a/f&to=f")
    client.ok("PUT", f"{CELL}/files/new/g", bytes(MIB))
    with contextlib.suppress(BrokenPipeError):
        client.send("PUT", f"{CELL}/files/f", bytes(16 * MIB))
    assert b"disk limit is 8MiB" in client.receive().body
    assert client.run_in("c", "cat", "f")["stdout"] == "old"
    assert client.ask("GET", f"{CELL}/files/{rig.sealcell.state}/audit.lock").status in (404, 422)
