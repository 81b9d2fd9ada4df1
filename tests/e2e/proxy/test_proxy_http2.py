"""HTTP/2 and gRPC where the proxy ends TLS. Each test plays both the task and the server."""

import base64
import gzip
import urllib.parse

import hpack
import pytest
from e2e.proxy.http2_rig import (
    BEARER,
    INJECTED,
    SECRET,
    assert_still_serves,
    begin,
    connect,
    opened,
    start,
)
from hyperframe import frame as frames
from support import http2
from support.http2 import Event, Peer, connect_task, content_of, grpc_message, head, shake_hands
from support.proxy_rig import (  # noqa: F401
    HOST,
    OK,
    network_fixture,
    read_exactly,
    read_until,
    request,
    rig_fixture,
)

MASK = "*" * len(SECRET)
GRPC = [("content-type", "application/grpc"), ("te", "trailers")]
GRPC_REPLY = [(":status", "200"), ("content-type", "application/grpc")]
STATUS_OK = [(":status", "200")]


def test_a_stream_in_scope_gets_the_secret_and_no_part_of_its_reply_does(rig):
    task, server = opened(rig)
    near = task.open(head("/repos/%7e%2f?q=%2F", BEARER, ("accept-encoding", "gzip")))
    sent = server.next()
    assert sent.value == head("/repos/%7e%2f?q=%2F", ("accept-encoding", "gzip"), INJECTED)
    assert sent.ends
    server.send_head(sent.stream, [(":status", "103"), ("link", SECRET)])
    server.send_head(sent.stream, [*STATUS_OK, ("echo", SECRET), (SECRET, "name")])
    for piece in (SECRET[:5], SECRET[5:]):
        server.send_data(sent.stream, piece.encode())
        server.settle()
    server.send_head(sent.stream, [("sum", SECRET), (SECRET, "name")], True)
    events = task.message(near)
    assert [event.value for event in events if event.kind == "head"] == [
        [(":status", "103"), ("link", MASK)],
        [*STATUS_OK, ("echo", MASK), (MASK, "name")],
        [("sum", MASK), (MASK, "name")],
    ]
    assert content_of(events) == MASK.encode()
    assert SECRET not in rig.evidence_path.read_text()


def test_a_compressed_reply_is_searched(rig):
    task, server = opened(rig)
    near, far = begin(task, server, ("accept-encoding", "gzip"))
    server.answer(far, gzip.compress(f"a {SECRET} b".encode()), ("content-encoding", "gzip"))
    fields, body = task.reply(near)
    assert (gzip.decompress(body) if "content-encoding" in fields else body) == b"a %s b" % (
        MASK.encode()
    )


def test_no_field_is_indexed_so_a_right_guess_is_no_shorter(rig):
    task, server = opened(rig)
    for _ in range(2):
        task.open(head("/repos/a", ("x-guess", INJECTED[1])))
        fields = server.next().value
        assert INJECTED in fields
        assert all(isinstance(field, hpack.NeverIndexedHeaderTuple) for field in fields)
    assert not server.decoder.header_table.dynamic_entries


@pytest.mark.parametrize(
    "task_offers, server_offers, chosen",
    [
        (["h2", "http/1.1"], ["h2", "http/1.1"], "h2"),
        (["h2", "http/1.1"], ["http/1.1", "h2"], "http/1.1"),
        (["h2", "http/1.1"], [], "http/1.1"),
        (["grpc-exp", "h2"], ["h2"], "h2"),
    ],
)
def test_the_task_gets_the_version_that_the_server_chose(rig, task_offers, server_offers, chosen):
    start(rig)
    task, server = shake_hands(rig, rig.certificate, task_offers, server_offers)
    assert task.selected_alpn_protocol() == chosen
    if chosen == "http/1.1":
        task.sendall(request("/repos/a"))
        assert SECRET.encode() in read_until(server)
        server.sendall(OK)
        assert read_exactly(task, len(OK)) == OK


