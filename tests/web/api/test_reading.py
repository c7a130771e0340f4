"""Reading a stream: one record, in pages, and as server-sent events."""

import asyncio
import itertools

import pytest

from tenure import Record
from tenure._web.api import reading
from tests.waiting import PATIENCE, eventually
from tests.web.api.calls import all_pages, events, ok, problem, publish
from tests.web.gateways import gateway_to


def texts(stream_of_events, count):
    return [event["data"]["text"] for event in itertools.islice(stream_of_events, count)]


def test_one_record_is_read_by_its_place(http, stream):
    [receipt] = publish(http, stream, {"text": "one", "id": "i"})
    records = f"/v1/streams/{stream}/records/{receipt['shard']}"

    record = ok(http.get(f"{records}/0"))

    assert (record["text"], record["id"], record["published_at"][-1]) == ("one", "i", "Z")
    problem(http.get(f"{records}/1"), 404, "NOT_FOUND")


def test_a_replay_comes_in_pages_with_each_record_once(http, client, stream):
    client.declare_stream(stream, shards=3)
    client.publish_many(stream, map(str, range(20)))

    pages = all_pages(http, f"/v1/streams/{stream}/records", "records", limit=7)

    assert list(map(len, pages)) == [7, 7, 6]
    assert sorted(int(each["text"]) for page in pages for each in page) == list(range(20))


def test_the_last_page_says_where_to_go_on_from(http, client, stream):
    client.publish(stream, "old")
    last = ok(http.get(f"/v1/streams/{stream}/records"))
    client.publish(stream, "new")

    later = ok(http.get(f"/v1/streams/{stream}/records", params={"cursor": last["position"]}))

    assert (last["next"], [each["text"] for each in later["records"]]) == (None, ["new"])


@pytest.mark.parametrize("listing", ["records", "groups/workers/jobs"])
def test_a_page_is_bounded_in_bytes_with_the_headers_counted(http, client, stream, listing):
    client.declare_group(stream, "workers")
    publish(http, stream, *[{"text": "x" * 10_000, "headers": {"h": "x" * 30_000}}] * 150)

    pages = all_pages(http, f"/v1/streams/{stream}/{listing}", listing.split("/")[-1], limit=1000)

    assert list(map(len, pages)) == [105, 45]


def page_of(http, stream, **query):
    page = ok(http.get(f"/v1/streams/{stream}/records", params=query))
    return [each["text"] for each in page["records"]], page["position"]


async def waiting_page(inside, stream, query):
    """Ask for a page, and return once the request waits."""
    exchange = inside.request("GET", f"/v1/streams/{stream}/records?wait=300&{query}")
    await eventually(
        lambda: any("interrupt_after" in repr(task.get_coro()) for task in asyncio.all_tasks())
    )
    return exchange


@pytest.mark.parametrize("exists", [True, False])
async def test_a_page_with_a_wait_comes_with_the_first_record(inside, client, stream, exists):
    if exists:
        client.declare_stream(stream, shards=3)
        client.publish(stream, "old")
    exchange = await waiting_page(inside, stream, "start=new")

    client.publish(stream, "new")

    status, page = await exchange.reply()
    assert (status, [each["text"] for each in page["records"]]) == (200, ["new"])
    assert page["next"] is None


@pytest.mark.parametrize("exists", [True, False])
async def test_a_waiting_page_ends_when_its_caller_hangs_up(inside, client, stream, exists):
    if exists:
        client.declare_stream(stream)
    exchange = await waiting_page(inside, stream, "start=new")

    exchange.hung_up.set()

    await asyncio.wait_for(exchange.task, PATIENCE)


async def test_a_deleted_stream_ends_a_waiting_page_and_its_cursor(inside, http, client, stream):
    client.declare_stream(stream)
    _, cursor = page_of(http, stream)
    exchange = await waiting_page(inside, stream, f"cursor={cursor}")

    client.delete_stream(stream)

    assert (await exchange.reply())[0] == 404
    reply = http.get(f"/v1/streams/{stream}/records", params={"cursor": cursor, "wait": 0})
    problem(reply, 404, "NOT_FOUND")


def test_a_wait_that_runs_out_gives_an_empty_page_at_the_same_position(http, client, stream):
    client.declare_stream(stream, shards=3)
    _, cursor = page_of(http, stream)

    assert page_of(http, stream, cursor=cursor, wait=0.05) == ([], cursor)


@pytest.mark.parametrize("wait", [0, 0.05])
def test_with_a_wait_a_missing_stream_is_followed_from_its_beginning(http, client, stream, wait):
    problem(http.get(f"/v1/streams/{stream}/records"), 404, "NOT_FOUND")
    nothing, cursor = page_of(http, stream, start="new", wait=wait)
    assert (nothing, stream in [each.name for each in client.streams()]) == ([], False)

    client.publish_many(stream, ["a", "b"])

    assert page_of(http, stream, cursor=cursor, wait=wait)[0] == ["a", "b"]


def test_with_a_wait_each_page_starts_with_another_shard(http, client, stream):
    shards = client.declare_stream(stream, shards=3).shard_ids
    receipts = client.publish_many(stream, map(str, range(30)))
    seen, cursor = [], ""

    for _ in range(15):
        page, cursor = page_of(http, stream, cursor=cursor, wait=0, limit=2)
        seen += map(int, page)

    assert {receipts[number].shard for number in seen[:6]} == set(shards)
    assert sorted(seen) == list(range(30))


