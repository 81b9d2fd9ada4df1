"""Each way to install, from a fresh build. The machine's own files are never written."""

import os
import re
import shutil

import pytest
from conftest import BUILD
from support.e2b_rig import SDKS
from support.installing import ROOT, attempt, output

QUICK = "-j2", "CFLAGS=-O0"

# Runs in a mount namespace of its own, in a scratch folder.
HIDE_THE_CHECKOUT = """
mount -t tmpfs none "$CHECKOUT"
test ! -e "$CHECKOUT/GNUmakefile"
"""
USE_IT = """
export SEALCELL_STATE="$PWD/state"
test "$(command -v sealcell)" = "$EXPECTED"
sealcell run --task-id first -- sh -c 'echo "ran in $PWD"'
sealcell audit verify
sealcell audit log
cc client.c -o client $(pkg-config --cflags --libs sealcell)
./client medium echo through the library
"""
# dpkg and the package's scripts then write only to layers that vanish with the namespace.
COVER_THE_SYSTEM = """
mkdir layers && mount -t tmpfs none layers
for folder in usr etc var/lib var/log var/cache; do
    layer=$PWD/layers/$folder
    mkdir -p "$layer/upper" "$layer/work"
    mount -t overlay none -o "lowerdir=/$folder,upperdir=$layer/upper,workdir=$layer/work" /$folder
done
# Nor must they reach the machine's own systemd.
[ ! -d /run/systemd ] || mount -t tmpfs none /run/systemd
# The kernel is shared, so it gets no profile: the package sees mock AppArmor 4 tools.
mkdir -p /etc/apparmor.d mocks
ln -s /bin/true mocks/apparmor_parser
ln -s /bin/true mocks/aa-enabled
PATH=$PWD/mocks:$PATH
"""
INSTALL_THE_CLONE = """
env -u MAKEFLAGS -u PREFIX -u DESTDIR -u BUILD make -C "$CLONE" install
mount -t tmpfs none "$CLONE"
"""
INSTALL_THE_DEB = 'dpkg --no-triggers --install "$DEB"\n'
# The copy has the agent and the SDK, but nothing of sealcell's own build.
COPY_THE_RIGS = """
mkdir -p rigs/build/agents rigs/build/e2b-sdks
(cd "$CHECKOUT" && cp -r --parents tests setup.cfg docs/openapi.yaml "$OLDPWD/rigs")
mount --bind "$AGENTS" rigs/build/agents
mount --bind "$SDKS" rigs/build/e2b-sdks
"""
RUN_THE_RIGS = """
cd rigs
set -f
unset SEALCELL_TEST_BUILD SEALCELL_E2B_SDKS PYTEST_ADDOPTS
SEALCELL_TEST_INSTALLED=$(command -v sealcell)
test "$SEALCELL_TEST_INSTALLED" = "$EXPECTED"
export SEALCELL_TEST_INSTALLED SEALCELL_TEST_BACKENDS=namespace
/usr/bin/python3 -m pytest -q $TESTS
"""
# Each runs its client in a network with no route out, with an empty home and a made-up key.
AGENT_AND_E2B_TESTS = [
    "agents/test_agents.py::test_an_agent_edits_a_file_and_runs_the_tests[namespace-claude]",
    "e2b_sdks/test_sandboxes.py::test_a_sandboxs_life_in_python[namespace-sync]",
    "e2e/e2b/test_sandboxes.py::test_one_command_serves_on_loopback_and_prints_what_to_export",
]


def run_in_private(script, folder, program, **env):
    path = f"{os.path.dirname(program)}:/usr/sbin:/usr/bin:/sbin:/bin"
    env.update(CHECKOUT=str(ROOT), EXPECTED=str(program), PATH=path)
    return output("unshare", "--mount", "sh", "-exc", script, cwd=folder, **env)


def use_in_private(script, folder, program, **env):
    shutil.copy(ROOT / "examples/clients/run.c", folder / "client.c")
    said = run_in_private(HIDE_THE_CHECKOUT + script, folder, program, **env)
    assert "ran in /workspace\n" in said and "first" in said and "through the library\n" in said


def use_an_agent_and_e2b(install, folder, program, **env):
    script = COPY_THE_RIGS + HIDE_THE_CHECKOUT + COVER_THE_SYSTEM + install + RUN_THE_RIGS
    tests = " ".join(f"tests/{name}" for name in AGENT_AND_E2B_TESTS)
    env.update(AGENTS=str(BUILD / "agents"), SDKS=str(SDKS.resolve()), TESTS=tests)
    said = run_in_private(script, folder, program, **env)
    assert f"\n{len(AGENT_AND_E2B_TESTS)} passed in " in said, said


def install_and_use(source, folder, **env):
    prefix = folder / "prefix"
    settings = f"PREFIX={prefix}", "APPARMORDIR=/nonexistent"
    output("make", *QUICK, "install", *settings, cwd=source, **env)
    shutil.rmtree(source)
    found = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    use_in_private(USE_IT, folder, prefix / "bin/sealcell", **found)


