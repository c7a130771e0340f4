"""Opening a replica's files, and replacing them when they are damaged.

    damaged files, with peers    set them aside, start empty, and catch up from the leader
    damaged files, alone         stop, unless an operator has accepted the loss

At a start this happens at once. For damage that is found later it is a job, and until that has
run the replica has an empty journal and machine in memory.
"""

import errno
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Generic, NamedTuple

from tenure_cluster.raft.consensus import Consensus
from tenure_cluster.raft.entries import HardState, Integrity
from tenure_cluster.raft.jobs import DiskJob
from tenure_cluster.raft.machine import M, MachineType
from tenure_cluster.raft.options import Options
from tenure_cluster.raft.storage.directory import ReplicaDirectory
from tenure_cluster.raft.storage.journal import Journal
from tenure_proto.formats import DamagedError


class SetAside(NamedTuple):
    """Damaged files that a replica has moved out of its way."""

    moved_to: Path
    why: str


class Opener(Generic[M]):
    """`files` is None for a replica in memory."""

    def __init__(
        self, options: Options, machine_type: MachineType[M], files: ReplicaDirectory[M] | None
    ) -> None:
        self.last_set_aside: SetAside | None = None
        self._options = options
        self._machine_type = machine_type
        self._files = files

    def open(self) -> Consensus[M]:
        options, files = self._options, self._files
        if files is None:
            return self._in_memory(Journal(None, 0))
        try:
            if files.loss_accepted and files.damage_noted:
                raise DamagedError(f"the database in {files.path} was found damaged")
            return self._on_disk(*files.open())
        except DamagedError as damage:
            is_alone = options.recorded().has_only(options.name)
            if is_alone and not files.loss_accepted:
                raise
            self._note_set_aside(damage, files.salvage() if is_alone else files.set_aside())
        return self._on_disk(*files.open())

    def rebuild(
        self, damaged: Consensus[M], damage: DamagedError, done: Callable[[Consensus[M]], None]
    ) -> DiskJob:
        """The job that replaces the files. Raises `damage` if there is no other copy."""
        files, term = self._files, damaged.engine.term
        if files is None:
            raise damage
        if self._options.recorded().has_only(self._options.name):
            with suppress(OSError):
                files.note_damage(damage)
            raise damage

        def replace_files() -> tuple[Path, Journal, M]:
            damaged.close()
            place = files.set_aside()
            try:
                return place, *files.open(term)
            except DamagedError as error:
                # Damage to files that are new is the disk's fault, and no rebuild would mend it.
                raise OSError(errno.EIO, str(error)) from error

        def resume(replaced: tuple[Path, Journal, M]) -> None:
            place, journal, machine = replaced
            self._note_set_aside(damage, place)
            done(self._on_disk(journal, machine))

        damaged.end_transfers()
        return DiskJob(replace_files, resume)

    def stand_in(self, term: int) -> Consensus[M]:
        """An empty follower to show while a rebuild runs. It must be given no message or tick."""
        journal = Journal(None, 0)
        journal.set_hard_state(HardState(term, True, Integrity.EMPTY))
        journal.flush()
        return self._in_memory(journal)

    def _on_disk(self, journal: Journal, machine: M) -> Consensus[M]:
        if journal.dropped_frame:
            self._options.log.warning("dropped a torn frame", journal=str(journal.directory))
        return Consensus(self._options, journal, self._machine_type, machine, self._files)

    def _in_memory(self, journal: Journal) -> Consensus[M]:
        machine_type = self._machine_type
        return Consensus(self._options, journal, machine_type, machine_type.open(None), None)

    def _note_set_aside(self, damage: DamagedError, place: Path) -> None:
        self.last_set_aside = SetAside(place, str(damage))
        self._options.log.error("damaged files set aside", why=str(damage), moved_to=str(place))
