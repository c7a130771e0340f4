"""Applying Appends: first the checks that depend on the state, then the batch into the log.

Most of what a batch costs is the same for one record as for a thousand: two rows, and its part in
every grant and delivery. Many producers that each publish one message would pay that for each. So
from rules 2 the small appends that one entry makes to a stream are merged into one batch.

Each is checked, and given its offsets, in its turn. Storing it waits until the entry ends, or has
an operation that could see the records. A settlement cannot, since no lease holds them yet.
"""

from dataclasses import dataclass, field
from itertools import repeat

from tenure_broker.commands import retention
from tenure_broker.commands.classify import classify
from tenure_broker.effects import Effects
from tenure_broker.log.log import running_totals
from tenure_broker.queue.context import Context
from tenure_broker.queue.streams import Stream
from tenure_broker.storage.budget import Budget
from tenure_proto import batches
from tenure_proto.refusals import RefusedError, quoted
from tenure_proto.routing import route
from tenure_proto.units import KIB
from tenure_proto.v1.commands_pb2 import Appended
from tenure_proto.v1.records_pb2 import Batch
from tenure_proto.v1.refusal_pb2 import Refusal

SMALL_BYTES = 8 * KIB
MERGED_BYTES = 256 * KIB
"""Both are sizes as a delivery counts them, so they also bound the number of records."""


def merges_appends(context: Context) -> bool:
    return context.rules >= 2


@dataclass(slots=True)
class _Waiting:
    """The accepted appends that will be a stream's next batch."""

    stream: Stream
    encoded: bytes
    totals: list[int]
    is_in_entry: bool
    """These three are the first append's, and serve as they are if it stays alone."""
    parts: list[Batch] = field(default_factory=list)
    records: int = 0
    size_bytes: int = 0


class Appends:
    """Those of one entry."""

    def __init__(self, context: Context, budget: Budget, effects: Effects) -> None:
        self._context = context
        self._budget = budget
        self._effects = effects
        self._waiting: dict[int, _Waiting] = {}

    def append(self, stream: Stream, published: bytes, appended: Appended) -> None:
        """Accept a batch that `batches.check` has passed and fill in `appended`, or refuse it."""
        batch = Batch.FromString(published)
        if len(stream.shard_ids) > 1:
            _check_route(stream, batch)
        waiting = self._waiting.get(stream.id)
        first_offset = stream.state.end + (waiting.records if waiting else 0)
        duplicates: dict[int, int] = {}
        if batch.ids:
            duplicates = self._add_new(stream, batch, published, first_offset)
        else:
            self._add(stream, batch, published)
        appended.first_offset = first_offset
        if duplicates:
            appended.duplicate_indexes.extend(duplicates)
            appended.duplicate_offsets.extend(duplicates.values())

    def store_all(self) -> None:
        if self._waiting:
            for waiting in list(self._waiting.values()):
                self._store(waiting)

    def _add_new(
        self, stream: Stream, batch: Batch, published: bytes, first_offset: int
    ) -> dict[int, int]:
        """Add the records whose ids are new. Return the original's offset for each other index."""
        dedupe = self._context.dedupe
        new_ids, duplicates = dedupe.check(stream.state, list(batch.ids), first_offset)
        if not duplicates:
            self._add(stream, batch, published)
        elif new := [each for at, each in enumerate(batches.items(batch)) if at not in duplicates]:
            encoded = batches.encode(new)
            self._add(stream, Batch.FromString(encoded), encoded, is_in_entry=False)
        dedupe.remember(stream.state, new_ids)
        return duplicates

    def _add(
        self, stream: Stream, batch: Batch, encoded: bytes, *, is_in_entry: bool = True
    ) -> None:
        totals = running_totals(batch)
        size_bytes = totals[-1]
        if len(encoded) > size_bytes:
            # The client padded the encoding. Stored as it is, it would overrun a delivery's limit.
            encoded, is_in_entry = batches.encode(batches.items(batch)), False
        is_small = size_bytes < SMALL_BYTES and merges_appends(self._context)
        waiting = self._waiting.get(stream.id)
        if waiting is not None:
            merged_bytes = waiting.size_bytes + size_bytes
            # Near the stream's limit each append is stored by itself, so that the check is exact.
            if not (
                is_small
                and merged_bytes <= MERGED_BYTES
                and retention.has_room(stream, merged_bytes)
            ):
                self._store(waiting)
                waiting = None
        if waiting is None:
            retention.check_room(stream, len(encoded))
            waiting = self._waiting[stream.id] = _Waiting(stream, encoded, totals, is_in_entry)
        waiting.parts.append(batch)
        waiting.records += len(totals) - 1
        waiting.size_bytes += size_bytes
        if not is_small:
            self._store(waiting)

    def _store(self, waiting: _Waiting) -> None:
        stream, encoded, totals = waiting.stream, waiting.encoded, waiting.totals
        del self._waiting[stream.id]
        batch, *others = waiting.parts
        if others:
            batch = batches.merge(waiting.parts)
            encoded, totals = batch.SerializeToString(), running_totals(batch)
        stream.log.append(
            encoded,
            totals,
            self._context.state,
            has_delays=any(batch.delays_ms),
            is_in_entry=waiting.is_in_entry and not others,
        )
        self._effects.streams.add(stream.name)
        for group in stream.groups.values():
            classify(group, self._budget)
            self._effects.groups.add(group.id)
        retention.trim(stream, self._budget)


def _check_route(stream: Stream, batch: Batch) -> None:
    shard_ids, here = stream.shard_ids, stream.context.shard_id
    if not (batch.keys or batch.ids):
        return
    for key, record_id in zip(batch.keys or repeat(""), batch.ids or repeat(""), strict=False):
        shard_id = route(key, record_id, shard_ids)
        if shard_id not in (None, here):
            raise RefusedError(
                Refusal.WRONG_SHARD,
                f"{'key' if key else 'id'} {quoted(key or record_id)} of stream "
                f"{quoted(stream.name)} belongs on shard {shard_id}, not on shard {here}",
            )
