"""`sealcell mcp` with the official SDKs, each with an empty home and no route out."""

import base64
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, SLOWDOWN
from support import host
from support.mcp import PNG, text_of
from support.network import Network
from support.staging import Caller

pytestmark = pytest.mark.clients

EXAMPLES = ROOT / "examples" / "mcp"
SDK = BUILD / "mcp-sdk"
CLIENTS = {
    "typescript": [shutil.which("node"), Path(__file__).with_name("mcp_client.cjs")],
    "python": [sys.executable, "-S", Path(__file__).with_name("mcp_client.py")],
}
REVISIONS = ["2026-07-28", "2025-11-25", "2025-06-18", "2024-11-05"]


@pytest.fixture
def with_sdk(sealcell, tmp_path):
    assert (SDK / "installed").exists(), "run: make mcp-sdk"
    (home := tmp_path / "home").mkdir()
    usual = {"HOME": str(home), "PATH": f"{BUILD}:/usr/bin:/bin"}

    def converse(server, *calls, sdk="typescript", revision="v1", connections=1, **env):
        env = {**usual, "SEALCELL_STATE": str(sealcell.state), **env}
        server = {**server, "env": env, "cwd": str(ROOT)}
        job = {"server": server, "revision": revision, "calls": calls, "connections": connections}
        printed = subprocess.check_output(
            [*network.enter, *CLIENTS[sdk], json.dumps(job)],
            env={**usual, "NODE_PATH": SDK / "node_modules", "PYTHONPATH": SDK / "python"},
            timeout=240 * SLOWDOWN,
        )
        assert (got := json.loads(printed))["errors"] == []
        return got

    with closing(Network()) as network:
        yield converse


def configured(name):
    (server,) = json.loads((EXAMPLES / name).read_text())["mcpServers"].values()
    return server


def call(tool, **arguments):
    return {"name": tool, "arguments": arguments}


def write_and_run(with_sdk, sdk, revision, seconds):
    program = "import time\ntime.sleep(SECONDS)\nprint(sum(range(101)))\n"
    picture = base64.b64encode(PNG).decode()
    got = with_sdk(
        {"command": "sealcell", "args": ["mcp"]},
        call("write_file", path="sum.py", content=program),
        call("edit_file", path="sum.py", old_string="SECONDS", new_string=str(seconds)),
        call("run", command="python3 sum.py"),
        call("write_file", path="dot.png", content=picture, encoding="base64"),
        call("read_file", path="dot.png"),
        sdk=sdk,
        revision=revision,
    )
    _, _, ran, _, seen = got["results"]
    assert got.get("revision", "v1") == revision
    assert text_of(ran) == "exit code 0\n--- stdout ---\n5050\n" and got["progress"] > 0
    assert (seen["content"][0]["mimeType"], seen["content"][0]["data"]) == ("image/png", picture)


@pytest.mark.parametrize("sdk", CLIENTS)
def test_each_sdk_writes_a_program_and_runs_it_without_a_handshake(with_sdk, sdk):
    write_and_run(with_sdk, sdk, REVISIONS[0], 3)


def test_each_sdk_at_each_revision_outlasts_the_default_timeout(with_sdk, sealcell):
    clients = [("typescript", "v1"), *((sdk, each) for sdk in CLIENTS for each in REVISIONS)]
    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(lambda client: write_and_run(with_sdk, *client, 70), clients))
    assert sealcell("audit", "verify").returncode == 0


@pytest.mark.parametrize("sdk", CLIENTS)
def test_fifty_probing_connections_in_a_row_get_the_workspace(with_sdk, sdk):
    count = call("run", command="echo >>visits; wc -l <visits")
    got = with_sdk(configured("sandbox.json"), count, sdk=sdk, revision="auto", connections=50)
    assert got["revision"] == REVISIONS[0]
    assert [text_of(each).split()[-1] for each in got["results"]] == [*map(str, range(1, 51))]


def test_a_call_that_the_sdk_abandons_is_cancelled(with_sdk, sealcell):
    got = with_sdk(
        configured("sandbox.json"),
        call("run", command="mkdir out; printf 'n is 5050' >out/n.txt"),
        {**call("run", command="sleep 100"), "timeout": 200},
        call("read_file", path="out/n.txt"),
        call("list_files", path="out"),
    )
    _, abandoned, read, listed = got["results"]
    assert got["tools"] == ["run", "read_file", "write_file", "edit_file", "list_files"]
    assert "timed out" in abandoned and text_of(read) == "n is 5050"
    assert text_of(listed) == "n.txt (9 bytes)\n"
    host.wait_until(lambda: sealcell.records()[-1].get("state") == "destroyed", "the teardown", 30)
    assert [r["reason"] for r in sealcell.records() if "reason" in r][1:] == ["cancelled", "exited"]


def test_the_example_confines_another_server_that_would_read_any_file(with_sdk, sealcell):
    with Caller(is_root=True) as scratch:
        home = scratch.folder
        (home / "notes").mkdir()
        (home / "notes/todo").write_text("milk")
        (home / "canary").write_text("private")
        calls = [call("read_note", name=name) for name in ("todo", "../canary")]
        env = {"HOME": str(home)}
        bare = {"command": "python3", "args": [str(EXAMPLES / "notes_server.py")]}
        assert text_of(with_sdk(bare, *calls, **env)["results"][1]) == "private"
        note, outside = with_sdk(configured("confined.json"), *calls, **env)["results"]
        assert sealcell("policy", "check", EXAMPLES / "notes.policy", env=env).returncode == 0
    assert text_of(note) == "milk" and outside["isError"] and "private" not in text_of(outside)
