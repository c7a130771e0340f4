"""What a leader knows of one follower: the paper's nextIndex and matchIndex, and flow control."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from tenure_cluster.raft.snapshots import Upload


class _Batch(NamedTuple):
    last_index: int
    weight: int


@dataclass
class Progress:
    name: str
    next_index: int
    """The first entry not yet sent. Only a rejection moves it back."""
    match_index: int = 0
    """The last entry that the follower is known to hold durably."""
    counts_from: float = math.inf
    """The entry that made it a voter, or else this term's first. Infinite for a learner."""
    in_flight: deque[_Batch] = field(default_factory=deque)
    """The batches that are sent and not yet acknowledged."""
    in_flight_bytes: int = 0
    bulk_index: int = 0
    """The last entry that was sent as bulk."""
    link_broken: bool = False
    """Set from a broken connection until the next reply. Meanwhile it is sent only heartbeats."""
    heard_at: float = -math.inf
    is_rejoining: bool = False
    confirmed_round: int = 0
    """The highest round that it has echoed."""
    rewound_round: int = 0
    """The round that began with the last rewind. Rejections from earlier rounds are stale."""
    commit_notice_at: float = math.inf
    """When to send it a heartbeat with the new commit index, if nothing else is sent by then."""
    upload: Upload | None = None
    _uploaded_bytes: int = 0
    next_upload_at: float = -math.inf
    """After a failed snapshot, the earliest time for another."""

    @property
    def has_bulk(self) -> bool:
        """Whether entries that were sent as bulk are in flight."""
        return self.bulk_index > self.match_index

    @property
    def snapshot_bytes(self) -> int:
        """How much it has been sent of its latest snapshot."""
        return self.upload.sent_bytes if self.upload else self._uploaded_bytes

    def counted(self, held_index: int) -> int:
        """How much of its log counts towards a commit.

        None does until it holds its own promotion. It could not campaign without that, so it must
        not be the only voter left with a committed entry.
        """
        return held_index if held_index >= self.counts_from else 0

    def keeps_up(self, index: int, heard_since: float) -> bool:
        """One that is rejoining does not, since a survey would count its copy as lost."""
        answers = self.heard_at > heard_since and not self.link_broken
        return answers and self.match_index >= index and not self.is_rejoining

    def sent(self, last_index: int, weight: int, bulk_bytes: int) -> None:
        self.next_index = last_index + 1
        self.in_flight.append(_Batch(last_index, weight))
        self.in_flight_bytes += weight
        if self.has_bulk or self.in_flight_bytes > bulk_bytes:
            self.bulk_index = last_index

    def advance(self, held_index: int) -> None:
        self.match_index = max(self.match_index, held_index)
        self.next_index = max(self.next_index, held_index + 1)
        while self.in_flight and self.in_flight[0].last_index <= held_index:
            self.in_flight_bytes -= self.in_flight.popleft().weight

    def rewind(self, held_index: int, round: int) -> None:
        """Resend from after `held_index`. This lowers `match_index` if the follower lost files."""
        self.match_index, self.next_index = held_index, held_index + 1
        self.rewound_round = round
        self.in_flight.clear()
        self.in_flight_bytes = self.bulk_index = 0

    def end_upload(self) -> None:
        if self.upload is not None:
            upload, self.upload = self.upload, None
            self._uploaded_bytes = upload.sent_bytes
            upload.close()
