"""Numbered payloads, and the count of those that arrive."""

import ctypes
import itertools
import mmap
import random
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass

from tests.bench.load import TrialError

_NUMBER = struct.Struct("<Q")
_MOST_MESSAGES = 2**30


class Progress(ctypes.Structure):
    """Shared by the processes of a trial. Each field has one writer."""

    _fields_ = (
        ("sent", ctypes.c_int64),
        ("arrived", ctypes.c_int64),
        ("stop", ctypes.c_bool),
        ("longest_call_s", ctypes.c_double),
    )


def number_of(payload: bytes) -> int:
    return _NUMBER.unpack_from(payload)[0]


def numbered(size: int, progress: Progress) -> Iterator[bytes]:
    """Yield payloads from number `progress.sent` on, until `progress.stop`."""
    pack, rest = _NUMBER.pack, filler(size)
    for number in itertools.count(progress.sent):
        if progress.stop:
            return
        progress.sent = number + 1
        yield pack(number) + rest


def filler(size: int) -> bytes:
    return random.Random(size).randbytes(size - _NUMBER.size)


@dataclass(frozen=True)
class Received:
    distinct: int
    first_missing: int
    repeats: int
    times: dict[int, float]
    """When each number first arrived. Empty for a flood, which the clock calls would slow."""

    def check(self, sent: int) -> None:
        if self.first_missing < sent:
            raise TrialError(
                f"message {self.first_missing:,} never arrived ({self.distinct:,} of {sent:,} did)"
            )
        if self.distinct > sent:
            raise TrialError(f"{self.distinct:,} messages arrived, but {sent:,} were sent")


class Arrivals:
    def __init__(self, size: int, progress: Progress, *, timed: bool) -> None:
        self._size = size
        self._filler = filler(size)
        self._progress = progress
        self._timed = timed
        self._seen = mmap.mmap(-1, _MOST_MESSAGES)  # Only the pages touched take memory.
        self._repeats = 0
        self._times: dict[int, float] = {}

    def note(self, payload: bytes) -> None:
        """The handler: the same work for every system."""
        (number,) = _NUMBER.unpack_from(payload)
        if len(payload) != self._size or not payload.endswith(self._filler):
            raise TrialError(f"message {number:,} arrived damaged")
        if self._seen[number]:
            self._repeats += 1
            return
        if self._timed:
            self._times[number] = time.monotonic()
        self._seen[number] = 1
        self._progress.arrived += 1

    def received(self) -> Received:
        return Received(self._progress.arrived, self._seen.find(b"\0"), self._repeats, self._times)
