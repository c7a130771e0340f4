"""The protocol's state for one set of files: the term, the role, and who handles each message.

This is the paper's "rules for all servers". A message of a later term makes the replica a
follower in that term. A request of an earlier term is answered with `NewerTerm`, and a reply of
an earlier term is dropped. So the roles see only messages of the current term. Until `Rejoin`
lets the replica take part, it handles nothing but surveys.

`Engine` decides the term and the role. `Leader` and `Follower` each live for one term, and
`_sync_role` replaces them after anything that may have changed either. Between calls:

    (leader is not None) == engine.is_leader
    follower.term == engine.term

It also gives the engine and the leader each new configuration. A message is handled whether or not
its sender is a member, since this replica may be the one that has missed a change.

A replica that rebuilds after damage gets a new `Consensus`.
"""

import math
from contextlib import closing, suppress
from typing import Generic

from tenure_cluster.raft.adapter import Engine
from tenure_cluster.raft.applier import Applier
from tenure_cluster.raft.configuration import Goal
from tenure_cluster.raft.election import Election
from tenure_cluster.raft.follower import Follower
from tenure_cluster.raft.jobs import DiskJob
from tenure_cluster.raft.leader import Leader
from tenure_cluster.raft.machine import M, MachineType
from tenure_cluster.raft.membership import Membership
from tenure_cluster.raft.messages import SendQueue, from_wire
from tenure_cluster.raft.options import Options
from tenure_cluster.raft.rejoin import Rejoin
from tenure_cluster.raft.storage.directory import ReplicaDirectory
from tenure_cluster.raft.storage.journal import Journal
from tenure_proto.formats import DamagedError
from tenure_proto.v1.raft_pb2 import RaftMessage

_FROM_LEADER = ("append_entries", "snapshot_chunk")
_FROM_CANDIDATE = ("pre_vote", "request_vote")
_REQUESTS = (*_FROM_LEADER, *_FROM_CANDIDATE)


