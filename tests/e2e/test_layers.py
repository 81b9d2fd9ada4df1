"""A folder includes only its own headers and those of the layers above it in the list."""

import re

import pytest
from conftest import ROOT

LAYERS = ["base", "policy-lang", "compiler", "audit", "backends", "runtime", "programs"]
MAY_USE = {layer: set(LAYERS[: index + 1]) for index, layer in enumerate(LAYERS)}
# The verifier must stand alone.
MAY_USE["audit"] = {"base", "audit"}


def forbidden_includes(layer, text):
    forbidden = (set(LAYERS) - MAY_USE[layer]) | {"tests", ".."}
    included = re.findall(r'^\s*#\s*include\s*["<]([^">]+)', text, re.MULTILINE)
    return [path for path in included if path.split("/")[0] in forbidden or "/../" in path]


@pytest.mark.parametrize("layer", LAYERS)
def test_includes_point_only_upward(layer):
    found = {
        str(path.relative_to(ROOT)): forbidden_includes(layer, path.read_text())
        for path in (ROOT / layer).rglob("*")
        if path.suffix in {".c", ".h", ".l", ".y", ".def", ".inc"}
    }
    assert {path: includes for path, includes in found.items() if includes} == {}


@pytest.mark.parametrize(
    "layer, header",
    [("base", "runtime/a.h"), ("audit", "compiler/a.h"), ("compiler", "../backends/a.h")],
)
def test_a_downward_include_is_noticed(layer, header):
    text = f'#include <stdio.h>\n#include "base/text.h"\n#include "{header}"\n'
    assert forbidden_includes(layer, text) == [header]


def test_the_build_has_the_same_layers():
    assert f"LAYERS := {' '.join(LAYERS)}\n" in (ROOT / "GNUmakefile").read_text()
