"""sealcell image pull, from a registry in a network namespace with no route out."""

import contextlib
import gzip
import json
import os
import pty
import select
import shutil
import signal
import socket
import subprocess

import pytest
from conftest import SLOWDOWN
from support import archives, host
from support.archives import ARCHITECTURE, config_of, member, sha256, tar
from support.box import SYSTEM_PATH
from support.internet import make_certificates, stage_name_service
from support.mirrors.registry import PASSWORD, Registry, login_file
from support.network import ADDRESSES, Network
from support.probe import PYTHON

pytestmark = [pytest.mark.clients, pytest.mark.only_on("native")]

SYSTEM = tar(*archives.system())
NAMED_HOST = "registry.example.org"


def marked(text):
    return [SYSTEM, tar(member("mark", text.encode()))]


@pytest.fixture(scope="module", name="registry")
def registry_fixture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    files = stage_name_service(folder)
    (folder / "hosts").write_text(f"127.0.0.1 localhost {NAMED_HOST} 127.0.0.1.example.org\n")
    with contextlib.closing(Network(files)) as network:
        with contextlib.closing(Registry(network, folder)) as registry:
            registry.push("tools", "1", marked("one"))
            yield registry


class Puller:
    def __init__(self, sealcell, network, home):
        self.sealcell, self.wrapper = sealcell, network.enter
        self.env = {"PATH": SYSTEM_PATH, "SEALCELL_STATE": str(sealcell.state)}
        self.env.update(HOME=str(home), XDG_RUNTIME_DIR=str(home))

    def start(self, *arguments, **options):
        line = [*self.wrapper, "env", f"PATH={self.env['PATH']}", self.sealcell.program]
        return subprocess.Popen(
            [*line, "image", "pull", *map(str, arguments)],
            env={**self.env, "PATH": SYSTEM_PATH},
            **{"stdout": subprocess.PIPE, "text": True, **options},
        )

    def __call__(self, *arguments, status=0):
        process = self.start(*arguments)
        output = process.communicate(timeout=60 * SLOWDOWN)[0]
        assert process.returncode == status, output
        return output

    def failure(self, *arguments):
        error = json.loads(self("--json", *arguments, status=2))["error"]
        assert self.stored() == []
        return error["code"], error["message"]

    def stored(self):
        return [path.name for path in self.sealcell.state.glob("images/v1/*") if path.is_dir()]

    def mark_of(self, image):
        done = self.sealcell("run", "--image", image, "--", "cat", "/mark")
        return done.stdout if done.returncode == 0 else done.stderr


@pytest.fixture(name="pull")
def pull_fixture(sealcell, registry, tmp_path):
    return Puller(sealcell, registry.network, tmp_path)


@pytest.mark.parametrize("form", ["oci", "docker"])
def test_a_pull_takes_this_platforms_image_and_keeps_the_registrys_digests(pull, registry, form):
    ours = registry.push(form, None, marked("ours"), form)
    foreign = registry.push(form, None, marked("foreign"), form, architecture="s390x")
    index = registry.push_index(form, "2", {"s390x": foreign, ARCHITECTURE: ours}, form)
    name = f"{registry.address}/{form}:2"
    assert pull(name) == f"{name}@{index['digest']}\n"
    (entry,) = json.loads(pull.sealcell("image", "ls", "--json").stdout)["images"]
    assert entry["origin"] == {"kind": "pull", "reference": name, "digest": index["digest"]}
    assert entry["digest"] == "sha256:" + sha256(json.dumps(config_of(marked("ours"))).encode())
    for pin in ("", *(f"@{each['digest']}" for each in (index, ours, entry))):
        assert pull.mark_of(name + pin) == "ours"
    (folder,) = pull.stored()
    kept = os.listdir(pull.sealcell.state / "images/v1" / folder)
    assert sorted(kept) == ["image.json", "rootfs"]


def test_a_digest_is_pulled_whatever_the_tag_has_become(pull, registry):
    old = registry.push("moving", "latest", marked("old"))["digest"]
    name = f"{registry.address}/moving"
    pull(name)
    registry.push("moving", "latest", marked("new"))
    pull(f"docker://{name}")
    assert pull.sealcell.records()[-1]["cause"] == "pull"
    assert "there is no image" in pull.mark_of(f"{name}@{old}")
    assert pull(f"{name}@{old}") == f"{name}:sha256-{old[7:19]}@{old}\n"
    assert (pull.mark_of(name), pull.mark_of(f"{name}@{old}")) == ("new", "old")
    pull("--name", "mine", f"{name}:latest@{old}")
    assert pull.mark_of("mine") == "old"


def test_a_pin_outlives_a_new_index_of_the_same_image(pull, registry):
    ours = {ARCHITECTURE: registry.push("listed", None, marked("same"))}
    name = f"{registry.address}/listed:1"
    registry.push_index("listed", "1", ours)
    pinned = pull(name).strip()
    registry.push_index("listed", "1", {**ours, "s390x": ours[ARCHITECTURE]})
    assert pull(name).strip() != pinned
    assert pull.mark_of(pinned) == "same"


