"""Secrets that change while a task runs, and placeholders that do not change between tasks."""

import json
import secrets
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import host
from support.box import PIPES, grant, next_answer
from support.internet import API, credential, on_namespace_only
from support.probe import shell

pytestmark = on_namespace_only

# It requests each line of its input as a path, and prints the reply as a string.
ON_DEMAND = shell(f"""while read -r path; do echo "'$(curl -s "https://{API}$path")'"; done""")


def command(*words):
    return "command " + ", ".join(json.dumps(str(word)) for word in words)


def ask(process, path="/"):
    process.stdin.write(f"{path}\n".encode())
    return next_answer(process)


def secret_in_use(process, internet):
    ask(process)
    return internet.header_values("Authorization")[-1][0].removeprefix("Bearer ")


def await_secret(process, internet, secret):
    host.wait_until(lambda: secret_in_use(process, internet) == secret, "the new secret")


def refreshes(box):
    """None for each success, and the message of each failure."""
    return [each.get("error") for r in box.sealcell.records() for each in r.get("refreshes", [])]


def await_failure(box):
    def has_failed():
        files = box.sealcell.state.glob("leases/*/evidence")
        return any(b'"error"' in file.read_bytes() for file in files)

    host.wait_until(has_failed, "a failed refresh")


def test_a_file_is_followed_and_every_value_stays_hidden(box, internet, secret):
    file, new = box.home / "token", secrets.token_hex(16)
    file.write_text(secret)
    internet.files["/both"] = (f"{secret} {new}".encode(),)
    with box.running(ON_DEMAND, *credential(source=f'file "{file}"')) as process:
        assert secret_in_use(process, internet) == secret
        file.unlink()
        await_failure(box)
        assert secret_in_use(process, internet) == secret
        file.write_text(new + "\r\n")
        await_secret(process, internet, new)
        assert ask(process, "/both") == "*" * 32 + " " + "*" * 32
        ask(process, f"/{secret}/{new}")
    assert process.returncode == 0
    assert b"a refresh of credential forge failed: cannot read" in process.errors
    assert refreshes(box) == [f"cannot read {file}: No such file or directory", None]
    log = box.sealcell("audit", "export").stdout
    assert "/[redacted]/[redacted]" in log and secret not in log and new not in log


@pytest.mark.parametrize("way", ["artifact", "recording"])
def test_a_refreshed_secret_does_not_leave_with_the_task(box, internet, secret, way):
    file, new = box.home / "token", secrets.token_hex(16)
    file.write_text(secret)
    options = [*credential(source=f'file "{file}"'), "--record"]
    if way == "artifact":
        options[-1:] = ["--artifact", "kept", "--output", box.home / "out"]
    script = shell(ON_DEMAND[2].replace("; done", '; echo "$path" >kept; done'))
    with box.running(script, *options) as process:
        ask(process)
        file.write_text(new)
        await_secret(process, internet, new)
        ask(process, f"/{new}")
    assert process.returncode == 125 and b"credential" in process.errors
    files = [path for path in box.home.rglob("*") if path.is_file() and path != file]
    assert not [path for path in files if new.encode() in path.read_bytes()]


def test_a_file_that_the_task_could_replace_is_not_read_again(box, internet, secret):
    folder = box.make_folder("project")
    (folder / "token").write_text(secret)
    rules = [*credential(source=f'file "{folder}/token"'), *grant("write", folder), "--json"]
    script = f'curl -s https://{API}/; read -r line || curl -s https://{API}/'
    with box.running(shell(script), *rules) as process:
        host.wait_until(lambda: internet.requests, "the first request")
        (folder / "token").write_text("another-secret")
        await_failure(box)
    assert internet.header_values("Authorization") == [[f"Bearer {secret}"]] * 2
    [failure] = json.loads(process.output)["refresh_failures"]
    assert failure["credential"] == "forge" and "the task could replace it" in failure["error"]


