"""Each command in the policy author's guide is run as written, and has its effect."""

import re

import pytest
from e2e.guides.reader import Pages

PAGE = Pages("docs/guide/policies.md")
WRITE_POLICY = PAGE.find("cat > report.policy")
TOKEN = "made-up-token-for-a-mock"


@pytest.fixture
def author(reader, internet):
    """A reader who has what the guide's job needs, and has written the guide's policy."""
    reader.install_pyenv()
    reader.write(reader.home / "data/repos.txt", "acme/app\n")
    reader.box.env["FORGE_TOKEN"] = TOKEN
    [_] = reader.run_each(WRITE_POLICY)
    return reader


def test_every_example_has_a_test():
    assert PAGE.examples == PAGE.tested


@PAGE.example(transcript="command not found", block="--with")
def test_the_line_that_a_hint_gives_makes_the_program_work(author, transcript, block):
    assert author.follow(transcript) == 127
    assert block.split("'")[1] in transcript
    assert author.run_each(block) == ["3.99\n"]


@PAGE.example(transcript="--trace --")
def test_a_trace_names_the_denied_file(author, transcript):
    assert author.follow(transcript) == 1


@PAGE.example(block="policy learn")
def test_the_learned_policy_grants_the_file(author, block):
    [_] = author.run_each(block)
    assert author.run("sealcell run --policy draft.policy -- cat ~/data/repos.txt") == "acme/app\n"


@PAGE.example(block="policy check")
def test_the_policy_passes_a_strict_check_and_compiles(author, block):
    checked, compiled = author.run_each(block)
    assert "report.policy: valid" in checked
    assert re.search(r'exec "~/.pyenv" +a bind mount', compiled)
    assert re.search(r"wall 5m +a timer", compiled)


@pytest.mark.parametrize(
    "edit", ['filesystem { read "~" }', 'network { allow "api.example.org" port 443 }']
)
def test_an_expectation_fails_an_edit_that_allows_too_much(author, edit):
    done = author.attempt(f"sealcell policy check report.policy --with '{edit}'")
    assert done.returncode == 1 and "expect deny" in done.stdout


@PAGE.example(transcript="policy explain")
def test_a_denial_is_explained(author, transcript):
    assert author.follow(transcript) == 1


@PAGE.example(block="printenv")
def test_the_server_gets_the_token_and_the_task_does_not(author, internet, block):
    version, reply, variable = author.run_each(block)
    assert (version, reply) == ("Python 3.99\n", "hello")
    assert internet.header_values("Authorization") == [[f"Bearer {TOKEN}"]]
    assert re.fullmatch(r"sealcell_\w+\n", variable) and TOKEN not in variable


@PAGE.example(transcript="-X DELETE")
def test_another_request_never_reaches_the_server(author, internet, transcript):
    author.follow(transcript)
    assert internet.requests == []


@PAGE.example(command="policy diff")
def test_the_diff_lists_what_the_policy_adds(author, command):
    done = author.attempt(command)
    assert done.returncode == 1
    gained = set(re.findall(r"^\+ (\w+) .*\(report.policy:\d+\)$", done.stdout, re.MULTILINE))
    assert gained == {"filesystem", "network", "credentials"}
