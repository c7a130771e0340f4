"""What a leader knows of one follower."""

import math
from collections import deque
from dataclasses import dataclass, field

from tenure_cluster.raft.snapshots import Upload


@dataclass
class Progress:
    name: str
    next_index: int
    """The first entry not yet sent. Only a rejection moves it back."""
    match_index: int = 0
    in_flight: deque[tuple[int, int]] = field(default_factory=deque)
    """The last index and the weight of each unanswered batch."""
    in_flight_bytes: int = 0
    link_broken: bool = False
    """Until it answers again, it is sent only heartbeats."""
    heard_at: float = -math.inf
    confirmed_round: int = 0
    rewound_round: int = 0
    """Rejections from earlier rounds have been dealt with."""
    notice_at: float = math.inf
    """When to tell it the commit index, unless something else does so first."""
    upload: Upload | None = None
    upload_at: float = -math.inf
    """No snapshot is begun before this."""

    def sent(self, last_index: int, weight: int) -> None:
        self.next_index = last_index + 1
        self.in_flight.append((last_index, weight))
        self.in_flight_bytes += weight

    def advance(self, held_index: int) -> None:
        self.match_index = max(self.match_index, held_index)
        self.next_index = max(self.next_index, held_index + 1)
        while self.in_flight and self.in_flight[0][0] <= held_index:
            self.in_flight_bytes -= self.in_flight.popleft()[1]

    def rewind(self, held_index: int, round: int) -> None:
        """Start again after `held_index`, which is below the match if it has lost its files."""
        self.match_index, self.next_index = held_index, held_index + 1
        self.rewound_round = round
        self.in_flight.clear()
        self.in_flight_bytes = 0

    def end_upload(self) -> None:
        if self.upload is not None:
            upload, self.upload = self.upload, None
            upload.close()
