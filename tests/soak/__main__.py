"""Runs mixed tasks among random kills, cancels and timeouts, then looks for what they left.

The tasks (jobs.py) go through `run`, the service's pools and cells. One in a hundred is on gvisor,
and the rest on process and namespace. One in six is a session of many calls to the service: a cell
with its commands, uploads, ports, pauses and forks, an E2B sandbox, or queued tasks. One in ten is
a workflow of several commands: a project and its undo, a workspace, a kept home, an image's build,
an MCP server, a published port, a replay, or an erasure, backup or rotation of the log.

About a quarter of the tasks, half of the sessions and most workflows are cancelled or have a
process killed at a random moment. At least every 500 tasks, the service's server, its frontend or
all of it is killed. The seed fixes all this but the timing.

The soak passes if:
  - each undisturbed task gave its expected result, and each workflow could go on after its blow;
  - each leased secret was revoked and is in no stored file, and each use of it is logged once;
  - each kept cell has every file whose write was acknowledged, and each of its sandboxes began with
    the digests that the one before left in the log;
  - after one `recover`, the log verifies with nothing unfinished or quarantined;
  - processes, mounts, /dev/shm, uid reservations, cgroups, loop devices, BPF programs and the state
    folder are as they were before. Only the log, the caches and what protects projects may grow.

It needs root, and runs in namespaces, cgroups and a folder of its own. A failed run keeps that
folder, in /var/tmp. Only a host with hybrid cgroups has been tried.

To test the soak itself, plant a leftover of each kind and see that it finds them all:
  PYTHONPATH=tests /usr/bin/python3 -m soak --program build/sealcell --plant
"""

import argparse
import os
import sys
from pathlib import Path

from soak import enclosure, planted, soak


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="soak", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--program", type=Path, required=True)
    parser.add_argument("--tasks", type=int, default=20000)
    parser.add_argument("--seed", type=int, default=1, help="decides the tasks and their fates")
    parser.add_argument("--at-once", type=int, default=6)
    parser.add_argument("--plant", action="store_true", help="only test the search for leftovers")
    options = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("the soak needs root, for cgroups, BPF and loop devices")
    program = options.program.resolve()

    def work(place: enclosure.Place) -> list[str]:
        if options.plant:
            return planted.overlooked(program, place)
        return soak.run(program, place, options.tasks, options.seed, options.at_once)

    return enclosure.run_inside(work)


sys.exit(main())
