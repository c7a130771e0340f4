"""A connection as kombu sees it: a set of channels, and a way to wait for their messages.

Messages arrive on the client's threads, but Celery's callbacks must run on the thread that drains
the connection. So each arrival only wakes that thread: by an event if it is blocked in
`drain_events`, and by a byte on a socket if it is in the worker's event loop. Nothing polls.
"""

import itertools
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from amqp import exceptions as amqp
from kombu.transport import TRANSPORT_ALIASES, base

from tenure.contrib.celery._bindings import EXCHANGE_TYPES
from tenure.contrib.celery._broker import broker_for
from tenure.contrib.celery._channel import Channel
from tenure.contrib.celery._errors import as_kombu_errors
from tenure.contrib.celery._settings import SCHEME, Settings

_MAX_TURN_S = 0.02
"""How long deliveries may go on before the event loop gets back to its timers and its pool.

A count would not do, since under the solo pool a delivery lasts as long as its task.
"""

# When kombu moves on to the next of several URLs, it finds the transport by the URL's scheme.
TRANSPORT_ALIASES[SCHEME] = "tenure.contrib.celery:Transport"


class Transport(base.Transport):
    """The kombu transport that `broker_transport` names. Programs do not call it themselves."""

    driver_type = driver_name = SCHEME
    implements = base.Transport.implements.extend(
        asynchronous=True, exchange_type=frozenset(EXCHANGE_TYPES)
    )
    connection_errors = (amqp.ConnectionError,)
    recoverable_connection_errors = (amqp.RecoverableConnectionError,)
    channel_errors = (amqp.ChannelError,)
    recoverable_channel_errors = ()

    def __init__(self, client: Any, **kwargs: Any) -> None:
        super().__init__(client, **kwargs)
        # kombu parses the URL because the class says that it cannot. It asks the instance whether
        # to call `as_uri`, without which the logs would show the import path as the scheme.
        self.can_parse_url = True
        self._settings = Settings.of(client)
        self._connect_timeout_s = client.connect_timeout
        self._pid = os.getpid()
        self._channels: list[Channel] = []
        """The one that has waited longest for its turn is first."""
        self._channel_ids = itertools.count(1)
        self._woken = threading.Event()
        self._loop: Any = None
        self._sockets: tuple[socket.socket, socket.socket] | None = None
        """The end that the event loop reads, and the one that wakes it."""
        _enable_mingle_and_gossip()

    def driver_version(self) -> str:
        return version("tenure")

    def as_uri(self, uri: str, include_password: bool = False, mask: str = "**") -> str:
        settings = self._settings
        token = f":{settings.token if include_password else mask}@" if settings.token else ""
        urls = (f"{SCHEME}://{token}{each}/{settings.namespace}" for each in settings.addresses)
        return ";".join(urls) or f"{SCHEME}://{token}/{settings.namespace}"

    @as_kombu_errors()
    def establish_connection(self) -> "Transport":
        broker_for(self._settings).client.status(timeout=self._connect_timeout_s)
        return self

    def close_connection(self, connection: object) -> None:
        for channel in self._channels.copy():
            channel.close()
        self.unregister_from_event_loop(connection, self._loop)

    def create_channel(self, connection: object) -> Channel:
        channel = Channel(self, self._settings, next(self._channel_ids))
        self._channels.append(channel)
        return channel

    def close_channel(self, channel: Any) -> None:
        with suppress(ValueError):
            self._channels.remove(channel)

    def qos_semantics_matches_spec(self, connection: object) -> bool:
        """Saying no tells Celery that a change of the prefetch reaches a running consumer."""
        return False

    def drain_events(self, connection: object, timeout: float | None = None, **_: Any) -> None:
        """Deliver one message. kombu counts the calls when it collects a number of replies."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            self._woken.clear()
            if self._deliver_one():
                return
            if not self._woken.wait(None if deadline is None else deadline - time.monotonic()):
                raise TimeoutError("no message has arrived")

    def register_with_event_loop(self, connection: object, loop: Any) -> None:
        self.unregister_from_event_loop(connection, self._loop)
        self._loop, self._sockets = loop, socket.socketpair()
        for end in self._sockets:
            end.setblocking(False)
        loop.add_reader(self._sockets[0], self._on_readable, self._sockets[0])
        self._wake_loop()

    def unregister_from_event_loop(self, connection: object, loop: Any) -> None:
        sockets, self._sockets = self._sockets, None
        if sockets is None:
            return
        if self._pid == os.getpid():  # A forked child shares its parent's epoll.
            loop.remove(sockets[0])
        for end in sockets:
            end.close()

    def wake(self) -> None:
        """Any thread calls this once it has something to deliver."""
        if not self._woken.is_set():
            self._woken.set()
            self._wake_loop()

    def _wake_loop(self) -> None:
        if sockets := self._sockets:
            with suppress(OSError):  # It is full, and so readable, or has just been closed.
                sockets[1].send(b"\0")

    def _on_readable(self, reader: socket.socket) -> None:
        with suppress(BlockingIOError):
            reader.recv(4096)
        self._woken.clear()
        may_have_more, ends_at = True, time.monotonic() + _MAX_TURN_S
        try:
            while may_have_more and time.monotonic() < ends_at:
                may_have_more = self._deliver_one()
        finally:
            if may_have_more:
                self._wake_loop()

    def _deliver_one(self) -> bool:
        for channel in self._channels.copy():
            if channel.deliver_one():
                if channel in self._channels:
                    self._channels.remove(channel)
                    self._channels.append(channel)
                return True
        return False


def _enable_mingle_and_gossip() -> None:
    """Celery runs these steps only for the transports that they list.

    Mingle is how a new worker learns which tasks were revoked. A worker has imported both steps by
    the time that they ask for a transport, and other programs need neither.
    """
    if steps := sys.modules.get("celery.worker.consumer"):
        for name in ("Mingle", "Gossip"):
            if step := getattr(steps, name, None):
                step.compatible_transports = {*step.compatible_transports, SCHEME}
