"""The control plane, through the unmodified SDKs."""

import re
import textwrap

import pytest

# For AsyncSandbox. Without its awaits, it is for Sandbox.
LIFE = """
    box = await AsyncSandbox.create(metadata={"job": "a b&c=%41"}, envs={"A": "b"}, timeout=500)
    other = await AsyncSandbox.create()
    assert (await box.commands.run("echo $A >f; pwd")).stdout == "/home/user\\n"

    await box.set_timeout(600)
    info = await box.get_info()
    assert (info.template_id, info.state, info.memory_mb) == ("base", "running", 4096)
    assert (info.end_at - info.started_at).total_seconds() >= 600

    pages = AsyncSandbox.list(limit=1)
    found = [(await pages.next_items())[0].sandbox_id for _ in range(2)]
    assert found == [other.sandbox_id, box.sandbox_id] and not pages.has_next

    assert await box.pause() and not await box.is_running()
    query = SandboxQuery(metadata=info.metadata, state=[SandboxState.PAUSED])
    assert len(await AsyncSandbox.list(query).next_items()) == 1
    again = await AsyncSandbox.connect(box.sandbox_id)
    assert (await again.commands.run("cat f")).stdout == "b\\n"

    try:
        await AsyncSandbox.create(network={"allow_out": ["192.0.2.1"], "deny_out": [ALL_TRAFFIC]})
    except SandboxException as error:
        assert "does not support 'allowOut'" in str(error)
    else:
        raise AssertionError("it was created")
    assert await box.kill() and not await box.is_running() and not await box.kill()
"""


@pytest.mark.parametrize("style", ["sync", "async"])
def test_a_sandboxs_life_in_python(e2b, backend, style):
    if style == "sync":
        script = textwrap.dedent(re.sub("await |Async", "", LIFE))
    else:
        life = LIFE.replace(
            "[(await pages.next_items())[0].sandbox_id for _ in range(2)]",
            "[each.sandbox_id for each in await pages.next_items() + await pages.next_items()]",
        )
        script = f"import asyncio\nasync def main():{life}\nasyncio.run(main())"
    e2b.python(f"from e2b import *\n{script}")


def test_a_sandboxs_life_in_javascript(e2b, backend):
    policy = e2b.policy("web", "network { listen 8000 }")
    e2b.serve({"a": {"policies": {"default": "medium", "web": policy}}})
    e2b.node("""
        const metadata = {job: 'a b&c=%41'}, lifecycle = {onTimeout: 'pause', autoResume: true}
        const box = await Sandbox.create('web', {metadata, lifecycle, timeoutMs: 60000})
        await box.commands.run('echo page >index.html')
        await box.setTimeout(600000)
        const info = await box.getInfo()
        assert.deepEqual([info.templateId, info.metadata], ['web', metadata])
        assert.deepEqual(info.lifecycle, lifecycle)

        assert(await box.pause())
        const query = {metadata, state: ['paused', 'running']}
        const [listed] = await Sandbox.list({query}).nextItems()
        assert.deepEqual([listed.sandboxId, listed.state], [box.sandboxId, 'paused'])

        const server = await box.commands.run('python3 -m http.server 8000', {background: true})
        const curl = ['-fsS', '--retry', '100', '--retry-delay', '1', box.getHost(8000)]
        assert.equal(String(require('node:child_process').execFileSync('curl', curl)), 'page\\n')
        await server.disconnect()

        await assert.rejects(Sandbox.create('nope'), /'nope' was not found/)
        await assert.rejects(Sandbox.create({apiKey: 'e2b_00'}), e2b.AuthenticationError)
        await (await Sandbox.connect(box.sandboxId)).kill()
        assert(!await box.isRunning())
        await assert.rejects(Sandbox.connect(box.sandboxId), e2b.SandboxNotFoundError)
    """)


def test_an_upload_and_a_command_each_wake_a_paused_sandbox(e2b):
    e2b.python("""
        from e2b import Sandbox, SandboxException
        box = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
        try:
            box.pause(keep_memory=True)
        except SandboxException as refusal:
            assert "keep_memory" in str(refusal)
        assert box.pause()
        box.files.write("large", bytes(3_000_000))
        assert box.pause()
        assert box.commands.run("wc -c <large").stdout == "3000000\\n"
    """)
