"""Malformed calls from a raw client. Each is refused, and every replica goes on."""

import random
from contextlib import closing

import grpc
import pytest

from tenure_proto import batches, limits
from tenure_proto.v1 import admin_pb2, broker_pb2, peer_pb2
from tenure_proto.v1.commands_pb2 import Append, Command, Settle, Sweep, Write
from tenure_proto.v1.link_pb2 import Attach, ClientFrame, Demand
from tenure_proto.v1.records_pb2 import Batch, Outgoing
from tests.cluster.strange import strange
from tests.cluster.vitals import running, wait_for_first_choice, wait_until_applied
from tests.cluster.wire import JOBS, RawLink, Refusal, Wire, append, at_leader, attempt, refusal

BROKER = broker_pb2.DESCRIPTOR.services_by_name["Broker"]
ADMIN = admin_pb2.DESCRIPTOR.services_by_name["Admin"]
PEER = peer_pb2.DESCRIPTOR.services_by_name["Peer"]
METHODS = [*BROKER.methods, *ADMIN.methods, *JOBS.methods, *PEER.methods]
NAMES = {"stream": "jobs", "group": "workers"}
LEASE = "0-2-1-1"
MOST = 2**64 - 1


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with running(tmp_path_factory.mktemp("cluster"), options=["--shards=1"]) as cluster:
        at_leader(cluster, lambda wire: wire.declare_group("jobs", "workers"))
        wait_for_first_choice(cluster)
        yield cluster


@pytest.fixture
def wire(nodes, connect):
    """The shard's leader. Afterwards all three must have applied whatever was committed."""
    leader, _ = at_leader(nodes, lambda wire: wire.publish("probe", b""))
    yield connect(nodes.addresses[leader])
    at_leader(nodes, lambda wire: wire.publish("probe", b""))
    wait_until_applied(nodes)
    nodes.check_running()


def batch(**fields):
    encoded = Batch(**{"version": 1, "payload_sizes": [0], **fields}).SerializeToString()
    return Command(append=Append(stream="jobs", batch=encoded))


def settle(**fields):
    return Command(settle=Settle(**{"lease": LEASE, "verb": 1, "ranges": [0, 1], **fields}))


def sweep(**fields):
    return Command(sweep=Sweep(**{**NAMES, "action": "REDRIVE", **fields}))


def complete(**fields):
    return Command(complete={"lease": LEASE, "offsets": [0], **fields})


def hand_on(stream="jobs", offsets=(0,), **fields):
    return {"target": {"stream": stream}, "offsets": offsets, "batch": batch(**fields).append.batch}


