"""Tombstones for the names deleted within the last day.

Using a name normally creates it, so a client that is still running would undo a deletion at once.
While a name has a tombstone, only an explicit declare creates it again. The tombstone also holds
the id of the request, so that a retried deletion succeeds without deleting anything more.
"""

from tenure_broker import Store, Table
from tenure_proto.units import DAY_MS
from tenure_proto.v1.catalog_pb2 import CatalogState, Deletion

_BY_NAME = Table[tuple[str, str]]("deletions", key=(str, str))
_BY_TIME = Table[tuple[int, str, str]]("deletions_by_time", key=(int, str, str))
TABLES = (_BY_NAME, _BY_TIME)

MAX_DELETIONS = 200_000
_FORGOTTEN_PER_DELETION = 4
"""Each deletion removes up to this many old tombstones, which bounds the work of an entry."""


class Deletions:
    """A whole stream is stored under the empty group name, and a schedule under no stream."""

    def __init__(self, store: Store, state: CatalogState) -> None:
        self._store = store
        self._state = state

    def is_recent(self, stream: str, group: str, wall_ms: int) -> bool:
        deletion = self._get(stream, group)
        return deletion is not None and wall_ms < deletion.wall_ms + DAY_MS

    def was_by(self, stream: str, group: str, request_id: str) -> bool:
        deletion = self._get(stream, group)
        return bool(request_id) and deletion is not None and deletion.request_id == request_id

    def add(self, stream: str, group: str, request_id: str, wall_ms: int) -> None:
        if earlier := self._get(stream, group):
            self._forget(earlier.wall_ms, stream, group)
        for (deleted_ms, *names), _ in self._store.scan(_BY_TIME, limit=_FORGOTTEN_PER_DELETION):
            if deleted_ms + DAY_MS <= wall_ms or self._state.deletions >= MAX_DELETIONS:
                self._forget(deleted_ms, *names)
        deletion = Deletion(wall_ms=wall_ms, request_id=request_id)
        self._store.put(_BY_NAME, (stream, group), deletion.SerializeToString())
        self._store.put(_BY_TIME, (wall_ms, stream, group))
        self._state.deletions += 1

    def _get(self, stream: str, group: str) -> Deletion | None:
        row = self._store.get(_BY_NAME, (stream, group))
        return None if row is None else Deletion.FromString(row)

    def _forget(self, wall_ms: int, stream: str, group: str) -> None:
        self._store.delete(_BY_NAME, (stream, group))
        self._store.delete(_BY_TIME, (wall_ms, stream, group))
        self._state.deletions -= 1
