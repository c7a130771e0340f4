"""Whose turn it is for each key of an ordered group, and who waits behind it.

Keys are known by a 64-bit hash, so that spans can carry them and no settlement reads a batch.
Two keys with one hash would merely share their turns.
"""

import struct
from collections.abc import Iterable, Sequence
from hashlib import blake2b

from tenure_broker.schema import BACKLOGS, TURNS
from tenure_broker.spans import KEY_BYTES, Span
from tenure_broker.store import Store

NO_KEY = bytes(KEY_BYTES)
_NOBODY = 2**63 - 1
"""Stands for the offset that waits when none does. It is above every other."""
_TURN = struct.Struct(">qq")

_Turns = dict[int, tuple[int, int]]
"""For each key, the offset whose turn it is and the lowest offset that waits."""


def hash_keys(keys: Sequence[str]) -> bytes:
    hashes = {key: blake2b(key.encode(), digest_size=KEY_BYTES).digest() for key in set(keys)}
    hashes[""] = NO_KEY
    return b"".join(map(hashes.__getitem__, keys))


def _keyed_records(spans: Iterable[Span]) -> list[tuple[int, int]]:
    """Return the offset and the key of each record that has a key."""
    return [
        (offset, key)
        for span in spans
        for offset, (key,) in enumerate(struct.iter_unpack(">q", span.keys), span.first)
        if key
    ]


class Keys:
    __slots__ = ("_group_id", "_store")

    def __init__(self, store: Store, group_id: int) -> None:
        self._store = store
        self._group_id = group_id

    def enter(self, spans: Iterable[Span]) -> list[int]:
        """Line records up for their keys. Return the offsets of those that must wait."""
        records = _keyed_records(spans)
        before = self._read(records)
        turns = dict(before)
        waiting = []
        for offset, key in records:
            turn = turns.get(key)
            if turn is None:
                turns[key] = (offset, _NOBODY)
                continue
            waiting.append((self._group_id, key, offset))
            if offset < turn[1]:
                turns[key] = (turn[0], offset)
        self._store.put_many(BACKLOGS, [(row, b"") for row in waiting])
        self._write(dict(turns.items() - before.items()))
        return [offset for _, _, offset in waiting]

    def pass_on(self, spans: Iterable[Span]) -> list[int]:
        """End the turns of records. Return the offsets of those whose turn it now is."""
        records = _keyed_records(spans)
        turns = self._read(records)
        assert all(turns[key][0] == offset for offset, key in records)
        heirs = {key: heir for key, (_, heir) in turns.items() if heir != _NOBODY}
        self._store.delete_many(TURNS, [(self._group_id, key) for key in turns.keys() - heirs])
        self._store.delete_many(BACKLOGS, [(self._group_id, *heir) for heir in heirs.items()])
        self._write({key: (heir, self._lowest_waiting(key)) for key, heir in heirs.items()})
        return list(heirs.values())

    def withdraw(self, spans: Iterable[Span]) -> None:
        """Take waiting records out of their lines."""
        records = _keyed_records(spans)
        self._store.delete_many(BACKLOGS, [(self._group_id, key, at) for at, key in records])
        turns = self._read(records)
        self._write({key: (turn[0], self._lowest_waiting(key)) for key, turn in turns.items()})

    def out_of_order(self, spans: Iterable[Span]) -> list[int]:
        """Among these records' keys, return the offsets that have a turn while a lower waits."""
        turns = self._read(_keyed_records(spans))
        return [offset for offset, waiting in turns.values() if waiting < offset]

    def _lowest_waiting(self, key: int) -> int:
        row = self._store.first(BACKLOGS, (self._group_id, key))
        return row[0][2] if row else _NOBODY

    def _read(self, records: list[tuple[int, int]]) -> _Turns:
        rows = self._store.get_many(TURNS, (self._group_id,), list({key for _, key in records}))
        return {key: _TURN.unpack(turn) for (_, key), turn in rows}

    def _write(self, turns: _Turns) -> None:
        rows = [((self._group_id, key), _TURN.pack(*turn)) for key, turn in turns.items()]
        self._store.put_many(TURNS, rows)
