"""The runtime and the main program reach backends only through backends/backend.h."""

import re

from conftest import ROOT

PRIVATE = re.compile(r'#include "(backends/(?:\w+/.*|table\.h))"')


def test_only_the_guest_command_includes_a_backends_own_header():
    found = {
        (str(path.relative_to(ROOT)), header)
        for folder in ("runtime", "programs/sealcell")
        for path in (ROOT / folder).rglob("*.[ch]")
        for header in PRIVATE.findall(path.read_text())
    }
    assert found == {("programs/sealcell/guest.c", "backends/microvm/parts.h")}
