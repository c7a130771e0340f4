"""Converting between the records of unary calls and the items of a batch."""

from collections.abc import Iterable

from tenure_proto import batches, limits
from tenure_proto.batches import Item
from tenure_proto.v1.records_pb2 import Controls, Outgoing


def to_items(records: Iterable[Outgoing], max_payload_bytes: int) -> list[Item]:
    """It checks only what could keep them from being encoded. Check their batch for the rest."""
    items = []
    for record in records:
        item = Item(record.payload, record.key, record.id, record.headers, record.delay_ms)
        limits.check_size("the payload", len(item.payload), max_payload_bytes)
        limits.check_delay(item.delay_ms)
        if record.HasField("controls"):
            values = (getattr(record.controls, name) for name in batches.Controls._fields)
            item = item.with_controls(batches.Controls._make(values))
            batches.check_controls(item)
        items.append(item)
    return items


def from_item(item: Item) -> Outgoing:
    has_controls = item.controls != batches.NO_CONTROLS
    return Outgoing(
        payload=item.payload,
        key=item.key,
        id=item.id,
        headers=item.headers,
        delay_ms=item.delay_ms,
        controls=Controls(**item.controls._asdict()) if has_controls else None,
    )
