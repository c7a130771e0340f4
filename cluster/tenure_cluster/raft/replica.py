"""One member of a Raft group, as its host sees it.

A replica opens no socket, starts no thread and reads only the clock that it is given. Messages
and time go in; messages and applied entries come out. The host repeats this step:

    receive*, tick, apply*, propose?, send, flush, send, apply*, take_job

where "send" delivers what `take_messages` returns. The first send carries a leader's new entries,
so that its followers flush while it does. The second carries the replies that waited for the
flush. Any other order is slower, but just as safe.

Whatever waits for the disk is a job, which the host may run on another thread while the steps go
on. There are two lanes, each with one job at a time:

    take_flush, flush_done   the journal's flushes; `flush` runs them on the caller's thread instead
    take_job, job_done       the rest: checkpoints, removing files, snapshots, rebuilding

The protocol itself is in `Consensus`. This module adds the handling of failures: damage goes to
`Opener`, and any other error stops the replica, since memory may no longer match the disk.
"""

import math
import random
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import structlog
from structlog.typing import FilteringBoundLogger

from tenure_cluster.raft.applier import Applied
from tenure_cluster.raft.configuration import Configuration, Goal
from tenure_cluster.raft.consensus import Consensus
from tenure_cluster.raft.errors import DivergedError, ReplicaStoppedError
from tenure_cluster.raft.jobs import DiskJob, Lane
from tenure_cluster.raft.leader import Leader
from tenure_cluster.raft.machine import M, MachineType
from tenure_cluster.raft.messages import is_well_formed
from tenure_cluster.raft.opener import Opener, SetAside
from tenure_cluster.raft.options import Bounds, Options, Timers
from tenure_cluster.raft.storage.directory import ReplicaDirectory
from tenure_cluster.raft.storage.disk import Disk
from tenure_proto.formats import DamagedError, UnknownFormatError
from tenure_proto.limits import MAX_ENTRY_BYTES
from tenure_proto.v1.raft_pb2 import RaftMessage

_LONGEST_SLEEP_S = 1.0
_TIMERS, _BOUNDS, _DISK = Timers(), Bounds(), Disk()

P = ParamSpec("P")
R = TypeVar("R")


def _guarded(
    method: Callable[Concatenate["Replica[Any]", P], R],
) -> Callable[Concatenate["Replica[Any]", P], R | None]:
    """Make a method rebuild after damage, and stop the replica after any other error."""

    @wraps(method)
    def guarded(replica: "Replica[Any]", /, *arguments: P.args, **named: P.kwargs) -> R | None:
        if replica._stopped:
            raise ReplicaStoppedError(replica._stopped)
        try:
            return method(replica, *arguments, **named)
        except Exception as error:
            replica._recover(error)
            return None

    return guarded


