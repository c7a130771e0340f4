"""Publishing from inside an entry: a Complete's hand-ons, a schedule's record, and their arrival.

Records for this shard are appended at once, and those for others go into the outbox. Either way
everything is checked before anything is changed, so a refusal leaves no trace. There is no
two-phase commit: what is in the outbox has been promised, and waits for as long as it must.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from tenure_broker.commands import settle
from tenure_broker.commands.append import Appends
from tenure_broker.log.ranges import Range, ranges_at
from tenure_broker.outbox import Outbox, TargetKey
from tenure_broker.queue.context import Context
from tenure_broker.queue.group import Group
from tenure_broker.queue.streams import Stream, Streams
from tenure_broker.schedules import Schedules
from tenure_broker.storage.budget import Budget
from tenure_proto import batches
from tenure_proto.limits import MAX_TIME_MS, SCHEDULED_FOR
from tenure_proto.refusals import RefusedError, not_found, quoted
from tenure_proto.tokens import LeaseId
from tenure_proto.units import SECOND_MS
from tenure_proto.v1.commands_pb2 import COMPLETE, Appended, Complete, HandOn, Settle, Settled
from tenure_proto.v1.log_pb2 import Fire, OutboxRow, Receive, Received
from tenure_proto.v1.records_pb2 import Batch
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import Target

FIRE_AGAIN_MS = SECOND_MS
"""How long a schedule waits after its stream, or the outbox, had no room."""

_COMPLETION = Settle(verb=COMPLETE)


class _Routed(NamedTuple):
    target: Target
    batch: bytes
    records: int


class HandOns:
    """Those of one entry."""

    def __init__(
        self, context: Context, streams: Streams, appends: Appends, outbox: Outbox
    ) -> None:
        self._context = context
        self._streams = streams
        self._appends = appends
        self._outbox = outbox

    def complete(
        self, group: Group | None, lease_id: LeaseId, command: Complete, lookups: Budget
    ) -> Settled:
        """`group` is None if the lease's group does not exist."""
        settle.check_lookups(lookups)
        ranges = ranges_at(command.offsets)
        held = settle.completable(group, lease_id, ranges) if group else []
        routed = [_of_held(each, None if held == ranges else held) for each in command.hand_ons]
        routed = [each for each in routed if each.records]
        self._check(routed)
        results = {each.offset: each.value for each in command.results}
        settled = settle.settle_ranges(group, lease_id, ranges, _COMPLETION, results, lookups)
        self._publish(routed)
        return settled

    def fire(self, schedules: Schedules, command: Fire) -> bool:
        """Return whether a record was published."""
        state = schedules.get(command.schedule_id)
        if state is None:
            return False
        # A schedule that was declared again by a slower clock may begin before its last slot.
        is_new = not state.HasField("last_ms") or command.slot_ms > state.last_ms
        if is_new:
            [item] = batches.items(Batch.FromString(state.info.batch))
            headers = {**(item.headers or {}), SCHEDULED_FOR: command.slot}
            dated = batches.Item(item.payload, item.key, headers=headers)
            batch = batches.encode([dated.with_controls(item.controls)])
            routed = [_Routed(state.info.target, batch, 1)]
            try:
                self._check(routed)
            except RefusedError:
                state.due_ms = self._context.state.wall_ms + FIRE_AGAIN_MS
                schedules.put(state)
                return False
            self._publish(routed)
            state.last_ms = command.slot_ms
        state.next_ms = state.due_ms = command.next_ms
        if not command.HasField("next_ms"):
            state.ClearField("next_ms")
        schedules.put(state)
        return is_new

    def receive(self, command: Receive) -> Received:
        target, last = command.target, command.rows[-1].sequence
        stream = self._streams.by_id(target.stream_id)
        if stream is None or stream.name != target.stream:
            # An id is the catalog version that created the stream.
            if target.stream_id <= self._context.state.catalog_version:
                return Received(sequence=last, dropped=True)
            why = f"the shard has yet to hear of stream {quoted(target.stream)}"
            return Received(refused=Refusal(reason=Refusal.BUSY, message=why))
        marks = self._streams.reschedule(stream).state.received
        mark = next((each for each in marks if each.source == command.source), None)
        mark = mark or marks.add(source=command.source)
        received = Received()
        for row in command.rows:
            if row.sequence > mark.sequence:
                try:
                    self._appends.append(stream, _with_dated_expiries(row), Appended())
                except RefusedError as error:
                    received.refused.CopyFrom(error.to_proto())
                    break
                mark.sequence = row.sequence
            received.sequence = row.sequence
        return received

    def _check(self, routed: Sequence[_Routed]) -> None:
        here: defaultdict[Stream, list[bytes]] = defaultdict(list)
        elsewhere: dict[TargetKey, Target] = {}
        for each in routed:
            if each.target.shard == self._context.shard_id:
                here[self._stream(each.target)].append(each.batch)
            else:
                elsewhere[TargetKey.of(each.target)] = each.target
        self._outbox.check_room(elsewhere)
        for stream, published in here.items():
            self._appends.check_all(stream, published)

    def _publish(self, routed: Sequence[_Routed]) -> None:
        for each in routed:
            if each.target.shard == self._context.shard_id:
                self._appends.append_checked(self._stream(each.target), each.batch)
            else:
                self._outbox.add(each.target, each.batch, each.records)

    def _stream(self, target: Target) -> Stream:
        stream = self._streams.by_id(target.stream_id)
        if stream is None:
            raise not_found(f"there is no stream {quoted(target.stream)}")
        return self._streams.reschedule(stream)


def _of_held(hand_on: HandOn, held: list[Range] | None) -> _Routed:
    """The records of the jobs inside the ranges, or of all if there are no ranges."""
    if held is None:
        return _Routed(hand_on.target, hand_on.batch, len(hand_on.offsets))
    offsets = {offset for first, end in held for offset in range(first, end)}
    items = batches.iter_items(Batch.FromString(hand_on.batch))
    kept = list(compress(items, map(offsets.__contains__, hand_on.offsets)))
    return _Routed(hand_on.target, batches.encode(kept) if kept else b"", len(kept))


def _with_dated_expiries(row: OutboxRow) -> bytes:
    """A row's batch, in which the time that it spent in the outbox counts towards each expiry."""
    batch = Batch.FromString(row.batch)
    if not (batches.has_controls(batch) and batch.expire_in_ms):
        return row.batch

    def dated(controls: batches.Controls) -> batches.Controls:
        if not controls.expires_in_ms:
            return controls
        at_ms = min(row.wall_ms + controls.expires_in_ms, controls.expires_at_ms or MAX_TIME_MS)
        return controls._replace(expires_in_ms=0, expires_at_ms=at_ms)

    items = batches.iter_items(batch)
    return batches.encode([item.with_controls(dated(item.controls)) for item in items])
