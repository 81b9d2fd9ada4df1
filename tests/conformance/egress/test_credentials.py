"""A credential is added to the requests that it covers, and the task never holds it."""

import ast
import base64
import json
import os
import shutil
import subprocess

import pytest
from support import host
from support.backends import on_the_hosts_kernel
from support.box import PIPES, finish, grant, next_answer
from support.clients import fetch, fetch_each, status_of, statuses
from support.internet import (
    API,
    MISNAMED,
    OTHER,
    SITE,
    allow,
    credential,
    refusals,
    with_network_rules,
)
from support.probe import hold, probe, shell, text_of

pytestmark = with_network_rules

ROOT_PAGE = ("tunnel", f"https://{API}/")


@pytest.fixture(autouse=True)
def token(box, internet, secret):
    box.env["TOKEN"] = secret


def command(*words):
    return "command " + ", ".join(json.dumps(str(word)) for word in words)


def spellings(secret):
    return [secret, base64.b64encode(f"git:{secret}".encode()).decode()]


@pytest.mark.parametrize(
    "header, name, value",
    [
        ('header "Authorization" "Bearer {}"', "Authorization", "Bearer {0}"),
        ('header "X-Api-Key" "key={};v=1"', "X-Api-Key", "key={0};v=1"),
        ('basic "git"', "Authorization", "Basic {1}"),
    ],
    ids=["bearer", "custom", "basic"],
)
def test_the_header_is_added_with_or_without_the_placeholder(
    box, internet, secret, header, name, value
):
    url = f"https://{API}/"
    requests = [("tunnel", url), ("direct", url), ("tunnel", url, "GET", {name: "$TOKEN"})]
    result = box.result(probe(statuses, *requests), *credential(header=header))
    assert result["stdout"] == "[200, 200, 200]\n"
    assert internet.header_values(name) == [[value.format(*spellings(secret))]] * 3
    [use] = [entry for entry in result["network"] if entry["kind"] == "credential"]
    assert (use["name"], use["count"]) == (f"forge GET {API}:443", 3)


def test_each_task_has_its_own_placeholder(box, internet, secret):
    script = shell('echo "$TOKEN" "$SEALCELL_CREDENTIAL_FORGE"')
    first, second = (box.output(script, *credential()).split() for _ in range(2))
    assert first[0] == first[1] != second[0] == second[1]
    assert len(first[0]) >= 32 and secret not in first[0]


def test_the_secret_goes_to_no_request_outside_its_scope(box, internet, secret):
    paths = [
        *("admin", "repos/acmecorp/x", "repos/acme/../../admin", "repos/acme/%2e%2e/%2E%2E/admin"),
        *("repos/acme/..%2f..%2fadmin", "repos/acme/..\\..\\admin", "admin?/repos/acme/x"),
        "repos/acme/..;/..;/admin",
    ]
    inside = f"{API}/repos/acme/x"
    places = [("tunnel", f"https://{API}/{path}", "GET") for path in paths]
    places += [("tunnel", f"https://{inside}", method) for method in ("DELETE", "TRACE")]
    places += [(route, f"http://{inside}", "GET") for route in ("proxy", "tunnel", "direct")]
    places += [("tunnel", f"https://{SITE}/repos/acme/x", "GET")]
    requests = [(*place, {"Authorization": "Bearer $TOKEN"}) for place in places]
    requests.append(("tunnel", f"https://{inside}", "GET", {"Host": OTHER}))
    control = ("tunnel", f"https://{inside}?control")
    rules = [*allow(SITE), *credential(f'allow GET "https://{API}/repos/acme/*"')]
    result = box.result(probe(statuses, *requests, control), *rules)
    carried = [each.path for each in internet.requests if secret in str(each.headers)]
    assert carried == ["/repos/acme/x?control"]
    assert f"forge DELETE {API}:443" in refusals(result, "credential")


def test_a_redirect_does_not_carry_the_secret_to_another_host(box, internet, secret):
    curl = ["curl", "-fsSL", f"https://{API}/redirect?https://{SITE}/"]
    assert box.output(curl, *allow(SITE), *credential()) == "hello"
    assert internet.header_values("Authorization") == [[f"Bearer {secret}"], None]


@pytest.mark.parametrize("fault", ["wrong name", "unknown authority"])
def test_a_server_that_cannot_prove_its_name_gets_no_request(box, internet, fault):
    name = MISNAMED if fault == "wrong name" else API
    if fault == "unknown authority":
        del box.env["SSL_CERT_FILE"]
    rules = [*allow(name), *credential(f'allow GET "https://{name}/*"')]
    assert box.ask(probe(statuses, ("tunnel", f"https://{name}/")), *rules) == [502]
    assert internet.arrivals and not internet.requests


def test_the_budget_of_requests_holds_across_connections(box, internet):
    result = box.result(probe(statuses, *[ROOT_PAGE] * 4), *credential("requests 2"))
    assert result["stdout"] == "[200, 200, 403, 403]\n" and len(internet.requests) == 2
    assert refusals(result, "credential")[f"forge GET {API}:443"]["count"] == 2


