"""What one tenant's cells can take of the service's memory, of its disk and of its log."""

import os
import signal
from pathlib import Path

import pytest
from support.bad_disk import held_log
from support.execs import OpenCell, cell_fixture, request  # noqa: F401
from support.host import stopped, wait_until
from support.service_rig import PATIENCE, rig_fixture  # noqa: F401
from support.serving import Service, connect

MIB = 1 << 20
COLD = {"pool": {"max": 0}}
AWAIT_GO = "until [ -e go ]; do sleep 0.01; done"


def send_and_hang_up(cell, method, route, body=b""):
    """Returns what the service said before it closed the connection too."""
    head = f"{method} {cell.path}{route} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
    with connect(cell.client.address, PATIENCE) as peer:
        peer.sendall(f"{head}Authorization: Bearer {cell.client.token}\r\n\r\n".encode() + body)
        peer.shutdown(1)
        return peer.makefile("rb").read()


@pytest.mark.parametrize(
    "size, connections, words", [(16 * MIB, 1024, "256 MiB"), (0, 32, "connections")]
)
def test_a_call_counts_against_its_tenant_until_the_cell_has_seen_its_hang_up(
    rig, size, connections, words
):
    client, other = rig.serve({"a": COLD, "b": COLD}, connections=connections)
    cell = OpenCell(rig, client)
    [supervisor] = rig.pids("sealcell-worker")
    with stopped(supervisor):
        for _ in range(16):
            assert send_and_hang_up(cell, "POST", "/execs/none/stdin", bytes(size)) == b""
        refused = client.ask("POST", "/v1/tasks", request("true"))
        assert refused.refusal == (429, "full") and words in refused.json["error"]["message"]
        assert other.run("true")["exit_code"] == 0
    wait_until(lambda: client.ask("POST", "/v1/tasks", request("true")).status == 200, "room")


def test_every_call_that_adds_records_counts_against_a_rate(rig):
    client, other = rig.serve({"a": COLD | {"quotas": {"cell_changes_per_minute": 2}}, "b": COLD})
    cell = OpenCell(rig, client)
    cat = cell.start(["cat"], keep_stdin=True)
    cat.send(b"x")
    cat.signal("CONT")
    for method, route in [
        ("POST", f"execs/{cat.id}/stdin"),
        ("POST", f"execs/{cat.id}/signal"),
        ("PUT", "files/f"),
        ("PUT", "archive"),
        ("DELETE", "files/f"),
        ("POST", "mkdir?path=d"),
        ("POST", "move?path=d&to=e"),
        ("POST", "checkpoint"),
    ]:
        assert client.ask(method, f"{cell.path}/{route}").refusal == (429, "rate_limited"), route
    assert client.ok("GET", f"{cell.path}/files")["files"] == []
    assert cell.run("true")["exit_code"] == 0
    other.ok("POST", f"{OpenCell(rig, other).path}/mkdir?path=d")


def test_changes_whose_clients_hang_up_cannot_pile_up_behind_a_stuck_log(cell):
    with held_log(cell.rig.sealcell.state):
        for _ in range(600):
            send_and_hang_up(cell, "POST", "/mkdir?path=d")
            cell.execs()
    cell.close()
    assert 400 < len(cell.rig.records("mkdir")) <= 501


def test_changes_whose_clients_hang_up_cannot_pile_up_behind_a_stuck_executor(cell):
    [executor] = cell.rig.pids(".sealcell-executor")
    with stopped(executor):
        for _ in range(300):
            sender = cell.send_aside("PUT", "/files/f", b"")
            cell.execs()
            sender.close()
        sender = cell.send_aside("POST", "/mkdir?path=d")
        cell.execs()
    assert "cap of 256 file changes" in sender.receive().body.decode()
    wait_until(lambda: cell.client.ask("POST", f"{cell.path}/mkdir?path=d").status == 200, "room")


def test_stalled_readers_cannot_hold_output_far_past_the_quota(rig):
    [client] = rig.serve({"a": COLD | {"quotas": {"cell_output_bytes": "2MiB"}}})
    cell = OpenCell(rig, client)
    limits = {"wall_time_seconds": 1, "grace_seconds": 0.5}
    command = cell.start(f"trap '' TERM; {AWAIT_GO}; exec cat /dev/zero", limits=limits)
    command.follow()
    cell.run("touch go")
    wait_until(lambda: cell.execs()[0]["state"] == "ended", "its timeout", PATIENCE)
    result = command.wait()
    assert len(result["stdout"]) <= 3 * MIB and result["truncated"]

    replies = []
    while len(replies) < 8 and 429 not in replies:
        started = cell.try_start("read _; exec cat /dev/zero", keep_stdin=True)
        replies.append(started.status)
        if started.status == 202:
            path = started.headers["Location"]
            cell.send_aside("GET", f"{path.removeprefix(cell.path)}/stdout")
            client.ok("POST", f"{path}/stdin", b"\n")
            wait_until(lambda: client.ok("GET", path)["stdout_bytes"] > MIB / 2, "its output")
    assert replies[-1] == 429 and "quota for output" in started.json["error"]["message"]


