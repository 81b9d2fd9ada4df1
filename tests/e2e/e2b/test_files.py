"""GET and POST /files, and signed URLs."""

import base64
import gzip
import hashlib
import random
import time
from urllib.parse import urlencode

import pytest
from support.archives import sha256
from support.host import wait_until
from support.service_rig import PATIENCE

MIB = 1 << 20
MAX_TRANSFERS = 64
BYTES = "application/octet-stream"
RAW = {"Content-Type": BYTES}
GZIP = {**RAW, "Content-Encoding": "gzip"}
FORM = {"Content-Type": "multipart/form-data; boundary=b"}
CLOSE = b"--b--\r\n"


@pytest.fixture
def box(e2b):
    return e2b.create()


def part(filename, content=b"x", name="file", more=""):
    head = f'Content-Disposition: form-data; name="{name}"; filename="{filename}"\r\n{more}'
    return f"--b\r\n{head}\r\n".encode() + content + b"\r\n"


def sh(box, script):
    result = box.run("sh", "-c", script)
    assert result["exit_code"] == 0, result["stderr"]
    return result["stdout"]


def begin_upload(box, query, headers, length, start):
    connection = box.rig.send(
        "POST", f"/files{query}", None, {**box.headers, **headers, "Content-Length": length}
    )
    connection.sock.sendall(start)
    return connection


def test_files_go_in_raw_compressed_or_in_a_form_and_come_out_the_same(e2b, backend):
    box = e2b.create()
    # Much of it looks like the start of a boundary.
    content = random.Random(1).randbytes(2 * MIB) + b"\r\n--b-\r\n--bb\r\n--\r" * 70000
    for size in (0, 1, len(content)):
        data = content[:size]
        two_members = gzip.compress(data[:9], 1) + gzip.compress(data[9:], 1)
        for headers, body in [(RAW, data), (GZIP, two_members), (FORM, part("n", data) + CLOSE)]:
            sh(box, "rm -rf new")
            reply = box.ask("POST", "/files?path=new/f", body, headers)
            assert reply.json == [{"name": "f", "path": "/home/user/new/f", "type": "file"}]
            assert sha256(box.ask("GET", "/files?path=~/new/f").body) == sha256(data)


def test_a_form_names_its_files_and_each_is_recorded_with_its_caller(e2b, box):
    extended = "Content-Disposition: form-data; name=file; filename*=UTF-8''%C3%A9\r\n"
    body = b"preamble\r\n" + part("a/b", b"1") + part("no", name="other") + part('/tmp/q\\"', b"2")
    body += f"--b \r\n{extended}\r\n3\r\n".encode() + CLOSE + b"epilogue"
    paths = ["/home/user/a/b", '/tmp/q"', "/home/user/é"]
    assert [file["path"] for file in box.ask("POST", "/files", body, FORM).json] == paths
    assert sh(box, "cat a/b /tmp/q? é; ls") == "123a\né\n"
    records = e2b.records("write")
    assert [record["path"] for record in records] == paths
    assert records[0]["sha256"] == sha256(b"1") and records[0]["caller"]["token"]


