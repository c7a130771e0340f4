"""Random faults against one Raft group, by seed: `python -m tests.cluster.raft.chaos SEED...`"""

import hashlib
import sys
import tempfile
from pathlib import Path

import structlog

from tenure_cluster.raft import ReplicaStoppedError
from tests.cluster.raft.disk import PowerCut, flip_bit
from tests.cluster.raft.group import Group, Member


class Chaos:
    def __init__(self, root: Path, seed: int) -> None:
        self.group = Group(root, "abcde" if seed % 2 else "abc", seed=seed, preferred=None)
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
        faults = [
            self._crash,
            self._plan_power_cut,
            self._pause,
            self._partition,
            self._degrade_links,
        ]
        faults += [self._lose_files, self._transfer, self._break_link, self._cut_all_power]
        faults += [self._slow_down_disk] + [self._recover] * 4
        for _ in range(rounds):
            self._rng.choice(faults)(self._rng.choice(list(group.members.values())))
            for _ in range(self._rng.randint(1, 6)):
                self._work()
                group.run(self._rng.choice([0.0005, 0.003, 0.03, 0.4]))
                self._check_reads()
        commands = self._heal()
        assert len(set(commands)) == len(commands), "a write was applied twice"
        return hashlib.sha256(repr((commands, group.leaders, group.clock.now)).encode()).hexdigest()

    def _heal(self) -> list[bytes]:
        group = self.group
        group.network.heal()
        for member in group.members.values():
            member.disk.fuse, member.paused = None, False
            member.flush_s = member.job_s = 0.0
            self._revive(member)
        group.run(2)
        group.write(b"last")
        return group.converge()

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


def main(seeds: list[int]) -> None:
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    for seed in seeds:
        with tempfile.TemporaryDirectory() as root:
            chaos = Chaos(Path(root), seed)
            try:
                print(seed, chaos.run(), len(chaos.group.confirmed), flush=True)
            except (AssertionError, ReplicaStoppedError) as error:
                error.add_note(f"the seed was {seed}")
                raise
            finally:
                chaos.group.cut_power(list(chaos.group.members))


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]])
