"""One term as a Raft group's leader: who is waiting for which entry, and for which read."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

from tenure_cluster.raft import Applied, Replica
from tenure_cluster.raft.machine import M
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.refusal_pb2 import Refusal

T = TypeVar("T")
Reply: TypeAlias = Callable[[T | RefusedError], None]
"""Called exactly once, with the result or with why there is none."""

MAX_WAITING = 20_000


def outcome_unknown() -> RefusedError:
    return RefusedError(
        Refusal.OUTCOME_UNKNOWN,
        "the leader stepped down after it accepted the request, which may still take effect",
    )


def busy(what: str) -> RefusedError:
    return RefusedError(Refusal.BUSY, f"too many {what} are waiting at this node; try again")


class Leadership(Generic[M]):
    """Lives from winning an election to stepping down, and leaves no waiter unanswered."""

    def __init__(self, replica: Replica[M], wake: Callable[[], None]) -> None:
        self.replica = replica
        self.term = replica.term
        self.wake = wake
        """Asks the node for a step."""
        self.redirect: RefusedError | None = None
        """Set once the term is over: where to send those who come too late."""
        self._proposed: dict[int, Reply[Any]] = {}
        self._reads: deque[tuple[int, Reply[None]]] = deque()

    @property
    def in_office(self) -> bool:
        return self.replica.is_leader and self.replica.term == self.term

    @property
    def caught_up(self) -> bool:
        """Whether everything that earlier leaders committed has been applied."""
        return self.replica.machine.applied[1] == self.term

    @property
    def serving(self) -> bool:
        return self.caught_up

    def propose(self, command: bytes, reply: Reply[Any]) -> None:
        """Append an entry, and reply with the result of applying it."""
        if self.redirect is not None:
            reply(self.redirect)
        elif not (self.in_office and self.replica.can_propose):
            reply(RefusedError(Refusal.NO_LEADER, "the leadership is changing hands; try again"))
        elif len(self._proposed) >= MAX_WAITING:
            reply(busy("changes"))
        else:
            self._proposed[self.replica.propose(command)] = reply
            self.wake()

    def read(self, reply: Reply[None]) -> None:
        """Reply once the machine shows every write that was confirmed before now."""
        if self.redirect is not None:
            reply(self.redirect)
        elif not self.in_office:
            reply(RefusedError(Refusal.NO_LEADER, "this node has just stopped leading; try again"))
        elif len(self._reads) >= MAX_WAITING:
            reply(busy("reads"))
        else:
            self._reads.append((self.replica.begin_read(), reply))
            self.wake()

    def advance(self) -> None:
        """Propose whatever has gathered since the last step."""

    def idle_for(self) -> float:
        """How many seconds may pass before `advance` has something to do unasked."""
        return math.inf

    def applied(self, entry: Applied) -> None:
        reply = self._proposed.pop(entry.index, None)
        if reply is not None:
            reply(entry.result if entry.term == self.term else outcome_unknown())

    def answer_reads(self) -> None:
        while self._reads and self.serving and self.replica.read_ready(self._reads[0][0]):
            self._reads.popleft()[1](None)

    def end(self, redirect: RefusedError) -> None:
        self.redirect = redirect
        proposed, self._proposed = self._proposed, {}
        for reply in proposed.values():
            reply(outcome_unknown())
        while self._reads:
            self._reads.popleft()[1](redirect)
