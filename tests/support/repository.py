"""Folders with made-up secrets in them, and git repositories of such folders."""

import subprocess

GIT = "git -c user.name=n -c user.email=n@example.org"


def fill(folder, *paths):
    """Each file holds CANARY and its own path."""
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(f"CANARY {path}\n")
    return folder


def host_shell(folder, script):
    environment = {"PATH": "/usr/bin:/bin", "HOME": "/nonexistent"}
    subprocess.run(["sh", "-ec", script], cwd=folder, env=environment, check=True)


def commit_all(folder, init_options=""):
    host_shell(folder, f"git init -q {init_options} .; git add .; {GIT} commit -qm one")
