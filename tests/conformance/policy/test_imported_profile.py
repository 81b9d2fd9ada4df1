"""Ordinary programs work under Docker's default seccomp profile, imported."""

import dataclasses
import json

import pytest
from conformance.keep import test_keep_programs as everyday
from conftest import public_data
from e2e.policy.test_policy_import import NUMBERS
from support.backends import BACKENDS
from support.box import Box

pytestmark = pytest.mark.only_on("native")


@pytest.fixture(params=[each for each in BACKENDS if each.name == "namespace"])
def box(request, sealcell, tmp_path):
    imported = sealcell("policy", "import", public_data("seccomp/moby-profiles/default.json"))
    assert imported.returncode == 0, imported.stderr
    policy = tmp_path / "docker.policy"
    policy.write_text(imported.stdout)
    box = Box(dataclasses.replace(request.param, profile=("--policy", str(policy))))
    yield box
    box.close()


@pytest.mark.parametrize(
    "case",
    [
        everyday.test_gcc_and_make_build_a_project_and_the_result_runs,
        everyday.test_git_commits_and_clones_and_sees_no_stray_files,
        everyday.test_threads_start,
        everyday.test_python_process_pools_work_unless_dev_shm_is_recorded_as_missing,
        pytest.param(everyday.test_node_starts_in_256_mib, marks=pytest.mark.clients),
        pytest.param(everyday.test_the_jvm_starts_in_256_mib, marks=pytest.mark.clients),
    ],
)
def test_everyday_programs_run(box, case):
    case(box)


@pytest.mark.parametrize("default", ["SCMP_ACT_ERRNO", "SCMP_ACT_KILL"])
def test_threads_start_under_a_profile_older_than_clone3(sealcell, tmp_path, default):
    names = [name for name, number in NUMBERS.items() if number <= NUMBERS["execveat"]]
    profile = {"defaultAction": default, "syscalls": [{"names": names, "action": "SCMP_ACT_ALLOW"}]}
    policy = tmp_path / "old.policy"
    policy.write_text(sealcell("policy", "import", "-", input=json.dumps(profile)).stdout)
    script = "import threading; threading.Thread(target=print, args=(42,)).start()"
    assert sealcell("run", "--policy", policy, "--", "python3", "-c", script).stdout == "42\n"
