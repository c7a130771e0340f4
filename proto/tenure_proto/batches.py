"""Encoding, validating and decoding batches of records.

A batch is stored by column: all payloads in one blob with a list of their sizes, then lists of
keys, ids, headers, delays and controls. Each of those lists is empty if no record uses it, and
otherwise has one value for each record.
"""

from collections.abc import Iterator, Mapping, Sequence, Sized
from itertools import accumulate, chain, pairwise, repeat
from operator import attrgetter
from typing import NamedTuple, Self

from google.protobuf.message import DecodeError

from tenure_proto import fields, limits
from tenure_proto.refusals import invalid
from tenure_proto.v1.records_pb2 import Batch, Headers

VERSION = 1
CONTROLS_VERSION = 2
"""The version of a batch that has controls. It needs rules 2."""

_CONTROL_COLUMNS = ("priorities", "expire_in_ms", "expire_at_ms", "due_at_ms", "unique")
"""In the order of the fields of `Controls`."""
_BLANKS = {"keys": "", "ids": "", "headers": Headers(), "delays_ms": 0}
"""For each optional column, the value of a record that does not use it."""
_control_columns = attrgetter(*_CONTROL_COLUMNS)


class Controls(NamedTuple):
    """When, and whether, groups run a record. records.proto describes the fields."""

    priority: int = 0
    expires_in_ms: int = 0
    expires_at_ms: int = 0
    due_at_ms: int = 0
    unique: bool = False


NO_CONTROLS = Controls()


class Item(NamedTuple):
    """One record of a batch. An empty key or id means none."""

    payload: bytes
    key: str = ""
    id: str = ""
    headers: Mapping[str, str] | None = None
    delay_ms: int = 0

    @property
    def controls(self) -> Controls:
        return NO_CONTROLS

    def with_controls(self, controls: Controls) -> "Item":
        return self if controls == self.controls else _ControlledItem.of(self, controls)


class _ControlledItem(Item):
    """Programs unpack an `Item` into five values, so its controls stay outside the tuple."""

    controls: Controls = NO_CONTROLS

    @classmethod
    def of(cls, item: Item, controls: Controls) -> Self:
        controlled = tuple.__new__(cls, item)
        controlled.controls = controls
        return controlled


def encode(items: Sequence[Item]) -> bytes:
    payloads, keys, ids, headers, delays_ms = zip(*items, strict=True)
    batch = Batch(version=VERSION, payload_sizes=map(len, payloads), payloads=b"".join(payloads))
    if any(keys):
        batch.keys.extend(keys)
    if any(ids):
        batch.ids.extend(ids)
    if any(headers):
        batch.headers.extend(Headers(pairs=chain(*(each or {}).items())) for each in headers)
    if any(delays_ms):
        batch.delays_ms.extend(delays_ms)
    if _ControlledItem in set(map(type, items)):
        _add_controls(batch, [item.controls for item in items])
    return batch.SerializeToString()


