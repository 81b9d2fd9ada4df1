"""Artifacts: what leaves a task, what is withheld, and where it goes."""

import hashlib
import json
import os
import resource
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.host_kind import of_this_host

PEM = "-----BEGIN {}PRIVATE KEY{}-----\n{}" + "Qx7kVb2NwLp9ZrTd" * 4


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def harvest(sealcell, out):
    def run(script, *patterns, options=(), status=0, **more):
        flags = [word for pattern in patterns for word in ("--artifact", pattern)]
        completed = sealcell(
            "run", "--json", "--output", out, *flags, *options, "sh", "-c", script, **more
        )
        assert completed.returncode == status, completed.stdout
        return json.loads(completed.stdout)

    return run


def taken(result):
    return [artifact["path"] for artifact in result["artifacts"]]


def skipped(result):
    return {s.get("pattern", s.get("path")): s["reason"] for s in result["artifacts_skipped"]}


@pytest.mark.parametrize("policy", ["low", "medium"])
def test_declared_files_keep_their_paths_and_are_logged(harvest, sealcell, out, policy):
    script = "mkdir -p d/e; echo one > d/e/f; chmod 6777 d/e/f; echo no > other"
    result = harvest(script, "d/**", options=["--policy", policy])
    expected = [{"path": "d/e/f", "sha256": hashlib.sha256(b"one\n").hexdigest(), "size": 4}]
    assert (result["artifacts"], result["artifacts_folder"]) == (expected, str(out))
    assert (os.listdir(out), (out / "d/e/f").read_text()) == (["d"], "one\n")
    assert (out / "d/e/f").stat().st_mode & 0o7122 == 0o100
    assert [r["artifacts"] for r in sealcell.records() if "artifacts" in r] == [expected]
    assert sealcell("audit", "verify").returncode == 0


@pytest.mark.parametrize(
    "pattern, paths",
    [
        ("*.x", [".h.x", "[i].x", "a.x"]),
        ("**/b.x", ["d/b.x", "d/e/b.x"]),
        ("d/*/?.x", ["d/e/b.x"]),
        ("./d/", ["d/b.x", "d/e/b.x"]),
        ("/workspace/[i].x", ["[i].x"]),
    ],
)
def test_patterns_match_as_documented(harvest, pattern, paths):
    assert taken(harvest("mkdir -p d/e; touch a.x .h.x '[i].x' d/b.x d/e/b.x", pattern)) == paths


def test_everything_skipped_has_a_reason(harvest, tmp_path):
    (tmp_path / "canary").write_text("host")
    script = f"""ln -s {tmp_path}/canary link; ln -s {tmp_path} up; mkfifo pipe; mkdir dir
        truncate -s 1T sparse; touch ok; mkdir -p $(yes deep/ | head -300 | tr -d '\\n')"""
    patterns = ("link", "up/canary", "pipe", "dir", "sparse", "ok", "deep/**")
    result = harvest(script, *patterns, status=125)
    assert taken(result) == ["ok"]
    assert skipped(result) == {
        "link": "link",
        "up/canary": "no_match",
        "pipe": "special_file",
        "dir": "folder",
        "sparse": "too_large",
        "deep/**": "no_match",
        "/".join(["deep"] * 258): "too_deep",
    }


def test_a_policy_narrows_paths_and_the_total_size(harvest):
    narrow = ["--with", 'artifacts { remove allow "**"; allow "*.txt"; size 5B }']
    result = harvest("echo 12 | tee a.txt b.txt c.bin", "*", options=narrow, status=125)
    assert taken(result) == ["a.txt"]
    assert skipped(result) == {"b.txt": "too_large", "c.bin": "not_allowed"}


def test_a_supervisor_killed_while_it_copies_leaves_no_part_of_a_file(harvest, sealcell, out):
    harvest("true", "a")  # so that no cache needs a rename
    strace = ["strace", "-o/dev/null", "-einject=linkat,renameat,renameat2:signal=KILL"]
    run = [sealcell.program, "run", "--output", out, "--artifact", "a", "touch", "a"]
    assert subprocess.run([*strace, *run], env=sealcell.env).returncode == -9
    assert sealcell("recover").returncode == 0
    assert os.listdir(out) == []


