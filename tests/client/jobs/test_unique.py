import pytest

import tenure
from tenure import Outgoing

HOUR = 3600


@pytest.mark.parametrize("dedupe_window", [0, 60])
def test_an_id_is_a_duplicate_for_as_long_as_its_job_is_unfinished(
    server, client, stream, dedupe_window
):
    client.declare_stream(stream, dedupe_window=dedupe_window)
    client.declare_group(stream, "g")
    first = client.publish(stream, "x", id="report", unique=True)

    def again():
        return client.publish(stream, "x", id="report", unique=True)

    repeated = first._replace(duplicate=True)
    server.advance(HOUR)
    assert again() == repeated
    client.poll(stream, "g")[0].retry_after(HOUR)
    assert again() == repeated
    server.advance(HOUR)
    (message,) = client.poll(stream, "g")
    assert again() == repeated
    message.complete()
    assert again() == (first.shard, 1, False)


def test_any_group_keeps_an_id_taken_but_a_dead_letter_does_not(server, client, stream):
    for group in ("g", "slow"):
        client.declare_group(stream, group)
    client.publish(stream, "x", id="report")
    server.advance(HOUR)
    client.poll(stream, "g")[0].complete()
    assert client.publish(stream, "x", id="report", unique=True).duplicate
    client.poll(stream, "slow")[0].fail()
    assert not client.publish(stream, "x", id="report", unique=True).duplicate


def test_without_unique_only_the_window_counts(server, client, stream):
    client.declare_group(stream, "g")
    client.publish(stream, "x", id="report", unique=True)
    server.advance(HOUR)
    assert not client.publish(stream, "x", id="report").duplicate


def test_repeats_within_one_call_are_duplicates_without_a_window(client, stream):
    client.declare_stream(stream, dedupe_window=0)
    client.declare_group(stream, "g")
    receipts = client.publish_many(stream, [Outgoing("x", id=id, unique=True) for id in "aba"])
    assert [each[1:] for each in receipts] == [(0, False), (1, False), (0, True)]


def test_a_group_declared_late_keeps_the_ids_of_its_backlog_taken(server, client, stream):
    client.publish_many(stream, [Outgoing(b"", id=str(n)) for n in range(20_000)])
    server.advance(HOUR)
    client.declare_group(stream, "g")
    assert client.publish(stream, "x", id="19999", unique=True)[1:] == (19_999, True)
    assert client.find(stream, "g", id="12345").offset == 12_345


async def test_publishes_keep_their_order_while_a_new_group_reads_its_backlog(server, stream):
    async with tenure.AsyncClient(server.address) as client:
        await client.declare_stream(stream, dedupe_window=0)
        await client.publish_many(stream, [Outgoing(b"", id=str(n)) for n in range(40_000)])
        await client.declare_group(stream, "g")
        # Each is large enough for a batch of its own.
        unique = Outgoing(b"x" * 600_000, id="new", unique=True)
        receipts = await client.publish_many(stream, [unique, b"x" * 600_000])
    assert [each.offset for each in receipts] == [40_000, 40_001]


def test_unique_needs_an_id_and_a_bool(client, stream):
    with pytest.raises(tenure.InvalidArgument, match="unique needs an id"):
        client.publish(stream, "x", unique=True)
    with pytest.raises(TypeError, match="unique"):
        client.publish(stream, "x", id="a", unique="yes")
