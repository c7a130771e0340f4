"""Consumers: prefetch, renewal, and what closing does."""

import itertools
from datetime import UTC, datetime, timedelta

from tests.conformance.catalogue import scenario
from tests.conformance.driver import refused
from tests.conformance.stage import GROUP, LONG_MS
from tests.waiting import until

LEASE = timedelta(seconds=3)
"""Long enough that a busy machine does not make a renewal late."""


def wait_until_renewed(stage, records, span):
    """Wait until the records' leases end `span` later than they did, without having lapsed."""

    def deadline():
        places = list(map(stage.locate, records))
        held = [(each.state, each.attempts) for each in places]
        assert held == [("inflight", 1)] * len(records), "the lease lapsed"
        return min(each.deadline for each in places)

    first = deadline()
    until(lambda: deadline() > first + span)


@scenario("consume.prefetch")
def a_consumer_holds_its_prefetch_and_no_more(stage):
    stage.declare(*["job"] * 40, shards=3)
    messages = stage.client.consume(stage.stream, GROUP, prefetch=5)
    held = messages.take(5)
    sixth = messages.start_next()

    for _ in range(10):  # Each gives the consumer a round trip in which to take too many.
        stage.client.ledger(stage.stream, GROUP)
    until(lambda: stage.ledger().inflight == 5)
    assert not sixth.done()

    stage.client.settle(held[0], "complete")
    assert sixth.wait().attempts == 1
    until(lambda: (stage.ledger().inflight, stage.ledger().ready) == (5, 34))


@scenario("consume.shards")
def one_slot_serves_every_shard_in_turn(stage):
    stage.declare(shards=3)
    keys = stage.keys_by_shard()
    messages = stage.client.consume(stage.stream, GROUP, prefetch=1)

    def run_one():
        stage.client.settle(message := messages.next(), "complete")
        assert message.attempts == 1
        return message.shard

    for shard, key in [*keys.items()] * 2:
        stage.admin.publish(stage.stream, "alone", key=key)
        assert run_one() == shard
    stage.admin.publish_many(stage.stream, ["backlog"] * 150)
    assert {run_one() for _ in range(30)} == set(keys)


@scenario("consume.renewal")
def leases_are_renewed_in_hand_and_in_the_buffer(stage):
    receipts = stage.declare("in hand", "buffered", lease=LEASE)
    messages = stage.client.consume(stage.stream, GROUP)
    in_hand = messages.next()

    wait_until_renewed(stage, receipts, LEASE)

    stage.client.settle(in_hand, "fail")  # Unlike `complete`, it needs a live lease.
    assert messages.next().attempts == 1


@scenario("consume.extend")
def a_renewal_does_not_shorten_an_extended_lease(stage):
    stage.declare("extended", "renewed", lease=LEASE)
    extended, renewed = stage.client.consume(stage.stream, GROUP).take(2)

    stage.client.settle(extended, "extend", duration_ms=LONG_MS)
    wait_until_renewed(stage, [renewed], LEASE / 4)

    assert stage.locate(extended).deadline > datetime.now(UTC) + 10 * LEASE


@scenario("consume.max-hold")
def renewal_ends_after_max_hold(stage):
    stage.declare("stuck", lease=1)
    stuck = stage.client.consume(stage.stream, GROUP, prefetch=1, max_hold_ms=500).next()

    until(lambda: (now := stage.locate(stuck)).state == "ready" or now.attempts > stuck.attempts)

    with refused("LeaseLost"):
        stage.client.settle(stuck, "fail")


@scenario("consume.close")
def closing_releases_the_unseen_and_retries_the_unsettled(stage):
    done, seen, *unseen = stage.declare(*["job"] * 5, lease=LONG_MS / 1000)
    messages = stage.client.consume(stage.stream, GROUP)
    stage.client.settle(messages.take(2)[0], "complete")
    until(lambda: stage.ledger().inflight == 4)

    messages.close()

    assert stage.locate(done).state == "acked"
    assert [(each.state, each.attempts) for each in map(stage.locate, [seen, *unseen])] == [
        ("ready", 1),
        *[("ready", 0)] * 3,
    ]
    assert messages.next() is None


@scenario("consume.close-client")
def closing_the_client_closes_its_consumers(stage):
    stage.declare(*["job"] * 9, shards=3, lease=LONG_MS / 1000)
    stage.client.consume(stage.stream, GROUP).next()
    until(lambda: stage.ledger().inflight == 9)

    stage.client.exit()

    assert stage.ledger().ready == 9
    assert sum(job.attempts for job in stage.admin.peek(stage.stream, GROUP)) == 1


@scenario("consume.interrupted")
def a_wait_ends_by_cancelling_or_closing_and_loses_nothing(stage):
    stage.declare()
    messages = stage.client.consume(stage.stream, GROUP)

    stage.client.cancel(cancelled := messages.start_next())
    assert cancelled.kind() == "Cancelled"
    stage.admin.publish(stage.stream, "job")
    stage.client.settle(messages.next(), "complete")

    waiting = messages.start_next()
    stage.client.catch_up()
    messages.close()
    assert waiting.wait() is None
    until(lambda: not stage.ledger().consumers)


@scenario("consume.competing")
def consumers_of_one_client_share_a_group(stage):
    payloads = [str(number) for number in range(60)]
    stage.declare(*payloads, shards=3)
    consumers = [stage.client.consume(stage.stream, GROUP, prefetch=30) for _ in range(2)]

    messages = [*itertools.chain.from_iterable(each.take(30) for each in consumers)]

    assert sorted(each.text for each in messages) == sorted(payloads)
    assert stage.client.complete_many(messages) == []


@scenario("consume.group-deleted")
def a_consumer_ends_with_its_group(stage):
    stage.declare()
    waiting = stage.client.consume(stage.stream, GROUP).start_next()
    until(lambda: stage.ledger().consumers)

    stage.admin.delete_group(stage.stream, GROUP)

    assert waiting.kind() == "NotFound"


@scenario("consume.bad-name")
def a_bad_name_is_refused_and_not_waited_for(stage):
    with refused("InvalidArgument"):
        stage.client.consume(stage.stream, "no spaces").next()
