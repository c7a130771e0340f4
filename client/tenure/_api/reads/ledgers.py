"""Reading the ledgers of many groups at once, as far as the cluster can give them.

The catalog lists the groups a page at a time, and each shard is then asked for its ledgers in
batches, all shards at once. A shard that fails costs only the groups that have a part on it.

A 0.1.0 node knows neither kind of batch, so there it takes a call for each stream and each group.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

from tenure._api.reads import leaderless
from tenure._api.reads.listings import page_of
from tenure._core import rpcs
from tenure._core.core import Core
from tenure._core.net.leaders import ANY_NODE
from tenure._types import replies, results
from tenure._types.errors import NotFound, Unsupported
from tenure_proto.refusals import CATALOG
from tenure_proto.v1 import admin_pb2 as pb
from tenure_proto.v1.settings_pb2 import GroupInfo

T = TypeVar("T")

_LEDGERS_PER_CALL = 200
_CALLS_AT_ONCE = 16


class _Listed(NamedTuple):
    info: GroupInfo
    shard_ids: Sequence[int]
    ledgers: list[pb.Ledger]
    """One for each shard that gave one."""


@dataclass
class GroupLedgers:
    listed: list[_Listed]
    failures: dict[int, str]
    """By shard, why it could not be read. For the catalog, a node's own copy was read instead."""

    def groups(self) -> Iterator[tuple[results.GroupInfo, results.Ledger | None]]:
        """Yield the groups by name. One with any part out of reach has no ledger."""
        for info, shard_ids, ledgers in self.listed:
            if len(ledgers) == len(shard_ids):
                yield replies.group_info(info), replies.ledger(ledgers)
            # If its shards all answered, a group that one lacks is being created or deleted.
            elif not self.failures.keys().isdisjoint(shard_ids):
                yield replies.group_info(info), None


async def read_ledgers(
    core: Core, streams: Sequence[str] | None, *, missing_ok: bool, group_name: str | None
) -> GroupLedgers:
    """Read the groups of some streams, or of all. With `group_name`, read only those so named."""
    if streams is None:
        found = GroupLedgers(*await leaderless.read_catalog(core, partial(_list_all, core)))
    else:
        found = GroupLedgers(
            *await leaderless.read_catalog(core, partial(_list_named, core, streams, missing_ok))
        )
    found.listed = [each for each in found.listed if group_name in (None, each.info.name)]
    by_shard = defaultdict(list)
    for group in found.listed:
        for shard in group.shard_ids:
            by_shard[shard].append(group)
    reads = {shard: _read_shard(core, shard, groups) for shard, groups in by_shard.items()}
    found.failures |= await leaderless.on_shards(core, reads)
    return found


async def _list_all(core: Core, source: int) -> list[_Listed]:
    groups: list[_Listed] = []
    request = pb.ListStreamsRequest(with_groups=True, from_copy=source == ANY_NODE)
    while (page := await leaderless.call(core, source, rpcs.LIST_STREAMS, request)).streams:
        groups += await _groups_in(core, page)
        request.after = page.streams[-1].name
    return groups


async def _list_named(
    core: Core, streams: Sequence[str], missing_ok: bool, source: int
) -> list[_Listed]:
    groups: list[_Listed] = []
    for stream in streams:
        with suppress(NotFound) if missing_ok else nullcontext():
            groups += await _groups_in(core, await page_of(core, stream, source, with_groups=True))
    return groups


async def _groups_in(core: Core, page: pb.ListStreamsResponse) -> list[_Listed]:
    shard_ids = {stream.name: stream.shard_ids for stream in page.streams}
    listed = page.groups if page.has_groups else await _groups_one_by_one(core, [*shard_ids])
    return [
        _Listed(each, shard_ids[each.stream], []) for each in listed if each.stream in shard_ids
    ]


async def _groups_one_by_one(core: Core, streams: Sequence[str]) -> list[GroupInfo]:
    groups: list[GroupInfo] = []

    async def add(stream: str) -> None:
        request = pb.ListGroupsRequest(stream=stream)
        groups.extend((await leaderless.call(core, CATALOG, rpcs.LIST_GROUPS, request)).groups)

    await _for_each(core, streams, add)
    return sorted(groups, key=lambda group: (group.stream, group.name))


async def _read_shard(core: Core, shard: int, groups: Sequence[_Listed]) -> None:
    async def read_one(group: _Listed) -> None:
        stream, name = group.info.stream, group.info.name
        request = pb.LedgerRequest(stream=stream, group=name, shard=shard, with_oldest=True)
        group.ledgers.append(await leaderless.call(core, shard, rpcs.GET_LEDGER, request))

    for start in range(0, len(groups), _LEDGERS_PER_CALL):
        batch = groups[start : start + _LEDGERS_PER_CALL]
        names = [pb.GroupName(stream=each.info.stream, group=each.info.name) for each in batch]
        try:
            reply = await leaderless.call(
                core, shard, rpcs.GET_LEDGERS, pb.LedgersRequest(shard=shard, groups=names)
            )
        except Unsupported:
            await _for_each(core, groups[start:], read_one)
            return
        for index, ledger in reply.ledgers.items():
            batch[index].ledgers.append(ledger)


async def _for_each(core: Core, items: Sequence[T], act: Callable[[T], Awaitable[None]]) -> None:
    """Act on several items at a time, passing over any that was deleted after it was listed."""
    rest = iter(items)

    async def work() -> None:
        for item in rest:
            with suppress(NotFound):
                await act(item)

    tasks = [core.scheduler.start(work()) for _ in range(_CALLS_AT_ONCE)]
    try:
        for task in tasks:
            await task
    finally:
        for task in tasks:
            task.cancel()
