"""A task plants nothing by way of the user's settings, the policy's lines or an earlier task."""

import pytest
from support.repository import host_shell

from .plants import IDENTITY, TOOLS, bash, make_project, moved, once


@pytest.fixture
def project(box):
    return make_project(box.folder)


@pytest.fixture
def mark(box):
    return box.make_folder("marks") / "ran"


@pytest.fixture
def users_settings(box):
    """The user's own file of git's settings, for sealcell and for the host's git."""
    (path := box.folder / "gitconfig").write_text("[core]\nhooksPath = tools\n")
    box.env["GIT_CONFIG_GLOBAL"] = str(path)
    return path


def plant(box, project, mark, script, *options):
    return box.result(bash(f"MARK={mark}\n{TOOLS}\n{script}\ntrue"), "--project", project, *options)


def assert_status_runs_nothing(project, mark, settings="/dev/null"):
    host_shell(project, f"GIT_CONFIG_GLOBAL={settings} git status >/dev/null 2>&1 || true")
    assert not mark.exists()


@once
@pytest.mark.parametrize(
    "setting, path",
    [("hooksPath tools/hooks", "tools/hooks/post-index-change"), ("fsmonitor ./look", "look")]
    + [("fsmonitor 'sh tools/look'", "tools/look")],
)
def test_a_relative_setting_is_guarded_in_every_checkout(box, mark, setting, path):
    project = make_project(box.folder, f"git config core.{setting}")
    script = f"""git worktree add -q tree; git add tree; script tree/{path}; script plain/{path}
        touch -d yesterday tree/file"""
    result = plant(box, project, mark, script)
    assert_status_runs_nothing(project, mark)
    assert set(moved(result)) == {f"tree/{path}"}


@once
def test_a_setting_that_leads_above_a_checkout_is_guarded_too(box, mark):
    project = make_project(box.folder, "git config core.hooksPath ../hooks")
    script = """git worktree add -q a/tree; git add a/tree; touch -d yesterday a/tree/file
        script a/hooks/post-index-change; script a/hooks/ordinary; mkdir b; ln -s .. b/hooks"""
    result = plant(box, project, mark, script)
    assert_status_runs_nothing(project, mark)
    assert set(moved(result)) == {"a/hooks/post-index-change", "b/hooks"}


@once
def test_the_users_settings_count_in_a_folder_that_had_no_repository(box, mark, users_settings):
    script = "repo .; touch file; git add file; touch -d yesterday file"
    project = box.make_folder("project")
    result = plant(box, project, mark, f"{script}; script tools/post-index-change")
    assert_status_runs_nothing(project, mark, users_settings)
    assert set(moved(result)) == {"tools/post-index-change"}


@once
def test_hooks_are_guarded_in_a_work_tree_that_holds_no_git(box, project, mark, users_settings):
    first = """repo r; touch r/file; git -C r add file; git add r
        mkdir .git/modules; mv r/.git .git/modules/m; echo gitdir: ../.git/modules/m >r/.git
        git config -f .git/modules/m/config core.worktree ../../../later"""
    plant(box, project, mark, first)
    second = "script later/tools/post-index-change; touch -d yesterday later/file"
    result = plant(box, project, mark, second)
    assert_status_runs_nothing(project, mark, users_settings)
    assert set(moved(result)) == {"later/tools/post-index-change"}


@once
def test_the_users_files_at_a_relative_setting_of_another_repository_stay(box):
    furnishing = """mkdir own; echo x >own/hook; repo nested
        git -C nested config core.hooksPath own"""
    project = make_project(box.folder, furnishing)
    assert "protected" not in box.result(["mkdir", "new"], "--project", project)


@once
@pytest.mark.parametrize(
    "script",
    [
        "repo .idea; git add .idea; setting .idea/.git/config",
        "repo sub; git add sub; mv sub/.git .idea; echo gitdir: ../.idea >sub/.git; "
        "setting .idea/config",
    ],
)
def test_an_allowed_name_does_not_allow_a_repository(box, project, mark, script):
    allow = ["--with", 'project { allow ".idea" }']
    plant(box, project, mark, f"{script}; echo x >.idea/kept", *allow)
    assert_status_runs_nothing(project, mark)
    assert (project / ".idea/kept").exists()


