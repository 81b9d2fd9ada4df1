"""A network namespace with no route out, and mock servers inside it."""

import fcntl
import os
import select
import socket
import struct
import subprocess

from conftest import SLOWDOWN
from support.backends import ADMIN
from support.probe import libc, probe

ADDRESSES = {"loopback": "127.0.0.1", "private": "10.77.0.1", "link-local": "169.254.77.1"}
# Public to the classifier. On the real internet it belongs to AS112, a sink for stray packets.
PUBLIC = "192.31.196.77"
MS_BIND = 0x1000
SIOCSIFFLAGS = 0x8914
SIOCSIFADDR = 0x8916
IFF_UP = 1


def stage(files, outer_namespace):
    assert os.readlink("/proc/self/ns/mnt") != outer_namespace
    for target, source in files.items():
        libc("mount", source.encode(), target.encode(), None, MS_BIND, None)


def make_sockets(channel_fd, outer_namespace, files, outer_mounts):
    """Gives the new namespace its addresses, then makes a socket in it for each request."""
    assert os.readlink("/proc/self/ns/net") != outer_namespace
    with open("/proc/self/net/route") as routes:
        assert len(routes.readlines()) <= 1
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        for number, text in enumerate([ADDRESSES["private"], ADDRESSES["link-local"], PUBLIC]):
            alias, address = b"lo:%d" % number, socket.inet_aton(text)
            request = struct.pack("16sH2x4s16x", alias, socket.AF_INET, address)
            fcntl.ioctl(control, SIOCSIFADDR, request)
    if files:
        stage(files, outer_mounts)
    channel = socket.socket(fileno=channel_fd)
    while request := channel.recv(2):
        with socket.socket(*request) as made:
            socket.send_fds(channel, [b"."], [made.fileno()])


class Network:
    def __init__(self, files=None):
        """`files` maps paths to those that cover them, in a mount namespace of its own."""
        self.channel, far_end = socket.socketpair()
        self.channel.settimeout(30 * SLOWDOWN)
        user = [] if ADMIN else ["--user", "--map-current-user", "--keep-caps"]
        kinds = ["--net", "--mount"] if files else ["--net"]
        net, mounts = (os.readlink(f"/proc/self/ns/{kind}") for kind in ("net", "mnt"))
        command = probe(make_sockets, far_end.fileno(), net, files, mounts)
        with far_end:
            self.holder = subprocess.Popen(
                ["unshare", *user, *kinds, *command],
                pass_fds=[far_end.fileno()],
                stdout=subprocess.DEVNULL,
            )
        # Until the holder answers, its pid could still name the real network.
        self.socket(socket.AF_INET, socket.SOCK_DGRAM).close()
        user = [] if ADMIN else ["--user", "--preserve-credentials"]
        self.enter = ["nsenter", f"--target={self.holder.pid}", *user, *kinds]

    def socket(self, family, kind):
        self.channel.send(bytes([family, kind]))
        _, fds, _, _ = socket.recv_fds(self.channel, 1, 1)
        assert fds, "cannot make a network namespace here"
        return socket.socket(fileno=fds[0])

    def mock(self, family, kind, address):
        server = self.socket(family, kind)
        server.bind(address)
        if kind == socket.SOCK_STREAM:
            server.listen()
        return server

    def close(self):
        self.channel.close()
        self.holder.wait(30 * SLOWDOWN)


def was_reached(mock):
    """Whether a connection or a datagram is waiting."""
    return bool(select.select([mock], [], [], 0.02 * SLOWDOWN)[0])
