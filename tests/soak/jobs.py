"""The kinds of task, what each should give, and the seeded mix of them."""

import hashlib
import random
from dataclasses import dataclass, field
from typing import Any

from soak import vault
from soak.stage import IMAGE_TEXT, INPUT_TEXT, MOCK_PORT, MOCK_REPLY

MIB = 1 << 20
ARTIFACT, ARTIFACT_TEXT = "made", "kept\n"


@dataclass(frozen=True)
class Kind:
    name: str
    weight: int
    script: str = ""
    expected: dict[str, Any] = field(default_factory=dict)
    request: dict[str, Any] = field(default_factory=dict)
    policy: str = "default"
    fits_cells: bool = True
    unfit_backend: str = ""  # namespace takes its place


def prints(text: str, **more: Any) -> dict[str, Any]:
    return {"reason": "exited", "exit_code": 0, "stdout": text, **more}


def limits(**values: float) -> dict[str, Any]:
    return {"limits": values}


KEPT = {"path": ARTIFACT, "sha256": hashlib.sha256(ARTIFACT_TEXT.encode()).hexdigest(), "size": 5}
DIAL = f"exec 3<>/dev/tcp/localhost/{MOCK_PORT} && echo hello there >&3 && head -1 <&3"
ENDLESS = "sleep 3600 & sleep 3600"
KINDS = [
    Kind("plain", 25, "echo hello", prints("hello\n")),
    Kind("failing", 5, "echo no >&2; exit 3", prints("", exit_code=3, stderr="no\n")),
    Kind("signal", 3, "kill -9 $$", {"reason": "signaled", "signal": 9}),
    Kind("stdin", 5, "cat", prints("fed\n" * 5000), {"stdin": "fed\n" * 5000}),
    Kind("orphans", 6, "setsid sleep 3600 & (sleep 3600 &); echo left", prints("left\n")),
    Kind("litter", 5, "mkdir -p a/b; : >a/b/c >$TMPDIR/d >/dev/shm/e; chmod 0 a", prints("")),
    Kind("input", 8, "cat folder/given; rm -r folder", prints(INPUT_TEXT)),
    # Renamed, since a cancel may fall between the shell's opening a file and its writing.
    Kind("artifact", 7, f"echo kept >part; mv part {ARTIFACT}", prints("", artifacts=[KEPT]),
         {"artifacts": [ARTIFACT]}),
    Kind("workspace", 5, "cat last 2>&-; echo $0 >last", {"reason": "exited", "exit_code": 0},
         fits_cells=False),
    Kind("output", 4, "head -c 300000 /dev/zero", prints("\0" * 1000, truncated=True),
         limits(output_bytes=1000)),
    Kind("memory", 3, "exec dd if=/dev/zero of=/dev/null bs=200M count=1", {"reason": "memory"},
         limits(memory_bytes=16 * MIB), fits_cells=False, unfit_backend="gvisor"),
    Kind("pids", 3, "exec sh -c 'for n in $(seq 20); do sleep 3600 & done'",
         prints("", exit_code=2), limits(pids=6), fits_cells=False),
    Kind("loop disk", 1, "echo a >b; cat b", prints("a\n"),
         limits(memory_bytes=64 * MIB, disk_bytes=128 * MIB, files=100), unfit_backend="gvisor"),
    Kind("network", 8, f"exec bash -c '{DIAL}'", prints(MOCK_REPLY), policy="network"),
    Kind("credential", 6, vault.FETCH, prints(vault.MASKED_REPLY, replies_altered=1),
         policy="credential"),
    Kind("image", 2, "cat /opt/old", prints(IMAGE_TEXT), policy="image"),
    # Every such task must find the image as it was imported.
    Kind("layer", 4, "cat /opt/*; rm /opt/old; echo new >/opt/new; ls /opt",
         prints(f"{IMAGE_TEXT}new\n"), policy="image", unfit_backend="process"),
    Kind("timeout", 4, ENDLESS, {"reason": "wall_time"}, limits(wall_time_seconds=0.05)),
    Kind("deaf", 2, f"trap '' TERM; {ENDLESS}", {"reason": "wall_time"},
         limits(wall_time_seconds=0.05, grace_seconds=0.02)),
    Kind("endless", 4, ENDLESS, {"reason": "cancelled"}, fits_cells=False),
]  # fmt: skip
# The steps of these are in the classes and functions that lanes.py names.
SESSIONS = [
    Kind("commands", 6),
    Kind("pause", 6),
    Kind("fork", 6),
    Kind("large", 2),
    Kind("upload", 5),
    Kind("port", 3, policy="listen"),
    Kind("kept layer", 4, policy="image", unfit_backend="process"),
    Kind("e2b", 6),
    Kind("named cell", 3),
    Kind("queue", 2),
]
WORKFLOWS = [
    Kind("project", 30),
    Kind("checkpoints", 12),
    Kind("home", 6),
    Kind("build", 10, unfit_backend="process"),
    Kind("mcp", 10),
    Kind("publish", 14),
    Kind("replay", 10),
    # The first two read the whole log, and an erasure makes every task wait.
    Kind("erasure", 2),
    Kind("backup", 1),
    Kind("rotation", 1),
]
KINDS_OF_MANY_STEPS = {"session": SESSIONS, "workflow": WORKFLOWS}
ROUTES: dict[str, float] = {"run": 37, "service": 29, "cell": 8, "session": 16, "workflow": 10}
BACKENDS = {"process": 49.5, "namespace": 49.5, "gvisor": 1}
FATES: dict[str, float] = {"none": 72, "kill supervisor": 14, "kill init": 6, "cancel": 8}
# "kill all" also takes a task's saver and watcher, as the end of a container would.
WORKFLOW_FATES: dict[str, float] = {**FATES, "none": 16, "kill all": 10}


