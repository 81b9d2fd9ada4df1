"""Secrets stay out of the log, and out of every file from which recovery could write to it."""

import base64
import json
import subprocess
import urllib.parse

import pytest
from support import host
from support.service_rig import rig_fixture  # noqa: F401

SECRET = "made-up/Secret+7f3a?9c1e~5b>>d2"
TOKEN = "ghp_" + "Zx9" * 12
KEY_LINE = "MC4CAQAw" * 8
MARKER = "[redacted]"


def credential(source, name="c"):
    return f"""network {{ allow "localhost" port 18443 at "127.0.0.1" }}
        credential {name} {{
            from {source}; header "X-{name}" "{{}}"; allow GET "https://localhost:18443/{name}"
        }}"""


@pytest.fixture(params=["env", "file", "command"])
def holding(request, sealcell, tmp_path):
    """Options for a task whose credential is SECRET."""
    (tmp_path / "secret").write_text(SECRET + "\n")
    sealcell.env["MADE_UP"] = SECRET
    words = {"env": ["MADE_UP"], "file": [tmp_path / "secret"]}
    words = words.get(request.param, ["/bin/cat", tmp_path / "secret"])
    return "--with", credential(request.param + " " + ", ".join(f'"{word}"' for word in words))


def created(sealcell):
    return [record for record in sealcell.records() if record.get("state") == "created"][-1]


def files_with(sealcell, text):
    files = (path for path in sealcell.state.rglob("*") if path.is_file())
    return [path.name for path in files if text.encode() in path.read_bytes()]


def test_a_credential_is_replaced_in_each_spelling(sealcell, holding):
    raw = SECRET.encode()
    spellings = [SECRET, raw.hex(), urllib.parse.quote(SECRET, safe="")]
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        spellings += [encode(user + raw).decode() for user in (b"", b"a:", b"abc:")]
    words = [f"key: {spelling}." for spelling in spellings]
    assert sealcell("run", *holding, "--", "echo", *words).stdout == " ".join(words) + "\n"
    record = created(sealcell)
    assert record["command"] == ["echo"] + len(words) * [f"key: {MARKER}."]
    assert record["redacted"] is True
    assert files_with(sealcell, SECRET) == []
    assert sealcell("audit", "verify").returncode == 0


def test_a_command_without_its_credential_is_recorded_as_it_is(sealcell, holding):
    assert sealcell("run", *holding, "--", "echo", "plain").returncode == 0
    assert created(sealcell)["command"] == ["echo", "plain"]
    assert not any("redacted" in record for record in sealcell.records())


