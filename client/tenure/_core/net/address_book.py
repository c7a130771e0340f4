"""Where a cluster's nodes were last listed, for a core that has not connected yet.

A client makes a new core after a fork, on another event loop, and when it is used after `close`.
By then all the nodes that it was given may have been replaced. So the book outlives the cores.
"""

from collections.abc import Sequence
from typing import NamedTuple

_MAX_CLUSTERS = 16


class Listing(NamedTuple):
    cluster_id: str = ""
    addresses: tuple[str, ...] = ()
    retired: tuple[str, ...] = ()
    """The given addresses whose nodes have been removed."""


class AddressBook(dict[tuple[str, ...], Listing]):
    """By the addresses that the user gave. Cores on several threads may share one."""

    def read(self, given: Sequence[str]) -> Listing:
        return self.get(tuple(given), Listing())

    def write(self, given: Sequence[str], listing: Listing) -> None:
        if tuple(given) not in self and len(self) >= _MAX_CLUSTERS:
            self.clear()
        self[tuple(given)] = listing
