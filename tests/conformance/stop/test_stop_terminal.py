"""A task cannot reach the clipboard through a terminal, nor leave the terminal changed."""

import json
import os
import re
import shlex
import signal

import pytest
from support.backends import on_the_hosts_kernel
from support.box import duration, short_wall
from support.terminal import PROMPT, Terminal

COPY = r"printf 'a\033]52;c;Y2Fu'; printf 'YXJ5\007b\033]0;title\007'"
TAKE_OVER = r"printf '\033[?1049h\033[?1000h\033[?25l\033[31m%s' taken"
RESTORED = "\033[?1049l\033[?25h\033[?1000l\033[0m"


@pytest.fixture
def terminal(box):
    with Terminal() as terminal:
        terminal.start_shell(box.env)
        yield terminal


def shown(box, terminal, script, *options, redirect=""):
    terminal.type(f"{shlex.join(box.command_line(['sh', '-c', script], *options))} {redirect}\n")
    return terminal.expect(f"(?s)\n(.*?){PROMPT}")[1]


@pytest.mark.parametrize(
    "script, redirect",
    [(COPY, ""), (COPY, "</dev/null"), (f"exec >&2; {COPY}", ">/dev/null")],
    ids=["own terminal", "stdout", "stderr"],
)
def test_the_clipboard_is_out_of_reach_unless_the_policy_allows_it(box, terminal, script, redirect):
    assert shown(box, terminal, script, redirect=redirect) == "ab\033]0;title\007"
    allowed = shown(
        box, terminal, script, "--with", "terminal { allow clipboard }", redirect=redirect
    )
    assert allowed == "a\033]52;c;Y2FuYXJ5\007b\033]0;title\007"


def test_stdout_and_stderr_on_one_terminal_cannot_share_a_sequence(box, terminal):
    script = r"printf '\033\n'; read _; printf ']52;c;Y2FuYXJ5\007%s' done >&2"
    os.mkfifo(gate := box.folder / "gate")
    terminal.type(f"{shlex.join(box.command_line(['sh', '-c', script]))} 0<>{gate} 2>/dev/tty\n")
    terminal.expect("\033\r\n")
    gate.write_text("\n")
    assert terminal.expect(f"(?s)(.*){PROMPT}")[1] == "\033\\done"


def test_a_result_on_a_terminal_has_no_c1_controls(box, terminal):
    result = shown(box, terminal, r"printf '\302\23552;c;eA==\302\234'", "--json")
    assert r'"stdout":"\u009d52;c;eA==\u009c"' in result


def test_output_that_goes_to_no_terminal_is_unchanged(box):
    assert box.output(["sh", "-c", COPY]) == "a\033]52;c;Y2FuYXJ5\007b\033]0;title\007"


@pytest.mark.parametrize("redirect", ["", "</dev/null"])
@pytest.mark.parametrize("ending", ["exit", "kill -KILL $$", "sleep 600"])
def test_the_screen_is_restored_however_the_command_ends(box, terminal, ending, redirect):
    options = short_wall() if "sleep" in ending else []
    output = shown(box, terminal, f"{TAKE_OVER}; {ending}", *options, redirect=redirect)
    # On a slow host the limit is long enough for its warning to come between.
    assert re.search(rf"taken(\a.*\0338)?{re.escape(RESTORED)}", output), output


def test_the_screen_and_modes_are_restored_when_the_task_is_cancelled(box, terminal):
    modes = terminal.modes()
    terminal.enter(box.command_line(["sh", "-c", f"{TAKE_OVER}; sleep 600"]))
    terminal.expect("mtaken")
    os.kill(os.tcgetpgrp(terminal.master), signal.SIGTERM)
    assert RESTORED in terminal.expect(f"(?s).*{PROMPT}")[0]
    assert terminal.modes() == modes


WARNING = "sealcell: the wall limit ends this task in 1s"


@pytest.mark.parametrize(
    "script, expected",
    [
        pytest.param("printf line", f"line\a\r\n{WARNING}\r\n", marks=on_the_hosts_kernel),
        (TAKE_OVER, f"taken\a\0337\033[H\033(B\017\033[0;7m{WARNING}\033[0m\033[K\0338"),
        (r"printf '\033]0;unfinished'", "\033]0;unfinished\033\\"),
    ],
    ids=["lines", "full screen", "not within a sequence"],
)
def test_the_wall_limit_gives_a_warning(box, terminal, script, expected):
    output = shown(box, terminal, f"{script}; sleep 600", "--wall", duration(5))
    assert expected in re.sub(r"task in \d+[sm]", "task in 1s", output)


def test_the_cpu_limit_gives_a_warning(box, terminal):
    output = shown(box, terminal, "while :; do :; done", "--cpu", "5s")
    assert "sealcell: the cpu limit ends this task in 1s of CPU time" in output


def test_explain_and_expect_know_the_clipboard(sealcell):
    query = ["policy", "explain", "medium", "clipboard", "--json"]
    denial = json.loads(sealcell(*query).stdout)
    assert denial["allowed"] is False
    assert json.loads(sealcell(*query, "--with", denial["allow_with"]).stdout)["allowed"] is True
    check = ["policy", "check", "medium", "--with", "expect deny clipboard"]
    assert sealcell(*check).returncode == 0
    assert sealcell(*check, "--with", denial["allow_with"]).returncode == 1
