"""`readonly`, in the workspace and inside a write grant."""

import json
import os
import tarfile

import pytest
from support.backends import where
from support.box import grant
from support.probe import attempt, probe, try_open
from support.repository import commit_all, fill

with_mounts = where(lambda backend: backend.mount_view)
HOOK = "repo/hooks/run"


def readonly(*patterns):
    return ["--with", f"filesystem {{ readonly workspace {', '.join(map(json.dumps, patterns))} }}"]


def changes_that_succeed(top):
    os.chdir(top)
    write = os.O_WRONLY | os.O_CREAT
    open("spare", "w").close()
    outcomes = {
        "write": try_open("repo/hooks/run", write),
        "create": try_open("repo/hooks/new", write),
        "write the file": try_open("repo/config", write),
        "chmod": attempt(os.chmod, "repo/config", 0o600),
        "link": attempt(os.link, "repo/config", "repo/linked"),
        "replace": attempt(os.rename, "spare", "repo/config"),
        "replace from beside": attempt(os.rename, "repo/plain", "repo/config"),
        "remove": attempt(os.unlink, "repo/config"),
        "remove a member": attempt(os.unlink, "repo/hooks/run"),
        "rename": attempt(os.rename, "repo/hooks", "repo/moved"),
        "rename above": attempt(os.rename, "repo", "moved"),
    }
    return sorted(name for name, outcome in outcomes.items() if outcome == "ok"), len(outcomes)


@pytest.fixture
def tree(box):
    tree = box.make_folder("tree", 0o755)
    (tree / "repo/hooks").mkdir(parents=True)
    for name in (HOOK, "repo/config", "repo/plain"):
        (tree / name).write_text("kept")
    return tree


@pytest.fixture(params=["folder", "archive", "checkpoint"])
def filled(request, box, tree):
    """Gives the options that fill a workspace with the tree as it is then."""

    def options():
        if request.param == "folder":
            return ["--input", tree]
        if request.param == "checkpoint":
            box.output(["true"], "--workspace", "w", "--input", tree)
            return ["--workspace", "w"]
        with tarfile.open(box.folder / "tree.tar", "w") as archive:
            archive.add(tree, ".")
        return ["--input", box.folder / "tree.tar"]

    return options


@with_mounts
def test_a_read_only_path_in_the_workspace_cannot_be_changed_or_moved(box, filled):
    options, command = filled(), probe(changes_that_succeed, ".")
    assert box.ask(command, *options, *readonly("repo/hooks/**", "**/conf*"))[0] == []
    succeeded, tried = box.ask(command, *options)
    assert len(succeeded) == tried


@with_mounts
def test_another_name_of_a_read_only_file_cannot_change_it(box, tree, filled):
    os.link(tree / HOOK, tree / "other")
    script = f"(echo changed >other) 2>&-; echo new >>repo/plain; cat {HOOK} repo/plain"
    assert box.output(["sh", "-c", script], *filled(), *readonly("repo/hooks")) == "keptkeptnew\n"


@with_mounts
def test_a_missing_path_cannot_be_made_and_leaves_no_trace(box):
    script = (
        "for try in 'touch a/hooks/x' 'rmdir a/hooks' 'mv a b' 'touch c/d/x' 'touch a/own'; do "
        "$try 2>&- && echo $try; done"
    )
    rules = readonly("a/hooks", "c/d")
    assert box.output(["sh", "-c", script], "--workspace", "w", *rules) == "touch a/own\n"
    assert box.output(["find", "."], "--workspace", "w").split() == [".", "./a", "./a/own"]


@with_mounts
def test_read_only_files_are_saved_and_delivered_like_the_rest(box, tree):
    out = box.folder / "out"
    options = ["--workspace", "w", "--input", tree, "--artifact", "**", "--output", out]
    box.output(["sh", "-c", "echo new >repo/plain"], *options, *readonly("repo/hooks"))
    assert [file.read_text() for file in out.rglob("run")] == ["kept"]
    assert box.output(["cat", HOOK, "repo/plain"], "--workspace", "w") == "keptnew\n"


