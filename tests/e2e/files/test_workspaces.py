"""Named workspaces: checkpoints, rolling back, patches, fencing and crashes."""

import json
import os
import random
import signal
import subprocess
import time

import pytest

ODD_TREE = r"""mkdir -p d/e empty; printf 'no newline' > d/e/f; printf '\0\1\377' > binary
    echo x > tool; chmod 755 tool; ln -s /nowhere link; echo odd > "$(printf 'a b\n\377"')"
    echo '* -diff' > .gitattributes; truncate -s 1M holes; touch gone becomes_folder"""
CHANGES = r"""printf ' still' >> d/e/f; printf '\2' >> binary; chmod 644 tool; rm gone link
    echo text > link; rm becomes_folder; mkdir becomes_folder; ln -s .. becomes_folder/up
    echo more | tee -a a*; touch new"""


class Space:
    def __init__(self, sealcell):
        self.sealcell = sealcell
        self.folder = sealcell.state / "workspaces/default/w"

    def run(self, script, *options, status=0):
        done = self.sealcell("run", "--json", "--workspace", "w", *options, "sh", "-c", script)
        assert done.returncode == status, done.stdout
        return json.loads(done.stdout)

    def __call__(self, *args, status=0):
        done = self.sealcell("workspace", args[0], "--json", *args[1:])
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    def start(self, script):
        """Returns once the script has run; the task ends when its stdin is closed."""
        words = ["run", "--workspace", "w", "sh", "-c", f"{script}; echo; cat"]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen([self.sealcell.program, *words], env=self.sealcell.env, **pipes)
        assert process.stdout.readline() == b"\n"
        return process


@pytest.fixture
def space(sealcell):
    return Space(sealcell)


def files_in(root):
    return {
        path.relative_to(root): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in root.rglob("*")
        if path.is_symlink() or path.is_file()
    }


@pytest.mark.parametrize("policy", ["low", "medium"])
def test_the_next_task_finds_the_same_files_modes_and_times(space, sealcell, policy):
    listing = r"find . -mindepth 1 -printf '%p %M %T@ %l\n' | sort | cksum; cat a* binary | cksum"
    first = space.run(f"{ODD_TREE}; chmod 0 gone; {listing}", "--policy", policy)
    second = space.run(listing, "--policy", policy)
    assert (first["stdout"], second["stderr"]) == (second["stdout"], "")
    after = first["workspace"]["after"]
    assert (first["workspace"]["before"], after["checkpoint"]) == (None, 1)
    assert second["workspace"]["before"] == after
    assert second["workspace"]["after"] == {**after, "checkpoint": 2}
    assert second["cleanup"]["workspace_removed"]
    logged = [record["workspace"] for record in sealcell.records() if "workspace" in record]
    assert (logged[2]["before"], logged[3]) == (after, second["workspace"])


def test_input_seeds_a_new_workspace_and_never_replaces_one(space, tmp_path):
    (tmp_path / "seed").mkdir()
    (tmp_path / "seed/a").write_text("seed\n")
    space.run("echo more >> a", "--input", tmp_path / "seed")
    again = space.sealcell("run", "--workspace", "w", "--input", tmp_path / "seed", "cat", "a")
    assert again.stdout == "seed\nmore\n"
    assert "went on from its checkpoint 1, and not from --input" in again.stderr


def test_restoring_undoes_a_deletion_and_loses_no_checkpoint(space, tmp_path):
    space.run("echo dear > a")
    space.run("rm a; touch b")
    assert space("restore", "w", 1)["checkpoint"] == 3
    assert space.run("cat *")["stdout"] == "dear\n"
    space("export", "w", tmp_path / "two", 2)
    assert os.listdir(tmp_path / "two") == ["b"]
    assert space("export", "w", tmp_path / "two", status=2)["error"]["code"] == "invalid_output"
    assert space("restore", "w", 9, status=2)["error"]["code"] == "no_checkpoint"


def test_git_applies_the_patch(space, sealcell, tmp_path):
    space.run(ODD_TREE)
    space.run(CHANGES + "; mkdir .git; touch .git/config")
    copy = tmp_path / "copy"
    copy.mkdir()
    for number in (1, 2):
        patch = sealcell("workspace", "diff", "w", number - 1, number, text=False)
        subprocess.run(["git", "apply"], input=patch.stdout, cwd=copy, check=True)
        space("export", "w", tmp_path / str(number), number)
        (tmp_path / str(number) / ".git/config").unlink(missing_ok=True)
        assert files_in(copy) == files_in(tmp_path / str(number))
    assert b"leaves out git's own files: .git/config" in patch.stderr
    assert {"path": "gone", "change": "deleted", "in_patch": True} in space("diff", "w")["changes"]


