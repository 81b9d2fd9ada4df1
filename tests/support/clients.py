"""Small clients for probes. Each reports a failure as a value, so that one task can try many."""

import contextlib
import os
import socket
import ssl

from conftest import SLOWDOWN

PATIENCE = 20 * SLOWDOWN


def dial(host, port):
    return socket.create_connection((host, port), PATIENCE)


def dial_proxy():
    host, port = os.environ["HTTP_PROXY"].removeprefix("http://").split(":")
    return dial(host, int(port))


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    return head


def read_to_end(connection):
    received = b""
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        while data := connection.recv(65536):
            received += data
    return received


def open_stream(route, host, port):
    """`route` is "direct", "tunnel" (CONNECT) or "proxy" (requests that name a whole URL)."""
    if route == "direct":
        return dial(host, port)
    connection = dial_proxy()
    if route == "tunnel":
        target = f"{host}:{port}"
        connection.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
        if b" 200" not in read_head(connection)[:12]:
            raise ConnectionRefusedError
    return connection


def secure(connection, name):
    """Checks the chain but not the name, so that a probe can lie about the name."""
    context = ssl.create_default_context()
    context.check_hostname = False
    return context.wrap_socket(connection, server_hostname=name)


def exchange(route, host, port, request, tls_name=False):
    """Everything that comes back for these bytes. With `tls_name` None, TLS names no server."""
    try:
        connection = open_stream(route, host, port)
        with connection if tls_name is False else secure(connection, tls_name) as stream:
            with contextlib.suppress(ConnectionError):
                stream.sendall(request)
            return read_to_end(stream)
    except TimeoutError:
        raise
    except OSError:
        return b""


def fetch(route, url, method="GET", headers=None, body=""):
    """The whole reply. The URL is sent as it is spelt, and $NAME in a header is expanded."""
    scheme, _, host, path = url.split("/", 3)
    fields = {"Host": host, "Connection": "close", **(headers or {})}
    if body:
        fields["Content-Length"] = str(len(body))
    lines = [f"{method} {url if route == 'proxy' else '/' + path} HTTP/1.1"]
    lines += [f"{name}: {os.path.expandvars(value)}" for name, value in fields.items()]
    request = "\r\n".join([*lines, "", body]).encode()
    if scheme == "https:":
        return exchange(route, host, 443, request, host)
    return exchange(route, host, 80, request)


def status_of(reply):
    """0 where there was no answer."""
    return int(reply[9:12] or 0)


def fetch_each(*requests):
    return [fetch(*request) for request in requests]


def statuses(*requests):
    return [status_of(fetch(*request)) for request in requests]


def resolves(name):
    try:
        return bool(socket.getaddrinfo(name, 80))
    except socket.gaierror:
        return False
