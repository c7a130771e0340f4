"""The leases that one consumer holds. No other module reads or changes their state.

The window has a number of slots, which is the consumer's prefetch. A delivered message takes
a slot and waits in the buffer until user code takes it. The slot is free again as soon as the
message's settlement is queued. It need not be answered, because the link sends new credit behind
the settlements. What arrives when there is no room is released at once. So:

    held == sum(len(lease.held) for lease in leases) <= size
    every message in the buffer is held

There are two exceptions to that bound. A window that is made smaller keeps what it holds. And a
message whose hand-on is refused takes a slot again, even if none is free, since its lease must be
renewed until user code settles it some other way.

A lease stays in the window until none of it is held and all its commands are answered. Until then
it is among the `known_leases`, which a shard does not resend after a reconnect. If a settlement
was never confirmed, the shard may still hold the lease, so its id stays on that list for longer.
Otherwise user code could get a message again that it has already seen under the same lease.

For `consume` and workers, but not for `poll`, leases are renewed three times in each lease length,
up to `max_hold_s`. A message is handed out only while its lease is known to hold, as of the last
renewal that the shard confirmed. After an outage, buffered messages therefore wait for a renewal,
and those that it finds lost are dropped.

Everything runs on the core's thread, except that any thread may call `take`, `ready`, `buffered`,
`waiting_since` and `is_shut`.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import TypeVar

from tenure._core.consume.complete_command import CompleteCommand
from tenure._core.consume.completions import LeaseListener
from tenure._core.consume.settle_command import SettleCommand
from tenure._core.consume.settlements import Settlements
from tenure._core.logs import log
from tenure._core.promises import Callback, Signal
from tenure._core.scheduler import Scheduler, Timer
from tenure._types.records import Action, LeaseKey, Message
from tenure_proto.units import MIB
from tenure_proto.v1.commands_pb2 import EXTEND, RELEASE, RETRY
from tenure_proto.v1.link_pb2 import Delivery

T = TypeVar("T")

MAX_SLOTS = 100_000

_MAX_BYTES = 64 * MIB
_MAX_DOUBTFUL_PER_SHARD = 1024
_RENEWALS_PER_LEASE = 3
_RELEASE = Action(RELEASE)
_ABANDONED = Action(RETRY, reason="the consumer closed without settling it")


@dataclass(frozen=True, kw_only=True)
class WindowOptions:
    stream: str
    group: str
    size: int
    max_hold_s: float | None = None
    """For how long a lease is renewed. None is for a poll, which keeps no lease for long."""
    warn_if_stuck: bool = False
    """Log a warning if the window stays full for the length of a lease."""
    on_ready: Callback = lambda: None
    """Called when there may be more to `take`."""
    busy_slots: Callable[[], int] = lambda: 0
    """How many slots the owner counts as taken. A handler may run on after it has settled."""


@dataclass(slots=True, eq=False)
class _Lease:
    """The records of one delivery."""

    key: LeaseKey
    length_ms: int
    alone: bool
    """It is a suspected poison message, and nothing else may be held beside it."""
    record_bytes: int
    """The mean size of its records."""
    received_at: float
    safe_until: float
    """The shard will not let it lapse before this time."""
    held: set[int] = field(default_factory=set)
    """The offsets that take up a slot."""
    completing: set[int] = field(default_factory=set)
    """The offsets that user code still has, and whose hand-ons may yet be refused."""
    extended: dict[int, float] = field(default_factory=dict)
    """By offset, the deadlines that user code has set with `extend`."""
    unanswered: set[SettleCommand] = field(default_factory=set)
    in_doubt: bool = False
    """Some of it was dropped without a confirmed settlement, so the shard may still hold it."""
    timer: Timer = field(default_factory=Timer)


class LeaseWindow:
    def __init__(
        self,
        options: WindowOptions,
        scheduler: Scheduler,
        settlements: Settlements,
        on_room: Callback,
    ) -> None:
        """`on_room` is scheduled whenever there may be room for more."""
        self.size = options.size
        self.held = 0
        self.offered = 0
        """The messages in the buffer, plus all that `take` has returned. Since `take` does not
        change the sum, the core's thread can count on it while other threads take."""
        self.changed = Signal()
        """Wakes when `ready` may have changed."""
        self.emptied = Signal()
        """Wakes when the last lease has left."""
        self._options = options
        self._scheduler = scheduler
        self._now = scheduler.now
        self._settlements = settlements
        self._on_room = on_room
        self._leases: dict[LeaseKey, _Lease] = {}
        self._buffer: deque[Message] = deque()
        """The messages that user code has not seen."""
        self._doubtful: dict[int, deque[str]] = defaultdict(
            lambda: deque(maxlen=_MAX_DOUBTFUL_PER_SHARD)
        )
        """By shard, the ids of leases that left the window `in_doubt`."""
        self._held_bytes = 0
        self._alone: _Lease | None = None
        """The latest lease, if it is a suspected poison message."""
        self._last_arrival_at: float | None = None

    def __contains__(self, key: LeaseKey) -> bool:
        return key in self._leases

    def is_empty(self) -> bool:
        return not self._leases

    def is_shut(self) -> bool:
        """It takes no more, however many slots are free."""
        alone = self._alone
        return self._held_bytes >= _MAX_BYTES or bool(alone and alone.held)

    def free_slots(self) -> int:
        if self.is_shut():
            return 0
        return max(self.size - max(self.held, self._options.busy_slots()), 0)

    def free_bytes(self) -> int:
        return max(_MAX_BYTES - self._held_bytes, 0)

    def known_leases(self, shard: int) -> list[str]:
        return [*(key.id for key in self._leases if key.shard == shard), *self._doubtful[shard]]

    def admit(self, key: LeaseKey, delivery: Delivery, messages: list[Message], room: int) -> None:
        """Buffer up to `room` of a delivery's messages, and release the rest."""
        now, length_s = self._now(), delivery.lease_ms / 1000
        lease = self._leases[key] = _Lease(
            key,
            delivery.lease_ms,
            delivery.alone,
            record_bytes=delivery.size // len(messages),
            received_at=now,
            safe_until=now + length_s,
        )
        if kept := messages[:room]:
            lease.held = {message.offset for message in kept}
            self.held += len(kept)
            self._held_bytes += lease.record_bytes * len(kept)
            self._alone = lease if lease.alone else None
            self._last_arrival_at = now
            if self._options.max_hold_s is not None:
                self._settlements.listeners[key] = LeaseListener(
                    partial(self._settled, lease), partial(self._hold_again, lease)
                )
                # There is no telling how much is left of a resent lease, so renew it at once.
                self._schedule_renewal(lease, now - length_s if delivery.resent else now)
            self._offer(kept)
        if surplus := messages[room:]:
            self.release(surplus)

    def ready(self) -> bool:
        """A message is buffered, and its lease cannot have lapsed."""
        if not self._buffer:
            return False
        try:
            return self._now() < self._leases[self._buffer[0]._origin.lease].safe_until
        except LookupError:  # Another thread was quicker.
            return False

    def take(self) -> Message | None:
        """Hand out the next message, if one is ready. It keeps its slot until it is settled."""
        try:
            return self._buffer.popleft() if self.ready() else None
        except IndexError:  # Another thread was quicker.
            return None

    def take_all(self) -> list[Message]:
        """Empty the buffer, whatever the state of the leases."""
        messages = _pop_all(self._buffer)
        self.offered -= len(messages)
        return messages

    def buffered(self) -> int:
        return len(self._buffer)

    def waiting_since(self) -> float:
        """When the next message to be taken arrived. Infinity if there is none."""
        try:
            return self._leases[self._buffer[0]._origin.lease].received_at
        except LookupError:
            return math.inf

    def release(self, messages: Iterable[Message]) -> None:
        """Give back messages that user code has not seen, at no cost in attempts."""
        for key, run in groupby(messages, attrgetter("_origin.lease")):
            self._settle(key, _RELEASE, [message.offset for message in run])

    def forget(self, messages: Iterable[Message]) -> None:
        """Free the slots of messages that need no settlement from this client."""
        for message in messages:
            if lease := self._leases.get(message._origin.lease):
                lease.completing.discard(message.offset)
                self._free(lease, message.offset)
                self._remove_if_done(lease)

    def close(self, *, retry: bool) -> None:
        """Free every slot. Unsettled messages are retried, or else left to expire."""
        for lease in list(self._leases.values()):
            lease.completing.clear()
            if lease.held and retry:
                self._settle(lease.key, _ABANDONED, list(lease.held))
            else:
                self._give_up(lease)

    def _offer(self, messages: list[Message]) -> None:
        self.offered += len(messages)
        self._buffer.extend(messages)
        self._announce()

    def _announce(self) -> None:
        self._options.on_ready()
        self.changed.wake()

    # Settling

    def _settle(self, key: LeaseKey, action: Action, offsets: list[int]) -> None:
        command = self._settlements.settle_offsets(key, action, offsets)
        if lease := self._leases.get(key):
            self._track(lease, command)
            for offset in offsets:
                self._free(lease, offset)

    def _settled(self, lease: _Lease, command: SettleCommand, offset: int) -> None:
        """User code has settled or extended one message."""
        if command not in lease.unanswered:
            self._track(lease, command)
        if command.action.verb == EXTEND:
            lease.extended[offset] = self._now() + command.action.duration_ms / 1000
            return
        if type(command) is not CompleteCommand:
            lease.completing.discard(offset)
        elif offset in lease.held:
            lease.completing.add(offset)
        self._free(lease, offset)

    def _track(self, lease: _Lease, command: SettleCommand) -> None:
        lease.unanswered.add(command)
        command.on_finish.append(partial(self._finished, lease, command))

    def _finished(self, lease: _Lease, command: SettleCommand) -> None:
        lease.unanswered.remove(command)
        lease.in_doubt |= not command.applied
        if command.lost and (lost := lease.held.intersection(command.lost)):
            self._unbuffer(lease, lost)
            for offset in lost:
                self._free(lease, offset)
        self._remove_if_done(lease)

    def _hold_again(self, lease: _Lease, offset: int) -> None:
        """A completion was refused, so its message takes a slot again and is renewed."""
        if offset not in lease.completing:
            return
        if not lease.held:
            lease.timer.cancel()
            self._schedule_renewal(lease, lease.safe_until - lease.length_ms / 1000)
        lease.completing.remove(offset)
        lease.held.add(offset)
        self.held += 1
        self._held_bytes += lease.record_bytes
        self._scheduler.soon(self._on_room)

    def _free(self, lease: _Lease, offset: int) -> None:
        if offset in lease.held:
            lease.held.remove(offset)
            self.held -= 1
            self._held_bytes -= lease.record_bytes
            self._scheduler.soon(self._on_room)

    def _unbuffer(self, lease: _Lease, offsets: set[int]) -> list[Message]:
        """Take some of a lease's messages out of the buffer."""
        removed: list[Message] = []
        kept: list[Message] = []
        for message in self.take_all():
            matches = message._origin.lease == lease.key and message.offset in offsets
            (removed if matches else kept).append(message)
        self._offer(kept)
        return removed

    def _give_up(self, lease: _Lease) -> None:
        """Free a lease's slots without settling it, which leaves it to expire."""
        lease.in_doubt |= bool(lease.held)
        for offset in list(lease.held):
            self._free(lease, offset)
        self._remove_if_done(lease)

    def _remove_if_done(self, lease: _Lease) -> None:
        if lease.held or lease.unanswered:
            return
        del self._leases[lease.key]
        self._settlements.listeners.pop(lease.key, None)
        lease.timer.cancel()
        if lease.in_doubt:
            self._doubtful[lease.key.shard].append(lease.key.id)
        if lease.alone:
            self._scheduler.soon(self._on_room)
        if not self._leases:
            self.emptied.wake()

    # Renewing

    def _schedule_renewal(self, lease: _Lease, renewed_at: float) -> None:
        due = renewed_at + lease.length_ms / 1000 / _RENEWALS_PER_LEASE
        lease.timer = self._scheduler.at(due, partial(self._renew, lease))

    def _renew(self, lease: _Lease) -> None:
        assert self._options.max_hold_s is not None
        now, length_s = self._now(), lease.length_ms / 1000
        self._warn_if_stuck(now, length_s)
        if now >= lease.received_at + self._options.max_hold_s:
            self.release(self._unbuffer(lease, lease.held))
            lapses_at = max([lease.safe_until, *lease.extended.values()])
            lease.timer = self._scheduler.at(lapses_at, partial(self._give_up, lease))
        # A renewal must not shorten a lease that user code has extended further.
        elif due := [at for at in lease.held if lease.extended.get(at, 0) < now + length_s]:
            extend = Action(EXTEND, lease.length_ms)
            command = self._settlements.settle_offsets(lease.key, extend, due)
            self._track(lease, command)
            command.on_finish.append(partial(self._renewed, lease, command, now))
        elif lease.held:
            self._schedule_renewal(lease, now)

    def _renewed(self, lease: _Lease, command: SettleCommand, asked_at: float) -> None:
        """This follows `_finished`, so what the renewal found lost has left the buffer."""
        if command.applied:
            lease.safe_until = asked_at + lease.length_ms / 1000
            self._announce()
        if lease.held:
            lease.timer.cancel()  # A refused hand-on may have set it meanwhile.
            self._schedule_renewal(lease, asked_at)

    def _warn_if_stuck(self, now: float, length_s: float) -> None:
        options, since = self._options, self._last_arrival_at
        stuck = since is not None and now >= since + length_s and self.held >= self.size > 0
        if stuck and options.warn_if_stuck:
            self._last_arrival_at = None
            log.warning(
                "all %d prefetched messages of group %r on %r have gone unsettled for %g s; "
                "no more will come until one is settled",
                *(self.held, options.group, options.stream, length_s),
            )


def _pop_all(queue: deque[T]) -> list[T]:
    """Empty a deque from which other threads pop too, so that each item goes to one of them."""
    items = []
    try:
        while True:
            items.append(queue.popleft())
    except IndexError:
        return items
