"""An agent's whole session in one cell: a terminal, a server, a pause, a fork and a resume."""

from support import host
from support.execs import PLAIN_REPL, OpenCell
from support.kept_rig import Keeper
from support.probe import PYTHON
from support.service_rig import PATIENCE, rig_fixture  # noqa: F401

PORT = 8000
# It serves the workspace. http.server's own class would first look up the host's name.
SERVER = f"""
import http.server, socketserver
socketserver.TCPServer(("127.0.0.1", {PORT}), http.server.SimpleHTTPRequestHandler).serve_forever()
"""


class Session:
    """Both programs, started in a cell that has neither."""

    def __init__(self, cell):
        self.cell = cell
        assert cell.execs() == [] and self.fetch("").refusal == (502, "port_unreachable")
        self.server = cell.start([PYTHON, "-S", "-c", SERVER])
        self.python = cell.start([PYTHON, "-qS"], tty={"rows": 30, "cols": 200}, env=PLAIN_REPL)
        self.screen = self.python.follow()
        self.screen.until(b">>> ")
        host.wait_until(lambda: self.fetch("").status == 200, "the server", PATIENCE)

    def type(self, line):
        """Returns what Python prints between the line's echo and its next prompt."""
        self.python.send(line.encode() + b"\r")
        return self.screen.until(b">>> ").decode().split("\n", 1)[1].strip()

    def fetch(self, path):
        return self.cell.client.ask("GET", f"{self.cell.path}/ports/{PORT}/{path}")


def test_a_client_drives_python_beside_a_server_then_pauses_forks_and_resumes(rig, backend):
    cells = Keeper(rig, backend.name, f"network {{ listen {PORT} }}")
    cell = OpenCell(rig, cells.client)
    first = Session(cell)
    assert first.type("import os; answer = 6 * 7; tuple(os.get_terminal_size())") == "(200, 30)"
    assert first.type("open('page', 'w').write(f'it is {answer}')") == "8"
    assert first.type("open(os.environ['HOME'] + '/notes', 'w').write('home')") == "4"
    assert first.fetch("page").body == b"it is 42"
    assert first.server.follow("stderr").until(b'"GET /page HTTP/1.1" 200')
    assert [each["state"] for each in cell.execs()] == ["running", "running"]

    paused = cells.pause(cell.id)
    assert (paused["state"], paused["result"]["cleanup"]["processes_remaining"]) == ("paused", 0)
    assert first.fetch("page").refusal == (409, "cell_paused")
    assert first.python.post("stdin", b"answer\r").refusal == (409, "cell_paused")

    [fork_id] = cells.fork(cell.id)
    assert cells.resume(cell.id)["cell_id"] == cell.id
    resumed, fork = Session(cell), Session(cell.sibling(fork_id))
    for session, word in ((resumed, "parent"), (fork, "a fork")):
        assert "NameError" in session.type("answer")
        assert session.type("import os; open(os.environ['HOME'] + '/notes').read()") == "'home'"
        assert session.type(f"open('page', 'a').write(' in {word}')") == "10"
    assert resumed.fetch("page").body == b"it is 42 in parent"
    assert fork.fetch("page").body == b"it is 42 in a fork"

    for session in (resumed, fork):
        session.python.send(b"raise SystemExit(3)\r")
        assert session.python.wait()["exit_code"] == 3
        assert session.cell.close()["state"] == "destroyed"
    assert cells.states() == {} and cells.stored() == []
