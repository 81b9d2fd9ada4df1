"""Interactive programs work on a terminal, which is left as it was found."""

import shlex
import signal

import pytest
from support import host
from support.backends import unless
from support.box import duration
from support.probe import PYTHON, shell
from support.terminal import PROMPT, Terminal

CTRL_C, CTRL_D, CTRL_Z, BACKSPACE = "\x03", "\x04", "\x1a", "\x7f"
PONG = ["sed", "-u", "s/ping/pong/"]


@pytest.fixture
def terminal(box):
    with Terminal() as terminal:
        terminal.start_shell(box.env)
        terminal.first_modes = terminal.modes()
        yield terminal


def assert_ends(terminal, status):
    assert terminal.exit_status() == status
    assert terminal.modes() == terminal.first_modes


def assert_answers(terminal):
    terminal.type("ping\n")
    terminal.expect(r"pong\r")  # not the echo of the command line


def wait_until_raw(terminal):
    host.wait_until(lambda: terminal.modes() != terminal.first_modes, "the terminal to be raw")


def start_bash(box, terminal):
    terminal.enter(box.command_line(["env", "PS1=inner$((1))> ", "bash", "--norc", "-i"]))
    terminal.expect("inner1> ")


def test_bash_has_job_control_and_ctrl_c_ends_only_its_foreground_job(box, terminal):
    start_bash(box, terminal)
    terminal.type(f"{shlex.join(PONG)}\n")
    assert_answers(terminal)
    terminal.type(CTRL_Z)
    terminal.expect(r"(?s)Stopped.*inner1> ")
    terminal.type("fg\n")
    terminal.expect("ping/pong")
    assert_answers(terminal)
    terminal.type(CTRL_C)
    terminal.expect("inner1> ")
    terminal.type("exit $?\n")
    assert_ends(terminal, 128 + signal.SIGINT)


def test_a_python_prompt_answers_and_survives_ctrl_c(box, terminal):
    terminal.enter(box.command_line([PYTHON, "-q"]))
    terminal.expect(">>> ")
    terminal.type("import time\n")
    terminal.expect(">>> ")
    # Short sleeps, since Python misses a signal that comes just before one.
    terminal.type("print(6 * 7, 'busy'); [time.sleep(0.05) for _ in range(9999)]\n")
    terminal.expect("42 busy")
    terminal.type(CTRL_C)
    terminal.expect(r"(?s)KeyboardInterrupt.*>>> ")
    terminal.type("exit(3)\n")
    assert_ends(terminal, 3)


def test_ctrl_c_ends_a_plain_command(box, terminal):
    terminal.enter(box.command_line(PONG))
    wait_until_raw(terminal)
    assert_answers(terminal)
    terminal.type(CTRL_C)
    assert_ends(terminal, 128 + signal.SIGINT)


def test_ctrl_c_reaches_a_command_that_has_closed_the_terminal(box, terminal):
    script = "exec <&- >&-; sleep 0.3; echo closed >&2; exec sleep 600"
    errors = box.home / "errors"
    terminal.type(f"{shlex.join(box.command_line(shell(script)))} 2> {errors}\n")
    host.wait_until(lambda: host.read_or_empty(errors), "the command to close its terminal")
    terminal.type(CTRL_C)
    assert_ends(terminal, 128 + signal.SIGINT)


def test_ctrl_z_suspends_the_run_and_fg_resumes_it(box, terminal):
    terminal.enter(box.command_line(PONG))
    wait_until_raw(terminal)
    assert_answers(terminal)
    terminal.type(CTRL_Z)
    terminal.expect(f"(?s)Stopped.*{PROMPT}")
    assert terminal.modes() == terminal.first_modes
    if not box.backend.differs("hidden processes"):
        assert host.status(box.pid_of("sed"), "State") == "T"

    terminal.type("fg\n")
    wait_until_raw(terminal)
    assert_answers(terminal)
    terminal.type(CTRL_C)
    assert_ends(terminal, 128 + signal.SIGINT)


@unless("line editing")
def test_backspace_erases_and_ctrl_d_ends_the_input(box, terminal):
    terminal.enter(box.command_line(PONG))
    wait_until_raw(terminal)
    terminal.type(f"pix{BACKSPACE}ng\n")
    terminal.expect(r"pong\r")
    terminal.type(CTRL_D)
    assert_ends(terminal, 0)


def test_a_task_in_raw_mode_gets_ctrl_c_as_a_byte(box, terminal):
    script = "stty raw -echo; echo raw$((1)); head -c 3 | od -An -tx1"
    terminal.enter(box.command_line(shell(script)))
    terminal.expect("raw1")
    terminal.type(f"{CTRL_C}\r{CTRL_Z}")
    terminal.expect("03 0d 1a")
    assert_ends(terminal, 0)


def test_a_password_is_not_echoed(box, terminal, secret):
    script = "import getpass; print(len(getpass.getpass(2 * '?')), 'long')"
    terminal.enter(box.command_line([PYTHON, "-c", script]))
    terminal.expect(r"\?\?")
    terminal.type(f"{secret}\n")
    assert secret not in terminal.expect(f"(?s).*{len(secret)} long")[0]
    assert_ends(terminal, 0)


def test_a_redirected_stderr_stays_apart_from_the_terminal(box, terminal):
    command = box.command_line(shell("test -t 1 && echo tty$((1)); echo apart >&2"))
    terminal.type(f"{shlex.join(command)} 2> ~/errors\n")
    terminal.expect("tty1\r\n")
    assert_ends(terminal, 0)
    assert (box.home / "errors").read_text() == "apart\n"


def test_a_task_that_stops_itself_does_not_suspend_its_watchdog(box, terminal):
    limits = ["--wall", duration(0.5), "--grace", "100ms"]
    terminal.enter(box.command_line(shell("kill -TSTP $$; kill -STOP $$"), *limits))
    assert_ends(terminal, 124)


def test_the_task_sees_the_terminals_size_and_each_change(box, terminal):
    script = 'trap "stty size; exit 0" WINCH; stty size; while sleep 0.1; do :; done'
    terminal.enter(box.command_line(shell(script), "--wall", duration(20)))
    terminal.expect("24 80\r")
    terminal.resize(50, 132)
    terminal.expect("50 132\r")
    assert_ends(terminal, 0)


def test_the_terminal_is_restored_after_a_task_that_changed_it_is_killed(box, terminal):
    terminal.enter(box.command_line(shell("stty raw -echo; kill -KILL $$")))
    assert_ends(terminal, 128 + signal.SIGKILL)
