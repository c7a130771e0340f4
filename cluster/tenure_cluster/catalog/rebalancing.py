"""Evens out the shards that nodes hold, with the fewest moves.

This is a minimum-cost flow with convex costs, solved by the primal-dual method. Think of a market.
Every node has a price, at first 0. To be on a node, a shard pays that price, and 1 more if that
takes a move. The invariant is that

    each shard is on the cheapest set of nodes that the zone rule allows.

So no other placement with the same load on each node has fewer moves: it would pay the same in
prices, and be cheaper. A shard is therefore only passed between nodes that cost it the same. Such
passes form paths: a gives a shard to b, b gives another to c, and only the loads of a and c change.
The moves then grow by exactly the price of a less that of c.

A path is worth taking if it makes the loads more even, or leaves them as even and saves moves. One
number tells both. With

    pressure = load * _WEIGHT - price

a path is worth taking if the pressure falls along it by more than _WEIGHT. Each round searches from
the nodes under the highest pressure, and ends in one of three ways:

- It finds such a path, and the shards are passed along it.
- The nodes that it reached could pass a shard to others, but the shard would pay more. Their prices
  rise by 1. Costs are whole numbers, so this at most makes a tie, and the invariant holds.
- The nodes that it reached can pass nothing to others at any price. They are done.

When no two pressures differ by more than _WEIGHT, no path is worth taking. With convex costs, a
placement that no path improves is the best of all.

A set of shards is an int with a bit for each, so one step of a search considers all shards at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

# More than any price, so that evenness comes before the number of moves.
_WEIGHT = 1 << 24
_ALL_SHARDS = -1


@dataclass(eq=False, slots=True)
class Zone:
    # The shards with one more replica here than the zone's share. Only those may change zones.
    extra: int = 0


@dataclass(eq=False, slots=True)
class Holder:
    """A node, and its sets of shards."""

    name: str
    zone: Zone
    allowed: int = _ALL_SHARDS
    # What it held before the plan, and so can hold without a move.
    had: int = 0
    # What it led before the plan. Where all else is equal, it gives these away last.
    led: int = 0
    holds: int = 0
    price: int = 0
    pressure: int = 0

    def load(self) -> int:
        return self.holds.bit_count()

    def take(self, shard_bit: int) -> None:
        self.holds |= shard_bit
        self.pressure += _WEIGHT

    def drop(self, shard_bit: int) -> None:
        self.holds &= ~shard_bit
        self.pressure -= _WEIGHT

    def raise_price(self) -> None:
        self.price += 1
        self.pressure -= 1


class _Pass(NamedTuple):
    """A step of a path: any one of `shards` can go from `giver` to `taker`."""

    giver: Holder
    taker: Holder
    shards: int


def rebalance(holders: Sequence[Holder], shards: int) -> list[list[str]]:
    """Even out the holders, and return the names of each shard's.

    Each shard must start within the zone rule, on as many of the nodes that had it as it can.
    """
    active = list(holders)
    while active:
        active.sort(key=attrgetter("pressure"))
        if active[-1].pressure - active[0].pressure <= _WEIGHT:
            break
        path, reached, others = _search(active)
        if path:
            for step in path:
                _carry_out(step)
        elif any(_passable(giver, taker) for giver in reached for taker in others):
            for holder in reached:
                holder.raise_price()
        else:
            active = others
    return _names_by_shard(holders, shards)


def _search(by_pressure: Sequence[Holder]) -> tuple[list[_Pass], list[Holder], list[Holder]]:
    """Return a path worth taking, or else no path, the nodes that were reached, and the others.

    The search is breadth first. A path with no shortcut keeps the zone rule even if it passes one
    shard twice: if two of its passes clashed, the first's giver could pass to the second's taker.
    """
    highest = by_pressure[-1].pressure
    reached = [holder for holder in by_pressure if holder.pressure == highest]
    others = list(by_pressure[: -len(reached)])
    paths: dict[Holder, list[_Pass]] = {}
    for giver in reached:  # Grows as the search goes on.
        missed = []
        for taker in others:
            if shards := _passable_at_same_cost(giver, taker):
                paths[taker] = [*paths.get(giver, ()), _Pass(giver, taker, shards)]
                if highest - taker.pressure > _WEIGHT:
                    return paths[taker], [], []
                reached.append(taker)
            else:
                missed.append(taker)
        others = missed
    return [], reached, others


def _passable(giver: Holder, taker: Holder) -> int:
    shards = giver.holds & taker.allowed & ~taker.holds
    if giver.zone is not taker.zone:
        shards &= giver.zone.extra & ~taker.zone.extra
    return shards


def _passable_at_same_cost(giver: Holder, taker: Holder) -> int:
    match giver.price - taker.price:
        case 1:  # The lower price pays for a move.
            return _passable(giver, taker) & giver.had & ~taker.had
        case 0:  # Both need a move, or neither does.
            return _passable(giver, taker) & ~(giver.had ^ taker.had)
        case -1:  # A move that is undone pays for the higher price.
            return _passable(giver, taker) & ~giver.had & taker.had
    return 0


def _carry_out(step: _Pass) -> None:
    shard_bit = _lowest_bit(step.shards & ~step.giver.led or step.shards)
    step.giver.drop(shard_bit)
    step.taker.take(shard_bit)
    if step.giver.zone is not step.taker.zone:
        step.giver.zone.extra &= ~shard_bit
        step.taker.zone.extra |= shard_bit


def _names_by_shard(holders: Sequence[Holder], shards: int) -> list[list[str]]:
    names: list[list[str]] = [[] for _ in range(shards)]
    for holder in holders:
        left = holder.holds
        while shard_bit := _lowest_bit(left):
            names[shard_bit.bit_length() - 1].append(holder.name)
            left &= ~shard_bit
    return names


def _lowest_bit(bits: int) -> int:
    return bits & -bits
