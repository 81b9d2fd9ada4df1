"""Commands that pass a limit by a bounded amount, and end by themselves if nothing stops them."""

from conftest import SLOWDOWN

PATIENCE = round(10 * SLOWDOWN)
# dd fills one buffer of that size, then blocks on a pipe that nobody reads.
USE_128_MIB = ["sh", "-c", f"dd if=/dev/zero bs=128M count=1 2>/dev/null | sleep {PATIENCE}"]
START_20_PROCESSES = [
    *("sh", "-c"),
    f"for i in $(seq 20); do sleep {PATIENCE} & echo started; done; wait",
]
SPIN = ["timeout", str(PATIENCE), "sh", "-c", "while :; do :; done"]
