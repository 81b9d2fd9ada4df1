"""Runs a job as a session: a cell with many commands, which is paused, resumed and forked.

Whatever strikes it, a cell that is kept must have each file whose writing was answered.
"""

import contextlib
import http.client
import io
import socket
import tarfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from soak.expecting import FAILURES, Unexpected, expect
from soak.jobs import Job
from soak.outcome import Outcome
from soak.server import Server
from soak.stage import MANY_FILES, PATIENCE
from support.serving import Client

COUNTED = "".join(f"{number}\n" for number in range(1, 20001))
RETRY_SECONDS = 0.05
UPLOADS, UPLOAD_LINES = "uploads/", 20000


def answer(client: Client) -> Any:
    reply = client.receive()
    if reply.status >= 300:
        raise Unexpected(f"{reply.status} {reply.body!r}")
    is_json = reply.body and reply.headers.get_content_subtype() == "json"
    return reply.json if is_json else reply.body


def ask(client: Client, method: str, target: str, body: Any = None) -> Any:
    client.send(method, f"/v1/cells{target}", body)
    return answer(client)


def content_of(note: str) -> bytes:
    """Its own name. An upload is long enough to be caught halfway."""
    return f"{note}\n".encode() * (UPLOAD_LINES if note.startswith(UPLOADS) else 1)


@dataclass(frozen=True)
class Notes:
    """The files that a cell must have, and may have, in each folder."""

    answered: frozenset[str] = frozenset()
    tried: frozenset[str] = frozenset()

    def faults_of(self, client: Client, cell: str) -> list[str]:
        faults = []
        for folder in ("workspace", "tmp"):
            data = ask(client, "GET", f"/{cell}/export?folder={folder}")
            with tarfile.open(fileobj=io.BytesIO(data)) as archive:
                notes = {each.name: archive.extractfile(each) for each in archive}
                found = {name: file.read() for name, file in notes.items() if file and "-" in name}
            whole = {name for name, text in found.items() if text == content_of(name)}
            # An upload is whole or absent, but a command may be killed as it writes.
            needed = self.answered | {name for name in found if name.startswith(UPLOADS)}
            if not needed <= whole or not found.keys() <= self.tried:
                sizes = {name: len(text) for name, text in found.items()}
                faults.append(f"the {folder} of {cell} has {sizes}, after {self}")
        return faults


