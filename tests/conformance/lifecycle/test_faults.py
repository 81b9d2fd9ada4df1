"""Fails or kills the real program at each of its syscalls, through strace. It has no test hooks."""

import collections
import json
import re

import pytest
from support import host
from support.backends import on_the_hosts_kernel
from support.box import finish

pytestmark = [pytest.mark.only_on("native"), on_the_hosts_kernel]

# Failing these only breaks the C library or the test, and killing there adds no new state.
UNINTERESTING = set(
    "access arch_prctl brk close exit_group futex getegid geteuid getpid getrandom getuid madvise "
    "mmap mprotect munmap rseq rt_sigaction set_robust_list set_tid_address umask".split()
)
CHANGES_SOMETHING = set(
    "chown clone clone3 fdatasync mkdir poll rmdir sendto symlink unlink unlinkat wait4 "
    "write".split()
)
# Each is one step done for many paths or pages, so a sample of its uses stands for the rest.
REPETITIVE = set(
    "fcntl landlock_add_rule mkdirat mknodat mount_setattr move_mount newfstatat open_tree openat2 "
    "pread64 pwrite64 readlink symlinkat".split()
)
REPORT = "grep -E '^(Uid|NoNewPrivs|Seccomp|CapEff):' /proc/self/status; cat $0 2>&-; echo end"


def traced(box, command, *strace_options, options=()):
    trace = box.folder / "trace"
    line = ["strace", "-qq", "-o", str(trace), *strace_options]
    return finish([*line, *box.command_line(command, *options)], box.env), trace


def steps_of(box, command, *strace_options, options=()):
    """Each syscall that a run makes after it has loaded, as (name, n) for its nth use."""
    # Other tests can make the shared copy of /etc stale, and replacing it takes many steps.
    box.env["SEALCELL_CACHE"] = str(box.folder / "absent")
    box.run(command, *options)  # Makes the key and fills the cache.
    _, trace = traced(box, command, *strace_options, options=options)
    seen, steps, while_loading, loaded = collections.Counter(), {}, set(), False
    for process, name, rest in re.findall(r"^(\d+ +)?(\w+)\((.*)", trace.read_text(), re.M):
        if name == "execve" and loaded:
            seen[process] = None
        loaded = loaded or str(box.sealcell.state) in rest
        seen[process, name] += 1
        if not loaded:
            while_loading.add((name, seen[process, name]))
        elif process not in seen and name not in UNINTERESTING and "syscall_" not in name:
            steps[name, seen[process, name]] = rest
    return {step: rest for step, rest in steps.items() if step not in while_loading}


def assert_log_is_whole(box):
    verdict = box.sealcell("audit", "verify")
    assert verdict.returncode == 0, verdict.stdout + verdict.stderr
    last_states = {record["task"]: record["state"] for record in box.sealcell.records()}
    assert set(last_states.values()) == {"destroyed"}


def recover(box, step):
    if box.ledgers():
        recovered = box.sealcell("recover")
        assert recovered.returncode == 0, (step, recovered.stdout, recovered.stderr)
    host.wait_until(lambda: not host.processes(box.marker), f"processes to end after {step}")
    assert not box.ledgers() and not host.entries(box.task_root), step


@pytest.mark.slow
def test_a_failure_at_any_step_leaves_nothing_and_never_weakens_the_task(box, canary):
    command = ["sh", "-c", REPORT, canary]
    confined = re.compile(r"Uid:\t[1-9].*\nCapEff:\t0+\nNoNewPrivs:\t1\nSeccomp:\t2\nend\n")
    assert confined.fullmatch(box.output(command))
    refusals = 0
    for name, nth in steps_of(box, command, "-f", "-b", "execve"):
        if name in REPETITIVE and nth % 7 != 3:
            continue
        step = f"inject={name}:error=EIO:when={nth}"
        completed, _ = traced(box, command, "-f", "-b", "execve", "-e", step)
        assert completed.returncode in (0, 123, 125, 126), (step, completed.stderr)
        assert confined.fullmatch(completed.stdout) or (
            completed.returncode != 0 and canary.read_text() not in completed.stdout
        ), (step, completed.stdout)
        assert completed.returncode == 0 or completed.stderr, step
        refusals += completed.returncode == 125
        recover(box, step)
    assert refusals > 50
    box.assert_nothing_left()
    assert_log_is_whole(box)


def state_in_ledger(box):
    lines = [line for ledger in box.ledgers() for line in ledger.read_text().split("\n") if line]
    return [None, *(entry["state"] for entry in map(json.loads, lines) if "state" in entry)][-1]


def kill_at_each_step(box, command, names, *faults, options=()):
    """Returns the states that the supervisor was killed in."""
    states = set()
    for name, nth in steps_of(box, command, *faults, options=options):
        if name in names:
            step = f"inject={name}:signal=KILL:when={nth}"
            traced(box, command, *faults, "-e", step, options=options)
            states.add(state_in_ledger(box))
            recover(box, step)
    box.assert_nothing_left()
    assert_log_is_whole(box)
    return states


def test_killing_the_supervisor_at_any_step_leaves_nothing_after_recovery(box):
    states = kill_at_each_step(box, ["sh", "-c", "echo x >file; sleep 20 &"], CHANGES_SOMETHING)
    assert states >= {"created", "preparing", "running", "collecting", "destroying", "destroyed"}


def test_killing_the_supervisor_of_a_task_that_timed_out_leaves_nothing(box):
    assert "timeout" in kill_at_each_step(
        box, ["sleep", "20"], {"write"}, options=("--wall", "20ms")
    )


def test_killing_the_supervisor_of_a_task_that_failed_to_start_leaves_nothing(box):
    assert "failed" in kill_at_each_step(box, ["no-such-program"], {"write"})


def test_killing_the_supervisor_of_a_cancelled_task_leaves_nothing(box):
    cancel = ("-e", "inject=socketpair:signal=TERM")
    assert "cancelled" in kill_at_each_step(box, ["sleep", "0.3"], {"write"}, *cancel)


def test_killing_the_supervisor_of_a_crashed_sandbox_leaves_nothing(box):
    command = ["sleep", "0.3"]
    steps = steps_of(box, command)
    widths = {nth: rest.count("{fd=") for (name, nth), rest in steps.items() if name == "poll"}
    watch = min(nth for nth, width in widths.items() if width >= 6)  # the supervisor's own loop
    crash = ("-e", f"inject=poll:error=ENOMEM:when={watch}")
    assert "crashed" in kill_at_each_step(box, command, {"write"}, *crash)


def test_killing_the_supervisor_while_it_quarantines_leaves_nothing_once_the_obstacle_is_gone(box):
    obstacle = ("-e", "inject=rmdir:error=EPERM")
    states = kill_at_each_step(box, ["true"], {"write"}, *obstacle)
    assert states >= {"cleanup_failed", "quarantined"}
