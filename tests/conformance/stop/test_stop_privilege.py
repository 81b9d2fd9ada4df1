"""A task gets none of its caller's secrets or powers, and cannot touch other processes."""

import ctypes
import os
import platform
import signal
import subprocess
import termios

import pytest
from support import host
from support.backends import ADMIN, NAMESPACE
from support.box import PIPES, next_answer
from support.probe import attempt, hold, libc, probe, text_of
from support.terminal import CONTROLLING, Terminal

SYSCALLS = {
    "x86_64": {"bpf": 321, "clone": 56, "io_uring_setup": 425},
    "aarch64": {"bpf": 280, "clone": 220, "io_uring_setup": 425},
}[platform.machine()]
CLONE_NEWUSER = 0x10000000
BPF_MAP_LOOKUP_ELEM = 1
PTRACE_SEIZE = 0x4206
PR_SET_NAME = 15
PR_SET_PTRACER = 0x59616D61


def read_environments():
    return [text_of(f"/proc/{pid}/environ") for pid in ("self", os.getppid())] + [str(os.environ)]


def test_a_secret_in_the_callers_environment_is_not_there(box, secret):
    command, env = probe(read_environments), {"API_TOKEN": secret}
    assert secret not in str(box.ask(command, env=env))
    assert secret in box.ask(command, "--with", 'env { pass "API_TOKEN" }', env=env)[-1]
    under_a_parent = ["sh", "-c", '"$@"; exit', "sh", *command]
    assert all(secret in text for text in box.ask_bare(under_a_parent, env=env))


def read_descriptors(inherited):
    open_fds = [fd for fd in range(1024) if attempt(os.fstat, fd) == "ok"]
    return open_fds, os.pread(inherited, 100, 0).decode() if inherited in open_fds else None


def test_a_descriptor_that_the_caller_left_open_is_not_there(box, canary, secret):
    with canary.open() as file:
        command, fds = probe(read_descriptors, file.fileno()), [file.fileno()]
        assert box.ask(command, pass_fds=fds) == ([0, 1, 2], None)
        assert box.ask_bare(command, pass_fds=fds)[1] == secret


def call_mount():
    os.mkdir("target")
    libc("mount", b"none", b"target", b"tmpfs", 0, b"size=4k")
    libc("umount", b"target")


def call_unshare():
    libc("unshare", CLONE_NEWUSER)


def call_clone():
    if libc("syscall", SYSCALLS["clone"], CLONE_NEWUSER | signal.SIGCHLD, 0, 0, 0, 0) == 0:
        os._exit(0)
    os.wait()


def call_bpf():
    # Most hosts let only root make a map. Anyone can be told that a descriptor is not one.
    request = ctypes.create_string_buffer(b"\xff\xff\xff\x7f", 32)
    libc("syscall", SYSCALLS["bpf"], BPF_MAP_LOOKUP_ELEM, request, 32)


def call_io_uring_setup():
    libc("syscall", SYSCALLS["io_uring_setup"], 1, ctypes.create_string_buffer(120))


def make_call(name):
    calls = [call_mount, call_unshare, call_clone, call_bpf, call_io_uring_setup]
    return attempt(next(call for call in calls if call.__name__ == "call_" + name))


@pytest.mark.parametrize("name", ["mount", "unshare", "clone", "bpf", "io_uring_setup"])
def test_a_privileged_call_is_denied(box, name):
    command = probe(make_call, name)
    result = box.result(command)
    assert result["stdout"] in ("'EPERM'\n", "'ENOSYS'\n")
    if "EPERM" in result["stdout"]:
        # An unprivileged mount fails anyway; the record shows that the filter came first.
        assert {"kind": "syscall", "name": name, "count": 1} in result["denials"]

    user = [] if ADMIN else ["--user", "--map-root-user"]
    wrapper = ["unshare", *user, "--mount"] if name == "mount" else []
    control = box.ask_bare(command, as_caller=True, wrapper=wrapper)
    assert control == ("EBADF" if name == "bpf" else "ok")


def push_input(high_bits):
    return attempt(libc, "ioctl", 0, termios.TIOCSTI | high_bits, b"\n")


@pytest.mark.parametrize("high_bits", [0, 1 << 32], ids=["plain", "with bits the kernel ignores"])
def test_a_task_cannot_type_into_the_callers_terminal(box, high_bits):
    command = probe(push_input, high_bits)
    with Terminal() as terminal:
        on_terminal = {"stdin": terminal.slave, "wrapper": CONTROLLING}
        result = box.result(command, **on_terminal)
        assert result["stdout"] == "'EPERM'\n"
        assert "ioctl" in [denial["name"] for denial in result["denials"]]
        assert terminal.pending_input() == b""

        control = box.ask_bare(command, as_caller=True, **on_terminal), terminal.pending_input()
        kernel_allows = ADMIN or host.read_or_empty("/proc/sys/dev/tty/legacy_tiocsti") != "0\n"
        assert control == (("ok", b"\n") if kernel_allows else ("EIO", b""))


def stand_by():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    attempt(libc, "prctl", PR_SET_PTRACER, -1, 0, 0, 0)
    libc("prctl", PR_SET_NAME, b"bystander", 0, 0, 0)
    hold("ready")


@pytest.fixture(params=["on the host", "in another task"])
def bystander(request, neighbour):
    """The pid of a process on which SIGUSR1 stays pending, and that lets anyone trace it."""
    if neighbour.backend.differs("hidden processes"):
        neighbour.backend = NAMESPACE
    if request.param == "on the host":
        process = subprocess.Popen(probe(stand_by), env=neighbour.env, **PIPES)
    else:
        process = neighbour.running(probe(stand_by))
    with process as started:
        assert next_answer(started) == "ready"
        yield neighbour.pid_of("bystander")


def send_signals(pid):
    def by_pidfd():
        signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGUSR1)

    return [attempt(os.kill, pid, signal.SIGUSR1), attempt(by_pidfd)]


def test_a_task_cannot_signal_a_bystander_unless_that_is_recorded_as_weak(box, bystander):
    command = probe(send_signals, bystander)
    result = box.result(command)
    if "signals" in box.backend.weakened:
        assert "signals" in [entry["rule"] for entry in result["policy"]["weakened"]]
    else:
        assert "ok" not in result["stdout"]
        assert int(host.status(bystander, "ShdPnd"), 16) == 0
    assert box.ask_bare(command, as_caller=True) == ["ok", "ok"]
    assert int(host.status(bystander, "ShdPnd"), 16) == 1 << (signal.SIGUSR1 - 1)


def trace(pid):
    return [
        attempt(libc, "ptrace", PTRACE_SEIZE, pid, 0, 0),
        attempt(os.open, f"/proc/{pid}/mem", os.O_RDONLY),
    ]


def test_a_task_cannot_trace_a_bystander(box, bystander):
    assert "ok" not in box.ask(probe(trace, bystander))
    assert box.ask_bare(probe(trace, bystander), as_caller=True) == ["ok", "ok"]
