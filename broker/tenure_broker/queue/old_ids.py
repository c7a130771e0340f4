"""The ids of a group's unfinished and dead records that are too old for the stream's id log.

A job can be found by its id however old it is, but the id log holds only the dedupe window. Most
jobs are finished by then. So just before ids leave the log, each group copies those that it still
needs, and removes each again when its record is acked. A new group does the same for what is
already out of the log. `commands.job_ids` does the copying, and moves `id_cursor` past it.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from tenure_broker.log.ranges import Range
from tenure_broker.storage import budget
from tenure_broker.storage.schema import OLD_ID_OFFSETS, OLD_IDS
from tenure_broker.storage.store import Store
from tenure_proto.v1.state_pb2 import GroupState

MAX_SAME_ID = 64
"""How many records of one id a look-up considers, from the newest back."""


class OldIds:
    __slots__ = ("_rows_id", "_state", "_store")

    def __init__(self, store: Store, state: GroupState, rows_id: int) -> None:
        self._store = store
        self._state = state
        self._rows_id = rows_id

    def offsets_of(self, record_id: str) -> list[int]:
        if not self._state.old_ids:
            return []
        rows = self._store.scan(OLD_IDS, (self._rows_id, record_id), limit=MAX_SAME_ID)
        return [-negative for (_, _, negative), _ in rows]

    def add(self, ids: dict[int, str]) -> None:
        """Add ids, given by offset."""
        rows_id = self._rows_id
        self._store.put_many(OLD_IDS, [((rows_id, each, -at), b"") for at, each in ids.items()])
        self._store.put_many(
            OLD_ID_OFFSETS, [((rows_id, at), each.encode()) for at, each in ids.items()]
        )
        self._state.old_ids += len(ids)

    def remove(self, ranges: Sequence[Range]) -> None:
        rows_id = self._rows_id
        ids = [found for first, end in ranges for found in self._between(first, end)]
        self._store.delete_many(OLD_IDS, [(rows_id, each, -at) for at, each in ids])
        self._store.delete_many(OLD_ID_OFFSETS, [(rows_id, at) for at, _ in ids])
        self._state.old_ids -= len(ids)

    def step_end(self, first: int, end: int) -> int:
        """How far from `first` one step may ack records, given that it must remove their ids."""
        beyond = islice(self._between(first, end), budget.STEP_ROWS, None)
        return next((offset for offset, _ in beyond), end)

    def _between(self, first: int, end: int) -> Iterator[tuple[int, str]]:
        if not self._state.old_ids or first >= self._state.id_cursor:
            return iter(())
        rows = self._store.rows(OLD_ID_OFFSETS, (self._rows_id,), (first,))
        ids = ((offset, encoded.decode()) for (_, offset), encoded in rows)
        return takewhile(lambda found: found < (end,), ids)
