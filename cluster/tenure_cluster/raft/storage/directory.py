"""A replica's directory, and the changes to it that must survive a crash at any point.

    current/state.db           the machine's database
    current/state.db-*         the machine's other files, which go with it
    current/journal/           the journal's segments
    current/incoming.db        a snapshot that is arriving
    current/snapshot-N.db      a complete snapshot, to be installed if the journal starts at N
    current/database-damaged   a marker: a replica without peers found damage while it ran
    new/                       becomes current/ once it is complete
    damaged-N/                 files that were set aside
    loss-accepted              a marker left by `accept_loss`

A change is prepared under another name, and takes effect in one atomic step: a rename or, for a
snapshot, the journal's reset frame. `open` finishes or discards whatever a crash interrupted, and
then checks that the journal continues the database:

    journal.base.index <= applied.index <= journal.last.index, with the same term at applied.index
"""

import errno
import random
import re
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Generic

from tenure_cluster.raft.entries import ORIGIN, SEED, HardState, Integrity, Position
from tenure_cluster.raft.errors import DivergedError, JournalDamagedError
from tenure_cluster.raft.machine import Importer, M, MachineType, applied_position
from tenure_cluster.raft.options import Bounds, Options
from tenure_cluster.raft.storage.disk import Disk
from tenure_cluster.raft.storage.journal import Journal
from tenure_cluster.raft.storage.segments import Segments
from tenure_proto.formats import DamagedError

_CURRENT = "current"
_DRAFT = "new"
_DATABASE = "state.db"
_JOURNAL = "journal"
_INCOMING = "incoming.db"
_SNAPSHOT = "snapshot-"
_LOSS_ACCEPTED = "loss-accepted"
_DATABASE_DAMAGED = "database-damaged"
_SET_ASIDE = re.compile(r"damaged-([0-9]+)")


def accept_loss(directory: Path, disk: Disk | None = None) -> None:
    """Let the stopped replica in `directory` go on, at its next start, with whatever is left.

    The permission lapses as soon as the replica is intact, so it cannot cover a later loss.
    Raises `FileNotFoundError` if no replica has run there.
    """
    disk = disk or Disk()
    names = disk.names(directory)
    if _CURRENT not in names and not any(map(_SET_ASIDE.fullmatch, names)):
        raise FileNotFoundError(errno.ENOENT, "no replica has run here", str(directory))
    disk.create(directory / _LOSS_ACCEPTED)
    disk.flush_directory(directory)


def seed(directory: Path) -> None:
    """Create a replica whose log starts at `SEED`. The caller adds a database applied to there."""
    disk, current = Disk(), directory / _CURRENT
    current.mkdir(parents=True)
    with closing(
        Segments(disk, current / _JOURNAL, Bounds.segment_bytes, random.Random())
    ) as segments:
        # It may replace a member that had voted or acknowledged entries. TORN makes it survey
        # its peers before it takes part.
        segments.create(HardState(SEED.term, True, Integrity.TORN), SEED)
    disk.flush_directory(current)
    disk.flush_directory(directory)


def database_path(directory: Path) -> Path:
    return directory / _CURRENT / _DATABASE


