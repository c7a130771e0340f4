"""The calls that declare, change and count groups."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from tenure._api.calls import changes
from tenure._api.reads import leaderless
from tenure._api.reads.ledgers import read_ledgers
from tenure._core import commands, rpcs
from tenure._core.core import Core, Plan
from tenure._core.net import unary
from tenure._core.net.rules import require_job_control
from tenure._core.transport import Rpc
from tenure._types import arguments, replies
from tenure._types.arguments import MAX_INT32, Duration
from tenure._types.errors import Conflict, OutcomeUnknown, Unavailable
from tenure._types.results import ConsumerInfo, GroupInfo, Ledger, Start
from tenure_proto import limits
from tenure_proto.refusals import CATALOG
from tenure_proto.v1 import admin_pb2 as pb
from tenure_proto.v1.commands_pb2 import Command, Seek
from tenure_proto.v1.jobs_pb2 import Consumer, ConsumersRequest
from tenure_proto.v1.settings_pb2 import GroupSettings

_Setting: TypeAlias = tuple[str, Callable[[Any], object]]
"""Its field in the protocol, and how its value is read."""


def _count(name: str) -> _Setting:
    return name, partial(arguments.integer, name, minimum=0, maximum=limits.MAX_COUNT)


def _switch(name: str) -> _Setting:
    return name, partial(arguments.boolean, name)


_RULES_1_SETTINGS: dict[str, _Setting] = {
    "lease": ("lease_ms", partial(arguments.lease_ms, "lease")),
    "max_attempts": (
        "max_attempts",
        partial(arguments.integer, "max_attempts", minimum=1, maximum=MAX_INT32),
    ),
    "ordered": _switch("ordered"),
    "start": ("start", arguments.start),
}
_SETTINGS: dict[str, _Setting] = _RULES_1_SETTINGS | {
    "max_inflight": _count("max_inflight"),
    "rate": ("rate", arguments.rate),
    "burst": _count("burst"),
    "max_per_key": _count("max_per_key"),
    "fair": _switch("fair"),
    "keep_results": ("keep_results_ms", partial(arguments.milliseconds, "keep_results")),
    "paused": _switch("paused"),
}
SETTING_NAMES = frozenset(_SETTINGS)


def declare_group(
    stream: str,
    group: str,
    *,
    lease: Duration | None = None,
    max_attempts: int | None = None,
    ordered: bool | None = None,
    start: Start | None = None,
    max_inflight: int | None = None,
    rate: str | int | None = None,
    burst: int | None = None,
    max_per_key: int | None = None,
    fair: bool | None = None,
    keep_results: Duration | None = None,
    timeout: Duration | None = None,
) -> Plan[GroupInfo]:
    """Create a group and, if need be, its stream, or check that it has the settings given.

    A new group has the server's lease and attempts (30 s and 5 unless set), is not ordered, starts
    at the beginning, has no limits, and keeps results for a day.

    The limits hold over all consumers together: at most `max_inflight` records are Inflight, and
    `max_per_key` of one key. `rate` is like "20/s", "100/m" or "5/h", of which `burst` may be
    leased at once. With `fair`, keys take turns.

    A setting that nobody has given before is set, unless it can never change. Raises `Conflict` if
    any other differs, `NoDurableStorage`, and `Unavailable` or `OutcomeUnknown` after `timeout`.
    """
    return declaration(
        stream,
        group,
        timeout,
        lease=lease,
        max_attempts=max_attempts,
        ordered=ordered,
        start=start,
        max_inflight=max_inflight,
        rate=rate,
        burst=burst,
        max_per_key=max_per_key,
        fair=fair,
        keep_results=keep_results,
    )


def update_group(
    stream: str,
    group: str,
    *,
    lease: Duration | None = None,
    max_attempts: int | None = None,
    max_inflight: int | None = None,
    rate: str | int | None = None,
    burst: int | None = None,
    max_per_key: int | None = None,
    fair: bool | None = None,
    keep_results: Duration | None = None,
    timeout: Duration | None = None,
) -> Plan[GroupInfo]:
    """Change the settings given. 0 lifts a limit.

    Raises `NotFound`, `Unavailable` or `OutcomeUnknown`.
    """
    return update(
        stream,
        group,
        timeout,
        lease=lease,
        max_attempts=max_attempts,
        max_inflight=max_inflight,
        rate=rate,
        burst=burst,
        max_per_key=max_per_key,
        fair=fair,
        keep_results=keep_results,
    )


def pause(stream: str, group: str, *, timeout: Duration | None = None) -> Plan[GroupInfo]:
    """Lease nothing more until `resume`. Running jobs finish, and publishing goes on.

    Raises `NotFound`, `Unavailable` or `OutcomeUnknown`.
    """
    return update(stream, group, timeout, paused=True)


def resume(stream: str, group: str, *, timeout: Duration | None = None) -> Plan[GroupInfo]:
    """Undo `pause`. Raises `NotFound`, `Unavailable` or `OutcomeUnknown`."""
    return update(stream, group, timeout, paused=False)


def seek(stream: str, group: str, start: Start, *, timeout: Duration | None = None) -> Plan[None]:
    """Start a group over from `start`, as if it were newly declared. Its workers stay attached.

    Its ledger, dead letters and results are dropped. Raises `Conflict` unless it is paused and has
    nothing Inflight, `NotFound`, `Unavailable`, or `OutcomeUnknown` if some shards may be done.
    """
    arguments.check_group(stream, group)
    command = Command(seek=Seek(stream=stream, group=group, start=arguments.start(start)))
    timeout_s, what = arguments.timeout_s(timeout), f"the seek of group {group!r}"

    async def plan(core: Core) -> None:
        deadline = core.deadline(timeout_s)
        await require_job_control(core.cluster, "a seek", deadline)
        route = await core.routes.resolve(stream, group, deadline, fresh=True)
        for each in command.seek.start.offsets:
            route.check_shard(each.shard)
        # Each shard checks for itself, but one that refused would leave the others done.
        if inflight := (await _ledger(core, stream, group, deadline)).inflight:
            raise Conflict(
                f"group {group!r} of stream {stream!r} has {inflight:,} Inflight; "
                "a seek needs it paused, and those settled"
            )
        for done, shard in enumerate(route.shard_ids):
            try:
                await commands.run(core, shard, command, what, deadline)
            except (Unavailable, Conflict) as error:
                if done:
                    raise OutcomeUnknown(f"{error}, after {done} shard(s) had done it") from None
                raise

    return plan


def delete_group(stream: str, group: str, *, timeout: Duration | None = None) -> Plan[None]:
    """Remove a group with its leases and dead letters. For a day only declaring brings it back.

    Raises `NotFound`, `Unavailable` or `OutcomeUnknown`.
    """
    arguments.check_group(stream, group)
    request = pb.DeleteGroupRequest(stream=stream, name=group)
    return changes.delete(rpcs.DELETE_GROUP, request, stream, timeout)


def groups(stream: str, *, timeout: Duration | None = None) -> Plan[list[GroupInfo]]:
    """List a stream's groups by name. Raises `NotFound` or `Unavailable`."""
    arguments.check_stream(stream)
    request, timeout_s = pb.ListGroupsRequest(stream=stream), arguments.timeout_s(timeout)

    async def plan(core: Core) -> list[GroupInfo]:
        deadline = core.deadline(timeout_s)
        reply = await unary.call(core.cluster, CATALOG, rpcs.LIST_GROUPS, request, deadline)
        return list(map(replies.group_info, reply.groups))

    return plan


