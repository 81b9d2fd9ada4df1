"""`audit erase`: what goes, what stays, and what it refuses."""

import json
import os
import random
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from e2e.audit.test_audit import json_of, output_of
from e2e.audit.test_audit_keys import interrupted, run_task, verify_export
from e2e.audit.test_audit_secrets import files_with
from e2e.audit.test_audit_verify import damage_in, verdict_of
from support.audit_model import POLICY, WHOLE_LIFE, Log
from support.box import PIPES
from support.host import wait_until
from support.kept_rig import Keeper
from support.mcp import Server
from support.service_rig import rig_fixture  # noqa: F401
from support.tampering import edit_database

CANARY = "canary7f3a"
PERSONAL = {"created": {"command": ["mail", CANARY]}, "destroying": {"denials": [CANARY]}}


def erase(sealcell, task, *options):
    return json_of(sealcell, "erase", task, "--reason", "request 7", *options)


def refusal(sealcell, task, *options):
    done = sealcell("audit", "erase", task, "--reason", "why", "--json", *options)
    assert done.returncode != 0
    return json.loads(done.stdout)["error"]


def run(sealcell, task, *options, command=("true",)):
    done = run_task(sealcell, "--task-id", task, *options, command=command)
    assert done.returncode == 0, done.stderr


def erased_tasks(verdict):
    return [erasure["task"] for erasure in verdict["erasures"]["records"]]


def left(reply, kind):
    return [item["name"] for item in reply["left"] if item["kind"] == kind]


@pytest.fixture
def log(sealcell):
    """A store of version 1. `long` runs from record 6 to record 17."""
    log = Log().task("a").task("long", WHOLE_LIFE[:3], **PERSONAL).task("b")
    return log.task("long", WHOLE_LIFE[3:], **PERSONAL).task("c").install(sealcell.state)


def test_no_text_of_the_task_is_left_and_an_older_checkpoint_still_verifies(sealcell, tmp_path):
    folder = tmp_path / CANARY
    folder.mkdir()
    (folder / f"{CANARY}.bin").write_bytes(bytes(20 << 20))  # large enough to be cached
    policy = f"""filesystem {{ read "{folder}" }}
        network {{ allow "{CANARY}.example.org" port 18443 at "127.0.0.1" }}"""
    options = ["--label", f"user={CANARY}", "--with", policy, "--input", folder, "--record"]
    options += ["--artifact", "*.txt", "--output", tmp_path / "out", "--record-limit", "64MiB"]
    run(sealcell, "before", command=("echo", "stays"))
    run(sealcell, "t", *options, command=("sh", "-c", f"echo {CANARY} | tee {CANARY}.txt"))
    assert sealcell("replay", "t", cwd=tmp_path).returncode == 0
    again = sealcell.records()[-1]["task"]
    run(sealcell, "cached", "--input", folder)
    (tmp_path / "since").write_text(output_of(sealcell, "checkpoint"))
    key, before = output_of(sealcell, "key").strip(), sealcell.records()
    assert {"log.db-wal", "data", "index"} <= set(files_with(sealcell, CANARY))

    reply = erase(sealcell, "t")
    assert files_with(sealcell, CANARY) == []
    assert [erasure["task"] for erasure in reply["erasures"]] == ["t", again]
    assert {"kind": "recording", "name": "t"} in reply["removed"]
    verdict = verdict_of(sealcell, "--key", key, "--since", tmp_path / "since")
    first = verdict["erasures"]["records"][-1]
    assert (first["task"], first["reason"]) == ("t", "request 7")
    assert first["caller"] == {"uid": os.getuid()}
    assert "request 7" in output_of(sealcell, "verify")
    after = sealcell.records()
    for old, new in zip(before, after):
        assert new == old or (old["task"] in ("t", again) and "salt" not in new)
        assert (new.get("state"), new.get("cleanup")) == (old.get("state"), old.get("cleanup"))
    export = output_of(sealcell, "export", text=False)
    verdict = verify_export(sealcell, export, output_of(sealcell, "checkpoint"), key)
    assert erased_tasks(verdict) == [again, "t"]
    for form in ((), ("--dsse",)):
        (tmp_path / "receipt").write_text(output_of(sealcell, "receipt", "t", *form))
        verdict = verdict_of(sealcell, "--receipt", tmp_path / "receipt", "--key", key)
        assert verdict["verified"] and erased_tasks(verdict) == ["t"]
    assert json_of(sealcell, "receipt", "before")["v"] == 1
    assert run_task(sealcell, "--task-id", "t").returncode != 0
    run(sealcell, "later", "--with", policy)
    assert verdict_of(sealcell)["verified"]


