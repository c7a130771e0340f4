"""A group's limits, which hold over all its consumers and shards."""

from collections import Counter

import pytest

import tenure
from tenure import Outgoing
from tests.client.awaiting import one_client
from tests.client.jobs.leasing import lease_all, texts, work_off
from tests.waiting import PATIENCE, until


def keyed(keys):
    return [Outgoing(key, key=key) for key in keys]


def entries(client):
    return [shard.applied for shard in client.status().shards]


@pytest.mark.parametrize("shards", [1, 3])
def test_max_inflight_holds_over_consumers_and_can_be_changed(
    server, connect, client, stream, shards
):
    client.declare_stream(stream, shards=shards)
    assert client.declare_group(stream, "g", max_inflight=4).max_inflight == 4
    client.publish_many(stream, ["x"] * 30)
    other = connect(server.address)
    held = [*client.poll(stream, "g"), *lease_all(other, stream)]
    assert len(held) == 4
    held[0].complete()
    assert len(lease_all(other, stream)) == 1
    client.update_group(stream, "g", max_inflight=7)
    assert len(lease_all(client, stream)) == 3
    client.update_group(stream, "g", max_inflight=3)
    held[1].complete()
    assert lease_all(client, stream) == []
    assert client.update_group(stream, "g", max_inflight=0).max_inflight == 0
    assert len(lease_all(client, stream)) == 22


def test_a_max_inflight_below_the_number_of_shards_is_refused(client, stream):
    client.declare_stream(stream, shards=3)
    with pytest.raises(tenure.InvalidArgument, match="max_inflight"):
        client.declare_group(stream, "g", max_inflight=2)
    client.declare_group(stream, "g")
    with pytest.raises(tenure.InvalidArgument, match="max_inflight"):
        client.update_group(stream, "g", max_inflight=2)


@pytest.mark.parametrize("shards", [1, 3])
def test_a_rate_allows_its_burst_and_then_what_time_adds(server, client, stream, shards):
    client.declare_stream(stream, shards=shards)
    info = client.declare_group(stream, "g", rate="3/s", burst=6, lease=3600)
    assert (info.rate, info.burst) == ("3/s", 6)
    client.publish_many(stream, ["x"] * 60)
    assert len(lease_all(client, stream)) == 6
    server.advance(1)
    assert len(lease_all(client, stream)) == 3
    server.advance(100)
    assert len(lease_all(client, stream)) == 6
    client.update_group(stream, "g", rate="180/h")
    server.advance(60)
    assert len(lease_all(client, stream)) == 3
    assert client.update_group(stream, "g", rate=0).rate is None
    assert len(lease_all(client, stream)) == 42


@pytest.mark.parametrize(("rate", "burst"), [("5/h", 1), ("20/s", 1), ("1000/s", 50)])
def test_the_default_burst_is_a_twentieth_of_a_second(client, stream, rate, burst):
    assert client.declare_group(stream, "g", rate=rate).burst == burst
    client.publish_many(stream, [b"x"] * 100)
    assert len(lease_all(client, stream)) == burst


@pytest.mark.parametrize("shards", [1, 3])
def test_max_per_key_limits_each_key_and_a_delayed_record_holds_up_nobody(client, stream, shards):
    client.declare_stream(stream, shards=shards)
    client.publish_many(stream, [*keyed("aaaaabbbc"), "-", "-", "-"])
    client.declare_group(stream, "g", max_per_key=2)
    held = lease_all(client, stream)
    assert Counter(texts(held)) == Counter("aabbc---")
    next(each for each in held if each.key == "a").retry_after(3600)
    assert texts(lease_all(client, stream)) == ["a"]
    client.update_group(stream, "g", max_per_key=3)
    assert sorted(texts(lease_all(client, stream))) == ["a", "b"]
    client.update_group(stream, "g", max_per_key=0)
    assert texts(lease_all(client, stream)) == ["a"]


def test_max_per_key_counts_what_was_inflight_before_it_was_turned_on(client, stream):
    client.publish_many(stream, keyed("aaab"))
    client.poll(stream, "g")
    client.update_group(stream, "g", max_per_key=1)
    assert texts(lease_all(client, stream)) == ["b"]


@pytest.mark.parametrize("limit", [{"max_inflight": 1}, {"rate": "1/s"}, {"max_per_key": 1}])
def test_a_job_that_waits_for_a_limit_uses_no_attempt_and_writes_no_entry(
    server, client, stream, limit
):
    client.declare_group(stream, "g", **limit)
    _, waiting = client.publish_many(stream, keyed("aa"))
    with client.consume(stream, "g") as messages:
        first = next(messages)
        server.advance(0)
        before = entries(client)
        assert client.poll(stream, "g", wait=0.1) == []
        location = client.locate(stream, "g", waiting.shard, waiting.offset)
        assert (location.state, location.attempts) == ("ready", 0)
        assert entries(client) == before
        first.complete()
        server.advance(1)
        assert next(messages).attempts == 1


