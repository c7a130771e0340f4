"""Completing and publishing as one step."""

import asyncio
import gc
from datetime import timedelta

import pytest

import tenure
from tenure import Ledger, Outgoing
from tenure._core.consume.complete_command import CompleteCommand
from tests.client.jobs.leasing import lease_all, texts
from tests.waiting import PATIENCE, eventually, until

MIB = 2**20
on_either_shard = pytest.mark.parametrize("same_shard", [True, False])


@pytest.fixture
def message(client, stream):
    client.publish(stream, "job")
    return client.poll(stream, "g")[0]


@pytest.fixture
def stored(server, client):
    """The payloads of a stream, once whatever was on its way has arrived."""

    def read(stream):
        server.advance(0)
        return texts(client.replay(stream))

    return read


@pytest.fixture
def full_stream(client, stream_beside):
    """On the shard of the test's stream. Purging its group makes room."""
    name = stream_beside(same_shard=True, max_bytes=10_000)
    client.declare_group(name, "g")
    with pytest.raises(tenure.StreamFull):
        for _ in range(20):
            client.publish(name, b"x" * 1000)
    return name


@on_either_shard
def test_records_are_handed_on_in_order_with_all_their_arguments(
    server, client, stream, stream_beside, message, same_shard
):
    target = stream_beside(same_shard=same_shard)
    rich = Outgoing(json=[1], key="k", id="i", headers={"a": "b"}, priority=2, delay=5)
    records = iter([b"bytes", "text", rich, Outgoing("stale", expires=1), rich])
    message.complete(result="r", publish={target: records, stream: ["again"], "unused": []})
    assert client.result(stream, "g", message) == b"r"
    assert client.ledger(stream, "g") == Ledger(published=2, ready=1, completed=1)
    server.advance(5)
    first, *rest = lease_all(client, target)
    assert (first.json(), first.key, first.id, first.headers) == ([1], "k", "i", {"a": "b"})
    assert texts(rest) == ["bytes", "text"]
    assert "unused" not in [each.name for each in client.streams()]


def test_keys_lead_to_the_shards_that_a_publish_would_choose(server, client, stream, message):
    target, keys = f"{stream}-wide", list("abcdefgh")
    client.declare_stream(target, shards=3)
    shards = {key: client.publish(target, "direct", key=key).shard for key in keys}
    message.complete(publish={target: [Outgoing("handed on", key=key) for key in keys]})
    server.advance(0)
    found = sorted((record.key, record.shard) for record in client.replay(target))
    assert found == sorted([*shards.items()] * 2)


def test_streams_are_created_by_a_hand_on(client, stream, message, stored):
    names = [f"{stream}-{n}" for n in range(4)]
    message.complete(publish={name: [name] for name in names})
    assert list(map(stored, names)) == [[name] for name in names]


@on_either_shard
def test_a_deleted_stream_refuses_a_hand_on_until_it_is_declared_anew(
    client, stream, stream_beside, message, stored, same_shard
):
    target, other = stream_beside(same_shard=same_shard), stream_beside(same_shard=True)
    client.publish(target, "old")
    client.delete_stream(target)
    with pytest.raises(tenure.NotFound, match=target):
        message.complete(publish={other: ["refused"], target: ["refused"]})
    assert client.ledger(stream, "g").inflight == 1
    client.declare_stream(target, shards=2)
    message.complete(publish={other: ["new"], target: ["new"]})
    assert stored(target) == stored(other) == ["new"]


@on_either_shard
def test_a_stale_lease_publishes_nothing(
    server, client, stream, stream_beside, message, stored, same_shard
):
    target = stream_beside(same_shard=same_shard)
    server.advance(30)
    (current,) = client.poll(stream, "g")
    with pytest.raises(tenure.LeaseLost) as raised:
        message.complete(result="stale", publish={target: ["stale"]})
    assert raised.value.state == "inflight"
    current.complete(publish={target: ["current"]})
    with pytest.raises(tenure.LeaseLost):
        current.complete(publish={target: ["twice"]})
    assert stored(target) == ["current"]
    assert client.result(stream, "g", message) is None


