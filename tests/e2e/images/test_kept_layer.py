"""A cell's writable layer across pauses and forks, and under a changed image or policy."""

import base64
import contextlib
import hashlib
import json
import os
import re
import signal
import struct

import pytest
from conftest import SLOWDOWN
from support import host
from support.archives import member, oci, tar
from support.kept_rig import Keeper
from support.service_contract import CheckedClient
from support.serving import Service, new_token

from .rig import TRY, tools, user_fixture  # noqa: F401

pytestmark = pytest.mark.only_on("root")
WRITABLE = 'image "base"\nuser root\nwritable image\n'
CHANGE = """
    mkdir -p /app/empty /locked/in; echo new >/app/f; ln /app/f /app/hard; ln -s f /app/soft
    cp /bin/id /usr/bin/mine; truncate -s 9M /app/holes; touch -d @86400 /app/f /app/empty
    echo more >>/etc/shadow; chmod 700 /opt; rm /usr/bin/setcap; rm -r /etc/dpkg/dpkg.cfg.d/own
    rm -r /opt/tool; mkdir /opt/tool; echo other >/opt/tool/other; rm /etc/passwd
    mv /opt/hidden /opt/moved; ln -s /etc /opt/hidden
    rm /usr/bin/umount; mkdir /usr/bin/umount; echo in >/locked/in/f; chmod 555 /locked/in
"""
SURVEY = """
    find /app /locked /opt /usr/bin -printf '%p %y %m %l\\n'; ls /etc /etc/dpkg/dpkg.cfg.d
    find /app/f /app/empty /usr/bin/ls -printf '%p %T@\\n'
    stat -c '%n %h %s %u' /app/f /app/holes; cat /app/hard /etc/shadow /opt/moved/key; mine -u
"""


class Cells(Keeper):
    """The cells of a service that `user` runs, with a policy for each keyword."""

    def __init__(self, user, stack, quotas=None, **policies):
        for name, lines in {"default": WRITABLE, **policies}.items():
            (user.folder / name).write_text(f'extends "medium"\naccept weaker limits\n{lines}\n')
        token, sha256 = new_token()
        tenant = {"token_sha256": sha256, "backend": user.backend, "pool": {"max": 0}}
        tenant["policies"] = {name: f"./{name}" for name in ("default", *policies)}
        config = user.folder / "service.json"
        config.write_text(json.dumps({"tenants": {"a": {**tenant, "quotas": quotas or {}}}}))
        line = user.line(["serve", "--socket", user.folder / "api.sock", "--config", config])
        service = Service(line, user.env, 60 * SLOWDOWN)
        stack.callback(service.stop)
        self.client = CheckedClient(service.address, token, 60 * SLOWDOWN)
        stack.callback(self.client.close)

    def survey(self, name="c"):
        return sorted(self.sh(SURVEY, name).splitlines())

    def cycle(self, policy="default"):
        self.pause()
        return self.resume(query=f"?policy={policy}")

    def refused_resume(self, policy):
        answer = self.post(f"resume?policy={policy}", body={})
        assert answer.refusal == (422, "cannot_enforce")
        assert self.status()["state"] == "paused"
        return answer.json["error"]["message"]


def import_other(user, name):
    (user.folder / "other.tar").write_bytes(oci(tar(member("other", b"other\n"))))
    assert user.call("image", "import", name, "other.tar").returncode == 0


@pytest.fixture(name="serve")
def serve_fixture(user):
    with contextlib.ExitStack() as stack:
        yield lambda **settings: Cells(user, stack, **settings)
    assert user.call("audit", "verify").returncode == 0
    user.assert_nothing_left()


