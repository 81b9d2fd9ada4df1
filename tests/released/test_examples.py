"""The released commit's example clients, policies and configurations, with today's program."""

import contextlib
import json
import re
import shutil
import subprocess

import pytest
from conftest import BUILD
from support.box import finish
from support.internet import API, PACKAGES, SITE
from support.network import PUBLIC
from support.serving import new_token

from .installation import Installation
from .release import EXAMPLES, SOURCE
from .stored import SECRET

CLIENTS = {
    "curl.sh": "42\nstep-1\nstep-2\nstep-3\ndestroyed\n",
    "cell.py": "NameError: name 'seven' is not defined\n42\ndestroyed\n",
    "artifact.mjs": "apple\npear\ndestroyed\n",
}
STAND_IN_FOR_VAULT = f"""#!/bin/sh
[ "$1" != read ] || echo '{{"lease_id": "7", "data": {{"token": "{SECRET}"}}}}'
"""
FETCH = "curl -fsS"
# A script that needs what the policy grants, and how its output ends.
POLICIES = {
    "policies/agent.policy": (
        f"{FETCH} https://{SITE}/ -d x https://{API}/v1/chat; echo $GIT_AUTHOR_NAME",
        "hellohelloAgent\n",
    ),
    "policies/analysis.policy": ("cat {home}/datasets/file; echo $MPLBACKEND", "datasets\nAgg\n"),
    "policies/api.policy": (f"{FETCH} https://{API}/repos/acme/echo", f"{'*' * len(SECRET)}>"),
    "policies/build.policy": ("make -s test >/dev/null; echo $CI", "true\n"),
    "policies/ceiling.policy": (f"{FETCH} https://{PACKAGES}/", "hello"),
    "policies/fetch.policy": (
        f"{FETCH} $PIP_INDEX_URL -o {{home}}/.cache/wheels/new; cat {{home}}/.cache/wheels/new",
        "hello",
    ),
    "policies/node.policy": (f"{FETCH} $npm_config_registry", "hello"),
    "policies/tenant.policy": (f"{FETCH} https://{PACKAGES}/", "hello"),
    "policies/vault.policy": (f"{FETCH} https://{API}/v1/echo", f"{'*' * len(SECRET)}>"),
    "mcp/notes.policy": ("cat $NOTES/file", "notes\n"),
    "kubernetes/service/task.policy": ("echo ran", "ran\n"),
}
# Expectations that are now untrue, each with its upgrade step from CHANGELOG.md.
UPGRADE_STEPS = {
    "policies/agent.policy": ("expect deny request", "expect deny credential"),
    "policies/ceiling.policy": ("limits {", "syscalls { deny @debug }\nlimits {"),
}


@pytest.fixture
def today(released_program, internet):
    """With an empty state folder, and what the examples expect to find in their user's home."""
    with contextlib.closing(Installation(BUILD / "sealcell", internet)) as today:
        shutil.copytree(EXAMPLES, today.home / "examples")
        for name in ("datasets", "notes", ".cache/wheels"):
            (today.home / name).mkdir(parents=True)
            (today.home / name / "file").write_text(f"{name}\n")
        programs = shutil.copytree(EXAMPLES / "policies/vault", today.home / "bin")
        (programs / "vault").write_text(STAND_IN_FOR_VAULT)
        (programs / "vault").chmod(0o755)
        today.env["PATH"] += f":{programs}"
        today.env.update(FORGE_TOKEN=SECRET, MODEL_KEY=SECRET[::-1], NOTES=f"{today.home}/notes")
        internet.dns.set(PACKAGES, [PUBLIC])
        yield today


def run_client(today, name, **env):
    done = finish([EXAMPLES / "clients" / name, today.socket], today.env | env, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_no_example_policy_or_client_is_left_out(released_program):
    assert {str(path.relative_to(EXAMPLES)) for path in EXAMPLES.rglob("*.policy")} == set(POLICIES)
    assert {path.name for path in (EXAMPLES / "clients").iterdir()} == {*CLIENTS, "run.c"}


@pytest.mark.parametrize("name", POLICIES)
def test_a_policy_checks_and_runs_a_task(today, name):
    script, ending = POLICIES[name]
    if name in UPGRADE_STEPS:
        assert today.json("policy", "check", f"examples/{name}", status=1)["errors"] == 1
        path = today.home / "examples" / name
        path.write_text(path.read_text().replace(*UPGRADE_STEPS[name]))
    assert today.json("policy", "check", f"examples/{name}")["errors"] == 0
    options = ("--policy", f"examples/{name}", "--input", "examples/project")
    assert today.task(script.format(home=today.home), *options)["stdout"].endswith(ending)


def test_the_request_runs(today):
    assert today.json("run", "--request", "examples/requests/python.json")["stdout"] == "7\n"


@pytest.mark.parametrize("name", CLIENTS)
def test_a_client_of_the_service_works(today, name):
    with today.serving():
        assert run_client(today, name) == CLIENTS[name]


@pytest.mark.parametrize("name", ["service/service.json", "kubernetes/service/service.json"])
def test_a_configuration_serves_its_first_tenant(today, name):
    config = today.home / "examples" / name
    settings = json.loads(config.read_text())
    tokens = []
    for tenant in settings["tenants"].values():
        token, tenant["token_sha256"] = new_token()
        tokens.append(token)
    config.write_text(json.dumps(settings))
    with today.serving("--config", config):
        assert run_client(today, "cell.py", SEALCELL_TOKEN=tokens[0]) == CLIENTS["cell.py"]


def test_the_c_client_built_with_the_released_header_runs_on_todays_library(today):
    client, library = today.folder / "run", BUILD / "lib"
    flags = [f"-I{SOURCE}/build/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lsealcell"]
    subprocess.run(["cc", EXAMPLES / "clients/run.c", "-o", client, *flags], check=True)
    done = finish([client, "medium", "sh", "-c", "echo out; exit 3"], today.env)
    assert (done.returncode, done.stdout) == (1, "out\n")
    assert re.fullmatch(r"run: exited, exit code 3\nrun: the receipt .* verifies\n", done.stderr)


def test_the_library_has_every_released_symbol_under_the_same_name(released_program):
    def symbols(build):
        line = ["nm", "--dynamic", "--defined-only", "-j", build / "lib/libsealcell.so.0"]
        return set(subprocess.check_output(line, text=True).split())

    released = symbols(SOURCE / "build")
    assert any(name.startswith("sealcell_run") for name in released)
    assert released <= symbols(BUILD)
