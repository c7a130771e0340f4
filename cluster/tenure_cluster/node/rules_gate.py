"""Which version of the rules the cluster runs, and when it may move to a newer one.

Each node reports `max_rules`: the newest rules that its code knows, or its `--hold-rules`. The
catalog's leader proposes an `Activate` entry for the lowest of these. It takes every node into
account, not a majority, because a node that cannot apply an entry stops. Only a current report
counts, since a node that is out of touch may have gone back to older code.

The rules of the catalog are the rules of the cluster. Each shard's leader follows its own node's
copy of the catalog, by putting an `Activate` first in its next entry. So a request that `require`
lets through is never applied under older rules than it needs.
"""

from importlib.metadata import version

import structlog

from tenure_cluster.node.peer_status import PeerTable
from tenure_proto import _rules
from tenure_proto._rules import FIRST, NEWEST
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.peer_pb2 import Report
from tenure_proto.v1.refusal_pb2 import Refusal

_VERSION = version("tenure")

log = structlog.get_logger()


class RulesGate:
    """`active` is the version that this node's copy of the catalog has at the start."""

    def __init__(self, name: str, peers: PeerTable, active: int, hold: int | None) -> None:
        self.active = active
        """It never falls, not even while a damaged copy of the catalog is being rebuilt."""
        self._name = name
        self._peers = peers
        self._hold = hold
        self._warn_of_late_hold()

    def new_report(self) -> Report:
        """A report that says what this node supports."""
        return Report(
            max_rules=self._hold or NEWEST,
            holds_rules=self._hold is not None,
            version=_VERSION,
            rules=self.active,
        )

    def follow(self, catalog_rules: int) -> bool:
        """Adopt the rules of this node's copy of the catalog. Return whether they are new."""
        if catalog_rules <= self.active:
            return False
        self.active = catalog_rules
        log.info("rules activated", node=self._name, rules=self.active)
        self._warn_of_late_hold()
        return True

    def agreed(self) -> int | None:
        """The newest rules that are safe to activate now. None until every node has been heard."""
        if not all(self._peers[node].was_heard for node in self._peers):
            return None
        if not all(map(self._peers.is_current, self._peers)):
            return FIRST
        return self.expected()

    def expected(self) -> int:
        """The lowest `max_rules` among the nodes heard so far, current or not."""
        peers = (self._peers[node] for node in self._peers)
        return min([self._hold or NEWEST, *(peer.max_rules for peer in peers if peer.was_heard)])

    def require(self, rules: int, feature: str) -> None:
        """Refuse a request for a feature unless the cluster runs the rules that it needs."""
        if rules <= self.active:
            return
        needs = _rules.needs(feature, rules)
        if self._may_be_behind(rules):
            raise RefusedError(Refusal.BUSY, f"{needs}, and this node is catching up; try again")
        reasons = [why for node in self._peers if (why := self._holds_back(node, rules))]
        if not reasons:
            raise RefusedError(Refusal.BUSY, f"{needs}, which are being activated; try again")
        raise RefusedError(
            Refusal.UNSUPPORTED, _rules.unsupported(feature, rules, self.active, reasons)
        )

    def _may_be_behind(self, rules: int) -> bool:
        """Whether the cluster may have activated these rules without this node's knowledge."""
        up = [self._peers[node] for node in self._peers if self._peers.is_up(node)]
        hears_a_majority = 2 * len(up) > len(list(self._peers))
        return not hears_a_majority or any(peer.report.rules >= rules for peer in up)

    def _holds_back(self, node: str, rules: int) -> str | None:
        peer = self._peers[node]
        if peer.report.leaving and self._peers.is_up(node):
            return f"node {node} is shutting down"
        if not self._peers.is_current(node):
            return _rules.not_heard_from(node)
        if peer.max_rules >= rules:
            return None
        if peer.report.holds_rules:
            return _rules.held_at(node, peer.max_rules)
        return _rules.too_old(node, peer.version, peer.max_rules)

    def _warn_of_late_hold(self) -> None:
        if self._hold is not None and self._hold < self.active:
            log.warning(
                "--hold-rules has no effect, since the cluster has moved on",
                node=self._name,
                hold_rules=self._hold,
                rules=self.active,
            )