def test_pauses_and_forks_keep_what_was_added_changed_and_deleted(serve):
    cells = serve()
    cells.open(script=CHANGE)
    before = cells.survey()
    (live,) = cells.fork()
    assert cells.survey(live) == before
    cells.sh("rm -r /app; mkdir /locked/shut; echo shut >/locked/shut/f", live)
    cells.sh("chmod 0 /locked/shut/f /locked/shut", live)

    layer = cells.pause()["files"]["layer"]
    assert (layer["skipped"], layer["files"] < 30) == ([], True)
    (still,) = cells.fork()
    assert cells.survey(still) == before
    cells.resume()
    assert cells.survey() == before
    cells.sh("echo NEW >/app/f; touch -d @86400 /app/f")
    cells.cycle()
    assert cells.survey() == sorted("NEW" if line == "new" else line for line in before)

    cells.pause(live)
    cells.resume(live)
    script = "[ ! -e /app ]; cd /locked; stat -c %a shut; chmod 700 shut shut/f; cat shut/f"
    assert cells.sh(script, live) == "0\nshut\n"


@pytest.mark.parametrize(
    "limits",
    ["files 9000", "disk unlimited; files unlimited", "memory 512MiB; disk 480MiB"],
    ids=["tmpfs", "folder", "loop-device-for-root"],
)
def test_auto_pause_keeps_the_layer_of_a_killed_supervisor(serve, user, limits):
    cells = serve(default=WRITABLE + f"limits {{ {limits} }}")
    cells.open(script=CHANGE, auto_pause=True)
    before = cells.survey()
    (task,) = json.loads(user.call("ps", "--json").stdout)["tasks"]
    os.kill(task["supervisor"], signal.SIGKILL)
    assert cells.await_paused()["cause"] == "crashed"
    cells.resume()
    assert cells.survey() == before


def test_a_cell_holds_its_image_when_the_tag_moves_or_goes(serve, user):
    cells = serve()
    stored = user.state / "images/v1" / user.base["digest"].removeprefix("sha256:")
    cells.open(script="echo mine >/opt/note")
    cells.pause()
    (fork,) = cells.fork(query="?paused=true")
    import_other(user, "base")
    cells.resume()
    assert cells.sh("[ ! -e /other ]; cat /opt/note /opt/tool/data") == "mine\ndata\n"
    assert cells.delete()["image"]["digest"] == user.base["digest"]
    assert user.call("image", "rm", "base").returncode == 0
    cells.resume(fork)
    assert cells.sh("cat /opt/note", fork) == "mine\n"
    cells.delete(fork)
    host.wait_until(
        lambda: user.call("image", "ls").returncode == 0 and not stored.exists(), "the image to go"
    )


def test_a_policy_that_cannot_take_the_layer_is_refused_and_nothing_is_lost(serve, user):
    data = user.host_dir("data")
    import_other(user, "other")
    cells = serve(
        fixed='image "base"\nuser root',
        plain='image "base"\nwritable image',
        other=WRITABLE.replace("base", "other"),
        granted=WRITABLE + f'filesystem {{ write "{data}" }}',
    )
    cells.open(script="echo mine >>/etc/shadow; rm /var/tmp; ln -s /opt /var/tmp")
    cells.pause()
    assert "no 'writable image'" in cells.refused_resume("fixed")
    assert "lost 'user root'" in cells.refused_resume("plain")
    assert "another image" in cells.refused_resume("other")
    assert "needs a folder there" in cells.refused_resume("granted")
    cells.resume()
    assert cells.sh("cat /etc/shadow") == "private\nmine\n"


def test_a_changed_file_is_withheld_once_its_path_is_denied(serve):
    denials = 'filesystem { deny "/opt/hidden" optional; deny "/opt/tool/data" optional }'
    cells = serve(denying=WRITABLE + denials)
    cells.open(script="echo more >>/opt/hidden/key")
    assert "'/opt/hidden'" in "".join(cells.cycle("denying")["notes"])
    cells.sh("[ ! -e /opt/hidden ]; [ ! -e /opt/tool/data ]; echo own >/opt/tool/data")
    cells.cycle("denying")
    assert cells.sh("[ ! -e /opt/hidden ]; cat /opt/tool/data; rm -r /opt") == "own\n"
    cells.cycle()
    assert cells.sh("ls /opt; cat /opt/hidden/key") == "hidden\nkey\nmore\n"