def test_a_timeout_and_a_cancel_end_in_checkpoints(space):
    space.run("touch a; sleep 60", "--wall", "2s", status=124)
    with space.start("touch b") as task:
        task.terminate()
        task.wait()
    result = space.run("ls; mkfifo p")
    assert result["stdout"] == "a\nb\n"
    assert result["workspace"]["skipped"] == [{"path": "p", "reason": "special_file"}]


def test_a_one_file_change_stores_little(space):
    space.run("seq 5000 | xargs touch; head -c 1000000 /dev/urandom > big")
    space.run("echo changed > 77")
    assert sum(path.stat().st_size for path in (space.folder / "2").iterdir()) < 64 * 1024


def test_there_is_one_writer_and_gc_leaves_it_alone(space):
    with space.start("touch a") as task:
        assert space.run("true", status=125)["error"]["code"] == "workspace_busy"
        assert space("rm", "w", status=2)["error"]["code"] == "workspace_busy"
        assert space("gc") == {"removed": []}
        assert space("ls")["workspaces"][0]["holder"]["task"]
    assert (task.returncode, space.run("ls")["stdout"]) == (0, "a\n")


@pytest.mark.parametrize("how", ["lease", "restore", "rm"])
def test_a_stale_holder_cannot_write_back(space, how):
    space.run("true")
    with space.start("touch stale") as task:
        if how == "lease":
            next(space.folder.glob("hold-*/holder")).write_text('{"until":"2001-01-01T00:00:00Z"}')
        else:
            space(how, "--force", "w", *([1] if how == "restore" else []))
        space.run("touch fresh")
        assert b"taken over or removed" in task.communicate()[1]
    rescued = "stale\n" if how == "lease" else ""
    assert (task.returncode, space.run("ls")["stdout"]) == (125, "fresh\n" + rescued)


def test_an_expired_workspace_is_refused_renewed_or_collected(space):
    space.run("touch a", "--expires", "1ms")
    assert space.run("true", status=125)["error"]["code"] == "workspace_expired"
    space("restore", "--expires", "never", "w", 1)
    space.run("true")
    assert (space("gc")["removed"], space("ls")["workspaces"][0]["expires"]) == ([], None)
    space.run("true", "--expires", "1ms")
    assert (space("gc")["removed"], os.listdir(space.folder.parent)) == (["w"], [])


def test_a_huge_hole_costs_nothing(space):
    space.run("echo dear > notes; truncate -s 1T huge; echo end >> huge")
    assert space.run("cat notes; tail -c 4 huge; du -k huge")["stdout"] == "dear\nend\n4\thuge\n"


def test_damage_is_noticed_and_can_be_removed(space):
    space.run("echo precious > a")
    [data] = space.folder.glob("1/pack-*")
    data.write_bytes(data.read_bytes().replace(b"precious", b"previous"))
    assert space.run("cat a", status=125)["error"]["code"] == "workspace_damaged"
    (space.folder / "1/record").write_text("{")
    assert space("rm", "w") == {"removed": ["w"]}


@pytest.mark.parametrize("name", ["../x", ".scrap-1", "a/b"])
def test_a_name_cannot_be_a_path(space, name):
    assert space("rm", name, status=2)["error"]["code"] == "invalid_usage"


@pytest.mark.slow
def test_sigkill_during_a_checkpoint_loses_nothing_and_makes_one_checkpoint(space, sealcell):
    chance = random.Random(5)
    check = "test $(cat d/* | sort -u) = {} && test $(ls d | wc -l) = 20 || exit"
    write = "for f in $(seq 20); do echo {} > d/$f; done"
    space.run("mkdir d; " + write.format(-1))
    window = 0.005
    for attempt in range(200):
        with space.start(f"{check.format(attempt - 1)}; {write.format(attempt)}") as task:
            task.stdin.close()
            time.sleep(chance.uniform(0, window))
            task.send_signal(signal.SIGKILL)
        # The window follows the machine's speed, so that kills fall on both sides of the commit.
        window *= 0.9 if (space.folder / f"{attempt + 2}/record").exists() else 1.1
    assert space.run(check.format(199))["workspace"]["after"]["checkpoint"] == 202
    assert 20 < sum("recovered" in record for record in space("log", "w")["checkpoints"]) < 180
    space("gc")
    assert sorted(map(int, os.listdir(space.folder))) == list(range(1, 203))
    assert sealcell("recover").returncode == 0


def test_a_secret_in_a_name_that_is_left_out_stays_out_of_the_log(space, sealcell):
    result = space.run("k=AKIA; mkfifo ${k}0123456789ABCDEF plain")
    assert [skip["path"] for skip in result["workspace"]["skipped"]] == [None, "plain"]
    assert "AKIA0123456789ABCDEF" not in json.dumps(sealcell.records())
