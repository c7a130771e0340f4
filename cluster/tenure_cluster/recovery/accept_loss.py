"""An operator's permission for a stopped node to go on without the data that it has lost.

A replica with peers is only given a marker, which lets it rejoin its group at its next start even
if a majority has lost its files. A replica without peers is recovered at once: it is run here until
it has set aside what is damaged and applied what is left. If the node is the whole cluster, its
catalog and shards are then reconciled.
"""

import random
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import structlog

from tenure_broker import Shard
from tenure_cluster import raft
from tenure_cluster.catalog.machine import Catalog
from tenure_cluster.config.data_dir import DataDirectory, Identity, replica_directory
from tenure_cluster.config.placement import Placement, shard_label
from tenure_cluster.errors import StartError
from tenure_cluster.raft.machine import applied_position
from tenure_cluster.recovery.reconcile import reconcile
from tenure_cluster.recovery.startup import require_replicas
from tenure_proto import _prompts
from tenure_proto.refusals import CATALOG, CATALOG_NAME

_ALONE = """\
A damaged journal is set aside, with the writes that only it held. A damaged database is
set aside too, with all that was in it."""
_AMONG_PEERS = """\
Where most replicas have lost their files, this node copies the newest one that is left, or
starts empty if there is none. Writes that only the lost replicas held are gone."""
_THEN_RESTORE = """\
If the loss takes in a change to a stream or group, the catalog and the shards no longer agree.
So once the cluster serves, and before clients use it, take a backup and restore that."""


def accept(data_dir: Path, shard: str | None, *, ask: bool) -> None:
    """Accept the loss in one replica, named by its number or "catalog", or with None in all."""
    if not data_dir.is_dir():
        raise StartError(f"there is no data directory {data_dir}")
    with closing(DataDirectory(data_dir)) as directory:
        identity = directory.read()
        if identity is None:
            raise StartError(f"no node has run in {data_dir}; start it once, and stop it")
        placement = directory.placement(identity)
        shards = _chosen_shards(identity.node, placement, shard)
        print(
            f"Confirmed writes may be lost for good in {', '.join(map(shard_label, shards))} "
            f"of node {identity.node}.",
            _ALONE if placement.replicas == 1 else _AMONG_PEERS,
            "Completed jobs may then run again. A replica that is whole loses nothing.",
            sep="\n",
        )
        if ask:
            _confirm()
        for each in shards:
            if placement.groups[each].configuration.has_only(identity.node):
                # A replica that is missing altogether needs no marker to start empty.
                with suppress(FileNotFoundError):
                    raft.accept_loss(replica_directory(data_dir, each))
                _recover(data_dir, identity.node, placement, each)
            else:
                raft.accept_loss(replica_directory(data_dir, each))
        if len(placement.members) > 1:
            print(_THEN_RESTORE)
        elif identity.cluster_id:
            _reconcile_lone_node(directory, identity, recovered=shards)
    print("Accepted, for this once. Start the node.")


def _reconcile_lone_node(
    directory: DataDirectory, identity: Identity, recovered: list[int]
) -> None:
    """The lost entries may have changed a stream or group that the other replicas remember."""
    require_replicas(directory)
    placement = directory.placement(identity)
    shards = placement.open_shards
    # Reconciling sees only the databases, so each must first catch up with its journal.
    for shard in {CATALOG, *range(shards)}.difference(recovered):
        _recover(directory.path, identity.node, placement, shard)
    reconcile(directory.path, identity.cluster_id, shards)


def _recover(data_dir: Path, node: str, placement: Placement, shard: int) -> None:
    """Run a replica that has no peers until it has applied its whole journal."""
    machine_type: raft.MachineType[Any] = (
        raft.MachineType(Catalog, Catalog.importer)
        if shard == CATALOG
        else raft.MachineType(partial(Shard, shard), Shard.importer)
    )
    try:
        replica = raft.Replica(
            name=node,
            recorded=lambda: placement.groups[shard].configuration,
            directory=replica_directory(data_dir, shard),
            machine_type=machine_type,
            clock=time.monotonic,
            rng=random.SystemRandom(),
            label=shard_label(shard),
            log=structlog.wrap_logger(structlog.ReturnLogger(), processors=[]),  # Prints nothing.
        )
        with closing(replica):
            _apply_all(replica)
    except raft.ReplicaStoppedError as error:
        raise StartError(str(error)) from None
    if (set_aside := replica.last_set_aside) is not None:
        print(f"Set aside in {set_aside.moved_to}: {set_aside.why}")


def _apply_all(replica: raft.Replica[Any]) -> None:
    while not replica.is_leader or applied_position(replica.machine).index < replica.last_index:
        replica.tick()
        replica.flush()
        list(replica.apply())
        if (job := replica.take_job()) is not None:
            job()
            replica.job_done(None)


def _chosen_shards(node: str, placement: Placement, shard: str | None) -> list[int]:
    held = {str(each): each for each in placement.held_by(node) if each != CATALOG}
    held[CATALOG_NAME] = CATALOG
    if shard is None:
        return list(held.values())
    if shard not in held:
        raise StartError(f"--shard is {shard!r}, but node {node} holds {', '.join(held)}")
    return [held[shard]]


def _confirm() -> None:
    if not _prompts.can_ask():
        raise StartError("nothing was changed; pass --yes to accept the loss")
    if not _prompts.confirm("Accept the loss?"):
        raise StartError("nothing was changed")
