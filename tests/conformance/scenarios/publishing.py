"""Publishing one record and many, with each option."""

import random
import threading
import time
from datetime import UTC, datetime

import pytest

from tenure_proto.routing import route
from tenure_proto.units import MIB
from tests.conformance.catalogue import scenario
from tests.conformance.driver import record, refused
from tests.conformance.stage import GROUP, LONG_MS
from tests.waiting import PATIENCE, until

TEXT = 'Zoë "\\\n\0 \N{PACKAGE}'


def _now_ms():
    return round(time.time() * 1000)


@scenario("publish.bytes")
def payloads_come_back_byte_for_byte(stage):
    payloads = [b"", b"\xff\xfe\0", bytes(range(256)), b"\xed\xa0\x80", b"\xef\xbb\xbfBOM"]
    payloads += [TEXT.encode(), b'{"big": 12345678901234567890, "one": 1.0 }']
    stage.declare()

    receipts = [stage.client.publish(stage.stream, each) for each in payloads]

    assert [(each.offset, each.duplicate) for each in receipts] == [
        (offset, False) for offset in range(len(payloads))
    ]
    assert stage.stored() == payloads
    assert [each.payload for each in stage.client.poll(stage.stream, GROUP, limit=9)] == payloads
    records = stage.client.subscribe(stage.stream, "beginning").take(len(payloads))
    assert [each.payload for each in records] == payloads


@scenario("publish.fields")
def a_message_has_what_it_was_published_with(stage):
    """Nothing is declared first: the calls create the stream and the group."""
    headers = {"trace": TEXT, "Zoë": "", "__proto__": "x"}
    fields = {"key": TEXT, "id": "id/1", "headers": headers, "priority": -7}
    before_ms = _now_ms()
    receipt, _ = stage.client.publish_many(stage.stream, [record("full", **fields), record("bare")])

    bare, full = stage.client.poll(stage.stream, GROUP, limit=2)

    assert {name: getattr(full, name) for name in fields} == fields
    assert (full.shard, full.offset, full.attempts) == (receipt.shard, receipt.offset, 1)
    assert before_ms - 1 <= full.published_at_ms <= _now_ms() + 1
    assert (bare.key, bare.id, bare.headers, bare.priority) == (None, None, {}, 0)


@scenario("publish.duplicate")
def a_repeated_id_is_stored_once(stage):
    first = stage.client.publish(stage.stream, "a", id="a")

    receipts = stage.client.publish_many(stage.stream, [record(each, id=each) for each in "bacb"])

    assert [(each.offset - first.offset, each.duplicate) for each in receipts] == [
        (1, False),
        (0, True),
        (2, False),
        (1, True),
    ]
    assert stage.stored() == [b"a", b"b", b"c"]


@scenario("publish.unique")
def a_unique_id_is_a_duplicate_while_its_job_is_unfinished(stage):
    stage.admin.declare_stream(stage.stream, dedupe_window=0)
    stage.declare()

    def is_duplicate():
        return stage.client.publish(stage.stream, "x", id="a", unique=True).duplicate

    assert [is_duplicate(), is_duplicate()] == [False, True]
    stage.client.settle(stage.lease_one(), "complete")
    assert not is_duplicate()


@scenario("publish.delay")
def a_delay_is_a_duration_or_a_time(stage):
    stage.declare()
    due_ms = _now_ms() + LONG_MS
    delays = [{"delay_ms": LONG_MS}, {"due_at_ms": due_ms}]
    delays += [{"delay_ms": -1000}, {"due_at_ms": _now_ms() - 1000}]

    receipts = [stage.client.publish(stage.stream, "x", **each) for each in delays]

    places = list(map(stage.locate, receipts))
    assert [each.state for each in places] == ["delayed", "delayed", "ready", "ready"]
    for place in places[:2]:
        assert place.deadline.timestamp() == pytest.approx(due_ms / 1000, abs=PATIENCE)


@scenario("publish.expiry")
def an_expiry_is_a_duration_or_a_time(stage):
    stage.declare()
    end_ms = _now_ms() + LONG_MS
    expiries = [{"expires_in_ms": LONG_MS}, {"expires_at_ms": end_ms}]
    expiries += [{"expires_in_ms": -1000}, {"expires_at_ms": _now_ms() - 1000}]
    stage.client.publish_many(stage.stream, [record("x", **each) for each in expiries])
    until(lambda: stage.ledger().discarded == 2)

    messages = stage.client.poll(stage.stream, GROUP, limit=4)

    assert [each.offset for each in messages] == [0, 1]
    for message in messages:
        left = stage.locate(message).expires_at - datetime.now(UTC)
        assert left.total_seconds() == pytest.approx(LONG_MS / 1000, abs=PATIENCE)


@scenario("publish.priority")
def a_higher_priority_runs_first(stage):
    stage.declare()
    stage.client.publish_many(
        stage.stream, [record("x", priority=each) for each in (0, -9, 100, 5)]
    )

    messages = stage.client.consume(stage.stream, GROUP).take(4)

    assert [each.priority for each in messages] == [100, 5, 0, -9]


@scenario("publish.many")
def more_than_one_request_holds_is_stored_in_order(stage):
    payloads = [b"%d" % number + b"." * 500 for number in range(10_000)]

    receipts = stage.client.publish_many(stage.stream, list(map(record, payloads)))

    assert [each.offset for each in receipts] == list(range(len(payloads)))
    assert stage.stored() == payloads
    assert stage.client.publish_many(stage.stream, []) == []