def test_a_project_s_paths_go_from_the_records_of_its_undos(sealcell, tmp_path):
    project = tmp_path / f"{CANARY}-project"
    project.mkdir()
    run(sealcell, "t", "--project", project, command=("touch", f"{CANARY}-file"))
    for _ in range(2):
        assert sealcell("project", "undo", project).returncode == 0
    run(sealcell, "other", "--project", project)
    assert sealcell("project", "forget", project).returncode == 0
    assert left(erase(sealcell, "t"), "project") == [str(project)]
    assert files_with(sealcell, f"{CANARY}-file") == []
    assert str(project) in [record.get("name") for record in sealcell.records()]
    erase(sealcell, "other")
    assert files_with(sealcell, CANARY) == []
    assert verdict_of(sealcell)["verified"]
    for words, option in (
        (("export", "--tenant", "default"), "--tenant-export"),
        (("receipt", "t"), "--receipt"),
    ):
        (tmp_path / "file").write_text(output_of(sealcell, *words))
        assert verdict_of(sealcell, option, tmp_path / "file")["verified"]


@pytest.mark.parametrize("is_used_again", [False, True])
def test_forgetting_an_erased_project_does_not_record_its_path(sealcell, tmp_path, is_used_again):
    project = tmp_path / f"{CANARY}-project"
    project.mkdir()
    run(sealcell, "t", "--project", project, command=("touch", "file"))
    erase(sealcell, "t")
    if is_used_again:
        run(sealcell, "other", "--project", project)
    assert sealcell("project", "forget", project).returncode == 0
    names = [record["name"] for record in sealcell.records() if "name" in record]
    assert set(names) == {str(project) if is_used_again else "(erased)"}
    assert is_used_again or files_with(sealcell, CANARY) == []


def test_a_service_s_task_and_each_sandbox_of_a_cell_are_erased_while_it_runs(rig):
    cells, sealcell = Keeper(rig), rig.sealcell
    request = {"task_id": "t", "command": ["echo", CANARY], "labels": {"user": CANARY}}
    for client in (cells.client, rig.client("b")):
        client.ok("POST", "/v1/tasks", request)
        request = {"task_id": "t", "command": ["echo", "of b"]}
    cells.open(script=f"echo {CANARY} >{CANARY}", env={"A": CANARY}, labels={"user": CANARY})
    cells.pause()
    assert "delete the cell" in refusal(sealcell, "c", "--tenant", "a")["message"]
    cells.resume()
    cells.sh(f"cat {CANARY}")
    (fork,) = cells.fork()
    cells.delete(fork)
    cells.delete()
    stale = next((sealcell.state / "queue-1").iterdir()) / "a:t"
    stale.write_text(CANARY)

    assert erase(sealcell, "t", "--tenant", "a")["removed"] == [{"kind": "spool", "name": "t"}]
    reply = erase(sealcell, "c", "--tenant", "a")
    assert len(reply["erasures"]) == 2 and left(reply, "fork") == [fork]
    erase(sealcell, fork, "--tenant", "a")
    assert files_with(sealcell, CANARY) == []
    result = cells.client.ok("GET", "/v1/tasks/t")
    assert (result["from_log"], result["exit_code"]) == (True, 0)
    assert rig.client("b").ok("GET", "/v1/tasks/t")["stdout"] == "of b\n"
    assert cells.client.ok("POST", "/v1/tasks", {"command": ["true"]})["exit_code"] == 0
    (rig.box.home / "own").write_text(output_of(sealcell, "export", "--tenant", "a"))
    assert verdict_of(sealcell, "--tenant-export", rig.box.home / "own")["erasures"]["count"] == 4


def test_bad_requests_change_nothing(sealcell, tmp_path):
    log = Log().task("a").task("open", WHOLE_LIFE[:3]).install(sealcell.state)
    (tmp_path / "export").write_bytes(log.export())
    for reason in ((), ("--reason", " "), ("--reason", "x" * 1025), ("--reason", "\udcff")):
        done = sealcell("audit", "erase", "a", *reason)
        assert done.returncode == 2 and "--reason" in done.stderr
    assert refusal(sealcell, "open")["code"] == "task_unfinished"
    assert refusal(sealcell, "none")["code"] == "unknown_task"
    assert refusal(sealcell, "a", "--tenant", "other")["code"] == "unknown_task"
    assert refusal(sealcell, "a", "--wait", "soon")["code"] == "invalid_usage"
    for path in (tmp_path / "export", tmp_path / "absent", tmp_path):
        assert refusal(sealcell, "a", "--archive", path)["code"] == "invalid_usage"
    assert output_of(sealcell, "export", text=False) == log.export()


