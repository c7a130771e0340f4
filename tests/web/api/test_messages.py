"""Polling and settling."""

import asyncio
import gc
from datetime import UTC, datetime

import pytest

import tenure
from tenure._core.consume.lease_window import LeaseWindow
from tenure_proto.limits import MAX_OFFSET
from tests.waiting import eventually, until
from tests.web.api.calls import (
    group_of,
    ok,
    poll,
    problem,
    publish,
    settle,
    settlement,
    unread_request,
)
from tests.web.gateways import gateway_to

SETTLED = {"status": "settled"}


def test_a_job_is_published_polled_and_completed(http, stream):
    receipts = publish(http, stream, {"json": {"to": "ada"}, "key": "k", "headers": {"a": "b"}})
    [message] = poll(http, stream, limit=5, wait=5, lease=60)

    assert receipts == [{"shard": message["shard"], "offset": 0, "duplicate": False}]
    assert (message["text"], message["key"], message["attempts"]) == ('{"to":"ada"}', "k", 1)
    assert settle(http, settlement(message)) == [{"status": "settled"}]
    assert settle(http, settlement(message)) == [{"status": "lease_lost", "state": "acked"}]
    group = ok(http.get(group_of(stream)))
    assert (group["name"], group["lease"], group["ledger"]["completed"]) == ("workers", 30, 1)


def test_a_message_has_the_length_of_its_lease(http, client, stream):
    client.declare_group(stream, "workers", lease=90)
    publish(http, stream, {"text": ""}, {"text": ""})

    assert [poll(http, stream, lease=lease)[0]["lease"] for lease in (None, 12.5)] == [90, 12.5]


@pytest.fixture
def message(http, stream):
    publish(http, stream, {"text": "job"})
    return poll(http, stream)[0]


def located(client, stream, message):
    return client.locate(stream, "workers", message["shard"], message["offset"])


@pytest.mark.parametrize(
    ("verb", "fields", "state", "attempts", "minutes"),
    [
        ("retry", {"reason": "why"}, "ready", 1, None),
        ("retry_after", {"delay": 600, "reason": "why"}, "delayed", 1, 10),
        ("fail", {"reason": "why", "traceback": "where"}, "dead", 1, None),
        ("release", {}, "ready", 0, None),
        ("release", {"delay": 600}, "delayed", 0, 10),
        ("extend", {"duration": 1200}, "inflight", 1, 20),
    ],
)
def test_each_verb(http, client, stream, message, verb, fields, state, attempts, minutes):
    assert settle(http, settlement(message, verb, **fields)) == [SETTLED]

    job = located(client, stream, message)
    assert (job.state, job.attempts) == (state, attempts)
    assert (job.reason, job.traceback) == (fields.get("reason"), fields.get("traceback"))
    assert minutes == (job.deadline and round((job.deadline - datetime.now(UTC)).seconds / 60))


def test_a_completion_keeps_a_result_and_hands_records_on_once(http, client, stream, message):
    done = settlement(
        message, result={"json": [1]}, publish={f"{stream}.next": [{"text": "on", "key": "k"}]}
    )

    assert settle(http, done, done) == [SETTLED, {"status": "lease_lost", "state": "acked"}]
    assert client.result(stream, "workers", tenure.Receipt(message["shard"], 0)) == b"[1]"
    handed_on = until(lambda: list(client.replay(f"{stream}.next")))
    assert [(each.text, each.key) for each in handed_on] == [("on", "k")]


def test_tokens_of_several_shards_settle_together_at_another_gateway(http, node, client, stream):
    client.declare_stream(stream, shards=3)
    receipts = publish(http, stream, *[{"text": ""}] * 6)
    shards = {each["shard"] for each in receipts}
    messages = [each for shard in shards for each in poll(http, stream, limit=6, shard=shard)]

    with gateway_to(node.address) as other:
        results = settle(other.http, *map(settlement, messages))

    assert (len(shards), results) == (3, [SETTLED] * 6)
    assert client.ledger(stream, "workers").completed == 6


def test_each_message_of_a_batch_has_its_own_fields(http, stream):
    blank = {"key": None, "id": None, "headers": {}, "priority": 0}
    records = [
        {"text": "a", "key": "k", "priority": 1},
        {"base64": "/w==", "id": "i"},
        {"text": "c", "headers": {"h": "v"}},
    ]
    publish(http, stream, *records)
    page = ok(http.get(f"/v1/streams/{stream}/records"))["records"]

    for shown in (page, poll(http, stream, limit=3)):
        names = {*blank, "text", "base64"}
        given = [{name: each[name] for name in names & each.keys()} for each in shown]
        assert given == [blank | record for record in records]


