"""The client's connections: which node is at the end of each, and which to probe in a search.

An endpoint is one connection, and its name is what the transport is given as an address. An address
usually has one, named as the address is. But a TCP load balancer gives each new connection to a
node of its own choosing. So while some node is out of reach at the addresses that it advertises,
the client dials a spare connection, named `HOST:PORT#2` and so on, to any address that may be a
balancer's. It keeps the spare if that meets a new node, and otherwise dials it again. So:

    no two endpoints of one address have the same node
    an address has at most one endpoint more than the cluster has nodes

Spare dials back off, unless the address has led to two nodes and the missing node is said to be up.
A port mapping, which always leads to the same node, therefore sees few of them. The pauses have
jitter, or clients that dial in step could each be given the same node every time.

Nodes come and go, so the table holds only the addresses that the user gave, those of the nodes that
the cluster lists, and hints: the last few that nodes have redirected to, and those that the
address book had while no node answered. The next list of the nodes replaces the hints.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random

from tenure._core.transport import SPARE_MARK, Call, dialled
from tenure._types.failures import Failure
from tenure_proto.v1.admin_pb2 import NodeStatus, StatusResponse

HEAD_START_S = 0.25
"""How long a probe has to be answered before the next best way is tried as well."""

_FIRST_BACKOFF_S = 0.015
_MAX_BACKOFF_S = 1.0
_JITTER = (0.5, 2.5)
_MAX_REDIRECTS = 16


@dataclass(slots=True)
class Address:
    """What is known of one HOST:PORT."""

    given: bool = False
    """The user gave it. Otherwise a node advertises it, or it is a hint."""
    was_ours: bool = False
    """It has answered as a node of this client's cluster before."""
    is_retired: bool = False
    """It was given, and its node has been removed. Its machine may go to another cluster."""
    is_balancer: bool = False
    """It has led to more than one node."""
    last_node: str = ""
    backoff_s: float = _FIRST_BACKOFF_S
    jitter: float = 1.0
    """The factor on the pause before its next spare."""
    endpoints: dict[str, "Endpoint"] = field(default_factory=dict)

    def connected(self) -> list[str]:
        return [name for name, endpoint in self.endpoints.items() if endpoint.node]


@dataclass(slots=True)
class Endpoint:
    """What is known of one connection."""

    node: str = ""
    """The node that answers there. Empty until it has said, and again after a failure."""
    placement_version: int = 0
    """Of its last status."""
    failure: Failure | None = None
    redials: int = 0
    """How many times it was dialled anew."""
    connection_serial: int = 0
    """New for each connection. Unlike `redials`, it also changes when gRPC reconnects."""
    replies: int = 0
    unanswered: int = 0
    """How many probes in a row have timed out."""
    asked_at: float = -math.inf
    heard_at: float = -math.inf
    probe: Call | None = None

    @property
    def tried(self) -> bool:
        return bool(self.replies or self.failure)


