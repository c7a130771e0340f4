"""A write-back cache for small rows that change often. Many are gone again before the next save."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tenure_broker.storage.store import Store
from tenure_broker.storage.tables import Table

V = TypeVar("V")

_OWNER_WEIGHT = 2


@dataclass(slots=True)
class _Owned(Generic[V]):
    """What is cached of one owner, by number."""

    values: dict[int, V | None] = field(default_factory=dict)
    """None says that there is no such row."""
    stored: set[int] = field(default_factory=set)
    """Those that the table has."""
    unsaved: set[int] = field(default_factory=set)


class RowCache(Generic[V]):
    """The decoded rows of a table whose keys are an owner and a number."""

    def __init__(
        self,
        store: Store,
        table: Table[tuple[int, int]],
        encode: Callable[[V], bytes],
        decode: Callable[[bytes], V],
        max_weight: int,
        weigh: Callable[[int], int] = lambda number: 1,
    ) -> None:
        self._store = store
        self._table = table
        self._encode = encode
        self._decode = decode
        self._max_weight = max_weight
        self._weigh = weigh
        self._weight = 0
        self._owners: defaultdict[int, _Owned[V]] = defaultdict(_Owned)

    def read(self, owner: int, numbers: Collection[int]) -> dict[int, V]:
        """Return the rows that exist. Pass any change to `write` before the next read."""
        if self._weight > self._max_weight:
            self.clear()
        self._weight += _OWNER_WEIGHT * (owner not in self._owners)
        owned = self._owners[owner]
        values = owned.values
        if missing := [number for number in numbers if number not in values]:
            self._weight += sum(map(self._weigh, missing))
            values.update(dict.fromkeys(missing))
            for (_, number), encoded in self._store.get_many(self._table, (owner,), missing):
                values[number] = self._decode(encoded)
                owned.stored.add(number)
        return {number: value for number in numbers if (value := values[number]) is not None}

    def write(self, owner: int, values: Mapping[int, V | None]) -> None:
        """Set rows that were just read. None deletes one."""
        owned = self._owners[owner]
        owned.values.update(values)
        owned.unsaved.update(values)

    def save(self) -> None:
        for owner, owned in self._owners.items():
            values = ((number, owned.values[number]) for number in sorted(owned.unsaved))
            live = {number: self._encode(value) for number, value in values if value is not None}
            deleted = (owned.unsaved - live.keys()) & owned.stored
            self._store.put_many(self._table, [((owner, each), row) for each, row in live.items()])
            self._store.delete_many(self._table, [(owner, each) for each in sorted(deleted)])
            owned.stored.update(live)
            owned.stored -= deleted
            owned.unsaved.clear()

    def clear(self) -> None:
        """Write the cache to the table and clear it."""
        self.save()
        self._owners.clear()
        self._weight = 0
