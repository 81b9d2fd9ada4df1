"""examples/kubernetes/collect-keys.sh, with a kubectl whose nodes are state folders."""

import os
import shutil
import subprocess

import pytest
from conftest import BUILD, ROOT, Sealcell

KUBECTL = """#!/bin/sh
[ "$1" = get ] && exec printf 'a/a b/b '
export SEALCELL_STATE="${0%/*}/$4"
shift 5
exec "$@"
"""


@pytest.fixture
def nodes(tmp_path):
    (tmp_path / "kubectl").write_text(KUBECTL)
    (tmp_path / "kubectl").chmod(0o755)
    made = {name: Sealcell(tmp_path / name) for name in "ab"}
    assert [node("run", "--", "true").returncode for node in made.values()] == [0, 0]
    return made


def collect(folder):
    script = ROOT / "examples" / "kubernetes" / "collect-keys.sh"
    env = {**os.environ, "PATH": f"{folder}:{BUILD}:{os.environ['PATH']}"}
    done = subprocess.run([script, folder / "keys.txt"], env=env, capture_output=True, text=True)
    return done.returncode, (folder / "keys.txt").read_text()


def line_of(nodes, name):
    return f"{name} {nodes[name]('audit', 'key').stdout}"


def test_each_key_is_listed_once_and_a_rotation_adds_one(nodes, tmp_path):
    first = line_of(nodes, "a") + line_of(nodes, "b")
    assert collect(tmp_path) == collect(tmp_path) == (0, first)
    assert nodes["a"]("audit", "rotate").returncode == 0
    assert collect(tmp_path) == (0, first + line_of(nodes, "a"))


def test_a_node_that_starts_another_log_is_not_trusted(nodes, tmp_path):
    _, first = collect(tmp_path)
    shutil.rmtree(tmp_path / "b")
    assert nodes["b"]("run", "--", "true").returncode == 0
    assert collect(tmp_path) == (1, first)
