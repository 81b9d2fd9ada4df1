"""Lists what exists in the soak's place, for comparing before with after."""

import os
import re
import time
from pathlib import Path

from soak import bpf
from soak.enclosure import SHARED_FOLDERS, Place

Things = set[tuple[str, str]]

# What the state folder is meant to keep. Results in the spool have a check of their own, and kept
# cells are a kind of their own.
LASTING = re.compile(
    r"audit/log\.db-(wal|shm)|cache/(seccomp-\w+|runsc-version)|inputs"
    r"|journals|spares|spool-1(/.*)?|queue-1|workspaces(/[^/]+)?|cells(/.*)?"
    r"|erasing|private-workspaces|recordings(/default)?|moved-aside(/.*)?"
    r"|project-(guards|history(/\.expired)?|tracked(/[0-9a-f]{64})?)"
)
# The same for the cache folder.
CACHED = re.compile(r"etc-newest|etc(/.*)?|guest-1(/\w+|/answers/.*)?")


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def beneath(top: Path) -> list[Path]:
    return [Path(path, name) for path, folders, files in os.walk(top) for name in folders + files]


def processes() -> set[str]:
    pids = filter(str.isdigit, os.listdir("/proc"))
    return {f"{pid} {read(Path('/proc', pid, 'comm'))}" for pid in pids}


def files(place: Place) -> set[str]:
    lasting = {
        path
        for path in beneath(place.state)
        if LASTING.fullmatch(str(path.relative_to(place.state)))
    }
    lasting |= {
        path
        for path in beneath(place.cache)
        if CACHED.fullmatch(str(path.relative_to(place.cache)))
    }
    tops = (place.folder / "host", *SHARED_FOLDERS)
    return {str(path) for top in tops for path in beneath(top) if path not in lasting}


def kept_cells(place: Place) -> set[str]:
    """With their unpacked copies, and whatever was being made or removed."""
    paths = [*place.state.glob("cells/*/*"), *place.state.glob("cells/*/.lower/*")]
    return {str(path) for path in paths if path.name != ".lower"}


def loop_devices(place: Place) -> set[str]:
    backings = Path("/sys/block").glob("loop*/loop/backing_file")
    return {path.parts[3] for path in backings if place.folder.name in read(path)}


def take(place: Place) -> Things:
    found = {
        "process": processes(),
        "mount": set(read(Path("/proc/self/mountinfo")).splitlines()),
        "cgroup": {path for group in place.groups for path, _, _ in os.walk(group)},
        "BPF program": bpf.unclaimed(place.groups),
        "loop device": loop_devices(place),
        "file": files(place),
        "kept cell": kept_cells(place),
    }
    return {(kind, name) for kind, names in found.items() for name in names}


def leftovers(place: Place, baseline: Things, patience: float) -> Things:
    """What is new and stays. The kernel frees some things late, such as a cgroup's programs."""
    deadline = time.monotonic() + patience
    left = take(place) - baseline
    while left and time.monotonic() < deadline:
        time.sleep(0.1)
        left &= take(place)
    return left


def differences(place: Place, baseline: Things, patience: float) -> list[str]:
    left = leftovers(place, baseline, patience)
    # Other people's programs may have been on their way out when the baseline was taken.
    lost = {thing for thing in baseline - take(place) if thing[0] != "BPF program"}
    return [
        *(f"left over: {kind} {name}" for kind, name in sorted(left)),
        *(f"missing: {kind} {name}" for kind, name in sorted(lost)),
    ]
