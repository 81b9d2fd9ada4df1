"""Files that are kept from a task: in a folder, an archive, a checkpoint and a recording."""

import contextlib
import json
import os
import random
import re
import shutil
import subprocess
import time

import pytest
from conftest import BUILD, ROOT
from support.box import NOBODY, PIPES
from support.repository import commit_all, fill, host_shell
from support.staging import ACCEPT_LIMITS, Caller, in_private_mounts

pytestmark = pytest.mark.only_on("root")
FILES = "find . -name .git -prune -o -type f -printf '%P\\n' | LC_ALL=C sort"
SEARCH = 'grep -rh CANARY . "$SEALCELL_INPUT"; true'


def rules(text):
    return ("--with", f"filesystem {{ {text} }}")


DENY_PEM = rules('deny workspace "**/*.pem"')


class Rig:
    def __init__(self, caller):
        self.caller = caller
        self.options = [*ACCEPT_LIMITS] if caller.become else []
        self.project = caller.folder / "project"
        self.project.mkdir()
        shutil.copytree(BUILD / "libexec", caller.folder / "libexec", dirs_exist_ok=True)

    def line(self, script, *options):
        return self.caller.run_arguments(["sh", "-ec", script], [*self.options, *options])

    def run(self, script, *options, **stages):
        return self.caller.run(["sh", "-ec", script], *self.options, *options, **stages)

    def files(self, *options, source=None):
        return self.run(FILES, "--input", source or self.project, *options)["stdout"].split()

    def start(self, script, *options):
        line = self.caller.line(self.line(script, *options))
        return subprocess.Popen(line, env=self.caller.env, text=True, **PIPES)

    def changes(self, *span):
        diff = json.loads(self.caller.call("workspace", "diff", "--json", "w", *span).stdout)
        return sorted(change["path"] for change in diff["changes"])


@pytest.fixture
def root():
    with Caller(is_root=True) as caller:
        yield Rig(caller)


@pytest.fixture(params=["root", "user"])
def rig(request):
    with Caller(is_root=request.param == "root") as caller:
        yield Rig(caller)


def listed(result):
    return {entry["path"]: (entry["reason"], entry["tracked"]) for entry in result["withheld"]}


def test_secrets_are_withheld_and_one_line_says_how_to_let_one_in(rig):
    given = [".env.example", "cacert.pem", "id_rsa.pub", "v/.env/bin/pip"]
    secrets = [".env", "a/.env.local", "a/id_ed25519", "prod.env", "tls/privkey.pem"]
    fill(rig.project, *given, *secrets, ".ssh/config")
    result = rig.run(FILES, "--input", rig.project)
    assert result["stdout"].split() == given
    assert listed(result) == dict.fromkeys([*secrets, ".ssh"], ("untracked", False))
    (note,) = rig.caller.call(*rig.line("true", "--input", rig.project)).stderr.splitlines()[-1:]
    assert "'.env', '.ssh', 'a/.env.local'" in note
    assert rig.files("--with", note.split("policy: ")[1]) == [".env", *given]


def test_a_branch_with_a_secrets_name_is_given_but_a_key_beside_it_is_not(root):
    commit_all(fill(root.project, "a"), "-b rotate.key")
    secrets = [".git/deploy.key", "node_modules/a/.npmrc"]
    result = root.run("git show rotate.key --", "--input", fill(root.project, *secrets))
    assert (result["exit_code"], sorted(listed(result))) == (0, secrets)


def test_every_key_folder_that_the_lint_knows_is_withheld(root):
    source = (ROOT / "compiler/policy/sensitive.c").read_text()
    places = re.findall(r'\{"([^"]+)"', source.split("keys_in_a_home[] =")[1].split(";")[0])
    assert len(places) > 10
    fill(root.project, *places)
    assert root.files() == []


