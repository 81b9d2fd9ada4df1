"""`audit erase` of a sandbox."""

from e2e.audit.test_audit_erase import CANARY, erase
from e2e.audit.test_audit_secrets import files_with


def test_a_sandboxs_metadata_variables_and_files_are_erased(e2b):
    box = e2b.create(metadata={CANARY: CANARY}, envVars={"A": CANARY})
    assert box.rpc("filesystem.Filesystem/MakeDir", {"path": CANARY}).status == 200
    box.run("touch", f"{CANARY}/{CANARY}")
    assert box.control("POST", "/pause").status == 204
    assert box.control("POST", "/connect", {"timeout": 60}).status in (200, 201)
    assert box.control("DELETE").status == 204
    assert files_with(e2b.sealcell, CANARY)
    erase(e2b.sealcell, box.id, "--tenant", "a")
    assert files_with(e2b.sealcell, CANARY) == [] == list(e2b.sealcell.state.rglob(f"*{CANARY}*"))
