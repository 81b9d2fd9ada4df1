"""`run --home`: a home that outlasts its task, and that sealcell does not trust."""

import json
import subprocess

import pytest
from support.backends import on_the_hosts_kernel
from support.box import grant, next_answer


@pytest.fixture
def home(box):
    return box.home / "kept/one"


def shell(box, home, script, *options):
    return box.output(["sh", "-c", script], "--home", home, *options)


def test_the_next_task_has_the_same_home_and_a_fresh_tmp(box, home):
    script = 'printf "#!/bin/sh\necho $HOME" >~/tool; chmod +x ~/tool; touch $TMPDIR/old'
    shell(box, home, script)
    assert shell(box, home, "~/tool; ls $TMPDIR") == f"{home}\n"
    assert home.stat().st_mode & 0o777 == 0o700


@on_the_hosts_kernel
def test_grants_are_linked_only_while_they_are_granted(box, home):
    (box.home / ".cache/tool").mkdir(parents=True)
    (box.home / ".cache/tool/file").write_text("cached\n")
    assert shell(box, home, "cat ~/.cache/tool/file", *grant("read", "~/.cache/tool")) == "cached\n"
    assert shell(box, home, "ls ~/.cache") == ""


@on_the_hosts_kernel
def test_a_grant_of_the_whole_home_does_not_bring_its_settings(box, home):
    real = box.make_folder("real")
    (real / "settings").touch()
    options = ["--home", home, *grant("read", "~")]
    assert box.output(["sh", "-c", "ls ~"], *options, env={"HOME": str(real)}) == ""


@on_the_hosts_kernel
def test_a_first_run_file_is_made_once_from_the_tasks_variables(box, home):
    lines = r"""env { set "A" "say \"x\"\\"; set "B" "12345" }
        agent { file "a/b.json" "[\"${A}\",", "\"${B: -2}\", \"$${B}\"]"; file "c" "${UNSET}" }"""
    script = "cat ~/a/b.json; echo 1 >~/a/b.json; test ! -e ~/c"
    assert json.loads(shell(box, home, script, "--with", lines)) == ['say "x"\\', "45", "${B}"]
    assert shell(box, home, script, "--with", lines) == "1\n"


@on_the_hosts_kernel
def test_no_link_that_a_task_left_is_followed(box, home):
    outside = box.make_folder("outside")
    (outside / "link").symlink_to("anywhere")
    (box.home / "a/tool").mkdir(parents=True)
    shell(
        box,
        home,
        rf"""cd; ln -s {outside} a; ln -s {outside}/new b
        printf 'a/link\0{outside}/link\0../../../outside/link\0' >.sealcell-links""",
    )
    options = ["--with", 'agent { file "a/new" ""; file "b" "" }', *grant("read", "~/a/tool")]
    shell(box, home, f"ln -sf {outside}/list ~/.sealcell-links", *options)
    shell(box, home, "rm ~/.sealcell-links; mkfifo ~/.sealcell-links", *options)
    shell(box, home, "true", *options)
    assert [path.name for path in outside.iterdir()] == ["link"]


@on_the_hosts_kernel
def test_a_home_that_would_be_unsafe_is_refused(box, home):
    def refusal(*options):
        return box.result(["true"], *options, status=125)["error"]["message"]

    assert "holds your own settings" in refusal("--home", box.home)
    assert "denied or read-only" in refusal("--home", box.sealcell.state / "home")
    assert "--record" in refusal("--home", home, "--record")
    assert str(home) in refusal("--home", home, "--with", 'within "low"')


def test_a_home_serves_one_task_at_a_time(box, home):
    with box.running(["sh", "-c", "echo 1; read _; true"], "--home", home) as task:
        next_answer(task)
        second = box.command_line(["touch", home / "second"], "--json", "--home", home)
        refusal = subprocess.run(second, env=box.env, input=b"", capture_output=True)
        error = json.loads(refusal.stdout)["error"]
        assert error["code"] == "workspace_busy" and str(home) in error["message"]
    assert shell(box, home, "ls ~") == ""
