"""A Raft group of real replicas on a simulated clock, network and disks.

After every step it checks that no term has two leaders and that no two members apply
different entries at one index.
"""

import math
import random
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from tenure_cluster.raft import Bounds, Configuration, Replica, Timers
from tenure_proto.v1.raft_pb2 import RaftMessage
from tests.cluster.raft.disk import PowerCut, SimulatedDisk, flip_bit
from tests.cluster.raft.machine import Tape, tape_type
from tests.cluster.raft.network import Clock, Network, Packet

SMALL = Bounds(
    batch_bytes=2048,
    in_flight_bytes=8192,
    snapshot_in_flight_bytes=1024,
    cache_bytes=2048,
    segment_bytes=2048,
    save_bytes=4096,
    hold_bytes=0,
    catch_up_hold_bytes=65536,
    bulk_bytes=2048,
)
"""Bounds so small that a few dozen entries roll segments, save, trim and need a snapshot."""


class Member:
    """One member's replica, while it runs, and what its host would keep for it."""

    def __init__(self, root: Path, name: str) -> None:
        self.name = name
        self.directory = root / name
        self.disk = SimulatedDisk(root / f"{name}-trash")
        self.replica: Replica[Tape] | None = None
        self.inbox: list[Packet[RaftMessage]] = []
        self.paused = False
        self.recorded: Configuration | None = None
        """Set while its host's record of the members is out of date."""
        self.job: Callable[[], None] | None = None
        self.job_s = self.flush_s = 0.0
        """How long its jobs and its flushes take. A flush of no time runs within the step."""
        self.job_ends_at = self.flush_ends_at = math.inf
        self.proposed: dict[tuple[int, int], bytes] = {}

    @property
    def database(self) -> Path:
        return self.directory / "current" / "state.db"

    @property
    def segments(self) -> list[Path]:
        return sorted(self.directory.glob("current/journal/*.segment"))

    @property
    def set_aside(self) -> list[str]:
        return sorted(path.name for path in self.directory.glob("damaged-*"))

    def corrupt(self, command: bytes) -> Path:
        """Flip a bit of a command in the journal, and return the segment that holds it."""
        path = next(path for path in self.segments if command in path.read_bytes())
        flip_bit(path, path.read_bytes().index(command))
        return path


