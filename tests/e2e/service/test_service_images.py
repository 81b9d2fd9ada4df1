"""A request's choice among the images of its tenant."""

import json

import pytest
from support import archives, host
from support.archives import member, tar
from support.service_rig import rig_fixture  # noqa: F401

READ_MARK = ["cat", "/mark"]
REFUSED = (403, "widens_policy")


def add(sealcell, name, mark=None):
    path = sealcell.state.with_name("image.tar")
    path.write_bytes(tar(*archives.system(), member("mark", (mark or name).encode())))
    return sealcell("image", "import", name, path).stdout.strip()


@pytest.fixture(name="pins", autouse=True)
def pins_fixture(rig):
    return {name: add(rig.sealcell, name) for name in ("base", "one", "two", "private")}


def submit(client, image, query=""):
    return client.ask("POST", f"/v1/tasks{query}", {"command": READ_MARK, "image": image})


def test_a_request_has_its_tenants_images_and_its_policys_own(rig, pins):
    policies = {"default": rig.policy("imaged", 'image "base"'), "host": "medium"}
    a, b = rig.serve({"a": {"policies": policies, "images": ["one", pins["two"]]}, "b": {}})
    assert a.run(*READ_MARK)["stdout"] == "base"
    for image, mark in {"base": "base", "one": "one", "two:latest": "two"}.items():
        assert submit(a, image).json["stdout"] == mark
    result = submit(a, pins["two"], "?policy=host").json
    created = rig.records("transition", task=result["task_id"])[0]
    assert result["image"] == created["image"] and created["image"]["name"] == pins["two"]
    for image in ("private", "", "on", "one:", pins["private"]):
        assert submit(a, image).refusal == REFUSED
    assert submit(a, "base", "?policy=host").refusal == submit(b, "one").refusal == REFUSED
    assert b.ask("POST", "/v1/cells", {"image": "one"}).refusal == REFUSED
    add(rig.sealcell, "two", "moved")
    assert submit(a, "two:latest").json["error"]["code"] == "unknown_image"


def test_only_a_pin_or_a_policys_own_ceiling_overrides_the_list(rig, pins):
    bound = rig.policy("bound", "")
    policies = {
        "default": "medium",
        "within": rig.policy("within", f'within "{bound}"'),
    }
    pinned = rig.policy("pinned", f'image "{pins["base"]}"')
    a, b = rig.serve(
        {
            "a": {"policies": policies, "ceiling": bound, "images": ["one"]},
            "b": {"policies": {"default": pinned}, "images": ["one"]},
        }
    )
    assert submit(a, "one").json["stdout"] == "one"
    for client, query in ((a, "?policy=within"), (b, "")):
        assert submit(client, "one", query).refusal == REFUSED


def test_each_image_has_spares_of_its_own(rig):
    [client] = rig.serve({"a": {"images": ["one", "two"], "pool": {"max": 8}}})
    warm = set()

    def both_took_a_spare():
        for image in ("one", "two"):
            result = submit(client, image).json
            assert result["stdout"] == image
            if "sandbox" in rig.records("transition", task=result["task_id"])[0]:
                warm.add(image)
        assert "image" not in client.run("true")
        return len(warm) == 2

    host.wait_until(both_took_a_spare, "warm starts")


def test_a_cell_keeps_its_image_while_the_tenant_has_it(rig):
    def ask(action, **body):
        return client.ask("POST", f"/v1/cells/c/{action}", body or None)

    [client] = rig.serve({"a": {"images": ["one", "two"]}})
    client.ok("POST", "/v1/cells", {"cell_id": "c", "image": "one"})
    assert ask("exec", command=READ_MARK, image="one").json["stdout"] == "one"
    assert ask("exec", command=READ_MARK, image="two").refusal == (400, "invalid_request")
    assert ask("fork", image="private").refusal == REFUSED
    ask("pause")
    assert ask("resume", image="private").refusal == REFUSED
    ask("resume")
    assert client.run_in("c", *READ_MARK)["stdout"] == "one"
    ask("pause")
    rig.configure({"a": {"images": ["two"]}})
    assert rig.service.reload() == "sealcell: reloaded"
    assert ask("resume").refusal == REFUSED
    ask("resume", image="two")
    assert client.run_in("c", *READ_MARK)["stdout"] == "two"
    ask("pause")
    ask("resume", image=None)
    assert "No such file" in client.run_in("c", *READ_MARK)["stderr"]


@pytest.mark.parametrize(
    "images, complaint",
    [
        ("one", "must be an array of at most 256"),
        (["one"] * 257, "must be an array of at most 256"),
        (["one", 2], "item 1: write NAME"),
        (["a b"], "item 0: write NAME"),
        (["absent"], "there is no image 'absent'"),
    ],
)
def test_a_bad_list_is_refused(rig, images, complaint):
    rig.configure({"a": {"images": images}})
    done = rig.sealcell("serve", "--check", "--config", rig.config)
    assert done.returncode != 0 and f"tenant a: images: {complaint}" in done.stderr


def test_outside_the_service_a_request_cannot_choose(rig):
    request = json.dumps({"command": READ_MARK, "image": "one"})
    for options in ((), ("--image", "two")):
        done = rig.sealcell("run", *options, "--request", "-", input=request)
        assert json.loads(done.stdout)["error"]["code"] == "widens_policy"
    done = rig.sealcell("run", "--image", "one", "--request", "-", input=request)
    assert json.loads(done.stdout)["stdout"] == "one"
