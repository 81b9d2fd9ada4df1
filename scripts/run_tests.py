"""Runs cmocka programs, then pytest, and closes with one line that counts every test."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

UNIT_PROGRAM_SECONDS = 600
PUBLIC_DATA = "../shared/data"


@dataclass
class Tally:
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.passed + other.passed, self.failed + other.failed, self.skipped + other.skipped
        )

    def __str__(self) -> str:
        skipped = f", {self.skipped} skipped" if self.skipped else ""
        return f"{self.passed} passed, {self.failed} failed{skipped}"

    @staticmethod
    def parse(line: str) -> "Tally | None":
        match = re.fullmatch(r"(\d+) passed, (\d+) failed(?:, (\d+) skipped)?", line)
        return Tally(*map(int, match.groups("0"))) if match else None

    def close(self) -> int:
        """Prints the closing line and returns an exit status. Running nothing is no success."""
        print(self, flush=True)
        return 0 if self.passed + self.skipped > 0 and self.failed == 0 else 1


def count_tap(output: str) -> Tally:
    tally = Tally()
    for verdict, rest in re.findall(r"^(ok|not ok) \d+ (.*)", output, re.MULTILINE):
        if rest.startswith("# SKIP"):
            tally.skipped += 1
        elif verdict == "ok":
            tally.passed += 1
        else:
            tally.failed += 1
    return tally


def expected_skips(output: str) -> int:
    """A unit test that lacks its public data prints "PATH is absent", and skips."""
    if os.path.isdir(PUBLIC_DATA):
        return 0
    return len(re.findall(rf"{re.escape(PUBLIC_DATA)}/\S+ is absent", output))


def run_unit_program(program: str) -> tuple[Tally, str]:
    """Returns the counts, and what to print."""
    done = subprocess.run(
        ["timeout", "--foreground", "--kill-after=5", str(UNIT_PROGRAM_SECONDS), program],
        env={**os.environ, "CMOCKA_MESSAGE_OUTPUT": "TAP"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    tally = count_tap(done.stdout)
    report = ""
    if tally.skipped > expected_skips(done.stdout) and os.environ.get("CI"):
        report += f"{program}: in CI, a unit test may skip only for want of the public data\n"
        tally = Tally(tally.passed, tally.failed + tally.skipped)
    # A crash, or a leak found at exit, belongs to no single test.
    if not tally.failed and (done.returncode != 0 or tally == Tally()):
        report += f"{program}: ended with status {done.returncode} after {tally.passed} tests\n"
        tally.failed = 1
    if tally.failed or tally.skipped:
        report += re.sub(r"(?m)^ok \d+ - .*\n", "", done.stdout)
    return tally, f"{report}{program} ({tally})"


def count_junit(report: Path) -> Tally:
    tally = Tally()
    for case in ElementTree.parse(report).iter("testcase"):
        outcomes = {child.tag for child in case}
        if outcomes & {"failure", "error"}:
            tally.failed += 1
        elif "skipped" in outcomes:
            tally.skipped += 1
        else:
            tally.passed += 1
    return tally


def run_pytest(arguments: list[str]) -> Tally:
    with tempfile.TemporaryDirectory(prefix="sealcell-report-") as folder:
        report = Path(folder, "junit.xml")
        status = subprocess.call(
            [sys.executable, "-m", "pytest", f"--junitxml={report}", *arguments]
        )
        tally = count_junit(report) if report.exists() else Tally()
    if status != 0 and not tally.failed:
        print(f"pytest ended with status {status}")
        tally.failed = 1
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unit", nargs="*", default=[], metavar="PROGRAM")
    parser.add_argument("--pytest", nargs=argparse.REMAINDER, help="the rest goes to pytest")
    options = parser.parse_args()
    tally = Tally()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for counted, report in pool.map(run_unit_program, options.unit):
            print(report, flush=True)
            tally += counted
    if options.pytest:
        tally += run_pytest(options.pytest)
    return tally.close()


if __name__ == "__main__":
    sys.exit(main())
