"""The tools of `sealcell mcp` that edit files and show pictures."""

import base64
import hashlib

import pytest
from e2e.service.mcp_rig import serve_fixture  # noqa: F401
from support import host
from support.bad_disk import held_log
from support.mcp import PNG


def put(server, path, content):
    encoded = base64.b64encode(content).decode()
    server.call("write_file", path=path, content=encoded, encoding="base64")


def bytes_of(server, path):
    return base64.b64decode(server.call("read_file", path=path, encoding="base64"))


def test_an_edit_changes_one_match_and_no_other_byte(serve, sealcell):
    server = serve()
    for before, old, new, after in [
        (b"a\nb\n", "a\n", "", b"b\n"),
        (b"a", "a", "", b""),
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb", "1\n2\n3", b"\xef\xbb\xbf1\r\n2\r\n3\r\n"),
        (b"a\r\nb", "b", "1\n2", b"a\r\n1\r\n2"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb\r\n", "a\r\n", "1\n", b"1\nb\r\n"),
        (b"a\r\nb\nc\n", "b\nc", "1\n2", b"a\r\n1\n2\n"),
        (b"caf\xe9\0 = 1\xff", "= 1", "= $&\\1", b"caf\xe9\0 = $&\\1\xff"),
    ]:
        put(server, "f", before)
        server.call("edit_file", path="f", old_string=old, new_string=new)
        assert bytes_of(server, "f") == after
    written = [record for record in sealcell.records() if record["type"] == "write"]
    assert (len(written), written[-1]["sha256"]) == (16, hashlib.sha256(after).hexdigest())


def test_a_file_that_is_read_in_many_pieces_can_be_edited(serve):
    server = serve()
    server.run("seq 100001 >f")
    server.call("edit_file", path="f", old_string="100001", new_string="last")
    assert server.run("tail -n 2 f").endswith("100000\nlast\n")


def test_an_edit_that_is_refused_says_why_and_changes_nothing(serve, tmp_path):
    (tmp_path / "in/.git/hooks").mkdir(parents=True)
    (tmp_path / "in/.git/hooks/h").write_text("kept")
    server = serve("--input", "in", "--with", 'filesystem { readonly workspace ".git" }')
    put(server, "wide", "xyz".encode("utf-16"))
    put(server, "f", content := b"x\naaa\nx\n\xe9y")
    for path, old, new, cause in [
        ("f", "x", "z", "more than once, on lines 1, 3;"),
        ("f", "aa", "z", "on lines 2, 2;"),
        ("f", "\xe9", "z", "is not in the file; the file is not UTF-8"),
        ("f", "y", "\xe9", "mix two encodings"),
        ("f", "", "z", "not empty"),
        ("f", "y", "y", "the same"),
        ("f", "y", None, "new_string: must be"),
        ("wide", "y", "zz", "UTF-16"),
        ("none", "y", "z", "No such file"),
        (".git/hooks/h", "kept", "z", "Read-only"),
    ]:
        told = server.call("edit_file", failing=True, path=path, old_string=old, new_string=new)
        assert cause in told
    assert (bytes_of(server, "f"), bytes_of(server, ".git/hooks/h")) == (content, b"kept")


@pytest.mark.parametrize("change", ["old TEXT", "old text, and more", None])
def test_an_edit_does_not_undo_a_change_made_after_its_read(serve, sealcell, tmp_path, change):
    (project := tmp_path / "project").mkdir()
    (file := project / "f").write_text("old text")
    # Without linkat the write's temporary file has a name, which shows that the read is over.
    server = serve("--project", project, "--with", "syscalls { deny linkat }")
    server.run("true")
    with held_log(sealcell.state):
        edit = {"path": "f", "old_string": "old", "new_string": "new"}
        server.send("tools/call", "edit", name="edit_file", arguments=edit)
        host.wait_until(lambda: list(project.glob(".sealcell-upload-*")), "the write")
        file.write_text(change) if change else file.unlink()
    result = server.receive()["result"]
    assert result["isError"] and "changed after it was read" in result["content"][0]["text"]
    assert (file.read_text() if file.exists() else None) == change
    assert list(project.glob(".sealcell-upload-*")) == []


def test_a_whole_picture_comes_as_an_image(serve):
    server = serve()
    for kind, content in [
        ("png", PNG),
        ("jpeg", b"\xff\xd8\xff\xe0....\xff\xd9"),
        ("gif", b"GIF89a\x80....\0;"),
        ("webp", b"RIFF\x0c\0\0\0WEBPVP8L\xff\xff\xff\xff"),
    ]:
        put(server, "p", content)
        read = server.ask("tools/call", name="read_file", arguments={"path": "p"})["result"]
        data = base64.b64encode(content).decode()
        assert read["content"] == [{"type": "image", "data": data, "mimeType": f"image/{kind}"}]
        assert bytes_of(server, "p") == content
        put(server, "p", content[:-1])
        assert "that is base64" in server.call("read_file", path="p")
    put(server, "p", PNG + bytes(3 << 20))
    assert "smaller copy" in server.call("read_file", path="p", failing=True)
