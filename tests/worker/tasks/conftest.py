import pytest

import tenure


@pytest.fixture
def client(tenure_server):
    with tenure.Client() as client:
        yield client


@pytest.fixture
def app(tenure_server):
    return tenure.Worker()
