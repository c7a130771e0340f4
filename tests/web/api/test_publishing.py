"""Publishing, and what a record keeps on its way through."""

import base64
from datetime import UTC, datetime, timedelta

import pytest

import tenure
from tenure._web.api import batches
from tests.web.api.calls import JSON, group_of, ok, poll, problem, publish

MARKUP = "<script>alert('x')</script>\r\n\u2028&\"\0"


@pytest.mark.parametrize(
    "text", ["null", str(2**200 + 1), "0.1", "1.0", "1e-07", "-0.0", '{"a":[1,2.5,null,true]}']
)
def test_a_json_payload_is_stored_as_it_was_given(http, client, stream, text):
    body = f'{{"records": [{{"json": {text}}}]}}'
    [receipt] = ok(http.post(f"/v1/streams/{stream}/records", content=body, headers=JSON))[
        "receipts"
    ]

    assert client.read(stream, receipt["shard"], receipt["offset"]).text == text


def test_a_payload_comes_back_as_text_if_it_is_utf8_and_else_as_base64(http, stream):
    binary, readable = (base64.b64encode(each).decode() for each in (b"\xff\0", "é".encode()))
    publish(http, stream, {"base64": binary}, {"base64": readable}, {"text": ""})

    forms = [
        {form: message[form] for form in ("text", "base64") if form in message}
        for message in poll(http, stream, limit=3)
    ]
    assert forms == [{"base64": binary}, {"text": "é"}, {"text": ""}]


def test_markup_comes_back_as_data(http, stream):
    fields = {"text": MARKUP, "key": MARKUP, "id": MARKUP, "headers": {MARKUP: MARKUP}}
    publish(http, stream, fields)
    [message] = poll(http, stream)
    failure = {"token": message["token"], "verb": "fail", "reason": MARKUP, "traceback": MARKUP}
    ok(http.post("/v1/settlements", json={"settlements": [failure]}))

    reply = http.get(f"{group_of(stream)}/dead-letters", params={"reason": MARKUP, "key": MARKUP})

    [letter] = ok(reply)["letters"]
    assert {name: message[name] for name in fields} == fields
    assert (letter["reason"], letter["traceback"]) == (MARKUP, MARKUP)
    assert reply.headers["x-content-type-options"] == "nosniff"


def test_a_repeated_id_is_stored_once(http, stream):
    first, second = publish(http, stream, {"text": "a", "id": "x"}, {"text": "b", "id": "x"})

    assert second == first | {"duplicate": True}


def repeat(http, stream, *records, first_sent=1):
    body = {"records": records, "first_sent": first_sent}
    return http.post(f"/v1/streams/{stream}/records?timeout=10", json=body)


def test_a_repeat_publishes_only_the_records_with_ids(http, client, stream):
    records = [{"text": "a", "id": "a"}, {"text": "b"}, {"text": "c", "id": "c"}]
    first, _ = publish(http, stream, *records[:2])

    again, unknown, new = problem(repeat(http, stream, *records), 504, "OUTCOME_UNKNOWN")["results"]

    assert (again, new["duplicate"]) == (first | {"duplicate": True}, False)
    assert (unknown["problem"]["reason"], unknown["problem"]["declined"]) == (
        "OUTCOME_UNKNOWN",
        True,
    )
    assert [record.text for record in client.replay(stream)] == ["a", "b", "c"]


@pytest.mark.parametrize(("window", "first_sent"), [(0, 0), (10, 0), (60, 45), (60, 1e300)])
def test_a_repeat_that_could_outlast_the_window_stores_nothing(
    http, client, stream, window, first_sent
):
    client.declare_stream(stream, dedupe_window=window)

    reply = repeat(http, stream, {"text": "", "id": "a"}, first_sent=first_sent)

    [result] = problem(reply, 504, "OUTCOME_UNKNOWN")["results"]
    assert "dedupe window" in result["problem"]["detail"]
    assert result["problem"]["declined"]
    assert list(client.replay(stream)) == []


def test_a_repeat_that_overtakes_its_first_try_creates_the_stream(http, stream):
    [receipt] = ok(repeat(http, stream, {"text": "", "id": "a"}))["receipts"]

    assert publish(http, stream, {"text": "", "id": "a"}) == [receipt | {"duplicate": True}]


