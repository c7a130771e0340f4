"""Finding out whether the cluster runs the rules that a call needs, before the call is sent.

The rules are the version of the state machine that every replica applies. A node that knows the
newer rules would refuse the call with a good message itself. But a 0.1.0 node would only call it
invalid, and with it whatever shares its batch.
"""

from tenure._core.net import unary
from tenure._core.net.leaders import ANY_NODE, Cluster
from tenure._core.rpcs import STATUS
from tenure._types.errors import Unsupported
from tenure_proto import _rules
from tenure_proto.v1.admin_pb2 import NodeStatus, StatusRequest, StatusResponse

JOB_CONTROL = 2
"""The rules that added limits, priorities, hand-ons, results and schedules."""

_PAUSE_S = 0.05
_FORMING_S = 3.0
"""A cluster that has just formed, or been upgraded, activates its rules within this time."""


async def require_job_control(cluster: Cluster, feature: str, deadline: float) -> None:
    """Raise `Unsupported`, naming the nodes in the way, unless the cluster has `JOB_CONTROL`."""
    scheduler = cluster.scheduler
    give_up_at = scheduler.now() + _FORMING_S
    while cluster.rules < JOB_CONTROL:
        status = await unary.call(cluster, ANY_NODE, STATUS, StatusRequest(), deadline)
        cluster.rules = max(cluster.rules, status.rules)
        if cluster.rules >= JOB_CONTROL:
            return
        reasons = [why for node in status.nodes if (why := _holds_back(node, status))]
        if not reasons and status.cluster_id and scheduler.now() >= give_up_at:
            reasons = [_rules.not_heard_from(n.name) for n in status.nodes if not n.up]
        if reasons:
            raise Unsupported(_rules.unsupported(feature, JOB_CONTROL, cluster.rules, reasons))
        await scheduler.wait(until=min(deadline, scheduler.now() + _PAUSE_S))


def _holds_back(node: NodeStatus, status: StatusResponse) -> str | None:
    if node.name == status.node and not status.rules:
        return _rules.too_old(node.name, "0.1.0", _rules.FIRST)
    if not 0 < node.max_rules < JOB_CONTROL:
        return None
    if node.holds_rules:
        return _rules.held_at(node.name, node.max_rules)
    return _rules.too_old(node.name, node.version, node.max_rules)
