"""The tests of a module share a node with three shards and a manual clock, but no stream."""

import itertools

import pytest

import tenure
from tenure_cluster.embedded import EmbeddedNode
from tenure_cluster.settings import Settings

STREAMS = (f"stream-{n}" for n in itertools.count())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    settings = Settings(data_dir=tmp_path_factory.mktemp("node"), shards=3)
    with EmbeddedNode(settings, frozen=True) as node:
        yield node


@pytest.fixture
def stream():
    return next(STREAMS)


@pytest.fixture
def now(server):
    """Read the node's wall clock."""
    with tenure.Client(server.address) as client:

        def read():
            shard, offset, _ = client.publish("clock", "")
            return client.read("clock", shard, offset).published_at

        yield read


@pytest.fixture
def stream_beside(client, stream):
    """Declare a stream on the same shard as the test's own, or on another."""

    def declare(*, same_shard, **settings):
        home = client.declare_stream(stream).shard_ids
        while True:
            info = client.declare_stream(next(STREAMS), **settings)
            if (info.shard_ids == home) == same_shard:
                return info.name

    return declare
