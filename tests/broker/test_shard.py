from contextlib import closing

import pytest

from tenure_broker import RULES, Effects, Shard
from tenure_broker.log import batch_cache
from tenure_broker.storage.schema import EXTENTS
from tenure_proto.batches import Item
from tenure_proto.formats import DamagedError, UnknownFormatError
from tenure_proto.v1.log_pb2 import Activate, Configure, Entry, Operation


def test_an_empty_command_only_moves_applied(driver):
    driver.advance(7)
    assert driver.shard.apply(40, 3, b"") == Effects()
    assert (driver.shard.applied, driver.shard.time_ms) == ((40, 3), 7)


def test_an_entry_under_unknown_rules_stops_the_replica_unchanged(driver):
    applied = driver.shard.applied
    with pytest.raises(UnknownFormatError, match=f"entry 9 of shard 0 follows rules {RULES + 1}"):
        driver.shard.apply(9, 1, Entry(rules=RULES + 1, time_ms=5).SerializeToString())
    assert (driver.shard.applied, driver.shard.time_ms) == (applied, 0)


def test_a_new_shard_runs_the_first_rules_until_an_entry_activates_others(tmp_path):
    def rules_after(*operations):
        with closing(Shard(0, tmp_path / "shard.db")) as shard:
            shard.apply(1, 1, Entry(rules=RULES, operations=operations).SerializeToString())
            shard.save()
            return shard.rules

    assert rules_after() == 1
    assert rules_after(Operation(activate=Activate(rules=2))) == 2
    assert rules_after(Operation(activate=Activate(rules=1))) == 2


def test_time_never_runs_backwards_though_the_wall_clock_may(driver):
    driver.advance(500)
    driver.advance(-200)
    assert (driver.shard.time_ms, driver.shard.wall_ms) == (500, driver.epoch_ms + 300)


def test_settings_of_an_old_version_are_ignored(driver):
    driver.apply(Operation(configure=Configure(version=2, delete_stream_id=1)))
    assert (driver.shard.stream("s").id, driver.shard.catalog_version) == (1, 2)


def test_a_new_id_under_an_old_name_replaces_what_had_it(driver):
    driver.publish("s", [Item(b"a")])
    (job,) = driver.poll("s", "g", "w")
    driver.add_group("s", "g", driver.shard.group("s", "g").settings)
    assert (driver.shard.group_by_id(2), driver.shard.delivery(job.lease)) == (None, None)
    driver.add_stream("s")
    assert driver.shard.end_offset("s") == 0


def test_changing_what_a_read_returned_changes_nothing(driver):
    driver.shard.group("s", "g").settings.lease_ms = 1
    assert driver.shard.group_by_id(2).settings.lease_ms == 30_000


def test_a_damaged_record_is_not_delivered(driver, tmp_path):
    path = tmp_path / "shard.db"
    driver.publish("s", [Item(b"pay 100")])
    driver.shard.save()
    driver.shard.close()
    path.write_bytes(path.read_bytes().replace(b"pay 100", b"pay 900"))
    driver.shard = Shard(0, path)
    with pytest.raises(DamagedError, match=r"shard\.db"):
        driver.poll("s", "g", "w")


def test_a_new_batch_is_granted_and_delivered_without_reading_a_row(driver):
    driver.publish("s", [Item(b"new")])
    statements = []
    driver.shard._store._db.set_trace_callback(statements.append)
    assert [job.item.payload for job in driver.poll("s", "g", "w")] == [b"new"]
    assert statements == []


def test_a_missing_batch_is_not_skipped(driver, monkeypatch):
    monkeypatch.setattr(batch_cache, "NEWEST_BYTES", 0)
    for _ in range(3):
        driver.publish("s", [Item(b"")])
    driver.shard._store.delete(EXTENTS, (1, 2))
    with pytest.raises(DamagedError, match="offset 1 of stream s is missing"):
        list(driver.replay("s"))


def test_the_ledger_can_say_when_the_oldest_record_became_ready(driver):
    def oldest_ms():
        ledger = driver.shard.ledger("s", "g", with_oldest=True)
        if not ledger.HasField("oldest_ready_at_ms"):
            return None
        return ledger.oldest_ready_at_ms - driver.epoch_ms

    for _ in range(2):
        driver.advance(1000)
        driver.publish("s", [Item(b"")])
    times_ms = [oldest_ms()]
    for _ in range(2):
        driver.poll("s", "g", "w")
        times_ms.append(oldest_ms())
    driver.advance(30_000)
    assert [*times_ms, oldest_ms()] == [1000, 2000, None, 32_000]