def test_a_damaged_log_is_not_signed_over(sealcell, log):
    edit_database(sealcell, "UPDATE records SET line = replace(line, 'mail', 'true')")
    assert refusal(sealcell, "long")["code"] == "audit_damaged"
    assert damage_in(verdict_of(sealcell)) == ("hash", 6)


def test_a_second_erasure_adds_no_record(sealcell, log):
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda _: erase(sealcell, "long"), range(3)))
    assert sorted(len(reply["erasures"]) for reply in replies) == [0, 0, 1]
    assert verdict_of(sealcell)["erasures"]["count"] == 1


def test_an_export_must_reach_the_erasure_of_its_stubs(sealcell, log, tmp_path):
    erase(sealcell, "long")
    (tmp_path / "old").write_text(log.checkpoint(6))
    assert output_of(sealcell, "export", "--up-to", tmp_path / "old").count("\n") == 6
    (tmp_path / "old").write_text(log.checkpoint(7))
    done = sealcell("audit", "export", "--up-to", tmp_path / "old")
    assert (done.returncode, done.stdout) == (2, "") and "older than an erasure" in done.stderr


def test_a_reader_of_the_old_text_is_an_error_until_it_has_gone(sealcell, log):
    with closing(sqlite3.connect(sealcell.state / "audit/log.db")) as reader:
        reader.execute("BEGIN").execute("SELECT count(*) FROM records")
        assert "run the command again" in refusal(sealcell, "long", "--wait", 0)["message"]
        assert CANARY in reader.execute("SELECT line FROM records WHERE seq = 6").fetchone()[0]
    assert erase(sealcell, "long")["erasures"] == []
    assert files_with(sealcell, CANARY) == []


@pytest.mark.parametrize("seed", range(3))
def test_text_in_every_kind_of_unused_space_is_wiped(sealcell, log, seed):
    """Rows that move and go without secure_delete leave text in gaps, blocks and free pages."""
    chance = random.Random(seed)
    with closing(sqlite3.connect(sealcell.state / "audit/log.db")) as db:
        db.executescript("PRAGMA secure_delete=OFF; CREATE TABLE t(a); CREATE INDEX i ON t(a)")
        for _ in range(1500):
            text = chance.choice((CANARY, "kept")) * chance.choice((1, 9, 90, 400, 1100))
            db.execute("REPLACE INTO t(rowid, a) VALUES(?, ?)", (chance.randrange(300), text))
        db.execute("DELETE FROM t WHERE instr(a, ?)", (CANARY,))
        db.commit()
        rows = db.execute("SELECT * FROM t").fetchall()
    erase(sealcell, "long")
    assert files_with(sealcell, CANARY) == []
    with closing(sqlite3.connect(sealcell.state / "audit/log.db")) as db:
        assert db.execute("SELECT * FROM t").fetchall() == rows
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_tasks_that_run_meanwhile_lose_nothing(sealcell):
    for number in range(4):
        run(sealcell, f"old{number}", command=("echo", CANARY))
    with ThreadPoolExecutor(3) as pool:
        tasks = [pool.submit(run, sealcell, f"new{number}") for number in range(24)]
        for number in range(4):
            erase(sealcell, f"old{number}")
    assert [task.result() for task in tasks] == [None] * 24
    assert (verdict_of(sealcell)["tasks"], files_with(sealcell, CANARY)) == (28, [])


@pytest.mark.parametrize("call", ["fdatasync", "fsync", "rename,renameat,renameat2", "ftruncate"])
def test_a_killed_erasure_leaves_a_sound_log_and_is_finished_by_the_next(sealcell, log, call):
    archive = sealcell.state / "old"
    output_of(sealcell, "archive", "--keep", 14, archive)
    args = ("erase", "long", "--reason", "why", "--archive", archive)
    for _ in interrupted(sealcell, call, "signal=KILL", *args):
        assert verdict_of(sealcell)["verified"]
        assert verdict_of(sealcell, "--archive", archive)["verified"]
        warning = sealcell("audit", "verify").stderr
        if erased_tasks(verdict_of(sealcell)) and files_with(sealcell, CANARY):
            assert "erasure of task long has not finished" in warning and str(archive) in warning
        output_of(sealcell, *(args[:-2] if warning else args))
        assert files_with(sealcell, CANARY) == []
        assert not list(sealcell.state.glob("old.*"))
        assert sealcell("audit", "verify").stderr == ""


