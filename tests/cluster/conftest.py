import contextlib

import pytest

from tests.cluster.wire import Wire


@pytest.fixture
def connect():
    with contextlib.ExitStack() as opened:
        yield lambda *arguments: opened.enter_context(contextlib.closing(Wire(*arguments)))


@pytest.fixture
def node(start_server):
    """A single node whose clock moves only by `advance`."""
    return start_server(frozen=True)


@pytest.fixture
def wire(node, connect):
    return connect(node.address)
