"""`sealcell policy fmt`: the layout changes, and nothing else does."""

import json
import os
import pty
import random
import re
import resource
import signal
import subprocess

import pytest
from conftest import ROOT

EVERYTHING = (ROOT / "tests/fixtures/everything.policy").read_text(encoding="utf-8")
MEDIUM = (ROOT / "policy-lang/profiles/medium.policy").read_text()
TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|#.*|[\w@.]+|[=!<>]=|\S|\n')
UNTIDY, TIDY = "limits{wall 1s}", "limits { wall 1s }\n"


@pytest.mark.parametrize(
    "written, wanted",
    [
        ("", ""),
        (
            "\ufeffLIMITS\r\n{\r\n\tMemory\t1gib;;WALL 1S;\r\n}",
            "limits {\n    memory 1GiB; wall 1s\n}\n",
        ),
        (
            "\n\n#a \n\n\n\nversion 1#b\nenv{\n\n}\nenv{}\n\n",
            "#a\n\nversion 1  #b\nenv {\n}\nenv {}\n",
        ),
        ('env # a\n# b\n{pass "A" # c\n}', 'env {  # a\n    # b\n    pass "A"  # c\n}\n'),
        ('pass "A",#a\n\n#b\n"#"', 'pass "A",  #a\n    #b\n    "#"\n'),
        (
            "deny a IF(ARG0&X|\nY)==0 OR #c\nb",
            "deny a if (arg0 & X |\n           Y) == 0 or  #c\n          b\n",
        ),
        ("allow " + ",".join(["a" * 40] * 3), f"allow {'a' * 40}, {'a' * 40},\n    {'a' * 40}\n"),
        (f'env {{ pass "{"A" * 90}" }}', f'env {{\n    pass "{"A" * 90}"\n}}\n'),
    ],
)
def test_layout(sealcell, written, wanted):
    result = sealcell("policy", "fmt", "-", input=written.encode(), text=False)
    assert (result.returncode, result.stdout.decode()) == (0, wanted)


def scramble(text, chance):
    """The same policy, with other blanks, line ends, letter case and comments."""
    newline, noise = chance.choice(["\n", "\r\n"]), chance.choice([0, 0.1, 0.5])
    out, continues = chance.choice(["", "\ufeff"]), False

    def line_end():
        return chance.choice(["", newline, f'# {chance.random()} "{{;é']) + newline

    for token in TOKEN.findall(text):
        if token.startswith("#") or (token == "\n" and continues):
            continue
        if token in ("\n", ";"):
            out += line_end() if chance.random() < 2 * noise else ";"
            continue
        if (continues or token in "{}") and chance.random() < noise:
            out += line_end() + chance.choice(["", line_end()])
        continues = token in (",", "|", "and", "or")
        out += token.upper() if token[0] != '"' and chance.random() < noise else token
        out += chance.choice([" ", "\t", "   "])
    return out


@pytest.mark.parametrize("text", [EVERYTHING, MEDIUM], ids=["everything", "medium"])
def test_formatting_is_idempotent_and_keeps_comments_and_meaning(sealcell, tmp_path, text):
    def digest(path):
        return json.loads(sealcell("policy", "check", "--json", path).stdout)["policy"]["sha256"]

    def comments(policy):
        return [token.strip() for token in TOKEN.findall(policy) if token[0] == "#"]

    (tmp_path / "original").write_text(text, encoding="utf-8")
    wanted = digest(tmp_path / "original")
    files = {tmp_path / str(seed): scramble(text, random.Random(seed)) for seed in range(100)}
    for path, written in files.items():
        path.write_bytes(written.encode())
    assert sealcell("policy", "fmt", "-w", *files).stderr == ""
    again = sealcell("policy", "fmt", "--check", *files)
    assert (again.returncode, again.stdout) == (0, "")
    for path, written in files.items():
        assert comments(path.read_text(encoding="utf-8")) == comments(written), path
        assert digest(path) == wanted, path


def test_the_profiles_and_examples_are_formatted(sealcell):
    files = [*ROOT.glob("policy-lang/profiles/*.policy"), *ROOT.glob("examples/**/*.policy")]
    result = sealcell("policy", "fmt", "--check", *files)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.fixture
def untidy(tmp_path):
    path = tmp_path / "untidy.policy"
    path.write_text(UNTIDY)
    return path


def test_check_names_the_file_and_leaves_it(sealcell, untidy):
    result = sealcell("policy", "fmt", "--check", untidy)
    assert (result.returncode, result.stdout) == (1, f"{untidy}: not formatted\n")
    (file,) = json.loads(sealcell("policy", "fmt", "--json", untidy).stdout)["files"]
    assert (file["formatted"], file["rewritten"], file["text"]) == (False, False, TIDY)
    assert untidy.read_text() == UNTIDY


def test_write_follows_a_link_keeps_the_mode_and_leaves_a_broken_file(sealcell, untidy, tmp_path):
    link, broken = tmp_path / "link", tmp_path / "broken"
    link.symlink_to(untidy)
    untidy.chmod(0o640)
    broken.write_text("limits{")
    result = sealcell("policy", "fmt", "-w", broken, link)
    assert result.returncode == 2 and "broken:1:7: error: this '{' is never closed" in result.stderr
    assert broken.read_text() == "limits{" and link.is_symlink()
    assert (untidy.read_text(), untidy.stat().st_mode & 0o777) == (TIDY, 0o640)


def test_a_write_that_fails_halfway_loses_nothing(sealcell, untidy):
    def leave_little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4, 4))

    result = sealcell("policy", "fmt", "-w", untidy, preexec_fn=leave_little_room)
    assert result.returncode == 2 and "cannot rewrite" in result.stderr
    assert untidy.read_text() == UNTIDY and list(untidy.parent.iterdir()) == [untidy]


def test_a_comment_cannot_drive_the_terminal(sealcell):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        command = [sealcell.program, "policy", "fmt", "-"]
        subprocess.run(command, input=b"# \x1b[2J", stdout=terminal, check=True)
        shown = os.read(screen.fileno(), 100)
    assert b"[2J" in shown and b"\x1b" not in shown


def test_a_profile_is_printed_but_never_written_over_a_file(sealcell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert sealcell("policy", "fmt", "medium").stdout == MEDIUM
    assert sealcell("policy", "fmt", "-w", "medium").returncode == 2
    (tmp_path / "medium").write_text(UNTIDY)
    assert sealcell("policy", "fmt", "medium").stdout == TIDY
