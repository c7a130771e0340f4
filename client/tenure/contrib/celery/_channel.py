"""The AMQP methods that kombu calls. A channel owns its consumers and what they have delivered."""

import itertools
import math
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn, Protocol

from amqp import exceptions as amqp
from amqp.protocol import queue_declare_ok_t
from kombu.message import Message
from kombu.transport import base

import tenure
from tenure.contrib.celery import _work_queues
from tenure.contrib.celery._bindings import EXCHANGE_TYPES, Binding
from tenure.contrib.celery._broker import Broker, broker_for
from tenure.contrib.celery._deliveries import Consumer, Delivery, Settlement
from tenure.contrib.celery._envelope import Envelope
from tenure.contrib.celery._errors import as_kombu_errors, unsupported
from tenure.contrib.celery._names import GROUP
from tenure.contrib.celery._settings import Settings
from tenure.contrib.celery._temporary_queues import (
    TemporaryQueueConsumer,
    has_temporary_name,
    is_reply_queue,
)

_NEEDLESS_QUEUE_ARGUMENTS = frozenset(
    (
        *("x-max-priority", "x-expires", "x-queue-type", "x-queue-mode", "x-ha-policy"),
        *("x-quorum-initial-group-size", "x-queue-leader-locator"),
    )
)
"""These are ignored: every queue is replicated and on disk, has priorities, and never expires."""


class Connection(Protocol):
    """What a channel needs of its transport."""

    def wake(self) -> None: ...

    def close_channel(self, channel: Any) -> None: ...


class _Registration(NamedTuple):
    """What one `basic_consume` has set up."""

    consumer: Consumer
    callback: Callable[[Message], object]
    no_ack: bool


