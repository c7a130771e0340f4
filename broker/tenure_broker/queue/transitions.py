"""Every transition of a record in a group.

    from        by                                to
    ---------   -------------------------------   ----------------------------------------
    (fresh)     take_in                           Ready or Delayed; Acked if it has expired
    (reserved)  inherit                           Ready, or Delayed if not yet due
    Ready       grant                             Inflight, using an attempt
    Inflight    settle: complete                  Acked, perhaps with a result
    Inflight    settle: retry, retry_after        Ready or Delayed; Dead on the last attempt
    Inflight    settle: fail                      Dead
    Inflight    settle: release                   Ready or Delayed, with the attempt given back
    Inflight    settle: extend, or postpone       Inflight, with a new deadline
    Inflight    expire                            Ready; Dead on the last attempt
    Ready       complete_late                     Acked, if nobody has leased it since it expired
    Delayed     promote                           Ready
    Dead        redrive                           Ready, with no attempt used
    Dead        discard                           Acked
    waiting     purge, cancel, drop_expired       Acked
    waiting     reschedule                        Ready or Delayed

A waiting record is Ready or Delayed. Acked is final. From rules 2, a record that becomes Ready
keeps the time of that in `due_ms`, and `endings` remembers how one came to be Acked.

A Ready record is filed as QUEUED if anything but its offset decides when it is next. One that has
outlived its expiry is put back like any other, and the group leases nothing until `drop_expired`
has removed it.

In an ordered group, only the head of each key's queue makes these moves. The key's other records
are blocked, which users see as Ready, until the head is Acked or Dead. The head is the lowest
offset, with one exception: a redriven record waits for a head that is Inflight or Delayed.
"""

from collections.abc import Mapping, Sequence

from tenure_broker.log.ranges import Range, ranges_at
from tenure_broker.queue.group import Group
from tenure_broker.queue.key_queues import keyed_records
from tenure_broker.queue.leases import Lease, Leases
from tenure_broker.queue.span_index import BY_OFFSET, GRANTABLE, SEEN_AS_READY, WAITING, SpanState
from tenure_broker.queue.spans import Span, count_records, join, ranges_below, ranges_of, split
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
from tenure_proto.v1.state_pb2 import Ending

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
    # Left to `drop_expired`, a flow of records that arrive expired would hold up every grant.
    time_ms = group.context.state.time_ms
    if expired := [span for span in spans if span.expires_ms and span.expires_ms <= time_ms]:
        _discard_expired(group, expired)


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


def give_keys(group: Group, state: SpanState, keyed: list[Span]) -> None:
    """Queue records that went by offset until now, given as spans that have their keys."""
    group.spans.take(state, ranges_of(keyed))
    _make_ready_or_delayed(group, keyed)


def give_keys_to_lease(group: Group, lease: Lease, keyed: list[Span]) -> None:
    group.context.leases.take(lease, ranges_of(keyed))
    group.context.leases.add_spans(lease, keyed)


def grant(group: Group, lease: Lease, ready: list[Span], end: int, *, skip_suspects: bool) -> None:
    """Lease all that is Ready below `end`: the `ready` spans, as just read, then fresh records."""
    if not ready:
        spans = []
    elif skip_suspects or not group.spans.counts[SpanState.SUSPECT]:
        spans = group.spans.take_from(SpanState.READY, ready, [(0, end)])
    else:
        spans = _take(group, BY_OFFSET, [(0, end)])
    _lease(group, lease, spans, end)


def grant_in_order(group: Group, lease: Lease, offsets: list[int]) -> None:
    """Lease the next records of a group that does not go by offset, given in their order."""
    ranges = ranges_at(offsets)
    queued = group.spans.take(SpanState.QUEUED, ranges)
    if offsets != sorted(offsets):
        lease.order = offsets
    _lease(group, lease, sorted(queued + _take(group, BY_OFFSET, ranges)), max(offsets) + 1)
    group.lease_order.serve(queued, offsets)


def settle(
    group: Group,
    lease: Lease,
    ranges: Sequence[Range],
    command: Settle,
    results: Mapping[int, bytes],
) -> list[Span]:
    """Apply a verb to the records that a live lease holds inside the ranges, and return them."""
    leases, verb = group.context.leases, command.verb
    spans = leases.take(lease, ranges)
    due_ms = group.context.state.time_ms + (0 if verb == RETRY else command.duration_ms)
    if verb != EXTEND:
        group.lease_order.end_leases(spans)
    if verb == COMPLETE:
        _complete(group, spans, results)
    elif verb in (RETRY, RETRY_AFTER):
        retried = [
            span._replace(due_ms=due_ms, expired=False, serial=0, salt=0, reason=command.reason)
            for span in spans
        ]
        _end_attempt(group, retried, command.traceback)
    elif verb == FAIL:
        failed = [span._replace(reason=command.reason) for span in spans]
        _dead_letter(group, failed, command.traceback)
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
    group.lease_order.end_leases(spans)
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


