"""Turning the arguments of a publish into a record."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from datetime import UTC, datetime
from enum import Enum
from functools import partial
from importlib import import_module
from itertools import repeat
from operator import add, attrgetter
from typing import Any, NamedTuple, TypedDict

from tenure._types import arguments, json_values
from tenure._types.arguments import Duration, utf8, wrong_type
from tenure._types.errors import InvalidArgument, TenureError
from tenure_proto import batches, limits
from tenure_proto.batches import Controls, Item

Payload = bytes | bytearray | memoryview | str


class _Unset(Enum):
    """`json=None` is a payload, so its absence needs a value of its own."""

    UNSET = "unset"

    def __repr__(self) -> str:
        return "..."


UNSET: Any = _Unset.UNSET

_RECORD_BYTES = 32
"""The most that a record adds to a batch's columns, beside its texts and its payload."""
_CONTROLS_BYTES = 32
_TEXT_BYTES = 4
_new_item = partial(tuple.__new__, Item)
"""Runs no Python code, unlike the constructor."""


class JobOptions(TypedDict, total=False):
    """The keywords that `Task.using`, `publish` and `Outgoing` share."""

    key: str | None
    id: str | None
    headers: Mapping[str, str] | None
    delay: Duration | datetime | None
    priority: int
    expires: Duration | datetime | None
    unique: bool


@dataclass(frozen=True, slots=True)
class Outgoing:
    """One record for `publish_many` or a hand-on. It takes the arguments of `publish`."""

    payload: Payload | None = None
    _: KW_ONLY
    json: Any = UNSET
    key: str | None = None
    id: str | None = None
    headers: Mapping[str, str] | None = None
    delay: Duration | datetime | None = None
    priority: int = 0
    expires: Duration | datetime | None = None
    unique: bool = False

    def __post_init__(self) -> None:
        _check_one_body(self.payload, self.json)

    def checked(self, stream: str) -> "Outgoing":
        """Return the record as a publish to `stream` would send it now, to be published later.

        Its payload is bytes, its headers have the active trace context, and its durations are
        seconds. Raises what `publish` would for a bad argument. It asks no server, so it refuses
        only a payload that is too large for any.
        """
        arguments.check_stream(stream)
        item, _ = prepare_one(self)
        size, controls = len(item.payload), item.controls
        arguments.enforce(limits.check_size, "the payload", size, limits.MAX_PAYLOAD_BYTES)
        delay, expires = self.delay, self.expires
        if isinstance(delay, datetime):
            arguments.delay_ms(delay - datetime.now(UTC))
        else:
            delay = item.delay_ms / 1000 or None
        if not (expires is None or isinstance(expires, datetime)):
            expires = controls.expires_in_ms / 1000
        return Outgoing(
            item.payload,
            key=item.key or None,
            id=item.id or None,
            headers=item.headers or None,
            delay=delay,
            priority=controls.priority,
            expires=expires,
            unique=controls.unique,
        )


_arguments_of = attrgetter(*(field.name for field in fields(Outgoing)))
"""In the order of the parameters of `prepare`."""
_NOT_A_LIST = (bytes, bytearray, memoryview, str, Outgoing, dict)


def prepare(
    payload: Payload | None,
    json: Any = UNSET,
    key: str | None = None,
    id: str | None = None,
    headers: Mapping[str, str] | None = None,
    delay: Duration | datetime | None = None,
    priority: int = 0,
    expires: Duration | datetime | None = None,
    unique: bool = False,
) -> tuple[Item, int]:
    """Return the record, and an upper bound on its size in a batch.

    The payload's size is checked later, because the server sets that limit.
    """
    if type(payload) is not bytes or json is not UNSET:
        payload = _body(payload, json)
    size = len(payload) + _RECORD_BYTES
    # A program that has not imported OpenTelemetry has no active span.
    if "opentelemetry.trace" in sys.modules:
        headers = _with_trace(headers)
    has_controls = priority != 0 or expires is not None or unique
    if key is None and id is None and headers is None and delay is None and not has_controls:
        return _new_item((payload, "", "", None, 0)), size
    size += _size_of_key("the key", key) + _size_of_key("the id", id)
    due_at_ms = delay_ms = 0
    if isinstance(delay, datetime):
        due_at_ms = arguments.date_ms("delay", delay)
    elif delay is not None:
        delay_ms = arguments.delay_ms(delay)
    if headers is not None:
        size += _size_of_headers(headers)
        headers = dict(headers)
        arguments.enforce(batches.check_item, Item(b"", headers=headers), 0)
    item: Item = _new_item((payload, key or "", id or "", headers, delay_ms))
    if not (has_controls or due_at_ms):
        return item, size
    if unique and not id:
        raise InvalidArgument("unique needs an id")
    priority = arguments.integer("priority", priority, -limits.MAX_PRIORITY, limits.MAX_PRIORITY)
    controls = Controls(
        priority, *_expiry_ms(expires), due_at_ms, arguments.boolean("unique", unique)
    )
    return item.with_controls(controls), size + _CONTROLS_BYTES


def prepare_one(record: "Payload | Outgoing") -> tuple[Item, int]:
    if not isinstance(record, Outgoing):
        return prepare(record)
    return prepare(*_arguments_of(record))


