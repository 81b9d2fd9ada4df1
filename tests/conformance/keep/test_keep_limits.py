"""A task can read its own limits where runtimes look for them, and no other group's."""

import os
import shutil
from pathlib import Path

import pytest
from support.backends import on_the_hosts_kernel, unless, where
from support.box import SYSTEM_PATH, grant
from support.host_kind import cgroup_layout
from support.probe import attempt, probe
from support.staging import after

MIB = 1 << 20
LIMITS = ("--memory", "192MiB", "--cpus", "1", "--pids", "100")
with_mounts = where(lambda backend: backend.mount_view)


def read_limits():
    def first(*names):
        paths = [f"/sys/fs/cgroup/{name}" for name in names]
        return next((open(path).read().split()[0] for path in paths if os.path.exists(path)), None)

    return {
        "memory": first("memory.max", "memory/memory.limit_in_bytes"),
        "pids": first("pids.max", "pids/pids.max"),
        "quota": first("cpu.max", "cpu/cpu.cfs_quota_us"),
        "cpus": len(os.sched_getaffinity(0)),
    }


@with_mounts
def test_the_limits_are_in_the_cgroup_files_whatever_the_umask(box):
    seen = box.ask(probe(read_limits), *LIMITS, umask=0o077)
    assert seen["memory"] == str(192 * MIB)
    assert seen["pids"] in ("100", "101")  # init may be one of them
    assert seen["cpus"] == 1 if box.backend.monitor else seen["quota"] == "100000"


def survey_cgroups():
    folders, opened, members = [], [], set()
    for folder, _, names in os.walk("/sys/fs/cgroup"):
        folders.append(os.path.relpath(folder, "/sys/fs/cgroup"))
        for path in (os.path.join(folder, name) for name in names):
            if attempt(lambda: os.close(os.open(path, os.O_WRONLY))) == "ok":
                opened.append(path)
            if path.endswith("/cgroup.procs"):
                members.update(map(int, open(path)))
    is_read_only = all(os.statvfs(f"/sys/fs/cgroup/{x}").f_flag & os.ST_RDONLY for x in folders)
    return folders, opened, sorted(members - {1, os.getpid()}), is_read_only


@with_mounts
def test_no_other_group_shows_and_nothing_can_be_written(box):
    folders, opened, strangers, is_read_only = box.ask(probe(survey_cgroups))
    assert "." in folders and set(folders) <= {".", "memory", "pids", "cpu", "cpuacct", "cpuset"}
    assert (opened, strangers) == ([], [])
    assert is_read_only or box.backend.name == "gvisor"  # there, the jail's mount is


@with_mounts
def test_the_callers_group_is_covered_where_the_task_has_none(box):
    """No task has a cpuset of its own, but a v1 host's is listed among its mounts."""
    assert box.output(["find", "/sys/fs/cgroup", "-path", "*/cpuset/*"]) == ""


@with_mounts
def test_a_policy_can_deny_them(box):
    seen = box.ask(probe(read_limits), *grant("deny", "/sys/fs/cgroup"))
    assert seen["memory"] is None


RUNTIMES = {
    "java": (["-XX:+PrintFlagsFinal", "-version"], f"MaxHeapSize = {96 * MIB} "),
    "node": (["-p", "process.constrainedMemory() + ' bytes'"], f"{192 * MIB} bytes"),
}


def node_knows_this_cgroup_layout(box):
    libuv = box.bare(["node", "-p", "process.versions.uv"]).stdout
    return cgroup_layout() != "cgroup-v2" or tuple(map(int, libuv.split(".")[:2])) >= (1, 45)


@unless("own root")
@pytest.mark.parametrize(
    "runtime", ["java", pytest.param("node", marks=pytest.mark.may_skip("cgroup-v2"))]
)
def test_a_runtime_sizes_itself_to_the_limit(box, runtime):
    if not shutil.which(runtime, path=SYSTEM_PATH):
        pytest.skip(f"{runtime} is not installed")
    if runtime == "node" and not node_knows_this_cgroup_layout(box):
        pytest.skip("Node's libuv is older than 1.45, so it reads only cgroup v1")
    arguments, expected = RUNTIMES[runtime]
    assert expected in " ".join(box.output([runtime, *arguments], *LIMITS).split())


def write_file(size):
    with open("large", "wb") as file:
        for _ in range(size >> 20):
            file.write(bytes(1 << 20))


def allocate(size):
    return len(b"x" * size)


@on_the_hosts_kernel
def test_resident_memory_leaves_out_cached_files(box):
    usage = box.result(probe(write_file, 96 * MIB))["usage"]
    assert 0 < usage["peak_resident_bytes"] < 48 * MIB
    assert usage["peak_memory_bytes"] >= 96 * MIB


@where(lambda backend: backend.name != "gvisor")
def test_resident_memory_has_even_a_brief_peak(box):
    usage = box.result(probe(allocate, 64 * MIB))["usage"]
    assert 64 * MIB <= usage["peak_resident_bytes"] < 112 * MIB


@pytest.mark.only_on("root")
@pytest.mark.may_skip("cgroup-v2")
@with_mounts
@on_the_hosts_kernel
def test_a_cpu_share_above_that_of_the_callers_group_is_cut_to_it(box):
    if cgroup_layout() == "cgroup-v2":
        pytest.skip("cgroup v2 takes any share")
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    [own] = [path for _, names, path in lines if "cpu" in names.split(",")]
    (group := Path("/sys/fs/cgroup/cpu", own[1:], f"caller-{os.getpid()}")).mkdir()
    try:
        (group / "cpu.cfs_quota_us").write_text("75000")
        enter = after(f"echo 0 >{group}/cgroup.procs")
        assert box.ask(probe(read_limits), "--cpus", "2", wrapper=enter)["quota"] == "75000"
    finally:
        group.rmdir()
