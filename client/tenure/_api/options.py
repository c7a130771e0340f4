"""What the two clients have in common: their options, and how a call becomes a method."""

import inspect
import os
import socket
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from random import Random
from typing import Any, Self, TypeVar

from tenure._core.consume.receiver import Process
from tenure._core.core import CLOSE_S, HASTY_CLOSE_S, Core
from tenure._core.net.address_book import AddressBook
from tenure._core.publish.unsent import MAX_UNSENT_BYTES
from tenure._core.transport import Transport
from tenure._io.credentials import CredentialOptions
from tenure._types import addresses, arguments
from tenure._types.arguments import Duration
from tenure._types.outgoing import JobOptions
from tenure._types.records import Action, Message
from tenure_proto import limits

Method = TypeVar("Method", bound=Callable[..., Any])

NOT_ENTERED = "consume() and subscribe() are context managers: iterate inside their block"
ENTERED_TWICE = "this iterator has been started already; make the call again for a new one"

shared_address_book = AddressBook()
"""The one book of all the clients that a worker or a gateway makes as it needs them."""

_clients: weakref.WeakSet["ClientBase"] = weakref.WeakSet()


class PublishOptions(JobOptions, total=False):
    """The keywords of `publish`, for the overloads that say what `confirm` makes it return."""

    json: Any
    timeout: Duration | None


class ClientBase(ABC):
    def __init__(
        self,
        address: str | Iterable[str] | None = None,
        *,
        timeout: Duration = 30,
        token: str | None = None,
        tls: bool | None = None,
        tls_ca: str | os.PathLike[str] | None = None,
        max_unsent_bytes: int = MAX_UNSENT_BYTES,
    ) -> None:
        """Make a client. It connects on its first call.

        `address` is `HOST:PORT`, or several with commas between; any one node is enough. The
        default is `$TENURE_ADDRESS`, else `localhost:7400`. `timeout` is each call's default.

        `token` is the bearer token for a secured cluster. `tls_ca` is a PEM file of the
        authorities to trust, and turns TLS on; `tls=True` alone trusts the public ones. They
        default to `$TENURE_TOKEN`, `$TENURE_TLS_CA` and `$TENURE_TLS`.

        Past `max_unsent_bytes` of waiting publishes, those to a stalled stream raise `Unavailable`.
        """
        self._credentials = CredentialOptions(token, tls, tls_ca)
        self._addresses = None if address is None else addresses.parse(address)
        self._timeout_s = arguments.seconds("timeout", timeout)
        self._max_unsent_bytes = arguments.integer(
            "max_unsent_bytes", max_unsent_bytes, 1, arguments.MAX_INT64
        )
        self._address_book = AddressBook()
        self._forget_drivers()
        _clients.add(self)
        if address is None:
            addresses.watch_default(self._disconnect)

    def __repr__(self) -> str:
        address = ",".join(self._addresses) if self._addresses else None
        return f"tenure.{type(self).__name__}({address!r})"

    @abstractmethod
    def _forget_drivers(self) -> None:
        """Drop the drivers without closing them. In a forked child they are the parent's."""

    @abstractmethod
    def _disconnect(self) -> None: ...

    @abstractmethod
    def _settle(
        self, message: Message, action: Action, confirm: bool, timeout: Duration | None
    ) -> object: ...

    def _sharing_addresses(self) -> Self:
        """Use `shared_address_book`, to find the cluster even if the given nodes are all gone."""
        self._address_book = shared_address_book
        return self

    def _make_core(self, transport: Transport) -> Core:
        given = self._addresses or addresses.default()
        # The reference is weak so that a client which nobody closes can still be collected.
        settler = weakref.WeakMethod(self._settle)
        process = Process(limits.cut_reason(socket.gethostname()), os.getpid())
        return Core(
            transport,
            given,
            Random(),
            self._timeout_s,
            settler,
            self._max_unsent_bytes,
            process,
            time.time,
            self._address_book,
        )

    def _close_timeout_s(
        self, timeout: Duration | None, error: BaseException | None = None
    ) -> float:
        if timeout is not None:
            return arguments.seconds_left("timeout", timeout)
        interrupted = error is not None and not isinstance(error, Exception)
        return min(self._timeout_s, HASTY_CLOSE_S if interrupted else CLOSE_S)


def named_after(call: Callable[..., Any], method: Method) -> Method:
    """Give a method the name, docstring and parameters of the call that it runs."""
    signature = inspect.signature(call)
    itself = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    method.__name__ = method.__qualname__ = call.__name__
    method.__doc__ = call.__doc__
    method.__signature__ = inspect.Signature([itself, *signature.parameters.values()])  # type: ignore[attr-defined]
    return method


def _after_fork() -> None:
    for client in list(_clients):
        client._forget_drivers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
