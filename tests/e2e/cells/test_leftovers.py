"""A cell that ends during a transfer leaves no temporary file in the host's folders."""

import ctypes
import os

import pytest
from support.backends import NAMESPACE
from support.file_rig import MIB, FileCell, member, tar_of
from support.host import wait_until
from support.service_rig import PATIENCE, rig_fixture  # noqa: F401

IN_MODIFY = 2


def cell_with_grant(rig, backend):
    folder = rig.box.make_folder("granted", 0o777)
    return FileCell(rig, backend.name, f'filesystem {{ write "{folder}" }}'), folder


def end(cell, how):
    if how == "pause":
        cell.ok("POST", "pause")
        return
    assert cell.rig.sealcell("cancel", "--tenant", "a", "c").returncode == 0
    cell.rig.await_records("transition", state="destroyed")


@pytest.mark.parametrize("how", ["cancel", "pause"])
def test_an_unfinished_archive_is_removed(rig, backend, how):
    cell, folder = cell_with_grant(rig, backend)
    body = tar_of(member("f", bytes(2 * MIB)))
    with cell.begin("PUT", f"archive?path={folder}", len(body), body[:MIB]):
        wait_until(lambda: os.listdir(folder), "the temporary folder", PATIENCE)
        end(cell, how)
    assert os.listdir(folder) == []


def test_a_move_that_is_cancelled_leaves_its_source_or_its_target_and_nothing_else(rig, backend):
    cell, folder = cell_with_grant(rig, backend)
    count = 8000 if backend.name in ("process", "namespace") else 1000
    cell.sh(f"mkdir d; cd d; seq {count} | xargs touch")
    with cell.begin("POST", f"move?path=d&to={folder}/to"):
        wait_until(lambda: os.listdir(folder), "the copy", PATIENCE)
        end(cell, "cancel")
    assert {name: len(os.listdir(folder / name)) for name in os.listdir(folder)} in (
        {},
        {"to": count},
    )


@pytest.mark.parametrize("call", ["write", "move", "input_files"])
def test_a_file_has_no_name_until_it_is_whole_so_a_kill_leaves_nothing(rig, call):
    cell, folder = cell_with_grant(rig, NAMESPACE)
    cell.sh(f"printf whole >f; ln -s {folder} granted")
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK), "rb", 0) as events:
        assert libc.inotify_add_watch(events.fileno(), bytes(folder), IN_MODIFY) > 0
        if call == "write":
            cell.ok("PUT", "files/granted/f", b"whole")
        elif call == "move":
            cell.ok("POST", "move?path=f&to=granted/f")
        else:
            cell.client.run_in("c", "true", input_files=[{"path": "granted/f", "content": "whole"}])
        assert b".sealcell-upload-" not in (events.read(65536) or b"")
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"f": "whole"}
