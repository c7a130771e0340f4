"""Safeguards of job control to take out, for the runs that use it."""

import math

from tenure_broker.commands import job_ids, settle
from tenure_broker.commands.hand_on import HandOns
from tenure_broker.queue import transitions
from tenure_broker.queue.endings import Endings
from tenure_broker.queue.group_limits import GroupLimits
from tenure_broker.queue.lease_order import LeaseOrder
from tenure_broker.queue.turns import Turns
from tenure_broker.schedules import Schedules
from tenure_cluster.node.rules_gate import RulesGate
from tenure_cluster.peers.hand_on_relay import HandOnRelay
from tenure_cluster.shard import firing
from tenure_cluster.shard.rate_waits import RateWaits
from tenure_cluster.shard.shard_clock import ShardClock
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.log_pb2 import Received
from tests.sim.knockouts import Knockout, has_fault, is_new, upgrades

_receive, _call, _make_limits = HandOns.receive, HandOnRelay._call, GroupLimits.__init__
_enqueue, _put, _add_results = transitions._enqueue, Schedules.put, Endings.add_results


def _receive_without_marks(hand_ons, command):
    del hand_ons._streams.by_id(command.target.stream_id).state.received[:]
    return _receive(hand_ons, command)


async def _take_for_received(relay, rows):
    try:
        return await _call(relay, rows)
    except RefusedError:
        return Received(sequence=rows.rows[-1].sequence)


def _limits_with(name, change):
    def make(limits, *arguments):
        _make_limits(limits, *arguments)
        setattr(limits, name, change(getattr(limits, name)))

    return GroupLimits, "__init__", make


def _spans_with(**fields):
    def enqueue(group, spans):
        _enqueue(group, [span._replace(**fields) for span in spans])

    return transitions, "_enqueue", enqueue


def _put_unless_fired(schedules, state):
    if not state.HasField("last_ms"):
        _put(schedules, state)


def _add_cut_results(endings, results):
    _add_results(endings, [(offset, value[:-1]) for offset, value in results])


def _do_nothing(*_):
    pass


_loses_leaders = has_fault("kill", "cut_power", "isolate", "pause")

KNOCKOUTS = {
    # Hand-ons.
    "high_water_mark": Knockout(
        [(HandOns, "receive", _receive_without_marks)], "hand-on doubled", _loses_leaders
    ),
    "rows_stay": Knockout([(HandOnRelay, "_call", _take_for_received)], "hand-on lost", is_new),
    "lease_holds": Knockout(
        [(settle, "completable", lambda group, lease_id, ranges: ranges)],
        "hand-on invented",
        is_new,
    ),
    # Limits.
    "max_inflight": Knockout(
        [_limits_with("max_inflight", lambda most: most and most + 1)], "over max_inflight", is_new
    ),
    "pause": Knockout(
        [_limits_with("max_inflight", lambda most: most or math.inf)], "leased in a pause", is_new
    ),
    "rate": Knockout([_limits_with("_per_hour", lambda rate: 2 * rate)], "over rate", is_new),
    "burst": Knockout([_limits_with("_bucket", lambda burst: 2 * burst)], "over rate", is_new),
    "rate_timer": Knockout([(RateWaits, "add", _do_nothing)], "jobs stuck", is_new),
    "max_per_key": Knockout(
        [(LeaseOrder, "_is_full", lambda *_: False)], "over max_per_key", is_new
    ),
    # Single jobs.
    "priority": Knockout([_spans_with(priorities=b"")], "priority ignored", is_new),
    "turns": Knockout([(Turns, "record", _do_nothing)], "unfair", is_new),
    "expiry": Knockout([_spans_with(expires_ms=0)], "leased after its expiry", is_new),
    "cancel": Knockout([(transitions, "cancel", lambda *_: True)], "leased after a cancel", is_new),
    "unique": Knockout([(job_ids, "unfinished", lambda *_: {})], "not unique", is_new),
    "results": Knockout([(Endings, "add_results", _add_cut_results)], "wrong result", is_new),
    # Schedules.
    "catch_up": Knockout([(firing, "OUTAGE_AFTER_MS", 0)], "slot skipped", _loses_leaders),
    "failover_is_no_outage": Knockout(
        [(ShardClock, "is_set", False)], "slot skipped", _loses_leaders
    ),
    "long_outage": Knockout(
        [(firing, "OUTAGE_AFTER_MS", math.inf)], "slot stale", has_fault("step_clock")
    ),
    "restart_is_an_outage": Knockout(
        [(firing.Firing, "note_outage", _do_nothing)], "slot stale", has_fault("black_out")
    ),
    "schedule_advances": Knockout([(Schedules, "put", _put_unless_fired)], "slot doubled", is_new),
    # The gate.
    "nodes_refuse": Knockout([(RulesGate, "require", _do_nothing)], "logged early", upgrades),
}
