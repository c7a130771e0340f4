"""Queues that live in one process: those of remote control, events, broadcasts and `rpc://`.

Celery makes one for each worker, monitor or caller, and expects the broker to delete it when its
owner is gone. A stream for each would stay for ever. So a message for such queues goes to a shared
stream of short retention: its exchange's, or one for replies if it names a queue directly. A
process subscribes to those that its temporary queues are bound to, and copies each record into the
buffers of the queues that match its key. Nothing is left behind when the process dies.
"""

import math
import re
import threading
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import tenure
from tenure.contrib.celery._bindings import Binding
from tenure.contrib.celery._deliveries import Delivery, Settlement
from tenure.contrib.celery._envelope import Envelope
from tenure.contrib.celery._errors import log
from tenure.contrib.celery._names import StreamNames

_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_TEMPORARY_NAME = re.compile(rf"(^|\.){_UUID}$|\.pidbox$|^celeryev\.")
_RETENTION_S = 600
_RETENTION_BYTES = 64 * 2**20
_MAX_BUFFER_BYTES = 64 * 2**20
_MAX_IDLE_QUEUES = 1024
_RESUBSCRIBE_S = 1.0


def has_temporary_name(queue: str) -> bool:
    """Whether it is named as Celery names a queue with one owner.

    `auto_delete` does not tell: workers can share such a queue, and then must not each get a copy.
    """
    return bool(_TEMPORARY_NAME.search(queue))


def is_reply_queue(queue: str) -> bool:
    """Whether it is named as those of `rpc://` are, whose messages pass through no exchange."""
    return bool(re.fullmatch(_UUID, queue))


def declare_shared_stream(client: tenure.Client, stream: str) -> None:
    with suppress(tenure.Conflict):  # An operator has changed it.
        client.declare_stream(stream, max_age=_RETENTION_S, max_bytes=_RETENTION_BYTES)


class TemporaryQueue:
    def __init__(self, name: str, ttl_s: float) -> None:
        self.name = name
        self.bindings: frozenset[Binding] = frozenset()
        self._consumers: tuple[weakref.ref[TemporaryQueueConsumer], ...] = ()
        """Weak, since Celery drops the `rpc://` connection of a thread without closing it."""
        self._ttl_s = ttl_s
        self._lock = threading.RLock()
        self._buffer: deque[tuple[bytes, float]] = deque()
        """Each payload, and when it goes stale."""
        self._buffer_bytes = 0
        self._has_overflowed = False

    @property
    def consumers(self) -> list["TemporaryQueueConsumer"]:
        return [consumer for each in self._consumers if (consumer := each())]

    @consumers.setter
    def consumers(self, consumers: list["TemporaryQueueConsumer"]) -> None:
        self._consumers = tuple(map(weakref.ref, consumers))

    def size(self) -> int:
        return len(self._buffer)

    def put(self, payload: bytes, *, first: bool = False) -> None:
        with self._lock:
            add = self._buffer.appendleft if first else self._buffer.append
            add((payload, time.monotonic() + self._ttl_s))
            self._buffer_bytes += len(payload)
            while self._buffer_bytes > _MAX_BUFFER_BYTES:
                self._pop()
                if not self._has_overflowed:
                    self._has_overflowed = True
                    log.warning("queue %r is full, and drops its oldest messages", self.name)
        for consumer in self.consumers:
            consumer.wake()

    def take(self) -> Delivery | None:
        with self._lock:
            while self._buffer:
                payload, stale_at = self._pop()
                if time.monotonic() > stale_at:
                    continue
                try:
                    return Delivery(Envelope.decode(payload), False, partial(self._settle, payload))
                except ValueError as error:
                    log.warning("dropped a record for queue %r: %s", self.name, error)
        return None

    def purge(self) -> int:
        with self._lock:
            return len([self._pop() for _ in range(self.size())])

    def _pop(self) -> tuple[bytes, float]:
        entry = self._buffer.popleft()
        self._buffer_bytes -= len(entry[0])
        return entry

    def _settle(self, payload: bytes, settlement: Settlement) -> None:
        if settlement in (Settlement.REQUEUE, Settlement.RELEASE):
            self.put(payload, first=True)


