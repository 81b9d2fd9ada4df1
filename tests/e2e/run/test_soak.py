"""A short soak, and the control for its search for leftovers."""

import os
import subprocess
import sys

import pytest
from conftest import BUILD, ROOT, SLOWDOWN

pytestmark = [pytest.mark.gvisor, pytest.mark.only_on("root", "native")]


@pytest.mark.parametrize("options", ["--tasks=200", "--plant"])
def test_the_soak_finds_no_fault_and_overlooks_no_leftover(options):
    done = subprocess.run(
        [sys.executable, "-B", "-m", "soak", "--program", BUILD / "sealcell", options],
        env={**os.environ, "PYTHONPATH": str(ROOT / "tests")},
        capture_output=True,
        text=True,
        timeout=900 * SLOWDOWN,
    )
    assert done.returncode == 0 and done.stdout.endswith("0 faults\n"), done.stdout + done.stderr
