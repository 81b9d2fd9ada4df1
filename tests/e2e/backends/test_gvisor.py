"""What is particular to the gvisor backend. tests/conformance has what it shares with the rest."""

import ctypes
import fcntl
import json
import os
import shutil
import signal
import struct
import subprocess
import termios
import threading
import time

import pytest
from support import archives
from support.backends import EVERY_BACKEND, RUNSC, runsc_release
from support.box import Box, grant
from support.probe import attempt, libc, probe, try_open
from support.staging import ACCEPT_LIMITS, Caller

pytestmark = pytest.mark.gvisor

CLONE, CLONE_UNTRACED = 56, 0x800000
# With no limit to prove, runsc is started only for the task itself.
NO_PROBES = "limits { memory unlimited; pids unlimited; disk unlimited; files unlimited }"
PTRACE_TRACEME, PTRACE_SEIZE = 0, 0x4206


@pytest.fixture
def box():
    box = Box(next(backend for backend in EVERY_BACKEND if backend.name == "gvisor"))
    yield box
    box.close()


def use_runsc(box, script, version=1):
    """A stand-in that says its version, and then does as it is told."""
    path = box.make_folder("bin", 0o755) / "runsc"
    say_version = f'[ "$1" != --version ] || exec echo runsc version {version}'
    path.write_text(f"#!/bin/sh\n{say_version}\n{script}\n")
    path.chmod(0o755)
    box.env["SEALCELL_RUNSC"] = str(path)
    return path


def refusal(box, *options):
    result = box.result(["echo", "ran"], *options, status=125)
    assert result.get("stdout", "") == ""
    return result["error"]


def states(box):
    assert box.sealcell("audit", "verify").returncode == 0
    return [record["state"] for record in box.sealcell.records()]


def test_the_task_runs_on_gvisors_kernel_and_the_result_names_its_version(box):
    result = box.result(["cat", "/proc/version"])
    version = subprocess.check_output([RUNSC, "--version"], text=True).split()[2]
    assert os.uname().release not in result["stdout"]
    assert result["guest"] == {"monitor": f"runsc {version}"}


def test_policy_compile_says_what_stands_in_for_each_missing_mechanism(box):
    shown = box.sealcell("policy", "compile", "high").stdout
    for stand_in in ("has no Landlock", "a tracer counts", "own pids cgroup", "cgroup around"):
        assert stand_in in shown


@pytest.mark.parametrize(
    "path, cause",
    [("/no/runsc", "cannot find runsc"), ("/bin/true", "is not runsc"), ("/", "its version")],
)
def test_a_missing_runsc_refuses_the_task_and_says_how_to_get_it(box, path, cause):
    box.env["SEALCELL_RUNSC"] = path
    error = refusal(box)
    assert error["code"] == "backend_unavailable"
    assert cause in error["message"] and "apt-get install runsc" in error["message"]
    report = json.loads(box.sealcell("doctor", "--json").stdout)
    assert {"runsc"} <= {each["name"] for each in report["mechanisms"] if each["remedy"]}
    assert [each["status"] for each in report["profiles"] if each["backend"] == "gvisor"] == [
        "unavailable"
    ]


def test_a_runsc_that_dies_gives_its_last_words_and_a_record(box):
    use_runsc(box, "echo no platform here >&2; exit 3")
    assert "no platform here" in refusal(box)["message"]
    assert states(box) == ["created", "preparing", "failed", "destroying", "destroyed"]


SET_CAPABILITY = """
import os, struct, sys
open(sys.argv[1], "w").close()
os.setxattr(sys.argv[1], "security.capability", struct.pack("<5I", 0x2000000, 0, 0, 0, 0))
"""


def test_runsc_cannot_give_a_file_on_the_host_capabilities(box):
    folder = box.make_folder("granted")
    use_runsc(box, f"/usr/bin/python3 -c '{SET_CAPABILITY}' /task{folder}/empty")
    box.result(["true"], "--with", NO_PROBES, *grant("write", folder), status=125)
    assert os.listxattr(folder / "empty") == []