class TemporaryQueues:
    """Those of one process. Any of its connections can use a queue that another has declared."""

    def __init__(self, client: tenure.Client, names: StreamNames) -> None:
        self._client = client
        self._names = names
        self._lock = threading.RLock()
        self._queues: OrderedDict[str, TemporaryQueue] = OrderedDict()
        """The one that was declared longest ago is first."""
        self._subscriptions: dict[str, _Subscription] = {}

    def get(self, name: str) -> TemporaryQueue | None:
        return self._queues.get(name)

    def declare(self, name: str, ttl_s: float = math.inf) -> TemporaryQueue:
        with self._lock:
            queue = self._queues.setdefault(name, TemporaryQueue(name, ttl_s))
            self._queues.move_to_end(name)
            if len(self._queues) > _MAX_IDLE_QUEUES:
                idle = [each for each in self._queues.values() if not each.consumers]
                for each in idle[:-_MAX_IDLE_QUEUES]:
                    self.delete(each)
        if is_reply_queue(name):
            self.bind(queue, Binding("", "direct", name, name))
        return queue

    def bind(self, queue: TemporaryQueue, binding: Binding) -> None:
        """The queue gets what is published from when this returns."""
        stream = self._stream(binding)
        with self._lock:
            if stream not in self._subscriptions:
                self._subscriptions[stream] = _Subscription(self._client, stream)
            self._subscriptions[stream].routes |= {(binding, queue)}
            queue.bindings |= {binding}

    def unbind(self, queue: TemporaryQueue, binding: Binding) -> None:
        stream = self._stream(binding)
        with self._lock:
            if binding not in queue.bindings:
                return
            queue.bindings -= {binding}
            self._subscriptions[stream].routes -= {(binding, queue)}
            if not self._subscriptions[stream].routes:
                self._subscriptions.pop(stream).close()

    def delete(self, queue: TemporaryQueue) -> None:
        with self._lock:
            for binding in queue.bindings:
                self.unbind(queue, binding)
            if self._queues.get(queue.name) is queue:
                del self._queues[queue.name]

    def _stream(self, binding: Binding) -> str:
        if binding.exchange:
            return self._names.exchange(binding.exchange)
        return self._names.replies(binding.key)


class TemporaryQueueConsumer:
    def __init__(
        self, queues: TemporaryQueues, queue: TemporaryQueue, wake: Callable[[], None]
    ) -> None:
        self.wake = wake
        self.take = queue.take
        self._queues = queues
        self._queue = queue
        queue.consumers += [self]

    def set_prefetch(self, prefetch: int) -> None:
        """The messages are in this process already, and no other could have had them."""

    def cancel(self) -> None:
        self._queue.consumers = [each for each in self._queue.consumers if each is not self]
        if not self._queue.consumers:
            self._queues.delete(self._queue)


class _Subscription:
    """A thread that reads one shared stream."""

    def __init__(self, client: tenure.Client, stream: str) -> None:
        self.routes: frozenset[tuple[Binding, TemporaryQueue]] = frozenset()
        self._client = client
        self._stream = stream
        self._closed = threading.Event()
        self._subscribe()
        threading.Thread(target=self._read, name="tenure-celery", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._records.close()

    def _subscribe(self) -> None:
        declare_shared_stream(self._client, self._stream)
        self._records = self._client.subscribe(self._stream).__enter__()

    def _read(self) -> None:
        while not self._closed.is_set():
            try:
                for record in self._records:
                    key = record.key or ""
                    for queue in {queue for binding, queue in self.routes if binding.matches(key)}:
                        queue.put(record.payload)
            except tenure.TenureError as error:
                log.warning("messages of stream %r may be missed: %s", self._stream, error)
            self._records.close()
            while not self._closed.wait(_RESUBSCRIBE_S):
                with suppress(tenure.TenureError):
                    self._subscribe()
                    break
        self._records.close()
