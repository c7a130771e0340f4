"""One simulated machine, and the ways in which it can stop."""

import asyncio
import random
from collections.abc import Callable
from pathlib import Path

from tenure_cluster.config.formation import Formation
from tenure_proto.v1.peer_pb2 import PeerFrame
from tests.cluster.raft.disk import SimulatedDisk
from tests.sim.loop import GRAIN_S
from tests.sim.process import Process
from tests.sim.wires import Sent, Wires
from tests.sim.witness import Witness

_WALL_START_S = 1.8e9


class Machine:
    def __init__(
        self,
        name: str,
        formation: Formation,
        root: Path,
        wires: Wires,
        witness: Witness,
        rng: random.Random,
        *,
        by_hold: bool,
    ) -> None:
        self.name = name
        self.directory = root / name
        self.disk = SimulatedDisk(root / f"{name}-trash")
        self.wall_error_s = 0.0
        self.paused = False
        self.slow_flush_s = 0.0
        """What a fault adds to each flush."""
        self.by_hold = by_hold
        """See `Plan.by_hold`."""
        self.kept_down = False
        """While this is set, `start` does nothing."""
        self.life = 0
        """How many processes it has started."""
        self.last_killed_life = 0
        self.process: Process | None = None
        self.formation, self.wires, self.witness, self.rng = formation, wires, witness, rng
        self._held: list[Callable[[], None]] = []
        self._last_new_report: Sent | None = None

    @property
    def is_old(self) -> bool:
        """Whether its code allows only rules 1."""
        return self.name in self.witness.rules.old_nodes

    def wall_s(self) -> float:
        return _WALL_START_S + self.wires.loop.time() + self.wall_error_s

    def draw_flush_s(self) -> float:
        """How long a flush takes. Most take no time, as if they ran on the event loop."""
        return self.rng.choice([0, 0, 0, GRAIN_S, 2 * GRAIN_S]) + self.slow_flush_s

    def install(self, *, old: bool) -> None:
        """Choose the code that the next process will run."""
        assert self.process is None
        if old:
            self.witness.rules.old_nodes.add(self.name)
        else:
            self.witness.rules.old_nodes.remove(self.name)
        self.disk.fuse = None

    def start(self) -> None:
        if self.process is not None or self.kept_down:
            return
        self.life += 1
        self.process = Process(self)
        for peer in self._running_peers():
            peer.process.pass_event(peer.process.stepper.peer_up, self.name)
            self.process.pass_event(self.process.stepper.peer_up, peer.name)

    def kill(self) -> None:
        """End the process. The kernel keeps what it wrote, and closes its connections."""
        self._stop(lose_save=False)
        self.disk.kill()
        self.last_killed_life = self.life
        for connection in self.wires.connections_to(self):
            connection.reset()
        for peer in self._running_peers():
            peer.process.pass_event(peer.process.stepper.peer_down, self.name)
            for life in range(1, self.life + 1):
                peer.process.pass_event(peer.process.stepper.connection_closed, self.name, life)

    def cut_power(self) -> None:
        """Lose or tear what is not flushed. Nobody is told."""
        self._stop(lose_save=self.rng.random() < 0.7)
        self.disk.cut_power(self.rng)
        for connection in self.wires.connections_to(self):
            connection.up.silent = connection.down.silent = True

    def resume(self) -> None:
        self.paused = False
        held, self._held = self._held, []
        for action in held:
            action()

    def when_awake(self, action: Callable[[], None]) -> None:
        if self.paused:
            self._held.append(action)
        else:
            action()

    def send(self, peer: str, frame: PeerFrame) -> None:
        sent = Sent(frame, self.life)
        if frame.reports and not self.is_old:
            self._last_new_report = sent
        self.wires.send(self.name, peer, sent)

    def repeat_report_of_killed_process(self) -> None:
        """Have the last report of its new code arrive again, as a slow network might."""
        if self._last_new_report is not None:
            for peer in self._running_peers():
                self.wires.send(self.name, peer.name, self._last_new_report)

    def receive(self, peer: "Machine", sent: Sent) -> None:
        if (process := self.process) is None:
            return
        process.pass_event(process.receive, peer.name, sent.frame, sent.life)
        if sent.life <= peer.last_killed_life:
            # The end of a connection comes after its last frame, however late that is.
            process.pass_event(process.stepper.connection_closed, peer.name, sent.life)

    def serve(
        self, method: str, request: object, finish: Callable[[object], None]
    ) -> asyncio.Task[None] | None:
        if self.process is None:
            return finish(None)
        return self.process.serve(method, request, finish)

    def _stop(self, *, lose_save: bool) -> None:
        process, self.process = self.process, None
        self.paused, self._held = False, []
        if process is not None:
            process.stop(lose_save=lose_save)

    def _running_peers(self) -> list["Machine"]:
        return [each for each in self.wires.machines.values() if each.process and each is not self]
