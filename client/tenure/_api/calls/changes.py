"""Making a change in the catalog: of a stream, a group, a schedule or the placement."""

from collections.abc import Callable
from typing import TypeVar

from google.protobuf.message import Message as Proto

from tenure._core.core import Core, Plan
from tenure._core.net import unary
from tenure._core.net.rules import require_job_control
from tenure._core.transport import Reply, Rpc
from tenure._types import arguments
from tenure._types.arguments import Duration
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.admin_pb2 import DeleteGroupRequest, DeleteResponse, DeleteStreamRequest
from tenure_proto.v1.jobs_pb2 import DeleteScheduleRequest

T = TypeVar("T")


def change(
    rpc: Rpc[Reply],
    request: Proto,
    stream: str,
    convert: Callable[[Reply], T],
    timeout: Duration | None,
    new_feature: str = "",
) -> Plan[T]:
    """`new_feature` names what in the request needs rules 2, if anything does."""
    timeout_s = arguments.timeout_s(timeout)

    async def plan(core: Core) -> T:
        deadline = core.deadline(timeout_s)
        if new_feature:
            await require_job_control(core.cluster, new_feature, deadline)
        try:
            reply = await unary.call(core.cluster, CATALOG, rpc, request, deadline)
        finally:
            core.routes.forget(stream)
        return convert(reply)

    return plan


def delete(
    rpc: Rpc[DeleteResponse],
    request: DeleteStreamRequest | DeleteGroupRequest | DeleteScheduleRequest,
    stream: str,
    timeout: Duration | None,
    new_feature: str = "",
) -> Plan[None]:
    deletion = change(rpc, request, stream, lambda reply: None, timeout, new_feature)

    async def plan(core: Core) -> None:
        request.request_id = core.random.randbytes(16).hex()
        await deletion(core)

    return plan
