"""What a power cut does to SQLite, which writes its own files past the simulated disk.

The model is coarse: a save that has not been made durable is either kept or lost whole, and
the links to payload files that were made since are lost in any case.
"""

from pathlib import Path

from tenure_cluster.raft import Replica


class Database:
    """Remembers a replica's database as it was when it was last durable."""

    def __init__(self, replica: Replica, directory: Path) -> None:
        self.replica = replica
        self._files = [directory / "current" / name for name in ("state.db", "state.db-wal")]
        self._payloads = directory / "current" / "state.db-payloads"
        self.remember()

    def remember(self) -> None:
        """Call this after each job. The database is then durable, unless it is being replaced."""
        if self.replica.machine._store._path is not None:
            self._machine = self.replica.machine
            self._durable = {path: path.read_bytes() for path in self._files}
            self._links = set(self._payloads.glob("*"))

    def abandon(self, *, lose_save: bool) -> None:
        """Close it as the end of its process would."""
        raft = self.replica._raft
        raft.end_transfers()
        if (importer := self.replica._files._importer) is not None:
            importer.abort()
        self._machine.close()
        raft.applier.machine.close()
        for link in set(self._payloads.glob("*")) - self._links:
            link.unlink()
        if raft.applier._is_saving and lose_save:
            for path, content in self._durable.items():
                path.write_bytes(content)
