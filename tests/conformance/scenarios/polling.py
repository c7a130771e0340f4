"""Polls, and the ledger."""

import time

from tests.conformance.catalogue import scenario
from tests.conformance.driver import refused
from tests.conformance.stage import GROUP, LONG_MS
from tests.waiting import until


@scenario("poll.empty")
def a_poll_waits_as_long_as_it_was_asked_to_whatever_the_timeout(stage):
    stage.declare(shards=3)
    assert stage.client.poll(stage.stream, GROUP) == []
    started = time.monotonic()

    assert stage.client.poll(stage.stream, GROUP, wait_ms=2500, timeout_ms=2000) == []

    assert time.monotonic() - started >= 2.4


@scenario("poll.limit")
def a_poll_leases_no_more_than_its_limit_over_all_shards(stage):
    stage.declare(*["job"] * 30, shards=3)

    messages = stage.client.poll(stage.stream, GROUP, limit=4)

    assert 1 <= len(messages) <= 4
    until(lambda: stage.ledger().inflight == len(messages))
    while len(messages) < 30:  # It waits, since an earlier poll may still be releasing a surplus.
        batch = stage.client.poll(stage.stream, GROUP, limit=7, wait_ms=20_000)
        assert 1 <= len(batch) <= 7
        messages += batch
    assert {each.attempts for each in messages} == {1}
    assert len({(each.shard, each.offset) for each in messages}) == len(messages) == 30


@scenario("poll.any-shard")
def a_poll_finds_work_on_any_shard_and_is_woken_by_it(stage):
    stage.declare(shards=3)
    for shard, key in stage.keys_by_shard().items():
        stage.admin.publish(stage.stream, "there already", key=key)
        assert [each.shard for each in stage.client.poll(stage.stream, GROUP)] == [shard]
        until(lambda: not stage.ledger().consumers)

        poll = stage.client.start_poll(stage.stream, GROUP, limit=5, wait_ms=LONG_MS)
        until(lambda: stage.ledger().consumers)
        stage.admin.publish(stage.stream, "awaited", key=key)
        assert [each.text for each in poll.wait()] == ["awaited"]


@scenario("poll.not-renewed")
def a_polled_lease_lapses(stage):
    stage.declare("job")

    stage.wait_for(stage.lease_one(lease_ms=500), "ready")

    assert stage.lease_one().attempts == 2


@scenario("poll.cancelled")
def a_cancelled_poll_leases_nothing(stage):
    stage.declare(shards=3)
    poll = stage.client.start_poll(stage.stream, GROUP, wait_ms=LONG_MS)
    until(lambda: stage.ledger().consumers)

    stage.client.cancel(poll)

    assert poll.kind() == "Cancelled"
    until(lambda: not stage.ledger().consumers)
    stage.admin.publish(stage.stream, "job")
    assert stage.lease_one().attempts == 1


@scenario("ledger.states")
def the_ledger_adds_up_the_shards(stage):
    stage.declare(*["job"] * 21, shards=3)
    with stage.admin.consume(stage.stream, GROUP, prefetch=21) as consumer:
        messages = [next(consumer) for _ in range(21)]
        stage.admin.complete_many(messages[:6])
        for message in messages[6:11]:
            message.fail()
        for message in messages[11:16]:
            message.retry_after(LONG_MS / 1000)
        stage.admin.cancel(stage.stream, GROUP, messages[11])
        consumer.set_prefetch(0)
        for message in messages[16:19]:
            message.release()

        assert stage.client.ledger(stage.stream, GROUP).items() >= {
            ("published", 21),
            ("completed", 6),
            ("dead", 5),
            ("delayed", 4),
            ("ready", 3),
            ("inflight", 2),
            ("discarded", 1),
        }


@scenario("ledger.not-found")
def asking_for_a_ledger_creates_nothing(stage):
    with refused("NotFound"):
        stage.client.ledger(stage.stream, GROUP)
    stage.admin.declare_stream(stage.stream)
    with refused("NotFound"):
        stage.client.ledger(stage.stream, GROUP)
