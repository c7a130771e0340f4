"""A bound on the unary calls that one client has under way to one shard's leader.

A node takes the calls of a connection in order. Behind thousands of them, the stall detector's ping
would get no answer in time. The client would then drop a healthy connection and send them all
again, so that under load none might ever finish. Calls past the bound wait here instead, unsent.

Each shard has slots of its own, so one that hangs holds up no call to another.
"""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from tenure._core.promises import Promise

SLOTS = 64


class CallSlots:
    """A semaphore that serves its callers in the order of their coming."""

    def __init__(self) -> None:
        self._free = SLOTS
        self._waiting: OrderedDict[Promise[None], None] = OrderedDict()

    @contextmanager
    def request(self) -> Iterator[Promise[None]]:
        """Yield a promise that is done once the caller has a slot, until the block ends."""
        granted: Promise[None] = Promise()
        self._waiting[granted] = None
        self._grant()
        try:
            yield granted
        finally:
            if granted.done():
                self._free += 1
                self._grant()
            else:
                del self._waiting[granted]

    def _grant(self) -> None:
        if self._free and self._waiting:
            self._free -= 1
            granted, _ = self._waiting.popitem(last=False)
            granted.set_result(None)
