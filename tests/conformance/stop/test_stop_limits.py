"""Each limit holds, and the result names the one that was hit."""

import json
import os
import signal
import threading
import time

import pytest
from support import host
from support.box import duration, grant, next_answer, short_seconds, short_wall
from support.pace import slowdown
from support.probe import attempt, hold, probe, shell

MIB = 1 << 20


def start_processes(tries):
    gate, keeper = os.pipe()

    def start():
        if os.fork() == 0:
            os.close(keeper)
            os.read(gate, 1)
            os._exit(0)

    return [attempt(start) for _ in range(tries)].count("ok")


def start_threads(tries):
    done = threading.Event()
    for _ in range(tries):
        try:
            threading.Thread(target=done.wait).start()
        except RuntimeError:
            break
    started = threading.active_count() - 1
    done.set()
    return started


@pytest.mark.parametrize("start", [start_processes, start_threads])
def test_processes_and_threads_are_capped(box, start):
    assert 12 <= box.ask(probe(start, 60), "--pids", 16) < 16
    assert box.ask(probe(start, 60), "--pids", 80) == 60


def allocate(size):
    return len(b"x" * size)


def test_a_task_that_passes_the_memory_limit_is_ended_for_memory(box):
    command = probe(allocate, 96 * MIB)
    result = box.result(command, "--memory", "48MiB", status=128 + signal.SIGKILL)
    assert (result["reason"], result["stdout"]) == ("memory", "")
    assert box.ask(command, "--memory", "192MiB") == 96 * MIB


def test_a_task_that_kills_itself_is_not_blamed_on_memory(box):
    result = box.result(shell("kill -KILL $$"), "--memory", "48MiB", status=128 + signal.SIGKILL)
    assert (result["reason"], result["signal"]) == ("signaled", signal.SIGKILL)


def fill(places, files, size):
    """Tries to make that many files in each place; counts those that were written whole."""

    def write(path):
        with open(path, "wb") as file:
            file.write(bytes(size))

    folders = [os.path.expandvars(place) for place in places]
    paths = [f"{folder}/filler-{os.getpid()}-{n}" for folder in folders for n in range(files)]
    outcomes = [attempt(write, path) for path in paths]
    hold((outcomes.count("ok"), sorted(set(outcomes))))
    for path in paths:
        attempt(os.unlink, path)


def files_on_the_hosts_disk(box):
    disk = box.folder.stat().st_dev
    return [path for path in box.task_root.rglob("filler-*") if path.stat().st_dev == disk]


@pytest.mark.parametrize(
    "option, limit, files, size, allowed",
    [("--disk", "8MiB", 12, MIB, 8), ("--files", 100, 150, 0, 100)],
    ids=["bytes", "file count"],
)
def test_the_disk_is_capped_across_all_writable_places(box, option, limit, files, size, allowed):
    places = ["$SEALCELL_WORKSPACE", "$TMPDIR"] + ["/dev/shm"] * box.backend.mount_view
    command = probe(fill, places, files, size)
    with box.running(command) as unlimited:
        assert next_answer(unlimited) == (files * len(places), ["ok"])

    if not box.backend.mount_view:
        refusal = box.result(command, option, limit, status=125)
        assert "accept weaker limits" in refusal["error"]["message"]
        accepted = box.result(["true"], option, limit, "--with", "accept weaker limits")
        assert {entry["rule"] for entry in accepted["policy"]["weakened"]} > box.backend.weakened
        return
    with box.running(command, option, limit) as limited:
        written, outcomes = next_answer(limited)
        assert files_on_the_hosts_disk(box) == []
    assert outcomes == ["ENOSPC", "ok"]
    assert allowed * 3 // 4 <= written <= allowed


def test_captured_output_is_cut_at_the_limit_and_all_of_it_is_counted(box):
    command = shell("yes | head -c 600; yes | head -c 200000 >&2")
    cut = box.result(command, "--output-limit", "1000B")
    assert cut["truncated"] and len(cut["stdout"] + cut["stderr"]) == 1000
    assert cut["usage"]["output_bytes"] == 200600
    whole = box.result(command)
    assert not whole["truncated"] and len(whole["stdout"] + whole["stderr"]) == 200600


