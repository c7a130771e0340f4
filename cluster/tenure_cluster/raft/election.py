"""Leader election, with pre-vote (Ongaro's thesis, section 9.6).

A new term deposes the leader. So when its election timeout passes, a replica first asks its peers
whether they would vote for it, which changes no term. It campaigns only if a majority would.
Pre-votes are repeated with exponential backoff until there is a leader.

A failed pre-vote disturbs nobody, so a replica need not wait out the timeout when it starts, or
when its link to the leader breaks. Voters then try in the order of `Membership.ranked`,
`stagger_s` apart, to avoid a split vote.

Only a voter campaigns, and it counts only the voters of its own configuration. But any replica may
grant a vote: the candidate may have a newer configuration, in which both are voters.

For a candidate whose log ends at `last`, with positions compared by term and then index:

    pre-vote granted  =>  last >= journal.last, and no leader heard within `election_min_s`
    vote granted      =>  last >= journal.last, and no other vote in this term
    either            =>  rejoin.may_vote_for(last)
"""

import math
from typing import Any

from tenure_cluster.raft.adapter import Engine
from tenure_cluster.raft.applier import Applier
from tenure_cluster.raft.membership import Membership
from tenure_cluster.raft.messages import SendQueue, from_wire, to_wire
from tenure_cluster.raft.options import Options
from tenure_cluster.raft.rejoin import Rejoin
from tenure_cluster.raft.storage.journal import Journal
from tenure_proto.v1.raft_pb2 import RaftMessage

_MAX_FLUSH_ALLOWANCE_S = 8.0


class Election:
    def __init__(
        self,
        options: Options,
        engine: Engine,
        journal: Journal,
        membership: Membership,
        send_queue: SendQueue,
        rejoin: Rejoin,
        applier: Applier[Any],
    ) -> None:
        self._options = options
        self._engine = engine
        self._journal = journal
        self._membership = membership
        self._send_queue = send_queue
        self._rejoin = rejoin
        self._applier = applier
        self._leader_heard_at = -math.inf
        self._nonce: int | None = None
        """Identifies this replica's pre-vote while one is under way."""
        self._pre_voters: set[str] = set()
        self._awaited: set[str] = set()
        """The voters that were asked in the last campaign, and have not voted."""
        self._next_pre_vote_at = -math.inf
        self._backoff_s = options.timers.stagger_s

    @property
    def next_tick(self) -> float:
        # Until its vote is on disk, its peers have not heard of it and cannot have answered.
        is_voting = bool(self._membership.peers) and not self._journal.state_is_durable
        if self._engine.is_leader or is_voting or self._rejoin.vote_floor is None:
            return math.inf
        return max(self._engine.election_deadline, self._next_pre_vote_at)

    def begin(self, now: float) -> None:
        """Set the first timeout. It is a full one only if a peer is preferred as leader."""
        options, membership = self._options, self._membership
        if options.preferred not in membership.peers:
            self._time_out_early(now, membership.rank(options.name))
        else:
            self._engine.election_deadline = now + options.timers.election_min_s

    def on_leader_heard(self, now: float) -> None:
        self._leader_heard_at = now
        self._end_pre_vote()

    def on_leader_lost(self, leader: str, now: float) -> None:
        self._leader_heard_at = -math.inf
        self._engine.forget_leader()
        own_rank, leader_rank = map(self._membership.rank, (self._options.name, leader))
        self._time_out_early(now, own_rank - (leader_rank < own_rank))

    def on_configuration(self) -> None:
        """Votes from the old voters must not add up to a majority of the new."""
        self._awaited.clear()

    def on_state_flushed(self, took_s: float) -> None:
        """An election waits for the candidate's flush and then the voters', so allow for both."""
        self._engine.election_deadline += min(2 * took_s, _MAX_FLUSH_ALLOWANCE_S)

    def tick(self, now: float) -> None:
        if now < self.next_tick:
            return
        options = self._options
        self._engine.forget_leader()
        self._next_pre_vote_at = now + self._backoff_s * options.rng.uniform(0.75, 1.0)
        self._backoff_s = min(2 * self._backoff_s, options.timers.poll_s)
        if not self._may_lead():
            return
        if self._nonce is None:
            self._nonce = options.rng.getrandbits(64)
        self._pre_voters.clear()
        for peer in self._membership.peers:
            self.send_pre_vote(peer)
        self._campaign_if_granted()

    def send_pre_vote(self, peer: str) -> None:
        if self._nonce is not None and peer in self._membership.peers:
            request = RaftMessage.PreVote(nonce=self._nonce, last=to_wire(self._journal.last))
            self._send_queue.send(peer, pre_vote=request)

    def on_pre_vote(self, peer: str, request: RaftMessage.PreVote, now: float) -> None:
        options, last = self._options, from_wire(request.last)
        if (
            self._has_leader(now)
            or last < self._journal.last
            or not self._rejoin.may_vote_for(last)
        ):
            return
        self._send_queue.send(peer, pre_vote_grant=RaftMessage.PreVoteGrant(nonce=request.nonce))
        # Two pre-votes at once would both succeed and split the vote. So the replica with the
        # older log, or else the later rank, gives way.
        outranked = self._membership.rank(peer) < self._membership.rank(options.name)
        if self._nonce is None or outranked or last > self._journal.last:
            self._nonce = None
            self._next_pre_vote_at = max(self._next_pre_vote_at, now + 2 * options.timers.stagger_s)

    def on_pre_vote_grant(self, peer: str, grant: RaftMessage.PreVoteGrant) -> None:
        if grant.nonce == self._nonce:
            self._pre_voters.add(peer)
            self._campaign_if_granted()

    def on_request_vote(self, peer: str, request: RaftMessage.RequestVote) -> None:
        last = from_wire(request.last)
        if self._rejoin.may_vote_for(last) and self._engine.grant_vote(peer, last):
            self._end_pre_vote()
            self._send_queue.send(peer, vote=RaftMessage.Vote())

    def on_vote(self, peer: str) -> None:
        # The library would count a repeated message as a second vote.
        if peer in self._awaited:
            self._awaited.remove(peer)
            self._engine.count_vote(peer)
        if self._engine.is_leader:
            self._end_pre_vote()

    def on_timeout_now(self, peer: str) -> None:
        """The leader is transferring its leadership here, so no pre-vote is needed."""
        if peer == self._engine.leader and self._may_lead():
            self._campaign()

    def _may_lead(self) -> bool:
        """A leader needs its database, which it lacks while it installs a snapshot."""
        may_vote = self._membership.is_voter and self._rejoin.may_vote_for(self._journal.last)
        return may_vote and not self._applier.is_installing

    def _has_leader(self, now: float) -> bool:
        heard = now - self._leader_heard_at < self._options.timers.election_min_s
        return heard or self._engine.is_leader

    def _time_out_early(self, now: float, rank: int) -> None:
        self._end_pre_vote()
        self._engine.election_deadline = now + rank * self._options.timers.stagger_s

    def _end_pre_vote(self) -> None:
        self._nonce, self._next_pre_vote_at = None, -math.inf
        self._backoff_s = self._options.timers.stagger_s

    def _campaign_if_granted(self) -> None:
        granted = self._pre_voters.intersection(self._membership.peers)
        if len(granted) + 1 >= self._membership.majority and self._may_lead():
            self._campaign()

    def _campaign(self) -> None:
        self._end_pre_vote()
        self._awaited = set(self._membership.peers)
        self._engine.campaign()
        request = RaftMessage.RequestVote(last=to_wire(self._journal.last))
        for peer in self._membership.peers:
            self._send_queue.send(peer, request_vote=request)
