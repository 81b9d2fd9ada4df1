"""libsealcell, through the C programs in tests/library and the example client."""

import functools
import json
import os
import re
import select
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, SLOWDOWN
from support.installing import attempt, output

HOSTS = ROOT / "tests/library"
LIBRARY = BUILD / "lib/libsealcell.so"
HEADER = BUILD / "include/sealcell.h"
# With a sanitizer, the library's own sources are compiled in. host.c replaces malloc, so has none.
SANITIZERS = {"api": "address,undefined", "threads": "thread", "host": None}
SCENARIOS = [
    (host, name)
    for host in SANITIZERS
    for name in re.findall(r"SCENARIO\((\w+)\)", (HOSTS / f"{host}.c").read_text())
]


def client_flags():
    flags = output("pkg-config", "--cflags", "--libs", "sealcell", PKG_CONFIG_PATH=str(BUILD))
    return shlex.split(flags)


@pytest.fixture(scope="module")
def build_host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    (folder / "sealcell").mkdir()
    (folder / "sealcell/sealcell").symlink_to(BUILD / "sealcell")

    @functools.cache
    def build(host):
        library = client_flags()
        if SANITIZERS[host]:
            library = [f"-fsanitize={SANITIZERS[host]}", "-fno-sanitize-recover=all", "-I."]
            library += ["-Iprograms/libsealcell", '-DSEALCELL_VERSION=""']
            library += ROOT.glob("programs/libsealcell/*.c")
        sources = HOSTS / f"{host}.c", HOSTS / "scenario.c"
        output("cc", "-g", "-D_GNU_SOURCE", "-pthread", "-o", folder / host, *sources, *library)
        # Older sanitizers fail to start where the kernel randomises addresses widely.
        return ["setarch", "--addr-no-randomize", folder / host]

    return build


@pytest.mark.parametrize("host, name", SCENARIOS)
def test_scenario(sealcell, build_host, tmp_path, host, name):
    """Each must also print nothing, and end with no child and no new descriptor."""
    done = attempt("timeout", 60 * SLOWDOWN, *build_host(host), name, cwd=tmp_path, **sealcell.env)
    failure = tmp_path / "failure"
    assert not failure.exists(), failure.read_text()
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not list(tmp_path.glob("*state/tasks/*"))


@pytest.fixture
def holder(sealcell, build_host, tmp_path):
    """A host that blocks every signal and has a task running, and its supervisor's pid."""
    line = [*build_host("host"), "hold_a_task"]
    with subprocess.Popen(line, cwd=tmp_path, env=sealcell.env, stdout=subprocess.PIPE) as host:
        assert host.stdout.readline() == b"running\n"
        yield host, int(Path(f"/proc/{host.pid}/task/{host.pid}/children").read_text())
        kill_and_await_supervisor(host)


def kill_and_await_supervisor(host):
    if host.poll() is not None:
        return
    supervisor = int(Path(f"/proc/{host.pid}/task/{host.pid}/children").read_text())
    pidfd = os.pidfd_open(supervisor)
    host.kill()
    host.wait()
    ended, _, _ = select.select([pidfd], [], [], 10 * SLOWDOWN)
    os.close(pidfd)
    assert ended


def test_a_task_is_cancelled_and_destroyed_when_its_host_is_killed(sealcell, holder):
    kill_and_await_supervisor(holder[0])
    states = [record["state"] for record in sealcell.records()]
    assert states[-3:] == ["cancelled", "destroying", "destroyed"]


def test_the_supervisor_has_no_signal_state_session_or_descriptor_of_its_host(holder):
    supervisor = holder[1]
    status = Path(f"/proc/{supervisor}/status").read_text()
    masks = {name: int(bits, 16) for name, bits in re.findall(r"Sig(Blk|Ign):\t(\w+)", status)}
    assert not masks["Blk"] & 1 << signal.SIGURG - 1
    assert not masks["Ign"] & 1 << signal.SIGHUP - 1
    assert os.getsid(supervisor) == supervisor
    assert not Path(f"/proc/{supervisor}/fd/50").exists()


