"""`policy learn` prints a small policy under which the command passes, and little else does."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.box import finish, grant
from support.clients import statuses
from support.internet import ECHO_PORT, OTHER, SITE, on_namespace_only
from support.network import ADDRESSES
from support.probe import probe

pytestmark = on_namespace_only


def learn(box, command, *options, status=0):
    line = [*box.wrapper, box.sealcell.program, "policy", "learn", *options, "--", *command]
    completed = finish([str(word) for word in line], box.env)
    assert completed.returncode == status, completed.stdout + completed.stderr
    box.assert_nothing_left()
    (box.folder / "learned.policy").write_text(completed.stdout)
    return completed


def learned(box):
    return ["--policy", box.folder / "learned.policy"]


def write_tree(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def gcc_build(home, project):
    write_tree(home, {"sdk/include/a.h": "int a(void);", "sdk/a.c": "int a(void) { return 0; }"})
    write_tree(project, {"main.c": "#include <a.h>\nint main(void) { return a(); }"})
    (home / "sdk/lib").mkdir()
    subprocess.run(["gcc", "-shared", "-o", "lib/liba.so", "a.c"], cwd=home / "sdk", check=True)
    flags = f"-I{home}/sdk/include -L{home}/sdk/lib -Wl,-rpath,{home}/sdk/lib"
    return ["sh", "-c", f"gcc main.c {flags} -la && ./a.out"]


def pytest_run(home, project):
    write_tree(home, {f"data/{index}/rows.csv": "1" for index in range(30)})
    (home / "reports").mkdir()
    test = (
        "def test_rows():\n"
        f"    assert all(open(f'{home}/data/{{n}}/rows.csv').read() for n in range(30))\n"
    )
    write_tree(project, {"test_rows.py": test})
    report = f"--junitxml={home}/reports/junit.xml"
    return ["env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", "python3", "-m", "pytest", "-q", report]


def node_script(home, project):
    write_tree(home, {"js/node_modules/word/index.js": "module.exports = 'hi'", ".apprc": "x"})
    script = (
        f"console.log(require('{home}/js/node_modules/word'));"
        f"require('fs').readFileSync('{home}/.apprc');"
    )
    write_tree(project, {"main.js": script})
    return ["node", "main.js"]


@pytest.mark.only_on("native")
@pytest.mark.parametrize(
    "prepare", [gcc_build, pytest_run, pytest.param(node_script, marks=pytest.mark.clients)]
)
def test_a_real_command_passes_under_a_short_policy(box, canary, secret, prepare):
    project = box.make_folder("project")
    command = prepare(box.home, project)
    (box.home / "diary").write_text(secret)
    assert box.run(command, "--input", project).returncode != 0
    policy = learn(box, command, "--input", project).stdout
    assert len(policy.splitlines()) < 40 and 'extends "medium"' in policy, policy
    box.output(command, "--input", project, *learned(box))
    spying = box.run(["cat", canary, box.home / "diary"], *learned(box))
    assert (spying.returncode, spying.stdout) == (1, "")


def test_a_program_on_the_callers_path_is_followed_to_its_interpreter(box):
    write_tree(box.home, {"tool/greet": f"#!{box.home}/shell/sh\necho hello $WHO"})
    (box.home / "tool/greet").chmod(0o755)
    for folder in ("shell", "bin"):
        (box.home / folder).mkdir()
    shutil.copy("/bin/sh", box.home / "shell")
    (box.home / "bin/greet").symlink_to("../tool/greet")
    box.env.update(PATH=f"{box.home}/bin:{box.env['PATH']}", WHO="you")
    completed = learn(box, ["greet"], "--env", "WHO")
    assert "hello you" in completed.stderr and "hello" not in completed.stdout
    assert box.output(["greet"], *learned(box)) == "hello you\n"


def test_sensitive_grants_are_flagged_and_a_home_is_never_granted(box):
    write_tree(box.home, {".ssh/id_ed25519": "key", ".ssh/other": "key"})
    box.env["API_TOKEN"] = "value"
    script = f'cat {box.home}/.ssh/id_ed25519; ls {box.home}; test "$API_TOKEN"; unshare -U true'
    completed = learn(box, ["sh", "-c", script])
    for rule in ('read "~/.ssh/id_ed25519"', 'pass "API_TOKEN"', "allow unshare"):
        assert f"\n    {rule}\n" in completed.stdout and f"# SENSITIVE: {rule}" in completed.stdout
        assert f"SENSITIVE: {rule}" in completed.stderr
    assert '# LEFT OUT: read "~"' in completed.stdout
    box.output(["unshare", "-U", "true"], *learned(box))
    assert box.run(["cat", box.home / ".ssh/other"], *learned(box)).returncode == 1


def test_the_state_stays_denied_and_the_failure_is_reported_and_audited(box):
    box.output(["true"])
    completed = learn(box, ["ls", box.sealcell.state], status=1)
    assert "FAILED" in completed.stdout and "FAILED" in completed.stderr
    assert "filesystem" not in completed.stdout
    created = [record for record in box.sealcell.records() if record.get("state") == "created"]
    assert [record.get("learning") for record in created] == [None, True]
    assert "a learning run" in box.sealcell("audit", "show", created[1]["task"]).stdout
    assert " learning " in box.sealcell("audit", "log").stdout


def test_what_the_learning_run_refused_earns_no_rule(box, canary):
    script = f"cat {canary}; true"
    policy = learn(box, ["sh", "-c", script], *grant("deny", canary)).stdout
    assert "filesystem" not in policy, policy


@pytest.fixture
def in_tmp(box):
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="learn ") as name:
        write_tree(Path(name), {"data/rows": "rows", "out/log": "", "other/secret": "secret"})
        Path(name).chmod(0o755)
        Path(name, "out/log").chmod(0o666)
        yield Path(name)


def test_files_that_the_command_names_under_the_hosts_tmp_are_learned(box, in_tmp):
    command = ["sh", "-c", f"cat '{in_tmp}/data/rows' >> '{in_tmp}/out/log' && mktemp"]
    learn(box, command)
    box.output(command, *learned(box))
    assert (in_tmp / "out/log").read_text() == "rows" * 2
    assert box.run(["cat", in_tmp / "other/secret"], *learned(box)).returncode == 1


def test_a_file_that_the_command_failed_to_find_under_the_hosts_tmp_is_learned(box, in_tmp):
    project = box.make_folder("project")
    write_tree(project, {"job": f"cat '{in_tmp}/data/rows'"})
    learn(box, ["sh", "job"], "--input", project, status=1)
    assert box.output(["sh", "job"], "--input", project, *learned(box)) == "rows"
    assert "filesystem" not in learn(box, ["sh", "-c", "sh job; :"], "--input", project).stdout


def test_a_shell_can_fork_while_its_children_end(box):
    learn(box, ["sh", "-c", "for n in $(seq 300); do : | : | : | :; done"])


def test_a_name_cannot_add_a_rule(box):
    name = 'x"\n}\nsyscalls { allow bpf }\n#'
    write_tree(box.home, {name: ""})
    answer = json.loads(learn(box, ["cat", box.home / name], "--json").stdout)
    assert "\nsyscalls" not in answer["policy"]
    (box.folder / "learned.policy").write_text(answer["policy"])
    box.output(["cat", box.home / name], *learned(box))


def test_hosts_are_learned_with_their_ports(box, internet):
    command = probe(statuses, ("direct", f"http://{SITE}/"))
    tunnel = ["sh", "-c", f"curl -sp -m5 http://{SITE}:{ECHO_PORT}/; true"]
    assert f'allow "{SITE}" port {ECHO_PORT}\n' in learn(box, tunnel).stdout
    assert f'allow "{SITE}" port 80\n' in learn(box, command).stdout
    assert box.ask(command, *learned(box)) == [200]
    result = box.result(probe(statuses, ("proxy", f"http://{OTHER}/")), *learned(box))
    assert result["stdout"] == "[403]\n" and result["denials_observed"] == ["syscall", "network"]


def test_a_non_public_address_is_learned_only_when_the_author_allows_it(box, internet):
    internet.dns.set(SITE, [ADDRESSES["private"]])
    command = ["curl", "-sf", f"http://{SITE}/"]
    refused = learn(box, command, status=1).stdout
    assert not internet.arrivals and "\nnetwork" not in refused
    line = refused.split("--with '")[1].split("'")[0]
    assert f'# SENSITIVE: allow "{SITE}" port 80 at' in learn(box, command, "--with", line).stdout
    box.output(command, *learned(box))


def test_method_rules_and_denials_bind_a_learning_run_and_are_kept(box, internet):
    rules = [f'allow GET "http://{SITE}/*"', f'deny "{OTHER}"']
    requests = [("proxy", f"http://{SITE}/", method) for method in ("GET", "PUT")]
    command = probe(statuses, *requests, ("proxy", f"http://{OTHER}/"))
    draft = learn(box, command, "--with", f"network {{ {'; '.join(rules)} }}").stdout
    assert "network {\n    %s\n    %s\n}" % tuple(rules) in draft
    assert len(internet.requests) == 1
