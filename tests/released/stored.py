"""Has the released program fill a home folder with everything that it can store.

Ledgers name live resources of the kernel, so they cannot be copied: test_crashes.py makes its own.
"""

import hashlib
import json
import random
import shutil

from support import archives
from support.archives import link, member, tar
from support.internet import API, MISNAMED, SITE

TOKEN = "a" * 64
SPARE_TOKEN = "b" * 64
METRICS_TOKEN = "c" * 64
TENANT = "acme"
SECRET = "made-up-secret-0123456789"
ARCHIVED_TASKS = ["first", "second"]
BINARY = random.Random(1).randbytes(300_000)

# The recorded task's output shows each of these rules, so a snapshot that loses one replays wrong.
POLICY = f"""
version 1
extends "medium"
filesystem {{ noexec tmp }}
syscalls {{ deny getpriority errno EACCES }}
env {{ set "GREETING" "こんにちは"; pass "PASSED" }}
limits {{ wall 10m; memory 512MiB; pids 128 }}
artifacts {{ remove allow "**"; allow "dist/**" }}
network {{ allow "{SITE}", "{API}", "{MISNAMED}" port 80, 443 }}
credential forge {{
    from env "FORGE_TOKEN"
    header "Authorization" "Bearer {{}}"
    allow GET "https://{API}/*"
    requests 10
}}
"""
NETWORK_SCRIPT = f"""
set +e
echo "$GREETING $PASSED $FORGE_TOKEN"
cp /bin/true /tmp/true; /tmp/true; nice
curl -sS http://{SITE}/plain https://{SITE}/secure -L 'https://{SITE}/redirect?/moved'
curl -sS https://{SITE}/binary | cksum
curl -sS https://{SITE}/posted -d one; curl -sS https://{SITE}/posted -d two -r 0-1
curl -sS 'https://{API}/echo?split'
curl -sS https://{API}/ -X DELETE -H "Authorization: $FORGE_TOKEN"
curl -sS https://{MISNAMED}/
mkdir dist; echo kept > dist/kept; echo withheld > other
"""
LIST_FILES = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; find . -type f | sort | xargs cat"
LIST_IMAGE = "echo $GREETING; ls -lnR /opt/ | while read -r mode _; do echo $mode; done; cat /opt/*"
SPOOLED = {
    "task_id": "spooled",
    "command": ["sh", "-c", r"printf 'out\377'; echo err >&2; mkdir d; echo kept >d/kept; exit 3"],
    "artifacts": ["d/**"],
}
RECORDINGS = ["of-input", "of-request", "of-archive", "of-workspace", "of-image", "of-network"]


def digest(token):
    return hashlib.sha256(token.encode()).hexdigest()


# Every setting, and none at its default.
CONFIGURATION = {
    "version": 1,
    "running": 7,
    "connections": 99,
    "client_timeout": "5m",
    "drain": "4m",
    "keep_results": "48h",
    "metrics_token_sha256": digest(METRICS_TOKEN),
    "tenants": {
        TENANT: {
            "token_sha256": [digest(TOKEN), digest(SPARE_TOKEN)],
            "policies": {"default": "medium", "small": "small.policy"},
            "ceiling": "medium",
            "backend": "namespace",
            "share": 3,
            "pool": {"min": 1, "max": 2, "idle": "10m"},
            "quotas": {
                "running": 1,
                "queued": 5,
                "tasks_per_minute": 600,
                "cells": 2,
                "cell_idle": "20m",
                "workspaces": 3,
                "workspace_bytes": "1GiB",
                "results": 50,
                "result_bytes": "2GiB",
            },
        }
    },
}


def write_project(folder):
    (folder / "src/empty").mkdir(parents=True)
    # Enough names that their list is stored in several pieces.
    for number in range(1500):
        (folder / f"src/module-{number}.txt").write_text(f"{number}\n")
    (folder / "run.sh").write_text("#!/bin/sh\necho ran\n")
    (folder / "run.sh").chmod(0o755)
    (folder / "private").write_text("mine\n")
    (folder / "private").chmod(0o600)
    (folder / "empty").touch()
    (folder / "données").write_text("accents\n")
    (folder / "link").symlink_to("src/module-7.txt")


def start_log(released):
    released.call("audit", "keygen", "node.key")
    released.call("audit", "init", "--key", "node.key")
    (released.home / "first-key.txt").write_bytes(released.call("audit", "key"))
    released.task("echo one", "--task-id", "first")
    (released.home / "first-checkpoint.txt").write_bytes(released.call("audit", "checkpoint"))
    released.call("audit", "rotate")
    released.task("exit 3", "--task-id", "second", "--with", "audit { command digest }", status=3)
    archived = len(released.sealcell.records())
    released.task("sleep 600", "--task-id", "slow", "--wall", "100ms", status=124)
    released.call("run", "--task-id", "missing", "--", "/no/such/\udcff", status=127)
    released.task("echo 42 > sum", "--task-id", "built", "--artifact", "sum", "--output", "out")
    return archived