def test_the_paths_of_artifacts_are_capped_in_all(harvest):
    script = "p=$(printf %0250d/ 1 2 3 4); mkdir -p $p; cd $p; touch $(seq 1100)"
    result = harvest(script, "**", status=125)
    assert (1 << 20) - 1010 < len("".join(taken(result))) <= 1 << 20
    assert "too_many" in skipped(result).values()


def test_the_number_of_artifacts_is_capped(harvest):
    result = harvest("seq 11005 | xargs touch", "*", status=125)
    assert (len(taken(result)), set(skipped(result).values())) == (10000, {"too_many"})
    assert result["artifacts_skipped_unlisted"] == 5


def test_each_withheld_artifact_is_named_once(sealcell, out):
    script = f"echo ghp_{'a1' * 18} | tee one > two"
    errors = sealcell("run", "--output", out, "--artifact", "*", "sh", "-c", script).stderr
    assert (errors.count("'one'"), errors.count("'two'")) == (1, 1)


def test_keys_are_withheld_wherever_they_lie(harvest, sealcell, tmp_path, out):
    sealcell("run", "true")
    source = tmp_path / "source"
    source.mkdir()
    own = [p for p in sealcell.state.rglob("*key*") if b"PRIVATE+KEY" in p.read_bytes()]
    keys = {
        "pem": PEM.format("", "", ""),
        "encrypted": PEM.format("RSA ", "", "Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n"),
        "in_json": json.dumps(PEM.format("", "", "").replace("Q", "/")).replace("/", "\\/"),
        "in_url": PEM.format("", "", "").replace("Q", "%2B"),
        "ssh": PEM.format("OPENSSH ", "", ""),
        "pgp": PEM.format("PGP ", " BLOCK", "Comment: a key\n\n"),
        "token": "ghp_" + "a1" * 18,
        "straddling": "\0" * (128 * 1024 - 10) + "AKIA" + "Z7" * 8,
        "straddling_pem": "\0" * (128 * 1024 - 10) + PEM.format("", "", "Comment: x\n" * 80),
        "own": own[0].read_text(),
    }
    for name, text in {**keys, "fine": "-----BEGIN PUBLIC KEY----- ghp_short ASIA"}.items():
        (source / name).write_text(text)
    result = harvest("true", "*", options=["--input", source], status=125)
    assert (os.listdir(out), skipped(result)) == (["fine"], dict.fromkeys(keys, "key"))


def test_credentials_are_withheld_in_content_and_in_names(harvest, sealcell, out):
    policy = """network { allow "api.example.org" port 443 }
        credential api { from env "API"; header "X-Key" "{}"
                         allow GET "https://api.example.org/*" }"""
    script = """echo "$API" > placeholder; s=hunter; echo ${s}2222 > secret; touch ${s}2222 fine
        ln -s ${s}2222 link"""
    options = ["--with", policy, "--with", 'artifacts { release "**" }']
    result = harvest(script, "*", options=options, env={"API": "hunter2222"}, status=125)
    assert os.listdir(out) == ["fine"]
    assert skipped(result) == dict.fromkeys(["placeholder", "secret", "link", None], "credential")
    assert "hunter2222" not in json.dumps([result, sealcell.records()])


def test_a_ceiling_binds_a_release(harvest, tmp_path):
    (tmp_path / "ceiling").write_text('extends "medium"\nartifacts { release "tests/**" }')
    within = ["--with", f'within "{tmp_path}/ceiling"', "--with"]
    harvest("true", "a", options=[*within, 'artifacts { release "tests/a" }'])
    result = harvest("true", "a", options=[*within, 'artifacts { release "a" }'], status=125)
    assert "keys in the artifact a" in json.dumps(result["error"])


def test_a_replay_has_the_links_releases_and_withheld_files_of_its_recording(harvest, sealcell):
    script = "ln -s a link; printf 'ghp_%s' $(seq -s a 10 30) | tee a b"
    options = ["--record", "--task-id", "t", "--with", 'artifacts { release "a" }']
    recorded = harvest(script, "*", options=options, status=125)
    replayed = json.loads(sealcell("replay", "t", "--json").stdout)
    assert replayed["replay"]["matches"]
    assert taken(recorded) == taken(replayed) == ["a", "link"]


