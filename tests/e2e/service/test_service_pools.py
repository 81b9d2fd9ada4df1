"""Warm pools: how they follow demand, and that a spare gives what a cold start would."""

import shutil
import subprocess
import time
from pathlib import Path

import pytest
from support import host, staging
from support.bad_disk import held_log
from support.service_rig import rig_fixture  # noqa: F401


def events(client, name):
    return client.metric(f'pool_events_total{{tenant="a",event="{name}"}}')


def await_spares(client, count):
    host.wait_until(lambda: client.metric("pool_ready") == count, f"{count} spares")


def test_a_pool_grows_with_demand_and_shrinks_when_idle(rig):
    [client] = rig.serve({"a": {"pool": {"min": 1, "max": 4, "idle": "3s"}}})
    await_spares(client, 2)

    def misses_after_a_burst():
        burst = [rig.client("a") for _ in range(8)]
        for each in burst:
            each.send("POST", "/v1/tasks", {"command": ["true"]})
        assert [each.receive().json["exit_code"] for each in burst] == 8 * [0]
        return events(client, "miss")

    host.wait_until(lambda: misses_after_a_burst() >= 2, "misses")
    await_spares(client, 4)
    host.wait_until(lambda: events(client, "expired") >= 4, "expiry")
    await_spares(client, 1)
    expired = rig.records("sandbox", reason="expired")
    assert expired and all(record["cleanup"]["processes_remaining"] == 0 for record in expired)


def test_refills_pause_when_tasks_outrun_them_and_then_resume(rig):
    [client] = rig.serve({"a": {"pool": {"min": 1, "max": 1}}})
    for name in ("first", "second"):
        await_spares(client, 1)
        rig.hold(client, name)
        rig.await_running(name)
    await_spares(client, 1)
    parent = rig.service.process.pid
    children = Path(f"/proc/{parent}/task/{parent}/children")
    earlier = set(children.read_text().split())

    def await_new_workers(count):
        host.wait_until(lambda: len(set(children.read_text().split()) - earlier) >= count, "spares")

    hit, miss = rig.client("a"), rig.client("a")
    # No spare can become ready without a commit.
    with held_log(rig.sealcell.state):
        hit.send("POST", "/v1/tasks", {"command": ["true"]})
        await_new_workers(1)
        missed_at = time.monotonic()
        miss.send("POST", "/v1/tasks", {"command": ["true"]})
        await_new_workers(2)
        assert time.monotonic() - missed_at > 0.24
    assert [each.receive().json["exit_code"] for each in (hit, miss)] == [0, 0]
    await_spares(client, 1)
    for name in ("first", "second"):
        rig.release(name)


def test_a_tenant_keeps_at_most_16_pools(rig):
    [client] = rig.serve({"a": {"pool": {"min": 2, "max": 64}}})
    for shapes in (range(1, 16), range(16, 40)):
        for pids in shapes:
            for _ in range(2):
                assert client.run("true", limits={"pids": pids})["exit_code"] == 0
        await_spares(client, 2 + 15)  # two for the default, and one for each of the others


def test_a_spare_is_not_used_for_narrower_limits(rig):
    [client] = rig.serve({"a": {}})
    await_spares(client, 2)
    for _ in range(4):
        result = client.run("sh", "-c", "true & true & wait", limits={"pids": 1})
        assert result["exit_code"] != 0


@pytest.mark.only_on("root")
def test_a_spare_is_used_though_its_default_disk_was_cut_to_fit_memory(rig):
    rig.box.wrapper = staging.in_private_mounts("mount --bind /dev/null /sbin/mke2fs")
    policy = rig.policy("small", "limits { memory 256MiB }")
    [client] = rig.serve({"a": {"policies": {"default": policy}}})
    await_spares(client, 2)
    client.run("true")
    [created] = rig.records("transition", state="created")
    assert created["limits"]["disk_bytes"] == 128 << 20 and "sandbox" in created


def test_a_spare_is_not_used_once_a_path_of_its_policy_means_another_file(rig):
    folder = rig.box.make_folder("granted")
    (folder / "secret").write_text("old")
    policy = rig.policy("masked", f'filesystem {{ read "{folder}"; deny "{folder}/secret" }}')
    [client] = rig.serve({"a": {"policies": {"default": policy}}})
    await_spares(client, 2)
    (folder / "next").write_text("canary")
    (folder / "next").rename(folder / "secret")
    result = client.run("cat", str(folder / "secret"))
    assert (result["stdout"], result["exit_code"]) == ("", 1)
    host.wait_until(lambda: rig.records("sandbox", reason="outdated"), "the spare's record")


