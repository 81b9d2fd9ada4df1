"""The service's configuration, and the results in its spool."""

from .release import assert_keeps
from .stored import METRICS_TOKEN, SPARE_TOKEN, SPOOLED, TENANT, TOKEN


def serving(installation):
    return installation.serving("--config", installation.home / "service.json")


def fetch_stored(installation):
    cell = (installation.home / "cell-id.txt").read_text()
    task = ["", "/stdout", "/stderr", "/artifacts/d/kept"]
    targets = [f"tasks/spooled{end}" for end in task] + [f"tasks/{cell}/artifacts/note"]
    with serving(installation), installation.client(TOKEN) as client:
        return {
            target: client.ok("GET", f"/v1/{target}")
            for target in (*targets, f"cells/{cell}", "workspaces")
        }


def settings_in_effect(installation):
    """Without the policies' digests, which change when a built-in profile does."""
    with serving(installation):
        pass
    records = installation.sealcell.records()
    settings = [each for each in records if each.get("event") == "started"][-1]["settings"]
    for policy in settings["tenants"][TENANT]["policies"]:
        del policy["sha256"]
    assert settings["tenants"][TENANT].pop("ceiling")
    return settings


def test_spooled_results_output_and_artifacts_are_served(released, today):
    stored = fetch_stored(today)
    assert_keeps(fetch_stored(released), stored)
    result = stored["tasks/spooled"]
    assert result["exit_code"] == 3 and not result.get("from_log")
    assert stored["tasks/spooled/stdout"] == b"out\xff"
    assert stored["tasks/spooled/artifacts/d/kept"] == b"kept\n"


def test_a_retry_gets_the_spooled_result_and_does_not_run_again(today):
    records = today.records_of("spooled", TENANT)
    with serving(today), today.client(TOKEN) as client:
        assert client.ok("POST", "/v1/tasks", SPOOLED) == client.ok("GET", "/v1/tasks/spooled")
        assert client.ask("POST", "/v1/tasks", SPOOLED | {"command": ["true"]}).status == 409
    assert today.records_of("spooled", TENANT) == records


def test_every_setting_means_what_it_did(released, today):
    assert_keeps(settings_in_effect(released), settings_in_effect(today))


def test_each_token_works_and_the_tenant_goes_on_in_its_workspace(today):
    with serving(today):
        for token in (TOKEN, SPARE_TOKEN):
            with today.client(token) as client:
                result = client.run("cat", "file", query="?workspace=served&policy=small")
            assert result["stdout"] == "served\n"
            assert today.records_of(result["task_id"], TENANT)[0]["limits"]["pids"] == 64
        with today.client(METRICS_TOKEN) as client:
            assert client.metric("tasks_total") == 2
            assert client.ask("GET", "/v1/tasks/spooled").status in (401, 403)