@pytest.mark.parametrize("name, reason", [(HOST, "no_http2"), ("other.example.org", "unverified")])
def test_a_client_with_only_http2_is_told_why_it_has_no_server(rig, name, reason):
    start(rig, name)
    rig.serve_tls(rig.certificate, read_until)
    task = Peer(connect_task(rig), True)
    fields, body = task.reply(task.open(head("/repos/a")))
    assert fields[":status"] == "502" and f"({reason})".encode() in body
    task.until_closed()
    assert rig.finish()[0]["failures"] == 1


def test_a_refusal_answers_its_own_stream_and_the_others_go_on(rig):
    task, server = opened(rig)
    near, far = begin(task, server)
    fields, body = task.reply(task.open(head("/admin", BEARER)))
    assert fields[":status"] == "403" and b"(out_of_scope)" in body and b"allow GET" in body
    assert task.reply(task.open(head("/admin", BEARER, method="HEAD")))[1] == b""
    refused = task.open(head("/a.B/C%", BEARER, *GRPC, method="POST"), False)
    (only_head,) = task.message(refused)
    fields = dict(only_head.value)
    assert (fields[":status"], fields["grpc-status"]) == ("200", "7")
    assert "(out_of_scope)" in urllib.parse.unquote(fields["grpc-message"])
    assert task.next() == Event("reset", refused, http2.NO_ERROR, True)
    server.answer(far, b"ok")
    assert task.reply(near)[1] == b"ok" and server.pending() == []
    assert set(rig.reasons()) == {"out_of_scope"}


def test_grpc_messages_pass_one_at_a_time_in_both_directions(rig):
    task, server = opened(rig)
    near = task.open(head("/repos/Chat", *GRPC, method="POST"), False)
    sent = server.next()
    assert ("te", "trailers") in sent.value
    server.send_head(sent.stream, GRPC_REPLY)
    assert task.next().value == GRPC_REPLY
    # The first ends as the secret begins, and must not be held back for that.
    for said, heard in [(SECRET[:6], SECRET[:6]), (f"<{SECRET}>", f"<{MASK}>")]:
        task.send_data(near, grpc_message(b"ping"))
        assert server.next().value == grpc_message(b"ping")
        server.send_data(sent.stream, grpc_message(said.encode()))
        assert task.next().value == grpc_message(heard.encode())
    task.send_data(near, b"", True)
    assert server.next().ends
    server.send_head(sent.stream, [("grpc-status", "0")], True)
    assert task.message(near)[-1] == Event("head", near, [("grpc-status", "0")], True)


def test_a_head_that_ends_its_stream_still_does(rig):
    task, server = opened(rig)
    near, far = begin(task, server, *GRPC)
    server.send_head(far, [*GRPC_REPLY, ("grpc-status", "5")], True)
    assert task.next() == Event("head", near, [*GRPC_REPLY, ("grpc-status", "5")], True)


@pytest.mark.parametrize("before", [b"", b"a", b"ab"])
def test_masked_binary_metadata_is_still_base64(rig, before):
    task, server = opened(rig)
    near, far = begin(task, server, *GRPC)
    server.send_head(far, [*GRPC_REPLY, ("a-bin", base64.b64encode(before + SECRET.encode()))])
    value = dict(task.next().value)["a-bin"]
    decoded = base64.b64decode(value, validate=True)
    assert base64.b64encode(decoded).decode() == value and MASK[2:].encode() in decoded


def test_each_stream_spends_the_request_budget(rig):
    task, server = opened(rig, requests=2)
    begin(task, server), begin(task, server)
    assert b"(request_budget)" in task.reply(task.open(head("/repos/a")))[1]
    assert server.pending() == []


