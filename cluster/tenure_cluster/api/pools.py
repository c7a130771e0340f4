"""A pool of bytes, from which connections claim room in turn.

A claim is granted while the pool is below its limit, whether or not it fits. So a large claim is
never starved by small ones, and a pool is over its limit by at most one claim that had to wait.
A connection that holds half of the pool is granted no more, so it cannot shut out the others.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from tenure_cluster.api.fair_queue import FairQueue


@dataclass(eq=False, slots=True)
class Claim:
    pool: "Pool"
    owner: Hashable
    size_bytes: int
    """0 after `release`."""
    wake: Callable[[], None]
    is_granted: bool = False

    def release(self) -> None:
        """Give back the room, or stop waiting for it. It may be called again."""
        self.pool.release(self)


class Pool:
    def __init__(self, limit_bytes: Callable[[], int]) -> None:
        self.used_bytes = 0
        self.held: Counter[Hashable] = Counter()
        """The bytes of each owner that has any."""
        self.waiting: FairQueue[Claim] = FairQueue()
        self._limit_bytes = limit_bytes

    @property
    def is_full(self) -> bool:
        return self.used_bytes >= self._limit_bytes()

    def has_room(self, owner: Hashable) -> bool:
        return not self.is_full and self._is_within_share(owner)

    def take(self, owner: Hashable, size_bytes: int) -> Claim:
        """Count bytes that are in memory already, even beyond the limit."""
        claim = Claim(self, owner, size_bytes, lambda: None)
        self._grant(claim)
        return claim

    def ask(self, owner: Hashable, size_bytes: int, wake: Callable[[], None]) -> Claim:
        """Claim room. Unless it is granted at once, `wake` is called when it is."""
        if self.has_room(owner):
            return self.take(owner, size_bytes)
        claim = Claim(self, owner, size_bytes, wake)
        self.waiting.push(owner, claim)
        return claim

    def release(self, claim: Claim) -> None:
        if not claim.is_granted:
            self.waiting.discard(claim.owner, claim)
            claim.size_bytes = 0
        elif claim.size_bytes:
            self.used_bytes -= claim.size_bytes
            self.held[claim.owner] -= claim.size_bytes
            if not self.held[claim.owner]:
                del self.held[claim.owner]
            claim.size_bytes = 0
            self._grant_waiting()

    def _grant_waiting(self) -> None:
        while (
            self.waiting.owners
            and not self.is_full
            and (claim := self.waiting.pop(self._is_within_share))
        ):
            self._grant(claim)
            claim.wake()

    def _is_within_share(self, owner: Hashable) -> bool:
        return 2 * self.held[owner] < self._limit_bytes()

    def _grant(self, claim: Claim) -> None:
        claim.is_granted = True
        if claim.size_bytes:
            self.used_bytes += claim.size_bytes
            self.held[claim.owner] += claim.size_bytes
