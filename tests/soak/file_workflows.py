"""Workflows that keep files: projects, named workspaces, homes, images and MCP servers."""

import contextlib
import functools
import json
import shutil
import tarfile
from pathlib import Path
from typing import Any

from soak import processes
from soak.expecting import expect, expect_among
from soak.stage import IMAGE_TEXT, INPUT_TEXT, MANY_FILES, PROJECT_SECRET
from soak.survey import beneath
from soak.workflow import Process, Workflow, wait_for

Tree = dict[str, tuple[int, bytes]]
EDIT = """
    cat .env; echo edited >source/changed; rm source/deleted; mkdir new; echo added >new/added
    chmod 700 source; echo planted >.envrc; (echo planted >.git/hooks/pre-commit) 2>&- || :
"""
SHOW_LINES = "cat lines 2>&- || :"


def tree_of(top: Path) -> Tree:
    def content(path: Path) -> bytes:
        return path.read_bytes() if path.is_file() else b""

    paths = {str(path.relative_to(top)): path for path in beneath(top)}
    return {name: (path.stat().st_mode, content(path)) for name, path in paths.items()}


def expect_tree(top: Path, wanted: Tree, when: str) -> None:
    differences = tree_of(top).items() ^ wanted.items()
    expect(sorted(differences), [], f"{when}, the project differed in")


def undo_struck_task(flow: Workflow, top: Path, before: Tree) -> None:
    """At once, or after another task, which must not find the project busy."""
    undo = ["project", "undo", str(top), "--task", flow.last_task]
    if flow.job.variant < 3:
        flow.task("test ! -e .envrc", "--project", top)
    # It fails if the task never began.
    done = flow.stage.call(*undo)
    # With the watcher killed too, nobody could take the last checkpoint in time.
    if flow.outcome.blow == "kill all" and "recorded later" in done.stderr:
        done = flow.stage.call(*undo, "--force")
    expect_tree(top, before, f"after an undo that said {done.stderr!r}")


def undo_and_redo(flow: Workflow, top: Path, before: Tree) -> None:
    after = tree_of(top)
    expect((after["source/changed"][1], ".envrc" in after), (b"edited\n", False))
    flow.complete("project", "undo", top, unless=lambda: tree_of(top) == before)
    expect_tree(top, before, "after the undo")
    if not flow.outcome.blow:
        flow.complete("project", "undo", top, unless=lambda: tree_of(top) == after)
        expect_tree(top, after, "after undoing the undo")


def project(flow: Workflow) -> None:
    """The secret stays hidden, planted files are moved aside, and undo puts everything back."""
    top = shutil.copytree(flow.stage.project, flow.folder / "project")
    before = tree_of(top)
    done = flow.task(EDIT, "--project", top, "--json")
    expect(PROJECT_SECRET in done.stdout, False, "that it read the secret was")
    if done.is_struck:
        undo_struck_task(flow, top, before)
    else:
        counts = [done.json["changes"][name] for name in ("added", "modified", "deleted")]
        expect((counts, done.json["protected"]["moved_count"]), ([1, 1, 1], 1))
        undo_and_redo(flow, top, before)
    # A blow may leave no history to forget. The survey finds any that stays.
    if flow.outcome.blow or flow.call("project", "forget", top).is_struck:
        flow.stage.call("project", "forget", str(top))


def has_workspace(flow: Workflow, name: str) -> bool:
    return any(each["name"] == name for each in flow.read("workspace", "ls")["workspaces"])


def busy_workspaces(flow: Workflow) -> list[str]:
    return [each["name"] for each in flow.read("workspace", "ls")["workspaces"] if each["holder"]]


def remove_workspace(flow: Workflow, name: str) -> None:
    flow.complete("workspace", "rm", name, unless=lambda: not has_workspace(flow, name))


def add_line(flow: Workflow, lines: str, *options: object) -> str:
    """Runs a task that extends a file. Once it has said so, the line must outlive it."""
    enter = "cd; " if "--home" in options else ""
    done = flow.task(f"{enter}({SHOW_LINES}; echo $0) >part; mv part lines; echo wrote", *options)
    longer = f"{lines}{flow.last_task}\n"
    # A workspace whose saver is killed too has only its last autosave.
    is_safe = done.stdout == "wrote\n" and (flow.outcome.blow != "kill all" or "--home" in options)
    found = flow.output(enter + SHOW_LINES, *options)
    expect_among(found, [longer] if is_safe or not done.is_struck else [lines, longer], "it kept")
    return found


