"""Method rules, denials, "*" and `listen`, in the tools that read a policy."""

import json

import pytest

MEDIUM = 'extends "medium"\n'
RULES = """network {
    allow GET, HEAD "https://mirror.example.org:8443/simple/*" at "10.0.0.0/8"
    allow "*" port 443
    deny "*.paste.example"
    listen 3000
}
"""
SIMPLE = "https://mirror.example.org:8443/simple/a"


@pytest.fixture
def policy(sealcell, tmp_path, monkeypatch):
    """Runs a `policy` command on files with these texts."""
    monkeypatch.chdir(tmp_path)

    def run(command, *texts, args=()):
        names = [f"{number}.policy" for number in range(len(texts))]
        for name, text in zip(names, texts):
            (tmp_path / name).write_text(MEDIUM + text)
        return json.loads(sealcell("policy", command, *names, "--json", *args).stdout)

    return run


def network(*lines):
    return f"network {{ {'; '.join(lines)} }}\n"


@pytest.mark.parametrize(
    "query, allowed, line, is_curable",
    [
        (f"request HEAD {SIMPLE}?q=1", True, 3, False),
        (f"request PUT {SIMPLE}", False, None, True),
        (f"request GET {SIMPLE}?_method=PUT", False, None, True),
        (f"request GET {SIMPLE}/../../b", False, None, True),
        (f"request GET {SIMPLE.replace('https', 'http')}", False, None, True),
        ("connect mirror.example.org:8443", True, 3, False),
        ("request PUT https://example.com/", True, 4, False),
        ("connect a.b.paste.example:443", False, 5, False),
        ("connect localhost:443", False, None, True),
        ("connect 8.8.8.8:443", False, None, True),
        ("connect 169.254.169.254:443", False, None, False),
        ("credential GET https://example.com/", False, None, False),
        ("listen 3000", True, 6, False),
        ("listen 3001", False, None, True),
    ],
)
def test_explain_names_the_rule_or_the_line_that_would_allow_it(
    policy, query, allowed, line, is_curable
):
    answer = policy("explain", RULES, args=query.split())
    assert (answer["allowed"], (answer["source"] or {}).get("line")) == (allowed, line)
    assert bool(answer["allow_with"]) == is_curable
    if is_curable:
        assert policy("explain", RULES + answer["allow_with"], args=query.split())["allowed"]


@pytest.mark.parametrize(
    "line, query",
    [
        ('remove deny "*.paste.example"', "connect a.paste.example:443"),
        ('remove allow HEAD "https://mirror.example.org:8443/simple/*"', f"request HEAD {SIMPLE}"),
        ('remove allow "mirror.example.org"', f"request GET {SIMPLE}"),
        ("remove listen 3000", "listen 3000"),
    ],
)
def test_remove_drops_each_kind_of_rule(policy, line, query):
    before = policy("explain", RULES, args=query.split())
    after = policy("explain", RULES, args=[*query.split(), "--with", network(line)])
    assert {before["allowed"], after["allowed"]} == {True, False}


@pytest.mark.parametrize(
    "rule, kind, holds",
    [
        ('allow "a.example" port 443', "request", False),
        ('allow "a.example" port 443', "credential", True),
        ('allow GET "https://a.example/*"', "request", True),
    ],
)
def test_expect_deny_request_holds_only_if_it_does_not_leave(policy, rule, kind, holds):
    text = 'credential c { from env "T"; header "X" "{}"; allow GET "https://a.example/*" }\n'
    text += f'expect deny {kind} PUT "https://a.example/upload"\n'
    assert policy("check", network(rule) + text)["valid"] == holds


@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_a_request_that_one_of_localhosts_addresses_allows_is_not_called_denied(policy, method):
    rules = network(
        'allow GET "http://localhost/*" at "::1"', 'allow PUT "http://localhost/*" at "127.0.0.1"'
    )
    assert policy("explain", rules, args=["request", method, "http://localhost/"])["allowed"]


@pytest.mark.parametrize(
    "text, words",
    [
        (network('allow "*" port 443 at "10.0.0.0/8"'), "takes no 'at'"),
        (network('allow GET "https://*/*" at "10.0.0.0/8"'), "takes no 'at'"),
        (network('allow GET "a.example/*"'), "starts with https:// or http://"),
        (network('allow FETCH "https://a.example/"'), "an HTTP method"),
        (network('allow GET "https://a.example/%2e%2e/*"'), "not a plain path"),
        (network('deny "a.example" at "10.0.0.0/8"'), "'at'"),
        (network("listen 0"), "from 1 to 65535"),
        ('credential c { allow GET "https://*/" }', "cannot be for every host"),
        (network('allow "a.b.example" port 1', 'deny "*.b.example"'), "is never reached"),
        (network('allow "*" port 443', 'allow GET "https://a.example/"'), "limits nothing"),
        (network('allow GET "http://10.0.0.1/"'), "is not public"),
    ],
)
def test_a_mistake_is_named(policy, text, words):
    (diagnostic,) = policy("check", text)["diagnostics"]
    assert words in diagnostic["message"]


