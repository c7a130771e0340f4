"""A node's data directory: its lock, and the identity that is stored in node.json.

The lock keeps two processes from using one directory. The identity keeps a node from starting on
the data of another node, and from talking to another cluster.
"""

import fcntl
import json
import os
import zlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tenure_cluster.config.formation import Formation
from tenure_cluster.config.placement import Placement
from tenure_cluster.config.placement_file import read_placement
from tenure_cluster.errors import StartError
from tenure_proto._files import flush, flush_descriptor
from tenure_proto.refusals import CATALOG, CATALOG_NAME

FORMAT_VERSION = 1
_IDENTITY = "node.json"
LOCK = "lock"


def replica_directory(data_dir: Path, shard: int) -> Path:
    """Where a node keeps its replica of a shard, or of the catalog."""
    return data_dir / (CATALOG_NAME if shard == CATALOG else f"shard-{shard}")


@dataclass(frozen=True)
class Identity:
    node: str
    formation: Formation
    cluster_id: str = ""
    """Empty until the cluster has formed and this node has learned its id."""


class DataDirectory:
    """Holds the directory's lock from construction until `close`, or until the process ends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path / _IDENTITY
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(path / LOCK, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            why = "it is not a directory" if path.is_file() else error.strerror
            raise StartError(f"cannot use {path} as the data directory: {why}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(self._lock)
            raise StartError(
                f"the data directory {path} is locked by another tenure-server"
            ) from None

    def close(self) -> None:
        os.close(self._lock)

    def read(self) -> Identity | None:
        """Return the stored identity, or None if there is none yet."""
        if not self._file.exists():
            return None
        try:
            fields = json.loads(self._file.read_bytes())
            checksum = fields.pop("checksum")
            if checksum != _checksum(fields):
                raise ValueError
        except (ValueError, KeyError, TypeError, AttributeError):
            raise StartError(
                f"{self._file} is damaged; remove it, and start with the options that this node "
                "first had"
            ) from None
        if fields["format"] > FORMAT_VERSION:
            raise StartError(
                f"{self._file} has format version {fields['format']}; "
                f"this version of Tenure reads up to {FORMAT_VERSION}"
            )
        formation = Formation(**fields["formation"])
        formation = replace(formation, nodes=tuple(formation.nodes))
        return Identity(fields["node"], formation, fields["cluster_id"])

    def placement(self, identity: Identity) -> Placement:
        """The stored placement, or else the one that the cluster was formed with."""
        return read_placement(self.path) or Placement.of(identity.formation, {})

    def write(self, identity: Identity) -> None:
        """Replace the identity atomically and durably."""
        fields = {"format": FORMAT_VERSION, **asdict(identity)}
        temporary = self._file.with_suffix(".new")
        with temporary.open("w") as file:
            json.dump({**fields, "checksum": _checksum(fields)}, file, indent=2)
            file.flush()
            flush_descriptor(file.fileno())
        temporary.replace(self._file)
        # The data directory may itself be new, so its parent is flushed too.
        for directory in (self.path, self.path.resolve().parent):
            if os.access(directory, os.R_OK):
                flush(directory)


def _checksum(fields: dict[str, object]) -> int:
    return zlib.crc32(json.dumps(fields, sort_keys=True).encode())