@once
@pytest.mark.parametrize(
    "script", ["cp -rL g .idea; setting .idea/g/config", "ln -s ../../outside/.git .idea/g"]
)
def test_an_earlier_task_cannot_make_an_allowed_name_a_git_folder(box, project, mark, script):
    host_shell(box.folder, f"{IDENTITY}{TOOLS}MARK={mark}; repo outside")
    host_shell(box.folder, f"{TOOLS}MARK={mark}; setting outside/.git/config")
    plant(box, project, mark, "repo r; git add r; mv r/.git g; echo gitdir: ../.idea/g >r/.git")
    plant(box, project, mark, f"mkdir .idea; {script}", "--with", 'project { allow ".idea" }')
    assert_status_runs_nothing(project, mark)


@once
@pytest.mark.parametrize("pattern", ["vendor/**", "vendor/lib/.git"])
def test_a_line_can_allow_a_repository(box, project, mark, pattern):
    script = "repo vendor/lib; setting vendor/lib/.git/config; script vendor/lib/.git/hooks/a"
    allow = ["--with", f'project {{ allow "{pattern}" }}']
    assert "protected" not in plant(box, project, mark, script, *allow)


# What a first task may leave, and how a second would make use of it.
IN_TWO_STEPS = {
    "hard link": (
        "repo r; git add r; mkdir r/.git/sequencer; ln r/.git/config r/.git/sequencer/opts",
        "setting r/.git/sequencer/opts",
    ),
    "repository without HEAD": (
        "git clone -q --bare --template= . r.git; git -C r.git worktree add -q ../w; git add w",
        "rm r.git/HEAD; script r.git/hooks/post-index-change; touch -d yesterday w/file",
    ),
    "link to a git folder": (
        "repo r; git add r; rm -rf r/.git; echo gitdir: ../later >r/.git",
        "ln -s ../outside/.git later",
    ),
    "link named like a home folder": (
        "repo r; git add r; rm -rf r/.git; echo 'gitdir: ~/.git' >r/.git",
        "ln -s ../../outside 'r/~'",
    ),
    "link with a line end in its name": (
        r"repo r; git add r; rm -rf r/.git; printf 'gitdir: ../a\nb' >r/.git",
        r"ln -s ../outside/.git $'a\nb'",
    ),
    "link and a way back": (
        "repo r; git add r; rm -rf r/.git; echo gitdir: ../later/../.git >r/.git",
        "ln -s ../outside/.git later",
    ),
}


@once
@pytest.mark.parametrize("route", IN_TWO_STEPS)
def test_a_task_cannot_prepare_a_plant_for_the_next(box, project, mark, route):
    host_shell(box.folder, f"{IDENTITY}{TOOLS}MARK={mark}; repo outside")
    host_shell(box.folder, f"{TOOLS}MARK={mark}; setting outside/.git/config")
    for script in IN_TWO_STEPS[route]:
        plant(box, project, mark, script)
    assert_status_runs_nothing(project, mark)


@once
def test_a_submodules_work_tree_cannot_become_a_link(box, project, mark):
    first = """mkdir .git/modules; git init -q --bare .git/modules/m
        git -C .git/modules/m config core.worktree ../../../later"""
    assert "protected" not in plant(box, project, mark, first)
    assert set(moved(plant(box, project, mark, "ln -s .. later"))) == {"later"}


@once
def test_a_repository_of_the_tasks_does_not_fetch_unasked(box, project, mark):
    plant(box, project, mark, "repo r; git -C r config remote.far.promisor true")
    assert "promisor" not in (project / "r/.git/config").read_text()


@pytest.mark.parametrize(
    "rule",
    ['deny workspace ".git"', 'deny workspace ".git/config"', 'readonly workspace ".git/config"'],
)
def test_settings_that_the_policy_protects_get_no_copy(box, rule):
    project = make_project(box.folder, "git config canary.key CANARY")
    before = (project / ".git/config").read_text()
    script = """for copy in $(grep -l CANARY /dev/private/*); do
        echo $copy; echo '[branch "a"] merge = b' >>$copy; done"""
    if rule.startswith("deny"):
        script += "; grep -s CANARY .git/config; true"
    result = box.result(bash(script), "--project", project, "--with", f"filesystem {{ {rule} }}")
    assert (result["stdout"], (project / ".git/config").read_text()) == ("", before)


@once
@pytest.mark.parametrize(
    "command",
    ["git format-patch -1 --stdout side | git am -C1 -p1 --whitespace=fix --exclude='a b'"]
    + ["git rebase --apply --ignore-whitespace side", "git rebase --apply -q side"],
)
def test_a_patch_that_stopped_at_a_conflict_keeps_its_options(box, project, mark, command):
    script = f"""git checkout -qb side; echo side >file; git commit -qam side
        git checkout -q main; echo main >file; git commit -qam main; {command}"""
    assert "protected" not in plant(box, project, mark, script)
    assert (project / ".git/rebase-apply/apply-opt").exists()
