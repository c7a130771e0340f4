"""Which cluster a starting node belongs to.

Its data directory decides that, once it has one. An empty node forms a cluster with its `--peers`
or, if it is not among them, joins one. Even one that is among them first asks whether the cluster
is already there and has changed since, as it has for a node whose disk was replaced.
"""

from contextlib import suppress

import structlog

from tenure_cluster.config.data_dir import DataDirectory, Identity
from tenure_cluster.config.placement import Placement
from tenure_cluster.config.placement_file import read_placement, write_placement
from tenure_cluster.errors import StartError
from tenure_cluster.recovery import startup
from tenure_cluster.security.tls import Tls
from tenure_cluster.server import joining
from tenure_cluster.settings import Settings

log = structlog.get_logger()


def enrol(
    directory: DataDirectory | None, settings: Settings, tls: Tls | None
) -> tuple[Identity, Placement]:
    """Return the node's identity and its placement, both stored if it has a directory."""
    if directory is None:
        formation = settings.formation(None)
        return Identity(settings.name, formation), Placement.of(formation, settings.peers)
    startup.prepare(directory, settings)
    identity = directory.read() or _enter(directory, settings, tls)
    if identity.node != settings.name:
        raise StartError(
            f"the data directory {directory.path} belongs to node {identity.node}, "
            f"not {settings.name}"
        )
    placement = stored = directory.placement(identity)
    if stored.version == 0 and len(stored.members) > 1:
        # Nothing else keeps the founders' addresses, should --peers be left out one day.
        placement = stored.with_addresses(settings.peers)
    _check_against_settings(directory, identity, placement, settings)
    if placement != stored:
        write_placement(directory.path, placement)
    return identity, placement


def _enter(directory: DataDirectory, settings: Settings, tls: Tls | None) -> Identity:
    admitted, stored = _ask_to_join(settings, tls), read_placement(directory.path)
    if admitted is None:
        identity = Identity(settings.name, settings.formation(None))
        if stored is not None and stored.version == 0:
            # It followed from the identity that is gone, and the options now decide.
            write_placement(directory.path, Placement.of(identity.formation, settings.peers))
    else:
        identity = admitted.identity
        if stored is None:
            write_placement(directory.path, admitted.placement)
        log.info("joined the cluster", node=settings.name, cluster=identity.cluster_id)
    directory.write(identity)
    return identity


def _ask_to_join(settings: Settings, tls: Tls | None) -> joining.Admitted | None:
    if settings.must_join:
        return joining.join(settings.name, settings.join, tls)
    others = [address for node, address in settings.peers.items() if node != settings.name]
    if addresses := list(dict.fromkeys([*settings.join, *others])):
        with suppress(StartError):
            admitted = joining.ask_once(settings.name, addresses, tls)
            return admitted if admitted.placement.version else None
    return None


def _check_against_settings(
    directory: DataDirectory, identity: Identity, placement: Placement, settings: Settings
) -> None:
    where = f"the data directory {directory.path}"
    if identity.node not in placement.members:
        raise StartError(
            f"node {identity.node} was removed from its cluster; to bring it back, empty {where}, "
            "add it again with tenure node add, and start it with --join"
        )
    if settings.must_join and placement.version == 0 and len(placement.members) == 1:
        raise StartError(f"{where} holds a cluster of its own; --join needs an empty one")
    if not (identity.cluster_id or placement.version or settings.must_join):
        # It has not formed yet, so the options cannot be stale. They may have been wrong before.
        wanted = settings.formation(identity.formation)
        if wanted != identity.formation:
            raise StartError(
                f"{where} belongs to another cluster: {identity.formation}, not {wanted}"
            )
    given = {
        "peers": (",".join(sorted(settings.peers)), ",".join(sorted(placement.members))),
        "shards": (settings.shards, placement.shards),
        "replicas": (settings.replicas, placement.replicas),
    }
    for option, (value, stored) in given.items():
        if value and value != stored:
            log.info(f"--{option} differs from the cluster's, which decides", **{option: stored})