@scenario("publish.routing")
def keys_and_ids_choose_the_shard_by_the_protocols_hash(stage):
    stage.declare(shards=3)
    shards = stage.admin.declare_stream(stage.stream).shard_ids
    texts = [f"{TEXT}{number}" for number in range(20)]
    given = [(text, "") for text in texts] + [("", text) for text in texts] + [("a", "b")]
    records = [
        record("x", **{name: text for name, text in (("key", key), ("id", id)) if text})
        for key, id in given
    ]

    receipts = stage.client.publish_many(stage.stream, records)

    assert [each.shard for each in receipts] == [route(key, id, shards) for key, id in given]
    assert {stage.client.publish(stage.stream, "x").shard for _ in range(40)} == set(shards)


@scenario("publish.largest")
def the_largest_payload_goes_there_and_back(stage):
    payloads = [b"small", random.Random(0).randbytes(8 * MIB), b"\0" * (3 * MIB)]
    stage.declare()

    stage.client.publish_many(stage.stream, list(map(record, payloads)))

    for source in (
        stage.client.consume(stage.stream, GROUP),
        stage.client.subscribe(stage.stream, "beginning"),
    ):
        assert [hash(each.payload) for each in source.take(3)] == list(map(hash, payloads))


@scenario("publish.refused")
def bad_input_gets_a_typed_error_that_names_the_cause(stage):
    stage.declare()
    for cause, kinds, options in [
        ("payload", ["TooLarge"], {"payload": bytes(8 * MIB + 1)}),
        ("key", ["TooLarge", "InvalidArgument"], {"key": "k" * 2000}),
        ("priority", ["InvalidArgument"], {"priority": 101}),
        ("id", ["InvalidArgument"], {"unique": True}),
        ("name", ["InvalidArgument"], {"stream": "no spaces?"}),
    ]:
        with refused(*kinds) as error:
            stage.client.publish(**{"stream": stage.stream, "payload": "x"} | options)
        assert cause in error.value.message.lower()
    with refused("InvalidArgument"):
        stage.client.publish("", "x")
    with refused("InvalidArgument", "NotFound"):
        stage.client.publish(f"other/../{stage.stream}", "x")
    assert stage.stored() == []


@scenario("publish.partly-stored")
def the_error_says_what_became_of_each_record(stage):
    records = [record("first"), record(bytes(8 * MIB + 1)), record("last")]

    with refused("TooLarge", "OutcomeUnknown") as error:
        stage.client.publish_many(stage.stream, records)

    first, large, last = error.value.results
    assert large == "TooLarge"
    assert (first.offset, last.offset) == (0, 1)
    assert stage.stored() == [b"first", b"last"]


@scenario("publish.stream-full")
def a_full_stream_refuses(stage):
    stage.admin.declare_stream(stage.stream, max_bytes=MIB)
    stage.declare()

    with refused("StreamFull"):
        for _ in range(8):
            stage.client.publish(stage.stream, b"x" * (MIB // 2))


@scenario("publish.dot-names")
def names_that_a_url_would_resolve_stay_names(stage):
    receipt = stage.client.publish("..", stage.stream)

    assert stage.admin.read("..", receipt.shard, receipt.offset).text == stage.stream
    [message] = stage.client.poll("..", ".")
    stage.client.settle(message, "complete")
    assert message.text == stage.stream


@scenario("publish.stream-replaced")
def a_stream_that_is_declared_anew_is_routed_anew(stage):
    stage.client.publish(stage.stream, "old")
    stage.admin.delete_stream(stage.stream)
    stage.declare(shards=3)

    for shard, key in stage.keys_by_shard().items():
        assert stage.client.publish(stage.stream, "new", key=key).shard == shard


def _publish_while_held_up(stage, records):
    """Start a publish for each record while nothing gets through, and then let all through.

    Return the calls, and how often the stream was named on the wire, as each request does once.
    """
    flowing, sent = threading.Event(), bytearray()

    def gate(data, inbound):
        flowing.wait(PATIENCE)
        sent.extend(data if inbound else b"")

    stage.declare()
    client = stage.connect([stage.relay(new_gate=lambda: gate).address])
    flowing.set()
    client.publish(stage.stream, "first")
    flowing.clear()
    sent.clear()
    calls = [client.start_publish(stage.stream, **each) for each in records]
    client.catch_up()
    flowing.set()
    kinds = [call.kind() for call in calls]
    return kinds, sent.count(stage.stream.encode())


@scenario("publish.shared-requests")
def concurrent_publishes_share_requests(stage):
    payloads = [b"%d" % number for number in range(500)]

    kinds, requests = _publish_while_held_up(stage, [{"payload": each} for each in payloads])

    assert set(kinds) == {"ok"}
    assert 1 <= requests <= len(payloads) / 10
    assert sorted(stage.stored()[1:]) == sorted(payloads)


@scenario("publish.bad-neighbour")
def a_bad_record_fails_no_other_callers(stage):
    records = [{"payload": str(number)} for number in range(20)]
    records[5]["key"] = "k" * 2000
    records[12]["delay_ms"] = 400 * 24 * 3600 * 1000

    kinds, _ = _publish_while_held_up(stage, records)

    assert [index for index, kind in enumerate(kinds) if kind != "ok"] == [5, 12]
    assert {kinds[5], kinds[12]} <= {"InvalidArgument", "TooLarge"}
    assert len(set(stage.stored())) == len(stage.stored()) == 1 + 18
