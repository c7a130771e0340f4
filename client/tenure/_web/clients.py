"""A client of the cluster for each bearer token.

A connection carries one token, so the nodes check every request against its own caller's rights,
and nothing that a client has cached serves another caller. Requests with the same token share a
client, which batches their writes.
"""

from dataclasses import dataclass
from types import TracebackType

from tenure._api.async_client import AsyncClient
from tenure._types.errors import PermissionDenied
from tenure._web.options import Options
from tenure._web.problems import Problem
from tenure_proto.v1.refusal_pb2 import Refusal

MAX_CLIENTS = 256
_MAX_TOKEN_LENGTH = 1024


@dataclass(slots=True)
class _Shared:
    client: AsyncClient
    borrowers: int = 0


class Clients:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._by_token: dict[str, _Shared] = {}
        """The least recently borrowed first."""

    def borrow(self, token: str) -> "_Loan":
        """Return a context manager that gives the token's client. An empty token is none."""
        return _Loan(self, token)

    async def close(self) -> None:
        while self._by_token:
            await self._by_token.popitem()[1].client.close()

    def _take(self, token: str) -> _Shared:
        shared = self._by_token.pop(token) if token in self._by_token else self._make(token)
        self._by_token[token] = shared
        shared.borrowers += 1
        return shared

    def _give_back(self, token: str, shared: _Shared, error: BaseException | None) -> None:
        shared.borrowers -= 1
        is_unknown = (
            isinstance(error, PermissionDenied) and error._refusal == Refusal.UNAUTHENTICATED
        )
        # Otherwise guessed tokens would push the good ones out.
        if is_unknown and not shared.borrowers:
            self._drop(token)

    def _make(self, token: str) -> _Shared:
        if len(token) > _MAX_TOKEN_LENGTH or not (token.isascii() and token.isprintable()):
            raise Problem(Refusal.UNAUTHENTICATED, "the token is not one that Tenure gave out")
        if len(self._by_token) >= MAX_CLIENTS:
            idle = (each for each, shared in self._by_token.items() if not shared.borrowers)
            if (oldest := next(idle, None)) is None:
                raise Problem(Refusal.BUSY, f"{MAX_CLIENTS} tokens are in use at this gateway")
            self._drop(oldest)
        options = self._options
        # The token is never None, which would stand for the gateway's own $TENURE_TOKEN.
        return _Shared(
            AsyncClient(
                options.address,
                timeout=options.timeout_s,
                token=token,
                tls=options.tls,
                tls_ca=options.tls_ca,
            )
        )

    def _drop(self, token: str) -> None:
        if shared := self._by_token.pop(token, None):
            shared.client._disconnect()


class _Loan:
    __slots__ = ("_clients", "_shared", "_token")

    def __init__(self, clients: Clients, token: str) -> None:
        self._clients = clients
        self._token = token

    def __enter__(self) -> AsyncClient:
        self._shared = self._clients._take(self._token)
        return self._shared.client

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._clients._give_back(self._token, self._shared, error)
