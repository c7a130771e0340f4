"""When each key of a fair group was last served, also if it has no records now.

A group may see any number of keys, so this is a hash table of fixed size that stores no keys. Keys
that fall into one slot share the later of their turns. So a key that comes back can seem to have
been served more lately than it was. It then waits at most one round, and never goes too soon.
"""

import struct
from array import array
from collections.abc import Collection, Mapping
from typing import TypeAlias

from tenure_broker.storage.row_cache import RowCache
from tenure_broker.storage.schema import TURNS
from tenure_broker.storage.store import Store

PAGES = 256
PAGE_SLOTS = 256
MAX_CACHED_PAGES = 2048

Page: TypeAlias = "array[int]"
_PAGE = struct.Struct(f">{PAGE_SLOTS}q")
_BLANK = bytes(_PAGE.size)


def new_cache(store: Store) -> RowCache[Page]:
    return RowCache(store, TURNS, _encode, _decode, MAX_CACHED_PAGES)


class Turns:
    __slots__ = ("_cache", "_rows_id")

    def __init__(self, cache: RowCache[Page], rows_id: int) -> None:
        self._cache = cache
        self._rows_id = rows_id

    def of(self, keys: Collection[int]) -> dict[int, int]:
        """A key that was never served has turn 0."""
        pages = self._read(keys)
        return {
            key: page[key // PAGES % PAGE_SLOTS] if (page := pages.get(key % PAGES)) else 0
            for key in keys
        }

    def record(self, turns: Mapping[int, int]) -> None:
        """Note the latest turns, by key."""
        pages = self._read(turns)
        for key, turn in turns.items():
            page = pages.get(key % PAGES) or pages.setdefault(key % PAGES, array("q", _BLANK))
            slot = key // PAGES % PAGE_SLOTS
            page[slot] = max(page[slot], turn)
        self._cache.write(self._rows_id, pages)

    def _read(self, keys: Collection[int]) -> dict[int, Page]:
        return self._cache.read(self._rows_id, {key % PAGES for key in keys})


def _encode(page: Page) -> bytes:
    return _PAGE.pack(*page)


def _decode(encoded: bytes) -> Page:
    return array("q", _PAGE.unpack(encoded))
