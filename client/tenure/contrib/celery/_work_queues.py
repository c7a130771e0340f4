"""A queue as a stream with one group, whose leases are AMQP's unacknowledged messages.

    ack                  complete
    reject               fail: the task is a dead letter, and can be redriven
    reject with requeue  retry, which uses an attempt, so a task that kills its process ends too
    the channel closes   release, so a restart costs the prefetched tasks no attempt

The client renews each lease for as long as its message is unsettled, and waits through outages. So
Celery sees no lost connection when a leader dies, and its running tasks are still its own after.

Closing one of the client's consumers gives up its leases. But Celery cancels its consumer at the
start of a warm shutdown, and acknowledges the running tasks later. A cancelled consumer therefore
stays open with a prefetch of 0, until the last of its messages is settled.
"""

import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from amqp.exceptions import RecoverableConnectionError

import tenure
from tenure.contrib.celery import _timing
from tenure.contrib.celery._acks import AckBatcher
from tenure.contrib.celery._deliveries import Delivery, Settlement
from tenure.contrib.celery._envelope import Envelope
from tenure.contrib.celery._names import GROUP
from tenure.contrib.celery._settings import Settings

_DEFAULT_MAX_ATTEMPTS = 20
"""More than Tenure's usual, since a killed worker costs every task that it had prefetched one."""
_KEEP_FINISHED_S = 3600
_UNLIMITED_PREFETCH = 1000
"""It is used in place of AMQP's prefetch of 0, which means no limit."""
_MAX_PREFETCH = 65_535
_MAX_EARLY_S = 60
"""A task that arrives earlier than this goes back to the broker. Celery holds any other."""


def declare(client: tenure.Client, stream: str, settings: Settings) -> None:
    """Create a queue. One that exists keeps its settings, which an operator may have changed."""
    with suppress(tenure.Conflict):
        client.declare_stream(stream, max_age=_KEEP_FINISHED_S)
    max_attempts = settings.max_attempts or _DEFAULT_MAX_ATTEMPTS
    with suppress(tenure.Conflict):
        client.declare_group(stream, GROUP, lease=settings.lease_s, max_attempts=max_attempts)


def get(client: tenure.Client, stream: str) -> Delivery | None:
    """Take one message without a consumer. Its lease is not renewed."""
    while messages := client.poll(stream, GROUP):
        if envelope := _unwrap(messages[0]):
            settle = partial(_settle, messages[0], confirm=True)
            return Delivery(envelope, messages[0].attempts > 1, settle)
    return None


class WorkQueueConsumer:
    """The client's iterator blocks, so a thread moves its messages to where `take` finds them."""

    def __init__(
        self,
        client: tenure.Client,
        stream: str,
        settings: Settings,
        prefetch: int,
        wake: Callable[[], None],
    ) -> None:
        _apply_options(client, stream, settings)
        self._wake = wake
        # Reentrant, because Celery cancels its consumers from a signal handler.
        self._lock = threading.RLock()
        self._arrived: deque[tenure.BlockingMessage] = deque()
        self._unsettled = 0
        """How many messages `take` has returned that are not settled yet."""
        self._is_cancelled = False
        self._why_stopped: str | None = None
        self._prefetch = _bounded(prefetch)
        consumer = client.consume(stream, GROUP, prefetch=self._prefetch, max_hold=math.inf)
        self._messages = consumer.__enter__()
        self._acks = AckBatcher()
        threading.Thread(target=self._receive, name="tenure-celery", daemon=True).start()

    def take(self) -> Delivery | None:
        with self._lock:
            while self._arrived:
                message = self._arrived.popleft()
                if envelope := _unwrap(message):
                    self._unsettled += 1
                    return Delivery(envelope, message.attempts > 1, partial(self._settle, message))
        if self._why_stopped is not None:
            # Celery then reconnects, which declares a deleted queue again.
            raise RecoverableConnectionError(self._why_stopped)
        return None

    def set_prefetch(self, prefetch: int) -> None:
        self._prefetch = _bounded(prefetch)
        self._messages.set_prefetch(self._prefetch)

    def cancel(self) -> None:
        # In this order, or what is released would come straight back.
        with suppress(tenure.TenureError):  # The client has closed.
            self._messages.set_prefetch(0)
        with self._lock:
            self._is_cancelled = True
            while self._arrived:
                self._arrived.popleft().release(confirm=False)
        self._close_if_done()

    def _receive(self) -> None:
        try:
            for message in self._messages:
                with self._lock:
                    if self._is_cancelled:
                        message.release(confirm=False)
                    else:
                        self._arrived.append(message)
                self._wake()
            self._why_stopped = "the client has closed"
        except tenure.TenureError as error:
            self._why_stopped = str(error)
        self._wake()

    def _settle(self, message: tenure.BlockingMessage, settlement: Settlement) -> None:
        with self._lock:
            self._unsettled -= 1
            if settlement is Settlement.ACK:
                self._acks.add(message, self._prefetch, is_last=not self._unsettled)
            else:
                _settle(message, settlement, confirm=False)
        self._close_if_done()

    def _close_if_done(self) -> None:
        with self._lock:
            if not self._is_cancelled or self._unsettled:
                return
        self._acks.close()
        self._messages.close()


def _apply_options(client: tenure.Client, stream: str, settings: Settings) -> None:
    """Give the queue a worker's options. Declaring comes first, since it needs fewer rights."""
    lease_s, max_attempts = settings.lease_s, settings.max_attempts
    if lease_s or max_attempts:
        try:
            client.declare_group(stream, GROUP, lease=lease_s, max_attempts=max_attempts)
        except tenure.Conflict:
            client.update_group(stream, GROUP, lease=lease_s, max_attempts=max_attempts)


def _bounded(prefetch: int) -> int:
    return min(prefetch or _UNLIMITED_PREFETCH, _MAX_PREFETCH)


def _unwrap(message: tenure.BlockingMessage) -> Envelope | None:
    """Return what Celery should get, or else settle the message."""
    try:
        envelope = Envelope.decode(message.payload)
    except ValueError as error:
        message.fail(str(error), confirm=False)
        return None
    if (delay_s := _timing.delay_s(envelope)) > _MAX_EARLY_S:
        message.release(delay_s, confirm=False)
        return None
    return envelope


def _settle(message: tenure.BlockingMessage, settlement: Settlement, *, confirm: bool) -> None:
    match settlement:
        case Settlement.ACK:
            message.complete(confirm=confirm)
        case Settlement.REQUEUE:
            message.retry("requeued by the worker", confirm=confirm)
        case Settlement.REJECT:
            message.fail("rejected by the worker", confirm=confirm)
        case Settlement.RELEASE:
            message.release(confirm=confirm)