def test_interleaved_leases_and_verbs_each_get_their_own_result(http, client, stream):
    publish(http, stream, *[{"text": ""}] * 8)
    leases = [poll(http, stream, limit=4) for _ in range(2)]
    messages = [each for pair in zip(*leases, strict=True) for each in pair][::-1]
    settle(http, settlement(messages[2], "fail"), settlement(messages[5]))

    results = settle(http, *map(settlement, messages, ["complete"] * 6 + ["fail", "release"]))

    lost = {index: each["state"] for index, each in enumerate(results) if each != SETTLED}
    assert lost == {2: "dead", 5: "acked"}
    ledger = client.ledger(stream, "workers")
    assert (ledger.completed, ledger.dead, ledger.ready) == (5, 2, 1)


def test_the_most_that_a_request_holds_is_paged_polled_and_settled(http, stream):
    publish(http, stream, *[{"text": ""}] * 4096)

    page = ok(http.get(f"/v1/streams/{stream}/records?limit=4096"))
    messages = poll(http, stream, limit=4096)

    assert (len(page["records"]), page["next"]) == (4096, None)
    assert settle(http, *map(settlement, messages)) == [SETTLED] * 4096


def test_an_offset_outside_its_lease_fails_no_settlement_beside_it(http, message):
    forged = {"token": f"{message['token'].partition('.')[0]}.{MAX_OFFSET}"}

    lost, settled = settle(http, settlement(forged), settlement(message))

    assert (lost["status"], settled) == ("lease_lost", SETTLED)


def test_the_settlements_of_one_token_are_applied_in_order(http, client, stream):
    publish(http, stream, {"text": ""}, {"text": ""})
    first, second = poll(http, stream, limit=2)
    hand_on = settlement(first, publish={f"{stream}.unmade": [{"text": ""}]})

    results = settle(
        http, hand_on, settlement(second, "fail"), settlement(second), settlement(first, "fail")
    )

    assert [each.get("state") for each in results] == [None, None, "dead", "acked"]


def test_the_settlements_that_are_left_at_the_timeout_are_not_sent(http, message):
    body = {"settlements": [settlement(message, "extend", duration=60)] * 4096}

    reply = http.post("/v1/settlements?timeout=0.02", json=body)

    assert reply.json().get("results", [{"problem": reply.json()}])[-1]["problem"]["status"] == 503


async def test_of_two_requests_with_one_token_only_one_is_told_settled(inside, message):
    body = {"settlements": [settlement(message, "extend", duration=60)]}
    await inside.request("POST", "/v1/settlements", body).reply()

    body = {"settlements": [settlement(message)]}
    both = [inside.request("POST", "/v1/settlements", body) for _ in range(2)]

    statuses = [(await each.reply())[1]["results"][0]["status"] for each in both]
    assert statuses == ["settled", "lease_lost"]


def test_a_refused_hand_on_is_told_apart_from_the_settlements_beside_it(http, client, stream):
    client.declare_stream(gone := f"{stream}.gone")
    client.delete_stream(gone)
    publish(http, stream, {"text": ""}, {"text": ""})
    first, second = poll(http, stream, limit=2)
    settlements = [settlement(first), settlement(second, publish={gone: [{"text": ""}]})]

    reply = http.post("/v1/settlements", json={"settlements": settlements})

    settled, refused = problem(reply, 504, "OUTCOME_UNKNOWN")["results"]
    assert (settled, refused["problem"]["reason"]) == (SETTLED, "NOT_FOUND")
    assert settle(http, settlement(second)) == [SETTLED]


def test_a_hand_on_to_a_full_stream_leaves_its_message_unsettled(http, client, stream):
    client.declare_stream(stream, max_bytes=2**20)
    client.declare_group(stream, "workers")
    record = {"text": "x" * 60_000}
    until(lambda: http.post(f"/v1/streams/{stream}/records", json={"records": [record]}).is_error)
    [message] = poll(http, stream)
    settlements = [settlement(message, publish={stream: [record] * 4})]

    problem(http.post("/v1/settlements", json={"settlements": settlements}), 507, "STREAM_FULL")
    assert settle(http, settlement(message)) == [SETTLED]


