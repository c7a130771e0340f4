"""The buckets of the id index: their entries, their stored form, and a cache of their filters.

An entry maps a hash to a number. The hash has two parts. Its address chooses the bucket, and its
fingerprint is searched for within the bucket. A fingerprint is one character, so that all those of
a bucket make a string, which Python searches at the speed of memory. That string is also the
bucket's filter: at two bytes an entry it rules out nearly every hash that is not there.
"""

import struct
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from typing import Self

from tenure_proto.units import MIB

Hash = tuple[int, str]
"""An address and a fingerprint."""
Entry = tuple[Hash, int]
"""A number below zero makes it a tombstone, which stands for removing the entry with `~number`."""

ADDRESS_BITS = 32
FINGERPRINTS = 2**15
"""All these characters take two bytes in UTF-16."""
CACHE_BYTES = 4 * MIB
"""The strings grow as the index does, and the holes that they leave can take as much again."""

_ENCODING = "utf-16-le"
_FINGERPRINT_BYTES = 2
_REST = struct.Struct("<Iq")
"""The rest of an entry: its address and its number."""
_CACHED_BUCKET_BYTES = 220
"""What Python spends on a string in a dictionary, beside its characters."""


class Bucket:
    """Entries, oldest first, in two columns. A row holds one column after the other."""

    __slots__ = ("_rests", "fingerprints")

    def __init__(self, fingerprints: str = "", rests: bytes = b"") -> None:
        self.fingerprints = fingerprints
        self._rests = bytearray(rests)

    @classmethod
    def decode(cls, row: bytes) -> Self:
        middle = len(row) // (_FINGERPRINT_BYTES + _REST.size) * _FINGERPRINT_BYTES
        return cls(row[:middle].decode(_ENCODING), row[middle:])

    def encode(self) -> bytes:
        return self.fingerprints.encode(_ENCODING) + self._rests

    def __len__(self) -> int:
        return len(self.fingerprints)

    def __iter__(self) -> Iterator[Entry]:
        rests = _REST.iter_unpack(self._rests)
        for fingerprint, (address, number) in zip(self.fingerprints, rests, strict=True):
            yield (address, fingerprint), number

    def find(self, wanted: Hash) -> Iterator[tuple[int, int]]:
        """Yield the position and the number of each entry that has a hash."""
        wanted_address, fingerprint = wanted
        position = -1
        while (position := self.fingerprints.find(fingerprint, position + 1)) >= 0:
            address, number = _REST.unpack_from(self._rests, position * _REST.size)
            if address == wanted_address:
                yield position, number

    def add(self, hashed: Hash, number: int) -> int:
        """Add an entry, unless it cancels one that is here. Return the change in their count."""
        if number < 0:
            for position, found in self.find(hashed):
                if found == ~number:
                    self._delete(position)
                    return -1
        address, fingerprint = hashed
        self.fingerprints += fingerprint
        self._rests += _REST.pack(address, number)
        return 1

    def _delete(self, position: int) -> None:
        self.fingerprints = self.fingerprints[:position] + self.fingerprints[position + 1 :]
        del self._rests[position * _REST.size : (position + 1) * _REST.size]


class FilterCache:
    """The fingerprints of as many buckets as fit. The deepest level's oldest make room."""

    def __init__(self) -> None:
        self.levels: defaultdict[int, OrderedDict[int, str]] = defaultdict(OrderedDict)
        """By depth, and then by the bucket's place in its level."""
        self._size_bytes = 0

    def put(self, depth: int, place: int, fingerprints: str) -> None:
        level = self.levels[depth]
        if place in level:
            self._size_bytes -= _size_bytes(level[place])
        level[place] = fingerprints
        self._size_bytes += _size_bytes(fingerprints)
        while self._size_bytes > CACHE_BYTES:
            deepest = max(each for each, cached in self.levels.items() if cached)
            _, dropped = self.levels[deepest].popitem(last=False)
            self._size_bytes -= _size_bytes(dropped)


def _size_bytes(fingerprints: str) -> int:
    return _CACHED_BUCKET_BYTES + _FINGERPRINT_BYTES * len(fingerprints)
