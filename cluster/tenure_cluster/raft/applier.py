"""Applying committed entries to the state machine, saving it, and replacing it by a snapshot.

The machine's database is also the snapshot, so taking a snapshot is only a save. A save commits a
transaction, which is quick, and then a job flushes it. Only after that flush may the journal drop
the entries that the save covers.

    journal.base.index <= durable_index <= saved.index <= applied.index <= commit_index
    saved.index <= journal.durable_index

By the first line, the journal still has every entry that the database could lose in a crash.
By the second, the database's file is never ahead of the journal. Applying may be: a majority can
commit an entry before this replica has flushed it. So while a save is due, applying waits for the
journal.

No client waits for a shard's follower, so that applies when it is cheapest. It waits for an entry's
flush, after which the machine need not copy the payloads. And once it has caught up with small
entries it rests, since applying ten in a row takes far less than ten times one.

A snapshot is installed in three steps. The journal is reset, and goes on taking entries. Once that
is durable, a job closes the old database and opens the new one, while an empty machine in memory
stands in. Then applying goes on.
"""

import math
from collections import deque
from collections.abc import Generator
from functools import partial
from typing import Generic, NamedTuple
from weakref import WeakSet

from tenure_cluster.raft.configuration import Configuration, is_configuration
from tenure_cluster.raft.entries import Entry, Position
from tenure_cluster.raft.jobs import DiskJob
from tenure_cluster.raft.machine import M, MachineType, applied_position
from tenure_cluster.raft.options import Options
from tenure_cluster.raft.storage.directory import ReplicaDirectory
from tenure_cluster.raft.storage.journal import Journal


class Applied(NamedTuple):
    """An entry's place in the log, and what the machine returned for it."""

    index: int  # type: ignore[assignment]
    term: int
    result: object


class Snapshot(NamedTuple):
    position: Position
    """Of the last entry that it includes."""
    configuration: Configuration
    chunks: Generator[bytes, None, None]