def test_keys_take_turns_within_a_priority_and_those_without_one_share_a_turn(client, stream):
    client.declare_group(stream, "g", fair=True)
    client.publish_many(stream, [*keyed("aaabb"), "-", "-", Outgoing("!", key="c", priority=1)])
    assert "".join(work_off(client, stream)) == "!ab-ab-a"


def test_fair_can_be_turned_on_and_off_over_a_backlog(client, stream):
    client.publish_many(stream, keyed("aaaaabbb"))
    assert texts(client.poll(stream, "g")) == ["a"]
    assert client.update_group(stream, "g", fair=True).fair
    assert sorted(texts(client.poll(stream, "g", limit=2))) == ["a", "b"]
    assert not client.update_group(stream, "g", fair=False).fair
    assert "".join(work_off(client, stream)) == "aaabb"


@one_client
def test_a_new_tenant_starts_within_one_turn_of_ten_with_100_000_jobs(client, stream):
    tenants = "0123456789"
    for tenant in tenants:
        client.publish_many(stream, keyed(tenant) * 10_000)
    client.declare_group(stream, "g", fair=True)
    assert sorted(texts(client.poll(stream, "g", limit=10, wait=PATIENCE))) == list(tenants)
    client.publish(stream, "new", key="new")
    assert "new" in [client.poll(stream, "g")[0].text for _ in range(len(tenants) + 1)]


def test_a_paused_group_leases_nothing_until_it_is_resumed(server, client, stream):
    client.declare_stream(stream, shards=3)
    client.publish(stream, "running")
    with client.consume(stream, "g") as messages:
        running = next(messages)
        assert client.pause(stream, "g").paused
        client.publish_many(stream, ["waiting"] * 3)
        running.complete()
        assert client.declare_group(stream, "g", max_attempts=9, fair=True).paused
        assert client.poll(stream, "g") == []
        assert client.ledger(stream, "g") == tenure.Ledger(published=4, ready=3, completed=1)
        until(lambda: len(client.consumers(stream, "g")) == 1)
        assert not client.resume(stream, "g").paused
        assert [next(messages).attempts for _ in range(3)] == [1, 1, 1]
    with pytest.raises(tenure.NotFound):
        client.pause(stream, "missing")


def test_the_first_declare_to_give_a_setting_sets_it(client, stream):
    client.publish(stream, "x")
    client.poll(stream, "g")
    assert client.declare_stream(stream, max_age=60).max_age == 60
    assert client.declare_stream(stream, max_age=60, max_bytes=10**6).max_bytes == 10**6
    assert client.declare_group(stream, "g", max_attempts=9).max_attempts == 9
    info = client.declare_group(stream, "g", rate="5/s", lease=7, keep_results=60)
    assert (info.max_attempts, info.rate, info.lease, info.keep_results) == (9, "5/s", 7, 60)
    assert client.declare_group(stream, "g", rate="5/s") == info
    client.update_group(stream, "g", max_per_key=1)
    for given in ({"max_attempts": 5}, {"rate": "6/s"}, {"max_per_key": 2}, {"ordered": True}):
        with pytest.raises(tenure.Conflict, match=next(iter(given))):
            client.declare_group(stream, "g", fair=True, **given)
    assert not client.groups(stream)[0].fair
    for given in ({"max_age": 61}, {"shards": 2}):
        with pytest.raises(tenure.Conflict, match=next(iter(given))):
            client.declare_stream(stream, **given)


BAD_SETTINGS = [
    *(("rate", rate, tenure.InvalidArgument) for rate in ("fast", "20/d", "-1/s", "", 20, "0.1/h")),
    ("rate", True, TypeError),
    ("rate", [20], TypeError),
    ("max_inflight", -1, tenure.InvalidArgument),
    ("max_inflight", "3", TypeError),
    ("burst", 10**10, tenure.InvalidArgument),
    ("max_per_key", 1.5, TypeError),
    ("fair", 1, TypeError),
    ("keep_results", -1, tenure.InvalidArgument),
    ("keep_results", "1d", TypeError),
]


def test_a_bad_setting_is_refused_by_name(client, stream):
    for name, value, error in BAD_SETTINGS:
        for call in (client.declare_group, client.update_group, tenure.Worker().handler):
            with pytest.raises(error, match=name):
                call(stream, "g", **{name: value})
