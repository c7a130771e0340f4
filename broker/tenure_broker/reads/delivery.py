"""Reading what a lease holds. Only the leader does, so followers never touch those payloads."""

from tenure_broker.log.log import Log, delivery_bytes
from tenure_broker.queue.leases import Lease
from tenure_broker.queue.spans import Span, join, ranges_of
from tenure_proto.v1.link_pb2 import Delivery
from tenure_proto.v1.state_pb2 import Extent, ShardState


def size_bytes(log: Log, lease: Lease) -> int:
    """The size of what `deliver` would read."""
    size, extent = 0, Extent()
    for first, end in ranges_of(lease.spans.values()):
        while first < end:
            if first >= extent.end:
                extent = log.extent(first)
            size += delivery_bytes(extent, first, min(end, extent.end))
            first = extent.end
    return size


def deliver(log: Log, lease: Lease, now: ShardState) -> Delivery:
    delivery = Delivery(
        consumer=lease.consumer, lease=str(lease.id), lease_ms=lease.lease_ms, alone=lease.alone
    )
    held = [Span(span.first, span.end, attempts=span.attempts) for span in lease.spans.values()]
    extent = Extent()
    for span in join(sorted(held)):
        first = span.first
        while first < span.end:
            if first >= extent.end:
                extent = log.extent(first)
            end = min(span.end, extent.end)
            # Built in place: passing in a finished message would copy its payloads once more.
            leased = delivery.leased.add(attempts=span.attempts, age_ms=_age_ms(log, extent, now))
            chunk = leased.chunk
            chunk.first_offset, chunk.published_at_ms = first, extent.wall_ms
            chunk.batch = log.slice(extent, first, end)
            delivery.size += delivery_bytes(extent, first, end)
            delivery.count += end - first
            first = end
    if lease.order:
        offsets = {offset for span in held for offset in range(span.first, span.end)}
        delivery.order.extend(filter(offsets.__contains__, lease.order))
    return delivery


def _age_ms(log: Log, extent: Extent, now: ShardState) -> int:
    if extent.time_ms or extent.first >= log.state.first:
        return now.time_ms - extent.time_ms
    return max(0, now.wall_ms - extent.wall_ms)  # Rules 1 keep a batch aside without its time.
