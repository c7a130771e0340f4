"""Each verb, attempts, and tokens that no longer hold their record."""

from datetime import UTC, datetime

import pytest

from tests.conformance.catalogue import scenario
from tests.conformance.driver import refused
from tests.conformance.stage import GROUP, LONG_MS
from tests.waiting import PATIENCE

REASON = 'Zoë said "no"\n'
VERBS = {
    "complete": {},
    "retry": {},
    "retry_after": {"duration_ms": 1000},
    "fail": {},
    "release": {},
    "extend": {"duration_ms": 1000},
}


def _settled(stage, verb, **options):
    """Lease a job and settle it. Return where it stands as soon as that call has returned."""
    stage.declare("job")
    message = stage.lease_one()
    stage.client.settle(message, verb, **options)
    return stage.locate(message)


def _is_long(place):
    left_s = (place.deadline - datetime.now(UTC)).total_seconds()
    return left_s == pytest.approx(LONG_MS / 1000, abs=PATIENCE)


@scenario("settle.complete")
def complete(stage):
    assert _settled(stage, "complete").state == "acked"
    assert stage.ledger().completed == 1


@scenario("settle.retry")
def retry(stage):
    place = _settled(stage, "retry", reason=REASON)

    assert (place.state, place.reason) == ("ready", REASON)
    assert stage.lease_one().attempts == 2


@scenario("settle.retry-after")
def retry_after(stage):
    place = _settled(stage, "retry_after", duration_ms=LONG_MS, reason=REASON)

    assert (place.state, place.attempts, place.reason) == ("delayed", 1, REASON)
    assert _is_long(place)


@scenario("settle.fail")
def fail(stage):
    assert _settled(stage, "fail", reason=REASON).state == "dead"
    assert [each.reason for each in stage.admin.dead_letters(stage.stream, GROUP)] == [REASON]


@scenario("settle.release")
def release(stage):
    assert _settled(stage, "release").state == "ready"

    again = stage.lease_one()
    assert again.attempts == 1
    stage.client.settle(again, "release", duration_ms=LONG_MS)
    assert stage.locate(again).state == "delayed"
    assert _is_long(stage.locate(again))


@scenario("settle.extend")
def extend(stage):
    stage.declare("job")
    message = stage.lease_one()

    stage.client.settle(message, "extend", duration_ms=LONG_MS)

    assert _is_long(stage.locate(message))
    stage.client.settle(message, "complete")


@scenario("settle.attempts")
def the_last_retry_makes_a_dead_letter(stage):
    [receipt] = stage.declare("job", max_attempts=3)
    messages = stage.client.consume(stage.stream, GROUP)

    for attempt in (1, 2, 3):
        message = messages.next()
        assert message.attempts == attempt
        stage.client.settle(message, "retry")

    assert stage.locate(receipt).state == "dead"


@scenario("settle.stale-token")
def a_lapsed_lease_cannot_settle_a_record_that_another_holds(stage):
    stage.declare(*VERBS)
    stale = stage.client.poll(stage.stream, GROUP, limit=len(VERBS), lease_ms=500)
    for message in stale:
        stage.wait_for(message, "ready")
    assert len(stage.admin.poll(stage.stream, GROUP, limit=len(VERBS))) == len(VERBS) == len(stale)

    for message in stale:
        with refused("LeaseLost") as error:
            stage.client.settle(message, message.text, **VERBS[message.text])
        assert error.value.state == "inflight"

    assert stage.ledger().inflight == len(VERBS)


@scenario("settle.twice")
def only_one_settlement_of_a_message_counts(stage):
    stage.declare("a", "b")
    first, second = stage.client.poll(stage.stream, GROUP, limit=2)
    stage.client.settle(first, "complete")

    with refused("LeaseLost") as error:
        stage.client.settle(first, "fail")
    at_once = [stage.client.start_settle(second, "complete") for _ in range(3)]

    assert error.value.state == "acked"
    assert sorted(call.kind() for call in at_once) == ["LeaseLost", "LeaseLost", "ok"]
    assert stage.ledger().completed == 2


@scenario("settle.concurrent")
def concurrent_settlements_each_keep_their_verb_and_reason(stage):
    stage.declare(*map(str, range(60)), shards=3)
    messages = stage.client.consume(stage.stream, GROUP, prefetch=60).take(60)

    calls = [
        stage.client.start_settle(each, "fail", reason=each.text)
        if int(each.text) % 4 == 0
        else stage.client.start_settle(each, "complete")
        for each in messages
    ]

    assert {call.kind() for call in calls} == {"ok"}
    for message in messages:
        place = stage.locate(message)
        failed = int(message.text) % 4 == 0
        assert (place.state, place.reason) == (
            ("dead", message.text) if failed else ("acked", None)
        )


@scenario("settle.many")
def complete_many_returns_those_that_were_lost(stage):
    count = 5000
    stage.declare(*["job"] * count, shards=3)
    messages = []
    while len(messages) < count:
        batch = stage.client.poll(stage.stream, GROUP, limit=1000, lease_ms=LONG_MS, wait_ms=20_000)
        assert batch
        messages += batch
    failed = [messages[7], messages[-1]]
    for message in failed:
        stage.client.settle(message, "fail")

    assert stage.client.complete_many(messages) == failed
    assert stage.ledger().completed == count - 2
    assert stage.client.complete_many([]) == []


@scenario("settle.bad-neighbour")
def a_bad_settlement_fails_no_other_and_leaves_its_message_in_hand(stage):
    stage.declare(*["job"] * 10)
    *good, bad = stage.client.consume(stage.stream, GROUP).take(10)

    calls = [stage.client.start_settle(each, "complete") for each in good[:5]]
    too_long = stage.client.start_settle(bad, "retry_after", duration_ms=400 * 24 * 3600 * 1000)
    calls += [stage.client.start_settle(each, "complete") for each in good[5:]]

    assert too_long.kind() == "InvalidArgument"
    assert {call.kind() for call in calls} == {"ok"}
    stage.client.settle(bad, "complete")
    assert stage.ledger().completed == 10