@pytest.mark.parametrize("sender", ["task", "server", "grpc server"])
def test_content_past_the_size_budget_is_not_passed_on(rig, sender):
    task, server = opened(rig, size=2000)
    near, far = begin(task, server, *(GRPC if "grpc" in sender else []), ends=False)
    if sender == "task":
        task.send_data(near, b"x" * 3000)
        assert b"(size_budget)" in task.reply(near)[1]
    else:
        server.send_head(far, GRPC_REPLY)
        assert task.next().kind == "head"
        server.send_data(far, grpc_message(b"x" * 3000))
        events = task.message(near)
        assert content_of(events) == b""
        if "grpc" in sender:
            assert dict(events[-1].value)["grpc-status"] == "8"
        else:
            assert events[-1].value == http2.INTERNAL_ERROR
    assert server.next() == Event("reset", far, http2.CANCEL, True)
    assert rig.reasons() == ["size_budget"]


def fill(sender, stream):
    """Sends until the proxy gives no more credit, and returns how much that was."""
    total = 0
    while length := min(sender.credit[stream], 1 << 18):
        sender.send_data(stream, b"line\n".rjust(length, b".")[-length:])
        sender.settle()
        total += length
        assert total < 4 << 20
    return total


@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_stalled_stream_holds_its_sender_back_and_delays_no_other(rig, direction):
    task, server = opened(rig)
    near, far = begin(task, server, ends=direction == "down")
    if direction == "down":
        server.send_head(far, STATUS_OK)
    ends = [(task, near), (server, far)]
    (sender, source), (reader, sink) = ends if direction == "up" else ends[::-1]
    total = fill(sender, source)
    first = content_of(reader.pending())
    assert len(first) == http2.WINDOW < total
    assert_still_serves(task, server)
    sender.send_data(source, b"", True)
    reader.grant(sink, total)
    assert len(first + content_of(reader.message(sink))) == total


def test_a_sender_that_ignores_its_window_is_stopped(rig):
    task, server = opened(rig)
    near, _ = begin(task, server, ends=False)
    fill(task, near)
    task.send_data(near, b"x" * http2.WINDOW)
    assert task.next().value == http2.FLOW_CONTROL_ERROR
    assert rig.reasons() == ["malformed_http"]


def test_a_reset_passes_each_way_after_what_came_before_it(rig):
    task, server = opened(rig)
    near, far = begin(task, server)
    task.reset(near)
    assert server.next() == Event("reset", far, http2.CANCEL, True)
    near, far = begin(task, server)
    server.send(
        *server.head_frames(far, STATUS_OK, False),
        frames.DataFrame(far, b"part\n"),
        frames.RstStreamFrame(far, http2.ENHANCE_YOUR_CALM),
    )
    assert [event.value for event in task.message(near)] == [
        STATUS_OK,
        b"part\n",
        http2.ENHANCE_YOUR_CALM,
    ]
    assert_still_serves(task, server)
    assert rig.reasons() == []


def test_after_a_servers_goaway_begun_streams_finish_and_others_may_be_repeated(rig):
    task, server = opened(rig)
    (kept, far), (dropped, _) = begin(task, server), begin(task, server)
    server.send(frames.GoAwayFrame(0, far, http2.NO_ERROR, SECRET.encode()))
    assert {task.next(), task.next()} == {
        Event("goaway", 0, http2.NO_ERROR),
        Event("reset", dropped, http2.REFUSED_STREAM, True),
    }
    server.answer(far, b"ok")
    server.socket.close()
    assert task.reply(kept)[1] == b"ok"
    task.until_closed()
    assert rig.finish()[0]["failures"] == 0


def test_a_reply_that_loses_its_server_never_looks_whole(rig):
    task, server = opened(rig)
    (_, cut), (whole, far) = begin(task, server), begin(task, server)
    server.send_head(cut, STATUS_OK)
    server.send_data(cut, b"part\n")
    server.answer(far, b"ok")
    server.settle()
    server.socket.close()
    events = task.until_closed()
    assert [event.stream for event in events if event.ends and event.kind != "reset"] == [whole]
    assert rig.finish()[0]["failures"] == 1
    ends = [line for line in rig.evidence_lines() if line["kind"] == "reply"]
    assert {line["number"]: line.get("reason") for line in ends} == {1: "bad_reply", 2: None}