@pytest.mark.only_on("root")
def test_runsc_cannot_read_a_credential_that_lies_in_the_system_folders(box):
    folder = box.make_folder("settings")
    for name in ("neighbour", "token"):
        (folder / name).write_text(f"the-{name}-text")
        (folder / name).chmod(0o644)
    # Only this task's supervisor sees the folder there.
    bind = f'mount --bind {folder} /usr/src && exec "$@"'
    box.wrapper = ["unshare", "--mount", "--propagation", "private", "sh", "-c", bind, "sh"]
    use_runsc(box, "/bin/cat /usr/src/neighbour /usr/src/token")
    rules = """accept weaker isolation
    network { allow "api.example.org" port 443 }
    credential api {
        from file "/usr/src/token"
        header "Authorization" "Bearer {}"
        allow GET "https://api.example.org/"
    }"""
    message = refusal(box, "--with", rules, "--with", NO_PROBES)["message"]
    assert "the-neighbour-text" in message and "the-token-text" not in message


def test_runsc_cannot_make_the_namespace_in_which_it_could_mount_its_cgroup(box):
    use_runsc(box, "for kind in ipc cgroup; do /usr/bin/unshare --$kind /bin/echo made-$kind; done")
    message = refusal(box)["message"]
    assert "made-ipc" in message and "made-cgroup" not in message


LINGER = '''
import socket, struct
for name in ("SO_RCVTIMEO", "SO_LINGER"):
    socket.socket().setsockopt(socket.SOL_SOCKET, getattr(socket, name), struct.pack("ll", 1, 0))
    print("set-" + name, flush=True)
'''


def test_the_jail_cannot_make_a_socket_that_blocks_whoever_closes_it(box):
    use_runsc(box, f"/usr/bin/python3 -c '{LINGER}' 2>/dev/null")
    message = refusal(box, "--with", NO_PROBES)["message"]
    assert "set-SO_RCVTIMEO" in message and "set-SO_LINGER" not in message


def test_a_runsc_that_hangs_is_given_up_on(box):
    use_runsc(box, "exec sleep 100")
    assert "not ready within" in refusal(box)["message"]
    assert states(box) == ["created", "preparing", "failed", "destroying", "destroyed"]


def test_a_runsc_that_is_slow_to_load_is_waited_for(box):
    path = use_runsc(box, "exit 1")
    path.write_text(path.read_text().replace("exec echo", "exec sh -c 'sleep 6; echo $*' sh"))
    compiled = box.sealcell("policy", "compile", "high", "--json")
    assert compiled.returncode == 0, compiled.stdout
    assert json.loads(compiled.stdout)["guest"]["monitor"] == "runsc 1"


def test_the_version_is_asked_again_once_runsc_has_changed(box):
    def version():
        plan = json.loads(box.sealcell("policy", "compile", "high", "--json").stdout)
        return plan["guest"]["monitor"]

    path = use_runsc(box, "exit 1")
    refusal(box)
    assert version() == "runsc 1"
    path.write_text(path.read_text().replace("version 1", "version 2"))
    assert version() == "runsc 2"


def wrap_runsc(box, script):
    """The real runsc, as $runsc, behind a script. It has a cache of its own."""
    script = f"runsc=/monitor/gvisor-bin/runsc\n{script}"
    programs = use_runsc(box, script, runsc_release()).parent / "gvisor-bin"
    programs.mkdir()
    shutil.copy(RUNSC, programs / "runsc")
    if (RUNSC.parent / "gvisor-bin").exists():
        shutil.copytree(RUNSC.parent / "gvisor-bin", programs / "gvisor-bin")
    box.env["SEALCELL_CACHE"] = str(box.make_folder("cache", 0o700))
    return programs


def only(limit):
    return ["--with", NO_PROBES, "--with", f"limits {{ {limit} }}"]


