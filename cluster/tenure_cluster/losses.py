"""An operator's permission for a stopped node to go on without what it has lost."""

import sys
from contextlib import closing
from pathlib import Path

from tenure_cluster import raft
from tenure_cluster.formation import shard_label
from tenure_cluster.identity import DataDirectory, Identity, StartError
from tenure_cluster.member import replica_directory
from tenure_proto.refusals import CATALOG, CATALOG_NAME

_ALONE = """\
A damaged journal is set aside, with the writes that only it held. A damaged database is
set aside too, with all that was in it."""
_AMONG_PEERS = """\
Where most replicas have lost their files, this node copies the newest one that is left, or
starts empty if there is none. Writes that only the lost replicas held are gone."""


def accept(data_dir: Path, shard: str | None, *, ask: bool) -> None:
    """`shard` is a number or "catalog", or None for every replica of the node."""
    if not data_dir.is_dir():
        raise StartError(f"there is no data directory {data_dir}")
    with closing(DataDirectory(data_dir)) as directory:
        identity = directory.read()
        if identity is None:
            raise StartError(f"no node has run in {data_dir}; start it once, and stop it")
        shards = _chosen(identity, shard)
        print(
            f"Confirmed writes may be lost for good in {', '.join(map(shard_label, shards))} "
            f"of node {identity.node}.",
            _ALONE if identity.formation.replicas == 1 else _AMONG_PEERS,
            "Completed jobs may then run again. A replica that is whole loses nothing.",
            sep="\n",
        )
        if ask:
            _confirm()
        for each in shards:
            raft.accept_loss(replica_directory(data_dir, each))
    print("Accepted, for this once. Start the node.")


def _chosen(identity: Identity, shard: str | None) -> list[int]:
    held = {str(each): each for each in identity.formation.shards_of(identity.node)}
    held[CATALOG_NAME] = CATALOG
    if shard is None:
        return list(held.values())
    if shard not in held:
        raise StartError(f"--shard is {shard!r}, but node {identity.node} holds {', '.join(held)}")
    return [held[shard]]


def _confirm() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise StartError("nothing was changed; pass --yes to accept the loss")
    print("Accept the loss? [y/N] ", end="", flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise StartError("nothing was changed")
