"""Pull an image, install packages from mirrors, keep the result, and run it in a cell."""

import contextlib
import functools
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, SLOWDOWN
from support import staging
from support.archives import folder, link, member, tar
from support.internet import SITE, Internet, allow
from support.mirrors.packages import publish_deb, publish_wheel
from support.mirrors.registry import Registry
from support.service_contract import CheckedClient
from support.serving import Service, new_token

pytestmark = [pytest.mark.clients, pytest.mark.only_on("root", "native")]

PROGRAMS = "sh cat chown rm tar diff apt-get dpkg dpkg-deb dpkg-split dpkg-query python3 pip"
PROGRAMS += " ldconfig start-stop-daemon"
AUTHORITIES = "etc/ssl/certs/ca-certificates.crt"
INSTALL = f"""
    apt-get update -q; apt-get install -qy greeter
    pip install --no-cache-dir --disable-pip-version-check --break-system-packages \\
        -i http://{SITE}/simple --trusted-host {SITE} sample
"""


def host_files():
    """apt, dpkg and pip as this machine has them, so that no real mirror is needed."""
    search = "/usr/bin:/bin:/usr/sbin:/sbin"
    files = {f"usr/bin/{name}": Path(shutil.which(name, path=search)) for name in PROGRAMS.split()}
    trees = ["/usr/lib/apt/methods", "/usr/share/dpkg", "/usr/lib/python3/dist-packages/pip"]
    files[AUTHORITIES] = Path("/", AUTHORITIES)  # some releases of pip load them for any URL
    library = Path("/usr/lib") / files["usr/bin/python3"].resolve().name
    for tree in (*map(Path, trees), library):
        for path in tree.rglob("*"):
            if path.is_file() and not re.search(r"/(test|config-[^/]*)/", str(path)):
                files[str(path)[1:]] = path
    linked = [path for name, path in files.items() if re.search(r"/bin/|/methods/|\.so$", name)]
    needed = subprocess.run(["ldd", *linked], capture_output=True, text=True, check=False)
    for path in re.findall(r"(/\S+) \(", needed.stdout):
        files["usr" + path.removeprefix("/usr")] = Path(path)
    return files


@functools.cache
def debian_like_root():
    folders = "etc/apt/apt.conf.d etc/apt/preferences.d var/lib/apt/lists/partial var/log/apt"
    folders += " var/cache/apt/archives/partial var/lib/dpkg/updates var/lib/dpkg/info"
    return tar(
        *(
            member(name, path.read_bytes(), mode=0o755, mtime=int(path.stat().st_mtime))
            for name, path in host_files().items()
        ),
        *(link(name, f"usr/{name}") for name in ("bin", "lib", "lib64")),
        *map(folder, folders.split()),
        member("var/lib/dpkg/status"),
        member("etc/passwd", b"root:x:0:0::/root:/bin/sh\n_apt:x:42:65534::/:/bin/false\n"),
        member("etc/group", b"root:x:0:\n"),
        member("etc/apt/sources.list", f"deb [trusted=yes] http://{SITE}/debian ./\n".encode()),
    )


@pytest.fixture(scope="module", name="world")
def world_fixture(tmp_path_factory):
    place = tmp_path_factory.mktemp("world")
    with contextlib.closing(Internet()) as internet:
        internet.reset()
        publish_deb(internet, place)
        publish_wheel(internet)
        with contextlib.closing(Registry(internet.network, place)) as registry:
            registry.push("debian", "12", [debian_like_root()], "docker", WorkingDir="/app")
            yield internet.network.enter, f"{registry.address}/debian:12"


@contextlib.contextmanager
def serving(caller, tenant):
    token, sha256 = new_token()
    config = caller.folder / "service.json"
    config.write_text(json.dumps({"tenants": {"a": {"token_sha256": sha256, **tenant}}}))
    line = caller.line(["serve", "--socket", caller.folder / "api.sock", "--config", config])
    service = Service(line, caller.env, 60 * SLOWDOWN)
    try:
        with contextlib.closing(CheckedClient(service.address, token, 60 * SLOWDOWN)) as client:
            yield client
    finally:
        assert service.stop() == 0, service.said


@pytest.mark.parametrize("backend", ["namespace", pytest.param("gvisor", marks=pytest.mark.gvisor)])
@pytest.mark.parametrize("who", ["root", "user"])
def test_a_pulled_image_gains_packages_and_runs_in_a_cell(world, who, backend):
    offline, reference = world
    with staging.Caller(who == "root") as caller:
        shutil.copytree(BUILD / "libexec", caller.folder / "libexec", dirs_exist_ok=True)
        caller.env.update(HOME=str(caller.folder), XDG_RUNTIME_DIR=str(caller.folder))
        pulled = caller.answer("image", "pull", "--json", reference, status=0, stage=offline)
        pinned = f"{reference}@{pulled['origin']['digest']}"

        line = ["image", "build", "tools", "--json", "--from", pinned, "--backend", backend]
        line += [*allow(SITE), *staging.ACCEPT_LIMITS, "--", "sh", "-ec", INSTALL]
        built = caller.answer(*line, status=0, stage=offline)["built"]
        assert built["origin"]["from"] == {"name": pinned, "digest": pulled["digest"]}

        for name, lines in {"default": "", "root": "user root"}.items():
            (caller.folder / name).write_text(f'extends "medium"\naccept weaker limits\n{lines}\n')
        policies = {name: f"./{name}" for name in ("default", "root")}
        tenant = {"policies": policies, "images": ["tools"], "backend": backend, "pool": {"max": 0}}
        script = """
            pwd; greet; dpkg-query -W greeter; python3 -c 'import sample; print(sample.ANSWER)'
            cat /etc/greeter.key
        """
        with serving(caller, tenant) as client:
            for policy, key in {"default": "", "root": "key\n"}.items():
                opened = client.ok("POST", f"/v1/cells?policy={policy}", {"image": "tools"})
                ran = client.run_in(opened["cell_id"], "sh", "-c", script)
                assert ran["stdout"] == "/app\nhello\ngreeter\t1.0\n42\n" + key, ran["stderr"]
                closed = client.ok("DELETE", f"/v1/cells/{opened['cell_id']}")
                assert closed["image"]["digest"] == built["digest"]
        assert caller.call("audit", "verify").returncode == 0
        caller.assert_nothing_left()
