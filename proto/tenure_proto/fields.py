"""Counting a large message's fields before it is decoded.

Two bytes on the wire make an empty message that takes dozens in memory, so a limit on size
alone would let one request take gigabytes, and seconds of the event loop.
"""

from collections.abc import Iterator
from typing import cast

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError, Message

from tenure_proto.refusals import RefusedError
from tenure_proto.units import MIB
from tenure_proto.v1.refusal_pb2 import Refusal

MAX_FIELDS = 2**18
UNCOUNTED_BYTES = 3 * MIB // 2
"""A message up to this size may have any number. A publish of a full batch always fits."""

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_OPAQUE = (FieldDescriptor.TYPE_BYTES, FieldDescriptor.TYPE_STRING)
_PACKED_BYTES_PER_FIELD = 8


def check_count(what: str, message_type: type[Message], encoded: bytes) -> None:
    """Refuse a message of too many fields. One that cannot be counted raises `DecodeError`."""
    if len(encoded) <= UNCOUNTED_BYTES:
        return
    count = 0
    for weight in _weights(cast(Descriptor, message_type.DESCRIPTOR), encoded, 0, len(encoded)):
        count += weight
        if count > MAX_FIELDS:
            raise RefusedError(
                Refusal.TOO_LARGE,
                f"{what} has at least {count:,} fields in its {len(encoded):,} bytes; "
                f"the limit is {MAX_FIELDS:,}",
            )


def _weights(descriptor: Descriptor, encoded: bytes, place: int, end: int) -> Iterator[int]:
    while place < end:
        yield 1
        tag, place = _varint(encoded, place, end)
        kind = tag & 7
        if kind == _VARINT:
            _, place = _varint(encoded, place, end)
        elif kind in _FIXED_BYTES:
            place += _FIXED_BYTES[kind]
        elif kind == _DELIMITED:
            size, start = _varint(encoded, place, end)
            place = start + size
            field = descriptor.fields_by_number.get(tag >> 3) if tag < 2**32 else None
            if place > end or field is None or field.type in _OPAQUE:
                continue
            if field.message_type is None:
                yield size // _PACKED_BYTES_PER_FIELD
            else:
                yield from _weights(field.message_type, encoded, start, place)
        else:
            raise DecodeError
    if place > end:
        raise DecodeError


def _varint(encoded: bytes, place: int, end: int) -> tuple[int, int]:
    value = 0
    for shift, byte in enumerate(encoded[place : min(end, place + 10)]):
        value |= (byte & 0x7F) << 7 * shift
        if byte < 0x80:
            return value, place + shift + 1
    raise DecodeError
