"""Interactive programs work on a terminal, which is left as it was found."""

import os
import shlex
import signal

import pytest
from support import host
from support.backends import ADMIN, on_the_hosts_kernel, unless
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


def line(box, script):
    return shlex.join(box.command_line(shell(script)))


@pytest.mark.parametrize("redirection", ["", "< /dev/null"])
@pytest.mark.parametrize("outer", ["bash", "dash"])
def test_ctrl_c_stops_a_loop_of_tasks(box, terminal, outer, redirection):
    task = line(box, "echo round$((1)); exec sleep 600")
    terminal.enter([outer, "-c", f"for i in 1 2; do {task} {redirection}; done"])
    terminal.expect("round1")
    terminal.type(CTRL_C)
    assert "round1" not in terminal.expect(f"(?s).*?(?=round1|{PROMPT})")[0] + terminal.unread
    assert_ends(terminal, 128 + signal.SIGINT)


@pytest.mark.parametrize("ending", ["exit 0", "kill -INT $$"])
def test_a_loop_goes_on_after_a_ctrl_c_that_the_task_handles(box, terminal, ending):
    wait = "until [ $got ]; do sleep 0.1 || :; done; echo got$((1)); read a"
    script = f"trap got=1 INT; echo go$((1)); {wait}; trap - INT; {ending}"
    terminal.enter(["dash", "-c", f"{line(box, script)}; exit 7"])
    terminal.expect("go1")
    terminal.type(CTRL_C)
    terminal.expect("got1")
    terminal.type("\n")
    assert_ends(terminal, 7)


@pytest.mark.parametrize("first_to_end", [0, 1])
def test_overlapping_runs_leave_the_terminal_as_it_was(box, terminal, first_to_end):
    task = line(box, "stty -a | grep -o ' icanon'; exec sleep 600")
    runs = [f"{task} <&3 & echo $! > ~/{i}; cat ~/gate" for i in (0, 1)]
    os.mkfifo(box.home / "gate")
    terminal.enter(["dash", "-c", f"exec 3<&0; {'; '.join(runs)}; wait"])
    for _ in runs:
        terminal.expect(" icanon\r")
        (box.home / "gate").write_text("")
    pids = [int((box.home / str(i)).read_text()) for i in (first_to_end, 1 - first_to_end)]
    os.kill(pids[0], signal.SIGTERM)
    host.wait_until(lambda: not os.path.exists(f"/proc/{pids[0]}/fd/0"), "one run to end")
    assert terminal.modes() != terminal.first_modes
    os.kill(pids[1], signal.SIGTERM)
    assert_ends(terminal, 0)


def test_the_terminal_is_restored_after_sealcell_is_killed(box, terminal):
    terminal.enter(["dash", "-c", f"echo $$ > ~/pid; exec {line(box, 'exec sleep 600')}"])
    wait_until_raw(terminal)
    os.kill(int((box.home / "pid").read_text()), signal.SIGKILL)
    host.wait_until(lambda: terminal.modes() == terminal.first_modes, "the settings to return")
    box.sealcell("recover")


def test_a_password_prompt_in_a_pipeline_is_hidden_and_filtered(box, terminal, secret):
    script = r"import getpass; print(len(getpass.getpass('\33]52;c;eA==\a' + 2 * '?')), 'long')"
    terminal.type(f"{shlex.join(box.command_line([PYTHON, '-c', script]))} | tr a-z A-Z\n")
    assert "\033" not in terminal.expect(r"(?s).*\?\?")[0]
    terminal.type(f"{secret}\n")
    assert secret not in terminal.expect(f"(?s).*{len(secret)} LONG")[0]
    assert_ends(terminal, 0)


def test_a_silent_read_in_a_pipeline_is_hidden_and_the_next_is_not(box, terminal, secret):
    script = "read -s -p a$((1)) a; read -p b$((1)) b; echo ${#a} $b; stty size"
    terminal.type(f"{shlex.join(box.command_line(['bash', '-c', script]))} | tr a-z A-Z\n")
    terminal.expect("a1")
    wait_until_raw(terminal)
    terminal.type(f"{secret}\n")
    assert secret not in terminal.expect("(?s).*b1")[0]
    host.wait_until(lambda: terminal.modes() == terminal.first_modes, "echo to return")
    terminal.type("shown\n")
    terminal.expect(f"(?s)shown.*{len(secret)} SHOWN\r\n24 80")
    assert_ends(terminal, 0)


def test_lines_typed_into_a_pipeline_are_edited_and_shown_once(box, terminal):
    terminal.type(f"{line(box, 'echo go$((1)); exec tr a-z A-Z')} | cat\n")
    terminal.expect("go1\r\n")
    assert terminal.modes() == terminal.first_modes
    terminal.type(f"onx{BACKSPACE}e\ntwo\n{CTRL_D}")
    assert terminal.expect("(?s)(.*)ONE\r\nTWO\r\n")[1].count("two") == 1
    assert_ends(terminal, 0)


def test_a_second_reader_in_a_pipeline_comes_to_an_end_too(box, terminal):
    terminal.type(f"{line(box, 'echo go$((1)); cat; echo next$((1)); cat')} | cat\n")
    terminal.expect("go1")
    terminal.type(CTRL_D)
    terminal.expect("next1")
    if not box.backend.differs("end of input"):
        terminal.type(CTRL_D)
    assert_ends(terminal, 0)


def test_a_pager_keeps_its_keys_and_its_settings(box, terminal):
    pager = (
        "exec 3</dev/tty; read a; old=$(stty -g <&3); stty -icanon -echo <&3; echo paging$((1));"
        ' cat ~/gate; echo "key=$(head -c 1 <&3)"; stty $old <&3'
    )
    os.mkfifo(box.home / "gate")
    task = line(box, "while echo; do sleep 0.1; done")
    terminal.type(f"{task} | ({pager})\n")
    terminal.expect("paging1")
    terminal.type("q")
    (box.home / "gate").write_text("")
    terminal.expect("key=q")
    assert_ends(terminal, 0)


@on_the_hosts_kernel
@pytest.mark.parametrize("rest", ["", "| cat"])
@pytest.mark.parametrize("reading", ["", "head -c 1 > /dev/null;"])
def test_keys_go_back_to_the_shell_only_if_the_task_read_none(box, terminal, rest, reading):
    script = f"echo go$((1)); {reading} {PYTHON} -c 'import select; select.select([0], [], [])'"
    terminal.type(f"{line(box, script)} {rest}\n")
    terminal.expect("go1\r")
    terminal.type("X=back\n")
    terminal.expect(PROMPT)
    terminal.type('echo "<$X$((1))>"\n')
    may_inject = ADMIN or host.read_or_empty("/proc/sys/dev/tty/legacy_tiocsti").strip() != "0"
    assert terminal.expect(r"<(\w*)1>")[1] == ("back" if may_inject and not reading else "")