@pytest.mark.parametrize(
    "policy", ["low", "medium", pytest.param("high", marks=pytest.mark.gvisor)]
)
def test_the_hint_says_when_background_processes_were_killed(harvest, sealcell, policy):
    options = ["--policy", policy]
    assert harvest("touch a & wait", "a", options=options)["hint"] is None
    script = "(sleep 600; touch a) &"
    assert "background processes were killed" in harvest(script, "a", options=options)["hint"]
    assert "background processes" in sealcell("run", *options, "sh", "-c", script).stderr


def test_artifacts_are_taken_after_a_timeout(harvest):
    result = harvest("touch log; sleep 60", "log", options=["--wall", "2s"], status=124)
    assert taken(result) == ["log"]


def test_nothing_is_taken_unless_every_process_is_confirmed_dead(sealcell, out):
    words = ["run", "--json", "--policy", "low", "--artifact", "a", "--output", out]
    command = [sealcell.program, *words, "sh", "-c", "touch a; cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=sealcell.env, **pipes) as task:
        # More than the pipes hold, so the command is running once this has been taken.
        task.stdin.write(b"x" * 2**20)
        keeper = Path(f"/proc/{task.pid}/task/{task.pid}/children").read_text()
        os.kill(int(keeper), signal.SIGKILL)
        result = json.loads(task.stdout.read())
    assert (skipped(result), os.listdir(out)) == ({"a": "still_running"}, [])


def test_links_in_the_output_folder_are_not_followed(harvest, tmp_path, out):
    canary = tmp_path / "canary"
    canary.mkdir()
    out.mkdir()
    (out / "d").symlink_to(canary)
    (out / "f").symlink_to(canary / "f")
    result = harvest("mkdir d; touch d/x f", "**", status=125)
    assert (taken(result), skipped(result)) == (["f"], {"d/x": "unwritable"})
    assert (result["error"]["code"], os.listdir(canary)) == ("artifacts_failed", [])


def test_the_default_folder_and_skips_are_told_on_stderr(sealcell, tmp_path):
    flags = ["--task-id", "t", "--artifact", "a", "--artifact", "b\033"]
    completed = sealcell("run", *flags, "touch", "a", cwd=tmp_path)
    assert completed.stderr.endswith(f"1 artifact is in {tmp_path}/artifacts-t\n")
    assert "nothing matches" in completed.stderr and "\033" not in completed.stderr
    assert os.listdir(tmp_path / "artifacts-t") == ["a"]


def test_a_request_declares_artifacts(sealcell, out):
    body = json.dumps({"command": ["touch", "a"], "artifacts": ["a"]})
    completed = sealcell("run", "--output", out, "--request", "-", input=body)
    assert taken(json.loads(completed.stdout)) == ["a"]


@pytest.mark.parametrize("pattern", ["../x", "/etc/passwd", ""])
def test_a_pattern_outside_the_workspace_is_refused(harvest, pattern):
    assert "inside the workspace" in harvest("true", pattern, status=125)["error"]["message"]


@pytest.mark.only_on("root")
def test_an_ordinary_user_gets_files_of_any_mode(sealcell):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        os.chown(home, 65534, 65534)
        program = shutil.copy(sealcell.program, home)
        script = "mkdir d; echo x > d/f; chmod 0 d/f d ."
        completed = subprocess.run(
            [program, "run", "--policy", "low", "--with", "accept weaker limits", "--output", "out"]
            + ["--artifact", "**", "sh", "-c", script],
            env={"SEALCELL_STATE": f"{home}/state", "SEALCELL_TASK_ROOT": f"{home}/tasks"},
            cwd=home,
            user=65534,
            group=65534,
            stdin=subprocess.DEVNULL,
        )
        assert (completed.returncode, Path(home, "out/d/f").read_text()) == (0, "x\n")


@pytest.mark.slow
@pytest.mark.may_skip("guest")
def test_patterns_cannot_keep_the_supervisor_busy(harvest):
    if "guest" in of_this_host():
        pytest.skip("under emulation, even one name takes minutes")
    patterns = [f"**/{'*/' * 127}z{number}" for number in range(256)]
    script = f"mkdir -p {'d/' * 250}; cd {'d/' * 250}; touch $(seq 500)"
    # The cap is on CPU time, which a busy machine hands out slowly. Uncapped, it takes minutes.
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    result = harvest(script, *patterns, status=125, timeout=900)
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before < 30
    assert (result["error"]["code"], result["state"]) == ("artifacts_failed", "destroyed")
    assert "cap of 10 seconds" in result["error"]["message"]
