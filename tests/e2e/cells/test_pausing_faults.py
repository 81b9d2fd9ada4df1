"""Kept cells through kills, full disks and damage. None of them may cost a file."""

import itertools
import os
import select
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, SLOWDOWN
from support import host
from support.bad_disk import PROGRAM, BadDisk
from support.execs import OpenCell
from support.kept_rig import Keeper
from support.service_rig import PATIENCE, rig_fixture  # noqa: F401
from support.serving import Service

WRITE = "echo {0} >f; echo {0} >~/g"
READ = "cat f ~/g"


def kill_service(rig):
    """All of it but the savers, which are no part of its tree."""
    server = rig.service.process
    server.send_signal(signal.SIGSTOP)  # so that it starts no more workers
    pids = [server.pid, *host.descendants(server.pid)]
    rig.kill(pids)
    server.wait()
    host.wait_until(lambda: not any(map(host.living_name, pids)), "the service to die")


@pytest.mark.parametrize("query", ["", "?workspace=w"])
def test_a_resumed_cell_whose_supervisor_is_killed_is_paused_with_all_it_wrote(rig, backend, query):
    cells = Keeper(rig, backend.name)
    cells.open(script=WRITE.format(1), query=query)
    used = cells.pause()["used"]["wall_time_ms"]
    task = cells.resume()["task_id"]
    cells.sh(WRITE.format(2))
    rig.kill(cells.supervisors())
    paused = cells.await_paused()
    assert (paused["cause"], paused["result"]["state"]) == ("crashed", "destroyed")
    assert paused["used"]["wall_time_ms"] >= used
    [record] = rig.records("transition", task=task, state="destroying")
    assert record["kept"]["tmp"]["sha256"] == paused["files"]["tmp"]["sha256"]
    cells.resume()
    assert cells.sh(READ) == "2\n2\n"


@pytest.mark.slow
def test_a_killed_supervisors_time_is_still_counted(rig):
    cells = Keeper(rig)
    cells.open(auto_pause=True)
    usage = cells.store / "c/usage"
    host.wait_until(lambda: int(usage.read_text().split()[0]) >= 5000, "its usage to be noted")
    rig.kill(cells.supervisors())
    assert cells.await_paused()["used"]["wall_time_ms"] >= 5000


def test_a_killed_service_leaves_only_the_cells_that_asked_to_be_kept(rig):
    cells = Keeper(rig)
    cells.open(script=WRITE.format(1), auto_pause=True)
    cells.open("plain", WRITE.format(2))
    cells.fork("plain")
    kill_service(rig)
    cells.start()
    assert cells.states() == {"c": "paused"}
    host.wait_until(lambda: cells.stored() == ["c"], "a sweep")
    cells.resume()
    assert cells.sh(READ) == "1\n1\n"


def test_a_cell_whose_savers_died_too_goes_on_from_its_pause_and_says_so(rig):
    cells = Keeper(rig)
    cells.open(script=WRITE.format(1))
    cells.pause()
    cells.resume()
    cells.sh(WRITE.format(2))
    rig.kill(cells.savers() + cells.supervisors())
    cells.await_paused()
    notes = cells.resume()["notes"]
    assert len(notes) == 2 and all("later changes are lost" in note for note in notes)
    assert cells.sh(READ) == "1\n1\n"


def test_an_earlier_sandboxs_result_does_not_stand_in_for_one_that_was_killed(rig):
    cells = Keeper(rig)
    cells.open()
    cells.pause()
    task = cells.resume(auto_pause=False)["task_id"]
    rig.kill(cells.supervisors())
    host.wait_until(lambda: cells.states() == {}, "the cell to end")
    for result in (cells.status(), cells.delete()):
        assert (result["task_id"], result["reason"]) == (task, "crashed")


def test_a_cell_that_kills_its_executor_is_paused(rig):
    cells = Keeper(rig)
    cells.open(script=WRITE.format(1), auto_pause=True)
    cells.post("exec", body={"command": ["sh", "-c", "kill -9 $PPID; sleep 100"]})
    assert cells.await_paused()["cause"] == "crashed"
    assert cells.exported() == {"f": b"1\n"}


def test_a_failed_resume_changes_nothing(rig):
    cells = Keeper(rig)
    cells.open(script="head -c 3M /dev/urandom >~/g")
    before = cells.pause()
    failed = cells.post("resume", body={"limits": {"disk_bytes": 1 << 20}, "auto_pause": False})
    assert failed.status >= 400 and b"'disk'" in failed.body
    after = cells.status()
    assert after["result"]["reason"] == "failed"
    for key in ("state", "cause", "files", "used", "expires"):
        assert after[key] == before[key]
    assert cells.resume()["auto_pause"]
    cells.sh("test -s ~/g")


