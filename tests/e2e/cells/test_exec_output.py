"""What a cell keeps of its commands' output, and how clients read it."""

import base64
import hashlib
import http.client
import json
import os
import re
import signal
from pathlib import Path

import pytest
from conftest import SLOWDOWN
from support.execs import Exec, OpenCell, cell_fixture, request  # noqa: F401
from support.host import wait_until
from support.probe import PYTHON
from support.service_rig import PATIENCE, rig_fixture  # noqa: F401

MIB = 1 << 20
KEPT = 16 * MIB
AWAIT_GO = "until [ -e go ]; do sleep 0.01; done"


def numbered(mebibytes):
    """Each line of 4 KiB holds its number, so a byte that is lost or repeated shows."""
    return b"".join(b"%4095d\n" % number for number in range(256 * mebibytes))


def print_numbered(mebibytes):
    return f"seq -f %4095.0f 0 {256 * mebibytes - 1}"


def cell_with_quota(rig, quota):
    [client] = rig.serve({"a": {"quotas": {"cell_output_bytes": quota}, "pool": {"max": 0}}})
    return OpenCell(rig, client)


def await_stall(command, beyond):
    """Returns how much it has printed, once that has passed `beyond` and stays the same."""
    counts = []

    def has_stalled():
        counts.append(command.get()["stdout_bytes"])
        return counts[-1] > beyond and counts[-10:] == 10 * counts[-1:]

    wait_until(has_stalled, "the command to wait for its reader", PATIENCE)
    return counts[-1]


def test_a_stream_is_read_from_any_offset_during_the_command_and_after_it(cell):
    command = cell.start(f"{print_numbered(1)}; printf '\\377' >&2; {AWAIT_GO}; printf tail")
    whole = numbered(1) + b"tail"
    assert command.follow("stderr").until(b"\xff") == b""
    offsets = [0, 1, 32767, 32768, MIB, MIB + 2, MIB + 4, 1 << 40]
    during = [command.follow(f"stdout?offset={offset}") for offset in offsets]
    cell.run("touch go")
    for offset, output in zip(offsets, during):
        assert output.rest() == whole[offset:]
        assert cell.client.ok("GET", f"{command.path}/stdout?offset={offset}") == whole[offset:]
    assert base64.b64decode(command.wait()["stderr_base64"]) == b"\xff"


def test_without_a_limit_the_newest_output_is_kept_and_all_of_it_is_digested(cell):
    command = cell.start(print_numbered(20))
    whole = numbered(20)
    result = command.wait()
    start = result["stdout_offset"]
    assert result["truncated"] and KEPT <= len(whole) - start < KEPT + MIB
    assert result["stdout"].encode() == whole[start:]
    output = command.follow()
    assert (output.offset, output.rest()) == (start, whole[start:])
    lost = cell.client.ask("GET", f"{command.path}/stdout?offset={start - 1}")
    assert lost.refusal == (410, "not_kept") and str(start) in lost.json["error"]["message"]
    [end] = cell.rig.await_records("exec_end")
    assert end["output"]["stdout_sha256"] == hashlib.sha256(whole).hexdigest()
    assert (end["output"]["stdout_bytes"], end["output"]["truncated"]) == (len(whole), False)


def test_a_slow_reader_loses_nothing_and_holds_up_only_its_own_command(cell):
    command = cell.start(f"{AWAIT_GO}; {print_numbered(24)}")
    output = command.follow()
    cell.run("touch go")
    assert await_stall(command, KEPT) < 20 * MIB
    assert cell.run("echo others run")["stdout"] == "others run\n"
    assert output.rest() == numbered(24)


def test_a_stalled_reader_does_not_hold_up_a_timeout_or_outlast_its_hang_up(cell):
    limits = {"wall_time_seconds": 2, "grace_seconds": 0.1}
    timed = cell.start(f"{AWAIT_GO}; exec cat /dev/zero", limits=limits)
    timed.follow()
    finite = cell.start(f"{AWAIT_GO}; head -c 24M /dev/zero")
    output = finite.follow()
    cell.run("touch go")
    await_stall(finite, KEPT)
    output.response.close()
    output.client.close()
    wait_until(lambda: [each["state"] for each in cell.execs()] == 3 * ["ended"], "", PATIENCE)
    assert [each["signal"] for each in cell.execs()] == [signal.SIGTERM, None, None]


@pytest.mark.parametrize("where", ["policy", "cell", "command"])
def test_an_output_limit_keeps_the_first_bytes_of_a_detached_command_too(rig, where):
    client = rig.serve_owner(*(["--with", "limits { output 10B }"] if where == "policy" else []))
    limits = {"limits": {"output_bytes": 10}}
    cell = OpenCell(rig, client, **(limits if where == "cell" else {}))
    command = cell.start("seq 100000", **(limits if where == "command" else {}))
    assert command.follow().rest() == b"1\n2\n3\n4\n5\n"
    assert command.wait()["truncated"] and "stdout_offset" not in command.get()


def test_at_the_quota_old_results_go_before_a_running_command_is_cut(rig):
    cell = cell_with_quota(rig, "4MiB")
    named = Exec(cell, cell.run(print_numbered(1), task_id="named"))
    delivered = Exec(cell, cell.run(print_numbered(2)))
    assert cell.run(print_numbered(2))["stdout"].encode() == numbered(2)
    assert cell.client.ask("GET", delivered.path).status == 404 and named.get()["exit_code"] == 0
    cut = cell.run(print_numbered(5))
    assert cut["truncated"] and "quota for output" in cut["hint"] and cut["exit_code"] == 0
    assert 3 * MIB < len(cut["stdout"]) <= 4 * MIB
    assert numbered(5).startswith(cut["stdout"].encode())
    assert cell.client.ask("GET", named.path).refusal == (410, "not_kept")
    assert cell.try_start("cat", stdin="x" * 5 * MIB).refusal == (413, "too_large")


