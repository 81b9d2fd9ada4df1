"""Who sweeps a project, and ends its task's step, when the supervisor is killed."""

import contextlib
import fcntl
import os
import signal

import pytest
from support import host

pytestmark = pytest.mark.only_on("root")


@contextlib.contextmanager
def killed_task(project):
    """Yields its stopped watcher, which has not seen .envrc. Another recovery has its ledger."""
    script = "echo new > c; echo done; until [ -e go ]; do sleep 0.02; done; > .envrc"
    with contextlib.ExitStack() as stack:
        with project.running(script) as task:
            processes = project.caller.processes()
            [watcher] = [pid for pid, name in processes.items() if name == "sealcell-watch"]
            stack.enter_context(contextlib.suppress(ProcessLookupError))
            stack.enter_context(host.stopped(watcher))
            project.shell("> go")
            assert task.stdout.readline() == b"done\n"
        [path] = (project.caller.state / "tasks").iterdir()
        with open(path, "r+") as ledger:
            fcntl.lockf(ledger, fcntl.LOCK_EX, 1)
            yield watcher


def test_the_watcher_keeps_the_history_until_it_has_ended_the_step(repository):
    before = repository.tree()
    with killed_task(repository):
        shown = repository.caller.call("project", "log", repository.path).stdout
        assert "still running" in shown
    repository.undo()
    assert repository.tree() == before


def test_a_task_does_not_start_before_the_sweep_that_a_killed_watcher_owed(repository):
    with killed_task(repository) as watcher:
        os.kill(watcher, signal.SIGKILL)
        line = repository.caller.run_arguments(["test", "!", "-e", ".envrc"], repository.options)
        assert repository.caller.call(*line).returncode == 0
    repository.log()
    [end] = [each for each in repository.caller.records() if "protected" in each]
    assert end["protected"]["moved_count"] == 1


def test_the_watcher_ends_the_step_if_the_supervisor_dies_while_doing_so(repository):
    repository.task("true")
    before = repository.tree()
    # Each checkpoint begins by asking how much room there is.
    stage = ["strace", "-o", "/dev/null", "-P", str(repository.history())]
    stage += ["-e", "fstatfs", "-e", "inject=fstatfs:signal=KILL:when=2"]
    line = repository.caller.run_arguments(["sh", "-c", "echo new > c"], repository.options)
    assert repository.caller.call(*line, stage=stage).returncode == -signal.SIGKILL
    assert repository.shell("cat c") == "new\n"
    repository.undo()
    assert repository.tree() == before
