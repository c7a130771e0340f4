"""Encoding, validating and decoding batches of records.

A batch is stored by column: all payloads in one blob with a list of their sizes, then lists of
keys, ids, headers and delays. Each of those four is empty if no record uses it, and otherwise has
one value for each record.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, pairwise, repeat
from operator import attrgetter
from typing import NamedTuple

from google.protobuf.message import DecodeError

from tenure_proto import fields, limits
from tenure_proto.refusals import invalid
from tenure_proto.v1.records_pb2 import Batch, Headers

VERSION = 1

_BLANKS = {"keys": "", "ids": "", "headers": Headers(), "delays_ms": 0}
"""For each optional column, the value of a record that does not use it."""


class Item(NamedTuple):
    """One record of a batch. An empty key or id means none."""

    payload: bytes
    key: str = ""
    id: str = ""
    headers: Mapping[str, str] | None = None
    delay_ms: int = 0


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
    return batch.SerializeToString()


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
    merged.DiscardUnknownFields()
    return merged


def payloads(batch: Batch) -> list[bytes]:
    blob = batch.payloads
    return [blob[start:end] for start, end in pairwise(accumulate(batch.payload_sizes, initial=0))]


def items(batch: Batch) -> list[Item]:
    return list(iter_items(batch))


def iter_items(batch: Batch) -> Iterator[Item]:
    """Decodes a record's headers only when it is reached: they can grow tenfold."""
    return map(
        Item,
        payloads(batch),
        batch.keys or repeat(""),
        batch.ids or repeat(""),
        (_as_dict(each.pairs) for each in batch.headers) if batch.headers else repeat(None),
        batch.delays_ms or repeat(0),
    )


def check_item(item: Item, max_payload_bytes: int) -> None:
    """Refuse a record that exceeds a limit."""
    limits.check_size("the payload", len(item.payload), max_payload_bytes)
    _check_text("the key", [item.key])
    _check_text("the id", [item.id])
    if item.headers:
        _check_headers(list(chain(*item.headers.items())))
    limits.check_delay(item.delay_ms)


def check(encoded: bytes, max_payload_bytes: int) -> Batch:
    """Decode and validate an untrusted batch. The result is safe to store and to deliver."""
    try:
        fields.check_count("the batch", Batch, encoded)
        batch = Batch.FromString(encoded)
    except (DecodeError, UnicodeDecodeError):
        raise invalid("the batch is not a valid Batch message") from None
    if batch.version != VERSION:
        raise invalid(f"the batch has version {batch.version}; this server reads {VERSION}")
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
    for column in (batch.keys, batch.ids, batch.headers, batch.delays_ms):
        if column and len(column) != count:
            raise invalid(f"the batch holds {count} records but a column of {len(column)}")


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