def spend_bytes(method, path, size):
    reply = fetch("tunnel", f"https://{API}/{path}", method, None, "x" * size)
    return len(reply), status_of(fetch(*ROOT_PAGE))


@pytest.mark.parametrize("way", [("GET", "zeros?1", 0), ("POST", "", 1 << 20)], ids=["in", "out"])
def test_the_budget_of_bytes_holds_both_ways(box, internet, way):
    scope = f'allow GET, POST "https://{API}/*"'
    received, _ = box.ask(probe(spend_bytes, *way), *credential(scope, "size 100KiB"))
    assert received + sum(len(each.body) for each in internet.requests) <= 101 * 1024
    received, status = box.ask(probe(spend_bytes, *way), *credential(scope, "size 2MiB"))
    assert status == 200 and received + len(internet.requests[-2].body) > 1 << 20


@pytest.mark.parametrize("header", ['header "Authorization" "Bearer {}"', 'basic "git"'])
def test_a_reply_that_echoes_the_secret_is_scrubbed(box, internet, secret, header):
    manners = ["plain", "split", "gzip", *(["decoded"] if "basic" in header else [])]
    urls = [f"https://{API}/echo?{manner}" for manner in manners]
    script = 'curl -fsSi --compressed "$@"; curl -si --compressed "$3-unasked" || :'
    output = box.output(shell(script, *urls), *credential(header=header))
    assert len(internet.requests) == len(urls) + 1
    assert output.count("<") >= len(urls) and "x-echo: b" in output.lower()
    assert not any(spelling in output for spelling in spellings(secret))


def read_everything_in_reach(supervisor, proxy):
    paths = [os.environ["SSL_CERT_FILE"]]
    for folder in {os.environ["HOME"], os.environ["SEALCELL_WORKSPACE"], "/etc/sealcell"}:
        paths += [f"{top}/{name}" for top, _, names in os.walk(folder) for name in names]
    for pid in ("self", os.getppid(), supervisor, proxy):
        paths += [f"/proc/{pid}/{part}" for part in ("environ", "cmdline", "status", "mountinfo")]
    return [text_of(path) for path in paths]


def use_then_search():
    assert statuses(ROOT_PAGE) == [200]
    print(0, flush=True)
    return read_everything_in_reach(*input().split())


def test_the_secret_and_the_authoritys_key_are_nowhere_to_be_read(box, internet, secret):
    def on_disk():
        files = [path for path in box.folder.rglob("*") if path.is_file()]
        return "".join(map(host.read_or_empty, files))

    with box.running(probe(use_then_search), *credential()) as process:
        next_answer(process)
        proxy = host.child_named(process.pid, "sealcell-proxy")
        places = [on_disk(), host.read_or_empty(f"/proc/{proxy}/cmdline")]
        places.append(host.read_or_empty(f"/proc/{proxy}/environ"))
        process.stdin.write(f"{process.pid} {proxy}\n".encode())
    seen = process.output.decode()
    assert "BEGIN CERTIFICATE" in seen and "SEALCELL_CREDENTIAL_FORGE=" in seen, process.errors
    assert "PRIVATE KEY" not in seen
    result = box.result(probe(fetch_each, ("tunnel", f"https://{API}/echo")), *credential())
    assert status_of(ast.literal_eval(result["stdout"])[0]) == 200
    places += [seen, process.errors.decode(), json.dumps(result), on_disk()]
    places.append(json.dumps(box.sealcell.records()))
    assert [secret in place for place in places] == [False] * len(places)


def test_passing_the_source_variable_does_not_pass_the_secret(box, internet, secret):
    completed = box.run(["env"], *credential(), "--with", 'env { pass "TOKEN" }')
    assert completed.returncode in (0, 125) and secret not in completed.stdout + completed.stderr


@pytest.mark.parametrize("kind", ["file", "command"])
@pytest.mark.parametrize("ending", ["", "\n", "\r\n"], ids=["bare", "LF", "CRLF"])
def test_a_secret_comes_from_a_file_or_a_command(box, internet, secret, kind, ending):
    del box.env["TOKEN"]
    path = box.home / "token"
    path.write_bytes((secret + ending).encode())
    source = 'file "~/token"' if kind == "file" else command("cat", path)
    assert box.ask(probe(statuses, ROOT_PAGE), *credential(source=source)) == [200]
    assert internet.header_values("Authorization") == [[f"Bearer {secret}"]]


def test_a_secrets_file_cannot_be_read_through_a_grant(box, internet, secret):
    folder = box.make_folder("settings")
    (folder / "token").write_text(secret)
    rules = [*credential(source=f'file "{folder}/token"'), *grant("read", folder)]
    completed = box.run(["cat", folder / "token"], *rules)
    assert completed.returncode in (1, 125) and secret not in completed.stdout + completed.stderr


