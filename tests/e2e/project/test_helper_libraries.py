"""A helper that lacks a shared library fails the task with that library's name."""

import pytest
from conftest import BUILD
from support.staging import Caller

pytestmark = pytest.mark.only_on("root")
RULE = ["--with", 'network { allow "127.0.0.1" port 9 }']


@pytest.mark.parametrize(
    "helper, library, options",
    [
        ("sealcell-unpack", "libarchive.so", ["--input", "empty.tar"]),
        ("sealcell-proxy", "libcares.so", RULE),
    ],
)
def test_the_missing_library_is_named(helper, library, options):
    absent = library.upper()
    program = (BUILD / "libexec" / helper).read_bytes()
    with Caller(is_root=True) as caller:
        (caller.folder / "empty.tar").write_bytes(bytes(1024))
        copy = caller.folder / "libexec" / helper
        copy.write_bytes(program.replace(library.encode(), absent.encode()))
        copy.chmod(0o755)
        error = caller.refusal(*options)
    assert error["code"] == "backend_unavailable"
    assert f"{helper} cannot load the library {absent}." in error["message"]
