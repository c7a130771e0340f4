"""Schedules as they are replaced, moved and deleted, and through outages."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

import tenure
from tenure_proto import limits, routing
from tests.cluster.wire import refusal
from tests.waiting import until

MIDNIGHT = datetime(2025, 10, 24, tzinfo=UTC)


@pytest.fixture
def node(start_server, tmp_path):
    return start_server(frozen=True, at=int(MIDNIGHT.timestamp()), data_dir=tmp_path / "node")


@pytest.fixture
def client(node):
    with tenure.Client(node.address) as client:
        yield client


def slot(record):
    return datetime.fromisoformat(record.headers[limits.SCHEDULED_FOR])


def fired(client, stream):
    """The slots in a stream, as seconds since midnight."""
    return sorted((slot(each) - MIDNIGHT).total_seconds() for each in client.replay(stream))


def test_declaring_again_keeps_the_slots_unless_the_timing_changes(node, client):
    for payload in ("old", "old", "new"):
        client.declare_schedule("report", "jobs", every=10, payload=payload)
        node.advance(7)
    client.declare_schedule("report", "jobs", every=4, payload="sooner")
    node.advance(9)
    assert fired(client, "jobs") == [10, 20, 25, 29]
    assert [each.text for each in client.replay("jobs")] == ["old", "new", "sooner", "sooner"]
    [schedule] = client.schedules()
    assert (schedule.last_at - MIDNIGHT, schedule.next_at - MIDNIGHT) == (
        timedelta(seconds=29),
        timedelta(seconds=33),
    )


def test_a_schedule_that_moves_to_another_key_fires_each_slot_once_on_its_shard(node, client):
    shard_ids = client.declare_stream("jobs", shards=3).shard_ids
    for key in "abcdef":
        client.declare_schedule("report", "jobs", cron="* * * * *", key=key)
        node.advance(60)
    assert fired(client, "jobs") == [60, 120, 180, 240, 300, 360]
    places = {each.key: each.shard for each in client.replay("jobs")}
    assert places == {key: routing.route(key, "", shard_ids) for key in "abcdef"}
    assert len(set(places.values())) > 1


def test_a_schedule_goes_with_the_stream_that_it_has_moved_to(node, client):
    for name in ("moved", "left"):
        client.declare_schedule(name, "first", every=10)
    node.advance(10)
    client.declare_schedule("moved", "second", every=10)
    first, second = client.streams()
    assert first.shard_ids != second.shard_ids
    client.delete_stream("first")
    node.advance(10)
    assert ([each.name for each in client.schedules()], fired(client, "second")) == (
        ["moved"],
        [20],
    )

    client.delete_stream("second")
    client.declare_stream("second")
    node.advance(10)
    assert (client.schedules(), fired(client, "second")) == ([], [])
    with pytest.raises(tenure.NotFound):
        client.delete_schedule("moved")


def test_a_repeated_deletion_spares_a_schedule_that_was_declared_since(node, client, wire):
    for every in (1, 10):
        client.declare_schedule("report", "jobs", every=every)
        wire.jobs("DeleteSchedule", name="report", request_id="once")
    node.advance(10)
    assert fired(client, "jobs") == [10]
    wire.jobs("DeleteSchedule", name="report")
    assert refusal(wire.jobs, "DeleteSchedule", name="report").reason == "NOT_FOUND"


def test_schedules_are_bounded_and_each_removal_makes_room(client, monkeypatch):
    def declare(name, stream):
        client.declare_schedule(name, stream, every=60)

    monkeypatch.setattr(limits, "MAX_SCHEDULES_PER_STREAM", 2)
    monkeypatch.setattr(limits, "MAX_SCHEDULES", 3)
    monkeypatch.setattr("tenure_cluster.api.schedules._SCHEDULES_PER_PAGE", 1)
    for name, stream in ["ax", "bx", "cy", "ax"]:
        declare(name, stream)
    with pytest.raises(tenure.TenureError, match="stream has 3 schedules; the limit is 2"):
        declare("c", "x")
    with pytest.raises(tenure.TenureError, match="cluster has 4 schedules; the limit is 3"):
        declare("d", "z")
    assert [stream.name for stream in client.streams()] == ["x", "y"]
    declare("a", "y")
    declare("c", "x")
    client.delete_schedule("b")
    client.delete_stream("y")
    for name, stream in ["dx", "ez"]:
        declare(name, stream)
    assert [each.name + each.stream for each in client.schedules()] == ["cx", "dx", "ez"]


def test_an_outage_that_ends_in_a_repeated_hour_fires_only_the_latest_slot(
    node, client, start_server, tmp_path
):
    client.declare_schedule("nightly", "jobs", cron="30 2 * * *", tz="Europe/Berlin")
    node.__exit__()
    # In Berlin it is 02:15 for the second time.
    back = MIDNIGHT + timedelta(days=2, hours=1, minutes=15)
    node = start_server(frozen=True, at=int(back.timestamp()), data_dir=tmp_path / "node")
    for hours in (1, 24):
        node.advance(timedelta(hours=hours))
    with tenure.Client(node.address) as client:
        slots = [slot(each).isoformat() for each in client.replay("jobs")]
    assert slots == ["2025-10-26T00:30:00+00:00", "2025-10-27T01:30:00+00:00"]


def test_a_killed_leader_neither_skips_nor_doubles_a_slot(cluster):
    def goes_on():
        now = datetime.now(UTC)
        for stream in ("near", "far"):
            until(lambda at=stream: any(slot(each) > now for each in client.replay(at)))

    with tenure.Client(cluster.address) as client:
        client.declare_schedule("far", "near", every=3600)
        for name in ("near", "far"):  # The second stays on its shard, which hands its records on.
            client.declare_schedule(name, name, every=0.1)
        goes_on()
        far, near = client.streams()
        assert near.shard_ids != far.shard_ids
        cluster.kill(until(lambda: client.status().shards[near.shard_ids[0]].leader))
        goes_on()
        for stream in ("near", "far"):
            slots = map(slot, client.replay(stream))
            assert {after - before for before, after in pairwise(slots)} == {timedelta(seconds=0.1)}
