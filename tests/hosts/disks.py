"""The guests' disks: a cached root image, and one made per run that holds the checkout."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
RECIPE = CHECKOUT / "tests" / "hosts" / "image"
BUILD_SECONDS = 30 * 60
UNUSED_IMAGE_SECONDS = 14 * 24 * 3600


def host_names() -> list[str]:
    lines = (RECIPE / "kernels.txt").read_text().splitlines()
    return [line.split()[0] for line in lines if not line.startswith("#")]


def recipe_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, RECIPE.rglob("*"))):
        digest.update(bytes(path.relative_to(RECIPE)) + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()[:16]


def build_images(folder: Path) -> None:
    print(f"Building the guests in {folder}; this takes some minutes, once", file=sys.stderr)
    partial = folder.with_name("partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    built = subprocess.run(
        ["timeout", "--foreground", str(BUILD_SECONDS), str(RECIPE / "build.sh"), str(partial)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        umask=0o022,
    )
    if built.returncode != 0:
        shutil.rmtree(partial, ignore_errors=True)
        sys.exit(f"{built.stdout[-4000:]}\nBuilding the guests failed ({built.returncode}).")
    partial.rename(folder)


def cached_images() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sealcell", "hosts")
    cache.mkdir(parents=True, exist_ok=True)
    folder = cache / recipe_digest()
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            build_images(folder)
        os.utime(folder)
        for other in filter(Path.is_dir, cache.iterdir()):
            if other.stat().st_mtime < time.time() - UNUSED_IMAGE_SECONDS:
                shutil.rmtree(other)
    return folder


def stage_checkout(build: Path, staging: Path) -> None:
    """Lays out what the guest mounts at /srv."""
    not_source = shutil.ignore_patterns(".git", "build", "__pycache__", ".*_cache")
    shutil.copytree(CHECKOUT, staging / "sealcell", symlinks=True, ignore=not_source)
    # The rest of the build folder belongs to other targets, and can be larger than the disk.
    for name in ("lib", "libexec", "include"):
        shutil.copytree(build / name, staging / "sealcell" / "build" / name, symlinks=True)
    for program in [build / "sealcell", *build.glob("cell-supervisor")]:
        shutil.copy(program, staging / "sealcell" / "build")
    data = CHECKOUT.parent / "shared" / "data"
    if data.is_dir():
        shutil.copytree(data, staging / "shared" / "data")


def stage_microvm_guest(build: Path, staging: Path) -> None:
    """The test hosts have no network, so a microVM's guest is assembled out here."""
    subprocess.run(
        [build / "sealcell", "guest", "build"],
        env={**os.environ, "SEALCELL_CACHE": str(staging / "cache")},
        stdin=subprocess.DEVNULL,
        check=True,
    )


def make_disk(staging: Path, image: Path) -> None:
    subprocess.run(["chmod", "-R", "u+w,a+rX", staging], check=True)
    subprocess.run(
        ["mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", staging, image, "2G"],
        env={**os.environ, "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"},
        stdout=subprocess.DEVNULL,
        check=True,
    )