ZIPPED = gzip.compress(b"new")
BAD_UPLOADS = [
    ("?path=f", {"Content-Type": "text/plain"}, b"x", 400, "Content-Type: must be"),
    ("?path=f", {**RAW, "Content-Encoding": "br"}, b"x", 400, "only gzip"),
    ("", {**FORM, "Content-Encoding": "gzip"}, ZIPPED, 400, "only gzip"),
    ("?path=f", GZIP, ZIPPED[:-1], 400, "it ends early"),
    ("?path=f", GZIP, b"", 400, "it ends early"),
    ("?path=f", GZIP, ZIPPED[:-8] + bytes(4) + ZIPPED[-4:], 400, "incorrect data check"),
    ("?path=f", GZIP, ZIPPED + b"junk", 400, "not valid gzip"),
    ("", RAW, b"x", 400, "name the file"),
    ("?path=g/", RAW, b"x", 400, "name the file"),
    ("?path=~", RAW, b"x", 400, "it is a folder"),
    ("?path=/usr/f", RAW, b"x", 403, "cannot write"),
    ("?path=" + "n" * 4096, RAW, b"x", 400, "at most 4095 bytes"),
    ("?path=f", {**RAW, "X-Metadata-A": "v"}, b"x", 501, "a file's metadata"),
    ("", {"Content-Type": "multipart/form-data"}, CLOSE, 400, "needs one boundary"),
    ("", {"Content-Type": FORM["Content-Type"] + "b" * 70}, CLOSE, 400, "1 to 70"),
    ("", FORM, part("f"), 400, "before its last boundary"),
    ("", FORM, part("f", name="other") + CLOSE, 400, "no part that is called"),
    ("", FORM, part("") + CLOSE, 400, "name the file"),
    ("", FORM, b"--b\r\n\r\nx\r\n" + CLOSE, 400, "no Content-Disposition"),
    ("", FORM, part('f"; filename="g') + CLOSE, 400, "at most one filename"),
    ("", FORM, part("f\0") + CLOSE, 400, "control character"),
    ("", FORM, part("f", more="Content-Transfer-Encoding: base64\r\n") + CLOSE, 400, "binary"),
    ("", FORM, part("f", more="A: b\r\n" * 3000) + CLOSE, 413, "cap of 16 KiB"),
    ("", FORM, part("f", bytes(65536), name="other") + CLOSE, 413, "over 64 KiB"),
]


def test_a_bad_upload_is_refused_with_its_reason_and_changes_nothing(box):
    sh(box, "echo old >f")
    for query, headers, body, status, words in BAD_UPLOADS:
        reply = box.ask("POST", f"/files{query}", body, headers)
        assert (reply.status, reply.json["code"]) == (status, status), (words, reply.body)
        assert words in reply.json["message"]
    assert sh(box, "ls -A; cat f") == "f\nold\n"


def test_a_form_that_fails_part_way_says_how_many_files_were_written(box):
    reply = box.ask("POST", "/files", part("a", b"1") + part("./a", b"2") + CLOSE, FORM)
    assert reply.json["message"] == (
        "the upload has two files for '/home/user/a'; the first 1 of its files was written"
    )
    assert sh(box, "cat a") == "1"


@pytest.mark.parametrize("headers", [RAW, FORM], ids=["raw", "form"])
def test_an_upload_whose_client_goes_leaves_the_old_file(e2b, box, headers):
    sh(box, "echo old >f")
    connection = begin_upload(box, "?path=f", headers, 99 * MIB, part("f", bytes(24 * MIB)))
    connection.close()
    e2b.await_records("write_failed")
    assert sh(box, "ls -A; cat f") == "f\nold\n" and not e2b.records("write")


def test_an_upload_that_expands_past_the_disk_gets_507(e2b):
    policy = e2b.policy("small", "limits { disk 8MiB }")
    e2b.serve({"a": {"policies": {"default": policy}}})
    reply = e2b.create().ask("POST", "/files?path=f", gzip.compress(bytes(32 * MIB), 1), GZIP)
    assert reply.status == 507 and "disk limit is 8MiB" in reply.json["message"]


def fill_with_transfers(box):
    sh(box, "echo read >probe")
    slow = [begin_upload(box, f"?path=s{i}", RAW, 2, b"a") for i in range(MAX_TRANSFERS)]
    client, probe = box.rig.native(), f"/v1/cells/{box.id}/files/probe"
    wait_until(lambda: client.ask("GET", probe).status == 429, "the cap", PATIENCE)
    return slow


def test_transfers_past_the_cap_wait_their_turn_and_are_not_logged_as_refused(e2b, box):
    slow = fill_with_transfers(box)
    waiting = [begin_upload(box, f"?path=w{size}", RAW, size, bytes(size)) for size in (0, 70000)]
    reads = [e2b.send("GET", "/files?path=probe", None, box.headers) for _ in range(4)]
    reads.pop(0).close()
    assert box.ask("GET", "/health").status == 204
    for connection in slow:
        connection.sock.sendall(b"b")
    assert {connection.getresponse().status for connection in slow + waiting} == {200}
    assert [connection.getresponse().read() for connection in reads] == [b"read\n"] * 3
    assert sh(box, "cat s63; wc -c <w0; wc -c <w70000") == "ab0\n70000\n"
    e2b.service.stop()
    routes = {each["route"] for record in e2b.records("refused") for each in record["examples"]}
    assert routes == {"GET /v1/cells/{id}/files/{path}"}


