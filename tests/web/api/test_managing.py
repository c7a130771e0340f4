"""Streams, groups, jobs, dead letters, schedules and the cluster's status."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import tenure
from tests.waiting import until
from tests.web.api.calls import (
    JSON,
    all_pages,
    group_of,
    ok,
    poll,
    problem,
    publish,
    settle,
    settlement,
)


def job_at(stream, receipt):
    return f"{group_of(stream)}/jobs/{receipt['shard']}/{receipt['offset']}"


def post(http, path, **body):
    return ok(http.post(path, json=body))


def test_a_stream_is_declared_changed_measured_and_deleted(http, stream):
    path = f"/v1/streams/{stream}"
    declared = ok(http.put(path, json={"shards": 2, "max_age": 60.5}))
    problem(http.put(path, json={"max_age": 1}), 409, "CONFLICT")
    changed = ok(http.patch(path, json={"max_bytes": 2**30, "dedupe_window": 5}))
    [receipt] = publish(http, stream, {"text": "abc"})
    found = ok(http.get(path))

    assert (declared["shards"], declared["max_age"]) == (2, 60.5)
    assert changed == declared | {"max_bytes": 2**30, "dedupe_window": 5}
    assert found["offsets"][str(receipt["shard"])] == {"first": 0, "end": 1}
    assert found["size_bytes"] > 0
    assert found in ok(http.get("/v1/streams", params={"with_sizes": True}))["streams"]
    assert http.delete(path).status_code == 204
    problem(http.get(path), 404, "NOT_FOUND")


def test_a_group_is_declared_changed_and_deleted(http, client, stream):
    group = group_of(stream)
    settings = {"lease": 5, "max_attempts": 2, "start": "new", "rate": "20/s", "fair": True}

    declared = ok(http.put(group, json=settings))
    changed = ok(http.patch(group, json={"rate": 0, "max_inflight": 3, "keep_results": 9}))

    assert {name: declared[name] for name in settings} == settings
    assert (changed["rate"], changed["max_inflight"], changed["keep_results"]) == (None, 3, 9)
    assert {name: ok(http.get(group))[name] for name in changed} == changed
    assert client.groups(stream)[0].max_inflight == 3
    assert http.delete(group).status_code == 204
    problem(http.get(group), 404, "NOT_FOUND")


def test_lists_by_name_come_in_pages(http, client, stream):
    for name in "abcde":
        client.declare_group(stream, name)
        client.declare_group(f"{stream}-{name}", "only")
    client.publish(stream, b"")

    groups = all_pages(http, f"/v1/streams/{stream}/groups", "groups", limit=2)
    streams = all_pages(http, "/v1/streams", "streams", limit=2)
    ledgers = all_pages(http, "/v1/ledgers", "ledgers", limit=2)
    [own] = all_pages(http, "/v1/ledgers", "ledgers", stream=stream)

    assert [[each["name"] for each in page] for page in groups] == [["a", "b"], ["c", "d"], ["e"]]
    assert [each["name"] for page in streams for each in page] == [s.name for s in client.streams()]
    listed = [(each["stream"], each["group"]) for page in ledgers for each in page]
    assert listed == sorted(client.ledgers())
    assert [each["ledger"]["ready"] for each in own] == [1] * 5


def test_a_group_is_paused_sent_back_resumed_and_purged(http, stream):
    group = group_of(stream)
    shard = publish(http, stream, *[{"text": text} for text in "abc"])[0]["shard"]
    settle(http, *map(settlement, poll(http, stream, limit=3)))
    problem(http.post(f"{group}/seek", json={"start": "beginning"}), 409, "CONFLICT")

    assert ok(http.post(f"{group}/pause", headers=JSON))["paused"]
    assert http.post(f"{group}/seek", json={"start": {shard: 1}}).status_code == 204
    assert poll(http, stream) == []
    assert not post(http, f"{group}/resume")["paused"]
    assert poll(http, stream)[0]["text"] == "b"
    assert post(http, f"{group}/purge", before="2001-01-01T00:00:00Z") == {"count": 0}
    assert post(http, f"{group}/purge") == {"count": 1}


def test_consumers_are_listed(http, client, stream):
    with client.consume(stream, "workers"):
        [consumer] = until(lambda: ok(http.get(f"{group_of(stream)}/consumers"))["consumers"])

        assert consumer["name"] == client.consumers(stream, "workers")[0].name


def test_jobs_are_listed_by_state_and_key_in_pages(http, client, stream):
    client.declare_stream(stream, shards=3)
    publish(http, stream, *[{"json": n, "key": str(n % 5)} for n in range(11)])
    publish(http, stream, {"text": "later", "delay": 600})
    [leased] = poll(http, stream)

    def listed(**query):
        pages = all_pages(http, f"{group_of(stream)}/jobs", "jobs", limit=3, **query)
        return sorted(job["text"] for page in pages for job in page)

    assert listed() == sorted({str(n) for n in range(11)} - {leased["text"]})
    assert listed(state="inflight") == [leased["text"]]
    assert listed(state="delayed") == ["later"]
    assert set(listed(key="1")) == {"1", "6"} - {leased["text"]}
    problem(http.get(f"{group_of(stream)}/jobs?cursor=x"), 400, "INVALID_ARGUMENT")


def test_a_job_is_found_rescheduled_and_cancelled(http, client, stream):
    client.declare_group(stream, "workers")
    [receipt] = publish(http, stream, {"text": "", "id": "a/b c", "delay": 600})
    job = job_at(stream, receipt)

    found = ok(http.get(f"{group_of(stream)}/find", params={"id": "a/b c"}))

    assert (found["state"], job_at(stream, found)) == ("delayed", job)
    assert post(http, f"{job}/reschedule", delay=0) == {"changed": True}
    assert ok(http.get(job))["state"] == "ready"
    assert [post(http, f"{job}/cancel")["changed"] for _ in range(2)] == [True, False]
    assert ok(http.get(f"{job}/result"))["reason"] == "cancelled"


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({}, {"state": "completed", "result": None}),
        ({"result": {"text": ""}}, {"state": "completed", "result": {"text": ""}}),
        ({"result": {"base64": "/w=="}}, {"state": "completed", "result": {"base64": "/w=="}}),
        ({"verb": "fail", "reason": "no"}, {"state": "failed", "reason": "no", "traceback": None}),
    ],
)
def test_a_result_is_a_state_and_can_be_waited_for(http, stream, fields, outcome):
    publish(http, stream, {"text": ""})
    [message] = poll(http, stream)
    result = f"{job_at(stream, message)}/result"

    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(http.get, result, params={"wait": 20})
        assert ok(http.get(result, params={"wait": 0.05})) == {"state": "unfinished"}
        settle(http, settlement(message, **fields))

    assert ok(waiting.result()) == outcome


@pytest.fixture
def dead(http, client, stream):
    """Six dead letters: those at even offsets for one reason, and the first two with one key."""
    client.publish_many(stream, [tenure.Outgoing(b"", key=str(n // 2)) for n in range(6)])
    for message in client.poll(stream, "workers", limit=6):
        message.fail("odd" if message.offset % 2 else "even")
    return f"{group_of(stream)}/dead-letters"


def test_dead_letters_are_listed_and_counted(http, dead):
    def offsets(**query):
        pages = all_pages(http, dead, "letters", limit=2, **query)
        return [letter["offset"] for page in pages for letter in page]

    summary = ok(http.get(f"{dead}/summary", params={"limit": 1}))

    assert (offsets(), offsets(reason="odd"), offsets(key="0")) == ([*range(6)], [1, 3, 5], [0, 1])
    assert summary["total"] == 6
    assert [(each["reason"], each["letters"]) for each in summary["reasons"]] == [("even", 3)]


@pytest.mark.parametrize(("verb", "state"), [("redrive", "ready"), ("discard", "discarded")])
def test_dead_letters_are_taken_by_place_by_filter_or_all(http, client, stream, dead, verb, state):
    place = {"shard": ok(http.get(dead))["letters"][0]["shard"], "offset": 4}
    selections = [
        {"died_by": "2001-01-01T00:00:00Z"},
        {"letters": [place]},
        {"reason": "odd", "key": "0"},
        {"reason": "odd"},
        {"all": True},
    ]

    counts = [post(http, f"{dead}/{verb}", **each)["count"] for each in selections]

    assert counts == [0, 1, 1, 2, 2]
    assert getattr(client.ledger(stream, "workers"), state) == 6


def test_an_unclear_selection_takes_no_letter(http, client, stream, dead):
    for selection in [{}, {"all": False}, {"reason": None}, {"all": True, "reason": "odd"}]:
        problem(http.post(f"{dead}/discard", json=selection), 400, "INVALID_ARGUMENT")

    assert client.ledger(stream, "workers").dead == 6


def test_a_schedule_is_declared_run_listed_and_deleted(http, stream):
    path = f"/v1/schedules/{stream}"
    record = {"key": "k", "headers": {"a": "b"}, "priority": 3, "expires": 60}

    declared = ok(http.put(path, json={"stream": stream, "every": 0.1, "json": 7, **record}))
    [message] = poll(http, stream, wait=10)
    replaced = ok(http.put(path, json={"stream": stream, "cron": "0 9 * * *", "tz": "Asia/Tokyo"}))
    found = ok(http.get(path))

    assert {name: declared[name] for name in record} == record
    assert (message["text"], message["key"], replaced["text"]) == ("7", "k", "")
    assert found["next_at"].endswith("T00:00:00Z")
    assert found in ok(http.get("/v1/schedules"))["schedules"]
    assert http.delete(path).status_code == 204
    problem(http.get(path), 404, "NOT_FOUND")
    problem(http.put(path, json={"stream": stream}), 400, "INVALID_ARGUMENT")


def test_a_page_of_schedules_is_bounded_in_bytes(http, client, stream):
    for number in range(30):  # JSON takes six bytes for each of these.
        client.declare_schedule(f"{stream}.{number}", stream, every=3600, payload=b"\0" * 30_000)

    assert list(map(len, all_pages(http, "/v1/schedules", "schedules"))) == [24, 6]


def test_the_status_is_the_clients(http, client):
    status = ok(http.get("/v1/status"))

    assert status["cluster_id"] == client.status().cluster_id
    assert [shard["leader"] for shard in status["shards"]] == [status["nodes"][0]["name"]] * 3
