"""Which Ready record is next, in a group where that is not simply the lowest offset.

Records are leased by priority, then by their keys' turns, then by offset. Those three make up a
`LeasePosition`. Only a fair group counts turns; in any other, all keys have the same.

A Ready record that has a priority, or whose group is fair or has `max_per_key`, is in the state
QUEUED, and also in its key's queue. Records without a key share one queue, which no `max_per_key`
limits. Each queue is sorted by priority and offset, so the next record of all is the head of some
queue. `open_keys` lists those heads by their positions:

    a key is listed  <=>  its queue is not empty, and it has fewer than max_per_key Inflight

So a grant never reads past a record that it may not lease, however many of those there are.
"""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from heapq import heappop, heappush
from itertools import chain, repeat

from tenure_broker.queue.context import Context
from tenure_broker.queue.group_limits import GroupLimits
from tenure_broker.queue.key_queues import KeyQueue, KeyQueues, LeasePosition, Records
from tenure_broker.queue.spans import Span
from tenure_broker.queue.turns import Turns
from tenure_proto.v1.state_pb2 import GroupState

_PRIORITY_STEP = 2**55
"""rank = offset - priority * this. No log reaches that offset, and a rank fits in 64 bits."""
_NO_RANKS: Iterator[int] = iter(())
_new_position = partial(tuple.__new__, LeasePosition)
"""Runs no Python code, unlike the constructor."""


def queued_id(rows_id: int) -> int:
    """What these queues are filed under, apart from those that keep a group ordered."""
    return -rows_id


