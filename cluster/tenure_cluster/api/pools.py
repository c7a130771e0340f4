"""A pool of bytes, from which connections claim room.

A claim is granted while the pool is below its limit, whether or not it fits. So a large claim is
never starved by small ones, and a pool is over its limit by at most one claim that had to wait.
A connection that holds half of the pool is granted no more, so it cannot shut out the others.

Whenever a claim waits, the pool is full or the claim's owner holds half of it.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from tenure_cluster.api.fair_queue import FairQueue


@dataclass(eq=False, slots=True)
class Claim:
    pool: "Pool"
    owner: Hashable
    size_bytes: int = 0
    """The room that it holds or waits for. 0 after `release`."""
    is_granted: bool = True
    wake: Callable[[], None] = lambda: None

    def resize(self, size_bytes: int) -> None:
        """Have a granted claim hold this much instead, even beyond the pool's limit."""
        pool, change = self.pool, size_bytes - self.size_bytes
        self.size_bytes = size_bytes
        pool.used_bytes += change
        if held_bytes := pool.held.pop(self.owner, 0) + change:
            pool.held[self.owner] = held_bytes
        if change < 0 and pool.waiting.owners:
            pool.grant_waiting()

    def release(self) -> None:
        """Give back the room, or stop waiting for it. It may be called again."""
        if self.is_granted:
            self.resize(0)
        else:
            self.pool.waiting.discard(self.owner, self)
            self.size_bytes = 0


class Pool:
    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.used_bytes = 0
        self.held: dict[Hashable, int] = {}
        """The bytes of each owner that has any."""
        self.waiting: FairQueue[Claim] = FairQueue()

    @property
    def is_full(self) -> bool:
        return self.used_bytes >= self.limit_bytes

    def has_room(self, owner: Hashable) -> bool:
        return self.used_bytes < self.limit_bytes and 2 * self.held.get(owner, 0) < self.limit_bytes

    def set_limit(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.grant_waiting()

    def take(self, owner: Hashable, size_bytes: int) -> Claim:
        """Count bytes that are in memory already, even beyond the limit."""
        claim = Claim(self, owner)
        claim.resize(size_bytes)
        return claim

    def ask(self, owner: Hashable, size_bytes: int, wake: Callable[[], None]) -> Claim:
        """Claim room. Unless it is granted at once, `wake` is called when it is."""
        if self.has_room(owner):
            return self.take(owner, size_bytes)
        claim = Claim(self, owner, size_bytes, is_granted=False, wake=wake)
        self.waiting.push(owner, claim)
        return claim

    def grant_waiting(self) -> None:
        while not self.is_full and (claim := self.waiting.pop(self.has_room)):
            size_bytes, claim.size_bytes, claim.is_granted = claim.size_bytes, 0, True
            claim.resize(size_bytes)
            claim.wake()
