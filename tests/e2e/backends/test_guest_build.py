"""Where `guest build` gets its kernel and root. The kernels are staged, and none is booted."""

import json
import os
import platform
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT
from support import archives

pytestmark = [
    pytest.mark.microvm,
    pytest.mark.only_on("native"),
    pytest.mark.skipif(platform.machine() != "x86_64", reason="a guest needs amd64"),
]

RELEASE = "6.8.0-31-generic"
SCRIPT = (ROOT / "backends/microvm/assemble.sh").read_text()
BUILT_IN = SCRIPT.split("BUILT_IN='")[1].split("'")[0].split()
CONFIG = "".join(
    [
        "# Linux/x86 6.8.1 Kernel Configuration\n",
        *(f"CONFIG_{name}=y\n" for name in (*BUILT_IN, "VIRTIO_MMIO", "VIRTIO_CONSOLE", "FUSE_FS")),
        "CONFIG_EXT4_FS=y\n",
        'CONFIG_VIRTIO_BLK=m\nCONFIG_EROFS_FS=m\nCONFIG_LSM="landlock,yama"\n',
    ]
)
# In the order of loading.
MODULES = {
    "virtio_blk": "depends=",
    "crc32c-generic": "depends=",
    "libcrc32c": "softdep=pre: crc32c\0depends=",
    "erofs": "depends=libcrc32c",
}
KERNEL = (bytes(0x202) + b"HdrS" + bytes(8) + struct.pack("<H", 0x100)).ljust(0x300, b"\0")
KERNEL += f"{RELEASE} (builder@example.org) #1\0".encode()


def module(name, release=RELEASE):
    return f"\0name={name}\0{MODULES[name]}\0vermagic={release} SMP\0".encode()


def module_files(names, folder="lib/modules", tool="zstd"):
    suffix = {"zstd": ".zst", "xz": ".xz", "gzip": ".gz", "cat": ""}[tool]
    return {
        f"{folder}/{RELEASE}/kernel/{name}.ko{suffix}": subprocess.check_output(
            [tool], input=module(name)
        )
        for name in names
    }


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(0o755, parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


IMAGE_FILE = {f"boot/vmlinuz-{RELEASE}": KERNEL}
CONFIG_FILE = {f"boot/config-{RELEASE}": CONFIG.encode()}


@pytest.fixture
def build(sealcell, tmp_path):
    (tmp_path / "image.tar").write_bytes(archives.oci(archives.tar(archives.member("etc/marker"))))
    assert sealcell("image", "import", "tools", tmp_path / "image.tar").returncode == 0
    sealcell.env["SEALCELL_CACHE"] = str(tmp_path / "cache")

    def run(*options, status=0):
        done = sealcell("guest", "build", "--json", "--image", "tools", *options, cwd=tmp_path)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout) if status == 0 else done.stderr + done.stdout

    return run


@pytest.fixture
def publish(sealcell, tmp_path):
    """Makes apt know only these packages, each given as what it depends on and its files."""
    for name in ("pool", "apt/lists/partial", "apt/none"):
        (tmp_path / name).mkdir(parents=True)
    apt = tmp_path / "apt"
    (apt / "sources.list").write_text(f"deb [trusted=yes] copy:{tmp_path}/pool ./\n")
    (apt / "status").touch()
    (apt / "apt.conf").write_text(
        f'Dir::Etc "{apt}"; Dir::Etc::parts "none"; Dir::Etc::sourceparts "none";\n'
        f'Dir::Cache "{apt}"; APT::Sandbox::User "root";\n'
        f'Dir::State "{apt}"; Dir::State::status "{apt}/status";\n'
    )
    sealcell.env["APT_CONFIG"] = str(apt / "apt.conf")

    def run(packages, version=1):
        index = ""
        for name, (depends, files) in packages.items():
            control = f"Package: {name}\nVersion: {version}\nArchitecture: amd64\n"
            control += f"Depends: {depends}\n" if depends else ""
            write(tmp_path / name, {**files, "DEBIAN/control": control.encode()})
            deb = tmp_path / "pool" / f"{name}.deb"
            subprocess.run(["dpkg-deb", "-b", tmp_path / name, deb], check=True)
            index += f"{control}Filename: ./{deb.name}\nSize: {deb.stat().st_size}\n"
            index += f"SHA256: {archives.sha256(deb.read_bytes())}\n\n"
        (tmp_path / "pool" / "Packages").write_text(index)
        for stale in (apt / "lists").glob("*Packages*"):
            stale.unlink()
        subprocess.run(["apt-get", "-qq", "update"], env=sealcell.env, check=True)

    return run


