"""A task is ended before it fills the disk of its project or its home."""

import json
import signal
import subprocess

import pytest
from support.staging import in_private_mounts

from .plants import once

pytestmark = pytest.mark.only_on("root", "idmapped-tmpfs")
# The pause stands for a disk that is large in relation to the writer's speed.
WRITE_BYTES = 'for i in $(seq 40); do head -c 1M /dev/zero >"$0/$i" || exit; sleep .05; done'
WRITE_FILES = 'for i in $(seq 40); do (cd "$0"; touch $(seq -f $i-%g 20)) || exit; sleep .05; done'
LONG_GRACE = ("--with", "limits { disk 1GiB; files 10000; grace 1m }")


def run_on_small_disk(box, flag, script, *options, before=":"):
    """Returns the result, and the blocks and inodes that are free afterwards."""
    disk = box.make_folder("disk")
    folder = disk / "folder"
    mount = f"mount -t tmpfs -o size=32m,nr_inodes=640 none {disk}; mkdir {folder}; {before}"
    then_measure = ["sh", "-c", f'"$@"; stat -f -c "%a %d" {disk} >&2', "sh"]
    line = box.command_line(["sh", "-c", script, folder], "--json", flag, folder, *options)
    done = subprocess.run(
        [*in_private_mounts(mount), *then_measure, *line],
        env=box.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    return json.loads(done.stdout), [int(word) for word in done.stderr.split()[-2:]]


@pytest.mark.parametrize("flag", ["--project", "--home"])
@pytest.mark.parametrize("script, limit", [(WRITE_BYTES, "disk"), (WRITE_FILES, "files")])
def test_the_task_is_ended_while_there_is_still_room(box, flag, script, limit):
    # The profile for `process` has neither limit.
    limits = ("--with", "limits { disk 1GiB; files 10000 }")
    result, free = run_on_small_disk(box, flag, script, *limits)
    assert result["reason"] == "disk" and min(free) > 0
    assert "disk/folder" in result["hint"] and f"{limit} unlimited" in result["hint"]
    assert box.sealcell("audit", "verify").returncode == 0


def test_the_task_gets_the_grace_period_to_save_its_work(box):
    script = f'trap "sleep .1; echo 1 >saved && echo saved; exit" TERM; {WRITE_BYTES}'
    result, _ = run_on_small_disk(box, "--project", script, *LONG_GRACE)
    assert (result["reason"], result["stdout"]) == ("disk", "saved\n")


@once
@pytest.mark.parametrize("script", [WRITE_BYTES, WRITE_FILES], ids=["bytes", "files"])
def test_a_task_that_goes_on_writing_is_killed_within_its_grace_period(box, script):
    result, free = run_on_small_disk(box, "--project", f'trap "" TERM; {script}', *LONG_GRACE)
    assert (result["reason"], result["signal"]) == ("disk", signal.SIGKILL) and min(free) > 0


@once
def test_without_a_disk_limit_the_task_may_use_all_of_it(box):
    script = "head -c 30M /dev/zero >big; sleep .2"
    result, _ = run_on_small_disk(box, "--project", script, "--with", "limits { disk unlimited }")
    assert (result["reason"], result["exit_code"]) == ("exited", 0)


@once
def test_a_task_runs_on_a_disk_that_was_nearly_full_already(box):
    fill = f"head -c 31M /dev/zero >{box.folder}/disk/filler"
    result, free = run_on_small_disk(box, "--project", "echo 1 >small; sleep .2", before=fill)
    assert (result["reason"], result["exit_code"]) == ("exited", 0) and free[0] < 256
