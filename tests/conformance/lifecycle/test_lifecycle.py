"""States, records, ps, cancel, recovery and quarantine."""

import json
import os
import signal
import subprocess
import time

import pytest
from support import host
from support.backends import unless
from support.box import duration, next_answer, short_seconds, short_wall
from support.pace import slowdown

READY_THEN_WAIT = ["sh", "-c", "setsid sleep 300 >/dev/null 2>&1 & echo 1; cat"]
ORDINARY = ["created", "preparing", "running", "collecting", "destroying", "destroyed"]


def states(box, task):
    return [record["state"] for record in box.sealcell.records() if record["task"] == task]


def listed(box):
    return json.loads(box.sealcell("ps", "--json").stdout)["tasks"]


def start(box, command, *options):
    process = subprocess.Popen(
        box.command_line(command, "--task-id", "one", *options),
        env=box.env,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    next_answer(process)
    return process


def test_an_ordinary_task_records_each_state_and_a_full_proof(box):
    result = box.result(["sh", "-c", "echo out; echo err >&2; exit 3"], status=3)
    assert (result["reason"], result["exit_code"], result["signal"]) == ("exited", 3, None)
    assert (result["stdout"], result["stderr"], result["hint"]) == ("out\n", "err\n", None)
    assert states(box, result["task_id"]) == ORDINARY
    assert (result["audit"]["first"], result["audit"]["last"]) == (0, 5)
    assert result["audit"]["checkpoint"] == box.sealcell("audit", "checkpoint").stdout
    assert box.sealcell.records()[-1]["cleanup"] == result["cleanup"]
    parts = {check["part"] for check in result["cleanup"]["checks"]}
    assert parts == {"processes", "mounts", "network", "credentials", "workspace"}
    assert result["usage"]["output_bytes"] == 8


def test_a_timeout_lists_the_processes_and_what_each_waited_on(box):
    result = box.result(["sh", "-c", "sleep 300 | cat"], *short_wall(), status=124)
    waits = {process["name"]: process["waiting_on"] for process in result["processes"]}
    assert set(waits) == {"sh", "sleep", "cat"}
    assert "child" in waits["sh"] and "timer" in waits["sleep"] and "pipe" in waits["cat"]
    assert states(box, result["task_id"])[3] == "timeout"


def test_a_stalled_reader_does_not_hold_up_the_watchdog(box):
    process = start(box, ["sh", "-c", "echo 1; exec yes"], *short_wall())
    host.wait_until(lambda: not box.ledgers(), "the teardown")
    _, notes = process.communicate(timeout=30 * slowdown())
    assert process.returncode == 124
    [end] = [each for each in box.sealcell.records() if each.get("state") == "destroying"]
    assert "output_incomplete" not in end and "may be missing" not in str(notes)


def test_the_sandbox_keeps_the_deadline_while_its_supervisor_is_stopped(box):
    process = start(box, READY_THEN_WAIT, *short_wall(), "--grace", "0s")
    box.pid_of("sleep")
    process.send_signal(signal.SIGSTOP)
    name = box.host_name("sleep")
    host.wait_until(lambda: name not in host.processes(box.marker).values(), "the task to end")
    process.send_signal(signal.SIGCONT)
    process.communicate(timeout=30 * slowdown())
    assert process.returncode == 124


def test_a_kill_rule_ends_the_whole_task_even_from_a_child(box):
    rule = ("--with", "syscalls { kill sync }")
    result = box.result(["sh", "-c", "sync; echo survived"], *rule, status=128 + signal.SIGSYS)
    assert (result["reason"], result["stdout"]) == ("syscall", "")
    assert result["denials"] == [{"kind": "syscall", "name": "sync", "count": 1}]
    faked = box.result(["sh", "-c", "kill -SYS $$"], *rule, status=128 + signal.SIGSYS)
    assert faked["reason"] == "signaled"


def test_a_denied_syscall_fails_with_the_rules_errno_and_is_counted(box):
    rule = ("--with", "syscalls { deny mkdir, mkdirat errno EROFS }")
    result = box.result(["mkdir", "a", "b"], *rule, status=1)
    assert result["stderr"].count("Read-only file system") == 2
    assert [denial["count"] for denial in result["denials"]] == [2]
    assert "mkdir" in result["hint"]


def test_a_cpu_share_slows_a_spinning_task(box):
    spin = ["sh", "-c", "while :; do :; done"]
    usage = box.result(spin, "--cpus", "0.1", "--wall", duration(1), status=124)["usage"]
    assert usage["cpu_time_ms"] < 0.25 * usage["wall_time_ms"]


def test_ps_shows_a_running_task_and_cancel_ends_it_gracefully(box):
    process = start(box, ["sh", "-c", "trap 'echo bye; exit 7' TERM; echo 1; sleep 300 & wait"])
    [task] = listed(box)
    assert (task["task_id"], task["state"], task["supervisor"]) == ("one", "running", process.pid)
    assert "sleep 300" in box.sealcell("ps").stdout
    box.pid_of("sleep")
    assert box.sealcell("cancel", "one").returncode == 0
    assert states(box, "one")[3:] == ["cancelled", "destroying", "destroyed"]
    assert process.communicate(timeout=30 * slowdown())[0] == b"bye\n"
    assert process.returncode == 7
    assert listed(box) == []
    assert box.sealcell("cancel", "one").returncode == 1


@pytest.mark.parametrize("finisher", [("recover",), ("run", "--policy", "low", "true")])
def test_a_task_dies_with_its_supervisor_and_the_next_command_records_it(box, finisher):
    with start(box, READY_THEN_WAIT) as process:
        box.pid_of("sleep")
        process.kill()
        host.wait_until(lambda: not host.processes(box.marker), "the task to die")
    assert [task["state"] for task in listed(box)] == ["crashed"]
    assert box.sealcell(*finisher).returncode == 0
    assert states(box, "one")[3:] == ["crashed", "destroying", "destroyed"]
    box.assert_nothing_left()
    assert box.sealcell("audit", "verify").returncode == 0


def test_recovery_finds_a_task_whose_ledger_was_lost(box):
    with start(box, READY_THEN_WAIT) as process:
        process.kill()
    box.ledgers()[0].unlink()
    assert box.sealcell("recover").stdout == "one: destroyed\n"
    box.assert_nothing_left()


def test_a_task_whose_init_is_killed_is_crashed_and_leaves_nothing(box):
    process = start(box, READY_THEN_WAIT)
    os.kill(box.pid_of("sealcell-init"), signal.SIGKILL)
    process.wait(timeout=30 * slowdown())
    assert (process.returncode, b"sandbox died" in process.communicate()[1]) == (125, True)
    assert states(box, "one")[3:] == ["crashed", "destroying", "destroyed"]
    box.assert_nothing_left()


@pytest.mark.only_on("root")
def test_a_file_that_cannot_be_removed_means_quarantine_until_it_can(box):
    alerts = box.folder / "alerts"
    box.env["SEALCELL_ON_QUARANTINE"] = f'echo "$SEALCELL_TASK: $SEALCELL_LEFTOVERS" >>{alerts}'
    on_the_host = ("--with", "limits { disk unlimited; files unlimited }")
    process = start(box, ["sh", "-c", "echo 1; cat"], *on_the_host)
    [workspace] = box.task_root.glob("*/workspace")
    stuck = workspace / "stuck"
    stuck.touch()
    subprocess.run(["chattr", "+i", stuck], check=True)
    try:
        assert b"quarantined" in process.communicate(timeout=30 * slowdown())[1]
        assert process.returncode == 123
        assert states(box, "one")[-2:] == ["cleanup_failed", "quarantined"]
        assert box.sealcell.records()[-2]["cleanup"]["workspace_removed"] is False
        assert alerts.read_text().startswith(f"one: {stuck.parent.parent} is present")
        assert "uid reservations" in box.resources()
        assert [task["state"] for task in listed(box)] == ["quarantined"]
        assert box.sealcell("recover").returncode == 1
    finally:
        subprocess.run(["chattr", "-i", stuck], check=True)
    assert box.sealcell("recover").returncode == 0
    assert states(box, "one")[-2:] == ["destroying", "destroyed"]
    assert box.sealcell("audit", "verify").returncode == 0


@pytest.mark.slow
@pytest.mark.only_on("root", "landlock-6")
def test_a_mount_namespace_that_something_holds_open_is_not_called_gone(box):
    process = start(box, READY_THEN_WAIT)
    with open(f"/proc/{box.pid_of('sealcell-init')}/ns/mnt"):
        process.communicate(timeout=30 * slowdown())
    assert process.returncode == 123
    assert box.sealcell.records()[-2]["cleanup"]["mounts_remaining"] > 0
    assert box.sealcell("recover").returncode == 0


def test_a_deep_tree_with_no_permissions_is_removed(box):
    code = "import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d'); os.chmod('..', 0)"
    box.output(["python3", "-c", code], "--with", "limits { disk unlimited; files unlimited }")


def test_a_task_cannot_hold_the_lock_of_a_pipe_that_its_supervisor_uses(box):
    code = """import errno, os, signal, socket
signal.alarm(20)
quiet, _ = (end.detach() for end in socket.socketpair())
for move in (lambda: os.splice(quiet, 1, 1), lambda: os.sendfile(1, quiet, None, 1)):
    try: move()
    except OSError as error: print(errno.errorcode[error.errno], flush=True)
os.sendfile(1, os.open("/usr/bin/env", os.O_RDONLY), 1, 3)"""
    result = box.result(["python3", "-c", code])
    assert result["stdout"] == "EINVAL\nEINVAL\nELF"
    assert not {"splice", "sendfile"} & {denial["name"] for denial in result["denials"]}


def test_a_task_cannot_crash_its_init_through_rlimits(box):
    line = "prlimit --pid $PPID --nofile=0:0; (true &); sleep 0.1"
    assert box.result(["sh", "-c", line])["reason"] == "exited"


@unless("older kernel")
def test_descriptors_left_in_flight_do_not_cause_a_quarantine(box):
    code = """import os, socket
a, b = socket.socketpair()
socket.send_fds(a, [b"x"], [os.open("/proc/self/ns/mnt", os.O_RDONLY), a.fileno(), b.fileno()])"""
    assert box.result(["python3", "-c", code])["state"] == "destroyed"


def test_a_task_that_ended_in_time_is_not_timed_out_by_a_late_supervisor(box):
    process = start(box, ["sh", "-c", "echo 1; sleep 0.2"], *short_wall())
    process.send_signal(signal.SIGSTOP)
    time.sleep(short_seconds() + 0.1 * slowdown())
    process.send_signal(signal.SIGCONT)
    process.communicate(timeout=30 * slowdown())
    assert process.returncode == 0


def test_work_in_a_named_workspace_outlives_a_killed_supervisor(box):
    """With so many files, root's second task has them as an overlay."""
    box.output(["sh", "-c", "mkdir d; cd d; seq 1000 | xargs touch"], "--workspace", "w")
    script = "mv d e; echo dear > e/1; ln e/1 same; echo 1; cat"
    with box.running(["sh", "-c", script], "--workspace", "w") as task:
        next_answer(task)
        task.kill()
        task.wait()
        assert box.sealcell("recover").returncode == 0
    script = "echo more >> same; cat e/1; ls; ls e | wc -l"
    assert box.output(["sh", "-c", script], "--workspace", "w") == "dear\nmore\ne\nsame\n1000\n"
