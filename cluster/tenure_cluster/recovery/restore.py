"""Making a node's data directory from a backup.

The catalog and every shard are imported into `restoring/`, reconciled, and given a new Raft log.
One rename to `restored/` then completes the restore. Which shards this node will hold is not known
until it starts, so `startup.py` moves them into place.

Nothing here reads a clock or a random number. So all nodes restored from one backup hold the same
state at the same position of the log, as Raft requires of the replicas of a group.
"""

from contextlib import closing
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from tenure_broker import Shard
from tenure_cluster.catalog.machine import Catalog
from tenure_cluster.config.data_dir import LOCK, DataDirectory, replica_directory
from tenure_cluster.config.placement import shard_label
from tenure_cluster.errors import StartError
from tenure_cluster.raft import SEED, Disk, seed
from tenure_cluster.recovery import startup
from tenure_cluster.recovery.reconcile import database, reconcile
from tenure_proto import backups
from tenure_proto.formats import DamagedError, UnknownFormatError
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.backup_pb2 import BackupHeader

_ALLOWED_IN_EMPTY = {LOCK, startup.RESTORING, "lost+found"}
_CLUSTER_ID_BYTES = 8
_STDIN = Path("-")
_IN_A_CONTAINER = "; only its owner can, so in a container give - and pass it on standard input"

_disk = Disk()


class Restored(NamedTuple):
    header: BackupHeader
    cluster_id: str
    """The new cluster's. It is a digest of the backup, so every node gets the same."""


def restore(backup: Path, data_dir: Path) -> Restored:
    """Restore a backup into a data directory, which must be empty."""
    try:
        file = backup.open("rb") if backup != _STDIN else open(0, "rb", closefd=False)  # noqa: SIM115
    except OSError as error:
        hint = _IN_A_CONTAINER if isinstance(error, PermissionError) else ""
        raise StartError(f"cannot read {backup}: {error.strerror}{hint}") from None
    with file:
        reader = backups.Reader(file, backup)
        with closing(DataDirectory(data_dir)):
            draft = _make_draft(data_dir)
            try:
                _import(reader, backup, draft)
                cluster_id = reader.digest[:_CLUSTER_ID_BYTES].hex()
                reconcile(draft, cluster_id, reader.header.shards, new_log_at=SEED)
            except BaseException:
                _disk.remove(draft)
                raise
            _disk.flush_directory(draft)
            _disk.rename(draft, data_dir / startup.RESTORED)
            _disk.flush_directory(data_dir)
    return Restored(reader.header, cluster_id)


def _make_draft(data_dir: Path) -> Path:
    if others := sorted(set(_disk.names(data_dir)) - _ALLOWED_IN_EMPTY):
        raise StartError(f"the data directory {data_dir} is not empty: it holds {others[0]!r}")
    draft = data_dir / startup.RESTORING
    if draft.exists():
        _disk.remove(draft)
    _disk.make_directory(draft)
    return draft


def _import(reader: backups.Reader, backup: Path, draft: Path) -> None:
    for shard, frames in groupby(reader.chunks(), itemgetter(0)):
        seed(replica_directory(draft, shard))
        machine = Catalog if shard == CATALOG else Shard
        importer = machine.importer(database(draft, shard), f"{shard_label(shard)} in {backup}")
        try:
            for _, chunk in frames:
                importer.add(chunk)
            importer.finish()
        except (DamagedError, UnknownFormatError, OSError):
            importer.abort()
            raise