def complete_late(
    group: Group, lease_id: LeaseId, ranges: Sequence[Range], results: Mapping[int, bytes]
) -> list[Span]:
    """Complete the records of an expired lease that nobody has leased since, and return them."""
    completed = []
    for state in SEEN_AS_READY:
        expired = [each for each in group.spans.overlapping(state, ranges) if each.is_of(lease_id)]
        spans = group.spans.take_from(state, expired, ranges)
        if state is SpanState.QUEUED:
            group.lease_order.remove(spans)
        _complete(group, spans, results, are_blocked=state is SpanState.BLOCKED)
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
        span._replace(attempts=0, due_ms=due_ms, death=0, died_at_ms=0, reason="", traceback="")
        for span in group.spans.take(SpanState.DEAD, ranges)
    ]
    _count_aside(group, spans, waiting=1)
    _enqueue(group, spans)
    _restore_order(group, spans)
    return count_records(spans)


def discard(group: Group, ranges: Sequence[Range]) -> int:
    spans = group.spans.take(SpanState.DEAD, ranges)
    _count_aside(group, spans, needed=-1)
    _forget(group, spans)
    return _count_discarded(group, spans, Ending.DISCARDED)


def purge(group: Group, ranges: Sequence[Range], kind: Ending.Kind = Ending.PURGED) -> int:
    """Discard the blocked, Ready and Delayed spans inside the ranges."""
    count = 0
    # Blocked records go first, or removing their heads would make them Ready again.
    for state in WAITING:
        spans = _take(group, [state], ranges)
        _ack(group, spans, are_blocked=state is SpanState.BLOCKED)
        count += _count_discarded(group, spans, kind)
    return count


def purge_fresh(group: Group, end: int) -> int:
    if end <= group.state.cursor:
        return 0
    spans = [Span(group.state.cursor, end)]
    group.state.cursor = end
    _forget(group, spans)
    return _count_discarded(group, spans, Ending.PURGED)


def cancel(group: Group, offset: int) -> bool:
    return purge(group, [(offset, offset + 1)], Ending.CANCELLED) > 0


def drop_expired(group: Group, budget: Budget) -> None:
    """Discard the waiting records that have expired, as far as the budget goes."""
    if group.has_overdue_expiries:
        spans = group.within_budget(group.spans.expired(group.context.state.time_ms), budget)
        _discard_expired(group, spans)


def reschedule(group: Group, offset: int, due_ms: int) -> bool:
    """Give a waiting record another time to be due at. One that is blocked stays so."""
    for state in WAITING:
        for span in _take(group, [state], [(offset, offset + 1)]):
            spans = [span._replace(due_ms=due_ms, serial=0, salt=0)]
            if state is SpanState.BLOCKED:
                group.spans.add(state, spans)
            else:
                _put_back(group, spans)
            return True
    return False


def _take(group: Group, states: Sequence[SpanState], ranges: Sequence[Range]) -> list[Span]:
    """Remove and return the records inside the ranges that are in any of these states."""
    taken = []
    for state in states:
        spans = group.spans.take(state, ranges)
        if state is SpanState.QUEUED:
            group.lease_order.remove(spans)
        taken += spans
    return sorted(taken)


def _lease(group: Group, lease: Lease, spans: list[Span], end: int) -> None:
    """Put ascending spans into a new lease, and the fresh records below `end` after them."""
    time_ms = group.context.state.time_ms
    if end > group.state.cursor:
        spans.append(Span(group.state.cursor, end))
        group.state.cursor = end
    held = (
        span._replace(
            attempts=span.attempts + 1,
            due_ms=time_ms + lease.lease_ms,
            serial=lease.id.serial,
            salt=lease.id.salt,
            reason=span.reason[:INFLIGHT_REASON_LENGTH],
        )
        for span in spans
    )
    group.context.leases.open(lease)
    group.context.leases.add_spans(lease, join(held))
    group.limits.spend(count_records(spans), time_ms)


def _enqueue(group: Group, spans: list[Span]) -> None:
    """Add records that are not yet in their keys' order."""
    if group.ordered:
        records = keyed_records(spans)
        queues = group.key_order.add(records, may_overtake_head=False)
        behind = ranges_at(offset for offset, key in records if offset != queues[key].head)
        blocked, spans = split(spans, behind)
        group.spans.add(SpanState.BLOCKED, blocked)
    _make_ready_or_delayed(group, spans)


