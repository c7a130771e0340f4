"""The two ends of InstallSnapshot: the leader's `Upload` and the follower's `Download`.

The protocol is go-back-N. Chunks are numbered, the follower takes them only in order and replies
with how many it has written, and the leader resends its whole window if that count stops rising.
Each chunk carries the CRC of all the data so far, and an empty chunk marks the end. Neither side
holds more than a window in memory.

An upload may be given a rate. It then reads a chunk only once the ones before it have had their
time, so that a move leaves the disks and the event loop to the shard's own traffic.
"""

import math
import zlib
from collections import deque
from typing import Any, NamedTuple

from tenure_cluster.raft.applier import Snapshot
from tenure_cluster.raft.configuration import Configuration
from tenure_cluster.raft.entries import Position
from tenure_cluster.raft.machine import Importer
from tenure_cluster.raft.messages import from_wire, to_wire
from tenure_cluster.raft.options import Options
from tenure_cluster.raft.storage.directory import ReplicaDirectory
from tenure_proto.formats import DamagedError
from tenure_proto.v1.raft_pb2 import RaftMessage

_MAX_CHUNKS_IN_FLIGHT = 64


class _Chunk(NamedTuple):
    message: RaftMessage
    size: int
    """Of its data, which would be copied if it were read back from the message."""


class Upload:
    """Reads an export, and keeps each chunk until it is acknowledged."""

    def __init__(
        self, options: Options, term: int, transfer: int, snapshot: Snapshot, bytes_per_s: float
    ) -> None:
        self.transfer = transfer
        self.position = snapshot.position
        self.sent_bytes = 0
        self._options = options
        self._term = term
        self._export, self._configuration = snapshot.chunks, snapshot.configuration
        self._bytes_per_s = bytes_per_s
        self._read_at = -math.inf
        """When the rate allows the next chunk."""
        self._in_flight: deque[_Chunk] = deque()
        self._sent = 0
        self._checksum = 0
        self._exhausted = False
        self._progress_at = self._sent_at = options.clock()
        self._resend_after_s = options.timers.snapshot_resend_s

    @property
    def next_chunk_at(self) -> float:
        """When `next_chunks` will have one. Infinite if that depends on more than time."""
        in_flight = self._in_flight
        room = self._options.bounds.snapshot_in_flight_bytes - sum(each.size for each in in_flight)
        is_open = room > 0 and len(in_flight) < _MAX_CHUNKS_IN_FLIGHT and not self._exhausted
        return self._read_at if is_open else math.inf

    def next_chunks(self, now: float) -> list[RaftMessage]:
        """Read as many chunks as the window and the rate allow."""
        messages = []
        while self.next_chunk_at <= now:
            if not self._in_flight:
                self._sent_at = now
            data = next(self._export, None)
            self._exhausted = data is None
            data = data or b""
            messages.append(self._encode(data))
            self._in_flight.append(_Chunk(messages[-1], len(data)))
            self.sent_bytes += len(data)
            self._read_at = now + len(data) / self._bytes_per_s
        return messages

    def was_restarted(self, received: int) -> bool:
        """Whether the follower is back at the first chunk, which has left the window."""
        return received == 0 and len(self._in_flight) < self._sent

    def acknowledge(self, received: int, now: float) -> None:
        while self._in_flight and self._in_flight[0].message.snapshot_chunk.sequence < received:
            self._in_flight.popleft()
            self._progress_at = self._sent_at = now
            self._resend_after_s = self._options.timers.snapshot_resend_s

    def overdue_chunks(self, now: float) -> list[RaftMessage]:
        if now < self._sent_at + self._resend_after_s:
            return []
        # Back off: if the link is merely slow, resending makes it slower.
        self._resend_after_s = min(
            2 * self._resend_after_s, 8 * self._options.timers.snapshot_resend_s
        )
        self._sent_at = now
        return [chunk.message for chunk in self._in_flight]

    def is_stale(self, now: float) -> bool:
        return now - self._progress_at > self._options.timers.snapshot_give_up_s

    def close(self) -> None:
        self._export.close()

    def _encode(self, data: bytes) -> RaftMessage:
        self._checksum = zlib.crc32(data, self._checksum)
        message = RaftMessage(term=self._term)
        chunk = message.snapshot_chunk
        chunk.position.CopyFrom(to_wire(self.position))
        chunk.transfer, chunk.sequence, chunk.done = self.transfer, self._sent, self._exhausted
        chunk.data, chunk.checksum = data, self._checksum
        if self._configuration.version:
            chunk.configuration.CopyFrom(self._configuration.to_wire())
        self._sent += 1
        return message


class Download:
    """Collects chunks in order, ignoring any that arrive out of order, for jobs to write."""

    def __init__(
        self, options: Options, leader: str, chunk: RaftMessage.SnapshotChunk, now: float
    ) -> None:
        self.leader = leader
        self.transfer = chunk.transfer
        self.position = from_wire(chunk.position)
        self.configuration = Configuration.from_wire(chunk.configuration)
        self.received_bytes = 0
        self.written = 0
        """How many chunks jobs have written. Only those are acknowledged."""
        self._options = options
        self._received = 0
        self._unwritten: list[bytes | None] = []
        """The data of the chunks that no job has taken. None stands for the end."""
        self._importer: Importer | None = None
        self._checksum = 0
        self._heard_at = now

    def add(self, chunk: RaftMessage.SnapshotChunk, now: float) -> bool:
        """Return whether the chunk is the next one. Raises `DamagedError`."""
        self._heard_at = now
        if chunk.sequence != self._received or len(self._unwritten) >= _MAX_CHUNKS_IN_FLIGHT:
            return False
        data = chunk.data
        self._checksum = zlib.crc32(data, self._checksum)
        if self._checksum != chunk.checksum:
            raise DamagedError(f"chunk {chunk.sequence} of the snapshot fails its checksum")
        self._received += 1
        self.received_bytes += len(data)
        self._unwritten.append(None if chunk.done else data)
        return True

    def take_unwritten(self) -> list[bytes | None]:
        chunks, self._unwritten = self._unwritten, []
        return chunks

    def write(self, files: ReplicaDirectory[Any], chunks: list[bytes | None]) -> bool:
        """A job's work. Return whether the snapshot is now whole and durable."""
        self._importer = importer = self._importer or files.begin_import()
        for data in chunks:
            if data is None:
                index, term = importer.finish()
                if Position(term, index) != self.position:
                    raise DamagedError(
                        f"the snapshot ends at entry {index}, not {self.position.index}"
                    )
                files.keep_import(self.position)
                return True
            importer.add(data)
        return False

    def is_stale(self, now: float) -> bool:
        return now - self._heard_at > self._options.timers.snapshot_give_up_s
