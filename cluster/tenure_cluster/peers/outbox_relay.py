"""Carries changes of settings from the catalog's outboxes into the shards' own logs.

It runs on the catalog's leader, with one task for each shard whose outbox is not empty. The task
sends the oldest changes to that shard's leader. Once they are committed there, it commits a
confirmation in the catalog, which removes them from the outbox. It retries until the term ends.
So a change may arrive twice, and a shard ignores a version that it already has.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

import structlog

from tenure_cluster.catalog.catalog_leader import CatalogLeader
from tenure_cluster.catalog.changes import rules_of
from tenure_cluster.config.placement import shard_label
from tenure_cluster.leadership.replies import reply_to
from tenure_cluster.node.routing import Router
from tenure_cluster.peers.transport import Transport
from tenure_cluster.shard.shard_leader import ShardLeader
from tenure_proto.formats import DamagedError
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.log_pb2 import Configure
from tenure_proto.v1.peer_pb2 import ConfigureRequest, ConfigureResponse

CHANGES_PER_CALL = 256
_RETRY_PAUSE_S = 0.05
_LOG_AFTER_S = 3.0
"""A refusal is logged once it has lasted for longer than an election takes."""

log = structlog.get_logger()


async def configure(leader: ShardLeader, changes: Sequence[Configure]) -> None:
    """Commit changes to the log of a shard that this node leads."""
    # This node may not yet have heard of the activation that the catalog's leader has applied.
    leader.requests.require_rules(max(map(rules_of, changes), default=1), "a change of settings")
    enqueue = leader.requests.configure
    await asyncio.gather(*(reply_to(partial(enqueue, change)) for change in changes))


class OutboxRelay:
    def __init__(
        self, router: Router, transport: Transport, on_damage: Callable[[DamagedError], None]
    ) -> None:
        self._router = router
        self._transport = transport
        self._on_damage = on_damage
        self._tasks: dict[int, asyncio.Task[None]] = {}

    def start_deliveries(self, leader: CatalogLeader | None) -> None:
        """Call after each step, with the catalog's leader if it is on this node."""
        if leader is None or not leader.serving:
            return
        for shard, load in enumerate(leader.catalog.state.shards):
            if load.undelivered and shard not in self._tasks:
                self._tasks[shard] = asyncio.create_task(self._empty_outbox(leader, shard))

    def stop(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    async def _empty_outbox(self, leader: CatalogLeader, shard: int) -> None:
        try:
            while leader.is_current and (
                changes := leader.catalog.undelivered(shard, CHANGES_PER_CALL)
            ):
                await self._deliver_until_confirmed(leader, shard, changes)
        except DamagedError as error:
            self._on_damage(error)
        finally:
            del self._tasks[shard]

    async def _deliver_until_confirmed(
        self, leader: CatalogLeader, shard: int, changes: list[Configure]
    ) -> None:
        now = asyncio.get_running_loop().time
        log_from = now() + _LOG_AFTER_S
        logged: set[str] = set()
        while leader.is_current:
            try:
                await self._deliver(leader.catalog.state.cluster_id, shard, changes)
                await reply_to(partial(leader.confirm, shard, changes[-1].version))
                return
            except RefusedError as error:
                if now() >= log_from and error.message not in logged:
                    logged.add(error.message)
                    log.warning(
                        "cannot deliver settings", shard=shard_label(shard), why=error.message
                    )
                await asyncio.sleep(_RETRY_PAUSE_S)

    async def _deliver(self, cluster_id: str, shard: int, changes: list[Configure]) -> None:
        node = self._router.leader_of(shard).node
        if node is None or node == self._router.name:
            await configure(self._router.shard_leader(shard), changes)
        else:
            request = ConfigureRequest(cluster_id=cluster_id, shard=shard, changes=changes)
            await self._transport.call(node, "Configure", request, ConfigureResponse)
