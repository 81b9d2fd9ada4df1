"""The manual lists exactly the differences that the suite allows a backend."""

import re

from conftest import ROOT
from support.backends import DIFFERENCES


def test_the_manuals_table_of_differences_is_the_declared_one():
    page = (ROOT / "docs/reference/backends.md").read_text()
    section = page.split("## Differences")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (.*) \| (`.*?`) \| .* \|$", section, re.MULTILINE)
    assert sorted(rows) == sorted(
        (name.capitalize(), ", ".join(f"`{backend}`" for backend in backends))
        for name, backends in DIFFERENCES.items()
    )