def ledger(stream: str, group: str, *, timeout: Duration | None = None) -> Plan[Ledger]:
    """Count a group's records by state, over all shards. Raises `NotFound` or `Unavailable`."""
    arguments.check_group(stream, group)
    timeout_s = arguments.timeout_s(timeout)
    return lambda core: _ledger(core, stream, group, core.deadline(timeout_s))


def ledgers(
    stream: str | None = None, *, timeout: Duration | None = None
) -> Plan[dict[tuple[str, str], Ledger]]:
    """Return the ledger of every group, or of those of one stream, by stream and group.

    It takes a few calls for each shard. Raises `NotFound`, and `Unavailable` if a shard is.
    """
    if stream is not None:
        arguments.check_stream(stream)
    streams, timeout_s = None if stream is None else [stream], arguments.timeout_s(timeout)

    async def plan(core: Core) -> dict[tuple[str, str], Ledger]:
        reading = read_ledgers(core, streams, missing_ok=False, group_name=None)
        found = await leaderless.within(core, timeout_s, reading)
        if failures := [why for shard, why in found.failures.items() if shard != CATALOG]:
            raise Unavailable("; ".join(failures))
        return {(info.stream, info.name): ledger for info, ledger in found.groups() if ledger}

    return plan


def consumers(
    stream: str, group: str, *, timeout: Duration | None = None
) -> Plan[list[ConsumerInfo]]:
    """List who is attached to a group, by name. Raises `NotFound` or `Unavailable`."""
    arguments.check_group(stream, group)
    timeout_s = arguments.timeout_s(timeout)

    async def plan(core: Core) -> list[ConsumerInfo]:
        deadline = core.deadline(timeout_s)
        by_name: dict[str, list[Consumer]] = {}
        for shard in (await core.routes.resolve(stream, group, deadline, fresh=True)).shard_ids:
            request = ConsumersRequest(stream=stream, group=group, shard=shard)
            reply = await unary.call(core.cluster, shard, rpcs.LIST_CONSUMERS, request, deadline)
            for consumer in reply.consumers:
                by_name.setdefault(consumer.name, []).append(consumer)
        return [replies.consumer(by_name[name]) for name in sorted(by_name)]

    return plan