class SmallDisk:
    """A service whose state folder is a file system of 48 MiB."""

    def __init__(self, rig):
        state = rig.sealcell.state
        state.mkdir(exist_ok=True)
        rig.configure({"a": COLD}, running=1)
        mount = 'mount -t tmpfs -o size=48m,mode=700 state "$0" && exec "$@"'
        line = ["unshare", "--mount", "sh", "-c", mount, state, rig.sealcell.program, "serve"]
        rig.service = Service([*line, "--socket", rig.socket, "--config", rig.config], rig.box.env)
        self.client = rig.client("a")
        self.state = Path(f"/proc/{rig.service.process.pid}/root{state}")

    @property
    def room(self):
        status = os.statvfs(self.state)
        return status.f_bavail * status.f_frsize

    def leave(self, room):
        (self.state / "ballast").write_bytes(bytes(self.room - room))


@pytest.fixture(name="disk")
def disk_fixture(rig):
    yield SmallDisk(rig)
    rig.service.process.send_signal(signal.SIGINT)
    assert rig.service.stop() == 0
    rig.service = None  # its log went with its mount


@pytest.mark.only_on("root")
def test_output_leaves_the_log_its_room_in_blocks_that_short_output_had(rig, disk):
    cell = OpenCell(rig, disk.client)
    short = "printf %300s; printf %300s >&2"
    cell.run(short, task_id="kept")
    for command in 128 * [short] + 256 * [["true"]]:
        cell.run(command)
    disk.leave(17 * MIB)
    assert cell.run("yes | head -c 8M")["stdout"] == 4 * MIB * "y\n"
    assert disk.room > 14 * MIB


@pytest.mark.only_on("root")
@pytest.mark.parametrize("route, room", [("export", 17), ("files/f", 17), ("diff", 21)])
def test_a_copy_of_a_workspace_leaves_the_log_its_room(disk, route, room):
    disk.client.run("sh", "-c", "yes | head -c 3M >f", query="?workspace=w")
    disk.leave(room * MIB)
    refused = disk.client.ask("GET", f"/v1/workspaces/w/{route}")
    assert refused.status == 503 and b"No space left" in refused.body
    (disk.state / "ballast").unlink()
    assert disk.client.ask("GET", f"/v1/workspaces/w/{route}").status == 200


@pytest.mark.only_on("root")
def test_unread_copies_of_a_workspace_do_not_pile_up_on_the_disk(rig, disk):
    disk.client.run("sh", "-c", "yes | head -c 3M >f", query="?workspace=w")
    readers = [rig.client("a") for _ in range(20)]
    for reader in readers:
        reader.send("GET", "/v1/workspaces/w/files/f")
        disk.client.ok("GET", "/v1/workspaces")  # so that the requests arrive in order
    for reader in readers[::2]:
        reader.close()
    for reader in readers[1::2]:
        assert reader.receive().body == 3 * MIB // 2 * b"y\n"


@pytest.mark.only_on("root")
def test_small_queued_tasks_leave_the_log_some_room(rig, disk):
    rig.hold(disk.client, "first")
    disk.leave(6 * MIB)
    task = request(["true"], stdin="x" * 60_000)
    statuses = [disk.client.ask("POST", "/v1/tasks?wait=false", task).status for _ in range(80)]
    assert (statuses[0], statuses[-1]) == (202, 503) and disk.room > 3 * MIB


@pytest.mark.only_on("root")
def test_a_cell_whose_records_met_a_full_disk_works_again_once_there_is_room(rig, disk):
    cell = OpenCell(rig, disk.client)
    cat = cell.start(["cat"], keep_stdin=True)
    disk.leave(0)
    wake = {"signal": "CONT"}
    wait_until(lambda: 429 in [cat.post("signal", wake).status for _ in range(500)], "the cap")
    assert cell.try_start(["true"]).refusal == (429, "full")
    (disk.state / "ballast").unlink()
    wait_until(lambda: cat.post("stdin", b"x").status == 200, "the records to be stored")
