"""A real terminal for full-screen programs, which ask it questions and draw out of order."""

import re
import time

from support import host
from support.pace import slowdown
from support.terminal import PROMPT


class Screen:
    """A shell in a tmux server of the rig's own."""

    def __init__(self, rig):
        self.rig, self.socket = rig, str(rig.folder / "tmux.socket")
        shell = ["env", f"PS1={PROMPT}", "dash", "-i"]
        self.tmux("-f", "/dev/null", "new-session", "-d", "-x", "160", "-y", "60", *shell)
        self.expect(PROMPT.strip())

    def tmux(self, *arguments):
        return self.rig.output("tmux", "-u", "-S", self.socket, *arguments)

    def text(self):
        return self.tmux("capture-pane", "-p", "-J")

    def expect(self, pattern):
        deadline = time.monotonic() + 120 * slowdown()
        while not (match := re.search(pattern, text := self.text())):
            assert time.monotonic() < deadline, f"no {pattern!r} in:\n{text}"
            time.sleep(0.25)
        return match

    def enter(self, text):
        self.tmux("send-keys", "-l", text)
        self.expect(re.escape(text))
        self.press("Enter")

    def press(self, *keys):
        for key in keys:
            # The agents take a key that comes too soon for part of a paste, or for a slip.
            time.sleep(1)
            self.tmux("send-keys", key)

    def clear(self):
        self.enter("clear")
        self.expect(rf"\A{PROMPT.strip()}\s*\Z")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.tmux("kill-server")
        host.wait_until(lambda: not self.rig.processes(), "the hangup to end the terminal's tasks")
