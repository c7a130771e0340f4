"""A status whose nodes, shards and moves cannot be out of date.

Any node gives a status, from its own copy of the catalog. That copy may lag, and then lacks a new
shard or the latest moves. But the catalog's leader answers a listing only once it has applied every
committed change, so a status that the same node gives afterwards has them all.
"""

from tenure._core.core import Core
from tenure._core.net import unary
from tenure._core.rpcs import LIST_STREAMS, STATUS
from tenure._types import replies
from tenure._types.results import Status
from tenure_proto.limits import MAX_NAME_LENGTH
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.admin_pb2 import ListStreamsRequest, StatusRequest

_EMPTY_PAGE = ListStreamsRequest(after="z" * MAX_NAME_LENGTH)


async def current_status(core: Core, timeout_s: float | None = None) -> Status:
    """Raises `Unavailable` while the catalog has no leader."""
    cluster, deadline = core.cluster, core.deadline(timeout_s)
    while True:
        asked: list[str] = []
        note = asked.append
        await unary.call(cluster, CATALOG, LIST_STREAMS, _EMPTY_PAGE, deadline, before_attempt=note)
        leader = asked[-1]
        reply = await unary.call(
            cluster, CATALOG, STATUS, StatusRequest(), deadline, before_attempt=note
        )
        if asked[-1] == leader:
            return replies.status(reply)
