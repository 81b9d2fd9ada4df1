"""The output folder is right or the run fails, for root and for an ordinary user."""

import json
import os
import shutil
import subprocess

import pytest
from support import staging
from support.backends import ROOT
from support.box import NOBODY

pytestmark = pytest.mark.only_on("root")
MAKE_KEY = "openssl genpkey -algorithm ed25519"
WEAKER = ("--with", "accept weaker limits")


@pytest.fixture(name="caller", params=["root", "user"])
def caller_fixture(request):
    assert ROOT
    with staging.Caller(request.param == "root") as caller:
        yield caller


def shell(caller, script):
    subprocess.run([*caller.become, "sh", "-ec", script], cwd=caller.folder, check=True)


def run(caller, script, *options, pattern="**", output="out", status=0):
    options = (*WEAKER, "--artifact", pattern, "--output", output, *options)
    return caller.run(["sh", "-ec", script], *options, status=status)


def skipped(result):
    return {skip["path"]: skip["reason"] for skip in result["artifacts_skipped"]}


def test_a_replaced_file_is_open_to_nobody_new(caller):
    shell(caller, "umask 22; mkdir p; cd p; touch secret tool plain; chmod 600 secret tool")
    run(caller, "echo new > secret; chmod 644 secret; chmod 755 tool", "--input", "p", output="p")
    modes = {path.name: path.stat().st_mode & 0o777 for path in (caller.folder / "p").iterdir()}
    assert (modes["secret"], modes["tool"], modes["plain"] & ~0o644) == (0o600, 0o700, 0)
    assert (caller.folder / "p/secret").read_text() == "new\n"


def test_a_replaced_file_does_not_open_to_another_group(caller):
    shell(caller, "mkdir out; touch out/f; chmod 640 out/f")
    os.chown(caller.folder / "out/f", NOBODY, 12345)
    run(caller, "echo new > f")
    status = (caller.folder / "out/f").stat()
    assert status.st_uid == NOBODY
    assert status.st_gid == 12345 or status.st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "reason, script, rules",
    [
        ("key", f"{MAKE_KEY} > d/app", ""),
        ("too_large", "truncate -s 1T d/app", ""),
        ("link", "ln -s /usr d/app", ""),
        ("not_allowed", "echo v2 > d/app", 'artifacts { remove allow "**"; allow "d/lib" }'),
    ],
)
def test_a_withheld_file_fails_the_run_and_an_older_one_is_moved(caller, reason, script, rules):
    out = caller.folder / "out"
    run(caller, "mkdir d; echo v1 | tee d/app d/lib")
    result = run(caller, f"mkdir d; echo v2 > d/lib; {script}", "--with", rules, status=125)
    assert (result["error"]["code"], result["exit_code"]) == ("artifacts_failed", 0)
    assert skipped(result) == {"d/app": reason}
    assert (os.listdir(out / "d"), (out / "d/lib").read_text()) == (["lib"], "v2\n")
    assert (out / result["artifacts_older"] / "d/app").read_text() == "v1\n"


def test_a_source_file_stays_when_the_output_is_the_input(caller):
    shell(caller, "mkdir p; echo mine > p/a.c; ln -s p same")
    run(caller, f"{MAKE_KEY} >> a.c", "--input", "p", output="same", status=125)
    assert os.listdir(caller.folder / "p") == ["a.c"]
    assert (caller.folder / "p/a.c").read_text() == "mine\n"


def test_a_file_that_equals_the_withheld_one_stays(caller):
    shell(caller, f"mkdir p out; {MAKE_KEY} | tee p/key > out/key")
    run(caller, "true", "--input", "p", status=125)
    assert os.listdir(caller.folder / "out") == ["key"]


def test_mentions_and_examples_of_keys_leave(caller):
    shell(caller, f"mkdir p; {MAKE_KEY} > p/fixture.txt; tar cf p/src.tar p/fixture.txt")
    harmless = {
        "parser.js": 'if (pem.startsWith("-----BEGIN PRIVATE KEY-----")) run(); // ' + "3f" * 32,
        "guide.md": "-----BEGIN RSA PRIVATE KEY-----\nMIIEow...\n-----END RSA PRIVATE KEY-----\n",
        "aws.md": "aws_access_key_id = AKIAIOSFODNN7EXAMPLE",
        "example.yml": "token: ghp_" + "x" * 36,
        "env.example": "SLACK=xoxb-your-token-goes-here-1234",
        "formats.c": '"PuTTY-User-Key-File-3", "PRIVATE+KEY+"',
    }
    for name, text in harmless.items():
        (caller.folder / "p" / name).write_text(text)
    shutil.copy(shutil.which("openssl"), caller.folder / "p")
    result = run(caller, "true", "--input", "p", status=125)
    assert skipped(result) == {"fixture.txt": "key", "src.tar": "key"}
    assert set(os.listdir(caller.folder / "out")) == {*harmless, "openssl"}


def test_the_line_in_the_refusal_releases_that_file_alone(caller):
    script = f"""{MAKE_KEY} > '"[a]*.key'"""
    message = run(caller, script, status=125)["error"]["message"]
    line = message.partition("add to the policy: ")[2]
    result = run(caller, f"""{script}; {MAKE_KEY} > '"ab.key'""", "--with", line, status=125)
    assert skipped(result) == {'"ab.key': "key"}
    assert os.listdir(caller.folder / "out") == ['"[a]*.key']


@pytest.mark.parametrize("policy", ["low", "medium"])
def test_links_that_stay_inside_are_kept(caller, policy):
    inside = {"d/so": "so.1", "d/up": "..", "d/over": "../d/so", "d/dangling": "none"}
    outside = {"d/far": "../../x", "d/through": "up/..", "d/host": "/etc/passwd"}
    script = "mkdir d; echo lib > d/so.1; ln -s $PWD/d/so.1 d/whole"
    script += "".join(f"; ln -s {to} {name}" for name, to in {**inside, **outside}.items())
    inside["d/whole"] = "../d/so.1"
    for _ in ("made", "replaced"):
        result = run(caller, script, "--policy", policy, status=125)
        assert skipped(result) == dict.fromkeys(outside, "link")
        assert {a["path"]: a["link"] for a in result["artifacts"] if "link" in a} == inside
        assert {name: os.readlink(caller.folder / "out" / name) for name in inside} == inside


def test_a_receipt_vouches_for_a_link(caller):
    run(caller, "touch a b; ln -s a link", "--task-id", "t")
    (caller.folder / "receipt").write_text(caller.call("audit", "receipt", "t").stdout)

    def changed():
        verify = ("audit", "verify", "--json", "--receipt", "receipt", "--artifacts", "out")
        return json.loads(caller.call(*verify).stdout)["artifacts"]["changed"]["paths"]

    assert changed() == []
    for script in ("ln -sf b out/link", "rm out/link; printf a > out/link"):
        shell(caller, script)
        assert changed() == ["link"]
