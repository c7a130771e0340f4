import asyncio
import math
from datetime import UTC, datetime, timedelta

import pytest

import tenure
from tenure import Outgoing, Receipt
from tenure._core.publish import publisher
from tenure_proto.routing import route
from tests.client.awaiting import one_client

MIB = 2**20


def test_a_record_comes_back_as_it_was_published(client):
    receipt = client.publish("s", json={"to": "é"}, key="k", id="i", headers={"a": "1", "b": ""})
    assert (receipt.offset, receipt.duplicate) == (0, False)
    [message] = client.poll("s", "g")
    for record in (client.read("s", receipt.shard, 0), *client.replay("s"), message):
        assert (record.stream, record.shard, record.offset) == ("s", receipt.shard, 0)
        assert (record.json(), record.key, record.id) == ({"to": "é"}, "k", "i")
        assert record.headers == {"a": "1", "b": ""}
        assert abs(datetime.now(UTC) - record.published_at) < timedelta(minutes=5)


def test_every_kind_of_payload(client):
    client.publish_many("s", [b"", "é", bytearray(b"a"), memoryview(b"b"), Outgoing(json=None)])
    records = list(client.replay("s"))
    assert [record.text for record in records] == ["", "é", "a", "b", "null"]
    assert (records[0].key, records[0].id, records[0].headers) == (None, None, {})
    assert records[1] == client.read("s", records[1].shard, 1)


def test_a_repeated_id_gives_the_first_offset_also_to_another_client(client, server, connect):
    shard = client.publish("s", "first", id="a").shard
    items = [Outgoing("x", id=each) for each in "bacb"]
    assert connect(server.address).publish_many("s", items) == [
        Receipt(shard, 1, False),
        Receipt(shard, 0, True),
        Receipt(shard, 2, False),
        Receipt(shard, 1, True),
    ]


def test_keys_and_ids_pick_the_shard_and_other_records_spread(client):
    shards = client.declare_stream("s", shards=3).shard_ids
    for text in "abcdef":
        assert client.publish("s", "x", key=text, id="z" + text).shard == route(text, "", shards)
        assert client.publish("s", "x", id=text).shard == route("", text, shards)
    assert {client.publish("s", "x").shard for _ in range(3)} == set(shards)


@one_client
def test_publish_many_takes_more_than_fits_the_window_and_keeps_the_order(client):
    payloads = [b"%d" % n for n in range(40_000)] + [bytes([n]) * 700_000 for n in range(20)]
    # The first call finds the shard. The second knows it, and sends the records in bulk.
    receipts = client.publish_many("s", iter(payloads)) + client.publish_many("s", payloads)
    assert [receipt.offset for receipt in receipts] == list(range(2 * len(payloads)))
    assert [record.payload for record in client.replay("s")] == 2 * payloads
    assert client.publish_many("s", []) == []


@one_client
def test_records_with_the_largest_headers_and_keys_fit_their_batches(client):
    headers = {f"{n:02}": "é" * 255 for n in range(64)}
    items = [Outgoing(b"", key="k" * 1024, id=f"{n:01024}", headers=headers) for n in range(70)]
    assert len(client.publish_many("s", items)) == 70


