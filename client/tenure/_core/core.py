"""The whole client without its I/O. Both clients, the worker and the simulator drive one.

A core opens no socket and reads no clock. It asks its `Transport` for those, and a driver in `_io`
is that transport. The driver also sees to it that one thread at a time is inside the core.

Work enters in one of three ways:

- A publish or a settlement goes straight to `publisher` or `settlements`, with a waiter for its
  result. These are the hot paths, so they start no coroutine.
- A call that returns an iterator makes a `Feed`, from which the caller takes items.
- Any other call is a `Plan`: a function of the core, whose coroutine `start` runs.
"""

from collections.abc import Callable, Coroutine, Sequence
from random import Random
from typing import Any, Protocol, TypeVar

from tenure._core.consume.lease_window import WindowOptions
from tenure._core.consume.receiver import Process, Receiver
from tenure._core.consume.settlements import Settlements
from tenure._core.net.address_book import AddressBook
from tenure._core.net.leaders import Cluster
from tenure._core.net.link import Links
from tenure._core.net.routes import Routes
from tenure._core.promises import Callback, Promise, Waiter
from tenure._core.publish.publisher import Publisher
from tenure._core.publish.unconfirmed import Unconfirmed
from tenure._core.publish.unsent import MAX_UNSENT_BYTES
from tenure._core.scheduler import Scheduler, Task
from tenure._core.transport import Transport
from tenure._types.failures import CLOSED
from tenure._types.records import Settle

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

CLOSE_S = 5.0
"""How long closing waits for what is queued to be flushed."""
HASTY_CLOSE_S = 1.5
"""The same when the program is being interrupted, or is exiting."""


class Feed(Protocol[T_co]):
    """The core's side of an iterator: a consumer, or a reader of records or dead letters."""

    endless: bool
    """It waits for new items, and so has to be closed."""
    closed: Promise[None]

    async def open(self) -> None: ...

    def take(self) -> T_co | None:
        """Return the next item, if one is at hand. Only this may be called from any thread."""

    def more(self, waiter: Waiter[bool]) -> None:
        """Give the waiter True once an item is at hand, or False at the end."""

    def forget(self, waiter: Waiter[bool]) -> None:
        """Let go of a waiter whose caller has left."""

    def close(self) -> None: ...

    async def flushed(self, deadline: float) -> None:
        """After `close`, wait until the shards have been sent all that it left to send."""


class Core:
    def __init__(
        self,
        transport: Transport,
        addresses: Sequence[str],
        random: Random,
        timeout_s: float,
        settler: Callable[[], Any],
        max_unsent_bytes: int = MAX_UNSENT_BYTES,
        process: Process | None = None,
        wall_s: Callable[[], float] = lambda: 0,
        address_book: AddressBook | None = None,
    ) -> None:
        """`settler` is a weak reference to the client's `Settle`, so that the client can be freed.

        `timeout_s` is each call's default, and `wall_s` reads the wall clock.
        """
        self.settler = settler
        self.random = random
        self.scheduler = Scheduler(transport.now, transport.wake)
        address_book = AddressBook() if address_book is None else address_book
        self.cluster = Cluster(transport, self.scheduler, addresses, address_book, random)
        self.routes = Routes(self.cluster, random)
        self.links = Links(self.cluster)
        self.publisher = Publisher(self.routes, self.links, max_unsent_bytes, wall_s)
        self.unconfirmed = Unconfirmed(self.scheduler, max_unsent_bytes)
        self.settlements = Settlements(self.links, self.routes, timeout_s)
        self._process = process or Process()
        self._timeout_s = timeout_s
        self._on_close: dict[Callback, None] = {}

    def start(self, plan: "Plan[T]") -> Task[T]:
        """Begin a call. Cancel the task if its caller leaves without the result."""
        return self.scheduler.start(plan(self))

    def deadline(self, timeout_s: float | None) -> float:
        return self.scheduler.now() + (self._timeout_s if timeout_s is None else timeout_s)

    def receiver(self, options: WindowOptions, settle: Settle) -> Receiver:
        return Receiver(
            options, settle, self.routes, self.links, self.settlements, self.random, self._process
        )

    async def open(self, feed: Feed[Any]) -> None:
        if feed.endless:
            self.on_close(feed.close, unless=feed.closed)
        await feed.open()

    def on_close(self, callback: Callback, *, unless: Promise[Any]) -> None:
        """Have `close` call this before it flushes, unless the promise is done by then."""
        self._on_close[callback] = None
        unless.then(lambda: self._on_close.pop(callback))

    async def close(self, timeout_s: float) -> None:
        """Stop consuming, flush what is queued, and then fail whatever still waits."""
        deadline, completions = self.deadline(timeout_s), self.settlements.completions
        self._stop_consuming()
        for link in self.links.values():
            self.scheduler.last(link.ask_for_answers)
        while self._flushing() and self.scheduler.now() < deadline:
            changes = [link.changed.next() for link in self.links.values()]
            changes += (self.publisher.changed.next(), *completions.preparing.values())
            await self.scheduler.wait(*changes, until=deadline)
        self._stop_consuming()  # Some may have begun meanwhile.
        for link in list(self.links.values()):
            link.abort(CLOSED)
        completions.close()
        self.publisher.close()
        self.scheduler.close()
        self.unconfirmed.log_failures()
        self.cluster.close()

    def _stop_consuming(self) -> None:
        for callback in list(self._on_close):
            callback()

    def _flushing(self) -> bool:
        is_sending = any(link.awaited() for link in self.links.values())
        is_preparing = bool(self.settlements.completions.preparing)
        return is_sending or is_preparing or self.publisher.awaits_route()


Plan = Callable[[Core], Coroutine[Any, Any, T]]
"""One call of the API, with its arguments checked, ready to run on a core."""
FeedPlan = Callable[[Core], Feed[T]]
"""The same for a call that returns an iterator."""
