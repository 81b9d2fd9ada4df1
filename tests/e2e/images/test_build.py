"""sealcell image build"""

import json
import os
import signal
import stat
import subprocess

import pytest
from support.archives import member, oci, tar
from support.box import grant
from support.host import wait_until

from .rig import LAYER, tools, user_fixture  # noqa: F401

pytestmark = pytest.mark.only_on("root")
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
# Nothing connects: a credential only makes the proxy give the task its certificate.
CREDENTIAL = """
network { allow "example.org" port 443 }
credential forge { from env "TOKEN"; header "x-token" "{}"; allow GET "https://example.org/**" }
"""


def build(user, script, *options, name="new", base="base", status=0):
    line = ["image", "build", name, "--from", base, "--json", *user.options, *options]
    return user.answer(*line, "--", "sh", "-ec", script, status=status)


def root_of(user, entry):
    return user.state / "images" / "v1" / entry["digest"].removeprefix("sha256:") / "full"


def survey(root):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.stat().st_mode, path.is_file() and path.read_bytes()

    return {str(path.relative_to(root)): describe(path) for path in root.rglob("*")}


def names(user):
    return [entry["name"] for entry in user.answer("image", "ls", "--json", status=0)["images"]]


def test_a_build_keeps_every_kind_of_change_and_says_where_it_came_from(user):
    before = survey(root_of(user, user.base))
    script = """
        mkdir -p /app/empty; echo new >/app/file; ln /app/file /app/same; ln -s file /app/link
        echo more >>/opt/tool/data; mv /opt/tool /opt/moved; rm -r /opt/hidden; mkdir /opt/hidden
        echo secret >/app/private; chmod 0 /app/private; truncate -s 50M /app/holes
        echo extra:x:7:7::/: >>/etc/passwd; rm /usr/bin/dd; chmod 700 /usr/bin/find
    """
    result = build(user, script)
    entry, root = result["built"], root_of(user, result["built"])
    assert entry["origin"] == {
        "kind": "build",
        "from": {"name": "base", "digest": user.base["digest"]},
        "task_id": result["task_id"],
        "policy_sha256": result["policy"]["sha256"],
    }
    logged = [record["layer"]["sha256"] for record in user.records() if "layer" in record]
    assert logged == [entry["digest"].removeprefix("sha256:")]
    assert survey(root_of(user, user.base)) == before
    assert (root / "usr/bin/ls").samefile(root_of(user, user.base) / "usr/bin/ls")
    assert (root / "app/file").samefile(root / "app/same")
    assert (root / "app/holes").stat().st_blocks == 0

    assert user.call("image", "rm", "base").returncode == 0
    script = """
        echo $GREETING; cat /app/link /opt/moved/data; find /opt/hidden /app/empty -mindepth 1
        id -u extra; cat /app/private; stat -c %a /usr/bin/find; try 'ls /usr/bin/dd'; ls /opt
    """
    shown = user.sh(script, "--with", "user root", image="new")
    assert shown == "hello\nnew\ndata\nmore\n7\nsecret\n700\nhidden\nmoved\n"
    assert user.sh("cat /app/file; try 'cat /app/private'", image="new") == "new\n"


def test_nothing_that_was_made_for_the_task_is_kept(user):
    user.env["TOKEN"] = "a-made-up-token"
    shown = user.host_dir("shown")
    user.host_sh("echo host >shown/file; mkdir in; echo input >in/file")
    options = ["--with", CREDENTIAL, *grant("read", shown), "--input", "in"]
    options += ["--with", 'filesystem { deny "/opt/hidden" optional }']
    script = f"grep -q BEGIN {BUNDLE}; grep -q nameserver /etc/resolv.conf; touch /tmp/new new"
    built = build(user, script, *options)["built"]
    assert survey(root_of(user, built)) == survey(root_of(user, user.base))


def test_a_trust_store_is_kept_only_without_the_proxys_certificate(user):
    user.env["TOKEN"] = "a-made-up-token"
    refused = build(user, f"echo mine >>{BUNDLE}", "--with", CREDENTIAL, status=125)
    assert "the certificate of its proxy" in refused["error"]["message"]
    assert (refused["built"], names(user)) == (None, ["base:latest"])
    script = f"echo mine >{BUNDLE}.new; mv {BUNDLE}.new {BUNDLE}"
    built = build(user, script, "--with", CREDENTIAL)["built"]
    assert (root_of(user, built) / BUNDLE[1:]).read_text() == "mine\n"


def test_a_trust_store_is_kept_whatever_time_the_task_gave_it(user):
    user.env["TOKEN"] = "a-made-up-token"
    built = build(user, f"echo mine >{BUNDLE}; touch -d @0 {BUNDLE}", "--with", CREDENTIAL)["built"]
    assert (root_of(user, built) / BUNDLE[1:]).read_text() == "mine\n"


