"""A client of the cluster for each bearer token.

A connection carries one token, so the nodes check every request against its own caller's rights,
and nothing that a client has cached serves another caller. Requests with the same token share a
client, which batches their writes.

Anyone can send a token, and its client dials the nodes. So a client is unproven until a node has
answered it, and only a few unproven ones are kept. So guessed tokens evict only each other.

The nodes that the gateway was started with may all have been replaced since. So the clients share
what they know of the nodes' addresses.
"""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass

from tenure._api.async_client import AsyncClient
from tenure._io.credentials import CredentialOptions
from tenure._types import addresses
from tenure._types.errors import TenureError
from tenure._web import bounds
from tenure._web.options import Options
from tenure._web.problems import Problem
from tenure_proto.v1.refusal_pb2 import Refusal

_MAX_TOKEN_LENGTH = 1024


@dataclass(slots=True)
class _SharedClient:
    client: AsyncClient
    borrowers: int = 0

    def is_proven(self) -> bool:
        """A node tells the cluster's id only to a token that it accepts."""
        return any(driver.core.cluster.id for driver in self.client._drivers.values())


class Clients:
    def __init__(self, options: Options) -> None:
        # A client would find these mistakes only at its first call.
        CredentialOptions("", options.tls, options.tls_ca).load()
        self._addresses = (
            addresses.default() if options.address is None else addresses.parse(options.address)
        )
        self._options = options
        self._by_token: dict[str, _SharedClient] = {}
        """The least recently borrowed first."""

    def borrow(self, token: str) -> "_Loan":
        """Return a context manager that gives the token's client. Pass "" for no token."""
        return _Loan(self, token)

    async def connect(self) -> None:
        """Begin to follow the nodes before any request comes. A secured cluster refuses this."""
        with self.borrow("") as client, suppress(TenureError):
            await client.status(timeout=math.inf)

    async def close(self) -> None:
        await asyncio.gather(*(shared.client.close() for shared in self._by_token.values()))

    def _take(self, token: str) -> _SharedClient:
        shared = self._by_token.pop(token) if token in self._by_token else self._make(token)
        self._by_token[token] = shared
        shared.borrowers += 1
        return shared

    def _make(self, token: str) -> _SharedClient:
        if len(token) > _MAX_TOKEN_LENGTH or not (token.isascii() and token.isprintable()):
            raise Problem(Refusal.UNAUTHENTICATED, "the token is not one that Tenure gave out")
        if token:  # Health checks have none, and must never be refused for lack of room.
            self._make_room()
        options = self._options
        # The token is never None, which would stand for the gateway's own $TENURE_TOKEN.
        return _SharedClient(
            AsyncClient(
                self._addresses,
                timeout=options.timeout_s,
                token=token,
                tls=options.tls,
                tls_ca=options.tls_ca,
            )._sharing_addresses()
        )

    def _make_room(self) -> None:
        tokens = list(filter(None, self._by_token))
        unproven = [each for each in tokens if not self._by_token[each].is_proven()]
        if len(unproven) >= bounds.MAX_UNPROVEN_CLIENTS:
            self._drop_one(unproven, "wait for the cluster's first answer")
        elif len(tokens) >= bounds.MAX_CLIENTS:
            self._drop_one(unproven + tokens, "are in use")

    def _drop_one(self, tokens: list[str], state: str) -> None:
        """Close the first of these that nobody has borrowed."""
        idle = next((each for each in tokens if not self._by_token[each].borrowers), None)
        if idle is None:
            raise Problem(Refusal.BUSY, f"{len(set(tokens))} other tokens {state} at this gateway")
        self._by_token.pop(idle).client._disconnect()


class _Loan:
    __slots__ = ("_clients", "_shared", "_token")

    def __init__(self, clients: Clients, token: str) -> None:
        self._clients = clients
        self._token = token

    def __enter__(self) -> AsyncClient:
        self._shared = self._clients._take(self._token)
        return self._shared.client

    def __exit__(self, *error: object) -> None:
        self._shared.borrowers -= 1