def test_a_refused_repeat_says_that_the_first_try_may_have_been_stored(http, client, stream):
    client.declare_stream(stream)
    client.delete_stream(stream)

    reply = repeat(http, stream, {"text": "", "id": "a"}, {"text": "", "id": "b"})

    assert problem(reply, 404, "NOT_FOUND")["detail"].count("first try may have stored") == 1


def test_delays_and_expiries_take_seconds_or_times(http, client, stream):
    client.declare_group(stream, "workers")
    now = datetime.now(UTC)
    east = (now + timedelta(hours=3)).strftime("%Y-%m-%dT%H:%M:%S+02:00")
    publish(
        http,
        stream,
        {"text": "", "delay": 3600, "expires": 7200.5},
        {"text": "", "delay": east, "expires": (now + timedelta(hours=2)).isoformat()},
    )

    jobs = list(client.peek(stream, "workers", "delayed"))

    def hours(moment):
        return round((moment - now) / timedelta(hours=1), 1)

    assert [(hours(job.deadline), hours(job.location.expires_at)) for job in jobs] == [(1, 2)] * 2


def test_a_higher_priority_is_leased_first(http, stream):
    publish(
        http, stream, {"text": "low"}, {"text": "high", "priority": 9, "id": "i", "unique": True}
    )

    assert [(each["text"], each["priority"]) for each in poll(http, stream)] == [("high", 9)]


@pytest.mark.parametrize(
    ("record", "status", "named"),
    [
        ({}, 400, "exactly one of json, text and base64"),
        ({"json": None, "text": ""}, 400, "exactly one of json, text and base64"),
        ({"base64": "a"}, 400, "base64"),
        ({"base64": "é==="}, 400, "base64"),
        ({"text": 1}, 400, "text"),
        ({"text": "", "dealy": 1}, 400, "dealy' is unknown"),
        ({"text": "", "delay": "2030-01-01T00:00:00"}, 400, "with an offset"),
        ({"text": "", "delay": "60"}, 400, "seconds, or an RFC 3339 time"),
        ({"text": "", "delay": True}, 400, "seconds, or an RFC 3339 time"),
        ({"text": "", "delay": 10**9}, 400, "delay"),
        ({"text": "", "expires": 10**400}, 400, "expires"),
        ({"text": "", "priority": 101}, 400, "100"),
        ({"text": "", "unique": True}, 400, "unique needs an id"),
        ({"text": "", "key": "k" * 1025}, 413, "1,024"),
        ({"text": "", "headers": {str(n): "" for n in range(65)}}, 413, "64"),
    ],
)
def test_one_bad_record_keeps_all_from_being_sent(http, client, stream, record, status, named):
    reply = http.post(f"/v1/streams/{stream}/records", json={"records": [{"text": "ok"}, record]})

    detail = problem(reply, status, "TOO_LARGE" if status == 413 else "INVALID_ARGUMENT")["detail"]
    assert named in detail
    assert "records[1]" in detail
    assert stream not in [each.name for each in client.streams()]


def test_when_only_some_are_stored_the_problem_says_which(http, client, stream):
    records = [{"text": "small"}, {"text": "x" * (8 * 2**20 + 1)}]

    reply = http.post(f"/v1/streams/{stream}/records", json={"records": records})

    stored, refused = problem(reply, 504, "OUTCOME_UNKNOWN")["results"]
    assert client.read(stream, stored["shard"], stored["offset"]).text == "small"
    assert (refused["problem"]["status"], refused["problem"]["reason"]) == (413, "TOO_LARGE")


def test_when_none_is_stored_the_problem_has_the_reason(http, client, stream):
    client.declare_stream(stream)
    client.delete_stream(stream)

    reply = http.post(f"/v1/streams/{stream}/records", json={"records": [{"text": ""}] * 2})

    problem(reply, 404, "NOT_FOUND")


@pytest.mark.parametrize(
    ("second", "status"), [(tenure.OutcomeUnknown, 504), (tenure.StreamFull, 503)]
)
def test_a_batch_is_certainly_not_stored_only_if_every_record_is(second, status):
    failure = batches.failure("records", [tenure.Unavailable("no leader"), second("why")])

    assert (failure.status, len(failure.results)) == (status, 2)


def test_a_name_of_dots_is_written_after_a_tilde(http, client):
    [receipt] = publish(http, "~..", {"text": "up"})

    assert client.read("..", receipt["shard"], 0).text == "up"
