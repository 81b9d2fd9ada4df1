"""A small image with the host's tools, imported by root or by an ordinary user."""

import functools
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD
from support import staging
from support.archives import folder, link, member, oci, tar
from support.backends import ROOT

TOOLS = "sh ls cat cp mv rm mkdir ln chmod chown mknod id grep stat dd touch find truncate"
TOOLS += " setpriv unshare mount umount setcap sleep"
LAYER = ("--with", "user root; writable image")
# Prints the words of each line that succeeded.
TRY = 'try() { (eval "$1") >/dev/null 2>&1 && echo "$1"; true; }\n'


@functools.cache
def tools():
    search = "/usr/bin:/bin:/usr/sbin:/sbin"
    files = {f"usr/bin/{name}": shutil.which(name, path=search) for name in TOOLS.split()}
    needed = subprocess.run(["ldd", *files.values()], capture_output=True, text=True, check=True)
    for library in re.findall(r"(/\S+) \(", needed.stdout):
        files["usr" + library.removeprefix("/usr")] = library
    return (
        *(member(name, Path(source).read_bytes(), mode=0o755) for name, source in files.items()),
        *(link(name, f"usr/{name}") for name in ("bin", "lib", "lib64")),
    )


@functools.cache
def image():
    layer = tar(
        *tools(),
        member("etc/passwd", b"root:x:0:0::/root:/bin/sh\nweb:x:33:33::/:/bin/sh\n"),
        member("etc/hosts", b"the image's hosts\n"),
        member("etc/shadow", b"private\n", mode=0o600),
        member("etc/apt/apt.conf.d/01own", b"own\n"),
        member("etc/ssl/certs/ca-certificates.crt", b"the image's authorities\n"),
        member("opt/tool/data", b"data\n"),
        member("opt/hidden/key", b"key\n"),
        member("tmp/left", b"left\n"),
        folder("var/tmp", 0o1777),
        member("var/tmp/old-key", b"key\n"),
        member("etc/dpkg/dpkg.cfg.d/own", b"own\n"),
    )
    return oci(layer, env=["GREETING=hello"])


class ImageUser(staging.Caller):
    def __init__(self, is_root, backend):
        super().__init__(is_root)
        self.is_root, self.backend = is_root, backend
        shutil.copytree(BUILD / "libexec", self.folder / "libexec", dirs_exist_ok=True)
        self.options = ("--backend", backend, "--with", "accept weaker limits")
        (self.folder / "image.tar").write_bytes(image())
        self.base = self.answer("image", "import", "--json", "base", "image.tar", status=0)

    def sh(self, script, *options, image="base"):
        command = ["sh", "-ec", TRY + script]
        return self.run(command, "--image", image, *self.options, *options)["stdout"]

    def succeeding(self, lines, *options):
        script = "\n".join(f"try '{line}'" for line in lines)
        return self.sh(script, *options).splitlines()

    def host_dir(self, name):
        """A folder that the caller owns, so that only the sandbox keeps a task from changing it."""
        subprocess.run([*self.become, "mkdir", name], cwd=self.folder, check=True)
        return self.folder / name

    def host_sh(self, script):
        subprocess.run([*self.become, "sh", "-ec", script], cwd=self.folder, check=True)


@pytest.fixture(
    name="user",
    params=[
        pytest.param((who, backend), marks=[pytest.mark.gvisor] * (backend == "gvisor"))
        for backend in ("namespace", "gvisor")
        for who in ("root", "user")
    ],
    ids="-".join,
)
def user_fixture(request):
    assert ROOT
    with ImageUser(request.param[0] == "root", request.param[1]) as user:
        yield user
