"""An image's files keep their modes, and the private ones are out of an ordinary task's reach."""

import json
import shutil

import pytest
from conftest import BUILD
from support import archives, staging
from support.archives import MTIME, folder, hard_link, link, member, oci, tar

SYSTEM = tar(*archives.system())
FILES = tar(
    member("opt/key", b"secret\n", mode=0o600),
    member("opt/group", b"secret\n", mode=0o640),
    member("opt/shadow", b"secret\n", mode=0),
    member("opt/public", b"public\n", mode=0o464),
    member("opt/setuid", mode=0o6755),
    hard_link("opt/again", "opt/key"),
    link("opt/to", "key"),
    folder("opt/lock", 0o1777),
    folder("opt/home", 0o700),
    member("opt/home/notes", b"secret\n"),
    folder("var", 0o750),
    member("var/notes", b"secret\n"),
)


def modes_in(tree):
    return {path.name: path.lstat().st_mode & 0o7777 for path in (tree / "opt").iterdir()}


def import_files(sealcell, tmp_path):
    (tmp_path / "image").write_bytes(oci(SYSTEM, FILES))
    digest = json.loads(sealcell("image", "import", "--json", "tools", tmp_path / "image").stdout)
    return sealcell.state / "images/v1" / digest["digest"].removeprefix("sha256:")


def test_modes_are_stored_and_the_public_view_holds_nothing_private(sealcell, tmp_path):
    image = import_files(sealcell, tmp_path)
    public = {"public": 0o664, "setuid": 0o755, "to": 0o777, "lock": 0o1777}
    private = {"key": 0o600, "again": 0o600, "group": 0o640, "shadow": 0o600, "home": 0o700}
    assert modes_in(image / "full") == {**public, **private}
    assert modes_in(image / "rootfs") == {**public, **dict.fromkeys(private, 0)}
    assert (image / "rootfs/opt/key").stat().st_size == 0
    assert (image / "rootfs/opt/public").samefile(image / "full/opt/public")
    assert (image / "rootfs/opt/lock").stat().st_mtime == MTIME


@pytest.mark.only_on("root", "userns")
@pytest.mark.parametrize(
    "is_root, backend",
    [
        (True, "namespace"),
        (True, "process"),
        (False, "namespace"),
        pytest.param(True, "gvisor", marks=pytest.mark.gvisor),
    ],
)
def test_an_ordinary_task_cannot_read_a_private_file_whoever_imported_it(is_root, backend):
    with staging.Caller(is_root) as caller:
        shutil.copytree(BUILD / "libexec", caller.folder / "libexec", dirs_exist_ok=True)
        (caller.folder / "image").write_bytes(oci(SYSTEM, FILES))
        caller.answer("image", "import", "--json", "tools", "image", status=0)
        result = caller.run(
            ["sh", "-c", "cd /opt; cat public key group shadow again to home/notes /var/notes; :"],
            *("--image", "tools", "--with", "isolation process", "--backend", backend),
            *staging.ACCEPT_LIMITS,
        )
        assert result["stdout"] == "public\n"
        assert result["stderr"].count("Permission denied") == 6
        caller.answer("image", "rm", "--json", "tools", status=0)
        assert [path.name for path in (caller.state / "images/v1").iterdir()] == ["names.json"]


def test_an_image_of_a_later_version_is_refused(sealcell, tmp_path):
    (import_files(sealcell, tmp_path) / "image.json").write_text('{"version": 3}')
    assert "a newer sealcell" in sealcell("run", "--image", "tools", "--", "ls").stderr
