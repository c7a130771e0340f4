"""The slots of schedules, above all where a zone's clocks change."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from tenure_cluster import timing
from tenure_proto.refusals import RefusedError
from tenure_proto.units import DAY_MS, HOUR_MS, MINUTE_MS
from tenure_proto.v1.settings_pb2 import Timing

# A zone, a date on which its clocks change, and a time of day that is then skipped or repeated.
CHANGES = [
    ("Europe/Berlin", "2025-03-30", "02:30"),
    ("Europe/Berlin", "2025-10-26", "02:30"),
    ("Europe/Berlin", "2025-10-26", "02:00"),
    ("Australia/Lord_Howe", "2025-10-05", "02:15"),  # By half an hour.
    ("Australia/Lord_Howe", "2025-04-06", "01:45"),
    ("Antarctica/Troll", "2025-03-30", "01:30"),  # By two hours.
    ("Antarctica/Troll", "2025-10-26", "02:30"),
    ("America/Havana", "2025-03-09", "00:00"),  # At midnight.
    ("America/Havana", "2025-11-02", "00:30"),
    ("America/Santiago", "2025-04-05", "23:30"),
    ("Pacific/Chatham", "2025-09-28", "03:00"),  # At a quarter to three.
    ("Pacific/Chatham", "2025-04-06", "03:00"),
]


def as_ms(text, zone=UTC):
    return int(datetime.fromisoformat(text).replace(tzinfo=zone).timestamp() * 1000)


def slots_between(when, start_ms, end_ms):
    slots = [timing.first_ms(when, start_ms)]
    while slots[-1] < end_ms:
        slots.append(timing.next_ms(when, slots[-1]))
    return slots


@pytest.fixture(params=CHANGES, ids=" ".join)
def change(request):
    """A daily timing, and the moment at which it would fire by the clocks before the change."""
    zone, date, time = request.param
    hour, minute = time.split(":")
    return Timing(cron=f"{minute} {hour} * * *", tz=zone), as_ms(f"{date}T{time}", ZoneInfo(zone))


def test_a_daily_time_fires_once_on_each_day(change):
    when, at_ms = change
    slots = slots_between(when, at_ms - 2 * DAY_MS, at_ms + 2 * DAY_MS)
    dates = [datetime.fromtimestamp(each / 1000, ZoneInfo(when.tz)).date() for each in slots]
    assert {after - before for before, after in pairwise(dates)} == {timedelta(days=1)}
    assert [each for each in slots if at_ms - 2 * HOUR_MS <= each <= at_ms]


@pytest.mark.parametrize("cron", [None, "0,30 0-3,23 * * *", "*/20 * * * *"])
def test_a_declare_or_the_end_of_an_outage_at_any_moment_finds_the_same_slots(change, cron):
    when, at_ms = change
    when.cron = cron or when.cron
    slots = slots_between(when, at_ms - 3 * DAY_MS, at_ms + 2 * DAY_MS)
    for minute_ms in range(at_ms - 3 * HOUR_MS, at_ms + 4 * HOUR_MS, 15 * MINUTE_MS):
        for now_ms in (minute_ms - 1, minute_ms, minute_ms + 1):
            assert timing.first_ms(when, now_ms) == min(each for each in slots if each > now_ms)
            latest_ms = timing.latest_ms(when, slots[0], now_ms)
            assert latest_ms == max(each for each in slots if each <= now_ms)


def test_a_line_for_every_hour_goes_on_through_a_change(change):
    when, at_ms = change
    when.cron = "*/15 * * * *"
    slots = slots_between(when, at_ms - DAY_MS, at_ms + DAY_MS)
    assert {after - before for before, after in pairwise(slots)} == {15 * MINUTE_MS}


def test_an_interval_keeps_its_phase_through_an_outage():
    when = Timing(every_ms=700)
    assert (timing.first_ms(when, 50), timing.next_ms(when, 750)) == (750, 1450)
    assert [timing.latest_ms(when, 750, now_ms) for now_ms in (750, 7749, 7750)] == [
        750,
        7050,
        7750,
    ]


@pytest.mark.parametrize(
    ("cron", "first"),
    [
        ("@weekly", "2025-01-05T00:00:00+00:00"),
        ("0 9 * * mon-fri", "2025-01-01T09:00:00+00:00"),
        ("0 0 29 2 *", "2028-02-29T00:00:00+00:00"),
        ("0 0 L * *", "2025-01-31T00:00:00+00:00"),
    ],
)
def test_a_cron_line_has_its_usual_meaning(cron, first):
    assert timing.as_text(timing.first_ms(Timing(cron=cron), as_ms("2025-01-01"))) == first


@pytest.mark.parametrize(
    ("cron", "words"),
    [
        ("", "five fields"),
        ("@reboot", "five fields"),
        ("0 0 2 * * *", "five fields"),
        ("60 * * * *", "bad minute"),
        ("*/0 * * * *", "bad minute"),
        ("\x1b[2J * * * *", "bad minute"),
        ("0 0 30 2 *", "bad day-of-month"),
        ("0 0 * * 5L/2", "bad day-of-week"),
        ("0 0 */31 2 1#5", "would never fire"),
        ("0," * 9999, "19,998 characters; the limit is 200"),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_a_bad_cron_line_is_refused_by_name(cron, words):
    with pytest.raises(RefusedError, match=f"^cron .*{words}") as caught:
        timing.first_ms(Timing(cron=cron), 0)
    assert caught.value.message.isprintable()


@pytest.mark.parametrize(
    "tz",
    [
        *("Mars/Olympus", "Europe", "europe/berlin", " ", "\0", "é", "+02:00"),
        *("localtime", "posixrules", "tzdata.zi", "__init__/x", "../UTC", "/UTC", "./UTC"),
        *("a/" * 100, "x" * 9999),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_a_bad_zone_is_refused_by_name(tz):
    with pytest.raises(RefusedError, match=r"^tz (is|has) ") as caught:
        timing.first_ms(Timing(cron="@daily", tz=tz), 0)
    assert caught.value.message.isprintable()
