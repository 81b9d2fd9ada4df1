"""The shape of the source tree: what each folder may include, and what each program may link."""

import graphlib
import re
import subprocess
from collections import Counter, defaultdict
from pathlib import PurePosixPath

import pytest
from conftest import ROOT

LAYERS = ["base", "policy-lang", "compiler", "audit", "backends", "runtime", "programs"]
MAY_USE = {layer: set(LAYERS[: index + 1]) for index, layer in enumerate(LAYERS)}
# The verifier must stand alone.
MAY_USE["audit"] = {"base", "audit"}
MAX_FILES_IN_A_FOLDER = 40
POLICY_PARSER = {"policy-lang", "compiler/resolve"}
CHILD = "backends/linux/child"

SOURCES = {
    str(path.relative_to(ROOT)): path.read_text()
    for layer in LAYERS
    for path in (ROOT / layer).rglob("*")
    if path.suffix in {".c", ".h", ".l", ".y"}
}


def folder_of(path):
    return str(PurePosixPath(path).parent)


def includes_in(text):
    return re.findall(r'^\s*#\s*include\s*"([^"]+/[^"]+)"', text, re.MULTILINE)


def may_include(path, header):
    ours, theirs = path.split("/"), header.split("/")
    if ".." in theirs or theirs[0] not in MAY_USE[ours[0]]:
        return False
    if theirs[0] == "programs" or ours[:2] == ["programs", "libsealcell"]:
        return theirs[:2] == ours[:2]
    # The runtime and the commands know the backends only by their common interface.
    is_private = theirs[0] == "backends" and (len(theirs) > 2 or theirs[1] == "table.h")
    is_outside = ours[0] == "runtime" or ours[:2] == ["programs", "sealcell"]
    return not (is_private and is_outside) or path == "programs/sealcell/guest.c"


def cycle_among_folders(sources):
    graph = defaultdict(set)
    for path, text in sources.items():
        graph[folder_of(path)] |= set(map(folder_of, includes_in(text))) - {folder_of(path)}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def tags_defined_twice(sources):
    places = defaultdict(list)
    for path, text in sources.items():
        for tag in re.findall(r"\b(?:struct|union|enum) (\w+) \{", text):
            places[tag].append(path)
    return {tag: paths for tag, paths in places.items() if len(paths) > 1}


@pytest.fixture(scope="module")
def links():
    """The folders that mk/programs.mk lets each program link. The linker holds it to them."""
    table = subprocess.check_output(["make", "-s", "print-links"], cwd=ROOT, text=True)
    return {name: set(folders) for name, *folders in map(str.split, table.splitlines())}


def test_each_file_includes_only_what_its_layer_may():
    assert [
        (path, header)
        for path, text in SOURCES.items()
        for header in includes_in(text)
        if not may_include(path, header)
    ] == []


@pytest.mark.parametrize(
    "path, header",
    [
        ("base/a.c", "runtime/task/a.h"),
        ("audit/store/a.c", "compiler/a.h"),
        ("compiler/a.c", "compiler/../backends/a.h"),
        ("runtime/task/a.c", "backends/microvm/a.h"),
        ("programs/proxy/a.c", "programs/frontend/a.h"),
        ("programs/libsealcell/a.c", "base/a.h"),
    ],
)
def test_a_forbidden_include_is_noticed(path, header):
    assert includes_in(f'#include <stdio.h>\n#include "{header}"\n') == [header]
    assert not may_include(path, header)


def test_no_include_cycle_joins_two_folders():
    assert cycle_among_folders(SOURCES) is None
    planted = {"base/planted.c": '#include "base/fs/fd.h"'}
    assert set(cycle_among_folders(SOURCES | planted)) == {"base", "base/fs"}


def test_no_struct_tag_has_two_meanings():
    assert tags_defined_twice(SOURCES) == {}
    assert list(tags_defined_twice(SOURCES | {"base/planted.c": "struct plan {"})) == ["plan"]


def test_no_folder_is_crowded():
    files = Counter(
        folder_of(path.relative_to(ROOT))
        for top in [*LAYERS, "tests"]
        for path in (ROOT / top).rglob("*")
        if path.suffix in {".c", ".h", ".l", ".y", ".py", ".sh"}
    )
    assert {name: count for name, count in files.items() if count > MAX_FILES_IN_A_FOLDER} == {}


def test_the_code_between_clone_and_exec_calls_no_allocator():
    allocating = re.compile(
        r"\b(?:(?:m|c|re)alloc|strn?dup|v?asprintf|f(?:d|re)?open|(?:fd)?opendir|qsort|must_\w+"
        r"|arena_\w+|buffer_\w+|json_\w+|dir_(?:open|list)|LIST_PUSH)\("
    )
    assert {
        path: calls
        for path, text in SOURCES.items()
        if folder_of(path) == CHILD and (calls := allocating.findall(text))
    } == {}


def test_each_program_has_a_folder_a_row_and_one_main(links):
    folders = {path.name for path in (ROOT / "programs").iterdir() if path.is_dir()}
    assert set(links) == folders - {"libsealcell"}
    mains = {path for path, text in SOURCES.items() if re.search(r"^int main\(", text, re.M)}
    assert {path for path in mains if path.startswith("programs/")} == {
        f"programs/{name}/main.c" for name in links
    }


def test_a_row_names_only_library_folders(links):
    libraries = {folder_of(path) for path in SOURCES if not path.startswith("programs/")}
    assert {name: folders - libraries for name, folders in links.items()} == dict.fromkeys(
        links, set()
    )


@pytest.mark.parametrize("name", ["proxy", "frontend", "unpack", "bpf", "executor", "relay"])
def test_a_helper_may_link_no_policy_parser(links, name):
    assert links[name] & POLICY_PARSER == set()


def test_only_the_main_program_may_link_the_logs_store(links):
    assert [name for name, folders in links.items() if "audit/store" in folders] == ["sealcell"]


def test_the_build_has_the_same_layers():
    assert f"LAYERS := {' '.join(LAYERS)}\n" in (ROOT / "GNUmakefile").read_text()


def test_the_architecture_page_names_each_folder_of_each_library():
    page = (ROOT / "docs/internals/architecture.md").read_text()
    for layer in ("base", "compiler", "audit", "backends", "runtime"):
        [row] = re.findall(rf"^\| `{layer}/` \|(.*)", page, re.MULTILINE)
        folders = {path.name for path in (ROOT / layer).iterdir() if path.is_dir()}
        assert set(re.findall(r"`(\w+)/`", row)) - set(LAYERS) == folders, layer