@pytest.mark.parametrize("says_goaway", [False, True])
def test_the_server_is_let_go_when_the_task_leaves(rig, says_goaway):
    task, server = opened(rig)
    if says_goaway:
        task.send(frames.GoAwayFrame(0, 0))
    else:
        begin(task, server)
        task.socket.close()
    assert server.until_closed() == [Event("goaway", 0, http2.NO_ERROR)]


@pytest.mark.parametrize(
    "fields", [[("a", "b")], [*STATUS_OK, ("a", "b\r\nc: d")], [*STATUS_OK, ("a", "b" * 33000)]]
)
def test_a_bad_reply_is_named(rig, fields):
    task, server = opened(rig)
    near, far = begin(task, server)
    server.send_head(far, fields)
    assert b"(bad_reply)" in task.reply(near)[1]
    assert server.next().kind == "reset"
    assert_still_serves(task, server)


def test_a_push_never_reaches_the_task(rig):
    task, server = opened(rig)
    assert server.settings[frames.SettingsFrame.ENABLE_PUSH] == 0
    _, far = begin(task, server)
    block = server.encoder.encode(head("/pushed"))
    server.send(frames.PushPromiseFrame(far, 2, block, flags=["END_HEADERS"]))
    assert {event.kind for event in task.until_closed()} == {"goaway"}


def test_the_caps_on_heads_and_streams_hold(rig):
    task, server = opened(rig)
    for fields in ([("a", "b" * 33000)], [("a", "b")] * 201):
        assert task.reply(task.open(head("/repos/a", *fields)))[0][":status"] == "431"
    assert task.settings[frames.SettingsFrame.MAX_CONCURRENT_STREAMS] == 100
    for _ in range(100):
        begin(task, server)
    task.open(head("/repos/a"))
    assert task.next().kind in ("goaway", "reset")
    task.socket.close()
    assert "head" not in {event.kind for event in server.until_closed()}


def test_a_task_has_a_cap_on_streams_across_its_connections(rig):
    start(rig)
    for count in [100] * 10 + [24]:
        task, server = connect(rig)
        for _ in range(count):
            task.open(head("/admin"))
        assert task.pending() == []
    assert b"(too_many_streams)" in task.reply(task.open(head("/admin")))[1]
    task.reset(1)
    task.settle()
    task.open(head("/admin"))
    assert task.pending() == []


def test_a_flood_of_cancelled_requests_ends_the_connection(rig):
    task, _ = opened(rig)
    flood = []
    for stream in range(1, 1900, 2):
        flood += [*task.head_frames(stream, head("/a"), True), frames.RstStreamFrame(stream, 8)]
    task.send(*flood)
    assert task.until_closed()[-1] == Event("goaway", 0, http2.ENHANCE_YOUR_CALM)
    assert rig.reasons() == ["too_many_resets"]


@pytest.mark.slow
def test_a_head_that_never_ends_is_refused(rig):
    task, _ = opened(rig)
    task.socket.settimeout(60)
    task.send(frames.HeadersFrame(1, task.encoder.encode(head())))
    task.until_closed()
    assert rig.reasons() == ["slow_client"]


def test_each_stream_has_a_request_record(rig):
    task, server = opened(rig)
    streams = [begin(task, server) for _ in range(3)]
    for (near, far), body in zip(streams, [b"plain", SECRET.encode()]):
        server.answer(far, body)
        task.reply(near)
    rig.finish()
    lines = rig.evidence_lines()
    assert [line["path"] for line in lines if line["kind"] == "request"] == ["/repos/a"] * 3
    ends = {r["number"]: (r["status"], r["altered"]) for r in lines if r["kind"] == "reply"}
    assert ends == {1: (200, False), 2: (200, True), 3: (None, False)}
