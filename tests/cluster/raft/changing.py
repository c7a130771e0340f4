"""A group whose members change: what its hosts do about that, and what must hold meanwhile.

After every action of every replica it checks that:

- a new leader holds all that was committed before its term;
- an entry is committed only once a majority of the leader's voters have flushed it;
- a configuration is proposed only after the last one, and an entry of the term, are committed;
- the voters change only as announced;
- the configuration in effect is in the replica's log, or else is committed;
- a replica that has lost files is intact again only with all that was committed before that.
"""

import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from tenure_cluster.raft import Configuration, Goal, Replica
from tenure_cluster.raft.configuration import majority
from tenure_cluster.raft.entries import ORIGIN, Position
from tests.cluster.raft.group import Group, Member


class ChangingGroup(Group):
    """The `spares` are nodes that are not members at first."""

    def __init__(self, root: Path, names: Sequence[str], spares: Sequence[str], **options) -> None:
        super().__init__(root, names, **options)
        self.members |= {name: Member(root, name) for name in spares}
        self.goal: Goal | None = None
        self.holds_at: Callable[[Configuration], object] = lambda _: False
        """A leader whose configuration this is true of is not asked to go on."""
        self.committed = self.recorded
        """The newest configuration that any leader has committed."""
        self.proposals: dict[int, dict[Position, Configuration]] = defaultdict(dict)
        """By version."""
        self._settled = {self.committed}
        """All that have been committed."""
        self._commits: dict[int, Position] = {}
        """The last entry that the leader of each term has committed."""
        self._flushed: dict[tuple[str, int], int] = defaultdict(int)
        """The last entry that a node has ever flushed, of each term."""
        self._owed: dict[str, Position] = {}
        """What had been committed when a replica that is not intact was started."""
        self._checked: dict[str, object] = {}

    @property
    def copies(self) -> list[Member]:
        return [each for each in self.running if each.name in self.committed.members]

    def start(self, names: Sequence[str] | None = None) -> None:
        for name in names or sorted(self.recorded.members):
            super().start([name])
            self._owed.pop(name, None)
            self._checked.pop(name, None)
            self._check(self.members[name], self[name])
            if not self[name].is_intact:
                self._owed[name] = max(self._commits.values(), default=ORIGIN)

    def aim(self, voters: Sequence[str], learners: Sequence[str] = "", lost: Sequence[str] = ""):
        self.goal = Goal(frozenset(voters), frozenset(learners), frozenset(lost))

    def move(self, voters: Sequence[str], learners: Sequence[str] = "", lost: Sequence[str] = ""):
        """Change the members, and wait until that is committed."""
        self.aim(voters, learners, lost)
        self.holds_at = lambda _: False
        self.run_until(lambda: self.goal.is_met_by(self.committed))

    def announce(self, node: str, voters: Sequence[str], lost: Sequence[str] = "") -> None:
        """Move towards `voters`, and hold once all have heard that `node` is the next to change."""
        self.aim(voters, lost=lost)
        self.holds_at = lambda configuration: configuration.changing == node
        self.run_until(lambda: self.committed.changing == node)
        self.run(0.1)

    def take_step(self, leader: str) -> Configuration:
        """Have a leader that was held propose one configuration. Nothing is sent or flushed yet."""
        before, self.holds_at = self[leader].configuration, lambda _: True
        self._reconfigure(self[leader])
        assert self[leader].configuration != before, "no step was taken"
        return self[leader].configuration

    def write_off(self, command: bytes) -> None:
        super().write_off(command)
        self._commits.clear()
        self._owed.clear()

    def retire(self, name: str) -> None:
        """Delete a replica, as its host does once it is no longer a member."""
        self.cut_power([name])
        shutil.rmtree(self.members[name].directory, ignore_errors=True)

    def _step(self, member: Member, replica: Replica) -> None:
        if replica.is_leader:
            recorded = replica.committed_configuration
            self.recorded = max(self.recorded, recorded, key=lambda each: each.version)
            if self.goal and not self.holds_at(replica.configuration):
                self._reconfigure(replica)
        super()._step(member, replica)

    def _reconfigure(self, leader: Replica) -> None:
        """It asks without waiting for the last change to be recorded, which Raft must not need."""
        before, journal = leader.configuration, leader._raft.journal
        leader.reconfigure(self.goal)
        after = leader.configuration
        if after != before:
            assert before in self._settled, "two changes at once"
            assert leader.term in self._commits, "a change before a commit in the leader's term"
            assert after.voters in (before.voters, before.next_voters), "an unannounced change"
            self.proposals[after.version][journal.last] = after

    def _check(self, member: Member, replica: Replica) -> None:
        journal, name, now = replica._raft.journal, member.name, replica.configuration
        changes = (journal.changes, journal.durable_changes)
        state = (changes, replica.commit_index, replica.leader, now)
        if state == self._checked.get(name):
            return
        self._checked[name] = state
        term, index = journal.position(journal.durable_index)
        self._flushed[name, term] = max(self._flushed[name, term], index)
        if replica.is_leader:
            if replica.term not in self.leaders:
                earlier = (last for term, last in self._commits.items() if term < replica.term)
                assert _holds(replica, max(earlier, default=ORIGIN)), "a leader lacks a commit"
            self._check_commit(replica)
        if replica.is_intact and name in self._owed:
            assert journal.last >= self._owed.pop(name), "intact without all that it had"
        if now not in self._settled and not replica.is_installing:
            places = [place for place, each in self.proposals[now.version].items() if each == now]
            assert any(map(journal.holds, places)), "a configuration outlived its entry"
        assert replica.committed_configuration in self._settled, "wrongly taken for committed"
        super()._check(member, replica)

    def _check_commit(self, leader: Replica) -> None:
        last = leader._raft.journal.position(leader.commit_index)
        if last.term != leader.term or last == self._commits.get(last.term):
            return
        self._commits[last.term], voters = last, leader.configuration.voters
        holders = [name for name in voters if self._flushed[name, last.term] >= last.index]
        assert len(holders) >= majority(voters), "committed without a majority of the voters"
        for place, configuration in self.proposals[self.committed.version + 1].items():
            if place.index <= last.index and _holds(leader, place):
                self._settled.add(configuration)
                self.committed = configuration


def _holds(replica: Replica, position: Position) -> bool:
    journal = replica._raft.journal
    return position.index < journal.base.index or journal.holds(position)