class Consensus(Generic[M]):
    """Takes over an opened journal and machine. `files` is None for a replica in memory."""

    def __init__(
        self,
        options: Options,
        journal: Journal,
        machine_type: MachineType[M],
        machine: M,
        files: ReplicaDirectory[M] | None,
    ) -> None:
        self.journal = journal
        self.applier = Applier(options, journal, machine_type, machine)
        self.engine = Engine(options, journal, self.applier.applied.index)
        self.membership = membership = Membership(options, journal, self.applier)
        self.engine.configure(membership.configuration)
        self.send_queue = SendQueue(journal)
        self.rejoin = Rejoin(options, self.engine, journal, membership, self.send_queue, files)
        self.leader: Leader | None = None
        self._options = options
        self._files = files
        self._election = Election(
            options, self.engine, journal, membership, self.send_queue, self.rejoin, self.applier
        )
        self._follower = self._new_follower()
        self._taking_part = False
        self._state_flush_at: float | None = None
        """When the last flush was taken, if it had a new term or vote."""
        self._trimmed_index = 0
        self._trim_at = -math.inf

    @property
    def next_tick(self) -> float:
        if self.leader:
            return self.leader.next_tick
        return min(self.rejoin.next_tick, self._election.next_tick)

    @property
    def apply_at(self) -> float:
        return self.applier.apply_at(self.engine.commit_index, self.engine.is_leader)

    @property
    def copied_bytes(self) -> int:
        return self._follower.copied_bytes

    def receive(self, peer: str, message: RaftMessage) -> None:
        now, kind = self._options.clock(), message.WhichOneof("body")
        if kind == "survey":
            self.rejoin.on_survey(peer, message.survey)
            if self.leader:
                self.leader.on_survey(peer, message.survey)
        elif kind == "survey_reply":
            self.rejoin.on_survey_reply(peer, message)
        elif self.rejoin.vote_floor is None:
            self.rejoin.on_other_message(peer)
        elif kind in _FROM_CANDIDATE and self._was_removed(peer, getattr(message, kind).last):
            return
        elif self._accept_term(peer, message, now):
            if kind in _FROM_LEADER:
                self._on_leader_message(peer, message, now)
            elif kind == "append_reply" and self.leader:
                self.leader.on_append_reply(peer, message.append_reply, now)
            elif kind == "snapshot_reply" and self.leader:
                self.leader.replication.on_snapshot_reply(peer, message.snapshot_reply, now)
            else:
                self._on_election_message(peer, message, now)
        self._sync_role(now)

    def peer_up(self, peer: str) -> None:
        self.rejoin.on_peer_up(peer)
        self._election.send_pre_vote(peer)
        if self.leader and (follower := self.leader.replication.followers.get(peer)):
            self.leader.replication.heartbeat(follower)

    def peer_down(self, peer: str) -> None:
        if self.leader and (follower := self.leader.replication.followers.get(peer)):
            follower.link_broken = True
        elif peer == self.engine.leader:
            self._election.on_leader_lost(peer, self._options.clock())

    def tick(self) -> None:
        now = self._options.clock()
        if self.leader:
            self.leader.tick(now)
        else:
            if self.engine.leader is None:
                self.membership.tell(self._options.recorded())
            self.rejoin.tick(now)
            self._sync_role(now)
            self._election.tick(now)
            self._follower.tick(now)
        self._sync_role(now)

    def reconfigure(self, goal: Goal) -> None:
        now = self._options.clock()
        if self.leader:
            self.leader.reconfigure(goal, now)
            self._sync_role(now)

    def take_flush(self) -> DiskJob:
        self._state_flush_at = None if self.journal.state_is_durable else self._options.clock()
        return self.journal.take_flush()

    def flushed(self) -> None:
        now = self._options.clock()
        self.send_queue.release()
        if self.leader:
            self.leader.on_flushed(now)
            self._sync_role(now)
        elif self._state_flush_at is not None:
            self._election.on_state_flushed(now - self._state_flush_at)

    def take_job(self) -> DiskJob | None:
        """The next piece of disk work other than a flush. The one before it must be finished."""
        applier, files = self.applier, self._files
        if files is not None and applier.is_installing:
            return applier.take_install(files)
        # An idle group saves nothing, but must still drop what it kept for a slow member.
        if applier.durable_index > self._trimmed_index or self._options.clock() >= self._trim_at:
            self._trim()
            # A follower seldom reads payloads, so they would just fill its page cache.
            if removal := self.journal.take_removal(evict=self.leader is None):
                return removal
        if files is None:
            return applier.take_save()
        return (
            self.rejoin.take_withdrawal(files)
            or applier.take_save()
            or self._follower.take_import(files)
        )

    def end_transfers(self) -> None:
        """Abandon any snapshot that is being sent or received."""
        self._follower.close()
        if self.leader:
            self.leader.replication.close()
        self.applier.end_exports()

    def close(self) -> None:
        """Close the files, losing what was not flushed or saved. No job may be running."""
        with suppress(DamagedError, OSError), closing(self.journal), closing(self.applier.machine):
            if self._files is not None and not self.applier.is_installing:
                self._files.discard_import()

    def _trim(self) -> None:
        """Compact the log: drop what the database holds, except what a slow member needs."""
        saved_index, hold_bytes = self.applier.durable_index, self._options.bounds.hold_bytes
        replication = self.leader.replication if self.leader else None
        if replication:
            hold_bytes = replication.hold_bytes(saved_index, self._options.clock())
        # A follower keeps entries for the others too, since it may be the next leader.
        wanted_index = (replication or self._follower).replicated_index
        self.journal.trim(saved_index, wanted_index, hold_bytes)
        self._trimmed_index = saved_index
        self._trim_at = self._options.clock() + self._options.timers.save_s

    def _was_removed(self, candidate: str, last: RaftMessage.Position) -> bool:
        """Such a candidate can get no vote here, and its term must not depose the leader."""
        is_voter = candidate in self.membership.configuration.voters
        return not is_voter and from_wire(last) < self.journal.last

    def _accept_term(self, peer: str, message: RaftMessage, now: float) -> bool:
        """Adopt a later term, or reject an earlier one. Return whether to handle the message."""
        if message.term > self.engine.term:
            self.engine.adopt_term(peer, message.term)
            self._sync_role(now)
        elif message.term < self.engine.term and message.WhichOneof("body") in _REQUESTS:
            self.send_queue.send(peer, newer_term=RaftMessage.NewerTerm())
        return message.term == self.engine.term

    def _on_leader_message(self, peer: str, message: RaftMessage, now: float) -> None:
        if self.engine.leader not in (None, peer):
            return  # A term has one leader, so no correct replica sent this.
        self._election.on_leader_heard(now)
        if message.HasField("append_entries"):
            self._follower.on_append_entries(peer, message.append_entries)
        else:
            self._follower.on_snapshot_chunk(peer, message.snapshot_chunk, now)
        self.rejoin.check_caught_up()

    def _on_election_message(self, peer: str, message: RaftMessage, now: float) -> None:
        match message.WhichOneof("body"):
            case "pre_vote":
                self._election.on_pre_vote(peer, message.pre_vote, now)
            case "pre_vote_grant":
                self._election.on_pre_vote_grant(peer, message.pre_vote_grant)
            case "request_vote":
                self._election.on_request_vote(peer, message.request_vote)
            case "vote":
                self._election.on_vote(peer)
            case "timeout_now":
                self._election.on_timeout_now(peer)

    def _sync_role(self, now: float) -> None:
        """Start and end `Leader` and `Follower` to match the engine's term and role."""
        engine, log = self.engine, self._options.log
        if self.membership.refresh():
            engine.configure(self.membership.configuration)
            self._election.on_configuration()
            if self.leader and engine.is_leader:
                self.leader.on_configuration(now)
        was_taking_part, self._taking_part = self._taking_part, self.rejoin.vote_floor is not None
        if self._taking_part and not was_taking_part:
            self._election.begin(now)
        if self._follower.term != engine.term:
            self._follower.close()
            self._follower = self._new_follower()
        if self.leader and not engine.is_leader:
            log.info("no longer leader", term=self.leader.term)
            self.leader.replication.close()
            self.leader = None
            engine.election_deadline = now + self._options.timers.election_min_s
        if engine.is_leader and not self.leader:
            log.info("elected leader", term=engine.term)
            self.leader = Leader(
                self._options, engine, self.journal, self.membership, self.send_queue, self.applier
            )
            self.leader.replication.send_entries(now)

    def _new_follower(self) -> Follower:
        return Follower(self._options, self.engine, self.journal, self.send_queue, self.applier)
