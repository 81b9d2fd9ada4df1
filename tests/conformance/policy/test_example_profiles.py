"""Each example profile runs a workload of its kind, and stops what its comments say."""

import base64
import json
import subprocess

import pytest
from conformance.egress.test_egress_clients import publish_to_npm
from conformance.keep.test_keep_programs import need
from conftest import ROOT
from support.internet import API, OTHER, PACKAGES, SITE, on_namespace_only
from support.network import PUBLIC
from support.probe import PYTHON, shell

pytestmark = on_namespace_only

ANALYSIS = """
import csv, multiprocessing, os, pathlib, sqlite3, statistics, sys
data = pathlib.Path(sys.argv[1], "heights.csv")
with multiprocessing.Pool(2) as pool:
    heights = pool.map(float, [row["height"] for row in csv.DictReader(data.open())])
sqlite3.connect("scratch.db").execute("create table heights (height)")
os.mkdir("results")
pathlib.Path("results/mean").write_text(str(statistics.mean(heights)))
print(os.access(data, os.W_OK))
"""


def example(name):
    return "--policy", ROOT / "examples" / "policies" / f"{name}.policy"


def test_an_analysis_reads_its_data_and_hands_back_results(box):
    (box.home / "datasets").mkdir()
    data = box.home / "datasets/heights.csv"
    data.write_text("height\n1\n2\n6\n")
    data.chmod(0o666)
    out = box.folder / "out"
    options = (*example("analysis"), "--artifact", "results/**", "--output", out)
    assert box.output([PYTHON, "-c", ANALYSIS, data.parent], *options) == "False\n"
    assert (out / "results/mean").read_text() == "3.0"


def test_a_c_project_builds_and_passes(box):
    need("make")
    need("cc")
    project = ("--input", ROOT / "examples" / "project")
    assert "./test_words" in box.output(["make", "test"], *example("build"), *project)


@pytest.mark.clients
def test_a_node_project_installs_and_builds(box, internet):
    need("npm")
    internet.dns.set(PACKAGES, [PUBLIC])
    publish_to_npm(internet, "sample", f"https://{PACKAGES}")
    project, out = box.make_folder("project"), box.folder / "out"
    build = "mkdir dist && node -p \"require('sample/package.json').version\" >dist/version"
    manifest = {"dependencies": {"sample": "1.0.0"}, "scripts": {"build": build}}
    (project / "package.json").write_text(json.dumps(manifest))
    options = (*example("node"), "--input", project, "--artifact", "dist/**", "--output", out)
    box.output(shell("npm install && npm run build"), *options)
    assert (out / "dist/version").read_text() == "1.0.0\n"


def test_an_agent_asks_its_api_and_pushes_without_either_secret(box, internet, secret):
    need("git")
    repository = internet.folder / "acme" / "widgets.git"
    subprocess.run(["git", "init", "-q", "--bare", repository], check=True)
    internet.git_login = "Basic " + base64.b64encode(f"git:{secret}".encode()).decode()
    script = f"""
        git clone -q https://{SITE}/acme/widgets.git; cd widgets
        curl -fsS -d prompt https://{API}/v1/chat >answer
        git add answer; git commit -qm answer; git push -q origin HEAD
        env
    """
    secrets = {"FORGE_TOKEN": secret, "MODEL_KEY": f"model-{secret}"}
    assert secret not in box.output(shell(script), *example("agent"), env=secrets)
    log = subprocess.check_output(["git", "-C", repository, "log", "--all", "--format=%an %s"])
    assert log == b"Agent answer\n"
    asked = [each.headers for each in internet.requests if each.headers["Host"] == API]
    assert [headers["Authorization"] for headers in asked] == [f"Bearer model-{secret}"]


def test_a_tenant_runs_under_its_ceiling_and_cannot_pass_it(box, internet):
    internet.dns.set(PACKAGES, [PUBLIC])
    curl = ["curl", "-fsS", f"https://{PACKAGES}/"]
    assert box.output(curl, *example("tenant")) == "hello"
    for more in ("limits { memory 2GiB }", f'network {{ allow "{OTHER}" port 443 }}'):
        refused = box.run(["true"], *example("tenant"), "--with", more)
        assert refused.returncode == 125 and "ceiling" in refused.stderr
