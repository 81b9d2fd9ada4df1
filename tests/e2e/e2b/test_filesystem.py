"""The methods of filesystem.Filesystem."""

import pytest
from e2e.e2b.test_files import sh
from support.connect_rpc import Stream

WATCH_DIR = "filesystem.Filesystem/WatchDir"


@pytest.fixture
def box(e2b):
    return e2b.create()


def ok(box, method, **message):
    reply = box.rpc(f"filesystem.Filesystem/{method}", message)
    assert reply.status == 200, reply.body
    return reply.json


def refusal(box, method, **message):
    error = box.rpc(f"filesystem.Filesystem/{method}", message).json
    return f"{error['code']}: {error['message']}"


def test_an_entry_has_what_e2b_gives(e2b, backend):
    box = e2b.create()
    sh(box, "echo hi >f; chmod 640 f; touch -d @86400.25 f; ln -s f link; ln -s no broken")
    assert ok(box, "Stat", path="d/../f")["entry"] == {
        "name": "f",
        "path": "/home/user/f",
        "type": "FILE_TYPE_FILE",
        "size": "3",
        "mode": 0o640,
        "permissions": "-rw-r-----",
        "owner": "user",
        "group": "user",
        "modifiedTime": "1970-01-02T00:00:00.250Z",
    }
    broken, _, link = ok(box, "ListDir")["entries"]
    assert (broken["type"], broken["symlinkTarget"]) == ("FILE_TYPE_SYMLINK", "no")
    assert (link["type"], link["symlinkTarget"]) == ("FILE_TYPE_FILE", "/home/user/f")
    assert (link["mode"], link["permissions"]) == (0o640, "Lrwxrwxrwx")
    assert ok(box, "Stat", path="/")["entry"]["name"] == "/"


def test_one_odd_file_does_not_spoil_a_listing(box):
    sh(box, r"""touch -d @300000000000 "$(printf 'a\377')"; mkfifo pipe; mkdir -m 1777 t""")
    odd, pipe, sticky = ok(box, "ListDir", path="~")["entries"]
    assert odd["path"] == "/home/user/a\ufffd" and len(odd.get("modifiedTime", "")) in (0, 24)
    assert (pipe["type"], sticky["permissions"]) == ("FILE_TYPE_UNSPECIFIED", "dtrwxrwxrwx")


def test_folders_are_made_listed_moved_and_removed(e2b, backend):
    box = e2b.create()
    assert ok(box, "MakeDir", path="a/b/c/")["entry"]["path"] == "/home/user/a/b/c"
    assert refusal(box, "MakeDir", path="a").startswith("already_exists")
    assert ok(box, "Move", source="a/b", destination="x/y")["entry"]["name"] == "y"
    paths = [entry["path"] for entry in ok(box, "ListDir", path=".", depth=2)["entries"]]
    assert paths == ["/home/user/a", "/home/user/x", "/home/user/x/y"]
    assert ok(box, "Remove", path="x") == ok(box, "Remove", path="x") == {}
    assert sh(box, "ls") == "a\n"


def test_each_failure_has_its_code(box):
    sh(box, "touch f; ln -s loop loop; mkdir many; cd many; seq 10001 | xargs touch")
    for method, message, start in [
        ("Stat", {"path": "no"}, "not_found"),
        ("Stat", {"path": "f/below"}, "not_found"),
        ("Stat", {"path": 1}, "invalid_argument"),
        ("Stat", {"path": "f\0g"}, "invalid_argument"),
        ("ListDir", {"path": "f"}, "invalid_argument"),
        ("ListDir", {"path": "loop"}, "failed_precondition"),
        ("ListDir", {"path": "many"}, "invalid_argument: the listing of '/home/user/many' is over"),
        ("MakeDir", {"path": "f"}, "invalid_argument"),
        ("MakeDir", {"path": "/usr/d"}, "permission_denied"),
        ("Move", {"source": "no", "destination": "g"}, "not_found"),
        ("Remove", {}, "permission_denied"),
        ("CreateWatcher", {"path": "no"}, "not_found"),
        ("CreateWatcher", {"path": "f"}, "invalid_argument"),
        ("GetWatcherEvents", {}, "not_found"),
        ("RemoveWatcher", {"watcherId": "no"}, "not_found"),
    ]:
        assert refusal(box, method, **message).startswith(start), (method, message)
    sh(box, "rm many/1")
    assert len(ok(box, "ListDir", path="many")["entries"]) == 10000


