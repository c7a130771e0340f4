"""Ids under rules 1, and what becomes of them at the activation."""

import pytest

from tenure_broker import Shard
from tenure_broker.log import id_table
from tenure_broker.storage.schema import ID_BATCHES, IDS
from tenure_broker.testing import Driver
from tenure_proto.batches import Item
from tenure_proto.v1.settings_pb2 import StreamSettings


@pytest.fixture
def driver(tmp_path):
    driver = Driver(tmp_path / "shard.db")
    driver.add_stream("s", StreamSettings(dedupe_window_ms=60_000))
    yield driver
    driver.shard.close()


def duplicates(driver, *ids):
    driver.advance(1)
    appended = driver.publish("s", [Item(b"", id=each) for each in ids])
    return [ids[place] for place in appended.duplicate_indexes]


@pytest.mark.parametrize("generation_ids", [1, 3, 1000])
def test_an_id_is_known_however_many_came_after_it(driver, generation_ids, monkeypatch):
    monkeypatch.setattr(id_table, "GENERATION_IDS", generation_ids)
    for number in range(12):
        earlier = list(map(str, range(number)))
        assert duplicates(driver, str(number), *earlier) == earlier


def test_an_id_from_before_a_restart_is_known(driver, tmp_path):
    duplicates(driver, "old")
    driver.shard.save()
    driver.shard.close()
    driver.shard = Shard(0, tmp_path / "shard.db")
    assert duplicates(driver, "new") == []
    assert duplicates(driver, "old", "new", "newer") == ["old", "new"]


def test_only_ids_that_were_added_to_a_stream_pass_the_bloom_filter():
    seen = id_table.BloomFilter(0)
    seen.add(1, ["a", "b"], 1)
    assert (seen.possible(1, ["a", "c", "b"]), seen.possible(9, ["a"])) == (["a", "b"], [])


def test_an_id_outlives_the_activation_until_its_window_ends(driver):
    duplicates(driver, "old")
    driver.activate()
    driver.advance(30_000)
    assert duplicates(driver, "old", "new") == ["old"]
    driver.advance(31_000)
    assert [driver.shard._store.first(table) for table in (IDS, ID_BATCHES)] == [None, None]
    assert duplicates(driver, "old", "new") == ["new"]
