"""Checking a Complete, and routing the records that it hands on.

The leader routes them, not the client. Records for another shard are promised before they get
there, so a client's stale route could only be noticed when it is too late to refuse.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from tenure_proto import batches, limits, routing, tokens
from tenure_proto.refusals import invalid
from tenure_proto.v1.commands_pb2 import Complete, HandOn
from tenure_proto.v1.records_pb2 import Batch
from tenure_proto.v1.settings_pb2 import StreamInfo, Target

_ONE_RECORD_SPARE_BYTES = 4 * limits.MAX_HEADER_BYTES


def check(complete: Complete, max_payload_bytes: int) -> None:
    """Check all but the batches."""
    tokens.parse_lease(complete.lease)
    offsets = complete.offsets[:]
    limits.check_size("the completion", len(offsets), limits.MAX_LEASE_RECORDS, "records")
    if not (offsets and _ascend(offsets)):
        raise invalid("a completion must have offsets, in ascending order")
    limits.check_offset(offsets[-1])
    with_results, completed = [each.offset for each in complete.results], set(offsets)
    if not (_ascend(with_results) and completed.issuperset(with_results)):
        raise invalid("results must be for offsets of the completion, in ascending order")
    largest = max((len(each.value) for each in complete.results), default=0)
    limits.check_size("the result", largest, limits.MAX_RESULT_BYTES)
    limits.check_size("the hand-on", len(complete.hand_ons), limits.MAX_HAND_ONS, "batches")
    records = sum(len(each.offsets) for each in complete.hand_ons)
    limits.check_size("the hand-on", records, limits.MAX_HANDED_ON_RECORDS, "records")
    if not all(completed.issuperset(each.offsets) for each in complete.hand_ons):
        raise invalid("records must be handed on by offsets of the completion")
    one_record_bytes = max_payload_bytes + _ONE_RECORD_SPARE_BYTES if records == 1 else 0
    most_bytes = max(limits.MAX_WRITE_BYTES, one_record_bytes)
    limits.check_size("the completion, with what it hands on,", complete.ByteSize(), most_bytes)


def route(
    complete: Complete,
    check_batch: Callable[[bytes], Batch],
    find_stream: Callable[[str], StreamInfo],
) -> None:
    """Give each hand-on its target, splitting those whose records belong on several shards."""
    # Records without a key or an id go together, to a shard that varies between completions.
    spread = zlib.crc32(f"{complete.lease}.{complete.offsets[0]}".encode())
    routed: list[HandOn] = []
    has_split = False
    for hand_on in complete.hand_ons:
        limits.check_name("stream", hand_on.target.stream)
        batch = check_batch(hand_on.batch)
        if len(batch.payload_sizes) != len(hand_on.offsets):
            raise invalid("a hand-on must have an offset for each of its records")
        stream = find_stream(hand_on.target.stream)
        shard_ids = stream.shard_ids[:]
        target = Target(stream=stream.name, stream_id=stream.id)
        target.shard = shard_ids[spread % len(shard_ids)]
        hand_on.target.CopyFrom(target)
        is_mixed = len(shard_ids) > 1 and bool(batch.keys or batch.ids)
        has_split |= is_mixed
        routed += _split(hand_on, batch, shard_ids) if is_mixed else [hand_on]
    if has_split:
        del complete.hand_ons[:]
        complete.hand_ons.extend(routed)


def _split(hand_on: HandOn, batch: Batch, shard_ids: Sequence[int]) -> Iterator[HandOn]:
    by_shard = defaultdict(list)
    for item, offset in zip(batches.iter_items(batch), hand_on.offsets, strict=True):
        shard = routing.route(item.key, item.id, shard_ids)
        by_shard[hand_on.target.shard if shard is None else shard].append((item, offset))
    for shard, records in by_shard.items():
        items, offsets = zip(*records, strict=True)
        part = HandOn(target=hand_on.target, batch=batches.encode(items), offsets=offsets)
        part.target.shard = shard
        yield part


def _ascend(numbers: Sequence[int]) -> bool:
    return all(before < after for before, after in pairwise(numbers))
