"""The installed manuals, completions and Vim files, in the programs that read them; and colour."""

import os
import pty
import re
import select
import subprocess

import pytest
from conftest import BUILD, ROOT, SLOWDOWN
from support.installing import make_as_built, output

PROFILES = {path.stem for path in (ROOT / "policy-lang/profiles").glob("*.policy")}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    output(*make_as_built(BUILD, "install", f"PREFIX={folder}"))
    return folder


def help_pages(*path):
    text = output(BUILD / "sealcell", *path, "--help")
    yield " ".join(["sealcell", *path]), text
    for name in commands_in(text):
        yield from help_pages(*path, name)


def commands_in(text):
    listing = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    return [line.split()[0] for line in listing.splitlines()]


def options_in(text):
    return re.findall(r"^  (--\S+)", text, re.MULTILINE)


def manual(path):
    assert output("mandoc", "-Tlint", "-Wwarning", path) == ""
    return " ".join(re.sub(".\b", "", output("mandoc", "-Tascii", "-Owidth=900", path)).split())


def test_every_option_stands_apart_from_its_description():
    for path, text in help_pages():
        for line in re.findall(r"^  --.*", text, re.MULTILINE):
            assert re.match(r"  --\S+( \S+)?  +\S", line), (path, line)


def test_help_is_also_a_word_before_any_command(sealcell):
    for path, text in help_pages():
        done = sealcell("help", *path.split()[1:])
        assert (done.returncode, done.stdout) == (0, text)
    assert sealcell("run", "help").returncode == 127


@pytest.mark.parametrize(
    "words, advice",
    [
        (["verify"], "did you mean 'audit verify'?"),
        (["help", "learn"], "did you mean 'policy learn'?"),
        (["audit", "verfy"], "did you mean 'verify'?"),
        (["export"], "see 'sealcell --help'"),
    ],
)
def test_an_unknown_command_points_to_the_one_that_was_meant(sealcell, words, advice):
    done = sealcell(*words)
    assert (done.returncode, done.stdout) == (2, "") and advice in done.stderr, done.stderr


def test_the_program_manual_has_every_command_and_option(prefix):
    page = manual(prefix / "share/man/man1/sealcell.1")
    for _, text in help_pages():
        if not commands_in(text):
            assert " ".join(re.sub("Usage:|Options:", "", text).split()) in page
    assert "SEALCELL_STATE" in page and "NO_COLOR" in page


def test_the_policy_manual_has_every_example_and_code_span_of_the_reference(prefix):
    page = manual(prefix / "share/man/man5/sealcell-policy.5")
    reference = (ROOT / "docs/reference/policy.md").read_text()
    pieces = re.split(r"^```.*", reference, flags=re.MULTILINE)
    spans = re.findall("`([^`]+)`", "".join(pieces[::2]).replace("\\|", "|"))
    assert len(spans) > 100
    for code in pieces[1::2] + spans:
        assert " ".join(code.split()) in page
    assert "](" not in page and "|---" not in page


# In each, Tab completes as usual, and Ctrl-T prints the line instead of running it.
SHELLS = {
    "bash": (
        ["bash", "--norc", "-i"],
        """. /usr/share/bash-completion/bash_completion
        show() { echo "<$READLINE_LINE>END$?"; READLINE_LINE=; }; bind -x '"\\C-t": show'
        """,
    ),
    "zsh": (
        ["zsh", "-f", "-i"],
        """fpath=($XDG_DATA_DIRS/zsh/site-functions $fpath); autoload compinit; compinit -uD
        show() { echo "<$BUFFER>END$?"; BUFFER=; }; zle -N show; bindkey -e; bindkey '^T' show
        """,
    ),
}


class Shell:
    def __init__(self, name, prefix, home):
        command, setup = SHELLS[name]
        (home / "setup").write_text(setup)
        self.env = {
            "PATH": f"{prefix}/bin:/usr/bin:/bin",
            "XDG_DATA_DIRS": f"{prefix}/share",
            "HOME": str(home),
            "TERM": "dumb",
        }
        self.terminal, other_end = pty.openpty()
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], other_end)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command], cwd=home, env=self.env, **streams
        )
        os.close(other_end)
        # The prompt shows once the line editor has the terminal. Before that, zsh's compinit reads
        # a thousand files in silence, which is slow on a cold or busy disk.
        self.type(". ./setup; PS1=READY$?\n", r"READY\d", seconds=600)

    def type(self, keys, until, seconds=60):
        os.write(self.terminal, keys.encode())
        seen = ""
        while not (match := re.search(until, seen)):
            assert select.select([self.terminal], [], [], seconds * SLOWDOWN)[0], seen
            seen += os.read(self.terminal, 4096).decode()
        return match

    def complete(self, line):
        return self.type(line + "\t\x14", r"<([^<>]*)>END\d")[1].rstrip(" =/")


@pytest.fixture(scope="module", params=SHELLS)
def shell(request, prefix, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "project").mkdir()
    for name in "project.policy", "two words.json":
        (home / name).touch()
    shell = Shell(request.param, prefix, home)
    yield shell
    shell.process.kill()
    shell.process.wait()
    os.close(shell.terminal)


def test_every_command_and_option_is_completed(shell):
    for command, text in help_pages():
        words = commands_in(text) + options_in(text)
        for word in words:
            if sum(other.startswith(word[:-1]) for other in words) == 1:
                assert shell.complete(f"{command} {word[:-1]}") == f"{command} {word}"


