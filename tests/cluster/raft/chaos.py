"""Random faults against one Raft group, by seed.

python -m tests.cluster.raft.chaos [--changing] SEED...
"""

import hashlib
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import structlog

from tenure_cluster.raft import Configuration, Goal, Replica, ReplicaStoppedError
from tenure_cluster.raft.configuration import majority
from tests.cluster.raft.changing import ChangingGroup
from tests.cluster.raft.disk import PowerCut, flip_bit
from tests.cluster.raft.group import Group, Member

_NODES = "abcdef"


class Chaos:
    def __init__(self, root: Path, seed: int) -> None:
        self.group = self._new_group(root, seed)
        self.group.disorderly = seed % 4 >= 2
        self._rng = self.group.rng
        self._written = 0
        self._reads: list[tuple[Member, object, int, set[bytes]]] = []
        self._may_lose_files = True

    def run(self, rounds: int = 40) -> str:
        """Return a digest of the commands, the leaders and the time that the run took."""
        group = self.group
        group.start()
        group.write(b"first")
        group.converge()
        faults = self._faults()
        for _ in range(rounds):
            self._rng.choice(faults)(self._rng.choice(list(group.members.values())))
            for _ in range(self._rng.randint(1, 6)):
                self._work()
                group.run(self._rng.choice([0.0005, 0.003, 0.03, 0.4]))
                self._check_reads()
        commands = self._heal()
        assert len(set(commands)) == len(commands), "a write was applied twice"
        return hashlib.sha256(repr((commands, group.leaders, group.clock.now)).encode()).hexdigest()

    def _new_group(self, root: Path, seed: int) -> Group:
        return Group(root, "abcde" if seed % 2 else "abc", seed=seed, preferred=None)

    def _faults(self) -> list[Callable[[Member], None]]:
        faults = [self._crash, self._plan_power_cut, self._pause, self._partition]
        faults += [self._degrade_links, self._lose_files, self._transfer, self._break_link]
        return faults + [self._cut_all_power, self._slow_down_disk] + [self._recover] * 4

    def _heal(self) -> list[bytes]:
        group = self.group
        group.network.heal()
        for member in group.members.values():
            member.disk.fuse, member.paused = None, False
            member.flush_s = member.job_s = 0.0
            self._revive(member)
        self._settle()
        group.write(b"last")
        return group.converge()

    def _settle(self) -> None:
        self.group.run(2)

    def _work(self) -> None:
        for member in self.group.running:
            if member.replica.can_propose:
                for _ in range(self._rng.randint(1, 4)):
                    self._written += 1
                    command = b"%d " % self._written + bytes(self._rng.choice([0, 100, 700]))
                    self.group.propose(member.name, command.replace(b"\0", b"x"))
            if member.replica.is_leader:
                ticket = member.replica.begin_read()
                self._reads.append((member, member.replica, ticket, set(self.group.confirmed)))

    def _check_reads(self) -> None:
        reads, self._reads = self._reads, []
        for read in reads:
            member, replica, ticket, confirmed = read
            if member.replica is replica and replica.read_ready(ticket):
                assert confirmed <= set(replica.machine.commands), "a stale read"
            elif member.replica is replica and replica.is_leader:
                self._reads.append(read)

    def _crash(self, member: Member) -> None:
        self.group.kill([member.name])

    def _plan_power_cut(self, member: Member) -> None:
        member.disk.fuse = self._rng.randrange(12)

    def _cut_all_power(self, _: Member) -> None:
        self.group.cut_power(list(self.group.members), tear=True)
        self._recover(_)

    def _slow_down_disk(self, member: Member) -> None:
        member.flush_s, member.job_s = self._rng.choices([0, 0.002, 0.03, 0.3], k=2)

    def _pause(self, member: Member) -> None:
        member.paused = member.replica is not None

    def _partition(self, member: Member) -> None:
        for other in self.group.members:
            for link in ((member.name, other), (other, member.name)):
                if self._rng.random() < 0.7:
                    self.group.network.cuts.add(link)

    def _degrade_links(self, _: Member) -> None:
        network = self.group.network
        network.loss, network.repeats = self._rng.random() / 4, self._rng.random() / 3
        network.jitter_s = self._rng.choice([0.005, 0.1, 1.5])

    def _break_link(self, member: Member) -> None:
        for each in self.group.running:
            each.replica.peer_down(member.name)

    def _transfer(self, member: Member) -> None:
        if self.group.leader:
            self.group[self.group.leader].transfer_leadership(member.name)

    def _lose_files(self, member: Member) -> None:
        """At most once in a run, since a second loss might rightly need an operator."""
        if not self._may_lose_files:
            return
        self._may_lose_files = False
        self.group.cut_power([member.name])
        path = self._rng.choice([None, member.database, *member.segments])
        if path is None:
            self.group.wipe(member.name)
        else:
            flip_bit(path, self._rng.randrange(path.stat().st_size))

    def _recover(self, _: Member) -> None:
        if self._rng.random() < 0.7:
            self.group.network.heal()
        for member in self.group.members.values():
            if self._rng.random() < 0.8:
                member.paused = False
                self._revive(member)

    def _revive(self, member: Member) -> None:
        try:
            if member.replica is None:
                self.group.start([member.name])
        except PowerCut:
            self.group.cut_power([member.name], tear=True)


