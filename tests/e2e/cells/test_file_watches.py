"""Watching a cell's folders, and listings in depth and in detail."""

import http.client
import json
import signal

import pytest
from support.file_rig import FileCell, member, tar_of
from support.host import wait_until
from support.service_rig import PATIENCE, rig_fixture  # noqa: F401

MAX_WATCHES = 32


class Watch:
    def __init__(self, cell, query=""):
        self.cell, self.peer = cell, cell.begin("GET", f"watch?{query}")
        self.response = http.client.HTTPResponse(self.peer)
        self.response.begin()
        cell.rig.clients.append(self)
        assert self.response.status == 200, self.response.read()
        assert self.next() == {"type": "ready"}

    def next(self):
        return json.loads(self.response.readline())

    def until(self, path):
        """The events before the first of this path, each as "TYPE PATH"."""
        events = []
        while (event := self.next())["path"] != path:
            events.append(f"{event['type']} {event['path']}")
        return events

    def close(self):
        self.response.close()
        self.peer.close()


@pytest.fixture
def cell(rig):
    return FileCell(rig)


def test_a_watch_reports_each_kind_of_change_in_order(rig, backend):
    cell = FileCell(rig, backend.name)
    cell.sh("mkdir -p w/sub; ln -s w link")
    watch = Watch(cell, "path=link")
    cell.sh("cd w; echo >a; chmod 600 a; mv a b; rm b; echo >sub/unseen; mkdir end")
    kinds = ["create a", "write a", "chmod a", "rename a", "create b", "remove b"]
    assert list(dict.fromkeys(watch.until("end"))) == kinds


def test_an_upload_shows_as_a_write_and_its_temporary_names_do_not(rig, backend):
    cell = FileCell(rig, backend.name)
    watch = Watch(cell, "recursive=true")
    cell.ok("PUT", "files/f", b"new")
    cell.ok("PUT", "files/f", b"again")
    cell.ok("PUT", "archive", tar_of(member("unpacked")))
    cell.sh("mkdir end")
    assert watch.until("end") == ["create f", "chmod f", "write f", "write f", "create unpacked"]


def test_a_folder_named_like_the_home_is_watched_as_itself(cell):
    cell.sh("mkdir ./~")
    watch = Watch(cell, "recursive=true")
    cell.sh("mkdir ~/at-home ./~/inside end")
    assert watch.until("end") == ["create ~/inside"]


def test_a_recursive_watch_follows_folders_that_come_move_and_go(rig, backend):
    cell = FileCell(rig, backend.name)
    cell.sh("mkdir -p w/old/deep outside/in; ln -s ../outside w/link")
    watch = Watch(cell, "path=w&recursive=true")
    cell.sh("cd w; mkdir -p a/b/c; echo >a/b/c/f; mkdir old/deep/one a/b/c/done")
    seen = set(watch.until("a/b/c/done"))
    cell.sh("cd w; mkdir a/b/c/settled")
    seen |= set(watch.until("a/b/c/settled"))
    made = {f"create {path}" for path in ("a", "a/b", "a/b/c", "a/b/c/f", "old/deep/one")}
    assert seen - {"create a/b/c/done"} == made | {"write a/b/c/f"}

    cell.sh("mv w/old w/new")
    assert watch.until("new/deep/one") == ["rename old", "create new", "create new/deep"]
    cell.sh("mv w/a outside; mkdir outside/a/b/x w/link/in/y w/new/deep/two")
    assert watch.until("new/deep/two") == ["rename a"]


@pytest.mark.parametrize("script, kind", [("rmdir w", "remove"), ("mv w v", "rename")])
def test_the_end_of_the_watched_folder_is_reported(cell, script, kind):
    cell.sh("mkdir w")
    watch = Watch(cell, "path=w")
    cell.sh(script)
    assert watch.next() == {"type": kind, "path": "."}


def test_watches_of_one_folder_are_independent_and_capped(cell):
    watches = [Watch(cell) for _ in range(MAX_WATCHES)]
    assert cell.refused("GET", "watch") == "full: the cell has its cap of 32 watches"
    for watch in watches[1:]:
        watch.close()
    wait_until(lambda: "cap" not in cell.refused("GET", "watch?path=no"), "room", PATIENCE)
    detailed = Watch(cell, "details=true")
    cell.sh("mkdir made")
    assert watches[0].next() == {"type": "create", "path": "made"}
    assert detailed.next()["entry"]["type"] == "folder"


