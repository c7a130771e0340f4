"""Opening and deleting a node's replicas, to match the placement.

That is work on the disk, so it is done in jobs, one at a time. The placement is stored before it is
acted on. So a node that restarts knows of every replica that it has, and never takes one that it
has deleted for one that has yet to be founded.

A replica is deleted once the placement records a configuration without this node, unless the
replica itself has a newer one: then the node has been brought back, and its placement is behind.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import structlog

from tenure_cluster.config.data_dir import replica_directory
from tenure_cluster.config.placement import Placement, shard_label
from tenure_cluster.config.placement_file import write_placement
from tenure_cluster.node.placement_view import PlacementView
from tenure_cluster.node.replica_host import Hosts, ShardHost
from tenure_cluster.raft import Disk, DiskJob, Lane

_DISCARDED = "discarded"
"""A replica is given this name in one step, and then deleted."""

log = structlog.get_logger()


class Holdings:
    """`stored` is the placement in the node's file. `open_host` may run on any thread."""

    def __init__(
        self,
        name: str,
        data_dir: Path | None,
        disk: Disk,
        stored: Placement,
        view: PlacementView,
        hosts: Hosts,
        open_host: Callable[[int], ShardHost],
    ) -> None:
        self.has_work = True
        """False from when all matches the placement, until that changes."""
        self._name = name
        self._data_dir = data_dir
        self._disk = disk
        self._stored = stored
        self._view = view
        self._hosts = hosts
        self._open_host = open_host
        self._lane = Lane()

    def open_at_start(self) -> None:
        """Open the replicas that the placement asks for, and any others that are on the disk."""
        if self._view.current.version > self._stored.version:
            self._store_job().finish()
        self._delete_discarded()
        held = self._stored.held_by(self._name)
        for shard in range(self._stored.shards):
            if shard in held or self._is_on_disk(shard):
                self._add(self._open_host(shard))

    def follow_placement(self) -> None:
        self.has_work = True
        for host in self._hosts.all.values():
            host.follow(self._view.current)

    def take_job(self) -> DiskJob | None:
        return self._lane.take(self._next_job)

    def job_done(self, error: BaseException | None) -> None:
        self._lane.finish(error)

    def _next_job(self) -> DiskJob | None:
        if self._view.current.version > self._stored.version:
            return self._store_job()
        held, open_now = {*self._stored.held_by(self._name)}, self._hosts.all.keys()
        # A removed node leaves its files to the operator.
        self.has_work = held != open_now and not self._view.is_removed
        if not self.has_work:
            return None
        if missing := held - open_now:
            return DiskJob(partial(self._open_host, min(missing)), self._add)
        unwanted = (self._hosts.shards[shard] for shard in sorted(open_now - held))
        return next(map(self._discard_job, filter(self._may_discard, unwanted)), None)

    def _store_job(self) -> DiskJob:
        placement = self._view.current

        def store() -> None:
            if self._data_dir is not None:
                write_placement(self._data_dir, placement, self._disk)

        def stored(_: None) -> None:
            self._stored = placement

        return DiskJob(store, stored)

    def _add(self, host: ShardHost) -> None:
        host.follow(self._view.current)
        self._hosts.add(host)

    def _may_discard(self, host: ShardHost) -> bool:
        recorded = self._stored.groups[host.shard].configuration
        return host.replica.is_idle and host.replica.configuration.version <= recorded.version

    def _discard_job(self, host: ShardHost) -> DiskJob:
        assert self._data_dir is not None, "a node without a disk is the only node"
        data_dir = self._data_dir
        self._hosts.remove(host)
        host.resign()
        close = host.replica.abandon()
        log.info("replica has moved off", node=self._name, shard=shard_label(host.shard))

        def discard() -> None:
            close()
            self._disk.rename(replica_directory(data_dir, host.shard), data_dir / _DISCARDED)
            self._disk.flush_directory(data_dir)
            self._delete_discarded()

        return DiskJob(discard)

    def _delete_discarded(self) -> None:
        if self._data_dir is not None and self._disk.exists(self._data_dir / _DISCARDED):
            self._disk.remove(self._data_dir / _DISCARDED)
            self._disk.flush_directory(self._data_dir)

    def _is_on_disk(self, shard: int) -> bool:
        return self._data_dir is not None and self._disk.exists(
            replica_directory(self._data_dir, shard)
        )
