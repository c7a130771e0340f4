"""What control over jobs does at its bounds, and on several shards."""

from contextlib import suppress

import pytest

from tenure_broker import outbox
from tenure_broker.commands import grant
from tenure_broker.outbox import TargetKey
from tenure_broker.storage.budget import STEP_ROWS
from tenure_broker.testing import Driver
from tenure_proto import batches, rates
from tenure_proto.batches import Controls, Item
from tenure_proto.refusals import RefusedError
from tenure_proto.units import KIB, MINUTE_MS
from tenure_proto.v1.commands_pb2 import COMPLETE, Cancel, Command, Complete, Sweep
from tenure_proto.v1.log_pb2 import Configure, Grant
from tenure_proto.v1.records_pb2 import READY
from tenure_proto.v1.settings_pb2 import GroupSettings, StreamInfo, StreamSettings, Target


def set_limits(driver, **settings):
    info = driver.shard.group("s", "g")
    info.settings.MergeFrom(GroupSettings(**settings))
    driver.configure(Configure(group=info))


def fill(driver, count, item=lambda number: Item(b"")):
    for first in range(0, count, 4000):
        driver.publish("s", map(item, range(first, min(count, first + 4000))))


def hand_on(driver, job, stream_id, size=0):
    command = Complete(lease=job.lease, offsets=[job.offset])
    target = Target(stream="far", stream_id=stream_id, shard=1)
    command.hand_ons.add(
        target=target, batch=batches.encode([Item(bytes(size))]), offsets=[job.offset]
    )
    driver.run(Command(complete=command))


@pytest.mark.parametrize(
    ("settings", "at_once", "in_a_second"),
    [
        ({"max_inflight": 7}, [3, 2, 2], [0, 0, 0]),
        ({"rate": rates.parse("30/s"), "burst": 32}, [11, 11, 10], [10, 10, 10]),
        ({"rate": rates.parse("3/s")}, [1, 1, 1], [1, 1, 1]),
    ],
)
def test_limits_are_divided_among_the_shards(settings, at_once, in_a_second):
    leased = []
    for shard_id in (0, 2, 5):
        driver = Driver(shard_id=shard_id)
        driver.activate()
        driver.configure(Configure(stream=StreamInfo(name="s", id=1, shard_ids=[0, 2, 5])))
        driver.add_group("s", "g", GroupSettings(lease_ms=30_000, max_attempts=5, **settings))
        fill(driver, 99)
        first = len(driver.poll("s", "g", "w", 99))
        driver.advance(1000)
        leased.append((first, len(driver.poll("s", "g", "w", 99))))
    assert leased == list(zip(at_once, in_a_second, strict=True))


def test_a_backlog_is_queued_in_bounded_steps_for_which_grants_wait_only_so_long(driver):
    fill(driver, 60_000, lambda number: Item(b"", key="late" if number == 59_999 else "early"))
    set_limits(driver, fair=True)
    assert driver.shard.is_preparing(2)
    assert driver.poll("s", "g", "w") == []
    driver.time_ms += grant.MAX_GRANT_WAIT_MS
    assert [job.offset for job in driver.poll("s", "g", "w", 2)] == [0, 1]
    assert not driver.shard.is_classified("s", "g")
    driver.advance()
    assert [job.offset for job in driver.poll("s", "g", "w", 2)] == [59_999, 2]


def test_no_record_is_leased_while_more_have_expired_than_one_entry_can_drop(driver):
    fill(
        driver,
        4 * STEP_ROWS,
        lambda at: Item(b"").with_controls(Controls(expires_in_ms=1 + at % 2)),
    )
    driver.publish("s", [Item(b"lasting")])
    driver.advance()
    driver.time_ms += 2
    assert driver.poll("s", "g", "w") == []
    driver.advance()
    assert [job.item.payload for job in driver.poll("s", "g", "w", 9)] == [b"lasting"]


@pytest.mark.parametrize("fair", [False, True])
def test_records_that_arrive_expired_hold_up_no_grant(driver, fair):
    set_limits(driver, fair=fair)
    stale = Item(b"stale").with_controls(Controls(expires_at_ms=1))
    driver.publish("s", [Item(b"lasting"), *[stale] * 100])
    assert driver.shard.can_grant(2, "w", time_ms=driver.time_ms)
    assert driver.shard.ledger("s", "g").expired == 100


def test_a_grant_drops_the_expired_records_that_the_timer_had_no_budget_for(driver):
    fill(driver, STEP_ROWS, lambda at: Item(b"").with_controls(Controls(expires_in_ms=1 + at % 2)))
    driver.publish("s", [Item(b"lasting")])
    driver.advance()
    driver.time_ms += 2
    assert [job.item.payload for job in driver.poll("s", "g", "w", 9)] == [b"lasting"]