BAD_COMMANDS = [
    (Command(), "must be one of append"),
    (Command(refused={"reason": 99}), "must be one of append"),
    (Command(append=Append(stream="jobs", batch=b"\xff")), "not a valid Batch"),
    (Command(append=Append(stream="jobs", batch=b"\x22\x01\xff")), "not a valid Batch"),
    (append("x" * 201, b""), "(201 characters) must be 1 to 200"),
    (batch(version=3), "version 3"),
    (batch(payload_sizes=[]), "no records"),
    (batch(payload_sizes=[2**32 - 1, 1]), "do not add up"),
    (batch(payload_sizes=[0] * 4097), "4,097 records; the limit is 4,096"),
    (batch(keys=["a", "b"]), "a column of 2"),
    (batch(keys=["k" * 1025]), "key has 1,025 bytes; the limit is 1,024"),
    (batch(ids=["é" * 513]), "id has 1,026 bytes; the limit is 1,024"),
    (batch(headers=[{"pairs": ["name"]}]), "no value"),
    (batch(headers=[{"pairs": ["h"] * 130}]), "65 headers; the limit is 64"),
    (batch(headers=[{"pairs": ["h", "x" * 32768]}]), "32,769 bytes of headers; the limit is 32,"),
    (batch(delays_ms=[MOST]), "to 366 d"),
    (append("jobs", bytes(2**23 + 1)), "8,388,609 bytes; the limit is 8,388,608"),
    (append("jobs", bytes(2**20), b""), "the limit is 1,048,576"),
    (settle(verb=0), "verb 0 is none of"),
    (settle(verb=-7), "verb -7 is none of"),
    (settle(lease="'; DROP TABLE leases"), "not a lease"),
    (settle(ranges=[0]), "pairs"),
    (settle(ranges=[0, 0]), "pairs"),
    (settle(ranges=[MOST, 1]), "offset is 18,446,744,073,709,551,615"),
    (settle(ranges=[0, MOST]), "records; the limit is 4,096"),
    (settle(ranges=[0, 1] * 4097), "4,097 ranges; the limit is 4,096"),
    (settle(verb="RETRY_AFTER", duration_ms=2**63 - 1), "to 366 d"),
    (settle(verb="RELEASE", duration_ms=-1), "delay is -0.001 s"),
    (settle(verb="EXTEND", duration_ms=99), "lease is 0.099 s; it must be from 0.1 s to 12 h"),
    (sweep(action=99, all=True), "action 99 is none of"),
    (sweep(), "exactly one"),
    (sweep(offsets=range(1025)), "1,025 offsets; the limit is 1,024"),
    (sweep(offsets=[MOST]), "offset is"),
    (sweep(all=True, cursor={"next_offset": MOST}), "cursor"),
    (batch(priorities=[1]), "must have version 2"),
    (batch(version=2, priorities=[101]), "priority is 101; it must be from -100 to 100"),
    (batch(version=2, priorities=[1, 1]), "a column of 2"),
    (batch(version=2, expire_in_ms=[MOST]), "expires is"),
    (batch(version=2, expire_at_ms=[MOST]), "outside the years"),
    (batch(version=2, due_at_ms=[limits.MAX_TIME_MS]), "at most 366 d"),
    (batch(version=2, due_at_ms=[1], delays_ms=[1]), "not both"),
    (batch(version=2, unique=[True]), "unique needs an id"),
    (complete(lease=""), "not a lease"),
    (complete(offsets=[]), "must have offsets"),
    (complete(offsets=[1, 1]), "ascending"),
    (complete(offsets=[MOST]), "offset is"),
    (complete(offsets=range(4097)), "4,097 records; the limit is 4,096"),
    (complete(results=[{"offset": 1}]), "results must be for offsets"),
    (complete(results=[{"offset": 0}] * 2), "results must be for offsets"),
    (complete(results=[{"value": bytes(2**20 + 1)}]), "result has 1,048,577 bytes"),
    (complete(hand_ons=[hand_on()] * 257), "257 batches; the limit is 256"),
    (complete(hand_ons=[hand_on(offsets=[1])]), "by offsets of the completion"),
    (complete(hand_ons=[hand_on(offsets=[0, 0])]), "an offset for each"),
    (complete(hand_ons=[hand_on(offsets=[0] * 4097)]), "4,097 records"),
    (complete(hand_ons=[hand_on(payload_sizes=[1])]), "do not add up"),
    (complete(hand_ons=[hand_on(version=2, priorities=[-101])]), "priority is -101"),
    (complete(hand_ons=[hand_on("a b")]), "stream name 'a b'"),
    (complete(hand_ons=[hand_on("nowhere")]), "no stream 'nowhere'"),
    (Command(cancel={**NAMES, "offset": MOST}), "offset is"),
    (Command(cancel={"stream": "jobs"}), "group name ''"),
    (Command(reschedule={**NAMES, "delay_ms": -1}), "delay is -0.001 s"),
    (Command(reschedule={**NAMES, "due_at_ms": -1}), "outside the years"),
    (Command(reschedule={**NAMES, "due_at_ms": limits.MAX_TIME_MS}), "at most 366 d"),
    (Command(seek={**NAMES, "start": {"position": {"offset": 1}}}), "offsets by shard"),
    (Command(seek={**NAMES, "start": {"position": {"time_ms": 2**62}}}), "outside the years"),
    (Command(seek={**NAMES, "start": {"offsets": [{"offset": MOST}]}}), "offset is"),
    (Command(seek={**NAMES, "start": {"offsets": [{"shard": 7}]}}), "start names shard 7"),
]


