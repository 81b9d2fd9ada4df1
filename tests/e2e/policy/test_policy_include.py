"""`include`: fragments from files, and the built-in ones."""

import json
from pathlib import Path

import pytest
from conftest import ROOT

MEDIUM = 'extends "medium"\n'
BUILT_IN = sorted(path.stem for path in (ROOT / "policy-lang/fragments").glob("*.policy"))
ALL = "include " + ", ".join(f'"{name}"' for name in BUILT_IN)


@pytest.fixture
def check(sealcell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *args, **fragments):
        for name, body in {"p.policy": MEDIUM + text, **fragments}.items():
            Path(name).write_text(body)
        return json.loads(sealcell("policy", "check", "p.policy", "--json", *args).stdout)

    return run


def digest(reply):
    assert reply["diagnostics"] == []
    return reply["policy"]["sha256"]


def wall(time):
    return f"limits {{ wall {time} }}\n"


def test_the_digest_is_that_of_the_same_rules_in_one_file(check):
    env = 'env { pass "CI" }\n'
    whole = digest(check(env + wall("5s")))
    assert digest(check('include "a"; include "b"', a=env, b=wall("5s"))) == whole
    assert digest(check("", "--with", 'include "a", "b"')) == whole
    assert digest(check('include "a", "b"', b=wall("6s"))) != whole


def test_a_file_overrides_its_fragments_and_they_override_its_parent(check):
    assert digest(check(wall("3s") + 'include "a"', a=wall("1s"))) == digest(check(wall("3s")))
    assert digest(check('include "a", "b"', b=wall("2s"))) == digest(check(wall("2s")))
    removed = check('include "a"; env { remove pass "CI" }', a='env { pass "CI" }')
    assert digest(removed) == digest(check(""))


@pytest.mark.parametrize("again", ["shared", "./shared", "link"])
def test_a_fragment_reached_twice_counts_once(check, again):
    Path("link").symlink_to("shared")
    files = dict(a='include "shared"\n' + wall("2s"), b=f'include "{again}"', shared=wall("1s"))
    assert digest(check('include "a", "b"', **files)) == digest(check(wall("2s")))


def test_repeats_do_not_use_up_the_cap_on_files(check):
    assert digest(check('include "a", "git"\n' * 200, a="")) == digest(check('include "git"'))


def test_a_ceiling_may_include_what_the_policy_does(check):
    files = {"a": 'env { pass "CI" }', "top": MEDIUM + 'include "a"'}
    assert check('include "a"; within "top"', **files)["valid"]
    (error,) = check('include "a"; within "medium"')["diagnostics"]
    assert (error["severity"], error["file"]) == ("error", "a")


def test_a_path_is_relative_to_the_file_that_names_it(check):
    Path("sub").mkdir()
    files = {"sub/a": 'include "b"', "sub/b": wall("1s"), "b": wall("2s")}
    assert digest(check('include "sub/a"', **files)) == digest(check(wall("1s")))


@pytest.mark.parametrize(
    "text, files, place, words",
    [
        ('include "a"', {"a": 'include "b"', "b": '\ninclude "a"'}, ("b", 2), "a -> b -> a"),
        ('include "p.policy"', {}, ("p.policy", 2), "cycle"),
        ('include "a"', {"a": "\n\nlimits { wal 1s }"}, ("a", 3), "did you mean 'wall'"),
        ('include "a"', {"a": MEDIUM}, ("a", 1), "a fragment cannot hold 'extends'"),
        ('include "rsut"', {}, ("p.policy", 2), "did you mean 'rust'"),
        ('include "high"', {}, ("p.policy", 2), 'extends "high"'),
        ('include "/dev/null"', {}, ("p.policy", 2), "not a regular file"),
        ("include git", {}, ("p.policy", 2), "expected a fragment's name"),
        ('remove include "git"', {}, ("p.policy", 2), "cannot be removed"),
        ('env { include "git" }', {}, ("p.policy", 2), "outside any block"),
        ('include "0"', {str(n): f'include "{n + 1}"' for n in range(20)}, ("14", 1), "cap of 16"),
        (
            "".join(f'include "{n}"\n' for n in range(63)),
            {str(n): "" for n in range(63)},
            ("p.policy", 64),
            "cap of 64",
        ),
    ],
    ids=range(12),
)
def test_a_mistake_is_reported_at_its_line(check, text, files, place, words):
    (error,) = check(text, **files)["diagnostics"]
    assert (error["severity"], error["file"], error["line"]) == ("error", *place)
    assert words in f"{error['message']}; {error['help']}"


def test_repeats_have_a_cap_of_their_own(check):
    (error,) = check("include " + '"git",' * 10_000 + '"git"')["diagnostics"]
    assert "more includes than the cap of 10000" in error["message"]


def test_a_fragment_is_not_blamed_for_its_neighbours(check):
    wide, narrow = ('filesystem { read "%s" optional }' % path for path in ("/a", "/a/b"))
    assert check('include "a", "b"', a=wide, b=narrow)["diagnostics"] == []
    (warning,) = check('include "a"\n' + narrow)["diagnostics"]
    assert warning["file"] == "p.policy" and "a:1" in warning["message"]


