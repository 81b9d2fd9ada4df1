"""The commands that read the audit log, and the log that real tasks leave."""

import json
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.audit_model import WHOLE_LIFE, Log, check_export
from support.tampering import edit_database

READING_COMMANDS = [("log",), ("show", "a"), ("export",), ("checkpoint",), ("key",), ("verify",)]


def output_of(sealcell, *args, **options):
    done = sealcell("audit", *args, **options)
    assert done.returncode == 0, (done.stdout, done.stderr)
    return done.stdout


def json_of(sealcell, *args):
    return json.loads(output_of(sealcell, *args, "--json"))


def test_export_checkpoint_and_key_print_what_was_signed(sealcell):
    log = Log().task("a").install(sealcell.state)
    assert output_of(sealcell, "export", text=False) == log.export()
    assert output_of(sealcell, "checkpoint") == log.checkpoint()
    assert output_of(sealcell, "key") == log.key + "\n"
    assert json_of(sealcell, "export") == {"records": log.records}
    assert json_of(sealcell, "key") == {"key": log.key, "origin": log.origin}
    assert json_of(sealcell, "checkpoint") == {
        "checkpoint": log.checkpoint(),
        "origin": log.origin,
        "size": 6,
        "root": log.checkpoint().split("\n")[2],
    }


def test_an_export_can_stop_at_a_checkpoint_of_the_same_log(sealcell, tmp_path):
    log = Log().task("a").task("b").install(sealcell.state)
    saved = tmp_path / "checkpoint"
    saved.write_text(log.checkpoint(6))
    assert output_of(sealcell, "export", "--up-to", saved, text=False) == Log().task("a").export()
    for other in (Log(origin="example.org/other"), log.task("c")):
        saved.write_text(other.checkpoint())
        done = sealcell("audit", "export", "--up-to", saved)
        assert (done.returncode, done.stdout) == (2, "")


def test_log_has_a_row_for_each_task_with_unfinished_ones_last(sealcell):
    log = Log().task("open", WHOLE_LIFE[:3], every={"tenant": "acme"})
    log.task("a", created={"command": ["sh", "-c", "exit 3"]}, collecting={"exit_code": 3})
    log.install(sealcell.state)
    assert [" ".join(row.split()) for row in output_of(sealcell, "log").splitlines()] == [
        "STARTED TASK POLICY BACKEND OUTCOME STATE COMMAND",
        "2030-01-02T03:04:05Z a medium namespace exit 3 destroyed sh -c 'exit 3'",
        "2030-01-02T03:04:05Z open (acme) medium namespace - running make test",
    ]
    tasks = json_of(sealcell, "log")["tasks"]
    assert [(t["task"], t["first"], t["last"]) for t in tasks] == [("a", 3, 8), ("open", 0, 2)]


def test_show_gives_the_timeline_of_one_tenants_task(sealcell):
    log = Log().task("a").task("a", ("created",), every={"tenant": "acme"}).install(sealcell.state)
    shown = output_of(sealcell, "show", "a")
    headings = [line.split()[1] for line in shown.splitlines() if line.startswith("2030")]
    assert tuple(headings) == WHOLE_LIFE
    assert "make test" in shown and "gone: workspace, /tmp/w (lstat)" in shown
    assert json_of(sealcell, "show", "a", "--tenant", "acme")["records"] == log.records[6:]
    unknown = sealcell("audit", "show", "b", "--json")
    assert (unknown.returncode, json.loads(unknown.stdout)["error"]["code"]) == (1, "unknown_task")


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE task_records SET seq = seq + 6, state = '' WHERE task = 'a'",
        "UPDATE task_records SET tenant = 'acme', state = 'crashed'",
        "DELETE FROM task_records WHERE task_seq > 2",
    ],
)
def test_an_edited_index_cannot_change_what_is_displayed(sealcell, edit):
    Log().task("a").task("b").install(sealcell.state)
    views = [("log",), ("show", "a"), ("log", "--tenant", "default", "--outcome", "destroyed")]
    before = [output_of(sealcell, *view) for view in views]
    edit_database(sealcell, edit)
    assert [output_of(sealcell, *view) for view in views] == before and all(before)


@pytest.mark.parametrize("command", ["log", "export"])
def test_a_listing_that_meets_damage_is_still_one_json_object(sealcell, command):
    Log().task("a").task("b").install(sealcell.state)
    edit_database(sealcell, "UPDATE records SET line = 'oops' WHERE seq = 7")
    done = sealcell("audit", command, "--json")
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (2, "audit_damaged")