@dataclass(frozen=True)
class Job:
    number: int
    kind: Kind
    route: str
    backend: str
    fate: str
    moment: float  # of the fate, as a share of the life that such a job usually has
    variant: int  # chooses among the ways to do it

    @property
    def id(self) -> str:
        return f"t{self.number}"

    @property
    def request(self) -> dict[str, Any]:
        command = ["sh", "-c", self.kind.script, self.id]
        return {"task_id": self.id, "command": command, **self.kind.request}

    def __str__(self) -> str:
        return f"{self.id} ({self.kind.name}, {self.route}, {self.backend}, fate: {self.fate})"


def draw(chance: random.Random, weights: dict[str, float]) -> str:
    return chance.choices(list(weights), list(weights.values()))[0]


def mix(count: int, seed: int) -> list[Job]:
    """Each kind comes once before the weights apply, so a short soak has them all."""
    chance = random.Random(seed)
    jobs, seen = [], set[str]()
    for number in range(count):
        route, backend, fate = (draw(chance, table) for table in (ROUTES, BACKENDS, FATES))
        kinds = KINDS_OF_MANY_STEPS.get(route, KINDS)
        kinds = [kind for kind in kinds if kind.name not in seen] or kinds
        [kind] = chance.choices(kinds, [kind.weight for kind in kinds])
        seen.add(kind.name)
        # These have many more moments at which to be struck.
        fate = draw(chance, FATES) if route == "session" and fate == "none" else fate
        fate = draw(chance, WORKFLOW_FATES) if route == "workflow" else fate
        route = "service" if route == "cell" and not kind.fits_cells else route
        backend = "namespace" if backend == kind.unfit_backend else backend
        fate = "cancel" if kind.name == "endless" else fate
        moment, variant = chance.uniform(0, 1.1), chance.randrange(6)
        jobs.append(Job(number, kind, route, backend, fate, moment, variant))
    return jobs


def mismatch(job: Job, result: dict[str, Any]) -> dict[str, Any]:
    """The fields that are not as expected."""
    expected = {"state": "destroyed", "backend": job.backend, "error": None, **job.kind.expected}
    return {name: result.get(name) for name in expected if result.get(name) != expected[name]}
