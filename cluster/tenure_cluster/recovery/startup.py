"""What a starting node does to its data directory before it opens its replicas."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tenure_cluster.catalog.machine import Catalog
from tenure_cluster.config.data_dir import DataDirectory, Identity, replica_directory
from tenure_cluster.errors import StartError
from tenure_cluster.raft import Disk
from tenure_cluster.recovery.reconcile import database
from tenure_cluster.settings import Settings
from tenure_proto.refusals import CATALOG

RESTORING = "restoring"
"""The folder that a restore fills. If a starting node finds it, the restore was cut off."""
RESTORED = "restored"
"""The same folder once it is complete. It holds the catalog and every shard."""


def prepare(directory: DataDirectory, settings: Settings) -> None:
    """Adopt a restored backup if there is one, and otherwise check that no replica is missing."""
    path = directory.path
    if (path / RESTORING).exists():
        raise StartError(f"a restore into {path} was cut off; run tenure-server restore again")
    if (path / RESTORED).exists():
        _adopt(directory, settings)
    else:
        require_replicas(directory)


def require_replicas(directory: DataDirectory) -> None:
    """Refuse to go on if a replica without peers is missing altogether.

    Raft would take it for a new group and start it empty, and no peer could say otherwise.
    """
    identity = directory.read()
    if identity is None or not identity.cluster_id:
        return
    placement = directory.placement(identity)
    for shard in (CATALOG, *range(placement.open_shards)):
        files = database(directory.path, shard).parent
        if placement.groups[shard].configuration.has_only(identity.node) and not files.exists():
            raise StartError(
                f"{files} is missing; there is no other copy, "
                "so restore a backup or use accept-loss"
            )


def _adopt(directory: DataDirectory, settings: Settings) -> None:
    """Move this node's replicas into place and delete the rest. It resumes after a crash."""
    disk, path = Disk(), directory.path
    restored = path / RESTORED
    if (identity := directory.read()) is None:
        directory.write(identity := _first_identity(restored, settings))
    for shard in directory.placement(identity).held_by(identity.node):
        if replica_directory(restored, shard).exists():
            disk.rename(replica_directory(restored, shard), replica_directory(path, shard))
    disk.flush_directory(path)
    disk.remove(restored)
    disk.flush_directory(path)


def _first_identity(restored: Path, settings: Settings) -> Identity:
    if settings.must_join:
        raise StartError(
            f"{restored.parent} was restored from a backup, which forms a new cluster; "
            "leave out --join"
        )
    with closing(Catalog(database(restored, CATALOG))) as catalog:
        shards, cluster_id = len(catalog.state.shards), catalog.state.cluster_id
    if settings.shards not in (None, shards):
        raise StartError(
            f"--shards is {settings.shards}, but {restored.parent} was restored "
            f"from a backup of {shards}; leave it out"
        )
    return Identity(settings.name, replace(settings.formation(None), shards=shards), cluster_id)
