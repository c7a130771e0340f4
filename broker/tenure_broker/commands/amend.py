"""Applying a Cancel or a Reschedule, each of which changes one waiting record."""

from tenure_broker.commands.classify import classify
from tenure_broker.queue import transitions
from tenure_broker.queue.group import Group
from tenure_broker.queue.spans import Span
from tenure_broker.storage.budget import Budget
from tenure_proto.refusals import RefusedError, quoted
from tenure_proto.v1.commands_pb2 import Reschedule
from tenure_proto.v1.refusal_pb2 import Refusal


def cancel(group: Group, offset: int, budget: Budget) -> bool:
    _take_in(group, offset, budget)
    return transitions.cancel(group, offset)


def reschedule(group: Group, command: Reschedule, budget: Budget) -> bool:
    shard = group.context.state
    is_dated = command.HasField("due_at_ms")
    delay_ms = max(0, command.due_at_ms - shard.wall_ms) if is_dated else command.delay_ms
    _take_in(group, command.offset, budget)
    return transitions.reschedule(group, command.offset, shard.time_ms + delay_ms)


def _take_in(group: Group, offset: int, budget: Budget) -> None:
    """See that the record has a span, if it is fresh or yet to be inherited."""
    state = group.state
    classify(group, budget)
    is_fresh = state.cursor <= offset < group.log.state.end
    if (is_fresh or group.is_inheriting) and not group.is_classified:
        why = f"group {quoted(state.info.name)} is still reading its backlog; try again"
        raise RefusedError(Refusal.BUSY, why)
    if is_fresh:
        transitions.take_in(group, [Span(state.cursor, offset + 1)])