def test_a_bad_command_is_refused_for_its_cause_and_stores_nothing(wire):
    before = wire.ledger(**NAMES)
    link = RawLink(wire, 0)
    for sequence, (command, words) in enumerate(BAD_COMMANDS, 1):
        [outcome] = link.write(sequence, command).outcomes
        assert words in outcome.refused.message
    assert wire.ledger(**NAMES) == before


def write(*commands):
    return {"writes": [Write(sequence=1, commands=commands)]}


BAD_FRAMES = [
    (write(*[Command()] * 1025), "1,025 commands; the limit is 1,024"),
    (write(*[append("jobs", *[b""] * 4096)] * 3), "12,288 records and ranges; the limit is 8,192"),
    (write(*[append("jobs", bytes(5 * 2**20))] * 2), "the limit is 8,388,608"),
    ({"writes": [Write()] * 33}, "33 writes; the limit is 32"),
    ({"demands": [Demand()] * 20_001}, "20,001 demands; the limit is 20,000"),
    ({"demands": [Demand(consumer="x" * 65, attach=NAMES)]}, "1 to 64 bytes"),
    ({"demands": [Demand(consumer="w", attach=NAMES)] * 2}, "already attached"),
]


def test_a_bad_frame_ends_its_link_with_the_cause_and_stores_nothing(wire):
    before = wire.ledger(**NAMES)
    for fields, words in BAD_FRAMES:
        link = RawLink(wire, 0)
        link.send(**fields)
        assert words in refusal(list, link.call).message
    assert wire.ledger(**NAMES) == before


def test_a_link_must_be_opened_on_a_shard_that_exists(wire):
    link = BROKER.methods_by_name["Link"]
    assert "`open`" in refusal(wire.raw, link, ClientFrame(ping=True).SerializeToString()).message
    assert "no shard 4294967295" in refusal(RawLink, wire, 2**32 - 1).message
    assert RawLink(wire, 0, session=MOST).session != MOST


def test_a_write_out_of_turn_is_refused_and_uses_up_no_number(wire):
    link = RawLink(wire, 0)
    for sequence in (0, 2, MOST):
        assert "the next is 1" in link.write(sequence, append("probe", b"")).refused.message
    assert link.write(1, append("probe", b"")).outcomes[0].HasField("appended")


def test_a_bad_consumer_is_detached_and_its_link_goes_on(wire):
    link = RawLink(wire, 0)
    for fields, words in [
        ({"stream": "x" * 9999}, "(9,999 characters)"),
        ({"group": "nobody"}, "no group 'nobody'"),
        ({"group_id": MOST}, "was deleted"),
        ({"lease_ms": -(2**63)}, "from 0.1 s to 12 h"),
    ]:
        link.send(demands=[Demand(consumer="w", attach=Attach(**{**NAMES, **fields}))])
        notice = link.next_of("notices")
        assert notice.detached
        assert words in notice.refused.message


def test_a_unary_call_past_a_count_is_refused_with_limit_and_value(wire):
    broker, admin = wire.broker, wire.admin
    settlements = [{"token": f"{LEASE}.0", "verb": 1}] * 1025
    for refused, words in [
        (refusal(wire.publish, "jobs"), "at least one"),
        (refusal(wire.publish, "jobs", *[b""] * 4097), "4,097 records; the limit is 4,096"),
        (refusal(wire.poll, **NAMES, limit=2**32 - 1), "4,294,967,295 records as its limit; the"),
        (refusal(wire.poll, **NAMES, wait_ms=2 * limits.MAX_WAIT_MS), "is 2 h; it must be from"),
        (refusal(broker.Settle, broker_pb2.SettleRequest(settlements=settlements)), "1,025 settl"),
        (refusal(wire.settle, f"{LEASE}.0", 99), "verb 99 is none of"),
        (refusal(broker.Read, broker_pb2.ReadRequest(stream="jobs", offset=MOST)), "offset is 18,"),
        (refusal(admin.Sweep, admin_pb2.SweepRequest(sweep={**NAMES, "action": 9})), "action 9"),
        (refusal(wire.declare_stream, "s", shards=2**32 - 1), "shards is 4294967295"),
        (refusal(wire.declare_stream, "s", max_bytes=-1), "max_bytes is -1"),
        (refusal(wire.declare_stream, "s", max_age_ms=2**63 - 1), "max_age is"),
        (refusal(wire.declare_group, "s", "g", max_attempts=0), "max_attempts is 0"),
    ]:
        assert words in refused.message


