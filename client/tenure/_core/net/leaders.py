"""Leader discovery: which node leads a shard, and on which connection this client can reach it.

The client probes its endpoints with the Status call. A reply names the node that answered, the
addresses that its peers advertise, and each shard's leader and term. A higher term replaces a
lower one, and a failed call drops the leader that it was sent to.

An endpoint is used only after the node there has said who it is. So the client works behind port
mappings and load balancers, where advertised addresses are unreachable, and does not write to
another cluster that has taken over an address. gRPC silently remakes a lost connection, perhaps to
another node. So the client checks the connection before each use, and probes a new one first. All
endpoints are probed at once, so a hung node holds up no search.

A search also finds nodes and shards that were added since the last one. A node that was removed
refuses the probe with a redirect to a member, which is probed in its turn.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import count
from random import Random
from typing import NamedTuple

from tenure._core.logs import log
from tenure._core.net.address_book import AddressBook, Listing
from tenure._core.net.call_slots import CallSlots
from tenure._core.net.endpoints import HEAD_START_S, Endpoints
from tenure._core.net.outages import Outages
from tenure._core.net.refresh import Refresh
from tenure._core.promises import Callback, Signal
from tenure._core.rpcs import STATUS
from tenure._core.scheduler import Scheduler, Timer
from tenure._core.transport import Call, Transport, dialled
from tenure._types.failures import REPLACED, Failure, Fault
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.admin_pb2 import StatusRequest, StatusResponse
from tenure_proto.v1.refusal_pb2 import Refusal

ANY_NODE = -2
"""In place of a shard, for a call that any node answers."""

_PROBE_TIMEOUTS_S = (1.5, 3.0, 6.0)
"""A probe's timeout grows with each one in a row that got no answer. A timeout makes the client
reconnect, so with a fixed one a crowd of clients could keep a slow node or proxy overloaded."""
_NO_ANSWER = Failure(Fault.BROKEN, "no answer")
_FOREIGN = Failure(Fault.BROKEN, "it belongs to another cluster")
_REMOVED = Failure(Fault.BROKEN, "it was removed, and another node has its name")


def name_of(shard: int) -> str:
    return {CATALOG: "the catalog", ANY_NODE: "the cluster"}.get(shard, f"shard {shard}")


class _Leader(NamedTuple):
    node: str
    term: int


class Cluster:
    """What the client knows of its cluster: the id, the rules, the nodes and the leaders.

    Here and for its callers, an `address` is the name of an endpoint.
    """

    def __init__(
        self,
        transport: Transport,
        scheduler: Scheduler,
        given: Sequence[str],
        address_book: AddressBook,
        random: Random,
    ) -> None:
        self.id = ""
        self.rules = 1
        """The newest rules that any node has said the cluster runs."""
        self.transport = transport
        self.scheduler = scheduler
        self.endpoints = Endpoints(given, scheduler.now, random)
        self.call_slots: defaultdict[int, CallSlots] = defaultdict(CallSlots)
        """By shard."""
        self._given, self._address_book = given, address_book
        for address in address_book.read(given).retired:
            self.endpoints.address(address).is_retired = True
        self._outages = Outages(scheduler.now)
        self.on_replaced: list[Callback] = []
        """Called once another cluster, restored or empty, has taken the place of this one."""
        self._shards = 0
        self._former_shards = 0
        """The most shards that an earlier cluster had. Requests may still wait for those."""
        self._statuses = 0
        """How many statuses have been accepted, so that a search can tell when one is new."""
        self._refresh = Refresh(
            scheduler, self._probe_last_heard, partial(self.probe_all, HEAD_START_S)
        )
        self._connection_serials = count(1)
        self._leaders: dict[int, _Leader] = {}
        self._denial: Failure | None = None
        """A node's refusal of the client's token, which ends the searches under way."""
        self._changed = Signal()

    def address_of(self, shard: int) -> str | None:
        """Where the shard's leader is thought to be."""
        if shard == ANY_NODE:
            return self.endpoints.last_heard()
        leader = self._leaders.get(shard)
        return self.endpoints.of_node(leader.node) if leader else None

    async def find(
        self, shard: int, deadline: float, *, endless: bool = False
    ) -> str | Failure | None:
        """Search for the leader. Returns its address, a final failure, or None at the deadline.

        With `endless`, the caller will not give up, so a long search is logged.
        """
        self._denial = None
        now = self.scheduler.now
        searching, statuses = False, self._statuses
        while True:
            address = self.address_of(shard)
            if address is not None:
                if self.transport.is_connected(address):
                    return address
                self._disconnect(address, None)
                continue
            # Only a new status shows that the shard is missing, since it may have been added.
            if self._shards <= shard < self._former_shards and self._statuses > statuses:
                return REPLACED
            if now() >= deadline:
                return None
            if searching:
                self.still_waiting(shard, endless=endless)
            pause_s = self._outages.pause_s(name_of(shard))
            self.probe_all(pause_s)
            searching = True
            await self.scheduler.wait(self._changed.next(), until=min(now() + pause_s, deadline))
            if self._denial is not None:
                return self._denial

    def probe_all(self, gap_s: float) -> None:
        """Ask every node for its status, but none twice within `gap_s`."""
        if self.endpoints.last_heard() is None:
            self.endpoints.remember(self._address_book.read(self._given).addresses)
        for address in self.endpoints.to_probe(gap_s):
            self.probe(address, gap_s)

    def probe(self, address: str, gap_s: float) -> None:
        endpoint = self.endpoints[address]
        now = self.scheduler.now()
        if endpoint.probe is not None or now < endpoint.asked_at + gap_s:
            return

        def done(reply: StatusResponse | Failure) -> None:
            if endpoint.probe is call:
                endpoint.probe = None
                call.cancel()
                timer.cancel()
                endpoint.unanswered = endpoint.unanswered + 1 if reply is _NO_ANSWER else 0
                self._probed(address, reply)

        endpoint.asked_at = now
        # Only a probe makes a connection, since `find` gives out no address that lacks one.
        if not self.transport.is_connected(address):
            endpoint.connection_serial = next(self._connection_serials)
        call: Call = self.transport.call(address, STATUS, StatusRequest(), done)
        endpoint.probe = call
        timeout_s = _PROBE_TIMEOUTS_S[min(endpoint.unanswered, len(_PROBE_TIMEOUTS_S) - 1)]
        timer: Timer = self.scheduler.at(now + timeout_s, lambda: done(_NO_ANSWER))

    def served(self, shard: int, address: str) -> None:
        """Note that the shard's leader has answered, which ends any outage."""
        self.endpoints[address].heard_at = self.scheduler.now()
        self._outages.ended(name_of(shard), address)

    def failed(self, shard: int, address: str, failure: Failure, *, endless: bool) -> float:
        """Note the failure of an attempt that somebody waits for. Returns when to try again."""
        now = self.scheduler.now()
        if failure.reason is Fault.INTERRUPTED:
            return now
        self.invalidate(shard, address, failure)
        return now + self._outages.failed(name_of(shard), address, failure, endless=endless)

    def still_waiting(self, shard: int, *, endless: bool) -> None:
        self._outages.lasts(name_of(shard), self.diagnose(shard), endless=endless)

    def invalidate(self, shard: int, address: str, failure: Failure) -> None:
        """Drop the leader or the connection that a failure shows to be wrong."""
        if failure.reason in (Refusal.BUSY, Fault.INTERRUPTED):
            return
        if self.address_of(shard) == address:
            self._leaders.pop(shard, None)
        if failure.reason in (Fault.BROKEN, Fault.UNIMPLEMENTED):
            self._disconnect(address, failure)
        leader, term = failure.metadata.get("leader", ""), failure.metadata.get("term", "")
        if failure.reason == Refusal.NOT_LEADER and term.isdecimal():
            if leader == self.endpoints[address].node:
                # No node redirects to itself: gRPC has reconnected, and a balancer chose another.
                self._disconnect(address, None)
            self._learn_leader(shard, leader, int(term))
            # Keep the new leader's address: the sender may stop before a probe can ask for it.
            if leader not in self.endpoints.listed():
                self.endpoints.redirect(failure.metadata.get("address", ""))

    def confirm_unimplemented(
        self, shard: int, address: str, method: str, unimplemented_at: set[str]
    ) -> Failure | None:
        """Weigh an UNIMPLEMENTED status. Returns a final failure if the node lacks `method`.

        The answer may instead come from a proxy, or from another server that has taken the port.
        So the first one only drops the connection, after which the address must identify itself
        as a node again. A second is believed, unless another address could serve the call.
        `unimplemented_at` is the caller's set of the addresses that have given this answer.
        """
        repeated = address in unimplemented_at
        unimplemented_at.add(address)
        node = self.endpoints[address].node
        alternatives = any(
            endpoint.node and (shard == ANY_NODE or endpoint.node == node)
            for other, endpoint in self.endpoints.items()
            if other not in unimplemented_at
        )
        recently = self.scheduler.now() - HEAD_START_S
        searching = not self.endpoints.all_given_tried() or any(
            each.asked_at > recently and not each.tried for each in self.endpoints.values()
        )
        if not repeated or alternatives or searching:
            return None
        return Failure(
            Refusal.UNSUPPORTED,
            f"the node at {dialled(address)} has no {method} call; it may run an older version",
        )

    def diagnose(self, shard: int) -> str:
        """Say why the shard has not answered, for the log or the message of a timeout."""
        address, outage = self.address_of(shard), self._outages.current.get(name_of(shard))
        causes = []
        if outage and outage.failure:
            # With no leader in reach, the probes' failures are newer than the last attempt's.
            # That one is then given only if it is a refusal, from a node that still answers.
            refused = self.endpoints[outage.endpoint].node and not outage.failure.unanswered
            causes += [outage.error] if address or refused else []
        if address:
            return "; ".join([*causes, f"no answer yet from {dialled(address)}"])
        if self.address_of(ANY_NODE):
            leader = self._leaders.get(shard)
            causes.append(
                f"node {leader.node} leads {name_of(shard)}, and is out of reach"
                if leader
                else f"no leader of {name_of(shard)} is within reach"
            )
        return "; ".join([*causes, *self.endpoints.problems()])

    def close(self) -> None:
        for endpoint in self.endpoints.values():
            if endpoint.probe is not None:
                probe, endpoint.probe = endpoint.probe, None
                probe.cancel()

    def _probe_last_heard(self) -> None:
        if address := self.endpoints.last_heard():
            if not self.transport.is_connected(address):  # Another node may answer there now.
                self._disconnect(address, None)
            self.probe(address, 0)

    def _disconnect(self, address: str, failure: Failure | None) -> None:
        # A new connection also escapes gRPC's reconnect backoff and its cache of DNS answers.
        self.transport.redial(address)
        endpoint = self.endpoints[address]
        if endpoint.node:
            self._changed.wake()
        endpoint.redials += 1
        endpoint.node, endpoint.failure = "", failure

    def _probed(self, address: str, reply: StatusResponse | Failure) -> None:
        if isinstance(reply, StatusResponse):
            self.endpoints[address].replies += 1
            if not self._is_ours(address, reply.cluster_id):
                self._disconnect(address, _FOREIGN)
            elif reply.cluster_id == self.id and self.endpoints.is_from_namesake(reply):
                self._disconnect(address, _REMOVED)
            else:
                self._learn(address, reply)
        elif reply.reason is not Fault.INTERRUPTED:
            self._disconnect(address, reply)
            denied = reply.reason in (Refusal.UNAUTHENTICATED, Refusal.PERMISSION_DENIED)
            if denied and self._believes_denial(address):
                self._denial = reply
                self._changed.wake()
            elif self.endpoints.redirect(reply.metadata.get("address", "")):
                self._changed.wake()

    def _believes_denial(self, address: str) -> bool:
        """Whether a node's refusal of the client's token is final.

        It names no cluster, so it may come from another cluster that has taken over the address.
        It is believed at an address that the user gave, and elsewhere only if no node answers.
        """
        known = self.endpoints.address(address)
        if known.given:
            return not known.is_retired
        is_all_there_is = self.endpoints.last_heard() is None and self.endpoints.all_given_tried()
        return is_all_there_is and (known.was_ours or not self.id)

    def _is_ours(self, address: str, cluster_id: str) -> bool:
        """Whether to use the node at an address, which has answered with this `cluster_id`.

        The client moves to another cluster only at an address that the user gave, which used to
        lead to the old cluster, and only once no node of the old one answers.
        """
        known = self.endpoints.address(address)
        if known.is_retired or not known.given:
            return (self.id or self._address_book.read(self._given).cluster_id) in ("", cluster_id)
        if not self.id or cluster_id in ("", self.id):
            return True
        others = any(each.node for name, each in self.endpoints.items() if name != address)
        return known.was_ours and not others

    def _learn(self, address: str, status: StatusResponse) -> None:
        endpoint = self.endpoints[address]
        endpoint.heard_at = self.scheduler.now()
        endpoint.placement_version = status.placement_version
        if not self.endpoints.identify(address, status.node):
            self._disconnect(address, None)
        self._changed.wake()
        if not status.cluster_id:
            return
        replaced = self.id not in ("", status.cluster_id)
        if replaced:
            log.warning("%s now serves a new cluster; the one before it is gone", dialled(address))
            self._leaders.clear()
            self._former_shards, self._shards = max(self._former_shards, self._shards), 0
        self.rules = max(status.rules, 1 if replaced else self.rules)
        self.id, self._shards = status.cluster_id, max(self._shards, len(status.shards))
        self._statuses += 1
        known = self.endpoints.address(address)
        known.was_ours, known.is_retired = True, False
        self._learn_nodes(address, status, new_cluster=replaced)
        for shard in status.shards:
            self._learn_leader(shard.id, shard.leader, shard.term)
        self._learn_leader(CATALOG, status.catalog.leader, status.catalog.term)
        for callback in self.on_replaced if replaced else ():
            callback()

    def _learn_nodes(self, address: str, status: StatusResponse, *, new_cluster: bool) -> None:
        self.endpoints.advertise(status.nodes, status.placement_version, new_cluster=new_cluster)
        for each in self.endpoints.of_unlisted_nodes():
            if each != address:  # A node that is joining may not list itself yet.
                self._disconnect(each, None)
        self.endpoints.forget_unused()
        listing = Listing(self.id, self.endpoints.advertised(), self.endpoints.retired())
        self._address_book.write(self._given, listing)
        # A node that knows of no leader of the catalog may be cut off from its changes.
        self._refresh.listed(is_current=bool(status.catalog.leader))

    def _learn_leader(self, shard: int, node: str, term: int) -> None:
        known = self._leaders.get(shard)
        # Two names for one term come only from a removed node, which has to guess at the leader.
        if node and (known is None or (term >= known.term and known != (node, term))):
            self._leaders[shard] = _Leader(node, term)
            self._changed.wake()
