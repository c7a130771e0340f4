"""All that the core needs from outside: a clock, a wake-up, unary calls and links.

The core runs on one thread. A transport calls back on that thread, and never from inside one of
its own methods. The two drivers implement it over gRPC, and the simulator over its own network.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from google.protobuf.message import Message as Proto

from tenure._types.failures import Failure
from tenure_proto.v1.link_pb2 import ClientFrame, ServerFrame

Reply = TypeVar("Reply", bound=Proto)

SPARE_MARK = "#"
"""`HOST:PORT#2` names a second connection to HOST:PORT, and so on. See `net.endpoints`."""


def dialled(address: str) -> str:
    """The HOST:PORT of a connection."""
    return address.partition(SPARE_MARK)[0]


@dataclass(frozen=True, slots=True)
class Rpc(Generic[Reply]):
    """A unary method."""

    service: str
    method: str
    reply: type[Reply]
    changes: bool = False
    """It changes something, so an attempt that gets no answer leaves the outcome unknown."""
    long_polls: bool = False
    """The node may hold its answer back until there is something to say."""


class Call(Protocol):
    def cancel(self) -> object:
        """End the call. The core ignores whatever it still reports."""


class LinkCall(Call, Protocol):
    def send(self, frame: ClientFrame) -> None: ...


class Transport(Protocol):
    def now(self) -> float:
        """Monotonic seconds."""

    def wake(self) -> None:
        """Call `Scheduler.run` soon."""

    def call(
        self, address: str, rpc: Rpc[Reply], request: Proto, done: Callable[[Reply | Failure], None]
    ) -> Call:
        """Start a unary call. It has no deadline: the core cancels it."""

    def link(
        self, address: str, receive: Callable[[ServerFrame], None], ended: Callable[[Failure], None]
    ) -> LinkCall:
        """Start a Broker.Link."""

    def is_connected(self, address: str) -> bool:
        """Whether the address has a live connection. If not, the next call silently makes one."""

    def redial(self, address: str) -> None:
        """Use a new connection for later calls and links. Those under way keep the old one."""
