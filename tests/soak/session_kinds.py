"""Sessions that use more of the service than a cell's commands, pauses and forks."""

import base64
import io
import json
import struct
import tarfile
from typing import Any

from soak.expecting import expect
from soak.ports import PAGE, SERVE
from soak.server import E2B_PORT, QUEUE_TENANT
from soak.sessions import UPLOADS, Notes, Session, answer, ask, content_of
from soak.stage import LISTEN_PORT, PATIENCE
from support.serving import Client

ENVELOPE = struct.Struct(">BI")


def tar_of(note: str) -> bytes:
    member = tarfile.TarInfo(note)
    member.size = len(content_of(note))
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content_of(note)))
    return data.getvalue()


class Uploads(Session):
    """Files go in alone and in archives. No unfinished one may be kept."""

    def upload(self, cell: str, is_archive: bool) -> None:
        with self.writing(cell, UPLOADS) as name:
            for folder in (".", "~"):
                if is_archive:
                    self.ask("PUT", f"/{cell}/archive?path={folder}", tar_of(name))
                else:
                    self.ask("PUT", f"/{cell}/files/{folder}/{name}", content_of(name))
        expect(self.ask("GET", f"/{cell}/files/{name}"), content_of(name))

    def live(self) -> None:
        cell = self.open()
        for is_archive in (False, True):
            self.upload(cell, is_archive)
            self.upload(cell, not is_archive)
            self.pause(cell)
            self.resume(cell)


class Port(Session):
    def fetch(self, cell: str) -> None:
        expect(self.start(cell, SERVE)[1].read(2), b"up")
        expect(self.ask("GET", f"/{cell}/ports/{LISTEN_PORT}/"), PAGE)

    def live(self) -> None:
        self.fetch(cell := self.open())
        self.pause(cell)
        self.resume(cell)
        self.fetch(cell)


class KeptLayer(Session):
    """Each note is in the image's /opt too, which only a running cell can show."""

    def add_note(self, cell: str) -> None:
        self.sh(cell, f"rm -f /opt/old; : >/opt/{cell}-{len(self.notes[cell].tried)}")
        super().add_note(cell)
        expect(set(self.sh(cell, "ls /opt").split()), self.notes[cell].answered)

    def check_and_remove(self, client: Client, cell: str) -> None:
        notes = self.notes.get(cell, self.notes_of_forks)
        ask(client, "POST", f"/{cell}/resume")
        listing = ask(client, "GET", f"/{cell}/files?path=/opt")["files"]
        found = {each["name"] for each in listing}
        if notes.answered and (not notes.answered <= found or "old" in found):
            self.outcome.faults.append(f"the layer of {cell} has {found}, after {notes}")
        ask(client, "POST", f"/{cell}/pause")
        super().check_and_remove(client, cell)


