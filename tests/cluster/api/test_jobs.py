"""The unary calls of the Jobs service, from a client that has only the generated stubs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tenure_proto import limits, routing
from tenure_proto.v1.admin_pb2 import (
    DeleteGroupRequest,
    DeleteStreamRequest,
    GroupRequest,
    SweepRequest,
)
from tenure_proto.v1.broker_pb2 import SettleResult
from tenure_proto.v1.jobs_pb2 import ResultResponse
from tenure_proto.v1.records_pb2 import DEAD, DELAYED, INFLIGHT, READY, Outgoing
from tests.cluster.wire import JOBS, RawLink, refusal
from tests.waiting import until

NAMES = {"stream": "jobs", "group": "workers"}
GROUP = {"stream": "jobs", "name": "workers"}
TOKEN = "0-2-1-1.0"
MOST = 2**64 - 1


@pytest.fixture(autouse=True)
def group(wire):
    wire.declare_group("jobs", "workers")


def payloads(messages):
    return [each.record.payload for each in messages]


def test_publish_takes_priorities_dates_expiries_and_unique_ids(node, wire):
    now_ms = node.server.node.clocks.wall_ms()
    unique = {"payload": b"unique", "id": "u", "controls": {"unique": True}}
    records = [
        unique,
        {"payload": b"urgent", "controls": {"priority": 9}},
        {"payload": b"brief", "controls": {"expires_in_ms": 1000}},
        {"payload": b"dated", "controls": {"due_at_ms": now_ms + 3_601_000}},
    ]
    wire.jobs("Publish", stream="jobs", records=records)
    node.advance(3600)
    assert wire.jobs("Publish", stream="jobs", records=[unique]).receipts[0].duplicate
    leased = wire.poll(**NAMES, limit=9)
    assert payloads(leased) == [b"urgent", b"unique"]
    assert (leased[0].record.priority, leased[0].age_ms) == (9, 3_600_000)
    node.advance(1)
    assert payloads(wire.poll(**NAMES, limit=9)) == [b"dated"]
    assert wire.ledger(**NAMES).expired == 1


def test_limits_and_a_pause_hold_for_polls_and_no_declare_resumes(wire):
    wire.jobs("DeclareGroup", **GROUP, settings={"max_inflight": 2})
    wire.publish("jobs", b"a", b"b", b"c")
    first, _ = wire.poll(**NAMES, limit=9)
    wire.jobs("UpdateGroup", **GROUP, settings={"paused": True})
    wire.settle(first.token, "COMPLETE")
    assert wire.declare_group("jobs", "workers").settings.paused
    assert not wire.poll(**NAMES)
    wire.jobs("UpdateGroup", **GROUP, settings={"paused": False})
    assert payloads(wire.poll(**NAMES, limit=9)) == [b"c"]


def test_complete_keeps_its_result_and_hands_on_by_key_only_once(node, wire):
    shard_ids, keys = wire.declare_stream("wide", shards=3).shard_ids, "abcdefgh"
    wire.publish("jobs", b"a")
    [job] = wire.poll(**NAMES)
    publish = [
        {"stream": "wide", "records": [{"key": key} for key in keys]},
        {"stream": "new", "records": [{"payload": b"note"}]},
    ]
    for result in (b"first", b"second"):
        settled = wire.jobs("Complete", token=job.token, result=result, publish=publish)
        assert (settled.status == SettleResult.SETTLED) == (result == b"first")
    node.advance(0)
    assert wire.jobs("GetResult", **NAMES).result == b"first"
    assert payloads(wire.poll("new", "readers", limit=9)) == [b"note"]
    for shard in shard_ids:
        arrived = [each.record.key for each in wire.poll("wide", "readers", shard=shard, limit=99)]
        assert arrived == [key for key in keys if routing.route(key, "", shard_ids) == shard]


def test_a_result_says_how_a_job_ended_until_it_is_forgotten(node, wire):
    wire.publish("jobs", *[b""] * 5)
    plain, empty, dead = wire.poll(**NAMES, limit=3)
    wire.settle(plain.token, "COMPLETE")
    wire.jobs("Complete", token=empty.token, result=b"")
    wire.settle(dead.token, "FAIL", reason="bad", traceback="line 1")
    wire.jobs("Cancel", cancel={**NAMES, "offset": 3})
    assert [wire.jobs("GetResult", **NAMES, offset=n, wait_ms=1) for n in range(5)] == [
        ResultResponse(status="COMPLETED"),
        ResultResponse(status="COMPLETED", result=b""),
        ResultResponse(status="FAILED", reason="bad", traceback="line 1"),
        ResultResponse(status="FAILED", reason="cancelled"),
        ResultResponse(status="UNFINISHED"),
    ]
    node.advance(86_401)
    assert "keep_results" in refusal(wire.jobs, "GetResult", **NAMES, offset=1).message


@pytest.fixture
def waiting(node, wire):
    """The future of the result of a job that expires in a minute, once the node has it waiting."""
    wire.jobs("Publish", stream="jobs", records=[{"controls": {"expires_in_ms": 60_000}}])
    with ThreadPoolExecutor() as threads:
        future = threads.submit(wire.jobs, "GetResult", **NAMES, wait_ms=limits.MAX_WAIT_MS)
        until(lambda: node.server.node.router.shard_leader(0).job_watchers._by_group)
        yield future


ENDINGS = {
    "": lambda node, wire: wire.settle(wire.poll(**NAMES)[0].token, "COMPLETE"),
    "bad": lambda node, wire: wire.settle(wire.poll(**NAMES)[0].token, "FAIL", reason="bad"),
    "cancelled": lambda node, wire: wire.jobs("Cancel", cancel=NAMES),
    "purged": lambda node, wire: wire.admin.Sweep(SweepRequest(sweep={**NAMES, "action": "PURGE"})),
    "expired": lambda node, wire: node.advance(61),
}


@pytest.mark.parametrize("reason", ENDINGS)
def test_a_wait_for_a_result_ends_with_the_job(node, wire, waiting, reason):
    ENDINGS[reason](node, wire)
    assert waiting.result() == ResultResponse(
        status="FAILED" if reason else "COMPLETED", reason=reason
    )


def seek_past_it(wire):
    wire.jobs("UpdateGroup", **GROUP, settings={"paused": True})
    wire.jobs("Seek", seek={**NAMES, "start": {"position": {"new": True}}})


@pytest.mark.parametrize(
    "remove",
    [
        seek_past_it,
        lambda wire: wire.admin.DeleteGroup(DeleteGroupRequest(**GROUP)),
        lambda wire: wire.admin.DeleteStream(DeleteStreamRequest(name="jobs")),
    ],
    ids=["seek", "group", "stream"],
)
def test_a_wait_for_a_result_ends_when_the_job_is_gone(wire, waiting, remove):
    remove(wire)
    assert refusal(waiting.result).reason == "NOT_FOUND"


def test_a_job_is_found_peeked_at_rescheduled_and_cancelled(node, wire):
    def peek(state, **fields):
        page = wire.jobs("Peek", **NAMES, state=state, **fields)
        return [(each.record.id, each.location.state) for each in page.records]

    wire.publish("jobs", *(Outgoing(id=name, key=name) for name in "abc"))
    wire.poll(**NAMES)
    assert wire.jobs("Reschedule", reschedule={**NAMES, "offset": 1, "delay_ms": 5000}).changed
    found = wire.jobs("Find", **NAMES, id="b")
    due_ms = node.server.node.clocks.wall_ms() + 5000
    assert (found.offset, found.state, found.deadline_ms) == (1, DELAYED, due_ms)
    seen = peek(INFLIGHT) + peek(DELAYED) + peek(READY) + peek(READY, key="a")
    assert seen == [("a", INFLIGHT), ("b", DELAYED), ("c", READY)]
    cancels = [wire.jobs("Cancel", cancel={**NAMES, "offset": n}).changed for n in (0, 1, 1, 9)]
    assert cancels == [False, True, False, False]
    assert refusal(wire.jobs, "Find", **NAMES, id="b").reason == "NOT_FOUND"


def test_find_goes_to_the_shard_of_the_key_or_else_of_the_id(wire):
    wire.declare_stream("wide", shards=3)
    wire.declare_group("wide", "workers")
    for key, job_id in [*zip("abcd", "efgh", strict=True), *(("", each) for each in "ijkl")]:
        [receipt] = wire.publish("wide", Outgoing(key=key, id=job_id))
        found = wire.jobs("Find", stream="wide", group="workers", key=key, id=job_id)
        assert (found.shard, found.offset) == (receipt.shard, receipt.offset)


def test_seek_needs_a_paused_group_with_nothing_inflight(wire):
    seek = {**NAMES, "start": {"offsets": [{"shard": 0, "offset": 1}]}}
    wire.publish("jobs", b"a", b"b")
    assert refusal(wire.jobs, "Seek", seek=seek).reason == "CONFLICT"
    held = wire.poll(**NAMES, limit=2)
    wire.jobs("UpdateGroup", **GROUP, settings={"paused": True})
    for job in held:
        assert refusal(wire.jobs, "Seek", seek=seek).reason == "CONFLICT"
        wire.settle(job.token, "COMPLETE")
    assert wire.jobs("Seek", seek=seek).changed
    wire.jobs("UpdateGroup", **GROUP, settings={"paused": False})
    assert payloads(wire.poll(**NAMES, limit=9)) == [b"b"]


def test_dead_letters_are_searched_and_counted(wire):
    def search(**fields):
        return [each.offset for each in wire.jobs("SearchDeadLetters", **NAMES, **fields).letters]

    wire.publish("jobs", *(Outgoing(key=key) for key in ("a", "b", "")))
    for job, reason in zip(wire.poll(**NAMES, limit=3), "xxy", strict=True):
        wire.settle(job.token, "FAIL", reason=reason)
    assert (search(), search(reason="x"), search(key="")) == ([0, 1, 2], [0, 1], [2])
    assert (search(key="b", reason="x"), search(key="b", reason="y")) == ([1], [])
    counts = wire.jobs("CountDeadLetters", **NAMES).counts
    assert {each.reason: each.letters for each in counts} == {"x": 2, "y": 1}


def test_consumers_and_sizes_are_listed(wire):
    wire.publish("jobs", b"abc", b"de")
    link = RawLink(wire, 0)
    attach = {**NAMES, "host": "h" * 999, "pid": 7}
    link.send(demands=[{"consumer": "w", "attach": attach, "record_limit": 1, "byte_limit": 9999}])
    link.next_of("deliveries")
    [consumer] = wire.jobs("ListConsumers", **NAMES).consumers
    assert (consumer.name, consumer.host, consumer.pid, consumer.held) == ("w", "h" * 255, 7, 1)
    sizes = wire.jobs("GetStreamSizes", streams=["absent", "jobs"]).sizes
    assert (list(sizes), sizes[1].first_offset, sizes[1].end_offset) == ([1], 0, 2)
    assert sizes[1].size_bytes >= 5


def settings(**fields):
    return {"stream": "new", "name": "g", "settings": fields}


def record(**fields):
    return {"stream": "new", "records": [fields]}


def schedule(**fields):
    return {"name": "n", "stream": "new", "timing": {"every_ms": 1000}, **fields}


def handing_on(*publish, **fields):
    return {"token": TOKEN, "publish": [record(), *publish], **fields}


BAD_CALLS = [
    ("DeclareGroup", settings(paused=False), "only an update can pause"),
    ("DeclareGroup", settings(rate={"count": 1, "period_ms": 7}), "rate is 1 in 7 ms"),
    ("DeclareGroup", settings(max_per_key=2**32 - 1), "max_per_key is 4,294,967,295"),
    ("DeclareGroup", settings(keep_results_ms=-1), "keep_results is -0.001 s"),
    ("DeclareGroup", {**settings(max_inflight=2), "stream": "wide"}, "must be at least 3"),
    ("UpdateGroup", {**GROUP, "settings": {"burst": 2**31}}, "burst is 2,147,483,648"),
    ("UpdateGroup", settings(paused=True), "no stream 'new'"),
    ("DeclareSchedule", schedule(name="a b"), "schedule name 'a b'"),
    ("DeclareSchedule", schedule(stream=""), "stream name ''"),
    ("DeclareSchedule", schedule(timing={}), "one of cron and every"),
    ("DeclareSchedule", schedule(timing={"every_ms": 99}), "every is 0.099 s"),
    ("DeclareSchedule", schedule(timing={"cron": "nightly"}), "cron is 'nightly'"),
    ("DeclareSchedule", schedule(timing={"cron": "@daily", "tz": "Mars"}), "tz is 'Mars'"),
    ("DeclareSchedule", schedule(record={"id": "a"}), "with no id"),
    ("DeclareSchedule", schedule(record={"delay_ms": 1}), "no delay"),
    ("DeclareSchedule", schedule(record={"controls": {"expires_at_ms": 1}}), "no date"),
    ("DeclareSchedule", schedule(record={"payload": bytes(2**15)}), "the limit is 32,768"),
    ("DeclareSchedule", schedule(record={"headers": {str(n): "" for n in range(64)}}), "65 head"),
    ("DeleteSchedule", {"name": "n"}, "no schedule 'n'"),
    ("DeleteSchedule", {"name": "n", "request_id": "x" * 65}, "request_id has 65 bytes"),
    ("ListSchedules", {"shard": 3}, "no shard 3"),
    ("ListSchedules", {"cursor": MOST}, "must be from 0"),
    ("Publish", record(controls={"priority": -101}), "priority is -101"),
    ("Publish", record(controls={"expires_in_ms": -1}), "expires is -0.001 s"),
    ("Publish", record(controls={"due_at_ms": -1}), "outside the years"),
    ("Publish", record(controls={"unique": True}), "unique needs an id"),
    ("Complete", handing_on(token="x"), "token"),
    ("Complete", handing_on(token="f-2-1-1.0"), "no shard 15"),
    ("Complete", handing_on(result=bytes(2**20 + 1)), "result has 1,048,577 bytes"),
    ("Complete", handing_on(*[record()] * 256), "257 streams; the limit is 256"),
    ("Complete", handing_on({"stream": "new", "records": [{}] * 4096}), "4,097 records"),
    ("Complete", handing_on(*[record(payload=bytes(2**21))] * 2), "the limit is 4,194,304"),
    ("Complete", handing_on(record(key="k" * 1025)), "key has 1,025 bytes"),
    ("Complete", handing_on({**record(), "stream": "a b"}), "stream name 'a b'"),
    ("GetResult", {**NAMES, "offset": MOST}, "offset is"),
    ("GetResult", {**NAMES, "offset": 5, "wait_ms": 600_000}, "never had offset 5"),
    ("GetResult", {**NAMES, "wait_ms": -1}, "wait is -0.001 s"),
    ("GetResult", {**NAMES, "shard": 2}, "is on shards [0], not 2"),
    ("Cancel", {"cancel": {**NAMES, "group": "absent"}}, "no group 'absent'"),
    ("Cancel", {"cancel": {"stream": "wide", "group": "workers"}}, "name one"),
    ("Reschedule", {"reschedule": {**NAMES, "delay_ms": 2**62}}, "to 366 d"),
    ("Seek", {"seek": {**NAMES, "start": {"offsets": [{"shard": 1}]}}}, "start names shard 1"),
    ("Find", NAMES, "give the id"),
    ("Find", {**NAMES, "id": "x" * 1025}, "id has 1,025 bytes"),
    ("Peek", {**NAMES, "state": DEAD}, "state must be"),
    ("Peek", {**NAMES, "state": READY, "cursor": {"boundary": MOST}}, "cursor"),
    ("SearchDeadLetters", {**NAMES, "cursor": {"next_offset": MOST}}, "cursor"),
    ("CountDeadLetters", {"stream": "jobs"}, "group name ''"),
    ("ListConsumers", {**NAMES, "stream": "new"}, "no stream 'new'"),
    ("GetStreamSizes", {}, "stream name ''"),
    ("GetStreamSizes", {"streams": ["jobs"] * 1001}, "1,001 streams; the limit is 1,000"),
]


def test_every_call_refuses_bad_input_by_its_cause_and_creates_nothing(wire):
    wire.declare_stream("wide", shards=3)
    wire.declare_group("wide", "workers")
    for rpc, fields, words in BAD_CALLS:
        assert words in refusal(wire.jobs, rpc, **fields).message
        assert wire.streams() == ["jobs", "wide"], words
    assert {rpc for rpc, *_ in BAD_CALLS} == set(JOBS.methods_by_name)


def test_the_older_services_refuse_what_an_older_node_would_ignore(wire):
    for name, value in {"fair": False, "paused": True, "rate": {}, "max_inflight": 0}.items():
        request = GroupRequest(**GROUP, settings={name: value})
        for rpc in ("DeclareGroup", "UpdateGroup"):
            refused = refusal(getattr(wire.admin, rpc), request)
            assert refused.message == f"{name} can be given only to Jobs.{rpc}"
    refused = refusal(wire.publish, "jobs", Outgoing(controls={"priority": 1}))
    assert "Jobs.Publish" in refused.message
