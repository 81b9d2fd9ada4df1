"""What a task in a project says at its end, under `run` and `mcp`; and forbidding one."""

import shlex
from pathlib import Path

import pytest
from support.box import duration, finish
from support.internet import OTHER, SITE, allow, on_namespace_only, with_network_rules
from support.mcp import Server
from support.repository import commit_all, fill

pytestmark = on_namespace_only


@pytest.fixture
def project(box):
    folder = fill(box.make_folder("my app", 0o700), "src/a", "src/b")
    commit_all(folder)
    return folder


def said(box, project, script, *options, **popen):
    done = box.run(["sh", "-c", script], "--project", project, *options, **popen)
    assert all(line.startswith("sealcell: ") for line in done.stderr.splitlines()), done.stderr
    return [line.removeprefix("sealcell: ") for line in done.stderr.splitlines()]


def suggested(lines):
    return [f"--with={rule}" for line in lines for rule in line.split(", add: ")[1:]]


def test_nothing_is_said_where_nothing_happened(box, project):
    fill(project, "node_modules/a/index.js")
    assert said(box, project, "cat src/a; git status") == []


def test_changes_are_named_and_the_printed_command_undoes_them(box, project):
    fill(project, "node_modules/a/index.js")
    lines = said(box, project, "echo x >src/a; rm src/b; mkdir new; touch new/1 new/2 new/3 new/4")
    assert lines == [
        "the task modified src/a; added new/1, new/2, new/3 and 1 more; deleted src/b",
        "undo does not cover node_modules",
        f"to review: sealcell project diff '{project}'",
        f"to undo:   sealcell project undo '{project}'",
    ]
    words = shlex.split(lines[-1].removeprefix("to undo:"))
    assert finish([box.sealcell.program, *words[1:]], box.env).returncode == 0
    assert (project / "src/b").exists() and not (project / "new").exists()
    assert said(box, project, "mkdir empty", cwd=project)[::3] == [
        "the task added empty/",
        "to undo:   sealcell project undo",
    ]


def test_a_new_secret_is_not_said_to_be_the_tasks(box, project):
    lines = said(box, project, "touch .env new")
    assert lines[0].startswith(".env appeared while") and lines[1] == "the task added new"
    lines = said(box, project, "mkdir .ssh; touch .ssh/config")[1:]
    assert [line.split()[1] for line in lines] == ["appeared", "review:", "undo:"]


def test_a_name_cannot_pass_for_a_line_or_reach_the_terminal(box, project):
    lines = said(box, project, r"""touch "$(printf 'a\nsealcell: b\033[2J')" """)
    assert len(lines) == 3 and "\033" not in lines[0] and "[2J" in lines[0]


def test_each_suggested_line_allows_just_the_file_that_was_moved_aside(box, project):
    script = "git config alias.x '!true'; mkdir -p '**' other; echo >'**/.envrc'"
    lines = said(box, project, script)
    assert lines[0].startswith("moved '**/.envrc' aside (direnv runs it); to allow it, add: ")
    assert Path(lines[1].removeprefix("what was moved aside is in "), "index.txt").exists()
    assert lines[2].startswith("dropped the git setting alias.x; ")
    again = said(box, project, f"{script}; echo >other/.envrc", *suggested(lines))
    assert len(suggested(again)) == 1 and again[0].startswith("moved other/.envrc aside")
    assert (project / "**/.envrc").exists() and "alias" in (project / ".git/config").read_text()


@with_network_rules
@pytest.mark.parametrize("status", [0, 1])
def test_a_refused_host_is_named_once_with_the_line_that_allows_it(box, project, internet, status):
    script = f"curl -sf http://{OTHER}/ >/dev/null; exit {status}"
    lines = said(box, project, script, *allow(SITE))
    assert len(lines) == 2 and f"refused {OTHER}:80" in lines[0] and "--with" in lines[1]
    assert said(box, project, script, *suggested(lines)) == []


def test_a_ceiling_can_forbid_a_project(box, project):
    ceiling = box.folder / "ceiling.policy"
    ceiling.write_text('extends "medium"\nproject { forbid }\n')
    within = ["--with", f'within "{ceiling}"']
    for options, words in [
        (within, "exceeds the ceiling 'ceiling': --project"),
        ([*within, "--with", "project { forbid }"], "the policy forbids --project"),
    ]:
        done = box.run(["touch", "new"], "--project", project, *options)
        assert done.returncode == 125 and words in done.stderr
    assert not (project / "new").exists()
    box.output(["true"], "--input", project, *options)


def test_an_mcp_server_edits_the_real_files_in_one_cell_after_another(box, project):
    line = [box.sealcell.program, "mcp", "--project", project, "--idle", duration(2), "--json"]
    server = Server(line, box.env, box.folder)
    greeting = server.ask("initialize", protocolVersion="2025-11-25")["result"]["instructions"]
    assert f"the user's own folder {project}" in greeting
    server.call("write_file", path=str(project / "src/a"), content="first")
    assert (project / "src/a").read_text() == "first"
    assert server.cell_result()["changes"]["modified"] == 1
    (project / "src/a").write_text("the user's")
    while (result := server.ask("tools/call", name="list_files")["result"])["isError"]:
        assert "project's files stay" in result["content"][0]["text"]
    server.run("cp src/a copy")
    assert server.finish()[0] == 0
    assert (project / "copy").read_text() == "the user's"
    assert finish([box.sealcell.program, "project", "undo", project], box.env).returncode == 0
    assert not (project / "copy").exists()


def test_a_model_is_not_told_that_a_failed_checkpoint_lost_its_edits(box, project):
    line = [box.sealcell.program, "mcp", "--project", project, "--idle", duration(2), "--json"]
    server = Server(line, box.env, box.folder)
    server.ask("initialize", protocolVersion="2025-11-25")
    server.run("echo kept >src/a")
    project.rename(moved := box.folder / "moved")
    project.symlink_to(moved)
    assert server.cell_result()["error"]["code"] == "checkpoint_failed"
    told = server.ask("tools/call", name="list_files")["result"]["content"][0]["text"]
    assert "files stay as they are" in told and "not saved" not in told
    server.finish()
