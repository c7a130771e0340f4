"""Subscriptions, from each kind of start."""

import time

from tests.conformance.catalogue import scenario
from tests.conformance.driver import refused
from tests.waiting import until


def _texts(records):
    return [each.text for each in records]


@scenario("subscribe.new")
def a_subscription_misses_nothing_once_it_has_returned(stage):
    stage.declare("old")

    records = stage.client.subscribe(stage.stream, "new")
    stage.admin.publish(stage.stream, "new", key="k", id="i", headers={"a": "b"}, priority=3)

    new = records.next()
    assert (new.text, new.key, new.id, new.headers, new.priority) == (
        "new",
        "k",
        "i",
        {"a": "b"},
        3,
    )
    waiting = records.start_next()
    records.close()
    assert waiting.wait() is None


@scenario("subscribe.before-stream")
def a_stream_need_not_exist_yet(stage):
    records = stage.client.subscribe(stage.stream, "new")

    stage.admin.publish_many(stage.stream, ["first", "second"])

    assert _texts(records.take(2)) == ["first", "second"]


@scenario("subscribe.shards")
def each_shards_records_come_once_and_in_order(stage):
    receipts = stage.declare(*["x"] * 1500, shards=3)
    records = stage.client.subscribe(stage.stream, "beginning")
    receipts += stage.admin.publish_many(stage.stream, ["x"] * 30)

    places = [(each.shard, each.offset) for each in records.take(len(receipts))]

    by_shard = sorted(places, key=lambda place: place[0])
    assert by_shard == sorted((each.shard, each.offset) for each in receipts)


@scenario("subscribe.time")
def a_start_may_be_a_time(stage):
    [before] = stage.declare("before")
    published_at = stage.admin.read(stage.stream, before.shard, before.offset).published_at
    start_ms = round(published_at.timestamp() * 1000) + 1
    until(lambda: time.time() * 1000 > start_ms + 1)
    stage.admin.publish(stage.stream, "after")

    assert stage.client.subscribe(stage.stream, {"time_ms": start_ms}).next().text == "after"


@scenario("subscribe.offsets")
def a_start_may_be_offsets_by_shard(stage):
    """A shard that is left out starts at its beginning."""
    stage.declare(shards=3)
    keys = stage.keys_by_shard()
    for key in [*keys.values()] * 3:
        stage.admin.publish(stage.stream, "x", key=key)
    a, b, c = keys

    records = stage.client.subscribe(stage.stream, {"offsets": {a: 2, b: 3}}).take(4)

    assert {(each.shard, each.offset) for each in records} == {(a, 2), (c, 0), (c, 1), (c, 2)}


@scenario("subscribe.stream-deleted")
def a_subscription_ends_with_its_stream_even_if_another_takes_the_name(stage):
    stage.declare("old")
    records = stage.client.subscribe(stage.stream, "beginning")
    records.next()

    stage.admin.delete_stream(stage.stream)
    stage.declare("new", "new")

    with refused("NotFound"):
        records.next()
