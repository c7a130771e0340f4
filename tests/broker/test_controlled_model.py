"""Random histories with control over jobs, on which the shard must agree with the naive model."""

from contextlib import closing
from random import Random

import pytest

from tenure_broker.commands import classify, hand_on, job_ids, settle
from tenure_broker.outbox import Outbox
from tenure_broker.queue import lease_order, transitions
from tenure_broker.queue.endings import Endings
from tenure_broker.queue.group_limits import GroupLimits
from tenure_broker.queue.lease_order import LeaseOrder
from tenure_broker.queue.old_ids import OldIds
from tenure_broker.queue.open_keys import OpenKeys
from tenure_broker.queue.turns import Turns
from tenure_proto.formats import DamagedError
from tenure_proto.refusals import RefusedError
from tests.broker.controlled_history import ControlledHistory
from tests.broker.history import cramp
from tests.broker.twins import Twins


@pytest.mark.parametrize("activation_step", [30, 0], ids=["both rules", "rules 2"])
@pytest.mark.parametrize("cramped", [False, True], ids=["roomy", "cramped"])
@pytest.mark.parametrize("seed", range(6))
def test_the_shard_agrees_with_the_model(seed, cramped, activation_step, tmp_path, monkeypatch):
    if cramped:
        cramp(monkeypatch)
    with closing(Twins(tmp_path)) as twins:
        history = ControlledHistory(Random(seed), twins)
        history.play(150, activation_step)
        history.check_nothing_is_left_behind()


def nothing(*_):
    return None


def receive_without_marks(receive):
    def forgetful(hand_ons, command):
        del hand_ons._streams.by_id(command.target.stream_id).state.received[:]
        return receive(hand_ons, command)

    return forgetful


def fire_without_last_slot(fire):
    def forgetful(hand_ons, schedules, command):
        state = schedules.get(command.schedule_id)
        state.ClearField("last_ms")
        schedules.put(state)
        return fire(hand_ons, schedules, command)

    return forgetful


KNOCKOUTS = {
    "max_inflight and pause": (GroupLimits, "room", lambda limits, inflight, time_ms: 10**6),
    "the rate": (GroupLimits, "spend", nothing),
    "max_per_key": (LeaseOrder, "_is_full", lambda *_: False),
    "freeing a key": (LeaseOrder, "end_leases", nothing),
    "counting earlier leases": (LeaseOrder, "lacks_keys", False),
    "remembering turns": (Turns, "record", nothing),
    "saving open keys": (OpenKeys, "save", nothing),
    "priorities": (lease_order, "array", lambda code, priorities: bytes(len(priorities))),
    "expiry": (classify, "_expiries_ms", lambda extent, batch: [0] * (extent.end - extent.first)),
    "unique": (job_ids, "unfinished", lambda stream, ids: {}),
    "keeping old ids": (OldIds, "add", nothing),
    "cancelling": (transitions, "cancel", lambda group, offset: True),
    "results": (Endings, "add_results", nothing),
    "endings of discarded jobs": (Endings, "add", nothing),
    "periods": (Endings, "_period", nothing),
    "checking a lease before a hand-on": (
        settle,
        "completable",
        lambda group, lease, ranges: ranges,
    ),
    "checking every target first": (hand_on.HandOns, "_check", nothing),
    "saving the outbox": (Outbox, "save", nothing),
    "counting the time in an outbox": (hand_on, "_with_dated_expiries", lambda row: row.batch),
    "high-water marks": (
        hand_on.HandOns,
        "receive",
        receive_without_marks(hand_on.HandOns.receive),
    ),
    "a schedule's last slot": (
        hand_on.HandOns,
        "fire",
        fire_without_last_slot(hand_on.HandOns.fire),
    ),
}


@pytest.mark.parametrize("knockout", KNOCKOUTS)
def test_the_model_notices_a_missing_part(knockout, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(*KNOCKOUTS[knockout])
    failures = (AssertionError, RefusedError, DamagedError, LookupError, pytest.fail.Exception)
    with pytest.raises(failures) as caught:
        for seed in range(40):
            with closing(Twins(tmp_path_factory.mktemp("history"))) as twins:
                ControlledHistory(Random(seed), twins).play(150, activation_step=0)
    assert "Timeout" not in str(caught.value)
