"""Requests, flags and refusals: what does not depend on the backend."""

import base64
import hashlib
import json
import os
import subprocess
import tempfile

import pytest
from conftest import ROOT


def request(sealcell, body, *options, status=0):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    completed = sealcell("run", *options, "--request", "-", input=data, text=False)
    assert completed.returncode == status, completed.stdout
    return json.loads(completed.stdout)


def refusal(sealcell, *args):
    completed = sealcell("run", "--json", *args)
    assert completed.returncode == 125, completed.stdout
    return json.loads(completed.stdout)["error"]


def test_a_successful_run_adds_nothing_to_the_tasks_output(sealcell):
    completed = sealcell("run", "sh", "-c", "echo out; echo err >&2")
    assert (completed.returncode, completed.stdout, completed.stderr) == (0, "out\n", "err\n")


def test_a_request_brings_its_files_input_folder_and_limits(sealcell):
    script = "#!/bin/sh\npwd; cat; cat ../blob | od -An -tx1\n"
    result = request(
        sealcell,
        {
            "task_id": "t-1",
            "command": ["./go"],
            "cwd": "/workspace/src",
            "stdin": "fed\n",
            "input_files": [
                {
                    "path": "src/go",
                    "content": script,
                    "sha256": hashlib.sha256(script.encode()).hexdigest(),
                    "executable": True,
                },
                {"path": "blob", "content": {"base64": "AP8="}},
            ],
            "network_policy": {"mode": "none"},
            "limits": {"wall_time_seconds": 30.5, "pids": 16},
            "artifacts": [],
        },
    )
    assert (result["task_id"], result["stdout"]) == ("t-1", "/workspace/src\nfed\n 00 ff\n")
    limits = sealcell.records()[0]["limits"]
    assert (limits["wall_ms"], limits["pids"]) == (30500, 16)


@pytest.mark.parametrize("path", sorted((ROOT / "examples/requests").glob("*.json")), ids=str)
def test_the_example_requests_run(sealcell, path):
    assert request(sealcell, path.read_bytes())["reason"] == "exited"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_request_saved_on_windows_reads_the_same(sealcell, encoding):
    body = '{\r\n\t"command": ["echo", "hé"]\r\n}\r\n'.encode(encoding)
    assert request(sealcell, body)["stdout"] == "hé\n"


TRUE = {"command": ["true"]}


