"""`user root` and `writable image`: what they let a task do, and all that they do not."""

import json
import os
import stat

import pytest
from support.backends import in_its_suite
from support.box import grant
from support.kept_rig import Keeper
from support.service_rig import rig_fixture  # noqa: F401
from support.workloads import PATIENCE

from .rig import LAYER, TRY, image, user_fixture  # noqa: F401

pytestmark = pytest.mark.only_on("root")
AS_ROOT = ("--with", "user root")


def test_root_has_no_capability_and_its_changes_of_owner_do_nothing(user):
    script = """
        id -un; echo $USER; grep -cE '^Cap(Prm|Eff|Bnd):.0{16}$' /proc/self/status
        touch file; chown web:33 file; stat -c %u:%g file
        setpriv --reuid 33 --regid 33 --groups 5 id -u
    """
    result = user.run(["sh", "-ec", script], "--image", "base", *user.options, *AS_ROOT)
    assert (result["stdout"], result["denials"]) == ("root\nroot\n3\n0:0\n0\n", [])
    assert user.succeeding(["touch /opt/new", "touch /opt/tool/data"], *AS_ROOT) == []


def test_root_needs_no_image(user):
    result = user.run(["sh", "-c", "id -un; id -gn"], *user.options, *AS_ROOT)
    assert result["stdout"] == "root\nroot\n"


def test_package_managers_are_told_what_root_cannot_do(user):
    shown = user.sh("cat /etc/apt/apt.conf.d/* /etc/dpkg/dpkg.cfg.d/*", *LAYER)
    assert shown == 'APT::Sandbox::User "root";\nown\nown\nforce-unsafe-io\n'
    audit = "import socket; socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 9)"
    result = user.run(["python3", "-c", audit], *user.options, *AS_ROOT, status=1)
    assert ("Invalid argument" in result["stderr"], result["denials"]) == (True, [])


def test_only_root_reads_the_images_private_files(user):
    assert user.sh("cat /etc/shadow", *AS_ROOT) == "private\n"
    assert user.sh("cat /etc/shadow", *LAYER) == "private\n"
    script = "id -u; touch /opt/new; try 'chmod 600 /etc/shadow; grep private /etc/shadow'"
    assert user.sh(script, "--with", "writable image") == "1000\n"


def test_changes_to_the_image_are_the_tasks_alone_and_end_with_it(user):
    script = """
        mkdir /app; echo new >/app/file; echo more >>/opt/tool/data; mv /opt/tool /opt/moved
        rm -r /opt/hidden; mkdir /opt/hidden; echo extra:x:7:7::/: >>/etc/passwd
        cp /bin/cat /usr/bin/show; show /app/file /opt/moved/data; ls /opt/hidden; id -u extra
    """
    assert user.sh(script, *LAYER) == "new\ndata\nmore\n7\n"
    assert user.sh("cat /opt/*/*; try 'ls /app'", *LAYER) == "key\ndata\n"


def test_the_layer_shares_the_disk_limits(user):
    script = """
        dd if=/dev/zero of=/workspace/big bs=1M count=5 2>/dev/null
        try 'dd if=/dev/zero of=/opt/small bs=1M count=1'
        try 'dd if=/dev/zero of=/opt/big bs=1M count=5'; rm /opt/big
        try 'n=0; while [ $n -lt 300 ]; do n=$((n + 1)); true >/opt/$n || exit; done'
    """
    # With so little memory, root's disk is an ext4 image and not a tmpfs.
    has_images = user.is_root and user.backend == "namespace"
    for memory in ["1GiB", "10MiB"][: 1 + has_images]:
        limits = f"limits {{ disk 8MiB; files 200; memory {memory} }}"
        shown = user.sh(script, *LAYER, "--with", limits)
        assert shown == "dd if=/dev/zero of=/opt/small bs=1M count=1\n"


def test_the_layer_counts_against_a_sampled_disk_limit(user):
    limits = ("--with", "limits { memory 1GiB; disk 2GiB; files 200 }")
    script = f"n=0; while [ $n -lt 300 ]; do n=$((n + 1)); true >/opt/$n; done; sleep {PATIENCE}"
    options = ("--image", "base", *user.options, *LAYER, *limits)
    # Root's disk is an ext4 image, which refuses the file instead.
    result = user.run(["sh", "-ec", script], *options, status=2 if user.is_root else 137)
    assert "files limit of 200" in result["hint"]


