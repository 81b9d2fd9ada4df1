from e2e.e2b.conftest import backend  # noqa: F401
from support.e2b_rig import e2b_fixture  # noqa: F401


def pytest_collection_modifyitems(items):
    """An emulated guest is slow, so it gets only a sample of the tests in this folder."""
    items[:] = [
        item
        for item in items
        if item.path.parent.name != "e2b_sdks"
        or not item.get_closest_marker("microvm")
        or item.name == "test_a_sandboxs_life_in_python[microvm-sync]"
    ]