async def test_a_page_of_a_backlog_fetches_little_more_than_it_gives(
    inside, client, stream, monkeypatch
):
    for _ in range(100):
        client.publish_many(stream, [b"x" * 100] * 100)
    fetched, unpack = [], Record._unpack

    def counting_unpack(*arguments):
        fetched.extend(records := unpack(*arguments))
        return records

    monkeypatch.setattr(Record, "_unpack", counting_unpack)

    _, page = await inside.request("GET", f"/v1/streams/{stream}/records?limit=500").reply()

    assert (len(page["records"]), page["next"]) == (500, page["position"])
    assert 500 <= len(fetched) <= 1500


def test_events_start_where_they_are_told_to(http, client, stream):
    shard = client.publish_many(stream, ["a", "b"])[0].shard
    firsts = {"beginning": "a", "2001-01-01T00:00:00+01:00": "a", f"{shard}:1": "b", "new": "c"}

    for start, first in firsts.items():
        with events(http, stream, start=start) as received:
            assert next(received)["event"] == "position"
            client.publish(stream, "c")
            assert texts(received, 1) == [first]


def test_any_event_resumes_at_another_gateway_with_no_gap_or_repeat(http, node, client, stream):
    client.declare_stream(stream, shards=3)
    client.publish(stream, "before the start")
    with events(http, stream) as received:
        last_id = next(received)["id"]
    client.publish_many(stream, map(str, range(12)))
    seen = []

    with gateway_to(node.address) as other:
        for gateway in [other.http, http] * 3:
            with events(gateway, stream, last_id) as received:
                _, *records = itertools.islice(received, 3)
            seen += [int(each["data"]["text"]) for each in records]
            last_id = records[-1]["id"]

    assert sorted(seen) == list(range(12))


def test_a_stream_that_does_not_exist_is_waited_for_and_not_created(http, client, stream):
    with events(http, stream) as received:
        first_id = next(received)["id"]
        assert stream not in [each.name for each in client.streams()]
        client.publish_many(stream, ["a", "b"])

        assert next(received)["event"] == "position"
        assert texts(received, 2) == ["a", "b"]
    with events(http, stream, first_id) as received:
        next(received)
        assert texts(received, 1) == ["a"]


def test_a_deleted_stream_ends_its_events_and_their_ids(http, client, stream):
    client.declare_stream(stream, shards=3)
    with events(http, stream) as received:
        resume = {"Last-Event-ID": next(received)["id"]}
        client.delete_stream(stream)
        [last] = received

    assert (last["event"], last["data"]["reason"], "id" in last) == ("problem", "NOT_FOUND", False)
    problem(http.get(f"/v1/streams/{stream}/events", headers=resume), 404, "NOT_FOUND")
    client.declare_stream(stream, shards=3)
    assert http.head(f"/v1/streams/{stream}/events", headers=resume).status_code == 404


def test_resuming_a_stream_that_never_existed_creates_nothing(http, client, stream):
    reply = http.get(f"/v1/streams/{stream}/events", headers={"Last-Event-ID": "00000000-1_0:0"})

    problem(reply, 404, "NOT_FOUND")
    assert stream not in [each.name for each in client.streams()]


async def test_a_slow_reader_holds_the_fetches_back_until_retention_ends_it(inside, client, stream):
    client.publish_many(stream, [b"x" * 500_000] * 24)
    exchange = inside.request("GET", f"/v1/streams/{stream}/events?start=beginning")
    await eventually(exchange.is_blocked)

    client.update_stream(stream, max_age=0.001)
    [shard] = client.declare_stream(stream).shard_ids

    def first_offset():
        sizes = {each.name: each for each in client.streams(with_sizes=True)}
        return sizes[stream].offsets[shard].start

    await eventually(lambda: first_offset() == 24)
    assert await exchange.status() == 200
    chunks = []
    while not (chunk := await exchange.chunk()).startswith(b"event: problem"):
        chunks.append(chunk)
    assert b'"reason":"TRIMMED"' in chunk
    assert sum(map(len, chunks)) < 3 * 2**20


def test_a_records_text_cannot_forge_an_event(http, client, stream):
    forged = "\n\nevent: problem\nid: 0\ndata: {}\r\r\u2028\r\n\r\n"
    client.publish(stream, forged, key=forged, headers={forged: forged})
    client.publish(stream, "next")

    with events(http, stream, start="beginning") as received:
        next(received)
        assert texts(received, 2) == [forged, "next"]


@pytest.mark.parametrize("exists", [True, False])
async def test_a_quiet_stream_gets_comments_until_its_reader_hangs_up(
    inside, client, stream, monkeypatch, exists
):
    monkeypatch.setattr(reading, "KEEP_ALIVE_S", 0.01)
    if exists:
        client.declare_stream(stream)
    exchange = inside.request("GET", f"/v1/streams/{stream}/events")
    await exchange.status()
    await exchange.chunk()

    assert await exchange.chunk() == b": keep-alive\n\n"
    monkeypatch.setattr(reading, "KEEP_ALIVE_S", 300)
    exchange.hung_up.set()
    await asyncio.wait_for(exchange.task, PATIENCE)


def test_a_bad_last_event_id_is_refused(http, stream):
    reply = http.get(f"/v1/streams/{stream}/events", headers={"Last-Event-ID": "17"})

    assert "Last-Event-ID" in problem(reply, 400, "INVALID_ARGUMENT")["detail"]


def test_a_head_request_for_events_ends(http, stream):
    assert http.head(f"/v1/streams/{stream}/events").status_code == 200
    ok(http.get("/healthz"))