# The task's /tmp becomes a file system in gVisor's memory, which no disk limit of the host covers.
OWN_TMP = """
own='{"type":"tmpfs","source":"none","destination":"/tmp"}'
/bin/sed -i 's|{[^{]*"destination":"/tmp"[^}]*}|'"$own|" /tmp/config.json
exec $runsc "$@"
"""


def test_a_limit_that_does_not_hold_on_a_runsc_refuses_only_the_tasks_that_have_it(box):
    wrap_runsc(box, OWN_TMP)
    for limit in ("disk 16MiB", "files 1000"):
        error = refusal(box, *only(limit))
        assert error["code"] == "backend_unavailable"
        assert f"the '{limit.split()[0]}' limit does not hold on runsc" in error["message"]
    assert box.output(["echo", "ran"], *only("pids 16")) == "ran\n"


def test_a_limit_is_proved_once_and_again_when_a_program_beside_runsc_changes(box):
    def proofs():
        box.output(["true"], *only("pids 16"))
        return len(list(box.folder.glob("cache/*/answers/*/details.json")))

    programs = wrap_runsc(box, 'exec $runsc "$@"')
    assert [proofs(), proofs()] == [1, 1]
    (programs / "runsc").touch()
    assert proofs() == 2


def test_every_limit_is_proved_even_with_no_cache_folder(box):
    box.env["SEALCELL_CACHE"] = "/dev/null/cache"
    box.output(["true"], "--with", "limits { cpu 10s; cpus 1 }")
    assert len(list(box.sealcell.state.glob("*/answers/*/details.json"))) == 6


@pytest.mark.parametrize(
    "version, denies, flags",
    [
        ("0.0~20221219.0", True, []),
        ("release-20240729.0", False, ["--directfs=true"]),
        ("release-20240729.0", True, ["--directfs=false"]),
        ("undated", True, ["--directfs=false"]),
    ],
)
def test_directfs_is_used_unless_it_could_remove_a_denied_path(box, version, denies, flags):
    folder = box.make_folder("granted")
    (folder / "denied").mkdir()
    use_runsc(box, 'echo "$@"', version)
    options = [*grant("write", folder), *grant("deny", folder / "denied") * denies]
    words = refusal(box, "--with", NO_PROBES, *options)["message"].split()
    assert "--rootless" in words
    assert [word for word in words if word.startswith("--directfs")] == flags


def test_a_granted_file_and_links_work_although_a_write_grant_denies_openat2(box):
    folder, file = box.make_folder("granted"), box.make_folder("other") / "file"
    (folder / "denied").mkdir()  # so that the file server does the work
    file.write_text("text")
    file.chmod(0o644)
    script = f"cd {folder} && cp {file} one && ln one two && ln -s one link && touch -hd @7 link"
    rules = [*grant("write", folder), *grant("deny", folder / "denied"), *grant("read", file)]
    box.output(["sh", "-c", script], *rules)
    assert (folder / "two").read_text() == "text" and (folder / "two").samefile(folder / "one")
    assert (folder / "link").lstat().st_mtime == 7


def fork_despite_refusals():
    started = 0
    for _ in range(100):
        try:
            if os.fork() == 0:
                signal.pause()
            started += 1
        except BlockingIOError:
            pass
    return started


def test_pids_holds_against_a_task_that_keeps_trying(box):
    assert box.ask(probe(fork_despite_refusals), "--with", "limits { pids 8 }") == 7


def try_what_differs():
    here, no_replace, exchange = -100, 1, 2
    open("one", "w").close()
    open("other", "w").close()
    keys, terminal = os.openpty()
    os.write(keys, b"ab\x7fc\n")
    return {
        "line editing": [os.read(terminal, 9) != b"ac\n"],
        "exclusive renames": [
            attempt(libc, "renameat2", here, b"one", here, b"new", no_replace) == "EINVAL"
        ],
        "newer calls": [
            attempt(os.pidfd_open, os.getpid()) != "ok",
            attempt(libc, "renameat2", here, b"one", here, b"other", exchange) != "ok",
            attempt(libc, "tcflush", terminal, 0) != "ok",
            attempt(libc, "tcdrain", terminal) != "ok",
        ],
    }