def test_the_largest_payload_makes_the_round_trip(client):
    payload = bytes(range(256)) * (8 * MIB // 256)
    receipt = client.publish("s", payload)
    assert client.read("s", receipt.shard, 0).payload == payload
    assert client.poll("s", "g")[0].payload == payload
    with pytest.raises(tenure.TooLarge, match=r"8,388,609.*8,388,608"):
        client.publish("s", payload + b"!")


def test_one_bad_item_fails_alone(start_server, connect):
    client = connect(start_server(max_payload=100).address)
    with pytest.raises(tenure.TooLarge, match="2 of 4") as raised:
        client.publish_many("s", ["a", "x" * 101, Outgoing("b", delay=math.nan), "c"])
    kinds = [Receipt, tenure.TooLarge, tenure.InvalidArgument, Receipt]
    assert list(map(type, raised.value.results)) == kinds
    assert [record.text for record in client.replay("s")] == ["a", "c"]
    with pytest.raises(tenure.TooLarge, match="1 of 201"):
        client.publish_many("s", [b"d"] * 100 + [b"x" * 101] + [b"e"] * 100)
    assert len(list(client.replay("s"))) == 202


def test_a_bulk_publish_tells_each_duplicate(client):
    shard = client.publish("s", "first", id="7").shard
    receipts = client.publish_many("s", [Outgoing("x", id=str(n)) for n in range(100)])
    assert receipts[6:9] == [Receipt(shard, 7), Receipt(shard, 0, True), Receipt(shard, 8)]


def test_bulk_and_single_publishes_are_stored_in_the_order_given(server):
    async def publish():
        async with tenure.AsyncClient(server.address) as client:
            await client.publish("s", b"a")
            bulk = client.publish_many("s", [b"c"] * 100)
            await asyncio.gather(client.publish("s", b"b"), bulk, client.publish("s", b"d"))
            return b"".join([record.payload async for record in client.replay("s")])

    assert asyncio.run(publish()) == b"ab" + b"c" * 100 + b"d"


@one_client
def test_a_stream_full_of_unfinished_work_refuses_more(client):
    client.declare_stream("s", max_bytes=MIB)
    client.declare_group("s", "g")
    with pytest.raises(tenure.StreamFull):
        for _ in range(20):
            client.publish("s", bytes(MIB // 4))


@one_client
def test_a_stream_takes_about_max_bytes_however_the_records_are_given(client):
    client.declare_stream("s", max_bytes=100_000)
    client.declare_group("s", "g")
    client.publish("s", b"x")
    with pytest.raises(tenure.StreamFull):
        client.publish_many("s", [bytes(1000)] * 200)
    assert 90 <= client.ledger("s", "g").published <= 100


@one_client
def test_a_key_keeps_its_order_when_only_some_batches_suit_a_new_stream(client, server, connect):
    old, other = client.publish("s", "a").shard, connect(server.address)
    other.delete_stream("s")
    shards = other.declare_stream("s", shards=3).shard_ids
    stays = next(key for key in "abcdefghij" if route(key, "", shards) == old)
    moves = next(key for key in "abcdefghij" if route(key, "", shards) != old)
    items = [Outgoing("x", key=moves), *[Outgoing("x", key=stays)] * 5000]
    assert [each.offset for each in client.publish_many("s", items)[1:]] == list(range(5000))


def test_a_deleted_stream_is_not_brought_back_by_a_publisher(client, server, connect):
    client.publish("s", "a")
    connect(server.address).delete_stream("s")
    with pytest.raises(tenure.NotFound, match="deleted"):
        client.publish("s", "b")


@one_client
def test_a_stream_that_was_idle_is_batched_by_its_new_max_bytes(client):
    client.declare_group("s", "g")
    client.publish("s", b"x")
    client.update_stream("s", max_bytes=100_000)
    with pytest.raises(tenure.StreamFull):
        client.publish_many("s", [bytes(1000)] * 200)
    assert 90 <= client.ledger("s", "g").published <= 100


def test_few_idle_streams_are_remembered(server, monkeypatch):
    monkeypatch.setattr(publisher, "_MIN_STREAMS_TO_PRUNE", 4)
    with tenure.Client(server.address) as client:
        for offset in range(2):
            for number in range(10):
                assert client.publish(f"s{number}", "x").offset == offset
                assert len(client._driver().core.publisher.streams) <= 4


@one_client
def test_a_stale_route_is_replaced_and_the_order_kept(client, server, connect):
    client.declare_stream("s", shards=2)
    client.publish("s", "old")
    other = connect(server.address)
    other.delete_stream("s")
    shards = other.declare_stream("s", shards=3).shard_ids
    receipts = client.publish_many("s", [Outgoing(str(n), key=f"k{n % 50}") for n in range(20_000)])
    for key in range(50):
        places = receipts[key::50]
        assert {receipt.shard for receipt in places} == {route(f"k{key}", "", shards)}
        assert places == sorted(places)
    assert len(list(client.replay("s"))) == 20_000


@one_client
def test_an_ended_session_is_replaced_unseen(client, server):
    client.publish("s", "a")
    server.advance(3600)
    assert [receipt.offset for receipt in client.publish_many("s", ["b"] * 20_000)] == list(
        range(1, 20_001)
    )


def test_bad_input_is_refused_without_a_server(connect, dead_address):
    client = connect(dead_address)
    for arguments, error, cause in [
        ({}, TypeError, "exactly one"),
        ({"payload": b"", "json": None}, TypeError, "exactly one"),
        ({"payload": {"a": 1}}, TypeError, "json="),
        ({"payload": 3}, TypeError, "not int"),
        ({"payload": "\ud800"}, tenure.InvalidArgument, "Unicode"),
        ({"json": math.nan}, tenure.InvalidArgument, "json"),
        ({"json": object()}, TypeError, "JSON"),
        ({"json": 1, "key": 7}, TypeError, "the key"),
        ({"json": 1, "id": "é" * 513}, tenure.TooLarge, "the id has 1,026 bytes"),
        ({"json": 1, "headers": {"a": 1}}, TypeError, "header 'a'"),
        ({"json": 1, "headers": {str(n): "" for n in range(65)}}, tenure.TooLarge, "65 headers"),
        ({"json": 1, "delay": math.nan}, tenure.InvalidArgument, "delay"),
        ({"json": 1, "delay": math.inf}, tenure.InvalidArgument, "delay"),
        ({"json": 1, "delay": timedelta(days=367)}, tenure.InvalidArgument, "366 d"),
        ({"json": 1, "delay": "5s"}, TypeError, "timedelta"),
        ({"json": 1, "timeout": math.nan}, tenure.InvalidArgument, "timeout"),
    ]:
        with pytest.raises(error, match=cause):
            client.publish("s", **arguments)
    with pytest.raises(tenure.InvalidArgument, match="stream name"):
        client.publish("a b", "x")
    with pytest.raises(TypeError, match="not str"):
        client.publish_many("s", "abc")
    with pytest.raises(tenure.InvalidArgument, match="prefetch"):
        client.consume("s", "g", prefetch=0)
    with pytest.raises(tenure.InvalidArgument, match="lease"):
        client.poll("s", "g", lease=0.01)
    with pytest.raises(tenure.InvalidArgument, match="naive"):
        client.subscribe("s", start=datetime.now(UTC).replace(tzinfo=None))
    with pytest.raises(TypeError, match="exactly one"):
        client.redrive_dead("s", "g")
    with pytest.raises(RuntimeError, match="context managers"):
        next(client.consume("s", "g"))
