"""When a sandbox's tokens, signed URLs and secret host name stop working."""

import select

from e2e.e2b.test_files import signed
from e2e.e2b.test_port_hosts import Server
from support.e2b_processes import start
from support.e2b_rig import Sandbox
from support.service_rig import new_token


def test_withdrawing_an_api_key_withdraws_what_it_was_given(e2b):
    server = Server(e2b, autoPause=True, autoResume={"enabled": True})
    box, (leaked, kept) = server.box, (e2b.tokens["a"], new_token())
    policies = {"default": e2b.policy("plain", "")}
    e2b.configure({"a": {"token_sha256": [leaked[1], kept[1]], "policies": policies}})
    e2b.service.reload()
    reply = e2b.ask("POST", f"/sandboxes/{box.id}/connect", {}, {"X-API-Key": kept[0]})
    again = Sandbox(e2b, reply.json)
    box.run("touch", "f")
    lost, spared = start(box, "cat"), start(again, "cat")
    assert again.token not in server.mirror(headers={"X-Other": again.token}).body.decode()

    def statuses(holder):
        host = {"Host": f"8000-{box.id}.{holder.created['domain']}"}
        replies = holder.ask("GET", "/health"), e2b.ask("GET", signed(holder, "f", "read"))
        return [reply.status for reply in (*replies, server.mirror(headers=host))]

    assert statuses(box) == statuses(again) == [204, 200, 200]
    e2b.configure({"a": {"token_sha256": kept[1], "policies": policies}})
    e2b.service.reload()
    assert (statuses(box), statuses(again)) == ([401] * 3, [204, 200, 200])
    assert lost.stream.connection.sock.recv(1) == b""
    spared.send(b"still here")
    spared.until(b"still here")


def test_a_fork_that_never_ran_leaves_no_token_for_a_cell_that_takes_its_id(e2b):
    box, client = e2b.create(), e2b.native()
    fork_id = client.ok("POST", f"/v1/cells/{box.id}/fork?paused=true")["cells"][0]["cell_id"]
    info = e2b.control("GET", f"/sandboxes/{fork_id}").json
    assert e2b.control("DELETE", f"/sandboxes/{fork_id}").status == 204
    client.ok("POST", "/v1/cells", {"cell_id": fork_id})
    headers = {"E2b-Sandbox-Id": fork_id, "X-Access-Token": info.get("envdAccessToken")}
    assert e2b.ask("GET", "/health", None, headers).status == 401
    assert info["state"] == "paused" and "domain" not in info


def test_a_signed_url_that_comes_during_a_pause_does_not_undo_it(e2b):
    box = e2b.create(autoPause=True, autoResume={"enabled": True})
    expired = signed(box, "f", "read", expiry=1)
    pause = e2b.send("POST", f"/sandboxes/{box.id}/pause", {}, {"X-API-Key": e2b.key()})
    while not select.select([pause.sock], [], [], 0)[0]:
        assert e2b.ask("GET", expired).status in (401, 502)
    assert pause.getresponse().status == 204
    assert box.control("GET").json["state"] == "paused"