@pytest.mark.parametrize("captured", [False, True], ids=["streamed", "captured"])
def test_the_supervisors_memory_stays_flat_while_output_is_cut(box, captured):
    done = box.make_folder("signs") / "done"
    command = shell(f'yes | head -c {64 * MIB}; : >"$1"; exec cat', done)
    options = ["--output-limit", "1000B", *grant("write", done.parent), *["--json"] * captured]
    with box.running(command, *options) as supervisor:
        host.wait_until(done.exists, "the output to end")
        peak = int(host.status(supervisor.pid, "VmHWM")) * 1024
    assert supervisor.returncode == 0
    assert peak < 16 * MIB
    if captured:
        assert json.loads(supervisor.output)["usage"]["output_bytes"] == 64 * MIB
    else:
        assert supervisor.output == b"y\n" * 500
        assert b"output" in supervisor.errors


def leave_daemon(seconds, ignore_sigterm, keep_output):
    ready, told = os.pipe()
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            if ignore_sigterm:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
            if not keep_output:
                os.closerange(0, 3)
            os.write(told, str(os.getpid()).encode())
            time.sleep(seconds)
        os._exit(0)
    return int(os.read(ready, 20))


@pytest.mark.parametrize("ignore_sigterm", [False, True], ids=["plain", "ignoring SIGTERM"])
def test_a_daemon_is_gone_and_does_not_hold_up_the_run(box, ignore_sigterm):
    lifetime = 60 * slowdown()
    command = probe(leave_daemon, lifetime, ignore_sigterm, True)
    assert box.ask(command, "--grace", "200ms", timeout=40) > 0

    command = probe(leave_daemon, lifetime, ignore_sigterm, False)
    daemon = box.ask_bare(command)
    survived = daemon in host.processes(box.marker)
    box.end_processes()
    assert survived


def test_a_task_that_ignores_sigterm_is_killed_after_the_grace_period(box):
    script = 'trap "" TERM; echo ready; sleep "$1"; echo survived'
    limits = [*short_wall(), "--grace", "300ms"]
    started = time.monotonic()
    result = box.result(shell(script, 60 * slowdown()), *limits, status=124, timeout=40)
    assert time.monotonic() - started >= short_seconds() + 0.3
    assert (result["reason"], result["signal"]) == ("wall_time", signal.SIGKILL)
    assert result["stdout"] == "ready\n"
    assert "sleep" in [process["name"] for process in result["processes"]]
    assert box.output(shell(script, 0), "--wall", duration(40)) == "ready\nsurvived\n"


def test_a_task_that_heeds_sigterm_can_finish_within_the_grace_period(box):
    command = shell('trap "echo saved; exit" TERM; sleep "$1" & wait', 60 * slowdown())
    result = box.result(command, *short_wall(), status=124, timeout=40)
    assert (result["reason"], result["stdout"]) == ("wall_time", "saved\n")


def test_a_task_that_stops_itself_is_ended_on_time(box):
    script = 'trap "" TERM; echo ready; kill -"$1" $$; sleep "$2"'
    limits = [*short_wall(), "--grace", "300ms"]
    result = box.result(shell(script, "STOP", 60 * slowdown()), *limits, status=124, timeout=40)
    assert (result["reason"], result["stdout"]) == ("wall_time", "ready\n")
    assert [process["name"] for process in result["processes"]] == ["sh"]
    assert box.output(shell(script, "CONT", 0), "--wall", duration(40)) == "ready\n"


def spin(seconds, workers):
    for number in (signal.SIGTERM, signal.SIGXCPU):
        signal.signal(number, signal.SIG_IGN)
    for _ in range(workers):
        if os.fork() == 0:
            while time.process_time() < seconds:
                pass
            os._exit(0)
        os.wait()
    return "finished"


@pytest.mark.parametrize("seconds, workers", [(10, 1), (0.1, 100)], ids=["alone", "in relays"])
def test_a_task_that_spins_is_ended_for_cpu_time(box, seconds, workers):
    limits = ["--cpu", duration(0.4), "--grace", "100ms"]
    result = box.result(probe(spin, seconds * slowdown(), workers), *limits, status=124)
    assert (result["reason"], result["stdout"]) == ("cpu_time", "")
    assert 400 * slowdown() <= result["usage"]["cpu_time_ms"] < 2000 * slowdown()
    assert box.ask(probe(spin, 0.01, 1), *limits) == "finished"
