"""Deduplication: the ids that each stream has seen within its dedupe window.

Under rules 1 new ids go into `id_table`, and since rules 2 into `id_log`. An activation moves
nothing: a stream's ids in the table are looked up as before, until the last has left the window.

The id log also serves to find a job by its id, whatever the window. It has every id from the
offset `logged_from` on. Below that, each group keeps those that it needs: see `queue.old_ids`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tenure_broker.log.id_buckets import Hash
from tenure_broker.log.id_index import IdIndex
from tenure_broker.log.id_log import IdLog
from tenure_broker.log.id_table import IdTable
from tenure_broker.storage.budget import Budget
from tenure_broker.storage.store import Store
from tenure_proto.units import SECOND_MS
from tenure_proto.v1.state_pb2 import IdLogState, ShardState, StreamState


class NewIds(NamedTuple):
    offsets: dict[str, int]
    """The offset that each will get."""
    hashes: dict[str, Hash]
    """Made for the look-up, and kept to save making them again."""


class CheckedIds(NamedTuple):
    new: NewIds
    duplicates: dict[int, int]
    """For the index of each duplicate in the batch, the offset of the original."""


def logged_from(stream: StreamState) -> int:
    return stream.logged_from if stream.HasField("logged_from") else stream.end


class Dedupe:
    def __init__(self, store: Store, shard: ShardState) -> None:
        self._store = store
        self._shard = shard
        self._table = IdTable(store, shard)
        self._index = IdIndex(store, shard)
        self._log = IdLog(store, shard, self._index)

    @property
    def uses_id_log(self) -> bool:
        return self._store.version >= 2

    def begin_id_log(self) -> None:
        """Call this when rules 2 are activated."""
        # Not `salt`, which leases show: a client could then choose ids that crowd one bucket.
        self._shard.id_index.salt = self._shard.session_salt
        self._table.drop_filter()

    def begin_stream(self, stream: StreamState) -> None:
        """Note that the id log will have a stream's ids from here on, unless it already does."""
        if self.uses_id_log:
            stream.logged_from = logged_from(stream)

    def check(
        self,
        stream: StreamState,
        ids: Sequence[str],
        first_offset: int,
        unique: Sequence[bool] = (),
        unfinished: Mapping[str, int] | None = None,
    ) -> CheckedIds:
        """Find the ids of a batch that repeat an earlier record's, also within the batch.

        A `unique` record also repeats those in `unfinished`, which has an offset for each id.
        """
        has_window = stream.info.settings.dedupe_window_ms > 0
        if not (has_window or unique):
            return CheckedIds(NewIds({}, {}), {})
        after_ms = self._window_start_ms(stream)
        known, hashes = self._table.look_up(stream, ids, after_ms), {}
        if self.uses_id_log:
            hashes = self._log.hash(stream.info.id, ids)
            known |= self._log.look_up(stream.info.id, stream.id_log, hashes, after_ms)
        offsets: dict[str, int] = {}
        duplicates: dict[int, int] = {}
        for index, record_id in enumerate(ids):
            if record_id in known and (has_window or unique[index]):
                duplicates[index] = known[record_id]
            elif unfinished and unique[index] and record_id in unfinished:
                duplicates[index] = unfinished[record_id]
            elif record_id:
                offsets[record_id] = known[record_id] = first_offset + index - len(duplicates)
        return CheckedIds(NewIds(offsets, hashes), duplicates)

    def remember(self, stream: StreamState, new: NewIds, end: int) -> None:
        """Store the new ids of the batch that was just accepted, and that ends at an offset."""
        if not self.uses_id_log:
            if new.offsets:
                self._table.add(stream, new.offsets)
        elif not stream.info.settings.dedupe_window_ms:
            # Nothing keeps one id from being repeated without end, which would crowd the index.
            stream.logged_from = end
        elif new.offsets:
            self._log.append(stream.info.id, stream.id_log, new.offsets, new.hashes)

    def logged(self, stream: StreamState, ids: Iterable[str]) -> Iterator[tuple[str, int]]:
        """Yield each id with each offset that the id log has for it, in the window or not."""
        hashes = self._log.hash(stream.info.id, ids)
        return self._log.find(stream.info.id, stream.id_log, hashes, -math.inf)

    def due_ms(self, stream: StreamState) -> float:
        """When `expire` next has something to do."""
        if stream.HasField("oldest_id_ms"):
            oldest_ms = stream.oldest_id_ms
        elif (log := stream.id_log).first < log.end:
            oldest_ms = log.oldest_ms
        else:
            return math.inf
        # `check` ignores ids that have left the window, so expiring once a second is enough.
        end_ms = oldest_ms + stream.info.settings.dedupe_window_ms
        return end_ms + -end_ms % SECOND_MS

    def expire(
        self, stream: StreamState, budget: Budget, keep_needed: Callable[[int], bool]
    ) -> None:
        """Delete ids that have left the window.

        `keep_needed` has the groups keep what they need below an offset, and says if they have.
        """

        def let_go(end: int) -> bool:
            if is_kept := keep_needed(end):
                stream.logged_from = max(stream.logged_from, end)
            return is_kept

        until_ms = self._window_start_ms(stream)
        self._table.expire(stream, until_ms, budget)
        self._log.expire(stream.info.id, stream.id_log, until_ms, budget, let_go)

    def clear_id_log(self, stream_id: int, log: IdLogState, budget: Budget) -> None:
        """Delete the ids of a deleted stream. If budget is left, there are no more."""
        self._log.expire(stream_id, log, self._shard.time_ms, budget)

    def collect_garbage(self, budget: Budget) -> None:
        """Delete what an emptied index has left behind. If budget is left, there is no more."""
        if self.uses_id_log:
            self._index.delete_unused_rows(budget)

    def save(self) -> None:
        self._index.save()

    def _window_start_ms(self, stream: StreamState) -> int:
        """The window holds the ids that were stored later than this."""
        return self._shard.time_ms - stream.info.settings.dedupe_window_ms
