"""How a replica that has lost part of its persistent state rejoins its group.

Raft assumes that a replica never forgets a vote or an acknowledged entry. One that starts with no
files, or has dropped a frame that it may have flushed, may have done both. It could then vote twice
in a term, or help to elect a leader that lacks a committed entry.

So it first surveys every voter for its term and last position, and takes no part until all have
replied. It adopts the highest term and forfeits its vote in that term. The highest position
becomes its vote floor, which stands in for the log that it lost:

    vote_floor = max(voter.last for voter in voters)
    may_vote_for(last)  <=>  last >= vote_floor     (its own campaigns included)
    intact again        <=>  journal.last >= vote_floor

The floor protects a committed entry only if some voter still holds it, which is certain while

    len(voters that lost their files) < majority

Otherwise the empty members wait until an operator accepts the loss. A new group is the exception:
all its members are empty, but no term has begun, so there was nothing to lose.

The replica has also forgotten who the voters are. So each reply names the configurations that its
sender has, and the survey widens to the newest committed one and to any proposed after that. Both
rules above must hold for the voters of each, before and after the change that it announces. Had a
later configuration been committed, a majority of one of those sets would hold it, and so would one
of the replies. The survey starts again when it learns of a later commit, which earlier replies may
lack. A learner's log sets no floor: it counted in no commit, and it could not campaign. A replica
that knows only nodes which are long gone learns from whoever talks to it.

A new learner looks the same as a voter that has lost everything. It need not wait for every voter,
though, if its leader vouches that it is only a learner: then none of its votes can still count.
"""

import math
from collections.abc import Set
from typing import Any

