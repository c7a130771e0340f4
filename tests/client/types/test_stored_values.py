"""Whatever a program can store through plain gRPC, the library and the command can read."""

from contextlib import closing

import pytest

from tenure import Client, Conflict
from tenure_cluster.catalog import declarations
from tenure_proto import limits
from tenure_proto.v1.commands_pb2 import Append, Command
from tenure_proto.v1.records_pb2 import Batch, Headers, Outgoing
from tests.cluster.wire import RawLink, Wire, refusal
from tests.commands import tenure

NOW_IN_MICROSECONDS = 1_800_000_000_000_000
OUT_OF_RANGE_MS = [NOW_IN_MICROSECONDS, 2**63 - 1, -(2**63), limits.MIN_TIME_MS - 1]
TWICE = {"offsets": [{"shard": 0, "offset": 1}, {"shard": 0, "offset": 2}]}
ODD_TEXT = "\0\x1b[2J[/b]%s{0}\n\u202e\uffff\U0010ffff"


@pytest.fixture
def wire(server):
    with closing(Wire(server.address)) as wire:
        yield wire


@pytest.fixture
def library(server):
    with Client(server.address) as client:
        yield client


def at(time_ms):
    return {"position": {"time_ms": time_ms}}


def run_commands(server, *lines):
    for line in lines:
        for form in ([], ["--json"]):
            printed = tenure(*line.split(), *form, "--address", server.address).out
            assert not set(printed) & set("\0\x1b\u202e"), line


def test_a_start_that_no_client_could_show_is_refused(wire):
    for time_ms in (*OUT_OF_RANGE_MS, limits.MAX_TIME_MS + 1):
        refused = refusal(wire.declare_group, "s", "g", start=at(time_ms))
        assert (refused.reason, "milliseconds" in refused.message) == ("INVALID_ARGUMENT", True)
    assert "shard 0 twice" in refusal(wire.declare_group, "s", "g", start=TWICE).message
    assert wire.streams() == []


def test_a_start_that_the_release_stored_can_be_listed_and_its_group_updated(
    server, wire, library, monkeypatch
):
    library.publish_many("s", list("abc"))
    with monkeypatch.context() as as_in_the_release:
        as_in_the_release.setattr(declarations, "check_group", declarations.check_stored_group)
        for number, time_ms in enumerate(OUT_OF_RANGE_MS):
            wire.declare_group("s", f"g{number}", start=at(time_ms))
        wire.declare_group("s", "twice", start=TWICE)
    *by_time, twice = library.groups("s")
    assert [group.start.year for group in by_time] == [9999, 9999, 1, 1]
    assert twice.start == {0: library.poll("s", "twice")[0].offset}
    assert library.update_group("s", "g0", lease=5).lease == 5
    run_commands(server, "group list", "group show s g0", "group show s g2", "top --limit 1")


def test_settings_at_their_limits_can_be_read_and_used(server, wire, library):
    most = {"max_bytes": limits.MAX_OFFSET, "dedupe_window_ms": limits.MAX_DELAY_MS}
    wire.declare_stream("most", max_age_ms=100 * limits.MAX_DELAY_MS, **most)
    wire.declare_stream("least", shards=3, max_age_ms=1, max_bytes=1, dedupe_window_ms=1)
    far = {"offsets": [{"shard": 0, "offset": limits.MAX_OFFSET}, {"shard": 2**32 - 1}]}
    wire.declare_group("new", "far", start=far, max_attempts=limits.MAX_ATTEMPTS)
    wire.declare_group("most", "first", start=at(limits.MIN_TIME_MS), lease_ms=limits.MAX_LEASE_MS)
    wire.declare_group("most", "last", start=at(limits.MAX_TIME_MS), lease_ms=limits.MIN_LEASE_MS)
    wire.declare_group("most", "unset", start={"position": {"new": False}})
    library.publish("most", "x")
    assert [len(library.poll("most", group.name)) for group in library.groups("most")] == [1] * 3
    run_commands(
        server,
        *("stream list", "stream show most", "stream show least", "group list", "top --limit 1"),
        *("group show new far", "group show most first", "group show most last"),
    )


def test_records_and_reasons_of_any_text_can_be_read(server, wire, library):
    headers = {"": "", ODD_TEXT: ODD_TEXT, "traceparent": ODD_TEXT}
    odd = Outgoing(payload=b"\xff" + ODD_TEXT.encode(), key=ODD_TEXT, id=ODD_TEXT, headers=headers)
    [receipt] = wire.publish("s", odd)
    wire.publish("s", Outgoing(delay_ms=limits.MAX_DELAY_MS))
    link = RawLink(wire, receipt.shard)
    repeated = Batch(version=1, payload_sizes=[0], headers=[Headers(pairs=["a", "1", "a", "2"])])
    unknown_field = b"\xf8\x07\x01"
    link.write(
        1, Command(append=Append(stream="s", batch=repeated.SerializeToString() + unknown_field))
    )
    [failed] = wire.poll("s", "g")
    wire.settle(failed.token, "FAIL", reason=ODD_TEXT * 1000)
    attach = {"stream": "s", "group": "g"}
    link.send(
        demands=[{"consumer": ODD_TEXT, "attach": attach, "record_limit": 1, "byte_limit": 1}]
    )
    link.next_of("deliveries")

    assert [record.headers for record in library.replay("s")] == [headers, {}, {"a": "2"}]
    assert library.read("s", receipt.shard, 2).headers == {"a": "2"}
    assert [letter.reason[: len(ODD_TEXT)] for letter in library.dead_letters("s", "g")] == [
        ODD_TEXT
    ]
    assert library.locate("s", "g", receipt.shard, 2).holder == ODD_TEXT
    run_commands(
        server,
        *("tail s --no-follow", "dead list s g", "dead show s g", "consume s other --wait 0"),
        *(f"locate s g {offset}" for offset in range(3)),
    )
    link.call.cancel()


def test_a_conflict_with_a_long_start_is_reported(start_server):
    shards = 170  # Enough for the refusal to pass the 16 KiB that gRPC accepts by default.
    with Client(start_server(shards=shards).address) as client:
        client.declare_stream("s", shards=shards)
        client.declare_group("s", "g", start=dict.fromkeys(range(shards), limits.MAX_OFFSET))
        with pytest.raises(Conflict, match="start never changes"):
            client.declare_group("s", "g", start=dict.fromkeys(range(shards), 2**61), timeout=5)
