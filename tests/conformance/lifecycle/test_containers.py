"""Containers that share a state folder. Each starts through the image's entry point."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, HOST_KINDS, ROOT
from support import host
from support.box import PIPES, finish, grant, next_answer

pytestmark = [
    pytest.mark.only_on("root"),
    pytest.mark.may_skip("cgroup-v2"),
    pytest.mark.backends(lambda backend: not backend.differs("hidden processes")),
]
CONTROLLERS = ("memory", "pids", "cpu", "cpuacct", "unified")


def parent_groups():
    """Maps each hierarchy's mount point to where a container's group may be made in it."""
    top = Path("/sys/fs/cgroup")
    if "cgroup-v2" in HOST_KINDS:
        if "guest" not in HOST_KINDS:
            pytest.skip("on cgroup v2, the tests' own group cannot pass controllers down")
        return {top: top}
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, group = line.split(":", 2)
        for name in set((names or "unified").split(",")).intersection(CONTROLLERS):
            found[(top / name).resolve()] = (top / name).resolve() / group[1:]
    return found


class Container:
    """Its own pids and cgroups, which are read-only, as a runtime leaves them."""

    def __init__(self, box, name):
        parents = parent_groups()
        self.groups = [parent / f"container-{name}-{os.getpid()}" for parent in parents.values()]
        steps = []
        for mount, group in zip(parents, self.groups):
            group.mkdir()
            steps += [f"echo 0 >{group}/cgroup.procs", f"mount --bind -o ro {group} {mount}"]
        # In place of tini, a first process that outlives sealcell for as long as it is told to.
        tools = box.make_folder(f"tools-{name}", 0o755)
        (tools / "tini").write_text('#!/bin/sh\nshift; "$@"; s=$?; sleep ${STAY:-0}; exit $s')
        (tools / "tini").chmod(0o755)
        self.env = {**box.env, "PATH": f"{tools}:{BUILD}:{box.env['PATH']}"}
        self.start = [
            *("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
            *("sh", "-ec", "; ".join([*steps, 'exec unshare --cgroup "$@"']), "sh"),
            str(ROOT / "packaging" / "image" / "entry.sh"),
        ]

    def sealcell(self, *words, wrapper=()):
        return finish([*wrapper, *self.start, *map(str, words)], self.env)

    def remove(self):
        def is_gone(group):
            for folder, _, _ in os.walk(group, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
            return not group.exists()

        host.wait_until(lambda: all(map(is_gone, self.groups)), "the container's cgroups to go")


@pytest.fixture
def containers(box):
    made = [Container(box, "first"), Container(box, "second")]
    yield made
    box.end_processes()
    for container in made:
        container.remove()


@contextlib.contextmanager
def orphan_in(container, box, *options):
    """A task whose supervisor is dead, in a container that lives until the block ends."""
    words = box.command_line(["sh", "-c", "echo 1; exec cat"], "--task-id=orphan", *options)[1:]
    env = {**container.env, "STAY": "600"}
    with subprocess.Popen([*container.start, *words], env=env, bufsize=0, **PIPES) as process:
        try:
            next_answer(process)
            inside = host.descendants(process.pid)
            [supervisor] = [pid for pid, name in inside.items() if name == "sealcell"]
            os.kill(supervisor, signal.SIGKILL)
            host.wait_until(lambda: "sleep" in host.descendants(process.pid).values(), "its death")
            yield
        finally:
            process.kill()


def states_of(box, task):
    return [record.get("state") for record in box.sealcell.records() if record["task"] == task]


def test_a_task_has_real_limits_beneath_its_containers_group(box, containers):
    words = box.command_line(["python3", "-c", "b'x' * (200 << 20)"], "--json", "--memory", "64MiB")
    result = json.loads(containers[0].sealcell(*words[1:]).stdout)
    assert (result["reason"], result["state"]) == ("memory", "destroyed")


def test_an_orphan_is_left_alone_until_its_container_is_gone(box, containers):
    first, second = containers
    with orphan_in(first, box):
        refused = second.sealcell("recover")
        assert refused.returncode != 0 and "another container" in refused.stdout + refused.stderr
        assert states_of(box, "orphan")[-1] == "running"
    first.remove()

    blind = second.sealcell("recover", wrapper=["setpriv", "--bounding-set=-dac_read_search"])
    assert blind.returncode != 0 and "CAP_DAC_READ_SEARCH" in json.dumps(box.sealcell.records())
    assert states_of(box, "orphan")[-1] == "quarantined"

    second.remove()
    assert box.sealcell("recover").returncode == 0
    assert states_of(box, "orphan")[-2:] == ["destroying", "destroyed"]
    checks = box.sealcell.records()[-1]["cleanup"]["checks"]
    methods = {check["method"] for check in checks if "cgroup" in check["resource"]}
    assert methods == {"open_by_handle_at: the cgroup of its whole container is gone"}
    box.assert_nothing_left()


def test_an_orphans_credential_is_revoked_without_waiting_for_its_container(box, containers):
    first, second = containers
    revoked = box.make_folder("revoked") / "yes"
    credential = f"""network {{ allow "api.example.org" port 443 }}
    credential api {{
        from command "/bin/echo", "not-a-real-secret"; header "Authorization" "Bearer {{}}"
        allow GET "https://api.example.org/**"; revoke command "/bin/touch", "{revoked}"
    }}"""
    with orphan_in(first, box, "--with", credential):
        assert not revoked.exists()
        assert second.sealcell("recover").returncode != 0 and revoked.exists()
    first.remove()
    assert box.sealcell("recover").returncode == 0


def test_a_proxy_in_another_pid_namespace_is_not_taken_for_gone(box):
    network = ("--with", 'network { allow "api.example.org" port 443 }')
    with box.running(["sh", "-c", "echo 1; exec cat"], "--task-id=orphan", *network) as task:
        next_answer(task)
        proxy = host.child_named(task.pid, "sealcell-proxy")
        task.kill()
        task.wait()
        apart = ["unshare", "--pid", "--fork", "--mount-proc", box.sealcell.program, "recover"]
        assert finish(apart, box.env).returncode != 0
        assert states_of(box, "orphan")[-1] == "quarantined"
        assert box.sealcell("recover").returncode == 0 and not host.living_name(proxy)


def test_a_containers_secrets_are_kept_from_a_task_that_is_granted_their_parent(box):
    stage = "mount -t tmpfs none /run; cd /run; mkdir secrets; echo s >secrets/token; echo o >o"
    wrapper = ["unshare", "--mount", "sh", "-ec", f'{stage}; exec "$@"', "sh"]
    command = ["cat", "/run/o", "/run/secrets/token", "/var/run/secrets/token"]
    # The new /run has no socket of systemd's, through which some hosts give a cgroup.
    policy = [*grant("read", "/run"), "--with", "accept weaker limits"]
    done = box.run(command, *policy, wrapper=wrapper)
    assert done.stdout == "o\n", done.stderr
    explain = [*wrapper, box.sealcell.program, "policy", "explain", "low", *policy, "read"]
    answers = [finish([*explain, path], box.env).returncode for path in command[1:]]
    assert answers == [0, 1, 1]