def test_a_file_whose_mode_shuts_its_owner_out_outlasts_a_pause(rig):
    cells = Keeper(rig)
    cells.open(script="mkdir d; echo 1 >d/f; echo 2 >~/g; chmod 0 d/f d ~/g")
    assert [part["skipped"] for part in cells.pause()["files"].values()] == [[], []]
    cells.resume()
    assert cells.sh("stat -c %a d ~/g; chmod 700 d d/f ~/g; cat d/f ~/g") == "0\n0\n1\n2\n"


def test_damage_is_reported_and_what_is_sound_can_still_be_had(rig):
    cells = Keeper(rig)
    cells.open(script=WRITE.format(1))
    cells.pause()
    for pack in cells.store.glob("c/tmp/*/pack-*"):
        pack.write_bytes(b"x" * pack.stat().st_size)
    assert cells.post("resume").refusal[1] == "workspace_damaged"
    (cells.store / "c/cell.json").write_text("")
    damaged = cells.status()
    assert (damaged["error"]["code"], damaged["expires"]) == ("workspace_damaged", None)
    assert cells.exported() == {"f": b"1\n"}
    cells.delete()
    assert cells.stored() == []


def test_a_cell_of_a_newer_format_is_left_alone(rig):
    cells = Keeper(rig)
    cells.open()
    cells.pause()
    (cells.store / "c/cell.json").write_text('{"v": 2}')
    assert cells.post("resume").refusal[1] == "unsupported"
    assert cells.client.ask("DELETE", "/v1/cells/c").refusal[1] == "unsupported"
    assert cells.stored() == ["c"]


class SmallStore(Keeper):
    """The kept cells have 4 MiB of their own, so the log still has room when they do not."""

    def start(self):
        rig, folder = self.rig, self.store.parent
        folder.parent.mkdir(mode=0o700)
        folder.mkdir()
        mount = 'mount -t tmpfs -o size=4m,mode=700 cells "$0" && exec "$@"'
        line = ["unshare", "--mount", "sh", "-c", mount, folder, rig.sealcell.program, "serve"]
        line += ["--socket", rig.socket, "--config", rig.config]
        rig.service = Service(line, rig.box.env, PATIENCE)
        self.client = rig.client("a")
        self.filler = Path(f"/proc/{rig.service.process.pid}/root{folder}/filler")

    def leave_room(self, kibibytes):
        self.filler.write_bytes(b"")
        room = os.statvfs(self.filler)
        self.filler.write_bytes(b"x" * (room.f_bavail * room.f_bsize - (kibibytes << 10)))

    def recover(self):
        line = ["nsenter", "--mount", f"--target={self.rig.service.process.pid}"]
        subprocess.run([*line, self.rig.sealcell.program, "recover"], env=self.rig.box.env)


@pytest.mark.only_on("root")
@pytest.mark.parametrize("action", ["pause", "fork"])
def test_a_cell_that_cannot_be_saved_goes_on_running(rig, action):
    cells = SmallStore(rig)
    cells.open(script="head -c 1M /dev/urandom >f; echo 1 >~/g")
    pid = cells.sh("sleep 1000 >/dev/null 2>&1 & echo $!").strip()
    before = cells.sh("cksum f ~/g")
    for room in (0, 4, 8, 12, 16, 20, 24, 28, 32, 512):
        cells.leave_room(room)
        refused = cells.post(action)
        assert refused.status >= 500 and b"No space left" in refused.body
        assert cells.sh(f"kill -0 {pid}; cksum f ~/g") == before
        assert cells.states() == {"c": "running"}
    cells.filler.unlink()
    name = cells.fork()[0] if action == "fork" else cells.pause()["cell_id"]
    cells.resume(name)
    assert cells.sh("cksum f ~/g", name) == before


@pytest.mark.only_on("root")
def test_a_failed_pause_does_not_make_a_cell_a_kept_one(rig):
    cells = SmallStore(rig)
    cells.open(script="head -c 5M /dev/urandom >f")
    assert cells.post("pause").refusal == (500, "checkpoint_failed")
    assert rig.sealcell("cancel", "--tenant", "a", "c").returncode == 0
    host.wait_until(lambda: cells.states() == {}, "the cell to end")
    assert cells.status()["state"] == "destroyed"


@pytest.mark.only_on("root")
@pytest.mark.parametrize("then", ["resume", "delete"])
def test_files_that_find_no_room_at_the_end_are_held_until_there_is_some(rig, then):
    cells = SmallStore(rig)
    cells.open(script="head -c 1M /dev/urandom >f; echo 1 >~/g", auto_pause=True)
    before = cells.sh("cksum f ~/g")
    cells.leave_room(0)
    rig.sealcell("cancel", "--tenant", "a", "c")
    assert cells.await_paused()["result"]["state"] == "quarantined"
    for action in ("resume", "fork"):
        assert cells.post(action).status >= 500
    if then == "resume":
        cells.filler.unlink()
        cells.resume()
        assert cells.sh("cksum f ~/g") == before
    cells.delete()
    cells.recover()
    assert rig.box.ledgers() == [] and cells.savers() == []


