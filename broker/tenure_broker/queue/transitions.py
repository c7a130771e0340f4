"""Every transition of a record in a group.

    from        by                                to
    ---------   -------------------------------   ----------------------------------------
    (fresh)     take_in                           Ready, or Delayed if published so
    (reserved)  inherit                           Ready, or Delayed if not yet due
    Ready       grant                             Inflight, using an attempt
    Inflight    settle: complete                  Acked
    Inflight    settle: retry, retry_after        Ready or Delayed; Dead on the last attempt
    Inflight    settle: fail                      Dead
    Inflight    settle: release                   Ready or Delayed, with the attempt given back
    Inflight    settle: extend, or postpone       Inflight, with a new deadline
    Inflight    expire                            Ready; Dead on the last attempt
    Ready       complete_late                     Acked, if nobody has leased it since it expired
    Delayed     promote                           Ready
    Dead        redrive                           Ready, with no attempt used
    Dead        discard                           Acked
    Ready       purge                             Acked
    Delayed     purge                             Acked

Acked is final. From rules 2, a record that becomes Ready keeps the time of that in `due_ms`.

In an ordered group, only the head of each key's queue makes these moves. The key's other records
are blocked, which users see as Ready, until the head is Acked or Dead. The head is the lowest
offset, with one exception: a redriven record waits for a head that is Inflight or Delayed.
"""

from collections.abc import Sequence

from tenure_broker.log.ranges import Range, ranges_at
from tenure_broker.queue.group import Group
from tenure_broker.queue.leases import Lease, Leases
from tenure_broker.queue.span_index import GRANTABLE, SEEN_AS_READY, WAITING, SpanState
from tenure_broker.queue.spans import Span, count_records, join, ranges_below, split
from tenure_broker.storage.budget import Budget
from tenure_proto.tokens import LeaseId
from tenure_proto.units import SECOND_MS
from tenure_proto.v1.commands_pb2 import (
    COMPLETE,
    EXTEND,
    FAIL,
    RELEASE,
    RETRY,
    RETRY_AFTER,
    Settle,
)

EXPIRED = "lease expired"
TAKEOVER_GRACE_MS = 5 * SECOND_MS
"""The least that is left of any lease under a new leader: time for its holder to reconnect."""
INFLIGHT_REASON_LENGTH = 200
"""Inflight spans are in memory, so they keep only the start of why they were last retried."""


def take_in(group: Group, spans: list[Span]) -> None:
    """Move the cursor over the fresh records that the spans cover."""
    assert spans[0].first == group.state.cursor
    group.state.cursor = spans[-1].end
    _enqueue(group, spans)


def inherit(group: Group, spans: list[Span]) -> None:
    """Take in records from below the group's start, which were reserved for new groups."""
    if not group.state.inherited:
        group.state.first_inherited = spans[0].first
    group.state.inherited += count_records(spans)
    _count_aside(group, spans, needed=1, waiting=1)
    _enqueue(group, spans)


def file_suspects(group: Group, spans: list[Span]) -> None:
    """Move Ready spans, as just read, out of the way of the grants that skip them."""
    group.spans.remove(SpanState.READY, spans)
    group.spans.add(SpanState.SUSPECT, spans)


def grant(group: Group, lease: Lease, ready: list[Span], end: int, *, skip_suspects: bool) -> None:
    """Lease all that is Ready below `end`: the `ready` spans, as just read, then fresh records."""
    if not ready:
        spans = []
    elif skip_suspects or not group.spans.counts[SpanState.SUSPECT]:
        spans = group.spans.take_from(SpanState.READY, ready, [(0, end)])
    else:
        spans = _take_grantable(group, [(0, end)])
    if end > group.state.cursor:
        spans.append(Span(group.state.cursor, end))
        group.state.cursor = end
    due_ms = group.context.state.time_ms + lease.lease_ms
    held = (
        span._replace(
            attempts=span.attempts + 1,
            due_ms=due_ms,
            serial=lease.id.serial,
            salt=lease.id.salt,
            reason=span.reason[:INFLIGHT_REASON_LENGTH],
        )
        for span in spans
    )
    group.context.leases.open(lease)
    group.context.leases.add_spans(lease, join(held))


