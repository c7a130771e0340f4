"""The only module that imports pysyncobj, which holds Raft's core rules.

The library decides four things: when the election timeout has passed, whether a vote is granted
and an election won, which entries a majority has committed, and when a leader without a majority
steps down. It also runs the loops that append a leader's entries and that send batches.

It gets no socket, file or thread. `Engine` calls it with messages that are made up here, after
the other modules have checked the real ones. Its log is a view of our journal (`_Log`), and what
it sends is intercepted (`_Transport`). Its own applying, snapshots, forwarding of commands and
membership changes are never run, because they can lose confirmed writes. It counts votes and
copies over the voters that `Engine.configure` gives it.

This reaches into the library's private parts, so its version is pinned.
"""

import math
import random
import threading
from collections.abc import Callable, Sequence
from typing import Any, Self

from pysyncobj import SyncObj, SyncObjConf, syncobj
from pysyncobj.node import Node
from pysyncobj.transport import Transport

from tenure_cluster.raft.configuration import Configuration, majority
from tenure_cluster.raft.entries import Entry, Position
from tenure_cluster.raft.options import Options
from tenure_cluster.raft.storage.journal import Journal
from tenure_proto.limits import MAX_ENTRY_BYTES

SendBatch = Callable[[Position, list[Entry]], bool]
"""Sends the entries that follow a position. Returns whether the follower has room for more."""


class _CurrentCall(threading.local):
    """The replica on whose behalf this thread is inside the library, if any.

    The library takes its clock, randomness and journal from module globals, which are replaced
    below. The replacements use that replica's, and behave as the originals for any other user of
    the library in the process.
    """

    log: "_Log | None" = None


_current = _CurrentCall()
_library_clock = syncobj.monotonicTime
_library_journal = syncobj.createJournal


class _Random:
    @staticmethod
    def random() -> float:
        return random.random() if _current.log is None else _current.log.options.rng.random()


def _clock() -> Any:
    return _library_clock() if _current.log is None else _current.log.options.clock()


def _create_journal(path: str | None) -> Any:
    return _library_journal(path) if _current.log is None else _current.log


syncobj.monotonicTime = _clock
syncobj.createJournal = _create_journal
syncobj.random = _Random


class _Log:
    """The journal in the form that the library expects.

    That is a list of (command, index, term), whose item 0 is the last entry of the snapshot.
    """

    def __init__(self, options: Options, journal: Journal, commit_index: int) -> None:
        self.options: Options = options
        self.leading = False
        self._journal = journal
        self._initial_commit_index = commit_index

    def __len__(self) -> int:
        return self._journal.last.index - self._journal.base.index + 1

    def __getitem__(self, at: int | slice) -> Any:
        journal = self._journal
        if isinstance(at, int):
            term, index = journal.last if at == -1 else journal.base
            return b"", index, term
        first = journal.base.index + at.start
        if at.stop is None and self.leading:
            return journal.read(first, self.options.bounds.batch_bytes)
        # Except when it sends a batch, the library needs only an entry's term, or to know
        # whether another entry follows. So no command is read from disk.
        count = 2 if at.stop is None else at.stop - at.start
        indexes = range(first, min(first + count, journal.last.index + 1))
        return [(b"", index, journal.term_at(index)) for index in indexes]

    def add(self, command: bytes, index: int, term: int) -> None:
        # Proposals bypass the library, so on a leader this is always the term's no-op.
        self._journal.append(Entry(b"" if self.leading else command, index, term))

    def deleteEntriesFrom(self, at: int) -> None:
        self._journal.truncate(self._journal.base.index + at - 1)

    def getCurrentTerm(self) -> int:
        return self._journal.hard_state.term

    def getVotedForNodeId(self) -> bool | None:
        return self._journal.hard_state.voted or None

    def setCurrentTerm(self, term: int, voted_for: object) -> None:
        state = self._journal.hard_state
        self._journal.set_hard_state(state._replace(term=term, voted=voted_for is not None))

    def getRaftCommitIndex(self) -> int:
        return self._initial_commit_index

    def setRaftCommitIndex(self, index: int) -> None:
        """The commit index is not stored. After a restart it begins at the last applied entry."""

    def onOneSecondTimer(self) -> None:
        """Nothing is written on a timer."""


