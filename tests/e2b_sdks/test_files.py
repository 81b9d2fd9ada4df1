"""Files, through the unmodified SDKs."""

import textwrap

import pytest

# For AsyncSandbox. Without its awaits, it is for Sandbox.
FILES = """
    box = await AsyncSandbox.create()
    files = box.files
    data = bytes(range(256)) * 4096
    for options in ({}, {"gzip": True}, {"use_octet_stream": True}):
        assert (await files.write("d/é f", data, **options)).path == "/home/user/d/é f"
        assert await files.read("d/é f", format="bytes") == data
    await files.write_files([{"path": "d/a", "data": "1"}, {"path": "d/b\\\\c", "data": ""}])
    assert [entry.name for entry in await files.list("d")] == ["a", "b\\\\c", "é f"]
    assert await files.make_dir("e") and not await files.make_dir("e")
    assert (await files.rename("d/a", "e/a")).size == 1
    await files.remove("d")
    assert not await files.exists("d")
    assert urlopen(box.download_url("e/a", use_signature_expiration=60)).read() == b"1"
    try:
        await files.read("d/a")
    except FileNotFoundException:
        pass
    else:
        raise AssertionError("it was read")
"""
WATCHES = {
    "sync": """
    watch = files.watch_dir("e")
    files.write("e/a", "2")
    [event] = watch.get_new_events()
    watch.stop()
""",
    "async": """
    events = asyncio.Queue()
    watch = await files.watch_dir("e", events.put_nowait)
    await files.write("e/a", "2")
    event = await events.get()
    await watch.stop()
""",
}
END = """
    assert (event.name, event.type) == ("a", FilesystemEventType.WRITE)
    await box.kill()
"""


@pytest.mark.parametrize("style", ["sync", "async"])
def test_files_in_python(e2b, backend, style):
    start = "import asyncio\nfrom urllib.request import urlopen\nfrom e2b import *\n"
    body = FILES + WATCHES[style] + END
    if style == "sync":
        e2b.python(start + textwrap.dedent(body).replace("await ", "").replace("Async", ""))
    else:
        e2b.python(f"{start}async def main():{body}\nasyncio.run(main())")


def test_files_in_javascript(e2b, backend):
    e2b.node(
        """
        const box = await Sandbox.create(), {files} = box
        const batch = [...Array(100).keys()].map(i => ({path: `d/${i}`, data: `${i}`}))
        for (const options of [{}, {gzip: true}])
            assert.equal((await files.write(batch, options)).length, 100)
        assert.equal((await files.list('.', {depth: 2})).length, 101)
        await files.write('streamed', new Blob(['a', 'b']).stream())
        const stream = await files.read('streamed', {format: 'stream'})
        assert.equal(await new Response(stream).text(), 'ab')

        let onEvent
        const seen = new Promise(resolve => { onEvent = resolve })
        const watch = await files.watchDir('.', onEvent, {recursive: true})
        const body = new FormData()
        body.append('file', new Blob(['signed']), 'ignored')
        assert.ok((await fetch(await box.uploadUrl('d/7'), {method: 'POST', body})).ok)
        const {type, name} = await seen
        assert.deepEqual([type, name], ['write', 'd/7'])
        await assert.rejects(files.write('m', '', {metadata: {a: 'b'}}), /metadata/i)
        await watch.stop()
        await assert.rejects(files.getInfo('missing'), e2b.FileNotFoundError)
        await box.kill()
        """
    )