def test_the_folders_of_all_watches_are_capped_together(cell):
    cell.sh("seq 2047 | xargs mkdir")
    watches = [Watch(cell, "recursive=true") for _ in range(16)]
    assert "cap of 32,768 folders" in cell.refused("GET", "watch?path=1")
    cell.sh("mkdir one-more")
    assert watches[0].next() == {"type": "create", "path": "one-more"}
    assert "cap of 32,768 folders" in watches[0].next()["error"]["message"]


def test_a_watch_that_is_not_read_fails_after_the_events_that_it_kept(cell):
    deep = "/".join(["n" * 250] * 14)
    cell.sh(f"mkdir -p {deep}")
    watch = Watch(cell, "recursive=true")
    cell.sh(f"cd {deep}; seq 2000 | xargs mkfifo")
    *events, last = map(json.loads, watch.response.read().splitlines())
    assert last["error"]["code"] == "full" and "some were lost" in last["error"]["message"]
    assert [event["path"] for event in events] == [f"{deep}/{i + 1}" for i in range(len(events))]
    assert 500 < len(events) < 2000
    assert cell.sh("echo alive") == "alive\n"


def test_a_watch_is_held_to_the_policy(rig):
    hidden = rig.box.make_folder("ungranted", 0o777)
    cell = FileCell(rig, "process")
    cell.sh(f"touch file; mkdir -m 300 unlisted; ! ls {hidden}")
    assert cell.ask("GET", "watch?path=unlisted").json["error"]["errno"] == "EACCES"
    Watch(cell, "recursive=true")
    assert cell.ask("GET", f"watch?path={hidden}").status in (404, 422)
    assert cell.ask("GET", "watch?path=file").json["error"]["errno"] == "ENOTDIR"
    assert cell.refused("GET", "watch?path=missing").startswith("not_found")
    assert cell.refused("GET", "watch?recursive=1").startswith("invalid_request")


def test_a_policy_without_inotify_refuses_only_the_watch(rig):
    cell = FileCell(rig, policy="syscalls { kill inotify_init1 }")
    assert "needs the syscall inotify_init1" in cell.refused("GET", "watch")
    assert cell.ok("GET", "stat?details=true")["type"] == "folder"


def test_a_watch_does_not_hold_up_a_drain(cell):
    watch = Watch(cell)
    cell.rig.service.process.send_signal(signal.SIGTERM)
    assert watch.next()["error"]["code"] == "draining"
    assert cell.rig.service.process.wait(PATIENCE) == 0


def test_a_listing_goes_as_deep_as_asked_through_no_link(cell):
    cell.sh("mkdir -p a/b/c a.d; touch a/f; ln -s a link")

    def names(query):
        return [entry["name"] for entry in cell.ok("GET", f"files?{query}")["files"]]

    assert names("") == ["a", "a.d", "link"]
    assert names("depth=2") == ["a", "a/b", "a/f", "a.d", "link"]
    assert names("path=link&depth=99999") == ["b", "b/c", "f"]
    assert cell.refused("GET", "files?depth=0").startswith("invalid_request: depth")


def test_details_name_the_owner_and_where_a_link_leads(rig, backend):
    cell = FileCell(rig, backend.name)
    cell.sh("mkdir -m 750 d; ln -s d one; ln -s ./one two; ln -s nowhere broken")
    owner, group, home = cell.sh("stat -c '%U %G' d; pwd -P").split()
    found = {entry["name"]: entry for entry in cell.ok("GET", "files?details=true")["files"]}
    assert (found["d"]["owner"], found["d"]["group"]) == (owner, group)
    assert found["two"]["resolved"] == {"path": f"{home}/d", "type": "folder", "mode": "750"}
    assert "resolved" not in found["broken"]
    cell.ok("GET", "stat?path=/usr/bin/sh&details=true")
    assert cell.sh("pwd -P").strip() == home
