"""A cell that ends during a transfer leaves no temporary file in the host's folders."""

import os

import pytest
from support.file_rig import MIB, FileCell, member, tar_of
from support.host import wait_until
from support.service_rig import PATIENCE, rig_fixture  # noqa: F401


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