class Group:
    def __init__(
        self,
        root: Path,
        names: Sequence[str] = "abc",
        *,
        seed: int = 0,
        bounds: Bounds = SMALL,
        preferred: str | None = "a",
    ) -> None:
        root.mkdir(exist_ok=True)
        self.rng = random.Random(seed)
        self.clock = Clock()
        self.network: Network[RaftMessage] = Network(self.clock, self.rng)
        self.members = {name: Member(root, name) for name in names}
        self.recorded = Configuration(frozenset(names))
        """What the hosts tell their replicas of the members."""
        self.disorderly = False
        """Whether a step does only some of its actions, in any order."""
        self.confirmed: list[bytes] = []
        self.leaders: dict[int, str] = {}
        self._history: dict[int, tuple[int, object]] = {}
        self._bounds, self._preferred = bounds, preferred

    def __getitem__(self, name: str) -> Replica[Tape]:
        replica = self.members[name].replica
        assert replica is not None, f"{name} is down"
        return replica

    @property
    def running(self) -> list[Member]:
        return [each for each in self.members.values() if each.replica and not each.paused]

    @property
    def copies(self) -> list[Member]:
        """Those that run and are sent the log."""
        return self.running

    @property
    def leader(self) -> str | None:
        leaders = [each for each in self.running if each.replica.is_leader]
        return max(leaders, key=lambda each: each.replica.term).name if leaders else None

    def start(self, names: Sequence[str] | None = None) -> None:
        for name in names or self.members:
            member = self.members[name]
            member.replica = Replica(
                name=name,
                recorded=lambda member=member: member.recorded or self.recorded,
                may_found=lambda member=member: member.recorded is None,
                directory=member.directory,
                machine_type=tape_type(member.disk),
                clock=self.clock,
                rng=random.Random(self.rng.getrandbits(64)),
                label="shard 0",
                preferred=self._preferred,
                timers=Timers(),
                bounds=self._bounds,
                disk=member.disk,
            )

    def stop(self, names: Sequence[str]) -> None:
        for name in names:
            self[name].close()
        self.kill(names)

    def kill(self, names: Sequence[str]) -> None:
        for name in names:
            member = self.members[name]
            member.replica, member.job, member.paused = None, None, False
            member.job_ends_at = member.flush_ends_at = math.inf
            member.inbox.clear()
            member.proposed.clear()
            member.disk.kill()

    def cut_power(self, names: Sequence[str], *, tear: bool = False) -> None:
        self.kill(names)
        for name in names:
            self.members[name].disk.cut_power(self.rng if tear else None)

    def wipe(self, name: str) -> None:
        self.cut_power([name])
        shutil.rmtree(self.members[name].directory)

    def write_off(self, command: bytes) -> None:
        """Stop expecting a confirmed write to survive, since an operator has accepted its loss."""
        self.confirmed.remove(command)
        self._history.clear()

    def isolate(self, name: str) -> None:
        for other in self.members:
            self.network.sever(name, other)

    def propose(self, name: str, command: bytes) -> None:
        replica = self[name]
        self.members[name].proposed[replica.propose(command), replica.term] = command

    def write(self, *commands: bytes) -> None:
        """Propose the commands one by one, and wait until each is confirmed."""
        for command in commands:
            self.propose(self.elect(), command)
            self.run_until(lambda command=command: self.confirmed[-1:] == [command])

    def elect(self) -> str:
        self.run_until(lambda: self.leader and self[self.leader].can_propose)
        return self.leader

    def converge(self) -> list[bytes]:
        """Wait until every running member has applied the leader's log. Return its commands."""

        def agreed() -> bool:
            applied = {each.replica.machine.applied for each in self.copies}
            leader = self.leader and self[self.leader]
            return bool(leader) and applied == {(leader.last_index, leader.term)}

        self.run_until(agreed)
        commands = self[self.leader].machine.commands
        assert all(each.replica.machine.commands == commands for each in self.copies)
        assert set(self.confirmed) <= set(commands), "a confirmed write is lost"
        return commands

    def run(self, seconds: float) -> None:
        end = self.clock.now + seconds
        while self.clock.now < end:
            self._advance(end)

    def run_until(self, condition: Callable[[], object], within_s: float = 30.0) -> float:
        """Run until the condition holds, and return the simulated seconds that it took."""
        start = self.clock.now
        while not condition():
            assert self.clock.now < start + within_s, f"still waiting after {within_s} s"
            self._advance(start + within_s)
        return self.clock.now - start

    def step(self, member: Member) -> None:
        try:
            self._step(member, member.replica)
        except PowerCut:
            self.cut_power([member.name], tear=True)

    def _advance(self, limit: float) -> None:
        due = [(self._due(member), member) for member in self.running]
        soonest = min(limit, self.network.next_arrival, *(at for at, _ in due))
        # Every step takes some time, so that a replica that is always busy cannot stop the clock.
        self.clock.now = max(soonest, self.clock.now + 1e-5)
        for packet in self.network.arrivals():
            if self.members[packet.target].replica:
                self.members[packet.target].inbox.append(packet)
        for at, member in due:
            if member.inbox or at <= self.clock.now:
                self.step(member)

    def _due(self, member: Member) -> float:
        if member.inbox:
            return self.clock.now
        return min(member.replica.next_tick(), member.job_ends_at, member.flush_ends_at)

    def _step(self, member: Member, replica: Replica[Tape]) -> None:
        send, apply = partial(self._send, member, replica), partial(self._apply, member, replica)
        receive, save = (
            partial(self._receive, member, replica),
            partial(self._save, member, replica),
        )
        flush = partial(self._flush, member, replica)
        actions = [receive, replica.tick, apply, send, flush, send, apply, save]
        if self.disorderly:
            actions = self.rng.sample(actions, self.rng.randint(3, len(actions)))
        for action in actions:
            action()
            self._check(member, replica)

    def _check(self, member: Member, replica: Replica[Tape]) -> None:
        if replica.is_leader:
            assert self.leaders.setdefault(replica.term, member.name) == member.name, "two leaders"

    def _receive(self, member: Member, replica: Replica[Tape]) -> None:
        inbox, member.inbox = member.inbox, []
        for packet in inbox:
            replica.receive(packet.source, packet.message)

    def _flush(self, member: Member, replica: Replica[Tape]) -> None:
        if member.flush_ends_at == math.inf and replica.take_flush():
            member.flush_ends_at = self.clock.now + member.flush_s
        if self.clock.now >= member.flush_ends_at:
            member.flush_ends_at = math.inf
            replica.flush_done(None)

    def _save(self, member: Member, replica: Replica[Tape]) -> None:
        """A job runs in a later step than the one that took it."""
        if member.job and self.clock.now >= member.job_ends_at:
            member.job()
            member.job, member.job_ends_at = None, math.inf
            replica.job_done(None)
        if job := replica.take_job():
            member.job, member.job_ends_at = job, self.clock.now + member.job_s

    def _send(self, member: Member, replica: Replica[Tape]) -> None:
        for peer, message in replica.take_messages():
            self.network.send(member.name, peer, message)

    def _apply(self, member: Member, replica: Replica[Tape]) -> None:
        for index, term, result in replica.apply():
            assert self._history.setdefault(index, (term, result)) == (term, result), "diverged"
            if (index, term) in member.proposed:
                self.confirmed.append(member.proposed.pop((index, term)))


def numbered(count: int, start: int = 0) -> list[bytes]:
    return [b"%0100d" % number for number in range(start, start + count)]
