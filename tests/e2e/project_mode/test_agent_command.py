"""The `run` line that `sealcell agent` works out. Nothing here starts an agent."""

import fcntl
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT

HELPER = 'extends "medium"\nagent { command "helper", "--unconfined"; install "get helper" }\n'
KEYS = """
network { allow "api.example.org" port 443 }
credential first { from env "FIRST"; basic "a"; allow GET "https://api.example.org/*" }
credential another { from env "ANOTHER"; basic "b"; allow GET "https://api.example.org/*" }
agent { key first "FIRST"; key another "ANOTHER" }
"""
NODE_SCRIPT = "#!/usr/bin/env made-up-node\n"


class User:
    def __init__(self, sealcell, folder):
        self.sealcell = sealcell
        self.home = folder / "home"
        self.project = self.home / "src/app"
        self.project.mkdir(parents=True)
        self.config = self.home / ".config/sealcell"
        sealcell.env = {"HOME": str(self.home), "PATH": "/usr/bin:/bin"}
        self.write(".config/sealcell/agents/helper.policy", HELPER)

    def write(self, path, text="native"):
        """A text that starts with -> makes a link."""
        path = self.home / path
        path.parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("->"):
            path.symlink_to(text[2:].replace("~", str(self.home)))
        else:
            path.write_text(text)
            path.chmod(0o755)
        return path

    def call(self, *words, cwd=None, **env):
        env = {name: str(value).replace("~", str(self.home)) for name, value in env.items()}
        return self.sealcell("agent", *words, cwd=cwd or self.project, env=env)

    def line(self, *words, **options):
        done = self.call("--json", "--dry-run", *(words or ["helper"]), **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return [word.replace(str(self.home), "~") for word in json.loads(done.stdout)["command"]]

    def refusal(self, *words, **options):
        done = self.call("--dry-run", *(words or ["helper"]), **options)
        assert (done.returncode, done.stdout) == (125, "")
        return done.stderr


@pytest.fixture
def user(sealcell, tmp_path):
    return User(sealcell, tmp_path)


@pytest.fixture
def installed(user):
    user.write(".local/bin/helper")


def values(line, flag):
    return [line[at + 1] for at, word in enumerate(line[: line.index("--")]) if word == flag]


def command(line):
    return line[line.index("--") + 1 :]


def granted(line):
    return re.findall(r'exec "([^"]*)"', " ".join(values(line, "--with")))


# The files, PATH, the command, and the grants.
LAYOUTS = {
    "native installer": (
        {".local/bin/helper": "->~/.local/share/helper/1.0", ".local/share/helper/1.0": "native"},
        "",
        ["~/.local/bin/helper"],
        ["~/.local/share/helper/1.0", "~/.local/bin/helper"],
    ),
    "nvm, newest first": (
        {
            ".nvm/versions/node/v9/bin/helper": "native",
            ".nvm/versions/node/v22/bin/helper": NODE_SCRIPT,
            ".nvm/versions/node/v22/bin/made-up-node": "native",
            "other/made-up-node": "native",
        },
        "~/other",
        ["~/.nvm/versions/node/v22/bin/made-up-node", "~/.nvm/versions/node/v22/bin/helper"],
        ["~/.nvm/versions/node/v22"],
    ),
    "npm prefix": (
        {
            ".npm-global/bin/helper": "->../lib/node_modules/@a/helper/bin/cli.js",
            ".npm-global/lib/node_modules/@a/helper/bin/cli.js": NODE_SCRIPT,
            "opt/node/bin/made-up-node": "native",
        },
        "~/opt/node/bin",
        ["~/opt/node/bin/made-up-node", "~/.npm-global/bin/helper"],
        ["~/.npm-global/lib/node_modules", "~/.npm-global/bin/helper", "~/opt/node"],
    ),
    "fnm": (
        {"shells/1": "->~/fnm/v22", "fnm/v22/bin/helper": "native"},
        "~/shells/1/bin",
        ["~/shells/1/bin/helper"],
        ["~/fnm/v22", "~/shells/1/bin"],
    ),
    "Homebrew": (
        {
            ".linuxbrew/bin/helper": "->../Cellar/helper/1/bin/helper",
            ".linuxbrew/Cellar/helper/1/bin/helper": "native",
            ".linuxbrew/lib/ld.so": "",
            ".linuxbrew/var/database": "",
        },
        "~/.linuxbrew/bin",
        ["~/.linuxbrew/bin/helper"],
        ["~/.linuxbrew/bin", "~/.linuxbrew/Cellar", "~/.linuxbrew/lib"],
    ),
    "settings for env": (
        {"bin/helper": "#!/usr/bin/env -S A=1 made-up-node -x\n", "bin/made-up-node": "native"},
        "~/bin",
        ["/usr/bin/env", "A=1", "~/bin/made-up-node", "-x", "~/bin/helper"],
        ["~/bin/helper", "~/bin/made-up-node"],
    ),
    "beside its own settings": (
        {".helper/bin/helper": "native"},
        "~/.helper/bin",
        ["~/.helper/bin/helper"],
        ["~/.helper/bin/helper"],
    ),
    "beside other projects": (
        {"src/bin/helper": "native", "src/lib/a": ""},
        "~/src/bin",
        ["~/src/bin/helper"],
        ["~/src/bin/helper"],
    ),
    "among the user's files": (
        {"Downloads/helper": "#!/bin/sh\n"},
        "~/Downloads",
        ["~/Downloads/helper"],
        ["~/Downloads/helper"],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_program_is_found_and_gets_its_installation_and_no_more(user, layout):
    files, path, words, grants = LAYOUTS[layout]
    for name, text in files.items():
        user.write(name, text)
    line = user.line(PATH=path)
    assert (command(line), granted(line)) == ([*words, "--unconfined"], grants)


def test_only_a_microvm_needs_a_grant_for_a_program_in_the_system_folders(user):
    words = ["helper", "--with", 'agent { command "/usr/bin/true" }']
    assert granted(user.line(*words)) == []
    assert granted(user.line(*words, "--backend", "microvm")) == ["/usr/bin/true"]


@pytest.mark.parametrize("entry", ["", ".", "../app", "~/src/app", "~/shortcut", "~/src/app/out"])
def test_nothing_that_the_project_chose_is_run(user, entry):
    user.write("src/app/helper")
    user.write("shortcut", "->src/app")
    user.write("src/app/out", "->~/private")
    user.write("private/helper")
    assert "cannot find the program helper" in (refusal := user.refusal(PATH=entry))
    assert "to install it: get helper" in refusal
    user.write(".local/bin/helper", NODE_SCRIPT)
    for name in "src/app/made-up-node", "private/made-up-node":
        user.write(name)
    assert "needs made-up-node, which is not installed" in user.refusal(PATH=entry)


def test_a_program_that_is_linked_into_the_project_is_refused(user):
    user.write("src/app/cli")
    user.write(".local/bin/helper", "->~/src/app/cli")
    assert "where a task could replace it" in user.refusal()


def test_the_users_lines_come_after_the_agents_and_before_those_of_the_command(user, installed):
    user.write(".config/sealcell/agents.policy", "limits { wall 1m }")
    user.write(".config/sealcell/agents/claude.policy", 'agent { command "helper" }')
    line = user.line("--with", "limits { wall 2m }", "claude", ANTHROPIC_API_KEY="made-up")
    assert values(line, "--policy") == ["agent:claude"]
    assert values(line, "--with")[:3] == [
        'include "~/.config/sealcell/agents.policy"',
        'include "~/.config/sealcell/agents/claude.policy"',
        "limits { wall 2m }",
    ]


def test_no_line_is_read_from_the_project(user, installed):
    user.write("src/app/sealcell/agents.policy", "limits { wall 1m }")
    assert "include" not in " ".join(user.line(XDG_CONFIG_HOME="."))
    assert "leads into the project" in user.refusal(XDG_CONFIG_HOME="~/src/app")
    lines = user.write(user.config / "agents.policy", 'include "~/src/app/sealcell/agents.policy"')
    assert "leads into the project" in user.refusal()
    lines.unlink()
    user.write(lines, "->~/src/app/not-there-yet")
    assert "leads into the project" in user.refusal()


def test_the_first_key_that_is_set_is_kept(user, installed):
    def removed(**env):
        line = user.line("helper", "--with", KEYS, **env)
        return [text.split()[-1] for text in values(line, "--with") if text.startswith("remove")]

    assert removed(FIRST="a", ANOTHER="b") == ["another"]
    assert removed(FIRST="", ANOTHER="b") == ["first"]
    assert "helper has no key; set FIRST or ANOTHER" in user.refusal("helper", "--with", KEYS)


def test_the_file_of_a_key_that_is_not_used_stays_hidden(user, installed):
    from_file = 'credential another { from file "~/key" }'
    line = user.line("helper", "--with", KEYS, "--with", from_file, FIRST="a")
    assert 'filesystem { deny "~/key" optional }' in line


def test_without_a_key_the_user_is_told_who_can_read_a_login(user, installed):
    words = ["helper", "--dry-run", "--with", KEYS + 'agent { login "type /login" }']
    done = user.call(*words)
    assert done.returncode == 0 and done.stdout.count("remove credential") == 2
    assert "(type /login). The task can read a login's token" in done.stderr
    assert user.call(*words, FIRST="a").stderr == ""


def test_options_end_at_the_first_word_that_is_the_agents(user, installed):
    line = user.line("--publish", "80", "helper", "--backend=gvisor", "--help", "--with", "x")
    assert (values(line, "--publish"), values(line, "--backend")) == (["80"], ["gvisor"])
    assert command(line)[2:] == ["--help", "--with", "x"]
    assert values(user.line("--label", "user=ann", "helper"), "--label") == ["user=ann"]
    assert command(user.line("helper", "--", "--dry-run"))[2:] == ["--dry-run"]


def test_a_shell_reads_the_printed_line_back_exactly(user, installed):
    words = ["two\nlines", "it's $HOME `a` !! \\", "", "\x1b[2J'\\7", "é", os.fsdecode(b"\xff1")]
    printed = user.call("helper", "--dry-run", *words).stdout
    assert "\x1b" not in printed
    script = "sealcell() { printf '%s\\0' \"$@\"; }; " + printed
    read_back = subprocess.check_output(["bash", "-c", script]).split(b"\0")[:-1]
    assert list(map(os.fsdecode, read_back[-len(words) :])) == words
    assert not (user.home / ".local/share").exists()


def test_each_project_and_agent_has_a_home_of_its_own_which_can_be_removed(user, installed):
    user.write(".config/sealcell/agents/second.policy", HELPER)
    namesake = user.write("elsewhere/app/file").parent
    lines = [user.line(), user.line("second"), user.line(cwd=namesake)]
    homes = [Path(values(line, "--home")[0].replace("~", str(user.home))) for line in lines]
    for home in homes:
        user.write(home / "link", f"->{namesake}")
    assert user.call("helper", "--remove-home").returncode == 0
    assert [home.exists() for home in homes] == [False, True, True]
    assert (namesake / "file").exists()


def test_a_home_that_a_task_holds_is_not_removed(user, installed):
    home = values(user.line(), "--home")[0].replace("~", str(user.home))
    history = user.write(Path(home, "history"))
    lock = os.open(home, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    done = user.call("helper", "--remove-home")
    os.close(lock)
    assert done.returncode == 125 and "another task has" in done.stderr and history.exists()


@pytest.mark.parametrize(
    "words, message",
    [
        (["nobody"], "the known ones are claude, codex, gemini, helper; to add it, write /"),
        (["../helper"], "is not an agent's name"),
        (["helper", "--remove-home"], "starts nothing"),
        (["helper", "--with", 'agent { file "../a" "b" }'], "names no file in the agent's home"),
        (["helper", "--with", 'agent { file "a" "${" }'], "names no variable"),
        (["helper", "--with", 'agent { command "./a" }'], "is not an absolute path"),
        (["helper", "--with", 'agent { key a "SEALCELL_A" }'], "are reserved"),
        (["helper", "--with", 'agent { key a "A" }'], "the credential that its 'key' line names"),
    ],
)
def test_a_mistake_is_named(user, installed, words, message):
    assert message in user.refusal(*words)


def test_a_home_folder_is_no_project(user, installed):
    assert "all of your home folder" in user.refusal(cwd=user.home)


def test_the_agent_block_does_not_change_a_policys_digest(sealcell):
    def digest(*options):
        return sealcell("policy", "check", "medium", *options).stdout.split()[-1]

    assert digest("--with", 'agent { command "a"; file "b" "c" }') == digest()


def test_the_guides_policies_are_valid(sealcell):
    page = (ROOT / "docs/reference/agents.md").read_text()
    samples = re.findall(r"```policy\n(.*?)```", page, re.S)
    assert samples
    for sample in samples:
        text = sample if "extends" in sample else 'extends "agent:claude"\n' + sample
        done = sealcell("policy", "check", "/dev/stdin", input=text)
        assert done.returncode == 0, done.stdout + done.stderr
