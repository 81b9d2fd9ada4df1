"""One turn of an agent of the OpenAI Agents SDK, in an E2B sandbox, against a mock of the model.

The model fixes sum.py, runs the tests, and repeats what they printed.
"""

import asyncio
import http.server
import json
import os
import threading

PATCH = "*** Begin Patch\n*** Update File: sum.py\n@@\n-print(5 - 3)\n+print(5 + 3)\n*** End Patch"
CALLS = [
    {"type": "custom_tool_call", "name": "apply_patch", "input": PATCH},
    {
        "type": "function_call",
        "name": "exec_command",
        "arguments": json.dumps({"cmd": "echo sum=$(python3 sum.py)", "yield_time_ms": 30000}),
    },
]


class Model(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        results = [each for each in request["input"] if "call_output" in each.get("type", "")]
        if len(results) < len(CALLS):
            item = {**CALLS[len(results)], "call_id": f"call_{len(results)}"}
        else:
            content = [{"type": "output_text", "text": results[-1]["output"], "annotations": []}]
            item = {"type": "message", "role": "assistant", "content": content}
        output = [{**item, "id": f"item_{len(results)}", "status": "completed"}]
        body = json.dumps({"id": "resp_1", "object": "response", "output": output}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


async def take_turn():
    from agents import RunConfig, Runner
    from agents.extensions.sandbox import E2BSandboxClient, E2BSandboxClientOptions
    from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
    from agents.sandbox.entries import File

    manifest = Manifest(entries={"sum.py": File(content=b"print(5 - 3)\n")})
    agent = SandboxAgent(name="fixer", model="mock", default_manifest=manifest)
    options = E2BSandboxClientOptions(sandbox_type="e2b")
    sandbox = SandboxRunConfig(client=E2BSandboxClient(), options=options)
    config = RunConfig(sandbox=sandbox, tracing_disabled=True)
    print((await Runner.run(agent, "Fix the sum", run_config=config)).final_output)


if __name__ == "__main__":
    model = http.server.HTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{model.server_port}/v1"
    os.environ["OPENAI_API_KEY"] = "made-up"
    asyncio.run(take_turn())