@pytest.mark.parametrize(
    "body, cause",
    [
        (b"", "is empty"),
        (b'{"command": ["true"],\n "command": ["false"]}', "request:2:10: duplicate object key"),
        (b'{"command": ["true"]} trailing', "request:1:30"),
        (json.dumps(TRUE).encode("utf-16-le"), "UTF-16"),
        (b"[" * 17 + b"]" * 17, "cap of 16 levels"),
        (b" " * (64 * 2**20 + 1), "cap of 67108864 bytes"),
        ([], "must be an object"),
        ({}, "'command' is required"),
        ({"comand": ["true"]}, "unknown field 'comand'; did you mean 'command'?"),
        ({"command": "ls -l"}, "command: must be an array"),
        ({"command": ["a\0b"]}, "command: item 0: must not hold a NUL"),
        ({**TRUE, "task_id": "../x"}, "task_id: a task id is"),
        ({**TRUE, "cwd": "/etc"}, "cwd: '/etc' is not inside the workspace"),
        ({**TRUE, "limits": {"pids": 1.5}}, "limits: pids: must be a whole number"),
        ({**TRUE, "limits": {"pids": -1}}, "limits: pids: must be a number"),
        ({**TRUE, "limits": {"memory_bytes": 1e300}}, "limits: memory_bytes:"),
        ({**TRUE, "network_policy": {"mode": "all"}}, "network_policy: mode"),
        ({**TRUE, "input_files": [{"path": "../x", "content": ""}]}, "not inside the workspace"),
        ({**TRUE, "input_files": [{"path": "x", "content": "", "sha256": "0"}]}, "does not match"),
        ({**TRUE, "input_files": [{"path": "x", "content": ""}] * 2}, "'x' is given twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_cause(sealcell, body, cause):
    error = request(sealcell, body, status=125)["error"]
    assert error["code"] == "invalid_request"
    assert cause in error["message"]
    assert not sealcell.state.exists()


def test_a_requests_file_is_not_written_through_a_link_in_the_input(sealcell, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    body = {**TRUE, "input_files": [{"path": "link/file", "content": "x"}]}
    # Open to the task's uid, so that only the guard keeps the file out.
    with tempfile.TemporaryDirectory(dir="/tmp") as outside:
        os.chmod(outside, 0o777)
        (project / "link").symlink_to(outside)
        result = request(sealcell, body, "--input", project, status=125)
        assert os.listdir(outside) == []
    assert "link/file" in result["error"]["message"]


def test_a_task_id_is_used_only_once(sealcell):
    request(sealcell, {**TRUE, "task_id": "once"})
    assert (
        request(sealcell, {**TRUE, "task_id": "once"}, status=125)["error"]["code"]
        == "duplicate_task"
    )
    assert len(sealcell.records()) == 6


@pytest.mark.parametrize(
    "args, code, cause",
    [
        (["--wal", "1s"], "invalid_usage", "did you mean '--wall'?"),
        (["--timeout", "5"], "invalid_usage", "unknown option '--timeout'; use --wall"),
        (["--env=A=b"], "invalid_usage", "unknown option '--env'; the policy sets"),
        (["--wall", "5"], "invalid_usage", "--wall:"),
        (["--wall", "1s", "--wall", "2s"], "invalid_usage", "given twice"),
        (["--memory", "1TiB"], "widens_policy", "more than the policy's 4GiB"),
        (["--json", "--output-limit", "17MiB"], "widens_policy", "more than the policy's 16MiB"),
        (["--with", "limits { memroy 1GiB }"], "invalid_policy", "<with>:1: unknown limit"),
        (["--backend", "namspace"], "invalid_usage", "did you mean 'namespace'?"),
        (["--backend", "process"], "cannot_enforce", "weaker than 'isolation namespace'"),
        (["--policy", "critical", "--backend", "namespace"], "cannot_enforce", "weaker than"),
        (["--with", 'image "python"'], "unknown_image", "no image 'python'"),
        (
            ["--with", 'filesystem { read "/no/such" }'],
            "cannot_enforce",
            "<with>:1: '/no/such' does",
        ),
        (["--with", 'filesystem { read "/proc/1" }'], "cannot_enforce", "has its own"),
        (["--with", 'filesystem { write "/sys/fs" }'], "cannot_enforce", "leave its limits"),
        (["--with", 'commands { deny "true" }'], "command_denied", "denies the command"),
        (["--with", 'commands { allow "make" }'], "command_denied", 'allow "true"'),
        (["--input", "/no/such"], "invalid_input", "--input /no/such: No such file"),
    ],
)
def test_a_refusal_names_its_cause_and_nothing_runs(sealcell, args, code, cause):
    error = refusal(sealcell, *args, "--", "true")
    assert (error["code"], cause in error["message"]) == (code, True), error
    assert sealcell("audit", "export").stdout == ""
    plain = sealcell("run", *args, "--", "true")
    assert plain.returncode == 125
    assert "--json" in args or (plain.stdout, plain.stderr != "") == ("", True)


def test_command_rules_see_through_paths(sealcell):
    assert (
        refusal(sealcell, "--with", 'commands { deny "sh" }', "/bin/sh")["code"] == "command_denied"
    )
    only_true = ("--with", 'commands { allow "true" }')
    assert sealcell("run", *only_true, "/usr/bin/true").returncode == 0
    assert refusal(sealcell, *only_true, "./true")["code"] == "command_denied"


@pytest.mark.parametrize("program, status", [("no-such-program", 127), ("/etc/passwd", 126)])
def test_a_program_that_cannot_start_exits_as_in_a_shell(sealcell, program, status):
    completed = sealcell("run", program)
    assert (completed.returncode, program in completed.stderr) == (status, True)
    assert [record["state"] for record in sealcell.records()][2:4] == ["running", "failed"]


def test_output_that_is_not_text_also_comes_as_base64(sealcell):
    data = "é€😀".encode() * 100_000
    for output, extra in ((data, False), (data + b"\xff", True)):
        result = json.loads(sealcell("run", "--json", "cat", input=output, text=False).stdout)
        assert result["stdout"] == output.decode(errors="replace")
        assert ("stdout_base64" in result) == extra
    assert base64.b64decode(result["stdout_base64"]) == output
    assert sealcell.records()[-2]["output"]["stdout_sha256"] == hashlib.sha256(output).hexdigest()


def test_output_kill_ends_the_task(sealcell):
    completed = sealcell(
        "run", "--json", "--with", "limits { output 1KiB kill }", "--wall", "20s", "yes"
    )
    result = json.loads(completed.stdout)
    assert (result["reason"], len(result["stdout"]), result["truncated"]) == ("output", 1024, True)


def test_the_log_can_hold_a_salted_digest_instead_of_the_command(sealcell):
    sealcell("run", "--with", "audit { command digest }", "hunter2", "hunter3")
    digest = sealcell.records()[0]["command_digest"]
    salted = digest["salt"] + '["hunter2","hunter3"]'
    assert digest["sha256"] == hashlib.sha256(salted.encode()).hexdigest()
    assert "hunter" not in sealcell("audit", "export").stdout


def shell(sealcell, line):
    env = {**sealcell.env, "S": sealcell.program}
    return subprocess.run(["sh", "-c", line], env=env, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    "line, cause", [("echo x >/dev/full", "No space"), ("cat </", "directory")]
)
def test_a_stream_that_cannot_be_relayed_is_a_failure(sealcell, line, cause):
    completed = shell(sealcell, f"$S run {line}")
    assert (completed.returncode, cause in completed.stderr) == (125, True)


def test_closed_standard_descriptors_do_not_expose_the_log(sealcell):
    assert shell(sealcell, "$S run echo x <&- >&- 2>&-").returncode == 0
    assert sealcell("audit", "verify").returncode == 0


@pytest.mark.only_on("root")
@pytest.mark.parametrize("spoil", ["mount -o remount,ro $D", "cat /dev/zero >$D/filler"])
def test_a_full_or_read_only_state_folder_refuses_the_task(sealcell, tmp_path, spoil):
    script = tmp_path / "script"
    script.write_text(
        f"D={sealcell.state}; mkdir $D; mount -t tmpfs -o size=1m,mode=700 none $D\n"
        f"$S run echo first; {spoil} 2>/dev/null; $S run echo second; echo $?; ls $D/tasks\n"
    )
    completed = shell(sealcell, f"unshare --mount sh {script}")
    assert completed.stdout == "first\n125\n"
    assert "Read-only" in completed.stderr or "No space" in completed.stderr


@pytest.mark.parametrize("mode, writer", [(0o770, "its group"), (0o707, "anyone")])
def test_a_state_folder_that_others_can_write_refuses_the_task(sealcell, mode, writer):
    sealcell.state.mkdir()
    sealcell.state.chmod(mode)
    refused = sealcell("run", "echo", "ran")
    assert (refused.returncode, refused.stdout) == (125, "")
    assert f"{writer} can write" in refused.stderr
    sealcell.state.chmod(0o755)
    assert sealcell("run", "echo", "ran").stdout == "ran\n"


def test_many_runs_at_once_share_one_log(sealcell):
    line = [sealcell.program, "run", "--policy", "low", "id", "-u"]
    runs = [
        subprocess.Popen(line, env=sealcell.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        for _ in range(16)
    ]
    uids = {run.communicate(timeout=60)[0] for run in runs}
    assert [run.returncode for run in runs] == [0] * 16
    assert len(uids) == (16 if os.geteuid() == 0 else 1)
    assert "96 records of 16 tasks" in sealcell("audit", "verify").stdout


def every_command(sealcell, *path):
    text = sealcell(*path, "--help").stdout
    yield path, text
    if "\nCommands:\n" in text:
        for line in text.split("\nCommands:\n")[1].split("\n\n")[0].splitlines():
            yield from every_command(sealcell, *path, line.split()[0])


def test_every_command_has_help_with_an_example(sealcell):
    helps = dict(every_command(sealcell))
    assert {("run",), ("policy", "compile"), ("audit", "verify")} <= set(helps)
    for path, text in helps.items():
        assert " ".join(("sealcell", *path)) in text.split("\nExample:\n")[1]


def test_compile_shows_each_rule_with_its_mechanism_and_line(sealcell, tmp_path):
    policy = tmp_path / "mine.policy"
    policy.write_text('extends "medium"\nfilesystem { read "/usr/share" }\nlimits { pids 9 }\n')
    plan = json.loads(sealcell("policy", "compile", "--json", policy).stdout)
    rules = {entry["rule"]: entry for entry in plan["enforcement"]}
    assert rules['read "/usr/share"']["source"] == {"file": str(policy), "line": 2}
    assert "pids.max" in rules["pids 9"]["mechanism"]
    assert plan["cgroup"]["pids.max"] == "10"
    snapshot = json.dumps(plan["snapshot"], sort_keys=True, separators=(",", ":"))
    assert plan["policy"]["sha256"] == hashlib.sha256(snapshot.encode()).hexdigest()
    text = sealcell("policy", "compile", policy).stdout
    assert all(part in text for part in ("Mounts", "Landlock", "allow @default", snapshot))
    weaker = sealcell("policy", "compile", "--backend", "process", policy)
    assert (weaker.returncode, "<medium>:5" in weaker.stderr) == (1, True)


def test_a_denied_file_is_hidden_in_the_original_input_under_every_name(sealcell, tmp_path):
    project = tmp_path / "project"
    (project / "deep").mkdir(parents=True)
    (project / "secret").write_text("canary")
    (project / "plain").write_text("plain")
    os.link(project / "secret", project / "deep/alias")
    os.link(project / "plain", project / "twin")
    policy = f'filesystem {{ deny "{project}/secret" }}'
    script = "cd /input; cat secret deep/alias twin"
    done = sealcell("run", "--with", policy, "--input", project, "sh", "-c", script)
    assert done.stdout == "plain"