def test_text_from_records_cannot_drive_a_terminal(sealcell):
    hostile = "\x1b[2J\r\nforged\x9b\N{RIGHT-TO-LEFT OVERRIDE}"
    fields = {"command": [hostile, {"base64": "G/8="}, "\0\x1b"], hostile: {hostile: [hostile]}}
    Log().task(hostile, ("created",), created=fields | {"backend": hostile}).install(sealcell.state)
    for args in [("log",), ("show", hostile), ("verify",)]:
        lines = output_of(sealcell, *args, text=False).decode().split("\n")
        assert all(line.isprintable() and not line.startswith("forged") for line in lines)
        assert any("\\x1b[2J" in line for line in lines)


def test_before_the_first_task_reading_creates_nothing(sealcell):
    statuses = {args[0]: sealcell("audit", *args).returncode for args in READING_COMMANDS}
    assert statuses == {"log": 0, "export": 0, "show": 2, "checkpoint": 2, "key": 2, "verify": 2}
    assert json_of(sealcell, "log") == {"tasks": []}
    assert not sealcell.state.exists()


def run_task(sealcell, *command):
    done = sealcell("run", "--json", "--", *command)
    assert done.returncode == 0, (done.stdout, done.stderr)
    return json.loads(done.stdout)


def checked_records(sealcell):
    export = output_of(sealcell, "export", text=False)
    return check_export(export, output_of(sealcell, "checkpoint"), output_of(sealcell, "key"))


def contents_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "log.db-shm"}


def in_mount_namespace(sealcell, script, *args):
    """Runs a script with the program as $0, where its mounts are seen by nothing else."""
    command = ["unshare", "--mount", "sh", "-ec", script, sealcell.program, *args]
    return subprocess.run(command, env=sealcell.env, capture_output=True, text=True, timeout=120)


def test_a_real_task_leaves_a_log_that_an_independent_check_accepts(sealcell):
    result = run_task(sealcell, "true", "é\n")
    records = checked_records(sealcell)
    assert [(r["task_seq"], r["state"]) for r in records] == list(enumerate(WHOLE_LIFE))
    assert records[0]["command"] == ["true", "é\n"]
    checkpoint = output_of(sealcell, "checkpoint")
    assert result["audit"] == {"first": 0, "last": 5, "checkpoint": checkpoint}
    assert json_of(sealcell, "show", result["task_id"])["records"] == records
    assert (sealcell.state / "audit/signing.key").stat().st_mode & 0o777 == 0o600


def test_a_real_task_extends_a_log_stored_in_version_1(sealcell):
    log = Log().task("a").install(sealcell.state)
    run_task(sealcell, "true")
    assert checked_records(sealcell)[:6] == log.records
    assert json_of(sealcell, "verify", "--key", log.key)["records"] == 12


def test_real_tasks_that_start_together_share_one_log(sealcell):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: run_task(sealcell, "true"), range(16)))
    assert {r["task"] for r in checked_records(sealcell)} == {r["task_id"] for r in results}
    assert json_of(sealcell, "verify")["records"] == 16 * 6


def test_a_copy_of_a_real_state_folder_verifies_and_reading_leaves_it_alone(sealcell, tmp_path):
    run_task(sealcell, "true")
    shutil.copytree(sealcell.state, tmp_path / "copy")
    sealcell.env["SEALCELL_STATE"] = str(tmp_path / "copy")
    for args in READING_COMMANDS:
        sealcell("audit", *args)
    assert json_of(sealcell, "verify")["records"] == 6
    assert contents_of(tmp_path / "copy/audit") == contents_of(sealcell.state / "audit")


@pytest.mark.only_on("root")
@pytest.mark.parametrize("side_files", ["both", "no shm", "neither"])
def test_a_read_only_state_folder_verifies_but_refuses_a_real_task(sealcell, side_files):
    run_task(sealcell, "true")
    if side_files == "no shm":
        (sealcell.state / "audit/log.db-shm").unlink()
    elif side_files == "neither":
        edit_database(sealcell, "PRAGMA wal_checkpoint")
    script = 'mount --bind -o ro "$SEALCELL_STATE" "$SEALCELL_STATE"; exec "$0" "$@"'
    verified = in_mount_namespace(sealcell, script, "audit", "verify")
    assert verified.stdout.startswith("Verified 6 records"), verified.stderr
    refused = in_mount_namespace(sealcell, script, "run", "--", "echo", "ran")
    assert (refused.returncode, refused.stdout) == (125, "")
    assert "Read-only file system" in refused.stderr


