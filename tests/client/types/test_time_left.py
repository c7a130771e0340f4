"""Arguments that a program computes as `due - now`, and so are sometimes just below zero."""

import math
from datetime import UTC, datetime, timedelta, timezone

import pytest

import tenure
from tenure import Ledger, Outgoing
from tests.client.awaiting import one_client

LATE = [-0.001, timedelta(milliseconds=-1), -1, timedelta(days=-400), -math.inf]


@pytest.fixture
def server(start_server):
    return start_server(frozen=True)


def test_a_record_whose_delay_has_passed_is_ready_at_once(client):
    for late in LATE:
        client.publish("s", "x", delay=late)
    client.publish_many("s", [Outgoing("x", delay=late) for late in LATE])
    messages = client.poll("s", "g", limit=100)
    assert len(messages) == 2 * len(LATE)
    for retried, released, late in zip(messages[::2], messages[1::2], LATE, strict=True):
        retried.retry_after(late)
        released.release(late)
    assert [each.attempts for each in client.poll("s", "g", limit=100)] == [2, 1] * len(LATE)


def test_a_wait_that_has_passed_takes_what_is_ready(client):
    assert client.poll("s", "g", wait=-0.001) == []
    client.publish("s", "x")
    assert len(client.poll("s", "g", wait=timedelta(seconds=-1))) == 1


def test_a_timeout_that_has_passed_is_a_timeout_and_changes_nothing(client):
    client.publish("s", "x")
    [message] = client.poll("s", "g")
    for call in (
        lambda **late: client.publish("s", "x", **late),
        lambda **late: client.publish_many("s", ["x"], **late),
        lambda **late: client.delete_stream("s", **late),
        lambda **late: client.poll("s", "g", **late),
        lambda **late: client.complete_many([message], **late),
        message.complete,
    ):
        with pytest.raises(tenure.Unavailable, match="timed out"):
            call(timeout=-0.001)
    client.close(timeout=-0.001)
    assert client.ledger("s", "g") == Ledger(1, inflight=1)


@one_client
@pytest.mark.parametrize("left_s", [0.05, -0.001])
def test_a_lease_extended_to_a_moment_that_is_near_or_past_ends_soon(client, server, left_s):
    client.publish("s", "x")
    client.poll("s", "g")[0].extend(left_s)
    server.advance(0.2)
    assert client.ledger("s", "g") == Ledger(1, ready=1)


@one_client
def test_a_hold_that_has_passed_is_no_hold(client):
    with client.consume("s", "g", max_hold=-0.001) as messages:
        client.publish("s", "x")
        next(messages).complete()


@one_client
@pytest.mark.parametrize("late", [-1, -1.0, -2])
def test_minus_one_is_a_negative_like_any_other(client, late):
    assert client.poll("s", "g", wait=late) == []
    with pytest.raises(tenure.Unavailable, match="timed out"):
        client.publish("s", "x", timeout=late)


@one_client
def test_a_poll_whose_timeout_has_passed_still_has_its_wait(client):
    client.publish("s", "x")
    assert len(client.poll("s", "g", wait=5, timeout=-0.5)) == 1


@one_client
def test_the_first_and_last_datetimes_of_any_zone_are_times_like_others(client):
    first = datetime.min.replace(tzinfo=timezone(timedelta(hours=9)))
    last = datetime.max.replace(tzinfo=timezone(timedelta(hours=-9)))
    client.publish("s", "x")
    assert [len(list(client.replay("s", start=start))) for start in (first, last)] == [1, 0]
    assert client.declare_group("s", "all", start=first).start == datetime.min.replace(tzinfo=UTC)
    assert client.declare_group("s", "none", start=last).start.year == 9999
    assert [client.purge("s", "all", before=before) for before in (first, last)] == [0, 1]
