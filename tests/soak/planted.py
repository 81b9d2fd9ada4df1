"""The control: plants a leftover of each kind, and names those that the survey overlooks."""

import contextlib
import os
import subprocess
from pathlib import Path

from soak import bpf, stage, survey
from soak.enclosure import Place
from soak.server import Server

PATIENCE = 0.3


def leave_paused_cell(scene: stage.Stage) -> None:
    server = Server(scene, 0)
    with contextlib.closing(server.client("namespace")) as client:
        client.ok("POST", "/v1/cells", {"cell_id": "planted"})
        client.ok("POST", "/v1/cells/planted/pause")
    server.stop()


def overlooked(program: Path, place: Place) -> list[str]:
    scene = stage.Stage(program, place)
    baseline = survey.take(place)
    leave_paused_cell(scene)
    # A living task has one of nearly everything.
    line = scene.run_line("process", "network", "--memory", "32MiB", "--disk", "64MiB", "--files")
    task = subprocess.Popen(
        [*line, "100", "--", "sh", "-c", "echo; exec sleep 600"],
        env=place.environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    )
    assert task.stdout and task.stdout.readline()
    Path("/dev/shm/planted").touch()
    subprocess.run(["mount", "-t", "tmpfs", "planted", place.environment["TMPDIR"]], check=True)
    found = [f"{kind} {name}" for kind, name in survey.leftovers(place, baseline, PATIENCE)]

    # A program that outlives its cgroup.
    groups = [path for top in place.groups for path in survey.beneath(top) if path.is_dir()]
    number = min(number for group in groups for number in bpf.attached_to(group))
    held = bpf.open_program(number)
    task.terminate()
    task.wait()
    found += [f"detached {name}" for _, name in survey.leftovers(place, baseline, PATIENCE)]
    os.close(held)

    wanted = [
        f"process {task.pid} sealcell",
        "mount ",
        f"cgroup {place.groups[-1]}/sealcell-",
        f"BPF program {number} sealcell_",
        f"detached {number} sealcell_",
        "loop device loop",
        "file /run/sealcell/uid-",
        "file /dev/shm/planted",
        f"kept cell {place.state}/cells/namespace/planted",
        *(f"file {place.state / name}/" for name in ("tasks", "leases")),
        f"file {place.environment['SEALCELL_TASK_ROOT']}/",
    ]
    return [f"overlooked: {w}" for w in wanted if not any(name.startswith(w) for name in found)]
