"""The catalog keeps each change until its shards confirm it, and keeps only so many."""

from contextlib import closing

import pytest

from tenure_cluster.catalog import outbox
from tenure_cluster.catalog.machine import Catalog
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.catalog_pb2 import CatalogEntry, Declare, Delivered, Found
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import StreamSettings


@pytest.fixture
def catalog():
    with closing(Catalog(None)) as catalog:
        apply(catalog, found=Found(cluster_id="c", shards=2))
        yield catalog


def apply(catalog, **kind):
    index, _ = catalog.applied
    return catalog.apply(index + 1, 1, CatalogEntry(rules=1, **kind).SerializeToString())


def declare(catalog, stream):
    return apply(catalog, declare=Declare(stream=stream, stream_settings=StreamSettings(shards=2)))


def waiting(catalog, shard):
    return [change.stream.name for change in catalog.undelivered(shard, 10)]


def test_each_shard_confirms_for_itself_up_to_a_version(catalog):
    for stream in "abc":
        declare(catalog, stream)
    apply(catalog, delivered=Delivered(shard=0, version=2))
    assert (waiting(catalog, 0), waiting(catalog, 1)) == (["c"], ["a", "b", "c"])
    assert catalog.is_delivered(2, [0])
    assert not catalog.is_delivered(3, [0])
    assert not catalog.is_delivered(2, [0, 1])


def test_a_full_outbox_refuses_a_change_until_its_shard_confirms(catalog, monkeypatch):
    # A new stream needs room for two changes, since a group may come with it.
    monkeypatch.setattr(outbox, "MAX_UNDELIVERED", 3)
    for stream in "ab":
        declare(catalog, stream)
    apply(catalog, delivered=Delivered(shard=0, version=2))
    before = catalog.state.SerializeToString()

    refused = declare(catalog, "c")
    assert isinstance(refused, RefusedError)
    assert refused.reason == Refusal.BUSY
    assert "shard 1 has too many changes" in refused.message
    assert catalog.state.SerializeToString() == before

    apply(catalog, delivered=Delivered(shard=1, version=1))
    assert declare(catalog, "c").stream.name == "c"
