"""The helpers that parse hostile input hold no policy compiler, and run under their own filters."""

import json
import os
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from conftest import BUILD, SLOWDOWN

COMPILER_SYMBOLS = {
    "policy_yylex",
    "policy_yyparse",
    "policy_parse",
    "read_statements",
    "policy_load",
    "policy_load_syscalls",
    "plan_build",
    "syscall_filter_build",
    "seccomp_init",
}
PROBES = "getppid open mkdirat pread64 sendmsg connect tcp_socket unix_socket mmap_exec".split()
ALL_DENIED = dict.fromkeys(PROBES, "EPERM")


def helper(name):
    return BUILD / "libexec" / f"sealcell-{name}"


def symbols(program):
    listed = subprocess.check_output(["nm", "--format=just-symbols", program], text=True)
    return {symbol.split("@")[0] for symbol in listed.split()}


def test_the_main_program_has_every_symbol_that_the_helpers_must_lack():
    assert COMPILER_SYMBOLS <= symbols(BUILD / "sealcell")


@pytest.mark.parametrize("name", ["proxy", "frontend", "unpack"])
def test_a_helper_holds_no_policy_compiler(name):
    found = symbols(helper(name))
    assert "confine_helper" in found
    assert found & COMPILER_SYMBOLS == set()


@pytest.fixture
def probe(tmp_path):
    """Runs a helper with filter_probe.c preloaded. `fds` become its descriptors from 3 on."""

    def run(command, fds, *defines):
        library = tmp_path / "probe.so"
        source = Path(__file__).with_name("filter_probe.c")
        flags = ["-D_GNU_SOURCE", *defines, "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, "-o", library, source], check=True)
        # In two steps, since a descriptor's number may be another's destination.
        park = " ".join(f"{200 + index}<&{fd}" for index, fd in enumerate(fds))
        place = " ".join(f"{3 + index}<&{200 + index}" for index in range(len(fds)))
        script = f'exec {park} && LD_PRELOAD="$0" exec "$@" {place}'
        ended = subprocess.run(
            ["bash", "-c", script, library, *command],
            env={"PATH": "/usr/bin:/bin"},
            pass_fds=fds,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=30 * SLOWDOWN,
        )
        return dict(line.split(" ", 1) for line in ended.stderr.splitlines()), ended.returncode

    return run


@pytest.mark.parametrize(
    "setup, allowed",
    [
        ({}, {"connect": "EBADF", "sendmsg": "EBADF", "tcp_socket": "ok"}),
        ({"tape": {"replays": True}}, {"pread64": "EBADF"}),
    ],
    ids=["live", "replay"],
)
def test_the_proxy_runs_under_its_filter(probe, tmp_path, setup, allowed):
    control, their_control = socket.socketpair()
    listeners, their_listeners = socket.socketpair(type=socket.SOCK_SEQPACKET)
    evidence, tape = (tmp_path / "evidence").open("w"), (tmp_path / "tape").open("w+")
    with control, their_control, listeners, their_listeners, evidence, tape:
        setup = {"network": [], "credentials": [], "names": {}, **setup}
        control.sendall(json.dumps(setup).encode() + b"\n")
        # Its answer may hold a trust store, which is larger than the socket's buffer.
        threading.Thread(target=control.makefile("rb").readline, daemon=True).start()
        fds = [each.fileno() for each in (their_control, their_listeners, evidence, tape)]
        # The last probe is execve, which the filter answers by killing the process.
        assert probe([helper("proxy")], fds) == ({**ALL_DENIED, **allowed}, -signal.SIGSYS)


def test_the_frontend_runs_under_its_filter(probe):
    control, their_control = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with control, their_control:
        found = probe([helper("frontend")], [their_control.fileno()])
    assert found == ({**ALL_DENIED, "pread64": "EBADF", "sendmsg": "EBADF"}, -signal.SIGSYS)


def test_the_unpacker_runs_under_its_filter_and_landlock(probe, tmp_path):
    (tmp_path / "source").write_bytes(b"never read")
    (tmp_path / "destination").mkdir()
    fds = [os.open(tmp_path / name, os.O_RDONLY) for name in ("source", "destination")]
    request = json.dumps({"parent": os.getpid(), "most_bytes": 1, "most_files": 1})
    try:
        found = probe([helper("unpack"), request], fds, "-DPROBE_AT_PREAD")
    finally:
        for fd in fds:
            os.close(fd)
    differences = {"open": "EACCES", "mkdirat": "EBADF", "pread64": "EBADF", "execve": "EPERM"}
    assert found == ({**ALL_DENIED, **differences}, 0)


def test_a_mistake_in_a_helpers_rules_stops_the_build(tmp_path):
    rules = tmp_path / "rules.policy"
    rules.write_text("syscalls {\n    allow raed\n}\n")
    tool = BUILD / "tools" / "compile-filter"
    ended = subprocess.run([tool, "name", rules], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (1, "")
    assert "unknown syscall 'raed'" in ended.stderr and "rules.policy:2" in ended.stderr
