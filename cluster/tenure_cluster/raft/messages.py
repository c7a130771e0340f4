"""Validating the messages that arrive, and queueing those that leave.

Raft requires a replica to persist its term, vote and entries before it tells a peer of them.
`SendQueue` enforces that in one place: a message is released only once all the changes to the
journal that came before it are on disk. Only messages that claim nothing about those changes leave
early: a leader's, and a follower's answer to a heartbeat.
"""

from collections import deque
from typing import Any

from tenure_cluster.raft.entries import Position
from tenure_cluster.raft.storage.journal import Journal
from tenure_proto.v1.raft_pb2 import RaftMessage

_MAX_QUEUED = 16384
_MAX_TERM_OR_INDEX = 2**62
"""Far above any real value, and far enough below 2**64 that counting on cannot overflow."""


def is_bulk(message: RaftMessage) -> bool:
    """Whether the message goes the way of snapshots and large entries, apart from heartbeats."""
    return message.append_entries.bulk or message.HasField("snapshot_chunk")


def to_wire(position: Position) -> RaftMessage.Position:
    return RaftMessage.Position(term=position.term, index=position.index)


def from_wire(position: RaftMessage.Position) -> Position:
    return Position(position.term, position.index)


def is_well_formed(message: RaftMessage) -> bool:
    """Whether a correct replica could have sent the message."""
    term = message.term
    if term > _MAX_TERM_OR_INDEX:
        return False
    match message.WhichOneof("body"):
        case None:
            return False
        case "append_entries":
            return term > 0 and _is_log(message.append_entries, term)
        case "snapshot_chunk":
            position = message.snapshot_chunk.position
            return position.index > 0 and _is_position(position, term)
        case "append_reply" | "pre_vote" | "request_vote" | "survey_reply" as kind:
            return _is_position(getattr(message, kind).last, term)
        case _:
            return True


def _is_position(position: RaftMessage.Position, term: int) -> bool:
    is_origin = position.index == 0
    return (
        position.term <= term
        and position.index <= _MAX_TERM_OR_INDEX
        and is_origin == (position.term == 0)
    )


def _is_log(request: RaftMessage.AppendEntries, term: int) -> bool:
    terms = [max(request.previous.term, 1), *request.terms, term]
    return (
        _is_position(request.previous, term)
        and len(request.terms) == len(request.commands)
        and terms == sorted(terms)
    )


class SendQueue:
    """Bounded: if the host stops taking messages the oldest are dropped, which Raft tolerates."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.ready: deque[tuple[str, RaftMessage]] = deque(maxlen=_MAX_QUEUED)
        self._held: deque[tuple[int, str, RaftMessage]] = deque(maxlen=_MAX_QUEUED)
        """Each with the count of the journal's changes that must be durable before it leaves."""

    def send(self, peer: str, **body: Any) -> None:
        """Queue a message to leave once the journal, as it is now, is on disk."""
        message = RaftMessage(term=self._journal.hard_state.term, **body)
        self._held.append((self._journal.changes, peer, message))
        self.release()

    def send_early(self, peer: str, message: RaftMessage) -> None:
        """Queue a message that need not wait for the flush of any entry.

        It does wait for its term. A sole voter leads before that is on disk, and after a crash
        would send its learners other entries under the same term.
        """
        if self._journal.state_is_durable:
            self.ready.append((peer, message))
        else:
            self._held.append((self._journal.changes, peer, message))

    def release(self) -> None:
        """Call this after each flush."""
        while self._held:
            changes, peer, message = self._held[0]
            if changes > self._journal.durable_changes:
                return
            self._held.popleft()
            self.ready.append((peer, message))

    def take(self) -> list[tuple[str, RaftMessage]]:
        messages = list(self.ready)
        self.ready.clear()
        return messages
