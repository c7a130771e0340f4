"""`Outgoing.checked`, which prepares a record to be published later."""

from datetime import UTC, datetime, timedelta

import pytest

from tenure import InvalidArgument, Outgoing, TooLarge


def test_it_encodes_the_payload_and_gives_durations_in_seconds():
    given = Outgoing(json=[1], key="k", delay=timedelta(minutes=1), expires=-5, priority=2)

    checked = given.checked("jobs")

    assert checked == Outgoing(b"[1]", key="k", delay=60, expires=0, priority=2)
    assert checked.checked("jobs") == checked


def test_it_keeps_dates_and_copies_what_could_change():
    soon, payload, headers = datetime.now(UTC) + timedelta(hours=1), bytearray(b"x"), {"a": "b"}
    options = {"delay": soon, "expires": soon, "id": "i", "unique": True}

    checked = Outgoing(payload, headers=headers, **options).checked("jobs")
    payload.clear()
    headers.clear()

    assert checked == Outgoing(b"x", headers={"a": "b"}, **options)


def test_it_refuses_what_a_publish_would():
    with pytest.raises(InvalidArgument, match="stream name"):
        Outgoing("x").checked("no spaces")
    with pytest.raises(TooLarge, match="the key"):
        Outgoing("x", key="k" * 1025).checked("jobs")
