"""Reading the ledgers of many groups at once, as far as the cluster can give them.

The catalog lists the groups a page at a time, and each shard is then asked for its ledgers in
batches, all shards at once. A shard that fails costs only the groups that have a part on it. One
that has no leader is given up long before the timeout, as soon as an election looks unlikely.

A 0.1.0 node knows neither kind of batch, so there it takes a call for each stream and each group.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import Message as Proto

from tenure._core import transport as rpcs
from tenure._core.core import Core
from tenure._core.net import unary
from tenure._core.net.leaders import ANY_NODE, name_of
from tenure._core.scheduler import Task
from tenure._core.transport import Reply, Rpc
from tenure._types import arguments
from tenure._types.errors import NotFound, Unavailable, Unsupported
from tenure_proto.refusals import CATALOG
from tenure_proto.v1 import admin_pb2 as pb
from tenure_proto.v1.settings_pb2 import GroupInfo, StreamInfo

T = TypeVar("T")

_GET_LEDGERS = Rpc("Admin", "GetLedgers", pb.LedgersResponse)
_LEDGERS_PER_CALL = 200
_CALLS_AT_ONCE = 16
_STATUS_PERIOD_S = 0.25
_ELECTION_S = 1.5
"""How long a shard without a leader is waited for, if enough of its nodes are up to elect one."""


class Surveyed(NamedTuple):
    info: GroupInfo
    shard_ids: Sequence[int]
    ledgers: list[pb.Ledger]
    """One for each shard that gave one."""


@dataclass
class Survey:
    groups: list[Surveyed] = field(default_factory=list)
    """By name."""
    failures: dict[int, str] = field(default_factory=dict)
    """By shard, why it could not be read. For the catalog, a node's own copy was read instead."""


async def survey(core: Core, streams: Sequence[str] | None, *, missing_ok: bool) -> Survey:
    """Read the groups of some streams, or of all."""
    found = Survey()
    if streams is not None:
        for stream in streams:
            with suppress(NotFound) if missing_ok else nullcontext():
                await _add_named(core, stream, found.groups)
    else:
        found.failures = await _unless_leaderless(core, {CATALOG: _add_all(core, found.groups)})
        if found.failures:
            if core.cluster.address_of(ANY_NODE) is None:
                raise Unavailable(found.failures[CATALOG])
            found.groups.clear()
            await _add_all(core, found.groups, shard=ANY_NODE)
    by_shard = defaultdict(list)
    for group in found.groups:
        for shard in group.shard_ids:
            by_shard[shard].append(group)
    reads = {shard: _read_ledgers(core, shard, groups) for shard, groups in by_shard.items()}
    found.failures |= await _unless_leaderless(core, reads)
    return found


async def look_up_stream(core: Core, stream: str) -> StreamInfo:
    arguments.check_stream(stream)
    request = pb.ResolveRequest(stream=stream, fresh=True)
    return (await _call(core, CATALOG, rpcs.RESOLVE, request)).stream


async def _add_named(core: Core, stream: str, groups: list[Surveyed]) -> None:
    info = await look_up_stream(core, stream)
    groups += (Surveyed(each, info.shard_ids, []) for each in await _groups_of(core, stream))


async def _add_all(core: Core, groups: list[Surveyed], shard: int = CATALOG) -> None:
    request = pb.ListStreamsRequest(with_groups=True, from_copy=shard == ANY_NODE)
    while (page := await _call(core, shard, rpcs.LIST_STREAMS, request)).streams:
        shard_ids = {stream.name: stream.shard_ids for stream in page.streams}
        listed = page.groups if page.has_groups else await _groups_one_by_one(core, [*shard_ids])
        groups += (Surveyed(each, shard_ids[each.stream], []) for each in listed)
        request.after = page.streams[-1].name


async def _groups_one_by_one(core: Core, streams: Sequence[str]) -> list[GroupInfo]:
    groups: list[GroupInfo] = []

    async def add(stream: str) -> None:
        groups.extend(await _groups_of(core, stream))

    await _for_each(core, streams, add)
    return sorted(groups, key=lambda group: (group.stream, group.name))


async def _groups_of(core: Core, stream: str) -> Sequence[GroupInfo]:
    request = pb.ListGroupsRequest(stream=stream)
    return (await _call(core, CATALOG, rpcs.LIST_GROUPS, request)).groups


async def _read_ledgers(core: Core, shard: int, groups: Sequence[Surveyed]) -> None:
    async def read_one(group: Surveyed) -> None:
        stream, name = group.info.stream, group.info.name
        request = pb.LedgerRequest(stream=stream, group=name, shard=shard, with_oldest=True)
        group.ledgers.append(await _call(core, shard, rpcs.GET_LEDGER, request))

    for start in range(0, len(groups), _LEDGERS_PER_CALL):
        batch = groups[start : start + _LEDGERS_PER_CALL]
        names = [pb.GroupName(stream=each.info.stream, group=each.info.name) for each in batch]
        try:
            reply = await _call(
                core, shard, _GET_LEDGERS, pb.LedgersRequest(shard=shard, groups=names)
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


async def _unless_leaderless(
    core: Core, work: Mapping[int, Coroutine[Any, Any, None]]
) -> dict[int, str]:
    """Do each shard's work at once. Return why, for each shard that was unavailable."""
    tasks = {shard: core.scheduler.start(each) for shard, each in work.items()}
    watch = core.scheduler.start(_cancel_leaderless(core, tasks))
    failures = {}
    try:
        for shard, task in sorted(tasks.items()):
            try:
                await task
            except Unavailable as error:
                failures[shard] = str(error)
    finally:
        for task in (watch, *tasks.values()):
            task.cancel()
    return failures


async def _cancel_leaderless(core: Core, tasks: Mapping[int, Task[None]]) -> None:
    """The node that gives the status may be cut off, so what the client can reach counts too."""
    now, endpoints = core.scheduler.now, core.cluster.endpoints
    led_at = dict.fromkeys(tasks, now())
    while True:
        await core.scheduler.wait(until=now() + _STATUS_PERIOD_S)
        status = await _call(core, ANY_NODE, rpcs.STATUS, pb.StatusRequest())
        up = {node.name for node in status.nodes if node.up or endpoints.of_node(node.name)}
        all_tried = all(each.tried for each in endpoints.values())
        for shard in (*status.shards, status.catalog):
            has_majority = 2 * sum(each.node in up for each in shard.replicas) > len(shard.replicas)
            may_elect = has_majority or not all_tried
            if shard.leader in up or core.cluster.address_of(shard.id):
                led_at[shard.id] = now()
            elif shard.id in tasks and (not may_elect or now() > led_at[shard.id] + _ELECTION_S):
                tasks[shard.id].cancel(f"{name_of(shard.id)} has no leader")


async def _call(core: Core, shard: int, rpc: Rpc[Reply], request: Proto) -> Reply:
    return await unary.call(core.cluster, shard, rpc, request, core.deadline(None))
