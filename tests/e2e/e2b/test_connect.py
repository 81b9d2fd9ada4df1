"""Requests that are not well-formed Connect RPC, or that a method cannot take."""

import struct

from support.connect_rpc import STREAM_TYPE, Stream, envelope
from support.e2b_processes import SERVICE, listed, start, start_request

GOOD = envelope(start_request("touch ran"))
INVALID, UNIMPLEMENTED = "invalid_argument", "unimplemented"


def check(error, code, words):
    assert error["code"] == code and words in error["message"], error


def test_a_malformed_start_is_refused_and_runs_nothing(e2b):
    box = e2b.create()

    def request(config=None, **fields):
        return start_request("touch ran", config, **fields)

    for body, headers, code, words in [
        (b"", {}, INVALID, "ends before"),
        (GOOD[:-1], {}, INVALID, "ends before"),
        (GOOD + GOOD, {}, INVALID, "one message"),
        (b"\1" + GOOD[1:], {}, UNIMPLEMENTED, "compressed"),
        (b"\2" + GOOD[1:], {}, INVALID, "flags 0x02"),
        (struct.pack(">BI", 0, 2**32 - 1), {}, INVALID, "over the cap"),
        (envelope(b"[]"), {}, INVALID, "JSON object"),
        (envelope(b'{"tag": "\xff"}'), {}, INVALID, "not valid JSON"),
        (envelope(b"[" * 100_000), {}, INVALID, "not valid JSON"),
        (envelope(b'{"tag": "a", "tag": "b"}'), {}, INVALID, "repeats"),
        (request({"args": [0] * 200_001}), {}, INVALID, "at most 200000 values"),
        (GOOD, {"Connect-Timeout-Ms": "-1"}, INVALID, "Connect-Timeout-Ms"),
        (GOOD, {"Connect-Timeout-Ms": "1" * 11}, INVALID, "Connect-Timeout-Ms"),
        (GOOD, {"Connect-Protocol-Version": "2"}, INVALID, "Version"),
        (GOOD, {"Connect-Content-Encoding": "gzip"}, UNIMPLEMENTED, "compressed"),
        (request(priority=1), {}, UNIMPLEMENTED, "'priority'"),
        (request(stdin="no"), {}, INVALID, "stdin"),
        (request(tag="t" * 1025), {}, INVALID, "1024"),
        (request(pty={"size": {"rows": 10_001}}), {}, INVALID, "rows"),
        (request({"cmd": ""}), {}, INVALID, "cmd"),
        (request({"args": "-c"}), {}, INVALID, "args"),
        (request({"args": ["-c", "touch ran\0"]}), {}, INVALID, "NUL"),
        (request({"envs": {"A": 1}}), {}, INVALID, "env"),
        (request({"cwd": ".\0"}), {}, INVALID, "cwd"),
        (request({"cwd": "./" * 2048}), {}, INVALID, "at most 4095"),
        (request({"cwd": "~root"}), {}, INVALID, "cwd"),
    ]:
        check(Stream(box, f"{SERVICE}/Start", body, headers).error(), code, words)
    assert start(box, "ls -A", priority=0).wait().output() == b""


def test_a_malformed_unary_call_is_refused_and_spares_the_process(e2b):
    box = e2b.create()
    process = start(box, "cat")
    for method, fields, words in [
        ("SendSignal", {}, "signal"),
        ("SendSignal", {"signal": "SIGNAL_SIGHUP"}, "signal"),
        ("SendSignal", {"signal": 9, "process": {}}, "a pid or a tag"),
        ("SendSignal", {"signal": 9, "process": {"pid": process.pid, "tag": "t"}}, "a pid or"),
        ("SendSignal", {"signal": 9, "process": {"pid": 2**32 + process.pid}}, "whole number"),
        ("SendSignal", {"signal": 9, "process": {"pid": process.pid + 0.5}}, "whole number"),
        ("SendInput", {}, "stdin or pty"),
        *[("SendInput", {"input": {"stdin": s}}, "base64") for s in ["a", "aG k", "é=", "aA=", 1]],
        ("Update", {"pty": {"size": {"rows": 1, "cols": 1}}}, "no terminal"),
    ]:
        reply = process.call(method, **fields)
        assert reply.status == 400
        check(reply.json, INVALID, words)
    for kind in "application/proto", "application/grpc", None:
        reply = box.ask("POST", f"/{SERVICE}/List", b"{}", {"Content-Type": kind})
        check(reply.json, UNIMPLEMENTED, "application/json")
    assert process.call("CloseStdin", process={"pid": str(process.pid)}).status == 200
    assert process.wait().output() == b""


def test_a_malformed_input_stream_is_refused(e2b):
    box = e2b.create()
    process = start(box, "cat")
    begin = envelope({"start": {"process": {"pid": process.pid}}})
    data = envelope({"data": {"input": {"stdin": "eA=="}}})
    for body, code, words in [
        (data, INVALID, "must begin with a start"),
        (envelope({"start": {"process": {"pid": 99999}}}), "not_found", "99999"),
        (begin + data[:-1], INVALID, "ends before"),
        (begin + envelope({}), INVALID, "one of"),
        (begin + struct.pack(">BI", 0, 16 << 20), INVALID, "over the cap"),
    ]:
        check(Stream(box, f"{SERVICE}/StreamInput", body).error(), code, words)
    process.call("CloseStdin")
    assert process.wait().output() == b""


def test_many_chunked_requests_may_be_arriving_at_once(e2b):
    box = e2b.create()
    headers = {**box.headers, "Content-Type": "application/json", "Transfer-Encoding": "chunked"}
    begun = [e2b.send("POST", f"/{SERVICE}/List", b"1\r\n{\r\n", headers) for _ in range(40)]
    assert listed(box) == []
    for connection in begun:
        connection.send(b"1\r\n}\r\n0\r\n\r\n")
        assert connection.getresponse().status == 200


def test_a_chunked_body_counts_against_its_tenants_waiting_bytes(e2b):
    box = e2b.create()
    headers = {**box.headers, "Content-Length": str(16 << 20), "Expect": "100-continue"}
    for _ in range(16):
        assert e2b.send("POST", f"/{SERVICE}/List", None, headers).sock.recv(12) == b"HTTP/1.1 100"
    reply = box.rpc(f"{SERVICE}/List", iter([b"{}"]))
    check(reply.json, "resource_exhausted", "256 MiB")


def test_a_connection_serves_another_call_after_a_stream(e2b):
    box = e2b.create()
    headers = {**box.headers, "Content-Type": STREAM_TYPE}
    connection = e2b.send("POST", f"/{SERVICE}/Start", GOOD, headers)
    peer = connection.sock
    for _ in range(2):
        assert connection.getresponse().read().endswith(envelope({}, 2))
        assert connection.sock is peer
        connection.request("POST", f"/{SERVICE}/Start", GOOD, headers)