class _Node(int, Node):  # type: ignore[misc]
    """A member, which hashes and compares as its number.

    The library iterates over sets of nodes, and a name's hash would differ between processes.
    """

    def __new__(cls, name: str, number: int) -> Self:
        return super().__new__(cls, number)

    def __init__(self, name: str, number: int) -> None:
        Node.__init__(self, name)


class _Nodes(dict[str, _Node]):
    """Every node that the replica has dealt with, by name."""

    def __missing__(self, name: str) -> _Node:
        node = self[name] = _Node(name, len(self) + 1)
        return node


class _Transport(Transport):  # type: ignore[misc]
    """Intercepts what the library sends. Replies to AppendEntries carry no term, so are dropped."""

    def __init__(self) -> None:
        super().__init__(None, None, ())
        self.send_batch: SendBatch | None = None
        self.granted_vote = False

    def send(self, node: Node, message: dict[str, Any]) -> bool:
        if message["type"] == "response_vote":
            self.granted_vote = True
        elif message["type"] == "append_entries":
            assert self.send_batch is not None
            previous = Position(message["prevLogTerm"], message["prevLogIdx"])
            if not self.send_batch(previous, message["entries"]):
                self._onNodeDisconnected(node)  # Nothing else ends the library's loop early.
        return True


class _Core(SyncObj):  # type: ignore[misc]
    """The library, with its unsafe parts overridden."""

    may_campaign = False

    def _SyncObj__connectedToAnyone(self) -> bool:
        """The library's last check before it starts an election, so the hook for pre-vote."""
        return self.may_campaign

    def _SyncObj__applyLogEntries(self) -> bool:
        """The library would unpickle each command. `Applier` applies them instead, as bytes."""
        return False

    def _SyncObj__tryLogCompaction(self) -> None:
        """`Applier` saves the snapshots, and the journal trims itself."""


