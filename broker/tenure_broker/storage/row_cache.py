"""A write-back cache for small rows that change often. Many are gone again before the next save."""

from collections.abc import Callable, Collection, Mapping
from typing import Generic, TypeVar

from tenure_broker.storage.store import Store
from tenure_broker.storage.tables import Table

V = TypeVar("V")


class RowCache(Generic[V]):
    """The decoded rows of a table whose keys are an owner and a number."""

    def __init__(
        self,
        store: Store,
        table: Table[tuple[int, int]],
        encode: Callable[[V], bytes],
        decode: Callable[[bytes], V],
        max_rows: int,
    ) -> None:
        self._store = store
        self._table = table
        self._encode = encode
        self._decode = decode
        self._max_rows = max_rows
        self._cached: dict[tuple[int, int], V | None] = {}
        """None says that there is no such row."""
        self._stored: set[tuple[int, int]] = set()
        """The cached keys that the table has."""
        self._unsaved: set[tuple[int, int]] = set()

    def read(self, owner: int, numbers: Collection[int]) -> dict[int, V]:
        """Return the rows that exist. Pass any change to `write` before the next read."""
        if len(self._cached) > self._max_rows:
            self.clear()
        cached = self._cached
        if missing := [number for number in numbers if (owner, number) not in cached]:
            cached.update(((owner, number), None) for number in missing)
            for key, encoded in self._store.get_many(self._table, (owner,), missing):
                cached[key] = self._decode(encoded)
                self._stored.add(key)
        return {each: value for each in numbers if (value := cached[owner, each]) is not None}

    def write(self, owner: int, values: Mapping[int, V | None]) -> None:
        """Set rows that were just read. None deletes one."""
        rows = {(owner, number): value for number, value in values.items()}
        self._cached.update(rows)
        self._unsaved.update(rows)

    def save(self) -> None:
        rows = {key: self._cached[key] for key in sorted(self._unsaved)}
        live = {key: self._encode(value) for key, value in rows.items() if value is not None}
        deleted = [key for key in rows if key not in live and key in self._stored]
        self._store.put_many(self._table, list(live.items()))
        self._store.delete_many(self._table, deleted)
        self._stored.update(live)
        self._stored.difference_update(deleted)
        self._unsaved.clear()

    def clear(self) -> None:
        """Write the cache to the table and clear it."""
        self.save()
        self._cached.clear()
        self._stored.clear()