@where(lambda backend: backend.mount_view and not backend.differs("pinned folders"))
def test_files_still_move_in_and_out_of_a_folder_above(box, tree):
    rename = ["python3", "-c", "import os; os.rename('repo/plain', 'plain')"]
    box.output(rename, "--input", tree, *readonly("repo/hooks"))


@with_mounts
def test_the_whole_workspace_can_be_read_only(box, tree):
    script = f"touch new 2>&- || cat {HOOK}"
    assert box.output(["sh", "-c", script], "--input", tree, *readonly("**")) == "kept"


@with_mounts
def test_a_link_is_refused_by_name_and_kept_in_place_by_a_wildcard(box, tree):
    (tree / "link").symlink_to("repo")
    refusal = box.result(["true"], "--input", tree, *readonly("link/hooks"), status=125)
    assert "'link' is a link" in refusal["error"]["message"]
    script = "rm link 2>&-; readlink link"
    assert box.output(["sh", "-c", script], "--input", tree, *readonly("l*")) == "repo\n"


@with_mounts
def test_a_read_only_part_of_a_write_grant_cannot_be_changed_or_moved(box, tree):
    command = probe(changes_that_succeed, str(tree))
    rules = [*grant("readonly", tree / "repo/hooks"), *grant("readonly", tree / "repo/config")]
    assert box.ask(command, *grant("write", tree), *grant("write", tree / HOOK), *rules)[0] == []
    succeeded, tried = box.ask(command, *grant("write", tree))
    assert len(succeeded) == tried


@with_mounts
def test_a_read_only_part_that_the_task_could_get_around_is_refused(box, tree):
    def refusal(rule):
        options = [*grant("write", tree), "--with", f"filesystem {{ readonly {rule} }}"]
        return box.result(["true"], *options, status=125)["error"]["message"]

    assert "could create it" in refusal(f'"{tree}/missing" optional')
    os.link(tree / HOOK, tree / "other")
    assert f"through its hard link '{tree}/other'" in refusal(f'"{tree}/repo/hooks"')


@with_mounts
@pytest.mark.parametrize("part", ["hooks", "hooks/pre-commit", "config"])
def test_gits_hooks_and_settings_are_not_protected_in_a_writable_git_folder(box, part):
    """Git would take both from the folder that a new .git/commondir names."""
    commit_all(repo := fill(box.make_folder("checkout"), "file"))
    fill(repo, ".git/hooks/pre-commit")
    rule = grant("readonly", repo / ".git" / part)
    refused = box.result(["true"], *grant("write", repo), *rule, status=125)
    assert f"by writing '{repo}/.git/commondir'" in refused["error"]["message"]
    command = ["sh", "-c", f"echo /elsewhere >{repo}/.git/commondir || true"]
    box.output(command, *grant("write", repo), *rule, *grant("readonly", repo / ".git"))
    box.output(command, "--project", repo, *rule)
    assert not (repo / ".git/commondir").exists()


@where(lambda backend: not backend.mount_view)
def test_without_mounts_the_task_is_refused(box, tree):
    for rules in (readonly("a"), [*grant("write", tree), *grant("readonly", tree / "repo")]):
        message = box.result(["true"], *rules, status=125)["error"]["message"]
        assert "no mounts of its own" in message


@with_mounts
def test_a_replay_restores_the_rules_from_the_snapshot(box, tree):
    rules = [*readonly("repo/hooks"), *grant("readonly", tree)]
    script = ["sh", "-c", "touch repo/hooks/new 2>&- || echo refused"]
    result = box.result(script, "--input", tree, "--record", *rules)
    assert result["stdout"] == "refused\n"
    replayed = box.sealcell("replay", result["task_id"])
    assert replayed.returncode == 0, replayed.stdout + replayed.stderr


@with_mounts
def test_too_many_matches_are_refused(box, tree):
    for number in range(4097):
        (tree / f"{number}.x").touch()
    refusal = box.result(["true"], "--input", tree, *readonly("*.x"), status=125)
    assert "takes 4097 mounts" in refusal["error"]["message"]
