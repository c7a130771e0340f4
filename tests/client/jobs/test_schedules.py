from datetime import UTC, datetime, timedelta

import pytest

import tenure

START = datetime(2030, 3, 29, 12, tzinfo=UTC)
"""Berlin's clocks skip from 02:00 to 03:00 on the 31st."""
HOUR = timedelta(hours=1)


@pytest.fixture
def server(start_server):
    return start_server(frozen=True, at=int(START.timestamp()), shards=3)


def slots(client, stream="ticks"):
    texts = [record.headers["tenure-scheduled-for"] for record in client.replay(stream)]
    return sorted(datetime.fromisoformat(text) - START for text in texts)


def test_a_schedule_publishes_its_record_at_each_slot_until_it_is_deleted(server, client):
    client.declare_stream("ticks", shards=3)
    record = {"json": {"a": 1}, "key": "k", "headers": {"h": "v"}, "priority": 3, "expires": 90}
    declared = client.declare_schedule("hourly", "ticks", every=HOUR, **record)
    assert declared == tenure.Schedule(
        "hourly", "ticks", None, 3600, "UTC", b'{"a":1}', "k", {"h": "v"}, 3, 90
    )
    server.advance(3599)
    assert slots(client) == []
    server.advance(1)
    server.advance(HOUR)
    assert slots(client) == [HOUR, 2 * HOUR]
    (message,) = client.poll("ticks", "g", limit=5)
    assert (message.json(), message.key, message.priority) == ({"a": 1}, "k", 3)
    assert message.headers["h"] == "v"
    (listed,) = client.schedules()
    assert listed == declared
    assert (listed.last_at, listed.next_at) == (START + 2 * HOUR, START + 3 * HOUR)
    client.delete_schedule("hourly")
    server.advance(HOUR)
    assert (len(slots(client)), client.schedules()) == (2, [])
    with pytest.raises(tenure.NotFound, match="hourly"):
        client.delete_schedule("hourly")


def test_only_the_latest_missed_slot_fires_and_declaring_again_repeats_none(server, client):
    client.declare_schedule("s", "ticks", cron="0 * * * *")
    server.advance(5 * HOUR)
    client.declare_schedule("s", "ticks", cron="0 * * * *")
    client.declare_schedule("s", "ticks", cron="*/30 * * * *", payload="new")
    server.advance(HOUR / 2)
    assert slots(client) == [5 * HOUR, 5.5 * HOUR]
    assert [record.text for record in client.replay("ticks")] == ["", "new"]


def test_a_daily_time_that_summer_time_skips_fires_once(server, client):
    client.declare_schedule("nightly", "ticks", cron="30 2 * * *", tz="Europe/Berlin")
    for _ in range(6):
        server.advance(12 * HOUR)
    assert [(START + slot).day for slot in slots(client)] == [30, 31, 1]


def test_schedules_are_listed_by_name_and_go_with_their_stream(client):
    for name in "dbca":
        client.declare_schedule(name, f"for-{name}", every=60)
    client.delete_stream("for-c")
    assert [each.name for each in client.schedules()] == ["a", "b", "d"]


def test_a_bad_schedule_is_refused_by_name_and_creates_nothing(client):
    for error, text, given in [
        (tenure.InvalidArgument, "cron", {"cron": "every day"}),
        (tenure.InvalidArgument, "cron", {"cron": "61 * * * *"}),
        (tenure.InvalidArgument, "cron", {"cron": ""}),
        (tenure.InvalidArgument, "Mars/Olympus", {"cron": "* * * * *", "tz": "Mars/Olympus"}),
        (tenure.InvalidArgument, "tz goes only with cron", {"every": 60, "tz": "Asia/Tokyo"}),
        (tenure.InvalidArgument, "every", {"every": 0}),
        (tenure.InvalidArgument, "every", {"every": 0.01}),
        (tenure.InvalidArgument, "every", {"every": float("inf")}),
        (tenure.InvalidArgument, "priority", {"every": 1, "priority": 101}),
        (tenure.InvalidArgument, "expires", {"every": 1, "expires": 0}),
        (tenure.TooLarge, "record", {"every": 1, "payload": b"x" * 40_000}),
        (TypeError, "exactly one of cron and every", {}),
        (TypeError, "exactly one of cron and every", {"cron": "* * * * *", "every": 1}),
        (TypeError, "exactly one of payload and json", {"every": 1, "payload": "x", "json": 1}),
        (TypeError, "cron", {"cron": 5}),
        (TypeError, "tz", {"every": 1, "tz": UTC}),
        (TypeError, "expires", {"every": 1, "expires": START}),
    ]:
        with pytest.raises(error, match=text):
            client.declare_schedule("s", "ticks", **given)
    assert client.schedules() == client.streams() == []