def test_made_up_and_foreign_tokens_settle_nothing(nodes, wire, server, connect):
    at_leader(nodes, lambda wire: wire.declare_group("tokens", "workers", lease_ms=600_000))
    wire.publish("tokens", b"a")
    [held] = wire.poll("tokens", "workers")
    other = connect(server.address)
    other.publish("tokens", b"a")
    foreign = other.poll("tokens", "workers")[0].token
    ours, salt = held.token.rpartition("-")[0], foreign.rpartition("-")[2]
    lease = held.token.partition(".")[0]
    for token in (foreign, f"{ours}-{salt}", f"{lease}.{2**62}", f"0-{'f' * 15}-1-1.0"):
        assert wire.settle(token, "COMPLETE").status == broker_pb2.SettleResult.LEASE_LOST
    for token in ("", "\x1b[2J", lease, f"{lease}.-1", f"{lease}.{MOST}", "f-1-1-1.0", "0" * 10**6):
        refused = refusal(wire.settle, token, "COMPLETE")
        assert refused.reason == "INVALID_ARGUMENT"
        assert refused.message.isprintable()
        assert len(refused.message) < 200
    assert wire.settle(held.token, "COMPLETE").status == broker_pb2.SettleResult.SETTLED


def test_bytes_that_are_no_message_are_refused_by_every_method(wire):
    for method in METHODS:
        for data in (b"\xff", b"\x0a\x7fshort", b"\xff" * 2**21):
            refused = refusal(wire.raw, method, data)
            assert refused.message == f"the request is not a valid {method.input_type.name}"


def test_no_call_of_strange_values_fails_without_a_reason(nodes, wire):
    rng, served = random.Random(0), set()
    skipped = ("Link", "Subscribe", "Talk", "Configure", "Backup")
    for method in [each for each in METHODS if each.name not in skipped] * 25:
        request = strange(method.input_type, rng, ["odd", "even"])
        if getattr(request, "wait_ms", 0) > 0:
            request.wait_ms = 1
        try:
            wire.raw(method, request.SerializeToString())
            served.add(method.name)
        except grpc.RpcError as error:
            assert Refusal(error).reason, (method.name, request, error)
    assert {
        "Publish",
        "Poll",
        "Fetch",
        "GetLedger",
        "Cancel",
        "GetResult",
        "ListSchedules",
    } <= served


def test_no_write_of_strange_values_stops_a_replica(nodes, wire):
    rng, kinds = random.Random(0), set()
    at_leader(nodes, lambda wire: wire.declare_group("mixed", "mixed", ordered=True))
    link = RawLink(wire, 0)
    for sequence in range(1, 31):
        wire.publish("mixed", *(Outgoing(key=rng.choice(["", "a", "b"])) for _ in range(9)))
        held = wire.poll("mixed", "mixed", limit=9)
        commands = [strange(Command.DESCRIPTOR, rng, ["mixed"]) for _ in range(100)]
        for command in commands:
            if command.HasField("append"):
                item = batches.Item(b"", *rng.choices(["", "\0", "é"], k=2), None, rng.randrange(3))
                command.append.batch = batches.encode([item] * rng.randint(1, 3))
            elif command.HasField("settle") and held:
                command.settle.lease = held[0].token.partition(".")[0]
                command.settle.ranges[:0] = [rng.choice(held).record.offset, 1]
        kinds |= {each.WhichOneof("kind") for each in link.write(sequence, *commands).outcomes}
    assert kinds == {"appended", "settled", "swept", "changed", "refused"}
    assert_balances(wire.ledger("mixed", "mixed"))


