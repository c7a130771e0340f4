"""The faults. Each seed draws a few kinds and uses only those, so that rare pairs meet often."""

import asyncio
import os
import random
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tests.cluster.raft.disk import flip_bit
from tests.sim.machine import Machine
from tests.sim.wires import Wires
from tests.sim.witness import Witness
from tests.sim.workload import Workload

KINDS = (
    *("lose_messages", "delay_messages", "repeat_messages", "isolate", "cut_one_way"),
    *("break_connections", "lose_replies", "pause", "kill", "cut_power", "cut_power_mid_write"),
    *("black_out", "wipe", "flip_bit", "truncate", "step_clock", "hand_over", "ambush"),
    "slow_disk",
)
LOSSES_OF_FILES = ("wipe", "flip_bit", "truncate")
_ROUNDS = 3
_LONGEST_S = 60.0
_PATIENCE_S = 30.0


class Storm:
    def __init__(
        self,
        wires: Wires,
        clients: list[str],
        workload: Workload,
        witness: Witness,
        rng: random.Random,
    ) -> None:
        self.injected: Counter[str] = Counter()
        self._wires, self._network = wires, wires.network
        self._clients, self._workload, self._witness, self._rng = clients, workload, witness, rng
        self._fragile: list[Machine] = []
        """The minority of machines that may lose files."""
        witness.rules.on_activation = witness.jobs.on_outbox = workload.confirmation.set

    @property
    def _machines(self) -> list[Machine]:
        return list(self._wires.machines.values())

    async def blow(self, kinds: Sequence[str], until: asyncio.Task[None]) -> None:
        """Strike a few times, and go on until one round has begun after a task has ended.

        Faults can starve that task for ever, so after a while they stop, and it must then end.
        """
        rng, loop = self._rng, self._wires.loop
        await self._next_confirmation()
        rounds_left, stop_at = _ROUNDS, loop.time() + _LONGEST_S
        while rounds_left and loop.time() < stop_at:
            rounds_left = max(rounds_left - 1, 0 if until.done() else 1)
            await self._strike(rng.choice(kinds), self._victim())
            await asyncio.sleep(rng.choice([0.03, 0.1, 0.3, 1.3]))
            if rng.random() < 0.6:
                self._heal(wholly=False)
                await self._next_confirmation()
        if not until.done():
            self._witness.counts["storms that were cut short"] += 1
            self._heal(wholly=True)
            await until
        await self._leave_minority_down()
        self._heal(wholly=True)

    async def _strike(self, kind: str, machine: Machine) -> None:
        if kind == "ambush":
            await self._ambush()
        else:
            self._inject(kind, machine)

    def _minority(self) -> int:
        return len(self._machines) // 2

    def _is_fragile(self, machine: Machine) -> bool:
        return machine in self._fragile

    def _may_lose_files(self, kind: str, machine: Machine) -> Machine | None:
        """This machine or another. Were a majority to, the shard would wait for an operator."""
        if machine not in self._fragile and len(self._fragile) < self._minority():
            self._fragile.append(machine)
        return machine if machine in self._fragile else self._rng.choice(self._fragile)

    async def _leave_minority_down(self) -> None:
        """Heal all but a minority, and require the others to work, even after a torn write.

        A machine that has lost files must hear from every peer, so those are the ones left down.
        """
        rng = self._rng
        by_turn, minority = rng.sample(self._machines, len(self._machines)), self._minority()
        by_turn.sort(key=lambda machine: not self._is_fragile(machine))
        down = [machine for machine in by_turn[:minority] if not machine.kept_down]
        survivor = by_turn[minority]
        for machine in down:
            self._witness.note(f"{machine.name} is left down")
            rng.choice([machine.kill, machine.cut_power])()
            machine.kept_down = True
        self._heal(wholly=True)
        if rng.random() < 0.5:
            survivor.disk.fuse = 1  # Mostly, the next frame is written and not flushed.
            await self._next_confirmation()
            self._heal(wholly=True)
        await self._workload.require_progress(_PATIENCE_S, "no progress with a minority down")
        self._witness.counts["runs that worked with a minority down"] += bool(down)
        for machine in down:
            machine.kept_down = False

    def _inject(self, kind: str, machine: Machine) -> Machine | None:
        """Return the machine that it struck, if any could take it."""
        if kind in LOSSES_OF_FILES:
            if (machine := self._may_lose_files(kind, machine)) is None:
                return None
            self._witness.harmed.add(machine.name)
        self.injected[kind] += 1
        self._witness.counts["faults among old nodes"] += bool(self._witness.rules.old_nodes)
        self._witness.counts["faults during an activation"] += self._witness.rules.is_activating
        self._witness.note(f"fault: {kind} at {machine.name}")
        getattr(self, f"_{kind}")(machine)
        return machine

    async def _ambush(self) -> None:
        """A bare majority confirms a write; one of it loses its files, and then the leader dies.

        Those that are left can elect a leader that lacks the write. Chance seldom gets this far.
        """
        leader = self._victim(aim=1)
        others = [machine for machine in self._machines if machine is not leader]
        self._rng.shuffle(others)
        others.sort(key=lambda machine: not self._is_fragile(machine))
        self.injected["ambush"] += 1
        for laggard in others[len(others) // 2 :]:
            self._network.sever(leader.host, laggard.host)
        await self._next_confirmation()
        if others and (harmed := self._inject(self._rng.choice(LOSSES_OF_FILES), others[0])):
            harmed.start()
        await asyncio.sleep(self._rng.uniform(0.05, 0.2))
        self._inject("kill", leader)

    async def _next_confirmation(self) -> None:
        """Wait for a bad moment: a publish confirmed, an activation proposed, an outbox in use."""
        self._workload.confirmation.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(1.2):
                await self._workload.confirmation.wait()

    def _victim(self, aim: float = 0.6) -> Machine:
        """`aim` is the chance of picking a leader on purpose."""
        leaders = [
            each
            for each in self._machines
            if each.process and each.process.node.router.led_shards()
        ]
        return self._rng.choice(leaders if leaders and self._rng.random() < aim else self._machines)

    def _heal(self, *, wholly: bool) -> None:
        self._witness.note("healing")
        network = self._network
        noise = network.loss, network.repeats, network.jitter_s
        self._wires.heal()
        if not wholly and self._rng.random() < 0.5:
            network.loss, network.repeats, network.jitter_s = noise
        for machine in self._wires.machines.values():
            if wholly or machine.process is None:
                machine.mend()
            machine.resume()
            machine.start()

    # The network.

    def _lose_messages(self, _: Machine) -> None:
        self._network.loss = self._rng.uniform(0.05, 0.3)

    def _delay_messages(self, _: Machine) -> None:
        self._network.jitter_s = self._rng.choice([0.1, 0.5, 2])

    def _repeat_messages(self, _: Machine) -> None:
        self._network.repeats = self._rng.uniform(0.1, 0.5)
        self._network.jitter_s = self._network.jitter_s or 0.3

    def _isolate(self, machine: Machine) -> None:
        """Clients still reach it, and with five nodes it may keep one peer."""
        company = max(len(self._machines) // 2 - 1, 0)
        self._part([machine, *self._rng.sample(self._machines, company)])

    def _part(self, side: list[Machine]) -> None:
        for inside in side:
            for outside in self._wires.machines.values():
                if outside not in side:
                    self._network.sever(inside.host, outside.host)

    def _cut_one_way(self, machine: Machine) -> None:
        outward = self._rng.random() < 0.5
        for other in [*self._wires.machines, *self._clients]:
            if self._rng.random() < 0.7:
                self._network.cuts.add((machine.host, other) if outward else (other, machine.host))

    def _break_connections(self, machine: Machine) -> None:
        for connection in self._wires.connections_to(machine):
            connection.reset()
        for peer in self._machines:
            if peer.process and peer is not machine:
                peer.process.streams.lose(machine)
                peer.process.streams.dial()

    def _lose_replies(self, machine: Machine) -> None:
        for connection in self._wires.connections_to(machine):
            connection.down.silent = True

    # Processes.

    def _pause(self, machine: Machine) -> None:
        machine.paused = machine.process is not None

    def _kill(self, machine: Machine) -> None:
        machine.kill()

    def _hand_over(self, machine: Machine) -> None:
        if machine.process:
            machine.process.pass_event(machine.process.transfer_leaderships)

    def _step_clock(self, machine: Machine) -> None:
        # A restart with a clock that is an hour fast ends sessions, and with them the releases
        # that were under way. Their leases must then be short enough to wait for.
        patient = any(each.group.is_patient for each in self._workload.history.groups)
        machine.wall_error_s = self._rng.choice([-1, 1]) * self._rng.choice(
            [2, 60 if patient else 3600]
        )

    # Disks.

    def _slow_disk(self, machine: Machine) -> None:
        machine.slow_flush_s = self._rng.choice([0.05, 0.2, 1.0])

    def _cut_power(self, machine: Machine) -> None:
        machine.cut_power()

    def _cut_power_mid_write(self, machine: Machine) -> None:
        machine.disk.fuse = self._rng.randrange(8)

    def _black_out(self, _: Machine) -> None:
        for machine in self._machines:
            machine.cut_power()

    def _wipe(self, machine: Machine) -> None:
        machine.wipe()

    def _flip_bit(self, machine: Machine) -> None:
        if path := self._stored_file(machine):
            used = [offset for offset, byte in enumerate(path.read_bytes()) if byte]
            flip_bit(path, self._rng.choice(used or [0]))

    def _truncate(self, machine: Machine) -> None:
        if path := self._stored_file(machine):
            os.truncate(path, self._rng.randrange(path.stat().st_size))

    def _stored_file(self, machine: Machine) -> Path | None:
        """Stop the machine, and pick a database, a payload file or a segment of its journals."""
        machine.cut_power()
        patterns = ("*/current/state.db", "*/current/*/*.segment")
        paths = sorted(path for pattern in patterns for path in machine.directory.glob(pattern))
        paths = [path for path in paths if path.stat().st_size]
        return self._rng.choice(paths) if paths else None