def test_a_login_comes_from_a_file_and_is_never_shown_or_stored(pull, registry, tmp_path):
    address = registry.serve(5001, needs_login=True)
    name = f"{address}/tools:1"
    code, message = pull.failure(name)
    assert code == "unauthorized" and "skopeo login" in message
    wrong = login_file(tmp_path / "wrong.json", address, "wrong-password")
    code, message = pull.failure("--authfile", wrong, name)
    assert code == "unauthorized" and "wrong-password" not in message
    assert pull.failure("--authfile", tmp_path / "absent", name)[0] == "unreadable"
    pull("--authfile", login_file(tmp_path / "right.json", address), name)
    (tmp_path / ".docker").mkdir()
    login_file(tmp_path / ".docker" / "config.json", address)
    assert PASSWORD not in pull("--json", name)
    assert PASSWORD not in (pull.sealcell.state / "images/v1/names.json").read_text()


@pytest.mark.parametrize("where", [ADDRESSES["private"], NAMED_HOST, "127.0.0.1.example.org"])
def test_plain_http_needs_a_flag_except_on_loopback(pull, where):
    assert "add --insecure" in pull.failure(f"{where}:5000/tools:1")[1]
    pull("--insecure", f"{where}:5000/tools:1")
    pull("localhost:5000/tools:1")


def test_a_certificate_must_be_trusted(pull, registry, tmp_path):
    make_certificates(tmp_path, [NAMED_HOST])
    tls = {"certificate": str(tmp_path / "site.pem"), "key": str(tmp_path / "site.key")}
    registry.serve(5002, tls=tls)
    name = f"{NAMED_HOST}:5002/tools:1"
    assert "--cert-dir" in pull.failure(name)[1]
    trusted = tmp_path / "trusted"
    trusted.mkdir()
    shutil.copy(tmp_path / "ca.pem", trusted / "ca.crt")
    assert "x509" in pull.failure("--cert-dir", trusted, "localhost:5002/tools:1")[1]
    pull("--cert-dir", trusted, name)
    assert pull.mark_of(name) == "one"


def test_each_failure_names_its_cause_and_leaves_nothing(pull, registry):
    here = registry.address
    for reference in ("a b", "tools@sha256:12", "oci://x", f"{here}/tools:"):
        assert pull.failure(reference)[0] == "invalid_usage"
    for reference in (f"{here}/tools:absent", f"{here}/absent", f"{here}/tools@sha256:{'0' * 64}"):
        assert pull.failure(reference)[0] == "unknown_image"
    assert "connection refused" in pull.failure("127.0.0.1:5999/tools")[1]
    registry.push("foreign", "1", marked("foreign"), architecture="s390x")
    code, message = pull.failure(f"{here}/foreign:1")
    assert code == "invalid_image" and "not for linux/" in message
    pull.env["PATH"] = "/nonexistent"
    assert "skopeo is not on PATH" in pull.failure(f"{here}/tools:1")[1]


def test_what_the_registry_has_changed_is_refused(pull, registry):
    layers = marked("honest")
    digest = registry.push("changed", "1", layers)["digest"]
    layer = registry.stored_blob(sha256(gzip.compress(layers[1], 1, mtime=0)))
    layer.write_bytes(gzip.compress(layers[1], 1, mtime=1))
    assert "digest" in pull.failure(f"{registry.address}/changed:1")[1].lower()
    manifest = registry.stored_blob(digest)
    manifest.write_bytes(manifest.read_bytes() + b"\n")
    assert "digest" in pull.failure(f"{registry.address}/changed@{digest}")[1].lower()


@pytest.mark.parametrize("ending", ["Ctrl-C", signal.SIGTERM, signal.SIGKILL])
def test_a_stalled_pull_shows_progress_and_takes_skopeo_with_it(pull, registry, ending):
    master, terminal = pty.openpty()
    with registry.network.mock(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)) as silent:
        pull.wrapper = ["setsid", "--ctty", *pull.wrapper]
        name = f"127.0.0.1:{silent.getsockname()[1]}/tools"
        with pull.start(name, stdin=terminal, stderr=terminal) as process:
            assert select.select([master], [], [], 30 * SLOWDOWN)[0]
            assert b"sealcell: fetching: " in os.read(master, 1000)
            (skopeo,) = (p for p, n in host.descendants(process.pid).items() if n == "skopeo")
            exit_notice = os.pidfd_open(skopeo)
            if ending == "Ctrl-C":
                os.write(master, b"\x03")
            else:
                process.send_signal(ending)
        assert select.select([exit_notice], [], [], 5 * SLOWDOWN)[0]
    for fd in (master, terminal, exit_notice):
        os.close(fd)
    statuses = {"Ctrl-C": -signal.SIGINT, signal.SIGTERM: 2, signal.SIGKILL: -signal.SIGKILL}
    assert process.returncode == statuses[ending]
    if ending == signal.SIGKILL:
        pull.sealcell("image", "ls")
    assert pull.stored() == []


def test_a_download_without_end_is_stopped_at_the_cap(pull, tmp_path):
    """The stand-in for skopeo reaches 64 GiB with hard links, which take no room."""
    (tmp_path / "skopeo").write_text(
        f"""#!{PYTHON}
import os, sys, time
if sys.argv[1] == "copy":
    os.chdir(sys.argv[-1].removeprefix("dir:"))
    with open("blob", "wb") as blob:
        blob.write(os.urandom(8 << 20))
        os.fsync(blob.fileno())
    for number in range(8192):
        os.link("blob", str(number))
    time.sleep({30 * SLOWDOWN})
"""
    )
    (tmp_path / "skopeo").chmod(0o755)
    pull.env["PATH"] = str(tmp_path)
    code, message = pull.failure("127.0.0.1:5999/endless")
    assert code == "too_large" and "the cap of 64 GiB" in message
