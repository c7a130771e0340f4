"""What a channel needs of a consumer, whichever kind of queue that reads."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple, Protocol

from tenure.contrib.celery._envelope import Envelope


class Settlement(Enum):
    ACK = auto()
    REQUEUE = auto()
    REJECT = auto()
    RELEASE = auto()
    """The channel has closed, through no fault of the message."""


class Delivery(NamedTuple):
    envelope: Envelope
    redelivered: bool
    settle: Callable[[Settlement], None]


class Consumer(Protocol):
    def take(self) -> Delivery | None:
        """Return a message that has arrived, without waiting."""

    def set_prefetch(self, prefetch: int) -> None: ...

    def cancel(self) -> None:
        """Deliver no more. What was taken can still be settled."""
