"""Which folders and options `--project` takes."""

import pytest
from support.repository import commit_all, fill


@pytest.fixture
def run(sealcell, tmp_path):
    for name in ("users/me/.ssh", "users/me/.local/share", "app/secret", "settings"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("users/me")
    sealcell.env.update(HOME=f"{tmp_path}/users/me", XDG_CONFIG_HOME=f"{tmp_path}/settings")

    def run(folder, *options, script="true"):
        return sealcell("run", "--project", tmp_path / folder, *options, "--", "sh", "-c", script)

    return run


@pytest.mark.parametrize(
    "folder, options, why",
    [
        ("/", [], "the whole machine"),
        ("link", [], "is a home folder"),
        ("users", [], "holds a home folder"),
        ("users/me/.ssh", [], "SSH keys"),
        ("/usr/bin", [], "one of the system's folders"),
        ("state", [], "which no task may reach"),
        ("settings", [], "which no task may reach"),
        ("users/me/.local/share", [], "sealcell/homes', which no task may reach"),
        ("file", [], "is not a folder"),
        ("absent", [], "cannot find the project"),
        ("app", ["--input", "."], "takes no --input"),
        ("app", ["--workspace", "w"], "not both"),
        ("app", ["--record"], "--record cannot repeat"),
    ],
)
def test_what_cannot_be_a_project_is_refused_with_the_reason(sealcell, run, folder, options, why):
    sealcell.state.mkdir(0o700, exist_ok=True)
    done = run(folder, *options)
    assert done.returncode == 125 and why in done.stderr, done.stderr


def test_a_ceiling_admits_a_project_but_keeps_its_denials(run, tmp_path):
    denial = f'filesystem {{ deny "{tmp_path}/app/secret" }}'
    (tmp_path / "ceiling.policy").write_text(f'version 1\nextends "medium"\n{denial}\n')
    within = ["--with", f'within "{tmp_path}/ceiling.policy"']
    assert "ceiling" in run("app", *within).stderr
    assert run("app", *within, "--with", denial, script="touch new; ! ls secret").returncode == 0
    assert "and so the project" in run("app/secret", "--with", denial).stderr


def test_the_task_cannot_change_the_policy_that_it_runs_under(run, tmp_path):
    policy = tmp_path / "app/own.policy"
    policy.write_text('version 1\nextends "medium"\n')
    done = run("app", "--policy", policy, script="echo '#' >>own.policy")
    assert "Read-only file system" in done.stderr


def test_a_part_of_a_repository_comes_without_git_and_a_failure_says_so(run, tmp_path):
    commit_all(fill(tmp_path / "app", "part/file", "other"))
    done = run("app/part", script="cat file; ls -A ..; git status")
    assert done.stdout == "CANARY part/file\npart\n"
    assert f"make {tmp_path}/app the project" in done.stderr