class SlowSyncs(Keeper):
    def start(self):
        rig = self.rig
        self.disk = BadDisk(rig.box.folder)
        line = [BUILD / PROGRAM, "serve", "--socket", rig.socket, "--config", rig.config]
        rig.service = Service(line, rig.box.env | self.disk.env, PATIENCE)
        self.client = rig.client("a")

    def kill_at_sync(self, count, method, target, body=None):
        """Returns False if the request was answered before it had made so many."""
        self.disk.set(delay_ms=10)
        last = self.disk.syncs + count
        self.client.send(method, target, body)
        peer = self.client.connection.sock
        while self.disk.syncs < last:
            if select.select([peer], [], [], 0.001)[0]:
                self.disk.set()
                assert self.client.receive().status < 300
                return False
        kill_service(self.rig)
        self.start()
        return True


@pytest.mark.slow
@pytest.mark.parametrize("action", ["pause", "resume", "fork"])
def test_a_kill_at_any_sync_leaves_whole_cells(rig, action):
    cells = SlowSyncs(rig)
    cells.open(auto_pause=True)
    for count in itertools.count(1):
        # So that each round has the same syncs: a pause leaves one checkpoint of each folder.
        cells.pause(), cells.resume()
        cells.sh(WRITE.format(count))
        if action == "resume":
            cells.pause()
        was_killed = cells.kill_at_sync(count, "POST", f"/v1/cells/c/{action}")
        assert "c" in cells.states()
        for name in cells.states():
            cells.resume(name)
            assert cells.sh(READ, name) == f"{count}\n" * 2
            if name != "c":
                cells.delete(name)
        if not was_killed:
            break
    assert count > 3


@pytest.mark.slow
def test_a_plain_cell_that_is_killed_while_it_pauses_is_whole_or_gone(rig):
    cells = SlowSyncs(rig)
    outcomes = []
    for count in itertools.count(1):
        name = f"c{count}"
        cells.open(name, WRITE.format(count))
        was_killed = cells.kill_at_sync(count, "POST", f"/v1/cells/{name}/pause")
        outcomes.append(name in cells.states())
        if outcomes[-1]:
            cells.resume(name)
            assert cells.sh(READ, name) == f"{count}\n" * 2
            cells.delete(name)
        if not was_killed:
            break
    assert outcomes == sorted(outcomes) and outcomes.count(True) > outcomes.count(False)


@pytest.mark.slow
def test_a_cell_that_is_killed_while_it_opens_is_empty_or_gone(rig):
    cells = SlowSyncs(rig)
    for count in itertools.count(1):
        name = f"c{count}"
        request = {"cell_id": name, "auto_pause": True}
        if not cells.kill_at_sync(count, "POST", "/v1/cells", request):
            break
        if name in cells.states():
            assert cells.exported(name) == cells.exported(name, "tmp") == {}
            cells.resume(name), cells.delete(name)
    assert cells.acts("remove")


@pytest.mark.slow
def test_no_kill_removes_a_cell_without_a_record(rig):
    cells = SlowSyncs(rig)
    for count in itertools.count(1):
        name = f"c{count}"
        cells.open(name, WRITE.format(count))
        cells.pause(name)
        was_killed = cells.kill_at_sync(count, "DELETE", f"/v1/cells/{name}")
        if name in cells.states():
            assert cells.exported(name) == {"f": f"{count}\n".encode()}
        else:
            assert rig.records("store", name=name, action="remove", phase="begun")
        if not was_killed:
            break


def test_a_cancel_reaches_a_cell_that_is_frozen_for_a_slow_save(rig):
    cells = SlowSyncs(rig)
    cells.open(script=WRITE.format(1), auto_pause=True)
    [supervisor], forker = cells.supervisors(), rig.client("a")
    rig.await_records("exec_end")
    syncs = cells.disk.syncs
    cells.disk.stall()
    forker.send("POST", "/v1/cells/c/fork?paused=true")
    host.wait_until(lambda: cells.disk.syncs >= syncs + 2, "the savers to be stuck")
    os.kill(supervisor, signal.SIGTERM)
    host.wait_until(lambda: not host.descendants(supervisor), "the sandbox to die")
    cells.disk.set()
    [fork] = forker.receive().json["cells"]
    assert cells.exported(fork["cell_id"]) == cells.exported() == {"f": b"1\n"}


@pytest.mark.slow
def test_a_slow_save_does_not_use_up_a_commands_time(rig):
    cells = SlowSyncs(rig)
    cell = OpenCell(rig, cells.client, auto_pause=True)
    limit = 2 * SLOWDOWN
    command = cell.start("read line", keep_stdin=True, limits={"wall_time_seconds": limit})
    forker = rig.client("a")
    cells.disk.stall()
    forker.send("POST", f"{cell.path}/fork?paused=true")
    assert not select.select([forker.connection.sock], [], [], limit + 0.5)[0]
    cells.disk.set()
    assert forker.receive().status == 201
    command.send(b"in time\n")
    assert command.wait()["reason"] == "exited"
