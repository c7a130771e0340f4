"""Expiry, dates as delays, and a message's age."""

import asyncio
import math
from datetime import UTC, datetime, timedelta, timezone

import pytest

import tenure
from tenure import Ledger
from tests.client.jobs.leasing import lease_all, texts

MINUTE = timedelta(minutes=1)


@pytest.fixture
def a_minute_on(now):
    """The same moment, in each form that it can be given."""
    return [60, MINUTE, now() + MINUTE, (now() + MINUTE).astimezone(timezone(5 * 60 * MINUTE))]


def test_a_record_is_leased_until_it_expires_and_then_counted(server, client, stream, a_minute_on):
    client.declare_group(stream, "g")
    for expires in a_minute_on:
        client.publish(stream, "x", expires=expires)
    server.advance(59)
    assert len(client.poll(stream, "early", limit=10)) == 4
    server.advance(2)
    ledger = client.ledger(stream, "g")
    assert (ledger, ledger.expired) == (Ledger(published=4, discarded=4), 4)
    assert client.poll(stream, "g") == client.poll(stream, "late") == []


def test_a_delay_ends_at_its_time(server, client, stream, a_minute_on):
    for delay in a_minute_on:
        client.publish(stream, "x", delay=delay)
    server.advance(59)
    assert client.poll(stream, "g") == []
    server.advance(1)
    assert len(lease_all(client, stream)) == 4


def test_a_running_job_may_finish_after_its_expiry_but_is_not_retried(server, client, stream):
    client.publish_many(stream, [tenure.Outgoing("x", expires=5)] * 3)
    finished, retried, _lapsing = client.poll(stream, "g", limit=3)
    server.advance(10)
    finished.complete()
    retried.retry()
    server.advance(30)
    assert client.poll(stream, "g") == []
    ledger = client.ledger(stream, "g")
    assert (ledger, ledger.expired) == (Ledger(published=3, completed=1, discarded=2), 2)


def test_times_in_the_past_and_without_end(client, stream, now):
    long_ago = datetime.min.replace(tzinfo=UTC)
    for past in (0, -5, now() - MINUTE, long_ago):
        client.publish(stream, "expired", expires=past)
        client.publish(stream, "due", delay=past)
    for never in (math.inf, timedelta.max, datetime.max.replace(tzinfo=UTC)):
        client.publish(stream, "lasting", expires=never)
    assert texts(lease_all(client, stream)) == ["due"] * 4 + ["lasting"] * 3


def test_a_record_that_expires_before_it_is_due_never_runs(server, client, stream):
    client.publish(stream, "x", delay=60, expires=30)
    server.advance(60)
    assert client.poll(stream, "g") == []
    assert client.ledger(stream, "g").expired == 1


@pytest.mark.parametrize("name", ["delay", "expires"])
def test_a_bad_time_is_refused_by_name(client, stream, name):
    with pytest.raises(tenure.InvalidArgument, match=f"{name} is a naive datetime"):
        client.publish(stream, "x", **{name: datetime.fromisoformat("2030-01-01")})
    with pytest.raises(tenure.InvalidArgument, match=f"{name} is nan"):
        client.publish(stream, "x", **{name: math.nan})
    with pytest.raises(TypeError, match=name):
        client.publish(stream, "x", **{name: "tomorrow"})


async def test_a_date_too_far_off_fails_no_publish_beside_it(server, stream, now):
    too_far = now() + timedelta(days=367)
    async with tenure.AsyncClient(server.address) as client:
        calls = [client.publish(stream, "x", delay=each) for each in (None, too_far, 1)]
        first, refused, last = await asyncio.gather(*calls, return_exceptions=True)
    assert isinstance(refused, tenure.InvalidArgument)
    assert f"delay is {too_far:%Y-%m-%d}" in str(refused)
    assert (first.offset, last.offset) == (0, 1)


def test_a_messages_age_counts_from_its_publish(server, client, stream):
    client.publish(stream, "old")
    server.advance(90)
    client.publish(stream, "new")
    old, new = client.poll(stream, "g", limit=2)
    assert (old.age, new.age) == (timedelta(seconds=90), timedelta(0))
    old.retry_after(10)
    server.advance(10)
    assert client.poll(stream, "g")[0].age == timedelta(seconds=100)
