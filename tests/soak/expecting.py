"""How a job of many steps says that one of them went wrong."""

import http.client
from typing import Any


class Unexpected(Exception):
    pass


FAILURES = (Unexpected, OSError, http.client.HTTPException)


def expect(found: Any, wanted: Any, what: str = "it got") -> None:
    expect_among(found, [wanted], what)


def expect_among(found: Any, possible: list[Any], what: str) -> None:
    if found not in possible:
        wanted = " or ".join(f"{each!r:.300}" for each in possible)
        raise Unexpected(f"{what} {found!r:.600}, not {wanted}")
