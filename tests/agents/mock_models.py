"""Mocks of the three model APIs. Each plays one turn: fix sum.py, run the tests, report on them.

A mock takes its next step from the number of tool results in the conversation.
"""

import json
import re
import secrets
from urllib.parse import urlsplit

from agents.mock_logins import login_replies
from support.mock_site import Request, Site
from wsproto import WSConnection
from wsproto.connection import SERVER
from wsproto.events import AcceptConnection, TextMessage

PROMPT = "Fix the sum and run the tests"
BEFORE, AFTER = "    return a - b", "    return a + b"
TEST_COMMAND = "sh run_tests.sh"


def report(results):
    """The model's last words repeat the verdict that the agent got from the tests."""
    verdict = re.search(r"tests-(passed|failed)", json.dumps(results[-1]))
    return f"Verdict:{verdict[1]}" if verdict else f"No verdict in {results}"


def anthropic(request, project):
    path = f"{project}/sum.py"
    calls = [
        ("Read", {"file_path": path}),
        ("Edit", {"file_path": path, "old_string": BEFORE, "new_string": AFTER}),
        ("Bash", {"command": TEST_COMMAND}),
    ]
    blocks = [block for message in request["messages"] for block in message["content"]]
    results = [each for each in blocks if isinstance(each, dict) and each["type"] == "tool_result"]
    has_tools = any(tool["name"] == "Bash" for tool in request.get("tools", []))
    if has_tools and len(results) < len(calls):
        name, arguments = calls[len(results)]
        block = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        stop = "tool_use"
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": report(results) if has_tools else "A title"}
        stop = "end_turn"
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{secrets.token_hex(8)}", "type": "message", "role": "assistant"}
    message |= {"model": request["model"], "content": [], "usage": usage}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(request):
    patch = f"*** Begin Patch\n*** Update File: sum.py\n@@\n-{BEFORE}\n+{AFTER}\n*** End Patch\n"
    command = {"cmd": TEST_COMMAND, "yield_time_ms": 30000}
    # Its models call tools from JavaScript, which another program of the package runs.
    calls = [
        f"text(await tools.apply_patch({json.dumps(patch)}))",
        f"text(await tools.exec_command({json.dumps(command)}))",
    ]
    results = [each for each in request["input"] if each.get("type", "").endswith("_call_output")]
    if len(results) < len(calls):
        item = {"type": "custom_tool_call", "name": "exec", "input": calls[len(results)]}
        item["call_id"] = f"call_{len(results)}"
    else:
        content = [{"type": "output_text", "text": report(results)}]
        item = {"type": "message", "role": "assistant", "content": content}
    response = {"id": f"resp_{secrets.token_hex(8)}"}
    # A request that only warms the connection up gets no output.
    output = [{"type": "response.output_item.done", "item": item}] * request.get("generate", True)
    return [
        {"type": "response.created", "response": response},
        *output,
        {"type": "response.completed", "response": response},
    ]


def google(request, project):
    edit = {"file_path": f"{project}/sum.py", "old_string": BEFORE, "new_string": AFTER}
    calls = [
        {"name": "replace", "args": {**edit, "instruction": PROMPT}},
        {"name": "run_shell_command", "args": {"command": TEST_COMMAND}},
    ]
    parts = [part for content in request["contents"] for part in content["parts"]]
    results = [part for part in parts if "functionResponse" in part]
    if "tools" not in request:
        # Gemini CLI chooses a model by this answer.
        part = {"text": json.dumps({"complexity_reasoning": "A sum", "complexity_score": 1})}
    elif len(results) < len(calls):
        part = {"functionCall": calls[len(results)]}
    else:
        part = {"text": report(results)}
    return {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


class ModelSite(Site):
    """Its `server` is the Rig."""

    def receive_messages(self, websocket):
        text = ""
        while data := self.rfile.read1():
            websocket.receive_data(data)
            for event in websocket.events():
                if isinstance(event, TextMessage):
                    text += event.data
                    if event.message_finished:
                        yield text
                        text = ""

    def serve_codex(self):
        """Codex uses a WebSocket, on which a request may hold only what is new since the last."""
        websocket, history = WSConnection(SERVER), []
        headers = [(name.encode(), value.encode()) for name, value in self.headers.items()]
        websocket.initiate_upgrade_connection(headers, self.path)
        self.wfile.write(websocket.send(AcceptConnection()))
        for text in self.receive_messages(websocket):
            self.server.requests.append(Request("GET", self.path, self.headers, text.encode()))
            request = json.loads(text)
            history = (history if request.get("previous_response_id") else []) + request["input"]
            for event in openai({**request, "input": history}):
                self.wfile.write(websocket.send(TextMessage(json.dumps(event))))
        self.close_connection = True

    def serve_claude(self, request):
        events = anthropic(request, self.server.project)
        self.reply_events(f"event: {each['type']}\ndata: {json.dumps(each)}" for each in events)

    def serve_gemini(self, request):
        # The API for logins wraps the same request and reply.
        reply = google(request.get("request", request), self.server.project)
        reply = {"response": reply} if "request" in request else reply
        if "alt=sse" in self.path:
            self.reply_events([f"data: {json.dumps(reply)}"])
        else:
            self.reply_json(reply)

    def reply_events(self, events):
        body = "".join(f"{event}\n\n" for event in events)
        self.reply(body.encode(), {"Content-Type": "text/event-stream"})

    def reply_json(self, value, status=200):
        self.reply(json.dumps(value).encode(), {"Content-Type": "application/json"}, status)

    def answer(self):
        body = self.read_body()
        self.server.requests.append(Request(self.command, self.path, self.headers, body))
        url = self.headers["Host"] + urlsplit(self.path).path
        if url == "api.anthropic.com/v1/messages":
            self.serve_claude(json.loads(body))
        elif url.endswith("/responses") and "Upgrade" in self.headers:
            self.serve_codex()
        elif url.endswith((":generateContent", ":streamGenerateContent")):
            self.serve_gemini(json.loads(body))
        elif url in (replies := login_replies(self.server.key)):
            self.reply_json(replies[url])
        else:
            self.reply_json({}, 404)

    do_GET = do_HEAD = do_POST = answer
