"""The example policies do what their comments say, against mocks."""

import json
import re
import shutil

import pytest
from conformance.egress.test_egress_clients import publish_wheel
from conformance.keep.test_keep_programs import need
from conftest import ROOT
from support.box import finish
from support.internet import API, PACKAGES, on_namespace_only
from support.network import PUBLIC
from support.probe import shell

pytestmark = on_namespace_only

EXAMPLES = ROOT / "examples" / "policies"
STAND_IN_FOR_VAULT = """#!/bin/sh
echo "$*" >>"$HOME/calls"
[ "$1" != read ] || cat "$HOME/reply"
"""


def test_the_vault_example_leases_a_token_and_gives_it_back(box, internet, secret):
    need("jq")
    programs = shutil.copytree(EXAMPLES / "vault", box.home / "bin")
    (programs / "vault").write_text(STAND_IN_FOR_VAULT)
    (programs / "vault").chmod(0o755)
    reply = {"lease_id": "service/creds/reader/7", "data": {"token": secret}}
    (box.home / "reply").write_text(json.dumps(reply))
    box.env["PATH"] = f"{programs}:{box.env['PATH']}"
    curl = ["curl", "-fsS", f"https://{API}/v1/status"]
    assert box.output(curl, "--policy", EXAMPLES / "vault.policy") == "hello"
    assert internet.header_values("Authorization") == [[f"Bearer {secret}"]]
    assert (box.home / "calls").read_text().splitlines() == [
        "read -format=json service/creds/reader",
        "lease revoke -sync service/creds/reader/7",
    ]


def test_the_api_example_reads_but_does_not_delete(box, internet, secret):
    script = """
        ask() { curl -so /dev/null -w "%{http_code} " --oauth2-bearer "$FORGE_TOKEN" "$@"; }
        ask "$1"; ask -X DELETE "$1"
    """
    command = shell(script, f"https://{API}/repos/acme/widgets")
    policy = ("--policy", EXAMPLES / "api.policy")
    assert box.output(command, *policy, env={"FORGE_TOKEN": secret}) == "200 403 "
    assert internet.header_values("Authorization") == [[f"Bearer {secret}"]]


@pytest.mark.clients
def test_the_fetch_example_downloads_and_then_runs_offline(box, internet):
    need("pip")
    internet.dns.set(PACKAGES, [PUBLIC])
    publish_wheel(internet)
    project = box.make_folder("project")
    (project / "requirements.txt").write_text("sample\n")
    (project / "test_sample.py").write_text("import sample\nprint(sample.ANSWER)\n")
    (box.home / "examples").symlink_to(EXAMPLES.parent)
    (box.home / "project").symlink_to(project)
    lines = re.findall(r"^#     (.*)", (EXAMPLES / "fetch.policy").read_text(), re.M)
    script = "\n".join(['program=$1; sealcell() { "$program" "$@"; }', *lines])
    line = [*box.wrapper, "env", "-C", box.home, *shell(script, box.sealcell.program)]
    completed = finish(line, box.env, timeout=120)
    assert completed.stdout.endswith("42\n"), completed.stdout + completed.stderr
    ends = [record for record in box.sealcell.records() if record["state"] == "destroying"]
    assert [record.get("outside_content", False) for record in ends] == [True, False]
