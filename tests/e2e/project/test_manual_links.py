"""Every link in the manual, and every mention of a page in the source, leads somewhere."""

import re

from conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
SOURCE_FOLDERS = "audit backends base compiler examples mk packaging policy-lang programs runtime"
CODE_BLOCK = re.compile(r"^ *```.*?^ *```$", re.MULTILINE | re.DOTALL)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    for path, anchor in re.findall(r"\]\(([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        if "://" not in path:
            yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.relative_to(ROOT)}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_every_page_is_linked_from_another():
    linked = {target for page in PAGES for target, _ in links(page) if target != page}
    assert set(PAGES[1:]) - linked == set()


def test_every_page_that_the_source_names_exists():
    named = {
        name
        for folder in SOURCE_FOLDERS.split()
        for source in (ROOT / folder).rglob("*")
        if source.is_file()
        for name in re.findall(r"\bdocs/[\w/-]+\.md", source.read_text(errors="replace"))
    }
    assert named
    assert {name for name in named if not (ROOT / name).exists()} == set()
