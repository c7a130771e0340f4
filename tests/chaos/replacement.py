"""A nemesis that is also an operator, and replaces every node again and again.

Each round begins with a change of the nodes, and its faults fall on the moves that follow. The next
change does not wait for those to end, unless too many nodes are running. The oldest node is always
the next to go.

Only one disk is missing at a time, since that is all that three replicas promise to survive. So no
node is wiped or lost until the last such loss is repaired, or while a new shard has a single copy.
"""

import asyncio
import itertools
import random
from collections.abc import Callable, Iterator

from tenure import AsyncClient, OutcomeUnknown, Status
from tenure_cluster.raft import Bounds
from tenure_cluster.server.probe import is_ready
from tenure_proto.units import MIB
from tests.chaos.cluster import RelayedCluster
from tests.chaos.nemesis import KINDS, RECOVERY_S, Nemesis, in_shuffled_rounds
from tests.sim.workload import Workload

_CHANGES = ("replace", "replace", "lose", "cancel", "add_shard", "reuse_name")
_KINDS = (*KINDS, *["kill"] * 5, *["wipe"] * 3, "pause")
_SPARE_NODES = 2
_MAX_SHARDS = 8
_MOVE_S = 1.5
"""About how long a small shard takes to move."""
_POLL_S = 0.1