from tenure_cluster.raft.adapter import Engine
from tenure_cluster.raft.configuration import Configuration, majority
from tenure_cluster.raft.entries import ORIGIN, Integrity, Position
from tenure_cluster.raft.jobs import DiskJob
from tenure_cluster.raft.membership import Membership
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
        membership: Membership,
        send_queue: SendQueue,
        files: ReplicaDirectory[Any] | None,
    ) -> None:
        self._options = options
        self._engine = engine
        self._journal = journal
        self._membership = membership
        self._send_queue = send_queue
        self._files = files
        self._has_set_aside = files is not None and files.has_set_aside
        self.vote_floor: Position | None = None
        """None for as long as the replica can take no part."""
        self.is_intact = False
        self._nonce = options.rng.getrandbits(64)
        self._version = self._committed().version
        """Of the configuration that was known to be committed when this survey began."""
        self._replies: dict[str, RaftMessage] = {}
        self._replied_lately: set[str] = set()
        """Since the last tick. The others are asked again, since the voters may have changed."""
        self._strangers: set[str] = set()
        """Those that were asked since the last tick only because they sent a message."""
        self._is_concluded = False
        self._awaits_host = False
        """Whether the last survey found a new group, before the host would let it be founded."""
        self._next_survey_at = -math.inf
        self._failed_surveys = 0
        self._empty_members: list[str] = []
        self._must_withdraw = False
        if journal.hard_state.integrity is Integrity.INTACT:
            self._become_intact()

    @property
    def next_tick(self) -> float:
        if self.is_intact or (self._engine.leader and self.vote_floor is not None):
            return math.inf
        return (
            -math.inf if self._awaits_host and self._options.may_found() else self._next_survey_at
        )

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
        if self._awaits_host:
            return "waiting for the catalog"
        return f"waiting to hear from {', '.join(self._unanswered() or self._surveyed())}"

    def may_vote_for(self, last: Position) -> bool:
        """Whether a log that ends at `last` may have this replica's vote."""
        return self.vote_floor is not None and last >= self.vote_floor

    def tick(self, now: float) -> None:
        """Survey again while there is no leader: the peer that set the floor may lose its log."""
        if now < self.next_tick:
            return
        self._next_survey_at = now + self._options.timers.poll_s
        self._awaits_host &= not self._options.may_found()
        if self._is_concluded or self._is_outdated():
            self._start_again()
        self._replied_lately.clear()
        self._strangers.clear()
        for peer in self._surveyed():
            self._send_survey(peer)
        self._conclude_if_answered()

    def on_peer_up(self, peer: str) -> None:
        if not self.is_intact and peer in self._surveyed():
            self._send_survey(peer)

    def on_other_message(self, peer: str) -> None:
        """A sender that is not being surveyed may know of a newer configuration."""
        if peer not in self._strangers and peer not in self._surveyed():
            self._strangers.add(peer)
            self._send_survey(peer)

    def on_survey(self, peer: str, survey: RaftMessage.Survey) -> None:
        reply = RaftMessage.SurveyReply(
            nonce=survey.nonce,
            last=to_wire(self._journal.last),
            intact=self._journal.hard_state.integrity is not Integrity.EMPTY,
            set_aside=self._has_set_aside,
        )
        committed, latest = self._committed(), self._membership.configuration
        if committed.version:
            reply.committed.CopyFrom(committed.to_wire())
        if latest.version > committed.version:
            reply.pending.CopyFrom(latest.to_wire())
        self._send_queue.send(peer, survey_reply=reply)
        self._send_survey(peer)

    def on_survey_reply(self, peer: str, message: RaftMessage) -> None:
        reply = message.survey_reply
        if self.is_intact or reply.nonce != self._nonce:
            return
        asked = self._surveyed()
        self._replies[peer] = message
        self._replied_lately.add(peer)
        self._membership.tell(Configuration.from_wire(reply.committed))
        if reply.vouches and self.vote_floor is None:
            self._join(from_wire(reply.last))
            return
        if self._is_outdated():
            self._start_again()
            asked = []
        for other in self._unanswered():
            if other not in asked:
                self._send_survey(other)
        self._conclude_if_answered()

    def check_caught_up(self) -> None:
        if not self.is_intact and self.may_vote_for(self._journal.last):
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

    def _is_outdated(self) -> bool:
        return self._committed().version > self._version

    def _start_again(self) -> None:
        self._nonce, self._version = self._options.rng.getrandbits(64), self._committed().version
        self._replies, self._replied_lately, self._is_concluded = {}, set(), False

    def _send_survey(self, peer: str) -> None:
        if not self.is_intact and peer not in self._replied_lately:
            self._send_queue.send(peer, survey=RaftMessage.Survey(nonce=self._nonce))

    def _committed(self) -> Configuration:
        return self._membership.committed(self._engine.commit_index)

    def _configurations(self) -> list[Configuration]:
        """The newest committed one that anybody has named, and those proposed after it."""
        committed = self._committed()
        replies = (message.survey_reply for message in self._replies.values())
        proposed = [Configuration.from_wire(reply.pending) for reply in replies]
        proposed.append(self._membership.configuration)
        return [committed, *(each for each in proposed if each.version > committed.version)]

    def _voter_sets(self) -> list[Set[str]]:
        """Each set of voters that can have elected a leader or committed an entry lately."""
        return [
            voters for each in self._configurations() for voters in (each.voters, each.next_voters)
        ]

    def _surveyed(self) -> list[str]:
        return sorted(set().union(*self._voter_sets()) - {self._options.name})

    def _unanswered(self) -> list[str]:
        return [peer for peer in self._surveyed() if peer not in self._replies]

    def _conclude_if_answered(self) -> None:
        """Once every voter has replied, join the group if that is safe."""
        if self._is_concluded or self._unanswered():
            return
        self._is_concluded, self._awaits_host = True, False
        replies = {peer: self._replies[peer].survey_reply for peer in self._surveyed()}
        of_voters = (reply for peer, reply in replies.items() if _is_voter(peer, reply))
        last = max((from_wire(reply.last) for reply in of_voters), default=ORIGIN)
        lost = [peer for peer, reply in replies.items() if not reply.intact]
        if self._journal.hard_state.integrity is Integrity.EMPTY:
            lost.append(self._options.name)
        self._empty_members = sorted(lost)
        if self._may_join():
            self._join(last)
        elif self._is_new_group():
            self._awaits_host = True
        elif not self.may_vote_for(last):
            self.vote_floor = None
            self._failed_surveys += 1
            if self._failed_surveys == _SURVEYS_BEFORE_ALARM:
                self._options.log.error("replica cannot join", why=self.waiting_for)

    def _may_join(self) -> bool:
        kept_its_log = self._journal.hard_state.integrity is Integrity.TORN
        lost = set(self._empty_members)
        minority_lost = all(len(lost & voters) < majority(voters) for voters in self._voter_sets())
        if kept_its_log or minority_lost or (self._is_new_group() and self._options.may_found()):
            return True
        return self._files is not None and self._files.loss_accepted

    def _is_new_group(self) -> bool:
        """Whether no term has ever begun, and no member has set damaged files aside."""
        messages = self._replies.values()
        used = (message.term > 0 or message.survey_reply.set_aside for message in messages)
        has_changed = max(self._committed().version, self._options.recorded().version) > 0
        has_run = self._engine.term > 0 or self._options.was_founded()
        return not (has_run or self._has_set_aside or has_changed or any(used))

    def _join(self, vote_floor: Position) -> None:
        for peer, message in self._replies.items():
            if message.term > self._engine.term:
                self._engine.adopt_term(peer, message.term)
        if self.vote_floor is None:
            self._engine.forfeit_vote()
        self.vote_floor, self._failed_surveys, self._awaits_host = vote_floor, 0, False
        self.check_caught_up()

    def _become_intact(self) -> None:
        self.vote_floor, self.is_intact = ORIGIN, True
        self._journal.set_hard_state(self._journal.hard_state._replace(integrity=Integrity.INTACT))
        self._must_withdraw = self._files is not None and self._files.loss_accepted


def _is_voter(peer: str, reply: RaftMessage.SurveyReply) -> bool:
    """Whether the peer is one in its own configuration. A founder's reply names none."""
    latest = reply.pending if reply.pending.version else reply.committed
    return not latest.version or peer in latest.voters
