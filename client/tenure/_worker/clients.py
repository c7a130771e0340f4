"""The clients of one `Worker`: a new one for each run, and two that its tasks enqueue through."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import lru_cache
from os import PathLike
from typing import NamedTuple, TypeVar

from tenure._api.async_client import AsyncClient
from tenure._api.client import Client
from tenure._types import addresses

C = TypeVar("C", Client, AsyncClient)


class _Pair(NamedTuple):
    blocking: Client
    asynchronous: AsyncClient


class Clients:
    def __init__(
        self,
        address: str | Iterable[str] | None,
        token: str | None,
        tls: bool | None,
        tls_ca: str | PathLike[str] | None,
    ) -> None:
        self._addresses = None if address is None else addresses.parse(address)
        self._token, self._tls, self._tls_ca = token, tls, tls_ca
        self._pair_at = lru_cache(maxsize=1)(self._new_pair)

    def for_worker(self, address: str | None = None) -> Client:
        # The default is looked up here, so that the client stays put if it changes.
        return self._new(Client, address or self._addresses or addresses.default())

    def for_tasks(self) -> _Pair:
        """`--address` and the test fixture redirect these too, so jobs go where the worker runs."""
        return self._pair_at(addresses.override())

    def call_as_current(self, function: Callable[[], object]) -> object:
        """Call a function in which `current_client` gives one of these clients."""
        token = _current.set(self)
        try:
            return function()
        finally:
            _current.reset(token)

    def _new_pair(self, override: addresses.Override | None) -> _Pair:
        where = override.address if override else self._addresses
        if override and override.is_fixture:
            return _Pair(Client(where), AsyncClient(where))
        return _Pair(self._new(Client, where), self._new(AsyncClient, where))

    def _new(self, kind: type[C], where: str | list[str] | None) -> C:
        client = kind(where, token=self._token, tls=self._tls, tls_ca=self._tls_ca)
        return client._sharing_addresses()


_current: ContextVar[Clients | None] = ContextVar("clients", default=None)
_DEFAULT = Clients(None, None, None, None)


def current_client() -> Client:
    """In a background function, return the client that its worker's tasks enqueue through.

    Anywhere else it is one for the default address. It is shared, so do not close it.
    """
    return (_current.get() or _DEFAULT).for_tasks().blocking
