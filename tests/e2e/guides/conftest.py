"""The reader of a guide, and the mock internet that the reader's commands can reach."""

import pytest
from e2e.guides.reader import Reader
from support.backends import NAMESPACE
from support.box import Box
from support.internet import Internet


@pytest.fixture
def reader():
    box = Box(NAMESPACE)
    yield Reader(box)
    box.close()


@pytest.fixture
def internet(reader):
    internet = Internet()
    internet.reset()
    internet.admit(reader.box)
    yield internet
    internet.close()
