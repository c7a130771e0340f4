"""Carries handed-on records from a shard's outbox to the shards that they belong on.

It runs on each shard's leader, with one task for each target whose queue is not empty. The task
sends the next rows to the target's leader, and meanwhile commits a `Relayed` for those that it sent
before. It retries until the term ends, and the next leader begins again from the first row that is
left. So rows may arrive twice, but never out of order, and the target stores each once.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

import structlog

from tenure_broker import Shard
from tenure_broker.outbox import TargetKey
from tenure_cluster.leadership.replies import reply_to
from tenure_cluster.node.replica_host import ReplicaHost
from tenure_cluster.node.routing import Router
from tenure_cluster.peers.transport import Transport
from tenure_cluster.shard.shard_leader import ShardLeader
from tenure_proto.formats import DamagedError
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.log_pb2 import Receive, Received, Relayed
from tenure_proto.v1.peer_pb2 import RelayRequest
from tenure_proto.v1.settings_pb2 import Target

_CALLS_PER_SHARD = 4
"""How many calls this node has under way to one shard. It bounds the rows held in memory."""
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.02, 1.0
_LOG_AFTER_S = 3.0
"""A refusal is logged once it has lasted for longer than an election takes."""

log = structlog.get_logger()


async def receive(leader: ShardLeader, rows: Receive) -> Received:
    """Commit rows to the log of a shard that this node leads."""
    return await reply_to(partial(leader.requests.receive, rows))


class HandOnRelay:
    def __init__(
        self,
        router: Router,
        transport: Transport,
        on_damage: Callable[[DamagedError], None],
    ) -> None:
        self._router = router
        self._transport = transport
        self._on_damage = on_damage
        self._tasks: dict[ShardLeader, dict[TargetKey, asyncio.Task[None]]] = {}
        self._calls: defaultdict[int, asyncio.Semaphore] = defaultdict(
            partial(asyncio.Semaphore, _CALLS_PER_SHARD)
        )

    def start_deliveries(self, hosts: Iterable[ReplicaHost[Shard, ShardLeader]]) -> None:
        """Call after each step, with this node's shards."""
        for host in hosts:
            leader = host.leader
            if leader is not None and leader.shard.outbox.queues and leader.serving:
                tasks = self._tasks.setdefault(leader, {})
                for key in sorted(leader.shard.outbox.queues.keys() - tasks.keys()):
                    tasks[key] = asyncio.create_task(self._empty_queue(leader, key))

    def stop(self) -> None:
        for tasks in self._tasks.values():
            for task in tasks.values():
                task.cancel()

    async def _empty_queue(self, leader: ShardLeader, key: TargetKey) -> None:
        try:
            if _has_rows(leader, key):
                await self._relay(leader, leader.shard.outbox.queues[key].target)
        except DamagedError as error:
            self._on_damage(error)
        finally:
            leader.stalled_targets.discard(key)
            del self._tasks[leader][key]
            if not self._tasks[leader]:
                del self._tasks[leader]

    async def _relay(self, leader: ShardLeader, target: Target) -> None:
        key, now = TargetKey.of(target), asyncio.get_running_loop().time
        done = Relayed(target=target)  # How far the target has come.
        pause_s, log_at = 0.0, now() + _LOG_AFTER_S
        while _has_rows(leader, key):
            removed = self._remove(leader, done)
            sent = self._send(leader, target, done, only_one=pause_s > 0)
            refusal = next(filter(None, await asyncio.gather(removed, sent)), None)
            if refusal is None:
                leader.stalled_targets.discard(key)
                pause_s, log_at = 0.0, now() + _LOG_AFTER_S
                continue
            leader.stalled_targets.add(key)
            if now() >= log_at:
                log_at = float("inf")
                log.warning("hand-ons wait", **_names(leader, target), why=refusal.message)
            pause_s = min(max(2 * pause_s, _FIRST_PAUSE_S), _LONGEST_PAUSE_S)
            await asyncio.sleep(pause_s)

    async def _remove(self, leader: ShardLeader, done: Relayed) -> RefusedError | None:
        """Take the first rows out of the outbox, if the target is done with them."""
        if not (_has_rows(leader, key := TargetKey.of(done.target)) and done.sequence):
            return None
        if leader.shard.outbox.first_sequence(key) > done.sequence:
            return None
        try:
            relayed = Relayed(target=done.target, sequence=done.sequence, dropped=done.dropped)
            await reply_to(partial(leader.requests.relayed, relayed))
        except RefusedError as refusal:
            return refusal
        return None

    async def _send(
        self, leader: ShardLeader, target: Target, done: Relayed, *, only_one: bool
    ) -> RefusedError | None:
        """Send the next rows, and move `done` on. Refused rows still enter the target's log."""
        async with self._calls[target.shard]:
            if leader.redirect is not None:
                return None
            rows = leader.shard.outbox.rows(TargetKey.of(target), done.sequence)
            request = Receive(source=leader.shard_id, target=target, rows=rows)
            del request.rows[1 if only_one else len(request.rows) :]
            if not request.rows:
                return None
            try:
                received = await self._call(request)
            except RefusedError as refusal:
                return refusal
        records = sum(row.records for row in request.rows if row.sequence <= received.sequence)
        done.sequence, done.dropped = max(done.sequence, received.sequence), received.dropped
        if received.dropped:
            names = _names(leader, target)
            log.warning("dropped hand-ons to a deleted stream", **names, records=records)
        else:
            leader.meters.relayed += records
        return RefusedError.from_proto(received.refused) if received.HasField("refused") else None

    async def _call(self, rows: Receive) -> Received:
        shard = rows.target.shard
        node = self._router.leader_of(shard).node
        if node is None or node == self._router.name:
            return await receive(self._router.shard_leader(shard), rows)
        request = RelayRequest(cluster_id=self._router.catalog.state.cluster_id, receive=rows)
        return await self._transport.call(node, "Relay", request, Received)


def _has_rows(leader: ShardLeader, key: TargetKey) -> bool:
    return leader.redirect is None and key in leader.shard.outbox.queues


def _names(leader: ShardLeader, target: Target) -> dict[str, object]:
    return {"shard": leader.shard_id, "stream": target.stream, "to_shard": target.shard}