class ReplacingNemesis(Nemesis):
    """`cluster.names` has the members that may run, oldest first. A lost node is not among them."""

    def __init__(
        self, cluster: RelayedCluster, client: AsyncClient, workload: Workload, rng: random.Random
    ) -> None:
        super().__init__(cluster, client, workload, rng)
        self._size = len(cluster.names)
        self._changes = in_shuffled_rounds(_CHANGES, rng)
        self._new_names = (f"n{number}" for number in itertools.count(1))
        self._free_names: list[str] = []
        self._retiring: set[str] = set()
        self._lost: str | None = None
        self._ghost: str | None = None
        """A lost node that has come back with its old files, after it was removed."""
        self._may_wipe = False
        self._shards = 0
        self._version = 0
        """The newest of the placement that any answer has shown."""

    async def run(self, seconds: float) -> None:
        """Go on for `seconds`, and then until the first nodes have all been told to go.

        By then a disk has also been wiped, and a node lost.
        """
        await self._fill_a_segment_of_each_journal()
        await super().run(seconds)
        status = await self._wait_for("the last moves", self._is_settled)
        if self._ghost:
            self._scrap(self._ghost)
        for shard in status.shards:
            assert len(shard.replicas) == status.replicas, f"unfinished: {shard}"
        await self._wait_until_ready()
        self._check_memory()

    async def _fill_a_segment_of_each_journal(self) -> None:
        """Once that is trimmed, these shards move by snapshot. New ones move by their logs."""
        self._shards = len((await self._status()).shards)
        await self._client.declare_stream("ballast", shards=self._shards, max_bytes=4 * MIB)
        for _ in range(Bounds.segment_bytes // MIB + 2):
            await self._client.publish_many("ballast", [bytes(MIB)] * self._shards)

    def _has_done_enough(self) -> bool:
        has_lost_files = self.injected["wipe"] and self.injected["remove_node_as_lost"]
        return bool(has_lost_files) and self._cluster.founders.isdisjoint(self._staying())

    def _kinds(self) -> Iterator[str]:
        for kind in in_shuffled_rounds(_KINDS, self._rng):
            if self._may_wipe and not self.injected["wipe"]:
                yield "wipe"  # So that even a short run has one.
            elif kind != "wipe" or self._may_wipe:
                yield kind

    async def _begin_round(self) -> str:
        """Make a change, and return a move's source or target, or a leader."""
        cluster = self._cluster
        await self._wait_for("a removal", lambda _: len(cluster.names) < self._size + _SPARE_NODES)
        await getattr(self, f"_{next(self._changes)}")()
        status = await self._amid_moves()
        self._may_wipe = self._has_every_copy(status)
        moves = [move for move in status.moves if move.started]
        moving = {move.shard for move in moves}
        roles = {
            "a move's source": [node for move in moves for node in move.leaving],
            "a move's target": [node for move in moves for node in move.arriving],
            "a moving shard's leader": [each.leader for each in status.shards if each.id in moving],
            "the catalog's leader": [status.catalog.leader],
        }
        targets = {
            role: self._rng.choice(running)
            for role, nodes in roles.items()
            if (running := [node for node in nodes if node in cluster.names])
        }
        if not targets:
            return self._rng.choice(cluster.names)
        role = self._rng.choice([*targets])
        self.injected[f"aimed at {role}"] += 1
        return targets[role]

    async def _wait_until_ready(self) -> None:
        """A node that is removed meanwhile never becomes ready, and may exit."""
        cluster, now = self._cluster, asyncio.get_running_loop().time
        deadline = now() + RECOVERY_S
        for name in list(cluster.names):
            while name in cluster.names and not await self._is_ready(name):
                assert now() < deadline, f"no progress: node {name} is not ready"
                has_exited = cluster.processes[name].poll() is not None
                assert name in self._retiring or not has_exited, f"crashed: node {name} has exited"
                await asyncio.sleep(_POLL_S)
                await self._status()

    async def _is_ready(self, name: str) -> bool:
        return await asyncio.to_thread(is_ready, self._cluster.addresses[name])

    def _wipe(self, node: str) -> None:
        self._may_wipe = False
        self._cluster.wipe(node)

    # The changes.

    async def _replace(self, name: str | None = None) -> None:
        """After a cancel there is a node too many already."""
        if len(self._staying()) == self._size:
            await self._add(name or next(self._new_names))
        await self._retire(self._staying()[0])

    async def _reuse_name(self) -> None:
        await self._replace(self._free_names.pop() if self._free_names else None)

    async def _lose(self) -> None:
        await self._wait_for("every copy", self._has_every_copy)
        if len(self._staying()) == self._size:
            await self._add(next(self._new_names))
        self._lost = name = self._staying()[0]
        self._cluster.kill(name)
        self._cluster.names.remove(name)
        await self._command("remove_node", name, lost=True)

    async def _cancel(self) -> None:
        await self._replace()
        await self._amid_moves()
        await self._command("cancel_moves")
        await self._status()
        self._retiring.clear()
        while len(self._staying()) > self._size + 1:  # It has undone earlier removals too.
            await self._retire(self._staying()[0])

    async def _add_shard(self) -> None:
        if self._shards < _MAX_SHARDS:
            self._shards += 1
            await self._command("update_cluster", shards=self._shards)
        await self._replace()

    async def _add(self, name: str) -> None:
        await self._command("add_node", name, self._cluster.reserve(name))
        self._cluster.join(name)

    async def _retire(self, name: str) -> None:
        await self._command("remove_node", name)
        self._retiring.add(name)

    async def _command(self, call: str, *arguments: str, **options: object) -> None:
        self.injected[call + "_as_lost" * ("lost" in options)] += 1
        self._say(" ".join([call, *arguments, *(f"{k}={v}" for k, v in options.items())]))
        while True:
            try:
                method = getattr(self._client, call)
                self._version = await method(*arguments, **options, timeout=RECOVERY_S)
            except OutcomeUnknown:
                continue  # Each command can be repeated.
            return

    # What the status says.

    async def _status(self) -> Status:
        return await self._wait_for("a status", lambda _: True)

    async def _amid_moves(self) -> Status:
        """Wait for the new node to start, and then for a moment, so as to meet any step."""
        names = self._cluster.names
        await self._wait_for(
            "the new node", lambda status: all(n.up for n in status.nodes if n.name in names)
        )
        await asyncio.sleep(self._rng.uniform(0, _MOVE_S))
        return await self._status()

    async def _wait_for(self, what: str, condition: Callable[[Status], bool]) -> Status:
        """Meanwhile switch off each node that has been removed."""
        status = None
        try:
            async with asyncio.timeout(RECOVERY_S):
                while True:
                    status = await self._client.status(timeout=RECOVERY_S)
                    if status.placement_version >= self._version:
                        self._follow(status)
                        if condition(status):
                            return status
                    await asyncio.sleep(_POLL_S)
        except TimeoutError:
            seen = status and (status.nodes, status.moves)
            raise AssertionError(f"no progress: waited {RECOVERY_S} s for {what}: {seen}") from None

    def _follow(self, status: Status) -> None:
        self._version, cluster = status.placement_version, self._cluster
        cluster.read_peak_memory()  # A move's source is about to exit.
        members = {node.name for node in status.nodes}
        for name in {*cluster.names} - members:
            assert name in self._retiring, f"node {name} was dropped unasked"
            self._retiring.remove(name)
            cluster.names.remove(name)
            self._scrap(name)
        if self._lost and self._lost not in members:
            if self._ghost:
                self._scrap(self._ghost)
            self._ghost, self._lost = self._lost, None
            cluster.start(self._ghost)

    def _scrap(self, name: str) -> None:
        self._cluster.scrap(name)
        if name not in self._cluster.founders:
            self._free_names.append(name)

    def _staying(self) -> list[str]:
        return [name for name in self._cluster.names if name not in self._retiring]

    def _has_every_copy(self, status: Status) -> bool:
        return self._lost is None and all(move.shard < len(status.shards) for move in status.moves)

    def _is_settled(self, status: Status) -> bool:
        return not (status.moves or self._retiring or self._lost)
