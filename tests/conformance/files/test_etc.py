"""What a task sees of /etc. Each test has an overlay on it, in a private mount namespace."""

import hashlib
import os
import subprocess

import pytest
from support.backends import ADMIN, unless
from support.box import AS_NOBODY, NOBODY, grant, next_answer

pytestmark = [
    pytest.mark.only_on("root"),
    pytest.mark.skipif(not ADMIN, reason="only root can mount an overlay on /etc"),
    unless("own root"),
]

SHIPPED = "colour = blue\nsize = 3\n"
NAMES = ["plain", "appended", "edited", "private", "conf.d/part", "conf.d/inserted"]
LFS = '[filter "lfs"]\n\tclean = git-lfs clean -- %f\n'
WITHOUT_MOUNTS = ("--backend", "process", "--with", "isolation process")
WEAKER = ("--with", "accept weaker isolation", "--with", "accept weaker limits")


class Etc:
    """A host whose only package, `demo`, has files in /etc/demo and owns /usr/bin/false."""

    def __init__(self, box):
        upper, work, dpkg = (box.make_folder(name, 0o755) for name in ("upper", "work", "dpkg"))
        digest = hashlib.md5(SHIPPED.encode()).hexdigest()
        conffiles = "".join(f" /etc/demo/{name} {digest}\n" for name in NAMES)
        (dpkg / "status").write_text(f"Package: demo-common\nConffiles:\n{conffiles}")
        (dpkg / "info").mkdir()
        (dpkg / "info" / "demo.list").write_text(f"/.\n{os.path.realpath('/bin/false')}\n")
        script = f"""mount -t overlay -o lowerdir=/etc,upperdir={upper},workdir={work} none /etc &&
            mount --bind {dpkg} /var/lib/dpkg && echo && exec cat"""
        self.holder = subprocess.Popen(
            ["unshare", "--mount", "--propagation=private", "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout.readline()
        self.dpkg = dpkg
        # With no cache folder, the copy is kept in the state folder. gvisor would make one.
        box.env["SEALCELL_CACHE"] = "/dev/null/cache"
        self.root = f"/proc/{self.holder.pid}/root/etc"
        box.wrapper = ["nsenter", f"--mount=/proc/{self.holder.pid}/ns/mnt"]
        for name in NAMES:
            self.write(f"demo/{name}", SHIPPED)

    def write(self, name, text, mode=0o644):
        path = f"{self.root}/{name}"
        os.makedirs(os.path.dirname(path), 0o755, exist_ok=True)
        with open(path, "w") as file:
            file.write(text)
        os.chmod(path, mode)


@pytest.fixture
def etc(box):
    etc = Etc(box)
    yield etc
    etc.holder.communicate()


def plant(etc, secret):
    etc.write("demo/appended", f"{SHIPPED}token = {secret}\n")
    etc.write("demo/edited", SHIPPED.replace("blue", secret))
    etc.write("demo/conf.d/inserted", SHIPPED.replace("size", f"[me]\ntoken = {secret}\nsize"))
    etc.write("ssh/ssh_config", f"Host {secret}\n  Ciphers a\nHost *\n  MACs b\n  User {secret}\n")
    etc.write("demo/private", SHIPPED, 0o640)
    etc.write("gitconfig", f"[http]\n\textraHeader = {secret}\n{LFS}\t# {secret}\n")
    java = f"#{secret}\nkeystore.type=pkcs12\nkey={secret}\npolicy.url.3=https://{secret}@a.test\n"
    etc.write("java-99/security/java.security", java)
    etc.write("ssl/openssl.cnf", f"[req] #{secret}\ninput_password = {secret}\n")
    etc.write("shells", f"/bin/sh\n{secret}\n")
    folders = ["", "demo/", "demo/conf.d/", "profile.d/", "ssl/certs/", "alternatives/", "fonts/"]
    for folder in folders:
        etc.write(f"{folder}canary", f"\n{secret}\n")
    os.symlink("canary", f"{etc.root}/demo/to-canary")
    os.symlink(secret, f"{etc.root}/demo/dangling")
    os.symlink("../plain", f"{etc.root}/demo/conf.d/link")


def test_a_task_sees_what_was_shipped_and_nothing_that_was_added(box, etc, secret):
    plant(etc, secret)
    script = """cd /etc; cat demo/plain demo/appended demo/conf.d/* gitconfig shells ssh/ssh_config
        ls demo; ls -d machine-id hostname shadow canary; grep -rl "$0" /etc; ls -lR | grep "$0\""""
    seen = box.run(["sh", "-c", script, secret]).stdout
    assert seen == f"{SHIPPED * 5}{LFS}/bin/sh\nHost *\n  MACs b\nappended\nconf.d\nplain\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("asks.templates", "Template: asks/key\nType: password\n"),
        ("asks:amd64.config", ". /usr/share/dbconfig-common/dpkg/config\n"),
    ],
)
def test_a_file_that_a_package_made_from_a_password_is_hidden(box, etc, secret, name, text):
    lib = box.make_folder("lib", 0o755)
    (lib / "dpkg/info").mkdir(parents=True)
    (lib / "dpkg/info" / name).write_text(text)
    (lib / "ucf").mkdir()
    with open(lib / "ucf/hashfile", "w") as hashes, open(lib / "ucf/registry", "w") as registry:
        for package, content in (("asks", secret), ("quiet", SHIPPED)):
            etc.write(f"demo/{package}", content)
            print(hashlib.md5(content.encode()).hexdigest(), f"/etc/demo/{package}", file=hashes)
            print(package, f"/etc/demo/{package}", file=registry)
    subprocess.run([*box.wrapper, "mount", "--bind", lib, "/var/lib"], check=True)
    assert box.run(["cat", "/etc/demo/asks", "/etc/demo/quiet"]).stdout == SHIPPED


