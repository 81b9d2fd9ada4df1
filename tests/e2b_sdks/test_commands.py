"""Commands, terminals and git, through the SDKs."""


def test_python_runs_commands(e2b, backend):
    e2b.python("""
        from e2b import CommandExitException, Sandbox, TimeoutException
        from unittest import TestCase

        raises = TestCase().assertRaises
        box = Sandbox.create()
        done = box.commands.run("echo $A $PWD; echo é >&2", envs={"A": "b"}, cwd="/tmp")
        assert (done.stdout, done.stderr, done.exit_code) == ("b /tmp\\n", "é\\n", 0), done
        with raises(CommandExitException) as failed:
            box.commands.run("exit 7")
        assert failed.exception.exit_code == 7

        cat = box.commands.run("cat", background=True, stdin=True)
        cat.disconnect()
        assert [each.args for each in box.commands.list()] == [["-l", "-c", "cat"]]
        again = box.commands.connect(cat.pid)
        box.commands.send_stdin(cat.pid, "typed")
        box.commands.close_stdin(cat.pid)
        assert again.wait().stdout == "typed"
        assert box.commands.kill(cat.pid) is False

        with raises(TimeoutException):
            box.commands.run("sleep 60", timeout=0.3)
        sleeper = box.commands.run("sleep 60", background=True)
        box.kill()
        with raises(TimeoutException) as gone:
            sleeper.wait()
        assert "sandbox was killed" in str(gone.exception), gone.exception
    """)


def test_async_python_runs_many_commands_and_a_terminal(e2b, backend):
    e2b.python("""
        import asyncio
        from e2b import AsyncSandbox, PtySize

        async def main():
            box = await AsyncSandbox.create()
            results = await asyncio.gather(*(box.commands.run(f"echo {i}") for i in range(20)))
            assert [int(each.stdout) for each in results] == list(range(20))
            screen = bytearray()
            shell = await box.pty.create(PtySize(rows=24, cols=80), screen.extend)
            await box.pty.resize(shell.pid, PtySize(rows=40, cols=120))
            await box.pty.send_stdin(shell.pid, b"stty size; exit\\n")
            await shell.wait()
            assert b"40 120" in screen, screen
            await box.kill()

        asyncio.run(main())
    """)


def test_javascript_runs_commands_a_terminal_and_git(e2b, backend):
    e2b.node("""
        const box = await Sandbox.create()
        let heard = ''
        await box.commands.run('seq 100000', {onStdout: text => { heard += text }})
        assert.equal(heard.split('\\n').length, 100001)
        await assert.rejects(box.commands.run('exit 7'), {exitCode: 7})
        await assert.rejects(box.commands.run('true', {cwd: '/nowhere'}), e2b.InvalidArgumentError)
        await assert.rejects(box.commands.connect(99999), e2b.NotFoundError)

        const shell = await box.pty.create({rows: 24, cols: 80, onData() {}})
        assert.equal(await box.pty.kill(shell.pid), true)
        await assert.rejects(shell.wait(), {exitCode: -1})

        await box.git.init('/home/user/repo', {initialBranch: 'main'})
        await box.commands.run('touch repo/new')
        assert.equal((await box.git.status('/home/user/repo')).untrackedCount, 1)

        const sleeper = await box.commands.run('sleep 60', {background: true})
        await box.kill()
        await assert.rejects(sleeper.wait(), /sandbox was killed/)
    """)
