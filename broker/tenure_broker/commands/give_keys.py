"""Giving keys to the records that a group took in before `fair` or `max_per_key` was turned on.

Those are behind its cursor, where classifying does not look. It is done in bounded steps.
"""

from tenure_broker.queue import transitions
from tenure_broker.queue.group import Group
from tenure_broker.queue.key_queues import hash_keys
from tenure_broker.queue.span_index import BY_OFFSET
from tenure_broker.queue.spans import Span, cut_up
from tenure_broker.storage.budget import BATCH_ROWS, Budget


def give_keys(group: Group, budget: Budget) -> None:
    _give_keys_to_leases(group, budget)
    _queue_ready(group, budget)


def _queue_ready(group: Group, budget: Budget) -> None:
    for state in BY_OFFSET:
        while budget and (span := group.spans.first(state)):
            transitions.give_keys(group, state, _with_keys(group, span, budget))


def _give_keys_to_leases(group: Group, budget: Budget) -> None:
    if not (budget and group.lease_order.lacks_keys):
        return
    for span in [each for each in group.inflight.spans if not each.keys]:
        if not budget:
            break
        lease = group.context.leases.holder_of(span)
        transitions.give_keys_to_lease(group, lease, _with_keys(group, span, budget))
    group.lease_order.recount()


def _with_keys(group: Group, span: Span, budget: Budget) -> list[Span]:
    """Return a span with its keys or, if it lacks them, as much of it as is in one batch."""
    if not span.keys:
        extent = group.log.extent(span.first)
        span = span.slice(span.first, min(span.end, extent.end))
        span = span._replace(keys=hash_keys(group.log.keys(extent, span.first, span.end)))
        budget.spend(0, extent.size_bytes)
    budget.spend(BATCH_ROWS + span.records)
    return cut_up(span)
