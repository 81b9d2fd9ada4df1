"""Runs the benchmarks. Exits 1 if a target is missed, and 2 if something could not be measured."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator

from bench import audit, build, cells, credential, e2b, egress, fork, gvisor, inputs, link
from bench import microvm, output, plot, policy, project, replies, service, slow_disk, stages
from bench import guest_files, peers, startup, transfers, workspaces
from bench.harness import BenchmarkError, Figure, Setup

BENCHMARKS: dict[str, Callable[[Setup], Iterator[Figure]]] = {
    "startup": startup.measure,
    "rate": startup.measure_rate,
    "crowd": startup.measure_in_a_crowd,
    "peers": peers.measure,
    "build": build.measure,
    "service": service.measure,
    "service-rate": service.measure_rate,
    "cells": cells.measure,
    "e2b": e2b.measure,
    "slow-disk": slow_disk.measure,
    "stages": stages.measure,
    "gvisor": gvisor.measure,
    "microvm": microvm.measure,
    "guest-files": guest_files.measure,
    "inputs": inputs.measure,
    "memory": output.measure_memory,
    "throughput": output.measure_throughput,
    "upload": transfers.measure,
    "link": link.measure,
    "share": link.measure_share,
    "egress": egress.measure,
    "credential": credential.measure,
    "bombs": replies.measure,
    "workspaces": workspaces.measure,
    "fork": fork.measure,
    "project": project.measure,
    "project-build": project.measure_build,
    "audit": audit.measure,
    "policy": policy.measure,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("--program", default="build/sealcell")
    parser.add_argument("--rounds", type=int, default=300, help="of each start-up race")
    parser.add_argument("--folder", default="/var/tmp", help="on a disk, for the state folder")
    parser.add_argument("--plot", metavar="FILE.svg", help="draw the main ratios there")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def require_disk(folder: str) -> None:
    kind = subprocess.check_output(["stat", "--file-system", "--format=%T", folder], text=True)
    if kind.strip() in ("tmpfs", "ramfs"):
        raise BenchmarkError(f"{folder} is in memory, where commits cost nothing; use --folder")


def format_figure(figure: Figure) -> str:
    line = f"  {figure.name:<10}{figure.value:7.2f} {figure.unit:<9}{figure.detail:<58} "
    if (target := figure.at_most or figure.at_least) is not None:
        line += f"target {target:g}: {'MISSED' if figure.missed else 'met'}"
    return line.rstrip()


def run_benchmarks(arguments: argparse.Namespace) -> int:
    require_disk(arguments.folder)
    figures = []
    for name in arguments.names or BENCHMARKS:
        print(name, flush=True)
        with tempfile.TemporaryDirectory(prefix="sealcell-bench-", dir=arguments.folder) as state:
            env = {**os.environ, "SEALCELL_STATE": state}
            setup = Setup(os.path.abspath(arguments.program), env, arguments.rounds)
            for figure in BENCHMARKS[name](setup):
                print(format_figure(figure), flush=True)
                figures.append(figure)
    if arguments.plot:
        plot.draw(figures, arguments.plot)
    return int(any(figure.missed for figure in figures))


def main() -> int:
    try:
        return run_benchmarks(parse_arguments())
    except (BenchmarkError, OSError, subprocess.CalledProcessError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
