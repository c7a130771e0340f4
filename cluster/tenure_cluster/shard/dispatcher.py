"""Decides which of the waiting consumers are granted leases, and what each is told.

Flow control is by credit. A consumer states how many records and bytes it will take in total, and
has credit while it has been sent less. Whenever a group's records or credit change, the group is
marked for review. Before each entry, `plan` goes through the marked groups and makes a `Grant` for
the consumers that have waited longest. A grant names only a consumer and an amount: applying it
picks the records. `granted` then notes the new lease, and `collect` reads its records from the
shard when the consumer's link is ready to send.

A consumer has at most one grant open, from `plan` until `collect`. So one that does not read is
granted nothing more, and no payloads are held in memory for it.

A consumer without credit is sent a notice whenever its group gains or runs out of work. A client
uses that to give its credit to the shards that have some. Records that wait for one of the group's
limits are no work, until a settlement, an update or the time lets them be leased.

While a suspected poison message waits, one consumer drains for it and the others skip it: see
`drains`. Notices tell each its part, since a consumer may also hold records of other shards.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from tenure_broker import Granted, Shard
from tenure_cluster.leadership.replies import busy
from tenure_cluster.shard.drains import Drains
from tenure_cluster.shard.meters import ShardMeters
from tenure_cluster.shard.rate_waits import RateWaits
from tenure_proto import limits
from tenure_proto.refusals import RefusedError, not_found
from tenure_proto.units import MIB
from tenure_proto.v1.jobs_pb2 import Consumer
from tenure_proto.v1.link_pb2 import Attach, Demand, Notice, ServerFrame
from tenure_proto.v1.log_pb2 import Grant
from tenure_proto.v1.refusal_pb2 import Refusal

MAX_ATTACHMENTS = 20_000
_GRANTS_PER_ENTRY = 64
_GRANTED_BYTES_PER_ENTRY = 8 * MIB
_NOTICES_PER_PLAN = 512
"""The other consumers are told in later steps, so that thousands do not hold up a heartbeat."""


class _Unsent(NamedTuple):
    lease: str
    resent: bool
    """It was granted on an earlier link, so it does not use this link's credit."""


@dataclass(eq=False, slots=True)
class Attachment:
    """One consumer on one link. The link creates it, and only this module changes it."""

    consumer: str
    request: Attach
    wake: Callable[["Attachment"], None]
    """Called when it has a delivery or a notice to send."""
    strict: bool
    """Whether the byte credit also binds a delivery's first record."""
    once: bool
    """Whether it detaches after its first delivery."""
    record_limit: int = 0
    byte_limit: int = 0
    records_sent: int = 0
    bytes_sent: int = 0
    leaving: bool = False
    """Whether it detaches as soon as it has no credit, or the group has no work."""
    group_id: int = 0
    """0 before `Dispatcher.attach` and after `Dispatcher.remove`."""
    since_ms: int = 0
    """The wall-clock time at which it was attached."""
    unsent: deque[_Unsent] = field(default_factory=deque)
    has_work: bool | None = None
    """Whether the group has work, as the consumer was last told. None before the first notice."""
    suspects: Notice.Suspects = Notice.SUSPECTS_UNSPECIFIED
    """Its part in running the group's suspects, as it was last told."""
    says_busy: bool = False
    """It has said that it holds records, which may be those of other shards."""
    notice: Notice | None = None

    @property
    def has_credit(self) -> bool:
        return self.records_sent < self.record_limit and self.bytes_sent < self.byte_limit

    def end(self, refusal: Refusal | None = None) -> None:
        self.notice = Notice(consumer=self.consumer, detached=True, refused=refusal)
        self.wake(self)

    def take_notice(self) -> Notice | None:
        notice, self.notice = self.notice, None
        return notice


