"""The cluster's status, and the checks that a balancer makes of a gateway."""

from contextlib import suppress
from typing import Literal

from typing_extensions import TypedDict

from tenure._types.errors import PermissionDenied, Unavailable
from tenure._types.results import Status
from tenure._web.api.operations import Call, Routes
from tenure._web.problems import Problem
from tenure_proto.v1.refusal_pb2 import Refusal

routes = Routes("Health")

_READY_TIMEOUT_S = 2.0


class Healthy(TypedDict):
    """The check has passed."""

    status: Literal["ok"]


@routes("GET", "/v1/status")
async def status(call: Call) -> Status:
    """Get the nodes, shards, leaders and moves, as one node sees them"""
    return await call.client.status(timeout=call.timeout)


@routes("GET", "/healthz")
async def check_health(call: Call) -> Healthy:
    """Check that the gateway's process answers"""
    return {"status": "ok"}


@routes("GET", "/readyz")
async def check_readiness(call: Call) -> Healthy:
    """Check that the gateway can serve

    It cannot while it is stopping, or while no node answers.
    """
    if call.gateway.stopping.is_set():
        raise Problem(Refusal.BUSY, "the gateway is stopping")
    try:
        with suppress(PermissionDenied):  # A node that asks for a token has answered.
            await call.client.status(timeout=call.timeout or _READY_TIMEOUT_S)
    except Unavailable:
        # The client's message has the nodes' addresses, and this caller has shown no token.
        raise Problem(Refusal.NO_LEADER, "no node of the cluster answers") from None
    return {"status": "ok"}
