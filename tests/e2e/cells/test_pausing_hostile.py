"""Kept cells against a task that leaves odd files, and a client that sends everything at once."""

import fcntl
import os
import subprocess

import pytest
from support import host
from support.bad_disk import held_log
from support.kept_rig import SURVEY, Keeper
from support.service_rig import rig_fixture  # noqa: F401


def send_all(rig, *requests):
    clients = [rig.client("a") for _ in requests]
    for client, (method, target) in zip(clients, requests):
        client.send(method, f"/v1/cells/{target}")
    return clients


def test_links_lead_neither_a_save_nor_a_restore_out_of_the_cell(rig, backend):
    canary = rig.box.make_folder("canary")
    (canary / "index").write_text("canary text\n")
    before = [(path, path.stat()) for path in (canary, canary / "index")]
    cells = Keeper(rig, backend.name)
    links = f"ln -s {canary} dir; ln -s {canary}/index file; ln -P file twin; ln -s {canary} .git"
    cells.open(script=f"{links}; cd; {links}")
    cells.pause(), cells.resume()
    # What was a link becomes a folder, and the other way round.
    cells.sh("for top in . ~; do cd $top; rm dir; mkdir dir; echo mine >dir/index; done")
    cells.pause(), cells.resume()
    cells.sh(f"for top in . ~; do cd $top; mv dir old; ln -s {canary} dir; done")
    files = cells.sh(SURVEY)
    [fork] = cells.fork()
    assert cells.sh(SURVEY, fork) == files
    cells.pause()
    for folder in ("workspace", "tmp"):
        assert b"canary text" not in cells.client.ok("GET", f"/v1/cells/c/export?folder={folder}")
    assert os.listdir(canary) == ["index"]
    for path, old in before:
        assert path.stat().st_ctime_ns == old.st_ctime_ns


def test_read_only_parts_outlast_a_pause_and_stay_read_only(rig):
    cells = Keeper(rig, lines='filesystem { readonly workspace "locked" }')
    cells.open(input_files=[{"path": "locked/f", "content": "given\n"}])
    [fork] = cells.fork()
    cells.pause(), cells.resume()
    for name in ("c", fork):
        assert cells.sh("cat locked/f; ! (: >locked/f) 2>&-", name) == "given\n"


@pytest.mark.only_on("root")
def test_a_cell_resumes_whatever_it_did_to_the_folders_above_a_grant(rig):
    top = f"/tmp/granted-{rig.box.marker}"
    os.makedirs(f"{top}/a/b")
    try:
        cells = Keeper(rig, lines=f'filesystem {{ write "{top}/a/b" }}')
        cells.open(script=f"echo 1 >{top}/a/f; echo 2 >{top}/a/b/hosts; chmod 500 {top}/a")
        cells.pause(), cells.resume()
        assert cells.sh(f"cat {top}/a/f {top}/a/b/hosts") == "1\n2\n"
        cells.sh(f"mv {top} /tmp/moved; ln -s /tmp/moved {top}")
        cells.pause(), cells.resume()
        assert cells.sh(f"cat /tmp/moved/a/f {top}/a/b/hosts") == "1\n2\n"
        cells.delete()
        assert (os.listdir(f"{top}/a"), os.listdir(f"{top}/a/b")) == (["b"], ["hosts"])
    finally:
        subprocess.run(["rm", "-r", top], check=True)


@pytest.mark.parametrize("action", ["pause", "fork?paused=true"])
def test_saves_at_once_pass_the_quota_no_further_than_one_does(rig, action):
    cells = Keeper(rig, quotas={"kept_cell_bytes": "1MiB"})
    for name in "wxyz":
        cells.open(name, "head -c 8M /dev/urandom >f")
    for client in send_all(rig, *(("POST", f"{name}/{action}") for name in "wxyz")):
        client.receive()
    assert sum(pack.stat().st_size > 1 << 20 for pack in cells.store.glob("*/*/*/pack-*")) == 1


def test_saves_that_take_turns_near_the_quota_all_succeed(rig):
    cells = Keeper(rig, quotas={"kept_cell_bytes": "64MiB"})
    for name in "wxyz":
        cells.open(name, "head -c 1M /dev/urandom >f")
    clients = send_all(rig, *(("POST", f"{name}/pause") for name in "wxyz"))
    assert [client.receive().json["state"] for client in clients] == ["paused"] * 4


def test_links_from_outside_the_kept_cells_hide_nothing_from_the_quota(rig):
    """Forks that are being made have such links, and so has a backup."""
    cells = Keeper(rig, quotas={"kept_cell_bytes": "3MiB"})
    cells.open(script="head -c 4M /dev/urandom >f")
    cells.pause()
    subprocess.run(["cp", "-al", cells.store / "c", cells.store / ".backup"], check=True)
    assert cells.post("fork?paused=true").refusal == (403, "cell_quota")


