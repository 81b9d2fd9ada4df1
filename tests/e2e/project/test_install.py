"""`make install` and `make uninstall` of the program as built. tests/install builds afresh."""

import shlex
import shutil

import pytest
from conftest import BUILD, ROOT
from support.installing import attempt, files_under, make_as_built, output


def make(*arguments, **env):
    return output(*make_as_built(BUILD, *arguments), **env)


def test_a_staged_install_has_every_part_with_plain_modes_whatever_the_umask(tmp_path):
    command = make_as_built(BUILD, "install", f"DESTDIR={tmp_path}", "PREFIX=/opt/s")
    output("sh", "-c", 'umask 077 && exec "$@"', "sh", *command)
    version = output(BUILD / "sealcell", "--version").split()[1]
    assert {path for path in files_under(tmp_path / "opt/s") if "/doc/" not in path} == {
        "bin/sealcell",
        *(f"libexec/sealcell/sealcell-{name}" for name in ("bpf", "executor", "proxy", "unpack")),
        *(f"libexec/sealcell/sealcell-{name}" for name in ("agent", "assemble", "probe", "relay")),
        "libexec/sealcell/sealcell-frontend",
        "include/sealcell.h",
        *(f"lib/libsealcell.so{suffix}" for suffix in ("", ".0", f".{version}")),
        "lib/pkgconfig/sealcell.pc",
        "lib/sealcell/sealcell",
        "lib/systemd/system/sealcell.service",
        "share/man/man1/sealcell.1",
        "share/man/man5/sealcell-policy.5",
        "share/bash-completion/completions/sealcell",
        "share/zsh/site-functions/_sealcell",
        "share/vim/vimfiles/syntax/sealcell.vim",
        "share/vim/vimfiles/ftdetect/sealcell.vim",
        "share/sealcell/apparmor/sealcell",
        "share/sealcell/apparmor/setup",
    }
    assert {path.stat().st_mode & 0o7777 for path in tmp_path.rglob("*")} == {0o644, 0o755}
    profile = (tmp_path / "opt/s/share/sealcell/apparmor/sealcell").read_text()
    assert 'profile sealcell "/opt/s/bin/sealcell" ' in profile


def test_uninstall_removes_what_was_installed_and_nothing_else(tmp_path):
    prefix = tmp_path / "it's a & prefix"
    helper = shutil.copy("/bin/true", tmp_path / "sealcell-example")
    settings = [f"PREFIX={prefix}", f"HELPERS={helper}", f"MANDIR={prefix}/manuals"]
    make("install", *settings)
    output(prefix / "libexec/sealcell/sealcell-example")
    assert (prefix / "manuals/man1/sealcell.1").exists()
    state = {"SEALCELL_STATE": str(prefix / "share/sealcell/state")}
    output(prefix / "bin/sealcell", "run", "--policy", "low", "--", "true", **state)
    (prefix / "bin/other").touch()
    kept = {path for path in files_under(prefix) if "/state/" in path} | {"bin/other"}

    make("uninstall", *settings, **state)
    assert files_under(prefix) == kept and len(kept) > 1
    assert not (prefix / "libexec/sealcell").exists() and not (prefix / "lib/sealcell").exists()


def test_a_client_builds_against_the_installed_library_which_finds_its_program(tmp_path):
    prefix = tmp_path / "it's a prefix"
    libdir = prefix / "lib/deeper"
    make("install", f"PREFIX={prefix}", f"LIBDIR={libdir}", f"INCLUDEDIR={prefix}/headers")
    found = {"PKG_CONFIG_PATH": str(libdir / "pkgconfig")}
    flags = output("pkg-config", "--cflags", "--libs", "sealcell", **found)
    output("cc", ROOT / "examples/clients/run.c", "-o", tmp_path / "run", *shlex.split(flags))

    moved = prefix.rename(tmp_path / "moved")
    env = {"LD_LIBRARY_PATH": str(moved / "lib/deeper"), "SEALCELL_STATE": str(tmp_path / "state")}
    assert output(tmp_path / "run", "low", "echo", "hello", **env) == "hello\n"
    (moved / "bin/sealcell").unlink()
    assert "program_unavailable" in attempt(tmp_path / "run", "low", "true", **env).stderr


@pytest.mark.clients
def test_the_unit_starts_the_installed_program_and_systemd_accepts_it(tmp_path):
    make("install", f"PREFIX={tmp_path}", f"BINDIR={tmp_path}/100% & more/bin")
    unit = tmp_path / "lib/systemd/system/sealcell.service"
    assert f'ExecStart="{tmp_path}/100%% & more/bin/sealcell" serve ' in unit.read_text()
    done = attempt("systemd-analyze", "verify", "--man=no", unit)
    assert done.returncode == 0 and "sealcell" not in done.stdout + done.stderr, done.stderr


def test_a_relative_prefix_is_refused_before_anything_is_written(tmp_path):
    done = attempt(*make_as_built(BUILD, "install", "PREFIX=local", f"DESTDIR={tmp_path}/"))
    assert done.returncode != 0 and "not an absolute path" in done.stderr
    assert not files_under(tmp_path)


def test_a_program_that_cannot_run_here_asks_for_a_native_one(tmp_path):
    done = attempt(*make_as_built(BUILD, "install", "HELP_PROGRAM=false", f"DESTDIR={tmp_path}"))
    assert done.returncode != 0 and "set HELP_PROGRAM" in done.stderr
    assert not files_under(tmp_path)


class AppArmor:
    """A folder of profiles, and mock tools that note what they are asked."""

    def __init__(self, folder):
        self.folder = folder
        self.profile = folder / "apparmor.d/sealcell"
        self.profile.parent.mkdir()
        for name, body in [
            ("aa-enabled", "true"),
            ("apparmor_parser", f'echo "$1" >>{folder}/calls; exit "$PARSER_STATUS"'),
        ]:
            (folder / name).write_text(f"#!/bin/sh\n{body}\n")
            (folder / name).chmod(0o755)

    def make(self, target, prefix="one", parser_status=0):
        settings = f"PREFIX={self.folder / prefix}", f"APPARMORDIR={self.profile.parent}"
        make(target, *settings, PATH=f"{self.folder}:/usr/bin", PARSER_STATUS=str(parser_status))

    def calls(self):
        return (self.folder / "calls").read_text().split()


@pytest.fixture
def apparmor(tmp_path):
    return AppArmor(tmp_path)


def test_the_apparmor_profile_is_loaded_for_the_installed_path_and_unloaded_again(apparmor):
    apparmor.make("install")
    assert f'"{apparmor.folder}/one/bin/sealcell"' in apparmor.profile.read_text()
    apparmor.make("uninstall")
    assert not apparmor.profile.exists()
    assert apparmor.calls() == ["--skip-kernel-load", "--replace", "--remove"]


def test_a_profile_that_the_parser_rejects_stays_out_of_its_folder(apparmor):
    apparmor.make("install", parser_status=1)
    assert not apparmor.profile.exists()
    assert apparmor.calls() == ["--skip-kernel-load"]


def test_the_profile_of_another_installation_is_left_alone(apparmor):
    apparmor.make("install")
    first = apparmor.profile.read_text()
    apparmor.make("install", prefix="two")
    apparmor.make("uninstall", prefix="two")
    assert apparmor.profile.read_text() == first
