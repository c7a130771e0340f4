"""Applying Appends: first the checks that depend on the state, then the batch into the log.

Most of what a batch costs is the same for one record as for a thousand: two rows, and its part in
every grant and delivery. Many producers that each publish one message would pay that for each. So
from rules 2 the small appends that one entry makes to a stream are merged into one batch.

Each is checked, and given its offsets, in its turn. Storing it waits until the entry ends, or has
an operation that could see the records. A settlement cannot, since no lease holds them yet.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress, repeat

from tenure_broker.commands import job_ids, retention
from tenure_broker.commands.classify import classify
from tenure_broker.effects import Effects
from tenure_broker.log.dedupe import logged_from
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
        self._id_budget = Budget.steps(4)

    def append(self, stream: Stream, published: bytes, appended: Appended) -> None:
        """Accept a batch that `batches.check` has passed and fill in `appended`, or refuse it."""
        batch = Batch.FromString(published)
        if len(stream.shard_ids) > 1:
            _check_route(stream, batch)
        if batch.unique:
            self._check_ids_are_known(stream)
        self._accept(stream, batch, published, appended, must_fit=True)

    def check_all(self, stream: Stream, published: Sequence[bytes]) -> None:
        """Refuse routed batches unless `append_checked` can take them all."""
        if any(Batch.FromString(each).unique for each in published):
            # Without a window, one batch's ids are read from the log before the next is checked.
            has_window = stream.state.info.settings.dedupe_window_ms > 0
            self._check_ids_are_known(stream, to_the_end=len(published) > 1 and not has_window)
        size_bytes, waiting = sum(map(len, published)), self._waiting.get(stream.id)
        if waiting and not retention.has_room(stream, waiting.size_bytes + size_bytes):
            self._store(waiting)
        retention.check_room(stream, size_bytes)

    def append_checked(self, stream: Stream, published: bytes) -> None:
        """Accept a batch that `check_all` has passed. Nothing refuses it."""
        batch = Batch.FromString(published)
        while batch.unique and not self._learn_ids(stream, Budget.steps()):
            pass  # Only the batches that were checked with this one can be lacking.
        self._accept(stream, batch, published, Appended(), must_fit=False)

    def _check_ids_are_known(self, stream: Stream, *, to_the_end: bool = False) -> None:
        budget = self._id_budget
        if not self._learn_ids(stream, budget) or (
            to_the_end and not job_ids.keep_below(stream, budget, stream.state.end)
        ):
            raise RefusedError(
                Refusal.BUSY,
                f"a group of stream {quoted(stream.name)} is still reading the ids of its backlog, "
                "which a unique publish needs; try again",
            )

    def _learn_ids(self, stream: Stream, budget: Budget) -> bool:
        waiting = self._waiting.get(stream.id)
        if waiting and logged_from(stream.state) > stream.state.end:
            self._store(waiting)  # Groups read ids that the id log lacks from stored batches.
        return job_ids.catch_up(stream, budget)

    def _accept(
        self, stream: Stream, batch: Batch, published: bytes, appended: Appended, *, must_fit: bool
    ) -> None:
        waiting = self._waiting.get(stream.id)
        first_offset = stream.state.end + (waiting.records if waiting else 0)
        duplicates: dict[int, int] = {}
        if batch.ids:
            duplicates = self._add_new(stream, batch, published, first_offset, must_fit=must_fit)
        else:
            self._add(stream, batch, published, must_fit=must_fit)
        appended.first_offset = first_offset
        if duplicates:
            appended.duplicate_indexes.extend(duplicates)
            appended.duplicate_offsets.extend(duplicates.values())

    def store_all(self) -> None:
        if self._waiting:
            for waiting in list(self._waiting.values()):
                self._store(waiting)

    def _add_new(
        self, stream: Stream, batch: Batch, published: bytes, first_offset: int, *, must_fit: bool
    ) -> dict[int, int]:
        """Add the records whose ids are new. Return the original's offset for each other index."""
        dedupe, ids = self._context.dedupe, batch.ids[:]
        unique = batch.unique[:] if batches.has_controls(batch) else []
        unfinished = job_ids.unfinished(stream, set(compress(ids, unique))) if unique else None
        new_ids, duplicates = dedupe.check(stream.state, ids, first_offset, unique, unfinished)
        if not duplicates:
            self._add(stream, batch, published, must_fit=must_fit)
        elif new := [each for at, each in enumerate(batches.items(batch)) if at not in duplicates]:
            encoded = batches.encode(new)
            rest = Batch.FromString(encoded)
            self._add(stream, rest, encoded, must_fit=must_fit, is_in_entry=False)
        dedupe.remember(stream.state, new_ids, first_offset + len(ids) - len(duplicates))
        return duplicates

    def _add(
        self,
        stream: Stream,
        batch: Batch,
        encoded: bytes,
        *,
        must_fit: bool,
        is_in_entry: bool = True,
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
            if must_fit:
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
        is_in_entry = waiting.is_in_entry and not others
        stream.log.append(batch, encoded, totals, self._context.state, is_in_entry=is_in_entry)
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
