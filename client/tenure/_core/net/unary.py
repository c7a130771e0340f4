"""A unary call to a shard's leader, retried through redirects and elections."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Generic

from google.protobuf.message import Message as Proto

from tenure._core.net import stall_detector
from tenure._core.net.leaders import ANY_NODE, Cluster, name_of
from tenure._core.promises import Callback, Promise
from tenure._core.transport import Reply, Rpc
from tenure._types.errors import OutcomeUnknown, PermissionDenied, TenureError, Unavailable
from tenure._types.failures import Failure, Fault
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.refusal_pb2 import Refusal

_PING_GAP_S = 0.2


class _Attempt(Generic[Reply]):
    """One attempt, as the stall detector sees it. A status probe of its node serves as a ping."""

    def __init__(
        self, cluster: Cluster, address: str, stall_timeout_s: float, on_silence: Callback
    ) -> None:
        self.address = address
        self.ended: Promise[Reply | Failure] = Promise()
        self._cluster = cluster
        self._endpoint = cluster.endpoints[address]
        self._redials = self._endpoint.redials
        self._stall_timeout_s = stall_timeout_s
        self._on_silence = on_silence

    def signs_of_life(self) -> int:
        return self._endpoint.replies if self._endpoint.redials == self._redials else -1

    def awaited(self) -> bool:
        return True

    def ping(self) -> None:
        self._cluster.probe(self.address, _PING_GAP_S)
        self._on_silence()

    def stall_timeout_s(self) -> float:
        return self._stall_timeout_s


async def call(
    cluster: Cluster,
    shard: int,
    rpc: Rpc[Reply],
    request: Proto,
    deadline: float,
    *,
    before_attempt: Callable[[str], None] = lambda address: None,
) -> Reply:
    """Ask a shard's leader, and repeat until it answers or the deadline passes."""
    unanswered, endless = 0, deadline == math.inf
    unimplemented_at: set[str] = set()

    def on_silence() -> None:
        if endless and not rpc.long_polls:
            cluster.still_waiting(shard, endless=True)

    while cluster.scheduler.now() < deadline:
        may_have_changed = rpc.changes and unanswered > 0
        # A long poll takes no slot, since it would keep it for as long as it waits.
        with nullcontext() if rpc.long_polls else cluster.call_slots[shard].request() as slot:
            address = await _find_and_wait_for_slot(cluster, shard, slot, deadline)
            if address is None:
                break
            if isinstance(address, Failure):
                raise _error(address, may_have_changed)
            before_attempt(address)
            stall_timeout_s = stall_detector.TIMEOUT_S * (1 + unanswered)
            attempt = _Attempt[Reply](cluster, address, stall_timeout_s, on_silence)
            pending = cluster.transport.call(address, rpc, request, attempt.ended.set_result)
            try:
                stall = await stall_detector.watch(cluster, shard, attempt, deadline)
            finally:
                pending.cancel()
        reply = attempt.ended.result() if attempt.ended.done() else stall
        if reply is None:
            unanswered += 1
            break
        if not isinstance(reply, Failure):
            cluster.served(shard, address)
            return reply
        # Unsupported promises that nothing changed, which an unanswered attempt may have.
        if reply.reason is Fault.UNIMPLEMENTED and not may_have_changed:
            reply = (
                cluster.confirm_unimplemented(shard, address, rpc.method, unimplemented_at) or reply
            )
        if not reply.retryable:
            cluster.served(shard, address)
            raise _error(reply, may_have_changed)
        unanswered += reply.unanswered
        if shard == ANY_NODE and reply.reason in (Refusal.NOT_LEADER, Refusal.NO_LEADER):
            cluster.served(shard, address)
            shard = CATALOG
        retry_at = cluster.failed(shard, address, reply, endless=endless)
        await cluster.scheduler.wait(until=min(retry_at, deadline))
    message = f"{rpc.method} at {name_of(shard)} timed out"
    if unanswered and rpc.changes:
        raise OutcomeUnknown(f"{message} and may have taken effect ({cluster.diagnose(shard)})")
    raise Unavailable(f"{message} ({cluster.diagnose(shard)})")


async def _find_and_wait_for_slot(
    cluster: Cluster, shard: int, slot: Promise[None] | None, deadline: float
) -> str | Failure | None:
    """As `Cluster.find`. A final failure is returned without waiting for the slot."""
    endless = deadline == math.inf
    address = await cluster.find(shard, deadline, endless=endless)
    if slot is None or slot.done() or not isinstance(address, str):
        return address
    await cluster.scheduler.wait(slot, until=deadline)
    if cluster.scheduler.now() >= deadline:
        return None
    return await cluster.find(shard, deadline, endless=endless)  # The leader may have moved.


def _error(failure: Failure, may_have_changed: bool) -> TenureError:
    error = failure.error()
    # The token may have lost its right only after the attempt that got no answer.
    if may_have_changed and isinstance(error, PermissionDenied):
        return OutcomeUnknown(f"the request was sent and never answered: {error}")
    return error
