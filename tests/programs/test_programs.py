"""Real toolchains and servers give the same output under `medium`, with no policy lines, as bare.

cases/*.yaml map a case's name to:

    run      a bash script, which starts in a folder of its own
    shows    lines that its output must have, so that two runs cannot agree by both doing nothing
    files    optional: what that folder holds
    package  optional: a package of mk/sweep.mk, which that folder holds too

Make a case print something that depends on the program's configuration, since a program that loses
its configuration often still succeeds. Add its Debian package to scripts/packages.txt: under
`programs` if the case is in CI's sample, and otherwise under `sweep`.

Both runs have no route out. A case fails on a machine where the program's settings in /etc were
edited, since a task does not see such edits.
"""

import difflib
import re
import shutil
import tempfile
from pathlib import Path

import pytest
import yaml
from conftest import BUILD
from support.backends import NAMESPACE
from support.box import Box
from support.network import Network

pytestmark = pytest.mark.programs

CASES = [
    pytest.param(case, id=name)
    for path in sorted(Path(__file__).with_name("cases").glob("*.yaml"))
    for name, case in yaml.safe_load(path.read_text()).items()
]
# Only the distribution's programs are on PATH, and those of the case's package.
PRELUDE = """
set -euo pipefail
PATH=$PWD/pypi/bin:$PWD/npm/node_modules/.bin:/usr/bin:/bin:/usr/sbin:/sbin

# For output that holds times or paths. It is shown only if the command fails.
quietly() { "$@" >quietly.log 2>&1 || { cat quietly.log >&2; return 1; }; }

# Starts a server, which is stopped when the script ends.
serve() {
    "$@" >server.log 2>&1 &
    server=$!
    trap 'kill $server; wait' EXIT
}

once_ready() {
    until "$@" >/dev/null 2>&1; do
        kill -0 $server || { cat server.log >&2; return 1; }
        sleep 0.1
    done
}
"""
TIMEOUT = 180
# Some programs' helpers outlive them for a moment, bare too, where nothing says so.
BACKGROUND_HINT = re.compile(r"^sealcell: background processes were killed .*\n", re.MULTILINE)


@pytest.fixture(scope="module")
def network():
    network = Network()
    yield network
    network.close()


@pytest.fixture
def box(network):
    box = Box(NAMESPACE)
    box.wrapper = network.enter
    yield box
    box.close()


def make_input(box, case):
    folder = box.make_folder("input", 0o755)
    if package := case.get("package"):
        shutil.copytree(BUILD / "sweep" / package, folder, symlinks=True, dirs_exist_ok=True)
    for name, text in case.get("files", {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def run_bare(box, folder, command):
    """As an unprivileged user with an empty home, in a copy of the folder."""
    start = 'mkdir home; cp -R "$0" work; HOME=$PWD/home; cd work; exec "$@"'
    # Programs put sockets there, whose paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as tmp:
        Path(tmp).chmod(0o1777)
        return box.bare(
            ["sh", "-ec", start, folder, *command],
            env={"CONFORMANCE_MARKER": box.marker, "TMPDIR": tmp},
            wrapper=box.wrapper,
            timeout=TIMEOUT,
        )


def outcome(done):
    stderr = BACKGROUND_HINT.sub("", done.stderr)
    return f"{done.stdout}\nstderr:\n{stderr}\nstatus {done.returncode}".split("\n")


@pytest.mark.parametrize("case", CASES)
def test_same_as_bare(box, case):
    assert case.keys() <= {"run", "shows", "files", "package"}
    folder = make_input(box, case)
    command = ["bash", "-c", PRELUDE + case["run"]]

    bare = run_bare(box, folder, command)
    box.end_processes()
    assert bare.returncode == 0, f"the control failed:\n{bare.stdout}{bare.stderr}"
    expected = case["shows"].splitlines()
    assert expected and set(expected) <= set(bare.stdout.splitlines()), bare.stdout + bare.stderr

    task = box.run(command, "--input", folder, timeout=TIMEOUT)
    differences = difflib.unified_diff(outcome(bare), outcome(task), "bare", "task", lineterm="")
    assert outcome(task) == outcome(bare), "\n".join(differences)
