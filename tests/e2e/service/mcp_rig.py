"""Starts `sealcell mcp` for a test, and checks that it leaves no task behind."""

import pytest
from support import host
from support.mcp import Server


@pytest.fixture(name="serve")
def serve_fixture(sealcell, tmp_path):
    servers = []

    def started(*options, caller=None, version="2025-11-25"):
        arguments = ["mcp", "--json", *map(str, options)]
        if caller:
            servers.append(Server(caller.line(arguments), caller.env, caller.folder))
        else:
            servers.append(Server([sealcell.program, *arguments], sealcell.env, tmp_path))
        if version:
            servers[-1].ask("initialize", protocolVersion=version)
            servers[-1].send("notifications/initialized")
        return servers[-1]

    yield started
    for server in servers:
        if not server.process.stdout.closed:
            server.finish()
    assert list(sealcell.state.glob("tasks/*")) == []


def wait_for_commands(sealcell, count):
    def have_begun():
        return sum(record["type"] == "exec" for record in sealcell.records()) == count

    host.wait_until(have_begun, f"{count} commands", 30)
