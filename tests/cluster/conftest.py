import contextlib

import pytest

from tenure_cluster.local import free_ports
from tests.cluster.wire import Wire


@pytest.fixture
def connect():
    with contextlib.ExitStack() as opened:
        yield lambda *arguments: opened.enter_context(contextlib.closing(Wire(*arguments)))


@pytest.fixture
def metrics():
    """An address for `--metrics-listen`."""
    return f"127.0.0.1:{free_ports(1)[0]}"


@pytest.fixture
def node(start_server):
    """A single node whose clock moves only by `advance`."""
    return start_server(frozen=True)


@pytest.fixture
def wire(node, connect):
    return connect(node.address)
