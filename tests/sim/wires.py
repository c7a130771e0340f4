"""What stands in for gRPC: packets between peers, and connections that carry one call each.

Packets may be lost, late, repeated or reordered. A connection keeps its order, as a gRPC stream
does, but either direction may go silent, and it may break with anything still on its way.
"""

import asyncio
import itertools
import random
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from google.protobuf.message import Message as Proto

from tenure_cluster.api.allowance import allowance
from tenure_proto.v1.peer_pb2 import PeerFrame
from tests.cluster.raft.network import Network
from tests.sim.loop import Alarm, SimulatedLoop

_LATENCY_S = 0.001


class Sent(NamedTuple):
    frame: PeerFrame
    life: int
    """Which process sent it. That stands in for the number of a connection."""


def address_of(host: str) -> str:
    return f"{host}:1"


class Wires:
    def __init__(self, loop: SimulatedLoop, rng: random.Random) -> None:
        self.loop = loop
        self.network: Network[Sent] = Network(loop.time, rng)
        self.machines = {}
        """Each `Machine` by its host."""
        self.lives = itertools.count(1)
        self.connections: dict[Connection, None] = {}
        self._alarm = Alarm(loop, self._deliver)

    def at(self, address: str):
        """The `Machine` there, if any."""
        return self.machines.get(address.partition(":")[0])

    def send(self, source: str, target: str, sent: Sent) -> None:
        self.network.send(source, target, sent)
        self._alarm.set(self.network.next_arrival)

    def connections_to(self, machine) -> list["Connection"]:
        return [each for each in self.connections if each.machine is machine]

    def heal(self) -> None:
        self.network.heal()
        for connection in list(self.connections):
            if connection.up.silent or connection.down.silent:
                connection.reset()

    def _deliver(self) -> None:
        for packet in self.network.arrivals():
            self.machines[packet.target].receive(self.machines[packet.source], packet.message)
        self._alarm.set(self.network.next_arrival)


class Pipe:
    """One direction of a connection."""

    def __init__(self, wires: Wires, source: str, target: str) -> None:
        self.silent = False
        self._wires, self._link = wires, (source, target)
        self._flying: deque[Callable[[], None]] = deque()

    def send(self, arrive: Callable[[], None]) -> None:
        self.silent |= self._link in self._wires.network.cuts
        if not self.silent:
            self._flying.append(arrive)
            self._wires.loop.call_later(_LATENCY_S, self._arrive)

    def _arrive(self) -> None:
        arrive = self._flying.popleft()
        if not self.silent:
            arrive()


class Connection:
    """The caller uses `send` and `cancel`; the node's service uses `read`, `write` and `finish`.

    `method` is like "Broker.Link". `ended` gets the call's reply, its refusal, or None if the
    connection broke.
    """

    def __init__(
        self,
        wires: Wires,
        caller: str,
        address: str,
        method: str,
        request: Proto | None,
        ended: Callable[[object], None],
        receive: Callable[[Proto], None] | None = None,
    ) -> None:
        self.machine = wires.at(address)
        host = self.machine.host
        self.up, self.down = Pipe(wires, caller, host), Pipe(wires, host, caller)
        self._wires, self._ended, self._receive = wires, ended, receive
        self._frames: asyncio.Queue[Proto] = asyncio.Queue()
        self._service: asyncio.Task[None] | None = None
        wires.connections[self] = None
        self._to_node(partial(self._accept, method, self if request is None else _copy(request)))

    def send(self, frame: Proto) -> None:
        self._to_node(partial(self._frames.put_nowait, _copy(frame)))

    def cancel(self) -> None:
        if self in self._wires.connections:
            self._to_node(self._close)

    async def read(self) -> Proto:
        return await self._frames.get()

    async def write(self, frame: Proto) -> None:
        self.down.send(partial(self._receive, frame))
        allowance.get().sent()

    def finish(self, result: object) -> None:
        self.down.send(partial(self._end, result))

    def reset(self) -> None:
        self.up.silent = self.down.silent = True
        self._wires.loop.call_soon(self._end, None)
        self._close()

    def _to_node(self, arrive: Callable[[], None]) -> None:
        self.up.send(partial(self.machine.when_awake, arrive))

    def _accept(self, method: str, request: object) -> None:
        if self in self._wires.connections:
            self._service = self.machine.serve(method, request, self.finish)

    def _end(self, result: object) -> None:
        self._close()
        self._ended(result)

    def _close(self) -> None:
        self._wires.connections.pop(self, None)
        if self._service is not None:
            self._service.cancel()


def _copy(message: Proto) -> Proto:
    """The sender keeps its writes to send again, and a leader changes those that it admits."""
    return type(message).FromString(message.SerializeToString())
