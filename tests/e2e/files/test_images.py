"""sealcell image, and tasks that run in one."""

import gzip
import json
import os
import pty
import select
import shutil
import signal
import subprocess
import tarfile

import pytest
from conftest import BUILD, SLOWDOWN
from support import archives, staging
from support.archives import Layout, config_of, folder, hard_link, link, member, oci, sha256, tar

SYSTEM = tar(*archives.system())


@pytest.fixture
def add(sealcell, tmp_path):
    def import_image(data, name="tools", status=0):
        (tmp_path / "image").write_bytes(data)
        done = sealcell("image", "import", "--json", name, tmp_path / "image")
        assert (done.returncode, done.stderr) == (status, ""), done.stdout
        reply = json.loads(done.stdout)
        if status == 0:
            return reply["digest"]
        assert stored(sealcell) == []
        return reply["error"]["message"]

    return import_image


def stored(sealcell):
    return [path for path in (sealcell.state / "images" / "v1").iterdir() if path.is_dir()]


def shell(sealcell, script, *options, image="tools"):
    done = sealcell("run", "--image", image, *options, "--", "sh", "-c", script)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refusal(sealcell, *options, command="sh"):
    done = sealcell("run", "--json", *options, "--", command)
    assert done.returncode == 125
    return json.loads(done.stdout)["error"]["code"]


@pytest.mark.clients
@pytest.mark.only_on("native")
def test_an_image_from_umoci_runs_in_both_formats(sealcell, tmp_path):
    (tmp_path / "system.tar").write_bytes(SYSTEM)
    script = """
        umoci init --layout oci; umoci new --image oci:1
        umoci raw add-layer --image oci:1 system.tar
        mkdir extra; echo kept > extra/kept; echo gone > extra/gone
        umoci insert --rootless --image oci:1 extra /opt
        umoci insert --rootless --image oci:1 --whiteout /opt/gone
        umoci config --image oci:1 --config.env GREETING=hello
        skopeo --insecure-policy copy -q oci:oci:1 docker-archive:docker.tar:tools:1
        skopeo --insecure-policy copy -q oci:oci:1 oci-archive:oci.tar
    """
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    for name in ("oci", "oci.tar", "docker.tar"):
        done = sealcell("image", "import", name, tmp_path / name)
        assert done.returncode == 0, done.stderr
        assert shell(sealcell, "echo $GREETING; cat /opt/*", image=name) == "hello\nkept\n"
        assert sealcell("image", "rm", name).returncode == 0
        assert stored(sealcell) == []


def test_a_root_filesystem_replaces_the_hosts_and_is_recorded(sealcell, add):
    digest = add(SYSTEM)
    assert digest == f"sha256:{sha256(SYSTEM)}"
    result = json.loads(shell(sealcell, "ls /usr/bin", "--json"))
    assert result["stdout"] == "cat\nls\nsh\n"
    assert result["image"] == sealcell.records()[0]["image"] == {"name": "tools", "digest": digest}
    assert sealcell("audit", "verify").returncode == 0


def test_layers_apply_whiteouts_and_lose_devices_and_setuid(sealcell, add):
    lower = tar(*(member(f"t/{name}") for name in ("gone/x", "o/old", "o/sub/old", "swap/x")))
    upper = tar(
        *(member("t/.wh.gone"), member("t/o/sub/new"), member("t/o/.wh..wh..opq")),
        *(member("t/swap", mode=0o6755), member("t/null", type=tarfile.CHRTYPE)),
        *(hard_link("t/zero", "t/null"), link("abs", "/t"), member("abs/through")),
    )
    add(oci(SYSTEM, lower, upper))
    tree = stored(sealcell)[0] / "rootfs" / "t"
    names = sorted(str(path.relative_to(tree)) for path in tree.rglob("*"))
    assert names == ["o", "o/sub", "o/sub/new", "swap", "through"]
    assert (tree / "swap").stat().st_mode & 0o7777 == 0o755


def test_the_images_env_lies_under_the_policys_and_sealcells(sealcell, add):
    add(oci(SYSTEM, env=["A=a=1", "B=image", "HOME=/root", "PATH=/opt:/bin"]))
    output = shell(sealcell, "echo $A $B $HOME $PATH", "--with", 'env { set "B" "policy" }')
    assert output == "a=1 policy /tmp /opt:/bin\n"


