"""A recorded task runs again from its recording alone."""

import base64
import gzip
import json
import shutil

import pytest
from support.box import finish
from support.clients import fetch_each
from support.internet import (
    API,
    ECHO_PORT,
    MISNAMED,
    OTHER,
    SITE,
    allow,
    credential,
    on_namespace_only,
    refusals,
    with_network_rules,
)
from support.probe import probe, shell

RECORD = ("--record", "--task-id", "first")


def replay(box, *options, status=0):
    line = [*box.wrapper, box.sealcell.program, "replay", "first", "--json", *map(str, options)]
    completed = finish(line, box.env)
    box.assert_nothing_left()
    assert completed.returncode == status, completed.stdout[:4000] + completed.stderr
    return json.loads(completed.stdout)


def replay_offline(box, internet, status=0):
    internet.reset()
    result = replay(box, status=status)
    assert (internet.arrivals, internet.dns.asked) == ([], [])
    return result


def stored(box):
    files = (box.sealcell.state / "recordings").rglob("*")
    return b"".join(file.read_bytes() for file in files if file.is_file())


def test_a_task_is_repeated_from_its_recorded_input(box):
    project = box.make_folder("project")
    (project / "words").write_text("from the folder\n")
    script = shell('cat - words "$SEALCELL_INPUT/words" | tee kept; echo grumble >&2; exit 3')
    options = ("--input", project, "--artifact", "kept", "--output", box.folder / "first")
    first = box.result(script, *RECORD, *options, status=3, input="typed\n")
    assert first["stdout"] == "typed\n" + "from the folder\n" * 2
    shutil.rmtree(project)
    again = replay(box, "--output", box.folder / "again")
    assert (again["replay"]["matches"], again["backend"]) == (True, box.backend.name)
    assert (again["stdout"], again["stderr"]) == (first["stdout"], "grumble\n")
    assert (box.folder / "again" / "kept").read_text() == first["stdout"]


def test_a_replay_starts_from_the_workspace_as_it_was_and_leaves_it_alone(box):
    count = shell("echo x >> count; cat count")
    box.output(count, "--workspace", "w")
    assert box.output(count, "--workspace", "w", *RECORD) == "x\nx\n"
    box.output(count, "--workspace", "w")
    before = box.sealcell("workspace", "log", "w", "--json").stdout
    assert replay(box)["stdout"] == "x\nx\n"
    assert box.sealcell("workspace", "log", "w", "--json").stdout == before


@with_network_rules
def test_http_and_https_are_answered_from_the_recording_without_the_secret(box, internet, secret):
    encoded = base64.b64encode(secret.encode())
    internet.files["/leak"] = (b"<%s %s>" % (secret.encode(), encoded),)
    source, ran = box.home / "source", box.home / "ran"
    source.write_text(f"#!/bin/sh\necho >> {ran}\necho {secret}\n")
    source.chmod(0o755)
    requests = [
        ("tunnel", f"https://{API}/echo?split"),
        ("direct", f"https://{SITE}/leak"),
        ("proxy", f"http://{SITE}/leak"),
        ("direct", f"http://{SITE}/", "POST", {}, "a body"),
    ]
    policy = (*allow(SITE), *credential(source=f'command "{source}"'))
    first = box.result(probe(fetch_each, *requests), *RECORD, *policy)
    assert first["stdout"].count("200 OK") == 4
    assert internet.header_values("Authorization")[0] == [f"Bearer {secret}"]
    assert b"hello" in stored(box)
    assert secret.encode() not in stored(box) and encoded[:40] not in stored(box)
    assert replay_offline(box, internet)["stdout"] == first["stdout"]
    assert ran.read_text() == "\n"