def _make_ready_or_delayed(group: Group, spans: list[Span]) -> None:
    time_ms, by_key = group.context.state.time_ms, group.limits.by_key
    delayed, queued, ready = [], [], []
    for span in spans:
        if span.due_ms > time_ms:
            delayed.append(span)
        elif span.priorities or (by_key and span.keys):
            queued.append(span)
        else:
            ready.append(span if group.spans.keeps_ready_times else span._replace(due_ms=0))
    group.spans.add(SpanState.DELAYED, delayed)
    group.spans.add(SpanState.READY, ready)
    group.spans.add(SpanState.QUEUED, queued)
    group.lease_order.add(queued)


def _put_back(group: Group, spans: list[Span]) -> None:
    """Add records that were Inflight or Delayed, and so still head their keys' queues."""
    _make_ready_or_delayed(group, spans)
    _restore_order(group, spans)


def _end_attempt(group: Group, spans: list[Span], traceback: str = "") -> None:
    max_attempts = group.state.info.settings.max_attempts
    _put_back(group, [span for span in spans if span.attempts < max_attempts])
    _dead_letter(group, [span for span in spans if span.attempts >= max_attempts], traceback)


def _dead_letter(group: Group, spans: list[Span], traceback: str) -> None:
    if not spans:
        return
    group.state.deaths += 1
    dead = [
        span._replace(
            due_ms=0,
            expired=False,
            serial=0,
            salt=0,
            death=group.state.deaths,
            died_at_ms=group.context.state.wall_ms,
            traceback=traceback if group.context.rules >= 2 else "",
        )
        for span in spans
    ]
    group.spans.add(SpanState.DEAD, dead)
    group.context.ended.append((group.id, spans))
    _count_aside(group, spans, waiting=-1)
    _unblock_next(group, spans)


def _complete(
    group: Group, spans: list[Span], results: Mapping[int, bytes], *, are_blocked: bool = False
) -> None:
    """`results` is by offset, and may have some for other records."""
    _ack(group, spans, are_blocked=are_blocked)
    group.state.completed += count_records(spans)
    if results:
        with_result, spans = split(spans, ranges_at(results))
        offsets = (offset for span in with_result for offset in range(span.first, span.end))
        group.endings.add_results((offset, results[offset]) for offset in offsets)
    group.endings.add_completed(spans)


def _count_discarded(group: Group, spans: list[Span], kind: Ending.Kind) -> int:
    group.endings.add(spans, kind)
    group.state.discarded += count_records(spans)
    return count_records(spans)


def _discard_expired(group: Group, spans: list[Span]) -> None:
    group.state.expired += purge(group, ranges_of(spans), Ending.EXPIRED)


def _ack(group: Group, spans: list[Span], *, are_blocked: bool = False) -> None:
    """Release what refers to ascending records that were unfinished, and are now Acked."""
    if not spans:
        return
    if are_blocked:
        group.key_order.remove(keyed_records(spans))
    else:
        _unblock_next(group, spans)
    _count_aside(group, spans, needed=-1, waiting=-1)
    _forget(group, spans)


def _forget(group: Group, spans: list[Span]) -> None:
    """Drop the ids of records that are now Acked, and wake whoever waits for their results."""
    if group.state.old_ids:
        group.old_ids.remove(ranges_of(spans))
    group.context.ended.append((group.id, spans))


def _count_aside(group: Group, spans: list[Span], *, needed: int = 0, waiting: int = 0) -> None:
    """Update the reference counts of any of these ascending records that are kept aside."""
    first = group.log.state.first
    if spans and spans[0].first < first:
        group.aside.count(ranges_below(spans, first), needed=needed, waiting=waiting)


def _unblock_next(group: Group, heads: list[Span]) -> None:
    """Take records off the heads of their keys' queues, and unblock the next of each key."""
    if group.ordered:
        queues = group.key_order.remove(keyed_records(heads)).values()
        following = ranges_at(queue.head for queue in queues if queue.head is not None)
        _make_ready_or_delayed(group, group.spans.take(SpanState.BLOCKED, following))


def _restore_order(group: Group, spans: list[Span]) -> None:
    """For these records' keys, let a redriven record go before a Ready head of higher offset."""
    if group.spans.counts[SpanState.BLOCKED]:
        queues = group.key_order.read({key for _, key in keyed_records(spans)}).values()
        heads = [
            each.head for each in queues if each.head and each.front and each.front[0] < each.head
        ]
        overtaken = _take(group, GRANTABLE, ranges_at(heads))
        _unblock_next(group, overtaken)
        _enqueue(group, overtaken)