def test_unique_hand_ons_in_two_batches_wait_for_a_group_that_is_inheriting(driver):
    stream_id = driver.add_stream("next", StreamSettings(max_age_ms=1000))
    for _ in range(20):
        driver.publish("next", [Item(b"", delay_ms=10**8)] * 4000)
    driver.advance(5000)
    fill(driver, 1)
    [job] = driver.poll("s", "g", "w")
    command = Complete(lease=job.lease, offsets=[job.offset])
    for record_id in "aba":
        batch = batches.encode([Item(b"", id=record_id).with_controls(Controls(unique=True))])
        target = Target(stream="next", stream_id=stream_id)
        command.hand_ons.add(target=target, batch=batch, offsets=[job.offset])
    driver.add_group("next", "late", GroupSettings(lease_ms=30_000, max_attempts=5))

    with pytest.raises(RefusedError, match="still reading the ids"):
        driver.run(Command(complete=command))
    driver.advance()
    for _ in range(10):  # Each try reads some more.
        with suppress(RefusedError):
            driver.run(Command(complete=command))
    assert driver.shard.ledger("next", "late").ready == 2


def test_a_lease_by_priority_keeps_to_its_bytes(driver):
    driver.publish("s", [Item(bytes(KIB)).with_controls(Controls(at)) for at in range(1, 9)])
    few = Grant(group_id=2, consumer="w", max_records=8, max_bytes=3 * KIB, strict=True)
    assert [job.offset for job in driver.grant(few)] == [7, 6]
    few.max_bytes = 100
    with pytest.raises(RefusedError, match="max_bytes is 100"):
        driver.grant(few)
    few.strict = False
    assert [job.offset for job in driver.grant(few)] == [5]


def test_what_needs_an_unread_backlog_is_busy_until_it_is_read(driver):
    fill(driver, 60_000, lambda number: Item(b"", "key", str(number)))
    driver.advance(2 * MINUTE_MS)
    driver.add_group("s", "late", GroupSettings(lease_ms=30_000, max_attempts=5, fair=True))
    unique = [Item(b"", id="59999").with_controls(Controls(unique=True))]
    cancel = Command(cancel=Cancel(stream="s", group="late", offset=59_999))
    with pytest.raises(RefusedError, match="still reading the ids"):
        driver.publish("s", unique)
    with pytest.raises(RefusedError, match="still reading its backlog"):
        driver.run(cancel)
    driver.advance()
    assert driver.publish("s", unique).duplicate_offsets == [59_999]
    assert driver.run(cancel).changed.changed


def test_a_purge_removes_old_ids_in_bounded_steps(driver):
    fill(driver, 3 * STEP_ROWS, lambda number: Item(b"", id=str(number)))
    driver.advance(2 * MINUTE_MS)
    purge = Sweep(stream="s", group="g", action=Sweep.PURGE)
    assert driver.run(Command(sweep=purge)).swept.count == STEP_ROWS
    assert driver.sweep(purge) == 2 * STEP_ROWS
    assert driver.shard._streams.group(2).state.old_ids == 0


def test_plain_completions_cost_a_few_rows_for_each_period(driver):
    fill(driver, 600)
    for _ in range(600):
        driver.settle(COMPLETE, driver.poll("s", "g", "w"))
        driver.time_ms += 1000
    store = driver.shard._store
    [endings] = [table for table in store.tables if table.name == "endings"]
    assert len(list(store.rows(endings))) < 2 * 10


def test_a_peek_comes_in_pages_and_leaves_out_later_records(driver):
    fill(driver, 10_000, lambda number: Item(b"", key="rare" if number % 4999 == 0 else "common"))
    pages = [driver.shard.peek("s", "g", READY, "rare", None)]
    driver.publish("s", [Item(b"", key="rare")])
    while pages[-1].cursor:
        pages.append(driver.shard.peek("s", "g", READY, "rare", pages[-1].cursor))
    assert [[at.offset for _, at in page.records] for page in pages] == [[0], [4999], [9998]]


def test_the_outbox_is_bounded_for_each_target_and_in_all(driver, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_QUEUE_BYTES", KIB)
    monkeypatch.setattr(outbox, "MAX_QUEUES", 2)
    fill(driver, 5)
    jobs = driver.poll("s", "g", "w", 5)
    hand_on(driver, jobs[0], stream_id=7, size=KIB)
    hand_on(driver, jobs[1], stream_id=8)
    for stream_id in (7, 9):
        with pytest.raises(RefusedError, match="the outbox has no room"):
            hand_on(driver, jobs[2], stream_id)
    hand_on(driver, jobs[2], stream_id=8)
    monkeypatch.setattr(outbox, "MAX_BYTES", KIB)
    with pytest.raises(RefusedError, match="3 in all"):
        hand_on(driver, jobs[3], stream_id=8)
    assert driver.shard.ledger("s", "g").completed == 3


def test_a_shard_that_has_lost_its_data_numbers_its_rows_past_the_old_ones():
    def sequences(time_ms):
        driver = Driver()
        driver.time_ms = time_ms
        driver.activate()
        driver.add_stream("s")
        driver.add_group("s", "g", GroupSettings(lease_ms=30_000, max_attempts=5))
        fill(driver, 100)
        for job in driver.poll("s", "g", "w", 100):
            hand_on(driver, job, stream_id=7)
        return [row.sequence for row in driver.shard.outbox.rows(TargetKey(7, 1), 0)]

    assert max(sequences(0)) < min(sequences(1))
