"""sealcell sits in a pipeline like any other wrapper."""

import contextlib
import fcntl
import mmap
import os
import random
import select
import signal
import socket
import subprocess
import time

import pytest
from support import host
from support.backends import where
from support.box import next_answer
from support.probe import attempt, probe, shell


def in_pipeline(script):
    """A wrapper in which "$@" is the sealcell command."""
    return ["bash", "-c", script, "bash"]


DEVICE_SCRIPT = """
    cat /dev/stdin > /dev/stdout
    echo two > /dev/fd/1
    cat <(echo three)
    echo four > /dev/stderr
    head -c 4 /dev/urandom > /dev/null
"""


def test_dev_stdout_dev_fd_and_process_substitution_work_on_pipes(box):
    completed = box.run(["bash", "-ec", DEVICE_SCRIPT], input="one\n")
    assert (completed.stdout, completed.stderr) == ("one\ntwo\nthree\n", "four\n")
    assert completed.returncode == 0


def test_dev_stdin_and_dev_stdout_work_when_redirected_to_the_callers_private_files(box):
    (box.home / "in").write_text("one\n")
    wrapper = in_pipeline('umask 077; chmod 600 ~/in; "$@" < ~/in > ~/out')
    box.output(shell("cat /dev/stdin > /dev/stdout"), wrapper=wrapper)
    assert (box.home / "out").read_text() == "one\n"


def use_new_pty():
    def use():
        master, slave = os.openpty()
        os.write(os.open(os.ttyname(slave), os.O_WRONLY | os.O_NOCTTY), b"ping")
        assert os.read(master, 4) == b"ping"

    return attempt(use)


def test_a_new_pty_works_unless_terminals_are_recorded_as_missing(box):
    result = box.result(probe(use_new_pty))
    if "terminals" in box.backend.weakened:
        assert "terminals" in [entry["rule"] for entry in result["policy"]["weakened"]]
    else:
        assert result["stdout"] == "'ok'\n"


def test_a_gigabyte_passes_through_stdin(box):
    wrapper = in_pipeline('head -c 1000000000 /dev/zero | "$@"')
    assert box.output(["wc", "-c"], wrapper=wrapper) == "1000000000\n"


def test_binary_data_passes_both_ways_unchanged(box):
    data = bytes(range(256)) + random.Random(1).randbytes(12 << 20)
    completed = box.run(["tee", "/dev/stderr"], input=data, text=False)
    assert completed.returncode == 0
    assert completed.stdout == data and completed.stderr == data


def use_files_as_buffers(folder):
    """Linux reads or writes each of these files while it holds the lock of a stream's pipe."""
    with open(f"{folder}/mapped", "rb") as file:
        os.write(1, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
    with open(f"{folder}/sent", "rb") as file:
        offset = 0
        while sent := os.sendfile(1, file.fileno(), offset, 5000):
            offset += sent
    with open(f"{folder}/filled", "r+b") as file, open(0, "rb") as stdin:
        stdin.readinto(mmap.mmap(file.fileno(), 0))
    os._exit(0)


def test_a_granted_file_can_be_mapped_or_sent_straight_to_and_from_the_streams(box):
    folder = box.make_folder("granted")
    data = random.Random(2).randbytes(2 << 20)
    for name, content in {"mapped": data, "sent": data, "filled": bytes(len(data))}.items():
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o666)
    grant = ("--with", f'filesystem {{ write "{folder}" }}')
    completed = box.run(probe(use_files_as_buffers, str(folder)), *grant, input=data, text=False)
    assert completed.returncode == 0, completed.stderr
    assert completed.stdout == 2 * data and (folder / "filled").read_bytes() == data


def test_a_task_with_a_grant_leaves_its_unread_input_and_hears_that_its_reader_left(box):
    grant = ("--with", f'filesystem {{ read "{box.make_folder("granted")}" }}')
    wrapper = in_pipeline('head -c 900000 /dev/zero | { "$@" | head -1; wc -c; }')
    script = "head -c 300001 > /dev/null; yes"
    assert box.output(shell(script), *grant, wrapper=wrapper) == "y\n599999\n"