@unless("hidden processes")
def test_without_mounts_a_task_reads_only_the_unchanged_files(box, etc, secret):
    for folder in (box.home, box.make_folder("tasks", 0o700)):
        os.chown(folder, NOBODY, NOBODY)
    box.wrapper += AS_NOBODY
    plant(etc, secret)
    script = """cat /etc/demo/conf.d/* /etc/demo/plain "$GIT_CONFIG_SYSTEM"
        grep -rl "$0" /etc/*/ /etc/canary /etc/gitconfig /etc/demo /etc/ssl /etc/shells"""
    command = ["sh", "-c", script, secret]
    assert box.run(command, *WITHOUT_MOUNTS, *WEAKER).stdout == SHIPPED * 3 + LFS
    etc.write("demo/plain", secret)
    assert box.run(command, *WITHOUT_MOUNTS, *WEAKER).stdout == SHIPPED + LFS


def test_a_running_task_keeps_its_view_while_the_host_changes(box, etc, secret):
    with box.running(["sh", "-c", "echo 1; read _; cat /etc/demo/plain"]) as task:
        next_answer(task)
        etc.write("demo/plain", secret)
        for name in ("first", "second"):
            etc.write(name, "")
            later = subprocess.run(box.command_line(["cat", "/etc/demo/plain"]), env=box.env)
            assert later.returncode == 1
    assert task.output.decode() == SHIPPED
    assert len(os.listdir(box.sealcell.state / "cache" / "etc")) == 2


def test_an_edit_in_place_is_noticed_once_the_last_check_is_old(box, etc):
    assert box.output(["cat", "/etc/demo/edited"]) == SHIPPED
    etc.write("demo/edited", "changed\n")
    os.utime(box.sealcell.state / "cache" / "etc-newest", (0, 0), follow_symlinks=False)
    assert box.run(["cat", "/etc/demo/edited"]).returncode == 1


def test_a_damaged_index_of_the_copy_never_lifts_a_denial(box, etc):
    assert box.output(["cat", "/etc/demo/plain"]) == SHIPPED
    [index] = (box.sealcell.state / "cache" / "etc").glob("*/index")
    index.write_bytes(b"")
    line = box.command_line(["cat", "/etc/demo/plain"], *grant("deny", "/etc/demo/plain"))
    done = subprocess.run(line, env=box.env, capture_output=True, text=True)
    assert done.stdout == ""
    assert f"remove {index.parent}" in done.stderr or "Permission denied" in done.stderr


def test_a_failing_program_is_told_the_line_that_grants_its_changed_file(box, etc):
    etc.write("demo/edited", "changed\n")
    line = 'filesystem { read "/etc/demo/edited" }'
    assert line in box.result(["false"], status=1)["hint"]
    assert "/etc" not in box.run(["sh", "-c", "exit 1"]).stderr
    assert "/etc" not in box.run(["false"], "--with", line).stderr
    both = ["cat", "/etc/demo/edited", "/etc/demo/plain"]
    assert box.output(both, "--with", line) == f"changed\n{SHIPPED}"


@pytest.mark.parametrize("has_copy", [True, False], ids=["cached", "cache unusable"])
def test_rules_in_etc_hold_and_explain_agrees(box, etc, secret, has_copy):
    plant(etc, secret)
    if not has_copy:
        box.output(["true"])
        store = box.sealcell.state / "cache" / "etc"
        store.rename(store.with_name("moved"))
        store.touch()
    rules = (*grant("read", "/etc/demo/conf.d"), *grant("deny", "/etc/demo/plain"))
    readable = ["demo/appended", "demo/conf.d/canary", "gitconfig", "passwd"]
    paths = [f"/etc/{name}" for name in (*readable, "canary", "demo/edited", "demo/plain")]
    script = 'for path; do cat "$path" >/dev/null && echo "$path"; done; cat /etc/demo/appended'
    seen = box.output(["sh", "-c", script, "sh", *paths], *rules)
    assert seen == "".join(f"/etc/{name}\n" for name in readable) + SHIPPED
    explain = [*box.wrapper, box.sealcell.program, "policy", "explain", *rules, "medium", "read"]
    for path in paths:
        answer = subprocess.run([*explain, path], env=box.env, capture_output=True, text=True)
        assert answer.returncode == (0 if path in seen.split() else 1), answer


def test_without_a_package_database_only_the_known_files_show(box, etc, secret):
    if os.path.exists("/var/lib/ucf"):
        cover = f"mount --bind {box.make_folder('empty')} /var/lib/ucf"
        subprocess.run([*box.wrapper, "sh", "-c", cover], check=True)
    (etc.dpkg / "status").unlink()
    etc.write("services", "echo 7/tcp\n")
    etc.write("gitconfig", f"{LFS}[http]\n\textraHeader = {secret}\n")
    seen = box.run(["cat", "/etc/services", "/etc/gitconfig", "/etc/demo/plain"]).stdout
    assert seen == f"echo 7/tcp\n{LFS}"