@pytest.mark.parametrize(
    "init, then",
    [
        ("", "true"),
        ("", "git update-index --index-version 4"),
        ("", "git -c index.threads=4 update-index --force-write-index"),
        ("--object-format=sha256", "true"),
    ],
)
def test_what_git_tracks_is_given_and_what_is_denied_is_not_missed(root, init, then):
    tracked = [".docker/Dockerfile", "app/.env", "app/x.key"]
    commit_all(fill(root.project, *tracked, "app/x.pem", "certs/a", "certs.txt"), init)
    fill(root.project, ".docker/config.json", ".env", "app/.env.local")
    host_shell(root.project, f"git add -N .env; {then}")
    options = ("--input", root.project, *rules('deny workspace "**/*.pem", "certs"'))
    result = root.run(f"{FILES}; git fsck; rm certs.txt; git status -s", *options)
    assert result["stdout"].splitlines() == [*tracked, "certs.txt", " D certs.txt"]
    assert listed(result)["certs"] == listed(result)["app/x.pem"] == ("denied", True)
    assert root.files(source=root.project / "app") == [".env", "x.key", "x.pem"]


@pytest.mark.parametrize("rule", ['deny workspace "x.pem"', 'deny "{}/x.pem"'])
def test_the_caller_hears_that_the_history_has_a_denied_file(rig, rule):
    commit_all(fill(rig.project, "x.pem", "f"))
    options = ("--input", rig.project, *rules(rule.format(rig.project)))
    done = rig.caller.call(*rig.line("ls; git status -s", *options))
    assert done.stdout == "f\n"
    assert "history: 'x.pem'" in done.stderr


def test_a_linked_worktree_tracks_files_but_a_strangers_or_a_secrets_own_repository_does_not(root):
    commit_all(fill(root.project, "app/.env"))
    host_shell(root.project, "git worktree add -q ../linked")
    assert root.files(source=root.caller.folder / "linked") == ["app/.env"]
    commit_all(fill(root.project / "app/.password-store", "bank.gpg"))
    os.chown(root.project / ".git", NOBODY, NOBODY)
    assert root.files(source=root.project / "app") == []


def test_an_index_that_cannot_be_read_tracks_nothing_and_none_stops_the_task(root):
    commit_all(fill(root.project, ".env", "f", "x.pem"))
    host_shell(root.project, "cp .git/index ../v2; git update-index --index-version 4")
    sound = [(root.project / name).read_bytes() for name in ("../v2", ".git/index")]
    shutil.rmtree(root.project)
    chance = random.Random(1)
    for number in range(300):
        index = bytearray(chance.choice(sound))
        if is_cut := number % 2:
            del index[chance.randrange(75) :]
        else:
            index[chance.randrange(len(index))] = chance.choice([0, 0x40, 0x80, 0xFF])
        folder = fill(root.project / f"{'cut' if is_cut else 'hit'}{number}", ".env", "x.pem")
        (folder / ".git").mkdir()
        (folder / ".git/index").write_bytes(index)
    (fill(root.project / "cut-pipe", ".env") / ".git").mkdir()
    os.mkfifo(root.project / "cut-pipe/.git/index")
    assert {re.sub(r"\d+", "", path) for path in root.files(*DENY_PEM)} == {"hit/.env"}


@pytest.mark.parametrize("is_archive", [False, True])
def test_no_other_name_reveals_a_withheld_file(rig, is_archive):
    fill(rig.project, "m/.ssh/key", "m/x.pem", "plain")
    host_shell(rig.project, "ln m/.ssh/key a; ln m/x.pem b; ln m/x.pem z; ln plain twin")
    host_shell(rig.project, "tar cf ../project.tar .")
    source = rig.caller.folder / "project.tar" if is_archive else rig.project
    result = rig.run(FILES, "--input", source, *DENY_PEM)
    assert result["stdout"].split() == ["plain", "twin"]
    assert [listed(result)[name][0] for name in "abz"] == ["hard_link"] * 3


@pytest.mark.parametrize(
    "options", [(), ("--workspace", "w"), ("--policy", "low")], ids=["plain", "named", "low"]
)
@pytest.mark.parametrize("rule", ["", 'deny workspace "secret"', 'deny "{}/secret"'])
def test_a_file_that_the_host_saves_by_rename_stays_hidden(rig, options, rule):
    name = "secret" if rule else ".env"
    fill(rig.project, name, "f")
    options += ("--input", rig.project, *rules(rule.format(rig.project)))
    with rig.start(f"echo; read line; {SEARCH}; cat {rig.project}/{name}", *options) as task:
        assert task.stdout.readline() == "\n", task.stderr.read()
        host_shell(rig.project, f"sed -i s/$/2/ {name}")
        assert task.communicate("\n")[0] == "CANARY f\n" * 2


