"""For each group, the keys that have a record to lease, sorted by that record's position.

While consumers keep up, a key is listed for only an entry or two. So the newest listings stay in
memory, and only those that last until a save become rows.
"""

from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import TypeAlias

from tenure_broker.queue.key_queues import LeasePosition
from tenure_broker.queue.spans import KEY_BYTES
from tenure_broker.storage.schema import OPEN_KEYS
from tenure_broker.storage.store import Store

MAX_UNSAVED = 8192

Listing: TypeAlias = tuple[LeasePosition, int]
"""The position of a queue's head, and its key."""


class OpenKeys:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsaved: dict[int, list[Listing]] = {}
        """By `rows_id`, each in order."""
        self._count = 0

    def first(self, rows_id: int, count: int, *, total: int) -> list[Listing]:
        """Return a group's first listings, given how many it has in all."""
        unsaved = self._unsaved.get(rows_id, [])
        if len(unsaved) == total:
            return unsaved[:count]
        rows = self._store.scan(OPEN_KEYS, (rows_id,), limit=count)
        saved = [
            (LeasePosition._make(row[1:]), int.from_bytes(key, signed=True)) for row, key in rows
        ]
        return sorted(saved + unsaved[:count])[:count]

    def change(
        self, rows_id: int, removed: Sequence[LeasePosition], added: Sequence[Listing]
    ) -> None:
        unsaved = self._unsaved.pop(rows_id, [])
        saved = []
        self._count -= len(unsaved)
        removed = sorted(removed)
        # After most grants, it is the first ones that go.
        if [position for position, _ in unsaved[: len(removed)]] == removed:
            unsaved, removed = unsaved[len(removed) :], []
        for position in removed:
            index = bisect_left(unsaved, (position,))
            if [each for each, _ in unsaved[index : index + 1]] == [position]:
                del unsaved[index]
            else:
                saved.append((rows_id, *position))
        self._store.delete_many(OPEN_KEYS, saved)
        if len(added) > len(unsaved) // 16:
            unsaved = sorted([*unsaved, *added])
        else:
            for listing in added:
                insort(unsaved, listing)
        if unsaved:
            self._unsaved[rows_id] = unsaved
            self._count += len(unsaved)
        if self._count > MAX_UNSAVED:
            self.save()

    def save(self) -> None:
        for rows_id, unsaved in self._unsaved.items():
            rows = [((rows_id, *at), key.to_bytes(KEY_BYTES, signed=True)) for at, key in unsaved]
            self._store.put_many(OPEN_KEYS, rows)
        self._unsaved.clear()
        self._count = 0
