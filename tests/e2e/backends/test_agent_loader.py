"""Built with LINK=shared, the agent starts through a loader, in a root that an image may supply."""

import contextlib

import pytest
from conftest import BUILD
from support import archives
from support.backends import EVERY_BACKEND
from support.box import Box

pytestmark = pytest.mark.gvisor


def test_an_image_cannot_load_a_library_into_the_agent():
    gvisor = next(backend for backend in EVERY_BACKEND if backend.name == "gvisor")
    with contextlib.closing(Box(gvisor)) as box:
        image = box.folder / "system.tar"
        preload = archives.member("etc/ld.so.preload", b"/absent.so\n")
        image.write_bytes(archives.tar(*archives.system(), preload))
        assert box.sealcell("image", "import", "tools", image).returncode == 0
        if b"/proc/ld.so" in (BUILD / "libexec/sealcell-agent").read_bytes():
            error = box.result(["sh", "-c", "echo ran"], "--image", "tools", status=125)["error"]
            assert "/etc/ld.so.preload" in error["message"]
        else:
            assert box.output(["sh", "-c", "echo ran"], "--image", "tools") == "ran\n"