def settle(group: Group, lease: Lease, ranges: Sequence[Range], command: Settle) -> list[Span]:
    """Apply a verb to the records that a live lease holds inside the ranges, and return them."""
    leases, verb = group.context.leases, command.verb
    spans = leases.take(lease, ranges)
    due_ms = group.context.state.time_ms + (0 if verb == RETRY else command.duration_ms)
    if verb == COMPLETE:
        group.state.completed += _ack(group, spans)
    elif verb in (RETRY, RETRY_AFTER):
        retried = [
            span._replace(due_ms=due_ms, expired=False, serial=0, salt=0, reason=command.reason)
            for span in spans
        ]
        _end_attempt(group, retried)
    elif verb == FAIL:
        _dead_letter(group, [span._replace(reason=command.reason) for span in spans])
    elif verb == RELEASE:
        released = [
            span._replace(attempts=span.attempts - 1, due_ms=due_ms, serial=0, salt=0)
            for span in spans
        ]
        _put_back(group, released)
    else:
        assert verb == EXTEND
        leases.add_spans(lease, join(span._replace(due_ms=due_ms) for span in spans))
    leases.close_if_empty(lease)
    return spans


def expire(group: Group, lease: Lease) -> list[Span]:
    """End the attempt of each span of a lease whose deadline has passed, and return those."""
    leases, time_ms = group.context.leases, group.context.state.time_ms
    spans = sorted(span for span in lease.spans.values() if span.due_ms <= time_ms)
    leases.remove_spans(lease, spans)
    leases.close_if_empty(lease)
    leases.update_deadlines()
    _end_attempt(group, [span._replace(expired=True, reason=EXPIRED) for span in spans])
    return spans


def postpone(leases: Leases, gap_ms: int, time_ms: int) -> None:
    """Extend every live lease by the time that the shard had no leader."""
    least_ms = time_ms + TAKEOVER_GRACE_MS
    for lease in leases.all():
        spans = list(lease.spans.values())
        leases.remove_spans(lease, spans)
        leases.add_spans(
            lease, [span._replace(due_ms=max(span.due_ms + gap_ms, least_ms)) for span in spans]
        )
    leases.update_deadlines()


def complete_late(group: Group, lease_id: LeaseId, ranges: Sequence[Range]) -> list[Span]:
    """Complete the records of an expired lease that nobody has leased since, and return them."""
    completed = []
    for state in SEEN_AS_READY:
        expired = [
            span
            for span in group.spans.overlapping(state, ranges)
            if span.serial and (span.serial, span.salt) == (lease_id.serial, lease_id.salt)
        ]
        spans = group.spans.take_from(state, expired, ranges)
        group.state.completed += _ack(group, spans, are_blocked=state is SpanState.BLOCKED)
        completed += spans
    return completed


def promote(group: Group, budget: Budget) -> None:
    """Make Ready the Delayed records that are due, as far as the budget goes."""
    spans = sorted(group.within_budget(group.spans.due(group.context.state.time_ms), budget))
    group.spans.remove(SpanState.DELAYED, spans)
    _put_back(group, spans)


def redrive(group: Group, ranges: Sequence[Range]) -> int:
    due_ms = group.context.state.time_ms if group.spans.keeps_ready_times else 0
    spans = [
        span._replace(attempts=0, due_ms=due_ms, death=0, died_at_ms=0, reason="")
        for span in group.spans.take(SpanState.DEAD, ranges)
    ]
    _count_aside(group, spans, waiting=1)
    _enqueue(group, spans)
    _restore_order(group, spans)
    return count_records(spans)


def discard(group: Group, ranges: Sequence[Range]) -> int:
    spans = group.spans.take(SpanState.DEAD, ranges)
    _count_aside(group, spans, needed=-1)
    group.state.discarded += count_records(spans)
    return count_records(spans)