def test_a_task_ends_at_once_when_its_reader_leaves(box):
    wrapper = in_pipeline('"$@" | head -1; echo "${PIPESTATUS[0]}"')
    completed = box.run(["yes"], wrapper=wrapper, timeout=10)
    assert (completed.stdout, completed.stderr) == (f"y\n{128 + signal.SIGPIPE}\n", "")


def test_a_task_that_reads_none_of_its_input_still_ends(box):
    assert box.output(["echo", "done"], wrapper=in_pipeline('yes | "$@"'), timeout=10) == "done\n"


def wait_for_signal(number):
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    print("'ready'", flush=True)
    return signal.sigtimedwait([number], 600).si_signo


@pytest.mark.parametrize("name", ["SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2"])
def test_a_signal_to_sealcell_reaches_the_task(box, name):
    number = int(signal.Signals[name])
    with box.running(probe(wait_for_signal, number)) as supervisor:
        assert next_answer(supervisor) == "ready"
        supervisor.send_signal(number)
        assert next_answer(supervisor) == number
    assert supervisor.returncode == 0


def end_a_busy_child():
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writer, b"x")
        for _ in range(10_000):
            attempt(os.execv, "/missing", ["missing"])
        time.sleep(5)
        os._exit(0)
    os.read(reader, 1)
    time.sleep(0.005)
    os.kill(child, signal.SIGTERM)
    return os.waitpid(child, 0)[1]


def end_busy_children():
    for _ in range(40):
        if (status := end_a_busy_child()) != signal.SIGTERM:
            return status
    return status


def test_a_signal_reaches_a_process_that_is_starting_a_program(box):
    assert box.ask(probe(end_busy_children)) == signal.SIGTERM


def test_a_background_child_that_holds_the_pipes_does_not_delay_the_end(box):
    assert box.output(shell("sleep 600 & echo done"), timeout=10) == "done\n"