def test_an_images_links_never_lead_to_the_host(sealcell, add, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "canary").write_text("secret")
    links = [link(name, outside) for name in ("etc", "tmp", "dev", "var", "workspace")]
    through = tar(link("out", outside), member("out/planted"), member("out/.wh.canary"))
    add(oci(SYSTEM, through, tar(*links)))
    output = shell(sealcell, "cat /out/canary /etc/canary; cat /etc/group; echo > /tmp/x")
    assert output.startswith("sandbox:")
    assert [path.name for path in outside.iterdir()] == ["canary"]


def test_the_tasks_trust_store_replaces_the_images_even_behind_a_link(sealcell, add):
    certificates = [member(f"etc/pki/{name}", b"image\n") for name in ("ca-certificates.crt", "x")]
    add(oci(SYSTEM, tar(*certificates, link("etc/ssl/certs", "../pki"))))
    sealcell.env["KEY"] = "not-a-real-key"
    rules = """
        network { allow "api.example.org" port 443 }
        credential c { from env "KEY"; header "X-Key" "{}"; allow GET "https://api.example.org/*" }
    """
    bundle = shell(sealcell, "cat /etc/ssl/certs/x /etc/ssl/certs/ca-*", "--with", rules)
    assert bundle.startswith("image\n") and bundle.endswith("-----END CERTIFICATE-----\n")


def test_denials_and_command_rules_reach_into_the_image(sealcell, add):
    add(oci(SYSTEM, tar(link("usr/bin/list", "/bin/ls"))))
    denial = ("--with", 'filesystem { deny "/bin/cat" }')
    assert shell(sealcell, "ls /usr/bin", *denial) == "list\nls\nsh\n"
    rule = ("--image", "tools", "--with", 'commands { deny "ls" }')
    assert refusal(sealcell, *rule, command="list") == "command_denied"


@pytest.mark.only_on("root", "userns")
@pytest.mark.parametrize(
    "is_root, stage, options",
    [
        (True, [], []),
        (True, [], ["--backend", "process"]),
        (True, staging.NO_SYS_ADMIN, []),
        (False, [], []),
    ],
)
def test_the_tasks_own_places_and_grants_fit_into_an_unchanged_image(is_root, stage, options):
    with staging.Caller(is_root) as caller:
        shutil.copytree(BUILD / "libexec", caller.folder / "libexec", dirs_exist_ok=True)
        extra = tar(member("etc/own", b"own\n"), folder("var/lib", 0))
        (caller.folder / "image").write_bytes(oci(SYSTEM, extra))
        (caller.folder / "in.tar").write_bytes(tar(member("input", b"input\n")))
        caller.answer("image", "import", "--json", "tools", "image", status=0, stage=stage)
        before = sorted((caller.state / "images").rglob("*"))
        script = """
            cat /etc/own input; ls -d /proc/self /usr/include/stdio.h /var/lib
            echo > /tmp/x && echo > x && echo > /dev/null && cat /etc/passwd
            for path in /x /etc/own /usr/bin/x; do echo > $path && exit 1; done; exit 0
        """
        result = caller.run(
            ["sh", "-c", script],
            *("--image", "tools", "--input", "in.tar", *staging.ACCEPT_LIMITS, *options),
            *("--with", 'filesystem { read "/usr/include" }', "--with", "isolation process"),
            *([] if options else ["--backend", "namespace"]),
            stage=stage,
        )
        assert result["stdout"].startswith(
            "own\ninput\n/proc/self\n/usr/include/stdio.h\n/var/lib\nsandbox:"
        )
        assert sorted((caller.state / "images").rglob("*")) == before
        if not is_root:
            lesser = ("--with", "isolation process", "--with", "accept weaker isolation")
            assert "no mounts" in caller.refusal("--image", "tools", *lesser)["message"]


