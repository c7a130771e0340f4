"""Reading the ledgers of many groups at once, as far as the cluster can give them.

The catalog lists the groups a page at a time, and each shard is then asked for its ledgers in
batches, all shards at once. A shard that fails costs only the groups that have a part on it. One
that has no leader is given up long before the timeout, as soon as an election looks unlikely.

A 0.1.0 node knows neither kind of batch, so there it takes a call for each stream and each group.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import Message as Proto

from tenure._api.current_status import current_status
from tenure._core import rpcs
from tenure._core.core import Core
from tenure._core.net import unary
from tenure._core.net.leaders import ANY_NODE, name_of
from tenure._core.scheduler import Task
from tenure._core.transport import Reply, Rpc
from tenure._types import arguments, replies, results
from tenure._types.errors import NotFound, Unavailable, Unsupported
from tenure_proto.refusals import CATALOG
from tenure_proto.v1 import admin_pb2 as pb
from tenure_proto.v1.jobs_pb2 import StreamSize, StreamSizesRequest
from tenure_proto.v1.settings_pb2 import GroupInfo, StreamInfo

T = TypeVar("T")

_LEDGERS_PER_CALL = 200
_SIZES_PER_CALL = 1000
_CALLS_AT_ONCE = 16
_STATUS_PERIOD_S = 0.25
_ELECTION_S = 1.5
"""How long a shard without a leader is waited for, if enough of its nodes are up to elect one."""


class _Listed(NamedTuple):
    info: GroupInfo
    shard_ids: Sequence[int]
    ledgers: list[pb.Ledger]
    """One for each shard that gave one."""


@dataclass
class Survey:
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


async def survey(
    core: Core, streams: Sequence[str] | None, *, missing_ok: bool, group_name: str | None
) -> Survey:
    """Read the groups of some streams, or of all. With `group_name`, read only those so named."""
    if streams is None:
        found = Survey(*await _read_catalog(core, partial(_list_all, core)))
    else:
        found = Survey(*await _read_catalog(core, partial(_list_named, core, streams, missing_ok)))
    found.listed = [each for each in found.listed if group_name in (None, each.info.name)]
    by_shard = defaultdict(list)
    for group in found.listed:
        for shard in group.shard_ids:
            by_shard[shard].append(group)
    reads = {shard: _read_ledgers(core, shard, groups) for shard, groups in by_shard.items()}
    found.failures |= await _unless_leaderless(core, reads)
    return found


async def within(core: Core, timeout_s: float | None, reading: Coroutine[Any, Any, T]) -> T:
    """Bound a whole reading, each of whose calls has the client's own timeout."""
    task = core.scheduler.start(reading)
    try:
        await core.scheduler.wait(task, until=core.deadline(timeout_s))
    finally:
        task.cancel(f"the call timed out ({core.cluster.diagnose(CATALOG)})")
    return task.result()


async def look_up_stream(core: Core, stream: str) -> StreamInfo:
    page, _ = await _read_catalog(core, partial(_page_of, core, stream, with_groups=False))
    return page.streams[0]


async def list_streams(core: Core) -> tuple[list[StreamInfo], dict[int, str]]:
    """Return the streams, and failures as in a `Survey`."""

    async def read(source: int) -> list[StreamInfo]:
        streams: list[StreamInfo] = []
        request = pb.ListStreamsRequest(from_copy=source == ANY_NODE)
        while page := (await _call(core, source, rpcs.LIST_STREAMS, request)).streams:
            streams += page
            request.after = page[-1].name
        return streams

    return await _read_catalog(core, read)


async def list_shards(core: Core) -> list[int]:
    """Return the shards' ids. While the catalog has no leader, a new one may be missing."""

    async def read(source: int) -> list[int]:
        if source == CATALOG:
            return [shard.id for shard in (await current_status(core)).shards]
        status = await _call(core, source, rpcs.STATUS, pb.StatusRequest())
        return [shard.id for shard in status.shards]

    return (await _read_catalog(core, read))[0]


