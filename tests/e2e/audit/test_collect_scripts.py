"""The collect scripts in examples/kubernetes, with a kubectl whose nodes are state folders."""

import json
import os
import re
import shutil
import subprocess

import pytest
from conftest import BUILD, ROOT, Sealcell
from e2e.audit.witness_model import small_witness, trust_text

# Like the real one, it passes on stdin only when asked, and then as a pipe.
KUBECTL = """#!/bin/sh
[ "$1" = get ] && exec printf 'a/a b/b '
shift 3
input=true
[ "$1" = --stdin ] && input=cat && shift
export SEALCELL_STATE="${0%/*}/$1"
shift 2
cd /
$input | "$@"
"""


@pytest.fixture
def nodes(tmp_path):
    (tmp_path / "kubectl").write_text(KUBECTL)
    (tmp_path / "kubectl").chmod(0o755)
    made = {name: Sealcell(tmp_path / name) for name in "ab"}
    assert [node("run", "--", "true").returncode for node in made.values()] == [0, 0]
    return made


def run_script(name, folder, *args):
    script = ROOT / "examples" / "kubernetes" / name
    env = {**os.environ, "PATH": f"{folder}:{BUILD}:{os.environ['PATH']}", "no_proxy": "*"}
    return subprocess.run([script, *args], cwd=folder, env=env, capture_output=True, text=True)


def collect(folder):
    done = run_script("collect-keys.sh", folder, "keys.txt")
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


@pytest.fixture
def witness(nodes, tmp_path):
    """It knows both nodes, which are in keys.txt, and is the quorum of trust.txt."""
    collect(tmp_path)
    with small_witness("w") as witness:
        for node in nodes.values():
            witness.add_key(node("audit", "key").stdout)
        (tmp_path / "trust.txt").write_text(trust_text(witness))
        yield witness


def collect_logs(folder, *args):
    return run_script("collect-logs.sh", folder, *args)


def review(logs, *options):
    """Each node's status, and the number of tasks on the sound ones."""
    words = ("audit", "verify", "--json", "--fleet", logs, "--keys", "keys.txt", *options)
    verdict = json.loads(Sealcell(logs.parent / "reviewer")(*words, cwd=logs.parent).stdout)
    return [node["status"] for node in verdict["nodes"]], verdict["totals"]["tasks"]


def test_witnessed_logs_are_collected_even_when_a_node_has_newer_records(nodes, witness, tmp_path):
    trust = ("--trust", "trust.txt")
    assert collect_logs(tmp_path, *trust, "first").returncode == 0
    assert review(tmp_path / "first", *trust) == (["sound", "sound"], 2)
    assert nodes["a"]("run", "--", "true").returncode == 0

    assert collect_logs(tmp_path, "plain").returncode == 0
    assert review(tmp_path / "plain") == (["sound", "sound"], 3)
    assert review(tmp_path / "plain", *trust) == (["damaged", "sound"], 1)

    assert collect_logs(tmp_path, "--witnessed", "stored").returncode == 0
    assert review(tmp_path / "stored", *trust) == (["sound", "sound"], 2)

    assert collect_logs(tmp_path, *trust, "fresh").returncode == 0
    assert review(tmp_path / "fresh", *trust, "--since", "first") == (["sound", "sound"], 3)


def test_a_node_without_a_quorum_is_named_and_left_out(nodes, witness, tmp_path):
    del witness.keys[nodes["a"]("audit", "key").stdout.partition("+")[0]]
    for args in (["--trust", "trust.txt", "fresh"], ["--witnessed", "stored"]):
        done, logs = collect_logs(tmp_path, *args), tmp_path / args[-1]
        assert done.returncode == 1 and "cannot collect the log of a\n" in done.stderr
        assert sorted(os.listdir(logs)) == ["b.checkpoint", "b.jsonl"]
        assert review(logs, "--trust", "trust.txt") == (["missing", "sound"], 1)


@pytest.mark.parametrize(
    "args", ["", "--witnessed", "--trust logs", "--trust absent logs", "--other logs"]
)
def test_bad_usage_collects_nothing(tmp_path, args):
    (tmp_path / "kubectl").symlink_to("/bin/false")
    done = collect_logs(tmp_path, *args.split())
    assert done.returncode == 2 and re.search("usage: |absent is not a readable file", done.stderr)
    assert os.listdir(tmp_path) == ["kubectl"]
