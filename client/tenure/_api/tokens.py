"""Settling messages by their tokens, for a process other than the one that polled them."""

from collections.abc import Sequence
from typing import NamedTuple

from tenure._api import admin
from tenure._core.core import Core, Plan
from tenure._core.promises import Gather, GatherItem
from tenure._types import arguments
from tenure._types.errors import InvalidArgument, TenureError, Unavailable
from tenure._types.records import Action, LeaseKey, Message
from tenure_proto import tokens


class Token(NamedTuple):
    lease: LeaseKey
    offset: int


def token_of(message: Message) -> str:
    return tokens.format_token(message._origin.lease.id, message.offset)


def parse(text: str) -> Token:
    lease, offset = arguments.enforce(tokens.parse_token, text)
    return Token(LeaseKey("", lease.shard, str(lease)), offset)


def settle(
    settlements: Sequence[tuple[Token, Action]], timeout_s: float | None
) -> Plan[list[TenureError | None]]:
    """Return each settlement's error, or None. Those of one token are applied in order."""

    async def plan(core: Core) -> list[TenureError | None]:
        deadline = core.deadline(timeout_s)
        # A link is kept for good, so a forged token must not make one.
        if unlinked := {token.lease.shard for token, _ in settlements} - core.links.keys():
            await _check_shards(core, unlinked, timeout_s)
        # An earlier call may have queued the same token. In one command, both would succeed.
        core.settlements.stop_sharing()
        messages = {token: Message._of_lease(*token) for token, _ in settlements}
        gather: Gather[None] = Gather(len(settlements))
        for index, (token, action) in enumerate(settlements):
            core.settlements.settle(messages[token], action, GatherItem(gather, index), deadline)
        return await gather

    return plan


async def _check_shards(core: Core, shards: set[int], timeout_s: float | None) -> None:
    status = await admin.status(timeout=timeout_s)(core)
    if not status.shards:
        raise Unavailable("the cluster has not formed yet")
    if missing := shards - {shard.id for shard in status.shards}:
        raise InvalidArgument(f"a token names shard {min(missing)}, which the cluster lacks")
