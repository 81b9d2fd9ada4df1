#!/usr/bin/python3
"""Runs a command against a new Kubernetes cluster of two nodes, which has no route out.

Needs root. Exits with the command's status, or with 125 if the harness itself fails.

Each node has its own containerd, kubelet and kube-proxy. The cluster has its own namespaces and
cgroups and no DNS, and is removed afterwards. The sysctls that a kubelet rewrites are plain files
there, and the run fails if the machine's settings have changed. A privileged pod could change the
real ones, so start none. Only a host with hybrid cgroups has been tried.

Kubernetes and etcd come from conda-forge through micromamba, into ~/.cache/sealcell, unless
SEALCELL_CLUSTER_BIN names a folder that has them.

examples:
  tests/cluster/run.py -- /usr/bin/python3 -m pytest tests/cluster/test_sealed.py
  tests/cluster/run.py --image image.tar -- sleep infinity    # then use enter.py
"""

import argparse
import dataclasses
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)
from cluster import cgroups, layout, machine, namespaces, programs  # noqa: E402
from cluster.cluster_init import Plan  # noqa: E402
from cluster.commands import FAILURE_STATUS, ClusterError, shell_status  # noqa: E402


class StopRequests:
    """Notes the signals that ask us to end, so that none can cut the clean-up short."""

    def __init__(self) -> None:
        self.received: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda number, _: self.received.append(number))

    def wait_or_kill(self, process: subprocess.Popen[bytes]) -> int:
        while not self.received:
            try:
                return shell_status(process.wait(timeout=0.2))
            except subprocess.TimeoutExpired:
                pass
        process.kill()
        process.wait()
        return 128 + self.received[0]


def run_sealed(name: str, kubernetes: Path, images: list[Path], command: list[str]) -> int:
    stop_requests = StopRequests()
    folder = layout.FOLDERS / name
    folder.mkdir(mode=0o700)
    try:
        with cgroups.reserved(name) as parents:
            plan = Plan(
                programs=str(kubernetes),
                parent_cgroups=list(map(str, parents)),
                images=list(map(str, images)),
                command=command,
                environment=programs.user_environment(),
            )
            (folder / "plan.json").write_text(json.dumps(dataclasses.asdict(plan)))
            init = ["unshare", "--net", *namespaces.as_init("cluster_init"), str(folder)]
            return stop_requests.wait_or_kill(subprocess.Popen(init, env=plan.environment))
    finally:
        shutil.rmtree(folder)


def run(images: list[Path], command: list[str]) -> int:
    if os.geteuid() != 0:
        raise ClusterError("the cluster needs root")
    for image in images:
        if not image.is_file():
            raise ClusterError(f"the image {image} is not a file")
    programs.require_system_packages()
    kubernetes = programs.kubernetes_folder()
    name = layout.PREFIX + secrets.token_hex(4)
    before = machine.snapshot(name)
    status = run_sealed(name, kubernetes, [image.resolve() for image in images], command)
    if changes := machine.differences(before, machine.snapshot(name)):
        raise ClusterError("\n  ".join(["the machine is not as it was:", *changes]))
    return status


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--image",
        action="append",
        default=[],
        type=Path,
        metavar="ARCHIVE",
        help="an OCI archive to import on both nodes",
    )
    parser.add_argument("command", nargs="+", metavar="COMMAND")
    options = parser.parse_args()
    try:
        return run(options.image, options.command)
    except (ClusterError, OSError) as error:
        print(f"cluster: {error}", file=sys.stderr)
        return FAILURE_STATUS


if __name__ == "__main__":
    sys.exit(main())
