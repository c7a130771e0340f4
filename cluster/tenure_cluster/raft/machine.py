"""What a replica needs of the state machine that it replicates."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from tenure_cluster.raft.entries import Position
from tenure_proto._files import FileOffset


class Machine(Protocol):
    """Deterministic state in one SQLite database, which is also the snapshot.

    Any call may raise `DamagedError`, `UnknownFormatError` or `OSError`.
    """

    configuration: bytes
    """Raft's own, and empty at first. The machine only saves and exports it with its state."""

    @property
    def applied(self) -> tuple[int, int]:
        """The index and term of the last entry applied; (0, 0) if there is none."""

    @property
    def unsaved_bytes(self) -> int:
        """Roughly how much has been written since the last `save`."""

    def apply(self, index: int, term: int, command: bytes, /) -> object:
        """Apply one committed entry. An empty command only moves `applied`."""

    def save(self) -> None:
        """Commit all that has been applied. It is atomic, but not yet durable."""

    def make_durable(self) -> None:
        """Flush what `save` committed.

        It is slow, and may run in another thread. Until it returns the machine may be read,
        but is neither saved nor closed. `MachineType.accepts_writes` says whether it is applied to.
        """

    def export(self) -> Generator[bytes, None, None]:
        """Yield a snapshot of the last save before this call, in checksummed, bounded chunks.

        Applying and saving may go on meanwhile. Close the generator to give up.
        """

    def close(self) -> None:
        """Close the database, losing what was not saved."""


def applied_position(machine: Machine) -> Position:
    index, term = machine.applied
    return Position(term, index)


class Importer(Protocol):
    """Builds a new database from the chunks of an export. Each call may come on any thread."""

    def add(self, chunk: bytes, /) -> None:
        """Take the next chunk, or raise `DamagedError`."""

    def finish(self) -> tuple[int, int]:
        """Leave one whole, durable, closed file, and return its `applied`.

        Raises `DamagedError` if the export is incomplete.
        """

    def abort(self) -> None:
        """Remove what has been written."""


M = TypeVar("M", bound=Machine)


@dataclass(frozen=True)
class MachineType(Generic[M]):
    """How to make a kind of machine."""

    open: Callable[[Path | None], M]
    """Opens or creates the database at a path, or in memory."""
    importer: Callable[[Path], Importer]
    """Starts to build a database at a path, from a snapshot."""
    accepts_writes: Callable[[M], bool] = lambda _: False
    """Whether a machine can apply one more entry while its `make_durable` runs."""
    apply_stored: Callable[[M, int, int, bytes, FileOffset], object] | None = None
    """Replaces `apply` for a large entry that the journal has flushed, and says where it is.

    Those bytes never change, so the machine may keep a hard link to the file in place of a copy.
    """
