"""Runs one shard without a cluster, for tests and demos. The caller moves its clock."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tenure_broker.effects import Effects, Granted
from tenure_broker.shard import RULES, Shard
from tenure_proto import batches
from tenure_proto.batches import Item
from tenure_proto.limits import MAX_DELIVERY_BYTES
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.admin_pb2 import DeadLetter
from tenure_proto.v1.commands_pb2 import (
    Answer,
    Append,
    Appended,
    Command,
    Lost,
    Outcome,
    Settle,
    Sweep,
    Verb,
    Write,
)
from tenure_proto.v1.log_pb2 import (
    Activate,
    Configure,
    Entry,
    Grant,
    Operation,
    SessionWrite,
    Takeover,
)
from tenure_proto.v1.records_pb2 import Batch, Chunk, Position
from tenure_proto.v1.settings_pb2 import GroupInfo, GroupSettings, StreamInfo, StreamSettings

EPOCH_MS = 1_800_000_000_000
"""The wall clock at the shard's time 0."""


class Job(NamedTuple):
    """A record as it was delivered."""

    offset: int
    item: Item
    attempts: int
    lease: str


def records(chunk: Chunk) -> Iterator[tuple[int, Item]]:
    return enumerate(batches.items(Batch.FromString(chunk.batch)), chunk.first_offset)


class Driver:
    """Plays the leader and the catalog: each call is one entry. A refusal raises `RefusedError`."""

    def __init__(self, path: Path | None = None, shard_id: int = 0) -> None:
        self.shard_id = shard_id
        self.shard = Shard(shard_id, path)
        self.time_ms = self.shard.time_ms
        self.epoch_ms = EPOCH_MS

    def apply(self, *operations: Operation, takeover: Takeover | None = None) -> Effects:
        entry = Entry(
            rules=max([self.shard.rules, *(each.activate.rules for each in operations)]),
            time_ms=self.time_ms,
            wall_ms=self.epoch_ms + self.time_ms,
            takeover=takeover,
            operations=operations,
        )
        return self.commit(entry.SerializeToString())

    def commit(self, entry: bytes) -> Effects:
        index, _ = self.shard.applied
        return self.shard.apply(index + 1, 1, entry)

    def advance(self, duration_ms: int = 0) -> None:
        """Move the clock on, and apply entries until nothing more is due."""
        self.time_ms += duration_ms
        self.apply()
        while (due_ms := self.shard.next_due_ms()) is not None and due_ms <= self.time_ms:
            self.apply()

    def take_over(self, gap_ms: int, salt: int) -> None:
        """Apply a new leader's first entry, after a time without one."""
        self.time_ms += gap_ms
        self.apply(takeover=Takeover(salt=salt, session_salt=salt))

    def activate(self, rules: int = RULES) -> None:
        self.apply(Operation(activate=Activate(rules=rules)))

    def configure(self, change: Configure) -> Effects:
        change.version = self.shard.catalog_version + 1
        return self.apply(Operation(configure=change))

    def add_stream(self, name: str, settings: StreamSettings | None = None) -> int:
        """Create a stream on this shard alone, and return its id. Unset settings are off."""
        stream_id = self.shard.catalog_version + 1
        info = StreamInfo(name=name, id=stream_id, shard_ids=[self.shard_id], settings=settings)
        self.configure(Configure(stream=info))
        return stream_id

    def add_group(self, stream: str, name: str, settings: GroupSettings) -> int:
        group_id = self.shard.catalog_version + 1
        info = GroupInfo(stream=stream, name=name, id=group_id, settings=settings)
        self.configure(Configure(group=info))
        return group_id

    def run(self, command: Command) -> Outcome:
        write = SessionWrite(write=Write(commands=[command]))
        (answer,) = self.apply(Operation(write=write)).results
        assert isinstance(answer, Answer)
        (outcome,) = answer.outcomes
        if outcome.HasField("refused"):
            raise RefusedError.from_proto(outcome.refused)
        return outcome

    def publish(self, stream: str, items: Iterable[Item]) -> Appended:
        append = Append(stream=stream, batch=batches.encode(list(items)))
        return self.run(Command(append=append)).appended

    def publish_together(self, appends: Iterable[tuple[str, Sequence[Item]]]) -> list[Outcome]:
        """Make several appends, each of a stream and its records, in one entry."""
        write = Write()
        for stream, items in appends:
            write.commands.add(append=Append(stream=stream, batch=batches.encode(items)))
        (answer,) = self.apply(Operation(write=SessionWrite(write=write))).results
        assert isinstance(answer, Answer)
        return list(answer.outcomes)

    def poll(
        self, stream: str, group: str, consumer: str, limit: int = 1, *, skip_suspects: bool = False
    ) -> list[Job]:
        group_id = self.shard.group(stream, group).id
        return self.grant(
            Grant(
                group_id=group_id,
                consumer=consumer,
                max_records=limit,
                max_bytes=MAX_DELIVERY_BYTES,
                skip_suspects=skip_suspects,
            )
        )

    def grant(self, grant: Grant) -> list[Job]:
        (granted,) = self.apply(Operation(grant=grant)).results
        assert isinstance(granted, Granted)
        if granted.refused is not None:
            raise RefusedError.from_proto(granted.refused)
        return self.held(granted.lease) if granted.lease else []

    def held(self, lease: str) -> list[Job]:
        delivery = self.shard.delivery(lease)
        if delivery is None:
            return []
        jobs = {
            offset: Job(offset, item, leased.attempts, lease)
            for leased in delivery.leased
            for offset, item in records(leased.chunk)
        }
        return [jobs[offset] for offset in delivery.order or jobs]

    def settle(
        self, verb: Verb, jobs: Iterable[Job], duration_ms: int = 0, reason: str = ""
    ) -> list[Lost]:
        """Settle jobs, and return those whose leases were lost."""
        ranges: dict[str, list[int]] = {}
        for job in jobs:
            ranges.setdefault(job.lease, []).extend((job.offset, 1))
        lost: list[Lost] = []
        for lease, held in ranges.items():
            settle = Settle(
                lease=lease, verb=verb, ranges=held, duration_ms=duration_ms, reason=reason
            )
            lost += self.run(Command(settle=settle)).settled.lost
        return lost

    def sweep(self, sweep: Sweep) -> int:
        """Repeat a sweep until it is done, and return how many records it took."""
        command = Command(sweep=sweep)
        taken = 0
        while True:
            swept = self.run(command).swept
            taken += swept.count
            if not swept.HasField("cursor"):
                return taken
            command.sweep.cursor.CopyFrom(swept.cursor)

    def replay(self, stream: str, start: Position | None = None) -> Iterator[tuple[int, Item]]:
        """Yield offsets and records as a subscriber reads them, up to the end of the log."""
        offset = self.shard.offset_at(stream, start or Position())
        while chunks := self.shard.chunks(stream, offset, MAX_DELIVERY_BYTES):
            found = [record for chunk in chunks for record in records(chunk)]
            yield from found
            offset += len(found)

    def dead_letters(self, stream: str, group: str) -> Iterator[DeadLetter]:
        page = self.shard.dead_letters(stream, group, None)
        yield from page.letters
        while page.HasField("cursor"):
            page = self.shard.dead_letters(stream, group, page.cursor)
            yield from page.letters
