"""The storm of a run that changes members. It has all the other faults, and aims some at moves."""

import asyncio
from collections.abc import Sequence

from tests.sim.faults import LOSSES_OF_FILES, Storm
from tests.sim.loop import GRAIN_S
from tests.sim.machine import Machine
from tests.sim.membership.margins import Margins

KINDS = ("ambush_change", "lag_catalog", "stall_holdings", "stall_departures", "wipe_in_the_dark")
_ELECTION_S = 1.5


class MovingStorm(Storm):
    def __init__(self, margins: Margins, *arguments) -> None:
        super().__init__(*arguments)
        self._margins = margins
        self._witness.members.on_change = self._note_change

    @property
    def _machines(self) -> list[Machine]:
        return list(filter(self._witness.members.is_member, self._wires.machines.values()))

    async def blow(self, kinds: Sequence[str], until: asyncio.Task[None]) -> None:
        if "stall_departures" in kinds:  # It is a trap, which must be set in time.
            self._inject("stall_departures", self._victim())
        await super().blow(kinds, until)

    async def _strike(self, kind: str, machine: Machine) -> None:
        if kind == "ambush_change":
            await self._ambush_change()
        elif kind == "wipe_in_the_dark":
            await self._wipe_in_the_dark(machine)
        else:
            await super()._strike(kind, machine)

    def _inject(self, kind: str, machine: Machine) -> Machine | None:
        struck = super()._inject(kind, machine)
        if struck and self._witness.members.is_moving:
            self._witness.counts["faults during a move"] += 1
            self._witness.counts["wipes during a move"] += kind == "wipe"
            is_second = kind == "wipe" and len(self._margins.fragile) > 1
            self._witness.counts["wipes while another node had failed"] += is_second
        return struck

    def _may_lose_files(self, kind: str, machine: Machine) -> Machine | None:
        others = self._rng.sample(self._machines, len(self._machines))
        allow = self._margins.allow_harm
        return next((m for m in (machine, *others) if allow(m.name, wipe=kind == "wipe")), None)

    def _is_fragile(self, machine: Machine) -> bool:
        return machine.name in self._margins.fragile

    def _minority(self) -> int:
        count = self._margins.may_be_down
        return count if count >= len(self._margins.fragile) else 0

    def _note_change(self, leader: str, shard: int) -> None:
        self._workload.confirmation.set()

    async def _ambush_change(self) -> None:
        """A leader is cut off as it appends a configuration, which reaches one node or none.

        Often it is let back as soon as there is a new leader. Later, that one would have proposed
        the same change, which would hide whether the first was undone.
        """
        members, rng = self._witness.members, self._rng
        sprung = self._wires.loop.create_future()

        def cut_off(leader: str, shard: int) -> None:
            if sprung.done() or len(members.groups[shard].newest.voters) < 3:
                return
            self._witness.note(f"fault: ambush_change at {leader}")
            self.injected["ambush_change"] += 1
            everyone = list(self._wires.machines.values())
            side = [each for each in everyone if each.name == leader]
            self._part(side + rng.sample(everyone, rng.choice([0, 0, 1])))
            sprung.set_result((leader, shard))

        members.on_change = cut_off
        await asyncio.wait([sprung], timeout=1.0)
        members.on_change = self._note_change
        if not sprung.done():
            return
        for _ in range(int(_ELECTION_S / GRAIN_S)):
            if self._leaders_of(sprung.result()[1]) - {sprung.result()[0]}:
                break
            await asyncio.sleep(GRAIN_S)
        if rng.random() < 0.6:
            self._network.cuts.clear()
        if rng.random() < 0.5:
            await asyncio.sleep(rng.choice([0, 0.2]))
            self._inject(rng.choice([*LOSSES_OF_FILES, "kill"]), self._victim())

    def _leaders_of(self, shard: int) -> set[str]:
        nodes = [each.process.node for each in self._machines if each.process]
        hosts = {node.name: node.hosts.all.get(shard) for node in nodes}
        return {name for name, host in hosts.items() if host and host.replica.is_leader}

    async def _wipe_in_the_dark(self, machine: Machine) -> None:
        """A node starts empty and can ask nobody, so a founder knows only the first placement."""
        founder = self._wires.machines[machine.formation.members(0)[0]]
        if founder in self._machines and self._rng.random() < 0.6:
            machine = founder
        if wiped := self._inject("wipe", machine):
            self.injected["wipe_in_the_dark"] += 1
            self._part([wiped])
            wiped.start()
            await asyncio.sleep(0.3)

    def _lag_catalog(self, machine: Machine) -> None:
        machine.lag_catalog(self._rng.choice([1.0, 3.0]))

    def _stall_holdings(self, machine: Machine) -> None:
        machine.slow_holdings_s = self._rng.choice([0.5, 2.0])

    def _stall_departures(self, _: Machine) -> None:
        """Long enough for a node to be a voter again by the time that it would delete its copy."""
        for machine in self._machines:
            machine.slow_departure_s = 8.0