def test_a_layer_in_the_task_root_is_removed_with_the_task(user):
    unlimited = ("--with", "limits { disk unlimited; files unlimited }")
    script = "mkdir -p /app/closed; rm -r /opt/tool; chmod 0 /app/closed /app; ls /opt"
    assert user.sh(script, *LAYER, *unlimited) == "hidden\n"
    assert os.listdir(user.tasks) == []


def test_root_cannot_change_its_mounts_or_the_kernels_settings(user):
    attempts = [
        "umount /etc/hosts",
        "mount -o remount,rw /dev",
        "mount -t tmpfs none /opt",
        "unshare -m true",
        "echo >/etc/resolv.conf",
        "rm /etc/hosts",
        "mknod /opt/null c 1 3",
        "setcap cap_chown=p /usr/bin/id",
        "echo 100 >/proc/self/oom_score_adj" if user.backend == "namespace" else "false",
        "echo 9 >/proc/sys/kernel/msgmni",
        "touch /sys/fs/cgroup/new",
        "ls /proc/1/root/opt" if user.backend == "namespace" else "false",
    ]
    assert user.succeeding([*attempts, "touch /new"], *LAYER) == ["touch /new"]


def test_the_hosts_root_is_not_left_beneath_the_layer(user):
    mounts = user.sh("cat /proc/self/mountinfo", *LAYER).splitlines()
    assert len([line for line in mounts if line.split()[4] == "/"]) == 1
    assert user.sh("cd /..; ls -d opt/tool", *LAYER) == "opt/tool\n"


def test_a_denied_path_of_the_image_stays_hidden(user):
    denials = ("--with", 'filesystem { deny "/opt/hidden" optional; deny "/etc" }')
    script = "ls /opt; mkdir /opt/hidden; mv /opt /moved; ls /moved/hidden; try 'cat /etc/shadow'"
    assert user.sh(script, *LAYER, *denials) == "tool\n"
    # A grant in /var/tmp takes the place of the link that would have covered the image's.
    options = [*grant("read", user.host_dir("shown"))]
    options += ["--with", 'filesystem { deny "/var/tmp/old-key" optional }']
    assert user.succeeding(["cat /var/tmp/old-key"], *LAYER, *options) == []


def test_grants_keep_their_rights_and_masks(user):
    shown, out = user.host_dir("shown"), user.host_dir("out")
    user.host_sh("mkfifo shown/pipe; mkdir out/secret; echo x >out/secret/key; echo x >shown/file")
    options = [*grant("read", shown), *grant("write", out), *grant("deny", out / "secret")]
    attempts = [
        f"echo >{shown}/file",
        f"chmod 777 {shown}/file",
        f"echo 1<>{shown}/pipe" if user.backend == "namespace" else "false",
        f"cat {out}/secret/key",
        f"mv {out}/secret {out}/moved",
        f"mv /var /moved && ls /moved/tmp/{user.folder.name}/out/secret/key",
        "mkdir /var/new" if user.backend == "namespace" else "false",
    ]
    allowed = [f"touch {out}/new", "touch /etc/new /usr/new"]
    assert user.succeeding([*allowed, *attempts], *LAYER, *options) == allowed
    assert (out / "secret" / "key").exists()


def test_an_input_is_never_shown_live_beneath_a_layer(user):
    user.host_sh("mkdir in; echo x >in/file; mkfifo in/pipe")
    attempts = ["echo 1<>/input/pipe", "touch /input/new", "mkdir /app; cp /input/file /app"]
    assert user.succeeding(attempts, *LAYER, "--input", "in") == attempts[2:]


def test_no_setuid_file_device_or_capability_reaches_the_host(user):
    out = user.host_dir("out")
    script = f"""
        for place in {out} /workspace; do
            cp /bin/id $place/id; chown 33:33 $place/id
            for attempt in 'chmod u+s id' 'chmod g+s id' 'setcap cap_chown=p id' 'mknod null c 1 3'
            do (cd $place; $attempt) 2>/dev/null || true; done
        done
    """
    user.sh(script, *LAYER, *grant("write", out))
    user.sh("cp /bin/id id; chmod 6755 id", *LAYER, "--artifact", "*", "--output", "kept")
    for place in (out, user.folder / "kept"):
        assert os.listdir(place) == ["id"]
        status = (place / "id").stat()
        assert not status.st_mode & (stat.S_ISUID | stat.S_ISGID)
        assert status.st_uid == out.stat().st_uid
        assert "security.capability" not in os.listxattr(place / "id")


