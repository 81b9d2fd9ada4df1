"""Go's sumdb/note, sumdb/tlog and crypto/ed25519 judge what real tasks leave in the log."""

import base64
import json
import os
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD

GOPATH = Path("/usr/share/gocode")


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    if not (GOPATH / "src/golang.org/x/mod/sumdb").is_dir():
        pytest.skip("needs golang-go and golang-golang-x-mod-dev")
    program = tmp_path_factory.mktemp("go") / "judge"
    cache = BUILD / "go-cache" if os.access(BUILD, os.W_OK) else program.with_name("cache")
    env = {"GO111MODULE": "off", "CGO_ENABLED": "0", "GOPATH": str(GOPATH), "GOCACHE": str(cache)}
    source = Path(__file__).with_name("sumdb_judge.go")
    subprocess.run(["go", "build", "-o", program, source], env=os.environ | env, check=True)

    def run(trials):
        answers = subprocess.check_output([program], input=json.dumps(trials), text=True)
        return [answer == "ok" for answer in answers.splitlines()]

    return run


def flip(encoded):
    data = base64.b64decode(encoded)
    return base64.b64encode(bytes([data[0] ^ 1]) + data[1:]).decode()


def alterations(trial):
    if envelope := trial.get("Envelope"):
        yield trial | {"Envelope": envelope | {"payload": flip(envelope["payload"])}}
        yield trial | {"Envelope": envelope | {"payloadType": "text/plain"}}
        return
    root = trial["Checkpoint"].split("\n")[2]
    yield trial | {"Checkpoint": trial["Checkpoint"].replace(root, flip(root))}
    proof = trial.get("Proof", [])
    for at in range(len(proof)):
        yield trial | {"Proof": [*proof[:at], flip(proof[at]), *proof[at + 1 :]]}
        yield trial | {"Proof": proof[:at] + proof[at + 1 :]}
    if "Line" in trial:
        yield trial | {"Line": trial["Line"] + " "}


@pytest.mark.clients
def test_go_accepts_checkpoints_proofs_and_envelopes_and_refuses_altered_ones(
    sealcell, accepted, tmp_path
):
    def audit(*args):
        done = sealcell("audit", *args)
        assert done.returncode == 0, done.stderr
        return done.stdout

    trials, history = [], []
    for step in ("run", "run", "rotate", "run", "rotate", "run"):
        if step == "run":
            assert sealcell("run", "--", "true").returncode == 0
        else:
            audit("rotate")
        now = {"Key": audit("key").strip(), "Checkpoint": audit("checkpoint")}
        history.append(now)
        trials.append(now)
        for old in history:
            (tmp_path / "old").write_text(old["Checkpoint"])
            proof = json.loads(audit("prove", tmp_path / "old", "--json"))["proof"]
            trials.append(now | {"OldKey": old["Key"], "Old": old["Checkpoint"], "Proof": proof})
        for task in {record["task"] for record in sealcell.records() if "task" in record}:
            receipt = json.loads(audit("receipt", task))
            assert receipt["checkpoint"] == now["Checkpoint"]
            for entry in receipt["records"] + receipt["rotations"]:
                seq = json.loads(entry["line"])["seq"]
                trials.append(now | {"Line": entry["line"], "Seq": seq, "Proof": entry["proof"]})
            trials.append(now | {"Envelope": json.loads(audit("receipt", task, "--dsse"))})

    assert len(trials) > 100 and accepted(trials) == [True] * len(trials)
    altered = [wrong for trial in trials for wrong in alterations(trial)]
    altered.append(history[-1] | {"Key": history[0]["Key"]})
    assert accepted(altered) == [False] * len(altered)