def test_a_killed_supervisor_is_an_error_and_its_task_is_recovered(sealcell, holder):
    host, supervisor = holder
    os.kill(supervisor, signal.SIGKILL)
    assert host.wait(10 * SLOWDOWN) == 0
    assert sealcell("recover").returncode == 0
    assert "crashed" in [record["state"] for record in sealcell.records()]


def test_it_exports_the_header_under_a_version_and_needs_only_libc():
    exported = output("nm", "--dynamic", "--defined-only", "--just-symbols", LIBRARY).split()
    declared = re.findall(r"\b(sealcell_\w+)\(", HEADER.read_text())
    assert set(exported) == {"SEALCELL_0.1", *(f"{name}@@SEALCELL_0.1" for name in declared)}
    dynamic = re.findall(r"\((NEEDED|SONAME)\).*\[(?!ld-)(.*)\]", output("readelf", "-d", LIBRARY))
    assert dynamic == [("NEEDED", "libc.so.6"), ("SONAME", "libsealcell.so.0")]


def test_it_calls_nothing_that_prints_exits_or_touches_signals():
    imported = output("nm", "--dynamic", "--undefined-only", "--just-symbols", LIBRARY).split()
    names = {re.sub(r"^__|_chk$", "", symbol.split("@")[0]) for symbol in imported}
    forbidden = """stdout stderr printf dprintf puts perror write syslog exit _exit abort
        assert_fail signal sigaction sigprocmask pthread_sigmask kill raise fork pthread_create"""
    assert "posix_spawn" in names and not names & set(forbidden.split())


@pytest.mark.parametrize(
    "compiler", ["cc -xc -std=c99", pytest.param("c++ -xc++ -std=c++98", marks=pytest.mark.clients)]
)
def test_the_header_serves_c99_and_cxx(sealcell, tmp_path, compiler):
    source = tmp_path / "version"
    source.write_text(
        "#include <sealcell.h>\n#include <stdio.h>\n"
        'int main(void) { return printf("sealcell %s\\n", sealcell_version()) < 0; }\n'
    )
    strict = "-pedantic", "-Wall", "-Wextra", "-Werror"
    output(*compiler.split(), *strict, source, *client_flags(), cwd=tmp_path)
    assert output(tmp_path / "a.out") == sealcell("--version").stdout


def test_from_python_each_profile_loads_though_the_library_was_found_by_a_relative_path(sealcell):
    script = """if True:
        import ctypes, os, sys
        library = ctypes.CDLL("lib/libsealcell.so")
        os.chdir("/")
        library.sealcell_policy_load.restype = ctypes.c_void_p
        library.sealcell_policy_sha256.restype = ctypes.c_char_p
        for name in sys.argv[1:]:
            policy = library.sealcell_policy_load(name.encode(), None, None)
            print(library.sealcell_policy_sha256(ctypes.c_void_p(policy)).decode())
    """
    profiles = [path.stem for path in ROOT.glob("policy-lang/profiles/*.policy")]
    checked = [json.loads(sealcell("policy", "check", "--json", name).stdout) for name in profiles]
    digests = output("/usr/bin/python3", "-c", script, *profiles, cwd=BUILD).split()
    assert digests == [report["policy"]["sha256"] for report in checked] != []


def test_the_example_and_the_manuals_sample_run_a_task(sealcell, tmp_path):
    sample = re.search(r"```c\n(.*?)```", (ROOT / "docs/reference/library.md").read_text(), re.S)[1]
    (tmp_path / "sample.c").write_text(sample)
    for source in (ROOT / "examples/clients/run.c", tmp_path / "sample.c"):
        output("cc", "-Wall", "-Werror", source, "-o", tmp_path / source.stem, *client_flags())
    assert output(tmp_path / "sample", **sealcell.env) == "42\n"
    done = attempt(tmp_path / "run", "medium", "sh", "-c", "echo out; exit 3", **sealcell.env)
    assert (done.returncode, done.stdout) == (1, "out\n")
    assert re.fullmatch(r"run: exited, exit code 3\nrun: the receipt .* verifies\n", done.stderr)
