"""One simulated machine, and the ways in which it can stop."""

import asyncio
import random
import shutil
from collections.abc import Callable
from pathlib import Path

from tenure_cluster.config.formation import Formation
from tenure_cluster.errors import StartError
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.peer_pb2 import PeerFrame
from tests.cluster.raft.disk import SimulatedDisk
from tests.sim.enrolment import enrol_machine
from tests.sim.loop import GRAIN_S
from tests.sim.process import Process
from tests.sim.wires import Sent, Wires, address_of
from tests.sim.witness import Witness

_WALL_START_S = 1.8e9
_RESTART_S = 0.3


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
        host: str = "",
    ) -> None:
        """Only a machine that is to join has a `host`. That tells it from a removed namesake."""
        self.name, self.host = name, host or name
        self.address = address_of(self.host)
        self.peers = {} if host else {node: address_of(node) for node in formation.nodes}
        """Its `--peers`. Without any, it is started with `--join`."""
        self.added_in = -1 if host else 0
        """The version of the placement that added it."""
        self.directory = root / self.host
        self.disk = SimulatedDisk(root / f"{self.host}-trash")
        self.wall_error_s = 0.0
        self.paused = False
        self.slow_flush_s = 0.0
        """What a fault adds to each flush."""
        self.slow_holdings_s = 0.0
        """What a fault adds to storing the placement, and to opening or deleting a replica."""
        self.slow_departure_s = 0.0
        """The same, if it is the next to learn that a replica must go. Its catalog lags too."""
        self.by_hold = by_hold
        """See `Plan.by_hold`."""
        self.kept_down = False
        """While this is set, `start` does nothing."""
        self.lives: list[int] = []
        """A number for each process that it has started."""
        self.last_killed_life = 0
        self.process: Process | None = None
        self.formation, self.wires, self.witness, self.rng = formation, wires, witness, rng
        self._held: list[Callable[[], None]] = []
        self._last_new_report: Sent | None = None
        self._restart: asyncio.TimerHandle | None = None
        self._has_exited_as_removed = False
        self._catalog_lags_until = 0.0
        wires.machines[self.host] = self

    def another(self, name: str, host: str) -> "Machine":
        """An empty machine, for a node that is to join this one's cluster."""
        shared = self.formation, self.directory.parent, self.wires, self.witness, self.rng
        return Machine(name, *shared, by_hold=self.by_hold, host=host)

    @property
    def knows_it_was_removed(self) -> bool:
        process = self.process
        return process.node.placement.is_removed if process else self._has_exited_as_removed

    def reaches(self, other: "Machine") -> bool:
        """Whether a call to the other would be answered now."""
        links = {(self.host, other.host), (other.host, self.host)}
        is_awake = other.process is not None and not (self.paused or other.paused)
        return is_awake and links.isdisjoint(self.wires.network.cuts)

    @property
    def is_old(self) -> bool:
        """Whether its code allows only rules 1."""
        return self.name in self.witness.rules.old_nodes

    def wall_s(self) -> float:
        return _WALL_START_S + self.wires.loop.time() + self.wall_error_s

    def draw_flush_s(self) -> float:
        """How long a flush takes. Most take no time, as if they ran on the event loop."""
        return self.rng.choice([0, 0, 0, GRAIN_S, 2 * GRAIN_S]) + self.slow_flush_s

    def lag_catalog(self, seconds: float) -> None:
        """Drop what its catalog is sent, so that its shards go on while its placement does not."""
        self._catalog_lags_until = self.wires.loop.time() + seconds

    def mend(self) -> None:
        """End the faults that slow it, or that wait to strike."""
        self.disk.fuse = None
        self.slow_flush_s = self.slow_holdings_s = self.slow_departure_s = 0.0
        self._catalog_lags_until = 0.0

    def install(self, *, old: bool) -> None:
        """Choose the code that the next process will run."""
        assert self.process is None
        if old:
            self.witness.rules.old_nodes.add(self.name)
        else:
            self.witness.rules.old_nodes.remove(self.name)

    def start(self) -> None:
        if self.process is not None or self.kept_down:
            return
        self.disk.fuse = None
        try:
            identity = enrol_machine(self)
        except StartError as error:
            self._exit(error)
            return
        self.lives.append(next(self.wires.lives))
        self.process = Process(self, identity)
        for machine in (self, *self._running_peers()):
            machine.process.streams.dial()

    def _exit(self, error: StartError) -> None:
        """A node that could not join is started again."""
        self._has_exited_as_removed = "was removed from its cluster" in str(error)
        if self._has_exited_as_removed:
            self.witness.counts["removed nodes that refused to start"] += 1
            return
        assert str(error) == "cannot join", f"cannot start: {error}"
        if self._restart is not None:
            self._restart.cancel()
        self._restart = self.wires.loop.call_later(_RESTART_S, self.start)

    def wipe(self) -> None:
        self.cut_power()
        shutil.rmtree(self.directory, ignore_errors=True)
        self.directory.mkdir()
        self._has_exited_as_removed = False
        if len(self.peers) == 1:
            self.peers = {}  # It would form a new cluster by itself.

    def kill(self) -> None:
        """End the process. The kernel keeps what it wrote, and closes its connections."""
        self._stop(lose_save=False)
        self.disk.kill()
        self.last_killed_life = max(self.lives, default=0)
        for connection in self.wires.connections_to(self):
            connection.reset()
        for peer in self._running_peers():
            peer.process.streams.lose(self)
            peer.process.streams.hear_end_of(self)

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
        sent = Sent(frame, self.lives[-1])
        if frame.reports and not self.is_old:
            self._last_new_report = sent
        if (far := self.process.streams.outgoing.get(peer)) is not None:
            self.wires.send(self.host, far.machine.host, sent)

    def repeat_report_of_killed_process(self) -> None:
        """Have the last report of its new code arrive again, as a slow network might."""
        if self._last_new_report is not None:
            for peer in self._running_peers():
                self.wires.send(self.host, peer.host, self._last_new_report)

    def receive(self, peer: "Machine", sent: Sent) -> None:
        if (process := self.process) is None:
            return
        is_lagging = self.wires.loop.time() < self._catalog_lags_until
        if is_lagging and any(each.shard == CATALOG for each in sent.frame.envelopes):
            return
        process.pass_event(process.receive, peer, sent.frame, sent.life)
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