@on_namespace_only
@pytest.mark.only_on("native")
class TestTheProxy:
    def test_real_clients_get_the_same_replies(self, box, internet, secret):
        box.env["TOKEN"] = secret
        internet.files["/packed"] = (gzip.compress(secret.encode()), {"Content-Encoding": "gzip"})
        script = f"""
            set +e; echo $TOKEN; head -c 3000000 /dev/zero > big
            curl -sS https://{SITE}/a https://{SITE}/packed -L 'https://{SITE}/redirect?/b'
            curl -sS https://{API}/echo -H "Authorization: $TOKEN"
            curl -sS https://{API}/ -X DELETE -H "Authorization: $TOKEN"
            curl -sSi https://{SITE}/up -H 'Expect: 100-continue' --data-binary @big
            curl -sS http://{SITE}/up -T - < big
            curl -sSI http://{SITE}/ | head -1
            for n in 1 2 3; do curl -sS "https://{SITE}/zeros?$n" | cksum > $n & done
            wait; cat 1 2 3
            curl -s 'http://{SITE}/abort?chunked' > /dev/null || echo cut
            curl -sSN -m 1 https://{SITE}/events 2> /dev/null; echo $?
            curl -sS https://{MISNAMED}/ http://gone.example.org/ http://{OTHER}/
            curl -sS https://gone.example.org/ 2>&1
            curl -sS --noproxy '*' https://gone.example.org/
        """
        policy = (*allow(SITE, MISNAMED, "gone.example.org"), *credential())
        first = box.result(shell(script), *RECORD, *policy)
        internet.go_on.set()
        expected = [f"hello{'*' * len(secret)}hello", "<Bearer ***", "out_of_scope", "100 Continue"]
        expected += ["3145728", "cut\n", "data: 1\n\n28\n", "unverified", "unresolved", "no_rule"]
        assert [text for text in expected if text not in first["stdout"]] == []
        again = replay_offline(box, internet)
        assert again["stdout"] == first["stdout"] and again["outside_content"]

    def test_replies_go_by_body_and_range_and_then_in_order(self, box, internet):
        order = box.make_folder("order") / "order"
        order.write_text("a b")
        script = f"""
            for x in $(cat {order}); do
                curl -s https://{SITE}/echo -H "Authorization: $x" -d $x > body-$x
                curl -s https://{SITE}/echo -H "Authorization: $x" -H "Range: $x" > range-$x
                curl -s https://{SITE}/echo -H "Authorization: $x"
            done; cat body-* range-*
        """
        grant = ("--with", f'filesystem {{ read "{order.parent}" }}')
        assert box.output(shell(script), *RECORD, *allow(SITE), *grant) == "<a><b>" * 3
        order.write_text("b a")
        assert replay_offline(box, internet)["stdout"] == "<a><b>" * 3

    def test_an_unrecorded_request_is_refused_and_reported(self, box, internet):
        script = box.make_folder("scripts") / "script"
        script.write_text(f"curl -s https://{SITE}/a")
        grant = ("--with", f'filesystem {{ read "{script.parent}" }}')
        box.output(["sh", script], *RECORD, *allow(SITE, ports=f"443, {ECHO_PORT}"), *grant)
        script.write_text(
            f"curl -s https://{SITE}/a https://{SITE}/a; curl -s https://{SITE}/b -d x\n"
            f"bash -c 'exec 3<> /dev/tcp/{SITE}/{ECHO_PORT}; printf \"\\1\" >&3; cat <&3'\n"
            f"bash -c 'cat < /dev/tcp/{SITE}/{ECHO_PORT}'"
        )
        again = replay_offline(box, internet, status=1)
        assert again["stdout"].startswith("hello") and again["stdout"].count("not_recorded") == 2
        assert [d["request"] for d in again["replay"]["differences"] if "request" in d] == [
            f"GET https://{SITE}:443/a",
            f"POST https://{SITE}:443/b",
            *[f"TCP {SITE}:{ECHO_PORT}"] * 2,
        ]
        assert refusals(again)[f"{SITE}:443"]["reason"] == "not_recorded"

    @pytest.mark.parametrize(
        "script, output, why",
        [
            (f"head -1 < /dev/tcp/{SITE}/{ECHO_PORT}", "ready\n", f"with {SITE}:{ECHO_PORT}"),
            (f"echo 1 > /dev/tcp/{SITE}/81; sleep 0.3", "", f"with {SITE}:81"),
            (f"curl -s https://{SITE}/zeros?2 | wc -c", "2097152\n", "--record-limit"),
        ],
        ids=["plain TCP", "plain TCP in vain", "too large"],
    )
    def test_traffic_that_cannot_be_kept_still_flows(self, box, internet, script, output, why):
        options = (*RECORD, "--record-limit", "1MiB", *allow(SITE, ports=f"81, 443, {ECHO_PORT}"))
        result = box.result(["bash", "-c", script], *options, status=125)
        assert (result["stdout"], result["exit_code"], result["recording"]) == (output, 0, None)
        assert result["error"]["code"] == "recording_failed" and why in result["error"]["message"]
        assert stored(box) == b""

    @pytest.mark.parametrize("place", ["input", "base64", "stdin", "command"])
    def test_a_secret_that_the_task_was_given_is_not_stored(self, box, internet, secret, place):
        secret = box.env["TOKEN"] = f'a"{secret}'
        project = box.make_folder("project")
        texts = {"input": secret.encode(), "base64": base64.b64encode(b"me:x" + secret.encode())}
        (project / "settings").write_bytes(texts.get(place, b""))
        result = box.result(
            ["sh", "-c", "cat > /dev/null", secret if place == "command" else "sh"],
            *(*RECORD, *credential(), "--input", project),
            input=secret if place == "stdin" else "",
            status=125,
        )
        assert "holds the secret" in result["error"]["message"] and stored(box) == b""