class ReplicaDirectory(Generic[M]):
    def __init__(
        self, options: Options, disk: Disk, path: Path, machine_type: MachineType[M]
    ) -> None:
        self.path = path
        self._options = options
        self._disk = disk
        self._machine_type = machine_type
        self._current = path / _CURRENT
        self._database = database_path(path)
        self._importer: Importer | None = None

    @property
    def has_set_aside(self) -> bool:
        return bool(self._set_aside_numbers())

    @property
    def loss_accepted(self) -> bool:
        return self._disk.exists(self.path / _LOSS_ACCEPTED)

    def withdraw_acceptance(self) -> None:
        self._remove_all(self.path, _LOSS_ACCEPTED)

    def open(self, term: int = 0) -> tuple[Journal, M]:
        """Open the files, or make empty ones that start in `term`."""
        self._make_directories(self.path)
        if not self._disk.exists(self._current):
            self._create(term)
        # A killed process may have left directory entries that are not yet durable.
        for directory in (self._current, self.path, self.path.parent):
            self._disk.flush_directory(directory)
        with ExitStack() as on_failure:
            segments = on_failure.enter_context(closing(self._segments(self._current)))
            journal = Journal(segments, self._options.bounds.cache_bytes)
            self._finish_install(journal.base)
            machine = on_failure.enter_context(closing(self._open_database()))
            self._match_database(journal, applied_position(machine))
            journal.find_configurations(applied_position(machine).index)
            on_failure.pop_all()
        return journal, machine

    def set_aside(self) -> Path:
        """Move all the files out of the way in one step, and return where they went."""
        self.discard_import()
        return self._set_aside(self._current)

    def note_damage(self, error: DamagedError) -> None:
        """Record that the database is damaged: the checks at the next start might miss it."""
        if not isinstance(error, JournalDamagedError):
            self._disk.create(self._current / _DATABASE_DAMAGED)
            self._disk.flush_directory(self._current)

    @property
    def damage_noted(self) -> bool:
        return self._disk.exists(self._current / _DATABASE_DAMAGED)

    def salvage(self) -> Path:
        """For a replica without peers: set the journal aside, and the database too if damaged."""
        if self.damage_noted:
            return self.set_aside()
        try:
            with closing(self._open_database()) as machine:
                applied = applied_position(machine)
        except DamagedError:
            return self.set_aside()
        place = self._set_aside(self._current / _JOURNAL)
        with closing(self._segments(self._current)) as segments:
            segments.create(HardState(applied.term, True, Integrity.INTACT), applied)
        self._disk.flush_directory(self._current)
        return place

    @property
    def has_import(self) -> bool:
        """Whether there are files of a snapshot that has not been installed."""
        return self._importer is not None

    def begin_import(self) -> Importer:
        self.discard_import()
        self._remove_all(self._current, _INCOMING)
        self._importer = self._machine_type.importer(self._current / _INCOMING)
        return self._importer

    def keep_import(self, position: Position) -> None:
        """Name the finished import so that it takes effect when the journal is reset to it."""
        self._disk.rename(self._current / _INCOMING, self._snapshot(position))
        self._disk.flush_directory(self._current)

    def discard_import(self) -> None:
        importer, self._importer = self._importer, None
        if importer is not None:
            # The next import, or the next start, removes whatever this leaves.
            with suppress(OSError):
                importer.abort()
                self._remove_all(self._current, _SNAPSHOT)

    def install(self, position: Position) -> M:
        """Replace the database, which must be closed, once the journal's reset is durable."""
        self._importer = None
        self._finish_install(position)
        return self._open_database()

    def _finish_install(self, base: Position) -> None:
        if self._disk.exists(self._snapshot(base)):
            # SQLite would replay the old write-ahead log into the new database.
            self._remove_all(self._current, _DATABASE)
            self._disk.rename(self._snapshot(base), self._database)
            self._disk.flush_directory(self._current)
        self._remove_all(self._current, _SNAPSHOT)
        self._remove_all(self._current, _INCOMING)

    def _match_database(self, journal: Journal, applied: Position) -> None:
        """Check that the journal holds the last entry that the database has applied."""
        if journal.holds(applied):
            return
        if applied.index < journal.base.index:
            raise DamagedError(
                f"{self._database} ends at entry {applied.index}, "
                f"but {journal.directory} starts after entry {journal.base.index}"
            )
        if journal.hard_state.integrity is not Integrity.INTACT:
            # The database has applied the entries that the journal lost, so go on from there.
            journal.set_hard_state(
                journal.hard_state._replace(term=max(journal.hard_state.term, applied.term))
            )
            journal.reset(applied)
            journal.flush()
        elif applied.index > journal.last.index:
            raise DamagedError(
                f"{journal.directory} ends at entry {journal.last.index}, "
                f"but {self._database} has applied entry {applied.index}"
            )
        else:
            raise DivergedError(
                f"{self._database} and {journal.directory} disagree about the term of "
                f"committed entry {applied.index}"
            )

    def _create(self, term: int) -> None:
        """Create the journal and the database in one step, so a missing one is always damage."""
        draft = self.path / _DRAFT
        self._remove_all(self.path, _DRAFT)
        self._disk.make_directory(draft)
        with closing(self._segments(draft)) as segments:
            segments.create(HardState(term, True, Integrity.EMPTY), ORIGIN)
        with closing(self._machine_type.open(draft / _DATABASE)) as machine:
            machine.save()
            machine.make_durable()
        self._disk.flush_directory(draft)
        self._disk.rename(draft, self._current)

    def _open_database(self) -> M:
        if not self._disk.exists(self._database):
            raise DamagedError(f"{self._database} is missing")
        return self._machine_type.open(self._database)

    def _set_aside(self, path: Path) -> Path:
        numbers = self._set_aside_numbers()
        numbers.append(max(numbers, default=0) + 1)
        place = self.path / f"damaged-{numbers[-1]}"
        if self._disk.exists(path):
            self._disk.rename(path, place)
            self._disk.flush_directory(path.parent)
        else:
            self._disk.make_directory(place)
        self._disk.flush_directory(self.path)
        for number in numbers[: -max(self._options.bounds.set_aside, 1)]:
            self._disk.remove(self.path / f"damaged-{number}")
        return place

    def _set_aside_numbers(self) -> list[int]:
        matches = map(_SET_ASIDE.fullmatch, self._disk.names(self.path))
        return sorted(int(match[1]) for match in matches if match)

    def _segments(self, parent: Path) -> Segments:
        bounds, rng = self._options.bounds, self._options.rng
        directory = parent / _JOURNAL
        return Segments(self._disk, directory, bounds.segment_bytes, rng, bounds.large_entry_bytes)

    def _snapshot(self, position: Position) -> Path:
        return self._current / f"{_SNAPSHOT}{position.index}.db"

    def _make_directories(self, path: Path) -> None:
        if not self._disk.exists(path):
            self._make_directories(path.parent)
            self._disk.make_directory(path)
            self._disk.flush_directory(path.parent)

    def _remove_all(self, directory: Path, prefix: str) -> None:
        for name in self._disk.names(directory):
            if name.startswith(prefix):
                self._disk.remove(directory / name)
                self._disk.flush_directory(directory)
