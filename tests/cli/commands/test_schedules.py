"""`tenure schedule`."""

from datetime import UTC, datetime

import pytest

from tests.commands import tenure
from tests.waiting import until

NOON = int(datetime(2030, 1, 1, 12, tzinfo=UTC).timestamp())


@pytest.fixture
def server(start_server, monkeypatch):
    node = start_server(frozen=True, at=NOON)
    monkeypatch.setenv("TENURE_ADDRESS", node.address)
    return node


def test_a_schedule_shows_its_record_and_its_next_and_last_runs(server, client):
    timing = ("--cron", "0 2 * * *", "--tz", "Europe/Berlin")
    record = ("go\x1b", "--key", "k\n", "--header", "a=b", "--priority", -2, "--expires", "1h")
    declared = tenure("schedule", "declare", "nightly", "reports", *record, *timing).rows
    assert declared == [
        *("schedule nightly", "stream reports", "when 0 2 * * * in Europe/Berlin"),
        *("next run 2030-01-02T01:00:00Z", "last run -", r"key k\n", "headers a=b"),
        *("priority -2", "expires 1h", r"payload go\x1b"),
    ]
    assert tenure("schedule", "show", "nightly").rows == declared
    server.advance(13 * 3600)
    [fired] = until(lambda: list(client.replay("reports")))
    assert (fired.text, fired.key, fired.priority) == ("go\x1b", "k\n", -2)
    assert tenure("schedule", "list").rows == [
        "SCHEDULE STREAM WHEN NEXT RUN LAST RUN",
        "nightly reports 0 2 * * * in Europe/Berlin 2030-01-03T01:00:00Z 2030-01-02T01:00:00Z",
    ]
    assert tenure("schedule", "show", "nightly", "--json").json == {
        "name": "nightly",
        "stream": "reports",
        "cron": "0 2 * * *",
        "every": None,
        "tz": "Europe/Berlin",
        "payload": "go\x1b",
        "payload_base64": None,
        "key": "k\n",
        "headers": {"a": "b"},
        "priority": -2,
        "expires": 3600,
        "next_at": "2030-01-03T01:00:00.000Z",
        "last_at": "2030-01-02T01:00:00.000Z",
    }


def test_schedules_are_replaced_listed_by_stream_and_deleted_after_a_yes(server):
    def listed(*stream):
        return [(s["name"], s["every"]) for s in tenure("schedule", "list", "--json", *stream).json]

    for name, stream, every in (("a", "x", "1m"), ("b", "y", "1h"), ("a", "x", "5m")):
        assert (
            f"when every {every}"
            in tenure("schedule", "declare", name, stream, "--every", every).rows
        )
    assert (listed(), listed("y")) == ([("a", 300), ("b", 3600)], [("b", 3600)])
    assert "no stream 'z'" in tenure("schedule", "list", "z").complaint()
    assert "delete schedule 'a' (every 5m)" in tenure("schedule", "delete", "a").complaint(2)
    assert tenure("schedule", "delete", "a", typed="n\n").status == 1
    assert tenure("schedule", "delete", "a", typed="y\n").out == "Deleted schedule a.\n"
    assert listed() == [("b", 3600)]
    for command in (["show"], ["delete"], ["delete", "--yes"]):
        assert "no schedule 'a'" in tenure("schedule", *command, "a").complaint()


def test_a_bad_timing_is_refused_by_name_and_creates_nothing(client):
    for options, cause in (
        (("--cron", "0 25 * * *"), "cron is '0 25 * * *'"),
        (("--cron", "nightly\x1b"), r"cron is 'nightly\x1b'"),
        (("--cron", ""), "cron is ''"),
        (("--cron", "@daily", "--tz", "Berlin"), "tz is 'Berlin'"),
        (("--every", 0), "every is 0 s"),
        (("--every", "1m", "--expires", 0), "expires is 0"),
    ):
        assert cause in tenure("schedule", "declare", "a", "x", *options).complaint(2)
    assert client.streams() == []
    assert tenure("schedule", "list").err == "There are no schedules.\n"
