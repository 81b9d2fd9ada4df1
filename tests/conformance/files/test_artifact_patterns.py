"""Artifacts are as the task left them, also where a backend fetches only what can match."""

import pytest

SCRIPT = """
mkdir -p dist build/deep; echo new > dist/app; echo other > build/deep/app; echo log > run.log
mv src/moved dist/moved; ln build/deep/app dist/linked; rm -r stale; echo file > stale
"""


@pytest.mark.parametrize("is_named", [False, True])
def test_artifacts_are_the_last_state_of_what_their_patterns_match(box, is_named):
    tree, out = box.folder / "tree", box.folder / "out"
    for path in "src/moved", "stale/gone", "unchanged.log":
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).write_text("input\n")
    options = ["--input", tree, "--output", out, *["--workspace", "w"] * is_named]
    for pattern in "dist/**", "*.log", "stale/*":
        options += ["--artifact", pattern]
    box.output(["sh", "-ec", SCRIPT], *options)
    taken = {str(p.relative_to(out)): p.read_text() for p in out.rglob("*") if p.is_file()}
    assert taken == {
        "dist/app": "new\n",
        "dist/linked": "other\n",
        "dist/moved": "input\n",
        "run.log": "log\n",
        "unchanged.log": "input\n",
    }
    if is_named:
        assert box.output(["cat", "build/deep/app", "stale"], "--workspace", "w") == "other\nfile\n"
