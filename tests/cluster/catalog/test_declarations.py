"""The order in which services start does not decide the settings."""

from itertools import permutations

import pytest

import tenure
from tests.cluster.wire import refusal

SERVICES = [
    lambda client, stream: client.publish(stream, b""),
    lambda client, stream: client.poll(stream, "workers"),
    lambda client, stream: client.declare_stream(stream, max_age=60),
    lambda client, stream: client.declare_group(stream, "workers", max_attempts=9, rate="5/s"),
]


@pytest.fixture
def client(node):
    with tenure.Client(node.address) as client:
        yield client


def test_every_order_of_starting_ends_in_the_same_settings(client):
    for number, services in enumerate(permutations(SERVICES)):
        for start in services:
            start(client, f"jobs-{number}")
        [group] = client.groups(f"jobs-{number}")
        assert (group.max_attempts, group.rate, group.lease) == (9, "5/s", 30)
    assert [stream.max_age for stream in client.streams()] == [60] * 24


def test_a_setting_that_was_given_stays_even_if_it_was_the_default(client):
    client.poll("jobs", "workers")
    client.declare_stream("jobs", max_bytes=0)
    client.declare_group("jobs", "workers", max_attempts=5, max_inflight=0)
    client.update_group("jobs", "workers", lease=30)
    with pytest.raises(tenure.Conflict, match="max_bytes 0, not 5000"):
        client.declare_stream("jobs", max_bytes=5000)
    for name in ("max_attempts", "max_inflight", "lease"):
        with pytest.raises(tenure.Conflict, match=f"has {name} "):
            client.declare_group("jobs", "workers", **{name: 7})


def test_a_conflict_sets_none_of_the_other_settings(client):
    client.poll("jobs", "workers")
    before = client.streams(), client.groups("jobs")
    with pytest.raises(tenure.Conflict, match="shards never changes"):
        client.declare_stream("jobs", shards=2, max_age=60)
    with pytest.raises(tenure.Conflict, match="ordered never changes"):
        client.declare_group("jobs", "workers", ordered=True, max_attempts=9)
    assert (client.streams(), client.groups("jobs")) == before
    assert client.declare_group("jobs", "workers", max_attempts=2).max_attempts == 2


def test_a_late_declare_takes_effect_on_the_shard(client):
    client.publish("jobs", b"")
    [job] = client.poll("jobs", "workers")
    client.declare_group("jobs", "workers", max_attempts=1)
    job.retry()
    assert client.ledger("jobs", "workers").dead == 1


def test_no_rate_is_the_same_in_any_period(wire):
    def declare(**rate):
        return wire.jobs("DeclareGroup", stream="jobs", name="workers", settings={"rate": rate})

    assert declare(period_ms=1000) == declare()
    assert "has rate 0, not 5/s" in refusal(declare, count=5, period_ms=1000).message


def test_a_rate_agrees_with_the_same_rate_in_another_period(client):
    client.declare_group("jobs", "workers", rate="1/s")
    client.declare_group("jobs", "workers", rate="60/m")
    with pytest.raises(tenure.Conflict, match="not 61/m"):
        client.declare_group("jobs", "workers", rate="61/m")


def test_under_rules_1_a_first_use_decides_as_it_does_in_the_release(start_server):
    with tenure.Client(start_server(hold_rules=1).address) as client:
        client.poll("jobs", "workers")
        with pytest.raises(tenure.Conflict):
            client.declare_group("jobs", "workers", max_attempts=9)
