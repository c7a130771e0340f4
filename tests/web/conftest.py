"""A node and a gateway for each module. Tests keep apart by the names of their streams."""

import itertools

import pytest

import tenure
from tenure_cluster.embedded import EmbeddedNode
from tenure_cluster.settings import Settings
from tests.web.gateways import gateway_to

_numbers = itertools.count()


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with EmbeddedNode(Settings(data_dir=tmp_path_factory.mktemp("node"))) as node:
        yield node


@pytest.fixture(scope="module")
def gateway(node):
    with gateway_to(node.address) as gateway:
        yield gateway


@pytest.fixture
def http(gateway):
    return gateway.http


@pytest.fixture(scope="module")
def client(node):
    with tenure.Client(node.address) as client:
        yield client


@pytest.fixture
def stream():
    """A name that no other test uses."""
    return f"stream-{next(_numbers)}"


@pytest.fixture(scope="module")
def secured_gateway(secured):
    with gateway_to(secured.nodes.address, "--tls-ca", secured.files / "common/ca.pem") as gateway:
        yield gateway