class Channel(base.StdChannel):
    def __init__(self, connection: Connection, settings: Settings, channel_id: int) -> None:
        self.connection: Connection | None = connection
        self.channel_id = channel_id
        self.no_ack_consumers: set[str] = set()
        self._settings = settings
        self._wake = connection.wake
        self._pid = os.getpid()
        self._prefetch = 0
        self._registrations: dict[str, _Registration] = {}
        """By consumer tag. The one that has waited longest for its turn is first."""
        self._unacked: dict[int, Delivery] = {}
        self._delivery_tags = itertools.count(1)

    @property
    def _broker(self) -> Broker:
        """It is looked up each time, since a forked child may publish on its parent's channel."""
        return broker_for(self._settings)

    @property
    def events(self) -> NoReturn:
        raise unsupported("on_return; a mandatory task that no queue gets raises instead")

    def close(self) -> None:
        connection, self.connection = self.connection, None
        if connection is None:
            return
        connection.close_channel(self)
        if self._pid == os.getpid():  # In a forked child, the messages are the parent's.
            for tag in list(self._registrations):
                self.basic_cancel(tag)
            with suppress(amqp.AMQPError):
                self._settle_all(Settlement.RELEASE)

    # Exchanges

    def exchange_declare(
        self, exchange: str, type: str = "direct", arguments: object = None, **_: object
    ) -> None:
        if type not in EXCHANGE_TYPES:
            raise unsupported(f"exchanges of type {type!r}, such as {exchange!r}")
        if arguments:
            raise unsupported(f"the arguments {arguments!r} of exchange {exchange!r}")
        self._broker.exchange_types[exchange] = type

    @as_kombu_errors()
    def exchange_delete(self, exchange: str, if_unused: bool = False, **_: object) -> None:
        bindings = self._broker.bindings
        if if_unused and any(each.queue for each in bindings.of(exchange, fresh=True)):
            raise amqp.PreconditionFailed(f"exchange {exchange!r} is in use")
        bindings.remove(exchange=exchange)

    def exchange_bind(self, *_: object, **__: object) -> None:
        raise unsupported("binding one exchange to another")

    exchange_unbind = exchange_bind

    # Queues

    def prepare_queue_arguments(self, arguments: dict[str, Any] | None, **named: Any) -> Any:
        return _to_amqp_arguments(arguments or {}, **named)

    @as_kombu_errors()
    def queue_declare(
        self,
        queue: str = "",
        passive: bool = False,
        exclusive: bool = False,
        auto_delete: bool = False,
        arguments: dict[str, Any] | None = None,
        **_: object,
    ) -> Any:
        broker, arguments = self._broker, dict(arguments or {})
        queue = queue or str(uuid.uuid4())
        temporary = broker.temporary_queues.get(queue)
        if not passive:
            is_short_lived = exclusive or auto_delete or "x-expires" in arguments
            if is_short_lived and has_temporary_name(queue):
                ttl_s = arguments.pop("x-message-ttl", math.inf) / 1000
                _check_arguments(queue, arguments)
                temporary = broker.temporary_queues.declare(queue, ttl_s)
            else:
                _check_arguments(queue, arguments)
                broker.declare_work_queue(queue)
        if temporary:
            return queue_declare_ok_t(queue, temporary.size(), len(temporary.consumers))
        ledger = broker.client.ledger(broker.names.queue(queue), GROUP)
        return queue_declare_ok_t(queue, ledger.ready, ledger.consumers)

    @as_kombu_errors()
    def queue_bind(
        self,
        queue: str,
        exchange: str,
        routing_key: str = "",
        arguments: object = None,
        **_: object,
    ) -> None:
        if arguments:
            raise unsupported(f"the binding arguments {arguments!r} of queue {queue!r}")
        broker, binding = self._broker, self._binding(queue, exchange, routing_key)
        if temporary := broker.temporary_queues.get(queue):
            broker.temporary_queues.bind(temporary, binding)
            if binding.exchange_type != "direct":
                broker.bindings.add(binding._replace(key="", queue=""))
        else:
            broker.bindings.add(binding)

    @as_kombu_errors()
    def queue_unbind(self, queue: str, exchange: str, routing_key: str = "", **_: object) -> None:
        broker = self._broker
        if temporary := broker.temporary_queues.get(queue):
            broker.temporary_queues.unbind(temporary, self._binding(queue, exchange, routing_key))
        else:
            broker.bindings.remove(queue=queue, exchange=exchange, key=routing_key or "")

    @as_kombu_errors()
    def queue_purge(self, queue: str, **_: object) -> int:
        broker = self._broker
        if temporary := broker.temporary_queues.get(queue):
            return temporary.purge()
        return broker.client.purge(broker.names.queue(queue), GROUP)

    @as_kombu_errors()
    def queue_delete(
        self, queue: str, if_unused: bool = False, if_empty: bool = False, **_: object
    ) -> None:
        broker = self._broker
        if temporary := broker.temporary_queues.get(queue):
            broker.temporary_queues.delete(temporary)
            return
        stream = broker.names.queue(queue)
        with suppress(tenure.NotFound):
            ledger = broker.client.ledger(stream, GROUP)
            if if_unused and ledger.consumers:
                raise amqp.PreconditionFailed(f"queue {queue!r} is in use")
            if if_empty and ledger.ready + ledger.delayed + ledger.inflight:
                raise amqp.PreconditionFailed(f"queue {queue!r} is not empty")
            broker.client.delete_stream(stream)
        broker.bindings.remove(queue=queue)

    def _binding(self, queue: str, exchange: str, routing_key: str | None) -> Binding:
        if (exchange_type := self._broker.exchange_types.get(exchange)) is None:
            raise amqp.NotFound(f"declare exchange {exchange!r} before binding {queue!r} to it")
        return Binding(exchange, exchange_type, routing_key or "", queue)

    # Publishing

    def prepare_message(
        self,
        body: str | bytes,
        priority: int | None = None,
        content_type: str | None = None,
        content_encoding: str | None = None,
        headers: dict[str, Any] | None = None,
        properties: dict[str, Any] | None = None,
    ) -> Envelope:
        if isinstance(body, str):
            body = body.encode(content_encoding or "utf-8")
        properties = {"priority": priority or 0, **(properties or {})}
        return Envelope(body, content_type, content_encoding, headers or {}, properties)

    @as_kombu_errors()
    def basic_publish(
        self,
        message: Envelope,
        exchange: str | None = "",
        routing_key: str | None = "",
        mandatory: bool = False,
        immediate: bool = False,
        timeout: float | None = None,
        confirm_timeout: float | None = None,
    ) -> None:
        if immediate:
            raise unsupported("immediate publishes")
        message.exchange, message.routing_key = exchange or "", routing_key or ""
        self._broker.publish(message, mandatory=mandatory, timeout_s=confirm_timeout or timeout)

    # Consuming

    @as_kombu_errors()
    def basic_qos(
        self, prefetch_size: int = 0, prefetch_count: int = 0, apply_global: bool = False
    ) -> None:
        """The count applies to each consumer by itself, including those that have started."""
        if prefetch_size:
            raise unsupported("a prefetch in bytes")
        self._prefetch = prefetch_count
        for registration in list(self._registrations.values()):
            registration.consumer.set_prefetch(prefetch_count)

    @as_kombu_errors()
    def basic_consume(
        self,
        queue: str,
        no_ack: bool,
        callback: Callable[[Message], object],
        consumer_tag: str = "",
        arguments: object = None,
        **_: object,
    ) -> str:
        if arguments:
            raise unsupported(f"the consumer arguments {arguments!r} of queue {queue!r}")
        broker, tag = self._broker, consumer_tag or uuid.uuid4().hex
        if no_ack and is_reply_queue(queue):  # `rpc://` consumes without declaring.
            broker.temporary_queues.declare(queue)
        consumer: Consumer
        if temporary := broker.temporary_queues.get(queue):
            consumer = TemporaryQueueConsumer(broker.temporary_queues, temporary, self._wake)
        else:
            consumer = _work_queues.WorkQueueConsumer(
                broker.client, broker.names.queue(queue), self._settings, self._prefetch, self._wake
            )
        self._registrations[tag] = _Registration(consumer, callback, no_ack)
        if no_ack:
            self.no_ack_consumers.add(tag)
        self._wake()
        return tag

    def basic_cancel(self, consumer_tag: str) -> None:
        self.no_ack_consumers.discard(consumer_tag)
        registration = self._registrations.pop(consumer_tag, None)
        if registration and self._pid == os.getpid():
            registration.consumer.cancel()

    @as_kombu_errors()
    def basic_get(self, queue: str, no_ack: bool = False) -> Message | None:
        broker = self._broker
        if temporary := broker.temporary_queues.get(queue):
            delivery = temporary.take()
        else:
            delivery = _work_queues.get(broker.client, broker.names.queue(queue))
        return delivery and self._hand_out(delivery, no_ack, {})

    def deliver_one(self) -> bool:
        """Give one message to its callback, if any has arrived. The queues take turns."""
        for tag, registration in list(self._registrations.items()):
            if delivery := registration.consumer.take():
                if self._registrations.pop(tag, None):
                    self._registrations[tag] = registration
                message = self._hand_out(delivery, registration.no_ack, {"consumer_tag": tag})
                registration.callback(message)
                return True
        return False

    def _hand_out(self, delivery: Delivery, no_ack: bool, info: dict[str, Any]) -> Message:
        envelope, tag = delivery.envelope, next(self._delivery_tags)
        if no_ack:
            delivery.settle(Settlement.ACK)
        else:
            self._unacked[tag] = delivery
        info.update(
            exchange=envelope.exchange,
            routing_key=envelope.routing_key,
            redelivered=delivery.redelivered,
        )
        return _Message(
            envelope.body,
            delivery_tag=tag,
            content_type=envelope.content_type,
            content_encoding=envelope.content_encoding,
            delivery_info=info,
            properties=envelope.properties,
            headers=envelope.headers,
            channel=self,
        )

    # Settling

    def basic_ack(self, delivery_tag: int, multiple: bool = False) -> None:
        if multiple:
            self._settle_all(Settlement.ACK, before=delivery_tag)
        self._settle(delivery_tag, Settlement.ACK)

    def basic_reject(self, delivery_tag: int, requeue: bool = False) -> None:
        self._settle(delivery_tag, Settlement.REQUEUE if requeue else Settlement.REJECT)

    def basic_recover(self, requeue: bool = False) -> None:
        if not requeue:
            raise unsupported("recovering without requeue")
        self._settle_all(Settlement.RELEASE)

    def flow(self, active: bool) -> None:
        raise unsupported("flow control; cancel the consumer instead")

    def _settle_all(self, settlement: Settlement, before: float = math.inf) -> None:
        for tag in list(self._unacked):
            if tag < before:
                self._settle(tag, settlement)

    def _settle(self, delivery_tag: int, settlement: Settlement) -> None:
        if delivery := self._unacked.pop(delivery_tag, None):
            with as_kombu_errors():
                delivery.settle(settlement)
        elif self.connection is None:
            raise amqp.RecoverableConnectionError("the message went back when its channel closed")


def _check_arguments(queue: str, arguments: dict[str, Any]) -> None:
    if refused := arguments.keys() - _NEEDLESS_QUEUE_ARGUMENTS:
        raise unsupported(f"the argument {min(refused)!r} of queue {queue!r}")


# kombu's type stubs lack the first, and give the second a narrower signature than it has.
_to_amqp_arguments: Any = base.to_rabbitmq_queue_arguments  # type: ignore[attr-defined]
_Message: Callable[..., Message] = Message
