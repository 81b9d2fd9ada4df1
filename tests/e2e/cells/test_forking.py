"""Forks: what they get, what they share, and that neither they nor their parent can tell."""

import json

import pytest
from support import host
from support.execs import OpenCell
from support.kept_rig import FILL, SURVEY, Keeper
from support.service_rig import rig_fixture  # noqa: F401

MANY = "mkdir many; cd many; seq 1200 | xargs touch; echo old >1; mkdir d; echo old >d/f"
# Each file of the pair is renamed into place, the workspace's first, so they differ by one at most.
COUNTER = """i=0; while :; do i=$((i + 1))
    echo $i >n.new; mv n.new n; echo $i >~/n.new; mv ~/n.new ~/n; done"""


def test_forks_get_the_files_and_the_parent_goes_on(rig, backend):
    cells = Keeper(rig, backend.name)
    cells.open(script=FILL, env={"KEPT": "1"}, labels={"role": "parent"})
    pid = cells.sh("sleep 1000 >/dev/null 2>&1 & echo $!")
    before = cells.sh(SURVEY)
    forks = cells.fork(query="?count=2", labels={"role": "fork"})
    assert cells.states("?label=role=fork") == dict.fromkeys(forks, "running")
    for name in ("c", *forks):
        assert cells.sh(SURVEY, name) == before
        cells.sh(f'echo {name} "$KEPT" | tee mine >~/mine', name)
    for name in ("c", *forks):
        assert cells.sh("cat mine ~/mine", name) == f"{name} 1\n" * 2
    cells.sh(f"kill {pid}")

    cells.delete()
    cells.pause(forks[0])
    cells.delete(forks[1])
    cells.resume(forks[0])
    assert cells.sh("cat hard ~/mine", forks[0]) == f"one\n{forks[0]} 1\n"
    assert cells.stored() == [forks[0]]


def test_the_log_has_each_fork_and_what_it_began_with(rig):
    cells = Keeper(rig)
    cells.open(script="echo 1 >f; mkfifo pipe")
    answer = cells.client.ok("POST", "/v1/cells/c/fork")
    [fork], saved = answer["cells"], answer["saved"]["workspace"]
    assert fork["forked_from"] == {"cell_id": "c", "task_id": "c"} and not fork["auto_pause"]
    assert saved["skipped"] == [{"path": "pipe", "reason": "special_file"}]
    [act], [of_parent] = cells.acts("fork"), rig.await_records("cell_saved", task="c")
    [created] = rig.records("transition", task=fork["cell_id"], state="created")
    assert (act["name"], act["forked"]["cell_id"]) == (fork["cell_id"], "c")
    assert of_parent["for"] == "fork"
    for files in (act["forked"], of_parent["saved"], created["cell"]["files"]):
        assert files["workspace"]["sha256"] == saved["sha256"]
    shown = rig.sealcell("audit", "show", "--tenant", "a", "c").stdout
    assert f"fork cell {fork['cell_id']} from c" in shown


def test_a_fork_has_the_files_of_one_moment(rig):
    cells = Keeper(rig)
    cells.open(script=f"head -c 8M /dev/urandom >large; ({COUNTER}) >/dev/null 2>&1 &")
    host.wait_until(lambda: "n" in cells.sh("ls ~").split(), "the counter")
    for _ in range(3):
        [fork] = cells.fork(query="?paused=true")
        first, second = (int(cells.exported(fork, part)["n"]) for part in ("workspace", "tmp"))
        assert first - second in (0, 1)
    host.wait_until(lambda: int(cells.sh("cat n")) > first, "the counter to go on")


def test_a_fork_neither_stops_nor_continues_a_shells_jobs(rig, backend):
    cells = Keeper(rig, backend.name)
    cell = OpenCell(rig, cells.client)
    shell = cell.start(["bash", "--norc", "-i"], tty=True)
    screen = shell.follow()
    shell.send(b"sleep 1000 & until [ $(jobs -sp) ]; do kill -STOP $!; sleep 0.02; done\n")
    shell.send(b"sed -u 's/^/got:/; 2q'\n")
    screen.until(b"Stopped")
    shell.send(b"first\n")
    screen.until(b"got:first")
    for _ in range(5):
        cells.fork(cell.id, "?paused=true")
    shell.send(b"second\necho jobs=$(jobs -rp | wc -l)/$(jobs -sp | wc -l)/$((6 * 7))\n")
    shown = screen.until(b"/42")
    assert b"got:second" in shown and shown.endswith(b"jobs=0/1")
    cells.delete(cell.id)


def test_a_paused_cell_is_forked_without_a_copy_and_stays_paused(rig):
    cells = Keeper(rig, quotas={"kept_cell_bytes": "4MiB"})
    cells.open(script="head -c 2M /dev/urandom >f")
    cells.pause()
    content = cells.exported()
    forks = cells.fork(query="?count=8&paused=true") + cells.fork(query="?paused=true")
    assert cells.states() == dict.fromkeys(["c", *forks], "paused")
    assert len({pack.stat().st_ino for pack in cells.store.glob("*/workspace/1/pack-*")}) == 1
    taken = cells.client.ask("POST", "/v1/cells", {"cell_id": forks[0]})
    assert taken.refusal == (409, "duplicate_task")
    cells.resume()
    cells.sh("truncate -s 5000 f")
    cells.pause()
    assert cells.exported(forks[0]) == content
    cells.delete()
    assert cells.resume(forks[1])["task_id"] == forks[1]
    assert cells.client.ok("GET", f"/v1/cells/{forks[1]}/files/f") == content["f"]


