"""A server in a task, and the workflow that reaches it through a published port."""

import socket

from soak.expecting import expect
from soak.stage import LISTEN_PORT, PATIENCE
from soak.workflow import Process, Workflow, wait_for

PAGE = b"page" * 20000
# Says that it listens, and answers one request.
SERVE = f"""exec /usr/bin/python3 -ISc '
import _socket, os
listener = _socket.socket()
listener.bind(("127.0.0.1", {LISTEN_PORT}))
listener.listen()
os.write(1, b"up")
peer = _socket.socket(fileno=listener._accept()[0])
head = b""
while not head.endswith(b"\\r\\n\\r\\n") and (more := peer.recv(4096)):
    head += more
peer.sendall(b"HTTP/1.0 200 OK\\r\\nContent-Length: {len(PAGE)}\\r\\n\\r\\n")
peer.sendall(b"page" * {len(PAGE) // 4})
'"""
# Below the ports that the kernel gives to clients.
FIRST_HOST_PORT, HOST_PORTS = 20000, 10000


def is_closed(port: int) -> bool:
    with socket.socket() as peer:
        return peer.connect_ex(("127.0.0.1", port)) != 0


def publish(flow: Workflow) -> None:
    """The whole page arrives though the task ends at once, and the port closes however it ends."""
    port = FIRST_HOST_PORT + flow.job.number % HOST_PORTS
    replies = []

    def fetch(task: Process) -> None:
        assert task.stdout
        if not task.stdout.read(2):
            return
        try:
            with socket.create_connection(("127.0.0.1", port), PATIENCE) as peer:
                peer.sendall(b"GET / HTTP/1.0\r\n\r\n")
                with peer.makefile("rb") as reply:
                    replies.append(reply.read().partition(b"\r\n\r\n")[2])
        except ConnectionError as error:
            replies.append(repr(error).encode())

    words = flow.task_words(SERVE, "--publish", f"{port}:{LISTEN_PORT}")
    if flow.call("run", *words, talk=fetch).is_struck:
        wait_for(lambda: is_closed(port), "its port to close")
    else:
        expect(replies, [PAGE])
        expect(is_closed(port), True, "that its port was closed was")
