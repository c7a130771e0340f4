import pytest

from tenure_broker import Granted
from tenure_broker.commands import grant as grants
from tenure_broker.commands.next_in_order import MAX_SKIPPED
from tenure_broker.queue import leases
from tenure_proto import batches, limits
from tenure_proto.batches import Item
from tenure_proto.refusals import RefusedError
from tenure_proto.tokens import LeaseId, format_token
from tenure_proto.units import KIB, MIB
from tenure_proto.v1.broker_pb2 import PollResponse
from tenure_proto.v1.commands_pb2 import COMPLETE, Append, Command, Settle, Write
from tenure_proto.v1.log_pb2 import Grant, Operation, SessionWrite
from tenure_proto.v1.records_pb2 import Batch, Record
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import GroupSettings


def ask(**fields):
    defaults = {"group_id": 2, "consumer": "w", "max_records": 2**32 - 1, "max_bytes": 2**64 - 1}
    return Grant(**defaults | fields)


def lease(driver, **fields):
    return driver.apply(Operation(grant=ask(**fields))).results[0].lease


def append(encoded):
    command = Command(append=Append(stream="s", batch=encoded))
    return Operation(write=SessionWrite(write=Write(commands=[command])))


def test_a_grant_in_the_entry_of_a_publish_delivers_the_stored_bytes(driver):
    # An unknown field would not survive re-encoding.
    encoded = batches.encode([Item(b"a"), Item(b"b")]) + b"\x78\x01"
    driver.time_ms = 5
    effects = driver.apply(append(encoded), Operation(grant=ask(lease_ms=700)))
    assert (effects.streams, effects.groups) == ({"s"}, {2})
    delivery = driver.shard.delivery(effects.results[1].lease)
    assert (delivery.consumer, delivery.lease_ms, delivery.size) == ("w", 700, 2 * 161)
    (leased,) = delivery.leased
    assert (leased.chunk.batch, leased.chunk.published_at_ms) == (encoded, driver.epoch_ms + 5)
    assert (driver.shard.has_leases, driver.shard.next_due_ms()) == (True, 705)


def test_padding_in_a_batch_is_not_stored(driver):
    plain = batches.encode([Item(b"a")])
    driver.apply(append(Batch(payloads=bytes(KIB)).SerializeToString() + plain))
    assert driver.shard.read("s", 0).batch == plain


def test_a_grant_may_find_nothing_or_no_group(driver):
    assert driver.apply(Operation(grant=ask())).results == [Granted()]
    for group_id in (0, 1, 2**64 - 1):
        (granted,) = driver.apply(Operation(grant=ask(group_id=group_id))).results
        assert granted.refused.reason == Refusal.NOT_FOUND
        assert driver.shard.group_by_id(group_id) is None
        assert (driver.shard.ready(group_id), driver.shard.can_grant(group_id, "w")) == (0, False)


def test_only_the_first_record_may_overrun_the_bytes_and_not_if_strict(driver):
    for _ in range(2):
        driver.publish("s", [Item(bytes(840))] * 3)
    with pytest.raises(RefusedError, match="takes 1,000 bytes; max_bytes is 999"):
        driver.grant(ask(max_bytes=999, strict=True))
    assert not driver.shard.has_leases
    assert len(driver.grant(ask(max_bytes=1))) == 1
    assert len(driver.grant(ask(max_bytes=3999))) == 3
    assert len(driver.grant(ask(max_bytes=2000, strict=True))) == 2


def test_the_size_of_a_delivery_covers_its_largest_unary_form(driver):
    headers = {f"{number:0200}": "é" * 100 for number in range(64)}
    longest = format_token(str(LeaseId(2**28 - 1, 2**60 - 1, 2**60 - 1, 2**64 - 1)), 2**62)
    for item in (Item(b""), Item(bytes(3 * MIB), "é" * 512, "i" * KIB, headers)):
        driver.publish("s", [item])
        response = PollResponse()
        record = Record(shard=2**28, offset=2**62, published_at_ms=-1, headers=item.headers)
        record.payload, record.key, record.id = item[:3]
        response.messages.add(record=record, token=longest, attempts=2**32 - 1)
        assert response.ByteSize() < driver.shard.delivery(lease(driver)).size


def test_a_lease_is_bounded_in_records_bytes_and_batches(driver):
    for _ in range(2):
        driver.publish("s", [Item(b"")] * 2500)
    assert [len(driver.grant(ask())) for _ in range(2)] == [limits.MAX_LEASE_RECORDS, 904]
    for size in (5, 1, 1, 1, 1, 4, 4):
        driver.publish("s", [Item(bytes(size * MIB))])
    assert [len(driver.grant(ask(strict=strict))) for strict in (False, False, True)] == [1, 3, 3]
    for _ in range(grants.MAX_BATCHES + 1):
        driver.publish("s", [Item(b"")])
    assert len(driver.grant(ask())) == grants.MAX_BATCHES


def test_one_group_cannot_hold_all_that_a_shard_may_have_inflight(driver):
    per_group = leases.MAX_INFLIGHT_RECORDS // 2 // 4096
    for _ in range(per_group + 1):
        driver.publish("s", [Item(b"")] * 4096)
    settings = GroupSettings(lease_ms=1000, max_attempts=1)
    second, third = (driver.add_group("s", name, settings) for name in ("second", "third"))
    for group_id in (2, second):
        held = [lease(driver, group_id=group_id) for _ in range(per_group + 1)]
        assert (all(held[:-1]), held[-1]) == (True, None)
    assert not driver.shard.can_grant(third, "w")
    settle = Command(settle=Settle(lease=held[0], verb=COMPLETE, ranges=[0, 10]))
    effects = driver.apply(Operation(write=SessionWrite(write=Write(commands=[settle]))))
    assert effects.groups == {second, third}
    assert len(driver.grant(ask(group_id=third))) == 10


def test_leases_are_bounded_and_expire_in_steps_oldest_first(driver):
    most = leases.MAX_LEASES // 2
    for _ in range(3):
        driver.publish("s", [Item(b"")] * 4096)
    granted = driver.apply(*[Operation(grant=ask(max_records=1))] * (most + 1)).results
    assert (granted[-2].lease is not None, granted[-1].lease) == (True, None)
    driver.time_ms += 30_000
    driver.apply()
    left = driver.shard.leases_of(2, "w")
    assert 0 < len(left) < most
    assert left == [each.lease for each in granted[most - len(left) : most]]
    # One that is overdue has lapsed, though its step has not come.
    overdue = Settle(lease=left[-1], verb="EXTEND", ranges=[most - 1, 1], duration_ms=1000)
    assert driver.run(Command(settle=overdue)).settled.lost
    driver.advance()
    assert not driver.shard.has_leases


def test_suspects_are_skipped_in_bounded_steps_and_only_once(driver):
    group_id = driver.add_group("s", "twice", GroupSettings(lease_ms=1000, max_attempts=2))
    suspects = 2 * MAX_SKIPPED + 1
    driver.publish("s", [Item(b"")] * (suspects + 2))
    driver.apply(*[Operation(grant=ask(group_id=group_id, max_records=1))] * suspects)
    driver.advance(1000)

    skip = ask(group_id=group_id, max_records=1, skip_suspects=True)
    granted = [[job.offset for job in driver.grant(skip)] for _ in range(4)]

    assert granted == [[], [], [suspects], [suspects + 1]]
    assert not driver.shard.can_grant(group_id, "w", skip_suspects=True)
    assert driver.shard.ready(group_id) == suspects