class Completion(NamedTuple):
    """What goes with a completion: its result, and the records that it hands on, by stream."""

    result: bytes | None
    items: dict[str, list[Item]]
    records: int
    size: int


def prepare_completion(
    result: Payload | None, publish: "Mapping[str, Iterable[Payload | Outgoing]] | None"
) -> Completion | None:
    """Return None if there is neither a result nor a record."""
    items: dict[str, list[Item]] = {}
    records = size = 0
    if result is not None:
        result = _bytes("the result", result, "bytes or a str, such as json.dumps gives")
        size = len(result)
        arguments.enforce(limits.check_size, "the result", size, limits.MAX_RESULT_BYTES)
    if publish is not None and not isinstance(publish, dict | Mapping):
        raise wrong_type("publish", "a mapping from streams to lists of records", publish)
    for stream, given in (publish or {}).items():
        arguments.check_stream(stream)
        if isinstance(given, _NOT_A_LIST) or not isinstance(given, list | Iterable):
            raise wrong_type(f"the records for {stream!r}", "a list", given)
        for item, item_size in map(prepare_one, given):
            items.setdefault(stream, []).append(item)
            records, size = records + 1, size + item_size
    if records > 1:
        _check_hand_on(len(items), records, size)
    return Completion(result, items, records, size) if records or result is not None else None


class Prepared(NamedTuple):
    """What `prepare` gives, for many records."""

    items: list[Item]
    sizes: list[int]
    errors: dict[int, TenureError]
    """By index. The item at that index is a placeholder."""


def prepare_many(records: list[Any]) -> Prepared:
    if set(map(type, records)) == {bytes}:
        # The items differ only in their payloads, so they can be built without a Python loop.
        (_, *rest), overhead = prepare(b"")
        items = map(_new_item, zip(records, *map(repeat, rest), strict=False))
        return Prepared(list(items), list(map(add, map(len, records), repeat(overhead))), {})
    prepared = Prepared([], [], {})
    for index, each in enumerate(records):
        try:
            item, size = prepare_one(each)
        except TenureError as error:
            item, size, prepared.errors[index] = Item(b""), 0, error
        prepared.items.append(item)
        prepared.sizes.append(size)
    return prepared


def _check_one_body(payload: object, json: object) -> None:
    if (payload is None) == (json is UNSET):
        raise TypeError("give exactly one of payload and json")


def _body(payload: object, json: object) -> bytes:
    _check_one_body(payload, json)
    if payload is None:
        try:
            return json_values.encode(json).encode()
        except ValueError as error:
            raise InvalidArgument(f"json cannot be encoded: {error}") from None
    return _bytes("the payload", payload, "bytes or a str (json= takes other values)")


def _bytes(what: str, value: object, expected: str) -> bytes:
    if isinstance(value, str):
        return utf8(what, value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    raise wrong_type(what, expected, value)


def _expiry_ms(expires: Duration | datetime | None) -> tuple[int, int]:
    """Return the expiry as a duration and as a date, of which at least one is 0."""
    if expires is None:
        return 0, 0
    if isinstance(expires, datetime):
        return 0, arguments.date_ms("expires", expires)
    lifetime_s = min(arguments.seconds_left("expires", expires), limits.MAX_TIME_MS / 1000 - 1)
    # One that has no time at all gets a date long past, since 0 would mean no expiry.
    return (arguments.milliseconds("expires", lifetime_s), 0) if lifetime_s else (0, 1)


def _check_hand_on(streams: int, records: int, size: int) -> None:
    for count, most, unit in (
        (streams, limits.MAX_HAND_ONS, "streams"),
        (records, limits.MAX_HANDED_ON_RECORDS, "records"),
        (size, limits.MAX_WRITE_BYTES, "bytes"),
    ):
        arguments.enforce(limits.check_size, "the hand-on", count, most, unit)


def _size_of_key(what: str, text: str | None) -> int:
    size = 0 if text is None else len(utf8(what, text))
    if size > limits.MAX_KEY_BYTES:
        arguments.enforce(limits.check_size, what, size, limits.MAX_KEY_BYTES, "bytes")
    return size


def _size_of_headers(headers: Mapping[str, str]) -> int:
    if not isinstance(headers, Mapping):
        raise wrong_type("headers", "a mapping", headers)
    return sum(
        len(utf8("a header's name", name)) + len(utf8(f"header {name!r}", value)) + 2 * _TEXT_BYTES
        for name, value in headers.items()
    )


def _with_trace(headers: Mapping[str, str] | None) -> Mapping[str, str] | None:
    """Add the active span's W3C trace context, unless the caller gave one or there is no room."""
    if not sys.modules["opentelemetry.trace"].get_current_span().get_span_context().is_valid:
        return headers
    context: dict[str, str] = {}
    w3c = import_module("opentelemetry.trace.propagation.tracecontext")
    w3c.TraceContextTextMapPropagator().inject(context)
    if headers is None:
        return context
    if (
        _size_of_headers(headers) + _size_of_headers(context) > limits.MAX_HEADER_BYTES
        or len(headers) + len(context) > limits.MAX_HEADERS
        or "traceparent" in headers
    ):
        return headers
    return {**context, **headers}