class Endpoints(dict[str, Endpoint]):
    """The endpoints by name, each made when first asked for. Those given come first."""

    def __init__(self, given: Sequence[str], now: Callable[[], float], random: Random) -> None:
        self._addresses = {address: Address(given=True) for address in given}
        self._given = {address: self[address] for address in given}
        self._nodes: Sequence[NodeStatus] = ()
        """The nodes of the newest list, and those of the last list to arrive."""
        self._newest_nodes: Sequence[NodeStatus] = ()
        self._newest_version = 0
        self._redirects: deque[str] = deque(maxlen=_MAX_REDIRECTS)
        self._remembered: Sequence[str] = ()
        """The addresses from the address book."""
        self._now = now
        self._random = random
        self._head_start_ends = now() + HEAD_START_S
        """Until then, advertised addresses are probed only once all the given ones were tried."""

    def __missing__(self, name: str) -> Endpoint:
        endpoint = self[name] = self.address(name).endpoints[name] = Endpoint()
        return endpoint

    def address(self, name: str) -> Address:
        return self._addresses.setdefault(dialled(name), Address())

    def of_node(self, node: str) -> str | None:
        return next((name for name, each in self.items() if each.node == node), None)

    def last_heard(self) -> str | None:
        known = [name for name, each in self.items() if each.node]
        return max(known, key=lambda name: self[name].heard_at, default=None)

    def all_given_tried(self) -> bool:
        return all(endpoint.tried for endpoint in self._given.values())

    def identify(self, name: str, node: str) -> bool:
        """Note who answers. Returns False if the address has a connection to that node already."""
        address = self.address(name)
        self[name].failure = None
        if any(each.node == node for other, each in address.endpoints.items() if other != name):
            return False
        if address.last_node not in ("", node) and self[name].node != node:
            address.is_balancer, address.backoff_s = True, _FIRST_BACKOFF_S
        self[name].node = address.last_node = node
        return True

    def is_from_namesake(self, status: StatusResponse) -> bool:
        """Whether it is from a removed node whose name another has taken, and that does not know.

        Its list is then older than that of a node which still answers, and has it elsewhere.
        """
        version = self._newest_version
        if status.placement_version >= version:
            return False
        addresses = {
            node.addresses[-1]
            for node in (*status.nodes, *self._newest_nodes)
            if node.name == status.node and node.addresses
        }
        return len(addresses) > 1 and any(
            each.node and each.placement_version == version for each in self.values()
        )

    def advertise(
        self, nodes: Sequence[NodeStatus], version: int = 0, *, new_cluster: bool = False
    ) -> None:
        """Take a node's list of the nodes, which is as of this placement version.

        An older list than the newest takes no node away, since its sender may lag. Nor is it
        ignored, since the cluster may have gone back to a copy of its data.
        """
        before = set(self.advertised())
        if new_cluster or version >= self._newest_version:
            self._newest_nodes, self._newest_version = nodes, version
        self._nodes = list({node.name: node for node in (*self._newest_nodes, *nodes)}.values())
        listed = self.listed()
        for text in before.difference(self.advertised()).intersection(self._given):
            address = self._addresses[text]
            address.is_retired = address.last_node not in listed
        self._redirects.clear()
        self._remembered = ()

    def listed(self) -> set[str]:
        """The names of the cluster's nodes."""
        return {node.name for node in self._nodes}

    def advertised(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(text for node in self._nodes for text in node.addresses))

    def retired(self) -> tuple[str, ...]:
        return tuple(text for text in self._given if self._addresses[text].is_retired)

    def remember(self, texts: Sequence[str]) -> None:
        """Take the addresses that the address book has."""
        if texts != self._remembered:
            self._remembered = texts
            self.forget_unused()

    def redirect(self, text: str) -> bool:
        """Take an address to which a node points. Returns whether it is news."""
        if not text or text in self._redirects:
            return False
        self._redirects.append(text)
        self.forget_unused()
        return True

    def of_unlisted_nodes(self) -> list[str]:
        listed = self.listed()
        return [name for name, each in self.items() if each.node and each.node not in listed]

    def forget_unused(self) -> None:
        wanted = {*self._given, *self.advertised(), *self._redirects, *self._remembered}
        for text, address in list(self._addresses.items()):
            in_use = any(each.node or each.probe for each in address.endpoints.values())
            if not (text in wanted or in_use):
                for name in self._addresses.pop(text).endpoints:
                    del self[name]

    def to_probe(self, gap_s: float) -> Iterator[str]:
        """The endpoints to probe in one round of a search. Probe each before taking the next."""
        texts = dict.fromkeys([*self._given, *self._redirects])
        if self.all_given_tried() or self._now() >= self._head_start_ends:
            texts |= dict.fromkeys(self._remembered)
            for node in self._nodes:
                known = self.of_node(node.name)
                texts |= dict.fromkeys([dialled(known)] if known else node.addresses)
        for text in texts:
            if connected := self.address(text).connected():
                yield from connected
            elif not self._is_left_to_balancer(text):
                yield text
        if missing := [node for node in self._nodes if self._is_out_of_reach(node)]:
            for text in filter(self._may_be_balancer, texts):
                if spare := self._spare(text, gap_s, eager=any(node.up for node in missing)):
                    yield spare

    def problems(self) -> list[str]:
        """Say what is wrong at each address where no node answers."""
        # A failure's guess blames the client's settings. If any node answers, those are right.
        guessing = self.last_heard() is None
        problems = []
        for text, address in self._addresses.items():
            if not address.connected():
                failure = self[text].failure
                problem = f"{text}: {failure.message if failure else 'no answer'}"
                if failure and failure.guess and guessing and address.given:
                    problem += f"; {failure.guess}"
                problems.append(problem)
        return problems

    def _is_left_to_balancer(self, text: str) -> bool:
        """While a balancer works, an unreachable advertised address is probed only seldom."""
        return (
            not self.address(text).given
            and self._now() < self[text].asked_at + _MAX_BACKOFF_S
            and any(each.is_balancer and each.connected() for each in self._addresses.values())
        )

    def _is_out_of_reach(self, node: NodeStatus) -> bool:
        """No endpoint leads to the node, and each address that it advertises has had its chance."""
        return self.of_node(node.name) is None and all(
            (endpoint := self.get(text)) is not None
            and (endpoint.tried or not self._just_asked(endpoint))
            for text in node.addresses
        )

    def _may_be_balancer(self, text: str) -> bool:
        address = self.address(text)
        is_one_nodes_own = sum(text in node.addresses for node in self._nodes) == 1
        return address.is_balancer or (bool(address.connected()) and not is_one_nodes_own)

    def _spare(self, text: str, gap_s: float, *, eager: bool) -> str | None:
        """The endpoint on which to look for another node at this address, if it is time to."""
        address = self.address(text)
        spares = {name: each for name, each in address.endpoints.items() if not each.node}
        if not (eager and address.is_balancer):
            gap_s = max(gap_s, address.backoff_s)
        latest = self._now() - gap_s * address.jitter
        if any(self._just_asked(each) or each.asked_at > latest for each in spares.values()):
            return None
        address.backoff_s = min(2 * address.backoff_s, _MAX_BACKOFF_S)
        address.jitter = self._random.uniform(*_JITTER)
        # A spare whose probe is still unanswered may have met a hung node, so it is passed over.
        unused = [name for name, each in spares.items() if each.probe is None]
        if len(address.endpoints) <= len(self._nodes):
            unused.append(f"{text}{SPARE_MARK}{len(address.endpoints) + 1}")
        return next(iter(unused), None)

    def _just_asked(self, endpoint: Endpoint) -> bool:
        return endpoint.probe is not None and self._now() < endpoint.asked_at + HEAD_START_S
