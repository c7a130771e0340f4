"""Changing a consumer's prefetch while it runs."""

import pytest

import tenure
from tests.waiting import until


@pytest.fixture
def inflight(client):
    client.publish_many("jobs", map(str, range(10)))
    return lambda: client.ledger("jobs", "workers").inflight


def test_it_grows_and_shrinks(client, inflight):
    with client.consume("jobs", "workers", prefetch=2) as messages:
        until(lambda: inflight() == 2)
        messages.set_prefetch(5)
        held = [next(messages) for _ in range(5)]
        messages.set_prefetch(1)
        client.complete_many(held)
        next(messages)
        assert inflight() == 1


def test_at_zero_it_keeps_only_what_it_handed_out(client, inflight):
    with client.consume("jobs", "workers", prefetch=4) as messages:
        message = next(messages)
        messages.set_prefetch(0)
        until(lambda: inflight() == 1)
        message.complete()
        assert inflight() == 0
        messages.set_prefetch(1)
        assert next(messages).attempts == 1


def test_it_is_refused_where_it_means_nothing(client):
    with client.subscribe("jobs") as records, pytest.raises(RuntimeError, match="only consume"):
        records.set_prefetch(1)
    with client.consume("jobs", "workers") as messages, pytest.raises(tenure.InvalidArgument):
        messages.set_prefetch(-1)