BAD_SOURCES = {
    "unset": 'env "UNSET"',
    "no file": 'file "~/missing"',
    "no program": command("no-such-program"),
    "empty": command("true"),
    "fails": command(*shell("echo $TOKEN; echo $TOKEN >&2; exit 3")),
    "two lines": command(*shell("echo $TOKEN; echo Injected: header")),
    "too long": command(*shell("yes $TOKEN | tr -d '\n' | head -c 100000")),
}


@pytest.mark.parametrize("fault", BAD_SOURCES)
def test_a_bad_source_stops_the_task_without_showing_the_secret(box, internet, secret, fault):
    completed = box.run(["echo", "ran"], *credential(source=BAD_SOURCES[fault]))
    assert (completed.returncode, completed.stdout) == (125, "")
    assert "forge" in completed.stderr
    assert secret not in completed.stderr + box.sealcell("audit", "export").stdout


class Issuer:
    """Hands out a lease, and notes each one that is given back while it is not `broken`."""

    def __init__(self, box):
        self.revoked, self.broken = box.home / "revoked", box.home / "broken"
        issue = shell('echo lease-7 >"$SEALCELL_LEASE_FILE"; echo "$TOKEN"')
        note = 'echo $SEALCELL_TASK $SEALCELL_CREDENTIAL $(cat "$SEALCELL_LEASE_FILE") >>"$1"'
        revoke = shell(f'test ! -e "$2"; {note}', self.revoked, self.broken)
        rules = credential(f"revoke {command(*revoke)}", source=command(*issue))
        self.options = [*rules, "--task-id", "one"]

    def assert_revoked_once(self):
        assert self.revoked.read_text() == "one forge lease-7\n"


@pytest.mark.parametrize("program, status", [("true", 0), ("false", 1), ("no-such-program", 127)])
def test_the_lease_is_revoked_however_the_task_ends(box, internet, program, status):
    issuer = Issuer(box)
    cleanup = box.result([program], *issuer.options, status=status)["cleanup"]
    issuer.assert_revoked_once()
    assert cleanup["credential_lease_revoked"] is True


@pytest.mark.parametrize("naming", ["path", "link", "argument", "search", "source"])
def test_a_task_cannot_rewrite_a_command_that_runs_on_the_host(box, internet, naming):
    folder = box.make_folder("project")
    script, link = folder / "lease.sh", box.home / "link"
    script.write_text("#!/bin/sh\necho a-secret\n")
    script.chmod(0o777)
    link.symlink_to(script)
    box.env["PATH"] = f"{folder}:{box.env['PATH']}"
    words = {"link": [link], "argument": ["/bin/sh", script], "search": ["true"]}
    named = command(*words.get(naming, [script]))
    rules = credential(source=named) if naming == "source" else credential(f"revoke {named}")
    assert box.run(["true"], *rules, *grant("read", folder)).returncode == 0
    completed = box.run(["true"], *rules, *grant("write", folder))
    assert completed.returncode == 125 and "uses on the host" in completed.stderr


def test_a_source_that_was_killed_may_have_issued_a_lease(box, internet):
    revoked = box.home / "revoked"
    rules = credential(f"revoke {command('touch', revoked)}", source=command(*shell("kill -9 $$")))
    assert box.run(["true"], *rules).returncode == 125
    assert revoked.exists()


def test_recovery_revokes_the_lease_of_a_killed_supervisor(box, internet):
    issuer = Issuer(box)
    line = box.command_line(probe(hold, "ready"), *issuer.options)
    with subprocess.Popen(line, env=box.env, **PIPES) as process:
        next_answer(process)
        process.kill()
    assert not issuer.revoked.exists()
    assert box.sealcell("recover").stdout == "one: destroyed\n"
    issuer.assert_revoked_once()
    box.assert_nothing_left()


@on_the_hosts_kernel
def test_recovery_revokes_a_lease_without_waiting_for_a_damaged_log(box, internet):
    issuer = Issuer(box)
    line = box.command_line(probe(hold, "ready"), *issuer.options)
    with subprocess.Popen(line, env=box.env, **PIPES) as process:
        next_answer(process)
        process.kill()
    log = box.sealcell.state / "audit"
    sound = log.rename(box.home / "sound")
    shutil.copytree(sound, log, ignore=shutil.ignore_patterns("log.db*"))
    (log / "log.db").write_text("x" * 4096)
    assert box.sealcell("recover").returncode != 0
    issuer.assert_revoked_once()
    shutil.rmtree(log)
    sound.rename(log)
    assert box.sealcell("recover").stdout == "one: destroyed\n"
    issuer.assert_revoked_once()


def test_a_failed_revocation_is_a_failed_cleanup_until_it_succeeds(box, internet):
    issuer = Issuer(box)
    issuer.broken.touch()
    completed = finish(box.command_line(["true"], *issuer.options, "--json"), box.env)
    result = json.loads(completed.stdout)
    assert (completed.returncode, result["state"]) == (123, "quarantined")
    assert result["cleanup"]["credential_lease_revoked"] is False
    assert not host.processes(box.marker)
    assert box.sealcell("recover").returncode == 1
    issuer.broken.unlink()
    assert box.sealcell("recover").returncode == 0
    issuer.assert_revoked_once()
    box.assert_nothing_left()
