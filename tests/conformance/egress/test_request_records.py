"""Each request that carried a credential is in the log, once, and while its task still runs."""

import json
import subprocess

import pytest
from support import host
from support.bad_disk import held_log, waiters_for
from support.box import PIPES, next_answer
from support.clients import fetch, statuses
from support.internet import API, SITE, allow, credential, on_namespace_only, with_network_rules
from support.pace import slowdown
from support.probe import probe, shell
from support.serving import Client, Service

pytestmark = with_network_rules

SCOPE = f'allow GET, POST "https://{API}/*"'
# It requests each line of its input as a path, and prints the status.
ON_DEMAND = shell(
    f'while read -r path; do curl -so /dev/null -w "%{{http_code}}\\n" "https://{API}$path"; done'
)


@pytest.fixture(autouse=True)
def token(box, internet, secret):
    box.env["TOKEN"] = secret


def logged(box, member="requests"):
    records = box.sealcell.records()
    return [each for r in records if r["type"] == "egress" for each in r.get(member, [])]


def with_replies(box):
    """Each request with its reply, which comes in a later record if it was slow."""
    replies = {reply["number"]: reply for reply in logged(box, "replies")}
    return [{**request, **replies.get(request["number"], {})} for request in logged(box)]


def ask(process, path):
    process.stdin.write(f"{path}\n".encode())
    assert next_answer(process) == 200


def assert_sound(box):
    verdict = json.loads(box.sealcell("audit", "verify", "--json").stdout)
    assert verdict["verified"] and not verdict.get("backward_times", {}).get("count"), verdict


def test_a_request_is_recorded_without_its_query(box, internet):
    internet.files["/gone"] = (b"x" * 3000, None, 404)
    requests = [
        ("tunnel", f"https://{API}/v1/a%2Fb?key=private", "POST", None, "y" * 2000),
        ("tunnel", f"https://{SITE}/no-credential"),
        ("direct", f"https://{API}/gone"),
    ]
    options = [*allow(SITE), *credential(SCOPE), "--task-id", "one"]
    result = box.result(probe(statuses, *requests), *options)
    post, get = with_replies(box)
    assert [
        (r["number"], r["method"], r["host"], r["path"], r["status"], r["altered"])
        for r in (post, get)
    ] == [
        (1, "POST", f"{API}:443", "/v1/a%2Fb", 200, False),
        (2, "GET", f"{API}:443", "/gone", 404, False),
    ]
    assert post["credentials"] == ["forge"] and post["time"] < get["time"]
    assert 2000 < post["bytes_sent"] < 2300 and 3000 < get["bytes_received"] < 3300
    assert "replies_altered" not in result and "exec" not in post
    for view in (["show", "one"], ["report"]):
        assert f"GET {API}:443/gone (404, " in box.sealcell("audit", *view).stdout
    receipt = box.home / "receipt.json"
    receipt.write_text(box.sealcell("audit", "receipt", "one").stdout)
    assert "/gone" in receipt.read_text()
    assert box.sealcell("audit", "verify", "--receipt", receipt).returncode == 0
    assert_sound(box)


@on_namespace_only
def test_no_secret_placeholder_or_token_in_a_path_reaches_the_log(box, internet, secret):
    token = "ghp_" + "a1" * 18
    script = 'echo $TOKEN; while read -r word; do curl -so /dev/null "$1/a/$word/b"; done; '
    script += 'for method in GET PUT; do curl -so /dev/null -X $method "$1/a/$TOKEN/b"; done'
    words = [secret, f"{secret[:16]}%{ord(secret[16]):x}{secret[17:]}", token]
    lines = "".join(f"{word}\n" for word in words)
    placeholder = box.output(shell(script, f"https://{API}"), *credential(), input=lines).strip()
    assert [request["path"] for request in logged(box)] == ["/a/[redacted]/b"] * 4
    log = box.sealcell("audit", "export").stdout
    assert "out_of_scope" in log
    assert not [text for text in (secret[1:], token, placeholder) if text in log]


@on_namespace_only
def test_many_requests_span_several_records(box, internet):
    curl = ["curl", "-s", f"https://{API}/{'x' * 450}/[1-500]"]
    internet.files.update({f"/{'x' * 450}/{n}": (b"",) for n in range(1, 501)})
    box.output(curl, *credential())
    assert [request["number"] for request in logged(box)] == list(range(1, 501))
    ended = [each["number"] for each in logged(box) + logged(box, "replies") if "status" in each]
    assert sorted(ended) == list(range(1, 501))
    assert len([record for record in box.sealcell.records() if "requests" in record]) > 2
    report = box.sealcell("audit", "report").stdout
    assert "left out" in report and "x/200 " in report and "x/500 " not in report


@on_namespace_only
def test_a_request_under_a_method_rule_is_recorded(box, internet):
    rules = ["--with", f'network {{ allow GET "https://{SITE}/simple/*" }}']
    requests = [("tunnel", f"https://{SITE}/simple/a", method) for method in ("GET", "PUT")]
    assert box.ask(probe(statuses, *requests), *rules) == [200, 403]
    assert [(r["method"], r["path"], r["status"], r["credentials"]) for r in with_replies(box)] == [
        ("GET", "/simple/a", 200, []),
        ("PUT", "/simple/a", None, []),
    ]