def test_this_release_differs_where_the_table_says(box):
    found = box.ask(probe(try_what_differs))
    assert found == {name: [box.backend.differs(name)] * len(found[name]) for name in found}


def write_nothing():
    _, terminal = os.openpty()
    os.set_blocking(terminal, False)
    return [attempt(os.write, terminal, b""), attempt(os.write, 999, b"")]


def test_an_empty_write_to_a_terminal_does_not_block(box):
    assert box.ask(probe(write_nothing)) == ["ok", "EBADF"]


def use_termios2():
    """Flips echo with TCSETS2, TCSETSW2 and TCSETSF2, and reads it back with TCGETS2."""
    get, layout = 0x802C542A, struct.Struct("4I20s2I")
    _, terminal = os.openpty()
    seen = []
    for request in (0x402C542B, 0x402C542C, 0x402C542D):
        modes = list(layout.unpack(fcntl.ioctl(terminal, get, bytes(layout.size))))
        modes[3] ^= termios.ECHO
        fcntl.ioctl(terminal, request, layout.pack(*modes))
        modes = layout.unpack(fcntl.ioctl(terminal, get, bytes(layout.size)))
        seen.append((bool(modes[3] & termios.ECHO), *modes[5:]))
    pipe, _ = os.pipe()
    return seen, attempt(fcntl.ioctl, pipe, get, bytes(44)), attempt(fcntl.ioctl, terminal, get, 0)


def test_the_terminal_requests_of_a_new_glibc_work(box):
    seen = [(echoes, 38400, 38400) for echoes in (False, True, False)]
    assert box.ask(probe(use_termios2)) == use_termios2() == (seen, "ENOTTY", "EFAULT")


def wake_through_a_named_semaphore():
    """The child forgets the mapping that it inherits, and opens the semaphore by its name."""
    c = ctypes.CDLL(None, use_errno=True)
    c.sem_open.restype = ctypes.POINTER(ctypes.c_uint32)
    made = c.sem_open(b"/one", os.O_CREAT | os.O_EXCL, 0o600, 0)
    is_exclusive = not c.sem_open(b"/one", os.O_CREAT | os.O_EXCL, 0o600, 0)
    if os.fork() == 0:
        c.sem_close(made)
        opened = c.sem_open(b"/one", 0)
        while not opened[1]:  # glibc's count of waiters
            time.sleep(0.01)
        time.sleep(0.2)  # for the waiter to go from counting itself to sleeping
        c.sem_post(opened)
        signal.pause()  # the SIGCHLD of an exit would wake the waiter too
    waited = c.sem_timedwait(made, struct.pack("2q", int(time.time()) + 20, 0))
    return waited, is_exclusive, os.listdir("/dev/shm")


def test_a_named_semaphore_wakes_the_process_that_made_it(box):
    assert box.ask(probe(wake_through_a_named_semaphore)) == (0, True, ["sem.one"])


def link_in_shm():
    os.chdir("/dev/shm")
    for name, size in {"plain": 32, "sem.larger": 33}.items():
        with open(name, "wb") as file:
            file.write(bytes(size))
        libc("link", f"/dev/shm/{name}".encode(), f"/dev/shm/{name}2".encode())
    return sorted(os.listdir())


def test_other_links_in_dev_shm_keep_both_names(box):
    assert box.ask(probe(link_in_shm)) == ["plain", "plain2", "sem.larger", "sem.larger2"]


def look_at_init():
    reached = [try_open(f"/proc/1/fd/{fd}", os.O_RDWR) for fd in range(10)]
    reached += [try_open("/proc/1/mem", os.O_RDWR), attempt(libc, "ptrace", PTRACE_SEIZE, 1, 0, 0)]
    reached += [attempt(os.kill, 1, number) for number in (signal.SIGKILL, signal.SIGSTOP)]
    return "ok" in reached, sorted(name for name in os.listdir("/proc") if name.isdigit())


