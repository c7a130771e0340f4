"""A replica's timers and bounds, and the options that all its parts share."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from structlog.typing import FilteringBoundLogger

from tenure_cluster.raft.configuration import Configuration
from tenure_proto.units import GIB, KIB, MIB


@dataclass(frozen=True)
class Timers:
    heartbeat_s: float = 0.25
    election_min_s: float = 0.8
    election_max_s: float = 1.1
    """Each election timeout is drawn at random between these two."""
    step_down_s: float = 1.5
    """A leader that has not heard from a majority for this long steps down (CheckQuorum)."""
    stagger_s: float = 0.02
    """How much later each rank campaigns, in an election that does not wait for the timeout."""
    poll_s: float = 0.25
    """The longest pause between two rounds of pre-vote, or two surveys of a rejoining member."""
    commit_notice_s: float = 0.01
    """How long a new commit index waits to ride on an entry, before a heartbeat carries it."""
    transfer_s: float = 1.0
    """How long a leadership transfer may hold up proposals."""
    snapshot_resend_s: float = 0.25
    """The first wait before unanswered chunks of a snapshot are sent again."""
    snapshot_give_up_s: float = 30.0
    """A snapshot transfer that makes no progress for this long is abandoned."""
    save_s: float = 5.0
    """The longest that an applied entry waits to be saved."""
    save_again_s: float = 0.05
    """The pause after a save that has left the machine with much to save."""
    apply_rest_s: float = 0.05
    """How long a shard's follower lets small entries gather before it applies them."""


@dataclass(frozen=True)
class Bounds:
    batch_bytes: int = MIB
    """One AppendEntries carries at most this much, or a single larger entry."""
    in_flight_bytes: int = 8 * MIB
    """Sending to a follower pauses once this much is unacknowledged."""
    snapshot_in_flight_bytes: int = 4 * MIB
    apply_bytes: int = 512 * KIB
    """One call of `apply` ends once it has applied this much."""
    cache_bytes: int = 8 * MIB
    """How much of the newest entries stays in memory after their flush."""
    segment_bytes: int = 16 * MIB
    save_bytes: int = 32 * MIB
    """The machine is saved once this much is unsaved."""
    hold_bytes: int = 128 * MIB
    """How much saved journal is kept for a member that has fallen behind."""
    catch_up_hold_bytes: int = 2 * GIB
    """Replaces `hold_bytes` on a leader while that member is answering. A snapshot adds to it."""
    set_aside: int = 2
    """How many sets of damaged files are kept."""
    bulk_bytes: int = 128 * KIB
    """At most this much of the entries for a follower can be ahead of a heartbeat."""
    large_entry_bytes: int = 8 * KIB
    """The machine is told where the journal holds an entry of at least this size."""
    move_bytes_per_s: int = 64 * MIB
    """How fast a learner is sent a snapshot. A voter's is not throttled: it is a missing copy."""


@dataclass(frozen=True)
class Options:
    """What a replica was constructed with: its group, clock, randomness, limits and logger."""

    name: str
    recorded: Callable[[], Configuration]
    """The newest committed configuration that the host knows, or else the founding one."""
    may_found: Callable[[], bool]
    """Whether the host is sure that `recorded` would show any change of members so far."""
    was_founded: Callable[[], bool]
    """Whether the host knows that the group has run before."""
    preferred: str | None
    """The member that should win the first election."""
    clock: Callable[[], float]
    rng: random.Random
    timers: Timers
    bounds: Bounds
    log: FilteringBoundLogger
