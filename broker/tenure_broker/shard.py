"""One shard's state machine: entries go in, and effects and answers to reads come out.

Applying an entry has three steps:

1. The shard's time moves on to the entry's. No other clock is ever read.
2. `timers` does a bounded step of the work that is due by then.
3. `apply` runs the entry's operations, in order.

Changes collect in memory and in one open SQLite transaction until `save`. The Raft journal has
the entries since, so after a crash they are applied again, with the same result.
"""

from collections.abc import Generator, Iterator
from copy import deepcopy
from pathlib import Path

from tenure_broker.apply import Operations
from tenure_broker.commands import grant
from tenure_broker.effects import Effects
from tenure_broker.log.batch_store import JournalEntry
from tenure_broker.outbox import Outbox
from tenure_broker.queue import transitions
from tenure_broker.queue.context import Context
from tenure_broker.queue.group import Group
from tenure_broker.queue.spans import count_records
from tenure_broker.queue.streams import Streams
from tenure_broker.reads import dead_letters, delivery, jobs, records
from tenure_broker.schedules import Schedules
from tenure_broker.sessions import Sessions
from tenure_broker.storage.schema import SCHEMA, STREAMS
from tenure_broker.storage.snapshot import Importer
from tenure_broker.storage.store import Store
from tenure_broker.timers import Timers
from tenure_proto import _rules
from tenure_proto._files import FileOffset
from tenure_proto.formats import UnknownFormatError
from tenure_proto.limits import check_offset
from tenure_proto.tokens import parse_lease
from tenure_proto.v1.admin_pb2 import DeadLettersResponse, Ledger, Location
from tenure_proto.v1.commands_pb2 import Cursor
from tenure_proto.v1.jobs_pb2 import DeadLetterCounts, ResultResponse, StreamSize
from tenure_proto.v1.link_pb2 import Delivery
from tenure_proto.v1.log_pb2 import Entry
from tenure_proto.v1.records_pb2 import ACKED, DEAD, Chunk, Position, State
from tenure_proto.v1.settings_pb2 import GroupInfo, StreamInfo
from tenure_proto.v1.state_pb2 import StreamState

RULES = _rules.NEWEST
"""The newest rules that this code can apply. `Shard.rules` has those that a shard runs."""

_UNSAVED_BYTES = 256
"""What a changed stream, lease or session adds to a save, roughly."""