class Replica(Generic[M]):
    """A replica that owns `directory`. With None it runs in memory, and can have no peers.

    `recorded`, `may_found`, `was_founded` and `preferred` are as in `Options`. A host whose group
    never changes may give its `members` in place of `recorded`. `label` names the group in errors
    and log lines. Those go to `log`, or else to structlog's default logger.

    Any call may raise `ReplicaStoppedError`, after which every call but `close` does. Any call
    may also find damage, after which the replica is an empty follower with a new `machine`.
    The constructor raises `UnknownFormatError` for files of a newer format.
    """

    def __init__(
        self,
        *,
        name: str,
        recorded: Callable[[], Configuration] | None = None,
        members: Sequence[str] = (),
        directory: Path | None,
        machine_type: MachineType[M],
        clock: Callable[[], float],
        rng: random.Random,
        label: str,
        may_found: Callable[[], bool] = lambda: True,
        was_founded: Callable[[], bool] = lambda: False,
        preferred: str | None = None,
        timers: Timers = _TIMERS,
        bounds: Bounds = _BOUNDS,
        disk: Disk = _DISK,
        log: FilteringBoundLogger | None = None,
    ) -> None:
        if recorded is None:
            if name not in members:
                raise ValueError(f"{name} is not a member of {label}")
            recorded = partial(Configuration, frozenset(members))
        if directory is None and not recorded().has_only(name):
            raise ValueError(f"{label} has several members, so it needs a directory")
        log = (log or structlog.get_logger()).bind(shard=label, node=name)
        options = Options(
            name, recorded, may_found, was_founded, preferred, clock, rng, timers, bounds, log
        )
        self._options = options
        self._label = label
        self._files = (
            ReplicaDirectory(options, disk, directory, machine_type) if directory else None
        )
        self._opener = Opener(options, machine_type, self._files)
        self._stopped: str | None = None
        self._flushes, self._jobs = Lane(), Lane()
        self._rebuilding: DiskJob | None = None
        """Set from finding damage until there are new files. Messages are dropped meanwhile."""
        self._may_have_job = False
        """Set by a message to a follower or the end of a job, until `take_job` has looked."""
        try:
            self._raft = self._opener.open()
        except (DamagedError, DivergedError, OSError) as error:
            raise self._stop(error) from error
        self.tick()
        self.flush()

    @property
    def machine(self) -> M:
        """The state machine. A snapshot or a rebuild replaces it, so do not keep a reference."""
        return self._raft.applier.machine

    @property
    def term(self) -> int:
        return self._raft.engine.term

    @property
    def leader(self) -> str | None:
        return None if self._stopped else self._raft.engine.leader

    @property
    def is_leader(self) -> bool:
        return self.leading_term is not None

    @property
    def leading_term(self) -> int | None:
        """The term in which it leads, if it does."""
        leader = self._raft.leader
        return None if leader is None or self._stopped else leader.term

    @property
    def can_propose(self) -> bool:
        leader = self._raft.leader
        return leader is not None and leader.successor is None and not self._stopped

    @property
    def commit_index(self) -> int:
        return self._raft.engine.commit_index

    @property
    def last_index(self) -> int:
        return self._raft.journal.last.index

    @property
    def configuration(self) -> Configuration:
        """The one in effect, which may not be committed."""
        return self._raft.membership.configuration

    @property
    def committed_configuration(self) -> Configuration:
        return self._raft.membership.committed(self.commit_index)

    @property
    def is_intact(self) -> bool:
        """Whether it has all that it may once have acknowledged, or has caught up since."""
        return self._raft.rejoin.is_intact

    @property
    def is_idle(self) -> bool:
        """Whether no flush or job is with the host."""
        return self._flushes.is_idle and self._jobs.is_idle

    @property
    def copied_bytes(self) -> int:
        """How much it has received of a snapshot that is on its way."""
        return self._raft.copied_bytes

    @property
    def waiting_for(self) -> str | None:
        """Why the replica cannot take part in its group yet, in words for an operator."""
        return "setting damaged files aside" if self._rebuilding else self._raft.rejoin.waiting_for

    @property
    def is_installing(self) -> bool:
        """Whether it is switching to a snapshot. `machine` is an empty one for most of that."""
        return self._raft.applier.is_installing

    @property
    def last_set_aside(self) -> SetAside | None:
        return self._opener.last_set_aside

    def match_index(self, peer: str) -> int:
        """The last entry that a member is known to hold. Only a leader knows this of its peers."""
        if peer == self._options.name:
            return self._raft.journal.durable_index
        follower = self._leader.replication.followers.get(peer) if self._leader else None
        return follower.match_index if follower else 0

    @_guarded
    def receive(self, peer: str, message: RaftMessage) -> None:
        self._may_have_job |= self._raft.leader is None
        if self._talks_to(peer) and is_well_formed(message):
            self._raft.receive(peer, message)

    @_guarded
    def peer_up(self, peer: str) -> None:
        if self._talks_to(peer):
            self._raft.peer_up(peer)

    @_guarded
    def peer_down(self, peer: str) -> None:
        if self._talks_to(peer):
            self._raft.peer_down(peer)

    @_guarded
    def tick(self) -> None:
        if not self._rebuilding:
            self._raft.tick()

    def next_tick(self) -> float:
        """The time by which the host must take another step."""
        self._check_running()
        raft, now = self._raft, self._options.clock()
        must_flush = raft.journal.dirty and self._flushes.is_idle
        may_have_job = self._may_have_job and self._jobs.is_idle
        if raft.send_queue.ready or must_flush or may_have_job:
            return now
        tick_at = math.inf if self._rebuilding else raft.next_tick
        save_at = raft.applier.next_save if self._jobs.is_idle else math.inf
        return max(now, min(tick_at, save_at, raft.apply_at, now + _LONGEST_SLEEP_S))

    def propose(self, command: bytes) -> int:
        """Append an entry and return its index.

        The command took effect if the entry that is applied at that index has the current term.
        """
        leader = self._require_leader()
        if leader.successor is not None:
            raise RuntimeError(f"{self._label} is transferring its leadership")
        if len(command) > MAX_ENTRY_BYTES:
            raise ValueError(f"an entry of {len(command):,} bytes exceeds {MAX_ENTRY_BYTES:,}")
        index = leader.propose(command)
        self._replicate(leader)
        return index

    @_guarded
    def reconfigure(self, goal: Goal) -> None:
        """If it leads, take a step towards these members. Call it again until the goal is met."""
        self._raft.reconfigure(goal)

    def take_messages(self) -> list[tuple[str, RaftMessage]]:
        """The messages that may leave now, each with its recipient."""
        self._check_running()
        raft = self._raft
        if raft.leader:
            raft.leader.send_read_round()
        return raft.send_queue.take() if raft.send_queue.ready else []

    def flush(self) -> None:
        if self.take_flush() or not self._flushes.is_idle:
            self.flush_done(None)

    def take_flush(self) -> DiskJob | None:
        """The journal's next flush. The host runs it on any thread, and calls `flush_done`."""
        self._check_running()
        return self._flushes.take(self._raft.take_flush) if self._raft.journal.dirty else None

    @_guarded
    def flush_done(self, error: BaseException | None) -> None:
        self._may_have_job = True
        self._flushes.finish(error)
        self._raft.flushed()

    def apply(self) -> Iterator[Applied]:
        """Apply committed entries lazily, one for each `next`, up to `Bounds.apply_bytes`."""
        self._check_running()
        return self._apply(self._options.bounds.apply_bytes)

    def begin_read(self) -> int:
        """Begin a linearizable read. Return a ticket for `read_ready`, valid in this term."""
        return self._require_leader().begin_read()

    def read_ready(self, ticket: int) -> bool:
        """Whether the machine now shows every write confirmed before the ticket was taken."""
        self._check_running()
        return self._leader is not None and self._leader.read_ready(ticket)

    @_guarded
    def take_job(self) -> DiskJob | None:
        """Any other work on the disk. The host runs it on any thread, and calls `job_done`."""
        self._may_have_job = False
        return self._jobs.take(self._next_job)

    @_guarded
    def job_done(self, error: BaseException | None) -> None:
        self._may_have_job = True
        self._jobs.finish(error)

    def export(self, index: int) -> Generator[bytes, None, None] | None:
        """Export the machine if its last save includes `index`. If not, make a save due."""
        self._check_running()
        return self._raft.applier.export_through(index)

    def transfer_leadership(self, to: str | None = None) -> bool:
        """Start a transfer to `to`, or to the most up-to-date peer. Return whether it began."""
        self._check_running()
        return self._leader is not None and self._leader.transfer(to, self._options.clock())

    @_guarded
    def report_damage(self, error: DamagedError) -> None:
        """Handle damage that the host found while it read the machine."""
        raise error

    def close(self) -> None:
        """Save, unless the replica has stopped, and close the files."""
        try:
            if not self._stopped:
                self._save_all()
        except (DamagedError, OSError) as error:
            raise self._stop(error) from error
        finally:
            self._stopped = self._stopped or f"{self._label} is closed"
            self._flushes.cancel()
            self._jobs.cancel()
            self._raft.end_transfers()
            self._raft.close()

    def abandon(self) -> Callable[[], None]:
        """Stop an idle replica without saving. Return what closes its files, on any thread."""
        self._stopped = f"{self._label} has left this node"
        self._raft.end_transfers()
        return self._raft.close

    @property
    def _leader(self) -> Leader | None:
        return None if self._stopped else self._raft.leader

    def _require_leader(self) -> Leader:
        self._check_running()
        if self._raft.leader is None:
            raise RuntimeError(f"{self._options.name} does not lead {self._label}")
        return self._raft.leader

    @_guarded
    def _replicate(self, leader: Leader) -> None:
        leader.replication.send_entries(self._options.clock())

    def _apply(self, room_bytes: int) -> Iterator[Applied]:
        now = self._options.clock()
        while room_bytes > 0 and self._raft.apply_at <= now:
            if (outcome := self._apply_next()) is not None:
                applied, weight = outcome
                room_bytes -= weight
                yield applied

    @_guarded
    def _apply_next(self) -> tuple[Applied, int]:
        return self._raft.applier.apply_next(self._raft.engine.commit_index)

    def _talks_to(self, peer: str) -> bool:
        return peer != self._options.name and not self._rebuilding

    def _next_job(self) -> DiskJob | None:
        if self._rebuilding is None:
            return self._raft.take_job()
        return self._rebuilding if self._flushes.is_idle else None

    def _save_all(self) -> None:
        self._raft.end_transfers()
        self._flushes.finish()
        if self._raft.journal.dirty:
            self._raft.journal.flush()
        self._jobs.drain(self._next_job)
        # Add an empty frame, so that damage to the last real one is not taken for a torn write.
        self._raft.journal.flush()
        self._raft.applier.save_at = -math.inf
        self._jobs.drain(self._next_job)

    def _check_running(self) -> None:
        if self._stopped:
            raise ReplicaStoppedError(self._stopped)

    def _recover(self, error: Exception) -> None:
        try:
            if not isinstance(error, DamagedError):
                raise error
            self._rebuild(error)
        except Exception as fatal:
            raise self._stop(fatal) from fatal

    def _stop(self, error: Exception) -> ReplicaStoppedError:
        expected = isinstance(error, DamagedError | DivergedError | OSError | UnknownFormatError)
        reason = str(error) if expected else repr(error)
        if isinstance(error, OSError) and self._files and not error.filename:
            reason += f" in {self._files.path}"
        options = self._options
        if isinstance(error, DamagedError) and options.recorded().has_only(options.name):
            reason += "; there is no other copy, so restore a backup or use accept-loss"
        self._stopped = f"{self._label} stopped: {reason}"
        return ReplicaStoppedError(self._stopped)

    def _rebuild(self, damage: DamagedError) -> None:
        if not self._rebuilding:
            self._rebuilding = self._opener.rebuild(self._raft, damage, self._end_rebuild)
            self._raft = self._opener.stand_in(self.term)

    def _end_rebuild(self, raft: Consensus[M]) -> None:
        self._raft.close()
        self._raft, self._rebuilding = raft, None
