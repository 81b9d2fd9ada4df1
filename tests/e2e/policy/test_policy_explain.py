"""`sealcell policy explain`, and `expect` lines."""

import json

import pytest

POLICY = """extends "medium"
filesystem { noexec tmp; read "~"; deny "~/keys" }
network { allow "api.example.org" port 443 }
credential c { from env "T"; header "X" "{}"; allow GET "https://api.example.org/v1/*" }
syscalls { kill ptrace; deny socket if arg0 == AF_INET6 errno EACCES }
filesystem { deny workspace "**/*.db"; readonly workspace ".git/hooks" }
filesystem { deny untracked workspace "*.local"; allow workspace "open.local" }
"""


@pytest.fixture
def policy(sealcell, tmp_path):
    (tmp_path / "home/keys").mkdir(parents=True)
    sealcell.env["HOME"] = str(tmp_path / "home")
    (tmp_path / "p.policy").write_text(POLICY)
    return tmp_path / "p.policy"


@pytest.mark.parametrize(
    "query, status, line, fields",
    [
        ("read ~/notes", 0, 2, {"rule": 'read "~"', "missing": True}),
        ("read ~/keys/id", 1, 2, {"rule": 'deny "~/keys"'}),
        ("exec /tmp/a.out", 1, 2, {"rule": "noexec tmp"}),
        ("write out.txt", 0, None, {"path": "/workspace/out.txt"}),
        ("read a/b.db/c", 1, 6, {"rule": 'deny workspace "**/*.db"'}),
        ("write a.db", 0, None, {}),
        ("write /workspace/.git/hooks/x", 1, 6, {"mechanism": "a read-only mount"}),
        ("read .git/hooks/x", 0, None, {}),
        ("read a.local", 1, 7, {"allow_with": 'filesystem { allow workspace "a.local" }'}),
        ("read open.local", 0, None, {}),
        ("read /proc/self/cwd/x", 2, None, {"allowed": None}),
        ("connect API.example.org:443", 0, 3, {"depends_on_dns": True}),
        ("request GET https://api.example.org/v1/a", 0, 4, {"credential": "c"}),
        ("request PUT https://api.example.org/v1/a", 0, 3, {"credential": None}),
        ("credential GET https://api.example.org/v1/../a", 1, 4, {"allow_with": None}),
        ("syscall ptrace", 1, 5, {"kills": True}),
        ("syscall socket AF_INET6", 1, 5, {"errno": "EACCES"}),
        ("syscall sendfile 1 0 0", 1, None, {"errno": "EINVAL", "allow_with": None}),
    ],
)
def test_an_answer_names_its_rule(sealcell, policy, query, status, line, fields):
    result = sealcell("policy", "explain", policy, "--json", *query.split())
    answer = json.loads(result.stdout)
    assert (result.returncode, (answer["source"] or {}).get("line")) == (status, line)
    assert {key: answer[key] for key in fields} == fields


@pytest.mark.parametrize(
    "query",
    [
        "read ~/keys",
        "write ~/new",
        "connect 10.1.2.3:80",
        "credential PUT https://api.example.org/v2",
        "syscall ptrace",
    ],
)
def test_the_line_that_a_denial_gives_allows_it(sealcell, policy, query):
    command = ["policy", "explain", policy, *query.split()]
    line = json.loads(sealcell(*command, "--json").stdout)["allow_with"]
    assert sealcell(*command, "--with", line).returncode == 0


@pytest.mark.parametrize(
    "query, words",
    [
        ("read  ~/notes", ["read", "~/notes"]),
        ('read "~/my notes"', ["read", "~/my notes"]),
        ("syscall socket AF_UNIX", ["syscall", "socket", "AF_UNIX"]),
    ],
)
def test_a_query_may_be_one_argument(sealcell, policy, query, words):
    whole = sealcell("policy", "explain", policy, query)
    apart = sealcell("policy", "explain", policy, *words)
    assert (whole.returncode, whole.stdout) == (0, apart.stdout)