def test_a_file_that_the_host_saves_while_the_input_is_copied_stays_hidden(rig):
    (rig.project / "early").write_bytes(bytes(30 << 20))
    secret, draft = rig.project / "secret", rig.caller.folder / "draft"
    secret.write_text("CANARY")
    options = ("--input", rig.project, *rules(f'deny "{secret}"'))
    with rig.start("cat secret /input/secret || true", *options) as task:
        with contextlib.ExitStack() as kept_open:  # so that no inode number comes again
            for _ in range(500):
                if task.poll() is None:
                    draft.write_text("CANARY")
                    kept_open.enter_context(draft.open())
                    draft.rename(secret)
                    time.sleep(0.005)
        assert (task.communicate()[0], task.returncode) == ("", 0)


def test_without_room_for_a_copy_the_original_is_not_shown(root):
    root.run("true", "--input", root.project)
    (fill(root.project, ".env") / "large").write_bytes(b"x" * 2**22)
    full = in_private_mounts(f"mount -t tmpfs -o size=1m none {root.caller.state}/inputs")
    result = root.run("ls -A; ls -A /input", "--input", root.project, stage=full)
    assert result["stdout"] == "large\n"
    assert [r["input"]["original"] for r in root.caller.records() if "input" in r][-1] == "none"


def test_the_state_folder_keeps_no_withheld_file_and_a_recording_replays(root):
    commit_all(fill(root.project, "app/.env.ci"))
    app = fill(root.project / "app", ".env", "x.pem")
    (app / "large").write_bytes(b"x" * 2**22)
    task = root.run("cat .env.ci", "--input", app, "--record", *DENY_PEM)["task_id"]
    assert root.caller.call("replay", task).returncode == 0
    kept = b"".join(path.read_bytes() for path in root.caller.state.rglob("*") if path.is_file())
    assert set(re.findall(rb"CANARY (\S+)", kept)) == {b"app/.env.ci"}
    assert "x.pem" in root.files(source=app)
    assert len(list(root.caller.state.glob("inputs/*"))) == 2


@pytest.mark.parametrize("size", [1, 2**24], ids=["unpacked", "overlay"])
def test_a_checkpoint_keeps_what_a_task_was_denied(rig, size):
    commit_all(fill(rig.project, "a/x.pem", "b/y.pem", "c/z.pem", "d/v.pem", "d/f", "e/f"))
    named = ("--workspace", "w")
    first = f"head -c {size} /dev/urandom > big; ln a/x.pem alias; echo mine > .env"
    rig.run(first, *named, "--input", rig.project)
    script = f"{FILES}; git status -suno; rm -r a b; echo > b; echo new > c/z.pem; echo > new"
    result = rig.run(script, *named, *DENY_PEM)
    assert result["stdout"].split() == [".env", "big", "d/f", "e/f"]
    assert [skip["path"] for skip in result["workspace"]["skipped"]] == ["b", "c/z.pem"]
    assert rig.changes() == [".git/index", "new"]
    after = rig.run("cat alias b/y.pem c/z.pem; echo >> d/v.pem; git status -suno", *named)
    assert after["stdout"] == "CANARY a/x.pem\nCANARY b/y.pem\nCANARY c/z.pem\n M d/v.pem\n"


def test_a_rescue_keeps_what_the_interrupted_task_was_denied(rig):
    rig.run("echo kept > x.pem", "--workspace", "w")
    with rig.start("echo > new; echo; read line", "--workspace", "w", *DENY_PEM) as task:
        assert task.stdout.readline() == "\n", task.stderr.read()
        task.kill()
        task.wait()
    line = rig.line("ls; cat x.pem", "--workspace", "w")
    assert rig.caller.call("recover").returncode == 0
    assert rig.caller.call(*line).stdout == "new\nx.pem\nkept\n"


def test_a_requests_own_file_is_given_unless_it_is_denied(root):
    files = [{"path": path, "content": "x"} for path in (".env", "a/x.pem")]
    request = root.caller.folder / "request.json"
    request.write_text(json.dumps({"command": ["sh", "-c", FILES], "input_files": files}))
    result = root.caller.answer("run", "--json", "--request", request, *DENY_PEM, status=0)
    assert (result["stdout"], listed(result)) == (".env\n", {"a/x.pem": ("denied", False)})