class Shard:
    """The state is a function of the entries alone: no save, restart or read changes it.

    A read of something that is not there raises `RefusedError`.
    """

    def __init__(self, shard_id: int, path: Path | None) -> None:
        """Open or create the shard's database at a path, or in memory."""
        self._store = store = Store(path, SCHEMA, create_version=_rules.FIRST)
        try:
            self._context = Context(shard_id, store, path)
            self._state, self._leases = self._context.state, self._context.leases
            self._batches = self._context.batches
            self._sessions = Sessions(store, self._state)
            self._streams = Streams(self._context)
            self.outbox = Outbox(store, self._state)
            self.schedules = Schedules(store, self._state)
            self._timers = Timers(self._context, self._streams)
        except BaseException:
            store.close()
            raise
        self._applied = store.applied
        self._awaiting_room: set[int] = set()
        """Groups with consumers to wake once the shard is below its bounds on leases again."""

    @staticmethod
    def importer(path: Path, source: str = "") -> Importer:
        return Importer(path, SCHEMA, source)

    @staticmethod
    def reset_applied(path: Path) -> None:
        """Make a closed database the starting state of a new log.

        Tenure itself does not call this. Version 0.1.0 offered it to programs, so it stays.
        """
        Store.reset_applied(path, SCHEMA)

    # What Raft calls; see `tenure_cluster.raft.Machine`

    @property
    def applied(self) -> tuple[int, int]:
        return self._applied

    def apply(
        self, index: int, term: int, command: bytes, /, stored_at: FileOffset | None = None
    ) -> Effects:
        """Apply an encoded Entry whose commands the leader has checked, or b"" for nothing.

        If a file holds the command durably and for good, its large batches need not be copied.
        """
        effects = Effects()
        if command:
            entry = Entry.FromString(command)
            if not _rules.FIRST <= entry.rules <= RULES:
                raise UnknownFormatError(
                    f"entry {index} of shard {self._context.shard_id} follows rules "
                    f"{entry.rules}; this version of Tenure knows up to {RULES}"
                )
            self._batches.entry = JournalEntry(command, stored_at) if stored_at else None
            effects = self._apply(entry)
            self._batches.entry = None
        self._applied = (index, term)
        return effects

    def _apply(self, entry: Entry) -> Effects:
        effects = Effects()
        self._context.ended = effects.ended
        self._streams.begin_entry()
        self._move_time(entry)
        self._timers.step(effects)
        Operations(
            self._context, self._streams, self._sessions, self.outbox, self.schedules, effects
        ).run_all(entry.operations)
        self._leases.update_deadlines()
        for stream in self._streams.end_entry():
            self._timers.schedule(stream)
        # After the operations, so that the first write after a long pause still finds its session.
        self._sessions.evict()
        if self._awaiting_room and self._leases.shard_room() > 0:
            effects.groups |= self._awaiting_room
            self._awaiting_room.clear()
        return effects

    def _move_time(self, entry: Entry) -> None:
        state = self._state
        gap_ms = max(0, entry.time_ms - state.time_ms)
        state.time_ms += gap_ms
        state.wall_ms = entry.wall_ms
        if entry.HasField("takeover"):
            state.salt, state.session_salt = entry.takeover.salt, entry.takeover.session_salt
            transitions.postpone(self._leases, gap_ms, state.time_ms)

    @property
    def configuration(self) -> bytes:
        return self._store.configuration

    @configuration.setter
    def configuration(self, encoded: bytes) -> None:
        self._store.configuration = encoded

    @property
    def unsaved_bytes(self) -> int:
        parts = (self._streams.unsaved, self._leases.unsaved, self._sessions.unsaved)
        changed = sum(map(len, parts)) + (self._applied != self._store.applied)
        return self._store.unsaved_bytes + self._batches.unsaved_bytes + _UNSAVED_BYTES * changed

    @property
    def free_bytes(self) -> int:
        """Space inside the database that will be used before the file grows."""
        return self._store.free_bytes

    def save(self) -> None:
        self._streams.save()
        self._sessions.save()
        self.outbox.save()
        self._context.save()
        self._store.save(self._applied)

    def make_durable(self) -> None:
        self._store.make_durable()
        self._batches.make_durable()

    @property
    def accepts_writes(self) -> bool:
        """Whether another entry may be applied while `make_durable` runs."""
        return self._store.accepts_writes

    def export(self) -> Generator[bytes, None, None]:
        return self._batches.export()

    def close(self) -> None:
        self._store.close()

    # What a leader needs to make entries

    @property
    def rules(self) -> int:
        """The active rules. A new shard starts on the first, until an entry activates others."""
        return self._context.rules

    @property
    def time_ms(self) -> int:
        return self._state.time_ms

    @property
    def wall_ms(self) -> int:
        return self._state.wall_ms

    @property
    def catalog_version(self) -> int:
        return self._state.catalog_version

    @property
    def has_leases(self) -> bool:
        return len(self._leases) > 0

    def next_due_ms(self) -> int | None:
        """When an entry without operations would next have something to do, if ever."""
        return self._timers.next_due_ms()

    def has_session(self, session: int) -> bool:
        return session in self._sessions

    def has_group(self, group_id: int) -> bool:
        return self._streams.group(group_id) is not None

    def has_backlog(self, group_id: int) -> bool:
        """Whether the group has a record that is Ready or blocked."""
        group = self._streams.group(group_id)
        return group is not None and group.ready > 0

    def ready(self, group_id: int, *, skip_suspects: bool = False, time_ms: int = 0) -> int:
        """How many records grants could hand out now, or at a later `time_ms`.

        With `max_per_key` it may be fewer.
        """
        group = self._streams.group(group_id)
        if group is None:
            return 0
        grantable = group.grantable_unskipped if skip_suspects else group.grantable
        time_ms = max(time_ms, self._state.time_ms)
        return grantable and int(
            max(0, min(grantable, group.limits.room(group.inflight.records, time_ms)))
        )

    def next_lease_ms(self, group_id: int) -> int:
        """From when the group's rate allows another lease. It is 0 if there is nothing to lease."""
        group = self._streams.group(group_id)
        return group.limits.next_lease_ms() if group and group.grantable else 0

    def is_preparing(self, group_id: int) -> bool:
        """Whether the group has records, but leases none until the next few entries are applied."""
        group = self._streams.group(group_id)
        return group is not None and group.limits.max_inflight > 0 and grant.is_preparing(group)

    @property
    def may_skip_suspects(self) -> bool:
        """Whether the active rules let a grant skip suspected poison messages."""
        return grant.may_skip_suspects(self._context)

    def has_suspect(self, group_id: int) -> bool:
        """Whether a suspected poison message waits for a consumer that holds nothing."""
        group = self._streams.group(group_id)
        return group is not None and grant.has_suspect(group)

    def holds_leases(self, group_id: int, consumer: str) -> bool:
        return consumer in self._leases.of_group(group_id).consumers

    def count_held(self, group_id: int, consumer: str) -> int:
        held = self._leases.of_group(group_id).consumers.get(consumer, {})
        return sum(count_records(lease.spans.values()) for lease in held.values())

    def can_grant(
        self, group_id: int, consumer: str, *, skip_suspects: bool = False, time_ms: int = 0
    ) -> bool:
        """Whether a grant with credit would lease this consumer something now, or at `time_ms`."""
        group = self._streams.group(group_id)
        if group is not None and self._leases.shard_room() <= 0:
            self._awaiting_room.add(group_id)
        return group is not None and grant.can_grant(
            group, consumer, max(time_ms, self._state.time_ms), skip_suspects=skip_suspects
        )

    def leases_of(self, group_id: int, consumer: str) -> list[str]:
        """A consumer's live leases, oldest first."""
        held = self._leases.of_group(group_id).consumers.get(consumer, {})
        return [str(lease.id) for lease in held.values()]

    def delivery(self, lease: str) -> Delivery | None:
        """What a lease still holds, or None if nothing."""
        live = self._leases.get(parse_lease(lease))
        group = self._streams.group(live.id.group_id) if live else None
        return delivery.deliver(group.log, live, self._state) if live and group else None

    def delivery_bytes(self, lease: str) -> int:
        """The size of `delivery`, found without reading a payload."""
        live = self._leases.get(parse_lease(lease))
        group = self._streams.group(live.id.group_id) if live else None
        return delivery.size_bytes(group.log, live) if live and group else 0

    # Streams

    def stream(self, name: str) -> StreamInfo:
        return deepcopy(self._streams.named(name).state.info)

    def declared(self) -> Iterator[StreamInfo | GroupInfo]:
        """Every stream, followed by its groups. Nothing may be unsaved."""
        assert not self._streams.unsaved
        for _, row in self._store.walk(STREAMS):
            state = StreamState.FromString(row)
            yield state.info
            yield from (group.info for group in state.groups)

    def stream_size(self, name: str) -> StreamSize:
        stream = self._streams.named(name)
        state = stream.state
        size_bytes = stream.log.size_bytes + state.waiting_bytes
        return StreamSize(first_offset=state.first, end_offset=state.end, size_bytes=size_bytes)

    def end_offset(self, stream: str) -> int:
        return self._streams.named(stream).state.end

    def offset_at(self, stream: str, position: Position) -> int:
        return records.offset_at(self._streams.named(stream), position)

    def chunks(self, stream: str, offset: int, max_bytes: int) -> list[Chunk]:
        """Read on from an offset, in whole batches. Only the first may overrun `max_bytes`."""
        return records.chunks(self._streams.named(stream), offset, max_bytes)

    def chunks_bytes(self, stream: str, offset: int, max_bytes: int) -> int:
        """About the most that `chunks` would return, found without reading a payload."""
        return records.chunks_bytes(self._streams.named(stream), offset, max_bytes)

    def read(self, stream: str, offset: int) -> Chunk:
        """Read one record of the log, or one that is kept aside."""
        return records.read(self._streams.named(stream), offset)

    # Groups

    def group(self, stream: str, name: str) -> GroupInfo:
        return deepcopy(self._group(stream, name).state.info)

    def group_by_id(self, group_id: int) -> GroupInfo | None:
        group = self._streams.group(group_id)
        return deepcopy(group.state.info) if group else None

    def ledger(self, stream: str, group: str, *, with_oldest: bool = False) -> Ledger:
        found = self._group(stream, group)
        ledger = found.ledger()
        if with_oldest and (wall_ms := found.oldest_ready_wall_ms()) is not None:
            ledger.oldest_ready_at_ms = wall_ms
        return ledger

    def is_classified(self, stream: str, group: str) -> bool:
        """False while records that count as Ready may yet turn out Delayed, blocked or expired."""
        found = self._group(stream, group)
        return found.is_classified and not found.has_overdue_expiries

    is_sorted = is_classified
    """Its name in version 0.1.0."""

    def dead_letters(
        self,
        stream: str,
        group: str,
        cursor: Cursor | None,
        *,
        key: str | None = None,
        reason: str | None = None,
    ) -> DeadLettersResponse:
        return dead_letters.listed(self._group(stream, group), cursor, key, reason)

    def count_dead(self, stream: str, group: str, cursor: Cursor | None) -> DeadLetterCounts:
        return dead_letters.counted(self._group(stream, group), cursor)

    def locate(self, stream: str, group: str, offset: int) -> Location:
        """Return a record's state in a group. The deadline is in the shard's time."""
        check_offset(offset)
        return jobs.locate(self._streams.named(stream), group, offset)

    def find(self, stream: str, group: str, record_id: str) -> Location:
        """Locate the newest record with an id that is unfinished or dead. It needs rules 2."""
        return jobs.find(self._streams.named(stream), group, record_id)

    def peek(
        self, stream: str, group: str, state: State, key: str | None, cursor: Cursor | None
    ) -> jobs.PeekPage:
        return jobs.peek(self._group(stream, group), state, key, cursor)

    def is_unfinished(self, stream: str, group: str, offset: int) -> bool:
        _, state = jobs.span_at(self._group(stream, group), offset)
        return state not in (ACKED, DEAD)

    def result(self, stream: str, group: str, offset: int, time_ms: int = 0) -> ResultResponse:
        """How a job has ended, as known now or at a later `time_ms`. It needs rules 2."""
        return jobs.result(self._group(stream, group), offset, max(time_ms, self._state.time_ms))

    def _group(self, stream: str, name: str) -> Group:
        return self._streams.named(stream).group(name)
