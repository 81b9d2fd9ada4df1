"""A cell's commands, as a client of the service uses them."""

import contextlib
import copy
import json

import pytest
from support.service_rig import PATIENCE
from support.serving import Client

# From 3.13 on, Python draws its prompt with escape sequences.
PLAIN_REPL = {"PYTHON_BASIC_REPL": "1"}


class Output:
    """One stream of a command, on a connection of its own."""

    def __init__(self, client, target):
        self.client = Client(client.address, client.token, PATIENCE)
        self.client.send("GET", target)
        self.response = self.client.connection.getresponse()
        assert self.response.status == 200, self.response.read()
        self.offset = int(self.response.headers["Sealcell-Offset"])
        self.unread = b""

    def until(self, wanted):
        while wanted not in self.unread:
            piece = self.response.read1(65536)
            assert piece, f"the stream ended before {wanted!r}: {self.unread!r}"
            self.unread += piece
        before, _, self.unread = self.unread.partition(wanted)
        return before

    def rest(self):
        with contextlib.closing(self.client):
            return self.unread + self.response.read()


class Exec:
    def __init__(self, cell, status):
        self.cell, self.client, self.status = cell, cell.client, status
        self.id = status["exec_id"]
        self.path = f"{cell.path}/execs/{self.id}"

    def get(self):
        return self.client.ok("GET", self.path)

    def wait(self):
        return self.client.ok("GET", f"{self.path}?wait=true")

    def follow(self, stream="stdout"):
        output = Output(self.client, f"{self.path}/{stream}")
        self.cell.rig.clients.append(output.client)
        return output

    def post(self, route, body):
        return self.client.ask("POST", f"{self.path}/{route}", body)

    def send(self, data, query=""):
        return self.client.ok("POST", f"{self.path}/stdin{query}", data)

    def signal(self, signal):
        return self.client.ok("POST", f"{self.path}/signal", {"signal": signal})


def request(command, **fields):
    return {"command": ["sh", "-c", command] if isinstance(command, str) else command, **fields}


class OpenCell:
    def __init__(self, rig, client, **fields):
        self.rig, self.client = rig, client
        self.id = client.ok("POST", "/v1/cells", fields)["cell_id"]
        self.path = f"/v1/cells/{self.id}"

    def sibling(self, cell_id):
        """Another of the tenant's cells, which is open already."""
        other = copy.copy(self)
        other.id, other.path = cell_id, f"/v1/cells/{cell_id}"
        return other

    def run(self, command, **fields):
        return self.client.ok("POST", f"{self.path}/exec", request(command, **fields))

    def try_start(self, command, **fields):
        return self.client.ask("POST", f"{self.path}/exec?wait=false", request(command, **fields))

    def start(self, command, **fields):
        reply = self.try_start(command, **fields)
        assert reply.status == 202, reply.body
        started = Exec(self, json.loads(reply.body))
        assert reply.headers["Location"] == started.path
        return started

    def send_aside(self, method, route, body=None):
        """Returns the client, whose reply has not been read."""
        client = self.rig.client(token=self.client.token)
        client.send(method, self.path + route, body)
        return client

    def execs(self, query=""):
        return self.client.ok("GET", f"{self.path}/execs{query}")["execs"]

    def close(self):
        return self.client.ok("DELETE", self.path)


@pytest.fixture(name="cell")
def cell_fixture(rig):
    return OpenCell(rig, rig.serve_owner("--pool", "0"))
