import pytest
from support.staging import Caller

from .rig import REPOSITORY, Project


@pytest.fixture
def project():
    with Caller(is_root=False) as caller:
        yield Project(caller)


@pytest.fixture
def repository(project):
    project.shell(REPOSITORY)
    return project