def test_explain_names_the_fragment_and_fmt_keeps_the_line(check, sealcell):
    check('INCLUDE   "a","git"', a='\nnetwork { allow "example.org" port 443 }')
    assert "a:2" in sealcell("policy", "explain", "p.policy", "connect", "example.org:443").stdout
    assert sealcell("policy", "fmt", "p.policy").stdout == MEDIUM + 'include "a", "git"\n'


def test_a_job_carries_its_fragments(check, sealcell):
    check('include "a", "git"', a=wall("77s"))
    Path("r.json").write_text('{"command": ["true"]}')
    assert "wall 77s" in sealcell("job", "--policy", "p.policy", "--request", "r.json").stdout
    result = sealcell("job", "--with", 'include "a"', "--request", "r.json")
    assert "cannot be copied into a Job" in result.stderr


def test_no_task_of_a_service_may_write_a_fragment(check, sealcell, tmp_path):
    Path("open").mkdir()
    tenant = {"token_sha256": "ab" * 32, "policies": {"default": "p.policy"}}
    Path("c.json").write_text(json.dumps({"tenants": {"a": tenant}}))
    check(f'include "open/a"; filesystem {{ write "{tmp_path}/open" }}', **{"open/a": ""})
    assert "which the service trusts" in sealcell("serve", "--check", "--config", "c.json").stderr


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_fragment_is_clean_and_grants_no_write_or_host(check, sealcell, name):
    text = sealcell("policy", "fmt", name).stdout
    assert text == (ROOT / f"policy-lang/fragments/{name}.policy").read_text()
    assert digest(check(f'include "{name}"')) == digest(check(text))
    assert not {"write", "network", "credential"} & {
        line.split()[0] for line in text.splitlines() if line
    }


SECRETS = """.cargo/credentials.toml .cargo/config.toml .m2/settings.xml .npmrc .npm/_logs/a .netrc
    .gradle/gradle.properties .gitconfig .git-credentials .pypirc .config/pip/pip.conf
    .config/go/env .local/share/uv/credentials/credentials.toml""".split()
CACHES = """.cargo/registry/a .rustup/a .m2/repository/a .npm/_cacache/a go/pkg/mod/a
    .gradle/caches/modules-2/a""".split()


@pytest.fixture
def home(sealcell, tmp_path):
    folder = tmp_path / "home"
    for name in SECRETS + CACHES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name + "\n")
    sealcell.env["HOME"] = str(folder)
    sealcell.env.pop("RUSTUP_HOME", None)
    return folder


def run(sealcell, script, text=ALL):
    return sealcell("run", "--policy", "low", "--with", text, "--", "sh", "-c", script)


def test_a_task_reads_the_caches_and_no_credential_and_changes_nothing(sealcell, home):
    script = "".join(f"cat {home / name}; echo x >>{home / name}\n" for name in SECRETS + CACHES)
    assert run(sealcell, script).stdout.split() == CACHES
    assert all((home / name).read_text() == name + "\n" for name in SECRETS + CACHES)


def test_tools_find_their_granted_folders(sealcell, home):
    script = 'cd; cat .rustup/a .cargo/registry/a go/pkg/mod/a "$GRADLE_RO_DEP_CACHE/modules-2/a"'
    found = [".rustup/a", ".cargo/registry/a", "go/pkg/mod/a", ".gradle/caches/modules-2/a"]
    assert run(sealcell, script).stdout.split() == found
    denied = ALL + '; filesystem { deny "~/.rustup", "~/go", "~/.gradle" }'
    assert run(sealcell, script, denied).stdout == ".cargo/registry/a\n"


def test_a_task_can_install_tools_beside_the_granted_ones(sealcell, home):
    (home / ".cargo/bin").mkdir()
    (home / ".cargo/bin/old").touch()
    script = "mkdir -p ~/.npm/_cacache/tmp && touch ~/.cargo/bin/new && ls ~/.cargo/bin"
    assert run(sealcell, script).stdout == "new\nold\n"
    assert not (home / ".cargo/bin/new").exists()


def test_a_task_that_can_download_keeps_its_own_cache(sealcell, home):
    online = ALL + '; isolation namespace; network { allow "localhost" port 9 at "127.0.0.1/32" }'
    script = "cd; mkdir -p .cargo/registry/new && ls .cargo/registry && cat .rustup/a"
    assert run(sealcell, script, online).stdout == "new\n.rustup/a\n"


def test_a_task_runs_where_no_toolchain_is_installed(sealcell, tmp_path):
    sealcell.env["HOME"] = str(tmp_path / "empty")
    assert run(sealcell, "echo ran").stdout == "ran\n"


def test_without_a_home_optional_grants_are_skipped_but_a_deny_is_refused(sealcell):
    sealcell.env["HOME"] = ""
    assert run(sealcell, "echo ran").stdout == "ran\n"
    assert "HOME is not set" in run(sealcell, "true", 'filesystem { deny "~/a" optional }').stderr


def test_git_can_commit(sealcell):
    result = run(sealcell, "git init -q . && git commit -q --allow-empty -m a", 'include "git"')
    assert result.returncode == 0, result.stderr
