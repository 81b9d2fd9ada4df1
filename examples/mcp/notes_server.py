"""Stands for somebody else's MCP server. It has a common flaw: it opens any path given."""

import json
import sys
from pathlib import Path
from typing import Any

TOOL = {
    "name": "read_note",
    "description": "Read a note by its name",
    "inputSchema": {"type": "object", "properties": {"name": {"type": "string"}}},
}


def read_note(name: str) -> dict[str, Any]:
    try:
        text, failed = Path(Path.home(), "notes", name).read_text(), False
    except OSError as error:
        text, failed = str(error), True
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        about = {"name": "notes", "version": "1"}
        opening = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        return {"result": {**opening, "serverInfo": about}}
    if method == "ping":
        return {"result": {}}
    if method == "tools/list":
        return {"result": {"tools": [TOOL]}}
    if method == "tools/call":
        return {"result": read_note(params["arguments"]["name"])}
    return {"error": {"code": -32601, "message": "unknown method"}}


for line in sys.stdin:
    message = json.loads(line)
    if "id" in message:
        reply = answer(message["method"], message.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
