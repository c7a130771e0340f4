"""What the benchmark needs of a system: its nodes, and its client."""

import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from tests.bench.load import Load

Handler = Callable[[bytes], None]


class Driver(Protocol):
    """The client's side of one queue. The producer's process and the consumer's each get a copy."""

    load: Load
    leader: str
    """The node that led the queue when it was made."""

    def producing(self) -> AbstractAsyncContextManager[None]:
        """Connect, for the four calls below."""

    async def warm_up(self, payloads: Iterator[bytes]) -> None:
        """Publish one message to each stream, before the clock starts."""

    async def publish(self, payload: bytes) -> None:
        """Return once the message is confirmed, whatever retries that takes."""

    async def flood(self, payloads: Iterator[bytes]) -> None:
        """Publish them all, keeping the window full, and return once all are confirmed."""

    async def is_empty(self) -> bool:
        """Whether the broker has nothing left. The clock runs during this call."""

    async def consume(self, handle: Handler, attached: Callable[[], None]) -> None:
        """Handle and acknowledge every message, until cancelled."""


class CeleryQueue(NamedTuple):
    name: str
    arguments: dict[str, object]
    settings: dict[str, object]
    """Celery's, as far as they name the broker."""
    driver: Driver
    """For `Cluster.unfinished`."""


class Cluster(Protocol):
    """Three nodes on loopback, ready for work."""

    version: str

    @property
    def pids(self) -> dict[str, int]:
        """By the name of the node."""

    def new_queue(self, load: Load) -> Driver:
        """Make a queue that all three nodes replicate."""

    def new_celery_queue(self) -> CeleryQueue:
        """The same for Celery, in the systems that it can use."""

    def unfinished(self, driver: Driver) -> int:
        """Count what the queue still holds, once its consumer has left."""

    def terms(self) -> int | None:
        """A number that each election raises, if the system is held to having none."""

    def signal(self, node: str, number: signal.Signals) -> None: ...
