"""Each command in the reviewer's guide is run as written, and has its effect."""

import re
import shutil

import pytest
from e2e.guides.reader import Pages

PAGE = Pages("docs/guide/reviewing.md")
RUN_TASKS = PAGE.find("--task-id compile")
GET_EVIDENCE = PAGE.find("audit key > key.txt")
VERIFY = PAGE.find(
    "sealcell audit verify --export log.jsonl --checkpoint checkpoint.txt --key key.txt\n"
)


@pytest.fixture
def operator(reader):
    """A reader who has run the guide's tasks and saved the evidence."""
    assert reader.run_each(RUN_TASKS) == ["built\n", "", "check failed\n"]
    assert reader.run_each(GET_EVIDENCE) == ["", "", ""]
    return reader


def remove_the_log(reader):
    """The reviewer's computer has only the files."""
    shutil.rmtree(reader.box.sealcell.state / "audit")
    return reader


@pytest.fixture
def reviewer(operator):
    return remove_the_log(operator)


def test_every_example_has_a_test():
    assert PAGE.examples == PAGE.tested


@PAGE.example(block="edited.jsonl")
def test_the_export_verifies_until_it_is_edited(reviewer, block):
    assert re.match(r"Verified \d+ records of 3 tasks", reviewer.run(VERIFY))
    edit, verify = block.splitlines()
    reviewer.run(edit)
    records = (reviewer.tree / "edited.jsonl").read_text().splitlines()
    [edited] = [seq for seq, line in enumerate(records) if '"ls"' in line]
    done = reviewer.attempt(verify)
    assert done.returncode == 1 and re.search(rf"record {edited}\b", done.stdout)


@PAGE.example(block="audit show")
def test_the_searches_find_the_task_and_its_user(reviewer, block):
    by_command, by_label, shown = reviewer.run_each(block)
    task = re.compile(r"^\S+Z +(\w+)", re.MULTILINE)
    assert (task.findall(by_command), task.findall(by_label)) == (["tidy"], ["check"])
    for fact in ("rm -rf build", "user=42", "uid", "medium", "destroyed"):
        assert fact in shown


@PAGE.example(make="audit receipt", read="audit policy")
def test_the_receipt_verifies_alone_and_has_the_policy(operator, make, read):
    [_] = operator.run_each(make)
    verdict, policy = remove_the_log(operator).run_each(read)
    assert verdict.startswith("Verified") and "tidy" in verdict
    assert "filesystem {" in policy
    assert "echo built" not in (operator.tree / "receipt.json").read_text()


@PAGE.example(block="audit report")
def test_the_report_has_the_verdict_and_the_tasks(reviewer, block):
    assert reviewer.run_each(block) == ["", ""]
    report = (reviewer.tree / "report.html").read_text()
    assert "Verified" in report and "NOT VERIFIED" not in report and "rm -rf build" in report
    assert "<title>sealcell verifier</title>" in (reviewer.tree / "verifier.html").read_text()


@PAGE.example(block="last-review.txt")
def test_the_kept_checkpoint_shows_a_rollback(operator, block):
    operator.run("sealcell audit backup --with-key earlier && sealcell run -- true")
    *_, verdict = operator.run_each(block)
    assert re.match(r"Verified \d+ records of 4 tasks", verdict)

    remove_the_log(operator).run(f"cp -a earlier/audit {operator.box.sealcell.state}/")
    done = operator.attempt(block.rstrip() + " --json")
    assert done.returncode == 1 and '"rollback"' in done.stdout
    assert operator.run(VERIFY).startswith("Verified")
