import contextlib
import itertools

import kombu
import pytest

import tenure
from tenure.contrib.celery import _broker
from tenure_cluster.embedded import EmbeddedNode
from tenure_cluster.settings import Settings
from tests.contrib.celery.deployment import Deployment
from tests.contrib.celery.program import TRANSPORT

_numbers = itertools.count()


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with EmbeddedNode(Settings(data_dir=tmp_path_factory.mktemp("node"))) as node:
        yield node


@pytest.fixture(scope="module", autouse=True)
def _forget_brokers(node):
    """The transport keeps its clients until the process ends, and they would go on dialling."""
    yield
    while _broker._brokers:
        _, broker = _broker._brokers.popitem()
        for queue in list(broker.temporary_queues._queues.values()):
            broker.temporary_queues.delete(queue)
        broker.client.close(timeout=0)


@pytest.fixture
def deploy(node, tmp_path_factory):
    with contextlib.ExitStack() as running:
        yield lambda address=node.address, **settings: running.enter_context(
            Deployment(address, tmp_path_factory.mktemp("own"), **settings)
        )


@pytest.fixture
def namespace():
    return f"test{next(_numbers)}"


@pytest.fixture
def connect(node, namespace):
    """Make kombu connections. Those with different options share nothing, like two processes."""
    with contextlib.ExitStack() as opened:

        def connect(address=node.address, **options):
            url = f"tenure://{address}/{namespace}"
            connection = kombu.Connection(url, transport=TRANSPORT, transport_options=options)
            return opened.enter_context(connection)

        yield connect


@pytest.fixture
def client(node):
    with tenure.Client(node.address) as client:
        yield client
