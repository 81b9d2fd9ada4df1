"""Real clients work unconfigured: over plain HTTP, over TLS, and where the proxy ends the TLS."""

import base64
import io
import json
import os
import shutil
import subprocess
import tarfile
import time

import pytest
from conformance.keep.test_keep_programs import need
from conftest import BUILD
from support import host
from support.box import next_answer
from support.clients import open_stream, read_head, read_to_end, secure, statuses
from support.internet import (
    API,
    COMPANY_PROXY,
    ECHO_PORT,
    OTHER,
    SITE,
    allow,
    credential,
    with_network_rules,
)
from support.mirrors.packages import publish_wheel
from support.network import ADDRESSES, PUBLIC
from support.probe import PYTHON, hold, probe, shell

pytestmark = with_network_rules

ORIGINS = [f"http://{SITE}", f"https://{SITE}", f"https://{API}"]
RULES = [*allow(SITE), *credential(f'allow GET, HEAD, POST "https://{API}/*"')]
GIT = "git -c user.name=Test -c user.email=test@example.org -c init.defaultBranch=main"

URLLIB = """
import sys, urllib.request
for url in sys.argv[1:]:
    print(urllib.request.urlopen(url).read().decode())
"""
FETCH = """
(async () => {
    for (const url of process.argv.slice(1))
        console.log(await (await fetch(url)).text());
})()
"""
JAVA = """
import java.net.URI;
import java.net.http.*;

class Fetch {
    public static void main(String[] urls) throws Exception {
        HttpClient client = HttpClient.newHttpClient();
        for (String url : urls) {
            HttpRequest request = HttpRequest.newBuilder(URI.create(url)).build();
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
"""
PAGE_CLIENTS = {
    "curl": ["curl", "-fsS", "-w", r"\n"],
    "python3": [PYTHON, "-c", URLLIB],
    "node": ["node", "-e", FETCH],
    "javac": shell('echo "$1" >Fetch.java; shift; java Fetch.java "$@"', JAVA),
}


@pytest.fixture(autouse=True)
def token(box, internet, secret):
    box.env["TOKEN"] = secret


def assert_only_the_api_got_the_secret(internet, secret):
    seen = {(each.headers["Host"], each.headers["Authorization"]) for each in internet.requests}
    assert seen == {(SITE, None), (API, f"Bearer {secret}")}


@pytest.mark.parametrize(
    "program",
    [
        "curl",
        "python3",
        pytest.param("node", marks=pytest.mark.clients),
        pytest.param("javac", marks=pytest.mark.clients),
    ],
)
def test_a_client_fetches_pages(box, internet, secret, program):
    need(program)
    urls = [f"{origin}/" for origin in ORIGINS]
    assert box.output([*PAGE_CLIENTS[program], *urls], *RULES) == "hello\n" * 3
    assert_only_the_api_got_the_secret(internet, secret)


@pytest.mark.clients
def test_pip_downloads_a_package(box, internet, secret):
    need("pip")
    name = publish_wheel(internet)
    script = f"""
        get() {{ pip download -q --no-cache-dir --disable-pip-version-check sample "$@"; }}
        get -d 1 -i $1/simple --trusted-host {SITE}; get -d 2 -i $2/simple; get -d 3 -i $3/simple
        ls */*.whl
    """
    listing = box.output(shell(script, *ORIGINS), *RULES)
    assert listing.split() == [f"{number}/{name}" for number in (1, 2, 3)]
    assert_only_the_api_got_the_secret(internet, secret)


@pytest.mark.clients
def test_uv_installs_a_package(box, internet, secret):
    if not (uv := BUILD / "sweep/pypi/uv/pypi/bin/uv").exists():
        pytest.skip("uv is missing; run `make uv-package`")
    publish_wheel(internet)
    folder = box.make_folder("input", 0o755)
    shutil.copy(uv, folder)
    script = f"""
        get() {{ ./uv pip install -q --no-cache --python {PYTHON} sample "$@"; }}
        get -t 1 -i $1/simple; get -t 2 -i $2/simple; get -t 3 -i $3/simple
        cat */sample.py
    """
    assert box.output(shell(script, *ORIGINS), "--input", folder, *RULES) == "ANSWER = 42\n" * 3
    assert_only_the_api_got_the_secret(internet, secret)


