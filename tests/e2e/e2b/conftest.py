import pytest
from support.backends import BACKENDS, in_its_suite
from support.e2b_rig import e2b_fixture  # noqa: F401

WITH_MOUNTS = [each for each in BACKENDS if each.name != "process"]


@pytest.fixture(params=[in_its_suite(each.name, each) for each in WITH_MOUNTS])
def backend(request):
    return request.param