@pytest.mark.parametrize(
    "path, line", [("~/new", 'filesystem { write "~" }'), ("/dev/absent", None), ("/sys/x", None)]
)
def test_it_suggests_only_a_line_that_run_takes(sealcell, policy, path, line):
    result = sealcell("policy", "explain", policy, "--json", "write", path)
    assert (result.returncode, json.loads(result.stdout)["allow_with"]) == (1, line)


@pytest.mark.parametrize("host", ["169.254.169.254", "fd00:ec2::254"])
def test_no_rule_allows_a_metadata_address(sealcell, host):
    rule = f'network {{ allow "{host}" port 80 }}'
    place = f"[{host}]:80" if ":" in host else f"{host}:80"
    result = sealcell("policy", "explain", "medium", "--json", "--with", rule, "connect", place)
    answer = json.loads(result.stdout)
    assert (result.returncode, answer["allow_with"]) == (1, None)
    assert "metadata" in answer["reason"]


def test_no_rule_grants_the_signing_key(sealcell, tmp_path):
    assert sealcell("run", "--", "true").returncode == 0
    command = ["policy", "explain", "medium", "--with", f'filesystem {{ write "{tmp_path}" }}']
    assert sealcell(*command, "read", tmp_path / "other").returncode == 0
    assert sealcell(*command, "read", sealcell.state / "audit/signing.key").returncode == 1


@pytest.mark.parametrize(
    "query", ["raed /x", "read", '""', "connect a.example.org", "syscall read 08"]
)
def test_a_bad_query_has_no_verdict(sealcell, query):
    result = sealcell("policy", "explain", "medium", "--json", *query.split())
    assert (result.returncode, json.loads(result.stdout)["error"]["code"]) == (2, "invalid_query")


@pytest.mark.parametrize("profile", ["low", "medium", "high", "critical"])
def test_it_answers_where_a_socket_would_kill_it(sealcell, profile):
    rules = f'filesystem {{ exec "{sealcell.program}" }}; syscalls {{ kill socket, socketpair }}'
    rule = 'network { allow "a.example.org" port 443 }'
    command = ["policy", "explain", profile, "--with", rule, "connect", "a.example.org:443"]
    result = sealcell("run", "--policy", "low", "--with", rules, "--", sealcell.program, *command)
    assert (result.returncode, result.stdout[:8]) == (0, "allowed:"), result.stderr


@pytest.mark.parametrize(
    "rule, query",
    [
        ('deny workspace "**/*.crt"', 'read "/workspace/a/b.crt"'),
        ('readonly workspace ".git/hooks"', 'write "/workspace/.git/hooks/update"'),
    ],
)
def test_an_expectation_follows_the_workspace_rules(sealcell, rule, query):
    check = ("policy", "check", "medium", "--with", f"expect deny {query}")
    assert sealcell(*check).returncode == 1
    assert sealcell(*check, "--with", f"filesystem {{ {rule} }}").returncode == 0


def test_expectations_are_inherited_and_leave_the_digest_alone(sealcell, policy):
    def check(*texts):
        options = [word for text in texts for word in ("--with", text)]
        result = sealcell("policy", "check", policy, "--json", *options)
        return result.returncode, json.loads(result.stdout)

    digest = check()[1]["policy"]["sha256"]
    expectation = 'expect deny read "~/keys"'
    policy.write_text(POLICY + expectation)
    status, reply = check()
    assert (status, reply["policy"]["sha256"]) == (0, digest)
    widening = 'filesystem { remove deny "~/keys" }'
    status, reply = check(widening)
    (error,) = [each for each in reply["diagnostics"] if each["severity"] == "error"]
    assert (status, error["line"], error["help"]) == (1, 8, f'read "~" ({policy}:2)')
    assert check(widening, f"remove {expectation}")[0] == 0


def test_an_input_must_be_a_folder(sealcell, policy):
    result = sealcell("policy", "explain", policy, "--input", policy, "read", "a")
    assert result.returncode == 2 and "is not a folder" in result.stderr
