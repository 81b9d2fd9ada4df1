"""Real HTTP/2 and gRPC clients reach a real gRPC server on a credential's host."""

import contextlib
import json
import subprocess

import pytest
from conformance.keep.test_keep_programs import need
from support.backends import where
from support.internet import API, allow, credential, on_namespace_only, refusals, with_network_rules
from support.probe import PYTHON, shell

# The emulated test hosts have no grpcio.
pytestmark = [with_network_rules, pytest.mark.clients, pytest.mark.may_skip("guest")]

PORT = 50051
RULES = [*allow(API, ports=PORT), *credential(f'allow POST "https://{API}:{PORT}/mock.Open/*"')]

# Messages are plain bytes, so neither side needs protobuf.
SERVER = """
import concurrent.futures, sys, grpc
folder, port = sys.argv[1:]

def echo(request, context):
    token = dict(context.invocation_metadata())["authorization"]
    print(token, flush=True)
    context.set_trailing_metadata([("echo", token), ("echo-bin", token.encode())])
    if request == b"compress":
        context.set_compression(grpc.Compression.Gzip)
        request *= 1000
    return request + token.encode()

def chat(requests, context):
    for request in requests:
        yield request.upper()

server = grpc.server(concurrent.futures.ThreadPoolExecutor(4))
methods = {"Echo": grpc.unary_unary_rpc_method_handler(echo),
           "Chat": grpc.stream_stream_rpc_method_handler(chat)}
server.add_generic_rpc_handlers(
    [grpc.method_handlers_generic_handler(name, methods) for name in ("mock.Open", "mock.Admin")])
pair = [open(f"{folder}/site.{kind}", "rb").read() for kind in ("key", "pem")]
server.add_secure_port(f"0.0.0.0:{port}", grpc.ssl_server_credentials([pair]))
server.start()
print("ready", flush=True)
sys.stdin.read()
server.stop(0).wait()
"""
CLIENT = """
import json, os, queue, sys, grpc
channel = grpc.secure_channel(sys.argv[1], grpc.ssl_channel_credentials())
echo = channel.unary_unary("/mock.Open/Echo")
reply, call = echo.with_call(b"hi ")
trailers = dict(call.trailing_metadata())
seen = {"reply": reply.decode(), "trailers": [trailers["echo"], trailers["echo-bin"].hex()]}
seen["compressed"] = echo(b"compress")[8000:].decode()
seen["large"] = len(echo(b"x" * 3000000)) - len(reply[3:])

# Each message is sent only after the answer to the last.
words = queue.Queue()
answers = channel.stream_stream("/mock.Open/Chat")(iter(words.get, None))
seen["chat"] = [words.put(word) or next(answers).decode() for word in (b"one", b"two")]
try:
    channel.unary_unary("/mock.Admin/Echo")(b"", metadata=[("authorization", os.environ["TOKEN"])])
except grpc.RpcError as error:
    seen["refusal"] = [error.code().name, error.details()]
words.put(None)
seen["end"] = [list(answers), answers.code().name]
print(json.dumps(seen))
"""


@pytest.fixture
def grpc_server(box, internet, secret):
    pytest.importorskip("grpc")
    box.env["TOKEN"] = secret
    command = [*internet.network.enter, PYTHON, "-c", SERVER, internet.folder, str(PORT)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as server, contextlib.closing(server.stdin):
        assert server.stdout.readline() == "ready\n"
        yield server


def test_curl_speaks_http2(box, grpc_server, secret):
    need("curl")
    script = r"""
        call() {
            printf '\0\0\0\0\2hi' | curl -sS --http2 -H 'te: trailers' --data-binary @- "$@"
        }
        call -H 'content-type: application/grpc' -w ' %{http_version}\n' $1/mock.Open/Echo |
            tail -c +6
        call -H "authorization: $TOKEN" -o /dev/null -w '%{http_code} %{http_version}' $1/other
    """
    output = box.output(shell(script, f"https://{API}:{PORT}"), *RULES)
    assert output == f"hiBearer {'*' * len(secret)} 2\n403 2"
    assert grpc_server.stdout.readline() == f"Bearer {secret}\n"


# A microVM has programs of its own, and grpcio is not among them.
@where(lambda backend: backend.network_rules and backend.name != "microvm")
def test_grpc_calls_and_streams_work_and_a_refusal_is_readable(box, grpc_server, secret):
    result = box.result([PYTHON, "-c", CLIENT, f"{API}:{PORT}"], *RULES)
    seen, masked = json.loads(result["stdout"]), "Bearer " + "*" * len(secret)
    assert seen["reply"] == f"hi {masked}" and seen["compressed"] == masked
    assert seen["trailers"][0] == masked and secret.encode().hex() not in seen["trailers"][1]
    assert (seen["large"], seen["chat"], seen["end"]) == (3000000, ["ONE", "TWO"], [[], "OK"])
    assert seen["refusal"][0] == "PERMISSION_DENIED" and "(out_of_scope)" in seen["refusal"][1]
    assert list(refusals(result, "credential")) == [f"forge POST {API}:{PORT}"]
    assert grpc_server.stdout.readline() == f"Bearer {secret}\n"


@on_namespace_only
def test_a_recording_says_why_it_cannot_hold_grpc(box, grpc_server):
    result = box.result([PYTHON, "-c", CLIENT, f"{API}:{PORT}"], "--record", *RULES, status=1)
    assert "UNAVAILABLE" in result["stderr"]
    assert "(no_http2): the client speaks only HTTP/2: a recording holds" in result["stderr"]
