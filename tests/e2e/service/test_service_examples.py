"""The clients and the configuration in examples/."""

import shutil
import subprocess

import pytest
from conftest import ROOT
from support.service_rig import PATIENCE, rig_fixture  # noqa: F401
from support.serving import new_token

OUTPUTS = {
    "curl.sh": "42\nstep-1\nstep-2\nstep-3\ndestroyed\n",
    "cell.py": "NameError: name 'seven' is not defined\n42\ndestroyed\n",
    "artifact.mjs": "apple\npear\ndestroyed\n",
}


def run_client(rig, name, **env):
    line = [ROOT / "examples/clients" / name, rig.socket]
    return subprocess.check_output(line, env=rig.box.env | env, text=True, timeout=PATIENCE)


@pytest.mark.parametrize(
    "name", ["curl.sh", "cell.py", pytest.param("artifact.mjs", marks=pytest.mark.clients)]
)
def test_a_client_works_with_no_configuration(rig, name):
    rig.start()
    assert run_client(rig, name) == OUTPUTS[name]


@pytest.mark.gvisor
def test_each_client_works_as_each_tenant_of_the_example_configuration(rig):
    examples = shutil.copytree(ROOT / "examples", rig.box.home / "examples")
    config = examples / "service/service.json"
    tokens = [new_token(), new_token()]
    for _, sha256 in tokens:
        config.write_text(config.read_text().replace("from sealcell token", sha256, 1))
    rig.start("--config", config)
    for token, _ in tokens:
        assert {name: run_client(rig, name, SEALCELL_TOKEN=token) for name in OUTPUTS} == OUTPUTS
    created = rig.records("transition", state="created")
    assert {(record["tenant"], record["backend"]) for record in created} == {
        ("builds", "namespace"),
        ("trials", "gvisor"),
    }
