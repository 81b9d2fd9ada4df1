"""Hosts that lack something from boot. Each test runs in the variant that its name begins with."""

import guest_tools as guest
import pytest
from guest_tools import PROGRAM, answer, over_ssh, task
from support.workloads import START_20_PROCESSES, USE_128_MIB

DOCTOR = [PROGRAM, "doctor", "--json"]


def weakened_rules(result):
    return [gap["rule"] for gap in result["policy"]["weakened"]]


@pytest.mark.only_on("cgroup-v1")
@pytest.mark.parametrize("profile", ["low", "medium"])
def test_cgroup_v1_gives_root_real_limits(profile):
    result = answer(task(USE_128_MIB, "--policy", profile, "--memory", "32MiB"), 137)
    assert (result["reason"], weakened_rules(result)) == ("memory", [])
    result = answer(task(START_20_PROCESSES, "--policy", profile, "--pids", "6"), 2)
    assert result["stdout"].count("started") == 5


@pytest.mark.only_on("cgroup-v1")
def test_cgroup_v1_gives_a_user_the_remedy_and_the_stand_ins():
    error = answer(over_ssh(*task(["true"])), 125)["error"]
    remedy = guest.diagnosis(answer(over_ssh(*DOCTOR), 1), "cgroup memory")["remedy"]
    assert "SEALCELL_CGROUP_PARENT" in remedy and remedy in error["message"]
    accepted = task(USE_128_MIB, "--memory", "32MiB", "--with", "accept weaker limits")
    result = answer(over_ssh(*accepted), 137)
    assert (result["reason"], weakened_rules(result)) == ("memory", ["memory 32MiB", "pids 1024"])


@pytest.mark.only_on("landlock-below-1")
@pytest.mark.parametrize("start", [lambda *words: words, over_ssh], ids=["root", "tester"])
def test_no_landlock_is_refused_unless_mounts_are_accepted_in_its_place(start):
    remedy = guest.diagnosis(answer(start(*DOCTOR), 1), "Landlock")["remedy"]
    assert "lsm=" in remedy
    for profile in ("low", "medium"):
        error = answer(start(*task(["true"], "--policy", profile)), 125)["error"]
        assert remedy in error["message"]
    result = answer(start(*task(["ls", "/home"], "--with", "accept weaker isolation")), 2)
    assert weakened_rules(result) == ["filesystem"]


@pytest.mark.only_on("no-userns")
@pytest.mark.parametrize("start", [lambda *words: words, over_ssh], ids=["root", "tester"])
def test_no_userns_leaves_the_process_backend(start):
    remedy = guest.diagnosis(answer(start(*DOCTOR), 1), "user namespaces")["remedy"]
    assert "user.max_user_namespaces=" in remedy
    assert remedy in answer(start(*task(["true"])), 125)["error"]["message"]
    result = answer(start(*task(USE_128_MIB, "--policy", "low", "--memory", "32MiB")), 137)
    assert result["reason"] == "memory"