@pytest.mark.only_on("root")
@pytest.mark.parametrize(
    "limit, script",
    [("disk 4MiB", "yes | head -c 3M >{}"), ("files 400", "seq -f {}-%g 300 | xargs touch")],
    ids=["bytes", "files"],
)
def test_files_that_are_stored_in_little_room_cannot_grow_without_end(rig, limit, script):
    """A checkpoint has equal chunks once, but the unpacked copy on the host has them all."""
    cells = Keeper(rig, lines=f"limits {{ {limit} }}", quotas={"kept_cell_bytes": "3MiB"})
    cells.open()
    for count in range(1, 7):
        cells.sh(script.format(count))
        cells.pause()
        if (resumed := cells.post("resume")).status != 200:
            break
    assert count > 2 and resumed.refusal == (403, "cell_quota")
    assert len(cells.exported()) in (count, 300 * count)
    cells.reload(f"limits {{ {limit} }}")
    cells.resume()


@pytest.mark.only_on("root")
def test_a_replaced_copy_does_not_wait_for_a_sweep(rig):
    cells = Keeper(rig, lines="limits { disk 4MiB }")
    cells.open()
    for word in ("one", "two"):
        cells.sh(f"rm -f f; yes {word} | head -c 3M >f")
        cells.pause(), cells.resume()
    assert [copy.name for copy in host.entries(cells.store / ".lower")] == ["c"]


def test_what_has_been_done_is_not_refused_for_the_cap_on_fetches(rig):
    cells = Keeper(rig)
    cells.open()
    for method, target in (("POST", "c/pause"), ("DELETE", "c")):
        cells.resume()
        [supervisor] = cells.supervisors()
        with held_log(rig.sealcell.state):
            clients = send_all(rig, *[(method, target)] * 66)
            host.wait_until(lambda: not host.descendants(supervisor), "the sandbox to end")
            rig.client("a").ok("GET", "/v1/usage")
        assert {client.receive().status for client in clients} == {200}


def test_a_fork_is_made_though_its_parent_is_paused_at_the_same_time(rig):
    cells = Keeper(rig)
    cells.open(script="echo 1 >f", auto_pause=True)
    server = rig.service.process
    forker, pauser = rig.client("a"), rig.client("a")
    # The server starts the worker that makes the forks, so that comes after the pause.
    with host.stopped(server.pid):
        forker.send("POST", "/v1/cells/c/fork?paused=true")
        rig.await_records("cell_saved")
        pauser.send("POST", "/v1/cells/c/pause")
        rig.await_records("transition", state="destroyed")
    [fork] = forker.receive().json["cells"]
    assert cells.exported(fork["cell_id"]) == {"f": b"1\n"}


def test_a_fork_is_made_though_its_parent_is_resumed_at_the_same_time(rig):
    cells = Keeper(rig)
    cells.open(script="echo 1 >f")
    cells.pause()
    host.wait_until(lambda: not rig.pids("sealcell-worker"), "the pause's workers to end")
    with (cells.store / "c/usage").open("r+") as usage:
        fcntl.lockf(usage, fcntl.LOCK_EX, 1)
        [forker] = send_all(rig, ("POST", "c/fork?paused=true"))
        host.wait_until(lambda: rig.pids("sealcell-worker"), "the fork's worker")
        with host.stopped(*rig.pids("sealcell-worker")):
            usage.close()
            cells.resume()
    [fork] = forker.receive().json["cells"]
    assert cells.exported(fork["cell_id"]) == {"f": b"1\n"}


def test_a_refused_resume_keeps_the_artifacts(rig):
    cells = Keeper(rig)
    cells.open(script="echo 1 >f", query="?workspace=w", artifacts=["f"])
    cells.pause()
    cells.open("holder", query="?workspace=w")
    assert cells.post("resume").refusal == (409, "workspace_busy")
    assert cells.client.ok("GET", "/v1/tasks/c/artifacts/f") == b"1\n"
    cells.delete("holder")
    cells.resume()
    cells.sh("echo 2 >f")
    cells.pause()
    assert cells.client.ok("GET", "/v1/tasks/c/artifacts/f") == b"2\n"


def test_a_task_that_took_a_forks_id_is_not_one_of_its_sandboxes(rig):
    cells = Keeper(rig)
    cells.open()
    [fork] = cells.fork(query="?paused=true")
    cells.client.run("true", task_id=fork)
    task = cells.resume(fork)["task_id"]
    assert "previous" not in rig.records("transition", task=task, state="created")[0]["cell"]
    assert cells.pause(fork)["sandboxes"] == [task] != [fork]


@pytest.mark.slow
def test_a_sandbox_that_the_log_never_took_is_not_the_next_ones_previous(rig):
    cells = Keeper(rig)
    cells.open()
    cells.pause()
    with held_log(rig.sealcell.state):
        assert cells.post("resume").status >= 500
    assert cells.status()["sandboxes"] == ["c"]
    [created] = rig.records("transition", task=cells.resume()["task_id"], state="created")
    assert (created["cell"]["previous"], created["cell"]["sandbox"]) == ("c", 2)
