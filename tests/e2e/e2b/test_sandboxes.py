"""A sandbox's life, over plain HTTP."""


def test_a_sandbox_starts_in_its_home_which_is_the_workspace(e2b, backend):
    box = e2b.create(envVars={"A": "b"})
    script = 'pwd -P; echo ~ $A; echo x >f; cat /workspace/f; getent passwd "$(id -u)" | cut -d: -f6'
    assert box.run("sh", "-c", script)["stdout"] == "/home/user\n/home/user b\nx\n/home/user\n"
    assert box.control("DELETE").status == 204
    assert e2b.native().ok("GET", f"/v1/tasks/{box.id}/receipt")


def test_an_access_token_is_for_one_sandbox_and_dies_with_it(e2b):
    box, other = e2b.create(), e2b.create()
    assert box.ask("GET", "/health").status == 204
    for token in (other.token, e2b.key(), box.token[:-1], "", None):
        reply = box.ask("GET", "/health", headers={"X-Access-Token": token})
        assert (reply.status, reply.json["code"]) == (401, 401)
    assert e2b.ask("POST", "/sandboxes", {}, {"X-API-Key": box.token}).status == 401
    assert e2b.ask("GET", "/v1/cells", None, {"Authorization": f"Bearer {box.token}"}).status == 401
    box.control("DELETE")
    reply = box.ask("GET", "/health")
    assert reply.status == 502 and "was not found" in reply.json["message"]