@pytest.mark.parametrize(
    "bad",
    [
        {"token": "nonsense", "verb": "complete"},
        {"token": "fffffff-1-1-1.0", "verb": "complete"},
        {"token": "0-1-1-1.0", "verb": "ack"},
        {"token": "0-1-1-1.0", "verb": "extend"},
        {"token": "0-1-1-1.0", "verb": "complete", "delay": 1},
        {"token": "0-1-1-1.0", "verb": "complete", "result": {}},
        {"token": "0-1-1-1.0", "verb": "complete", "publish": {"a b": [{"text": ""}]}},
    ],
)
def test_one_bad_settlement_keeps_all_from_being_sent(http, client, stream, message, bad):
    reply = http.post("/v1/settlements", json={"settlements": [settlement(message), bad]})

    problem(reply, 400, "INVALID_ARGUMENT")
    assert located(client, stream, message).state == "inflight"


async def test_forged_tokens_make_no_links(inside):
    forged = [{"token": f"{shard:x}-1-1-1.0", "verb": "complete"} for shard in range(3, 500)]

    status, _ = await inside.request("POST", "/v1/settlements", {"settlements": forged}).reply()

    assert (status, list(inside.core.links)) == (400, [])


def test_a_token_of_no_lease_is_lost(http):
    forged = {"token": "0-fffff-1-1.0", "verb": "complete"}

    assert settle(http, forged) == [{"status": "lease_lost", "state": None}]


def test_a_lease_is_not_renewed(http, stream):
    publish(http, stream, {"text": ""})
    [first] = poll(http, stream, lease=0.1)

    [second] = poll(http, stream, wait=10)

    assert second["attempts"] == 2
    assert settle(http, settlement(first, "fail")) == [
        {"status": "lease_lost", "state": "inflight"}
    ]


async def test_the_gateway_keeps_no_memory_of_a_lease(inside, http, stream):
    publish(http, stream, {"text": ""})

    exchange = inside.request("POST", f"{group_of(stream)}/poll")
    _, reply = await exchange.reply()
    await exchange.task

    def windows():
        gc.collect()
        found = [each for each in gc.get_objects() if type(each) is LeaseWindow]
        return [each for each in found if each._options.stream == stream]

    assert len(reply["messages"]) == 1
    await eventually(lambda: not windows())


def test_a_reply_is_bounded_in_bytes_and_the_rest_is_released(http, client, stream):
    client.declare_stream(stream, shards=3)
    client.publish_many(stream, [b"x" * 2**20] * 9)

    messages = poll(http, stream, limit=9)

    assert 1 <= len(messages) <= 4
    until(lambda: client.ledger(stream, "workers").inflight == len(messages))
    assert {job.attempts for job in client.peek(stream, "workers")} == {0}


def test_a_wait_past_the_limit_is_an_error_that_names_it(http, stream):
    reply = http.post(f"{group_of(stream)}/poll", json={"wait": 301})

    assert "300" in problem(reply, 400, "INVALID_ARGUMENT")["detail"]


def test_a_poll_whose_caller_hangs_up_stops_waiting(gateway, client, stream):
    client.declare_group(stream, "workers")
    with unread_request(gateway, "POST", f"{group_of(stream)}/poll", '{"wait": 300}'):
        until(lambda: client.consumers(stream, "workers"))

    until(lambda: not client.consumers(stream, "workers"))
    client.publish(stream, b"")
    assert [each["attempts"] for each in poll(gateway.http, stream)] == [1]


async def test_a_hang_up_at_any_moment_after_the_grant_releases_it(
    inside, client, stream, monkeypatch
):
    admit, loop = LeaseWindow.admit, asyncio.get_running_loop()

    def hang_up_after(turns):
        if turns:
            loop.call_soon(hang_up_after, turns - 1)
        else:
            exchange.hung_up.set()

    def admit_and_count_down(*arguments):
        admit(*arguments)
        hang_up_after(turns)

    monkeypatch.setattr(LeaseWindow, "admit", admit_and_count_down)
    client.publish(stream, b"")
    turns = 0
    while True:
        exchange = inside.request("POST", f"{group_of(stream)}/poll", {"lease": 600})
        await exchange.task
        if exchange.answered_in_time:
            break
        await eventually(lambda: client.ledger(stream, "workers").ready)
        turns += 1

    assert turns > 1
    assert [each["attempts"] for each in (await exchange.reply())[1]["messages"]] == [1]


async def test_two_thousand_polls_wait_together(inside, client, stream):
    client.declare_group(stream, "workers")
    await inside.request("POST", f"{group_of(stream)}/poll").reply()
    polls = [inside.request("POST", f"{group_of(stream)}/poll", {"wait": 300}) for _ in range(2000)]
    await eventually(lambda: client.ledger(stream, "workers").consumers == 2000)

    client.publish_many(stream, [b""] * 2000)

    offsets = [(await each.reply())[1]["messages"][0]["offset"] for each in polls]
    assert sorted(offsets) == list(range(2000))
