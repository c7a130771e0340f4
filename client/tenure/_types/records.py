"""Records and messages, as user code sees them."""

import json
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import count, repeat
from typing import Any, Generic, NamedTuple, Self

from typing_extensions import TypeVar

from tenure._types import arguments
from tenure._types.arguments import Duration
from tenure._types.outgoing import Completion, Outgoing, Payload, prepare_completion
from tenure._types.results import Location, State, moment
from tenure_proto import batches
from tenure_proto.v1 import records_pb2
from tenure_proto.v1.commands_pb2 import (
    COMPLETE,
    EXTEND,
    FAIL,
    RELEASE,
    RETRY,
    RETRY_AFTER,
    Verb,
)
from tenure_proto.v1.link_pb2 import Delivery

Settled = TypeVar("Settled", covariant=True, default=Any)
"""What settling a message returns: None from a blocking client, or else a coroutine."""


class Action(NamedTuple):
    """What a settlement does to its record."""

    verb: Verb
    duration_ms: int = 0
    reason: str = ""
    traceback: str = ""
    completion: Completion | None = None


COMPLETION = Action(COMPLETE)


class LeaseKey(NamedTuple):
    """Names one lease. Its id alone is unique only within a shard."""

    stream: str
    shard: int
    id: str

    def describe(self) -> str:
        """Say where it is, for an error's text. A lease that came as a token has no stream."""
        return f"{self.stream!r}, shard {self.shard}," if self.stream else f"shard {self.shard}"


Settle = Callable[["Message", Action, bool, Duration | None], Settled]
"""Carries out a settlement, given `confirm` and `timeout`. It belongs to a client or a worker."""


class Origin(Generic[Settled]):
    """What the records of one chunk share, so that each record is a small object.

    A chunk is a run of records from one batch, as a fetch or a delivery carries it. `keys`, `ids`,
    `headers` and `priorities` are columns: each is empty, or has a value for every record.
    """

    __slots__ = (
        *("stream", "shard", "first_offset", "published_at_ms", "keys", "ids", "headers"),
        *("priorities", "attempts", "age_ms", "lease", "lease_ms", "settle"),
    )
    # These five are set for messages alone.
    attempts: int
    age_ms: int | None
    lease: LeaseKey
    lease_ms: int
    settle: Settle[Settled]

    def __init__(self, stream: str, shard: int, first_offset: int, published_at_ms: int) -> None:
        self.stream = stream
        self.shard = shard
        self.first_offset = first_offset
        self.published_at_ms = published_at_ms
        self.keys: Sequence[str] = ()
        self.ids: Sequence[str] = ()
        self.headers: Sequence[Sequence[str]] = ()
        self.priorities: Sequence[int] = ()


class Record:
    """A payload with its key, id and headers, at an offset of a stream's log on one shard."""

    __slots__ = ("_origin", "_settled", "offset", "payload")

    def __init__(self, origin: Origin, offset: int, payload: bytes) -> None:
        self._origin = origin
        self.offset = offset
        self.payload = payload
        # Only messages use it. It is set here to save each of them a second `__init__` call.
        self._settled = False

    @classmethod
    def _unpack(cls, stream: str, shard: int, chunk: records_pb2.Chunk) -> list[Self]:
        batch = records_pb2.Batch.FromString(chunk.batch)
        origin = Origin(stream, shard, chunk.first_offset, chunk.published_at_ms)
        origin.keys, origin.ids = batch.keys[:], batch.ids[:]
        origin.headers = [headers.pairs[:] for headers in batch.headers]
        if batches.has_controls(batch):
            origin.priorities = batch.priorities[:]
        return list(map(cls, repeat(origin), count(chunk.first_offset), batches.payloads(batch)))

    @classmethod
    def _of(cls, stream: str, record: records_pb2.Record) -> Self:
        origin = Origin(stream, record.shard, record.offset, record.published_at_ms)
        origin.keys, origin.ids, origin.priorities = [record.key], [record.id], [record.priority]
        origin.headers = [[text for pair in record.headers.items() for text in pair]]
        return cls(origin, record.offset, record.payload)

    @property
    def stream(self) -> str:
        return self._origin.stream

    @property
    def shard(self) -> int:
        return self._origin.shard

    @property
    def key(self) -> str | None:
        return self._cell(self._origin.keys) or None

    @property
    def id(self) -> str | None:
        return self._cell(self._origin.ids) or None

    @property
    def headers(self) -> dict[str, str]:
        pairs = self._cell(self._origin.headers) or ()
        return dict(zip(pairs[::2], pairs[1::2], strict=True))

    @property
    def priority(self) -> int:
        return self._cell(self._origin.priorities) or 0

    @property
    def published_at(self) -> datetime:
        """The leader's wall clock when it stored the record, in UTC."""
        return moment(self._origin.published_at_ms)

    @property
    def text(self) -> str:
        """The payload as UTF-8. Raises `UnicodeDecodeError` if it is not."""
        return self.payload.decode()

    def json(self) -> Any:
        """Parse the payload. Raises `ValueError` if it is not JSON."""
        return json.loads(self.payload)

    def _cell(self, column: Sequence[Any]) -> Any:
        return column[self.offset - self._origin.first_offset] if column else None

    def _identity(self) -> tuple[object, ...]:
        origin = self._origin
        return origin.stream, origin.shard, self.offset, origin.published_at_ms

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Record) or type(other) is not type(self):
            return NotImplemented
        return self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        place = f"{self.stream!r} shard={self.shard} offset={self.offset}"
        return f"<{type(self).__name__} {place}, {len(self.payload):,} bytes>"