@dataclass
class Session:
    server: Server
    job: Job
    outcome: Outcome = field(default_factory=Outcome)
    clients: list[Client] = field(default_factory=list)
    notes: dict[str, Notes] = field(default_factory=dict)
    notes_of_forks: Notes = Notes()  # also of those that no answer has named
    kept: set[str] = field(default_factory=set)  # the cells that nothing may destroy
    began: float = field(default_factory=time.monotonic)

    @property
    def tenant(self) -> str:
        return self.job.backend

    @property
    def first_task(self) -> str:
        return self.job.id

    def connect(self) -> Client:
        self.clients.append(self.server.client(self.tenant))
        return self.clients[-1]

    def ask(self, method: str, target: str, body: Any = None) -> Any:
        return ask(self.clients[0], method, target, body)

    def sh(self, cell: str, script: str) -> Any:
        result = self.ask("POST", f"/{cell}/exec", {"command": ["sh", "-ec", script]})
        expect((result["exit_code"], result["stderr"]), (0, ""))
        return result["stdout"]

    def start(self, cell: str, script: str, **fields: Any) -> tuple[str, http.client.HTTPResponse]:
        """Gives a detached command's path, and the stream of its output."""
        request = {"command": ["sh", "-c", script], **fields}
        path = f"/{cell}/execs/{self.ask('POST', f'/{cell}/exec?wait=false', request)['exec_id']}"
        reader = self.connect()
        reader.send("GET", f"/v1/cells{path}/stdout")
        stream = reader.connection.getresponse()
        expect(stream.status, 200)
        return path, stream

    @contextlib.contextmanager
    def writing(self, cell: str, prefix: str = "") -> Iterator[str]:
        """Names a note, which counts as answered if the block ends without a failure."""
        before = self.notes[cell]
        name = f"{prefix}{cell}-{len(before.tried)}"
        self.notes[cell] = Notes(before.answered, before.tried | {name})
        yield name
        self.notes[cell] = Notes(before.answered | {name}, before.tried | {name})

    def add_note(self, cell: str) -> None:
        with self.writing(cell) as name:
            write = f"echo {name} >{name}; echo {name} >$TMPDIR/{name}"
            seen = self.sh(cell, f"{write}; cat *-* $TMPDIR/*-*")
        written = [each for each in self.notes[cell].answered if not each.startswith(UPLOADS)]
        expect(sorted(seen.split()), sorted(written * 2))

    def run_commands(self, cell: str) -> None:
        path, stream = self.start(cell, "cat", keep_stdin=True)
        waiters = [self.connect() for _ in range(3)]
        for waiter in waiters:
            waiter.send("POST", f"/v1/cells/{cell}/exec", {"command": ["seq", "20000"]})
        self.ask("POST", f"{path}/stdin?close=true", COUNTED.encode())
        expect(stream.read().decode(), COUNTED)
        for waiter in waiters:
            expect(answer(waiter)["stdout"], COUNTED)
        expect(self.ask("GET", f"{path}?wait=true")["exit_code"], 0)

    def pause(self, cell: str) -> None:
        expect(self.ask("POST", f"/{cell}/pause")["state"], "paused")
        self.kept.add(cell)

    def fork(self, cell: str) -> list[str]:
        self.notes_of_forks = self.notes[cell]
        forks = self.ask("POST", f"/{cell}/fork?count=2")["cells"]
        names = [fork["cell_id"] for fork in forks]
        self.notes |= dict.fromkeys(names, self.notes_of_forks)
        # A fork runs, so it is kept only if it inherits `auto_pause`.
        self.kept |= set(names if self.job.variant % 2 == 0 else [])
        expect([fork.get("error") for fork in forks], [None, None])
        return names

    def open(self) -> str:
        cell, pauses = self.job.id, self.job.variant % 2 == 0
        self.notes[cell] = Notes()
        request = {"cell_id": cell, "labels": {"job": cell}, "auto_pause": pauses}
        ask(self.connect(), "POST", f"?policy={self.job.kind.policy}", request)
        self.kept |= {cell} if pauses else set()
        return cell

    def resume(self, cell: str) -> None:
        expect(self.ask("POST", f"/{cell}/resume")["state"], "running")

    def live(self) -> None:
        cell, kind, variant = self.open(), self.job.kind.name, self.job.variant
        self.add_note(cell)
        # It is still running, with its stream open, at the pause, the fork or the end.
        expect(self.start(cell, "printf up; sleep 3600", tty=variant < 3)[1].read(2), b"up")
        if kind == "commands":
            self.run_commands(cell)
        if kind == "large":
            self.sh(cell, MANY_FILES)
        if kind in ("pause", "large") or (kind in ("fork", "kept layer") and variant < 2):
            self.pause(cell)
        forks = self.fork(cell) if kind in ("fork", "large", "kept layer") else []
        for each in (cell, *forks):
            self.resume(each)
            self.add_note(each)

    def strike(self) -> None:
        if self.job.fate != "cancel":
            self.server.kill_one(self.job.fate)
            return
        self.outcome.blow = "cancel"
        if self.job.variant < 3:
            self.server.stage.call("cancel", "--tenant", self.tenant, self.first_task)
            return
        for client in self.clients:
            with contextlib.suppress(OSError, AttributeError):  # it may be closed already
                client.connection.sock.shutdown(socket.SHUT_RDWR)

    def check_and_remove(self, client: Client, cell: str) -> None:
        self.outcome.faults += self.notes.get(cell, self.notes_of_forks).faults_of(client, cell)
        self.kept.discard(cell)
        ask(client, "DELETE", f"/{cell}")

    def settle(self) -> None:
        """Removes its cells, but for some that stay paused until the soak is over."""
        client = self.connect()
        listed = ask(client, "GET", f"?label=job={self.job.id}")["cells"]
        states = {cell["cell_id"]: cell["state"] for cell in listed}
        self.outcome.faults += [f"{cell} is lost" for cell in self.kept - states.keys()]
        self.kept &= states.keys()
        for cell, state in states.items():
            if state == "paused" and self.job.variant % 3:
                self.check_and_remove(client, cell)
            elif self.job.variant % 3:
                self.kept.discard(cell)
                ask(client, "DELETE", f"/{cell}")
            else:
                ask(client, "POST", f"/{cell}/pause")
                self.kept.add(cell)

    def run(self, delay: float) -> Outcome:
        life = self.server.life()
        failures: list[BaseException] = []
        timer = threading.Timer(delay, self.strike)
        if self.job.fate != "none":
            timer.start()
        try:
            self.live()
        except FAILURES as failure:
            failures.append(failure)
        timer.cancel()
        if timer.is_alive():
            timer.join()
        while time.monotonic() < self.began + PATIENCE:
            try:
                self.server.life()
                self.settle()
                break
            except FAILURES as failure:
                failures.append(failure)
                time.sleep(RETRY_SECONDS)
        else:
            self.outcome.faults.append(f"its cells never settled: {failures[-1]!r}")
        while self.clients:
            self.clients.pop().close()
        if failures and not self.outcome.blow:
            has_restarted = self.server.life() != life
            kill = "kill service" if has_restarted else self.server.claim_kill(self.began)
            self.outcome.blow = kill
        if failures and (not self.outcome.blow or isinstance(failures[0], TimeoutError)):
            self.outcome.faults.append(f"it met {failures[0]!r}")
        self.outcome.result = {} if failures else {"reason": "session"}
        return self.outcome


def last_faults(server: Server, sessions: list[Session]) -> list[str]:
    """Checks and removes the cells that are still paused."""
    by_id = {session.job.id: session for session in sessions}
    faults, count = [], 0
    for tenant in server.tokens:
        with contextlib.closing(server.client(tenant)) as client:
            for cell in ask(client, "GET", "")["cells"]:
                name, session = cell["cell_id"], by_id[cell["labels"]["job"]]
                # A request that lost its client may have gone on to make one.
                if name not in session.kept and not session.outcome.blow:
                    faults.append(f"{session.job}: {name} was never to be kept")
                session.outcome.faults = []
                session.check_and_remove(client, name)
                faults += [f"{session.job}: {fault}" for fault in session.outcome.faults]
                count += 1
    print(f"Cells that were paused at the end: {count}")
    return faults + [f"{each.job}: {cell} is lost" for each in sessions for cell in each.kept]