async def stream_sizes(
    core: Core, streams: Sequence[StreamInfo]
) -> tuple[dict[str, dict[int, StreamSize]], dict[int, str]]:
    """Return the sizes by stream and shard, and failures as in a `Survey`."""
    sizes: dict[str, dict[int, StreamSize]] = {stream.name: {} for stream in streams}
    by_shard = defaultdict(list)
    for stream in streams:
        for shard in stream.shard_ids:
            by_shard[shard].append(stream.name)

    async def read(shard: int, names: list[str]) -> None:
        for start in range(0, len(names), _SIZES_PER_CALL):
            request = StreamSizesRequest(
                shard=shard, streams=names[start : start + _SIZES_PER_CALL]
            )
            reply = await _call(core, shard, rpcs.GET_STREAM_SIZES, request)
            for index, size in reply.sizes.items():
                sizes[request.streams[index]][shard] = size

    reads = {shard: read(shard, names) for shard, names in by_shard.items()}
    return sizes, await _unless_leaderless(core, reads)


async def _read_catalog(
    core: Core, read: Callable[[int], Awaitable[T]]
) -> tuple[T, dict[int, str]]:
    """Read from the catalog's leader. Failing that, read any node's copy, and also return why."""
    answers: list[T] = []

    async def ask_leader() -> None:
        answers.append(await read(CATALOG))

    failures = await _unless_leaderless(core, {CATALOG: ask_leader()})
    if failures and core.cluster.address_of(ANY_NODE) is None:
        raise Unavailable(failures[CATALOG])
    return await read(ANY_NODE) if failures else answers[0], failures


async def _list_all(core: Core, source: int) -> list[_Listed]:
    groups: list[_Listed] = []
    request = pb.ListStreamsRequest(with_groups=True, from_copy=source == ANY_NODE)
    while (page := await _call(core, source, rpcs.LIST_STREAMS, request)).streams:
        groups += await _groups_in(core, page)
        request.after = page.streams[-1].name
    return groups


async def _list_named(
    core: Core, streams: Sequence[str], missing_ok: bool, source: int
) -> list[_Listed]:
    groups: list[_Listed] = []
    for stream in streams:
        with suppress(NotFound) if missing_ok else nullcontext():
            groups += await _groups_in(core, await _page_of(core, stream, source, with_groups=True))
    return groups


async def _page_of(
    core: Core, stream: str, source: int, *, with_groups: bool
) -> pb.ListStreamsResponse:
    """List just one stream. Resolve would wait until its shards had every change to the catalog."""
    arguments.check_stream(stream)
    request = pb.ListStreamsRequest(
        after=stream[:-1], with_groups=with_groups, from_copy=source == ANY_NODE
    )
    while request.after < stream:
        page = await _call(core, source, rpcs.LIST_STREAMS, request)
        if named := [each for each in page.streams if each.name == stream]:
            return pb.ListStreamsResponse(
                streams=named, has_groups=page.has_groups, groups=page.groups
            )
        request.after = page.streams[-1].name if page.streams else stream
    if source == ANY_NODE:
        raise Unavailable(f"the catalog has no leader, and a copy of it lacks stream {stream!r}")
    # This raises whichever applies: that there is no such stream, or that the token may not see it.
    found = await _call(core, CATALOG, rpcs.RESOLVE, pb.ResolveRequest(stream=stream, fresh=True))
    return pb.ListStreamsResponse(streams=[found.stream])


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
        groups.extend((await _call(core, CATALOG, rpcs.LIST_GROUPS, request)).groups)

    await _for_each(core, streams, add)
    return sorted(groups, key=lambda group: (group.stream, group.name))


async def _read_ledgers(core: Core, shard: int, groups: Sequence[_Listed]) -> None:
    async def read_one(group: _Listed) -> None:
        stream, name = group.info.stream, group.info.name
        request = pb.LedgerRequest(stream=stream, group=name, shard=shard, with_oldest=True)
        group.ledgers.append(await _call(core, shard, rpcs.GET_LEDGER, request))

    for start in range(0, len(groups), _LEDGERS_PER_CALL):
        batch = groups[start : start + _LEDGERS_PER_CALL]
        names = [pb.GroupName(stream=each.info.stream, group=each.info.name) for each in batch]
        try:
            reply = await _call(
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
