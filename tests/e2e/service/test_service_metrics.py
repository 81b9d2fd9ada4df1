"""The metrics of latency, queueing, disk use and witness lag."""

import os
import signal
import time

from e2e.audit.witness_model import small_witness, trust_text
from prometheus_client.parser import text_string_to_metric_families
from support import host
from support.audit_model import Log
from support.service_rig import rig_fixture  # noqa: F401
from support.serving import new_token


def parsed(text):
    """Each value by its name without the prefix, followed by its labels' values."""
    return {
        " ".join([sample.name.removeprefix("sealcell_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def scrape(client):
    return parsed(client.ok("GET", "/metrics").decode())


def test_the_wait_in_the_queue_is_measured_apart_from_the_run(rig):
    a, b = rig.serve({"a": {}, "b": {}}, running=1)
    assert (rig.hold(a, "first"), rig.hold(a, "second")) == ("running", "queued")
    host.wait_until(lambda: scrape(a)["queue_oldest_seconds a"] > 0.3, "the wait to grow")
    rig.release("first")
    rig.release("second")
    host.wait_until(lambda: scrape(a)["task_seconds_count a"] == 2, "both to end")
    a.ok("POST", "/v1/cells", {})
    seen = scrape(a)
    assert seen["queue_oldest_seconds a"] == 0
    assert seen["task_queue_seconds_bucket a 0.25"] == 1
    assert seen["task_queue_seconds_bucket a +Inf"] == seen["task_overhead_seconds_count a"] == 2
    parts = ("task_queue_seconds_sum a", "task_overhead_seconds_sum a", "wall_seconds_total a")
    assert abs(sum(seen[part] for part in parts) - seen["task_seconds_sum a"]) < 0.01
    assert seen["cell_open_seconds_count a"] == 1 and seen["cell_open_seconds_sum a"] > 0
    assert {name.split()[1] for name in scrape(b)} == {"b"}


def test_the_metrics_token_sees_the_log_and_its_disk(rig):
    token, sha256 = new_token()
    [tenant] = rig.serve({"a": {"pool": {"max": 0}}}, metrics_token_sha256=sha256)
    monitor = rig.client(token=token)
    before = scrape(monitor)["audit_records"]
    tenant.run("true")
    seen = scrape(monitor)
    assert seen["audit_records"] == seen["audit_unwitnessed_records"] == before + 6
    assert seen["audit_database_bytes"] == (rig.sealcell.state / "audit/log.db").stat().st_size
    assert 0 < seen["state_free_bytes"] < seen["state_disk_bytes"]


def test_a_scrape_is_answered_when_the_state_folder_is_not(rig):
    client = rig.serve_owner()
    os.kill(rig.service.process.pid, signal.SIGSTOP)
    try:
        seen = scrape(client)
    finally:
        os.kill(rig.service.process.pid, signal.SIGCONT)
    assert "connections" in seen and "audit_records" not in seen
    assert "audit_records" in scrape(client)


def test_the_lag_is_the_age_of_the_oldest_unwitnessed_record(sealcell, tmp_path):
    def lag():
        seen = parsed(sealcell("audit", "metrics").stdout)
        return seen["audit_unwitnessed_records"], seen["audit_witness_lag_seconds"]

    log = Log().task("a", every={"time": "2001-09-09T01:46:40Z"}).install(sealcell.state)
    earliest = int(time.time()) - 10**9 - 1
    records, seconds = lag()
    assert records == 6 and earliest <= seconds <= time.time() - 10**9
    with small_witness("example.org/one") as one, small_witness("example.org/two") as two:
        (tmp_path / "trust").write_text(trust_text(one, two))
        one.add_key(log.key)
        assert sealcell("audit", "witness", "--trust", tmp_path / "trust").returncode != 0
        assert lag()[0] == 6
        two.add_key(log.key)
        assert sealcell("audit", "witness", "--trust", tmp_path / "trust").returncode == 0
    assert lag() == (0, 0)
    assert sealcell("audit", "rotate").returncode == 0
    records, seconds = lag()
    assert records == 1 and seconds < earliest