def test_a_fork_of_a_named_workspace_is_a_private_copy(rig):
    cells = Keeper(rig)
    cells.client.run("sh", "-c", "head -c 1M /dev/urandom >old", query="?workspace=w")
    cells.open(script="echo 1 >f", query="?workspace=w")
    before = cells.sh("cksum old f")
    [fork] = cells.fork(auto_pause=True)
    cells.sh("echo 2 >g", fork)
    cells.pause(fork)
    cells.sh("test ! -e g; rm old")
    cells.delete()
    cells.client.ok("POST", "/v1/workspaces/w/prune?keep=1")
    cells.client.ok("DELETE", "/v1/workspaces/w")
    assert "workspace" not in cells.resume(fork)
    assert cells.sh("cksum old f", fork) == before


def test_old_checkpoints_go_but_not_the_one_that_the_sandbox_began_with(rig):
    cells = Keeper(rig)
    cells.open(script="head -c 1M /dev/urandom >~/f")
    before = cells.sh("cksum ~/f")
    cells.pause(), cells.resume()
    cells.sh("mv ~/f /dev/shm")

    def fork_a_while_later():
        for path in cells.store.glob("c/tmp/*/record"):
            old = json.loads(path.read_text()) | {"time": "2000-01-01T00:00:00Z"}
            path.write_text(json.dumps(old))
        cells.delete(*cells.fork(query="?paused=true"))

    for _ in range(4):
        fork_a_while_later()
    host.wait_until(lambda: len(list(cells.store.glob("c/tmp/*/record"))) <= 2, "pruning")
    cells.sh("mv /dev/shm/f ~")
    rig.sealcell("cancel", "--tenant", "a", cells.status()["task_id"])
    cells.await_paused()
    assert len(list(cells.store.glob("c/tmp/*/record"))) == 1
    cells.resume()
    assert cells.sh("cksum ~/f") == before


def test_bad_requests_make_no_fork(rig):
    cells = Keeper(rig, quotas={"cells": 3, "kept_cells": 65})
    cells.open()
    for query in ("count=0", "count=65", "count=x", "count=-1", "paused=1", "other=1"):
        assert cells.post(f"fork?{query}").refusal == (400, "invalid_request")
    for body in (b"[", b"[]", {"cell_id": "d"}, {"command": ["true"]}):
        assert cells.post("fork", body=body).refusal == (400, "invalid_request")
    assert cells.post("fork", body={"limits": {"pids": 9999}}).refusal == (403, "widens_policy")
    assert cells.post("fork?policy=none").refusal == (403, "unknown_policy")
    assert cells.post("fork?count=3").refusal == (429, "full")
    assert cells.states() == {"c": "running"} and cells.acts("fork") == []
    assert len(cells.fork(query="?count=64&paused=true")) == 64
    assert cells.post("fork?paused=true").refusal == (403, "cell_quota")


def test_a_fork_that_cannot_start_stays_paused(rig):
    cells = Keeper(rig)
    cells.open(script="head -c 3M /dev/urandom >~/f")
    [fork] = cells.post("fork", body={"limits": {"disk_bytes": 1 << 20}}).json["cells"]
    assert fork["state"] == "paused" and "'disk'" in fork["error"]["message"]
    cells.resume(fork["cell_id"], limits={})
    cells.sh("test -s ~/f", fork["cell_id"])


@pytest.mark.only_on("root")
def test_large_workspaces_share_one_unpacked_copy(rig, backend):
    cells = Keeper(rig, backend.name, "limits { disk 64MiB; memory 1GiB }")
    cells.open(script=MANY)

    def copies():
        return [(each / "files").stat().st_ino for each in host.entries(cells.store / ".lower")]

    first, second = cells.fork(query="?count=2")
    [shared] = copies()
    cells.sh("echo first >many/1", first)
    cells.sh("cd many; echo new >1; rm -r d 2; echo file >d; mkdir -p e/e; ln 3 e/3; chmod 500 e")
    changed = cells.sh(SURVEY)
    [third] = cells.fork()
    assert copies() == [shared] and cells.sh(SURVEY, third) == changed
    assert cells.sh('find . ! -uid "$(id -u)"; echo more >>many/1', third) == ""
    changed = cells.sh(SURVEY, third)
    cells.pause(third)
    cells.resume(third)
    assert copies() == [shared] and cells.sh(SURVEY, third) == changed

    # Its copy is replaced, and then it is removed, while forks still use the old one.
    cells.sh("head -c 9M /dev/urandom >large; seq 2000 4100 | xargs touch")
    [fourth] = cells.fork()
    assert len(copies()) == 2
    cells.delete()
    assert cells.sh("cat many/1 many/d/f", second) == "old\nold\n"
    assert cells.sh("cat many/1; ls | wc -l", fourth) == "new\n2103\n"
    for name in (first, second, third, fourth):
        cells.delete(name)
    assert copies() == []