class ChangingChaos(Chaos):
    """The members change too, on six nodes. Files are lost whenever the group should survive it."""

    group: ChangingGroup

    def _new_group(self, root: Path, seed: int) -> Group:
        founders = 1 + seed % 3
        return ChangingGroup(root, _NODES[:founders], _NODES[founders:], seed=seed, preferred=None)

    def _faults(self) -> list[Callable[[Member], None]]:
        changes = [self._change_goal] * 3 + [self._lose_files, self._freeze_record, self._retire]
        return super()._faults() + changes + [self._strike_at_next_change] * 3

    def _work(self) -> None:
        """Hosts open the replicas that they are given."""
        for member in self.group.members.values():
            if not member.directory.exists():
                self._revive(member)
        super()._work()

    def _settle(self) -> None:
        group = self.group
        for member in group.members.values():
            member.recorded = None
        goal = group.goal or Goal(group.committed.voters)
        for name in _NODES:
            if group.members[name].replica is None:
                group.start([name])
        group.run(2)
        group.move(goal.voters, goal.learners, goal.lost)

    def _change_goal(self, _: Member) -> None:
        nodes, size = self._rng.sample(_NODES, len(_NODES)), self._rng.choice([1, 2, 2, 3, 3, 3, 5])
        learners, lost = (nodes[size:][: self._rng.randrange(2)], nodes[size + 1 :][:1])
        self.group.aim(nodes[:size], learners, lost)

    def _strike_at_next_change(self, member: Member) -> None:
        """Each configuration is uncommitted for only a moment, which few other faults would hit."""
        group = self.group
        if group.goal is None or group.goal.is_met_by(group.committed):
            self._change_goal(member)
        version = group.committed.version + self._rng.randint(1, 5)
        for _ in range(20):
            for each in group.members.values():
                self._revive(each)
            end = group.clock.now + 0.05
            group.run_until(lambda end=end: group.proposals[version] or group.clock.now >= end)
            if group.proposals[version]:
                break
        victim = group.members[self._rng.choice([group.leader or member.name, member.name])]
        self._partition(victim)
        super()._work()
        group.run(self._rng.choice([0, 0.0015, 0.003]))
        self._rng.choice([self._crash, self._lose_files, self._plan_power_cut, self._pause])(victim)

    def _freeze_record(self, member: Member) -> None:
        member.recorded = None if member.recorded else self.group.recorded

    def _retire(self, _: Member) -> None:
        """Until this happens, removed nodes go on running and coming back."""
        group = self.group
        for name in _NODES:
            if all(name not in each.members for each in self._possible_configurations()):
                group.retire(name)

    def _lose_files(self, member: Member) -> None:
        group = self.group
        running = [each for each in group.members.values() if each.replica and each is not member]
        sound = {each.name for each in running if _is_durably_intact(each.replica)}
        possible = self._possible_configurations()
        sets = [voters for each in possible for voters in (each.voters, each.next_voters)]
        if all(len(voters - sound) < majority(voters) for voters in sets):
            group.retire(member.name)

    def _possible_configurations(self) -> list[Configuration]:
        committed = self.group.committed
        return [committed, *self.group.proposals[committed.version + 1].values()]

    def _revive(self, member: Member) -> None:
        recorded = member.recorded or self.group.recorded
        if member.directory.exists() or member.name in recorded.members:
            super()._revive(member)


def _is_durably_intact(replica: Replica) -> bool:
    return replica.is_intact and replica._raft.journal.state_is_durable


def main(kind: type[Chaos], seeds: list[int]) -> None:
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    for seed in seeds:
        with tempfile.TemporaryDirectory() as root:
            chaos = kind(Path(root), seed)
            try:
                print(seed, chaos.run(), len(chaos.group.confirmed), flush=True)
            except (AssertionError, ReplicaStoppedError) as error:
                error.add_note(f"the seed was {seed}")
                raise
            finally:
                chaos.group.cut_power(list(chaos.group.members))


if __name__ == "__main__":
    seeds = [int(each) for each in sys.argv[1:] if each != "--changing"]
    main(ChangingChaos if "--changing" in sys.argv else Chaos, seeds)
