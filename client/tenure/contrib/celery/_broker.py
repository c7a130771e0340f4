"""What all of a process's connections to one cluster share, and the routing of a publish.

Celery opens and closes many connections, and they all use one client.

A publish that was never answered may have been stored, and Celery will send it again. So each
record gets a random id, which is remembered by its payload if the publish fails. The same payload
then goes out under the same id, and Tenure stores it once. The task's id could not serve, since
`Task.retry` publishes a new message under it.
"""

import hashlib
import os
import threading
import uuid
from collections.abc import Callable
from functools import cache, partial

from amqp.exceptions import NotFound

import tenure
from tenure.contrib.celery import _timing, _work_queues
from tenure.contrib.celery._bindings import EXCHANGE_TYPES, Binding, Bindings
from tenure.contrib.celery._envelope import Envelope
from tenure.contrib.celery._errors import log, unsupported
from tenure.contrib.celery._names import StreamNames
from tenure.contrib.celery._settings import Settings
from tenure.contrib.celery._temporary_queues import (
    TemporaryQueues,
    declare_shared_stream,
    is_reply_queue,
)

_MAX_PRIORITY = 100
_MAX_REMEMBERED = 10_000
"""The bound on the declared streams that a process remembers, and on the failed publishes."""
_TRANSIENT = 1
"""AMQP's delivery mode for a message that may be lost."""
_EVENT_ROUTING_TIMEOUT_S = 0.25

_brokers: dict[Settings, "Broker"] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_brokers.clear)


def broker_for(settings: Settings) -> "Broker":
    return _brokers.get(settings) or _brokers.setdefault(settings, Broker(settings))


@cache
def _client_for(settings: Settings) -> tenure.Client:
    """A forked child keeps it, since it knows the nodes that have replaced those in the URL."""
    return tenure.Client(
        settings.addresses or None,
        timeout=settings.timeout_s,
        token=settings.token,
        tls=settings.tls,
        tls_ca=settings.tls_ca,
    )


class Broker:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.names = StreamNames(settings.namespace)
        self.client = _client_for(settings)
        self.bindings = Bindings(self.client, self.names.bindings)
        self.temporary_queues = TemporaryQueues(self.client, self.names)
        self.exchange_types = {f"amq.{kind}": kind for kind in EXCHANGE_TYPES}
        """By name, the type of each exchange that this process has declared."""
        self._lock = threading.Lock()
        self._declared: set[str] = set()
        self._failed_ids: dict[bytes, str] = {}
        """The record ids of failed publishes, by the digest of the payload, the oldest first."""

    def declare_work_queue(self, queue: str) -> None:
        stream = self.names.queue(queue)
        _work_queues.declare(self.client, stream, self.settings)
        self._note_declared(stream)

    def publish(self, envelope: Envelope, *, mandatory: bool, timeout_s: float | None) -> None:
        queues, shared_stream = self._route(envelope)
        if not queues and not shared_stream:
            fault = (
                f"no queue is bound to exchange {envelope.exchange!r} "
                f"for the routing key {envelope.routing_key!r}"
            )
            if mandatory:
                raise NotFound(fault)
            log.warning("dropped task %r: %s", envelope.headers["task"], fault)
            return
        payload = envelope.encode()
        earlier_id = self._failed_ids.pop(_digest(payload), None) if self._failed_ids else None
        record_id = earlier_id or uuid.uuid4().hex
        send = partial(self.client.publish, payload=payload, id=record_id, timeout=timeout_s)
        try:
            for queue in queues:
                to_queue = partial(
                    send,
                    priority=min(max(int(envelope.properties["priority"]), 0), _MAX_PRIORITY),
                    delay=_timing.delay_s(envelope) or None,
                    expires=_timing.lifetime_s(envelope),
                )
                declare = partial(self.declare_work_queue, queue)
                self._send(self.names.queue(queue), to_queue, declare)
            if shared_stream:
                # A worker sends events from its event loop, which must not wait for each.
                confirm = not self._is_event(envelope)
                to_shared = partial(send, key=envelope.routing_key or None, confirm=confirm)
                declare = partial(self._declare_shared_stream, shared_stream)
                self._send(shared_stream, to_shared, declare)
        except tenure.TenureError:
            self._note_failure(payload, record_id)
            raise

    def _route(self, envelope: Envelope) -> tuple[set[str], str | None]:
        """Return the work queues that get a message, and the shared stream, if one does."""
        exchange, key = envelope.exchange, envelope.routing_key
        if not exchange:
            return self._route_to_queue(key, envelope.is_task)
        if self._is_event(envelope):
            try:
                bindings = self.bindings.of(exchange, timeout_s=_EVENT_ROUTING_TIMEOUT_S)
            except tenure.Unavailable:
                bindings = self.bindings.last_known(exchange)
        elif not _matching_queues(bindings := self.bindings.of(exchange), key):
            bindings = self.bindings.of(exchange, fresh=True)  # A new binding must lose nothing.
        # Each temporary queue gets a copy, which for a task is right only if it is a broadcast.
        is_shared = not envelope.is_task or any(not each.queue for each in bindings)
        return _matching_queues(bindings, key), self.names.exchange(exchange) if is_shared else None

    def _route_to_queue(self, queue: str, is_task: bool) -> tuple[set[str], str | None]:
        if not is_task and is_reply_queue(queue) and self.names.queue(queue) not in self._declared:
            return set(), self.names.replies(queue)
        if self.temporary_queues.get(queue):
            raise unsupported(f"sending this to the temporary queue {queue!r}; make it durable")
        return {queue}, None

    def _is_event(self, envelope: Envelope) -> bool:
        return (
            self.exchange_types.get(envelope.exchange) == "topic"
            and envelope.properties.get("delivery_mode") == _TRANSIENT
            and not envelope.is_task
        )

    def _send(
        self, stream: str, send: Callable[[str], object], declare: Callable[[], None]
    ) -> None:
        """Declare the stream first: one that a publish created would lack its group and bounds."""
        if stream not in self._declared:
            declare()
        try:
            send(stream)
        except tenure.NotFound:
            declare()
            send(stream)

    def _declare_shared_stream(self, stream: str) -> None:
        declare_shared_stream(self.client, stream)
        self._note_declared(stream)

    def _note_declared(self, stream: str) -> None:
        if len(self._declared) >= _MAX_REMEMBERED:
            self._declared.clear()
        self._declared.add(stream)

    def _note_failure(self, payload: bytes, record_id: str) -> None:
        with self._lock:
            self._failed_ids[_digest(payload)] = record_id
            for digest in list(self._failed_ids)[:-_MAX_REMEMBERED]:
                self._failed_ids.pop(digest, None)


def _matching_queues(bindings: set[Binding], routing_key: str) -> set[str]:
    return {each.queue for each in bindings if each.queue and each.matches(routing_key)}


def _digest(payload: bytes) -> bytes:
    return hashlib.sha256(payload).digest()