WEBSOCKETS = """
import asyncio, sys, websockets

async def talk(url):
    async with websockets.connect(url) as peer:
        for message in ("one", "two"):
            await peer.send(message)
            print(await peer.recv())
    assert peer.close_code == 1000

for origin in sys.argv[1:]:
    asyncio.run(talk(origin.replace("http", "ws", 1) + "/socket"))
"""


@pytest.mark.clients
def test_a_websocket_client_talks_and_sees_no_secret(box, internet, secret):
    # A guest does not have the host's packages.
    folder = box.make_folder("input", 0o755)
    shutil.copytree(pytest.importorskip("websockets").__path__[0], folder / "websockets")
    output = box.output([PYTHON, "-c", WEBSOCKETS, *ORIGINS], "--input", folder, *RULES)
    masked = f"<Bearer {'*' * len(secret)}>"
    assert output == "one <>\ntwo <>\n" * 2 + f"one {masked}\ntwo {masked}\n"
    assert_only_the_api_got_the_secret(internet, secret)


def publish_to_npm(internet, name, origin):
    manifest = {"name": name, "version": "1.0.0"}
    tarball, text = io.BytesIO(), json.dumps(manifest).encode()
    with tarfile.open(fileobj=tarball, mode="w:gz") as archive:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(text)
        archive.addfile(entry, io.BytesIO(text))
    versions = {"1.0.0": {**manifest, "dist": {"tarball": f"{origin}/{name}.tgz"}}}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    internet.files[f"/{name}"] = (json.dumps(listing).encode(),)
    internet.files[f"/{name}.tgz"] = (tarball.getvalue(),)


@pytest.mark.clients
def test_npm_installs_packages(box, internet, secret):
    need("npm")
    names = ["intercepted", "plain", "tunnelled"]
    for name, origin in zip(names, (ORIGINS[2], *ORIGINS[:2])):
        publish_to_npm(internet, name, origin)
    script = """
        export npm_config_allow_remote=all  # npm 12 otherwise fetches only from the registry's host
        npm install --no-audit --no-update-notifier --fetch-retries=0 --registry "$@" >&2
        ls node_modules
    """
    assert box.output(shell(script, ORIGINS[1], *names), *RULES).split() == names
    assert_only_the_api_got_the_secret(internet, secret)


@pytest.fixture
def repository(box, internet):
    need("git")
    path = internet.folder / f"{box.marker}.git"
    script = f"""
        {GIT} init -q --bare "$1"; cd "$1"
        {GIT} update-ref HEAD $({GIT} commit-tree -m first $(git mktree </dev/null))
    """
    subprocess.run(shell(script, path), env={"PATH": os.defpath}, check=True)
    return path


def test_git_clones(box, internet, secret, repository):
    script = "for url; do git clone -q $url copy; git -C copy log --format=%s; rm -rf copy; done"
    urls = [f"{origin}/{repository.name}" for origin in ORIGINS]
    assert box.output(shell(script, *urls), *RULES) == "first\n" * 3
    assert_only_the_api_got_the_secret(internet, secret)


@pytest.mark.parametrize("login", ["", "git:$TOKEN@"], ids=["no login", "placeholder as password"])
def test_git_pushes_with_an_injected_password(box, internet, secret, repository, login):
    internet.git_login = "Basic " + base64.b64encode(f"git:{secret}".encode()).decode()
    # Past a mebibyte, git sends the pack in chunks.
    script = f"""
        git clone -q "https://{login}{API}/{repository.name}" copy; cd copy
        head -c 1500000 /dev/urandom >noise; git add noise; {GIT} commit -qm second; git push -q
    """
    rules = credential(f'allow GET, POST "https://{API}/{repository.name}/*"', header='basic "git"')
    box.output(shell(script), *rules)
    log = subprocess.check_output(["git", "-C", repository, "log", "--format=%s"], text=True)
    assert log == "second\nfirst\n"


