"""Finding where a value has changed on its way through JSON.

A value can fit its annotation at both ends and still not be the same: a union may be read back as
its other member, a field may be excluded or masked, and a validator may change it again. A job
that ran with such a value would do the wrong thing without a word, so the codec refuses it.

Two changes are expected. An instance of a subclass arrives as the annotated class, and under `Any`
a value such as a date arrives as plain JSON.
"""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import BaseModel

_SEQUENCES = (list, tuple, deque)
_MASK = "**********"
"""What pydantic writes in place of a secret."""


class Difference(NamedTuple):
    path: tuple[object, ...]
    sent: Any
    received: Any


def differences(sent: Any, received: Any, path: tuple[object, ...] = ()) -> Iterator[Difference]:
    """Yield the innermost parts that are not equal."""
    if _are_equal(sent, received):
        return
    if (parts := _paired_parts(sent, received)) is None:
        yield Difference(path, sent, received)
        return
    for name, sent_part, received_part in parts:
        yield from differences(sent_part, received_part, (*path, name))


def is_expected(difference: Difference) -> bool:
    _, sent, received = difference
    if isinstance(sent, Iterator) or (type(sent) is type(received) and not _has_equality(sent)):
        return True  # There is no way to tell.
    if isinstance(sent, str | bytes | bytearray | float) or received == _MASK:
        return False
    return type(sent) is not type(received) and type(received) in (str, int, float, list, dict)


def _are_equal(sent: Any, received: Any) -> bool:
    if isinstance(sent, datetime) and isinstance(received, datetime) and sent.tzinfo:
        # In the hour that summer time repeats, == is False between any two zones.
        return bool(received.tzinfo) and not sent - received
    try:
        is_nan = sent != sent and received != received
        return bool(sent == received or is_nan)
    except ValueError:  # An array compares element by element, and has no one answer.
        return not isinstance(sent, (*_SEQUENCES, Mapping, BaseModel))


def _paired_parts(sent: Any, received: Any) -> Iterator[tuple[object, Any, Any]] | None:
    """The name and the two values of each part, if the two have the same shape."""
    if isinstance(sent, _SEQUENCES) and isinstance(received, _SEQUENCES):
        names, parts = range(len(sent)), (sent, received)
        return zip(names, *parts, strict=True) if len(sent) == len(received) else None
    if isinstance(sent, Mapping) and isinstance(received, Mapping):
        values = sent.values(), received.values()
        if sent.keys() == received.keys():
            return ((name, sent[name], received[name]) for name in sent)
        return zip(sent, *values, strict=True) if len(sent) == len(received) else None
    if isinstance(sent, type(received)) and (fields := _field_names(received)) is not None:
        return ((name, getattr(sent, name, None), getattr(received, name, None)) for name in fields)
    return None


def _field_names(value: object) -> list[str] | None:
    if isinstance(value, BaseModel):
        return list(type(value).model_fields)
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return None


def _has_equality(value: object) -> bool:
    return type(value).__eq__ is not object.__eq__