@pytest.mark.parametrize(
    "typed, added",
    [
        *((f"run --policy {name[:-1]}", name[-1]) for name in sorted(PROFILES)),
        ("--ver", "sion"),
        ("agent cla", "ude"),
        ("run --policy=med", "ium"),
        ("run --policy project.p", "olicy"),
        ("run --json --wall 5s --backend n", "amespace"),
        ("policy compile low --backend p", "rocess"),
        ("policy check cri", "tical"),
        ("run --input pro", "ject"),
        ("run --request tw", "o\\ words.json"),
        ("run --task-id pro", ""),
        ("run -- sha256su", "m"),
        ("run --policy low sha256su", "m"),
        ("run -- cat project.p", "olicy"),
        ("run -- true --backe", ""),
    ],
)
def test_values_are_completed_by_their_kind(shell, typed, added):
    assert shell.complete(f"sealcell {typed}") == f"sealcell {typed}{added}"


def test_running_tasks_complete_for_cancel_and_past_ones_for_audit(shell):
    command = "sealcell run --policy low --task-id nightly-7 -- sh -c".split()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, "echo; cat"], env=shell.env, **pipes) as task:
        assert task.stdout.readline() == b"\n"
        assert shell.complete("sealcell cancel ni") == "sealcell cancel nightly-7"
    assert shell.complete("sealcell cancel ni") == "sealcell cancel ni"
    assert shell.complete("sealcell audit show ni") == "sealcell audit show nightly-7"


def ask_vim(prefix, tmp_path, text, expression):
    (tmp_path / "a.policy").write_text(text)
    setup = f"set runtimepath^={prefix}/share/vim/vimfiles | filetype on | syntax on"
    command = "vim", "-Nes", "-u", "NONE", "-i", "NONE", "--cmd", setup, "a.policy"
    output(*command, "-c", f"call writefile({expression}, 'answer')", "-c", "q", cwd=tmp_path)
    return (tmp_path / "answer").read_text().splitlines()


def highlights(prefix, tmp_path, lines):
    """The highlight group of each line's last character."""
    group = "synIDattr(synID(v:val, col([v:val, '$']) - 1, 1), 'name')"
    return ask_vim(prefix, tmp_path, "\n".join(lines), f"""map(range(1, line('$')), "{group}")""")


@pytest.mark.parametrize(
    "text, ours",
    [("", True), ('# a\nextends "low"\n', True), ("<?xml", False), ("grant {\n};", False)],
)
def test_vim_tells_our_policies_from_those_of_java_and_polkit(prefix, tmp_path, text, ours):
    assert (ask_vim(prefix, tmp_path, text, "[&filetype]") == ["sealcell"]) == ours


def test_vim_highlights_each_kind_of_token(prefix, tmp_path):
    expected = {
        "LIMITS": "Statement",
        "limits { wall 1s; memory": "Statement",
        "remove allow": "Statement",
        "memory 1.5GiB": "Number",
        'read "a # b"': "String",
        'read "a\\x41': "Escape",
        'read "a\\q': "BadEscape",
        'read "a" # "b"': "Comment",
        "allow @default": "Group",
        "allow GET, HEAD": "Method",
        "network { listen": "Statement",
        "deny socket if arg0": "Argument",
        "deny link,": "Join",
        "  linkat": "Item",
    }
    found = highlights(prefix, tmp_path, expected)
    assert found == [f"sealcell{group}" for group in expected.values()]


def test_vim_knows_every_keyword_that_the_parser_takes(prefix, tmp_path):
    resolver = "".join(path.read_text() for path in (ROOT / "compiler/resolve").glob("*.c"))
    scanner = (ROOT / "policy-lang/scanner.l").read_text()
    words = re.findall(r'take_keyword\(reader, "(\w+)"\)', resolver)
    words += re.findall(r'^"([a-z]+)" ', scanner, re.MULTILINE)
    assert {"optional", "unless"} < set(words)
    found = highlights(prefix, tmp_path, [f"allow x {word}" for word in words])
    assert [word for word, group in zip(words, found, strict=True) if not group] == []


def on_a_terminal(command, env):
    terminal, other_end = pty.openpty()
    with subprocess.Popen(command, env=env, stdout=other_end, stderr=other_end):
        os.close(other_end)
        seen = b""
        try:
            while chunk := os.read(terminal, 4096):
                seen += chunk
        except OSError:  # The last writer has gone.
            os.close(terminal)
    return seen


@pytest.mark.parametrize(
    "arguments",
    [
        "policy check low --with nonsense",
        "run --with nonsense true",
        pytest.param("policy compile high", marks=pytest.mark.gvisor),
    ],
)
def test_colour_appears_only_on_a_terminal_and_never_with_no_color(sealcell, arguments):
    command = [sealcell.program, *arguments.split()]
    env = {**sealcell.env, "TERM": "xterm", "NO_COLOR": ""}
    assert b"\x1b[" in on_a_terminal(command, env)
    piped = sealcell(*arguments.split(), env=env, text=False)
    for plain in (
        piped.stdout + piped.stderr,
        on_a_terminal(command, {**env, "NO_COLOR": "1"}),
        on_a_terminal(command, {**env, "TERM": "dumb"}),
    ):
        assert plain and b"\x1b" not in plain


def test_version_is_the_one_that_the_build_names(sealcell):
    version = re.search("^VERSION := (.*)", (ROOT / "GNUmakefile").read_text(), re.MULTILINE)[1]
    assert sealcell("--version").stdout == f"sealcell {version}\n"