def purge(group: Group, ranges: Sequence[Range]) -> int:
    """Discard the blocked, Ready and Delayed spans inside the ranges."""
    count = 0
    # Blocked records go first, or removing their heads would make them Ready again.
    for state in WAITING:
        spans = group.spans.take(state, ranges)
        count += _ack(group, spans, are_blocked=state is SpanState.BLOCKED)
    group.state.discarded += count
    return count


def purge_fresh(group: Group, end: int) -> int:
    count = max(0, end - group.state.cursor)
    group.state.cursor += count
    group.state.discarded += count
    return count


def _take_grantable(group: Group, ranges: Sequence[Range]) -> list[Span]:
    return sorted(span for state in GRANTABLE for span in group.spans.take(state, ranges))


def _enqueue(group: Group, spans: list[Span]) -> None:
    """Add records that are not yet in their keys' queues."""
    if group.ordered:
        blocked, spans = split(spans, ranges_at(group.key_order.enqueue(spans)))
        group.spans.add(SpanState.BLOCKED, blocked)
    _make_ready_or_delayed(group, spans)


def _make_ready_or_delayed(group: Group, spans: list[Span]) -> None:
    time_ms = group.context.state.time_ms
    group.spans.add(SpanState.DELAYED, [span for span in spans if span.due_ms > time_ms])
    ready = [span for span in spans if span.due_ms <= time_ms]
    if not group.spans.keeps_ready_times:
        ready = [span._replace(due_ms=0) for span in ready]
    group.spans.add(SpanState.READY, ready)


def _put_back(group: Group, spans: list[Span]) -> None:
    """Add records that were Inflight or Delayed, and so still head their keys' queues."""
    _make_ready_or_delayed(group, spans)
    _restore_order(group, spans)


def _end_attempt(group: Group, spans: list[Span]) -> None:
    max_attempts = group.state.info.settings.max_attempts
    _put_back(group, [span for span in spans if span.attempts < max_attempts])
    _dead_letter(group, [span for span in spans if span.attempts >= max_attempts])


def _dead_letter(group: Group, spans: list[Span]) -> None:
    if not spans:
        return
    group.state.deaths += 1
    death, wall_ms = group.state.deaths, group.context.state.wall_ms
    dead = [
        span._replace(due_ms=0, expired=False, serial=0, salt=0, death=death, died_at_ms=wall_ms)
        for span in spans
    ]
    group.spans.add(SpanState.DEAD, dead)
    _count_aside(group, spans, waiting=-1)
    _unblock_next(group, spans)


def _ack(group: Group, spans: list[Span], *, are_blocked: bool = False) -> int:
    """Release what refers to ascending records that are now Acked, and return their number."""
    if not spans:
        return 0
    if are_blocked:
        group.key_order.remove_blocked(spans)
    else:
        _unblock_next(group, spans)
    _count_aside(group, spans, needed=-1, waiting=-1)
    return count_records(spans)


def _count_aside(group: Group, spans: list[Span], *, needed: int = 0, waiting: int = 0) -> None:
    """Update the reference counts of any of these ascending records that are kept aside."""
    first = group.log.state.first
    if spans and spans[0].first < first:
        group.aside.count(ranges_below(spans, first), needed=needed, waiting=waiting)


def _unblock_next(group: Group, heads: list[Span]) -> None:
    """Take records off the heads of their keys' queues, and unblock the next of each key."""
    if group.ordered:
        following = ranges_at(group.key_order.pop_heads(heads))
        _make_ready_or_delayed(group, group.spans.take(SpanState.BLOCKED, following))


def _restore_order(group: Group, spans: list[Span]) -> None:
    """For these records' keys, let a redriven record go before a Ready head of higher offset."""
    if group.spans.counts[SpanState.BLOCKED]:
        heads = ranges_at(group.key_order.heads_out_of_order(spans))
        overtaken = _take_grantable(group, heads)
        _unblock_next(group, overtaken)
        _enqueue(group, overtaken)