def test_at_the_quota_a_chatty_command_gives_way_and_its_reader_still_loses_nothing(rig):
    cell = cell_with_quota(rig, "4MiB")
    chatty = cell.start(f"{print_numbered(8)}; echo done >&2; {AWAIT_GO}; {print_numbered(8)}")
    chatty.follow("stderr").until(b"done")
    wait_until(lambda: chatty.get()["stdout_bytes"] == 8 * MIB, "its output", PATIENCE)
    assert cell.run(print_numbered(3))["stdout"].encode() == numbered(3)
    output = chatty.follow(f"stdout?offset={8 * MIB}")
    cell.client.ok("PUT", f"{cell.path}/files/go", b"")
    assert await_stall(chatty, 11 * MIB) < 14 * MIB
    assert output.rest() == numbered(8)


def test_unread_input_counts_against_the_quota_and_delays_no_other_call(rig):
    cell = cell_with_quota(rig, "4MiB")
    late = cell.start(f"{AWAIT_GO}; wc -c", keep_stdin=True)
    sender = cell.send_aside("POST", f"/execs/{late.id}/stdin?close=true", bytes(3 * MIB))
    rig.await_records("exec_input")
    assert cell.try_start("cat", stdin="x" * 2 * MIB).refusal == (429, "full")
    cell.run("touch go")
    assert sender.receive().status == 200 and late.wait()["stdout"] == f"{3 * MIB}\n"


def test_a_stream_that_the_cells_end_interrupts_is_cut(cell):
    output = cell.start("echo so far; sleep 600").follow()
    output.until(b"so far")
    assert cell.close()["stdout"] == ""
    with pytest.raises(http.client.IncompleteRead):
        output.rest()


def test_readers_that_are_behind_when_the_cell_ends_get_the_rest(cell):
    running = cell.start(f"{print_numbered(3)}; sleep 600")
    wait_until(lambda: running.get()["stdout_bytes"] == 3 * MIB, "its output", PATIENCE)
    ended = Exec(cell, cell.run(print_numbered(3), task_id="ended"))
    cut, whole = running.follow(), ended.follow()
    waiter = cell.send_aside("GET", f"/execs/{running.id}?wait=true")
    result = cell.send_aside("GET", "/execs/ended").connection.getresponse()
    cell.execs()
    closer = cell.send_aside("DELETE", "")
    cell.rig.await_records("transition", state="destroyed")
    assert whole.rest() == json.load(result)["stdout"].encode() == numbered(3)
    with pytest.raises(http.client.IncompleteRead) as caught:
        cut.rest()
    assert caught.value.partial == numbered(3)
    last = waiter.receive().json
    assert (last["reason"], last["exit_code"], last["state"]) == ("cancelled", None, "ended")
    assert last["stdout"].encode() == numbered(3) and "the cell ended first" in last["hint"]
    assert last["usage"]["cpu_time_ms"] is None, "it was not measured"
    assert closer.receive().status == 200


def test_a_reader_that_has_stalled_does_not_keep_a_cell_from_closing(cell):
    Exec(cell, cell.run(print_numbered(3), task_id="ended")).follow()
    assert cell.close()["reason"] == "exited"


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def test_large_results_that_nobody_reads_take_no_memory_and_no_named_file(cell):
    rig = cell.rig
    binary = request("head -c 16777215 /dev/zero; printf '\\377'")
    clients = [cell.send_aside("POST", "/exec", binary) for _ in range(4)]
    wait_until(lambda: [each["state"] for each in cell.execs()] == 4 * ["ended"], "", PATIENCE)
    assert cell.run("echo served")["stdout"] == "served\n"
    result = clients[0].receive().json
    assert base64.b64decode(result["stdout_base64"]) == bytes(16 * MIB - 1) + b"\xff"
    for pid in rig.pids("sealcell-frontend") + rig.pids("sealcell-worker"):
        assert peak_memory(pid) < 24 * MIB
    assert all(os.lstat(path).st_size < 8 * MIB for path in rig.sealcell.state.rglob("*"))


def test_long_answers_that_nobody_reads_are_capped(cell):
    labels = {f"k{n}": "v" * 1024 for n in range(32)}
    for _ in range(64):
        cell.run(["true"], labels=labels)
    unread = [cell.send_aside("GET", "/execs").connection.getresponse() for _ in range(48)]
    assert (unread[0].status, unread[-1].status) == (200, 429)
    assert b"unread answers" in unread[-1].read() and cell.run("true")["exit_code"] == 0
    for reply in unread:
        reply.read()
    assert len(cell.execs()) == 65


def test_a_command_that_exited_in_time_keeps_its_outcome_while_its_reader_is_stalled(rig):
    cell = cell_with_quota(rig, "1MiB")
    # Once the pipe has stayed full for a while, the reader is holding up the output.
    script = """
import os, select
while not os.path.exists("go"):
    select.select([], [], [], 0.01)
while select.select([], [1], [], 0.3)[1]:
    os.write(1, bytes(4096))
"""
    command = cell.start([PYTHON, "-c", script], limits={"wall_time_seconds": 3 * SLOWDOWN})
    command.follow()
    cell.run("touch go")
    result = command.wait()
    [end] = rig.await_records("exec_end", exec=0)
    assert (result["reason"], result["exit_code"], end["reason"]) == ("exited", 0, "exited")
    assert end["usage"]["wall_time_ms"] < 3000 * SLOWDOWN
