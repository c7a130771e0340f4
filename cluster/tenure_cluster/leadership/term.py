"""One term as the leader of a Raft group.

A `Leadership` is created when the replica wins an election and ended when it steps down. It
remembers who waits for each proposed entry, and who waits to read. Reads use ReadIndex: they are
answered once a majority has confirmed that this replica still leads.

Every waiter gets exactly one reply. When the term ends, a proposal that was not yet applied gets
OUTCOME_UNKNOWN, since the next leader may still commit it, and a read gets a redirect.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, NamedTuple

from tenure_cluster.leadership.replies import Reply, busy, outcome_unknown
from tenure_cluster.raft import Applied, Replica
from tenure_cluster.raft.machine import M
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.refusal_pb2 import Refusal

MAX_WAITING = 20_000
_READS_PER_STEP = 512


class _Read(NamedTuple):
    ticket: int
    reply: Reply[None]


class Leadership(Generic[M]):
    def __init__(self, replica: Replica[M], wake: Callable[[], None]) -> None:
        self.replica = replica
        self.term = replica.term
        self.wake = wake
        """Asks the node to step this replica."""
        self.redirect: RefusedError | None = None
        """Set when the term ends: the refusal for any later request."""
        self._proposed: dict[int, Reply[Any]] = {}
        self.reads: deque[_Read] = deque()

    @property
    def is_current(self) -> bool:
        """Whether the replica still leads, in this term."""
        return self.replica.leading_term == self.term

    @property
    def caught_up(self) -> bool:
        """Whether everything that earlier leaders committed has been applied."""
        _, applied_term = self.replica.machine.applied
        return applied_term == self.term

    @property
    def serving(self) -> bool:
        """Whether it can answer clients. A subclass may first commit an entry of its own."""
        return self.caught_up

    def propose(self, command: bytes, reply: Reply[Any]) -> None:
        """Append an entry, and reply with the result of applying it.

        Outside a step, call `wake` too.
        """
        if self.redirect is not None:
            reply(self.redirect)
        elif not (self.is_current and self.replica.can_propose):
            reply(RefusedError(Refusal.NO_LEADER, "the leadership is changing hands; try again"))
        elif len(self._proposed) >= MAX_WAITING:
            reply(busy("changes"))
        else:
            self._proposed[self.replica.propose(command)] = reply

    def read(self, reply: Reply[None]) -> None:
        """Reply once the machine shows every write that was confirmed before now."""
        if self.redirect is not None:
            reply(self.redirect)
        elif not self.is_current:
            reply(RefusedError(Refusal.NO_LEADER, "this node has just stopped leading; try again"))
        elif len(self.reads) >= MAX_WAITING:
            reply(busy("reads"))
        else:
            self.reads.append(_Read(self.replica.begin_read(), reply))
            self.wake()

    # Called by the replica's host.

    def advance(self) -> None:
        """Propose the work that has queued up since the last step."""

    def idle_for(self) -> float:
        """How many seconds may pass before `advance` has work, if no request arrives."""
        return math.inf

    def applied(self, entry: Applied) -> None:
        reply = self._proposed.pop(entry.index, None)
        if reply is not None:
            reply(entry.result if entry.term == self.term else outcome_unknown())

    def answer_reads(self) -> None:
        for _ in range(_READS_PER_STEP):
            if not (self.reads and self.serving and self.replica.read_ready(self.reads[0].ticket)):
                return
            self.reads.popleft().reply(None)
        self.wake()

    def end(self, redirect: RefusedError) -> None:
        self.redirect = redirect
        proposed, self._proposed = self._proposed, {}
        for reply in proposed.values():
            reply(outcome_unknown())
        while self.reads:
            self.reads.popleft().reply(redirect)