def declaration(
    stream: str, group: str, timeout: Duration | None, **settings: object
) -> Plan[GroupInfo]:
    """The settings are named as in `declare_group`. None leaves one out."""
    return _change(rpcs.DECLARE_GROUP, rpcs.DECLARE_LIMITED_GROUP, stream, group, timeout, settings)


def update(
    stream: str, group: str, timeout: Duration | None, **settings: object
) -> Plan[GroupInfo]:
    return _change(rpcs.UPDATE_GROUP, rpcs.UPDATE_LIMITED_GROUP, stream, group, timeout, settings)


def _change(
    rules_1_rpc: Rpc[Any],
    rules_2_rpc: Rpc[Any],
    stream: str,
    group: str,
    timeout: Duration | None,
    settings: dict[str, object],
) -> Plan[GroupInfo]:
    """Use the RPC that 0.1.0 has, unless it would ignore one of the settings."""
    arguments.check_group(stream, group)
    given = {name: value for name, value in settings.items() if value is not None}
    fields: dict[str, Any] = {}
    for name, value in given.items():
        field, read = _SETTINGS[name]
        fields[field] = read(value)
    request = pb.GroupRequest(stream=stream, name=group, settings=GroupSettings(**fields))
    feature = next((f"the setting {name}" for name in given if name not in _RULES_1_SETTINGS), "")
    rpc = rules_2_rpc if feature else rules_1_rpc
    return changes.change(rpc, request, stream, replies.group_info, timeout, feature)


async def _ledger(core: Core, stream: str, group: str, deadline: float) -> Ledger:
    parts = []
    # A stale route could leave a shard out, and no shard would say so.
    for shard in (await core.routes.resolve(stream, group, deadline, fresh=True)).shard_ids:
        request = pb.LedgerRequest(stream=stream, group=group, shard=shard, with_oldest=True)
        parts.append(await unary.call(core.cluster, shard, rpcs.GET_LEDGER, request, deadline))
    return replies.ledger(parts)
