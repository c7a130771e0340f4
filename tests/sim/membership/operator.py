"""An operator who grows and shrinks the cluster through the client, while the storm blows.

It seldom waits for the moves of one command before it gives the next. It keeps a naive model of
what the commands should have done, and compares the catalog's placement with that after each.
"""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tenure import AsyncClient, Conflict, OutcomeUnknown, Unavailable, Unsupported
from tenure_proto._rules import FIRST
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.admin_pb2 import NODE_STATE_ACTIVE, NODE_STATE_RETIRING
from tests.sim.machine import Machine
from tests.sim.membership.margins import Margins
from tests.sim.wires import Wires
from tests.sim.witness import Witness

_MOST_SHARDS = 4
_ZONES = ("", "east", "west", "north")
_PAUSES_S = (0, 0.1, 0.5, 1, 3)
_TIMEOUT_S = 5.0


class Operator:
    def __init__(
        self,
        client: AsyncClient,
        wires: Wires,
        margins: Margins,
        witness: Witness,
        rng: random.Random,
    ) -> None:
        self._client, self._wires, self._margins = client, wires, margins
        self._witness, self._rng = witness, rng
        self.machines: dict[str, Machine] = {each.name: each for each in wires.machines.values()}
        """By name, the one that was added last."""
        self._founders = list(self.machines)
        self._new_names = iter("fghijklmnopqrstuvwxyz")
        self._serials = itertools.count(2)
        self._departed: set[Machine] = set()
        self._has_cancelled = False
        # The model.
        self._active = dict.fromkeys(self.machines, "")
        """Each node's zone."""
        self._retiring: dict[str, str] = {}
        self._replicas, self._shards = self._placement.replicas, self._placement.shards
        self._earlier_replicas: set[int] = set()

    @property
    def _placement(self):
        return self._witness.members.placement

    async def wander(self) -> None:
        """Give a few commands at random. A single node mostly becomes a replicated cluster."""
        if len(self._active) == 1 and self._rng.random() < 0.7:
            await self._add()
            await self._add()
            await self.set_replicas(3)
        commands = [self._add, self._remove, self._remove, self._lose, self._lose, self._cancel]
        commands += [self._add_shards, self._add_shards, self._change_replicas, self._change_zone]
        commands += [self._lose_target]
        for _ in range(self._rng.randint(2, 4)):
            await self._rng.choice(commands)()

    async def replace_founders(self) -> None:
        for name in self._rng.sample(self._founders, len(self._founders)):
            await self._add()
            await self._rng.choice([self._remove, self._lose])(name)
        self._witness.counts["runs that replace every node"] += self._active.keys().isdisjoint(
            self._founders
        )

    async def there_and_back(self) -> None:
        """Have replicas leave nodes and return to them."""
        while len(self._active) < 3:
            await self._add()
        for replicas in (3, self._rng.choice([1, 2]), 3):
            await self.set_replicas(replicas)
            await self._rest(4)

    async def finish(self) -> None:
        """After cancelled moves, this evens out the replicas over the nodes and zones again."""
        if self._has_cancelled:
            await self._command("evenings out", self._client.update_cluster)

    async def tend(self) -> None:
        """Do what an operator does to machines, until cancelled."""
        while True:
            await asyncio.sleep(0.25)
            for machine in list(self._wires.machines.values()):
                if not self._is_member(machine):
                    self._see_off(machine)
                elif machine.knows_it_was_removed:
                    # It joined by a node that still knew only its namesake.
                    self._witness.counts["nodes that joined as a removed namesake"] += 1
                    machine.wipe()
                    machine.start()

    def removed_machines(self) -> list[Machine]:
        return [each for each in self._wires.machines.values() if not self._is_member(each)]

    # Commands.

    async def _add(self) -> None:
        rng, removed = self._rng, self._placement.removed
        name = rng.choice(removed) if removed and rng.random() < 0.6 else next(self._new_names)
        zone, namesake = rng.choice(_ZONES), self.machines.get(name)
        if namesake is not None and rng.random() < 0.5:
            machine = namesake
            machine.wipe()
            machine.peers, machine.kept_down = {}, True
        else:
            host = f"{name}{next(self._serials)}" if namesake else name
            machine = self.machines[self._founders[0]].another(name, host)
            machine.kept_down = True
            if namesake is not None and not (namesake.directory / "node.json").exists():
                # An empty node joins by its name alone, so two must never be started under one.
                namesake.kept_down = True
        self._departed.add(machine)
        self._active[name] = zone
        self._retiring.pop(name, None)
        what = "nodes added again" if namesake else "nodes added"
        await self._command(what, self._client.add_node, name, machine.address, zone=zone)
        self._departed.discard(machine)
        self._margins.forget(name)
        self.machines[name], machine.kept_down = machine, False
        machine.added_in = self._placement.members[name].added_in
        self._wires.loop.call_later(rng.choice([0, 0, 1]), machine.start)
        await self._rest()

    async def _remove(self, name: str = "", longest_rest_s: float | None = None) -> None:
        name = name or self._rng.choice(sorted(self._active))
        await self._make_room()
        self._retiring[name] = self._active.pop(name)
        await self._command("nodes removed", self._client.remove_node, name)
        await self._rest(longest_rest_s)

    async def _lose(self, name: str = "") -> None:
        """Mostly the node is gone for good. But it may come back, or never have stopped."""
        await self._make_room()
        rng, members = self._rng, self._placement.members
        name = name or rng.choice(sorted(self._active.keys() | self._retiring.keys() & members))
        machine = self.machines[name]
        # Rules 2 wait for every node, and no node can be removed before them.
        is_upgraded = self._witness.rules.newest_on(CATALOG) > FIRST
        if not (is_upgraded and self._margins.allow_loss(name)):
            if name in self._active:
                await self._remove(name)
            return
        is_target = name in self._witness.members.arriving()
        self._witness.counts["targets of a move that were lost"] += is_target
        if rng.random() < 0.8:
            self._witness.note(f"operator: {name} is gone")
            machine.cut_power()
            machine.kept_down = True
            await asyncio.sleep(rng.choice([0, 0, 1]))
        self._active.pop(name, None)
        self._retiring.pop(name, None)
        await self._command("nodes removed as lost", self._client.remove_node, name, lost=True)
        if rng.random() < 0.25:
            machine.kept_down = False
        await self._rest()

    async def _lose_target(self) -> None:
        """Start a move, and give up the node that it goes to."""
        await self._make_room(leaving=2)
        await self._make_room(leaving=2)
        holders = self._active.keys() & self._placement.groups[0].target
        await self._remove(self._rng.choice(sorted(holders or self._active)), longest_rest_s=0.3)
        if targets := self._active.keys() & self._witness.members.arriving():
            await self._lose(self._rng.choice(sorted(targets)))

    async def _make_room(self, leaving: int = 1) -> None:
        """Add a node, if too few would be left."""
        if len(self._active) - leaving < max(self._replicas, self._margins.fewest_voters):
            await self._add()

    async def _cancel(self) -> None:
        if self._placement.is_settled:
            await self._rng.choice([self._add, self._remove, self._change_replicas])()
        if not self._margins.fragile:
            with self._margins.lowering():
                what = "moves cancelled" if self._witness.members.is_moving else ""
                self._has_cancelled = True
                await self._command(what, self._client.cancel_moves)
            await self._rest()

    async def _add_shards(self) -> None:
        self._shards = self._rng.randint(min(self._shards + 1, _MOST_SHARDS), _MOST_SHARDS)
        await self._command("additions of shards", self._client.update_cluster, shards=self._shards)
        await self._rest()

    async def _change_replicas(self) -> None:
        await self.set_replicas(self._rng.randint(1, min(len(self._active), 5)))

    async def set_replicas(self, replicas: int) -> None:
        self._earlier_replicas.add(self._replicas)
        self._replicas = min(max(replicas, self._margins.fewest_voters), len(self._active))
        with self._margins.lowering(self._replicas < self._placement.replicas):
            await self._command(
                "changes of replicas", self._client.update_cluster, replicas=self._replicas
            )
        await self._rest()

    async def _change_zone(self) -> None:
        name, zone = self._rng.choice(sorted(self._active)), self._rng.choice(_ZONES)
        self._active[name] = zone
        await self._command("changes of zone", self._client.update_node, name, zone=zone)
        await self._rest()

    async def _command(
        self, what: str, call: Callable[..., Awaitable[int]], *arguments: object, **options: object
    ) -> None:
        """Repeat it until it is confirmed, which is safe. The model already has its effect."""
        self._witness.note(f"operator: {call.__name__} {arguments} {options}")
        while True:
            with suppress(Unavailable, OutcomeUnknown, Unsupported):
                try:
                    await call(*arguments, **options, timeout=_TIMEOUT_S)
                    break
                except Conflict as error:
                    raise AssertionError(f"command refused: {error}") from None
            await asyncio.sleep(0.2)
        self._witness.counts[what] += bool(what)
        placement = self._placement
        self._retiring = {
            name: zone for name, zone in self._retiring.items() if name in placement.members
        }
        if call == self._client.cancel_moves:
            self._active, self._retiring = self._active | self._retiring, {}
            # Which count comes back depends on how far the moves had got.
            if placement.replicas in self._earlier_replicas:
                self._replicas = placement.replicas
        self.check_model()

    def check_model(self) -> None:
        placement = self._placement
        active = {
            name: placement.members[name].zone for name in placement.nodes_in(NODE_STATE_ACTIVE)
        }
        actual = active, placement.replicas, placement.shards
        expected = self._active, self._replicas, self._shards
        assert actual == expected, f"wrong placement: {actual}, not {expected}"
        retiring = placement.nodes_in(NODE_STATE_RETIRING)
        assert retiring <= self._retiring.keys(), f"wrong placement: {retiring} are retiring"

    async def _rest(self, longest_s: float | None = None) -> None:
        """For a while, or until all moves are done."""
        loop = self._wires.loop
        until = loop.time() + (longest_s or self._rng.choice(_PAUSES_S))
        while loop.time() < until and not self._placement.is_settled:
            await asyncio.sleep(0.1)

    # Machines.

    def _is_member(self, machine: Machine) -> bool:
        return self._witness.members.is_member(machine)

    def _see_off(self, machine: Machine) -> None:
        """A node that has been removed is switched off, or is forgotten and runs on."""
        if machine not in self._departed:
            self._departed.add(machine)
            if self._rng.random() < 0.5:
                self._witness.note(f"operator: {machine.host} is switched off")
                machine.kill()
                machine.kept_down = True
