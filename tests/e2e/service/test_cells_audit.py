"""What the audit log records of a cell's commands and files."""

import contextlib
import sqlite3

from e2e.service.cell_rig import WRITE, ending, of_type, open_cell_fixture, refusal  # noqa: F401
from support.archives import sha256
from support.host import wait_until


def test_the_log_has_each_command_before_it_runs_and_its_end_soon_after(open_cell, sealcell):
    cell = open_cell(cell_id="c")
    cell.ask(WRITE, b"f", b"private")
    answer = cell.run(["cat", "f", "-"], stdin="typed", task_id="first")
    wait_until(lambda: of_type(sealcell, "exec_end"), "the first command to end", 30)
    cell.start(["sleep", "60"])
    wait_until(lambda: len(of_type(sealcell, "exec")) == 2, "the second command", 30)
    assert ending(cell.close()) == ("exited", 0, None)
    created, _, _, write, first, end, second, *rest = sealcell.records()
    assert created["cell"] == {"idle_ms": 600000} and second["command"] == ["sleep", "60"]
    assert (write["path"], write["sha256"]) == ("f", sha256(b"private"))
    assert (first["seq"], first["exec_id"]) == (answer["audit"]["first"], "first")
    assert end["exec"] == 0 and end["output"]["stdout_sha256"] == sha256(b"privatetyped")
    assert [record["state"] for record in rest] == ["collecting", "destroying", "destroyed"]
    exported = sealcell("audit", "export").stdout
    assert "private" not in exported and "typed" not in exported
    assert "(a cell: 2 commands)" in sealcell("audit", "log").stdout
    assert "cat f -" in sealcell("audit", "show", "c").stdout
    receipt = sealcell("audit", "receipt", "c").stdout
    assert sealcell("audit", "verify", "--receipt", "-", input=receipt).returncode == 0


def test_a_commands_record_says_what_was_cut_and_what_was_watched(open_cell, sealcell):
    cell = open_cell("limits { output 1KiB }")
    cell.run("head -c 1024 /dev/zero")
    answer = cell.run("head -c 1025 /dev/zero")
    cell.close()
    whole, cut = of_type(sealcell, "exec_end")
    assert (whole["output"]["truncated"], cut["output"]["truncated"]) == (False, True)
    assert (cut["output"]["stdout_bytes"], cut["usage"]["output_bytes"]) == (1024, 1025)
    assert cut["denials_observed"] == answer["denials_observed"]
    assert "output" not in sealcell.records()[-2]


def test_the_digest_option_keeps_commands_out_of_the_log(open_cell, sealcell):
    cell = open_cell("audit { command digest }")
    assert cell.run(["hush-hush"], stdin="pin")["exit_code"] == 127
    cell.close()
    exported = sealcell("audit", "export").stdout
    assert "hush" not in exported and sha256(b"pin") not in exported
    assert "command_digest" in of_type(sealcell, "exec")[0]


def test_nothing_runs_or_is_written_without_its_record(open_cell, sealcell):
    cell = open_cell()
    with contextlib.closing(sqlite3.connect(next(sealcell.state.rglob("log.db")))) as log:
        log.execute("ALTER TABLE task_records RENAME TO away")
        assert refusal(cell.run, "touch ran", task_id="t").code.startswith("audit_")
        assert refusal(cell.ask, WRITE, b"written").code.startswith("audit_")
        log.execute("ALTER TABLE away RENAME TO task_records")
    assert cell.run("ls", task_id="t")["stdout"] == ""
    assert [record["exec"] for record in of_type(sealcell, "exec")] == [0]
