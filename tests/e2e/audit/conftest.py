"""`make check-browser` runs this folder's quick tests again. Whenever one has the program verify a
file, the verifier's page gets the same file, and must give the same verdict."""

import pytest
from conftest import Sealcell
from e2e.audit.verifier_page import VerifierPage, read_inputs
from support.browser import chromium


@pytest.fixture(scope="session")
def verifier_page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verifier")
    printed = Sealcell(folder / "no-state")("audit", "verifier", text=False, check=True)
    (folder / "verifier.html").write_bytes(printed.stdout)
    with chromium(tmp_path_factory.mktemp("chromium")) as driver:
        yield VerifierPage(driver, folder / "verifier.html")


@pytest.fixture(autouse=True)
def compare_with_the_page(request, monkeypatch):
    if request.config.getoption("suite") != "browser":
        return
    run = Sealcell.__call__

    def run_and_compare(sealcell, *args, **options):
        done = run(sealcell, *args, **options)
        is_verify = args[:2] == ("audit", "verify") and "stdin" not in options
        inputs = is_verify and read_inputs(args[2:], options.get("input"), options.get("cwd"))
        if inputs:
            as_json = done if "--json" in args else run(sealcell, *args, "--json", **options)
            request.getfixturevalue("verifier_page").assert_agrees(inputs, as_json)
        return done

    monkeypatch.setattr(Sealcell, "__call__", run_and_compare)
