"""The feed behind `consume`: a receiver whose messages are iterated one at a time."""

from tenure._core.consume.receiver import Receiver
from tenure._core.promises import Promise, Waiter


class Consumer:
    endless = True

    def __init__(self, receiver: Receiver, deadline: float) -> None:
        """The `deadline` is for `open`."""
        self.closed: Promise[None] = Promise()
        self.take = receiver.window.take
        self._receiver = receiver
        self._deadline = deadline
        self._waiters: dict[Waiter[bool], None] = {}
        receiver.changed.listener = self._answer_waiters

    async def open(self) -> None:
        await self._receiver.start(self._deadline)

    def more(self, waiter: Waiter[bool]) -> None:
        self._waiters[waiter] = None
        self._answer_waiters()

    def forget(self, waiter: Waiter[bool]) -> None:
        self._waiters.pop(waiter, None)

    async def set_prefetch(self, prefetch: int) -> None:
        receiver = self._receiver
        receiver.window.size = prefetch
        if not prefetch:
            receiver.give_back(receiver.window.take_all())
        receiver.wake()

    def close(self) -> None:
        self.closed.set_result(None)
        self._receiver.close()

    async def flushed(self, deadline: float) -> None:
        await self._receiver.flushed(deadline)

    def _answer_waiters(self) -> None:
        receiver = self._receiver
        if not self._waiters:
            return
        stopped = receiver.stopped.done()
        if stopped or receiver.window.ready():
            waiters, self._waiters = self._waiters, {}
            for waiter in waiters:
                if waiter.done():
                    continue
                if receiver.error is None:
                    waiter.set_result(not stopped)
                else:
                    waiter.set_exception(receiver.error)
