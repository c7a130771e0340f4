"""Seeking, and seeing who consumes, what waits, and what has died."""

import os
import socket

import pytest

import tenure
from tenure import Ledger, Outgoing
from tests.client.jobs.leasing import lease_all, texts
from tests.waiting import until


def test_a_seek_starts_a_group_over_and_its_consumer_stays_attached(client, stream):
    client.declare_stream(stream, shards=3)
    client.publish_many(stream, list("abcdef"))
    with client.consume(stream, "g") as messages:
        next(messages).fail()
        client.complete_many([next(messages) for _ in range(5)])
        (before,) = client.consumers(stream, "g")
        client.pause(stream, "g")
        client.seek(stream, "g", "beginning")
        assert client.ledger(stream, "g") == Ledger(published=6, ready=6)
        assert list(client.dead_letters(stream, "g")) == []
        assert client.resume(stream, "g").start == "beginning"
        again = [next(messages) for _ in range(6)]
        assert sorted((each.text, each.attempts) for each in again) == [(t, 1) for t in "abcdef"]
        assert [each.name for each in client.consumers(stream, "g")] == [before.name]
        assert client.complete_many(again) == []


def test_a_seek_takes_each_kind_of_start(server, client, stream, now):
    shard = client.publish(stream, "a").shard
    server.advance(10)
    client.publish_many(stream, ["b", "c"])
    client.declare_group(stream, "g")
    client.pause(stream, "g")
    for start, left in [("new", ""), (now(), "bc"), ({shard: 2}, "c"), ("beginning", "abc")]:
        client.seek(stream, "g", start)
        assert texts(client.peek(stream, "g")) == list(left)
        assert client.ledger(stream, "g") == Ledger(published=len(left), ready=len(left))


def test_a_seek_that_is_refused_changes_no_shard(client, stream):
    client.declare_stream(stream, shards=3)
    client.publish_many(stream, ["x"] * 6)
    client.declare_group(stream, "g")
    with pytest.raises(tenure.Conflict, match="paused"):
        client.seek(stream, "g", "new")
    last_shard = client.declare_stream(stream).shard_ids[-1]
    client.poll(stream, "g", shard=last_shard)
    client.pause(stream, "g")
    with pytest.raises(tenure.Conflict, match="1 Inflight"):
        client.seek(stream, "g", "new")
    with pytest.raises(tenure.InvalidArgument, match="not on 7"):
        client.seek(stream, "g", {7: 0})
    assert client.ledger(stream, "g") == Ledger(published=6, ready=5, inflight=1)


def test_a_lease_from_before_a_seek_settles_nothing(server, client, stream):
    client.publish(stream, "x")
    (stale,) = client.poll(stream, "g")
    client.pause(stream, "g")
    server.advance(30)
    client.seek(stream, "g", "beginning")
    with pytest.raises(tenure.LeaseLost):
        stale.complete()
    assert client.ledger(stream, "g") == Ledger(published=1, ready=1)


def test_consumers_are_listed_once_and_a_holder_leads_to_one(client, stream, now):
    client.declare_stream(stream, shards=3)
    receipts = client.publish_many(stream, ["x"] * 3)
    with client.consume(stream, "g") as busy:
        for _ in receipts:
            next(busy)
        with client.consume(stream, "g"):
            until(lambda: client.ledger(stream, "g").consumers == 2)
            listed = {each.name: each for each in client.consumers(stream, "g")}
        assert sorted(each.held for each in listed.values()) == [0, 3]
        for shard, offset, _ in receipts:
            holder = listed[client.locate(stream, "g", shard, offset).holder]
            assert (holder.host, holder.pid) == (socket.gethostname(), os.getpid())
            assert (holder.held, holder.since) == (3, now())
    assert client.consumers(stream, "g") == []


def test_ledgers_gives_every_group_with_its_oldest_record(server, client, stream, now):
    client.declare_stream(stream, shards=3)
    client.declare_group(stream, "idle")
    published_at = now()
    client.publish_many(stream, ["x"] * 4)
    server.advance(5)
    client.complete_many(lease_all(client, stream))
    expected = {(stream, "g"): Ledger(4, completed=4), (stream, "idle"): Ledger(4, ready=4)}
    assert client.ledgers(stream) == expected
    everything = client.ledgers()
    assert [everything[key].oldest_ready_at for key in expected] == [None, published_at]
    with pytest.raises(tenure.NotFound, match="missing"):
        client.ledgers("missing")


def test_streams_give_their_sizes_and_offsets_when_asked(client, stream):
    client.declare_stream(stream, shards=3)
    client.publish_many(stream, [b"x" * 1000] * 6)
    (sized,) = [each for each in client.streams(with_sizes=True) if each.name == stream]
    assert sized.offsets == dict.fromkeys(range(3), range(2))
    assert 6000 <= sized.size_bytes < 7000
    assert {(each.size_bytes, each.offsets) for each in client.streams()} == {(None, None)}


def test_dead_letters_are_counted_by_reason_and_filtered(server, client, stream, now):
    client.declare_stream(stream, shards=3)
    client.publish_many(stream, [Outgoing(b"", key=f"k{n % 10}") for n in range(3000)])
    assert client.poll(stream, "empty") and client.dead_summary(stream, "empty") == []
    *most, last = lease_all(client, stream)
    for message in most:
        message.fail("rare" if message.key == "k3" else "common", confirm=False)
    until(lambda: client.ledger(stream, "g").dead == 2999)
    earlier = now()
    server.advance(5)
    last.fail()
    rare = 300 - (last.key == "k3")
    assert client.dead_summary(stream, "g") == [
        tenure.DeadReason("common", 2999 - rare, earlier),
        tenure.DeadReason("rare", rare, earlier),
        tenure.DeadReason("", 1, now()),
    ]

    def count(**filters):
        return len(list(client.dead_letters(stream, "g", **filters)))

    assert (count(key="k3"), count(reason="rare"), count(reason="")) == (300, rare, 1)
    assert count(key="k3", reason="common") == count(reason="rar") == 0


def test_an_exception_as_a_reason_leaves_the_end_of_its_traceback(client, stream):
    receipt, _ = client.publish_many(stream, ["x", "x"])
    with_error, with_text = client.poll(stream, "g", limit=2)
    try:
        raise ValueError("é" * 5000 + "\ud800 the end")
    except ValueError as error:
        with_error.fail(error)
    with_text.fail("by hand")
    first, second = client.dead_letters(stream, "g")
    assert first.traceback.endswith("the end")
    assert len(first.traceback.encode()) <= 2048
    assert client.locate(stream, "g", *receipt[:2]).traceback == first.traceback
    assert second.traceback is None


def test_a_job_failed_that_was_never_raised_gives_both_reason_and_traceback(client, stream):
    client.publish(stream, "x")
    failure = tenure.JobFailed("from elsewhere")
    failure.traceback = "x" * 5000 + " the end"
    client.poll(stream, "g")[0].fail(failure)
    [letter] = client.dead_letters(stream, "g")
    assert (letter.reason, letter.traceback) == ("from elsewhere", failure.traceback[-2048:])
