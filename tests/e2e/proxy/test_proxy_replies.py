"""Compressed and ranged replies from a credential's host, through the proxy."""

import gzip
import http.client
import random
import subprocess
import threading
import zlib

import pytest
from e2e.proxy.test_proxy_credentials import CLOSE, PLACEHOLDER, SECRET, basic, start
from support.proxy_rig import (  # noqa: F401
    OK,
    TIMEOUT,
    network_fixture,
    read_until,
    request,
    rig_fixture,
)

MIB = 1 << 20
MASK = b"*" * len(SECRET)
EVENTS = b"Content-Type: text/event-stream"
PACKERS = {"gzip": "gzip", "br": "brotli -q 2 -w 24", "zstd": "zstd --zstd=wlog=23"}


def pack(coding, content):
    return subprocess.check_output(PACKERS[coding].split(), input=content)


def reply_of(body, *fields, status=200):
    lines = [b"HTTP/1.1 %d Fine" % status, b"Content-Length: %d" % len(body), *fields]
    return b"\r\n".join([*lines, b"", body])


def encoded(coding, body, *fields):
    whole = reply_of(body, b"Content-Encoding: " + coding.encode(), *fields)
    return lambda peer, _: peer.sendall(whole)


def get(client, *fields, target="/repos/a"):
    client.sendall(request(target, *fields))
    reply = http.client.HTTPResponse(client)
    reply.begin()
    return reply


def replies_altered(rig):
    rig.finish()
    return max(line.get("replies_altered", 0) for line in rig.evidence_lines())


@pytest.mark.parametrize("coding", PACKERS)
def test_a_compressed_download_arrives_byte_for_byte(rig, coding):
    packed = pack(coding, random.Random(0).randbytes(3 * MIB))
    heads = start(rig, encoded(coding, packed, b'ETag: "1"'))
    reply = get(rig.connect_tls(), f"Accept-Encoding: {coding}, compress")
    assert f"Accept-Encoding: {coding}\r\n".encode() in heads[0]
    assert (reply.length, reply.headers["ETag"]) == (len(packed), '"1"')
    assert reply.headers["Content-Encoding"] == coding and reply.read() == packed
    assert replies_altered(rig) == 0


@pytest.mark.parametrize("target", ["/repos/a", "/without/the/credential"])
@pytest.mark.parametrize("coding", PACKERS)
def test_a_compressed_secret_is_masked_and_reported(rig, coding, target):
    start(rig, encoded(coding, pack(coding, b"<%s>" % SECRET * 50)))
    client = rig.connect_tls()
    for _ in range(2):
        reply = get(client, target=target)
        assert "Content-Encoding" not in reply.headers and "Content-Length" not in reply.headers
        assert reply.read() == b"<%s>" % MASK * 50
    assert replies_altered(rig) == 2


def test_a_secret_late_in_a_compressed_download_cuts_it_short(rig):
    clean = random.Random(0).randbytes(2 * MIB)
    start(rig, encoded("gzip", gzip.compress(clean + SECRET, 1)))
    reply, got = get(rig.connect_tls()), b""
    with pytest.raises(OSError):
        while piece := reply.read1():
            got += piece
    assert clean.startswith(zlib.decompressobj(31).decompress(got))
    assert replies_altered(rig) == 1 and rig.reasons() == ["encoded_reply"]


@pytest.mark.parametrize("coding", ["identity", "gzip"])
@pytest.mark.parametrize("secret", [b"postgres", b"Admin@123", b"20240101", b"q7Zx"])
def test_a_download_that_holds_a_word_like_secret_is_refused_and_not_altered(rig, secret, coding):
    body = b"see %s for more\n" % secret
    start(rig, encoded(coding, gzip.compress(body) if coding == "gzip" else body), secret=secret)
    reply = get(rig.connect_tls())
    text = reply.read()
    assert reply.status == 502 and b"(weak_secret)" in text and secret not in text
    assert replies_altered(rig) == 1 and rig.reasons() == ["weak_secret"]


def test_a_word_like_secret_late_in_a_download_cuts_it_short(rig):
    clean = b"select 1;\n" * 30000
    start(rig, encoded("identity", clean + b"postgres\n"), secret=b"postgres")
    reply, got = get(rig.connect_tls()), b""
    with pytest.raises(OSError):
        while piece := reply.read1():
            got += piece
    assert clean.startswith(got) and rig.reasons() == ["weak_secret"]


@pytest.mark.parametrize(
    "secret, status, body, expected",
    [
        (b"postgres", 200, b"post and gres", b"post and gres"),
        (b"postgres", 401, b"bad key postgres", b"bad key ********"),
        (b"kQzXvRtw", 200, b"key kQzXvRtw", b"key ********"),
        (b"k3j9x2m4", 200, b"key k3j9x2m4", b"key ********"),
    ],
)
def test_other_replies_pass_beside_a_short_secret(rig, secret, status, body, expected):
    start(rig, lambda peer, _: peer.sendall(reply_of(body, status=status)), secret=secret)
    reply = get(rig.connect_tls())
    assert (reply.status, reply.read()) == (status, expected)


@pytest.mark.parametrize(
    "echoed",
    [
        rb"made/up+key\"7f3a==",
        rb"made\/up+key\"7f3a==",
        rb"made%2Fup%2Bkey%227f3a%3D%3D",
    ],
)
def test_a_secret_is_masked_as_json_and_urls_escape_it(rig, echoed):
    start(rig, encoded("identity", b"<%s>" % echoed), secret=b'made/up+key"7f3a==')
    assert get(rig.connect_tls()).read() == b"<%s>" % (b"*" * len(echoed))


