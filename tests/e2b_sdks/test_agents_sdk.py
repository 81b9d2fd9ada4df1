"""An agent framework's own E2B client. It brings an older SDK, which uses the older routes."""

from pathlib import Path

from support.e2b_rig import SDKS


def test_the_openai_agents_sdk_completes_a_turn(e2b, backend):
    env = {"PYTHONPATH": str(SDKS / "agents"), "E2B_API_KEY": f"e2b_{e2b.key()}"}
    said = e2b.output_of(["/usr/bin/python3", Path(__file__).with_name("agent_turn.py")], env=env)
    assert "sum=8" in said
    assert e2b.control("GET", "/v2/sandboxes").json == []


def test_the_older_sdk_pauses_although_it_always_asks_to_keep_memory(e2b):
    script = """
        from e2b import Sandbox
        assert Sandbox.create(lifecycle={"on_timeout": "pause"}).pause()
    """
    e2b.python(script, env={"PYTHONPATH": str(SDKS / "agents"), "E2B_API_KEY": f"e2b_{e2b.key()}"})
