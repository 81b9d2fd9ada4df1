"""The official Python SDK as a client. It takes and prints what mcp_client.cjs does."""

import asyncio
import json
import sys

import mcp.client.session
from mcp import Client, StdioServerParameters


async def main(server, revision, calls, connections):
    got = {"results": [], "errors": [], "progress": 0}

    async def on_progress(progress, total, message):
        got["progress"] += 1

    async def on_message(message):
        if isinstance(message, Exception):
            got["errors"].append(str(message))

    mode = revision if revision in ("auto", "2026-07-28") else "legacy"
    if mode == "legacy":
        # The SDK has no option for the revision that its handshake offers.
        mcp.client.session.LATEST_HANDSHAKE_VERSION = revision
    for _ in range(connections):
        command = StdioServerParameters(**server)
        async with Client(command, mode=mode, message_handler=on_message) as client:
            got["revision"] = client.protocol_version
            got["tools"] = [tool.name for tool in (await client.list_tools()).tools]
            for call in calls:
                result = await client.call_tool(**call, progress_callback=on_progress)
                got["results"].append(result.model_dump(mode="json", by_alias=True))
    print(json.dumps(got))


if __name__ == "__main__":
    asyncio.run(main(**json.loads(sys.argv[1])))
