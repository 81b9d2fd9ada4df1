"""`released` and `today` are the two programs, each with its own copy of what the first stored.

A test compares what they show through documented commands. It does not look into the state folder,
whose layout may change.
"""

import contextlib

import pytest

pytest.register_assert_rewrite("released.installation", "released.release")

from conftest import BUILD  # noqa: E402
from support.internet import Internet  # noqa: E402

from . import release  # noqa: E402
from .installation import Installation  # noqa: E402
from .stored import store_everything  # noqa: E402


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if reason := release.why_unavailable():
        item.skip_is_expected = True
        pytest.skip(reason)


@pytest.fixture(scope="session")
def released_program():
    release.build()
    return release.PROGRAM


@pytest.fixture(scope="session")
def mocks():
    with contextlib.closing(Internet()) as internet:
        internet.reset()
        yield internet


@pytest.fixture(scope="session")
def homes(released_program, mocks):
    with contextlib.closing(Installation(released_program, mocks)) as maker:
        yield store_everything(maker, mocks)


@pytest.fixture
def internet(mocks):
    mocks.reset()
    return mocks


@pytest.fixture
def log_version():
    """Tests of the log parametrize this."""
    return 2


@pytest.fixture
def released(released_program, homes, log_version, internet):
    with contextlib.closing(Installation(released_program, internet)) as installation:
        installation.take_copy_of(homes[log_version])
        yield installation


@pytest.fixture
def today(homes, log_version, internet):
    with contextlib.closing(Installation(BUILD / "sealcell", internet)) as installation:
        installation.take_copy_of(homes[log_version])
        yield installation
        assert installation.json("audit", "verify", "--key", "first-key.txt")["verified"]