def test_the_task_sees_no_agent_and_cannot_touch_its_init(box):
    assert box.ask(probe(look_at_init), "--with", "syscalls { allow ptrace }") == (
        False,
        ["1", "2"],
    )


def leave_the_tracer():
    def clone():
        if libc("syscall", CLONE, CLONE_UNTRACED | signal.SIGCHLD, 0, 0, 0, 0) == 0:
            os._exit(0)

    return [attempt(clone), attempt(libc, "ptrace", PTRACE_TRACEME, 0, 0, 0)]


def test_no_process_can_have_another_tracer(box):
    outcomes = box.ask(probe(leave_the_tracer), "--with", "syscalls { allow ptrace }")
    assert outcomes == ["EPERM", "EPERM"]


def make_folders():
    outcomes = []
    thread = threading.Thread(target=lambda: outcomes.append(attempt(os.mkdir, "a")))
    thread.start()
    thread.join()
    return outcomes, subprocess.run(["mkdir", "b"]).returncode, os.listdir()


def test_the_rules_hold_in_threads_and_in_spawned_programs(box):
    result = box.result(probe(make_folders), "--with", "syscalls { deny mkdir errno EROFS }")
    assert result["stdout"] == "(['EROFS'], 1, [])\n"
    assert {"kind": "syscall", "name": "mkdir", "count": 2} in result["denials"]


def test_the_task_can_write_nowhere_in_gvisors_own_memory(box):
    places = ["/", "/dev", "/dev/pts", "/etc", "/proc", "/sys", "/usr", "/var"]
    script = 'for place; do touch "$place/x" 2>&- && echo "$place"; done; true'
    assert box.output(["sh", "-c", script, "sh", *places, "/tmp"]) == "/tmp\n"


def test_special_files_stay_on_their_own_side_of_a_grant(box):
    folder = box.make_folder("folder")
    os.mkfifo(folder / "hosts", 0o666)
    assert box.ask(probe(try_open, folder / "hosts", os.O_RDWR), *grant("write", folder)) != "ok"
    box.output(["mkfifo", folder / "tasks"], *grant("write", folder))
    assert os.listdir(folder) == ["hosts"]


@pytest.mark.parametrize("pids", ["unlimited", "1000000"])
def test_a_limit_beyond_gvisors_own_is_no_obstacle(box, pids):
    box.output(["true"], "--with", f"limits {{ pids {pids}; memory unlimited; wall unlimited }}")


def test_a_task_runs_in_an_image(box):
    image = box.folder / "system.tar"
    image.write_bytes(archives.tar(*archives.system(), archives.member("note", b"imaged\n")))
    assert box.sealcell("image", "import", "tools", image).returncode == 0
    assert box.output(["cat", "/note"], "--image", "tools") == "imaged\n"


def test_artifacts_and_a_workspace_keep_what_the_task_wrote(box):
    out = box.folder / "out"
    box.output(["sh", "-c", "echo made > file; touch -d @1234567890 file"], "--workspace", "kept")
    options = ("--workspace", "kept", "--artifact", "file", "--output", out)
    assert box.output(["stat", "-c", "%Y", "file"], *options) == "1234567890\n"
    assert (out / "file").read_text() == "made\n"


@pytest.mark.only_on("root")
def test_an_ordinary_user_runs_a_task():
    with Caller(is_root=False) as user:
        (shared := user.folder / "shared").mkdir(0o777)
        os.chmod(shared, 0o777)
        script = f"id -u; stat -c %u .; echo made > {shared}/file; unshare -U true || cat /dev/null"
        options = ("--policy", "high", *ACCEPT_LIMITS, *grant("write", shared))
        result = user.run(["sh", "-c", script], *options)
        assert (result["backend"], result["stdout"]) == ("gvisor", "1000\n1000\n")
        assert [denial["name"] for denial in result["denials"]] == ["unshare"]
        assert (shared / "file").read_text() == "made\n"