class Job(Record):
    """A record, and where it stood in a group when `peek` saw it. It is not leased."""

    __slots__ = ("location",)
    location: Location

    @property
    def state(self) -> State:
        return self.location.state

    @property
    def attempts(self) -> int:
        """The attempts used, one in flight among them."""
        return self.location.attempts

    @property
    def deadline(self) -> datetime | None:
        """When it is due, if it is Delayed. When its lease ends, if it is Inflight."""
        return self.location.deadline


class Message(Record, Generic[Settled]):
    """A record leased to this consumer, until one of the calls below settles it.

    Await them if the message came from an `AsyncClient`; from a `Client` they block. Each
    returns once the change is committed. It raises `LeaseLost` if the lease has lapsed or the
    message was settled before, and `Unavailable` or `OutcomeUnknown` after `timeout`.

    With `confirm=False` a call is queued and returns at once. Closing the consumer or the
    client flushes it, and a refusal is logged.

    To a type checker a plain `Message` is from either client. `AsyncMessage` and `BlockingMessage`
    say which, so that it can report a missing `await`.
    """

    __slots__ = ()
    _origin: Origin[Settled]

    @classmethod
    def _of_delivery(cls, lease: LeaseKey, delivery: Delivery, settle: Settle) -> list[Self]:
        messages: list[Self] = []
        for leased in delivery.leased:
            run = cls._unpack(lease.stream, lease.shard, leased.chunk)
            origin = run[0]._origin
            origin.attempts, origin.lease, origin.settle = leased.attempts, lease, settle
            origin.lease_ms = delivery.lease_ms
            origin.age_ms = leased.age_ms if leased.HasField("age_ms") else None
            messages += run
        if delivery.order:
            by_offset = {message.offset: message for message in messages}
            return list(map(by_offset.__getitem__, delivery.order))
        return messages

    @classmethod
    def _of_lease(cls, lease: LeaseKey, offset: int) -> Self:
        """A message that another client was given. It has only what a settlement needs."""
        origin: Origin = Origin(lease.stream, lease.shard, offset, 0)
        origin.lease = lease
        return cls(origin, offset, b"")

    @property
    def attempts(self) -> int:
        """1 on first delivery, and one more after each retry or expiry."""
        return self._origin.attempts

    @property
    def age(self) -> timedelta:
        """How long it had been published when it was delivered, by the shard's time."""
        if self._origin.age_ms is None:  # A 0.1.0 node does not say.
            return max(timedelta(0), datetime.now(UTC) - self.published_at)
        return timedelta(milliseconds=self._origin.age_ms)

    def complete(
        self,
        *,
        result: Payload | None = None,
        publish: Mapping[str, Iterable[Payload | Outgoing]] | None = None,
        confirm: bool = True,
        timeout: Duration | None = None,
    ) -> Settled:
        """The work is done: the group never delivers the record again.

        `result` is kept for `client.result`. `publish` hands on records to streams, which are
        created if need be: each is stored exactly once if the message is completed, and otherwise
        not at all. It can raise what `client.publish` does, and the message is then still leased.
        If no caller sees that error, as with `confirm=False`, the lease is left to lapse.
        """
        action = COMPLETION
        if result is not None or publish is not None:
            action = Action(COMPLETE, completion=prepare_completion(result, publish))
        return self._origin.settle(self, action, confirm, timeout)

    def retry(
        self, reason: object = None, *, confirm: bool = True, timeout: Duration | None = None
    ) -> Settled:
        """Make the record Ready at once, or Dead if this was its last attempt."""
        action = _failure(RETRY, 0, reason)
        return self._origin.settle(self, action, confirm, timeout)

    def retry_after(
        self,
        delay: Duration,
        reason: object = None,
        *,
        confirm: bool = True,
        timeout: Duration | None = None,
    ) -> Settled:
        """Make the record Ready after `delay`, or Dead if this was its last attempt."""
        action = _failure(RETRY_AFTER, arguments.delay_ms(delay), reason)
        return self._origin.settle(self, action, confirm, timeout)

    def fail(
        self, reason: object = None, *, confirm: bool = True, timeout: Duration | None = None
    ) -> Settled:
        """Make the record a dead letter at once. An exception as `reason` leaves its traceback."""
        action = _failure(FAIL, 0, reason)
        return self._origin.settle(self, action, confirm, timeout)

    def release(
        self, delay: Duration = 0, *, confirm: bool = True, timeout: Duration | None = None
    ) -> Settled:
        """Make the record Ready, now or after `delay`, and give the attempt back."""
        action = Action(RELEASE, arguments.delay_ms(delay))
        return self._origin.settle(self, action, confirm, timeout)

    def extend(
        self, duration: Duration, *, confirm: bool = True, timeout: Duration | None = None
    ) -> Settled:
        """Make the lease end `duration` from now, but no sooner than 0.1 s. It stays unsettled."""
        action = Action(EXTEND, arguments.extension_ms(duration))
        return self._origin.settle(self, action, confirm, timeout)

    def _identity(self) -> tuple[object, ...]:
        return self._origin.lease.id, self.offset


def _failure(verb: Verb, delay_ms: int, reason: object) -> Action:
    return Action(verb, delay_ms, arguments.reason(reason), arguments.traceback_of(reason))


AsyncMessage = Message[Coroutine[Any, Any, None]]
"""A message from an `AsyncClient`, or in an async handler. Its settlements must be awaited."""
BlockingMessage = Message[None]
"""A message from a `Client`, or in a plain handler."""
