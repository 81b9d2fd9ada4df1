"""Makes each target in turn, even after a failure, then lists their times and counts every test."""

import subprocess
import sys
import time

from run_tests import Tally


def make(target: str) -> Tally:
    """A target that fails with no failed test, such as a linter, counts as one failure.

    Variables may follow the target's name, as in "check-slow SAMPLE=1".
    """
    tally = Tally()
    command = ["make", "--no-print-directory", *target.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, errors="replace") as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            tally = Tally.parse(line.rstrip()) or tally
    if process.returncode != 0 and not tally.failed:
        tally.failed = 1
    return tally


def minutes_since(start: float) -> str:
    return "{:3}:{:02}".format(*divmod(round(time.monotonic() - start), 60))


def main(targets: list[str]) -> int:
    total, rows, began = Tally(), [], time.monotonic()
    for target in targets:
        print(f"== make {target}", flush=True)
        started = time.monotonic()
        tally = make(target)
        total += tally
        rows.append(f"{minutes_since(started)}  {target:16} {'ok' if tally == Tally() else tally}")
        print(f"=={rows[-1]}\n", flush=True)
    print(*rows, f"{minutes_since(began)}  in all", sep="\n")
    return total.close()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
