"""What the requests under way may hold together. Past that, a request is refused as BUSY.

A request holds its share until it is answered. So the budget for bodies also bounds the publishes
that wait for a stalled cluster.
"""

from collections import Counter
from functools import cache

from tenure._web import bounds
from tenure._web.problems import Problem
from tenure_proto._serving import open_files_limit, raise_open_files_limit
from tenure_proto.v1.refusal_pb2 import Refusal


@cache
def max_connections() -> int:
    """Callers get half of the open files. The rest are for refusals, and to reach the nodes."""
    raise_open_files_limit(2 * bounds.MAX_CONNECTIONS)
    return min(bounds.MAX_CONNECTIONS, open_files_limit() // 2)


class Capacity:
    def __init__(self, max_body_bytes: int) -> None:
        self.free_bytes = max(bounds.BODY_BUDGET_BYTES, 2 * max_body_bytes)
        self.free_requests = max_connections()
        self.free_waits = int(max_connections() * bounds.WAITING_SHARE)
        self.waits_per_token = int(max_connections() * bounds.WAITING_SHARE_PER_TOKEN)
        self.waits: Counter[str] = Counter()
        """By bearer token."""


class Share:
    """One request's part of the capacity, as a context manager. It is `scope["share"]`."""

    __slots__ = ("_body_bytes", "_capacity", "_waiting_token")

    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self._body_bytes = 0
        self._waiting_token: str | None = None

    def __enter__(self) -> "Share":
        if not self._capacity.free_requests:
            raise Problem(Refusal.BUSY, f"{max_connections():,} requests are under way here")
        self._capacity.free_requests -= 1
        return self

    def __exit__(self, *error: object) -> None:
        capacity, token = self._capacity, self._waiting_token
        capacity.free_requests += 1
        capacity.free_bytes += self._body_bytes
        if token is not None:
            capacity.free_waits += 1
            capacity.waits[token] -= 1
            if not capacity.waits[token]:
                del capacity.waits[token]

    def take_wait(self, token: str) -> None:
        """Count the request as a long poll or a subscription of this bearer token."""
        capacity = self._capacity
        if not capacity.free_waits:
            raise Problem(Refusal.BUSY, "this gateway has no room for more requests that wait")
        if token and (count := capacity.waits[token]) >= capacity.waits_per_token:
            raise Problem(Refusal.BUSY, f"this token has {count:,} requests that wait")
        capacity.free_waits -= 1
        capacity.waits[token] += 1
        self._waiting_token = token

    def grow_body(self, size_bytes: int) -> None:
        """Count only what has arrived, so that a declared length alone takes no room."""
        if size_bytes > bounds.SMALL_BODY_BYTES:
            if size_bytes - self._body_bytes > self._capacity.free_bytes:
                raise Problem(Refusal.BUSY, "this gateway has no room for another large body")
            self._capacity.free_bytes -= size_bytes - self._body_bytes
            self._body_bytes = size_bytes
