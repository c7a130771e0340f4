"""Spans, the unit in which a group tracks its records.

A span is a run of consecutive offsets with the same state, attempts and deadline. Settling part
of one splits it. So a batch that is leased and completed as a whole costs the same as one record.
"""

import struct
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from tenure_broker.log.ranges import Range, union
from tenure_proto.limits import MAX_LEASE_RECORDS
from tenure_proto.tokens import LeaseId

KEY_BYTES = 8
MAX_KEYED_RECORDS = 256
"""Keeps the row of a span with keys small, since each split writes it again."""


class Span(NamedTuple):
    """Spans sort by offset. Derive one from another with `_replace`, so that no field is lost."""

    first: int
    end: int
    keys: bytes = b""
    """The hashes of the records' keys, `KEY_BYTES` each, if keys or priorities matter."""
    attempts: int = 0
    """Attempts used, including one in flight."""
    due_ms: int = 0
    """When the lease or the delay ends. If Ready: since when, with 0 for since its publish."""
    expired: bool = False
    """The last attempt that counted ended because its lease expired."""
    serial: int = 0
    salt: int = 0
    """These two name the lease that holds the span, or that expired last and may complete it."""
    death: int = 0
    """The value of `GroupState.deaths` when the span died."""
    died_at_ms: int = 0
    reason: str = ""
    """Why it was last retried, or why it is dead."""
    priorities: bytes = b""
    """A signed byte for each record, if their batch has priorities. There are then `keys` too."""
    expires_ms: int = 0
    """From when it may not be leased, or 0 for never."""
    traceback: str = ""
    """Of a dead span."""

    @property
    def records(self) -> int:
        return self.end - self.first

    def slice(self, first: int, end: int) -> "Span":
        if first == self.first and end == self.end:
            return self
        start, stop = first - self.first, end - self.first
        keys = self.keys[start * KEY_BYTES : stop * KEY_BYTES]
        return self._replace(
            first=first, end=end, keys=keys, priorities=self.priorities[start:stop]
        )

    def is_of(self, lease: LeaseId) -> bool:
        """Whether that lease holds it, or has expired and may still complete it."""
        return self.serial > 0 and (self.serial, self.salt) == (lease.serial, lease.salt)

    def key_hashes(self) -> tuple[int, ...]:
        return struct.unpack(f">{len(self.keys) // KEY_BYTES}q", self.keys)

    def encode(self) -> bytes:
        key_bytes, extension = len(self.keys), b""
        if self.priorities or self.expires_ms or self.traceback:
            key_bytes, traceback = key_bytes | _HAS_EXTENSION, self.traceback.encode()
            extension = _EXTENSION.pack(self.expires_ms, len(self.priorities), len(traceback))
            extension += self.priorities + traceback
        header = _HEADER.pack(*_header_of(self), key_bytes)
        return header + self.keys + extension + self.reason.encode()

    @staticmethod
    def decode(encoded: bytes) -> "Span":
        *header, key_bytes = _HEADER.unpack_from(encoded)
        fields = dict(zip(_HEADER_FORMATS, header, strict=True))
        at = _HEADER.size + (key_bytes & ~_HAS_EXTENSION)
        keys = encoded[_HEADER.size : at]
        if key_bytes & _HAS_EXTENSION:
            fields["expires_ms"], count, traceback_bytes = _EXTENSION.unpack_from(encoded, at)
            traceback_at = at + _EXTENSION.size + count
            fields["priorities"] = encoded[at + _EXTENSION.size : traceback_at]
            at = traceback_at + traceback_bytes
            fields["traceback"] = encoded[traceback_at:at].decode()
        return Span(**fields, keys=keys, reason=encoded[at:].decode())


# The stored form is these fields, the length of the keys, the keys and the reason. Since version 2
# the length's top bit can say that an extension follows the keys.
_HEADER_FORMATS = {
    "first": "q",
    "end": "q",
    "attempts": "I",
    "due_ms": "q",
    "expired": "?",
    "serial": "Q",
    "salt": "Q",
    "death": "Q",
    "died_at_ms": "q",
}
_HEADER = struct.Struct(f">{''.join(_HEADER_FORMATS.values())}I")
_HAS_EXTENSION = 2**31
_EXTENSION = struct.Struct(">qHH")
"""`expires_ms`, and the lengths of the priorities and the traceback, which follow it."""
_range_of = attrgetter("first", "end")
_header_of = attrgetter(*_HEADER_FORMATS)
_PER_RECORD = ("first", "end", "keys", "priorities")
_state_of = attrgetter(*(name for name in Span._fields if name not in _PER_RECORD))


def count_records(spans: Iterable[Span]) -> int:
    return sum([span.end - span.first for span in spans])


def split(spans: Iterable[Span], ranges: Sequence[Range]) -> tuple[list[Span], list[Span]]:
    """Cut ascending spans into the pieces inside the ranges and the pieces outside."""
    inside, outside = [], []
    index = 0
    for span in spans:
        done = span.first
        while index < len(ranges):
            first, end = ranges[index]
            if first >= span.end:
                break
            if end > done:
                if first > done:
                    outside.append(span.slice(done, first))
                inside.append(span.slice(max(first, done), min(end, span.end)))
                done = end
            if end > span.end:
                break
            index += 1
        if done < span.end:
            outside.append(span.slice(done, span.end))
    return inside, outside


def clip(spans: Iterable[Span], ranges: Sequence[Range]) -> list[Span]:
    """Return the pieces of ascending spans that are inside the ranges."""
    inside, _ = split(spans, ranges)
    return inside


def join(spans: Iterable[Span]) -> list[Span]:
    """Merge adjacent spans that differ only in their offsets, keys and priorities."""
    joined: list[Span] = []
    for span in spans:
        if joined and (last := joined[-1]).end == span.first and _state_of(last) == _state_of(span):
            most = MAX_KEYED_RECORDS if span.keys else MAX_LEASE_RECORDS
            if span.end - last.first <= most and _columns_of(last) == _columns_of(span):
                keys, priorities = last.keys + span.keys, last.priorities + span.priorities
                joined[-1] = last._replace(end=span.end, keys=keys, priorities=priorities)
                continue
        joined.append(span)
    return joined


def _columns_of(span: Span) -> tuple[bool, bool]:
    return bool(span.keys), bool(span.priorities)


def cut_up(span: Span) -> list[Span]:
    """Cut a span that has been given keys into pieces of no more than `MAX_KEYED_RECORDS`."""
    firsts = range(span.first, span.end, MAX_KEYED_RECORDS)
    return [span.slice(first, min(first + MAX_KEYED_RECORDS, span.end)) for first in firsts]


def ranges_of(spans: Iterable[Span]) -> list[Range]:
    return union(map(_range_of, spans))


def ranges_below(spans: Iterable[Span], end: int) -> list[Range]:
    return union((span.first, min(span.end, end)) for span in spans if span.first < end)


def without(ranges: Sequence[Range], spans: Iterable[Span]) -> list[Range]:
    """Return the parts of the ranges that none of the spans covers."""
    covered = ranges_of(spans)
    if covered == ranges:
        return []
    _, outside = split((Span(first, end) for first, end in ranges), covered)
    return ranges_of(outside)