def assert_has_the_kernel(guest):
    folder = Path(guest["folder"])
    assert guest["kernel_release"] == RELEASE
    assert guest["kernel_digest"] == "sha256:" + archives.sha256(KERNEL)
    loaded = [path.read_bytes() for path in sorted((folder / "modules").iterdir())]
    assert loaded == [module(name) for name in MODULES]


IMAGE, META = f"linux-image-{RELEASE}", "linux-image-cloud-amd64"
LAYOUTS = {
    "one package": {
        META: (IMAGE, {}),
        IMAGE: ("kmod", IMAGE_FILE | CONFIG_FILE | module_files(MODULES, tool="cat")),
    },
    "sid": {
        META: (IMAGE, {}),
        IMAGE: (", ".join(f"linux-{each}-{RELEASE}" for each in ("base", "binary", "modules")), {}),
        f"linux-base-{RELEASE}": ("", CONFIG_FILE),
        f"linux-binary-{RELEASE}": ("", IMAGE_FILE),
        f"linux-modules-{RELEASE}": ("", module_files(MODULES, "usr/lib/modules", "xz")),
    },
    "ubuntu": {
        "linux-image-virtual": (IMAGE, {}),
        IMAGE: (f"kmod, linux-base (>= 4.5), linux-modules-{RELEASE}", IMAGE_FILE),
        f"linux-modules-{RELEASE}": ("", CONFIG_FILE | module_files(list(MODULES)[:-1])),
        f"linux-modules-extra-{RELEASE}": (f"linux-modules-{RELEASE}", module_files(["erofs"])),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_kernel_comes_from_the_distributions_packages(build, publish, layout):
    publish(LAYOUTS[layout])
    assert_has_the_kernel(build())
    assert not build()["changed"]
    publish(LAYOUTS[layout], version=2)
    assert build()["changed"]


@pytest.mark.only_on("root")
def test_without_a_packaged_kernel_the_installed_one_is_taken(sealcell, build, publish, tmp_path):
    publish({"unrelated": ("", {})})
    host = tmp_path / "host"
    for name in ("boot", "lib/modules"):
        (host / name).mkdir(parents=True)
    wrapper = tmp_path / "staged"
    wrapper.write_text(
        f"""#!/bin/sh
        exec unshare --mount sh -ec 'mount --bind {host}/boot /boot
            mount -t overlay -o lowerdir={host}/lib:/usr/lib none /usr/lib
            [ ! -d /usr/lib/modules ] || mount --bind {host}/lib/modules /usr/lib/modules
            exec "$@"' - {sealcell.program} "$@"
        """
    )
    wrapper.chmod(0o755)
    sealcell.program = str(wrapper)
    assert "run apt-get update, or name one with --kernel" in build(status=2)
    write(host, IMAGE_FILE | CONFIG_FILE | module_files(MODULES) | {"boot/vmlinuz-6.5.0-9": b"old"})
    assert_has_the_kernel(build())


NAMED = ("--kernel", f"boot/vmlinuz-{RELEASE}", "--modules", f"lib/modules/{RELEASE}")


def test_a_named_kernel_and_image_need_no_package_manager(sealcell, build, tmp_path):
    write(tmp_path, IMAGE_FILE | module_files(MODULES, tool="gzip") | {"a b": CONFIG.encode()})
    (tools := tmp_path / "tools").mkdir()
    for name in os.listdir("/usr/bin"):
        if not name.startswith(("apt", "dpkg")):
            (tools / name).symlink_to(f"/usr/bin/{name}")
    sealcell.env["PATH"] = str(tools)
    options = (*NAMED, "--kernel-config", "a b")
    guest = build(*options)
    assert_has_the_kernel(guest)
    assert guest["image"]["name"] == "tools" and Path(guest["folder"], "root/etc/marker").exists()
    assert not build(*options)["changed"]
    write(tmp_path, {f"boot/vmlinuz-{RELEASE}": KERNEL + b"rebuilt"})
    assert build(*options)["changed"]
    assert "name an image with --image" in sealcell("guest", "build", *options, cwd=tmp_path).stderr
    shutil.rmtree(tools)


@pytest.mark.parametrize("setting", ["m", "y", "n"])
def test_vsock_is_optional_and_its_modules_are_kept_apart(build, tmp_path, setting):
    config = {f"boot/config-{RELEASE}": f"{CONFIG}CONFIG_VIRTIO_VSOCKETS={setting}\n".encode()}
    transport = module("virtio_blk") + b"vsock"
    vsock = {f"lib/modules/{RELEASE}/kernel/vmw_vsock_virtio_transport.ko": transport}
    write(tmp_path, IMAGE_FILE | config | module_files(MODULES, tool="cat") | vsock)
    guest = build(*NAMED)
    assert_has_the_kernel(guest)
    folder = Path(guest["folder"], "vsock-modules")
    assert folder.exists() == (setting != "n")
    found = {path.name: path.read_bytes() for path in folder.glob("*")}
    assert found == ({f"{len(MODULES)}.ko": transport} if setting == "m" else {})


def config_with(old, new=""):
    return {f"boot/config-{RELEASE}": CONFIG.replace(old, new).encode()}


EROFS = f"lib/modules/{RELEASE}/kernel/erofs.ko"


@pytest.mark.parametrize(
    "changes, reason",
    [
        (config_with("CONFIG_MEMCG=y"), "lacks what the guest needs: CONFIG_MEMCG=y\n"),
        (config_with("=m"), "needs: CONFIG_VIRTIO_BLK, CONFIG_EROFS_FS\n"),
        (config_with("landlock,"), "needs: landlock in CONFIG_LSM\n"),
        (config_with("6.8.1", "6.80.1"), f"is for Linux 6.80, not for {RELEASE}"),
        ({f"boot/config-{RELEASE}": None}, "--kernel-config"),
        ({f"boot/vmlinuz-{RELEASE}": None}, "--kernel names no file"),
        ({f"boot/vmlinuz-{RELEASE}": b"\x7fELF"}, "in the bzImage format"),
        ({f"boot/vmlinuz-{RELEASE}": KERNEL[:0x300]}, "does not state its release"),
        ({EROFS: None}, "needs its module erofs, which is not in"),
        ({EROFS: module("erofs", "6.8.0-30-generic")}, "is not a module of the kernel"),
        ({EROFS: None, EROFS + ".zst": b"rubbish"}, "cannot decompress"),
    ],
)
def test_an_unfit_kernel_is_refused_and_the_guest_stays(sealcell, build, tmp_path, changes, reason):
    write(tmp_path, IMAGE_FILE | CONFIG_FILE | module_files(MODULES, tool="cat"))
    folder = build(*NAMED)["folder"]
    for name, content in changes.items():
        (tmp_path / name).unlink(missing_ok=True)
        write(tmp_path, {} if content is None else {name: content})
    assert reason in build(*NAMED, status=2)
    assert json.loads(sealcell("guest", "show", "--json").stdout)["folder"] == folder


@pytest.mark.parametrize(
    "options, reason",
    [
        (["--package", "gcc"], "--package cannot add to an --image"),
        (["--modules", "."], "need --kernel"),
        (["--kernel="], "--kernel needs a path"),
    ],
)
def test_options_that_do_not_fit_are_refused(build, options, reason):
    assert reason in build(*options, status=2)
