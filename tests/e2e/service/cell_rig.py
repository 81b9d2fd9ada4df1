"""Drives a cell with messages, as the service does."""

import json
import os
import socket
import subprocess

import pytest
from conftest import BUILD, SLOWDOWN

CALL, WHOLE, INTERRUPT, CLOSE, READY, ANSWER, REFUSAL, STREAM = range(8)
READ, WRITE, LIST = "read", "write", "list"
IN_FILE = 0x80
MIB = 1 << 20
DENY_SYNC = "syscalls { deny sync }"
SYNC = ["python3", "-Sc", "import os; os.sync(); exit(1)"]


class Refused(Exception):
    def __init__(self, body):
        super().__init__(body)
        self.code, self.message = (json.loads(body)[key] for key in ("code", "message"))


def send(peer, kind, body=b""):
    if len(body) < 32768:
        return peer.send(body + bytes([kind]))
    with open(os.memfd_create("message"), "w+b") as file:
        file.write(body)
        file.seek(0)
        socket.send_fds(peer, [bytes([kind | IN_FILE])], [file.fileno()])


def receive(peer):
    data, fds, _, _ = socket.recv_fds(peer, 65536, 1)
    body = data[:-1]
    for fd in fds:
        os.set_blocking(fd, True)
        with open(fd, "rb") as file:
            body = file.read()
    if data[-1:] == bytes([REFUSAL]):
        raise Refused(body)
    return data[-1] & ~IN_FILE if data else None, body


class Cell:
    def __init__(self, sealcell, policy, request, backend, program):
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.socket.settimeout(60 * SLOWDOWN)
        line = [program, backend, json.dumps(request) if request else "", *policy]
        with theirs:
            self.process = subprocess.Popen(
                line, stdin=theirs, stdout=subprocess.PIPE, env=sealcell.env
            )
        self.calls = []

    def call(self, name, body=b"", **args):
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        ours.settimeout(60 * SLOWDOWN)
        send(ours, CALL, json.dumps({"call": name, "args": args}).encode() + b"\n" + body)
        with theirs:
            socket.send_fds(self.socket, [bytes([CALL])], [theirs.fileno()])
        self.calls.append(ours)

    def interrupt(self):
        send(self.calls[0], INTERRUPT)

    def receive(self):
        """The answer to the oldest call."""
        with self.calls.pop(0) as call:
            kind, body = receive(call)
            if kind == STREAM:
                kind = ANSWER if receive(call)[0] == WHOLE else None
        assert kind == ANSWER, self.result()
        return body

    def ask(self, name, path, content=b""):
        self.call(name, content, path=path.decode())
        return self.receive()

    def start(self, command, **fields):
        words = ["sh", "-c", command] if isinstance(command, str) else command
        self.call("exec", json.dumps({"command": words, **fields}).encode())

    def run(self, command, **fields):
        self.start(command, **fields)
        return json.loads(self.receive())

    def result(self):
        return json.loads(self.process.communicate(timeout=60 * SLOWDOWN)[0])

    def close(self):
        send(self.socket, CLOSE)
        return self.result()


@pytest.fixture(name="open_cell")
def open_cell_fixture(sealcell):
    cells = []

    def opened(*policy, backend="namespace", program=BUILD / "cell-supervisor", **request):
        cells.append(cell := Cell(sealcell, policy, request, backend, program))
        kind, ready = receive(cell.socket)
        assert kind == READY, cell.result()
        cell.ready = json.loads(ready)
        return cell

    yield opened
    for cell in cells:
        for peer in (cell.socket, *cell.calls):
            peer.close()
        cell.process.wait(60 * SLOWDOWN)
        cell.process.stdout.close()
    assert list(sealcell.state.glob("tasks/*")) == []


def refusal(action, *arguments, **fields):
    with pytest.raises(Refused) as caught:
        action(*arguments, **fields)
    return caught.value


def ending(answer):
    return answer["reason"], answer["exit_code"], answer["signal"]


def of_type(sealcell, kind):
    return [record for record in sealcell.records() if record["type"] == kind]


def frame(*numbers, data=b""):
    payload = b"".join(number.to_bytes(8, "little") for number in numbers) + data
    return len(payload).to_bytes(4, "little") + payload


def supervisor_with_executor(folder, code):
    """Copies the supervisor to `folder`, where it finds this Python code as its executor."""
    program = folder / "cell-supervisor"
    program.write_bytes((BUILD / program.name).read_bytes())
    stand_in = folder / "libexec" / "sealcell-executor"
    stand_in.parent.mkdir()
    stand_in.write_text(f"#!/usr/bin/python3 -S\n{code}")
    for path in (program, stand_in):
        path.chmod(0o755)
    return program