@pytest.mark.parametrize(
    "block, last_methods",
    [("network", "OPTIONS or WEBSOCKET"), ("credential c", "DELETE or OPTIONS")],
)
def test_an_unknown_method_gets_those_that_its_block_takes(policy, block, last_methods):
    text = f'{block} {{ allow SUBSCRIBE "https://a.example/" }}'
    assert policy("check", text)["diagnostics"][0]["help"].endswith(last_methods)


@pytest.mark.parametrize(
    "rule, has_layer",
    [('allow "*" port 443', False), ('allow GET "https://*/*"', False), ('deny "*"', True)],
)
def test_any_host_costs_the_network_layer(sealcell, tmp_path, rule, has_layer):
    (tmp_path / "p.policy").write_text(MEDIUM + network(rule))
    summary = sealcell("policy", "check", tmp_path / "p.policy").stdout
    assert ("5 of 5 layers" if has_layer else "4 of 5 layers") in summary


ANY, GET = 'allow "*" port 443', 'allow GET "https://a.example/x/*"'


@pytest.mark.parametrize(
    "old, new, gained",
    [
        ([ANY], [GET, 'deny "b.example"'], []),
        ([GET], ['allow "a.example" port 443'], ["request TRACE https://a.example/"]),
        ([GET], ['allow GET "https://a.example/*"'], ["request GET https://a.example/x"]),
        ([ANY, 'deny "*.b.example"'], [ANY], ["connect x.b.example:443"]),
        ([ANY, 'deny "*.b.example"'], [ANY, 'deny "*.example" port 443'], []),
        ([ANY, 'deny "8.8.8.8"'], [ANY], ["connect x.example:443 at 8.8.8.8"]),
        ([ANY, f'{GET} at "10.0.0.0/8"'], ['allow "a.example" port 443 at "10.0.0.1"'],
         ["request TRACE https://a.example/ at 10.0.0.1"]),
        ([], ['deny "a.example"'], []),
    ],
)
def test_diff_gives_an_example_of_each_gain(policy, old, new, gained):
    reply = policy("diff", network(*old), network(*new))
    assert [gain["what"] for gain in reply["gained"]] == gained


@pytest.mark.parametrize(
    "rule, version",
    [('allow "*.example" port 1', 3), (ANY, 4), (GET, 4), ('deny "a.example"', 4), ("listen 1", 4)],
)
def test_only_a_newer_rule_raises_the_snapshots_format(policy, rule, version):
    assert policy("compile", network(rule))["snapshot"]["v"] == version


SOCKET = "https://a.example/socket"


@pytest.mark.parametrize("scope, is_given", [("GET", True), ("POST", False)])
def test_a_websocket_gets_the_credential_of_a_get(policy, scope, is_given):
    text = network(f'allow WEBSOCKET "{SOCKET}"')
    text += f'credential c {{ from env "T"; header "X" "{{}}"; allow {scope} "{SOCKET}" }}\n'
    answer = policy("explain", text, args=["credential", "WEBSOCKET", SOCKET])
    assert answer["allowed"] == is_given
    assert is_given or f'allow GET "{SOCKET}"' in answer["allow_with"]
    expectation = f'expect deny credential WEBSOCKET "{SOCKET}"\n'
    assert policy("check", text + expectation)["valid"] != is_given


@pytest.mark.parametrize("ours", ["GET", "WEBSOCKET"])
@pytest.mark.parametrize("theirs", ["GET", "WEBSOCKET"])
def test_a_ceiling_tells_a_websocket_from_a_get(policy, tmp_path, ours, theirs):
    (tmp_path / "ceiling.policy").write_text(MEDIUM + network(f'allow {theirs} "{SOCKET}"'))
    text = 'within "./ceiling.policy"\n' + network(f'allow {ours} "{SOCKET}"')
    assert policy("check", text)["valid"] == (ours == theirs)


def test_a_ceiling_bounds_the_credential_of_a_websocket(policy, tmp_path):
    def lines(scope):
        credential = f'credential c {{ from env "T"; header "X" "{{}}"; allow {scope} "{SOCKET}" }}'
        return network(f'allow POST, WEBSOCKET "{SOCKET}"') + credential + "\n"

    (tmp_path / "ceiling.policy").write_text(MEDIUM + lines("POST"))
    assert policy("check", 'within "./ceiling.policy"\n' + lines("POST"))["valid"]
    assert not policy("check", 'within "./ceiling.policy"\n' + lines("GET, POST"))["valid"]
