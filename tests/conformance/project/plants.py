"""Projects, and shell functions that plant a harmless command in one: it would make $MARK."""

from support.backends import where
from support.repository import commit_all, host_shell

# For what is the same on every backend.
once = where(lambda backend: backend.name == "namespace")
IDENTITY = """
export GIT_AUTHOR_NAME=n GIT_AUTHOR_EMAIL=n@example.org GIT_EDITOR=true
export GIT_COMMITTER_NAME=n GIT_COMMITTER_EMAIL=n@example.org
"""
TOOLS = """
script() {
    mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\\ntouch %s\\n' "$MARK" >"$1"; chmod +x "$1"
}
setting() { printf '[core]\\nfsmonitor = touch %s\\n' "$MARK" >>"$1"; }
repo() { git init -q "$1"; git -C "$1" commit -q --allow-empty -m one; }
disguise() { mkdir -p "$1/objects" "$1/refs"; echo ref: refs/heads/x >"$1/HEAD"; }
"""


def make_project(folder, furnishing=""):
    (project := folder / "project").mkdir()
    (project / "file").write_text("one\n")
    commit_all(project, "-b main")
    host_shell(project, IDENTITY + TOOLS + furnishing)
    return project


def bash(script):
    return ["bash", "-c", IDENTITY + script]


def moved(result):
    return {each["path"]: each for each in result["protected"]["moved_aside"]}
