"""Applying a Settle: what its lease still holds is settled, and the rest is reported lost."""

from collections.abc import Mapping
from operator import add

from tenure_broker.log.ranges import Range, union
from tenure_broker.queue import transitions
from tenure_broker.queue.group import Group
from tenure_broker.queue.leases import Lease
from tenure_broker.queue.span_index import SEEN_AS_READY
from tenure_broker.queue.spans import clip, ranges_of, without
from tenure_broker.storage.budget import Budget
from tenure_proto import limits
from tenure_proto.refusals import RefusedError, invalid
from tenure_proto.tokens import LeaseId
from tenure_proto.v1.commands_pb2 import COMPLETE, VERB_UNSPECIFIED, Lost, Settle, Settled, Verb
from tenure_proto.v1.records_pb2 import STATE_UNSPECIFIED
from tenure_proto.v1.refusal_pb2 import Refusal

MAX_LOST_SPANS = 2 * limits.MAX_WRITE_ITEMS
"""How many lost spans one write may look up. Forged leases could otherwise ask for millions."""

_VERBS = frozenset(Verb.values()) - {VERB_UNSPECIFIED}


def settle(group: Group | None, lease_id: LeaseId, command: Settle, lookups: Budget) -> Settled:
    """Settle the records of a lease. `group` is None if the lease's group does not exist."""
    if command.verb not in _VERBS:
        raise invalid(f"{command.verb} is not a verb")
    check_lookups(lookups)
    return settle_ranges(group, lease_id, _ranges(command), command, {}, lookups)


def check_lookups(lookups: Budget) -> None:
    if not lookups:
        raise RefusedError(Refusal.BUSY, "this write settles too many lost leases; send it again")


def settle_ranges(
    group: Group | None,
    lease_id: LeaseId,
    ranges: list[Range],
    command: Settle,
    results: Mapping[int, bytes],
    lookups: Budget,
) -> Settled:
    """Apply a command's verb to these ranges. `results` is for completions, by offset."""
    if group is not None and (lease := _live_lease(group, lease_id)):
        ranges = without(ranges, transitions.settle(group, lease, ranges, command, results))
    if not ranges:
        return Settled()
    if group is not None and command.verb == COMPLETE:
        ranges = without(ranges, transitions.complete_late(group, lease_id, ranges, results))
    return _report_lost(group, ranges, lookups)


def completable(group: Group, lease_id: LeaseId, ranges: list[Range]) -> list[Range]:
    """The parts of the ranges that a lease could complete now."""
    lease = _live_lease(group, lease_id)
    held = clip(group.inflight.overlapping(ranges), ranges) if lease else []
    spans = [span for span in held if span.is_of(lease_id)]
    if rest := without(ranges, spans):
        for state in SEEN_AS_READY:
            waiting = clip(group.spans.overlapping(state, rest), rest)
            spans += (span for span in waiting if span.is_of(lease_id))
    return ranges_of(spans)


def _report_lost(group: Group | None, ranges: list[Range], lookups: Budget) -> Settled:
    """Say what state the records that could not be settled are in."""
    found = group.find(ranges) if group else []
    lookups.spend(len(found))
    lost = [(span.first, span.end, state) for span, state in found]
    lost += [(*each, STATE_UNSPECIFIED) for each in without(ranges, (span for span, _ in found))]
    settled = Settled()
    last = Lost()
    for first, end, state in sorted(lost):
        if last.count and (last.first_offset + last.count, last.state) == (first, state):
            last.count += end - first
        else:
            last = settled.lost.add(first_offset=first, count=end - first, state=state)
    return settled


def _ranges(command: Settle) -> list[Range]:
    numbers = list(command.ranges)
    firsts, counts = numbers[::2], numbers[1::2]
    limits.check_size("the settlement", sum(counts), limits.MAX_LEASE_RECORDS, "records")
    limits.check_offset(max(numbers, default=0))
    return union(zip(firsts, map(add, firsts, counts), strict=False))


def _live_lease(group: Group, lease_id: LeaseId) -> Lease | None:
    lease = group.context.leases.get(lease_id)
    # When many leases are due at once, the timers may not have reached this one yet.
    if lease is not None and 0 < lease.due_ms <= group.context.state.time_ms:
        transitions.expire(group, lease)
    return lease if lease is not None and lease.spans else None