def checkpoints(flow: Workflow) -> None:
    """A workspace is seeded, extended, cloned, rolled back and pruned. Its clone outlives it."""
    name, clone = flow.job.id, f"{flow.job.id}-clone"
    options = ["--workspace", name, "--input", flow.stage.input]
    if flow.job.variant == 0:
        flow.output(f"[ -e many/1100 ] || {{ rm -rf many; {MANY_FILES}; }}", *options)
    lines = add_line(flow, add_line(flow, "", *options), *options)
    flow.complete("workspace", "clone", name, clone, unless=lambda: has_workspace(flow, clone))
    flow.complete("workspace", "restore", name, 0)
    flow.complete("workspace", "prune", name, "--keep", 1)
    expect(flow.output("ls; cat folder/given", *options), f"folder\n{INPUT_TEXT}", "it restored")
    remove_workspace(flow, name)
    flow.complete("workspace", "gc")
    flow.read("workspace", "export", clone, flow.folder / "export")
    found = tree_of(flow.folder / "export")
    expect((found["lines"][1].decode(), "many/1100" in found), (lines, flow.job.variant == 0))
    remove_workspace(flow, clone)


def home(flow: Workflow) -> None:
    options = ["--home", flow.folder / "home"]
    add_line(flow, add_line(flow, "", *options), *options)


def has_image(flow: Workflow, name: str) -> bool:
    return any(each["name"] == f"{name}:latest" for each in flow.read("image", "ls")["images"])


def build(flow: Workflow) -> None:
    """An image is stored whole or not at all, and one that is built from it outlives it."""
    base, built = f"{flow.job.id}-base", f"{flow.job.id}-built"
    archive = shutil.copy(flow.stage.image, flow.folder)
    if flow.job.variant % 2:  # otherwise it shares its files with other jobs' images
        with tarfile.open(archive, "a") as members:
            members.addfile(tarfile.TarInfo(flow.job.id))
    flow.complete("image", "import", base, archive, unless=lambda: has_image(flow, base))
    while not has_image(flow, built):
        options = ["--from", base, "--backend", flow.job.backend]
        script = "cat /opt/old >/opt/new; rm /opt/old"
        done = flow.call("image", "build", built, *options, "--", "sh", "-ec", script)
        expect(has_image(flow, built) or done.is_struck, True, "that it was built was")
    flow.complete("image", "rm", base, unless=lambda: not has_image(flow, base))
    expect(flow.output("ls /opt; cat /opt/new", "--image", built), f"new\n{IMAGE_TEXT}")
    flow.complete("image", "rm", built, unless=lambda: not has_image(flow, built))


def use_tools(text: str, answers: list[Any], server: Process) -> None:
    assert server.stdin and server.stdout
    calls = {"write_file": {"path": "note", "content": text}, "run": {"command": "cat note"}}
    requests: list[tuple[str, Any]] = [("initialize", {"protocolVersion": "2025-11-25"})]
    requests += [("tools/call", {"name": name, "arguments": each}) for name, each in calls.items()]
    with contextlib.suppress(BrokenPipeError), server.stdin:
        for number, (method, params) in enumerate(requests):
            message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            server.stdin.write(json.dumps(message).encode() + b"\n")
            if not (line := server.stdout.readline()).endswith(b"\n"):
                return
            answers.append(json.loads(line).get("result", {"isError": True}))


def mcp(flow: Workflow) -> None:
    """A named workspace has what the server wrote. An unnamed one must leave nothing."""
    name, answers = flow.job.id, list[Any]()
    options = ["--workspace", name] if flow.job.variant % 2 else []
    policy = flow.stage.policy(flow.job.backend, "default")
    talk = functools.partial(use_tools, name, answers)
    words = ["mcp", "--policy", str(policy), *options]
    if not flow.call(*words, talk=talk).is_struck:
        expect([each.get("isError") for each in answers], [None, False, False])
        expect(name in answers[-1]["content"][0]["text"], True, f"that {answers} had its text was")
    if options:
        # A killed server's cell may take the workspace even now, and holds it until it is saved.
        line = [flow.stage.program, *words]
        wait_for(lambda: not processes.with_command_line(line), "its supervisor to end")
        wait_for(lambda: name not in busy_workspaces(flow), "its cell to end")
        is_written = len(answers) > 1 and not answers[1]["isError"]
        found = flow.output("cat note 2>&- || :", *options)
        expect_among(found, [name] if is_written else [name, ""], "its workspace had")
        remove_workspace(flow, name)