def test_a_restored_layer_leaves_new_grants_and_their_denials_alone(serve, user):
    data = user.host_dir("data")
    user.host_sh("echo host >data/file; echo secret >data/secret; mkfifo data/pipe; echo n >note")
    grants = f'filesystem {{ read "{data}"; deny "{data}/secret"; read "{user.folder}/note" }}'
    cells = serve(granted=WRITABLE + "accept weaker isolation\n" + grants)
    cells.open(
        script=f"""
            rm /var/tmp; mkdir -p {data} /app; echo app >/app/f
            echo mine >{data}/secret; echo mine >{data}/planted; rm -r /opt; ln -s {data} /opt
        """
    )
    # These are restored before /app, so Landlock would miss that if it did not wait.
    cells.sh("mkdir /a; n=0; while [ $n -lt 500 ]; do : >/a/$n; n=$((n + 1)); done")
    cells.cycle("granted")
    assert cells.sh(f"cat /app/f {data}/file {user.folder}/note") == "app\nhost\nn\n"
    attempts = [f"grep . {data}/secret", f"ls {data}/planted", "touch /opt/new", ": <>/opt/pipe"]
    assert cells.sh(TRY + "".join(f"try '{line}'\n" for line in attempts)) == ""
    assert sorted(os.listdir(data)) == ["file", "pipe", "secret"]
    cells.cycle()
    assert cells.sh(f"cat {data}/secret {data}/planted") == "mine\nmine\n"


def test_the_layer_counts_against_the_disk_and_the_quota(serve):
    large, small = (WRITABLE + f"limits {{ disk {size}MiB }}" for size in (4, 1))
    cells = serve(default=large, small=small, quotas={"kept_cell_bytes": "2MiB"})
    cells.open(script="dd if=/dev/urandom of=/opt/large bs=1M count=3 iflag=fullblock")
    cells.pause()
    assert cells.post("fork", body={}).refusal == (403, "cell_quota")
    assert "'disk'" in cells.post("resume?policy=small", body={}).json["error"]["message"]
    cells.resume()
    script = TRY + "try 'dd if=/dev/zero of=more bs=1M count=2'; stat -c %s /opt/large"
    assert cells.sh(script) == f"{3 << 20}\n"


@pytest.mark.parametrize("content", ["", "x"])
def test_a_cell_that_filled_its_disk_resumes(serve, content):
    cells = serve(default=WRITABLE + "limits { disk 1MiB; files 500 }")
    cells.open(script=CHANGE.replace("truncate -s 9M", "touch"))
    counts = []
    for turn in range(3):
        fill = f"n=0; while printf '{content}' >/opt/{turn}-$n; do n=$((n + 1)); done; echo $n"
        counts.append(int(cells.client.run_in("c", "sh", "-c", fill)["stdout"]))
        before = cells.survey()
        cells.cycle()
        assert cells.survey() == before
    assert counts[0] > 100 and sum(counts[1:]) < 4


def test_a_fork_has_the_files_that_their_owner_cannot_read(serve):
    cells, each = serve(), 'for top in /opt "$PWD" "$HOME"; do cd "$top"; %s; done'
    cells.open(script=each % "mkdir shut; echo kept >shut/f; chmod 0 shut/f shut")
    (fork,) = cells.fork()
    read = each % "stat -c %a shut; chmod 700 shut; stat -c %a shut/f; chmod 600 shut/f; cat shut/f"
    assert cells.sh(read, fork) == cells.sh(read) == "0\n0\nkept\n" * 3


BUNDLE, JAVA_STORE = "/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/certs/java/cacerts"
# Nothing connects: a method rule only makes the proxy give the cell its certificate.
ENDS_TLS = 'network { allow GET "https://example.org/**" }\n'


def pem_certificates(data):
    return [base64.b64decode(text) for text in re.findall(rb"BEGIN CERTIFICATE-----([^-]*)", data)]


def java_checksum(body):
    return hashlib.sha1("changeit".encode("utf-16-be") + b"Mighty Aphrodite" + body).digest()