def encode_in_parts(items: Sequence[Item]) -> Iterator[tuple[int, bytes]]:
    """Encode any number of items as batches within the limits. Yield each with its count."""
    encoded = encode(items)
    if len(items) == 1 or (
        len(encoded) <= limits.MAX_BATCH_BYTES and len(items) <= limits.MAX_BATCH_RECORDS
    ):
        yield len(items), encoded
    else:
        yield from encode_in_parts(items[: len(items) // 2])
        yield from encode_in_parts(items[len(items) // 2 :])


def merge(parts: Sequence[Batch]) -> Batch:
    """Make one batch of the records of several, in order."""
    sizes = [part.payload_sizes for part in parts]
    blob = b"".join([part.payloads for part in parts])
    merged = Batch(version=VERSION, payload_sizes=chain.from_iterable(sizes), payloads=blob)
    for name, blank in _BLANKS.items():
        columns = list(map(attrgetter(name), parts))
        if any(columns):
            for column, part_sizes in zip(columns, sizes, strict=True):
                getattr(merged, name).extend(column or [blank] * len(part_sizes))
    if any(map(has_controls, parts)):
        _add_controls(merged, [each for part in parts for each in controls(part)])
    merged.DiscardUnknownFields()
    return merged


def has_controls(batch: Batch) -> bool:
    """Version 0.1.0 stores unknown fields unchecked, so they mean nothing in version 1."""
    return batch.version == CONTROLS_VERSION


def controls(batch: Batch) -> list[Controls]:
    count = len(batch.payload_sizes)
    if not has_controls(batch):
        return [NO_CONTROLS] * count
    columns = (column or repeat(0, count) for column in _control_columns(batch))
    return list(map(Controls._make, zip(*columns, strict=True)))


def copy_controls(whole: Batch, part: Batch, start: int, stop: int) -> None:
    """Give a slice of a batch the controls of its records."""
    part.version = whole.version
    for name in _CONTROL_COLUMNS if has_controls(whole) else ():
        getattr(part, name).extend(getattr(whole, name)[start:stop])


def _add_controls(batch: Batch, rows: Sequence[Controls]) -> None:
    for name, column in zip(_CONTROL_COLUMNS, zip(*rows, strict=True), strict=True):
        if any(column):
            getattr(batch, name).extend(map(bool, column) if name == "unique" else column)
            batch.version = CONTROLS_VERSION


def payloads(batch: Batch) -> list[bytes]:
    blob = batch.payloads
    return [blob[start:end] for start, end in pairwise(accumulate(batch.payload_sizes, initial=0))]


def items(batch: Batch) -> list[Item]:
    return list(iter_items(batch))


def iter_items(batch: Batch) -> Iterator[Item]:
    """Decodes a record's headers only when it is reached: they can grow tenfold."""
    plain = map(
        Item,
        payloads(batch),
        batch.keys or repeat(""),
        batch.ids or repeat(""),
        (_as_dict(each.pairs) for each in batch.headers) if batch.headers else repeat(None),
        batch.delays_ms or repeat(0),
    )
    return map(Item.with_controls, plain, controls(batch)) if has_controls(batch) else plain


def check_item(item: Item, max_payload_bytes: int) -> None:
    """Refuse a record that exceeds a limit."""
    limits.check_size("the payload", len(item.payload), max_payload_bytes)
    _check_text("the key", [item.key])
    _check_text("the id", [item.id])
    if item.headers:
        _check_headers(list(chain(*item.headers.items())))
    limits.check_delay(item.delay_ms)
    check_controls(item)


def check_controls(item: Item) -> None:
    priority, expires_in_ms, expires_at_ms, due_at_ms, unique = item.controls
    limits.check_priority(priority)
    limits.check_duration("expires", expires_in_ms, 0, limits.MAX_TIME_MS)
    limits.check_time("expires", expires_at_ms)
    limits.check_time("delay", due_at_ms)
    if due_at_ms and item.delay_ms:
        raise invalid("give a record a delay or a time to be due at, not both")
    if unique and not item.id:
        raise invalid("unique needs an id")


def check(encoded: bytes, max_payload_bytes: int) -> Batch:
    """Decode and validate an untrusted batch. The result is safe to store and to deliver."""
    try:
        fields.check_count("the batch", Batch, encoded)
        batch = Batch.FromString(encoded)
    except (DecodeError, UnicodeDecodeError):
        raise invalid("the batch is not a valid Batch message") from None
    if batch.version not in (VERSION, CONTROLS_VERSION):
        raise invalid(
            f"the batch has version {batch.version}; "
            f"this server reads {VERSION} and {CONTROLS_VERSION}"
        )
    sizes = batch.payload_sizes[:]  # A list is quicker to read than a protobuf field.
    _check_shape(batch, sizes)
    if len(sizes) > 1:
        limits.check_size("a batch of several records", len(encoded), limits.MAX_BATCH_BYTES)
    limits.check_size("the payload", max(sizes), max_payload_bytes)
    if keys := batch.keys:
        _check_text("the key", keys)
    if ids := batch.ids:
        _check_text("the id", ids)
    for headers in batch.headers:
        _check_headers(headers.pairs)
    if delays_ms := batch.delays_ms:
        limits.check_delay(max(delays_ms))
    if any(_control_columns(batch)):
        _check_control_columns(batch, len(sizes))
    if len(encoded) > limits.MAX_BATCH_BYTES:
        # Unknown or repeated fields could otherwise pad one small record to any size.
        most_bytes = max(limits.MAX_BATCH_BYTES, sizes[0] + 2 * limits.MAX_HEADER_BYTES)
        limits.check_size("the batch", len(encoded), most_bytes)
    return batch


def _check_shape(batch: Batch, sizes: list[int]) -> None:
    count = len(sizes)
    if count == 0:
        raise invalid("the batch holds no records")
    limits.check_size("the batch", count, limits.MAX_BATCH_RECORDS, "records")
    if sum(sizes) != len(batch.payloads):
        raise invalid("the batch's payload sizes do not add up to its payloads")
    _check_lengths((batch.keys, batch.ids, batch.headers, batch.delays_ms), count)


def _check_lengths(columns: Sequence[Sized], count: int) -> None:
    for column in columns:
        if column and len(column) != count:
            raise invalid(f"the batch holds {count} records but a column of {len(column)}")


def _check_control_columns(batch: Batch, count: int) -> None:
    if not has_controls(batch):
        raise invalid(f"a batch with controls must have version {CONTROLS_VERSION}")
    _check_lengths(_control_columns(batch), count)
    for priority in set(batch.priorities):
        limits.check_priority(priority)
    if batch.expire_in_ms or batch.expire_at_ms or batch.due_at_ms or batch.unique:
        for item in iter_items(batch):
            check_controls(item)


def _check_text(what: str, texts: Sequence[str]) -> None:
    longest = max(map(len, map(str.encode, texts)), default=0)
    limits.check_size(what, longest, limits.MAX_KEY_BYTES)


def _check_headers(pairs: Sequence[str]) -> None:
    if len(pairs) % 2:
        raise invalid("a header has a name but no value")
    limits.check_size("the record", len(pairs) // 2, limits.MAX_HEADERS, "headers")
    size = len("".join(pairs).encode())
    limits.check_size("the record", size, limits.MAX_HEADER_BYTES, "bytes of headers")


def _as_dict(pairs: Sequence[str]) -> dict[str, str] | None:
    return dict(zip(pairs[::2], pairs[1::2], strict=True)) or None