def test_after_a_refusal_the_message_is_still_renewed_and_can_be_settled(
    server, client, stream, full_stream, stream_beside, stored
):
    other = stream_beside(same_shard=False)
    client.declare_group(stream, "g", lease=0.3)
    receipt = client.publish(stream, "job")
    with client.consume(stream, "g", prefetch=1) as messages:
        message = next(messages)
        for _ in range(2):
            with pytest.raises(tenure.StreamFull):
                message.complete(publish={other: ["x"], full_stream: [b"x" * 1000]})
            before = client.locate(stream, "g", *receipt[:2]).deadline
            server.advance(0.1)
            until(lambda at=before: client.locate(stream, "g", *receipt[:2]).deadline > at)
        assert stored(other) == []
        message.complete(publish={other: ["x"]})
        client.publish(stream, "next")
        assert next(messages).text == "next"
    assert stored(other) == ["x"]


def test_closing_a_consumer_retries_a_message_whose_hand_on_was_refused(
    client, stream, full_stream
):
    client.publish(stream, "job")
    with client.consume(stream, "g") as messages, pytest.raises(tenure.StreamFull):
        next(messages).complete(publish={full_stream: [b"x" * 1000]})
    assert client.ledger(stream, "g") == Ledger(published=1, ready=1)


def test_a_full_stream_on_another_shard_makes_the_records_wait(
    client, stream, stream_beside, message, stored
):
    target = stream_beside(same_shard=False, max_bytes=10_000)
    client.declare_group(target, "g")
    client.publish(target, "x" * 9000)
    message.complete(publish={target: ["y" * 5000]})
    until(lambda: client.status().shards[message.shard].outbox == 1)
    assert stored(target) == ["x" * 9000]
    client.purge(target, "g")
    until(lambda: client.status().shards[message.shard].outbox == 0)
    assert stored(target)[-1] == "y" * 5000


def test_an_unconfirmed_hand_on_that_is_refused_is_logged_and_its_lease_lapses(
    server, client, stream, full_stream, logged
):
    client.publish(stream, "job")
    with client.consume(stream, "g", prefetch=1) as messages:
        next(messages).complete(publish={full_stream: [b"x" * 1000]}, confirm=False)
        assert full_stream in until(lambda: logged("unconfirmed settlement failed"))[0].getMessage()
        server.advance(30)
        assert next(messages).attempts == 2


def test_closing_the_client_flushes_a_hand_on_to_a_new_stream(client, stream, message, stored):
    assert message.complete(publish={f"{stream}-new": ["x"]}, confirm=False) is None
    client.close()
    assert stored(f"{stream}-new") == ["x"]


def test_a_bad_hand_on_is_named_and_leaves_the_message_leased(client, stream, message, stored):
    for error, text, publish in [
        (tenure.TooLarge, "bytes", {stream: [b"x" * 3 * MIB] * 2}),
        (tenure.TooLarge, "payload", {stream: [b"x" * 50 * MIB]}),
        (tenure.TooLarge, "records", {stream: [b""] * 4097}),
        (tenure.TooLarge, "streams", {f"s{n}": [b""] for n in range(257)}),
        (tenure.InvalidArgument, "stream name", {"a b": ["x"]}),
        (tenure.InvalidArgument, "priority", {stream: [Outgoing("x", priority=101)]}),
        (TypeError, "a mapping", ["x"]),
        (TypeError, "a list", {stream: "x"}),
        (TypeError, "a list", {stream: Outgoing("x")}),
        (TypeError, "a list", {stream: None}),
        (TypeError, "payload", {stream: [{"a": 1}]}),
    ]:
        with pytest.raises(error, match=text):
            message.complete(publish=publish)
    message.complete(publish={stream: ["x" * 900] * 4096})
    assert len(stored(stream)) == 4097


@pytest.fixture
async def awaiting(server):
    async with tenure.AsyncClient(server.address) as client:
        yield client


async def lease_many(client, stream, count):
    await client.publish_many(stream, [str(n) for n in range(count)])
    return await client.poll(stream, "g", limit=count)


async def test_many_completions_share_a_few_entries(server, awaiting, stream):
    messages, target = await lease_many(awaiting, stream, 1000), f"{stream}-next"

    async def entries():
        return sum((await awaiting.status()).shards[messages[0].shard].applied.values())

    before = await entries()
    await asyncio.gather(*[m.complete(result=m.text, publish={target: [m.text]}) for m in messages])
    assert await entries() - before < 20
    server.advance(0)
    assert [record.text async for record in awaiting.replay(target)] == texts(messages)
    assert await awaiting.result(stream, "g", messages[567]) == b"567"


