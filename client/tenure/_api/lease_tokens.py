"""Settling messages by their lease tokens, for a process other than the one that polled them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tenure._api import admin
from tenure._core.core import Core, Plan
from tenure._core.promises import Gather, GatherItem
from tenure._types import arguments
from tenure._types.errors import InvalidArgument, TenureError, Unavailable
from tenure._types.records import Action, LeaseKey, Message
from tenure_proto import tokens


class LeaseToken(NamedTuple):
    lease: LeaseKey
    offset: int


def token_of(message: Message) -> str:
    return tokens.format_token(message._origin.lease.id, message.offset)


def parse(text: str) -> LeaseToken:
    lease, offset = arguments.enforce(tokens.parse_token, text)
    return LeaseToken(LeaseKey("", lease.shard, str(lease)), offset)


def settle(
    settlements: Sequence[tuple[LeaseToken, Action]], timeout_s: float | None
) -> Plan[list[TenureError | None]]:
    """Return each settlement's error, or None. Those of one token are applied in order."""

    async def plan(core: Core) -> list[TenureError | None]:
        deadline = core.deadline(timeout_s)
        # A link is kept for good, so a forged token must not make one.
        if unlinked := {token.lease.shard for token, _ in settlements} - core.links.keys():
            await _check_shards(core, unlinked, timeout_s)
        errors: dict[int, TenureError | None] = {}
        for indexes in _rounds(token for token, _ in settlements):
            outcomes = await _send(core, [settlements[index] for index in indexes], deadline)
            errors.update(zip(indexes, outcomes, strict=True))
        return [errors[index] for index in range(len(settlements))]

    return plan


def _rounds(given: Iterable[LeaseToken]) -> Iterable[list[int]]:
    """Index the first settlement of each token, then the second, and so on.

    Sent together, a later one could overtake a hand-on that waits for its stream to be created.
    """
    rounds: defaultdict[int, list[int]] = defaultdict(list)
    seen: Counter[LeaseToken] = Counter()
    for index, token in enumerate(given):
        seen[token] += 1
        rounds[seen[token]].append(index)
    return rounds.values()


async def _send(
    core: Core, settlements: Sequence[tuple[LeaseToken, Action]], deadline: float
) -> Sequence[TenureError | None]:
    if core.scheduler.now() >= deadline:
        return [Unavailable("the settlement timed out and was not sent")] * len(settlements)
    # Another call may have queued the same token. In one command, both would succeed.
    core.settlements.stop_sharing()
    gather: Gather[None] = Gather(len(settlements))
    for index, (token, action) in enumerate(settlements):
        message: Message = Message._of_lease(*token)
        core.settlements.settle(message, action, GatherItem(gather, index), deadline)
    return await gather


async def _check_shards(core: Core, shards: set[int], timeout_s: float | None) -> None:
    status = await admin.status(timeout=timeout_s)(core)
    if not status.shards:
        raise Unavailable("the cluster has not formed yet")
    if missing := shards - {shard.id for shard in status.shards}:
        raise InvalidArgument(f"a token names shard {min(missing)}, which the cluster lacks")
