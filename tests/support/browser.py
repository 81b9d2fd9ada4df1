"""Headless Chromium with an empty home, in a network namespace of its own that has no route out.
The driver reaches it over a pipe."""

import os
import shlex
import shutil
from contextlib import contextmanager

import pytest

FLAGS = """headless disable-gpu disable-quic no-first-run disable-background-networking
    disable-component-update disable-sync disable-dev-shm-usage remote-debugging-pipe""".split()


def write_launcher(folder):
    (folder / "home").mkdir()
    user = [] if os.geteuid() == 0 else ["--map-current-user"]
    environment = ["env", "-i", "PATH=/usr/bin:/bin", f"HOME={folder / 'home'}"]
    command = ["unshare", *user, "--net", *environment, shutil.which("chromium")]
    launcher = folder / "chromium"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    launcher.chmod(0o700)
    return launcher


@contextmanager
def chromium(folder):
    """Yields a Selenium driver. `folder` is empty, and takes the browser's own files."""
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = str(write_launcher(folder))
    for flag in FLAGS + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_argument(f"--user-data-dir={folder / 'profile'}")
    service = webdriver.chrome.service.Service(shutil.which("chromedriver"))
    with webdriver.Chrome(service=service, options=options) as driver:
        yield driver
