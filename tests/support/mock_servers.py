"""Servers that run in threads of the test, on sockets from its network namespace."""

import contextlib
import itertools
import socket
import struct
import threading

from conftest import SLOWDOWN

TYPE_A = 1


def in_background(function, *args):
    def quietly():
        # Tests cut connections on purpose.
        with contextlib.suppress(OSError):
            function(*args)

    thread = threading.Thread(target=quietly, daemon=True)
    thread.start()
    return thread


def abort(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    socket.close(connection.detach())


class StreamServer:
    def __init__(self, listener, serve, arrivals):
        """Appends the address and port at which each connection arrived to `arrivals`."""
        self.listener, self.serve, self.arrivals = listener, serve, arrivals
        in_background(self.accept_all)

    def accept_all(self):
        while True:
            connection, _ = self.listener.accept()
            self.arrivals.append(connection.getsockname())
            in_background(self.serve_one, connection)

    def serve_one(self, connection):
        with connection:
            connection.settimeout(120 * SLOWDOWN)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.serve(connection)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


def copy(source, sink):
    while data := source.recv(65536):
        sink.sendall(data)


def greet_then_echo(connection):
    """Like a database, it speaks first. It also answers the end of its input."""
    connection.sendall(b"ready\n")
    copy(connection, connection)
    connection.sendall(b"bye\n")


class CompanyProxy:
    """Takes only CONNECT, and leads every tunnel to one address."""

    def __init__(self, network, address):
        self.network, self.address = network, address
        self.heads = []

    def __call__(self, connection):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
            head += byte
        self.heads.append(head.decode())
        if not head.startswith(b"CONNECT "):
            return
        with self.network.socket(socket.AF_INET, socket.SOCK_STREAM) as upstream:
            upstream.connect((self.address, int(head.split()[1].rpartition(b":")[2])))
            connection.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
            in_background(copy, connection, upstream)
            copy(upstream, connection)
            connection.shutdown(socket.SHUT_WR)


class NameServer:
    def __init__(self, server_socket):
        self.socket = server_socket
        self.answers, self.asked = {}, []
        in_background(self.answer_all)

    def set(self, name, *answers):
        """Each answer is a list of addresses. They are given in turn, over and over."""
        self.answers[name] = itertools.cycle(answers)

    def answer_all(self):
        while (received := self.socket.recvfrom(512))[0]:
            self.socket.sendto(self.reply_to(received[0]), received[1])

    def reply_to(self, query):
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode("latin-1"))
            at += 1 + length
        name = ".".join(labels).lower()
        self.asked.append(name)
        known = name in self.answers
        wants_ipv4 = struct.unpack_from("!H", query, at + 1) == (TYPE_A,)
        addresses = next(self.answers[name]) if known and wants_ipv4 else []
        head = query[:2] + struct.pack("!5H", 0x8180 if known else 0x8183, 1, len(addresses), 0, 0)
        record = struct.pack("!3HIH", 0xC00C, TYPE_A, 1, 0, 4)
        records = b"".join(record + socket.inet_aton(address) for address in addresses)
        return head + query[12 : at + 5] + records

    def close(self):
        # It reports ENOTCONN, but still wakes the reader.
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
