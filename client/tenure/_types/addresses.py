"""The addresses that a client connects to: those it was given, or else the default."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple
from weakref import WeakMethod

from tenure._types.arguments import wrong_type
from tenure._types.errors import InvalidArgument
from tenure_proto._addresses import split_address

_DEFAULT_PORT = 7400


class Override(NamedTuple):
    """It takes the place of TENURE_ADDRESS, and of a worker's own address for its tasks."""

    address: str
    is_fixture: bool = False
    """The test fixture's node takes no credentials. Otherwise it is `tenure worker --address`."""


_override: Override | None = None
_watchers: set[WeakMethod[Callable[[], None]]] = set()


def parse(address: str | Iterable[str], what: str = "the address") -> list[str]:
    """Return each address as HOST:PORT. A string may hold several, separated by commas."""
    parts = [address] if isinstance(address, str) else address
    if not isinstance(parts, Iterable) or isinstance(parts, bytes):
        raise wrong_type(what, "a str such as 'localhost:7400'", address)
    texts = list(filter(None, map(str.strip, ",".join(parts).split(","))))
    if not texts:
        raise InvalidArgument(f"{what} is empty; give HOST:PORT, or several with commas")
    return [_with_port(text, what) for text in texts]


def of_node(address: str) -> str:
    """Return one node's address as HOST:PORT."""
    if not isinstance(address, str):
        raise wrong_type("the node's address", "a str such as 'node-d:7400'", address)
    return _with_port(address.strip(), "the node's address")


def _with_port(text: str, what: str) -> str:
    with suppress(ValueError):
        address = split_address(text, _DEFAULT_PORT)
        if address.port != 0:  # A server can listen on "any port", but nobody can dial it.
            return str(address)
    raise InvalidArgument(f"{what} has {text!r}, which is not HOST:PORT")


def default() -> list[str]:
    address = _override.address if _override else os.environ.get("TENURE_ADDRESS", "").strip()
    return parse(address or "localhost", "TENURE_ADDRESS")


def override() -> Override | None:
    return _override


def watch_default(method: Callable[[], None]) -> None:
    """Call a bound method whenever `pointed_at` changes the default, while its object lives."""
    _watchers.add(WeakMethod(method, _watchers.discard))


@contextmanager
def pointed_at(address: str) -> Iterator[None]:
    """Make this the default address for a while, even for clients that are already connected."""
    previous = _override
    set_override(Override(address, is_fixture=True))
    try:
        yield
    finally:
        set_override(previous)


def set_override(value: Override | None) -> None:
    global _override
    _override = value
    for watcher in list(_watchers):
        if method := watcher():
            method()
