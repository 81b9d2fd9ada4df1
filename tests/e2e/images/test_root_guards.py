"""What keeps a task that appears as root, or has a layer, from reaching past them."""

import json
import subprocess

import pytest
from support import staging
from support.archives import member, oci, tar
from support.host import wait_until

from .rig import LAYER, image, tools, user_fixture  # noqa: F401

pytestmark = pytest.mark.only_on("root")
PR_CAPBSET_DROP = 24
TAKE_LEASE = b"""
#define _GNU_SOURCE
#include <fcntl.h>
int main(void) { return fcntl(open("/data", O_RDONLY), F_SETLEASE, F_WRLCK) < 0 ? 3 : 0; }
"""


@pytest.mark.parametrize("answer", ["EPERM", "EINVAL"])
@pytest.mark.parametrize("is_root", [True, False])
def test_root_does_not_start_unless_its_bounding_set_is_empty(is_root, answer):
    stage = staging.filtered(f"prctl,0,{2**32 - 1},{PR_CAPBSET_DROP}={answer}")
    with staging.Caller(is_root) as caller:
        error = caller.refusal(*staging.ACCEPT_LIMITS, "--with", "user root", stage=stage)
    assert "cannot drop root's capabilities" in error["message"]


@pytest.mark.parametrize("line", ["user root", "writable image"])
def test_a_microvm_refuses_each_line(sealcell, tmp_path, line):
    (tmp_path / "image.tar").write_bytes(image())
    assert sealcell("image", "import", "base", tmp_path / "image.tar").returncode == 0
    words = ("policy", "explain", "medium", "--with", f'image "base"; {line}', "read", "/opt")
    assert sealcell(*words, "--backend", "namespace").stderr == ""
    done = sealcell(*words, "--backend", "microvm")
    assert "'run' would refuse this policy" in done.stderr
    assert f"cannot enforce '{line}' on the microvm backend" in done.stderr


def test_a_task_that_owns_the_image_cannot_stall_others_with_a_lease(user, tmp_path):
    subprocess.run(["cc", "-xc", "-o", tmp_path / "lease", "-"], input=TAKE_LEASE, check=True)
    program = member("lease", (tmp_path / "lease").read_bytes(), mode=0o755)
    (user.folder / "lease.tar").write_bytes(oci(tar(*tools(), program, member("data", b"x"))))
    user.answer("image", "import", "--json", "lease", "lease.tar", status=0)
    for lines in ([], ["--with", "user root"]):
        user.run(["/lease"], "--image", "lease", *user.options, *lines, status=3)


def test_a_project_cannot_be_moved_away_from_its_covers(user):
    project = user.host_dir("project")
    user.host_sh("git init -q project; echo old >project/.env")
    script = """
        mv /var /moved; touch tried
        while [ ! -e replaced ]; do sleep 0.05; done
    """
    options = ["--image", "base", *user.options, *LAYER, "--project", project]
    line = user.line(["run", "--json", *options, "--", "sh", "-c", script])
    with subprocess.Popen(line, env=user.env, cwd=user.folder, stdout=subprocess.PIPE) as process:
        try:
            wait_until((project / "tried").exists, "the task's attempt")
            user.host_sh("echo new >saved; mv saved project/.env")
        finally:
            (project / "replaced").touch()
        result = json.load(process.stdout)
    assert result.get("uncovered") == [
        {"path": str(project / ".env"), "count": 1, "covered_again": True}
    ]
    assert "Device or resource busy" in result["stderr"] or "denied" in result["stderr"]
