"""Changing a consumer's prefetch while it runs."""

from tenure._core.consume.consumer import Consumer
from tenure._core.consume.lease_window import MAX_SLOTS, WindowOptions
from tenure._core.core import Core, Feed, Plan
from tenure._types import arguments


class ResizableConsumer(Consumer):
    def __init__(self, core: Core, options: WindowOptions, deadline: float) -> None:
        super().__init__(core.receiver(options, core.settler()), deadline)
        self._options = options

    def resize(self, size: int) -> None:
        # The window reads its size from these options each time that it counts its free slots.
        object.__setattr__(self._options, "size", size)
        if not size:
            self._receiver.give_back(self._receiver.window.take_all())
        self._receiver.wake()


def resizing(feed: Feed[object] | None, prefetch: int) -> Plan[None]:
    size = arguments.integer("prefetch", prefetch, 0, MAX_SLOTS)
    if not isinstance(feed, ResizableConsumer):
        raise RuntimeError("only consume() has a prefetch, and it is set inside its block")

    async def plan(core: Core) -> None:
        feed.resize(size)

    return plan