def test_ps_and_recovery_never_see_a_credential(sealcell, holding):
    command = [sealcell.program, "run", *holding, "--", "sh", "-c", "echo up; sleep 60", SECRET]
    with subprocess.Popen(
        command, env=sealcell.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as task:
        try:
            assert task.stdout.readline() == b"up\n"
            listing = sealcell("ps", "--json").stdout
        finally:
            task.kill()
    held = files_with(sealcell, SECRET)
    assert sealcell("recover").returncode == 0
    assert "sleep 60" in listing and SECRET not in listing
    assert held == files_with(sealcell, SECRET) == []


def test_a_command_is_withheld_if_a_credential_was_never_learned(sealcell, tmp_path):
    (tmp_path / "secret").write_text(SECRET)
    failing = credential('command "/bin/false"', "a")
    unreached = credential(f'command "/bin/cat", "{tmp_path}/secret"', "b")
    done = sealcell("run", "--with", failing, "--with", unreached, "--", "echo", SECRET)
    assert "credential a" in done.stderr
    assert (created(sealcell)["command"], created(sealcell)["redacted"]) == ([MARKER], True)
    assert files_with(sealcell, SECRET) == []


def test_a_short_credential_is_replaced_only_as_a_word(sealcell):
    options = ("--with", credential('env "MADE_UP"'))
    sealcell("run", *options, "--", "echo", "exited", "unexited", env={"MADE_UP": "exited"})
    assert created(sealcell)["command"] == ["echo", MARKER, "unexited"]
    assert "exited" in [record.get("reason") for record in sealcell.records()]


def test_tokens_and_private_keys_are_replaced(sealcell):
    armour = "-----BEGIN PRIVATE KEY-----{}-----END PRIVATE KEY-----"
    words = {
        f"https://x:{TOKEN}@example.org/{TOKEN}": f"https://x:{MARKER}@example.org/{MARKER}",
        "id=AKIA" + "Q7" * 8: f"id={MARKER}",
        "Bearer%20sk-ant-" + "Q7-" * 30: f"Bearer%20{MARKER}",
        armour.format(f"\n{KEY_LINE}\n"): armour.format(MARKER),
        f"\udcff{TOKEN}": {"base64": base64.b64encode(b"\xff" + MARKER.encode()).decode()},
    }
    assert sealcell("run", "--", "true", *words).returncode == 0
    assert created(sealcell)["command"] == ["true", *words.values()]


def test_ordinary_words_are_left_alone(sealcell):
    words = [
        "task-ant-colony-simulation-with-2-queens-and-a-very-long-name",
        "glpat-is-the-prefix-of-an-access-token",
        "EURASIA" + "Q7" * 8,
        "ghp_short",
        "npm_config_registry",
        "-----BEGIN RSA PRIVATE KEY-----",
        "0123456789abcdef" * 4,
    ]
    assert sealcell("run", "--", "true", *words).returncode == 0
    assert created(sealcell)["command"] == ["true", *words]
    assert "redacted" not in created(sealcell)


def test_a_message_that_repeats_a_token_is_redacted(sealcell):
    assert sealcell("run", "--", TOKEN).returncode == 127
    assert any(MARKER in record.get("message", "") for record in sealcell.records())
    assert files_with(sealcell, TOKEN) == []


def test_a_token_is_refused_as_a_task_id(sealcell):
    assert "form of an access token" in sealcell("run", "--task-id", TOKEN, "--", "true").stderr
    assert files_with(sealcell, TOKEN) == []


def test_a_replay_repeats_the_real_command(sealcell):
    words = ("sh", "-c", 'echo "${#0}"', TOKEN)
    assert sealcell("run", "--record", "--task-id", "t", "--", *words).stdout == "40\n"
    again = sealcell("replay", "t")
    assert again.returncode == 0, again.stdout + again.stderr
    assert TOKEN not in sealcell("audit", "export").stdout


def test_pooled_tasks_and_cells_are_redacted(rig):
    [client] = rig.serve({"a": {}})
    host.wait_until(lambda: client.metric("pool_ready") > 0, "a spare")
    assert client.run("echo", TOKEN)["stdout"] == TOKEN + "\n"
    cell = client.ok("POST", "/v1/cells", {})["cell_id"]
    client.ok("PUT", f"/v1/cells/{cell}/files/{TOKEN}/note", b"text")
    assert client.run_in(cell, "echo", TOKEN, cwd=TOKEN)["stdout"] == TOKEN + "\n"
    client.ok("DELETE", f"/v1/cells/{cell}")
    [ran] = rig.records("exec")
    assert (ran["command"], ran["cwd"], ran["redacted"]) == (["echo", MARKER], MARKER, True)
    assert TOKEN not in rig.sealcell("audit", "export").stdout


def test_the_record_of_a_refused_request_is_redacted(rig):
    [client] = rig.serve({"a": {}})
    request = {"command": ["true"], "task_id": TOKEN, "limits": {"pids": 99999}}
    assert client.ask("POST", "/v1/tasks", request).refusal == (403, "widens_policy")
    host.wait_until(lambda: rig.records("refused"), "the record")
    assert rig.records("refused")[0]["examples"][0]["task_id"] == MARKER


@pytest.mark.parametrize(
    "name, value",
    [
        ("X", TOKEN),
        ("X", f"Bearer {TOKEN}"),
        ("X", "postgres://app:hunter2@db.example.org/"),
        ("X", f"-----BEGIN PRIVATE KEY----- {KEY_LINE}"),
        ("DEPLOY_TOKEN", "0f1e2d3c4b5a69788796a5b4"),
    ],
)
def test_a_policy_that_sets_a_secret_is_refused_without_showing_it(sealcell, tmp_path, name, value):
    rule = f'env {{ set "{name}" "{value}" }}'
    (tmp_path / "p.policy").write_text(f'extends "medium"\n{rule}\n')
    for words in (
        ("run", "--with", rule, "--", "true"),
        ("run", "--policy", tmp_path / "p.policy", "--", "true"),
        ("policy", "check", tmp_path / "p.policy"),
    ):
        done = sealcell(*words)
        said = done.stdout + done.stderr
        assert done.returncode != 0 and f'pass "{name}"' in said and value not in said
    checked = sealcell("policy", "check", "--json", tmp_path / "p.policy").stdout
    assert json.loads(checked)["diagnostics"][0]["line"] == 2 and value not in checked
    assert files_with(sealcell, value) == []


def test_a_policy_may_set_a_stand_in(sealcell):
    rule = 'env { set "API_KEY" "test-key"; set "TOKEN" "/run/secrets/tokens/number-1" }'
    assert sealcell("run", "--with", rule, "--", "printenv", "API_KEY").stdout == "test-key\n"