class LeaseOrder:
    __slots__ = ("_context", "_inflight", "_queues", "_rows_id", "_state", "_turns", "limits")

    def __init__(
        self, context: Context, state: GroupState, rows_id: int, limits: GroupLimits
    ) -> None:
        self.limits = limits
        self._context = context
        self._state = state
        self._rows_id = rows_id
        self._queues = KeyQueues(context.store, context.key_queues, queued_id(rows_id))
        self._turns = Turns(context.turns, rows_id)
        self._inflight: Counter[int | None] | None = None
        """See `_count_inflight`. It is None until `max_per_key` needs it."""

    @property
    def lacks_keys(self) -> bool:
        """Whether `max_per_key` cannot be kept yet, as some records were leased without keys."""
        return self.limits.max_per_key > 0 and self._count_inflight()[None] > 0

    def positions(self, count: int) -> Iterator[LeasePosition]:
        """Yield at least the next `count` records, as if each were leased in turn."""
        listed = self._context.open_keys.first(self._rows_id, count, total=self._state.open_keys)
        queues = self._queues.read([key for _, key in listed])
        listed.reverse()
        # The keys that have been served here and have more: the next position, the key, how many
        # records it has had, and the ranks after that one.
        served: list[tuple[LeasePosition, int, int, Iterator[int]]] = []
        turn, is_fair, max_per_key = self._state.turn, self.limits.fair, self.limits.max_per_key
        while listed or served:
            if served and not (listed and listed[-1] < served[0]):
                position, key, taken, ranks = heappop(served)
            else:
                (position, key), taken = listed.pop(), 0
                queue = queues[key]
                ranks = self._queues.behind_head(key, queue) if queue.front else _NO_RANKS
            yield position
            turn += is_fair
            taken += 1
            rank = next(ranks, None)
            if rank is not None and not (max_per_key and self._is_full(key, taken)):
                heappush(served, (_position(rank, turn), key, taken, ranks))

    # Only `transitions` calls the rest.

    def add(self, spans: Sequence[Span]) -> None:
        if spans:
            self._state.queued_lapsed += _count_lapsed(spans)
            self._relist(self._queues.add(_ranked(spans), may_overtake_head=True), {})

    def remove(self, spans: Sequence[Span]) -> None:
        if spans:
            self._state.queued_lapsed -= _count_lapsed(spans)
            self._relist(self._queues.remove(_ranked(spans)), {})

    def serve(self, spans: Sequence[Span], order: Sequence[int]) -> None:
        """Remove queued records that have just joined a lease, in this order of offsets."""
        state, records = self._state, _ranked(spans)
        if self._inflight is not None:
            self._inflight.update(key for _, key in records)
        if self.limits.fair:
            keys = {rank % _PRIORITY_STEP: key for rank, key in records}
            turns = {keys[offset]: turn for turn, offset in enumerate(order, state.turn + 1)}
            state.turn += len(order)
            self._turns.record(turns)
        else:
            turns = dict.fromkeys([key for _, key in records], state.turn)
        state.queued_lapsed -= _count_lapsed(spans)
        self._relist(self._queues.remove(records), turns)

    def end_leases(self, spans: Sequence[Span]) -> None:
        """Let the keys of records that have just left their lease have others leased."""
        if self.limits.max_per_key:
            keys = _keys(spans)
            if self._inflight is not None:
                for key in keys:
                    if count := self._inflight.pop(key) - 1:
                        self._inflight[key] = count
            self._relist_keys(keys)

    def recount(self) -> None:
        """Call this when `max_per_key` has changed, or Inflight records have been given keys."""
        self._inflight = None
        spans = self._context.leases.of_group(self._state.info.id).spans
        self._relist_keys(_keys(span for span in spans if span.keys))

    def _relist_keys(self, keys: Iterable[int | None]) -> None:
        queues = self._queues.read({key for key in keys if key})
        self._queues.write(queues)
        self._relist(queues, {})

    def _relist(self, queues: Mapping[int, KeyQueue], turns: dict[int, int]) -> None:
        """Bring `open_keys` into step with queues that were just written.

        `turns` has those of the keys that were just served. Any other that is listed keeps its own.
        """
        unlisted = [key for key, queue in queues.items() if not (queue.position or key in turns)]
        if self.limits.fair:
            turns = turns | self._turns.of(unlisted)
        else:
            turns = turns | dict.fromkeys(unlisted, self._state.turn)
        max_per_key = self.limits.max_per_key
        removed, added = [], []
        for key, queue in queues.items():
            old, new = queue.position, None
            if queue.head is not None and not (max_per_key and self._is_full(key)):
                new = _position(queue.head, old.turn if old and key not in turns else turns[key])
            if new != old:
                queue.position = new
                if old:
                    removed.append(old)
                if new:
                    added.append((new, key))
        self._context.open_keys.change(self._rows_id, removed, added)
        self._state.open_keys += len(added) - len(removed)

    def _is_full(self, key: int, more: int = 0) -> bool:
        return key != 0 and self._count_inflight()[key] + more >= self.limits.max_per_key

    def _count_inflight(self) -> Counter[int | None]:
        """The Inflight records by key, with None for those whose keys are not known."""
        if self._inflight is None:
            self._inflight = Counter(
                _keys(self._context.leases.of_group(self._state.info.id).spans)
            )
        return self._inflight


def _position(rank: int, turn: int) -> LeasePosition:
    minus_priority, offset = divmod(rank, _PRIORITY_STEP)
    return _new_position((minus_priority, turn, offset))


def _ranked(spans: Iterable[Span]) -> Records:
    records: list[tuple[int, int]] = []
    for span in spans:
        ranks: Iterable[int] = range(span.first, span.end)
        if span.priorities:
            priorities = zip(ranks, array("b", span.priorities), strict=True)
            ranks = [offset - priority * _PRIORITY_STEP for offset, priority in priorities]
        records += zip(ranks, span.key_hashes(), strict=True)
    return records


def _keys(spans: Iterable[Span]) -> list[int | None]:
    return list(chain(*(span.key_hashes() or repeat(None, span.records) for span in spans)))


def _count_lapsed(spans: Iterable[Span]) -> int:
    return sum([span.records for span in spans if span.expired])