@pytest.mark.only_on("root")
def test_a_disk_that_fills_at_any_point_loses_nothing_and_the_log_goes_on(sealcell, tmp_path):
    """The free space grows by pages, so the disk fills before, within and after each commit."""
    sealcell.state.mkdir()
    script = """
        mount -t tmpfs -o size=8m,mode=700 tmpfs "$SEALCELL_STATE"
        cd "$1"
        # A reader that is stuck on a full pipe keeps the write-ahead log growing.
        "$0" run -- true "$(printf %0100000d 0)"
        mkfifo stuck
        "$0" audit export > stuck &
        exec 3< stuck
        head -c 1 <&3 > /dev/null
        for pages in $(seq 0 3 60); do
            cat /dev/zero > "$SEALCELL_STATE/filler" 2> /dev/null || true
            truncate -s "-$((pages * 4096))" "$SEALCELL_STATE/filler"
            "$0" run --json -- echo ran >> results || true
            rm "$SEALCELL_STATE/filler"
            "$0" run --json -- true >> freed
            "$0" audit verify
        done
        exec 3<&-
        "$0" audit verify --json > verdict
        cp -a "$SEALCELL_STATE" copy
    """
    done = in_mount_namespace(sealcell, script, tmp_path)
    assert done.returncode == 0, (done.stdout, done.stderr)
    assert json.loads((tmp_path / "verdict").read_text())["unfinished"]["count"] == 0
    sealcell.env["SEALCELL_STATE"] = str(tmp_path / "copy")
    ran = {r["task"] for r in checked_records(sealcell) if r.get("state") == "running"}
    results = [json.loads(line) for line in (tmp_path / "results").read_text().splitlines()]
    outcomes = {(bool(r.get("stdout")), bool(r.get("error"))) for r in results}
    assert outcomes == {(False, True), (True, True), (True, False)}
    results += [json.loads(line) for line in (tmp_path / "freed").read_text().splitlines()]
    for result in results:
        assert not result.get("stdout") or result["task_id"] in ran
        assert not result.get("error") or "space" in result["error"]["message"]
        if result.get("audit"):
            (tmp_path / "kept").write_text(result["audit"]["checkpoint"])
            output_of(sealcell, "verify", "--since", tmp_path / "kept")


@pytest.mark.parametrize("damage", ["magic", "pages", "cut", "empty"])
def test_every_command_reports_a_damaged_database_and_none_overwrites_it(sealcell, damage):
    Log().task("a").install(sealcell.state)
    sealcell.state.chmod(0o700)
    database = sealcell.state / "audit/log.db"
    sound = database.read_bytes()
    damaged = {
        "magic": b"x" * 16 + sound[16:],
        "pages": sound[:8192] + b"\1" * (len(sound) - 8192),
        "cut": sound[:10000],
        "empty": b"",
    }[damage]
    database.write_bytes(damaged)
    key = (sealcell.state / "audit/signing.key").read_bytes()
    others = [("receipt", "a"), ("report",), ("rotate",), ("ship",)]
    others.append(("archive", "--keep", 0, sealcell.state / "old"))
    commands = [("audit", *args) for args in READING_COMMANDS + others]
    silent = []
    for args in [*commands, ("run", "--", "echo", "ran"), ("recover",), ("doctor",)]:
        done = sealcell(*args, env={"SEALCELL_ON_CHECKPOINT": "true" * (args[-1] == "ship")})
        if done.returncode == 0 or "log.db" not in done.stdout + done.stderr:
            silent.append(args)
        assert "ran\n" not in done.stdout
    assert database.read_bytes() == damaged
    assert (sealcell.state / "audit/signing.key").read_bytes() == key
    # The key's own page is sound there, and that is all that this command reads.
    assert silent == ([("audit", "key")] if damage == "pages" else [])


@pytest.mark.only_on("root")
def test_a_reviewer_needs_no_privilege_home_or_state(sealcell):
    run_task(sealcell, "true")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        for name in ("export", "checkpoint", "key"):
            Path(folder, name).write_text(output_of(sealcell, name))
            Path(folder, name).chmod(0o644)
        words = "audit verify --export export --checkpoint checkpoint --key key --since checkpoint"
        command = [shutil.copy(sealcell.program, folder), *words.split()]
        nobody = {"user": 65534, "group": 65534, "extra_groups": [], "env": {}}
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **nobody)
    assert (done.returncode, done.stderr) == (0, "") and "Verified 6 records" in done.stdout
