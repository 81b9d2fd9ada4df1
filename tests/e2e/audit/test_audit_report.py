"""`audit report`, as a browser shows and prints it."""

import base64
import json
import shutil
import subprocess

import pytest
from support.audit_model import POLICY, SNAPSHOT, Log
from support.audit_samples import HOSTILE, busy_log, decision
from support.browser import chromium
from support.tampering import edit_database


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as driver:
        yield driver


@pytest.fixture
def view(sealcell, browser, tmp_path):
    def open_report(*args, status=0):
        done = sealcell("audit", "report", *args)
        assert done.returncode == status, done.stderr
        (tmp_path / "report.html").write_text(done.stdout)
        browser.get((tmp_path / "report.html").as_uri())
        return lambda css: [each.text for each in browser.find_elements("css selector", css)]

    return open_report


@pytest.mark.browser
def test_the_page_gives_the_verdict_then_summaries_before_any_task(sealcell, view, browser):
    log = busy_log().install(sealcell.state)
    texts = view("--key", log.key)
    sections = ["Summary", "Policy changes", "Exceptions", "Tasks over time", "Tasks", "Policies"]
    sections.append("Checkpoints")
    assert texts("h2") == ["Verified", *sections] and texts("nav a") == sections
    assert log.key in texts("#verdict")[0] and not texts("#verdict .warning")
    assert texts(".totals b") == ["7", "5", "2", "5"]
    assert texts(".exception a") == ["stuck", "open", "weak", "fetch", "slow"]
    assert texts(".task h3") == ["stuck", "open", "weak", "fetch (acme)", "slow", "broken", "fine"]
    assert len(texts("svg rect")) == 7
    assert "gone: workspace, /tmp/w (lstat)" in texts(".task dd")
    assert texts(".policy code") == [POLICY["sha256"], SNAPSHOT]
    browser.find_element("css selector", "#by-policy a").click()
    assert texts(":target header code") == [POLICY["sha256"]]
    browser.find_element("link text", "weak").click()
    assert texts(":target h3") == ["weak"]
    assert browser.get_log("browser") == []


@pytest.mark.browser
def test_filters_and_the_cap_are_stated(sealcell, view):
    busy_log().install(sealcell.state)
    texts = view("--until", "2030-01-04", "--since", "2030-01-02", "--max-tasks", "1")
    assert "3 of 7 tasks" in texts("#filters")[0] and "Showing 1 of 3" in texts("#tasks p")[0]
    assert texts(".task h3") == ["fetch (acme)"] and len(texts(".exception li")) == 2
    assert "trusted the local key" in texts("#verdict")[0]


@pytest.mark.browser
def test_hostile_names_stay_text_on_a_phone_in_the_dark(sealcell, view, browser):
    created = {"command": [HOSTILE, {"base64": "/w=="}, "x" * 500], HOSTILE: HOSTILE}
    created |= {"policy": POLICY | {"name": HOSTILE}, "caller": {"token": HOSTILE}}
    refused = {"denials": [decision(HOSTILE, allowed=False, reason=HOSTILE)]}
    refused["network"] = [decision(HOSTILE * 3), decision(HOSTILE, "credential")]
    Log().task(HOSTILE, created=created, destroying=refused).install(sealcell.state)
    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    dark = {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", dark)
    texts = view()
    assert texts(".task h3") == [HOSTILE[:-2] + "\\x1b\\u202e"] and "\\xff" in texts(".task")[0]
    assert texts("img, script, link") == []
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    background = browser.execute_script("return getComputedStyle(document.body).backgroundColor")
    assert background == "rgb(18, 22, 29)"
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})


@pytest.mark.browser
def test_the_page_forbids_scripts(sealcell, view, browser):
    Log().install(sealcell.state)
    view()
    inject = "s = document.createElement('script'); s.text = 'ran = 1'; document.body.append(s)"
    browser.execute_script(inject)
    assert browser.execute_script("return window.ran") is None
    assert "Content Security Policy" in browser.get_log("browser")[0]["message"]