def test_archiving_wipes_what_it_frees(sealcell, tmp_path):
    log = Log()
    for number in range(8):
        log.task(f"t{number}", created={"command": [CANARY * 900]})
    log.task("last").install(sealcell.state)
    assert json_of(sealcell, "archive", "--keep", 6, tmp_path / "old")["wiped"]
    assert files_with(sealcell, CANARY) == []


def joined(sealcell, key, *archives):
    export = b"".join(path.read_bytes() for path in archives)
    export += output_of(sealcell, "export", text=False)
    return verify_export(sealcell, export, output_of(sealcell, "checkpoint"), key)


def test_an_archive_with_only_a_later_sandbox_of_the_cell_is_named_as_left(rig, tmp_path):
    cells, sealcell = Keeper(rig), rig.sealcell
    first, second, third = (tmp_path / name for name in "123")
    cells.open()
    cells.pause()
    output_of(sealcell, "archive", "--keep", 0, first)
    cells.resume()
    cells.sh(f"echo {CANARY}")
    cells.delete()
    output_of(sealcell, "archive", "--keep", 0, second)
    cells.client.run("true")
    output_of(sealcell, "archive", "--keep", 0, third)
    options = ["c", "--tenant", "a", "--archive"]
    assert str(first) in refusal(sealcell, *options[:-1])["message"]
    assert left(erase(sealcell, *options, first), "archive") == [str(second)]
    assert left(erase(sealcell, *options, second), "archive") == []
    assert CANARY not in second.read_text()
    assert left(erase(sealcell, *options, first), "archive") == []


def test_an_archive_that_may_have_a_replay_is_named_as_left(sealcell, tmp_path):
    before, first, second = (tmp_path / name for name in "012")
    run(sealcell, "earlier")
    output_of(sealcell, "archive", "--keep", 0, before)
    run(sealcell, "plain")
    run(sealcell, "t", "--record", command=("echo", CANARY))
    count = len(sealcell.records())
    assert sealcell("replay", "t").returncode == 0
    output_of(sealcell, "archive", "--keep", len(sealcell.records()) - count, first)
    output_of(sealcell, "archive", "--keep", 0, second)
    assert left(erase(sealcell, "plain", "--archive", first), "archive") == []
    assert left(erase(sealcell, "t", "--archive", first), "archive") == [str(second)]
    assert left(erase(sealcell, "t", "--archive", second), "archive") == []
    assert CANARY not in first.read_text() + second.read_text()


def test_a_task_that_spans_the_cut_is_erased_from_each_side_in_turn(sealcell, log, tmp_path):
    archive = tmp_path / "old"
    output_of(sealcell, "archive", "--keep", 14, archive)
    archive.chmod(0o640)
    for _ in range(2):
        assert left(erase(sealcell, "long"), "archive") == [str(archive)]
    assert files_with(sealcell, CANARY) == []
    assert erased_tasks(joined(sealcell, log.key)) == ["long"]
    assert joined(sealcell, log.key, archive)["verified"]

    assert left(erase(sealcell, "long", "--archive", archive), "archive") == []
    assert CANARY not in archive.read_text() and archive.stat().st_mode & 0o777 == 0o640
    assert erased_tasks(verdict_of(sealcell, "--archive", archive, "--key", log.key)) == ["long"]
    assert joined(sealcell, log.key, archive)["erasures"]["count"] == 2
    output_of(sealcell, "archive", "--keep", 0, tmp_path / "next")
    assert verdict_of(sealcell, "--archive", tmp_path / "next", "--key", log.key)["verified"]
    assert joined(sealcell, log.key, archive, tmp_path / "next")["verified"]


@pytest.mark.parametrize("keep", [18, 17, 9, 8, 1, 0])
def test_an_erased_task_can_be_archived_at_any_cut(sealcell, log, tmp_path, keep):
    erase(sealcell, "long")
    output_of(sealcell, "archive", "--keep", keep, tmp_path / "old")
    assert erased_tasks(verdict_of(sealcell, "--archive", tmp_path / "old")) == ["long"]
    assert verdict_of(sealcell)["verified"] and joined(sealcell, log.key)["verified"]
    assert erased_tasks(joined(sealcell, log.key, tmp_path / "old")) == ["long"]


