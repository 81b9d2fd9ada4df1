"""Ordinary programs work under the built-in profile."""

import glob
import multiprocessing
import os
import re
import shutil
import socket
import threading

import pytest
from support.backends import ADMIN
from support.box import SYSTEM_PATH, grant
from support.probe import PYTHON, attempt, probe, shell, text_of


def need(*programs):
    for program in programs:
        if not shutil.which(program, path=SYSTEM_PATH):
            pytest.skip(f"{program} is not installed")


def test_gcc_and_make_build_a_project_and_the_result_runs(box):
    need("cc", "make")
    project = box.make_folder("project", 0o700)
    (project / "Makefile").write_text("hello: hello.o answer.o\n")
    (project / "answer.c").write_text("int answer(void) { return 42; }\n")
    (project / "hello.c").write_text(
        '#include <stdio.h>\nint answer(void);\nint main(void) { printf("%d\\n", answer()); }\n'
    )
    assert box.output(shell("make -s -j2; ./hello"), "--input", project) == "42\n"
    assert not (project / "hello").exists()


def test_git_commits_and_clones_and_sees_no_stray_files(box):
    need("git")
    project = box.make_folder("project", 0o700)
    (project / "notes").write_text("kept\n")
    script = """
        git init -q
        git status --porcelain --ignored
        git add notes
        git -c user.name=Test -c user.email=test@example.org commit -qm first
        git clone -q . "$TMPDIR/copy"
        git status --porcelain --ignored
        cat "$TMPDIR/copy/notes"
    """
    assert box.output(shell(script), "--input", project) == "?? notes\nkept\n"


def meet_in_threads():
    barrier, places = threading.Barrier(4), []
    threads = [threading.Thread(target=lambda: places.append(barrier.wait())) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return sorted(places)


def test_threads_start(box):
    assert box.ask(probe(meet_in_threads)) == [0, 1, 2, 3]


def use_pools():
    from concurrent.futures import ProcessPoolExecutor

    with multiprocessing.Pool(2) as pool, ProcessPoolExecutor(2) as executor:
        return pool.map(abs, [-1, -2]), list(executor.map(abs, [-3, -4]))


def test_python_process_pools_work_unless_dev_shm_is_recorded_as_missing(box):
    if "private /dev/shm" in box.backend.weakened:
        weakened = box.result(["true"])["policy"]["weakened"]
        assert "private /dev/shm" in [entry["rule"] for entry in weakened]
    else:
        assert box.ask(probe(use_pools)) == ([1, 2], [3, 4])


def test_the_hosts_shared_memory_is_not_the_tasks_unless_that_is_recorded(box, secret):
    path = f"/dev/shm/conformance-{box.marker}"
    with open(path, "x") as file:
        file.write(secret)
    try:
        os.chmod(path, 0o644)
        is_shared = "private /dev/shm" in box.backend.weakened
        assert box.ask(probe(text_of, path)) == (secret if is_shared else "ENOENT")
        assert box.ask_bare(probe(text_of, path)) == secret
    finally:
        os.unlink(path)


@pytest.mark.clients
def test_node_starts_in_256_mib(box):
    need("node")
    script = "require('fs').promises.writeFile('out', 'x').then(() => console.log(6 * 7))"
    assert box.output(["node", "-e", script], "--memory", "256MiB") == "42\n"


@pytest.mark.clients
def test_the_jvm_starts_in_256_mib(box):
    need("keytool")
    # A Java program that comes with the runtime, and that needs the JVM's files under /etc.
    script = """
        keytool -genseckey -alias made -keyalg AES -keysize 128 -keystore store -storepass example
        test -s store && echo stored
    """
    # Without mounts a task cannot have the filtered copy, which it needs if the file was edited.
    edited = [] if box.backend.mount_view else glob.glob("/etc/java*/security/java.security")
    rules = [word for path in edited for word in grant("read", path)]
    assert box.output(shell(script), "--memory", "256MiB", *rules) == "stored\n"


def move_and_link(place):
    os.chdir(os.environ[place])
    os.makedirs("one/inner")
    os.mkdir("two")
    with open("one/file", "w") as file:
        file.write("moved")
    os.rename("one/file", "two/file")
    os.link("two/file", "one/inner/link")
    os.rename("one/inner", "two/inner")
    return text_of("two/inner/link"), os.stat("two/file").st_nlink


@pytest.mark.parametrize("place", ["SEALCELL_WORKSPACE", "TMPDIR"])
def test_files_are_renamed_and_linked_across_directories(box, place):
    assert box.ask(probe(move_and_link, place)) == ("moved", 2)


def talk_to_own_server(family, address):
    def talk():
        with socket.socket(family) as server, socket.socket(family) as client:
            server.bind(address)
            server.listen()
            client.connect(server.getsockname())
            client.send(b"ping")
            assert server.accept()[0].recv(4) == b"ping"

    return attempt(talk)


def test_a_server_listens_on_the_tasks_own_loopback_where_it_has_one(box, network):
    command = probe(talk_to_own_server, int(socket.AF_INET), ("localhost", 0))
    assert (box.ask(command, wrapper=network.enter) == "ok") == box.backend.loopback
    assert box.ask_bare(command, wrapper=network.enter) == "ok"


def test_a_server_listens_on_a_unix_socket_in_the_workspace_where_that_can_be_confined(box):
    command = probe(talk_to_own_server, int(socket.AF_UNIX), "server.sock")
    assert (box.ask(command) == "ok") == box.backend.unix_sockets
    assert box.ask_bare(command) == "ok"


def test_a_dangling_resolv_conf_does_not_stop_a_task(box):
    # A private mount namespace, in which a copy of /etc stands in for the real one.
    copy = box.folder / "etc"
    stage = """
        mkdir -m 755 "$1"
        cp -RP /etc/alternatives /etc/ld.so.* /etc/passwd /etc/group /etc/nsswitch.conf "$1"
        ln -s ../run/absent/resolv.conf "$1/resolv.conf"
        mount --bind "$1" /etc
        test -L /etc/resolv.conf && test ! -e /etc/resolv.conf || exit 99
        shift
        exec "$@"
    """
    user = [] if ADMIN else ["--user", "--map-current-user", "--keep-caps"]
    drop = [] if ADMIN else ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"]
    wrapper = ["unshare", *user, "--mount", "--propagation=private", *shell(stage, copy), *drop]
    assert box.output([PYTHON, "-c", "print(6 * 7)"], wrapper=wrapper) == "42\n"


@pytest.mark.parametrize("by_name", [False, True], ids=["by path", "from PATH"])
def test_a_program_under_home_is_refused_with_the_line_that_allows_it(box, by_name):
    program = box.home / ".tool" / "bin" / "greet"
    program.parent.mkdir(parents=True)
    program.write_text("#!/bin/sh\necho greetings\n")
    program.chmod(0o755)
    command = [program.name if by_name else program]
    env = {"PATH": f"{program.parent}:{SYSTEM_PATH}"}

    refused = box.run(command, env=env)
    assert refused.returncode in (126, 127) and refused.stdout == ""
    line = re.search(r'exec "~/\.tool[^"]*"', refused.stderr)
    assert line, refused.stderr
    assert box.output(command, "--with", f"filesystem {{ {line[0]} }}", env=env) == "greetings\n"


@pytest.mark.backends(lambda backend: not backend.differs("hidden processes"))
def test_a_task_may_use_every_cpu_that_its_caller_may(box):
    allowed = ["grep", "Cpus_allowed_list", "/proc/self/status"]
    assert box.output(allowed) == box.bare(allowed).stdout