def java_store(certificates):
    body = struct.pack(">III", 0xFEEDFEED, 2, len(certificates))
    for number, der in enumerate(certificates):
        body += struct.pack(">IH4sQH5sI", 2, 4, b"%04d" % number, 0, 5, b"X.509", len(der)) + der
    return body + java_checksum(body)


def java_certificates(data):
    assert data[-20:] == java_checksum(data[:-20])
    found, at = [], 12
    for _ in range(int.from_bytes(data[8:12], "big")):
        at += 6 + int.from_bytes(data[at + 4 : at + 6], "big") + 8
        assert data[at : at + 7] == b"\0\5X.509"
        start, at = at + 11, at + 11 + int.from_bytes(data[at + 7 : at + 11], "big")
        found.append(data[start:at])
    assert at == len(data) - 20
    return found


def with_both_stores(user, serve):
    stores = (member(path[1:], b"") for path in (BUNDLE, JAVA_STORE))
    (user.folder / "stores.tar").write_bytes(oci(tar(*tools(), *stores)))
    assert user.call("image", "import", "stores", "stores.tar").returncode == 0
    return serve(default=WRITABLE.replace("base", "stores") + ENDS_TLS)


@pytest.mark.parametrize("keeps_old", [True, False], ids=["added-to", "written-anew"])
def test_a_changed_trust_store_gets_each_new_proxys_certificate(user, serve, keeps_old):
    cells = with_both_stores(user, serve)

    def read(path):
        cells.sh(f"cp {path} copy")
        return cells.client.ok("GET", "/v1/cells/c/files/copy")

    def authority():
        given = pem_certificates(read("$SSL_CERT_FILE"))
        (found,) = (der for der in given if b"sealcell task authority" in der)
        return found

    cells.open()
    first = authority()
    written = [first] * keeps_old + [b"mine"]
    pem = b"-----BEGIN CERTIFICATE-----\n%s-----END CERTIFICATE-----\n"
    bundle = b"".join(pem % base64.encodebytes(der) for der in written)
    for path, content in ((BUNDLE, bundle), (JAVA_STORE, java_store(written))):
        cells.client.ok("PUT", "/v1/cells/c/files/new", content)
        cells.sh(f"mv new {path}; chmod 444 {path}; touch -d @86400 {path}")
    for _ in range(2):
        cells.cycle()
        wanted = sorted([authority(), b"mine"])
        assert first not in wanted
        assert sorted(pem_certificates(read(BUNDLE))) == wanted
        assert sorted(java_certificates(read(JAVA_STORE))) == wanted
        assert cells.sh(f"stat -c '%a %Y' {BUNDLE} {JAVA_STORE}") == "444 86400\n" * 2


def test_a_resume_says_which_stores_did_not_get_the_certificate(user, serve):
    cells = with_both_stores(user, serve)
    cells.open(script=f"truncate -s 65M {BUNDLE}; echo other >{JAVA_STORE}")
    notes = "".join(cells.cycle()["notes"])
    assert f"{BUNDLE}: File too large" in notes and f"{JAVA_STORE}: it is not a JKS" in notes


def test_a_cell_with_no_room_for_the_certificate_resumes_with_its_store_whole(serve):
    cells = serve(default=WRITABLE + ENDS_TLS + "limits { disk 8MiB }")
    fill = f"dd if=/dev/urandom of={BUNDLE} bs=4k count=1; cp {BUNDLE} copy"
    cells.open(script=f"{fill}; ! dd if=/dev/urandom of=full bs=4k")
    notes = "".join(cells.cycle().get("notes", []))
    before = cells.client.ok("GET", "/v1/cells/c/files/copy")
    cells.sh(f"rm full; cp {BUNDLE} copy")
    after = cells.client.ok("GET", "/v1/cells/c/files/copy")
    # A new sandbox may have a page to spare.
    assert after == before or after.startswith(before) and after.endswith(b"CERTIFICATE-----\n")
    assert ("No space left" in notes) == (after == before)
