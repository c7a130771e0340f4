"""Merging the small appends of one entry."""

from tenure_broker.testing import records
from tenure_proto import batches
from tenure_proto.batches import Item
from tenure_proto.units import KIB, MIB
from tenure_proto.v1.commands_pb2 import Append, Command, Sweep, Write
from tenure_proto.v1.log_pb2 import Grant, Operation, SessionWrite
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import GroupSettings, StreamSettings


def stored(driver, stream="s"):
    return [[item for _, item in records(each)] for each in driver.shard.chunks(stream, 0, MIB)]


def write(*commands):
    return Operation(write=SessionWrite(write=Write(commands=commands)))


def append(payload):
    return Command(append=Append(stream="s", batch=batches.encode([Item(payload)])))


def test_each_stream_gets_one_batch_in_which_every_record_keeps_its_own_fields(driver):
    driver.add_stream("other")
    items = [Item(b"a"), Item(b"b", key="k"), Item(b"", id="i"), Item(b"d", headers={"h": "v"})]
    items.append(Item(b"e", delay_ms=5))
    driver.publish_together((stream, [item]) for item in items for stream in ("s", "other"))
    assert stored(driver) == stored(driver, "other") == [items]
    assert (driver.shard.ledger("s", "g").ready, driver.shard.ledger("s", "g").delayed) == (4, 1)


def test_a_large_append_stays_alone_and_in_its_place(driver):
    items = [Item(b"a"), Item(b"b"), Item(bytes(8 * KIB)), Item(b"c"), Item(b"d")]
    outcomes = driver.publish_together(("s", [item]) for item in items)
    assert [each.appended.first_offset for each in outcomes] == [0, 1, 2, 3, 4]
    assert stored(driver) == [items[:2], items[2:3], items[3:]]


def test_a_merged_batch_stays_within_the_limits_of_any_batch(driver):
    driver.publish_together([("s", [Item(b"")] * 50)] * 100)
    assert list(map(len, stored(driver))) == [1600, 1600, 1600, 200]


def test_a_sweep_and_a_grant_see_the_appends_before_them(driver):
    purge = Command(sweep=Sweep(stream="s", group="g", action=Sweep.PURGE))
    grant = Operation(grant=Grant(group_id=2, consumer="w", max_records=9, max_bytes=MIB))
    operations = write(append(b"purged"), purge, append(b"granted")), grant, write(append(b"next"))
    _, granted, _ = driver.apply(*operations).results
    assert [job.item.payload for job in driver.held(granted.lease)] == [b"granted"]


def test_a_stream_fills_up_at_the_same_append_as_without_merging(driver):
    for stream in ("merged", "single"):
        driver.add_stream(stream, StreamSettings(max_bytes=10 * KIB))
        driver.add_group(stream, "g", GroupSettings(lease_ms=1000, max_attempts=1))
    merged = driver.publish_together([("merged", [Item(bytes(KIB))])] * 12)
    single = [driver.publish_together([("single", [Item(bytes(KIB))])])[0] for _ in range(12)]
    reasons = [0] * 9 + [Refusal.STREAM_FULL] * 3
    assert [each.refused.reason for each in merged] == reasons
    assert [each.refused.reason for each in single] == reasons
    assert len(stored(driver, "merged")) < 9


def test_appends_are_merged_while_a_stream_is_trimmed_by_size(driver):
    driver.add_stream("capped", StreamSettings(max_bytes=10 * KIB))
    for _ in range(10):
        driver.publish_together([("capped", [Item(bytes(KIB))])] * 3)
    assert len(driver.shard.chunks("capped", 27, MIB)) == 1