async def test_completions_that_share_a_command_each_get_their_own_answer(awaiting, stream, now):
    await awaiting.declare_stream(stream, max_bytes=100_000)
    messages = await lease_many(awaiting, stream, 6)
    records = ["a", Outgoing("far", delay=now() + timedelta(days=400)), "lost"]
    records += ["b" * 60_000, "c" * 60_000, "d"]
    await awaiting.complete_many([messages[2]])
    calls = [m.complete(publish={stream: [r]}) for m, r in zip(messages, records, strict=True)]
    answers = await asyncio.gather(*calls, return_exceptions=True)
    errors = [None, tenure.InvalidArgument, tenure.LeaseLost, None, tenure.StreamFull, None]
    assert [answer and type(answer) for answer in answers] == errors
    assert [record.text[0] async for record in awaiting.replay(stream)][6:] == ["a", "b", "d"]


async def test_a_hand_on_goes_ahead_when_its_caller_is_cancelled(server, awaiting, stream):
    (message,) = await lease_many(awaiting, stream, 1)
    call = asyncio.create_task(message.complete(publish={f"{stream}-new": ["x"]}))
    await asyncio.sleep(0)
    call.cancel()
    assert await awaiting.result(stream, "g", message, wait=10) is None
    server.advance(0)
    assert [record.text async for record in awaiting.replay(f"{stream}-new")] == ["x"]


async def test_a_caller_who_times_out_before_sending_may_try_again(server, awaiting, stream):
    await awaiting.declare_group(stream, "g")
    await awaiting.publish_many(stream, ["a", "b"])
    async with awaiting.consume(stream, "g") as messages:
        patient, hasty = await anext(messages), await anext(messages)
        first, second = await asyncio.gather(
            patient.complete(publish={f"{stream}-new": ["a"]}),
            hasty.complete(publish={f"{stream}-new": ["b"]}, timeout=0),
            return_exceptions=True,
        )
        assert (first, type(second)) == (None, tenure.Unavailable)
        await hasty.complete(publish={f"{stream}-new": ["b"]})
    server.advance(0)
    assert [record.text async for record in awaiting.replay(f"{stream}-new")] == ["a", "b"]


async def test_nothing_is_kept_of_hand_ons_however_they_end(awaiting, stream):
    await awaiting.declare_stream(f"{stream}-gone")
    await awaiting.delete_stream(f"{stream}-gone")
    await awaiting.publish_many(stream, ["x"] * 12)
    ways = [("new", None), ("gone", None), ("new", 0)] * 4
    async with awaiting.consume(stream, "g") as messages:
        calls = [
            (await anext(messages)).complete(publish={f"{stream}-{name}": ["x"]}, timeout=timeout)
            for name, timeout in ways
        ]
        answers = await asyncio.gather(*calls, return_exceptions=True)
        assert answers.count(None) == 4
    assert await awaiting.ledger(stream, "g") == Ledger(published=12, ready=8, completed=4)
    assert awaiting._driver().core.settlements.listeners == {}
    del answers

    def kept():
        gc.collect()
        commands = [each for each in gc.get_objects() if type(each) is CompleteCommand]
        return [each for each in commands if each.lease.stream == stream]

    await eventually(lambda: not kept())


@pytest.mark.parametrize("session_ends", [False, True])
def test_a_hand_on_whose_answer_is_lost_is_stored_once(
    server, connect, relay, stream, meanwhile, session_ends
):
    way, direct = relay(server.address), connect(server.address)
    client = connect(way.address)
    client.publish(stream, "job")
    (message,) = client.poll(stream, "g")
    way.lose_replies()
    call = meanwhile(message.complete, publish={stream: ["next"]})
    until(lambda: direct.ledger(stream, "g").completed)
    server.advance(timedelta(days=2 * session_ends))
    way.cut()
    error = call.exception(PATIENCE)
    assert isinstance(error, tenure.OutcomeUnknown) if session_ends else error is None
    assert texts(direct.replay(stream)) == ["job", "next"]


async def test_closing_fails_a_hand_on_that_waits_for_its_stream(server, relay, awaiting, stream):
    way = relay(server.address)
    async with tenure.AsyncClient(way.address) as client:
        (message,) = await lease_many(client, stream, 1)
        call = asyncio.create_task(message.complete(publish={f"{stream}-new": ["x"]}))
        while not client._driver().core.settlements.completions.preparing:
            await asyncio.sleep(0)
        way.go_silent()
        await client.close(timeout=0)
        with pytest.raises(tenure.Unavailable, match="closed"):
            await call
    assert await awaiting.ledger(stream, "g") == Ledger(published=1, inflight=1)