@on_namespace_only
def test_an_altered_reply_is_reported_even_without_a_credential(box, internet, secret):
    internet.files["/public"] = (secret.encode(),)
    urls = [f"https://{API}/{path}" for path in ("v1/echo", "v1/hello", "public")]
    rules = credential(f'allow GET "https://{API}/v1/*"')
    completed = box.run(["curl", "-s", *urls], *rules, "--task-id", "one")
    assert "2 replies held a credential's secret" in completed.stderr
    assert [request["altered"] for request in with_replies(box)] == [True, False]
    assert "masked in 2 replies" in box.sealcell("audit", "show", "one").stdout
    result = box.result(["curl", "-s", urls[0]], *rules)
    assert result["replies_altered"] == 1 and "1 reply held" in result["hint"]


@on_namespace_only
def test_a_failed_connection_is_explained_to_the_caller(box, internet):
    rules = allow(SITE, ports="81")
    completed = box.run(["curl", "-s", "--noproxy", "*", f"https://{SITE}:81/"], *rules)
    assert f"a connection to {SITE}:81 failed: the server could not be reached" in completed.stderr


@on_namespace_only
def test_evidence_reaches_the_log_as_it_goes_and_recovery_adds_the_rest_once(box, internet):
    line = box.command_line(ON_DEMAND, *credential(), "--task-id", "one")
    with subprocess.Popen(line, env=box.env, bufsize=0, **PIPES) as process:
        ask(process, "/first")
        process.stdin.write(b"/events\n")
        host.wait_until(lambda: len(logged(box)) == 2, "the records of a running task")
        assert "status" not in logged(box)[1]
        assert f"{API}:443 (connect, " in box.sealcell("audit", "show", "one").stdout
        internet.go_on.set()
        assert next_answer(process) == 200
        with held_log(box.sealcell.state):
            ask(process, "/last")
            process.kill()
            process.wait()
    for _ in range(2):
        assert box.sealcell("recover").returncode == 0
    assert [request["path"] for request in logged(box)] == ["/first", "/events", "/last"]
    assert [(reply["number"], reply["status"]) for reply in logged(box, "replies")] == [(2, 200)]
    shown = box.sealcell("audit", "show", "one").stdout
    assert shown.count(f"{API}:443 (connect, ") == 1 and "(connect, 3 times" in shown
    assert_sound(box)


@on_namespace_only
def test_a_log_that_is_held_delays_neither_requests_nor_the_end_of_the_task(box, internet):
    line = box.command_line(ON_DEMAND, *credential())
    with subprocess.Popen(line, env=box.env, bufsize=0, **PIPES) as process:
        ask(process, "/first")
        with held_log(box.sealcell.state):
            ask(process, "/second")
            host.wait_until(lambda: waiters_for(box.sealcell.state / "audit.lock"), "a commit")
            ask(process, "/third")
            process.terminate()
            host.wait_until(lambda: "sh" not in host.processes(box.marker).values(), "the kill", 20)
    assert [request["path"] for request in logged(box)] == ["/first", "/second", "/third"]
    assert_sound(box)


@on_namespace_only
def test_requests_are_recovered_when_only_the_last_commit_was_lost(box, internet):
    line = box.command_line(ON_DEMAND, *credential(), "--task-id", "one")
    journal = box.sealcell.state / "journals" / "default:one"
    with subprocess.Popen(line, env=box.env, bufsize=0, **PIPES) as process:
        ask(process, "/only")
        with held_log(box.sealcell.state):
            process.stdin.close()
            host.wait_until(lambda: b'"collecting"' in journal.read_bytes(), "its saved end")
            host.wait_until(lambda: waiters_for(box.sealcell.state / "audit.lock"), "a commit")
            process.kill()
            process.wait()
    assert box.sealcell("recover").returncode == 0
    assert [request["path"] for request in logged(box)] == ["/only"]
    assert box.sealcell.records()[-1]["state"] == "destroyed"
    assert_sound(box)


def test_a_request_in_a_cell_names_the_command_that_was_running(box, internet):
    line = [*box.wrapper, box.sealcell.program, "serve", "--socket", box.home / "api.sock"]
    service = Service([*line, *box.backend.profile, *credential()], box.env, 60 * slowdown())
    client = Client(service.address, patience=service.patience)
    try:
        cell = client.ok("POST", "/v1/cells", {})["cell_id"]
        client.run_in(cell, "true")
        client.run_in(cell, *probe(fetch, "tunnel", f"https://{API}/one"))
        urls = f"https://{API}/events https://{API}/between"
        client.run_in(cell, *shell(f"curl -sN {urls} >seen 2>&1 & until [ -s seen ]; do :; done"))
        internet.go_on.set()
        host.wait_until(lambda: len(logged(box)) == 3, "the records of an open cell")
        client.run_in(cell, *probe(fetch, "tunnel", f"https://{API}/three"))
        client.ok("POST", f"/v1/cells/{cell}/exec?wait=false", {"command": ["sleep", "600"]})
        client.run_in(cell, *probe(fetch, "tunnel", f"https://{API}/overlapped"))
        assert client.ok("DELETE", f"/v1/cells/{cell}")["state"] == "destroyed"
    finally:
        client.close()
        assert service.stop() == 0, service.said
    assert [(request["path"], request.get("exec")) for request in logged(box)] == [
        ("/one", 1),
        ("/events", 2),
        ("/between", None),
        ("/three", 3),
        ("/overlapped", None),
    ]
    assert_sound(box)
