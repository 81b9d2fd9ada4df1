import pytest
from support.backends import BACKENDS, in_its_suite


@pytest.fixture(params=[in_its_suite(each.name, each) for each in BACKENDS])
def backend(request):
    return request.param
