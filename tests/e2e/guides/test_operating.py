"""The operator's guide is run from top to bottom in one shell, and each block has its effect."""

import json
import re

from e2e.guides.reader import BLOCK, Pages

PAGE = Pages("docs/guide/operating.md")
SEPARATOR = "=== next block ==="
# A block that fails must not leave the service running.
PROLOGUE = "set -e; trap 'kill $(jobs -p); wait' EXIT\n"
TRY_SECOND_CELL = "api trials v1/cells -d '{}' | jq -r '.error.code // .state'\n"
AWAIT_RELOAD = """
for _ in {1..600}; do api metrics metrics | grep -x 'sealcell_reloads_total 1' && break; sleep 0.1
done >/dev/null
"""
# What the test adds after a block, to see an effect that the block does not print.
PROBES = {
    PAGE.find("mkdir -m 700"): "jq -r .token_sha256 *.token\n",
    PAGE.find("cat > build.policy"): "",
    PAGE.find("api() {"): "",
    PAGE.find('"task_id": "first"'): "api builds v1/tasks/first | jq -r .policy.name\n",
    PAGE.find('"cell_id": "work"'): TRY_SECOND_CELL,
    PAGE.find("kill -HUP"): AWAIT_RELOAD + TRY_SECOND_CELL,
    PAGE.find("sealcell ps"): "",
    PAGE.find("audit backup"): "SEALCELL_STATE=$PWD/backups/log sealcell audit verify\n",
    PAGE.find("wait $service"): "ls backups/state/cells/trials\n",
    PAGE.find("state.old"): "sealcell audit verify >&2\n",
}


def test_every_example_has_a_test():
    assert PAGE.examples == PAGE.tested


def test_the_service_is_set_up_used_watched_and_restored(reader):
    blocks = [block + PROBES[block] for block in BLOCK.findall(PAGE.text)]
    said = reader.run(PROLOGUE + f"echo '{SEPARATOR}'\n".join(blocks)).split(f"{SEPARATOR}\n")
    hashes, checked, health, task, cell, reloaded, watched, backup, stopped, restored = said

    configuration = (reader.home / "service/service.json").read_text()
    assert len(set(hashes.split())) == 3 and all(each in configuration for each in hashes.split())
    assert "valid" in checked
    assert json.loads(health) == {"status": "ok"}
    assert task.split() == ["hello", "not_found", "build"]
    assert cell.split() == ["running", "25", "0", "42", "full"]
    assert reloaded.split()[-1] == "running"

    assert 'sealcell_cells_open{tenant="trials"} 2\n' in watched
    assert 'sealcell_cleanup_failures_total{tenant="builds"} 0\n' in watched
    assert "sealcell_reload_failures_total 0\n" in watched
    assert re.search(r"^work +trials +running", watched, re.MULTILINE)
    assert re.search(r"first \(builds\) +build +namespace +exit 0", watched)

    assert re.search(r"^Verified \d+ records of 3 tasks", backup, re.MULTILINE)
    assert not (reader.home / "service/backups/log/audit/signing.key").exists()
    assert stopped.split() == ["work"]
    assert "running\n42\nVerified" in restored