class Applier(Generic[M]):
    """Owns the machine. Its jobs must run one at a time."""

    def __init__(
        self, options: Options, journal: Journal, machine_type: MachineType[M], machine: M
    ) -> None:
        self._options = options
        self._journal = journal
        self._machine_type = machine_type
        self._exports: WeakSet[Generator[bytes, None, None]] = WeakSet()
        self._is_saving = False
        self._start(machine)

    def _start(self, machine: M) -> None:
        self.machine = machine
        self.applied = applied_position(machine)
        self.configuration = Configuration.from_command(machine.configuration)
        """As of `applied`. It has version 0 and no members until an entry has changed them."""
        # Not `applied`: a process that was killed may have saved without flushing.
        self.durable_index = self._journal.base.index
        """The last entry that the database is sure to keep through a power cut."""
        self.save_at = math.inf
        self.is_installing = False
        self._saved, self._saved_configuration = self.applied, self.configuration
        self._unsaved_bytes = 0
        self._rests_until = -math.inf
        self._read_ahead: deque[Entry] = deque()

    def apply_at(self, commit_index: int, is_leader: bool) -> float:
        """When the next entry should be applied. Infinite if that depends on more than time."""
        index = self.applied.index
        if index >= commit_index or self.is_installing:
            return math.inf
        if self._is_saving and not self._machine_type.accepts_writes(self.machine):
            return math.inf
        is_flushed = index < self._journal.durable_index
        if not is_leader and self._machine_type.apply_stored is not None:
            return self._rests_until if is_flushed else math.inf
        return -math.inf if is_flushed or self._options.clock() < self.save_at else math.inf

    @property
    def next_save(self) -> float:
        """When `take_save` will have a job. Infinite if that depends on more than time."""
        waits = self.is_installing or self.applied.index > self._journal.durable_index
        return math.inf if waits else self.save_at

    def apply_next(self, commit_index: int) -> tuple[Applied, int]:
        """Apply the next entry, which must be committed. Also return its weight."""
        if not self._read_ahead:
            batch = self._journal.read(self.applied.index + 1, self._options.bounds.batch_bytes)
            self._read_ahead.extend(batch)
        entry = self._read_ahead.popleft()
        position = entry.position
        if not self._journal.holds(position):
            # It was read before it was committed, and a later leader has replaced it.
            self._read_ahead.clear()
            return self.apply_next(commit_index)
        apply_stored, stored_at = self._machine_type.apply_stored, self._journal.stored_at(position)
        if is_configuration(entry.command):
            result = self.machine.apply(entry.index, entry.term, b"")
            self.machine.configuration = entry.command
            self.configuration = Configuration.from_command(entry.command)
        elif apply_stored and stored_at:
            result = apply_stored(self.machine, entry.index, entry.term, entry.command, stored_at)
        else:
            result = self.machine.apply(entry.index, entry.term, entry.command)
        self.applied, weight = position, entry.weight
        self._note_unsaved(weight)
        options = self._options
        if entry.index == commit_index and weight < options.bounds.large_entry_bytes:
            self._rests_until = options.clock() + options.timers.apply_rest_s
        return Applied(entry.index, entry.term, result), weight

    def take_save(self) -> DiskJob | None:
        """Save the machine if that is due, and return the job that flushes the save."""
        if self._options.clock() < self.next_save:
            return None
        self.machine.save()
        self._saved, self._unsaved_bytes, self.save_at = self.applied, 0, math.inf
        self._saved_configuration, self._is_saving = self.configuration, True
        return DiskJob(self.machine.make_durable, self._end_save)

    def export(self) -> Snapshot:
        """Return a snapshot of the last save."""
        chunks = self.machine.export()
        self._exports.add(chunks)
        return Snapshot(self._saved, self._saved_configuration, chunks)

    def export_through(self, index: int) -> Generator[bytes, None, None] | None:
        """Return a snapshot if the last save includes `index`. If not, make a save due at once."""
        if self._saved.index >= index:
            return self.export().chunks
        self.save_at = -math.inf
        return None

    def end_exports(self) -> None:
        """Call this before a job closes the machine, or their readers would race with it."""
        for chunks in list(self._exports):
            chunks.close()

    def begin_install(self, position: Position, configuration: Configuration) -> None:
        """Start the log again after a snapshot that `ReplicaDirectory.keep_import` has kept."""
        self._journal.reset(position)
        self.configuration = configuration
        self.applied, self.durable_index, self.is_installing = position, position.index, True

    def take_install(self, files: ReplicaDirectory[M]) -> DiskJob | None:
        """The job that switches to the snapshot, once a crash can no longer undo the reset."""
        if not self._journal.state_is_durable:
            return None
        self.end_exports()
        old, self.machine = self.machine, self._machine_type.open(None)
        return DiskJob(partial(_switch, old, files, self.applied), self._end_install)

    def _end_install(self, machine: M) -> None:
        self.machine.close()
        self._start(machine)
        self._options.log.info("snapshot installed", index=self.applied.index)

    def _end_save(self, _: None) -> None:
        self._is_saving, self.durable_index = False, self._saved.index
        # A machine may spread work of its own over several saves, with no entry between them.
        if unsaved_bytes := self.machine.unsaved_bytes:
            timers = self._options.timers
            has_much = unsaved_bytes >= self._options.bounds.save_bytes
            wait_s = timers.save_again_s if has_much else timers.save_s
            self.save_at = min(self.save_at, self._options.clock() + wait_s)

    def _note_unsaved(self, weight: int) -> None:
        options = self._options
        self._unsaved_bytes += weight
        if max(self._unsaved_bytes, self.machine.unsaved_bytes) >= options.bounds.save_bytes:
            self.save_at = -math.inf
        elif self.save_at == math.inf:
            self.save_at = options.clock() + options.timers.save_s


def _switch(old: M, files: ReplicaDirectory[M], position: Position) -> M:
    old.close()
    return files.install(position)