def test_a_pinned_image_is_found_by_digest_and_cannot_be_replaced(sealcell, add):
    layout = Layout()
    manifest = layout.manifest([SYSTEM])
    digest = add(layout.as_tar(manifest), "tools:1")
    for pin in (digest, manifest["digest"]):
        pinned = ("--with", f'image "tools@{pin}"')
        assert sealcell("run", *pinned, "--", "ls", "/usr/bin").stdout == "cat\nls\nsh\n"
    assert refusal(sealcell, *pinned, "--image", "tools:1") == "widens_policy"
    for absent in ("tools", f"tools@sha256:{'0' * 64}", f"other@{digest}"):
        assert refusal(sealcell, "--image", absent) == "unknown_image"


def test_a_replay_needs_the_image_with_the_recorded_digest(sealcell, add):
    def import_system(*more_layers):
        layout = Layout()
        add(layout.as_tar(layout.manifest([SYSTEM, *more_layers])))

    import_system()
    shell(sealcell, "ls /usr/bin", "--record", "--task-id", "first")
    import_system(SYSTEM)
    assert "unknown_image" in sealcell("replay", "first", "--json").stdout
    import_system()
    assert sealcell("replay", "first").returncode == 0


def test_an_index_gives_this_platforms_image_and_a_tag_chooses_among_several(sealcell, add):
    layout = Layout()
    ours, other = (layout.manifest([tar(member(name))]) for name in ("ours", "other"))
    foreign = {**other, "platform": {"os": "linux", "architecture": "s390x"}}
    assert "no image for linux/" in add(layout.as_tar(foreign), status=2)
    assert "several images" in add(layout.as_tar(ours, other), status=2)
    index = layout.blob({"manifests": [foreign, ours]})
    index["annotations"] = {"org.opencontainers.image.ref.name": "2"}
    add(layout.as_tar(index, other), "tools:2")
    assert os.listdir(stored(sealcell)[0] / "rootfs") == ["ours"]


def variant(layout, name):
    """An entry for an image whose one file is named after its variant."""
    platform = {"os": "linux", "architecture": "amd64", "variant": name}
    return {**layout.manifest([tar(member(name))]), "platform": platform}


def imported_file(sealcell):
    (image,) = stored(sealcell)
    (name,) = os.listdir(image / "rootfs")
    return name


@pytest.mark.parametrize(
    "note, value",
    [
        ("io.containerd.manifest.subject", "sha256:" + "0" * 64),
        ("vnd.docker.reference.type", "attestation-manifest"),
    ],
)
def test_an_attestation_is_not_taken_for_an_image(sealcell, add, note, value):
    layout = Layout()
    statement = layout.blob({"_type": "https://in-toto.io/Statement/v0.1"})
    attestation = layout.blob({"config": layout.blob({}), "layers": [statement]})
    attestation["annotations"] = {note: value}
    assert "no image for linux/" in add(layout.as_tar(attestation), status=2)
    add(layout.as_tar(attestation, layout.manifest([tar(member("image"))]), attestation))
    assert imported_file(sealcell) == "image"


on_amd64 = pytest.mark.skipif(archives.ARCHITECTURE != "amd64", reason="the variants are amd64's")


@on_amd64
@pytest.mark.may_skip("native", "guest")
@pytest.mark.parametrize("baseline", ["saved", "unlisted", "only listed", "only its manifest"])
def test_the_lowest_variant_that_was_saved_is_taken(sealcell, add, baseline):
    layout = Layout()
    v1, v2, v3 = (variant(layout, name) for name in ("v1", "v2", "v3"))
    manifest = "blobs/" + v1["digest"].replace(":", "/")
    if baseline == "only listed":
        del layout.files[manifest]
    elif baseline == "only its manifest":
        config = json.loads(layout.files[manifest])["config"]
        del layout.files["blobs/" + config["digest"].replace(":", "/")]
    entries = [v3, v2] if baseline == "unlisted" else [v3, v1, v2]
    add(layout.as_tar(layout.blob({"manifests": entries})))
    assert imported_file(sealcell) == ("v1" if baseline == "saved" else "v2")


@on_amd64
@pytest.mark.may_skip("native", "guest")
@pytest.mark.parametrize("name", ["v2", "v3", "v4", "v5"])
def test_a_variant_is_refused_unless_the_dynamic_loader_supports_it(add, name):
    loader = subprocess.check_output(["/lib64/ld-linux-x86-64.so.2", "--help"], text=True)
    layout = Layout()
    layer = tar(member("a"))
    in_config = layout.manifest([layer], {**config_of([layer]), "variant": name})
    for entry in (variant(layout, name), in_config):
        if f"x86-64-{name} (supported" in loader:
            assert add(layout.as_tar(entry)).startswith("sha256:")
        else:
            assert f"needs amd64/{name}, but this" in add(layout.as_tar(entry), status=2)


