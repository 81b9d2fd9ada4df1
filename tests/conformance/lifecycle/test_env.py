"""A request's `env`, on each backend: the task gets the values, and nothing else does."""

import json
import subprocess
from pathlib import Path

import pytest
from support import host
from support.pace import slowdown
from support.serving import Client, Service

SHOW = ["sh", "-c", 'printf "%s|" "$GIVEN" "${EMPTY-unset}" "$HOME" "$LANG"; env | grep -c ^HOME=']


def variables(secret):
    return {"GIVEN": f"{secret} =é\n", "EMPTY": "", "HOME": "/elsewhere"}


def shown(secret):
    return f"{secret} =é\n||/elsewhere|C.UTF-8|1\n"


def files_with(folder, secret):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return [path for path in files if secret.encode() in path.read_bytes()]


def test_only_the_task_has_the_values(box, secret):
    script = 'test "${#GIVEN}" = 32 && exec sleep 1000'
    request = {"task_id": "one", "command": ["sh", "-c", script], "env": {"GIVEN": secret}}
    line = [*box.command_line([])[:-1], "--request", "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(line, env=box.env, text=True, **pipes) as run:
        try:
            run.stdin.write(json.dumps(request))
            run.stdin.close()
            box.pid_of("sleep")
            holders = {
                name
                for pid, name in host.descendants(run.pid).items()
                for part in ("environ", "cmdline")
                if secret in host.read_or_empty(Path(f"/proc/{pid}/{part}"))
            }
            assert holders == (set() if box.backend.differs("hidden processes") else {"sleep"})
            assert files_with(box.sealcell.state, secret) == []
        finally:
            run.terminate()
        assert secret not in run.stdout.read()
    assert files_with(box.sealcell.state, secret) == []


@pytest.mark.parametrize("spares", [0, 1])
def test_a_task_gets_them_cold_or_from_a_spare_and_the_next_does_not(box, secret, spares):
    line = [box.sealcell.program, "serve", "--socket", box.home / "api.sock", "--pool", str(spares)]
    service = Service([*line, *box.backend.profile], box.env, 60 * slowdown())
    client = Client(service.address, patience=service.patience)
    try:
        host.wait_until(lambda: client.metric("pool_ready") == spares, "a spare", 60)
        assert client.run(*SHOW, env=variables(secret))["stdout"] == shown(secret)
        assert client.run(*SHOW)["stdout"].startswith("|unset|")
    finally:
        client.close()
        assert service.stop() == 0, service.said
    first = next(record for record in box.sealcell.records() if record.get("state") == "created")
    assert ("sandbox" in first) == bool(spares)
    assert first["env"]["names"] == ["EMPTY", "GIVEN", "HOME"]
