"""The control plane, through the unmodified SDKs."""


def test_python_creates_and_kills(e2b, backend):
    e2b.python("""
        from e2b import Sandbox
        box = Sandbox.create(metadata={"a": "b"}, envs={"A": "b"})
        assert box.is_running()
        assert box.kill()
        assert not box.is_running() and not box.kill()
    """)


def test_javascript_creates_and_kills(e2b, backend):
    e2b.node("""
        const box = await Sandbox.create()
        assert(await box.isRunning())
        await box.kill()
        assert(!await box.isRunning())
    """)
