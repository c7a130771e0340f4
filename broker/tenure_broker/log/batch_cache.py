"""The batches that a shard keeps in memory, so that most grants and deliveries read no row.

A batch is usually delivered right after it is appended, so the newest are kept as they came. Leases
often take a batch in parts, and each would decode it anew, so those decoded lately are kept too.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from itertools import accumulate
from typing import NamedTuple

from tenure_proto import batches
from tenure_proto.units import KIB, MIB
from tenure_proto.v1.records_pb2 import Batch
from tenure_proto.v1.state_pb2 import Extent

NEWEST_BYTES = 3 * MIB
"""More than an entry of ordinary batches holds."""
DECODED_BYTES = 6 * MIB
_EXTENT_BYTES = KIB
_RECORD_BYTES = 100
"""What a decoded record takes beside its text and payload, roughly."""


class DecodedBatch:
    def __init__(self, encoded: bytes) -> None:
        self.batch = Batch.FromString(encoded)
        # Each read of the protobuf field would copy all the payloads.
        self._payloads = self.batch.payloads
        self._bounds = list(accumulate(self.batch.payload_sizes, initial=0))
        self.memory_bytes = 2 * len(encoded) + _RECORD_BYTES * len(self._bounds)

    def slice(self, start: int, stop: int) -> bytes:
        """Encode a new batch of the records from index `start` up to `stop`."""
        whole = self.batch
        part = Batch(
            payload_sizes=whole.payload_sizes[start:stop],
            payloads=self._payloads[self._bounds[start] : self._bounds[stop]],
            keys=whole.keys[start:stop],
            ids=whole.ids[start:stop],
            headers=whole.headers[start:stop],
            delays_ms=whole.delays_ms[start:stop],
        )
        batches.copy_controls(whole, part, start, stop)
        return part.SerializeToString()


class NewBatch(NamedTuple):
    extent: Extent
    encoded: bytes

    @property
    def memory_bytes(self) -> int:
        return len(self.encoded) + _EXTENT_BYTES + 8 * len(self.extent.totals)


class BatchCache:
    def __init__(self) -> None:
        self.newest: OrderedDict[tuple[int, int], NewBatch] = OrderedDict()
        """By stream id and first offset, oldest first. Retention may have trimmed some since."""
        self._newest_bytes = 0
        self._decoded: OrderedDict[Hashable, DecodedBatch] = OrderedDict()
        """Least recently used first."""
        self._decoded_bytes = 0

    def add_newest(self, stream_id: int, batch: NewBatch) -> None:
        self.newest[stream_id, batch.extent.first] = batch
        self._newest_bytes += batch.memory_bytes
        while self._newest_bytes > NEWEST_BYTES:
            _, oldest = self.newest.popitem(last=False)
            self._newest_bytes -= oldest.memory_bytes

    def decoded(self, key: Hashable, read: Callable[[], bytes]) -> DecodedBatch:
        decoded = self._decoded.get(key)
        if decoded is not None:
            self._decoded.move_to_end(key)
            return decoded
        decoded = self._decoded[key] = DecodedBatch(read())
        self._decoded_bytes += decoded.memory_bytes
        while self._decoded_bytes > DECODED_BYTES:
            _, oldest = self._decoded.popitem(last=False)
            self._decoded_bytes -= oldest.memory_bytes
        return decoded
