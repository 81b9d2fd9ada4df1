"""The line that a hint names makes the program run, however it was installed."""

import os
import shutil

import pytest
from support.backends import unless

pytestmark = unless("own root")


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")
    path.chmod(0o755)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def shell_at(path):
    path.parent.mkdir(parents=True)
    shutil.copy("/bin/sh", path)
    return path


def pyenv(home):
    script(home / ".pyenv/versions/3/bin/tool", "#!/bin/sh\necho ran")
    script(home / ".pyenv/shims/tool", f"#!/bin/sh\nexec {home}/.pyenv/versions/3/bin/tool")
    return [".pyenv/shims"]


def nvm(home):
    shell_at(home / ".nvm/versions/v1/bin/runtime")
    script(home / ".npm-global/lib/cli", "#!/usr/bin/env -S runtime -e\necho ran")
    link(home / ".npm-global/bin/tool", "../lib/cli")
    return [".npm-global/bin", ".nvm/versions/v1/bin"]


def pipx(home):
    shell_at(home / ".local/share/uv/python/3.1.4/bin/python3")
    link(home / ".local/share/uv/python/3.1", "3.1.4")
    venv = home / ".local/share/pipx/venvs/tool"
    link(venv / "bin/python", home / ".local/share/uv/python/3.1/bin/python3")
    script(venv / "bin/tool", f"#!{venv}/bin/python\necho ran")
    link(home / ".local/bin/tool", venv / "bin/tool")
    return [".local/bin"]


def rustup(home):
    script(home / ".rustup/toolchains/stable/bin/tool", "#!/bin/sh\necho ran")
    script(home / ".cargo/bin/rustup", "#!/bin/sh\nexec ~/.rustup/toolchains/stable/bin/tool")
    os.link(home / ".cargo/bin/rustup", home / ".cargo/bin/tool")
    return [".cargo/bin"]


@pytest.mark.parametrize("install", [pyenv, nvm, pipx, rustup])
def test_the_first_hint_is_enough(box, install):
    box.env["PATH"] += "".join(f":{box.home / folder}" for folder in install(box.home))
    line = box.run(["tool"]).stderr.strip().split("add: ")[1]
    assert box.output(["tool"], "--with", line) == "ran\n"


def test_a_program_that_starts_and_then_fails_names_what_else_it_needs(box):
    box.env["PATH"] += f":{box.home / rustup(box.home)[0]}"
    failed = box.run(["tool"], "--with", 'filesystem { exec "~/.cargo/bin" }')
    assert failed.stderr.endswith('add: filesystem { exec "~/.rustup" }\n')


def test_a_link_that_a_rule_names_needs_no_grant_of_its_folder(box):
    script(box.home / "prefix/lib/cli", "#!/bin/sh\nexit 3")
    link(tool := box.home / "prefix/bin/tool", "../lib/cli")
    rules = 'filesystem { exec "~/prefix/lib", "~/prefix/bin/tool" }'
    assert box.result([tool], "--with", rules, status=3)["hint"] is None


def test_a_failing_script_of_the_input_needs_no_grant(box):
    script(box.home / "project/fails", "#!/bin/sh\nexit 3")
    assert box.result(["./fails"], "--input", box.home / "project", status=3)["hint"] is None