def test_archives_still_join_after_one_is_signed_again_by_a_newer_key(sealcell, log, tmp_path):
    one, two, three, both = (tmp_path / name for name in ("one", "two", "three", "both"))
    output_of(sealcell, "archive", "--keep", 18, one)
    output_of(sealcell, "archive", "--keep", 7, two)
    output_of(sealcell, "rotate")
    assert str(one) in refusal(sealcell, "a")["message"]
    erase(sealcell, "a", "--archive", one)
    assert joined(sealcell, log.key, one, two)["verified"]
    both.write_bytes(one.read_bytes() + two.read_bytes())
    assert damage_in(verdict_of(sealcell, "--archive", both, "--key", log.key))[0] == "signature"
    output_of(sealcell, "rotate")
    output_of(sealcell, "archive", "--keep", 6, three)
    both.write_bytes(both.read_bytes() + three.read_bytes())
    assert erased_tasks(verdict_of(sealcell, "--archive", both, "--key", log.key)) == ["a"]
    assert "joined" in refusal(sealcell, "long", "--archive", both)["message"]


def test_a_policy_goes_with_the_last_task_that_needs_it(sealcell, tmp_path):
    Log().task("a").task("b").task("c").install(sealcell.state)
    output_of(sealcell, "archive", "--keep", 12, tmp_path / "old")
    for task in "bc":
        assert left(erase(sealcell, task), "policy") == [POLICY["sha256"]]
    assert json_of(sealcell, "receipt", "b")["snapshot"]
    (erasure,) = erase(sealcell, "a", "--archive", tmp_path / "old")["erasures"]
    assert erasure["snapshot"] == POLICY["sha256"]
    assert json_of(sealcell, "receipt", "b")["snapshot"] is None
    assert verdict_of(sealcell)["verified"]


def test_an_archive_that_would_keep_the_text_or_is_another_log_s_is_refused(sealcell, tmp_path):
    Log().task("a", **PERSONAL).task("b").install(sealcell.state)
    output_of(sealcell, "archive", "--keep", 6, tmp_path / "old")
    os.link(tmp_path / "old", tmp_path / "hard")
    assert "hard links" in refusal(sealcell, "a", "--archive", tmp_path / "old")["message"]
    (tmp_path / "hard").unlink()
    (tmp_path / "soft").symlink_to("old")
    erase(sealcell, "a", "--archive", tmp_path / "soft")
    assert CANARY not in (tmp_path / "old").read_text()
    (sealcell.state / "audit").rename(tmp_path / "aside")
    Log().task("a").task("b").install(sealcell.state)
    assert "of this log" in refusal(sealcell, "a", "--archive", tmp_path / "old")["message"]


def test_a_failed_a_recovered_and_an_mcp_task_leave_no_text(sealcell, tmp_path):
    label = ("--label", f"user={CANARY}")
    assert sealcell("run", *label, "--", f"/{CANARY}/absent").returncode == 127
    missing = ("--with", f'filesystem {{ read "/{CANARY}" }}', "--input", tmp_path / CANARY)
    assert sealcell("run", *label, *missing, "--", "true").returncode == 125
    line = [sealcell.program, "run", *label, "--", "sh", "-c", "echo up; sleep 60", CANARY]
    with subprocess.Popen(line, env=sealcell.env, **PIPES) as task:
        assert task.stdout.readline() == b"up\n"
        task.kill()
    assert sealcell("recover").returncode == 0
    server = Server([sealcell.program, "mcp", *label], sealcell.env, tmp_path)
    try:
        server.ask("initialize", protocolVersion="2025-11-25")
        server.call("write_file", path=f"{CANARY}/{CANARY}", content=CANARY)
        server.run(f"cat {CANARY}/*; unshare -U /{CANARY}; true")
    finally:
        server.finish()
    assert {"failed", "crashed"} <= {record.get("state") for record in sealcell.records()}
    for task in json_of(sealcell, "log", *label)["tasks"]:
        erase(sealcell, task["task"])
    assert files_with(sealcell, CANARY) == [] == list(sealcell.state.rglob(f"*{CANARY}*"))
    assert verdict_of(sealcell)["verified"]


