"""Debuggers, sanitizers and packaging tools work, and reach nothing but the task's own."""

import ctypes
import os
import signal
import stat
import subprocess

import pytest
from support.backends import on_the_hosts_kernel, unless, where
from support.box import grant
from support.probe import attempt, libc, probe, shell

from .test_keep_programs import need

PTRACE_TRACEME, PTRACE_SEIZE, PTRACE_O_TRACEEXIT = 0, 0x4206, 0x40
PIDFD_GETFD = 438


def build(box, source, *flags):
    need("cc")
    project = box.make_folder("project", 0o755)
    command = ["cc", "-g", *flags, "-xc", "-", "-o", project / "a"]
    subprocess.run(command, input=source, text=True, check=True)
    return "--input", project


def test_a_correct_program_passes_the_address_sanitizer(box):
    assert box.output(["./a"], *build(box, "int main(void) {}", "-fsanitize=address")) == ""


@unless("tracing")
@unless("own root")
def test_gdb_changes_a_variable_and_strace_follows_a_child(box):
    need("gdb", "strace")
    project = build(box, "int x = 1;\nint main(void) { return x; }")
    line = """
        gdb -nx -batch -ex 'break main' -ex run -ex 'set var x = 7' -ex continue ./a 2>&1
        strace -f -e trace=exit_group sh -c './a; true' 2>&1
    """
    output = box.output(shell(line), *project)
    assert "exited with code 07" in output and "exit_group(1)" in output
    assert "randomization" not in output


@unless("tracing")
@unless("own root")
def test_a_traced_process_is_still_denied_and_counted(box):
    need("strace")
    result = box.result(["strace", "-o", "/dev/null", "unshare", "-U", "true"], status=1)
    assert result["denials"] == [{"kind": "syscall", "name": "unshare", "count": 1}]


def reach_for_init():
    init = os.getppid()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(byte := ctypes.c_char()), ctypes.sizeof(byte))
    return [
        attempt(libc, "ptrace", PTRACE_SEIZE, init, 0, 0),
        attempt(libc, "process_vm_readv", init, vector, 1, vector, 1, 0),
        attempt(libc, "syscall", PIDFD_GETFD, os.pidfd_open(init), 3, 0),
    ]


@unless("tracing")
def test_a_task_cannot_trace_its_init(box):
    assert box.ask(probe(reach_for_init)) == ["EPERM"] * 3


def ask_to_be_traced():
    signal.signal(signal.SIGUSR1, lambda *_: heard.append("signal"))
    heard = [attempt(libc, "ptrace", PTRACE_TRACEME, 0, 0, 0)]
    signal.raise_signal(signal.SIGUSR1)
    return heard


@unless("tracing")
def test_a_command_that_asks_init_to_trace_it_runs_on(box):
    assert box.ask(probe(ask_to_be_traced), "--wall", "30s") == ["ok", "signal"]


def trace_exits_in_a_chain():
    """A chain, not a cycle, so that all three can be killed even if the guard is broken."""

    def seize_a_child(then):
        (wait, go), (listen, tell) = os.pipe(), os.pipe()
        if (child := os.fork()) == 0:
            os.close(go)
            libc("write", tell, b".", 1)
            if os.read(wait, 1):
                os.write(tell, then().encode())
            os._exit(0)
        os.read(listen, 1)
        return attempt(libc, "ptrace", PTRACE_SEIZE, child, 0, PTRACE_O_TRACEEXIT), go, listen

    first, go, listen = seize_a_child(lambda: seize_a_child(str)[0])
    os.write(go, b".")
    return [first, os.read(listen, 100).decode()]


@on_the_hosts_kernel
def test_a_traced_process_cannot_hold_another_at_its_exit(box):
    assert box.ask(probe(trace_exits_in_a_chain), "--wall", "30s") == ["ok", "EPERM"]


def test_chown_to_another_user_fails_as_it_does_outside_and_is_no_denial(box):
    result = box.result(shell("touch f; chown $(id -u) f; chown 0:0 f"), status=1)
    assert result["stderr"].count("chown:") == 1 and "not permitted" in result["stderr"]
    # To look up a name, glibc first tries nscd's socket.
    lookups = [] if box.backend.unix_sockets else ["socket"]
    assert [denial for denial in result["denials"] if denial["name"] not in lookups] == []


@pytest.fixture
def team(box):
    folder = box.make_folder("team")
    folder.chmod(0o2777)
    return folder


@unless("setgid folders")
def test_a_setgid_folder_keeps_its_bit_and_a_file_cannot_gain_it(box, team):
    line = f"""
        cd {team}; mkdir d; chmod u+w,g+w d; cp -a d e; install -m 2770 -d {team}/i/j
        cd d; chmod 2750 ../e; touch f; ln -s f link
        if chmod g+s f || chmod g+s link || chmod u+s f; then exit 1; fi
    """
    box.output(shell(line), *grant("write", team))
    modes = [stat.S_IMODE((team / name).stat().st_mode) for name in ("d", "e", "i/j", "d/f")]
    assert modes == [0o2775, 0o2750, 0o2770, 0o644]


# Without mounts, a task can change the modes of its caller's files.
@where(lambda backend: "file metadata" not in backend.weakened)
def test_the_supervisor_changes_no_folder_that_the_task_could_not(box, team):
    shown, hidden = box.make_folder("shown", 0o755), box.make_folder("hidden", 0o755)
    code = """import os, sys
for path in sys.argv[1:]:
    try: os.chmod(path, 0o2777)
    except OSError: print("refused")"""
    (team / "link").symlink_to(hidden)
    paths = [shown, hidden, team / "link", team / "../hidden"]
    rules = *grant("write", team), *grant("read", shown)
    assert box.output(["python3", "-c", code, *paths], *rules) == "refused\n" * 4
    assert [stat.S_IMODE(path.stat().st_mode) for path in (shown, hidden)] == [0o755] * 2


def test_a_task_lists_network_interfaces(box):
    assert "'lo'" in box.output(["python3", "-c", "import socket; print(socket.if_nameindex())"])