@pytest.mark.browser
@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_paper_has_every_cleanup_check(sealcell, view, browser):
    busy_log().install(sealcell.state)
    view()
    pdf = base64.b64decode(browser.print_page())
    paper = subprocess.run(["pdftotext", "-", "-"], input=pdf, capture_output=True, check=True)
    assert paper.stdout.count(b"gone: workspace, /tmp/w (lstat)") == 5


@pytest.mark.browser
def test_an_export_needs_no_state_and_an_edit_to_it_is_unmissable(sealcell, view, tmp_path):
    log = busy_log()
    export, checkpoint = tmp_path / "log.jsonl", tmp_path / "checkpoint"
    checkpoint.write_text(log.checkpoint())
    args = ("--checkpoint", checkpoint, "--key", log.key, "--export")
    piped = sealcell("audit", "report", *args, "-", input=log.export().decode())
    assert (piped.returncode, piped.stdout.count('class="task"')) == (0, 7)
    export.write_bytes(log.export().replace(b'"exit_code":3', b'"exit_code":0'))
    texts = view(*args, export, status=1)
    assert texts("h2") == ["NOT VERIFIED"] and "chain" in texts("#verdict b")
    assert not sealcell.state.exists()


def test_the_report_fails_wherever_verify_does(sealcell, tmp_path):
    def verdict(*args):
        done = sealcell("audit", "report", *args)
        return done.returncode, "<h2>Verified" in done.stdout

    log = busy_log().install(sealcell.state)
    saved = tmp_path / "24h"
    saved.write_text(log.checkpoint(6))
    assert verdict("--since", saved, "--since", "2030-01-02") == (0, True)
    ambiguous = sealcell("audit", "report", "--since", "24h", cwd=tmp_path)
    assert ambiguous.returncode == 2 and "both a time and a file" in ambiguous.stderr
    saved.write_text(log.task("later").checkpoint())
    assert verdict("--since", saved) == (1, False)
    assert verdict("--key", Log(b"other").key) == (1, False)
    edit_database(sealcell, "DELETE FROM unfinished")
    assert verdict() == (1, False)


@pytest.mark.browser
def test_real_tasks_on_both_sides_of_a_rotation_are_reported(sealcell, view):
    assert sealcell("run", "--task-id", "before", "--", "true").returncode == 0
    first_key = sealcell("audit", "key").stdout.strip()
    assert sealcell("audit", "rotate").returncode == 0
    assert sealcell("run", "--task-id", "after", "--", "true").returncode == 0
    for args in [(), ("--key", first_key)]:
        texts = view(*args)
        key = json.loads(sealcell("audit", "verify", "--json", *args).stdout)["key"]
        assert texts(".task h3") == ["after", "before"] and key in texts("#verdict")[0]


@pytest.mark.browser
def test_the_page_says_what_is_archived_and_can_cover_that_too(sealcell, view, tmp_path):
    archive, whole, checkpoint = tmp_path / "old", tmp_path / "whole", tmp_path / "checkpoint"
    busy_log().task("last").install(sealcell.state)
    assert sealcell("audit", "archive", "--keep", "6", archive).returncode == 0
    texts = view()
    assert texts(".task h3") == ["stuck", "open", "last"]
    assert "40 earlier records" in texts("#verdict")[0]
    whole.write_text(archive.read_text() + sealcell("audit", "export").stdout)
    checkpoint.write_text(sealcell("audit", "checkpoint").stdout)
    texts = view("--export", whole, "--checkpoint", checkpoint)
    assert len(texts(".task h3")) == 8 and "Archived" not in texts("#verdict")[0]


def test_an_archive_is_reported_alone(sealcell, tmp_path):
    log, archive = Log().task("early").task("late").install(sealcell.state), tmp_path / "old"
    assert sealcell("audit", "archive", "--keep", "6", archive).returncode == 0
    words = ("audit", "report", "--archive", archive, "--key", log.key)
    done = sealcell(*words, env={"SEALCELL_STATE": str(tmp_path / "none")})
    assert done.returncode == 0 and ">early<" in done.stdout and ">late<" not in done.stdout
    assert "an archive" in done.stdout and "ends before record 6" in done.stdout
    archive.write_text(archive.read_text().replace("early", "other"))
    done = sealcell(*words)
    assert done.returncode == 1 and ">other<" not in done.stdout
