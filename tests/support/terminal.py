"""A pty of the test's own, with a person's shell on it."""

import fcntl
import os
import re
import select
import shlex
import struct
import subprocess
import termios
import time

from support.pace import slowdown

PROMPT = "outer> "
# Makes the terminal on stdin the command's controlling one.
CONTROLLING = ["setsid", "--wait", "--ctty"]


class Terminal:
    def __init__(self):
        self.master, self.slave = os.openpty()
        self.unread = ""
        self.shell = None
        self.resize(24, 80)

    def start_shell(self, env):
        # Unlike bash, dash never repairs the terminal's modes, so it hides no fault.
        self.shell = subprocess.Popen(
            [*CONTROLLING, "dash", "-i"],
            env={**env, "PS1": PROMPT, "ENV": "", "TERM": "dumb"},
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
        )
        self.expect(PROMPT)

    def type(self, text):
        os.write(self.master, text.encode())

    def enter(self, command):
        self.type(shlex.join(command) + "\n")

    def expect(self, pattern):
        deadline = time.monotonic() + 60 * slowdown()
        while not (match := re.search(pattern, self.unread)):
            left = max(0, deadline - time.monotonic())
            ready = select.select([self.master], [], [], left)[0]
            assert ready, f"no {pattern!r} in {self.unread!r}"
            self.unread += os.read(self.master, 65536).decode(errors="replace")
        self.unread = self.unread[match.end() :]
        return match

    def exit_status(self):
        """Waits for the outer shell's prompt, and asks how its last command ended."""
        self.expect(PROMPT)
        self.type("echo status=$?\n")
        status = int(self.expect(r"status=(\d+)\s")[1])
        self.expect(PROMPT)
        return status

    def modes(self):
        return termios.tcgetattr(self.slave)

    def pending_input(self):
        ready = select.select([self.slave], [], [], 0.02 * slowdown())[0]
        return os.read(self.slave, 4096) if ready else b""

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HH4x", rows, columns))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.shell:
            self.shell.kill()
            self.shell.wait()
        os.close(self.master)
        os.close(self.slave)
