"""Work that can be of any size goes in bounded steps."""

import pytest

from tenure_broker.queue import streams
from tenure_broker.reads.records import MAX_CHUNKS
from tenure_broker.storage.budget import STEP_ROWS
from tenure_proto.batches import Item
from tenure_proto.refusals import RefusedError
from tenure_proto.units import KIB, MIB
from tenure_proto.v1.commands_pb2 import FAIL, Command, Sweep
from tenure_proto.v1.log_pb2 import Configure
from tenure_proto.v1.settings_pb2 import GroupSettings, StreamInfo, StreamSettings

SETTINGS = GroupSettings(lease_ms=30_000, max_attempts=5)


def publish_spread(driver, count):
    """Publish records whose delays differ, so that each takes a row."""
    driver.publish("s", [Item(b"", delay_ms=1 + place % 2) for place in range(count)])


def kill(driver, count):
    driver.publish("s", [Item(b"")] * count)
    jobs = driver.poll("s", "g", "w", count)
    driver.settle(FAIL, jobs[::2], reason="even")
    driver.settle(FAIL, jobs[1::2], reason="odd")


def file_bytes(driver, tmp_path):
    driver.shard.save()
    driver.shard.make_durable()
    return (tmp_path / "shard.db").stat().st_size


def test_many_delays_fall_due_in_steps_and_hold_up_no_other_stream(driver):
    driver.add_stream("t")
    other = driver.add_group("t", "g", SETTINGS)
    publish_spread(driver, 4096)
    driver.publish("t", [Item(b"", delay_ms=2)])
    for _ in range(2):
        driver.time_ms += 5
        driver.apply()
    assert driver.shard.ready(other) == 1
    assert 0 < driver.shard.ready(2) <= STEP_ROWS
    assert driver.shard.next_due_ms() <= driver.time_ms
    driver.advance()
    assert (driver.shard.ready(2), driver.shard.next_due_ms()) == (4096, None)


def test_a_new_group_sorts_a_backlog_in_steps_and_grants_nothing_unsorted(driver):
    for _ in range(3):
        publish_spread(driver, 4096)
    group_id = driver.add_group("s", "late", SETTINGS)
    assert not driver.shard.is_classified("s", "late")
    assert not driver.shard.can_grant(group_id, "w")
    driver.advance()
    assert driver.shard.is_classified("s", "late")
    assert driver.shard.ledger("s", "late").delayed == 3 * 4096


def test_a_redrive_leaves_alone_what_dies_after_it_began(driver):
    kill(driver, 3000)
    sweep = Sweep(stream="s", group="g", action=Sweep.REDRIVE, all=True)
    first = driver.run(Command(sweep=sweep)).swept
    assert 0 < first.count < 3000
    driver.publish("s", [Item(b"")])
    driver.settle(FAIL, driver.poll("s", "g", "w", 4096))
    sweep.cursor.CopyFrom(first.cursor)
    assert driver.sweep(sweep) == 3000 - first.count
    assert driver.shard.ledger("s", "g").dead == first.count + 1


def test_a_purge_leaves_alone_what_is_published_after_it_began(driver):
    publish_spread(driver, 3000)
    sweep = Sweep(stream="s", group="g", action=Sweep.PURGE)
    first = driver.run(Command(sweep=sweep)).swept
    assert 0 < first.count < 3000
    driver.publish("s", [Item(b"new")])
    driver.time_ms += 2
    sweep.cursor.CopyFrom(first.cursor)
    assert driver.sweep(sweep) == 3000 - first.count
    assert [job.offset for job in driver.poll("s", "g", "w", 9)] == [3000]


def test_dead_letters_come_in_small_pages_of_those_dead_at_the_first(driver):
    driver.publish("s", [Item(b"")] * 1500)
    driver.settle(FAIL, driver.poll("s", "g", "w", 1500), reason="r" * 4 * KIB)
    assert driver.shard.dead_letters("s", "g", None).ByteSize() < 2 * MIB
    letters = driver.dead_letters("s", "g")
    assert next(letters).offset == 0
    kill(driver, 2)
    assert [letter.offset for letter in letters] == list(range(1, 1500))


def test_chunks_are_bounded_in_bytes_and_in_count(driver):
    driver.publish("s", [Item(bytes(KIB))] * 2)
    for _ in range(MAX_CHUNKS):
        driver.publish("s", [Item(bytes(100))])
    assert [chunk.first_offset for chunk in driver.shard.chunks("s", 0, 1)] == [0]
    assert [chunk.first_offset for chunk in driver.shard.chunks("s", 1, KIB + 250)] == [1, 2, 3]
    assert len(driver.shard.chunks("s", 0, MIB)) == MAX_CHUNKS


def test_a_deleted_streams_space_goes_back_in_steps(driver, tmp_path):
    empty = file_bytes(driver, tmp_path)
    for _ in range(24):
        driver.publish("s", [Item(bytes(MIB))])
    effects = driver.configure(Configure(delete_stream_id=1))
    assert (effects.streams, effects.groups) == ({"s"}, {2})
    driver.apply()
    assert empty + 8 * MIB < file_bytes(driver, tmp_path) < empty + 23 * MIB
    driver.advance()
    assert file_bytes(driver, tmp_path) == empty


def test_retention_reuses_its_space_and_divides_max_bytes_among_shards(driver, tmp_path):
    settings = StreamSettings(max_bytes=3 * MIB)
    info = StreamInfo(name="t", id=50, shard_ids=[0, 1, 2], settings=settings)
    driver.configure(Configure(stream=info))
    for _ in range(100):
        driver.publish("t", [Item(bytes(100 * KIB))])
    assert [offset for offset, _ in driver.replay("t")] == list(range(90, 100))
    assert file_bytes(driver, tmp_path) < 3 * MIB
    driver.add_group("t", "g", SETTINGS)
    with pytest.raises(RefusedError, match="max_bytes allows 1,048,576 on this shard"):
        driver.publish("t", [Item(bytes(100 * KIB))])


def test_streams_beyond_the_cache_keep_their_state_and_add_nothing_to_a_save(driver, monkeypatch):
    monkeypatch.setattr(streams, "MAX_CACHED", 10)
    names = [f"t{number}" for number in range(100)]
    for name in names:
        driver.add_stream(name)
        driver.add_group(name, "g", SETTINGS)
        driver.publish(name, [Item(name.encode())])
    assert [driver.poll(name, "g", "w")[0].item.payload.decode() for name in names] == names
    assert len(driver.shard._streams._cached) <= 10
    driver.shard.save()
    assert driver.shard.unsaved_bytes == 0
    driver.publish("t0", [Item(b"")])
    assert 0 < driver.shard.unsaved_bytes < KIB
