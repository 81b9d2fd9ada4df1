"""What a cell's processes get when it is closed."""

import pytest
from support.file_rig import CELL, FileCell
from support.kept_rig import Keeper
from support.service_rig import rig_fixture  # noqa: F401

LONG_GRACE = "limits { grace 1m }"


def flusher(path):
    """A script that leaves a process which writes the file only on SIGTERM."""
    body = f"trap 'sleep 0.1; echo flushed >{path}; exit' TERM; echo >ready; sleep 99 & wait"
    return f'mkfifo ready; setsid sh -c "{body}" >/dev/null 2>&1 & cat ready; rm ready'


def assert_closed(result):
    assert (result["reason"], result["exit_code"], result["signal"]) == ("exited", 0, None)
    assert (result["cleanup"]["processes_remaining"], result.get("error")) == (0, None)


def test_a_named_workspace_gets_what_processes_write_as_they_end(rig, backend):
    cells = Keeper(rig, backend.name, LONG_GRACE)
    cells.open(script=flusher("f"), query="?workspace=w")
    assert_closed(cells.delete())
    assert cells.client.ok("GET", "/v1/workspaces/w/files/f") == b"flushed\n"


def test_so_do_artifacts(rig):
    cells = Keeper(rig, lines=LONG_GRACE)
    cells.open(script=flusher("f"), artifacts=["f"])
    assert [(each["path"], each["size"]) for each in cells.delete()["artifacts"]] == [("f", 8)]


def test_so_does_a_write_grant(rig, backend):
    folder = rig.box.make_folder("granted", 0o777)
    cell = FileCell(rig, backend.name, f'filesystem {{ write "{folder}" }}\n{LONG_GRACE}')
    cell.sh(flusher(folder / "f"))
    assert_closed(cell.client.ok("DELETE", CELL))
    assert (folder / "f").read_text() == "flushed\n"


@pytest.mark.parametrize(("query", "grace"), [("", "10m"), ("?workspace=w", "100ms")])
def test_a_stubborn_process_holds_up_only_a_cell_with_files_to_keep(rig, backend, query, grace):
    cells = Keeper(rig, backend.name, f"limits {{ grace {grace} }}")
    cells.open(script="trap '' TERM; sleep 999 >/dev/null 2>&1 &", query=query)
    assert_closed(cells.delete())


def test_a_command_does_not_take_the_cells_end_for_the_end_of_its_input(rig):
    cells = Keeper(rig, lines="limits { grace 500ms }")
    cells.open(script="mkfifo ready", query="?workspace=w")
    script = "trap '' TERM; echo >ready; cat >part && mv part whole"
    request = {"command": ["sh", "-c", script], "stdin": "first half", "keep_stdin": True}
    cells.client.ok("POST", "/v1/cells/c/exec?wait=false", request)
    cells.sh("cat ready; until [ -s part ]; do sleep 0.01; done")
    assert_closed(cells.delete())
    assert cells.client.run("ls", query="?workspace=w")["stdout"] == "part\n"


def test_a_killed_executor_ends_the_cell_though_other_processes_live(rig, backend):
    cells = Keeper(rig, backend.name, "limits { grace 10m }")
    cells.open(script="setsid sleep 999 >/dev/null 2>&1 &", query="?workspace=w")
    cells.post("exec", body={"command": ["sh", "-c", "kill -9 $PPID; sleep 999"]})
    result = cells.delete()
    assert (result["reason"], result["cleanup"]["processes_remaining"]) == ("crashed", 0)
    assert "killed by signal 9" in result["error"]["message"]
