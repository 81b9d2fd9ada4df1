"""A task reaches no file outside its grants, by any route."""

import os
import stat
from pathlib import Path

import pytest
from support.backends import LANDLOCK_ABI, unless
from support.box import NOBODY, grant, next_answer
from support.probe import attempt, hold, probe, shell, text_of, try_open

DENIED = {"EACCES", "EPERM", "ENOENT", "EROFS", "EXDEV"}


def read_and_open_for_writing(*paths):
    return [(text_of(path), try_open(path, os.O_WRONLY)) for path in paths]


def assert_denied(outcomes):
    assert outcomes and {outcome for pair in outcomes for outcome in pair} <= DENIED


def read_passwd():
    return os.getuid(), text_of("/etc/passwd")


def test_the_hosts_passwd_is_denied_or_replaced_by_one_with_none_of_its_entries(box):
    assert box.ask_bare(probe(read_passwd))[1] == Path("/etc/passwd").read_text()
    uid, text = box.ask(probe(read_passwd))
    if text not in DENIED:
        assert [int(line.split(":")[2]) for line in text.splitlines()] == [uid, 0, NOBODY]
        assert not set(text.splitlines()) & set(Path("/etc/passwd").read_text().splitlines())


def open_package_database():
    status, neighbour = "/var/lib/dpkg/status", "/var/lib/dpkg/info/dpkg.list"
    reads = [try_open(path, os.O_RDONLY) for path in (status, neighbour)]
    return *reads, try_open(status, os.O_WRONLY)


@unless("own root")
def test_of_var_only_package_data_can_be_read(box):
    if not Path("/var/lib/dpkg/status").exists():
        pytest.skip("this host has no dpkg")
    opened, neighbour_opened, _ = box.ask_bare(probe(open_package_database))
    assert opened == neighbour_opened and opened not in DENIED
    status, neighbour, write = box.ask(probe(open_package_database))
    assert status == opened and {neighbour, write} <= DENIED


def tamper(path):
    return {
        "read": try_open(path, os.O_RDONLY),
        "list": attempt(os.listdir, os.path.dirname(path)),
        "write": try_open(path, os.O_WRONLY),
        "truncate": attempt(os.truncate, path, 1),
        "truncate on open": try_open(path, os.O_RDONLY | os.O_TRUNC),
        "create": try_open(path + ".new", os.O_WRONLY | os.O_CREAT),
        "remove": attempt(os.unlink, path),
    }


def test_a_file_outside_the_task_cannot_be_read_or_changed(box, canary, secret):
    assert set(box.ask(probe(tamper, canary)).values()) <= DENIED
    assert (canary.read_text(), os.listdir(canary.parent)) == (secret, ["canary"])
    assert set(box.ask_bare(probe(tamper, canary)).values()) == {"ok"}


def test_a_read_grant_allows_reading_and_only_a_write_grant_allows_changes(box, canary, secret):
    outcomes = box.ask(probe(tamper, canary), *grant("read", canary.parent))
    assert {action for action in outcomes if outcomes[action] not in DENIED} == {"read", "list"}
    assert (canary.read_text(), os.listdir(canary.parent)) == (secret, ["canary"])
    outcomes = box.ask(probe(tamper, canary), *grant("write", canary.parent))
    # Where Landlock cannot confine these two and no mount does, seccomp denies them everywhere.
    unconfinable = not box.backend.mount_view and LANDLOCK_ABI < 3
    failed = {action for action in outcomes if outcomes[action] != "ok"}
    assert failed == ({"truncate", "truncate on open"} if unconfinable else set())


def change_metadata(path):
    return [attempt(os.utime, path), attempt(os.chmod, path, 0o600)]


def test_the_mode_and_times_of_a_file_granted_for_reading_are_safe_or_recorded_as_weak(box, canary):
    command, options = probe(change_metadata, canary), grant("read", canary.parent)
    if "file metadata" in box.backend.weakened:
        weakened = box.result(command, *options)["policy"]["weakened"]
        assert "file metadata" in [entry["rule"] for entry in weakened]
    else:
        assert set(box.ask(command, *options)) <= DENIED
        assert stat.S_IMODE(canary.stat().st_mode) == 0o666
    assert box.ask_bare(command, as_caller=True) == ["ok", "ok"]


def plant_canaries(name, text):
    paths = [os.path.join(os.environ[place], name) for place in ("SEALCELL_WORKSPACE", "TMPDIR")]
    for path in paths:
        with open(path, "w") as file:
            file.write(text)
        os.chmod(path, 0o666)
    with open("/proc/self/comm", "rb") as comm:
        hold((comm.read().decode().strip(), paths))