class Engine:
    """A replica's term, vote, role and commit index, kept by the library.

    The four attributes are copies of the library's, which `_call` makes after each call into it.
    """

    term: int
    is_leader: bool
    leader: str | None
    commit_index: int

    def __init__(self, options: Options, journal: Journal, commit_index: int) -> None:
        self._journal = journal
        self._log = _Log(options, journal, commit_index)
        self._transport = _Transport()
        self._nodes = _Nodes()
        self._call(self._create_core, options)

    @property
    def election_deadline(self) -> float:
        return float(self._core._SyncObj__raftElectionDeadline)

    @election_deadline.setter
    def election_deadline(self, deadline: float) -> None:
        self._core._SyncObj__raftElectionDeadline = deadline

    def configure(self, configuration: Configuration) -> None:
        """Replace the library's other nodes. It leads or campaigns only while it is a voter."""
        core, options = self._core, self._log.options
        voters, learners = (
            {self._nodes[name] for name in sorted(names - {options.name})}
            for names in (configuration.voters, configuration.learners)
        )
        core._SyncObj__otherNodes, core._SyncObj__readonlyNodes = voters, learners
        held, heard_at = core._SyncObj__raftMatchIndex, core._SyncObj__lastResponseTime
        core._SyncObj__raftMatchIndex = {node: held.get(node, 0) for node in voters | learners}
        for node in voters:
            heard_at.setdefault(node, options.clock())

    def forget_leader(self) -> None:
        self.leader = self._core._SyncObj__raftLeader = None

    def adopt_term(self, peer: str, term: int) -> None:
        """Become a follower in a later term.

        The library has no call for this, so it is sent a RequestVote that it cannot grant.
        """
        self._deliver(peer, "request_vote", term=term, last_log_term=-1, last_log_index=-1)

    def forfeit_vote(self) -> None:
        """Vote for nobody in this term, by recording a vote for this replica itself."""
        self._core._SyncObj__setCurrentTerm(self.term, self._core.selfNode.id)

    def campaign(self) -> None:
        """Become a candidate in the next term. The caller sends the RequestVotes."""
        self.election_deadline = -math.inf
        self._core.may_campaign = True
        self.tick()
        self._core.may_campaign = False

    def grant_vote(self, candidate: str, last: Position) -> bool:
        self._transport.granted_vote = False
        self._deliver(
            candidate,
            "request_vote",
            term=self.term,
            last_log_term=last.term,
            last_log_index=last.index,
        )
        return self._transport.granted_vote

    def count_vote(self, voter: str) -> None:
        self._deliver(voter, "response_vote", term=self.term)

    def follow(self, leader: str, entries: Sequence[Entry] = (), commit_index: int = 0) -> None:
        """Accept a leader's message. Any `entries` replace the log from the first of them on."""
        fields: dict[str, object] = {}
        if entries:
            index = entries[0].index - 1
            term = self._journal.term_at(index)
            fields = {"prevLogTerm": term, "prevLogIdx": index, "entries": entries}
        self._deliver(leader, "append_entries", term=self.term, commit_index=commit_index, **fields)

    def replicate(self, follower: str, next_index: int, send: SendBatch) -> None:
        """Call `send` with batches from `next_index` on, until none is left or it returns False."""
        assert self._journal.base.index < next_index <= self._journal.last.index
        node = self._nodes[follower]
        self._core._SyncObj__raftNextIndex[node] = next_index
        self._transport.send_batch = send
        # The library sends only to connected nodes, and none is connected at any other time.
        self._transport._onNodeConnected(node)
        try:
            self._call(self._core._SyncObj__sendAppendEntries)
        finally:
            self._transport._onNodeDisconnected(node)

    def acknowledge(self, follower: str, match_index: int) -> None:
        self._deliver(
            follower, "next_node_idx", next_node_idx=match_index + 1, success=True, reset=False
        )

    def tick(self) -> None:
        """On a leader, advance the commit index, and step down if no majority is answering."""
        before = self.commit_index
        self._call(self._core.doTick, 0)
        if self.commit_index > max(before, self._journal.durable_index):
            # The library counts the leader's own copy whether or not it has been flushed.
            self.commit_index = max(before, self._durable_commit_index())
            self._core._SyncObj__raftCommitIndex = self.commit_index

    def _durable_commit_index(self) -> int:
        """The last entry of this term that a majority has flushed, or 0."""
        voters, matched = self._core._SyncObj__otherNodes, self._core._SyncObj__raftMatchIndex
        held = [self._journal.durable_index, *map(matched.get, voters)]
        index: int = sorted(held, reverse=True)[majority(held) - 1]
        return index if self._journal.holds(Position(self.term, index)) else 0

    def _deliver(self, peer: str, kind: str, **fields: object) -> None:
        self._call(self._transport._onMessageReceived, self._nodes[peer], {"type": kind, **fields})

    def _call(self, function: Callable[..., object], *arguments: object) -> None:
        """Call into the library, on this replica's behalf."""
        _current.log = self._log
        try:
            function(*arguments)
        finally:
            _current.log = None
        leader = self._core._SyncObj__raftLeader
        self.term, self.is_leader = self._journal.hard_state.term, self._log.leading
        self.leader = None if leader is None else leader.id
        self.commit_index = self._core._SyncObj__raftCommitIndex

    def _create_core(self, options: Options) -> None:
        self._core = _Core(
            self._nodes[options.name],
            [],
            self._library_settings(options),
            transport=self._transport,
        )
        self._core._SyncObj__raftLastApplied = 0

    def _on_role_change(self, _: int, role: int) -> None:
        self._log.leading = role == syncobj._RAFT_STATE.LEADER

    def _library_settings(self, options: Options) -> Any:
        timers = options.timers
        return SyncObjConf(
            autoTick=False,
            dynamicMembershipChange=False,
            commandsWaitLeader=False,
            fullDumpFile=None,
            useFork=False,
            appendEntriesPeriod=timers.heartbeat_s,
            raftMinTimeout=timers.election_min_s,
            raftMaxTimeout=timers.election_max_s,
            connectionTimeout=timers.election_max_s,
            leaderFallbackTimeout=timers.step_down_s,
            # The library pickles and splits any entry above this size, and gets that wrong.
            # So the limit is set out of reach, and `_Log` bounds the batches.
            appendEntriesBatchSizeBytes=MAX_ENTRY_BYTES + 1,
            onStateChanged=self._on_role_change,
        )
