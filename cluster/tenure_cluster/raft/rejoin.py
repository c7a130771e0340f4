"""How a replica that has lost part of its persistent state rejoins its group.

Raft assumes that a replica never forgets a vote or an acknowledged entry. One that starts with no
files, or has dropped a frame that it may have flushed, may have done both. It could then vote twice
in a term, or help to elect a leader that lacks a committed entry.

So it first surveys every peer for its term and last position, and takes no part until all have
replied. It adopts the highest term and forfeits its vote in that term. The highest position
becomes its vote floor, which stands in for the log that it lost:

    vote_floor = max(peer.last for peer in peers)
    may_vote_for(last)  <=>  last >= vote_floor     (its own campaigns included)
    intact again        <=>  journal.last >= vote_floor

The floor protects a committed entry only if some peer still holds it, which is certain while

    len(members that lost their files) < majority

Otherwise the empty members wait until an operator accepts the loss. A new group is the exception:
all its members are empty, but no term has begun, so there was nothing to lose.
"""

import math
from typing import Any

from tenure_cluster.raft.adapter import Engine
from tenure_cluster.raft.entries import ORIGIN, Integrity, Position
from tenure_cluster.raft.jobs import DiskJob
from tenure_cluster.raft.messages import SendQueue, from_wire, to_wire
from tenure_cluster.raft.options import Options
from tenure_cluster.raft.storage.directory import ReplicaDirectory
from tenure_cluster.raft.storage.journal import Journal
from tenure_proto.v1.raft_pb2 import RaftMessage

_SURVEYS_BEFORE_ALARM = 2
"""Replies come at different moments, so a group that is just forming can fail one survey."""


class Rejoin:
    def __init__(
        self,
        options: Options,
        engine: Engine,
        journal: Journal,
        send_queue: SendQueue,
        files: ReplicaDirectory[Any] | None,
    ) -> None:
        self._options = options
        self._engine = engine
        self._journal = journal
        self._send_queue = send_queue
        self._files = files
        self._has_set_aside = files is not None and files.has_set_aside
        self.vote_floor: Position | None = None
        """None for as long as the replica can take no part."""
        self._nonce = options.rng.getrandbits(64)
        self._replies: dict[str, RaftMessage] = {}
        self._next_survey_at = -math.inf
        self._failed_surveys = 0
        self._empty_members: list[str] = []
        self._must_withdraw = False
        self._is_intact = False
        if journal.hard_state.integrity is Integrity.INTACT:
            self._become_intact()

    @property
    def next_tick(self) -> float:
        return math.inf if self._is_intact or self._engine.leader else self._next_survey_at

    @property
    def waiting_for(self) -> str | None:
        """Why the replica cannot take part yet, in words for an operator."""
        if self.vote_floor is not None:
            return None
        if self._needs_operator:
            return (
                f"needs accept-loss: {', '.join(self._empty_members)} lost their files, "
                "so confirmed writes may be gone"
            )
        return (
            f"waiting to hear from {', '.join(sorted(self._unanswered() or self._options.peers))}"
        )

    def may_vote_for(self, last: Position) -> bool:
        """Whether a log that ends at `last` may have this replica's vote."""
        return self.vote_floor is not None and last >= self.vote_floor

    def tick(self, now: float) -> None:
        """Survey again while there is no leader: the peer that set the floor may lose its log."""
        if now < self.next_tick:
            return
        self._next_survey_at = now + self._options.timers.poll_s
        if not self._unanswered():
            self._nonce, self._replies = self._options.rng.getrandbits(64), {}
        for peer in self._options.peers:
            self.send_survey(peer)
        if not self._options.peers:
            self._conclude()

    def send_survey(self, peer: str) -> None:
        if not self._is_intact and peer not in self._replies:
            self._send_queue.send(peer, survey=RaftMessage.Survey(nonce=self._nonce))

    def on_survey(self, peer: str, survey: RaftMessage.Survey) -> None:
        reply = RaftMessage.SurveyReply(
            nonce=survey.nonce,
            last=to_wire(self._journal.last),
            intact=self._journal.hard_state.integrity is not Integrity.EMPTY,
            set_aside=self._has_set_aside,
        )
        self._send_queue.send(peer, survey_reply=reply)
        self.send_survey(peer)

    def on_survey_reply(self, peer: str, message: RaftMessage) -> None:
        if self._is_intact or peer in self._replies or message.survey_reply.nonce != self._nonce:
            return
        self._replies[peer] = message
        if not self._unanswered():
            self._conclude()

    def check_caught_up(self) -> None:
        if not self._is_intact and self.may_vote_for(self._journal.last):
            self._become_intact()

    def take_withdrawal(self, files: ReplicaDirectory[Any]) -> DiskJob | None:
        """The job that ends an operator's acceptance of a loss, once the replica is intact.

        That must be on disk first, or after a crash the loss would have to be accepted again.
        """
        if not (self._must_withdraw and self._journal.state_is_durable):
            return None
        self._must_withdraw = False
        return DiskJob(files.withdraw_acceptance)

    @property
    def _needs_operator(self) -> bool:
        return self._failed_surveys >= _SURVEYS_BEFORE_ALARM

    def _unanswered(self) -> list[str]:
        return [peer for peer in self._options.peers if peer not in self._replies]

    def _conclude(self) -> None:
        """Every peer has replied. Join the group if that is safe."""
        replies = {peer: message.survey_reply for peer, message in self._replies.items()}
        newest = max((from_wire(reply.last) for reply in replies.values()), default=ORIGIN)
        lost = [peer for peer, reply in replies.items() if not reply.intact]
        if self._journal.hard_state.integrity is Integrity.EMPTY:
            lost.append(self._options.name)
        self._empty_members = sorted(lost)
        if self._may_join():
            self._join(newest)
        elif not self.may_vote_for(newest):
            self.vote_floor = None
            self._failed_surveys += 1
            if self._failed_surveys == _SURVEYS_BEFORE_ALARM:
                self._options.log.error("replica cannot join", why=self.waiting_for)

    def _may_join(self) -> bool:
        kept_its_log = self._journal.hard_state.integrity is Integrity.TORN
        minority_lost = len(self._empty_members) < self._options.majority
        if kept_its_log or minority_lost or self._is_new_group():
            return True
        return self._files is not None and self._files.loss_accepted

    def _is_new_group(self) -> bool:
        """Whether no term has ever begun, and no member has set damaged files aside."""
        messages = self._replies.values()
        used = (message.term > 0 or message.survey_reply.set_aside for message in messages)
        return not (self._engine.term > 0 or self._has_set_aside or any(used))

    def _join(self, vote_floor: Position) -> None:
        for peer, message in self._replies.items():
            if message.term > self._engine.term:
                self._engine.adopt_term(peer, message.term)
        if self.vote_floor is None:
            self._engine.forfeit_vote()
        self.vote_floor, self._failed_surveys = vote_floor, 0
        self.check_caught_up()

    def _become_intact(self) -> None:
        self.vote_floor, self._is_intact = ORIGIN, True
        self._journal.set_hard_state(self._journal.hard_state._replace(integrity=Integrity.INTACT))
        self._must_withdraw = self._files is not None and self._files.loss_accepted
