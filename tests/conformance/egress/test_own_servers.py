"""A task with network rules reaches its own servers, and the host's only where a rule says so."""

import socket

from support.backends import where
from support.internet import SITE, allow, on_namespace_only
from support.network import was_reached
from support.probe import PYTHON

HOSTS = ["localhost", "127.0.0.1", "127.0.0.2", "0.0.0.0", "[::1]", "sealcell", "a.localhost"]
# Its arguments are a port to serve, and then the places to fetch.
SERVE_AND_FETCH = """
import http.client, http.server, os, socket, sys, threading, urllib.parse, urllib.request

class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200, "own")
        self.end_headers()

def ask_proxy(place, tunnels):
    proxy = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["http_proxy"]).netloc)
    if tunnels:
        proxy.connect()
        proxy.sock.sendall(f"CONNECT {place} HTTP/1.1\\r\\nHost: {place}\\r\\n\\r\\n".encode())
        if b" 200 " not in (answer := proxy.sock.recv(4096)):
            return int(answer.split()[1])
    proxy.request("GET", "/" if tunnels else f"http://{place}/", headers={"Host": place})
    reply = proxy.getresponse()
    return "own" if reply.reason == "own" else reply.status

server = Server(("::", int(sys.argv[1])), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print({place: [ask_proxy(place, False), ask_proxy(place, True)] for place in sys.argv[2:]})
"""


def through_proxy(own_port, places):
    return [PYTHON, "-I", "-S", "-c", SERVE_AND_FETCH, own_port, *places]


@where(lambda backend: backend.loopback)
def test_the_proxy_leads_back_to_the_task_and_never_to_the_host(box, internet):
    own, hosts = ([f"{host}:{port}" for host in HOSTS] for port in (8080, 8081))
    rules = [*allow("*.example.org", ports=8080), "--with", "network { listen 8080 }"]
    with internet.network.mock(socket.AF_INET6, socket.SOCK_STREAM, ("::", 8081)) as mock:
        result = box.result(through_proxy(8080, own + hosts), *rules)
        assert not was_reached(mock)
    expected = dict.fromkeys(own, ["own", "own"]) | dict.fromkeys(hosts, [403, 403])
    assert result["stdout"] == f"{expected}\n"
    assert (result["network"], result["outside_content"]) == ([], False)
    assert [each["name"] for each in result["denials"] if each["kind"] == "connect"] == hosts


@on_namespace_only
def test_a_wildcards_port_is_no_way_to_the_hosts_loopback(box, internet):
    places = ["127.0.0.2:8081", "0.0.0.0:8081", "localhost:8081"]
    with internet.network.mock(socket.AF_INET6, socket.SOCK_STREAM, ("::", 8081)) as mock:
        answers = box.ask(through_proxy(8080, places), *allow("*.example.org", ports=8081))
        assert not was_reached(mock)
    assert answers == dict.fromkeys(places, [403, 403])


@where(lambda backend: backend.listens and not backend.monitor)
def test_a_port_that_the_task_listens_on_still_leads_out_through_the_proxy(box, internet):
    rules = [*allow(SITE, ports=80), "--with", "network { listen 80 }"]
    answers = box.ask(through_proxy(80, [f"{SITE}:80", "127.0.0.2:80"]), *rules)
    assert answers == {f"{SITE}:80": [200, 200], "127.0.0.2:80": ["own", "own"]}


@on_namespace_only
def test_a_rule_for_the_hosts_loopback_comes_before_the_tasks_own(box, internet):
    command = through_proxy(8080, ["[::1]:8080"])
    assert box.ask(command, *allow(SITE)) == {"[::1]:8080": ["own", "own"]}
    result = box.result(command, *allow("::1", ports=8080, at="::1"))
    assert "own" not in result["stdout"]
    assert [each["name"] for each in result["network"]] == ["[::1]:8080"]