class Dispatcher:
    def __init__(
        self,
        shard: Shard,
        wake: Callable[[], None],
        meters: ShardMeters,
        wall_ms: Callable[[], int],
    ) -> None:
        self._wall_ms = wall_ms
        self._meters = meters
        self._shard = shard
        self._wake = wake
        self._count = 0
        # By group id and consumer; within a group, whoever has waited longest is first.
        self._attached: dict[int, dict[str, Attachment]] = {}
        self._groups_of_stream: dict[str, dict[int, None]] = {}
        self._to_review: dict[int, None] = {}
        self._to_notify: dict[Attachment, None] = {}
        self._idle_groups: set[int] = set()
        """Groups that had no records at their last review, since when no consumer has come or asked
        to go. There is nothing to grant or to tell until they have some."""
        self.drains = Drains()
        self._rate_waits = RateWaits()
        self._time_ms = 0
        """The shard's time at the last `plan`."""
        # The grants of the entry in flight, by group id and consumer.
        self._granting: dict[tuple[int, str], Attachment] = {}

    @property
    def has_groups_to_review(self) -> bool:
        return bool(self._to_review or self._to_notify)

    @property
    def due_ms(self) -> float:
        """When a group next needs a review, if nothing changes."""
        return min(self.drains.due_ms, self._rate_waits.due_ms)

    def count_consumers(self, group_id: int) -> int:
        return len(self._attached.get(group_id, ()))

    def consumers(self, group_id: int) -> Iterator[Consumer]:
        for name, attachment in sorted(self._attached.get(group_id, {}).items()):
            yield Consumer(
                name=name,
                host=attachment.request.host,
                pid=attachment.request.pid,
                held=self._shard.count_held(group_id, name),
                since_ms=attachment.since_ms,
            )

    def has_open_grant(self, attachment: Attachment) -> bool:
        """Whether a grant for this consumer is in flight, or applied and not yet sent."""
        in_flight = (attachment.group_id, attachment.consumer) in self._granting
        return in_flight or bool(attachment.unsent)

    def attach(self, attachment: Attachment, known_leases: Iterable[str]) -> None:
        """Add a consumer. One that resumes is sent again the leases that it does not know of."""
        request = attachment.request
        try:
            group_id = self._find_group(request)
        except RefusedError as error:
            attachment.end(error.to_proto())
            return
        if earlier := self._attached.get(group_id, {}).get(attachment.consumer):
            self._end(earlier)
        attachment.group_id, attachment.since_ms = group_id, self._wall_ms()
        self._count += 1
        self._attached.setdefault(group_id, {})[attachment.consumer] = attachment
        self._groups_of_stream.setdefault(request.stream, {})[group_id] = None
        if request.resume:
            known = set(known_leases)
            held = self._shard.leases_of(group_id, attachment.consumer)
            attachment.unsent.extend(_Unsent(lease, True) for lease in held if lease not in known)
            attachment.wake(attachment)
        self.review(group_id, must_notify=True)

    def set_credit(self, attachment: Attachment, demand: Demand) -> None:
        if attachment.leaving:
            return
        attachment.leaving = demand.detach
        # To attach and detach at once is a poll that does not wait, so it keeps its credit.
        withdrawn = demand.detach and not demand.HasField("attach")
        attachment.record_limit = 0 if withdrawn else demand.record_limit
        attachment.byte_limit = demand.byte_limit
        attachment.says_busy = demand.busy
        self.review(attachment.group_id, must_notify=demand.detach)

    def remove(self, attachment: Attachment) -> None:
        """Forget a consumer. It keeps its leases."""
        group_id, attachment.group_id = attachment.group_id, 0
        if not group_id:
            return
        self._count -= 1
        self._to_notify.pop(attachment, None)
        del self._attached[group_id][attachment.consumer]
        if self.drains.consumer(group_id) == attachment.consumer:
            self.review(group_id)
        if not self._attached[group_id]:
            del self._attached[group_id]
            self._idle_groups.discard(group_id)
            groups = self._groups_of_stream[attachment.request.stream]
            del groups[group_id]
            if not groups:
                del self._groups_of_stream[attachment.request.stream]

    def review(self, group_id: int, *, must_notify: bool = False) -> None:
        """Have the next `plan` look at a group, unless that is sure to change nothing."""
        if group_id in self._idle_groups:
            shard = self._shard
            if not (must_notify or shard.has_backlog(group_id)) and shard.has_group(group_id):
                return
            self._idle_groups.remove(group_id)
        if group_id in self._attached:
            self._to_review[group_id] = None
            self._wake()

    def plan(self, arriving: Mapping[str, int], time_ms: int) -> list[Grant]:
        """The grants for the next entry, which also appends `arriving` records to each stream."""
        self._time_ms = time_ms
        for group_id in (*self.drains.advance(time_ms), *self._rate_waits.take_due(time_ms)):
            self._idle_groups.discard(group_id)
            self._to_review[group_id] = None
        for stream in arriving:
            self._to_review.update(self._groups_of_stream.get(stream, ()))
        chosen: list[Attachment] = []
        while self._to_review and len(chosen) < _GRANTS_PER_ENTRY:
            group_id = next(iter(self._to_review))
            del self._to_review[group_id]
            self._choose(group_id, arriving, chosen)
        grants = [self._grant(each, _GRANTED_BYTES_PER_ENTRY // len(chosen)) for each in chosen]
        for attachment in list(islice(self._to_notify, _NOTICES_PER_PLAN)):
            del self._to_notify[attachment]
            if not self.has_open_grant(attachment):
                self._update_notice(attachment)
        return grants

    def granted(self, grant: Grant, result: Granted) -> None:
        asked = self._granting.pop((grant.group_id, grant.consumer))
        # The consumer may have reconnected on another link since the grant was planned.
        attachment = self._attached.get(grant.group_id, {}).get(grant.consumer)
        if attachment is not None and result.lease is not None:
            attachment.unsent.append(_Unsent(result.lease, resent=attachment is not asked))
            attachment.wake(attachment)
        elif attachment is asked and result.refused is not None:
            self._end(asked, result.refused)
        self.review(grant.group_id, must_notify=result.lease is None)

    def unsent_sizes(self, attachment: Attachment) -> Iterator[int]:
        """The size of each delivery that `collect` would make."""
        return (self._shard.delivery_bytes(unsent.lease) for unsent in attachment.unsent)

    def collect(self, attachment: Attachment, frame: ServerFrame, room: int) -> int:
        """Move a consumer's deliveries into a frame while there is room; return the room left."""
        while attachment.unsent and room > 0:
            unsent = attachment.unsent.popleft()
            delivery = self._shard.delivery(unsent.lease)
            if delivery is None:
                continue
            delivery.resent = unsent.resent
            frame.deliveries.add().CopyFrom(delivery)  # `append` would encode and decode it.
            room -= delivery.size
            if not unsent.resent:
                self._meters.delivered += delivery.count
                attachment.records_sent += delivery.count
                attachment.bytes_sent += delivery.size
                if attachment.once:
                    attachment.leaving, attachment.record_limit = True, 0
        if attachment.group_id and not self.has_open_grant(attachment):
            self._update_notice(attachment)
            if attachment.has_work and attachment.has_credit:
                self.review(attachment.group_id)
        return room

    def _find_group(self, request: Attach) -> int:
        if self._count >= MAX_ATTACHMENTS:
            raise busy("consumers")
        group_id = self._shard.group(request.stream, request.group).id
        if request.group_id not in (0, group_id):
            raise _deleted(request)
        return group_id

    def _choose(self, group_id: int, arriving: Mapping[str, int], chosen: list[Attachment]) -> None:
        """Add as many of a group's consumers to `chosen` as it has records for."""
        attached = self._attached.get(group_id, {})
        was_idle, time_ms = group_id in self._idle_groups, self._time_ms
        unclaimed = 0 if was_idle else self._shard.ready(group_id, time_ms=time_ms)
        has_suspect = unclaimed > 0 and self._shard.has_suspect(group_id)
        self._choose_who_drains(group_id, attached.values() if has_suspect else ())
        if not (unclaimed or was_idle or self._shard.has_group(group_id)):
            for attachment in list(attached.values()):
                self._end(attachment, _deleted(attachment.request).to_proto())
            return
        if attached and not (unclaimed or was_idle):
            self._rest(group_id)
        skipped = 0
        if has_suspect:
            skipped = unclaimed - self._shard.ready(group_id, skip_suspects=True, time_ms=time_ms)
        # If a consumer that holds nothing could be granted nothing, then no other could.
        is_open = unclaimed > 0 and self._shard.can_grant(group_id, "", time_ms=time_ms)
        for attachment in list(attached.values()):
            coming = 0 if attachment.leaving else arriving.get(attachment.request.stream, 0)
            if self.has_open_grant(attachment):
                continue
            if (
                len(chosen) < _GRANTS_PER_ENTRY
                and (is_open or coming)
                and attachment.has_credit
                and unclaimed + coming
                > (skipped if self._is_too_busy_for_suspect(attachment) else 0)
                and self._can_grant(attachment, coming=coming)
            ):
                chosen.append(attachment)
                unclaimed -= attachment.record_limit - attachment.records_sent
                attached[attachment.consumer] = attached.pop(attachment.consumer)  # To the back.
            elif not was_idle:
                self._to_notify[attachment] = None

    def _rest(self, group_id: int) -> None:
        """Leave alone a group that has nothing to lease, until it changes or its rate allows."""
        if not self._shard.is_preparing(group_id):
            self._idle_groups.add(group_id)
        if (due_ms := self._shard.next_lease_ms(group_id)) > self._time_ms:
            self._rate_waits.add(group_id, due_ms)

    def _choose_who_drains(self, group_id: int, attached: Collection[Attachment]) -> None:
        """Choose among these consumers. With none, nobody drains."""
        candidates = []
        if attached and self._shard.may_skip_suspects:
            candidates = [each.consumer for each in attached if not (each.once or each.leaving)]
        self.drains.choose(group_id, candidates)

    def _part_of(self, attachment: Attachment) -> Notice.Suspects:
        draining = self.drains.consumer(attachment.group_id)
        if draining is None:
            return Notice.NONE if self._shard.may_skip_suspects else Notice.SUSPECTS_UNSPECIFIED
        return Notice.DRAIN if draining == attachment.consumer else Notice.SKIP

    def _is_too_busy_for_suspect(self, attachment: Attachment) -> bool:
        """Whether a suspect waits, and this consumer holds something."""
        group_id = attachment.group_id
        return self.drains.consumer(group_id) is not None and (
            attachment.says_busy or self._shard.holds_leases(group_id, attachment.consumer)
        )

    def _can_grant(self, attachment: Attachment, *, coming: int = 0) -> bool:
        """Whether there is work for a consumer, given how many records the next entry appends."""
        group_id, consumer = attachment.group_id, attachment.consumer
        is_busy = self._is_too_busy_for_suspect(attachment)
        # One that says it is busy withholds its own credit, unless it heeds another shard's choice.
        if is_busy and self._part_of(attachment) == Notice.DRAIN and not attachment.says_busy:
            return False
        return coming > 0 or self._shard.can_grant(
            group_id, consumer, skip_suspects=is_busy, time_ms=self._time_ms
        )

    def _grant(self, attachment: Attachment, share_bytes: int) -> Grant:
        is_busy = self._is_too_busy_for_suspect(attachment)
        if self.drains.consumer(attachment.group_id) == attachment.consumer and not is_busy:
            self.drains.drained(attachment.group_id)
        self._granting[attachment.group_id, attachment.consumer] = attachment
        max_bytes = attachment.byte_limit - attachment.bytes_sent
        records = attachment.record_limit - attachment.records_sent
        return Grant(
            group_id=attachment.group_id,
            consumer=attachment.consumer,
            max_records=min(records, limits.MAX_LEASE_RECORDS),
            max_bytes=max_bytes if attachment.strict else min(max_bytes, share_bytes),
            lease_ms=attachment.request.lease_ms,
            strict=attachment.strict,
            skip_suspects=is_busy,
        )

    def _update_notice(self, attachment: Attachment) -> None:
        """Tell a consumer without an open grant whether there is work, or let it leave."""
        # A poll must not come back empty only because its group is putting records in order.
        group_id, suspects = attachment.group_id, self._part_of(attachment)
        has_work = self._can_grant(attachment) or (
            group_id not in self._idle_groups and self._shard.is_preparing(group_id)
        )
        if attachment.leaving and not (has_work and attachment.has_credit):
            self._end(attachment)
        elif (has_work, suspects) != (attachment.has_work, attachment.suspects):
            attachment.has_work, attachment.suspects = has_work, suspects
            attachment.notice = Notice(
                consumer=attachment.consumer, has_work=has_work, suspects=suspects
            )
            attachment.wake(attachment)

    def _end(self, attachment: Attachment, refusal: Refusal | None = None) -> None:
        self.remove(attachment)
        attachment.end(refusal)


def _deleted(request: Attach) -> RefusedError:
    return not_found(f"group {request.group!r} of stream {request.stream!r} was deleted")
