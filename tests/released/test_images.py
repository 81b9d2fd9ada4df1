"""The image store."""

import subprocess

import pytest
from support import archives

from .release import PROGRAM, assert_keeps
from .stored import LIST_IMAGE

READ_ALL = "cat /usr/bin/* /opt/*"


def names_in(installation):
    return [image["name"] for image in installation.json("image", "ls")["images"]]


@pytest.mark.parametrize("name", ["tools:1", "plain"])
def test_a_task_sees_the_same_image(released, today, name):
    assert_keeps(released.json("image", "ls"), today.json("image", "ls"))
    for script in (LIST_IMAGE, READ_ALL):
        before, now = (each.task(script, "--image", name) for each in (released, today))
        for member in ("image", "stdout", "stdout_base64"):
            assert_keeps(before.get(member), now.get(member), member)
        assert now["stdout"].endswith("lower\n")


def test_an_image_is_still_pinned_by_its_manifest(today):
    pin = "tools:1@" + (today.home / "manifest-digest.txt").read_text()
    assert today.task("echo $GREETING; cat /opt/new", "--image", pin)["stdout"] == "hi\nupper\n"


def test_images_are_added_and_removed_beside_the_stored_ones(today):
    data = archives.tar(*archives.system(), archives.member("opt/new", b"today\n"))
    (today.home / "new.tar").write_bytes(data)
    today.call("image", "import", "new", "new.tar")
    today.call("image", "rm", "plain")
    assert sorted(names_in(today)) == ["new:latest", "tools:1"]
    for name, content in {"new": "today\n", "tools:1": "upper\n"}.items():
        assert today.task("cat /opt/new", "--image", name)["stdout"] == content


def test_an_image_that_lost_its_modes_gets_them_when_it_is_imported_again(today):
    data = archives.tar(*archives.system(), archives.member("key", b"secret\n", mode=0o600))
    (today.home / "keyed.tar").write_bytes(data)
    line = [PROGRAM, "image", "import", "keyed", today.home / "keyed.tar"]
    subprocess.run(line, env=today.env, check=True, capture_output=True)
    assert today.task("cat /key", "--image", "keyed")["stdout"] == "secret\n"
    today.call("image", "import", "keyed", "keyed.tar")
    assert "Permission denied" in today.task("! cat /key", "--image", "keyed")["stderr"]