def test_a_transfer_that_waits_its_turn_ends_with_its_sandbox(e2b, box):
    slow = [*fill_with_transfers(box), begin_upload(box, "?path=w", RAW, 2, b"a")]
    read = e2b.send("GET", "/files?path=probe", None, box.headers)
    assert box.control("DELETE").status == 204
    assert {connection.getresponse().status for connection in slow} == {502}
    # The close discards the uploads first, so the read may still get its turn.
    assert read.getresponse().status in (200, 502)


def test_a_download_cannot_run_a_script_or_add_a_header(box):
    sh(box, """echo >a.PNG; echo >'a.html'; echo >"$(printf 'b\\r\\nX: \\042.svg')" """)
    for path, kind, disposition in [
        ("a.PNG", "image/png", "inline; filename*=UTF-8''a.PNG"),
        ("a.html", BYTES, "attachment; filename*=UTF-8''a.html"),
        ('b\r\nX: ".svg', BYTES, "attachment; filename*=UTF-8''b%0D%0AX%3A%20%22.svg"),
    ]:
        headers = box.ask("GET", f"/files?{urlencode({'path': path})}").headers
        assert (headers["Content-Type"], headers["Content-Disposition"]) == (kind, disposition)
    assert [box.ask("GET", f"/files?path={path}").status for path in ("no", ".")] == [404, 400]


def signed(box, path, operation, user="", expiry=None, **changed):
    fields = [path, operation, user, box.token] + ([str(expiry)] if expiry else [])
    digest = base64.b64encode(hashlib.sha256(":".join(fields).encode()).digest()).decode()
    query = {"path": path, "username": user, "signature_expiration": expiry}
    query |= {"signature": "v1_" + digest.rstrip("="), **changed}
    return "/files?" + urlencode({name: value for name, value in query.items() if value})


def test_a_signed_url_opens_one_file_of_one_sandbox_for_one_operation(e2b, box):
    other = e2b.create("b")
    later = int(time.time()) + 3600
    for each, content in [(box, b"ours"), (other, b"theirs")]:
        body = part("elsewhere", content) + CLOSE
        assert e2b.ask("POST", signed(each, "f", "write"), body, FORM).status == 200
    assert e2b.ask("GET", signed(box, "f", "read", "user", later)).body == b"ours"
    assert e2b.ask("GET", signed(other, "f", "read")).body == b"theirs"
    for method, target in [
        ("GET", "/files?path=f"),
        ("GET", signed(box, "f", "write")),
        ("POST", signed(box, "f", "read")),
        ("GET", signed(box, "g", "read").replace("path=g", "path=f")),
        ("GET", signed(box, "f", "read", "user", username="root")),
        ("GET", signed(box, "f", "read", expiry=1, signature_expiration=later)),
        ("GET", signed(box, "f", "read", expiry=1, signature_expiration=None)),
        ("GET", signed(box, "f", "read", expiry="soon")),
        ("POST", signed(box, "f:write:", "read", username=":read:").replace("%3Awrite%3A", "", 1)),
    ]:
        reply = e2b.ask(method, target, b"" if method == "POST" else None, RAW)
        assert reply.status == 401 and "signature" in reply.json["message"], target
    expired = e2b.ask("GET", signed(box, "f", "read", expiry=later - 3700))
    assert expired.json == {"code": 401, "message": "signature is already expired"}
    assert sh(box, "ls; cat f") == "f\nours"


def test_a_signed_url_outlasts_a_pause_and_dies_with_its_sandbox(e2b, box):
    sh(box, "echo kept >f")
    url = signed(box, "f", "read")
    assert box.control("POST", "/pause").status == 204
    assert e2b.ask("GET", url).status == 401
    assert box.control("POST", "/connect", {"timeout": 60}).status in (200, 201)
    assert e2b.ask("GET", url).body == b"kept\n"
    box.control("DELETE")
    assert e2b.ask("GET", url).status == 401
