"""A log whose key is made beforehand: `audit keygen` and `audit init`."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2e.audit.test_audit import json_of, output_of
from e2e.audit.test_audit_keys import interrupted, run_task


@pytest.fixture
def secret(tmp_path):
    return tmp_path / "node.key"


@pytest.fixture
def key(sealcell, secret):
    return output_of(sealcell, "keygen", secret).strip()


def test_keygen_makes_a_private_file_with_a_new_origin_and_no_state(sealcell, secret, key):
    other = json_of(sealcell, "keygen", secret.with_name("other"))
    assert other["key"].startswith(other["origin"] + "+") and not key.startswith(other["origin"])
    assert secret.stat().st_mode & 0o777 == 0o600 and not sealcell.state.exists()


def test_keygen_replaces_no_file_and_follows_no_link(sealcell, secret, key):
    before = secret.read_bytes()
    link = secret.with_name("link")
    link.symlink_to("nowhere")
    for path in (secret, link):
        done = sealcell("audit", "keygen", path)
        assert (done.returncode, done.stdout) == (2, "") and "never replaced" in done.stderr
    assert secret.read_bytes() == before and link.is_symlink() and not link.exists()


@pytest.mark.parametrize(
    "save",
    [bytes, bytes.strip, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n"],
)
def test_tasks_are_signed_by_a_key_mounted_as_a_secret(sealcell, secret, key, save):
    mounted, link = secret.with_name("mounted"), secret.with_name("link")
    mounted.write_bytes(save(secret.read_bytes()))
    mounted.chmod(0o444)
    link.symlink_to(mounted)
    assert output_of(sealcell, "init", "--key", link) == key + "\n"
    assert (sealcell.state / "audit/signing.key").read_bytes() == secret.read_bytes()
    assert json_of(sealcell, "verify", "--key", key)["records"] == 0
    assert run_task(sealcell).returncode == 0
    assert json_of(sealcell, "verify", "--key", key)["tasks"] == 1


def test_init_accepts_only_the_logs_own_keys_and_changes_nothing(sealcell, secret, key):
    assert sealcell("audit", "init", "--key", "/dev/stdin", input=secret.read_text()).stdout
    rotated = output_of(sealcell, "rotate")
    checkpoint = output_of(sealcell, "checkpoint")
    again = json_of(sealcell, "init", "--key", secret)
    assert (again["key"], again["created"]) == (key, False)
    assert output_of(sealcell, "init", "--key", sealcell.state / "audit/signing.key") == rotated
    output_of(sealcell, "keygen", secret.with_name("other"))
    done = sealcell("audit", "init", "--json", "--key", secret.with_name("other"))
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (1, "wrong_key")
    assert (output_of(sealcell, "key"), output_of(sealcell, "checkpoint")) == (rotated, checkpoint)


def test_one_of_several_racing_keys_wins(sealcell, tmp_path):
    keys = {tmp_path / name: output_of(sealcell, "keygen", tmp_path / name) for name in "abcd"}
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda path: sealcell("audit", "init", "--key", path), keys))
    assert sorted(done.returncode for done in runs) == [0, 1, 1, 1]
    assert "".join(done.stdout for done in runs) == output_of(sealcell, "key")


def test_what_is_no_signing_key_creates_nothing(sealcell, secret, key):
    whole = secret.read_text()
    for text, cause in [("", "not a signing"), (key, "not a signing"), (whole[:-9], "damaged")]:
        secret.write_text(text)
        done = sealcell("audit", "init", "--key", secret)
        assert done.returncode == 2 and cause in done.stderr
    assert "missing --key" in sealcell("audit", "init").stderr
    assert not sealcell.state.exists()


def test_an_interrupted_init_can_be_repeated(sealcell, secret, key):
    sealcell.state.mkdir(mode=0o700)
    for _ in interrupted(sealcell, "fsync", "signal=KILL", "init", "--key", secret):
        output_of(sealcell, "init", "--key", secret)
        assert json_of(sealcell, "verify", "--key", key)["verified"]


@pytest.mark.parametrize("command", ["show", "receipt"])
def test_a_tenant_that_cannot_exist_is_bad_usage(sealcell, command):
    done = sealcell("audit", command, "a", "--tenant", "../x")
    assert done.returncode == 2 and "is not a tenant's name" in done.stderr