def test_a_compressed_event_arrives_before_the_next_is_sent(rig):
    was_read = threading.Semaphore(0)

    def reply(peer, _):
        packer = zlib.compressobj(wbits=31)
        peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n%s\r\n\r\n" % EVENTS)
        for event in (b"one\n", SECRET + b"\n"):
            peer.sendall(packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH))
            was_read.acquire(timeout=2 * TIMEOUT)

    start(rig, reply)
    stream = get(rig.connect_tls())
    for event in (b"one\n", MASK + b"\n"):
        assert stream.readline() == event
        was_read.release()


def test_a_file_that_is_fetched_a_byte_at_a_time_is_masked(rig):
    file = b"a" * 40 + SECRET + b"z" * 40

    def reply(peer, head):
        first, last = map(int, head.split(b"bytes=")[1].split(b"\r")[0].split(b"-"))
        part = file[first : last + 1]
        extent = b"Content-Range: bytes %d-%d/%d" % (first, first + len(part) - 1, len(file))
        peer.sendall(reply_of(part, extent, status=206))

    start(rig, reply)
    client = rig.connect_tls()
    pieces = [get(client, f"Range: bytes={at}-{at}").read() for at in range(len(file))]
    assert b"".join(pieces) == file.replace(SECRET, MASK)
    assert replies_altered(rig) == len(SECRET)


def test_a_login_of_the_task_s_choosing_does_not_lengthen_what_is_searched_for(rig):
    heads = start(rig, lambda peer, _: peer.sendall(OK))
    client = rig.connect_tls()
    for padding in (b"", bytes(9000)):
        login = basic(padding + b"git:" + PLACEHOLDER.encode() + padding)
        get(client, login, "Range: bytes=0-0").read()
        assert int(heads[-1].split(b"bytes=0-")[1].split()[0]) < 2 * len(SECRET)


@pytest.mark.parametrize("hidden", [1, 4])
def test_a_secret_cannot_pass_as_the_length_of_a_grpc_message_and_its_content(rig, hidden):
    body = bytes(5 - hidden) + SECRET + b"\n" * (SECRET[0] + hidden - len(SECRET))
    start(rig, lambda peer, _: peer.sendall(reply_of(body, b"Content-Type: application/grpc")))
    client = rig.connect_tls()
    client.sendall(request("/repos/a", CLOSE))
    got = client.recv(4096)
    assert b"(bad_reply)" in got and SECRET[hidden:] not in got
    assert replies_altered(rig) == 1


@pytest.mark.parametrize("cut", [0, -1])
def test_a_secret_cannot_pass_as_huffman_codes(rig, cut):
    """A deflate block whose every code has 8 bits. The server pauses at `cut`."""
    table = bytes.fromhex("0208200001080089" + "ff" * 31 + "7f")
    line = b"\x90"  # the code of a line feed
    secret = SECRET + b"x1"  # that of a control character too, so what precedes it could go
    assert len(zlib.decompressobj(-15).decompress(table + secret)) == len(secret)
    was_read = threading.Semaphore(0)

    def reply(peer, _):
        peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Encoding: deflate\r\n%s\r\n\r\n" % EVENTS)
        peer.sendall(table + line + b"\0" * 40 + secret[:cut])
        was_read.acquire(timeout=TIMEOUT)
        peer.sendall(secret[cut:] + line)

    start(rig, reply, secret=secret)
    stream = get(rig.connect_tls())
    got = stream.readline()
    was_read.release()
    with pytest.raises(OSError):
        while piece := stream.read1():
            got += piece
    assert got == b"\n" + b"\1" * 40
    assert replies_altered(rig) == 1 and rig.reasons() == ["encoded_reply"]


@pytest.mark.parametrize("coding, window", [("gzip", 0), ("br", 16 * MIB), ("zstd", 8 * MIB)])
def test_a_bomb_takes_no_more_memory_than_its_window(rig, coding, window):
    size = 48 * MIB
    start(rig, encoded(coding, pack(coding, bytes(size)), EVENTS))
    client = rig.connect_tls()
    before = int(rig.status("VmHWM"))
    reply = get(client)
    assert sum(map(len, iter(lambda: reply.read(MIB), b""))) == size
    # Brotli's window doubles as it fills, so the last two sizes are there at once.
    assert (int(rig.status("VmHWM")) - before) * 1024 < 2 * window + 6 * MIB


def test_a_bomb_stalls_neither_other_connections_nor_the_end(rig):
    """Each is held whole, so no full socket ever makes the proxy pause."""
    was_sent = threading.Semaphore(0)
    send_bomb = encoded("zstd", pack("zstd", bytes(16 * MIB)) * 60)

    def reply(peer, head):
        if b"bomb" not in head:
            return peer.sendall(OK)
        send_bomb(peer, head)
        peer.close()
        was_sent.release()

    start(rig, reply)
    for _ in range(3):
        bombed = rig.connect_tls()
        bombed.sendall(request("/repos/bomb"))
        assert was_sent.acquire(timeout=TIMEOUT)
    assert get(rig.connect_tls()).read() == b"ok"
    rig.finish()
    with pytest.raises(OSError):
        read_until(bombed)
