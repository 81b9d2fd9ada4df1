"""Runs in a task: describes its workspace, changes it at random, and describes it again.

    python3 -IS - SEED CHANGES [GATE] < random_tree.py

Each description is one line of JSON. After the second, the task waits for its gate, if it has one.
"""

import contextlib
import hashlib
import json
import mmap
import os
import random
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator

NAMES = [b"a", b"b", b"c d", b"new\nline", b"\xff\xfe", b".hidden", b"-", b"x" * 255, b"a.b"]
FILE_MODES = [0o644, 0o600, 0o755, 0o444, 0o000, 0o200]
FOLDER_MODES = [0o755, 0o700, 0o555, 0o000, 0o1777, 0o2755]
MIB = 1 << 20
Tree = dict[str, list[object]]


@contextlib.contextmanager
def unlocked(path: bytes, mode: int, needed: int) -> Iterator[None]:
    """Only where it must, since a change of mode would tell sealcell that the file was touched."""
    is_locked = mode & needed != needed
    if is_locked:
        os.chmod(path, stat.S_IMODE(mode) | needed)
    yield
    if is_locked:
        os.chmod(path, stat.S_IMODE(mode))


def content(path: bytes) -> str:
    """Of the pages that are not all zeros, and their places. It leaves the access time alone."""
    digest, at = hashlib.sha256(), 0
    file = os.open(path, os.O_RDONLY | os.O_NOATIME)
    with contextlib.suppress(OSError):
        while True:
            start = os.lseek(file, at, os.SEEK_DATA)
            at = os.lseek(file, start, os.SEEK_HOLE)
            for place in range(start, at, mmap.PAGESIZE):
                if page := os.pread(file, mmap.PAGESIZE, place).rstrip(b"\0"):
                    digest.update(b"%d:" % place + page)
    os.close(file)
    return digest.hexdigest()[:12]


def describe(folder: bytes, found: Tree, first_names: dict[int, str]) -> Tree:
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        status = os.lstat(path)
        facts = found[repr(path)] = [oct(status.st_mode), status.st_mtime_ns]
        if stat.S_ISDIR(status.st_mode):
            with unlocked(path, status.st_mode, 0o500):
                describe(path, found, first_names)
            continue
        facts += [status.st_size, first_names.setdefault(status.st_ino, repr(path))]
        if stat.S_ISLNK(status.st_mode):
            facts.append(repr(os.readlink(path)))
        else:
            with unlocked(path, status.st_mode, 0o400):
                facts.append(content(path))
    return found


def choose(chance: random.Random, wants_folder: bool) -> bytes:
    path = b"."
    while chance.random() < (0.6 if wants_folder else 0.95):
        with contextlib.suppress(OSError, IndexError):
            below = os.path.join(path, chance.choice(sorted(os.listdir(path))))
            if stat.S_ISDIR(os.lstat(below).st_mode):
                path = below
            elif not wants_folder:
                return below
    return path


def overwrite(path: bytes, chance: random.Random, size: int, offset: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW), "wb") as file:
        os.pwrite(file.fileno(), chance.randbytes(size), offset)


def write_through_a_mapping(path: bytes, chance: random.Random) -> None:
    """It reads first, so that on a tmpfs the write takes no fault and changes no time."""
    with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b") as file:
        with mmap.mmap(file.fileno(), 0) as pages:
            pages[0] = (pages[0] + chance.randrange(1, 256)) % 256


def swap(left: bytes, right: bytes) -> None:
    os.rename(left, b"swapping")
    os.rename(right, left)
    os.rename(b"swapping", right)


def change(chance: random.Random) -> None:
    old, folder = choose(chance, False), choose(chance, True)
    new = os.path.join(choose(chance, True), chance.choice(NAMES))
    size = chance.choice([0, 1, 100, 5000, 300_000])
    steps: list[Callable[[], object]] = [
        lambda: overwrite(new, chance, size, 0),
        lambda: overwrite(new, chance, size, chance.choice([8192, 3 * MIB, 5000 * MIB])),
        lambda: overwrite(old, chance, 10, 0),
        lambda: write_through_a_mapping(old, chance),
        lambda: os.mkdir(new),
        lambda: os.symlink(chance.choice([b"/etc/passwd", b"../..", b"nowhere"]), new),
        lambda: os.link(old, new, follow_symlinks=False),
        lambda: os.rename(old, new),
        lambda: os.rename(folder, new),
        lambda: swap(b"twin0", b"twin1"),
        lambda: os.unlink(old),
        lambda: os.path.islink(old) or old == b"." or os.chmod(old, chance.choice(FILE_MODES)),
        lambda: folder.count(b"/") > 1 and os.chmod(folder, chance.choice(FOLDER_MODES)),
        lambda: folder.count(b"/") > 1 and (shutil.rmtree(folder), os.mkdir(folder)),
    ]
    with contextlib.suppress(OSError, ValueError):
        chance.choice(steps)()


def plant() -> None:
    """Enough files for an overlay, and two folders that only their files' bytes tell apart."""
    for number in range(1100):
        folder = f"twin{number}" if number < 2 else f"many/{number % 20}"
        os.makedirs(folder, exist_ok=True)
        with open(f"{folder}/{number // 20}", "w") as file:
            file.write(f"{number}\n")
        os.utime(file.name, (1, 1))


def main(seed: str, changes: str, gate: str = "/") -> None:
    chance = random.Random(seed)
    print(json.dumps(describe(b".", {}, {})), flush=True)
    if not os.listdir():
        plant()
    for _ in range(int(changes)):
        change(chance)
    print(json.dumps(describe(b".", {}, {})), flush=True)
    while not os.path.exists(gate):
        time.sleep(0.005)


if __name__ == "__main__":
    main(*sys.argv[1:])
