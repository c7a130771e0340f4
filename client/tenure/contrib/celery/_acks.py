"""Sending the acknowledgements of short tasks in batches.

Each acknowledgement frees a place in the prefetch, which the shard fills with a Raft entry of its
own. For tasks of a millisecond those entries cost more than the tasks. So an acknowledgement that
closely follows another is held for a batch, for a few milliseconds at most. The batch is sent once
it has half the prefetch, so that new tasks arrive while the other half runs. But if the other half
would end before they could arrive, that gains nothing, and the whole prefetch goes in one batch.
"""

import threading
import time

import tenure

_LINGER_S = 0.01
_ROUND_TRIP_S = 0.002
"""About how long a busy shard takes to answer acknowledgements with new tasks."""


class AckBatcher:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[tenure.BlockingMessage] = []
        self._first_at = self._due_at = 0.0
        self._is_idle = False
        """The thread sleeps until it is notified."""
        self._is_closed = False
        threading.Thread(target=self._flush_when_due, name="tenure-celery", daemon=True).start()

    def add(self, message: tenure.BlockingMessage, prefetch: int, *, is_last: bool) -> None:
        """`is_last` says that the worker has no other task in hand."""
        with self._changed:
            now = time.monotonic()
            if not self._waiting:
                self._first_at = now
            self._waiting.append(message)
            is_half = len(self._waiting) == prefetch // 2
            if is_last or now >= self._due_at or (is_half and now > self._first_at + _ROUND_TRIP_S):
                self._flush()
            elif self._is_idle:
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._flush()
            self._is_closed = True
            self._changed.notify()

    def _flush_when_due(self) -> None:
        with self._changed:
            while not self._is_closed:
                left_s = self._due_at - time.monotonic()
                self._is_idle = left_s <= 0
                if self._is_idle and self._waiting:
                    self._flush()
                else:
                    self._changed.wait(None if self._is_idle else left_s)

    def _flush(self) -> None:
        """As in AMQP, this does not wait for the answers. Closing the consumer waits for them."""
        self._due_at = time.monotonic() + _LINGER_S
        messages, self._waiting = self._waiting, []
        for message in messages:
            message.complete(confirm=False)
