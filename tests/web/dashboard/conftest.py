import pytest

from tests.web.dashboard.visitors import Visitor


@pytest.fixture
def visitor(gateway):
    visitor = Visitor.of(gateway)
    with visitor.http:
        yield visitor
