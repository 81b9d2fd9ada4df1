"""The flags of `run` that serve a program which starts it: --lifeline and --policy-sha256."""

import json
import os
import subprocess

import pytest


@pytest.fixture
def pipe():
    reading, writing = os.pipe()
    with open(reading, "rb") as reader, open(writing, "wb", buffering=0) as writer:
        yield reader, writer


@pytest.mark.parametrize("cut", [lambda end: end.close(), lambda end: end.write(b"x")])
def test_a_lifeline_cancels_a_running_task(sealcell, pipe, cut):
    fd = pipe[0].fileno()
    script = "echo ready; exec sleep 20"
    line = [sealcell.program, "run", f"--lifeline={fd}", "sh", "-c", script]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(line, env=sealcell.env, pass_fds=[fd], **streams) as process:
        assert process.stdout.readline() == b"ready\n"
        cut(pipe[1])
    assert "cancelled" in [record.get("state") for record in sealcell.records()]


def test_a_lifeline_that_is_cut_already_leaves_a_record_and_runs_nothing(sealcell, pipe):
    pipe[1].close()
    fd = pipe[0].fileno()
    done = sealcell("run", "--json", f"--lifeline={fd}", "echo", "ran", pass_fds=[fd])
    result = json.loads(done.stdout)
    assert (result["reason"], result["state"], result["stdout"]) == ("cancelled", "destroyed", "")
    assert "running" not in [record.get("state") for record in sealcell.records()]


def test_a_late_cut_does_not_cut_the_result_short(sealcell, pipe):
    fd = pipe[0].fileno()
    line = [sealcell.program, "run", "--json", f"--lifeline={fd}", "seq", "100000"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(line, env=sealcell.env, pass_fds=[fd], **streams) as process:
        first = process.stdout.read(1)
        pipe[1].close()
        assert json.loads(first + process.stdout.read())["reason"] == "exited"


def test_a_lifeline_that_could_never_cancel_is_refused(sealcell, pipe):
    with open(__file__) as file:
        fds = [file.fileno(), pipe[1].fileno()]
        for value in [*fds, 0, 999, "3x", "", 2**40]:
            done = sealcell("run", "--json", f"--lifeline={value}", "true", pass_fds=fds)
            assert json.loads(done.stdout)["error"]["code"] == "invalid_usage", value


def test_a_pinned_digest_admits_only_that_policy(sealcell):
    digest = json.loads(sealcell("policy", "check", "--json", "medium").stdout)["policy"]["sha256"]
    pinned = "run", "--json", "--policy-sha256", digest
    refused = sealcell(*pinned, "--with", "limits { pids 9 }", "true")
    assert json.loads(refused.stdout)["error"]["code"] == "policy_changed"
    assert refused.returncode == 125 and not sealcell.state.exists()
    assert sealcell(*pinned, "true").returncode == 0