class E2bSandbox(Session):
    """It lives through E2B's API, and is checked and removed as the cell that it is."""

    sandbox: Any = None

    @property
    def first_task(self) -> str:
        return str(self.sandbox["sandboxID"]) if self.sandbox else self.job.id

    def call(self, method: str, target: str, body: Any, headers: dict[str, str]) -> Any:
        self.clients.append(client := Client(("127.0.0.1", E2B_PORT), None, PATIENCE))
        client.headers = headers
        client.send(method, target, body)
        return answer(client)

    def control(self, target: str, body: Any = None) -> Any:
        key = {"X-API-Key": self.server.tokens[self.tenant][0]}
        return self.call("POST", f"/sandboxes{target}", body, key)

    def envd(self, method: str, target: str, body: Any = None, kind: str = "octet-stream") -> Any:
        headers = {
            "E2b-Sandbox-Id": self.sandbox["sandboxID"],
            "E2b-Sandbox-Port": "49983",
            "X-Access-Token": self.sandbox["envdAccessToken"],
            "Content-Type": f"application/{kind}",
        }
        return self.call(method, target, body, headers)

    def sh(self, cell: str, script: str) -> str:
        start = json.dumps({"process": {"cmd": "sh", "args": ["-ec", script]}}).encode()
        body = ENVELOPE.pack(0, len(start)) + start
        reply = io.BytesIO(self.envd("POST", "/process.Process/Start", body, "connect+json"))
        messages = []
        while head := reply.read(ENVELOPE.size):
            messages.append(json.loads(reply.read(ENVELOPE.unpack(head)[1])))
        expect(messages.pop(), {})
        events = [message["event"] for message in messages]
        expect((events[-1]["end"].get("exitCode", 0), events[-1]["end"]["exited"]), (0, True))
        pieces = (event.get("data", {}).get("stdout", "") for event in events)
        return b"".join(map(base64.b64decode, pieces)).decode()

    def upload(self, cell: str) -> None:
        with self.writing(cell, UPLOADS) as name:
            for folder in ("/home/user", "/tmp"):
                self.envd("POST", f"/files?path={folder}/{name}", content_of(name))
        expect(self.envd("GET", f"/files?path={name}"), content_of(name))

    def live(self) -> None:
        pauses = self.job.variant % 2 == 0
        request = {"templateID": "base", "metadata": {"job": self.job.id}, "timeout": 3000}
        resumes = {"autoPause": True, "autoResume": {"enabled": True}} if pauses else {}
        self.sandbox = self.control("", {**request, **resumes})
        cell = self.sandbox["sandboxID"]
        self.notes[cell] = Notes()
        self.kept |= {cell} if pauses else set()
        self.add_note(cell)
        self.upload(cell)
        self.control(f"/{cell}/pause")
        self.kept.add(cell)
        if not pauses:
            # It may resume, and so stop being kept, although the answer never comes.
            self.kept.discard(cell)
            self.control(f"/{cell}/connect", {"timeout": 3000})
        self.add_note(cell)


class NamedCell(Session):
    """However the cell ends, the next task in its workspace has each file that was answered."""

    answered: tuple[str, ...] = ()

    def live(self) -> None:
        cell = self.job.id
        ask(self.connect(), "POST", f"?workspace={cell}", {"cell_id": cell})
        for name in ("first", "second", "third"):
            self.sh(cell, f"echo {name} >part; mv part {name}")
            self.answered += (name,)
            if name != "third":
                saved = self.ask("POST", f"/{cell}/checkpoint")
                expect(saved["checkpoint"], len(self.answered), "its checkpoint was")

    def settle(self) -> None:
        client, name = self.connect(), self.job.id
        client.ask("DELETE", f"/v1/cells/{name}")
        command = ["cat", *self.answered, "/dev/null"]
        client.send("POST", f"/v1/tasks?workspace={name}", {"command": command})
        result = answer(client)
        expect((result["reason"], result.get("error")), ("exited", None))
        if result["stdout"].split() != list(self.answered):
            self.outcome.faults.append(f"its workspace lost files: {result['stderr']}")


class Queue(Session):
    """Each task that got 202 ends, even after a restart. One that had not begun must run."""

    accepted: tuple[str, ...] = ()

    @property
    def tenant(self) -> str:
        return QUEUE_TENANT

    def result_of(self, client: Client, task: str) -> Any:
        client.send("GET", f"/v1/tasks/{task}?wait=true")
        return answer(client)

    def live(self) -> None:
        client = self.connect()
        for task in (f"{self.job.id}-{number}" for number in range(4)):
            request = {"task_id": task, "command": ["echo", task]}
            client.send("POST", "/v1/tasks?wait=false", request)
            answer(client)
            self.accepted += (task,)
        for task in self.accepted:
            expect(self.result_of(client, task).get("stdout"), f"{task}\n")

    def settle(self) -> None:
        client = self.connect()
        results = {task: self.result_of(client, task) for task in self.accepted}
        lost = [task for task, result in results.items() if result.get("stdout") != f"{task}\n"]
        # Only one runs at a time, so each kill can cost only one.
        if len(lost) > self.server.count_kills(self.began):
            self.outcome.faults.append(f"it lost {[results[task] for task in lost]}"[:900])