def test_merged_streams_keep_their_order(box):
    script = "for i in $(seq 200); do echo $i; echo $i >&2; done"
    lines = box.output(shell(script), wrapper=in_pipeline('"$@" 2>&1')).split()
    assert lines == [str(i // 2) for i in range(2, 402)]


def test_what_the_task_leaves_unread_of_a_file_is_left_for_the_next_reader(box):
    rest = "more\n" * 200_000
    (box.home / "in").write_text("first\n" + rest)
    wrapper = in_pipeline('{ "$@"; wc -c; } < ~/in')
    assert box.output(shell("read -r a; echo $a"), wrapper=wrapper) == f"first\n{len(rest)}\n"


def test_the_rest_of_a_large_file_is_left_when_every_buffer_on_the_way_is_full(box):
    (box.home / "in").write_bytes(bytes(40 << 20))
    wrapper = in_pipeline('{ "$@"; cat | wc -c; } < ~/in')
    for taken in (13 << 20, 14 << 20):
        script = f"head -c {taken} > /dev/null; sleep 1"
        assert box.output(shell(script), wrapper=wrapper) == f"{(40 << 20) - taken}\n"


def test_a_loop_keeps_the_piped_lines_that_its_tasks_do_not_read(box):
    wrapper = in_pipeline('seq 6 | while read -r a; do echo "loop $a"; "$@"; done')
    output = box.output(shell("read -r a; echo task $a"), wrapper=wrapper)
    assert output == "".join(f"loop {i}\ntask {i + 1}\n" for i in (1, 3, 5))


@pytest.mark.parametrize("size", [0, 65536, 300_001, 3_000_001])
def test_a_task_takes_from_a_pipe_only_what_it_reads(box, size):
    wrapper = in_pipeline('head -c 9000000 /dev/zero | { "$@"; wc -c; }')
    read, left = map(int, box.output(shell(f"head -c {size} | wc -c"), wrapper=wrapper).split())
    assert read == size
    if size < 1 << 20 or not box.backend.differs("read-ahead"):
        assert left == 9_000_000 - size


def test_a_task_takes_from_a_socket_only_what_it_reads(box):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"one\ntwo\n")
        ours.shutdown(socket.SHUT_WR)
        assert box.output(shell("read -r a; echo $a"), stdin=theirs) == "one\n"
        assert theirs.recv(100) == b"two\n"


@pytest.fixture(params=["pipe", "socket"])
def shared_input(request):
    """The two ends of a stdin that several runs read."""
    ends = os.pipe() if request.param == "pipe" else [end.detach() for end in socket.socketpair()]
    with open(ends[0], "rb") as reader, open(ends[1], "wb", buffering=0) as writer:
        yield reader, writer


def start_reader(box, stdin, script):
    line = box.command_line(shell(script))
    return subprocess.Popen(line, env=box.env, stdin=stdin, stdout=subprocess.PIPE)


def test_runs_that_read_one_input_at_once_get_each_byte_once(box, shared_input):
    reader, writer = shared_input
    tasks = [start_reader(box, reader, "echo ready; sleep 0.2; wc -c") for _ in range(3)]
    for task in tasks:
        task.stdout.readline()
    for _ in range(200):
        writer.write(bytes(10_000))
    writer.close()
    assert sum(int(task.communicate()[0]) for task in tasks) == 2_000_000


@where(lambda backend: not backend.monitor)
def test_a_run_that_does_not_read_leaves_the_input_to_one_that_does(box, shared_input):
    reader, writer = shared_input
    writer.write(b"one\ntwo\nthree\n")
    writer.close()
    with start_reader(box, reader, "read -r a; echo $a; exec sleep 600") as idle:
        try:
            assert idle.stdout.readline() == b"one\n"
            assert start_reader(box, reader, "cat").communicate(timeout=200)[0] == b"two\nthree\n"
        finally:
            idle.terminate()


def test_a_task_ends_before_its_last_output_is_read(box):
    size = 100_000  # more than one pipe holds, less than two
    with box.running(shell(f"echo 0; head -c {size} /dev/zero")) as supervisor:
        next_answer(supervisor)
        host.wait_until(lambda: not box.ledgers(), "the task to be torn down")
    assert (supervisor.returncode, supervisor.output) == (0, bytes(size))


def fill_every_buffer(then_waits):
    """Writes numbered pages until no more fit, and says on stderr how many that was."""
    attempt(fcntl.fcntl, 1, fcntl.F_SETPIPE_SZ, 1 << 20)
    os.set_blocking(1, False)
    pages = 0
    while select.select([], [1], [], 1)[1]:
        with contextlib.suppress(BlockingIOError):
            os.write(1, pages.to_bytes(4, "big") * 1024)
            pages += 1
    os.write(2, b"%d\n" % pages)
    time.sleep(600 * then_waits)
    os._exit(0)


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_all_that_a_task_wrote_reaches_a_reader_that_was_stalled_at_its_end(box, is_cancelled):
    with box.running(probe(fill_every_buffer, is_cancelled), "--grace", "0s") as supervisor:
        pages = int(supervisor.stderr.readline())
        if is_cancelled:
            supervisor.terminate()
        host.wait_until(lambda: not box.ledgers(), "the task to be torn down")
    assert len(supervisor.output) == pages * 4096
    assert supervisor.output == b"".join(page.to_bytes(4, "big") * 1024 for page in range(pages))
    assert "output_incomplete" not in str(box.sealcell.records())


def test_a_stalled_reader_holds_up_neither_stderr_nor_a_signal(box):
    script = "trap 'echo got >&2; exit 7' USR1; yes & echo ready >&2; wait"
    with box.running(shell(script)) as supervisor:
        assert supervisor.stderr.readline() == b"ready\n"
        assert select.select([supervisor.stdout], [], [], 60)[0]
        supervisor.send_signal(signal.SIGUSR1)
        assert supervisor.stderr.readline() == b"got\n"
    assert supervisor.returncode == 7
