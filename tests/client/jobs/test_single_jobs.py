"""Looking at jobs and changing them: peek, find, cancel and reschedule."""

from datetime import timedelta

import pytest

import tenure
from tenure import Ledger, Outgoing
from tests.client.jobs.leasing import lease_all, texts


def test_peek_shows_each_state_and_leases_nothing(client, stream, now):
    client.publish_many(stream, ["held", "retried"])
    _, retried = client.poll(stream, "g", limit=2)
    retried.retry_after(60, "busy")
    receipt = client.publish(stream, "ready", key="k", id="i", headers={"a": "b"}, priority=3)
    client.publish(stream, "later", delay=90)

    def seen(state):
        jobs = client.peek(stream, "g", state)
        return [(j.text, j.state, j.attempts, j.deadline and j.deadline - now()) for j in jobs]

    assert seen("ready") == [("ready", "ready", 0, None)]
    assert seen(tenure.State.INFLIGHT) == [("held", "inflight", 1, timedelta(seconds=30))]
    assert seen("delayed") == [
        ("retried", "delayed", 1, timedelta(seconds=60)),
        ("later", "delayed", 0, timedelta(seconds=90)),
    ]
    (job,) = client.peek(stream, "g")
    assert (job.key, job.id, job.headers, job.priority) == ("k", "i", {"a": "b"}, 3)
    assert (job.shard, job.offset) == (job.location.shard, job.location.offset) == receipt[:2]
    assert client.ledger(stream, "g") == Ledger(published=4, ready=1, delayed=2, inflight=1)


def test_peek_pages_through_every_shard_and_filters_by_key(client, stream):
    client.declare_stream(stream, shards=3)
    client.declare_group(stream, "g", ordered=True)
    client.publish_many(stream, [Outgoing(str(n), key=f"k{n % 5}") for n in range(5000)])
    assert sorted(map(int, texts(client.peek(stream, "g")))) == list(range(5000))
    assert list(map(int, texts(client.peek(stream, "g", key="k3")))) == list(range(3, 5000, 5))
    assert list(client.peek(stream, "g", key="nobody")) == []


def test_find_gives_the_newest_that_is_unfinished_or_dead_however_old(server, client, stream):
    client.declare_stream(stream, shards=3)
    client.declare_group(stream, "g")
    receipts = {key: client.publish(stream, "x", key=key, id=f"of-{key}") for key in "abcdef"}
    server.advance(86_400)
    for key, receipt in receipts.items():
        for given in (key, None):
            found = client.find(stream, "g", id=f"of-{key}", key=given)
            assert (found.shard, found.offset, found.state) == (*receipt[:2], "ready")
    held = {message.key: message for message in lease_all(client, stream)}
    held["a"].complete()
    held["b"].fail("bad")
    assert client.find(stream, "g", id="of-b").reason == "bad"
    newer = client.publish(stream, "x", key="b", id="of-b")
    assert client.find(stream, "g", id="of-b").offset == newer.offset
    for id in ("of-a", "nobody"):
        with pytest.raises(tenure.NotFound, match=id):
            client.find(stream, "g", id=id)


def test_find_without_a_key_gives_the_newest_on_any_shard(server, client, stream):
    client.declare_stream(stream, shards=3, dedupe_window=0)
    client.declare_group(stream, "g")
    for key in "abcdefgh":
        server.advance(1)
        receipt = client.publish(stream, "x", key=key, id="shared")
        found = client.find(stream, "g", id="shared")
        assert (found.shard, found.offset) == receipt[:2]


def test_a_location_has_the_expiry(client, stream, now):
    client.declare_group(stream, "g")
    client.publish(stream, "x", id="stale", expires=60)
    client.publish(stream, "x", id="lasting")
    assert client.find(stream, "g", id="stale").expires_at == now() + timedelta(seconds=60)
    assert client.find(stream, "g", id="lasting").expires_at is None
    client.publish(stream, "x", id="endless", expires=float("inf"))
    assert client.find(stream, "g", id="endless").expires_at.year == 9999


def test_cancel_discards_only_what_is_ready_or_delayed_and_in_one_group(server, client, stream):
    client.declare_group(stream, "other")
    done, running, dead = client.publish_many(stream, ["x"] * 3)
    held = client.poll(stream, "g", limit=3, lease=3600)
    held[0].complete()
    held[2].fail()
    ready, delayed = client.publish(stream, "x"), client.publish(stream, "x", delay=60)
    client.publish_many(stream, [Outgoing("x", id="found"), "peeked"])
    found, peeked = client.find(stream, "g", id="found"), list(client.peek(stream, "g"))[-1]
    assert all(client.cancel(stream, "g", job) for job in (ready, delayed, found, peeked))
    assert not any(client.cancel(stream, "g", job) for job in (done, running, dead, ready))
    server.advance(60)
    assert client.poll(stream, "g") == []
    assert client.ledger(stream, "g") == Ledger(7, inflight=1, completed=1, dead=1, discarded=4)
    assert client.ledger(stream, "other") == Ledger(7, ready=7)


def test_reschedule_makes_a_job_due_sooner_or_later(server, client, stream, now):
    running = client.publish(stream, "running")
    client.poll(stream, "g", lease=3600)
    ready, delayed = client.publish(stream, "ready"), client.publish(stream, "delayed", delay=900)
    assert not client.reschedule(stream, "g", running, 5)
    assert client.reschedule(stream, "g", ready, now() + timedelta(seconds=60))
    assert client.reschedule(stream, "g", delayed, 0)
    server.advance(59)
    assert texts(client.poll(stream, "g", limit=3)) == ["delayed"]
    server.advance(1)
    assert [(each.text, each.attempts) for each in lease_all(client, stream)] == [("ready", 1)]


def test_mistakes_are_named(client, stream, now):
    receipt = client.publish(stream, "x")
    client.declare_group(stream, "g")
    client.publish(f"{stream}-other", "x")
    (foreign,) = client.replay(f"{stream}-other")
    elsewhere = receipt._replace(shard=(receipt.shard + 1) % 3)
    too_far = now() + timedelta(days=400)
    for error, text, call, *arguments in [
        (tenure.InvalidArgument, "state is 'dead'", client.peek, "g", "dead"),
        (TypeError, "key", client.peek, "g", "ready", 7),
        (tenure.InvalidArgument, "id is empty", client.find, "g", ""),
        (TypeError, "id", client.find, "g", 7),
        (TypeError, "a Receipt", client.cancel, "g", "an id"),
        (tenure.InvalidArgument, "a record of stream", client.cancel, "g", foreign),
        (tenure.InvalidArgument, "is on shards", client.cancel, "g", elsewhere),
        (TypeError, "delay", client.reschedule, "g", receipt, "soon"),
        (tenure.InvalidArgument, "delay", client.reschedule, "g", receipt, too_far),
        (tenure.NotFound, "missing", client.cancel, "missing", receipt),
        (tenure.NotFound, "missing", client.find, "missing", "id"),
        (tenure.NotFound, "missing", client.result, "missing", receipt),
    ]:
        with pytest.raises(error, match=text):
            call(stream, *arguments)
    assert not client.cancel(stream, "g", receipt._replace(offset=99))
    assert client.ledger(stream, "g") == Ledger(published=1, ready=1)
