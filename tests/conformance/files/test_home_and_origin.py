"""Grants under `~` are in the task's $HOME, and the input's own path leads to the task's copy."""

import shutil
import subprocess

import pytest
from support.backends import unless, where
from support.box import grant

with_mounts = where(lambda backend: backend.mount_view)


def shell(box, script, *options, **popen):
    return box.output(["sh", "-c", script], *options, **popen)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_a_grant_is_in_the_home_and_the_rest_is_private(box):
    write(box.home / ".cache/tool/old", "old\n")
    write(box.home / ".cache/private/secret", "secret\n")
    script = f"""cat ~/.cache/tool/old {box.home}/.cache/tool/old; echo new >~/.cache/tool/new
        mkdir ~/.cache/other; ls ~/.cache; rm -rf ~/.cache"""
    assert shell(box, script, *grant("write", "~/.cache/tool")) == "old\nold\nother\ntool\n"
    assert (box.home / ".cache/tool/new").read_text() == "new\n"
    assert sorted(path.name for path in (box.home / ".cache").iterdir()) == ["private", "tool"]


@pytest.mark.parametrize("granted", ["~", "~/data"])
def test_rules_hold_through_the_home(box, granted):
    write(box.home / "data/open", "open\n")
    write(box.home / "data/closed/secret", "secret\n")
    script = "cat ~/data/open ~/data/closed/secret; echo x >~/data/open; echo own >~/new; cat ~/new"
    rules = (*grant("read", granted), *grant("deny", "~/data/closed"))
    assert shell(box, script, *rules) == "open\nown\n"
    assert (box.home / "data/open").read_text() == "open\n"
    assert not (box.home / "new").exists()


@with_mounts
def test_a_home_that_is_granted_for_writing_is_the_home(box):
    home = box.make_folder("elsewhere")
    script = "echo kept >~/new; echo $HOME; getent passwd $(id -u) | cut -d: -f6"
    assert shell(box, script, *grant("write", "~"), env={"HOME": str(home)}) == f"{home}\n" * 2
    assert (home / "new").read_text() == "kept\n"


@pytest.fixture
def project(box):
    project = box.make_folder("projects") / "one"
    for name in ("main", "src/locked", ".env"):
        write(project / name, name + "\n")
    return project


@with_mounts
@pytest.mark.parametrize("around", [None, "read", "write"])
@pytest.mark.parametrize("options", [(), ("--workspace", "w")], ids=["once", "named"])
def test_the_inputs_path_leads_to_the_copy_under_its_rules(box, project, around, options):
    script = f"""cat {project}/main; echo changed >{project}/main; cat main
        echo again >main; echo new >new; cd {project}; cat main new .env
        echo x >src/locked; mv src moved; cat src/locked"""
    rules = ("--with", 'filesystem { readonly workspace "src/locked" }')
    rules += tuple(grant(around, project.parent)) if around else ()
    output = shell(box, script, "--input", project, *options, *rules)
    assert output.split() == ["main", "changed", "again", "new", "src/locked"]
    assert (project / "main").read_text() == "main\n"
    assert not (project / "new").exists()


@with_mounts
def test_a_grant_inside_the_input_still_reaches_the_host(box, project):
    script = f"echo changed >main; cat {project}/main {project}/.env >{project}/src/out; true"
    shell(box, script, "--input", project, *grant("write", project / "src"))
    assert (project / "src/out").read_text() == "changed\n"


@with_mounts
def test_the_path_by_which_the_caller_came_leads_there_too(box, project):
    (link := box.folder / "link").symlink_to(project)
    script = f"echo changed >main; cat {link}/main"
    assert shell(box, script, "--input", ".", cwd=link, env={"PWD": str(link)}) == "changed\n"


@with_mounts
def test_a_workspace_remembers_where_its_seed_was(box, project):
    shell(box, "echo changed >main", "--input", project, "--workspace", "w")
    shutil.rmtree(project)
    assert shell(box, f"cat {project}/main", "--workspace", "w") == "changed\n"
    assert box.sealcell("workspace", "clone", "w", "copy").returncode == 0
    assert shell(box, f"cat {project}/main", "--workspace", "copy") == "changed\n"
    for name in ("w", "copy"):
        assert str(project) not in box.sealcell("workspace", "log", name, "--json").stdout


@with_mounts
def test_a_replay_finds_the_input_where_it_was(box, project):
    task = box.result(["cat", project / "main"], "--input", project, "--record")["task_id"]
    shutil.rmtree(project)
    replay = box.sealcell("replay", task)
    assert replay.returncode == 0, replay.stdout + replay.stderr


@pytest.fixture
def venv(box, project):
    venv = project / ".venv"
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], check=True)
    write(next(venv.glob("lib/*/site-packages")) / "widget.py", "print('widget')")
    return venv


def activate(box, venv):
    box.env.update(VIRTUAL_ENV=str(venv), PATH=f"{venv}/bin:{box.env['PATH']}")


@unless("own root")
def test_a_venv_works_whoever_activates_it(box, project, venv):
    if not box.backend.mount_view:
        # The activation script names the host's folder, which a secret in it would close.
        (project / ".env").unlink()
    use = "python3 -c 'import widget'"
    assert shell(box, f". .venv/bin/activate; {use}", "--input", project) == "widget\n"
    activate(box, venv)
    script = f'test "$VIRTUAL_ENV" = "$SEALCELL_WORKSPACE/.venv" && {use}'
    assert shell(box, script, "--input", project) == "widget\n"


@unless("own root")
def test_a_venv_whose_python_is_not_granted_is_not_passed_over_silently(box, project, venv):
    python = box.home / ".pyenv/versions/3/bin/python3"
    python.parent.mkdir(parents=True)
    shutil.copy("/bin/echo", python)
    (venv / "bin/python3").unlink()
    (venv / "bin/python3").symlink_to(python)
    activate(box, venv)
    line = 'filesystem { exec "~/.pyenv/versions/3" }'
    refused = box.run(["python3", "-V"], "--input", project)
    assert (refused.returncode, refused.stdout) == (125, "")
    assert line in refused.stderr
    assert line in box.run(["sh", "-c", "python3 -V"], "--input", project).stderr
    assert box.output(["python3", "its own"], "--input", project, "--with", line) == "its own\n"