def test_a_trace_lists_only_the_writes_that_the_layer_refuses(sealcell, tmp_path):
    (tmp_path / "image.tar").write_bytes(image())
    assert sealcell("image", "import", "base", tmp_path / "image.tar").returncode == 0
    script = "mkdir /app; echo >/app/new; echo >>/etc/passwd; echo >/etc/group; echo >/etc/hosts"
    done = sealcell("run", "--json", "--trace", "--image", "base", *LAYER, "--", "sh", "-c", script)
    denials = json.loads(done.stdout)["denials"]
    assert [each["name"] for each in denials if each.get("access") == "write"] == ["/etc/hosts"]


@pytest.mark.parametrize("backend", [in_its_suite(name, name) for name in ("namespace", "gvisor")])
def test_a_cell_keeps_its_layer_between_commands(rig, backend):
    (rig.box.folder / "image.tar").write_bytes(image())
    assert rig.box.sealcell("image", "import", "base", rig.box.folder / "image.tar").returncode == 0
    cells = Keeper(rig, backend, lines='image "base"\nuser root\nwritable image')
    cells.open(script="echo kept >/opt/note")
    # Root owns the files in /proc of a process that is not dumpable, such as the executor.
    attempts = ["true </proc/$PPID/mem", "true </proc/$PPID/fd/0", "true >/proc/$PPID/fd/1"]
    assert cells.sh(TRY + "".join(f"try '{line}'\n" for line in attempts)) == ""
    assert cells.sh("cat /opt/note") == "kept\n"
    cells.open("home", "mkdir /app; echo both >~/note", workspace_is_home=True)
    assert cells.sh("cat /workspace/note; id -un", "home") == "both\nroot\n"


@pytest.mark.parametrize(
    "options, message",
    [
        (("--with", "writable image"), "'writable image' needs an image"),
        (("--policy", "low", *AS_ROOT), "'user root' on the process backend"),
        (("--with", "user web"), "'root'"),
    ],
)
def test_what_cannot_be_given_is_refused(sealcell, options, message):
    done = sealcell("run", *options, "--", "true")
    assert done.returncode == 125 and message in done.stderr


@pytest.mark.parametrize("line", ["user root", "writable image"])
def test_a_ceiling_and_a_diff_see_each_line(sealcell, tmp_path, line):
    plain, wider = tmp_path / "plain.policy", tmp_path / "wider.policy"
    plain.write_text('version 1\nextends "medium"\nimage "base"\n')
    wider.write_text(f'version 1\nextends "./plain.policy"\n{line}\n')
    assert line in sealcell("policy", "diff", plain, wider).stdout
    checked = sealcell("policy", "check", wider, "--with", f'within "{plain}"')
    assert checked.returncode != 0 and line in checked.stderr
    removed = sealcell("policy", "check", wider, "--with", f'within "{plain}"; remove {line}')
    assert removed.returncode == 0, removed.stderr


def test_explain_and_the_log_know_the_layer(sealcell, tmp_path):
    (tmp_path / "image.tar").write_bytes(image())
    assert sealcell("image", "import", "base", tmp_path / "image.tar").returncode == 0
    lines = ("--with", 'image "base"', *LAYER)

    def explain(path, *options):
        return sealcell("policy", "explain", "medium", *lines, *options, "write", path)

    for path in ("/opt/tool/data", "/etc/new", "/app"):
        assert (explain(path).returncode, "writable image" in explain(path).stdout) == (0, True)
    assert [explain(path).returncode for path in ("/etc/hosts", "/dev/new")] == [1, 1]
    assert "since it holds '/var/log'" in explain("/var/new", *grant("read", "/var/log")).stdout
    assert sealcell("run", *lines, "--", "id").returncode == 0
    compiled = sealcell("policy", "compile", "--json", "medium", *lines)
    assert json.loads(compiled.stdout)["snapshot"]["v"] == 6
    assert sealcell("audit", "verify").returncode == 0