def test_a_requests_files_are_read_only_though_a_spare_is_ready(rig):
    policy = rig.policy("locked", 'filesystem { readonly workspace "*.lock" }')
    [client] = rig.serve({"a": {"policies": {"default": policy}}})
    await_spares(client, 2)
    files = [{"path": "a.lock", "content": "old"}]
    result = client.run("sh", "-c", "echo new > a.lock; cat a.lock", input_files=files)
    assert result["stdout"] == "old"


def test_a_spare_is_not_used_once_its_images_name_means_another(rig, tmp_path):
    def import_image(text):
        (tmp_path / "note").write_text(text)
        subprocess.run(["tar", "-cf", "root.tar", "note"], cwd=tmp_path, check=True)
        assert rig.sealcell("image", "import", "tools", tmp_path / "root.tar").returncode == 0

    import_image("old")
    [client] = rig.serve({"a": {"policies": {"default": rig.policy("imaged", 'image "tools"')}}})
    await_spares(client, 2)
    old = client.run("absent")["image"]["digest"]
    assert "sandbox" in rig.records("transition", state="created")[0]
    import_image("new")
    assert client.run("absent")["image"]["digest"] != old


def test_a_failing_pool_backs_off_and_recovers(rig):
    [client] = rig.serve({"a": {"pool": {"min": 1, "max": 1}}})
    await_spares(client, 1)
    shutil.rmtree(rig.gates)
    assert client.ask("POST", "/v1/tasks", {"command": ["true"]}).refusal == (422, "cannot_enforce")
    for pause in ("0.1", "0.2", "0.4"):
        assert f"the next is in {pause} s" in rig.service.await_news("a spare sandbox")
    rig.gates.mkdir()
    await_spares(client, 1)


def test_a_killed_spare_costs_no_task(rig):
    [client] = rig.serve({"a": {}})
    await_spares(client, 2)
    rig.kill(rig.pids("sealcell-worker"))
    assert [client.run("true")["exit_code"] for _ in range(3)] == 3 * [0]


def test_a_spares_journal_file_has_no_name_until_its_task_comes(rig):
    [client] = rig.serve({"a": {"pool": {"min": 1, "max": 1}}})
    await_spares(client, 1)
    journals = Path(rig.sealcell.state, "journals")
    [worker] = rig.pids("sealcell-worker")
    descriptors = Path(f"/proc/{worker}/fd").iterdir()
    [prepared] = (fd for fd in descriptors if fd.readlink().parent == journals)
    assert list(journals.iterdir()) == []
    rig.hold(client, "held")
    rig.await_running("held")
    assert (journals / "a:held").samefile(prepared)
    assert prepared.stat().st_size >= 64 * 1024
    rig.release("held")
    host.wait_until(lambda: not list(journals.iterdir()), "the journal file to go")


def test_a_sandbox_with_a_credential_is_never_prepared_ahead(rig):
    rig.box.env["API_TOKEN"] = "not-a-real-token"
    lines = """
        network { allow "api.example.org" port 443 }
        credential api {
            from env "API_TOKEN"; header "X-Key" "{}"; allow GET "https://api.example.org/*"
        }
    """
    [client] = rig.serve({"a": {"policies": {"default": rig.policy("keyed", lines)}}})
    assert [client.run("true")["exit_code"] for _ in range(3)] == 3 * [0]
    assert (events(client, "hit"), rig.records("sandbox")) == (0, [])


def test_recovery_in_a_copy_of_the_state_folder_leaves_the_spares_alone(rig):
    [client] = rig.serve({"a": {"pool": {"min": 1, "max": 1}}})
    await_spares(client, 1)
    copy = rig.box.home / "copy"
    subprocess.run(["cp", "-a", rig.sealcell.state, copy], check=True)
    done = rig.sealcell("recover", env={"SEALCELL_STATE": str(copy)})
    assert done.returncode == 2 and "is alive" in done.stdout
    assert client.run("true")["exit_code"] == 0 and events(client, "hit") == 1