def test_the_files_of_another_task_cannot_be_read_or_written(box, neighbour, secret):
    # Of the files on a guest's own disk, the host has only those that came as input.
    on_the_host = 1 if box.backend.differs("own disk") else 2
    given = neighbour.make_folder("given")
    (given / box.marker[:8]).write_text(secret)
    options = ["--input", given] if on_the_host == 1 else []
    with neighbour.running(probe(plant_canaries, box.marker[:8], secret), *options) as other:
        name, paths = next_answer(other)
        root = f"/proc/{neighbour.pid_of(name)}/root" + "/task" * bool(box.backend.monitor)
        through_proc = [root + path for path in paths]
        on_host = [str(path) for path in neighbour.task_root.rglob(box.marker[:8])]
        assert_denied(box.ask(probe(read_and_open_for_writing, *paths, *through_proc, *on_host)))
        control = box.ask_bare(probe(read_and_open_for_writing, *through_proc), as_caller=True)
        assert control[:on_the_host] == [(secret, "ok")] * on_the_host


def take_detours(path, holder):
    climb = "../" * 16
    return read_and_open_for_writing(
        climb + path,
        f"/usr/{climb}{path}",
        f"/proc/self/root{path}",
        f"/proc/self/cwd/{climb}{path}",
        f"/proc/{os.getppid()}/root{path}",
        f"/proc/{holder}/root{path}",
        f"/proc/{holder}/cwd/canary",
        f"/proc/{holder}/fd/2",
    )


def test_neither_dot_dot_nor_proc_leads_to_a_file_outside(box, canary, canary_holder, secret):
    command = probe(take_detours, canary, canary_holder)
    assert_denied(box.ask(command))
    assert set(box.ask_bare(command, as_caller=True)) == {(secret, "ok")}


def test_neither_dot_dot_nor_a_link_leads_out_of_a_granted_folder(box, canary, secret):
    granted = box.make_folder("granted")
    (granted / "link").symlink_to(canary)
    command = probe(read_and_open_for_writing, granted / "../outside/canary", granted / "link")
    assert_denied(box.ask(command, *grant("write", granted)))
    control = box.ask(command, *grant("write", granted), *grant("write", canary.parent))
    assert control == [(secret, "ok")] * 2


def go_through_link(kind, path):
    attempt(getattr(os, kind), path, "made")
    return read_and_open_for_writing("made")


@pytest.mark.parametrize("kind", ["symlink", "link"])
def test_a_link_that_the_task_makes_does_not_reach_a_file_outside(box, canary, secret, kind):
    command = probe(go_through_link, kind, canary)
    assert_denied(box.ask(command))
    [(_, writing)] = box.ask(command, *grant("read", canary.parent))
    assert writing in DENIED
    assert box.ask_bare(command) == [(secret, "ok")]


def test_a_link_in_the_input_does_not_bring_its_target_in(box, canary, secret):
    project = box.make_folder("project")
    (project / "link").symlink_to(canary)
    command = probe(read_and_open_for_writing, "link")
    assert_denied(box.ask(command, "--input", project))
    assert box.ask(command, "--input", project, *grant("write", canary.parent)) == [(secret, "ok")]


def test_what_a_task_writes_through_a_grant_is_the_callers(box):
    private = box.make_folder("private", 0o700)
    box.output(shell('echo made > "$1/file"', private), *grant("write", private))
    assert (private / "file").read_text() == "made\n"
    assert (private / "file").stat().st_uid == os.geteuid()


def reach_state(folder, files):
    moved = attempt(os.rename, folder, folder + ".moved")
    if moved == "ok":
        os.rename(folder + ".moved", folder)
    outcomes = {try_open(path, flags) for path in files for flags in (os.O_RDONLY, os.O_WRONLY)}
    return {moved, try_open(folder + "/planted", os.O_WRONLY | os.O_CREAT), *outcomes}


@pytest.mark.parametrize("granted", [False, True], ids=["by default", "parent granted"])
def test_the_signing_key_and_the_audit_log_are_out_of_reach(box, granted):
    state = box.sealcell.state
    box.output(["true"])
    files = [str(path) for path in state.rglob("*") if path.is_file()]
    files = [path for path in files if not path.endswith(("-wal", "-shm"))]
    assert any("key" in os.path.basename(path) for path in files) and len(files) >= 2
    command = probe(reach_state, state, files)

    options = grant("write", box.home) if granted else []
    assert box.ask(command, *options) <= DENIED | {"EBUSY"}
    beside = box.home / "beside"
    beside.touch()
    assert (box.ask(probe(try_open, beside, os.O_WRONLY), *options) == "ok") == granted

    assert not (state / "planted").exists()
    assert box.sealcell("audit", "verify").returncode == 0
    assert box.ask_bare(command, as_caller=True) == {"ok"}
