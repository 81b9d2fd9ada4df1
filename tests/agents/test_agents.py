"""The real agents under `sealcell agent`, with no line added to their policies.

A turn fails if the agent asks a question, is refused anything, or leaves its key in a file.
"""

import json
import secrets
import shlex

import pytest
from agents.mock_models import AFTER, PROMPT
from agents.rig import KEY_VARIABLES, PROJECT_FILES, Rig
from agents.screen import Screen
from support import pace
from support.backends import BACKENDS

pytestmark = pytest.mark.agents

HEADLESS = {"claude": ["-p"], "codex": ["exec"], "gemini": ["-p"]}
# What each shows once it waits for a prompt, and has no question of its own.
READY = {
    "claude": "bypass permissions on",
    "codex": r"default · /",
    "gemini": "Type your message",
}
# A project's settings that ask for each agent's own sandbox, which could not start.
OWN_SANDBOXES = {
    ".claude/settings.json": '{"sandbox": {"enabled": true, "failIfUnavailable": true}}',
    ".codex/config.toml": 'sandbox_mode = "workspace-write"',
    ".gemini/settings.json": '{"tools": {"sandbox": "docker"}}',
}
# For each step of a login: what the screen shows, and the keys that answer it.
LOGIN_STEPS = {
    "claude": [
        ("Not logged in", ["/login", "Enter"]),
        ("Select login method", ["Enter"]),
        ("Paste code", ["code#state", "Enter"]),
        ("Login successful", ["Enter"]),
    ],
    "codex": [("Sign in with ChatGPT", ["2"]), ("Signed in", ["Enter"])],
    "gemini": [
        ("Enter Gemini API Key", ["Escape"]),
        ("How would you like to authenticate", ["1"]),
        ("authorization code", ["code", "Enter"]),
    ],
}
VERDICT = "Verdict:passed"


@pytest.fixture(params=list(KEY_VARIABLES))
def agent(request):
    return request.param


@pytest.fixture(
    params=[each for each in BACKENDS if each.name in ("namespace", "gvisor")],
    ids=lambda each: each.name,
)
def backend(request, monkeypatch):
    monkeypatch.setattr(pace, "of_backend", request.param.slowdown)
    return request.param.name


@pytest.fixture
def rig(agent):
    with Rig(agent) as rig:
        yield rig
        rig.assert_nothing_left()


def run_headless(rig, *options):
    arguments = [*options, rig.agent, *HEADLESS[rig.agent], PROMPT]
    return json.loads(rig.output(rig.program, "agent", "--json", *arguments))


def start(screen, *options):
    rig = screen.rig
    screen.clear()
    screen.enter(f"{shlex.join([rig.program, 'agent', *options, rig.agent])}; echo end=$?")


def take_a_turn_and_leave(screen):
    screen.expect(READY[screen.rig.agent])
    screen.enter(PROMPT)
    screen.expect(VERDICT)
    screen.enter("/exit")
    assert screen.expect(r"end=(\d+)")[1] == "0"
    assert "sealcell project undo" in screen.text()


def assert_turn_was_done(rig):
    assert AFTER in (rig.project / "sum.py").read_text()
    assert rig.output("git", "status", "--porcelain") == " M sum.py\n"
    to_model = [each for each in rig.requests if PROMPT.encode() in each.body]
    assert to_model and all(rig.key in str(each.headers) for each in to_model)
    assert list(rig.home.glob(f".{rig.agent}*")) == []


def files_with_the_key(rig):
    """The tests leave their environment in the project, and the agent its state under the home."""
    assert "SEALCELL_WORKSPACE" in (rig.project / "environment.log").read_text()
    files = [path for top in (rig.project, rig.home) for path in top.rglob("*") if path.is_file()]
    return [path for path in files if rig.key.encode() in path.read_bytes()]


def assert_nothing_was_refused(result):
    assert (result["denials"], result.get("protected")) == ([], None)


def assert_neither_task_was_refused_anything(rig):
    first, second = (each for each in rig.records() if "denials" in each and "state" in each)
    assert_nothing_was_refused(first)
    assert_nothing_was_refused(second)


def undo(rig):
    rig.output(rig.program, "project", "undo")
    assert (rig.project / "sum.py").read_text() == PROJECT_FILES["sum.py"]


def test_an_agent_edits_a_file_and_runs_the_tests(rig, backend):
    rig.commit(OWN_SANDBOXES)
    result = run_headless(rig, "--backend", backend)
    assert (result["backend"], result["stdout"].strip()) == (backend, VERDICT)
    assert_turn_was_done(rig)
    assert_nothing_was_refused(result)
    assert files_with_the_key(rig) == []
    assert f"+{AFTER}" in rig.output(rig.program, "project", "diff")
    undo(rig)


def test_an_agent_works_in_a_terminal_twice_and_asks_nothing(rig, backend):
    with Screen(rig) as screen:
        for _ in range(2):
            start(screen, "--backend", backend)
            take_a_turn_and_leave(screen)
            assert_turn_was_done(rig)
            assert files_with_the_key(rig) == []
            undo(rig)
    assert_neither_task_was_refused_anything(rig)


@pytest.mark.parametrize(
    "agent, variable", [("claude", "CLAUDE_CODE_OAUTH_TOKEN"), ("codex", "CODEX_API_KEY")]
)
def test_an_agents_other_key_stays_outside_too(rig, variable):
    rig.env[variable] = rig.env.pop(KEY_VARIABLES[rig.agent])
    result = run_headless(rig)
    assert result["stdout"].strip() == VERDICT
    assert_turn_was_done(rig)
    assert_nothing_was_refused(result)
    assert files_with_the_key(rig) == []


def test_what_a_subcommand_saves_is_there_for_the_next_task(rig):
    name = f"server-{secrets.token_hex(4)}"
    scope = [] if rig.agent == "codex" else ["--scope", "user"]
    rig.output(rig.program, "agent", rig.agent, "mcp", "add", *scope, name, "true")
    result = json.loads(rig.output(rig.program, "agent", "--json", rig.agent, "mcp", "list"))
    assert name in result["stdout"] + result["stderr"]


def test_a_login_is_asked_for_once_and_its_token_is_in_the_agents_home(rig):
    del rig.env[KEY_VARIABLES[rig.agent]]
    with Screen(rig) as screen:
        for steps in LOGIN_STEPS[rig.agent], []:
            start(screen)
            for question, keys in steps:
                screen.expect(question)
                screen.press(*keys)
            take_a_turn_and_leave(screen)
            assert_turn_was_done(rig)
            [file] = files_with_the_key(rig)
            assert file.is_relative_to(rig.home / ".local/share/sealcell/homes")
            undo(rig)
    assert_neither_task_was_refused_anything(rig)