def assert_balances(ledger):
    states = ("ready", "delayed", "inflight", "completed", "dead", "discarded")
    assert ledger.published == sum(getattr(ledger, state) for state in states)


def edgy_batch(rng, count):
    """A batch of version 2, whose controls are valid but at their limits."""
    items = []
    for _ in range(count):
        item = batches.Item(b"", rng.choice(["", "a", "\0"]), rng.choice(["", "", "x", "é"]))
        controls = batches.Controls(
            rng.choice([-100, 0, 100]),
            *rng.choices([0, 0, 0, 1, limits.MAX_TIME_MS], k=2),
            rng.choice([0, 1]),
            bool(item.id),
        )
        items.append(item.with_controls(controls))
    return batches.encode(items)


def test_no_strange_use_of_job_control_stops_a_replica(nodes, wire):
    rng, names = random.Random(0), {"stream": "edgy", "group": "edgy"}
    at_leader(nodes, lambda wire: wire.declare_group("edgy", "edgy", max_attempts=2))
    link, applied = RawLink(wire, 0), set()
    for sequence in range(1, 61, 2):
        counts = {name: rng.choice([0, 3, limits.MAX_COUNT]) for name in ("max_per_key", "burst")}
        settings = {**counts, "fair": rng.random() < 0.5, "paused": sequence % 10 == 1}
        settings["keep_results_ms"] = rng.choice([0, 1, limits.MAX_DELAY_MS])
        update = {"stream": "edgy", "name": "edgy", "settings": settings}
        at_leader(nodes, lambda wire, update=update: wire.jobs("UpdateGroup", **update))
        link.write(sequence, Command(append=Append(stream="edgy", batch=edgy_batch(rng, 20))))
        held = wire.poll(**names, limit=9)
        commands = [strange(Command.DESCRIPTOR, rng, ["edgy"]) for _ in range(100)]
        for command in commands:
            if command.HasField("complete") and held:
                offset = rng.choice(held).record.offset
                command.complete.lease = held[0].token.partition(".")[0]
                command.complete.offsets[:] = sorted({offset, rng.choice([0, offset + 1, 2**62])})
                del command.complete.results[1:]
                for result in command.complete.results:
                    result.offset = offset
                for each in command.complete.hand_ons:
                    each.offsets[:] = rng.choices(command.complete.offsets, k=2)
                    each.batch = edgy_batch(rng, 2)
        outcomes = link.write(sequence + 1, *commands).outcomes
        for command, outcome in zip(commands, outcomes, strict=True):
            if not outcome.HasField("refused"):
                applied.add(command.WhichOneof("kind"))
    assert {"complete", "cancel", "reschedule", "seek"} <= applied
    assert_balances(wire.ledger(**names))


def test_no_strange_schedule_stops_a_replica(nodes, wire):
    rng, declared = random.Random(0), 0
    fields = [*["*"] * 9, "0", "1", "1-5/2", "L", "5L", "1#5", "5L/2", "29", "é", "*/0"]
    method = JOBS.methods_by_name["DeclareSchedule"]
    catalog_leader = at_leader(nodes, lambda wire: wire.streams())[0]
    with closing(Wire(nodes.addresses[catalog_leader])) as catalog:
        for _ in range(300):
            request = strange(method.input_type, rng, ["odd", "even"])
            request.timing.tz = rng.choice(["", "", "Australia/Lord_Howe", "odd"])
            request.record.id, request.record.delay_ms = "", rng.choice([0, 0, 0, 1])
            if rng.random() < 0.5:
                request.record.ClearField("controls")
            if not request.timing.every_ms:
                request.timing.cron = " ".join(rng.choices(fields, k=5))
            refused = attempt(catalog.raw, method, request.SerializeToString())
            assert refused is None or refused.reason, (request, refused.message)
            declared += refused is None
        assert declared > 10
        for schedule in wire.jobs("ListSchedules").schedules:
            catalog.jobs("DeleteSchedule", name=schedule.name)