@pytest.mark.parametrize("manifests", [None, []])
def test_an_image_that_docker_left_out_of_the_index_imports(sealcell, add, manifests):
    layout = Layout()
    layer = tar(member("untagged"))
    config, packed = (layout.blob(each)["digest"] for each in (config_of([layer]), layer))
    layout.files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": manifests}).encode()
    files = [member(name, data) for name, data in layout.files.items()]
    assert "no image for linux/" in add(tar(*files), status=2)
    config_path, layer_path = ("blobs/" + each.replace(":", "/") for each in (config, packed))
    listed = [{"Config": config_path, "RepoTags": None, "Layers": [layer_path]}]
    assert add(tar(*files, member("manifest.json", json.dumps(listed).encode()))) == config
    assert imported_file(sealcell) == "untagged"


def test_a_compressed_docker_save_with_a_repeated_layer_imports(sealcell, add):
    config = json.dumps(config_of([SYSTEM, SYSTEM])).encode()
    manifest = [{"Config": f"{sha256(config)}.json", "Layers": ["a/layer.tar", "b/layer.tar"]}]
    saved = tar(
        *(member("a/layer.tar", SYSTEM), link("b/layer.tar", "../a/layer.tar")),
        member(manifest[0]["Config"], config),
        member("manifest.json", json.dumps(manifest).encode()),
    )
    assert "should be sha256:" in add(saved.replace(b'"Env"', b'"Enw"'), status=2)
    assert add(gzip.compress(saved, 1)) == f"sha256:{sha256(config)}"
    assert shell(sealcell, "echo ran") == "ran\n"


def test_every_digest_is_checked(add):
    layer = tar(member("a", b"1"))
    for number in range(3):
        layout = Layout()
        manifest = layout.manifest([layer])
        name = [name for name in layout.files if name.startswith("blobs/")][number]
        # In a layer this is gzip's time field, which only the blob's digest covers.
        layout.files[name] = layout.files[name][:4] + b"X" + layout.files[name][5:]
        assert f"should be sha256:{name[-64:]}" in add(layout.as_tar(manifest), status=2)
    wrong = layout.manifest([layer], config_of([b"other"]))
    assert "diff_id should be" in add(layout.as_tar(wrong), status=2)


@pytest.mark.parametrize("name", ["../x", "d/.wh..."])
def test_a_layer_that_reaches_out_is_refused(add, name):
    assert f"layer 1 of 1: member '{name}'" in add(oci(tar(member(name))), status=2)


def test_a_running_task_keeps_a_removed_image(sealcell, add):
    add(SYSTEM)
    line = [sealcell.program, "run", "--image", "tools", "--", "sh", "-c", "echo; read x; ls /bin/"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(line, env=sealcell.env, **pipes) as task:
        task.stdout.readline()
        assert sealcell("image", "rm", "tools").returncode == 0
        assert task.communicate(b"\n")[0] == b"cat\nls\nsh\n"
    assert json.loads(sealcell("image", "ls", "--json").stdout) == {"images": []}
    assert stored(sealcell) == []
    assert sealcell("image", "rm", "tools").returncode == 1


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_long_import_shows_progress_and_leaves_nothing_if_stopped(sealcell, tmp_path, ending):
    slow = tmp_path / "slow.tar"
    slow.write_bytes(SYSTEM)
    os.truncate(slow, 32 << 30)
    master, terminal = pty.openpty()
    line = [sealcell.program, "image", "import", "tools", slow]
    with subprocess.Popen(line, env=sealcell.env, stderr=terminal) as importer:
        is_shown = select.select([master], [], [], 30 * SLOWDOWN)[0]
        importer.send_signal(ending)
    assert is_shown and b"sealcell: unpacking: " in os.read(master, 1000)
    os.close(master)
    os.close(terminal)
    if ending == signal.SIGKILL:
        assert "tools" not in sealcell("image", "ls").stdout
    assert stored(sealcell) == []
