"""Reading what can be read while some shards, or the catalog, have no leader.

An ordinary call waits for a leader until its timeout. But an operator looks at a cluster most when
part of it is down, and wants the rest at once. So while a reading runs, the cluster's status is
watched, and a shard without a leader is given up as soon as an election looks unlikely.

Such a reading also returns its *failures*: by shard, why that one could not be read.
"""

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, TypeVar

from google.protobuf.message import Message as Proto

from tenure._core import rpcs
from tenure._core.core import Core
from tenure._core.net import unary
from tenure._core.net.leaders import ANY_NODE, name_of
from tenure._core.scheduler import Task
from tenure._core.transport import Reply, Rpc
from tenure._types.errors import Unavailable
from tenure_proto.refusals import CATALOG
from tenure_proto.v1 import admin_pb2 as pb

T = TypeVar("T")

_STATUS_PERIOD_S = 0.25
_ELECTION_S = 1.5
"""How long a shard without a leader is waited for, if enough of its nodes are up to elect one."""


async def within(core: Core, timeout_s: float | None, reading: Coroutine[Any, Any, T]) -> T:
    """Bound a whole reading, each of whose calls has the client's own timeout."""
    task = core.scheduler.start(reading)
    try:
        await core.scheduler.wait(task, until=core.deadline(timeout_s))
    finally:
        task.cancel(f"the call timed out ({core.cluster.diagnose(CATALOG)})")
    return task.result()


async def call(core: Core, shard: int, rpc: Rpc[Reply], request: Proto) -> Reply:
    """One call of a reading. It has the client's own timeout."""
    return await unary.call(core.cluster, shard, rpc, request, core.deadline(None))


async def read_catalog(core: Core, read: Callable[[int], Awaitable[T]]) -> tuple[T, dict[int, str]]:
    """Read from the catalog's leader or, failing that, from any node's copy of the catalog.

    `read` is given its source, `CATALOG` or `ANY_NODE`. Returns its result, and the failures.
    """
    answers: list[T] = []

    async def ask_leader() -> None:
        answers.append(await read(CATALOG))

    failures = await on_shards(core, {CATALOG: ask_leader()})
    if failures and core.cluster.address_of(ANY_NODE) is None:
        raise Unavailable(failures[CATALOG])
    return await read(ANY_NODE) if failures else answers[0], failures


async def on_shards(core: Core, work: Mapping[int, Coroutine[Any, Any, None]]) -> dict[int, str]:
    """Do all the shards' work at once, and return the failures."""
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
    """Cancel the task of each shard that has no leader, and seems unlikely to elect one.

    The node that gives the status may be cut off, so what the client can reach counts too.
    """
    now, endpoints = core.scheduler.now, core.cluster.endpoints
    led_at = dict.fromkeys(tasks, now())
    while True:
        await core.scheduler.wait(until=now() + _STATUS_PERIOD_S)
        status = await call(core, ANY_NODE, rpcs.STATUS, pb.StatusRequest())
        up = {node.name for node in status.nodes if node.up or endpoints.of_node(node.name)}
        all_tried = all(each.tried for each in endpoints.values())
        for shard in (*status.shards, status.catalog):
            has_majority = 2 * sum(each.node in up for each in shard.replicas) > len(shard.replicas)
            may_elect = has_majority or not all_tried
            if shard.leader in up or core.cluster.address_of(shard.id):
                led_at[shard.id] = now()
            elif shard.id in tasks and (not may_elect or now() > led_at[shard.id] + _ELECTION_S):
                tasks[shard.id].cancel(f"{name_of(shard.id)} has no leader")