def dist(source, folder):
    output("make", "dist", f"BUILD={folder}", cwd=source)
    (tarball,) = folder.glob("*.tar.gz")
    return tarball


@pytest.fixture(scope="module")
def tarball(tmp_path_factory):
    return dist(ROOT, tmp_path_factory.mktemp("dist"))


def unpack(tarball, folder):
    output("tar", "-xf", tarball, "-C", folder)
    return folder / tarball.name.removesuffix(".tar.gz")


@pytest.fixture(scope="module")
def deb(tarball, tmp_path_factory):
    """With a helper program that needs a shared library."""
    source = unpack(tarball, tmp_path_factory.mktemp("deb"))
    (source / "mk/zz_example.mk").write_text(
        "HELPERS += $(BUILD)/libexec/sealcell-example\n"
        "$(BUILD)/libexec/sealcell-example:\n"
        "\tmkdir -p $(@D)\n"
        "\techo 'int sodium_init(void); int main(void) { return sodium_init(); }' |"
        " $(CC) $(ALL_LDFLAGS) -o $@ -xc - -lsodium\n"
    )
    with open(source / "MANIFEST", "a") as manifest:
        manifest.write("mk/zz_example.mk\n")
    output("make", "deb", cwd=source, DEB_BUILD_OPTIONS="noopt parallel=2 noautodbgsym")
    (package,) = (source / "build").glob("*.deb")
    return package


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    output("git", "clone", "--depth=1", ROOT.as_uri(), folder)
    output("make", *QUICK, cwd=folder)
    return str(folder)


def test_the_tarball_is_the_same_when_packed_again_from_itself(tarball, tmp_path):
    source = unpack(tarball, tmp_path)
    (source / "README.md").touch()
    (source / "README.md").chmod(0o600)
    (source / "stray").touch()
    assert dist(source, tmp_path / "again").read_bytes() == tarball.read_bytes()


@pytest.mark.only_on("root")
def test_installed_from_the_tarball_without_git_it_runs_a_task_and_verifies(tarball, tmp_path):
    (tmp_path / "git").symlink_to("/bin/false")
    install_and_use(unpack(tarball, tmp_path), tmp_path, PATH=f"{tmp_path}:{os.environ['PATH']}")


@pytest.mark.only_on("root")
def test_installed_from_a_fresh_clone_in_usr_local_it_works_without_set_up(clone, tmp_path):
    script = COVER_THE_SYSTEM + INSTALL_THE_CLONE + USE_IT
    use_in_private(script, tmp_path, "/usr/local/bin/sealcell", CLONE=clone)


@pytest.mark.only_on("root")
def test_installed_from_a_fresh_clone_it_runs_an_agents_turn_and_an_e2b_sandbox(clone, tmp_path):
    use_an_agent_and_e2b(INSTALL_THE_CLONE, tmp_path, "/usr/local/bin/sealcell", CLONE=clone)


@pytest.mark.only_on("root")
def test_installed_from_the_deb_it_runs_an_agents_turn_and_an_e2b_sandbox(deb, tmp_path):
    use_an_agent_and_e2b(INSTALL_THE_DEB, tmp_path, "/usr/bin/sealcell", DEB=str(deb))


@pytest.mark.only_on("root")
def test_installed_from_the_deb_it_runs_a_task_and_verifies_and_purging_keeps_state(deb, tmp_path):
    script = f"""{COVER_THE_SYSTEM}
        {INSTALL_THE_DEB * 2}
        grep '"/usr/bin/sealcell"' /etc/apparmor.d/sealcell
        /usr/libexec/sealcell/sealcell-example
        grep '^ExecStart=/usr/bin/sealcell serve' /lib/systemd/system/sealcell.service
        test ! -L /etc/systemd/system/multi-user.target.wants/sealcell.service
        {USE_IT}
        cp /usr/bin/sealcell kept
        dpkg --no-triggers --purge sealcell
        test ! -e /usr/bin/sealcell
        test ! -e /etc/apparmor.d/sealcell
        ./kept audit show first
    """
    use_in_private(script, tmp_path, "/usr/bin/sealcell", DEB=str(deb))


def test_the_deb_names_what_it_links_statically_and_what_its_helpers_load(deb):
    def names(field):
        return set(re.findall(r"([^ ,]+) \(", output("dpkg-deb", "--field", deb, field)))

    linked = {"glibc", "sqlite3", "libsodium", "libseccomp", "jansson", "nettle", "libunistring"}
    assert names("Built-Using") > linked
    assert names("Depends") >= {"libc6", "libsodium23"}


def test_nothing_in_the_deb_is_setuid_or_under_etc(deb):
    entries = [line.split() for line in output("dpkg-deb", "--contents", deb).splitlines()]
    modes = {"drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--", "lrwxrwxrwx"}
    assert {entry[0] for entry in entries} == modes
    assert not [entry for entry in entries if entry[5].startswith("./etc")]


def test_lintian_finds_no_error_or_warning(deb):
    done = attempt("lintian", "--fail-on", "error,warning", deb)
    assert done.returncode == 0, done.stdout + done.stderr
