"""What the service tells the log, and what it does when the log or its own files are at fault."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import BUILD
from support import host
from support.bad_disk import PROGRAM, BadDisk, held_log, waiters_for
from support.service_contract import CheckedClient
from support.service_rig import PATIENCE, rig_fixture  # noqa: F401
from support.serving import Service, new_token

TRUE = {"command": ["true"]}
WIDE = TRUE | {"limits": {"wall_time_seconds": 999999}}
HERE = {"uid": os.getuid(), "pid": os.getpid()}
NO_POOL = {"pool": {"max": 0}}


def caller(sha256):
    return {"token": sha256[:8], "peer": HERE}


def counted(rig, code):
    return sum(record["count"] for record in rig.records("refused", code=code))


def examples(rig, code):
    return [each for record in rig.records("refused", code=code) for each in record["examples"]]


def is_admitted(client):
    return client.ask("GET", "/v1/usage").status == 200


def test_each_task_cell_and_command_names_the_token_and_peer_that_sent_it(rig):
    first, second = new_token(), new_token()
    rig.serve({"a": {"token_sha256": [first[1], second[1]]}})
    one, other = rig.client(token=first[0]), rig.client(token=second[0])
    host.wait_until(lambda: one.metric("pool_ready"), "a spare", PATIENCE)
    one.run("true", task_id="warm")
    other.run("true", task_id="cold", cwd=".", query="?workspace=w")
    assert other.run("true", task_id="warm")["exit_code"] == 0  # a retry, with another token
    one.ok("POST", "/v1/cells", {"cell_id": "c"})
    other.run_in("c", "true")
    one.run_in("c", "true")
    other.ok("PUT", "/v1/cells/c/files/f", b"text")
    one.ok("DELETE", "/v1/workspaces/w")
    one, other = caller(first[1]), caller(second[1])
    created = {r["task"]: r["caller"] for r in rig.records("transition", state="created")}
    assert created == {"warm": one, "cold": other, "c": one}
    assert [r["caller"] for r in rig.records("exec") + rig.records("write")] == [other, one, other]
    assert [r["caller"] for r in rig.records("store", action="remove")] == [one, one]


def test_a_caller_on_tcp_is_named_by_its_address(rig):
    [client] = rig.serve({"a": NO_POOL}, "--listen", "0")
    client.run("true")
    [created] = rig.records("transition", state="created")
    assert created["caller"] == {"token": rig.tokens["a"][1][:8], "peer": {"address": "127.0.0.1"}}


def test_the_owner_is_named_as_a_peer_with_no_token(rig):
    rig.serve_owner("--pool", 0).run("true")
    assert rig.records("transition", state="created")[0]["caller"] == {"peer": HERE}


def test_refusals_are_recorded_once_each_and_without_their_secrets(rig):
    policy = rig.policy("strict", 'commands { deny "curl" }', rig.gated_policy)
    [client] = rig.serve({"a": {"policies": {"default": policy}}}, running=1)
    denied = {"command": ["curl", "canary-argument"]}
    rig.client(token="canary-token").ask("POST", "/v1/tasks", TRUE)
    client.ask("POST", "/v1/tasks", WIDE | {"task_id": "wide"})
    client.ask("POST", "/v1/tasks?policy=absent", TRUE | {"task_id": "lost"})
    client.ask("POST", f"/v1/tasks?policy={client.token}", TRUE | {"task_id": client.token})
    client.ask("POST", "/v1/tasks", denied | {"task_id": "denied"})
    client.ok("POST", "/v1/cells", {"cell_id": "c"})
    client.ask("POST", "/v1/cells/c/exec", denied)
    rig.hold(client, "ahead")
    client.ok("POST", "/v1/tasks?wait=false", denied | {"task_id": "queued"})
    rig.release("ahead")
    assert client.ok("GET", "/v1/tasks/queued?wait=true")["state"] == "refused"

    [wide] = rig.await_records("refused", code="widens_policy")
    assert (wide["tenant_name"], wide["count"]) == ("a", 1)
    assert wide["examples"] == [
        {"time": wide["first"], "route": "POST /v1/tasks", "task_id": "wide"}
        | {"caller": caller(rig.tokens["a"][1])}
    ]
    assert rig.service.stop() == 0
    assert [each["caller"] for each in examples(rig, "unauthorized")] == [{"peer": HERE}]
    assert [(e.get("task_id"), e.get("policy")) for e in examples(rig, "unknown_policy")] == [
        ("lost", "absent"),
        (None, None),
    ]
    assert [(each["route"], each["task_id"]) for each in examples(rig, "command_denied")] == [
        ("POST /v1/tasks", "denied"),
        ("POST /v1/cells/{id}/exec", "c"),
        ("POST /v1/tasks", "queued"),
    ]
    log = rig.sealcell("audit", "export").stdout
    assert "canary" not in log and client.token not in log


def test_a_flood_of_refusals_is_a_few_records_with_the_true_count(rig):
    rig.serve({"a": NO_POOL})
    stranger, sent, began = rig.client(token="wrong"), 0, time.monotonic()
    while len(rig.records("refused")) < 3:
        assert time.monotonic() < began + PATIENCE
        for _ in range(200):
            stranger.ask("GET", "/v1/usage")
        sent += 200
    assert time.monotonic() - began >= 1 + 2, "the gaps double"
    stranger.ask("GET", "/v1/usage")
    assert rig.service.stop() == 0
    assert counted(rig, "unauthorized") == sent + 1
    assert max(len(record["examples"]) for record in rig.records("refused")) == 8


def test_a_tenant_with_a_stale_policy_keeps_it_and_holds_up_no_revocation(rig):
    data = rig.box.make_folder("data", 0o755)
    (data / "file").write_text("kept")
    stale = {"policies": {"default": rig.policy("b", f'filesystem {{ read "{data}" }}')}} | NO_POOL
    old_a, old_b = rig.serve({"a": NO_POOL, "b": stale})
    [started] = rig.records("service", event="started")
    data.rename(data.with_name("away"))
    rig.tokens.clear()
    rig.configure({"a": {"policies": {"default": "low"}}, "b": stale, "new": stale})
    for _ in range(3):  # the kept policies outlive the configuration that they came from
        rig.service.reload()
    assert not any(map(is_admitted, (old_a, old_b, rig.client("new"))))
    assert rig.client("a").run("true")["policy"]["name"] == "low"
    data.with_name("away").rename(data)
    assert rig.client("b").run("cat", str(data / "file"))["stdout"] == "kept"

    assert "tenant b keeps its old policies" in "".join(rig.service.said)
    reloaded = rig.await_records("service", event="reloaded")[-1]
    assert reloaded["stale"].keys() == {"b", "new"} and str(data) in reloaded["stale"]["b"]
    tenants = reloaded["settings"]["tenants"]
    assert tenants.keys() == {"a", "b"}
    assert tenants["b"] == started["settings"]["tenants"]["b"] | {
        "tokens": [rig.tokens["b"][1][:8]]
    }
    rig.service.reload()
    assert is_admitted(rig.client("new"))


@pytest.mark.parametrize("fault", ["policy", "quota", "hash", "repeat", "setting"])
def test_a_token_is_revoked_whatever_else_is_wrong_in_the_file(rig, fault):
    stays, goes, shared = new_token(), new_token(), new_token()
    rig.serve({"a": {"token_sha256": [stays[1], goes[1]]} | NO_POOL})
    wrong = {
        "policy": {"policies": {"default": "absent.policy"}},
        "quota": {"quotas": {"running": "many"}},
        "hash": {"token_sha256": ["short", stays[1]]},
        "repeat": {"token_sha256": [shared[1], stays[1]]},
    }
    tenants = {"b": {"token_sha256": shared[1]}} if fault == "repeat" else {}
    tenants["a"] = {"token_sha256": stays[1]} | NO_POOL | wrong.get(fault, {})
    rig.configure(tenants, **({"running": "many"} if fault == "setting" else {}))
    rig.service.reload()
    assert not is_admitted(rig.client(token=goes[0]))
    assert not is_admitted(rig.client(token=shared[0]))
    assert rig.client(token=stays[0]).run("true")["exit_code"] == 0
    [reloaded] = rig.await_records("service", event="reloaded")
    assert ("settings_error" if fault == "setting" else "stale") in reloaded


def test_a_file_that_is_not_json_is_a_recorded_failure(rig):
    rig.serve({"a": NO_POOL})
    rig.config.write_text("{")
    rig.service.reload()
    [failed] = rig.await_records("service", event="reload_failed")
    assert "service.json:1" in failed["message"]


@pytest.mark.parametrize(
    "tokens",
    [
        '["STAYS", ]',
        '["STAYS",\n  // "GOES"\n]',
        '[\n# "GOES",\n"STAYS"]',
        '["STAYS" // , "GOES"\n]',
        '[/* it\'s "old\n"GOES", */ "STAYS"]',
        '["a\\"/*", "https://example.org/#", "STAYS" # "GOES"\n]',
        '["unclosed,\n"STAYS" /* "GOES" */]',
        '[/* "GOES",\n"STAYS"]',
    ],
)
def test_a_token_is_withdrawn_even_if_removing_it_broke_the_json(rig, tokens):
    stays, goes, metrics = new_token(), new_token(), new_token()
    tenant = {"token_sha256": [stays[1], goes[1]]} | NO_POOL
    rig.serve({"a": tenant}, metrics_token_sha256=metrics[1])
    tokens = tokens.replace("STAYS", stays[1].upper()).replace("GOES", goes[1])
    rig.config.write_text('{"tenants": {"a": {"token_sha256": %s}}}' % tokens)
    rig.service.reload()
    assert not is_admitted(rig.client(token=goes[0]))
    assert rig.client(token=metrics[0]).ask("GET", "/metrics").status == 401
    assert rig.client(token=stays[0]).run("true")["exit_code"] == 0
    [failed] = rig.await_records("service", event="reload_failed")
    assert failed["withdrawn_tokens"] == [metrics[1][:8], goes[1][:8]]
    assert "service.json:" in "".join(rig.service.said)


def test_withdrawing_a_token_ends_its_downloads_and_its_wait_for_output(rig):
    stays, goes = new_token(), new_token()
    rig.serve({"a": {"token_sha256": [stays[1], goes[1]]} | NO_POOL}, running=1)
    client, reader, follower = (rig.client(token=each[0]) for each in (stays, goes, goes))
    client.run("sh", "-c", "yes | head -c 4M >f", query="?workspace=w")
    assert (rig.hold(client, "first"), rig.hold(client, "second")) == ("running", "queued")
    follower.send("GET", "/v1/tasks/second/stdout")
    reader.send("GET", "/v1/workspaces/w/files/f")
    download = reader.connection.getresponse()
    rig.configure({"a": {"token_sha256": stays[1]} | NO_POOL}, running=1)
    rig.service.reload()
    rig.release("first")
    rig.release("second")
    assert follower.receive().status == 401
    with pytest.raises(http.client.IncompleteRead):
        download.read()


def certificate_options(rig):
    certificate, key = rig.box.home / "cert.pem", rig.box.home / "key.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost".split()
    subprocess.run([*make, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return ["--listen", "0", "--tls-cert", certificate, "--tls-key", key]


def test_revocation_and_workers_wait_for_neither_the_log_nor_the_certificate(rig):
    rig.serve({"a": NO_POOL, "b": NO_POOL}, *certificate_options(rig))
    rig.service.address = str(rig.socket)
    stays, goes = rig.client("a"), rig.client("b")
    (rig.box.home / "key.pem").unlink()
    rig.configure({"a": NO_POOL})
    lock = rig.sealcell.state / "audit.lock"
    with held_log(rig.sealcell.state):
        assert rig.service.reload() == "sealcell: reloaded"
        host.wait_until(lambda: waiters_for(lock), "a waiter", PATIENCE)
        assert not is_admitted(goes)
        assert stays.ok("GET", "/v1/workspaces") == {"workspaces": []}
        assert waiters_for(lock)
    [reloaded] = rig.await_records("service", event="reloaded")
    assert "key.pem" in reloaded["certificate_error"]
    [refused] = rig.await_records("refused")
    assert refused["examples"][0]["caller"] == caller(rig.tokens["b"][1])


def test_check_finds_what_would_stop_a_start_and_touches_no_service(rig):
    tls = certificate_options(rig)
    [client] = rig.serve({"a": NO_POOL})
    before = rig.sealcell.records()

    def check(*options):
        return rig.sealcell("serve", "--check", "--config", rig.config, *options, timeout=PATIENCE)

    assert check().returncode == check("--socket", rig.socket, *tls).returncode == 0
    assert json.loads(check("--json").stdout) == {"valid": True}
    assert "in the clear" in check("--listen", "192.0.2.1:1").stderr
    (rig.box.home / "key.pem").write_text("no key")
    assert check(*tls).returncode == 2 and "--tls-key is not" in check(*tls).stderr
    rig.configure({"a": {"policies": {"default": "absent.policy"}}})
    assert check().returncode == 2 and "tenant a: policies: default" in check().stderr
    assert is_admitted(client) and rig.sealcell.records() == before


class SmallState:
    """A service whose state folder is a small file system in a mount namespace of its own."""

    def __init__(self, rig):
        self.disk, self.inside = BadDisk(rig.box.folder), rig.box.make_folder("small", 0o700)
        mount = 'mount -t tmpfs -o size=8m,mode=700 state "$0" && exec "$@"'
        line = ["unshare", "--mount", "sh", "-c", mount, self.inside, BUILD / PROGRAM, "serve"]
        env = rig.box.env | self.disk.env | {"SEALCELL_STATE": str(self.inside)}
        self.service = Service([*line, "--socket", rig.socket, "--pool", "0"], env, PATIENCE)
        self.client = CheckedClient(self.service.address, None, PATIENCE)
        self.state = Path(f"/proc/{self.service.process.pid}/root{self.inside}")

    def enter(self, *line):
        words = ["nsenter", "--mount", f"--target={self.service.process.pid}", *line]
        return subprocess.run(words, capture_output=True, text=True, check=True).stdout

    def records(self):
        export = self.enter(
            "env", f"SEALCELL_STATE={self.inside}", BUILD / PROGRAM, "audit", "export"
        )
        return [record for record in map(json.loads, export.splitlines()) if "seq" in record]

    def await_health(self, status):
        def has_status():
            return self.client.ask("GET", "/healthz").status == status

        host.wait_until(has_status, f"/healthz to give {status}", PATIENCE)

    def full_disk(self):
        with (self.state / "filler").open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(self.state).free)
        yield "No space left"
        (self.state / "filler").unlink()

    def read_only(self):
        remount = ["mount", "-o", "remount,bind,ro", self.inside]
        host.wait_until(lambda: self.succeeds(*remount), "no file to be open", PATIENCE)
        yield "Read-only"
        self.enter("mount", "-o", "remount,bind,rw", self.inside)

    def succeeds(self, *line):
        with contextlib.suppress(subprocess.CalledProcessError):
            return self.enter(*line) is not None
        return False

    def missing_key(self):
        [key] = self.state.glob("audit/*.key")
        key.rename(self.state / "aside")
        yield "key"
        (self.state / "aside").rename(key)

    def damaged_log(self):
        def edit(note):
            statement = f"UPDATE checkpoints SET note = {note}"
            script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])"
            self.enter(sys.executable, "-c", script, self.inside / "audit/log.db", statement)

        edit("'x' || note")
        yield "damaged"
        edit("substr(note, 2)")

    def failing_sync(self):
        self.disk.set(fails=True)
        yield "cannot sync"
        self.disk.set()

    def stalled_sync(self):
        self.disk.stall()
        yield "has not answered"
        self.disk.set()

    def held_lock(self):
        with held_log(self.state):
            yield "tasks cannot be recorded"


@pytest.fixture(name="small")
def small_fixture(rig):
    small = SmallState(rig)
    yield small
    small.disk.set()
    small.client.close()
    small.service.stop()


@pytest.mark.parametrize(
    "fault",
    ["full_disk", "read_only", "missing_key", "damaged_log", "failing_sync"]
    + [pytest.param(name, marks=pytest.mark.slow) for name in ("stalled_sync", "held_lock")],
)
def test_health_fails_while_tasks_cannot_be_recorded_and_recovers(small, fault):
    small.await_health(200)
    with contextlib.contextmanager(getattr(small, fault))() as cause:
        small.await_health(503)
        small.service.await_news(cause)
        assert str(small.inside).encode() not in small.client.ask("GET", "/healthz").body
        assert small.client.ask("GET", "/livez").status == 200
    small.await_health(200)
    assert [record["event"] for record in small.records()] == ["started"]
    assert small.client.run("true")["state"] == "destroyed"


def test_the_services_records_are_kept_until_the_log_takes_them(small):
    with contextlib.contextmanager(small.missing_key)():
        small.service.process.send_signal(signal.SIGHUP)  # reload() could pass over the next news
        small.service.await_news("wait for the audit log")
        for _ in range(20):
            assert small.client.ask("POST", "/v1/tasks", WIDE).status == 403

    def count():
        return sum(record.get("count", 0) for record in small.records())

    host.wait_until(lambda: count() == 20, "the refusals", PATIENCE)
    assert [r["event"] for r in small.records() if "event" in r] == ["started", "reloaded"]
