"""Finding where a value has changed on its way through JSON.

A value can fit its annotation at both ends and still not be the same: a union may be read back as
its other member, a field may be excluded or masked, and a validator may change it again. A job
that ran with such a value would do the wrong thing without a word, so the codec refuses it.

Some changes are expected. An instance of a subclass arrives as the annotated class. A default that
pydantic never validated arrives validated. And where the annotation allows plain JSON, as `Any`
does, a value such as a date arrives as that.
"""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import BaseModel

_SEQUENCES = (list, tuple, deque)
_PLAIN_JSON = (str, int, float, list, dict)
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
    """Whether the job may run with this change."""
    _, sent, received = difference
    if isinstance(sent, Iterator) or (type(sent) is type(received) and not _has_equality(sent)):
        return True  # These cannot be compared, and may well be unchanged.
    if isinstance(sent, str | bytes | bytearray | float) or received == _MASK:
        return False  # As base64, "NaN" or a mask, it would pass for an ordinary string.
    return type(sent) is not type(received) and type(received) in _PLAIN_JSON


def _are_equal(sent: Any, received: Any) -> bool:
    if type(received) is BaseModel:  # It has no fields, and cannot even be compared.
        return False
    if isinstance(sent, datetime) and isinstance(received, datetime) and sent.tzinfo:
        # In the hour that summer time repeats, == is False between any two zones.
        return bool(received.tzinfo) and not sent - received
    try:
        is_nan = sent != sent and received != received
        return bool(sent == received or is_nan)
    except AttributeError:  # There is such a `BaseModel` inside it.
        return False
    except ValueError:  # An array compares element by element, and has no one answer.
        return not isinstance(sent, (*_SEQUENCES, Mapping, BaseModel))


def _paired_parts(sent: Any, received: Any) -> Iterator[tuple[object, Any, Any]] | None:
    """The name and the two values of each part, if the two have the same shape."""
    if isinstance(sent, _SEQUENCES) and isinstance(received, _SEQUENCES):
        positions = range(len(sent))
        return zip(positions, sent, received, strict=True) if len(sent) == len(received) else None
    if isinstance(sent, Mapping) and isinstance(received, Mapping):
        values = sent.values(), received.values()
        if sent.keys() == received.keys():
            return ((name, sent[name], received[name]) for name in sent)
        return zip(sent, *values, strict=True) if len(sent) == len(received) else None
    if isinstance(sent, type(received)) and (defaults := _defaults_by_field(received)) is not None:
        fields = (
            (name, getattr(sent, name, None), getattr(received, name, None)) for name in defaults
        )
        return (
            (name, before, after)
            for name, before, after in fields
            if not _is_validated_default(defaults[name], before, after)
        )
    return None


def _is_validated_default(default: object, sent: object, received: object) -> bool:
    """As with `folder: Path = "/tmp"`, which holds a str until it is read back."""
    is_converted = received is not None and type(received) is not type(sent)
    return is_converted and type(sent) in _PLAIN_JSON and _are_equal(default, sent)


def _defaults_by_field(value: object) -> dict[str, object] | None:
    """None unless it is a model or a dataclass. A field with no default has a placeholder."""
    if isinstance(value, BaseModel) and type(value) is not BaseModel:
        return {name: field.default for name, field in type(value).model_fields.items()}
    if dataclasses.is_dataclass(value):
        return {field.name: field.default for field in dataclasses.fields(value)}
    return None


def _has_equality(value: object) -> bool:
    return type(value).__eq__ is not object.__eq__