def test_the_proxys_certificate_passes_strict_verification(box, internet):
    script = f"""
        openssl s_client -connect {API}:443 </dev/null 2>/dev/null | openssl x509 >leaf.pem
        openssl verify -x509_strict -purpose sslserver -verify_hostname {API} \
            -CAfile "$SSL_CERT_FILE" leaf.pem
        openssl x509 -in leaf.pem -noout -issuer
    """
    verdict, issuer = box.output(shell(script), *RULES).splitlines()
    assert verdict == "leaf.pem: OK" and "mock" not in issuer


def talk_to_the_database(route):
    with open_stream(route, SITE, ECHO_PORT) as connection:
        greeting = connection.recv(6)
        connection.sendall(b"\0\0\0\x08query")
        connection.shutdown(1)
        return greeting + read_to_end(connection)


@pytest.mark.parametrize("route", ["direct", "tunnel"])
def test_plain_tcp_works_where_the_server_speaks_first_and_last(box, internet, route):
    received = box.ask(probe(talk_to_the_database, route), *allow(SITE, ports=ECHO_PORT))
    assert received == b"ready\n\0\0\0\x08querybye\n"


def start_request(origin, path):
    scheme, name = origin.split("://")
    stream = open_stream("direct", name, 443 if scheme == "https" else 80)
    stream = secure(stream, name) if scheme == "https" else stream
    stream.sendall(f"GET {path} HTTP/1.1\r\nHost: {name}\r\nConnection: close\r\n\r\n".encode())
    read_head(stream)
    return stream


def follow_events(pause=None):
    streams = [start_request(origin, "/events") for origin in ORIGINS]
    for stream in streams:
        received = b""
        while b"data: 1\n\n" not in received:
            assert (data := stream.recv(100))
            received += data
    hold(pause and pause())
    return [b"data: 2\n\n" in read_to_end(stream) for stream in streams]


def test_events_arrive_at_once(box, internet):
    with box.running(probe(follow_events), *RULES) as process:
        next_answer(process)
        internet.go_on.set()
    assert process.output == b"[True, True, True]\n", process.errors


def test_an_upstream_abort_is_seen_as_one(box, internet):
    urls = [f"{origin}/abort?{framing}" for origin in ORIGINS for framing in ("chunked", "none")]
    script = 'for url; do curl -s -o /dev/null -w "%{http_code}:%{exitcode} " $url || :; done'
    outcomes = box.output(shell(script, *urls), *RULES).split()
    assert len(outcomes) == 6 and all(each in ("200:18", "200:56") for each in outcomes), outcomes


def download_between_holds(mebibytes):
    for size in (1, mebibytes):
        for origin in ORIGINS:
            with start_request(origin, f"/zeros?{size}") as stream:
                time.sleep(0.1)  # lets the server get ahead
                count = sum(map(len, iter(lambda: stream.recv(1 << 20), b"")))
                assert count >= size << 20
        hold(size)


def test_the_proxys_memory_stays_flat_while_bodies_stream(box, internet):
    with box.running(probe(download_between_holds, 32), *RULES) as process:
        next_answer(process)
        proxy = host.child_named(process.pid, "sealcell-proxy")
        before = int(host.status(proxy, "VmHWM"))
        process.stdin.write(b".")
        next_answer(process)
        assert int(host.status(proxy, "VmHWM")) - before < 8 * 1024


def test_a_companys_proxy_carries_what_the_rules_allow(box, internet, secret):
    address, port = COMPANY_PROXY
    box.env["HTTPS_PROXY"] = box.env["HTTP_PROXY"] = f"http://staff:{secret}x@{address}:{port}"
    internet.dns.set("inner.example.org", [ADDRESSES["link-local"]])
    names = (SITE, API, OTHER, "inner.example.org")
    requests = [("tunnel", f"https://{name}/") for name in names]
    command = probe(statuses, *requests, ("direct", f"https://{SITE}/"))
    assert box.ask(command, *RULES, *allow(names[-1])) == [200, 200, 0, 0, 200]
    heads = internet.company_proxy.heads
    login = base64.b64encode(f"staff:{secret}x".encode()).decode()
    assert len(heads) == 3 and all(login in head for head in heads)
    assert internet.arrivals.count((PUBLIC, 443)) == 3
    assert_only_the_api_got_the_secret(internet, secret)
    assert secret not in box.output(["env"], *RULES)