def test_a_poll_has_all_that_happened_before_it(e2b, backend):
    box = e2b.create()
    watcher = ok(box, "CreateWatcher", path="~", recursive=True, includeEntry=True)
    assert ok(box, "GetWatcherEvents", **watcher) == {"events": []}
    sh(box, "mkdir -p /home/user/a/b; cd a/b; seq 300 | xargs mkdir")
    events = ok(box, "GetWatcherEvents", **watcher)["events"]
    made = {"a", "a/b", *(f"a/b/{i + 1}" for i in range(300))}
    assert {event["name"] for event in events} == made
    assert all(event["entry"]["path"] == f"/home/user/{event['name']}" for event in events)
    assert ok(box, "RemoveWatcher", **watcher) == {}
    assert refusal(box, "GetWatcherEvents", **watcher).startswith("not_found")


def test_a_watcher_that_overflows_gives_what_it_kept_and_then_fails(box):
    deep = "/".join(["n" * 250] * 14)
    sh(box, f"mkdir -p {deep}")
    watcher = ok(box, "CreateWatcher", recursive=True)
    for _ in range(3):
        sh(box, f"cd {deep}; seq 200 | xargs mkfifo; rm *")
        assert len(ok(box, "GetWatcherEvents", **watcher)["events"]) == 400
    sh(box, f"cd {deep}; seq 700 | xargs mkfifo")
    assert 500 < len(ok(box, "GetWatcherEvents", **watcher)["events"]) < 700
    assert refusal(box, "GetWatcherEvents", **watcher).startswith("resource_exhausted")
    assert ok(box, "RemoveWatcher", **watcher) == {}


def test_a_watchs_stream_starts_reports_and_ends_with_its_sandbox(box):
    assert Stream(box, WATCH_DIR, {"path": "no"}).error()["code"] == "not_found"
    stream = Stream(box, WATCH_DIR, {"path": "/tmp"})
    assert next(stream) == {"start": {}}
    sh(box, "mkdir /tmp/d")
    assert next(stream) == {"filesystem": {"name": "d", "type": "EVENT_TYPE_CREATE"}}
    box.control("DELETE")
    assert stream.error()["code"] == "unavailable"


def test_a_pause_does_not_wait_for_watches_and_ends_them(box):
    watcher, stream = ok(box, "CreateWatcher"), Stream(box, WATCH_DIR, {})
    assert box.control("POST", "/pause").status == 204
    assert stream.error()["code"] == "unavailable"
    box.control("POST", "/connect", {"timeout": 60})
    assert "one ends when its cell is paused" in refusal(box, "GetWatcherEvents", **watcher)


# Each entry repeats its folder's path, and JSON takes six bytes for each of these.
LONG_PATH = "/".join(["\1" * 250] * 14)


def test_a_long_path_does_not_multiply_into_a_huge_reply(box):
    sh(box, f"mkdir -p {LONG_PATH}")
    watcher = ok(box, "CreateWatcher", path=LONG_PATH, includeEntry=True)
    sh(box, f"cd {LONG_PATH}; seq 900 | xargs mkfifo")
    for method, message in [("ListDir", {"path": LONG_PATH}), ("GetWatcherEvents", watcher)]:
        reply = box.rpc(f"filesystem.Filesystem/{method}", message)
        assert reply.status == 413 and "cap of 16 MiB" in reply.json["message"]


def test_a_watchs_stream_holds_only_a_piece_of_its_events(box):
    sh(box, f"mkdir -p {LONG_PATH} d; cd d; seq 200 | xargs mkfifo")
    stream = Stream(box, WATCH_DIR, {"path": LONG_PATH, "recursive": True, "includeEntry": True})
    assert next(stream) == {"start": {}}
    sh(box, f"mv d {LONG_PATH}")
    for _ in range(201):
        assert "entry" in next(stream)["filesystem"]
        assert (stream.response.chunk_left or 0) < 128 * 1024
