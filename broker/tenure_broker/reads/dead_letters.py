"""Listing and counting dead letters, a page at a time.

Letters that died since the first page are left out, but use up the size of a page.
"""

from collections.abc import Iterator

from tenure_broker.commands.bulk import resume_dead
from tenure_broker.queue.group import Group
from tenure_broker.queue.span_index import SpanState
from tenure_broker.queue.spans import Span
from tenure_broker.reads.jobs import with_key
from tenure_broker.storage.budget import Budget
from tenure_proto.units import MIB
from tenure_proto.v1.admin_pb2 import DeadLettersResponse
from tenure_proto.v1.commands_pb2 import Cursor
from tenure_proto.v1.jobs_pb2 import DeadLetterCounts

PAGE_LETTERS = 1000
PAGE_TEXT_BYTES = MIB


def listed(
    group: Group, cursor: Cursor | None, key: str | None = None, reason: str | None = None
) -> DeadLettersResponse:
    """List the letters that have the key and the reason, where those are given."""
    start, boundary = resume_dead(group, cursor)
    page, budget = DeadLettersResponse(), Budget.steps(4)
    seen = text_bytes = 0
    for span in _dead_from(group, start):
        span_bytes = len(span.reason.encode()) + len(span.traceback.encode())
        is_wanted = span.death <= boundary and reason in (None, span.reason)
        offsets = with_key(group.log, span, key, budget) if is_wanted else [(span.first, False)]
        for offset, matches in offsets:
            if seen >= PAGE_LETTERS or text_bytes >= PAGE_TEXT_BYTES or (seen and not budget):
                page.cursor.next_offset, page.cursor.boundary = offset, boundary
                return page
            seen += 1
            if matches:
                text_bytes += span_bytes
                page.letters.add(
                    shard=group.context.shard_id,
                    offset=offset,
                    attempts=span.attempts,
                    reason=span.reason,
                    died_at_ms=span.died_at_ms,
                    traceback=span.traceback,
                )
    return page


def counted(group: Group, cursor: Cursor | None) -> DeadLetterCounts:
    start, boundary = resume_dead(group, cursor)
    page, budget = DeadLetterCounts(), Budget.steps()
    counts: dict[str, DeadLetterCounts.Count] = {}
    text_bytes = 0
    for span in _dead_from(group, start):
        if not budget or text_bytes >= PAGE_TEXT_BYTES:
            page.cursor.next_offset, page.cursor.boundary = span.first, boundary
            break
        budget.spend(1)
        if span.death <= boundary:
            if span.reason not in counts:
                counts[span.reason] = page.counts.add(reason=span.reason)
                text_bytes += len(span.reason.encode())
            count = counts[span.reason]
            count.letters += span.records
            count.died_at_ms = max(count.died_at_ms, span.died_at_ms)
    return page


def _dead_from(group: Group, offset: int) -> Iterator[Span]:
    for span in group.spans.scan(SpanState.DEAD, offset):
        yield span.slice(max(offset, span.first), span.end)