def test_a_link_cannot_lead_to_a_new_secret_that_the_task_can_read(box, internet, secret):
    """Kubernetes rotates a secret this way. Beneath /tmp, Landlock does not hide the new folder."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder, new = Path(name), secrets.token_hex(16)
        (folder / "keys" / "1").mkdir(parents=True)
        (folder / "keys" / "1" / "token").write_text(secret)
        (folder / "keys" / "data").symlink_to("1")
        folder.chmod(0o755)
        file = folder / "keys" / "data" / "token"
        rules = [*credential(source=f'file "{file}"'), *grant("read", folder)]
        refused = box.run(["true"], *rules)
        assert refused.returncode == 125 and "could read the next secret" in refused.stderr
        script = shell(f"{ON_DEMAND[2]}; cat {file} {folder}/keys/2/token")
        with box.running(script, *rules, *grant("deny", folder / "keys")) as process:
            ask(process)
            (folder / "keys" / "2").mkdir()
            (folder / "keys" / "2" / "token").write_text(new)
            (folder / "keys" / "next").symlink_to("2")
            (folder / "keys" / "next").rename(folder / "keys" / "data")
            await_secret(process, internet, new)
    assert (process.returncode, process.output) == (1, b"")


class Issuer:
    """Numbers its leases. It fails while `broken` exists, and hangs while `stuck` does."""

    def __init__(self, box):
        files = [box.home / name for name in ("issued", "revoked", "broken", "stuck")]
        self.issued, self.revoked, self.broken, self.stuck = files
        issue = 'test ! -e "$3"; if test -e "$4"; then echo $$ >"$4"; exec sleep 60; fi; '
        issue += 'echo x >>"$1"; n=$(wc -l <"$1"); echo $n >"$SEALCELL_LEASE_FILE"; echo secret-$n'
        revoke = 'if test -e "$2.stuck"; then echo >>"$2.stuck"; exec sleep 60; fi; '
        revoke += 'echo $SEALCELL_CREDENTIAL $(cat "$SEALCELL_LEASE_FILE") >>"$2"'
        self.source = command(*shell(issue, *files))
        self.revoke = f"revoke {command(*shell(revoke, *files))}"

    def assert_each_was_revoked_once(self):
        count = len(self.issued.read_text().split())
        revoked = self.revoked.read_text().splitlines()
        assert count > 1 and revoked == [f"forge {n}" for n in range(count, 0, -1)]


def test_a_command_is_run_again_and_each_lease_is_revoked(box, internet):
    issuer = Issuer(box)
    rules = credential("refresh 1s", issuer.revoke, source=issuer.source)
    with box.running(ON_DEMAND, *rules) as process:
        ask(process)
        issuer.broken.touch()
        await_failure(box)
        kept = secret_in_use(process, internet)
        assert kept.startswith("secret-")
        issuer.broken.unlink()
        host.wait_until(lambda: secret_in_use(process, internet) != kept, "the new secret")
    assert process.returncode == 0 and b"exited with status 1" in process.errors
    issuer.assert_each_was_revoked_once()
    assert refreshes(box)[-1] is None


@pytest.mark.slow
def test_a_revoke_command_that_hangs_is_not_waited_for_with_each_lease(box, internet):
    issuer = Issuer(box)
    stuck = Path(f"{issuer.revoked}.stuck")
    stuck.touch()
    issuer.issued.touch()
    rules = credential("refresh 1s", issuer.revoke, source=issuer.source)
    process = subprocess.Popen(box.command_line(["cat"], *rules), env=box.env, **PIPES)
    host.wait_until(lambda: len(issuer.issued.read_text().split()) > 1, "a refresh")
    process.communicate()
    assert process.returncode == 123 and stuck.read_text() == "\n"
    stuck.unlink()
    assert box.sealcell("recover").returncode == 0
    issuer.assert_each_was_revoked_once()


def test_recovery_revokes_the_leases_of_refreshes(box, internet):
    issuer = Issuer(box)
    rules = credential("refresh 1s", issuer.revoke, source=issuer.source)
    with box.running(ON_DEMAND, *rules) as process:
        host.wait_until(lambda: secret_in_use(process, internet) != "secret-1", "the new secret")
        issuer.broken.touch()
        await_failure(box)
        process.kill()
        process.wait()
        assert box.sealcell("recover").returncode == 0
    # A failing run that the kill interrupted is revoked too, with an empty lease file.
    issuer.revoked.write_text(issuer.revoked.read_text().removeprefix("forge\n"))
    issuer.assert_each_was_revoked_once()
    assert refreshes(box)[0] is None


def test_a_command_that_hangs_holds_nothing_up(box, internet):
    issuer = Issuer(box)
    with box.running(ON_DEMAND, *credential("refresh 1s", source=issuer.source)) as process:
        ask(process)
        issuer.stuck.touch()
        pid = int(host.wait_until(issuer.stuck.read_text, "a refresh"))
        assert ask(process) == "hello"
        assert host.read_or_empty(f"/proc/{pid}/stat")
    assert process.returncode == 0 and not host.read_or_empty(f"/proc/{pid}/stat")
    assert not any(refreshes(box))


def test_a_stable_placeholder_depends_on_the_project_and_not_on_the_secret(box, internet):
    one, two = box.make_folder("one"), box.make_folder("two")
    (box.home / "link").symlink_to(one)

    def placeholder(*options):
        rules = credential("placeholder stable")
        env = {"TOKEN": secrets.token_hex(16)}
        return box.output(shell('echo "$TOKEN"'), *rules, *options, env=env)

    first = placeholder("--input", one)
    assert first == placeholder("--input", box.home / "link")
    named = placeholder("--workspace", "w", "--input", one)
    assert named == placeholder("--workspace", "w")
    other = placeholder("--input", two)
    key = box.sealcell.state / "placeholder.key"
    assert key.stat().st_mode & 0o777 == 0o600
    key.write_bytes(b"")
    refused = box.run(["true"], *credential("placeholder stable"), env={"TOKEN": "x"})
    assert refused.returncode == 125 and "placeholder.key is damaged" in refused.stderr
    key.unlink()
    assert len({first, named, other, placeholder("--input", one)}) == 4


def test_explain_and_the_snapshot_know_both_lines(box):
    policy = box.home / "agent.policy"
    rules = credential("refresh 600s", "placeholder stable", source=command("true"))
    policy.write_text("\n".join(['extends "medium"', *rules[1::2], ""]))
    explained = box.sealcell("policy", "explain", policy, "request", "GET", f"https://{API}/")
    assert "again every 10m; the placeholder stays the same" in explained.stdout, explained.stderr
    snapshot = json.loads(box.sealcell("policy", "compile", "--json", policy).stdout)["snapshot"]
    [terms] = snapshot["credentials"]
    assert (snapshot["v"], terms["refresh_ms"], terms["placeholder"]) == (4, 600000, "stable")
