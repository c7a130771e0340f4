"""Settling messages by their lease tokens, for a process other than the one that polled them.

The settlements of a call that have the same lease and action go in one command with one waiter,
which keeps the cost of each low. A completion with a result or a hand-on may be refused by itself,
so it has a waiter of its own.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tenure._api.calls import cluster
from tenure._api.reads import leaderless, listings
from tenure._core.core import Core, Plan
from tenure._core.promises import Promise
from tenure._types import arguments
from tenure._types.errors import InvalidArgument, TenureError, Unavailable
from tenure._types.records import Action, LeaseKey, Message
from tenure_proto import tokens
from tenure_proto.tokens import LeaseId

LeaseToken = tuple[LeaseId, int]
"""A lease, and the offset of one of its records."""
Settlement = tuple[LeaseToken, Action]


class _Queued(NamedTuple):
    """Settlements of one lease that are answered together."""

    answer: Promise[Any]
    """The errors of the offsets that the lease had lost, if any. It raises what failed them all."""
    indexes: dict[int, int]
    """By offset: where each settlement stands in the call."""


def tokens_of(messages: Iterable[Message]) -> list[str]:
    return [tokens.format_token(each._origin.lease.id, each.offset) for each in messages]


def parse(text: str) -> LeaseToken:
    return arguments.enforce(tokens.parse_token, text)


def settle(
    settlements: Sequence[Settlement], timeout_s: float | None
) -> Plan[dict[int, TenureError]]:
    """Return the errors, by index. The settlements of one token are applied in order."""
    given = [token for token, _ in settlements]

    async def plan(core: Core) -> dict[int, TenureError]:
        deadline = core.deadline(timeout_s)
        # A link is kept for good, so a forged token must not make one.
        if unlinked := {lease.shard for lease, _ in given} - core.links.keys():
            await _check_shards(core, unlinked, timeout_s)
        errors: dict[int, TenureError] = {}
        for indexes in _rounds(given):
            errors |= await _send(core, settlements, indexes, deadline)
        return errors

    return plan


def _rounds(given: Sequence[LeaseToken]) -> Iterable[Sequence[int]]:
    """Index the first settlement of each token, then the second, and so on.

    Sent together, a later one could overtake a hand-on that waits for its stream to be created.
    """
    if len(set(given)) == len(given):
        return [range(len(given))]
    rounds: defaultdict[int, list[int]] = defaultdict(list)
    seen: Counter[LeaseToken] = Counter()
    for index, token in enumerate(given):
        seen[token] += 1
        rounds[seen[token]].append(index)
    return rounds.values()


async def _send(
    core: Core, settlements: Sequence[Settlement], indexes: Sequence[int], deadline: float
) -> dict[int, TenureError]:
    """Send one round, and return its errors by index."""
    if core.scheduler.now() >= deadline:
        return dict.fromkeys(indexes, Unavailable("the settlement timed out and was not sent"))
    errors: dict[int, TenureError] = {}
    for answer, by_offset in _queue(core, settlements, indexes, deadline):
        try:
            if lost := await answer:
                errors |= {index: lost[at] for at, index in by_offset.items() if at in lost}
        except TenureError as error:
            errors |= dict.fromkeys(by_offset.values(), error)
    return errors


def _queue(
    core: Core, settlements: Sequence[Settlement], indexes: Sequence[int], deadline: float
) -> list[_Queued]:
    # Another call may have queued the same token. In one command, both would succeed.
    core.settlements.stop_sharing()
    queued: list[_Queued] = []
    bulks: defaultdict[tuple[LeaseId, Action], dict[int, int]] = defaultdict(dict)
    for index in indexes:
        (lease, offset), action = settlements[index]
        if action.completion is None:
            bulks[lease, action][offset] = index
        else:
            message: Message = Message._of_lease(_key(lease), offset)
            queued.append(_Queued(Promise(), {offset: index}))
            core.settlements.settle(message, action, queued[-1].answer, deadline)
    for (lease, action), by_offset in bulks.items():
        queued.append(_Queued(Promise(), by_offset))
        offsets = set(by_offset)
        core.settlements.settle_bulk(_key(lease), action, offsets, queued[-1].answer, deadline)
    return queued


def _key(lease: LeaseId) -> LeaseKey:
    return LeaseKey("", lease.shard, str(lease))


async def _check_shards(core: Core, shards: set[int], timeout_s: float | None) -> None:
    status = await cluster.status(timeout=timeout_s)(core)
    if not status.shards:
        raise Unavailable("the cluster has not formed yet")
    missing = shards - {shard.id for shard in status.shards}
    if missing:  # The node that answered may not have heard of a new shard yet.
        missing -= set(await leaderless.within(core, timeout_s, listings.list_shards(core)))
    if missing:
        raise InvalidArgument(f"a token names shard {min(missing)}, which the cluster lacks")