@pytest.mark.parametrize(
    "script, place",
    [
        ("truncate -s 65530 /opt/copy; cat token >>/opt/copy", "/opt/copy"),
        ('echo "token = $TOKEN" >>/opt/tool/data', "/opt/tool/data"),
        ('ln -s "$(cat token)" /opt/link', "/opt/link"),
        ('mkdir "/opt/$(cat token)"', "a name in /opt"),
    ],
    ids=["content", "placeholder", "link", "name"],
)
def test_no_image_is_made_with_a_credential_in_it(user, script, place):
    user.env["TOKEN"] = "a-made-up-token"
    user.host_sh("mkdir in; echo a-made-up-token >in/token")
    refused = build(user, script, "--with", CREDENTIAL, "--input", "in", status=125)
    assert f"{place} holds one of the task's credentials" in refused["error"]["message"]
    assert "a-made-up-token" not in json.dumps([refused, user.records()])
    assert names(user) == ["base:latest"]


def test_files_that_look_alike_keep_their_content_when_their_folders_swap(user):
    # Unpacked within one tick of the clock, the two of a pair have even their ctime in common.
    pairs = [member(f"{side}/{n}", side.encode()) for n in range(40) for side in "ab"]
    (user.folder / "pairs.tar").write_bytes(oci(tar(*pairs, *tools())))
    user.answer("image", "import", "--json", "pairs", "pairs.tar", status=0)
    build(user, "mv /a /c; mv /b /a; mv /c /b", base="pairs")
    assert user.sh("cat /a/* /b/*", image="new") == "b" * 40 + "a" * 40


def test_a_built_image_takes_no_more_room_than_its_layer_did(user):
    script = """
        ln -s target /opt/link; ln -P /opt/link /opt/same
        for n in 0 1 2 3; do echo | dd of=/opt/sparse bs=64k seek=$n conv=notrunc 2>/dev/null; done
    """
    root = root_of(user, build(user, script)["built"]) / "opt"
    assert (root / "sparse").read_bytes() == (b"\n".ljust(65536, b"\0") * 3) + b"\n"
    assert (root / "sparse").stat().st_blocks * 512 <= 4 * 4096
    assert (root / "link").lstat().st_ino == (root / "same").lstat().st_ino


def test_a_signal_stops_the_copy_and_leaves_no_image(user):
    store = user.state / "images" / "v1"
    script = "for n in 1 2 3 4 5 6 7 8; do truncate -s 400M /opt/holes$n; done"
    words = ["image", "build", "new", "--from", "base", "--json", *user.options]
    line = user.line([*words, "--", "sh", "-ec", script])
    with subprocess.Popen(line, env=user.env, cwd=user.folder, stdout=subprocess.PIPE) as process:
        wait_until(lambda: list(store.glob("scratch-*/rootfs/opt/holes1")), "the copy")
        process.send_signal(signal.SIGWINCH)
        wait_until(lambda: list(store.glob("scratch-*/rootfs/opt/holes2")), "its next file")
        process.send_signal(signal.SIGTERM)
        result = json.load(process.stdout)
    assert (process.returncode, result["built"]) == (128 + signal.SIGTERM, None)
    assert result["error"]["code"] == "cancelled"
    assert len([path for path in store.iterdir() if path.is_dir()]) == 1
    user.assert_nothing_left()


def test_a_built_image_has_no_set_id_bit_pipe_or_link_that_was_followed(user):
    user.host_sh("echo canary >canary; chmod 400 canary")
    script = f"""
        cp /bin/id /opt/id; chmod 6755 /opt/id; chmod 2755 /opt/tool; mknod /opt/pipe p
        ln -s {user.folder}/canary /opt/out; rm -r /opt/hidden; ln -s {user.folder} /opt/hidden
    """
    root = root_of(user, build(user, script)["built"]) / "opt"
    assert sorted(os.listdir(root)) == ["hidden", "id", "out", "tool"]
    assert [stat.S_IMODE((root / name).stat().st_mode) for name in ("id", "tool")] == [0o755] * 2
    assert (root / "out").is_symlink() and (root / "hidden").is_symlink()
    assert stat.S_IMODE((user.folder / "canary").stat().st_mode) == 0o400


def test_a_failed_build_leaves_the_name_as_it_was(user):
    assert build(user, "touch /opt/new; exit 3", name="base", status=3)["built"] is None
    too_deep = "cd /opt; n=0; while [ $n -lt 260 ]; do n=$((n + 1)); mkdir d; cd d; done"
    refused = build(user, too_deep, name="base", status=125)
    assert "deeper than the cap of 256" in refused["error"]["message"]
    assert len([path for path in (user.state / "images" / "v1").iterdir() if path.is_dir()]) == 1
    assert user.sh("ls /opt", *LAYER) == "hidden\ntool\n"


@pytest.mark.parametrize(
    "words, message",
    [
        (["new", "--", "true"], "--from"),
        (["new", "--from", "base"], "no command"),
        (["new", "--from", "absent", "--", "true"], "there is no image 'absent'"),
        (["new", "--from", "base", "--with", 'within "medium"', "--", "true"], "user root"),
    ],
)
def test_a_bad_build_is_refused(sealcell, words, message):
    done = sealcell("image", "build", *words)
    assert done.returncode == 125 and message in done.stderr
