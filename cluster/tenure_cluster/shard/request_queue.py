"""The requests that wait for a place in a shard's next entry, in order of arrival.

The queue has no bound of its own. A write counts against the node's `api.capacity` until it
is answered, and no more are read while that is used up.

Most requests are due at once. But a worker does not wait for its completions, and on a lightly
loaded shard each would have an entry to itself, with a flush on every node. So a completion that
holds up nobody *lingers* for up to `LINGER_S`, to share the entry of whatever comes next.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tenure_broker import Shard
from tenure_cluster.leadership.replies import Reply
from tenure_cluster.security.access import OPEN, Access
from tenure_cluster.shard.admission import Admission, Cost
from tenure_cluster.shard.backup_holds import BackupHolds
from tenure_proto.refusals import RefusedError
from tenure_proto.tokens import parse_lease
from tenure_proto.units import MIB
from tenure_proto.v1.commands_pb2 import COMPLETE, Answer, Write
from tenure_proto.v1.log_pb2 import Configure, Entry, OpenSession, Receive, Received, Relayed

NO_SESSION = 0
"""The session of a unary call's write."""

LINGER_S = 0.01

_ENTRY_BYTES = 2 * MIB
_ENTRY_ITEMS = 8192
_OPEN_SESSION_COST = Cost(bytes=256, items=8)
_CONFIGURE_BYTES, _CONFIGURE_ITEMS = 4096, 64
_RELAYED_COST = Cost(bytes=512, items=512)
_ROW_ITEMS = 8


@dataclass(slots=True)
class Request:
    operation: Write | OpenSession | Configure | Receive | Relayed
    cost: Cost
    reply: Reply[Any]
    session: int = NO_SESSION


@dataclass(slots=True)
class Packed:
    """What one entry took from the queue."""

    requests: list[Request] = field(default_factory=list)
    appended: dict[str, int] = field(default_factory=dict)
    """How many records they append to each stream."""


class RequestQueue:
    def __init__(
        self,
        shard: Shard,
        admission: Admission,
        clock: Callable[[], float],
        wake: Callable[[], None],
    ) -> None:
        """`wake` is called whenever `due_at` has become earlier."""
        self.due_at = math.inf
        """By when the waiting requests should be proposed. It is infinite if there are none."""
        self.backup_holds = BackupHolds(clock)
        self._shard = shard
        self._admission = admission
        self._clock = clock
        self._wake = wake
        self._waiting: deque[Request] = deque()
        self.redirect: RefusedError | None = None
        """Set when the term ends: the reply to each request that was never proposed."""

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def write(
        self,
        session: int,
        write: Write,
        reply: Reply[Answer],
        access: Access = OPEN,
        *,
        unawaited: bool = False,
    ) -> Cost:
        cost = self._admission.admit(write, access, self._shard)
        lingers = unawaited and self.due_at > -math.inf and self._holds_up_nobody(write)
        due_at = self._clock() + LINGER_S if lingers else -math.inf
        self._add(Request(write, cost, reply, session), due_at)
        return cost

    def open_session(self, reply: Reply[int]) -> None:
        self._add(Request(OpenSession(), _OPEN_SESSION_COST, reply))

    def require_rules(self, rules: int, feature: str) -> None:
        self._admission.require_rules(rules, feature)

    def configure(self, change: Configure, reply: Reply[None]) -> None:
        cost = Cost(bytes=max(_CONFIGURE_BYTES, change.ByteSize()), items=_CONFIGURE_ITEMS)
        self._add(Request(change, cost, reply))

    def receive(self, receive: Receive, reply: Reply[Received]) -> None:
        """Queue checked rows of another shard's outbox, or raise why they must wait."""
        self.require_rules(2, "a hand-on")
        self.backup_holds.check_none()
        self._admission.check_space()
        records = sum(row.records for row in receive.rows)
        items = records + _ROW_ITEMS * len(receive.rows)
        cost = Cost(
            bytes=receive.ByteSize(), items=items, appended={receive.target.stream: records}
        )
        self._add(Request(receive, cost, reply))

    def relayed(self, relayed: Relayed, reply: Reply[None]) -> None:
        self.backup_holds.check_none()
        self._add(Request(relayed, _RELAYED_COST, reply))

    def stop_lingering(self) -> None:
        if math.isfinite(self.due_at):
            self.due_at = -math.inf
            self._wake()

    def pack(self, entry: Entry) -> Packed:
        """Move requests into an entry: the first whatever its size, and more while they fit."""
        packed = Packed()
        size = items = 0
        while self._waiting:
            cost = self._waiting[0].cost
            size, items = size + cost.bytes, items + cost.items
            if packed.requests and (size > _ENTRY_BYTES or items > _ENTRY_ITEMS):
                break
            request = self._waiting.popleft()
            operation = entry.operations.add()
            match request.operation:
                case Write() as write:
                    operation.write.session = request.session
                    operation.write.write.CopyFrom(write)
                case Configure() as change:
                    operation.configure.CopyFrom(change)
                case Receive() as receive:
                    operation.receive.CopyFrom(receive)
                case Relayed() as relayed:
                    operation.relayed.CopyFrom(relayed)
                case OpenSession():
                    operation.open_session.SetInParent()
            packed.requests.append(request)
            for stream, count in cost.appended.items():
                packed.appended[stream] = packed.appended.get(stream, 0) + count
        self.due_at = -math.inf if self._waiting else math.inf
        return packed

    def close(self, redirect: RefusedError) -> None:
        """Redirect the waiting requests and all later ones. None of them has taken effect."""
        self.redirect = redirect
        while self._waiting:
            self._waiting.popleft().reply(redirect)

    def _holds_up_nobody(self, write: Write) -> bool:
        """Whether it only completes records, in groups where no other record waits."""
        for command in write.commands:
            if command.settle.verb != COMPLETE:
                return False
            if self._shard.has_backlog(parse_lease(command.settle.lease).group_id):
                return False
        return True

    def _add(self, request: Request, due_at: float = -math.inf) -> None:
        if self.redirect is not None:
            request.reply(self.redirect)
            return
        self._waiting.append(request)
        if due_at < self.due_at:
            self.due_at = due_at
            self._wake()
