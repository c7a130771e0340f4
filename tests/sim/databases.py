"""What a power cut does to SQLite, which writes its own files past the simulated disk.

The model is coarse: a save that has not been made durable is either kept or lost whole.
"""

from pathlib import Path

from tenure_cluster.raft import Replica


class Database:
    """Remembers a replica's database as it was when it was last durable."""

    def __init__(self, replica: Replica, directory: Path) -> None:
        self.replica = replica
        self._files = [directory / "current" / name for name in ("state.db", "state.db-wal")]
        self.remember()

    def remember(self) -> None:
        self._machine = self.replica.machine
        self._durable = {path: path.read_bytes() for path in self._files}

    def notice_replacement(self) -> None:
        """A snapshot or a rebuild brings a new database, which is durable."""
        if self.replica.machine is not self._machine:
            self.remember()

    def abandon(self, *, lose_save: bool) -> None:
        """Close it as the end of its process would."""
        raft = self.replica._raft
        is_saving = raft.state._job is not None and raft.state.machine is self._machine
        raft.end_transfers()
        raft.state.close()
        if is_saving and lose_save:
            for path, content in self._durable.items():
                path.write_bytes(content)
