"""The real `AsyncClient` and its core, with simulated connections in the place of gRPC."""

import asyncio
import random
from collections.abc import Callable
from functools import partial

from google.protobuf.message import Message as Proto

from tenure import AsyncClient
from tenure._core.core import Core
from tenure._core.transport import Rpc
from tenure._io.asyncio_driver import AsyncioDriver
from tenure._types.failures import Failure, Fault
from tenure_proto._rules import NEWEST
from tenure_proto.refusals import RefusedError
from tests.sim.loop import Alarm
from tests.sim.wires import Connection, Wires

_TIMEOUT_S = 10.0


class SimulatedClient(AsyncClient):
    def __init__(self, name: str, wires: Wires, rng: random.Random) -> None:
        super().__init__("unused:1")
        self._simulated = _Driver(name, wires, rng, self)

    def assume_newest_rules(self) -> None:
        """Send each call unchecked, as a generated client does, so that the nodes must refuse."""
        self._simulated.core.cluster.rules = NEWEST

    def _driver(self) -> "_Driver":
        return self._simulated


class _Driver:
    """The core's transport. It is given the addresses of the founders."""

    run = AsyncioDriver.run

    def __init__(self, name: str, wires: Wires, rng: random.Random, client: AsyncClient) -> None:
        self.loop: asyncio.AbstractEventLoop = wires.loop
        self.now = wires.loop.time
        self._connect = partial(Connection, wires, name)
        self._alarm = Alarm(wires.loop, self._run_core)
        given = [machine.address for machine in wires.machines.values()]
        self.core = Core(self, given, rng, _TIMEOUT_S, lambda: client._settle)

    def wake(self) -> None:
        self.loop.call_soon(self._run_core)

    def call(self, address: str, rpc: Rpc, request: Proto, done: Callable) -> Connection:
        return self._connect(
            address, f"{rpc.service}.{rpc.method}", request, partial(_report, done)
        )

    def link(self, address: str, receive: Callable, ended: Callable) -> Connection:
        return self._connect(address, "Broker.Link", None, partial(_report, ended), receive)

    def is_connected(self, address: str) -> bool:
        return True

    def redial(self, address: str) -> None:
        """Every call has a connection of its own."""

    def _run_core(self) -> None:
        self._alarm.set(self.core.scheduler.run())


def _report(done: Callable[[object], None], result: object) -> None:
    if result is None:
        done(Failure(Fault.BROKEN, "the connection broke"))
    else:
        done(Failure.of(result) if isinstance(result, RefusedError) else result)
