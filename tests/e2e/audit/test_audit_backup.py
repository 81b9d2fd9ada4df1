"""`audit backup`, and restoring from one."""

import json
import shutil
import stat
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

from conftest import Sealcell
from e2e.audit.test_audit import json_of, output_of
from support import host
from support.audit_model import Log
from support.tampering import edit_database


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_backups_made_while_tasks_run_are_prefixes_of_the_log(sealcell, tmp_path):
    assert sealcell("run", "--", "true").returncode == 0
    stop = threading.Event()

    def run_tasks():
        while not stop.is_set():
            assert sealcell("run", "--", "true").returncode == 0

    with ThreadPoolExecutor(2) as pool:
        runners = [pool.submit(run_tasks) for _ in range(2)]
        try:
            made = []
            for number in range(4):
                made.append(json_of(sealcell, "backup", "--with-key", tmp_path / str(number)))
                output_of(sealcell, "rotate")
        finally:
            stop.set()
        for runner in runners:
            runner.result()
    export = output_of(sealcell, "export").splitlines()
    for number, backup in enumerate(made):
        copy = Sealcell(tmp_path / str(number))
        assert output_of(copy, "export").splitlines() == export[: backup["records"]]
        assert output_of(copy, "checkpoint") == backup["checkpoint"]
        output_of(copy, "rotate")  # so it has the key of its own time


def test_a_restored_log_closes_its_open_task_and_goes_on(sealcell, tmp_path):
    command = [sealcell.program, "run", "--task-id", "open", "--", "cat"]
    with subprocess.Popen(command, env=sealcell.env, stdin=subprocess.PIPE):
        host.wait_until(lambda: len(sealcell.records()) >= 3, "the task to run")
        backup = json_of(sealcell, "backup", tmp_path / "backup")
    key = output_of(sealcell, "key").strip()
    (tmp_path / "then").write_text(backup["checkpoint"])
    restored = Sealcell(tmp_path / "restored")
    restored.state.mkdir(0o700)
    shutil.copytree(tmp_path / "backup/audit", restored.state / "audit")
    assert "put this log's key there" in restored("run", "--", "true").stderr
    shutil.copy(sealcell.state / "audit/signing.key", restored.state / "audit")
    assert restored("recover").stdout == "open: destroyed\n"
    assert restored("run", "--", "true").returncode == 0
    assert "used before" in restored("run", "--task-id", "open", "--", "true").stderr
    verdict = json_of(restored, "verify", "--key", key, "--since", tmp_path / "then")
    assert (verdict["tasks"], verdict["unfinished"]["count"]) == (2, 0)


def test_a_backup_is_private_and_has_the_key_only_on_request(sealcell, tmp_path):
    log = Log().task("a").install(sealcell.state)
    whole, public = tmp_path / "whole", tmp_path / "file:a?b%"
    assert "has the signing key" in output_of(sealcell, "backup", "--with-key", whole, umask=0)
    assert names_in(whole) == ["audit", "audit/log.db", "audit/signing.key"]
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o77 for path in (whole, *whole.rglob("*")))
    public.mkdir()
    assert "audit/signing.key" in output_of(sealcell, "backup", public.name, cwd=tmp_path)
    assert names_in(public) == ["audit", "audit/log.db"]
    assert json_of(Sealcell(public), "verify", "--key", log.key)["records"] == 6


def test_a_backup_replaces_no_log_and_keeps_no_damaged_one(sealcell, tmp_path):
    def refusal(folder):
        done = sealcell("audit", "backup", "--json", folder)
        assert done.returncode == 2
        return json.loads(done.stdout)["error"]["code"]

    assert refusal(tmp_path / "new") == "no_audit_log"
    Log().task("a").install(sealcell.state)
    output_of(sealcell, "backup", tmp_path / "good")
    assert refusal(tmp_path / "good") == refusal(sealcell.state) == "invalid_usage"
    (tmp_path / "link").symlink_to(sealcell.state)
    assert refusal(tmp_path / "link/inside") == "invalid_usage"
    assert not (sealcell.state / "inside").exists()
    (sealcell.state / "audit/size").write_text("7\n")
    assert refusal(tmp_path / "new") == "audit_damaged"
    (sealcell.state / "audit/size").unlink()
    edit_database(sealcell, "DELETE FROM records WHERE seq = 3")
    assert refusal(tmp_path / "new") == "audit_damaged"
    assert not (tmp_path / "new").exists()
