"""How much longer than on an ordinary host the backend under test may take."""

from conftest import SLOWDOWN

of_backend = 1.0  # each box sets it


def slowdown():
    return SLOWDOWN * of_backend