def test_a_cell_s_files_and_commands_go_and_its_pool_goes_on(rig):
    (client,), sealcell = rig.serve({"a": {}}), rig.sealcell
    wait_until(lambda: client.metric("pool_ready") > 0, "a spare")
    client.ok("POST", "/v1/cells", {"cell_id": "c"})
    client.ok("PUT", f"/v1/cells/c/files/{CANARY}/{CANARY}", CANARY.encode())
    client.ask("PUT", f"/v1/cells/c/files/{CANARY}/{CANARY}/under-a-file", b"")
    client.ask("POST", "/v1/cells/c/exec", {"command": [CANARY], "cwd": CANARY})
    client.run_in("c", "cat", CANARY, cwd=CANARY, env={CANARY: CANARY}, labels={CANARY: CANARY})
    client.ok("DELETE", f"/v1/cells/c/files/{CANARY}/{CANARY}")
    client.ok("DELETE", "/v1/cells/c")
    assert client.ask("PUT", f"/v1/cells/c/files/{CANARY}", b"").status >= 400
    assert client.ask("GET", f"/v1/{CANARY}?{CANARY}").status == 404
    refused = {"command": [CANARY], "labels": {CANARY: CANARY}, "limits": {"pids": 99999}}
    assert client.ask("POST", "/v1/tasks", refused).status == 403
    rig.await_records("refused", code="widens_policy")
    wait_until(lambda: client.metric("pool_ready") > 0, "a spare")
    assert erase(sealcell, "c", "--tenant", "a")["erasures"][0]["snapshot"]
    assert files_with(sealcell, CANARY) == [] == list(sealcell.state.rglob(f"*{CANARY}*"))
    assert client.ask("GET", "/v1/audit/export").status == 200
    assert client.run("true")["exit_code"] == 0
    assert client.ask("GET", "/v1/audit/export").status == 200


@pytest.mark.parametrize("offset, value", [(5, 4090), (1, 2048)], ids=["cells", "free block"])
def test_a_page_that_calls_its_rows_unused_is_not_wiped(sealcell, log, offset, value):
    path = sealcell.state / "audit/log.db"
    data = bytearray(path.read_bytes())
    at = data.index(CANARY.encode()) // 4096 * 4096 + offset
    data[at : at + 2] = value.to_bytes(2, "big")
    path.write_bytes(data)
    assert refusal(sealcell, "long")["code"] == "audit_damaged"
    assert sealcell("audit", "archive", "--keep", 99, sealcell.state / "old").returncode == 2
    assert path.read_bytes() == data


def test_a_link_in_the_place_of_a_task_s_file_is_not_followed(sealcell, log, tmp_path):
    output_of(sealcell, "archive", "--keep", 14, tmp_path / "old")
    (tmp_path / "other").write_text("another's")
    (tmp_path / "old.erasing").symlink_to("other")
    erase(sealcell, "long", "--archive", tmp_path / "old")
    assert (tmp_path / "other").read_text() == "another's" and not (tmp_path / "old").is_symlink()


def test_a_failed_copy_or_removal_of_a_cell_names_none_of_its_files(sealcell):
    log = Log().task("c").task("d")

    def failed(action, name, text, tenant="default", **more):
        act = {"type": "store", "kind": "cell", "id": "1", "phase": "failed", "action": action}
        log.add(**act, name=name, tenant_name=tenant, message=f"cannot read {text}", **more)

    failed("remove", "c", CANARY)
    failed("fork", "never-ran", CANARY, forked={"cell_id": "c", "task_id": "c"})
    failed("remove", "d", "another cell's")
    failed("remove", "c", "another tenant's", tenant="other")
    log.install(sealcell.state)
    erase(sealcell, "c")
    assert files_with(sealcell, CANARY) == []
    assert sealcell.records()[14:16] == log.records[14:]
    (sealcell.state / "own").write_text(output_of(sealcell, "export", "--tenant", "default"))
    assert verdict_of(sealcell, "--tenant-export", sealcell.state / "own")["verified"]
    assert verdict_of(sealcell)["verified"]


def test_a_backup_made_before_the_wipe_has_no_erased_text(sealcell, log, tmp_path):
    with closing(sqlite3.connect(sealcell.state / "audit/log.db")) as db:
        db.executescript(
            f"""PRAGMA secure_delete=OFF; CREATE TABLE t(a);
            INSERT INTO t VALUES('{CANARY * 9000}'); DROP TABLE t; BEGIN; SELECT * FROM records"""
        )
        assert "run the command again" in refusal(sealcell, "long", "--wait", 0)["message"]
        output_of(sealcell, "backup", tmp_path / "backup")
    assert CANARY.encode() not in (tmp_path / "backup/audit/log.db").read_bytes()