def fill_workspaces(released):
    write_project(released.home / "project")
    (released.home / "project/binary").write_bytes(BINARY)
    released.task("true", "--workspace", "work", "--input", "project")
    change = r"""
        echo more >> src/module-1.txt; rm src/module-2.txt; mv binary moved; chmod 700 run.sh
        ln -sf /etc/passwd link; echo odd > "$(printf 'name\377')"; mkfifo pipe
    """
    released.task(change, "--workspace", "work")
    released.call("workspace", "restore", "work", "1")
    released.task("echo last > last; rm moved binary -f", "--workspace", "work")
    released.task("echo x > count", "--workspace", "lasting", "--expires", "never")


def import_images(released):
    lower = tar(*archives.system(), member("opt/kept", b"lower\n"), member("opt/gone"))
    upper = tar(member("opt/.wh.gone"), member("opt/new", b"upper\n"), link("opt/to", "/opt/kept"))
    layout = archives.Layout()
    manifest = layout.manifest([lower, upper], archives.config_of([lower, upper], ["GREETING=hi"]))
    (released.home / "manifest-digest.txt").write_text(manifest["digest"])
    for name, data in {"tools:1": layout.as_tar(manifest), "plain": lower}.items():
        (released.home / "image.tar").write_bytes(data)
        released.call("image", "import", name, "image.tar")
    (released.home / "image.tar").unlink()


def record_tasks(released, internet):
    def record(name, script, *options, **popen):
        return released.task(script, "--record", "--task-id", name, *options, **popen)

    results = {}
    (released.home / "project/binary").unlink()
    results["of-input"] = record(
        "of-input",
        f"{LIST_FILES}; stat -c %y run.sh; cat - $SEALCELL_INPUT/private | tee kept >&2; exit 3",
        *("--input", "project", "--artifact", "kept", "--output", "recorded"),
        input=b"typed\n",
        status=3,
    )
    request = {
        "task_id": "of-request",
        "command": ["sh", "-c", "pwd; ./tool; cat - ../private"],
        "cwd": "src",
        "stdin": "given\n",
        "input_files": [{"path": "src/tool", "content": "#!/bin/sh\necho hi", "executable": True}],
    }
    line = ("run", "--record", "--input", "project", "--request", "-")
    results["of-request"] = released.json(*line, input=json.dumps(request).encode())
    (released.home / "input.tar").write_bytes(tar(member("a/b", b"packed\n"), link("c", "a/b")))
    results["of-archive"] = record("of-archive", LIST_FILES, "--input", "input.tar")
    results["of-workspace"] = record(
        "of-workspace", "echo y >> count; cat count", "--workspace", "lasting"
    )
    results["of-image"] = record("of-image", LIST_IMAGE, "--image", "tools:1")
    (released.home / "network.policy").write_text(POLICY)
    internet.files["/binary"] = (BINARY,)
    released.env.update(FORGE_TOKEN=SECRET, PASSED="passed")
    results["of-network"] = record(
        "of-network",
        NETWORK_SCRIPT,
        *("--policy", "network.policy", "--artifact", "**", "--output", "recorded"),
    )
    (released.home / "recorded-results.json").write_text(json.dumps(results))
    # A replay must do without these.
    shutil.rmtree(released.home / "project")
    for name in ("input.tar", "network.policy"):
        (released.home / name).unlink()


def fill_spool(released):
    config = released.home / "service.json"
    config.write_text(json.dumps(CONFIGURATION))
    (released.home / "small.policy").write_text('extends "medium"\nlimits { pids 64 }\n')
    with released.serving("--config", config), released.client(TOKEN) as client:
        client.ok("POST", "/v1/tasks", SPOOLED)
        client.run("sh", "-c", "echo served > file", query="?workspace=served&policy=small")
        cell = client.ok("POST", "/v1/cells", {"artifacts": ["note"]})["cell_id"]
        client.ok("PUT", f"/v1/cells/{cell}/files/note", b"written\n")
        client.run_in(cell, "cat", "note")
        client.ok("DELETE", f"/v1/cells/{cell}")
    (released.home / "cell-id.txt").write_text(cell)


def save_evidence(released):
    for name, arguments in {
        "receipt.json": ("receipt", "built"),
        "envelope.json": ("receipt", "built", "--dsse"),
        "checkpoint.txt": ("checkpoint",),
        "export.jsonl": ("export",),
    }.items():
        (released.home / name).write_bytes(released.call("audit", *arguments))


def store_everything(released, internet):
    """Returns a home folder for each version of the log's database. Archiving makes the second."""
    archived = start_log(released)
    fill_workspaces(released)
    import_images(released)
    record_tasks(released, internet)
    fill_spool(released)
    released.call("audit", "rotate")
    save_evidence(released)
    before_archiving = shutil.copytree(released.home, released.folder / "first", symlinks=True)
    kept = len(released.sealcell.records()) - archived
    released.call("audit", "archive", "--keep", kept, "archive.jsonl")
    released.task("true", "--task-id", "after-archiving")
    save_evidence(released)
    return {1: before_archiving, 2: released.home}
